"""Features on disk, under the hash of each example's inputs, in files that are only ever added."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from filelock import FileLock, Timeout

from riskrun import files
from riskrun.data.split import digest
from riskrun.files import cache_dir, write_arrays
from riskrun.progress import log
from riskrun.runs.run import load_tensors

#: A process that is killed loses at most about this many seconds of work.
WRITE_SECONDS = 10.0


class FeatureCache:
    """``key`` stands for all that decides an example's features, apart from the example."""

    def __init__(self, key: str) -> None:
        self.folder = cache_dir() / "features" / key
        self._pending: list[tuple[np.ndarray, np.ndarray]] = []
        self._written_at, self._writable = time.monotonic(), True

    @contextmanager
    def working_on(self, hashes: np.ndarray) -> Iterator[None]:
        """Jobs that want the same examples take turns. However this ends, what was added stays."""
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # without a lock, work may be repeated
                self.folder.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.folder / f"{digest(hashes)}.lock")
                try:
                    stack.enter_context(lock.acquire(timeout=0))
                except Timeout:
                    log.info("Waiting for another job, which computes the same features.")
                    stack.enter_context(lock)
            stack.callback(self._write)
            yield

    def fill(self, hashes: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Copy what there is for the sorted ``hashes`` into ``features``. Returns the rest."""
        missing = np.ones(len(hashes), bool)
        for path in sorted(self.folder.glob("*.npz")):
            # A damaged file is passed over, so its examples are computed again.
            unreadable = suppress(OSError, ValueError, KeyError, EOFError, BadZipFile)
            with unreadable, path.open("rb") as file, np.load(file) as saved:
                own = saved["hashes"]
                rows = np.searchsorted(hashes, own).clip(max=len(hashes) - 1)
                if (wanted := (hashes[rows] == own) & missing[rows]).any():
                    features[rows[wanted]] = saved["features"][wanted]
                    missing[rows[wanted]] = False
        return np.flatnonzero(missing)

    def add(self, hashes: np.ndarray, features: np.ndarray) -> None:
        self._pending.append((hashes, features))
        if time.monotonic() - self._written_at >= WRITE_SECONDS:
            self._write()

    def _write(self) -> None:
        if self._pending and self._writable:
            hashes, features = map(np.concatenate, zip(*self._pending, strict=True))
            try:
                path = self.folder / f"{digest(hashes)}.npz"
                write_arrays(path, {"hashes": hashes, "features": features})
            except OSError as error:
                self._writable = False
                log.warning("Could not cache the features: %s", error)
        self._pending, self._written_at = [], time.monotonic()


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
