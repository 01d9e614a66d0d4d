"""From a key's paths, or from arrays in memory, to a table and a name for each model."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np
import torch

from riskrun.data.keys import ReadKeys
from riskrun.data.tables.cells import Column, Columns, Factorized, TextColumn, text_array
from riskrun.data.tables.formats import as_table
from riskrun.data.tables.reader import SUFFIXES, read_table
from riskrun.data.tables.table import Table
from riskrun.data.tables.unpacking import check_size
from riskrun.errors import InputError, MissingData, explained, listing
from riskrun.evaluation.keys import PredictionKeys
from riskrun.evaluation.loss_table import check_model_count, check_shapes
from riskrun.progress import log

T = TypeVar("T")

_ARRAY_SUFFIXES = (".npy", ".npz")
#: One suffix of a table, or two as in ``.csv.gz``.
_ENDING = re.compile(f"({'|'.join(map(re.escape, SUFFIXES + _ARRAY_SUFFIXES))}){{1,2}}$", re.I)


def find_files(given: Path | Sequence[Path], key: str, without: Path | None = None) -> list[Path]:
    """The files that ``key`` names, except ``without``. A folder is replaced by its tables."""
    files: list[Path] = []
    for path in [given] if isinstance(given, Path) else given:
        files += [p for p in _in_folder(path, key) if p != without] if path.is_dir() else [path]
    if not files:
        raise InputError(f"{key} names no file.")
    return list(dict.fromkeys(files))


def _in_folder(folder: Path, key: str) -> list[Path]:
    entries, tables = _visible_entries(folder), tables_in(folder)
    if not tables:  # there may be a folder for each model, as riskrun predict leaves them
        entries = sorted(folder.glob(f"[!.]*/{key}.*"))
        tables = [path for path in entries if _ENDING.search(path.name)]
    if not tables:
        raise MissingData(
            f"{key}={folder} holds no table. Give a folder with a file for each model."
        )
    if others := [path.name for path in entries if path not in tables]:
        log.warning("%s: not read, as they are not tables: %s.", folder, listing(others, 5))
    return tables


def tables_in(folder: Path) -> list[Path]:
    return [p for p in _visible_entries(folder) if p.is_file() and _ENDING.search(p.name)]


def _visible_entries(folder: Path) -> list[Path]:
    """A folder's entries, without hidden files and the lock files of Microsoft Office."""
    return [path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~$"))]


def model_names(paths: Sequence[Path]) -> list[str]:
    """A distinct name for each file's model: by default, the file's name without its ending."""
    check_model_count(len(set(paths)))
    stems = [path.with_name(_ENDING.sub("", path.name) or path.name) for path in paths]
    counts = Counter(stems)
    return distinct_names([s if counts[s] == 1 else p for s, p in zip(stems, paths, strict=True)])


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """The paths' names, or their folders' names, or else as much of them as tells them apart."""
    count = len(set(paths))
    if count > 1 and len({path.name for path in paths}) == 1:
        paths = [path.parent for path in paths]
    if len({path.name for path in paths}) == count:
        return [path.name for path in paths]
    paths = [path.absolute() for path in paths]
    common = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(common).as_posix() for path in paths]


def read_each(paths: Sequence[Path], read: Callable[[Path], T]) -> list[T]:
    """Read the files, and merge the reader's identical log messages into one line."""
    results: list[T] = []
    messages: dict[str, list[str]] = defaultdict(list)

    def hold_back(record: logging.LogRecord) -> bool:
        path, text = str(paths[len(results)]), record.getMessage()
        if is_held := record.levelno == logging.INFO and text.startswith(f"{path}: "):
            messages[path].append(text.removeprefix(f"{path}: "))
        return not is_held

    log.addFilter(hold_back)
    try:
        for path in paths:
            results.append(read(path))
    finally:
        log.removeFilter(hold_back)
    log_per_file({path: " ".join(texts) for path, texts in messages.items()})
    return results


def log_per_file(messages: Mapping[str, str], level: int = logging.INFO) -> None:
    """Log each file's message, once for all the files that have the same one."""
    files = defaultdict(list)
    for path, text in messages.items():
        files[text].append(path)
    for text, (first, *others) in files.items():
        log.log(level, "%s%s: %s", first, f" and {len(others):,} more" if others else "", text)


def read_file(path: Path, keys: ReadKeys) -> Table:
    """A table of any format, or NumPy's arrays.

    A matrix has a column for each class if ``keys`` are for predictions, and else for each model.
    """
    if path.suffix.lower() not in _ARRAY_SUFFIXES:
        return read_table(path, keys)
    columns = _array_columns(path, are_outputs=isinstance(keys, PredictionKeys))
    check_shapes(columns, path)
    check_size(path, rows=len(next(iter(columns.values()))))
    return Table(path, Columns({name: _as_column(array) for name, array in columns.items()}))


def _as_column(array: np.ndarray) -> Column | np.ndarray:
    if array.dtype.kind == "b":
        return TextColumn(Factorized(text_array(["False", "True"]), array * 1).take(slice(None)))
    if array.dtype.kind in "iuf":  # a long id has too many digits for a float
        return np.array(array, np.float64 if array.dtype.kind == "f" else None)
    return array.astype(str).astype(object)


def _array_columns(path: Path, are_outputs: bool) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise MissingData(f"{path} not found.")
    failures = OSError, ValueError, EOFError, BadZipFile
    with explained(failures, f"{path} is not a file of plain arrays"):
        loaded = np.load(path, mmap_mode="r")
        is_npy = isinstance(loaded, np.ndarray)
        arrays = {"values" if are_outputs else "model": loaded} if is_npy else dict(loaded)
    if {"train", "train_ids"} <= set(arrays):
        raise InputError(
            f"{path} holds one run's splits, not models. Use: riskrun assess '{path.parent}'"
        )
    if are_outputs and not any(array.dtype.names for array in arrays.values()):
        parts = [as_columns(name, array) for name, array in arrays.items()]
        if sum(len(part) > 1 for part in parts) > 1:
            raise InputError(f"{path} has several matrices. Save a file for each model.")
        return {name: column for part in parts for name, column in part.items()}
    if len(arrays) == 1:
        ((stem, array),) = arrays.items()
        if array.dtype.names:  # a structured array
            return {name: array[name] for name in array.dtype.names}
        if array.ndim == 2 or (array.ndim == 1 and is_npy):
            columns = array.reshape(len(array), -1).T if array.size else [array]
            check_model_count(len(columns))
            return {f"{stem}_{k}": column for k, column in enumerate(columns, 1)}
    return arrays


def as_columns(name: str, outputs: Any) -> dict[str, np.ndarray]:
    """An array or tensor of predictions or targets as columns.

    A vector or a one-hot matrix becomes the column ``name``. Any other matrix
    ``[examples, classes]`` becomes ``probability_0``, ``probability_1``, …
    """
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


def table_of(name: str, rows: Any, role: str = "prediction") -> Table:
    """A frame, a dict, a list of dicts, or an array for the column ``role``, as a table."""
    first = rows[0] if isinstance(rows, list) and rows else rows
    is_table = hasattr(rows, "columns") or isinstance(first, Mapping)
    return replace(as_table(rows if is_table else as_columns(role, rows)), path=name)
