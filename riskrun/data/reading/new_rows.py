"""Reading further rows as the training table was read, and the columns that identify them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from riskrun.data.columns.column import Columns
from riskrun.data.columns.table import Table
from riskrun.data.dialect import Dialect
from riskrun.data.format1 import Table1
from riskrun.data.reading.frames import as_table
from riskrun.data.reading.reader import read_table
from riskrun.data.rules import Rules
from riskrun.errors import InputError
from riskrun.keys.data import ReadKeys

#: The columns that ``predict`` itself writes.
_WRITTEN = re.compile(r"row|prediction(_\d+)?|probability(_.*)?")


def style_of(table: Table) -> dict[str, Any]:
    """What a run saves of how its table was read, for :func:`read_new_rows`."""
    dialect = table.dialect
    style: dict[str, Any] = {"delimiter": dialect.delimiter, "decimal_mark": table.marks.settled()}
    if dialect.keys.missing is not None:
        style["missing"] = dialect.keys.missing
    if not table.has_header:
        style["unnamed_columns"] = len(table.columns)
    return style


def _renumber(table: Table, saved: Mapping[str, Any]) -> None:
    """Without a header only their places name the columns, and the target's may be left out."""
    count, found = saved["unnamed_columns"], len(table.columns)
    names = [f"column_{number}" for number in range(1, count + 1)]
    if found == count - 1 and saved["target"] in names:
        names.remove(saved["target"])
    elif found != count:
        raise InputError(
            f"{table.path} has no header and {found} columns. It needs the training table's "
            f"{count} in their order, with or without the target."
        )
    table.columns = Columns(zip(names, table.columns.data.values(), strict=True))


def read_new_rows(
    source: Any, names: list[str], keys: ReadKeys, rules: Rules, saved: Mapping[str, Any]
) -> Table:
    """``source`` is a path, or rows in memory. ``names`` are the model's input columns."""
    if keys.missing is None and "missing" in saved:
        keys = replace(keys, missing=saved["missing"])
    if isinstance(source, Path):
        table = read_table(source, keys, rules=rules, asked=names)
    else:
        table = as_table(source, names, Dialect(keys, rules))
    if not table.has_header and "unnamed_columns" in saved:
        _renumber(table, saved)
    if table.dialect.delimiter == saved.get("delimiter"):
        table.dialect.usual_mark = saved["decimal_mark"]
    return table


def id_columns(table: Table, names: list[str], saved: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The columns to copy beside the predictions: ids, and those named in ``keep``."""
    used = set(map(table.match, names))
    if isinstance(table, Table1):
        return table.ids_beside(used)
    wanted = {table.find(name, "keep") for name in table.dialect.keys.keep or ()}
    wanted.update(name for name in saved.get("ids", ()) if name in table.columns)
    used.add(table.match(saved.get("target", "")))
    for name in table.columns.keys() - used - wanted:
        if table.looks_like_id(name):
            wanted.add(name)
    return {
        name: table.cells(name)
        for name in table.columns
        if name in wanted and not _WRITTEN.fullmatch(name) and not _is_position(table, name)
    }


def _is_position(table: Table, name: str) -> bool:
    """An unnamed index says no more than ``row`` does, unless it holds names."""
    return name.startswith("Unnamed") and table.numbers(name).mostly_numeric
