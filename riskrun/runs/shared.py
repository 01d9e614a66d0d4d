"""Work that several jobs of a sweep have in common. One does it, and the others read it."""

from contextlib import ExitStack, suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import BadZipFile

import torch
from filelock import FileLock, Timeout

from riskrun import files
from riskrun.runs.run import load_tensors

#: The seconds that one try at a claim waits.
PAUSE = 0.2


class SharedFolder:
    """Its name stands for all that decides the work. A fault in it only has work done again."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def claim(self, name: str, stack: ExitStack) -> bool:
        """Keep other jobs off this work until ``stack`` closes. False if one is still at it."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(self.path / f"{name}.lock").acquire(timeout=PAUSE))
        except Timeout:
            return False
        except (OSError, NotImplementedError):
            pass
        return True

    def read(self, name: str) -> Any:
        """None if no job has left it whole."""
        with suppress(OSError, ValueError, RuntimeError, EOFError, BadZipFile, UnpicklingError):
            return load_tensors(self.path / f"{name}.pt")
        return None

    def write(self, name: str, value: Any) -> None:
        # torch hides a failed write behind a RuntimeError.
        with suppress(OSError, RuntimeError), files.atomic(self.path / f"{name}.pt") as file:
            torch.save(value, file)
