"""Which inputs lie outside what training saw, for the column ``unfamiliar``.

Every column is read as numbers, in which NaN is a gap, and has its :class:`Limits`. ``predict`` and
an exported model apply the same limits.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from riskrun.data.tables.encoder import Calendar, Categorical, Encoder, Feature, Numeric, Text
from riskrun.data.tables.table import Table


class Limits(NamedTuple):
    """A column's familiar values. The fields may also be tensors, with an entry for each column."""

    low: Any
    high: Any
    #: Whether training had no gap in it.
    complete: Any

    @classmethod
    def of(cls, feature: Feature, saved: Mapping[str, Any]) -> "Limits":
        """For a number or a date, the training range and half of its width on either side."""
        complete = feature.name in saved.get("complete", ())
        if not isinstance(feature, Numeric | Calendar):
            return cls(0.0, math.inf, complete)
        least, most = training_range(feature, saved)
        margin = (most - least) / 2 or 1e-6 * abs(most)  # a constant may have been rounded
        return cls(least - margin, most + margin, complete)

    def exclude(self, values: Any) -> Any:
        """Which ``values`` are unfamiliar. They are an array or a tensor."""
        return (values < self.low) | (values > self.high) | ((values != values) & self.complete)


def training_range(feature: Numeric | Calendar, saved: Mapping[str, Any]) -> list[float]:
    """The saved range, or where there is none, three standard deviations around the centre."""
    around = [feature.mean - 3 * feature.std, feature.mean + 3 * feature.std]
    return saved.get("ranges", {}).get(feature.name, around)


def as_numbers(table: Table, feature: Feature) -> np.ndarray:
    """An input's amounts, its seconds since 1970, or its categories' positions (−1 if unseen)."""
    column = table.find(feature.name, "the training table")
    if isinstance(feature, Numeric):
        return table.numbers(column).values
    if isinstance(feature, Calendar):
        return table.dates(column, feature.day_first)[0].utc
    if isinstance(feature, Text):
        return np.where(_gaps(table, feature), np.nan, 0)
    positions = table.find_labels(column, feature.known)[0]
    if positions.min() >= 0:
        return positions
    return np.where((positions < 0) & _gaps(table, feature), np.nan, positions)


def _gaps(table: Table, feature: Feature) -> np.ndarray:
    """A mask of the rows in which an input is missing."""
    if not isinstance(feature, Categorical | Text):
        return np.isnan(as_numbers(table, feature))
    text = table.column(table.find(feature.name, "the training table")).text
    is_gap = text.lengths == 0 if isinstance(feature, Text) else text.among(table.dialect.gaps)
    return is_gap[text.codes]


def record_familiar(
    table: Table, encoder: Encoder, rows: np.ndarray, parent: Mapping[str, Any], min_rows: int
) -> dict[str, Any]:
    """What a run saves for its limits, from its training ``rows`` and what a ``parent`` saved.

    It also saves which dates are ``zoned``: they had offsets from UTC, so an export asks for those.
    """
    ranges, complete, zoned = {}, [], []
    for feature in encoder.features:
        name = feature.name
        if name in parent.get("complete", [name]) and not _gaps(table, feature)[rows].any():
            complete.append(name)
        if isinstance(feature, Numeric | Calendar) and feature.std:
            own = as_numbers(table, feature)[rows]
            earlier = parent.get("ranges", {}).get(name, [])
            if ends := round_range(own[~np.isnan(own)], min_rows) + earlier:
                ranges[name] = [min(ends), max(ends)]
        if isinstance(feature, Calendar):
            dates = table.dates(table.find(name, "the training table"), feature.day_first)[0]
            if name in parent.get("zoned", ()) or (abs(dates.clock - dates.utc)[rows] > 0).any():
                zoned.append(name)
    return {"ranges": ranges, "complete": complete, "zoned": zoned}


def round_range(values: np.ndarray, rank: int) -> list[float]:
    """Round numbers beyond the ``rank``-th least and greatest value, if there is room between.

    The extremes themselves would be single rows' values.

    >>> round_range(np.array([-900, 3.7, 20.1, 61.3, 5000]), 2)
    [0.0, 70.0]
    """
    if len(values) < 2 * rank:
        return []
    low, high = (float(np.partition(values, k)[k]) for k in (rank - 1, -rank))
    if high - low < 1e-300:
        return []
    step = 10.0 ** math.floor(math.log10((high - low) / 5))
    return [float(f"{k * step:.15g}") for k in (math.floor(low / step), math.ceil(high / step))]
