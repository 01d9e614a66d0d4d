"""Numbers as people write them: either decimal mark, grouped digits, currencies, percentages.

The first half reads cells under a given decimal mark. :class:`DecimalMarks` then decides which
mark a column uses, from the column itself or else from the rest of its file.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from riskrun.data.tables.cells import Column, Columns, ParsedColumn, TextColumn
from riskrun.data.tables.dialect import Dialect, is_gap
from riskrun.errors import InputError

BOOLEANS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}

_CURRENCY = r"[$€£¥₹]|USD|EUR|GBP|CHF"
#: Digits, as the group ``body``, with what may surround them: signs, brackets, a currency or %.
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])?\s?(?:{_CURRENCY})?\s?(?P<inner>-)?"
    rf"(?P<body>[\d.,][\d.,'’ ]*?(?:[eE][-+]?\d+)?)(?P<after>-)?"
    rf"\s?(?:(?P<percent>%)|{_CURRENCY})?(?(open)\))",
    re.ASCII,
)
#: A quick filter that lets most words skip the pattern above: only some letters occur in numbers.
_MAY_BE_NUMBER = re.compile(r"[^a-df-zAI-OQTV-Z_:/@]+")
#: A line that starts with no letter, or with a currency's code.
_NUMBER_START = re.compile(r"\n(?:[^a-zA-Z\n]|USD|EUR|GBP|CHF)")
_TO_ASCII = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " "})
_TO_ASCII |= {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF1A)}  # full-width digits
_THOUSANDS = re.compile(r"-?\d{1,3}(\.\d{3})*")
#: How many cells of each column are searched for the file's decimal mark.
_SAMPLE = 2000


@cache
def _digits_pattern(mark: str) -> re.Pattern[str]:
    """Digits with this decimal mark, grouped in thousands, or in lakhs as in India, or not."""
    group = ",'’ " if mark == "." else ".'’ "
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+{lakhs})"
    return re.compile(rf"(?=\D?\d){whole}(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")


def match_number(cell: str, mark: str) -> re.Match[str] | None:
    """The parts of a cell that has the form of a number with this decimal mark."""
    plain = cell if cell.isascii() else cell.translate(_TO_ASCII)
    match = _NUMBER.fullmatch(plain.removeprefix("'"))  # a spreadsheet's mark for text
    return match if match and _digits_pattern(mark).fullmatch(match["body"]) else None


@lru_cache(4096)  # a file's first rows are looked at again and again
def is_number(cell: str) -> bool:
    """Whether a cell has the form of a number, with either decimal mark."""
    return bool(match_number(cell, ".") or match_number(cell, ","))


def to_number(cell: str, mark: str) -> float:
    """The value of a cell if ``mark`` is the decimal mark, or NaN if it is not a number.

    >>> to_number("1.234,5 €", ","), to_number("(1,200)", "."), to_number("12.5%", ".")
    (1234.5, -1200.0, 0.125)
    """
    if (match := match_number(cell, mark)) is None:
        return math.nan
    if (minus_signs := match.group("sign", "inner", "after").count("-")) > 1:
        return math.nan
    digits = re.sub(rf"[^-+\deE{mark}]", "", match["body"]).replace(",", ".")
    value = _hundredth(digits) if match["percent"] else float(digits)
    return -value if minus_signs or match["open"] else value


def _hundredth(digits: str) -> float:
    """The number divided by 100, by moving the exponent.

    That rounds only once, so 0.07% is the same float as 0.0007.
    """
    mantissa, _, exponent = digits.lower().partition("e")
    return float(digits if len(exponent) > 9 else f"{mantissa}e{int(exponent or 0) - 2}")


def any_value(cell: str) -> float:
    """The value of a cell with a decimal point, or else with a decimal comma, or else NaN."""
    value = to_number(cell, ".")
    return to_number(cell, ",") if math.isnan(value) else value


def parse_numbers(cells: np.ndarray, mark: str) -> np.ndarray:
    """:func:`to_number` for an array of cells."""
    joined = "".join(cells.tolist())
    # float() is quick, but would read 2024_01 as a number, and 1.234 in only one way.
    if "_" not in joined and (mark == "." or "." not in joined):
        with suppress(ValueError):
            pointed = cells.tolist() if mark == "." else [x.replace(",", ".") for x in cells]
            return np.array([float(cell or "nan") for cell in pointed])
    likely = np.fromiter(map(bool, map(_MAY_BE_NUMBER.fullmatch, cells)), bool, len(cells))
    values = np.full(len(cells), np.nan)
    values[likely] = [to_number(cell, mark) for cell in cells[likely]]
    return values


def _are_all_words(cells: np.ndarray) -> bool:
    """A quick test. True means that no cell is a number, and False that one may be."""
    return not _NUMBER_START.search("\n".join(["", *cells.tolist()]))


def _may_be_thousands(column: Column) -> bool:
    """Whether values such as 2.626 occur among whole hundreds, and so may mean 2626."""
    if not column.all(lambda cell: _THOUSANDS.fullmatch(cell) or is_gap(cell)):
        return False
    return any(len(cell) == 3 and cell.isdigit() for cell in column.text.values)


def _proves_mark(column: ParsedColumn) -> bool:
    """Whether one of the first cells is a number only with the mark that pandas assumed."""
    other = "," if column.mark == "." else "."
    marked = (cell for cell in column.first[:200] if column.mark in cell and is_number(cell))
    return any(match_number(cell, other) is None for cell in marked)


def _has_commas(column: Column) -> bool:
    if isinstance(column, ParsedColumn) and (column.mark == "." or column.only_digits):
        return False
    return "," in "".join(column.head(100)) or "," in "".join(column.text.values)


@dataclass
class DecimalMarks:
    """Reads a table's columns as numbers, each with the decimal mark that fits it."""

    columns: Columns
    dialect: Dialect
    #: Whether some text cells are stored numbers, which are no evidence of the decimal mark.
    typed: bool
    parse: Callable[[np.ndarray, str], np.ndarray]

    def read(self, column: Column, where: Callable[[int], str]) -> np.ndarray:
        """The cells' values, or NaN for what is not a number. ``where`` gives a row's place."""
        if self.dialect.keys.decimal != "auto":
            return self._values(column, str(self.settled()))
        if isinstance(column, ParsedColumn) and (column.only_digits or _proves_mark(column)):
            return column.values
        if _are_all_words(column.head(100)) and _are_all_words(column.text.values):
            return np.full(len(column), np.nan)
        points_may_group = self.dialect.usual_mark == "," or (
            self.dialect.delimiter != "," and _may_be_thousands(column)
        )
        if not (self._may_use_commas or points_may_group):
            return self._values(column, ".")
        if mark := self._clear_from_first_rows(column):
            return self._values(column, mark)
        return self._compare_both(column, points_may_group, where)

    def settled(self) -> str | None:
        """The mark that the user named, or else the file's mark if it shows exactly one."""
        if self.dialect.keys.decimal != "auto":
            return "," if self.dialect.keys.decimal == "comma" else "."
        return next(iter(self._marks_in_file)) if len(self._marks_in_file) == 1 else None

    def _values(self, column: Column, mark: str, count: int | None = None) -> np.ndarray:
        """The values of the column, or of its first ``count`` cells, if ``mark`` is decimal."""
        if isinstance(column, ParsedColumn) and (mark == column.mark or column.only_digits):
            return column.values if count is None else column.values[:count]
        text = column.text if count is None else column.text.take(slice(count))
        return self.parse(text.values, mark)[text.codes]

    def _clear_from_first_rows(self, column: Column) -> str | None:
        """The mark under which far more of the first cells are numbers, if there is one."""
        if len(column) <= 100:
            return None
        points, commas = (int(np.isfinite(self._values(column, mark, 200)).sum()) for mark in ".,")
        return None if abs(points - commas) <= 100 else "." if points > commas else ","

    def _compare_both(
        self, column: Column, points_may_group: bool, where: Callable[[int], str]
    ) -> np.ndarray:
        """Read the column with each mark. If both fit and disagree, the whole file decides."""
        point, comma = self._values(column, "."), self._values(column, ",")
        by_point, by_comma = np.isfinite(point), np.isfinite(comma)
        only_point, only_comma = (by_point & ~by_comma).sum(), (by_comma & ~by_point).sum()
        if only_point or only_comma:  # cells in the rarer style are then reported as words
            return point if only_point >= only_comma else comma
        ambiguous = by_point & (point != comma)
        if not ambiguous.any():
            return point
        if known := self.settled() or self.dialect.usual_mark:
            return point if known == "." else comma
        is_plain = self.dialect.delimiter != ";" and not _has_commas(column)
        if is_plain and not points_may_group and "," not in self._marks_in_file:
            return point
        row, key = int(ambiguous.argmax()), self.dialect.key("decimal")
        raise InputError(
            f"{where(row)}: {column.cells[row]!r} could be {point[row]:g} or {comma[row]:g}. Say "
            f"which mark is decimal: {key}=point or {key}=comma."
        )

    @cached_property
    def _written(self) -> list[Column]:
        """The table's text, without any stored numbers."""
        columns = [column for column in self.columns.data.values() if column.is_written]
        if self.typed:
            columns = [TextColumn(column.text.take(~column.stored_rows())) for column in columns]
        return [column for column in columns if len(column)]

    @cached_property
    def _may_use_commas(self) -> bool:
        return self.dialect.delimiter == ";" or any(map(_has_commas, self._written))

    @cached_property
    def _marks_in_file(self) -> set[str]:
        marks: set[str] = set()
        for column in self._written:
            marks |= self._marks_in(column, marks)
        return marks

    def _marks_in(self, column: Column, known: set[str]) -> set[str]:
        """The decimal marks that a mostly numeric column's first cells prove.

        Marks in ``known`` may be left out.
        """
        if isinstance(column, ParsedColumn):
            if column.mark in known or np.isfinite(column.values[:_SAMPLE]).mean() <= 0.5:
                return set()
            if _proves_mark(column):
                return {column.mark}
        point = np.isfinite(self._values(column, ".", _SAMPLE))
        if "." in known and point.all():
            return set()
        comma = np.isfinite(self._values(column, ",", _SAMPLE))
        if (point | comma).mean() <= 0.5:
            return set()
        only = {".": point & ~comma, ",": comma & ~point}
        return {mark for mark, cells in only.items() if cells.any()}
