"""NumPy's ``.npy`` and ``.npz`` files as tables."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from riskrun.assessment.loss_table import check_model_count, check_shapes
from riskrun.data.delimited import MAX_ROWS
from riskrun.data.reader import Table
from riskrun.errors import InputError, MissingData, first_line

SUFFIXES = (".npy", ".npz")


def read_arrays(path: Path) -> Table:
    if not path.is_file():
        raise MissingData(f"{path} not found.")
    try:
        loaded = np.load(path, mmap_mode="r")
        arrays = {"model": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is not a file of plain arrays: {first_line(error)}") from None
    if {"train", "train_ids"} <= set(arrays):
        raise InputError(
            f"{path} holds one run's splits, not models. Use: riskrun assess '{path.parent}'"
        )
    if len(arrays) == 1:
        ((stem, array),) = arrays.items()
        if array.dtype.names:
            arrays = {name: array[name] for name in array.dtype.names}
        elif array.ndim == 2 or (array.ndim == 1 and isinstance(loaded, np.ndarray)):
            columns = array.reshape(len(array), -1).T if array.size else [array]
            check_model_count(len(columns))
            arrays = {f"{stem}_{k + 1}": column for k, column in enumerate(columns)}
    check_shapes(arrays, path)
    if len(next(iter(arrays.values()))) > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, the limit. Use a sample of it.")
    return Table(
        path,
        {
            name: np.array(a, np.float64)
            if a.dtype.kind in "biuf"
            else a.astype(str).astype(object)
            for name, a in arrays.items()
        },
    )
