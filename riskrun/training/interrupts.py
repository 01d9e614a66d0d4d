"""Ctrl-C and SIGTERM, deferred to a moment at which the run can be saved."""

import signal
import threading
from typing import Any, Self

from riskrun.progress import log


class Interrupts:
    """Sets ``requested`` at the first signal, and raises at the second, or at once if told to.

    Signals that somebody else handles are left alone: submitit, for one, must ignore Slurm's
    SIGTERM in order to requeue. Its warning signal is held back until the run has been saved.
    """

    def __init__(self, defer: bool) -> None:
        self.requested, self._defer = False, defer
        self._earlier: dict[int, Any] = {}
        self._held: int | None = None

    def _handle(self, *_: object) -> None:
        if self.requested or not self._defer:
            raise KeyboardInterrupt
        self.requested = True
        log.warning("Stopping after this step. Interrupt again to stop at the last checkpoint.")

    def _hold(self, number: int, _: object) -> None:
        self.requested, self._held = True, number

    def stop(self) -> None:
        """Act on the request, now that the run is saved."""
        if self._held is None:
            raise KeyboardInterrupt
        number, self._held, self.requested = self._held, None, False
        self._earlier[number](number, None)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                handler = signal.getsignal(number)
                if handler in (signal.SIG_DFL, signal.default_int_handler):
                    self._earlier[number] = signal.signal(number, self._handle)
            for name in ("SIGUSR1", "SIGUSR2") if self._defer else ():
                if (warning := getattr(signal, name, None)) is not None:
                    owner = getattr(signal.getsignal(warning), "__module__", "")
                    if owner.startswith("submitit"):
                        self._earlier[warning] = signal.signal(warning, self._hold)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        if self._held is not None:
            self.stop()
