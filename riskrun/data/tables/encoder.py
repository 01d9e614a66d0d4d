"""Turning a table's columns into a model's inputs, by an encoding fitted to the training rows.

An :class:`Encoder` is an ordered list of features, one for each column. A feature is a dataclass
whose fields are its saved form. It has a ``width``, and ``write`` fills that many inputs.
"""

import re
import unicodedata
from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskrun.data.inputs import TensorInputs
from riskrun.data.tables.dates import DAY, calendar
from riskrun.data.tables.labels import MAX_INDICATORS, KnownLabels
from riskrun.data.tables.table import Table
from riskrun.data.tables.unpacking import MAX_CELLS
from riskrun.data.text_inputs import TextInputs
from riskrun.errors import InputError, TooLarge, listing
from riskrun.progress import log

#: Beyond this a number's square overflows.
MAX_VALUE = 1e150
MAX_CATEGORIES = 1_000_000
#: From this many numbers on, a second copy of the inputs would decide a load's peak memory.
LARGE = 50_000_000
#: The most indicators of a pooled column, and of any column in a table that is :data:`LARGE`.
POOLED_INDICATORS = 200
#: The most indicators of any column in a table that would otherwise pass ``MAX_CELLS``.
FEW_INDICATORS = 30
#: In a pooled column, a category with fewer training rows than this gets no indicator.
MIN_ROWS_FOR_INDICATOR = 5

_ROWS_AT_ONCE = 10_000
#: A number and, as the group, its unit.
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s?([^\d\s.,:/-]\D{0,11})")

#: Whether a new cell must have a category's very spelling.
Matching = Literal["loose", "exact"]


@dataclass
class Numeric:
    """A standardised number. A missing one becomes ``fill``, or stays NaN if that is None."""

    name: str
    fill: float | None
    mean: float
    std: float
    width = 1

    @classmethod
    def fit(cls, name: str, values: np.ndarray, keeps_missing: bool = False) -> "Numeric":
        gaps = np.isnan(values)
        known = values[~gaps] if gaps.any() else values
        median = _median(known) if len(known) else 0.0
        values = np.nan_to_num(values, nan=median) if len(known) < len(values) else values
        std = float(values.std()) if np.ptp(values) else 0.0
        if keeps_missing:  # centred on a mean that an outlier sets, float32 would merge all others
            return cls(name, None, median, std)
        return cls(name, median, float(values.mean()), std)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        if self.fill is not None and (gaps := np.isnan(values)).any():
            values = np.where(gaps, self.fill, values)
        # A column that was constant in training stays 0, where it is not missing.
        return (values - self.mean) / self.std if self.std else values - values

    def write(self, table: Table, column: str, out: np.ndarray) -> None:
        values = self.scaled(table.input_numbers(column))
        check_magnitude(table, column, values, 3e38)  # the largest float32
        out[:, 0] = values


def _median(values: np.ndarray) -> float:
    """As ``np.median``, whose partition at several places is much slower than at one."""
    middle = len(values) // 2
    parted = np.partition(values, middle)
    upper = parted[middle]
    return float(upper if len(values) % 2 else (parted[:middle].max() + upper) / 2)


def check_magnitude(table: Table, name: str, values: np.ndarray, limit: float = MAX_VALUE) -> None:
    """Refuse a column whose ``values``, one for each row, are too large to compute with."""
    advice = f"Correct it, or list it in {table.dialect.key('missing')} if it means missing."
    is_huge = (values > limit) | (values < -limit)
    table.check_cells(name, is_huge, "is too large to compute with", advice)


@dataclass
class Calendar:
    """A date as its standardised trend, and an indicator for each month, weekday and hour.

    For each of those three parts that varied in training, ``parts`` has the values that occurred
    and their shares. Each indicator is centred by its share, so that a new or a missing value
    counts as the average.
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
        if (np.diff(days) > 27).all():  # monthly data, whose weekdays mean nothing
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
        dates, _, invalid = table.dates(column, self.day_first)
        if invalid.any():
            cell = table.cells(column)[row := int(invalid.argmax())][:60]
            problem = f"{table.where(row, column)}: {cell!r} is not a date."
            if invalid.all():
                raise InputError(f"{problem} Correct it.")
            log.warning("%s %d such cell(s) count as missing.", problem, invalid.sum())
        out[:, 0] = Numeric(self.name, self.fill, self.mean, self.std).scaled(dates.utc)
        found, start = calendar(dates.clock), 1
        for part, (seen, shares) in self.parts.items():
            # The inputs for every value that a part can have, from −1 for missing to hour 23.
            hits, index = np.arange(-1, 24)[:, None] == seen, found[part] + 1
            inputs = np.where(hits.any(1, keepdims=True), hits - np.array(shares), 0)
            for first in range(0, len(out), _ROWS_AT_ONCE):
                rows = slice(first, first + _ROWS_AT_ONCE)
                out[rows, start : start + len(seen)] = inputs.take(index[rows], axis=0)
            start += len(seen)


@dataclass
class Categorical:
    """An indicator for each training category, of which missing may be one. A new one sets none."""

    name: str
    categories: list[str]
    matching: Matching

    #: What a warning says that a new category counts as.
    _UNSEEN = "none of the known ones"

    @property
    def width(self) -> int:
        return len(self.categories)

    @cached_property
    def _known(self) -> KnownLabels:
        return KnownLabels(self.categories, self.matching == "exact")

    def _positions(self, table: Table, column: str) -> np.ndarray:
        """Each row's position among the categories, or −1."""
        positions, unseen = table.find_labels(column, self._known)
        if unseen:
            log.warning(
                "%s: column %r has categories that training did not see, which count as %s: %s.",
                table.path,
                column,
                self._UNSEEN,
                listing(map(repr, unseen), 5),
            )
        return positions

    def write(self, table: Table, column: str, out: np.ndarray) -> None:
        positions = self._positions(table, column)
        rows = np.flatnonzero(positions >= 0)
        out[rows, positions[rows]] = 1


@dataclass
class PooledCategorical(Categorical):
    """Many categories in few inputs, none of which depends on the target.

    The ``categories`` stand in the order of their ``counts`` in training. The first ``indicators``
    have an input each, and all others share the next. After it comes the standardised logarithm of
    the count, for which a new category is as rare as the rarest. If the feature is ``coded``, a
    last input numbers the category from 1, and is 0 for a new one.
    """

    counts: list[int] = field(default_factory=list)
    indicators: int = 0
    coded: bool = False

    _UNSEEN = "rare ones"

    @property
    def width(self) -> int:
        return self.indicators + 2 + self.coded

    @cached_property
    def _frequencies(self) -> np.ndarray:
        """Each category's log count, standardised over the training rows."""
        logs = np.log(self.counts)
        if not np.ptp(logs):
            return np.zeros(len(logs))
        centred = logs - np.average(logs, weights=self.counts)
        return centred / np.sqrt(np.average(centred**2, weights=self.counts))

    def write(self, table: Table, column: str, out: np.ndarray) -> None:
        positions = self._positions(table, column)
        is_frequent = (positions >= 0) & (positions < self.indicators)
        out[np.arange(len(out)), np.where(is_frequent, positions, self.indicators)] = 1
        out[:, self.indicators + 1] = self._frequencies[positions]  # −1 picks the rarest
        if self.coded:
            out[:, -1] = positions + 1


class _CategoryCounts(NamedTuple):
    """A column's categories with their numbers of training rows, before any are pooled."""

    name: str
    counts: Counter[str]
    matching: Matching

    def feature(self, pooled_above: int, most_indicators: int, coded: bool) -> Categorical:
        if len(self.counts) <= pooled_above:
            # The order of first appearance does not depend on how a category is spelt.
            return Categorical(self.name, [*map(str, self.counts)], self.matching)
        labels, sizes = zip(*self.counts.most_common(), strict=True)
        indicators = sum(size >= MIN_ROWS_FOR_INDICATOR for size in sizes[:most_indicators])
        return PooledCategorical(
            self.name, [*map(str, labels)], self.matching, [*sizes], indicators, coded
        )


def check_categories(
    table: Table, name: str, labels: list[str], declared: bool, advice: str
) -> None:
    """Refuse numbers with a unit unless they were ``declared``, and warn of near-duplicates."""
    measured = [label for label in labels if _WITH_UNIT.fullmatch(label)]
    units = {_WITH_UNIT.sub(r"\1", label) for label in measured}
    if not declared and len(measured) > max(12, 0.8 * len(labels)) and len(units) <= 2:
        raise InputError(
            f"{table.path}: column {name!r} holds numbers with a unit, such as {measured[0]!r}. "
            f"Move the unit to the header. {advice}"
        )
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(table.spellings.canonical(label), label)) != label:
            log.warning(
                "%s: %r and %r in column %r count as different.", table.path, other, label, name
            )
            return


@dataclass
class Text:
    """Free text, which reaches a model as it is and adds no numbers. ``NA`` is a text too."""

    name: str
    #: Marks the saved form as a text's.
    text: bool = True
    width = 0

    def read(self, table: Table) -> np.ndarray:
        """Each row's text, with one spelling for accents and for line ends."""
        written = table.column(table.find(self.name, "the training table")).text
        cells = (str(cell).replace("\r\n", "\n").strip() for cell in written.values)
        texts = [unicodedata.normalize("NFC", cell) for cell in cells]
        return np.array(texts, object)[written.codes]

    def write(self, table: Table, column: str, out: np.ndarray) -> None:
        pass


Feature = Numeric | Calendar | Categorical | Text
#: A saved feature's class shows in a field that the later classes lack. ``Numeric`` has none.
_SAVED_MARKS: dict[str, type[Feature]] = {
    "counts": PooledCategorical,
    "categories": Categorical,
    "parts": Calendar,
    "text": Text,
}


@dataclass
class CodedInputs(TensorInputs):
    """Inputs whose columns at the positions ``codes`` are not amounts, but number categories."""

    codes: list[int]

    def take(self, rows: np.ndarray) -> "CodedInputs":
        return CodedInputs(self.values[rows], self.codes)

    def to(self, device: torch.device) -> "CodedInputs":
        return CodedInputs(self.values.to(device), self.codes)


@dataclass
class Encoder:
    features: list[Feature]

    @classmethod
    def fit(
        cls,
        table: Table,
        names: list[str],
        categorical: list[str],
        rows: np.ndarray,
        keeps_missing: bool = False,
        length: int | None = None,
        coded: bool = False,
        pools_if_large: bool = True,
    ) -> "Encoder":
        """Fit to the columns ``names`` in ``rows``. Those in ``categorical`` keep their exact text.

        ``keeps_missing`` leaves missing numbers NaN, and ``coded`` adds each pooled category's
        number, both for trees. ``length`` is the whole table's, if this is only its first rows.
        """
        columns, errors = [], {}
        for name in names:
            try:
                columns.append(_fit_column(table, name, name in categorical, rows, keeps_missing))
            except InputError as error:
                errors[name] = error
        if errors:
            raise _one_error(table, errors)

        def pooled(above: int, indicators: int) -> "Encoder":
            return cls(
                [
                    x.feature(above, indicators, coded) if isinstance(x, _CategoryCounts) else x
                    for x in columns
                ]
            )

        length, encoder = length or len(table), pooled(MAX_INDICATORS, POOLED_INDICATORS)
        if pools_if_large and length * encoder.width > LARGE:
            encoder = pooled(POOLED_INDICATORS, POOLED_INDICATORS)
        if length * encoder.width > MAX_CELLS:
            encoder = pooled(FEW_INDICATORS, FEW_INDICATORS)
        return encoder

    @classmethod
    def restore(cls, saved: list[dict[str, Any]]) -> "Encoder":
        """The inverse of :meth:`plain`."""
        kinds = (next((k for mark, k in _SAVED_MARKS.items() if mark in x), Numeric) for x in saved)
        return cls([kind(**fields) for kind, fields in zip(kinds, saved, strict=True)])

    def plain(self) -> list[dict[str, Any]]:
        """The saved form, in the types of JSON."""
        return [asdict(feature) for feature in self.features]

    @cached_property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    @property
    def names(self) -> list[str]:
        """The columns that it reads."""
        return list(dict.fromkeys(feature.name for feature in self.features))

    @property
    def texts(self) -> list[Text]:
        return [feature for feature in self.features if isinstance(feature, Text)]

    def describe(self) -> str:
        """The columns by what they are read as, for the log."""
        kinds = {
            "numbers": Numeric,
            "categories": Categorical,
            "categories with the rare ones pooled": PooledCategorical,
            "dates": Calendar,
            "text": Text,
        }
        found = {w: [f.name for f in self.features if type(f) is kind] for w, kind in kinds.items()}
        return "; ".join(f"{word} {listing(names, 15)}" for word, names in found.items() if names)

    def check_size(self, table: Table, rows: int) -> None:
        """Refuse a table if this many of its rows would become too many numbers."""
        if rows * self.width > MAX_CELLS:
            widest = sorted(self.features, key=lambda feature: -feature.width)
            names = [feature.name for feature in widest if feature.width > 2]
            raise TooLarge(
                f"{table.path} would become at least {rows:,} × {self.width:,} numbers, and the "
                f"limit is {MAX_CELLS:,}. Use fewer rows, or drop columns"
                + (f". These give the most inputs: {listing(names)}." if names else ".")
            )

    def encode(self, table: Table) -> Tensor:
        """Float32 inputs of shape ``[rows, width]``. Columns are found by name."""
        self.check_size(table, len(table))
        # Whole columns are written faster, but turning them into rows takes a second copy.
        order: Literal["C", "F"] = "F" if len(table) * self.width < LARGE else "C"
        out, start = np.zeros((len(table), self.width), np.float32, order), 0
        for feature in self.features:
            column = table.find(feature.name, "the training table")
            feature.write(table, column, out[:, start : start + feature.width])
            start += feature.width
        return torch.from_numpy(out).contiguous()

    def inputs(self, table: Table) -> TensorInputs | TextInputs:
        """:meth:`encode`, together with the positions of any category numbers, and any texts."""
        ends = accumulate(feature.width for feature in self.features)
        pairs = zip(self.features, ends, strict=True)
        codes = [
            end - 1
            for feature, end in pairs
            if isinstance(feature, PooledCategorical) and feature.coded
        ]
        values = self.encode(table)
        columns = CodedInputs(values, codes) if codes else TensorInputs(values)
        if not self.texts:
            return columns
        return TextInputs(columns, np.stack([text.read(table) for text in self.texts], 1))


def _fit_column(
    table: Table, name: str, declared: bool, rows: np.ndarray, keeps_missing: bool
) -> Feature | _CategoryCounts:
    """``declared`` says whether the user named the column as categorical."""
    kind = "category" if declared else table.kind(name)
    if kind == "date":
        return Calendar.fit(table, name, rows, keeps_missing)
    if kind == "number":
        advice = f"Correct it, or set 'dataset.drop=[{name}]' or 'dataset.categorical=[{name}]'."
        values = table.input_numbers(name, advice)
        check_magnitude(table, name, values)
        table.warn_if_no_amount(name)
        return Numeric.fit(name, values[rows], keeps_missing)
    counts = table.coded_labels(name, declared).take(rows).counter()
    if len(counts) > MAX_CATEGORIES:
        raise TooLarge(
            f"{table.path}: column {name!r} has {len(counts):,} categories or more, and the limit "
            f"is {MAX_CATEGORIES:,}. Merge some, or leave the column out with dataset.drop."
        )
    advice = f"If these are categories, set 'dataset.categorical=[{name}]'."
    check_categories(table, name, list(counts), declared, advice)
    return _CategoryCounts(name, counts, "exact" if declared else "loose")


def _one_error(table: Table, by_column: dict[str, InputError]) -> InputError:
    """An error that names all the columns that cannot be encoded, and explains the first three."""
    errors = list(by_column.values())
    if len(errors) == 1:
        return errors[0]
    summary = (
        f"{table.path}: {len(errors)} columns cannot be used as they are. To leave them all out, "
        f"set 'dataset.drop=[{','.join(by_column)}]'."
    )
    kind = TooLarge if all(isinstance(error, TooLarge) for error in errors) else InputError
    return kind("\n".join([summary, *map(str, errors[:3])]))
