"""Rows in memory as a table: a frame, a dict, a list of dicts, or an array."""

import unicodedata
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from riskrun.data.reader import Table
from riskrun.errors import InputError, listing

PLACE = "The input"


def _text(value: Any) -> str:
    missing = value is None or type(value).__name__ in ("NAType", "NaTType")
    if missing or (isinstance(value, Real) and value != value):
        return ""
    return unicodedata.normalize("NFC", str(value).removesuffix(" 00:00:00").strip())


def _column(values: Any) -> np.ndarray:
    """Floats as they are. Anything else becomes the text that a CSV file would hold."""
    if getattr(getattr(values, "dtype", None), "kind", "") == "f":
        return np.asarray(values, np.float64)
    cells = list(values)
    if all(isinstance(cell, Real) and not isinstance(cell, Integral) for cell in cells):
        return np.array(cells, np.float64)
    return np.array([_text(cell) for cell in cells], dtype=object)


def _by_name(rows: Any, names: Sequence[str]) -> Mapping[Any, Any]:
    if hasattr(rows, "columns"):
        if not hasattr(rows, "index"):  # another library's frame
            return {name: rows[name].to_numpy() for name in rows.columns}
        if rows.columns.has_duplicates:
            twice = rows.columns[rows.columns.duplicated()]
            raise InputError(f"{PLACE} has more than one column named {listing(twice)}.")
        levels = [name for name in rows.index.names if name is not None and name not in rows]
        return {name: rows.index.get_level_values(name) for name in levels} | dict(rows.items())
    if hasattr(rows, "items"):  # one row, or whole columns
        return {name: cells if np.ndim(cells) else [cells] for name, cells in rows.items()}
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        found = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in found}
    array = np.array(rows, dtype=object) if isinstance(rows, list | tuple) else np.asarray(rows)
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.ndim not in (1, 2) or array.shape[-1] != len(names):
        raise InputError(
            f"{PLACE} has shape {list(array.shape)}, and each row needs {len(names)} values, in "
            f"this order: {listing(names, 50)}."
        )
    return dict(zip(names, np.atleast_2d(array).T, strict=True))


def as_table(rows: Any, names: Sequence[str] = ()) -> Table:
    """``names`` are the columns of an array, which has none of its own."""
    columns = {" ".join(str(k).split()): _column(v) for k, v in _by_name(rows, names).items()}
    lengths = {name: len(cells) for name, cells in columns.items()}
    if len(set(lengths.values())) > 1:
        found = listing(f"{name} ({length})" for name, length in lengths.items())
        raise InputError(f"{PLACE} has columns of different lengths: {found}.")
    if not any(lengths.values()):
        raise InputError(f"{PLACE} has no rows.")
    return Table(PLACE, columns)
