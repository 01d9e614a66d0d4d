"""NumPy's ``.npy`` and ``.npz`` files as tables."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch

from riskrun.data.reading.delimited import MAX_ROWS
from riskrun.data.reading.reader import Table
from riskrun.errors import InputError, MissingData, first_line
from riskrun.evaluation.loss_table import check_model_count, check_shapes

SUFFIXES = (".npy", ".npz")


def as_columns(name: str, outputs: Any) -> dict[str, np.ndarray]:
    """A model's outputs, or targets. A matrix has a column for each class, and may be one-hot."""
    if isinstance(outputs, torch.Tensor):
        outputs = outputs.detach().cpu()
        outputs = outputs.double() if outputs.is_floating_point() else outputs
    array = np.atleast_1d(np.asarray(outputs))
    if array.size == len(array):
        return {name: array.reshape(-1)}
    if array.ndim > 2 or array.dtype.kind not in "biuf":
        raise InputError(
            f"{name} has shape {array.shape}, not a value or the classes' probabilities for each "
            "example."
        )
    if np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        return {name: array.argmax(1)}
    return {f"probability_{k}": column for k, column in enumerate(array.T)}


def read_arrays(path: Path, outputs: bool = False) -> Table:
    """A matrix has a column for each model, or with ``outputs`` for each class."""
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
    if outputs and not any(array.dtype.names for array in arrays.values()):
        named = {"values": loaded} if isinstance(loaded, np.ndarray) else arrays
        parts = [as_columns(name, array) for name, array in named.items()]
        if sum(len(part) > 1 for part in parts) > 1:
            raise InputError(f"{path} has several matrices. Save a file for each model.")
        arrays = {name: column for part in parts for name, column in part.items()}
    elif len(arrays) == 1:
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
