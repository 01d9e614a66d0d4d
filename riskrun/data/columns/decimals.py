"""Which mark is decimal: settled by a column, or else by the rest of its file."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskrun.data.columns.cells import Stored
from riskrun.data.columns.column import Column, Columns, ParsedColumn, TextColumn
from riskrun.data.columns.numbers import are_all_words, is_gap, read_numbers
from riskrun.data.dialect import Dialect

#: How many of a column's cells speak for the file's mark.
_TELLING = 2000
_THOUSANDS = re.compile(r"-?\d{1,3}(\.\d{3})*")


@dataclass
class DoubtfulMark(Exception):
    """A cell with one value under each mark, which nothing else in the file settles."""

    row: int
    point: float
    comma: float


def stored_rows(column: Column) -> np.ndarray:
    """Which of a column's text cells stand for numbers that the file stored as such."""
    return column.text.where(lambda cell: type(cell) is Stored)[column.text.codes]


def _looks_grouped(column: Column) -> bool:
    """Whether values such as 2.626 stand among whole hundreds, and so may be thousands."""
    if not column.all(lambda cell: _THOUSANDS.fullmatch(cell) or is_gap(cell)):
        return False
    return any(len(cell) == 3 and cell.isdigit() for cell in column.text.values)


def _has_commas(column: Column) -> bool:
    if isinstance(column, ParsedColumn) and (column.mark == "." or column.only_digits):
        return False
    return "," in "".join(column.head(100)) or "," in "".join(column.text.values)


@dataclass
class DecimalMarks:
    columns: Columns
    dialect: Dialect
    typed: bool

    def _under(self, mark: str, column: Column, count: int | None = None) -> np.ndarray:
        """The values of the column, or of its first cells, if ``mark`` is decimal."""
        if isinstance(column, ParsedColumn) and (mark == column.mark or column.only_digits):
            return column.values if count is None else column.values[:count]
        text = column.text if count is None else column.text.take(slice(count))
        return read_numbers(text.values, mark, self.dialect.rules)[text.codes]

    @cached_property
    def _written(self) -> list[Column]:
        columns = [column for column in self.columns.data.values() if column.is_written]
        if self.typed:
            columns = [TextColumn(column.text.take(~stored_rows(column))) for column in columns]
        return [column for column in columns if len(column)]

    @cached_property
    def _may_use_commas(self) -> bool:
        return self.dialect.delimiter == ";" or any(map(_has_commas, self._written))

    def _shown_by(self, column: Column, known: set[str]) -> set[str]:
        """The marks that the first cells of a mostly numeric column leave no doubt about."""
        if isinstance(column, ParsedColumn):
            if column.mark in known or np.isfinite(column.values[:_TELLING]).mean() <= 0.5:
                return set()
            if column.shows_mark:
                return {column.mark}
        point = np.isfinite(self._under(".", column, _TELLING))
        if "." in known and point.all():
            return set()
        comma = np.isfinite(self._under(",", column, _TELLING))
        if (point | comma).mean() <= 0.5:
            return set()
        only = {".": point & ~comma, ",": comma & ~point}
        return {mark for mark, cells in only.items() if cells.any()}

    @cached_property
    def _in_file(self) -> set[str]:
        marks: set[str] = set()
        for column in self._written:
            marks |= self._shown_by(column, marks)
        return marks

    def settled(self) -> str | None:
        """The mark that the user named, or the only one that the file shows."""
        if self.dialect.keys.decimal != "auto":
            return "," if self.dialect.keys.decimal == "comma" else "."
        return next(iter(self._in_file)) if len(self._in_file) == 1 else None

    def _of_first_rows(self, column: Column) -> str | None:
        """The mark under which far more of the first cells are numbers."""
        if len(column) <= 100:
            return None
        points, commas = (int(np.isfinite(self._under(mark, column, 200)).sum()) for mark in ".,")
        return None if abs(points - commas) <= 100 else "." if points > commas else ","

    def read(self, column: Column) -> np.ndarray:
        """The cells' values, with NaN for what is no number."""
        delimiter, usual = self.dialect.delimiter, self.dialect.usual_mark
        if self.dialect.keys.decimal != "auto":
            return self._under(str(self.settled()), column)
        if isinstance(column, ParsedColumn) and (column.only_digits or column.shows_mark):
            return column.values
        if are_all_words(column.head(100)) and are_all_words(column.text.values):
            return np.full(len(column), np.nan)
        suspect = usual == "," or (delimiter != "," and _looks_grouped(column))
        if not (self._may_use_commas or suspect):
            return self._under(".", column)
        if mark := self._of_first_rows(column):
            return self._under(mark, column)
        return self._weigh_both(column, suspect)

    def _weigh_both(self, column: Column, suspect: bool) -> np.ndarray:
        point, comma = self._under(".", column), self._under(",", column)
        by_point, by_comma = np.isfinite(point), np.isfinite(comma)
        only_point, only_comma = (by_point & ~by_comma).sum(), (by_comma & ~by_point).sum()
        if only_point or only_comma:  # cells in the other style are then reported as words
            return point if only_point >= only_comma else comma
        doubtful = by_point & (point != comma)
        if not doubtful.any():
            return point
        if known := self.settled() or self.dialect.usual_mark:
            return point if known == "." else comma
        plain = self.dialect.delimiter != ";" and not _has_commas(column)
        if plain and not suspect and "," not in self._in_file:
            return point
        row = int(doubtful.argmax())
        raise DoubtfulMark(row, point[row], comma[row])
