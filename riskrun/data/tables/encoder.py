"""Turning a table's columns into a model's inputs, by an encoding fitted to the training rows.

An :class:`Encoder` is an ordered list of features, one for each column. A feature is a dataclass
whose fields are its saved form. It has a ``width``, and ``write`` fills that many inputs.

That form is handed on with a model, and so is a weight for each input. So no saved name or value,
and no input, is particular to fewer than ``min_rows`` training rows.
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
from riskrun.data.keys import MIN_ROWS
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
#: From this many numbers on, a second copy of the inputs would dominate peak memory.
LARGE = 50_000_000
#: The most indicators of a pooled column, and of any column in a table that is :data:`LARGE`.
POOLED_INDICATORS = 200
#: The most indicators of any column in a table that would otherwise exceed ``MAX_CELLS``.
FEW_INDICATORS = 30
#: In a pooled column, a category with fewer training rows than this gets no indicator.
MIN_ROWS_FOR_INDICATOR = 5

_ROWS_AT_ONCE = 10_000
#: A number and, as the group, its unit.
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s?([^\d\s.,:/-]\D{0,11})")

#: Whether a new cell must match a category's spelling exactly.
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
    def fit(cls, name: str, values: np.ndarray, keeps_missing: bool, min_rows: int) -> "Numeric":
        gaps = np.isnan(values)
        known = values[~gaps] if gaps.any() else values
        is_nearly_empty = len(known) < min_rows <= gaps.sum()
        median = _median(known, min_rows) if len(known) and not is_nearly_empty else 0.0
        if 0 < (unusual := np.count_nonzero(known != median)) < min_rows <= len(values) - unusual:
            message = "Column %r varies in only %d training row(s), so it counts as constant. %s"
            log.info(message, name, unusual, "dataset.min_rows=1 overrules this.")
            return cls(name, None if keeps_missing else median, median, 0.0)
        values = np.nan_to_num(values, nan=median) if len(known) < len(values) else values
        std = float(values.std()) if np.ptp(values) else 0.0
        # An outlier could shift the mean so far that float32 would merge the other values.
        if keeps_missing:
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


def _median(values: np.ndarray, count: int) -> float:
    """The mean of the middle ``count`` values, or of one more if they would be off centre."""
    first = max(0, (len(values) - count) // 2)
    size = len(values) - 2 * first
    # A partition at two places at once is much slower than two at one.
    middle = np.sort(np.partition(np.partition(values, first)[first:], size - 1)[:size])
    return float(middle.mean().clip(middle[0], middle[-1]))


def check_magnitude(table: Table, name: str, values: np.ndarray, limit: float = MAX_VALUE) -> None:
    """Refuse a column whose ``values``, one for each row, are too large to compute with."""
    advice = f"Correct it, or list it in {table.dialect.key('missing')} if it means missing."
    is_huge = (values > limit) | (values < -limit)
    table.check_cells(name, is_huge, "is too large to compute with", advice)


@dataclass
class Calendar:
    """A date as its standardised trend, and an indicator for each month, weekday and hour.

    For each of those three parts that varied in training, ``parts`` has the values that were not
    rare, and their shares. Each indicator is centred by its share, so that a rare, new or missing
    value counts as the average.
    """

    name: str
    fill: float | None
    mean: float
    std: float
    day_first: bool | None
    parts: dict[str, list[list[float]]]

    @classmethod
    def fit(
        cls, table: Table, name: str, rows: np.ndarray, keeps_missing: bool, min_rows: int
    ) -> "Calendar":
        dates, day_first, _ = table.dates(name)
        trend = Numeric.fit(name, dates.utc[rows], keeps_missing, min_rows)
        clock = dates.clock[rows]
        clock = clock[np.isfinite(clock)]
        found = calendar(clock)
        days = np.unique(np.floor(clock / DAY))
        if (np.diff(days) > 27).all():  # monthly data, whose weekdays mean nothing
            del found["weekday"]
        if not len(days) or np.ptp(days) < 180:  # the month would only restate the trend
            del found["month"]
        parts = {}
        for part, values in found.items():
            seen, counts = np.unique(values, return_counts=True)
            seen, counts = seen[counts >= min_rows], counts[counts >= min_rows]
            if len(seen) > 1:
                parts[part] = [seen.tolist(), (counts / counts.sum()).tolist()]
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
        for part, inputs in self.lookups().items():
            index, stop = found[part] + 1, start + inputs.shape[1]
            columns = np.ascontiguousarray(inputs.T, np.float32)  # whole columns are written faster
            for first in range(0, len(out), _ROWS_AT_ONCE):
                rows = slice(first, first + _ROWS_AT_ONCE)
                out[rows, start:stop] = columns.take(index[rows], axis=1).T
            start = stop

    def lookups(self) -> dict[str, np.ndarray]:
        """Each part's inputs for every value that it can have, from −1 for missing to hour 23."""
        found = {}
        for part, (seen, shares) in self.parts.items():
            hits = np.arange(-1, 24)[:, None] == seen
            found[part] = np.where(hits.any(1, keepdims=True), hits - np.array(shares), 0)
        return found


@dataclass
class Categorical:
    """A one-hot encoding of the training categories, which may include "missing".

    An unseen category sets no indicator.
    """

    name: str
    categories: list[str]
    matching: Matching

    @property
    def width(self) -> int:
        return len(self.categories)

    @property
    def unnamed_share(self) -> float:
        """The share of the training rows whose category was too rare to be saved."""
        return 0.0

    @cached_property
    def known(self) -> KnownLabels:
        return KnownLabels(self.categories, self.matching == "exact")

    def _positions(self, table: Table, column: str) -> np.ndarray:
        """Each row's position among the categories, or −1."""
        positions, unseen = table.find_labels(column, self.known)
        if unseen and (words := self._unseen_words((positions < 0).mean())):
            message = "%s: column %r has categories that training %s: %s."
            log.warning(message, table.path, column, words, listing(map(repr, unseen), 5))
        return positions

    def _unseen_words(self, share: float) -> str | None:
        """What a warning says of unknown categories in this ``share`` of the rows, if it is due."""
        return "did not see, which count as none of the known ones"

    def write(self, table: Table, column: str, out: np.ndarray) -> None:
        self.place(self._positions(table, column), out)

    def place(self, positions: np.ndarray, out: np.ndarray) -> None:
        """Write the inputs of the categories at these ``positions``."""
        rows = np.flatnonzero(positions >= 0)
        out[rows, positions[rows]] = 1


@dataclass
class PooledCategorical(Categorical):
    """Many categories, or some rare ones, in few inputs, none of which depends on the target.

    The ``categories`` stand in the order of their ``counts`` in training. The first ``indicators``
    have an input each, and all others share the next. If the feature is ``counted``, the
    standardised logarithm of the count follows, for which a new category is as rare as the rarest.
    If it is ``coded``, a last input numbers the category from 1, and is 0 for a new one.

    The categories of ``unnamed`` training rows were too rare to be saved, and count as new.
    """

    counts: list[int] = field(default_factory=list)
    indicators: int = 0
    coded: bool = False
    counted: bool = True
    unnamed: int = 0

    @property
    def unnamed_share(self) -> float:
        return self.unnamed / (self.unnamed + sum(self.counts))

    def _unseen_words(self, share: float) -> str | None:
        if not self.unnamed:
            return "did not see, which count as rare ones"
        is_usual = share <= 2 * self.unnamed_share + 0.01
        return None if is_usual else "saw seldom or never, which count as rare ones"

    @property
    def width(self) -> int:
        return self.indicators + 1 + self.counted + self.coded

    @cached_property
    def _frequencies(self) -> np.ndarray:
        """Each category's log count, standardised over the training rows."""
        logs = np.log(self.counts or [1])
        if not np.ptp(logs):
            return np.zeros(len(logs))
        centred = logs - np.average(logs, weights=self.counts)
        return centred / np.sqrt(np.average(centred**2, weights=self.counts))

    def place(self, positions: np.ndarray, out: np.ndarray) -> None:
        is_frequent = (positions >= 0) & (positions < self.indicators)
        out[np.arange(len(out)), np.where(is_frequent, positions, self.indicators)] = 1
        if self.counted:
            out[:, self.indicators + 1] = self._frequencies[positions]  # −1 picks the rarest
        if self.coded:
            out[:, -1] = positions + 1


class _CategoryCounts(NamedTuple):
    """A column's categories with their numbers of training rows, before any are pooled."""

    name: str
    counts: Counter[str]
    matching: Matching

    def feature(
        self, pooled_above: int, most_indicators: int, coded: bool, min_rows: int
    ) -> Categorical:
        named = {str(label): size for label, size in self.counts.most_common() if size >= min_rows}
        unnamed = self.counts.total() - sum(named.values())
        are_many = len(self.counts) > pooled_above
        if not (unnamed or are_many):
            # Neither order depends on how a category is spelt, but that of first appearance would
            # give away the first row's categories.
            labels = named if min_rows > 1 else map(str, self.counts)
            return Categorical(self.name, [*labels], self.matching)
        sizes, indicators = [*named.values()], len(named)
        if are_many:
            indicators = sum(size >= MIN_ROWS_FOR_INDICATOR for size in sizes[:most_indicators])
        if indicators and 0 < unnamed + sum(sizes[indicators:]) < min_rows:
            indicators -= 1  # or the pool's weight would be that of those few rows
        pooling = sizes, indicators, coded and are_many, are_many, unnamed
        return PooledCategorical(self.name, [*named], self.matching, *pooling)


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
#: A saved feature's class is the first one here whose field it has, or else ``Numeric``.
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
        min_rows: int = MIN_ROWS,
    ) -> "Encoder":
        """Fit to the columns ``names`` in ``rows``. Those in ``categorical`` keep their exact text.

        ``keeps_missing`` leaves missing numbers NaN, and ``coded`` adds each pooled category's
        number, both for trees. ``length`` is the whole table's, if this is only its first rows.
        """
        columns, errors = [], {}
        for name in names:
            try:
                declared = name in categorical
                columns.append(_fit_column(table, name, declared, rows, keeps_missing, min_rows))
            except InputError as error:
                errors[name] = error
        if errors:
            raise _one_error(table, errors)

        def pooled(above: int, indicators: int) -> "Encoder":
            how = above, indicators, coded, min_rows
            return cls([x.feature(*how) if isinstance(x, _CategoryCounts) else x for x in columns])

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
        text = "; ".join(f"{word} {listing(names, 15)}" for word, names in found.items() if names)
        hides = any(isinstance(f, PooledCategorical) and f.unnamed for f in self.features)
        return f"{text} (dataset.min_rows=1 keeps rare categories apart)" if hides else text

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
    table: Table, name: str, declared: bool, rows: np.ndarray, keeps_missing: bool, min_rows: int
) -> Feature | _CategoryCounts:
    """``declared`` says whether the user named the column as categorical."""
    kind = "category" if declared else table.kind(name)
    if kind == "date":
        return Calendar.fit(table, name, rows, keeps_missing, min_rows)
    if kind == "number":
        advice = f"Correct it, or set 'dataset.drop=[{name}]' or 'dataset.categorical=[{name}]'."
        values = table.input_numbers(name, advice)
        check_magnitude(table, name, values)
        table.warn_if_no_amount(name)
        return Numeric.fit(name, values[rows], keeps_missing, min_rows)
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
