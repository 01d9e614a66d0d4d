"""Whether a table's first row names its columns, judged against the rows below it.

A row that could be data counts as data, unless it is unlike the rows below it. :func:`judge_header`
runs a list of tests. Each gives a verdict or passes, and the first verdict holds.
"""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from riskrun.data.tables.dates import looks_like_date
from riskrun.data.tables.dialect import Dialect, is_gap, name_key
from riskrun.data.tables.numbers import any_value, is_number

CellType = Literal["gap", "number", "date", "boolean", "word"]
#: How a cell compares with its column: it cannot be a value, so it is a ``name``; it is ``odd``
#: among the values; it is ``unknown`` either way; or it is a ``value`` like the others.
Fit = Literal["name", "odd", "unknown", "value"]

#: How many columns are looked at. Those that start with a word come first.
_COLUMNS = 40
_USUAL_NAME = re.compile(
    r"(.* )?(id|name|model|example|sample|file|filename|image|path|label|class|group|key|item)"
)


def cell_type(cell: str, dialect: Dialect) -> CellType:
    lower = cell.lower()
    if lower in dialect.numeric_gaps:
        return "gap"
    if lower in ("true", "false"):
        return "boolean"
    if is_number(cell) or lower.lstrip("+-") in ("inf", "infinity", "nan"):
        return "number"
    return "date" if looks_like_date(cell) else "word"


def is_all_decimals(cells: list[str]) -> bool:
    """Whether a row starts with a value, holds only numbers and gaps, and not only digits."""
    has_decimals = any(is_number(cell) and not cell.isdigit() for cell in cells)
    return has_decimals and bool(cells[0]) and all(is_number(x) or is_gap(x) for x in cells)


def _is_whole(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal()


def _pattern(cell: str) -> str:
    """A cell with 0 for each number or hash in it, so that ``img_17`` and ``img_4`` are alike."""
    return re.sub(r"[\da-f]{8,}|\d+", "0", cell)


@dataclass
class ColumnSample:
    """Some of a column's values, without its gaps, and the type that most of them have."""

    cells: list[str]
    type: CellType

    @classmethod
    def of(cls, rows: list[list[str]], at: int, dialect: Dialect) -> "ColumnSample":
        cells = [row[at] for row in rows if at < len(row)]
        cells = [cell for cell in cells if cell.lower() not in dialect.numeric_gaps]
        types = Counter(cell_type(cell, dialect) for cell in cells[:40])
        kind, count = types.most_common(1)[0] if cells else ("gap", 1)
        return cls(cells, kind if count > types.total() / 2 else "word")

    def fit(self, cell: str, dialect: Dialect) -> Fit:
        kind = cell_type(cell, dialect)
        if kind == "gap" or self.type == "gap":
            return "unknown"
        if cell in self.cells:
            return "value"
        if self.type == "word":
            return self._fit_among_words(cell)
        if kind != self.type:
            return "odd" if {kind, self.type} == {"number", "boolean"} else "name"
        return self._fit_among_numbers(cell) if kind == "number" else "value"

    def _fit_among_words(self, cell: str) -> Fit:
        patterns, own = set(map(_pattern, self.cells)), _pattern(cell)
        if "0" in own and own in patterns:
            return "value"
        are_numbered = len(self.cells) > 2 and all("0" in pattern for pattern in patterns)
        if _USUAL_NAME.fullmatch(name_key(cell)) or (are_numbered and "0" not in own):
            return "name"
        return "odd" if len(set(self.cells)) <= len(self.cells) / 2 else "unknown"

    def _fit_among_numbers(self, cell: str) -> Fit:
        if not _is_whole(cell):
            return "value"
        whole = [float(other) for other in self.cells if _is_whole(other)]
        if len(whole) <= 0.1 * len(self.cells):
            return "odd"
        span = max(whole) - min(whole)
        is_near = min(whole) - span <= float(cell) <= max(whole) + span
        has_few_values = len(set(self.cells)) <= len(self.cells) / 5
        return "value" if is_near and not has_few_values else "odd"

    def is_outlier(self, cell: str) -> bool:
        """Whether a number is unlike all the values, in its size or in its number of digits."""
        values = [x for x in map(any_value, self.cells) if not math.isnan(x)]
        if self.type != "number" or len(values) < 10:
            return self.type == "boolean"
        value, span = any_value(cell), max(values) - min(values)
        if not min(values) - span / 2 <= value <= max(values) + span / 2:
            return True
        if not value.is_integer() and all(map(float.is_integer, values)):
            return True
        lengths = sorted(len(other) for other in self.cells if not _is_whole(other))
        return len(lengths) >= 10 and len(cell) < lengths[len(lengths) // 4] - 1


class HeaderVerdict(NamedTuple):
    """The user is warned if the verdict is not ``sure``, or if a header ``has_values``."""

    is_header: bool
    sure: bool
    #: Whether a word makes it a header, although other cells of it look like data.
    has_values: bool = False

    @property
    def is_sure_header(self) -> bool:
        return self.is_header and self.sure


class _FirstRow:
    """A first row, and the facts about it that the tests use."""

    def __init__(self, cells: list[str], below: list[list[str]], dialect: Dialect) -> None:
        self.cells, self.below, self.dialect = cells, below, dialect
        self.types = [cell_type(cell, dialect) for cell in cells]
        #: Whether the user named a column by one of these cells, or as ``column_2``.
        self.is_asked = dialect.asks_for_any(cells)
        self.is_asked_by_number = any(re.fullmatch(r"column \d+", name) for name in dialect.asked)
        numeric = [cell for cell, kind in zip(cells, self.types, strict=True) if kind == "number"]
        self.numbers = list(map(any_value, numeric))
        self.are_whole = all(map(_is_whole, numeric))
        #: The differences between neighbouring numbers.
        self.steps = {later - earlier for earlier, later in pairwise(self.numbers)}
        #: Whether the numbers are 0, 1, 2 and so on, as pandas names columns, or start at 1.
        self.counts_up = self.are_whole and self.numbers[:1] in ([0], [1]) and self.steps <= {1}

    @cached_property
    def columns(self) -> dict[int, ColumnSample]:
        """The columns that are looked at, by their positions."""
        positions = sorted(range(len(self.cells)), key=lambda at: self.types[at] != "word")
        positions = sorted({0, *positions[: _COLUMNS // 2], *positions[-_COLUMNS // 2 :]})
        rows = self._rows_to_compare()
        return {at: ColumnSample.of(rows, at, self.dialect) for at in positions}

    def _rows_to_compare(self) -> list[list[str]]:
        """The rows below, without repeats of this one unless those look like data."""
        if "word" not in self.types:
            return self.below
        others = [row for row in self.below if row != self.cells]
        recurs_often = len(others) < 0.9 * len(self.below) - 1
        types = {cell_type(cell, self.dialect) for row in others[:5] for cell in row}
        among_words = types <= {"word", "gap"}
        if len(self.cells) == 1:
            repeats_are_data = recurs_often or among_words
        else:
            repeats_are_data = recurs_often and (among_words or "number" in self.types)
        return self.below if repeats_are_data or not others else others

    @cached_property
    def fits(self) -> dict[int, Fit]:
        return {at: x.fit(self.cells[at], self.dialect) for at, x in self.columns.items()}

    def count_fits(self, kind: CellType) -> Counter[Fit]:
        """How the row's cells of one type fit their columns."""
        return Counter(fit for at, fit in self.fits.items() if self.types[at] == kind)

    @cached_property
    def word_fits(self) -> Counter[Fit]:
        return self.count_fits("word")

    @property
    def could_be_names(self) -> bool:
        """Whether the cells differ from each other and from the values below them, as names do."""
        return not self.word_fits["value"] and len(set(self.cells)) == len(self.cells)


_Test = Callable[[_FirstRow], HeaderVerdict | None]


def judge_header(first: list[str], below: list[list[str]], dialect: Dialect) -> HeaderVerdict:
    row = _FirstRow(first, below, dialect)
    tests: list[_Test] = [
        _stands_alone,
        _has_a_name,
        _is_all_words,
        _has_an_asked_name,
        _is_asked_by_number,
        _has_only_outliers,
    ]
    return next(filter(None, (test(row) for test in tests)), None) or _judge_numbers(row)


def _stands_alone(row: _FirstRow) -> HeaderVerdict | None:
    if row.below:
        return None
    is_data = row.is_asked_by_number or "number" in row.types
    return HeaderVerdict(row.is_asked or not is_data, sure=True)


def _has_a_name(row: _FirstRow) -> HeaderVerdict | None:
    """A header, if a cell cannot be a value of its column, such as a word above numbers."""
    fits = row.fits.values()
    if "name" not in fits:
        return None
    return HeaderVerdict(True, sure=not row.word_fits["value"], has_values="value" in fits)


def _is_all_words(row: _FirstRow) -> HeaderVerdict | None:
    """A row of only words is a header, unless most of them also occur below."""
    if not set(row.types) <= {"word", "gap"}:
        return None
    if row.word_fits["value"] > row.word_fits.total() / 2:
        return HeaderVerdict(False, sure=len(row.cells) > 2)
    if row.is_asked_by_number and not row.is_asked:
        return HeaderVerdict(False, sure=False)
    has_support = bool(row.dialect.asked) or len(row.cells) > 1
    return HeaderVerdict(True, sure=has_support and not row.word_fits["value"])


def _has_an_asked_name(row: _FirstRow) -> HeaderVerdict | None:
    if row.could_be_names and row.is_asked and not is_all_decimals(row.cells):
        return HeaderVerdict(True, sure=False)
    return None


def _is_asked_by_number(row: _FirstRow) -> HeaderVerdict | None:
    """Not a header, if the user named a column such as ``column_2``, which implies no header."""
    if not row.is_asked_by_number:
        return None
    otherwise = _judge_numbers(row)
    return HeaderVerdict(False, sure=otherwise.sure and not otherwise.is_header)


def _has_only_outliers(row: _FirstRow) -> HeaderVerdict | None:
    """Numbers that are all unlike their columns may be names, such as seeds or step sizes."""
    positions = [at for at in row.columns if row.types[at] == "number"]
    if not row.could_be_names or len(positions) < 2 or _judge_numbers(row).is_header:
        return None
    if all(row.columns[at].is_outlier(row.cells[at]) for at in positions):
        return HeaderVerdict(False, sure=False)
    return None


def _judge_numbers(row: _FirstRow) -> HeaderVerdict:
    """For a row with numbers, which may be names: pandas' 0, 1, 2, or years, or parameters."""
    tests: list[_Test] = [_repeats_a_value, _is_one_number, _heads_an_index, _is_in_no_order]
    return next(filter(None, (test(row) for test in tests)), None) or _count_votes(row)


def _repeats_a_value(row: _FirstRow) -> HeaderVerdict | None:
    filled = [row.cells[0], *filter(None, row.cells[1:])]
    if len(set(filled)) < len(filled) or row.word_fits["value"]:
        return HeaderVerdict(False, sure=True)
    return None


def _is_one_number(row: _FirstRow) -> HeaderVerdict | None:
    """Judge a row of a single number.

    For example, pandas writes 0 above a Series. That can be detected if the values are spelt as 0.0
    or False.
    """
    if len(row.cells) > 1:
        return None
    column, is_odd = row.columns[0], row.fits[0] == "odd"
    has_decimal_zeros = any(re.fullmatch(r"-?\d+[.,]0+", cell) for cell in column.cells)
    is_zero_or_year = re.fullmatch(r"0|(19|20)\d\d", row.cells[0])
    is_header = is_odd and (has_decimal_zeros or column.type == "boolean")
    return HeaderVerdict(is_header, sure=not (is_odd or is_zero_or_year))


def _heads_an_index(row: _FirstRow) -> HeaderVerdict | None:
    """Detect pandas' unnamed index: the only empty cell is the first, above distinct values."""
    index = row.columns[0]
    is_only_gap = not row.cells[0] and all(row.cells[1:])
    if not (is_only_gap and len(set(index.cells)) == len(index.cells) > 0):
        return None
    has_row_names = row.are_whole and index.type != "number"
    if row.counts_up or index.cells[:2] == ["0", "1"] or has_row_names:
        return HeaderVerdict(True, sure=row.counts_up)
    return None


def _is_in_no_order(row: _FirstRow) -> HeaderVerdict | None:
    """Not a header, if the numbers are unordered: numeric names only rise or only fall."""
    if row.steps and min(row.steps) < 0 < max(row.steps):
        return HeaderVerdict(False, sure=not row.word_fits["odd"])
    return None


def _count_votes(row: _FirstRow) -> HeaderVerdict:
    """Odd cells vote for a header. Odd numbers do so only in a series, or beside an odd word."""
    odd_words, odd_numbers = row.word_fits["odd"], row.count_fits("number")["odd"]
    are_years = row.are_whole and all(1800 <= number <= 2200 for number in row.numbers)
    are_evenly_spaced = row.are_whole and len(row.numbers) > 2 and len(row.steps) == 1
    is_series = row.counts_up or are_years or are_evenly_spaced
    for_header = odd_words + (odd_numbers if is_series or odd_words else 0)
    for_data = list(row.fits.values()).count("value")
    is_long_count = row.counts_up and len(row.numbers) > (1 if odd_numbers else 4)
    if for_header > for_data or is_long_count:
        return HeaderVerdict(True, sure=False)
    return HeaderVerdict(False, sure=not (for_header or row.counts_up or are_years))
