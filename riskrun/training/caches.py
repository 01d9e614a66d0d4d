"""Results that jobs share on disk, so that one computes them and the others read them.

Neither cache can fail a run. If a file cannot be locked, written or read, the work is done again.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from riskrun.data.inputs import digest
from riskrun.files import cache_dir, read_tensors, write_arrays, write_tensors
from riskrun.progress import log

#: Features are written this often, which is the most work that a killed process loses.
WRITE_SECONDS = 10.0
#: The seconds that one attempt to lock shared work waits.
CLAIM_SECONDS = 0.2


def _lock(path: Path, stack: ExitStack, timeout: float) -> bool:
    """Hold a lock until ``stack`` closes. False if another process still has it after ``timeout``.

    Where files cannot be locked, the answer is True.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(path).acquire(timeout=timeout))
    except Timeout:
        return False
    except (OSError, NotImplementedError):
        pass
    return True


class FeatureCache:
    """A backbone's features, by the hash of each example's inputs. Files are only ever added.

    ``key`` is a hash of all else that the features depend on.
    """

    def __init__(self, key: str) -> None:
        self.folder = cache_dir() / "features" / key
        self._unwritten: list[tuple[np.ndarray, np.ndarray]] = []
        self._written_at, self._writable = time.monotonic(), True

    @contextmanager
    def working_on(self, hashes: np.ndarray) -> Iterator[None]:
        """Wait for any job that wants the same examples. On any exit, write what was added."""
        path = self.folder / f"{digest(hashes)}.lock"
        with ExitStack() as stack:
            if not _lock(path, stack, timeout=0):
                log.info("Waiting for another job, which computes the same features.")
                _lock(path, stack, timeout=-1)
            stack.callback(self._write)
            yield

    def fill(self, hashes: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Copy what is cached for the sorted ``hashes`` into the matching rows of ``features``.

        Returns the numbers of the rows that are still missing.
        """
        missing = np.ones(len(hashes), bool)
        for path in sorted(self.folder.glob("*.npz")):
            # A damaged file can raise anything.
            with suppress(Exception), path.open("rb") as file, np.load(file) as saved:
                saved_hashes = saved["hashes"]
                rows = np.searchsorted(hashes, saved_hashes).clip(max=len(hashes) - 1)
                wanted = (hashes[rows] == saved_hashes) & missing[rows]
                # If a header is damaged, NumPy may stop reading short of the checksum.
                if wanted.any() and saved.zip.testzip() is None:
                    features[rows[wanted]] = saved["features"][wanted]
                    missing[rows[wanted]] = False
        return np.flatnonzero(missing)

    def add(self, hashes: np.ndarray, features: np.ndarray) -> None:
        self._unwritten.append((hashes, features))
        if time.monotonic() - self._written_at >= WRITE_SECONDS:
            self._write()

    def _write(self) -> None:
        if self._unwritten and self._writable:
            hashes, features = map(np.concatenate, zip(*self._unwritten, strict=True))
            try:
                path = self.folder / f"{digest(hashes)}.npz"
                write_arrays(path, {"hashes": hashes, "features": features})
            except OSError as error:
                self._writable = False
                log.warning("Could not cache the features: %s", error)
        self._unwritten, self._written_at = [], time.monotonic()


class SharedFolder:
    """Named results that several jobs of a sweep have in common, such as a blend's members.

    The folder's name is a hash of all that those results depend on.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def claim(self, name: str, stack: ExitStack) -> bool:
        """Lock this result until ``stack`` closes. False if another job is computing it."""
        return _lock(self.path / f"{name}.lock", stack, CLAIM_SECONDS)

    def read(self, name: str) -> Any:
        """The result, or None if no job has written it whole."""
        with suppress(Exception):
            return read_tensors(self.path / f"{name}.pt")
        return None

    def write(self, name: str, value: Any) -> None:
        with suppress(OSError, RuntimeError):
            write_tensors(self.path / f"{name}.pt", value)
