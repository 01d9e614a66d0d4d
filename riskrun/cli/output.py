"""The folder that a command writes to."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from riskrun.commands.paths import holding
from riskrun.keys.common import Output
from riskrun.runs import new_output_dir
from riskrun.training.world import World


@contextmanager
def output_folder(given: Any, label: str) -> Iterator[Path]:
    """The user's ``output_dir``, or a new one that is removed again if nothing is put into it."""
    if path := Output(output_dir=given).output_dir:
        with holding(path):
            yield path
        return
    made = World.current().lead(lambda: new_output_dir(label))
    try:
        yield made
    finally:
        with suppress(OSError):
            made.rmdir()


@contextmanager
def resumable(folder: Any) -> Iterator[None]:
    """If the work in this run or sweep folder is interrupted, say how to continue it."""
    try:
        yield
    except KeyboardInterrupt:
        advice = f"Continue with: riskrun resume '{folder.path}'" if folder.exists() else ""
        raise KeyboardInterrupt(advice) from None
