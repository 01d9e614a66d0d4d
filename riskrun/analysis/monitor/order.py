"""Rows that were sorted by a column. As they stand, the hardest part would look like a change."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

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


def is_sorted(values: np.ndarray) -> bool:
    """Whether values never fall or never rise, beyond chance. Gaps do not count."""
    steps = np.diff(values := values[~np.isnan(values)])
    if len(values) < 20 or not ((steps >= 0).all() or (steps <= 0).all()):
        return False
    return bool(len(values) - np.unique(values, return_counts=True)[1].max() >= 5)


def sorted_column(
    table: Table, rows: np.ndarray, outcome: str | None
) -> tuple[str, np.ndarray | None] | None:
    """A column that these rows were sorted by, and any times that they follow within its values.

    None if there is none, or if the rows are in the order of a time as well. ``outcome`` is the
    column of targets or losses.
    """
    found, times = [], None
    for name in table.columns:
        with suppress(InputError):  # an unused column may have an ambiguous decimal mark or date
            numbers, is_date = table.numbers(name), table.is_date(name)
            values = table.dates(name).dates.utc if is_date else numbers.values
            is_text = numbers.words.any() and not is_date
            codes = pd.factorize((table.column(name).text.codes if is_text else values)[rows])[0]
            values = codes.astype(float) if is_text else values[rows]
            if is_date or _TIME_NAME.fullmatch(name_key(name)):
                steps = np.diff(values)
                if (steps >= 0).all() and steps.any():
                    return None
                if (steps < 0).sum() < _MOST_RESTARTS * (steps > 0).sum() or is_sorted(values):
                    times = values
                    found += [name] * is_sorted(values)  # the newest rows come first
            elif name == outcome:
                found += [name] * is_sorted(values)
            elif codes.max(initial=0) ** 2 < len(rows):  # many short runs are left to the blocks
                found += [name] * is_sorted(codes.astype(float))
            elif not is_text and is_sorted(values) and not table.looks_like_id(name):
                counts = np.isin(np.diff(values), (0, 1)).all()  # as the numbers of visits do
                found += [name] * (table.are_amounts(name, values) or not counts)
    return (found[0], times) if found else None
