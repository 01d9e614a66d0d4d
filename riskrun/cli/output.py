"""Interruptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from riskrun.jobs.output import output_folder  # noqa: F401  # SHIM


@contextmanager
def resumable(folder: Any) -> Iterator[None]:
    """If the work in this run or sweep folder is interrupted, say how to continue it."""
    try:
        yield
    except KeyboardInterrupt:
        advice = f"Continue with: riskrun resume '{folder.path}'" if folder.exists() else ""
        raise KeyboardInterrupt(advice) from None
