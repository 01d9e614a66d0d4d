"""Whether a table's first row names its columns, judged against the rows below it.

A row that could be data counts as data, unless it is unlike the rows below it.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass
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


def judge_header(first: list[str], below: list[list[str]], dialect: Dialect) -> HeaderVerdict:
    """Whether the row ``first`` names the columns of the rows ``below``."""
    types, is_asked = [cell_type(cell, dialect) for cell in first], dialect.asks_for_any(first)
    # A key that names a column such as column_2 implies that there is no header.
    is_asked_by_number = any(re.fullmatch(r"column \d+", name) for name in dialect.asked)
    if not below:
        return HeaderVerdict(is_asked or not (is_asked_by_number or "number" in types), sure=True)

    columns = _sample_columns(first, types, below, dialect)
    fits = {at: column.fit(first[at], dialect) for at, column in columns.items()}
    words = Counter(fit for at, fit in fits.items() if types[at] == "word")
    if "name" in fits.values():  # such as a word above numbers
        return HeaderVerdict(True, sure=not words["value"], has_values="value" in fits.values())

    if set(types) <= {"word", "gap"}:  # a header, unless most of its words also occur below
        if words["value"] > words.total() / 2:
            return HeaderVerdict(False, sure=len(first) > 2)
        if is_asked_by_number and not is_asked:
            return HeaderVerdict(False, sure=False)
        has_support = bool(dialect.asked) or len(first) > 1
        return HeaderVerdict(True, sure=has_support and not words["value"])

    could_be_names = not words["value"] and len(set(first)) == len(first)
    if could_be_names and is_asked and not is_all_decimals(first):
        return HeaderVerdict(True, sure=False)
    verdict = _judge_numbers(first, types, columns, fits)
    if is_asked_by_number:
        return HeaderVerdict(False, sure=verdict.sure and not verdict.is_header)
    # Numbers that are all unlike their columns may be names, such as seeds or step sizes.
    numeric = [at for at in columns if types[at] == "number"]
    may_be_names = could_be_names and len(numeric) > 1 and not verdict.is_header
    if may_be_names and all(columns[at].is_outlier(first[at]) for at in numeric):
        return HeaderVerdict(False, sure=False)
    return verdict


def _sample_columns(
    first: list[str], types: list[CellType], below: list[list[str]], dialect: Dialect
) -> dict[int, ColumnSample]:
    """Some columns by position, less any repeats of the ``first`` row that are unlike data."""
    if "word" in types and (others := [row for row in below if row != first]):
        recurs_often = len(others) < 0.9 * len(below) - 1
        among_words = {cell_type(x, dialect) for row in others[:5] for x in row} <= {"word", "gap"}
        if len(first) == 1:
            repeats_are_data = recurs_often or among_words
        else:
            repeats_are_data = recurs_often and (among_words or "number" in types)
        below = below if repeats_are_data else others
    positions = sorted(range(len(first)), key=lambda at: types[at] != "word")
    positions = sorted({0, *positions[: _COLUMNS // 2], *positions[-_COLUMNS // 2 :]})
    return {at: ColumnSample.of(below, at, dialect) for at in positions}


def _judge_numbers(
    first: list[str], types: list[CellType], columns: dict[int, ColumnSample], fits: dict[int, Fit]
) -> HeaderVerdict:
    """For a row with numbers, which may be names: pandas' 0, 1, 2, or years, or parameters."""
    counts = Counter((types[at], fit) for at, fit in fits.items())
    filled, left = [first[0], *filter(None, first[1:])], columns[0]
    if len(set(filled)) < len(filled) or counts["word", "value"]:
        return HeaderVerdict(False, sure=True)

    if len(first) == 1:  # pandas writes 0 above a Series, which shows if the values are as 0.0
        is_odd, is_zero_or_year = fits[0] == "odd", re.fullmatch(r"0|(19|20)\d\d", first[0])
        has_decimal_zeros = any(re.fullmatch(r"-?\d+[.,]0+", cell) for cell in left.cells)
        is_header = is_odd and (has_decimal_zeros or left.type == "boolean")
        return HeaderVerdict(is_header, sure=not (is_odd or is_zero_or_year))

    numeric = [cell for cell, kind in zip(first, types, strict=True) if kind == "number"]
    numbers, are_whole = list(map(any_value, numeric)), all(map(_is_whole, numeric))
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    counts_up = are_whole and numbers[:1] in ([0], [1]) and steps <= {1}
    # Above pandas' unnamed index, the only empty cell is the first, and the values are distinct.
    may_be_index = not first[0] and all(first[1:]) and len(set(left.cells)) == len(left.cells) > 0
    has_row_names = are_whole and left.type != "number"
    if may_be_index and (counts_up or left.cells[:2] == ["0", "1"] or has_row_names):
        return HeaderVerdict(True, sure=counts_up)

    odd_words, odd_numbers = counts["word", "odd"], counts["number", "odd"]
    if steps and min(steps) < 0 < max(steps):  # numeric names only rise or only fall
        return HeaderVerdict(False, sure=not odd_words)

    # Odd cells vote for a header. Odd numbers do so only in a series, or beside an odd word.
    are_years = are_whole and all(1800 <= number <= 2200 for number in numbers)
    is_series = counts_up or are_years or (are_whole and len(numbers) > 2 and len(steps) == 1)
    votes = odd_words + (odd_numbers if is_series or odd_words else 0)
    is_long_count = counts_up and len(numbers) > (1 if odd_numbers else 4)
    if votes > list(fits.values()).count("value") or is_long_count:
        return HeaderVerdict(True, sure=False)
    return HeaderVerdict(False, sure=not (votes or counts_up or are_years))
