"""Rows that were sorted by a column. As they stand, the hardest part would look like a change."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.special import gammaln

from riskrun.data.tables.dialect import name_key
from riskrun.data.tables.table import Table
from riskrun.errors import InputError

#: Columns that count time, or the steps of a stream.
_TIME_NAME = re.compile(
    r"(.* )?(t|ts|time(stamp)?|date|year|yr|month|week|day|hour|period|phase|step|batch|round)"
    r"( (id|no|number|index))?"
)
#: A column of times may go back in this share of its steps, as at the start of each shop's series.
_MOST_RESTARTS = 0.02
#: Values were sorted if they stand in order, and could stand in more orders than this.
_ORDERS = 10**4


def is_sorted(values: np.ndarray) -> bool:
    """Whether values never fall or never rise, beyond chance. Gaps do not count."""
    steps = np.diff(values := values[~np.isnan(values)])
    if not ((steps >= 0).all() or (steps <= 0).all()):
        return False
    counts = np.unique(values, return_counts=True)[1]
    return bool(gammaln(len(values) + 1) - gammaln(counts + 1).sum() > math.log(_ORDERS))


def _columns(table: Table, rows: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each column's name, whether it holds ``times``, ``text`` or ``numbers``, and its values."""
    for name in table.columns:
        with suppress(InputError):  # an unused column may have an ambiguous decimal mark or date
            if table.is_date(name):
                kind, values = "times", table.dates(name).dates.utc[rows]
            elif (numbers := table.numbers(name)).words.any():
                kind, values = "text", 1.0 * pd.factorize(table.column(name).text.codes[rows])[0]
            else:
                kind, values = "numbers", numbers.values[rows]
            yield name, "times" if _TIME_NAME.fullmatch(name_key(name)) else kind, values


def _rises(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() and steps.any())


def direction(table: Table, rows: np.ndarray) -> int:
    """1 if these rows follow a column of times, −1 if the newest come first, and otherwise 0."""
    times = [values for _, kind, values in _columns(table, rows) if kind == "times"]
    return 1 if any(map(_rises, times)) else -any(_rises(-x) and is_sorted(x) for x in times)


def sorted_column(
    table: Table, rows: np.ndarray, outcome: str | None
) -> tuple[str, np.ndarray | None] | None:
    """A column that these rows were sorted by, and any times that they follow within its values.

    None if there is none, or if the rows are in the order of a time as well. ``outcome`` is the
    column of targets or losses.
    """
    found, times = [], None
    for name, kind, values in _columns(table, rows):
        if kind == "times":
            if _rises(values):
                return None
            steps = np.diff(values)
            if (steps < 0).sum() < _MOST_RESTARTS * (steps > 0).sum() or is_sorted(values):
                times = values
                found += [name] * is_sorted(values)  # the newest rows come first
        elif name == outcome:
            found += [name] * is_sorted(values)
        elif (codes := pd.factorize(values)[0]).max(initial=0) ** 2 < len(rows):
            found += [name] * is_sorted(1.0 * codes)  # many short runs are left to the blocks
        elif kind == "numbers" and is_sorted(values) and not table.looks_like_id(name):
            counts = np.isin(np.diff(values), (0, 1)).all()  # as the numbers of visits do
            found += [name] * (table.are_amounts(name, values) or not counts)
    return (found[0], times) if found else None
