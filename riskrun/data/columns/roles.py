"""Columns that describe the examples: weights, groups, clusters and times."""

from collections.abc import Sequence

import numpy as np

from riskrun.data.columns.cuts import as_ranges
from riskrun.data.columns.table import Table
from riskrun.errors import InputError, TooLarge, listing
from riskrun.keys.data import Cuts

MAX_GROUPS = 1000
#: The group of the rows whose cell is empty.
NO_GROUP = "(none)"
#: In place of a time column: the rows are in the order of time.
ORDER = "order"


def read_weights(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    """A column of sample weights, which must be usable in ``rows``."""
    weights = table.strict_numbers(name)
    if len(bad := rows[~(weights[rows] >= 0)]):
        raise InputError(f"{table.where(bad[0], name)}: a weight must be a number of at least 0.")
    if not weights[rows].any():
        raise InputError(f"{table.path}: the weights in column {name!r} are all zero in a split.")
    return weights


def _group_labels(table: Table, name: str, asker: str, cuts: Cuts | None) -> np.ndarray:
    key = asker.replace("group", "cuts")
    ranges = None if cuts is None else as_ranges(table, name, key, cuts, MAX_GROUPS)
    labels = table.labels(name) if ranges is None else ranges
    return np.where(labels == "", NO_GROUP, labels)


def read_groups(
    table: Table, names: str | Sequence[str], asker: str = "group", cuts: Cuts | None = None
) -> np.ndarray:
    """Each row's group: its value in one column, or its values in several, as ``f / rich``.

    With ``cuts``, a column of amounts gives its range in place of its value.
    """
    names = [names] if isinstance(names, str) else names
    columns = list(dict.fromkeys(table.find(name, asker) for name in names))
    parts = [_group_labels(table, column, asker, cuts) for column in columns]
    groups = parts[0]
    if len(parts) > 1:  # quotes keep two combinations from reading alike
        rows = zip(*parts, strict=True)
        groups = np.array([" / ".join(repr(x) if " /" in x else x for x in row) for row in rows])
    if len(set(groups)) > MAX_GROUPS:
        raise TooLarge(
            f"{table.path}: {asker}={listing(columns)} makes over {MAX_GROUPS:,} groups, the limit."
        )
    return groups.astype(str)


def read_clusters(table: Table, name: str, asker: str = "cluster") -> np.ndarray:
    """Each row's cluster. A row with an empty cell is a cluster of its own."""
    labels = table.labels(table.find(name, asker))
    return np.array([label or f"(row {row})" for row, label in enumerate(labels, 1)])


def is_order(table: Table, name: str) -> bool:
    """Whether ``name`` stands for the rows' own order. A column of that very name wins."""
    return name == ORDER and ORDER not in table.columns


def read_times(
    table: Table, name: str, asker: str = "time", rows: np.ndarray | None = None
) -> np.ndarray:
    """Numbers that rise with time, from dates or numbers. Each of ``rows`` must have one."""
    if is_order(table, name):
        return np.arange(1.0, len(table) + 1)
    column = table.find(name, asker)
    if table.is_date(column):
        dates, _, strays = table.dates(column)
        if strays.any():
            cell = table.cells(column)[row := int(strays.argmax())]
            raise InputError(f"{table.where(row, column)}: {cell[:60]!r} is no date. Correct it.")
        times = dates.utc
    else:
        times = table.strict_numbers(column, f"{asker} needs dates or numbers.")
    rows = np.arange(len(table)) if rows is None else rows
    if len(bad := rows[np.isnan(times[rows])]):
        raise InputError(
            f"{table.where(bad[0], column)}: the time is missing. Fill it in or remove the row. If "
            f"the rows are in the order of time, set {asker}={ORDER}."
        )
    return times
