"""Loading a model's parts with transformers."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any


@contextmanager
def _quietly(reports: Any) -> Iterator[None]:
    """Without transformers' reports on unused weights, and with its bars only on a terminal."""
    with ExitStack() as restore:
        restore.callback(reports.set_verbosity, reports.get_verbosity())
        reports.set_verbosity_error()
        if reports.is_progress_bar_enabled() and not sys.stderr.isatty():
            restore.callback(reports.enable_progress_bar)
            reports.disable_progress_bar()
        yield


def from_pretrained(transformers: ModuleType, kind: str, name: str, **options: Any) -> Any:
    """``transformers.<kind>.from_pretrained``, which is never allowed to run a model's code."""
    with _quietly(transformers.logging):
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
