"""Progress: a bar on a terminal, and an occasional plain line anywhere else."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from tqdm import tqdm

log = logging.getLogger("riskrun")

#: Seconds between plain lines.
LINE_INTERVAL = 2.0


@contextmanager
def silenced() -> Iterator[None]:
    """For a trial of work that will be done again, and will then say what there is to say."""
    disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = disabled


@contextmanager
def only_warnings() -> Iterator[None]:
    """For work like some that was just described."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    log.addFilter(is_warning)
    try:
        yield
    finally:
        log.removeFilter(is_warning)


class Progress:
    """Counts up to ``total``. Silent unless the ``riskrun`` logger shows INFO messages."""

    _bars = True

    @classmethod
    @contextmanager
    def without_bars(cls) -> Iterator[None]:
        """For processes that share a terminal, where bars would overwrite each other."""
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
        if due := time.monotonic() - self._last_line >= interval:
            self._last_line = time.monotonic()
        return due

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
