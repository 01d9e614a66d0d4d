"""How a column of amounts becomes inputs: a standardised number, or the parts of a date."""

from dataclasses import dataclass

import numpy as np

from riskrun.data.columns.dates import DAY, calendar
from riskrun.data.columns.table import Table
from riskrun.errors import InputError
from riskrun.progress import log

#: Beyond this a number's square overflows.
MAX_VALUE = 1e150
_ROWS_AT_ONCE = 10_000


def check_size_of(table: Table, name: str, values: np.ndarray, limit: float = MAX_VALUE) -> None:
    if (huge := (values > limit) | (values < -limit)).any():
        row = int(huge.argmax())
        raise InputError(
            f"{table.where(row, name)}: {table.cells(name)[row][:30]} is too large to compute "
            f"with. Correct it, or list it in {table.dialect.key('missing')} if it means missing."
        )


def _median(values: np.ndarray) -> float:
    """As ``np.median``, whose partition at several places is much slower than at one."""
    middle = len(values) // 2
    parted = np.partition(values, middle)
    upper = parted[middle]
    return float(upper if len(values) % 2 else (parted[:middle].max() + upper) / 2)


@dataclass
class Numeric:
    """Values are standardised. A missing one becomes ``fill``, or stays NaN if that is None."""

    name: str
    fill: float | None
    mean: float
    std: float
    width = 1

    @classmethod
    def fit(cls, name: str, values: np.ndarray, keeps_missing: bool = False) -> "Numeric":
        gaps = np.isnan(values)
        known = values[~gaps] if gaps.any() else values
        fill = _median(known) if len(known) else 0.0
        values = np.nan_to_num(values, nan=fill) if len(known) < len(values) else values
        std = float(values.std()) if np.ptp(values) else 0.0
        if keeps_missing:  # around an outlier's mean, float32 would merge all other values
            return cls(name, None, fill, std)
        return cls(name, fill, float(values.mean()), std)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        if self.fill is not None and (gaps := np.isnan(values)).any():
            values = np.where(gaps, self.fill, values)
        # A column that was constant in training stays 0, where it is not missing.
        return (values - self.mean) / self.std if self.std else values - values

    def write(self, table: Table, column: str, out: np.ndarray) -> None:
        values = self.scaled(table.strict_numbers(column))
        check_size_of(table, column, values, 3e38)  # the largest float32
        out[:, 0] = values


@dataclass
class Calendar:
    """A date as its standardised trend, and an indicator for each month, weekday and hour.

    ``parts`` has the values that training saw of each part that varied, with their shares. An
    indicator is less its share, so that a new or a missing value counts as the average.
    """

    name: str
    fill: float | None
    mean: float
    std: float
    day_first: bool | None
    parts: dict[str, list[list[float]]]

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray, keeps_missing: bool) -> "Calendar":
        dates, day_first, _ = table.dates(name)
        trend, clock = Numeric.fit(name, dates.utc[rows], keeps_missing), dates.clock[rows]
        clock = clock[np.isfinite(clock)]
        found = calendar(clock)
        days = np.unique(clock // DAY)
        if (np.diff(days) > 27).all():  # months, whose weekdays mean nothing
            del found["weekday"]
        if not len(days) or np.ptp(days) < 180:  # the month would only restate the trend
            del found["month"]
        parts = {}
        for part, values in found.items():
            seen, counts = np.unique(values, return_counts=True)
            if len(seen) > 1:
                parts[part] = [seen.tolist(), (counts / len(values)).tolist()]
        return cls(name, trend.fill, trend.mean, trend.std, day_first, parts)

    @property
    def width(self) -> int:
        return 1 + sum(len(seen) for seen, _ in self.parts.values())

    def write(self, table: Table, column: str, out: np.ndarray) -> None:
        dates, _, strays = table.dates(column, self.day_first)
        if strays.any():
            cell = table.cells(column)[row := int(strays.argmax())][:60]
            if strays.all():
                raise InputError(f"{table.where(row, column)}: {cell!r} is no date. Correct it.")
            log.warning(
                "%s: %r is no date. %d such cell(s) count as missing.",
                table.where(row, column),
                cell,
                strays.sum(),
            )
        out[:, 0] = Numeric(self.name, self.fill, self.mean, self.std).scaled(dates.utc)
        found, start = calendar(dates.clock), 1
        for part, (seen, shares) in self.parts.items():
            values, places = np.arange(-1, 24), found[part] + 1  # hours reach furthest
            hits = values[:, None] == seen
            inputs = np.where(hits.any(1, keepdims=True), hits - np.array(shares), 0)
            for first in range(0, len(out), _ROWS_AT_ONCE):
                rows = slice(first, first + _ROWS_AT_ONCE)
                out[rows, start : start + len(seen)] = inputs.take(places[rows], axis=0)
            start += len(seen)
