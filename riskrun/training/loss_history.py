"""``history``: each training example's loss at every epoch.

The losses are those that the gradient steps computed anyway. A solver that takes no such steps
gives those of its evaluation. Each epoch's row goes to disk, so only one is ever in memory.
"""

import math
from pathlib import Path

import numpy as np
from torch import Tensor

from riskrun.progress import log

#: NumPy pads the header of an ``.npy`` file to this size, so that rows can be added in place.
HEADER_BYTES = 128


class LossHistory:
    """A float32 array ``[epochs, examples]`` that grows in the ``.npy`` file at ``path``.

    ``current`` is the row of the epoch under way, with NaN where no step has been yet. It changes
    in place, so that a checkpoint can hold it. ``epochs`` are already done, if the run is resumed.
    Without a ``path``, the rows stay in memory.
    """

    def __init__(self, current: Tensor, path: Path | None, epochs: int) -> None:
        self._current, self._path, self._epochs = current, path, epochs
        self._in_memory: list[np.ndarray] = []
        if path is None:
            return
        path.touch()
        kept = max(path.stat().st_size - HEADER_BYTES, 0) // current.nbytes
        self._epochs = min(kept, epochs)
        self._append(np.empty((0, len(current))))  # drops any rows from after the checkpoint
        if kept < epochs:
            log.warning("%s has lost epochs %d to %d, which become NaN.", path, kept + 1, epochs)
        while self._epochs < epochs:
            self._append(np.full((1, len(current)), math.nan))

    def note_step(self, index: Tensor, losses: Tensor) -> None:
        self._current[index] = losses.float()

    def end_epoch(self, evaluated: Tensor) -> None:
        """``evaluated`` has the losses of the epoch's evaluation, for want of any from steps."""
        row = evaluated if self._current.isnan().all() else self._current
        self._append(row.numpy(force=True)[None])
        self._current.fill_(math.nan)

    def _append(self, rows: np.ndarray) -> None:
        rows, width = rows.astype("<f4"), len(self._current)
        if self._path is None:
            self._in_memory += list(rows)
            return
        with self._path.open("r+b") as file:
            file.seek(HEADER_BYTES + self._epochs * self._current.nbytes)
            file.write(rows.tobytes())
            file.truncate()
            self._epochs += len(rows)
            file.seek(0)  # the header comes last, so that it never claims a row that is not there
            header = {"descr": "<f4", "fortran_order": False, "shape": (self._epochs, width)}
            np.lib.format.write_array_header_1_0(file, header)

    def losses(self) -> np.ndarray:
        """All the rows so far. A file is mapped, and not read."""
        if self._path is None:
            return np.array(self._in_memory, np.float32).reshape(-1, len(self._current))
        return np.load(self._path, mmap_mode="r")
