"""Features on disk, under the hash of each example's inputs, in files that are only ever added."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock, Timeout

from riskrun.data.split import digest
from riskrun.files import cache_dir, write_arrays
from riskrun.progress import log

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
