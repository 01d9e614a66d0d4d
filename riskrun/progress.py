"""Telling the user what is going on: riskrun's logger, its console output, and progress bars.

Library code only writes to ``log``. The command line shows those messages by
:func:`logging_to_console`, and in Python the caller's logging configuration decides.
"""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from tqdm import tqdm

log = logging.getLogger("riskrun")

#: The seconds between status lines where there is no terminal to show a bar.
LINE_INTERVAL = 2.0


class _ConsoleHandler(logging.Handler):
    """Prints information to standard output, and problems to standard error, around any bar."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.prefix = prefix

    def emit(self, record: logging.LogRecord) -> None:
        is_problem = record.levelno >= logging.WARNING
        level = f"{record.levelname.lower()}: " if is_problem else ""
        text = self.prefix + level + record.getMessage()
        stream = sys.stderr if is_problem else sys.stdout
        # A closed pipe must not end a long run.
        with suppress(OSError), tqdm.external_write_mode(stream, nolock=True):
            print(text, file=stream, flush=True)


@contextmanager
def logging_to_console(prefix: str = "") -> Iterator[None]:
    """Print riskrun's messages. All distributed workers but the first print only errors."""
    earlier = log.handlers, log.level, log.propagate
    is_first = int(os.environ.get("WORLD_SIZE", 1)) <= 1 or os.environ.get("RANK", "0") == "0"
    log.handlers, log.propagate = [_ConsoleHandler(prefix)], False
    log.setLevel(logging.INFO if is_first else logging.ERROR)
    try:
        yield
    finally:
        log.handlers, level, log.propagate = earlier
        log.setLevel(level)


@contextmanager
def silenced() -> Iterator[None]:
    """Drop all messages, as in a dry run of work whose real run will give them."""
    disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = disabled


@contextmanager
def only_warnings() -> Iterator[None]:
    """Drop informational messages, as when they would repeat those just given."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    log.addFilter(is_warning)
    try:
        yield
    finally:
        log.removeFilter(is_warning)


class Progress:
    """Counts up to ``total``: as a bar on a terminal, and as an occasional line anywhere else.

    It is silent unless the ``riskrun`` logger shows INFO messages.
    """

    _bars = True

    @classmethod
    @contextmanager
    def without_bars(cls) -> Iterator[None]:
        """Print lines only. The bars of processes that share a terminal overwrite each other."""
        earlier, cls._bars = cls._bars, False
        try:
            yield
        finally:
            cls._bars = earlier

    def __init__(self, label: str, total: int | None, unit: str, done: int = 0) -> None:
        self._label, self._total, self._unit, self._done = label, total, unit, done
        self._bar = None
        self._last_line = time.monotonic()
        if self._bars and log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
            self._bar = tqdm(
                desc=label,
                total=total,
                initial=done,
                unit=f" {unit}",
                unit_scale=unit == "bytes",
                leave=False,
                dynamic_ncols=True,
            )

    def advance(self, count: int = 1, quiet: bool = False) -> None:
        """Count work done. With ``quiet``, only a bar shows it."""
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif not quiet and self._due(5 * LINE_INTERVAL):
            total = f" of {self._total:,}" if self._total else ""
            log.info("%s: %s%s %s", self._label, f"{self._done:,}", total, self._unit)

    def status(self, text: str, force: bool = False) -> None:
        """Show the latest figures."""
        if self._bar is not None:
            self._bar.set_postfix_str(text, refresh=False)
        elif self._due(LINE_INTERVAL) or force:
            log.info("%s", text)

    def _due(self, interval: float) -> bool:
        """Whether ``interval`` seconds have passed since the last line. If so, reset the timer."""
        if due := time.monotonic() - self._last_line >= interval:
            self._last_line = time.monotonic()
        return due

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
