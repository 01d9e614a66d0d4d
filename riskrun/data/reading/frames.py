"""Rows in memory as a table: a frame, a dict, a list of dicts, or an array."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from riskrun.data.columns.cells import as_column
from riskrun.data.columns.table import Table
from riskrun.data.dialect import Dialect
from riskrun.data.format1 import by_its_rules
from riskrun.errors import InputError, listing

PLACE = "The input"
#: Up to this many rows, one conversion of a whole frame is quicker than one for each column.
_FEW_ROWS = 16


def _name(name: Any) -> str:
    return " ".join(str(name).split())


def _is_single(value: Any) -> bool:
    return isinstance(value, str | float | int) or not np.ndim(value)


def _by_name(rows: Any, names: Sequence[str]) -> Mapping[Any, Any]:
    if hasattr(rows, "columns"):
        if not hasattr(rows, "index"):  # another library's frame
            return {name: rows[name].to_numpy() for name in rows.columns}
        if rows.columns.has_duplicates:
            twice = rows.columns[rows.columns.duplicated()]
            raise InputError(f"{PLACE} has more than one column named {listing(twice)}.")
        levels = [name for name in rows.index.names if name is not None and name not in rows]
        index = {name: rows.index.get_level_values(name) for name in levels}
        if len(rows) > _FEW_ROWS:
            return index | dict(rows.items())
        return index | dict(zip(rows.columns.tolist(), rows.to_numpy(object).T, strict=True))
    if hasattr(rows, "items"):  # one row, or whole columns
        return {name: [x] if _is_single(x) else x for name, x in rows.items()}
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


def as_table(rows: Any, names: Sequence[str] = (), dialect: Dialect | None = None) -> Table:
    """``names`` are the columns of an array, which has none of its own.

    With a ``dialect``, the columns' types were settled by an earlier table.
    """
    columns = {_name(k): as_column(v) for k, v in _by_name(rows, names).items()}
    lengths = {name: len(cells) for name, cells in columns.items()}
    if len(set(lengths.values())) > 1:
        found = listing(f"{name} ({length})" for name, length in lengths.items())
        raise InputError(f"{PLACE} has columns of different lengths: {found}.")
    if not any(lengths.values()):
        raise InputError(f"{PLACE} has no rows.")
    table = by_its_rules(Table(PLACE, columns, None, dialect, typed=True, frame=rows))
    if dialect is None and hasattr(rows, "index") and hasattr(rows, "columns"):
        kinds = zip(rows.columns, rows.dtypes, strict=True)
        table.categories = {_name(name) for name, kind in kinds if str(kind) == "category"}
    return table
