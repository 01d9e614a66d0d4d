"""Ctrl-C and SIGTERM, deferred to a moment at which the run can be saved."""

import signal
import threading
from typing import Any, Self

from riskrun.progress import log


class Interrupts:
    """Sets ``requested`` at the first signal, and raises at the second, or at once if told to.

    Signals that somebody else handles are left alone: submitit, for one, must ignore Slurm's
    SIGTERM in order to requeue.
    """

    def __init__(self, defer: bool) -> None:
        self.requested, self._defer = False, defer
        self._earlier: dict[int, Any] = {}

    def _handle(self, *_: object) -> None:
        if self.requested or not self._defer:
            raise KeyboardInterrupt
        self.requested = True
        log.warning("Stopping after this step. Interrupt again to stop at the last checkpoint.")

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                handler = signal.getsignal(number)
                if handler in (signal.SIG_DFL, signal.default_int_handler):
                    self._earlier[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
