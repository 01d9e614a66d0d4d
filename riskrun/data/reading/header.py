"""Whether a table's first row names its columns, judged against the rows below it.

A row that could be data counts as data, unless it is unlike the rows below it. Each rule gives a
verdict or passes, and the first verdict holds.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from riskrun.data.columns.numbers import any_value, is_gap, is_number
from riskrun.data.dialect import Dialect, name_key
from riskrun.data.reading.profile import Fit, Profile, is_whole, type_of

#: How many columns are looked at. Those that start with a word come first.
_COLUMNS = 40


class Verdict(NamedTuple):
    """``has_values`` marks a header that is one only by a word, beside cells that could be data."""

    is_header: bool
    sure: bool
    has_values: bool = False

    @property
    def is_sure_header(self) -> bool:
        return self.is_header and self.sure


def starts_with_decimals(first: list[str]) -> bool:
    """Whether the row is all numbers, and not only whole ones."""
    decimals = any(is_number(cell) and not cell.isdigit() for cell in first)
    return decimals and bool(first[0]) and all(is_number(cell) or is_gap(cell) for cell in first)


class _FirstRow:
    """What the rules go by."""

    def __init__(self, cells: list[str], below: list[list[str]], dialect: Dialect) -> None:
        self.cells, self.below, self.dialect = cells, below, dialect
        self.types = [type_of(cell, dialect) for cell in cells]
        #: Whether the user named a column by one of these cells, or as ``column_2``.
        self.is_asked = bool(dialect.asked & set(map(name_key, cells)))
        self.is_asked_by_number = any(re.fullmatch(r"column \d+", name) for name in dialect.asked)

    def _rows_to_compare(self) -> list[list[str]]:
        """A header's repeats must not make its names look like values. Data may repeat, though."""
        if "word" not in self.types:
            return self.below
        others = [row for row in self.below if row != self.cells]
        recurs_often = len(others) < 0.9 * len(self.below) - 1
        types = {type_of(cell, self.dialect) for row in others[:5] for cell in row}
        among_words = types <= {"word", "gap"}
        if len(self.cells) == 1:
            repeats_are_data = recurs_often or among_words
        else:
            repeats_are_data = recurs_often and (among_words or "number" in self.types)
        return self.below if repeats_are_data or not others else others

    @cached_property
    def profiles(self) -> dict[int, Profile]:
        """Of the columns that are looked at, by their places."""
        places = sorted(range(len(self.cells)), key=lambda at: self.types[at] != "word")
        places = sorted({0, *places[: _COLUMNS // 2], *places[-_COLUMNS // 2 :]})
        rows = self._rows_to_compare()
        return {at: Profile.of(rows, at, self.dialect) for at in places}

    @cached_property
    def fits(self) -> dict[int, Fit]:
        return {at: p.fit(self.cells[at], self.dialect) for at, p in self.profiles.items()}

    def fits_of(self, kind: str) -> Counter[Fit]:
        return Counter(fit for at, fit in self.fits.items() if self.types[at] == kind)

    @cached_property
    def words(self) -> Counter[Fit]:
        """How the row's words fit their columns."""
        return self.fits_of("word")

    @property
    def could_name(self) -> bool:
        """Names differ from each other, and from the values below them."""
        return not self.words["value"] and len(set(self.cells)) == len(self.cells)

    @cached_property
    def _numeric_cells(self) -> list[str]:
        return [cell for at, cell in enumerate(self.cells) if self.types[at] == "number"]

    @cached_property
    def numbers(self) -> list[float]:
        return list(map(any_value, self._numeric_cells))

    @property
    def is_whole(self) -> bool:
        return all(map(is_whole, self._numeric_cells))

    @property
    def steps(self) -> set[float]:
        return {later - earlier for earlier, later in pairwise(self.numbers)}

    @property
    def counts(self) -> bool:
        """Whether the numbers are 0, 1, 2 and so on, as pandas names columns, or start at 1."""
        return self.is_whole and self.numbers[:1] in ([0], [1]) and self.steps <= {1}


_Rule = Callable[[_FirstRow], Verdict | None]


def _first_verdict(rules: Sequence[_Rule], row: _FirstRow) -> Verdict | None:
    return next((verdict for rule in rules if (verdict := rule(row)) is not None), None)


def _stands_alone(row: _FirstRow) -> Verdict | None:
    if row.below:
        return None
    is_data = row.is_asked_by_number or "number" in row.types
    return Verdict(row.is_asked or not is_data, sure=True)


def _has_a_name(row: _FirstRow) -> Verdict | None:
    """A cell that cannot be a value of its column, such as a word above numbers."""
    if "name" not in row.fits.values():
        return None
    return Verdict(True, sure=not row.words["value"], has_values="value" in row.fits.values())


def _is_all_words(row: _FirstRow) -> Verdict | None:
    """Words are names unless most of them occur below."""
    if not set(row.types) <= {"word", "gap"}:
        return None
    if row.words["value"] > row.words.total() / 2:
        return Verdict(False, sure=len(row.cells) > 2)
    if row.is_asked_by_number and not row.is_asked:
        return Verdict(False, sure=False)
    has_support = bool(row.dialect.asked) or len(row.cells) > 1
    return Verdict(True, sure=has_support and not row.words["value"])


def _has_an_asked_name(row: _FirstRow) -> Verdict | None:
    if row.could_name and row.is_asked and not starts_with_decimals(row.cells):
        return Verdict(True, sure=False)
    return None


def _is_asked_by_number(row: _FirstRow) -> Verdict | None:
    """Only a file with no header has a ``column_2``."""
    if not row.is_asked_by_number:
        return None
    otherwise = _judge_numbers(row)
    return Verdict(False, sure=otherwise.sure and not otherwise.is_header)


def _has_only_outliers(row: _FirstRow) -> Verdict | None:
    """Numbers that are all unlike their columns' may be names, such as seeds or step sizes."""
    places = [at for at in row.profiles if row.types[at] == "number"]
    if not row.could_name or len(places) < 2 or _judge_numbers(row).is_header:
        return None
    if all(row.profiles[at].stands_out(row.cells[at]) for at in places):
        return Verdict(False, sure=False)
    return None


def _repeats_a_value(row: _FirstRow) -> Verdict | None:
    filled = [row.cells[0], *filter(None, row.cells[1:])]
    if len(set(filled)) < len(filled) or row.words["value"]:
        return Verdict(False, sure=True)
    return None


def _is_one_number(row: _FirstRow) -> Verdict | None:
    """pandas writes 0 above a Series, which shows if the values are spelt as 0.0 or as False."""
    if len(row.cells) > 1:
        return None
    column, is_odd = row.profiles[0], row.fits[0] == "odd"
    has_decimal_zeros = any(re.fullmatch(r"-?\d+[.,]0+", cell) for cell in column.cells)
    is_zero_or_year = re.fullmatch(r"0|(19|20)\d\d", row.cells[0])
    is_header = is_odd and (has_decimal_zeros or column.type == "boolean")
    return Verdict(is_header, sure=not (is_odd or is_zero_or_year))


def _heads_an_index(row: _FirstRow) -> Verdict | None:
    """The only empty cell stands above distinct values, as pandas leaves its index unnamed."""
    index = row.profiles[0]
    is_only_gap = not row.cells[0] and all(row.cells[1:])
    if not (is_only_gap and len(set(index.cells)) == len(index.cells) > 0):
        return None
    has_row_names = row.is_whole and index.type != "number"
    if row.counts or index.cells[:2] == ["0", "1"] or has_row_names:
        return Verdict(True, sure=row.counts)
    return None


def _is_in_no_order(row: _FirstRow) -> Verdict | None:
    """Numbers that serve as names rise or fall."""
    if row.steps and min(row.steps) < 0 < max(row.steps):
        return Verdict(False, sure=not row.words["odd"])
    return None


def _count_votes(row: _FirstRow) -> Verdict:
    """Odd cells speak for a header. Odd numbers do so only in a series, or beside an odd word."""
    odd_words, odd_numbers = row.words["odd"], row.fits_of("number")["odd"]
    are_years = row.is_whole and all(1800 <= number <= 2200 for number in row.numbers)
    are_even = row.is_whole and len(row.numbers) > 2 and len(row.steps) == 1
    is_series = row.counts or are_years or are_even
    for_header = odd_words + (odd_numbers if is_series or odd_words else 0)
    for_data = list(row.fits.values()).count("value")
    is_telling_count = row.counts and len(row.numbers) > (1 if odd_numbers else 4)
    if for_header > for_data or is_telling_count:
        return Verdict(True, sure=False)
    return Verdict(False, sure=not (for_header or row.counts or are_years))


_RULES = (
    _stands_alone,
    _has_a_name,
    _is_all_words,
    _has_an_asked_name,
    _is_asked_by_number,
    _has_only_outliers,
)
#: For a row with numbers, which may be names: pandas' 0, 1, 2, or years, or parameters.
_NUMBER_RULES = (_repeats_a_value, _is_one_number, _heads_an_index, _is_in_no_order)


def _judge_numbers(row: _FirstRow) -> Verdict:
    return _first_verdict(_NUMBER_RULES, row) or _count_votes(row)


def judge(first: list[str], below: list[list[str]], dialect: Dialect) -> Verdict:
    row = _FirstRow(first, below, dialect)
    return _first_verdict(_RULES, row) or _judge_numbers(row)
