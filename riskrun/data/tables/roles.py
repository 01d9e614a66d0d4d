"""The columns that are not inputs: the target, the split, weights, clusters, times and groups.

Each ``read_*`` function gives a value for every row of the table. A parameter ``asker`` is the key
that named the column, for messages.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from riskrun.data.keys import Cuts
from riskrun.data.tables.dialect import name_key
from riskrun.data.tables.encoder import check_categories, check_magnitude
from riskrun.data.tables.markers import check_markers, warn_of_no_label
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, TooLarge, listing
from riskrun.options import Options
from riskrun.progress import log

# The target

MAX_CLASSES = 1000
#: Whole-number targets with at most this many values, each five times on average, are classes.
MAX_INFERRED_CLASSES = 10


def find_classes(table: Table, target: str, task: str, other: Table | None) -> list[str] | None:
    """The target's classes in order, or None for a regression. ``other`` is a test file."""
    if not _is_classification(table, target, task):
        return None
    labels = set(map(str, table.coded_labels(target).values)) - {""}
    if len(labels) == 1:
        raise InputError(
            f"{table.path}: column {target!r} has only one class, {labels.pop()!r}, so there "
            "is nothing to learn. Check dataset.target."
        )
    if other is not None and len(labels) <= MAX_CLASSES:
        _, unseen = other.find_classes(other.find(target, "dataset.target"), sorted(labels))
        if unseen:
            log.warning("%s has classes that training lacks: %s.", other.path, listing(unseen))
        labels.update(map(str, unseen))
    if len(labels) > MAX_CLASSES:
        raise TooLarge(
            f"{table.path}: column {target!r} has {len(labels):,} classes or more, and the limit "
            f"is {MAX_CLASSES:,}. Check dataset.target and dataset.task."
        )
    try:
        classes = sorted(sorted(labels), key=float)
    except ValueError:
        classes = sorted(labels, key=lambda label: (label.casefold(), label))
    advice = "If these are classes, set dataset.task=classification."
    check_categories(table, target, classes, task != "auto", advice)
    warn_of_no_label(table, target, classes)
    return classes


def _is_classification(table: Table, target: str, task: str) -> bool:
    if task != "auto":
        return task == "classification"
    if not table.numbers(target).mostly_numeric:
        return True
    if table.is_exact(target) or table.kind(target) == "category":
        return True
    advice = f"Correct it, or set dataset.task=classification. {_if_missing(table)}"
    values = table.strict_numbers(target, advice)
    distinct = np.unique(values[~np.isnan(values)])
    are_few = len(distinct) <= max(2, min(MAX_INFERRED_CLASSES, len(values) / 5))
    return are_few and bool((distinct == distinct.round()).all())


def _if_missing(table: Table) -> str:
    return f"To leave out such rows, list it in {table.dialect.key('missing')}."


def read_targets(table: Table, name: str, classes: list[str] | None) -> tuple[np.ndarray, ...]:
    """Each row's class number, or value if ``classes`` is None, and the rows that have one."""
    target = table.find(name, "dataset.target")
    if classes is None:
        values = table.strict_numbers(target, f"A regression needs numbers. {_if_missing(table)}")
        check_targets(table, target, np.arange(len(table)))
        known = ~np.isnan(values)
    else:
        values, unseen = table.find_classes(target, classes)
        known = values >= 0
        if unseen:
            raise InputError(
                f"{table.path} has classes that the trained model lacks: {listing(unseen)}."
            )
    if not known.any():
        raise InputError(f"{table.path}: column {target!r} is empty. Check dataset.target.")
    if not known.all():
        gaps = sorted(set(table.column(target).text.take(~known).values) - {""})
        log.warning(
            "%s: left out %d row(s) with no %r: row %s.%s",
            table.path,
            (~known).sum(),
            target,
            listing(np.flatnonzero(~known) + 1, 5),
            f" If {gaps[0]} is a class, set 'dataset.missing=[]'." if gaps and classes else "",
        )
    return values, np.flatnonzero(known)


def check_targets(table: Table, name: str, rows: np.ndarray, may_lack: bool = True) -> None:
    """Refuse a regression's true values if one is huge, or seems to mark a missing value.

    ``may_lack`` says whether rows without a target can be left out. Those of weight 0 do not count.
    """
    check_magnitude(table, name, table.numbers(name).values)
    if weight := table.match(getattr(table.dialect.keys, "weight", None) or ""):
        rows = rows[table.numbers(weight).values[rows] != 0]
    check_markers(table, name, rows, may_lack)


def describe_task(table: Table, target: str, classes: list[str] | None) -> str:
    """The start of a sentence for the log, which names the key that changes the task."""
    if classes is None:
        return f"Regression on {target!r} (dataset.task=classification overrules this)"
    is_numeric = table.numbers(target).mostly_numeric and not table.is_boolean(target)
    advice = "; dataset.task=regression overrules this" if is_numeric else ""
    return (
        f"Classification of {target!r} into {len(classes)} classes ({listing(classes, 10)}{advice})"
    )


# The user's own split

#: The split that each word means, as a folder's name or in a column.
SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_WORDS |= {"val": "val", "valid": "val", "validation": "val"}
#: A column may also number the splits.
_NUMBERED = ("train", "val", "test")
SPLIT_CELLS = SPLIT_WORDS | {"dev": "val"} | {str(k): split for k, split in enumerate(_NUMBERED)}


def read_splits(table: Table, name: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Those of ``rows`` that a column puts in each split, for the splits that get any."""
    column = table.find(name, "dataset.split")
    numbers = np.full(len(table), len(_NUMBERED))  # the other rows are in no split
    numbers[rows] = split_numbers(table, column)[rows]
    advice = "Write train, val or test, or 0, 1 or 2, or remove the row."
    table.check_cells(column, numbers < 0, "is not a split", advice)
    found = {split: rows[numbers[rows] == k] for k, split in enumerate(_NUMBERED) if k in numbers}
    sizes = listing(f"{len(own):,} {split}" for split, own in found.items())
    log.info("Column %r splits the rows: %s.", column, sizes)
    return found


def split_numbers(table: Table, column: str) -> np.ndarray:
    """Each row's split as 0, 1 or 2, or −1 if its cell names none."""
    labels = table.coded_labels(column, exact=False)
    names = [SPLIT_CELLS.get(str(label).casefold()) for label in labels.values]
    return np.array([_NUMBERED.index(name) if name else -1 for name in names])[labels.codes]


# Weights, groups, clusters and times

#: The fields of ``Examples`` that a user may name a column for, each with its key.
ROLE_KEYS = {"weights": "weight", "groups": "group", "clusters": "cluster", "times": "time"}
#: In place of a time column, this word says that the rows are in the order of time.
ORDER = "order"


def named_columns(keys: Options, role: str | None = None) -> list[str]:
    """The columns that ``keys`` name for one of :data:`ROLE_KEYS`, or by default for any."""
    named = [getattr(keys, key, None) or [] for x, key in ROLE_KEYS.items() if role in (x, None)]
    return [name for names in named for name in ([names] if isinstance(names, str) else names)]


def read_roles(
    table: Table, keys: Options, rows: np.ndarray, roles: Iterable[str] = ROLE_KEYS
) -> dict[str, np.ndarray]:
    """:func:`read_role` for each of ``roles`` that ``keys`` name a column for."""
    named = {role: names for role in roles if (names := named_columns(keys, role))}
    return {role: read_role(table, role, names, keys, rows) for role, names in named.items()}


def read_role(
    table: Table, role: str, names: Sequence[str], keys: Any, rows: np.ndarray | None = None
) -> np.ndarray:
    """One of :data:`ROLE_KEYS`, from the columns ``names``. Only ``rows`` need valid values."""
    asker, rows = keys.prefix + ROLE_KEYS[role], np.arange(len(table)) if rows is None else rows
    if role == "groups":
        return read_groups(table, names, asker, keys.cuts)
    if role == "times":
        return read_times(table, names[0], asker, rows)
    column = table.find(names[0], asker)
    if role == "weights":
        return _read_weights(table, column, rows)
    # A row with an empty cell is a cluster of its own.
    return np.array([label or f"(row {k})" for k, label in enumerate(table.labels(column), 1)])


def _read_weights(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    """Each row's sample weight. Only those of ``rows``, which are one split, must be valid."""
    weights = table.strict_numbers(name)
    if len(bad := rows[~(weights[rows] >= 0)]):
        raise InputError(f"{table.where(bad[0], name)}: a weight must be a number of at least 0.")
    if not weights[rows].any():
        raise InputError(f"{table.path}: the weights in column {name!r} are all zero in a split.")
    return weights


def is_order(table: Table, name: str) -> bool:
    """Whether ``name`` means the order of the rows. A column that is called ``order`` wins."""
    return name == ORDER and ORDER not in table.columns


def read_times(
    table: Table, name: str, asker: str = "time", rows: np.ndarray | None = None
) -> np.ndarray:
    """Numbers that rise with time, from dates or numbers. Each of ``rows`` must have one."""
    if is_order(table, name):
        return np.arange(1.0, len(table) + 1)
    column = table.find(name, asker)
    if table.is_date(column):
        dates, _, invalid = table.dates(column)
        table.check_cells(column, invalid, "is not a date", "Correct it.")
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


MAX_GROUPS = 1000
#: The group of the rows whose cell is empty.
NO_GROUP = "(none)"
#: A column of amounts is cut into this many ranges, unless it has at most ``_FEW_VALUES`` values.
_RANGES, _FEW_VALUES = 5, 20


def read_groups(
    table: Table, names: str | Sequence[str], asker: str = "group", cuts: Cuts | None = None
) -> np.ndarray:
    """Each row's group: its value in one column, or its values in several, as in ``f / rich``.

    With ``cuts``, a column of amounts gives its range in place of its value.
    """
    names = [names] if isinstance(names, str) else names
    columns, parts = list(dict.fromkeys(table.find(name, asker) for name in names)), []
    for name in columns:
        edges = None if cuts is None else _edges(table, name, asker.replace("group", "cuts"), cuts)
        labels = table.labels(name) if edges is None else _range_labels(table, name, edges)
        parts.append(np.where(labels == "", NO_GROUP, labels))
    groups = parts[0]
    if len(parts) > 1:  # quotes keep different combinations distinct
        rows = zip(*parts, strict=True)
        groups = np.array([" / ".join(repr(x) if " /" in x else x for x in row) for row in rows])
    if len(set(groups)) > MAX_GROUPS:
        raise TooLarge(
            f"{table.path}: {asker}={listing(columns)} makes over {MAX_GROUPS:,} groups, the limit."
        )
    return groups.astype(str)


def _range_labels(table: Table, name: str, edges: list[float]) -> np.ndarray:
    """Each row's range, as in ``30 <= age < 45``. A gap is empty."""
    values, texts = table.strict_numbers(name), [*map(edge_text, edges)]
    between = [f"{low} <= {name} < {high}" for low, high in pairwise(texts)]
    labels = np.array([f"{name} < {texts[0]}", *between, f"{name} >= {texts[-1]}", ""], object)
    return labels[np.where(np.isnan(values), -1, np.searchsorted(edges, values, "right"))]


def _edges(table: Table, name: str, key: str, cuts: Cuts) -> list[float] | None:
    """Where a column is cut into ranges, or None if it is not. ``key`` names ``cuts`` to the user.

    The table's dialect keeps the decision, so that further tables are cut at the same points.
    """
    if cuts == []:
        raise InputError(f"{key} needs at least one number.")
    decided = table.dialect.cuts
    if isinstance(cuts, list) or cuts is False or name_key(name) not in decided:
        decided[name_key(name)] = _choose_edges(table, name, key, cuts)
    return decided[name_key(name)]


def _choose_edges(table: Table, name: str, key: str, cuts: Cuts) -> list[float] | None:
    if cuts is False or table.is_exact(name) or table.kind(name) != "number":
        return None
    ranked = np.sort(table.numbers(name).known)
    values = np.unique(ranked)
    if isinstance(cuts, list):  # among several group columns, a 0/1 flag keeps its values
        return sorted(set(cuts)) if len(values) > 2 else None
    if cuts is True:
        is_cut = len(values) > _RANGES
    else:
        are_many = len(values) > _FEW_VALUES
        is_cut = len(values) > MAX_GROUPS or (are_many and table.are_amounts(name, values))
    if not is_cut:
        return None
    edges = round_quantiles(ranked, _RANGES, 0.1) or [roundest(values[0], values[1])]
    message = "Column %r is cut into ranges, as by '%s=[%s]'. %s=false keeps each value apart."
    log.info(message, name, key, ",".join(map(edge_text, edges)), key)
    return edges


def round_quantiles(ranked: np.ndarray, parts: int, slack: float) -> list[float]:
    """Round numbers near the quantiles that cut the sorted values ``ranked`` into equal ``parts``.

    Each may miss its quantile by the share ``slack`` of a part, and lies above the least value.
    """
    found, last = [], len(ranked) - 1
    for part in range(1, parts):
        low, high = (float(ranked[round((part + s) / parts * last)]) for s in (-slack, slack))
        found.append(roundest(low, high) if low < high else high)
    return sorted({cut for cut in found if cut > ranked[0]})


def roundest(low: float, high: float) -> float:
    """The number above ``low``, and at most ``high``, that has the fewest digits.

    >>> roundest(43, 47), roundest(0.1234, 0.131), roundest(-3, 8), roundest(1180, 1290)
    (45.0, 0.13, 0.0, 1200.0)
    """
    if low < 0 <= high:
        return 0.0
    first = math.ceil(math.log10(max(abs(low), abs(high))))
    for power in range(first, max(first - 17, -300), -1):
        for step in (10.0**power, 10.0**power / 2):
            found = float(f"{round((low + high) / 2 / step) * step:.15g}")
            for candidate in (found, float(f"{found + step:.15g}")):
                if low < candidate <= high:
                    return candidate
    return float(high)


def edge_text(number: float) -> str:
    """A range's end with all of its digits, and without ``.0`` or the sign of a zero."""
    return repr(float(number) + 0.0).removesuffix(".0")
