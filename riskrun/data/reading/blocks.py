"""The long, plain middle of a delimited file, which pandas parses a block at a time."""

import csv
import io
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskrun.data.columns.coded import Coded
from riskrun.data.columns.numbers import read_numbers
from riskrun.data.columns.spellings import is_padded
from riskrun.data.dialect import Dialect
from riskrun.data.reading.shape import has_padded_numbers, row_starts, without_blank_lines

#: Earlier versions may round the last digit wrongly unless they are asked not to.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
EXACTLY = {} if _IS_EXACT else {"float_precision": "round_trip"}
_PLAIN = {
    mark: re.compile(rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?", re.ASCII)
    for mark in ".,"
}
#: After the text of this many columns of numbers was asked for, all are likely to be.
_ONE_BY_ONE = 3

#: For each column of numbers, a place for each line's. The system takes back one large array's
#: memory when it is freed, and not that of many small ones.
Room = dict[int, np.ndarray]


class Parsed(NamedTuple):
    """A stretch of plain numbers, with what :class:`ParsedColumn` must know of their text."""

    values: np.ndarray
    only_digits: bool
    may_be_padded: bool


@dataclass
class Plan:
    """How to parse the blocks, decided from a sample of rows."""

    dialect: Dialect
    width: int
    mark: str
    #: The places of the columns of plain numbers.
    numeric: frozenset[int]

    @classmethod
    def of(cls, sample: list[list[str]], named: set[int], dialect: Dialect) -> "Plan":
        """``sample`` has rows of one width. A ``named`` column of few numbers may be classes."""
        columns = [set(cells) for cells in zip(*sample, strict=True)]
        labels = {at for at in named if at < len(columns) and len(columns[at]) <= 20}
        plain = {
            mark: {at for at, cells in enumerate(columns) if _are_plain(cells, mark, dialect)}
            for mark in _possible_marks(dialect)
        }
        mark = max(plain, key=lambda mark: len(plain[mark]), default=".")
        numeric = plain.get(mark, set()) - labels
        return cls(dialect, len(columns), mark, frozenset(numeric))

    @cached_property
    def gaps(self) -> list[str]:
        """The usual ways to write each gap. A rarer one only makes its block slower."""
        words = [gap for gap in self.dialect.numeric_gaps if not re.search(r"\d|inf", gap)]
        forms = {form for gap in words for form in (gap, gap.upper(), gap.title())}
        return sorted(forms | ({"NaN"} if "nan" in words else set()))

    def parse(self, text: Coded) -> Parsed | None:
        """The numbers in a stretch of text, if it holds only plain ones and gaps."""
        is_number = text.where(_PLAIN[self.mark].fullmatch)
        cells = text.values[is_number]
        values = np.full(len(text.values), np.nan)
        values[is_number] = read_numbers(cells, self.mark)
        if not (is_number | text.among(self.dialect.numeric_gaps)).all() or np.isinf(values).any():
            return None
        only_digits = self.mark not in "".join(cells)
        return Parsed(values[text.codes], only_digits, any(map(is_padded, cells)))


def _possible_marks(dialect: Dialect) -> str:
    """None if only its text tells whether a number is one of those named as missing."""
    if any(re.search(r",|inf", gap) for gap in dialect.numeric_gaps):
        return ""
    marks = {"auto": ".,", "point": ".", "comma": ","}[dialect.keys.decimal]
    return marks.replace(dialect.delimiter, "")


def _are_plain(cells: set[str], mark: str, dialect: Dialect) -> bool:
    filled = [cell for cell in cells if cell.lower() not in dialect.numeric_gaps]
    return bool(filled) and all(_PLAIN[mark].fullmatch(x) and not is_padded(x) for x in filled)


def _as_text(column: Any) -> Coded:
    """Cells that hardly repeat are compared only once, when the blocks are joined."""
    cells = column.to_numpy()
    if len(set(cells[:500])) > 490:
        return Coded(cells, np.arange(len(cells), dtype=np.int32))
    return Coded.of_plain(cells)


def _are_finite_or_nan(values: np.ndarray) -> bool:
    return values.dtype.kind in "iuf" and not np.isinf(values).any()


class _Odd(Exception):
    """One of a block's rows needs a closer look."""


class Block:
    """Rows of one width, of which none is blank or a comment."""

    def __init__(self, source: memoryview, line: int, plan: Plan, room: Room) -> None:
        self.plan, self.width, self._source = plan, plan.width, source
        self._asked, delimiter = 0, plan.dialect.delimiter
        filled, lines = without_blank_lines(source)
        if delimiter == " " and (b"  " in filled or b"\n " in b"\n" + filled):
            raise _Odd  # the spaces may align the columns
        rows, numbers, written = self._parse_all(filled)
        starts = row_starts(filled, len(lines), delimiter, (rows, self.width), [*written.values()])
        #: How many lines the block takes.
        self.height = len(lines) + len(source) - len(filled)
        may_lose_blanks = rows < len(lines) < self.height  # from inside a cell
        if starts is None or may_lose_blanks:
            raise _Odd
        self.lines = line + lines[starts]
        self._text = {at: text.map(str.strip) for at, text in written.items()}
        padded = bool(numbers) and has_padded_numbers(filled, delimiter, [*self._text.values()])
        self._numbers: dict[int, Parsed] = {}
        for at, values in numbers.items():
            kept = room[at][line : line + rows]
            kept[:] = values
            self._numbers[at] = Parsed(kept, values.dtype.kind != "f", padded)

    @classmethod
    def read(cls, source: memoryview, line: int, plan: Plan, room: Room) -> "Block | None":
        """The rows from ``line`` on, or None if one of them needs a closer look."""
        try:
            block = cls(source, line, plan, room)
        except (_Odd, pd.errors.ParserError, pd.errors.EmptyDataError, OverflowError):
            return None
        return None if block._has_comment() or block.may_hold([""] * plan.width) else block

    def _parse_all(self, source: bytes) -> tuple[int, dict[int, np.ndarray], dict[int, Coded]]:
        """The number of rows, the columns of finite numbers, and the others as written."""
        frame = self._parse(source, range(self.width), self.plan.numeric)
        if frame.shape[1] != self.width:
            raise _Odd
        columns = dict(frame.items())
        numbers = {at: columns.pop(at).to_numpy() for at in self.plan.numeric}
        if failed := [at for at, x in numbers.items() if not _are_finite_or_nan(x)]:
            columns |= dict(self._parse(source, failed).items())
            numbers = {at: x for at, x in numbers.items() if at not in columns}
        return len(frame), numbers, {at: _as_text(column) for at, column in columns.items()}

    def _has_comment(self) -> bool:
        return 0 not in self._numbers and "\n#" in "\n".join(["", *self.text(0).values])

    def _bytes(self) -> bytes:
        return without_blank_lines(self._source)[0]

    def _parse(self, source: bytes, places: Sequence[int], numeric: Set[int] = frozenset()) -> Any:
        texts = (at for at in places if at not in numeric)
        return pd.read_csv(
            io.BytesIO(source),
            sep=self.plan.dialect.delimiter,
            decimal=self.plan.mark,
            header=None,
            usecols=None if len(places) == self.width else places,
            dtype=dict.fromkeys(texts, object),
            na_values=dict.fromkeys(numeric, self.plan.gaps),
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            **EXACTLY,
        )

    def text(self, at: int) -> Coded:
        """A column's cells. Those of a column of numbers are parsed again."""
        if at >= self.width:
            return Coded(np.array([""], object), np.zeros(len(self.lines), np.int32))
        if at not in self._text:
            self._asked += 1
            lacking = [k for k in range(self.width) if k not in self._text]
            columns = self._parse(self._bytes(), lacking if self._asked > _ONE_BY_ONE else [at])
            self._text |= {k: _as_text(column).map(str.strip) for k, column in columns.items()}
        return self._text[at]

    def give_numbers(self, at: int) -> Parsed | None:
        """Hand a column's numbers over, if it holds only plain ones and gaps."""
        return self._numbers.pop(at, None) or self.plan.parse(self.text(at))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line and cells."""
        lines = io.StringIO(self._bytes().decode(), newline="\n")
        reader = csv.reader(lines, delimiter=self.plan.dialect.delimiter, skipinitialspace=True)
        for line, cells in zip(self.lines.tolist(), reader, strict=True):
            yield line, list(map(str.strip, cells))

    def has_word(self, word: str) -> bool:
        places = (at for at in range(self.width) if at not in self._numbers)
        return any(word in self.text(at).values for at in places)

    def _may_equal(self, at: int, cell: str) -> np.ndarray:
        if at not in self._numbers:
            return (self.text(at).values == cell)[self.text(at).codes]
        values = self._numbers[at].values
        if _PLAIN[self.plan.mark].fullmatch(cell):
            return values == float(cell.replace(",", "."))
        return np.isnan(values) & (cell in self.plan.gaps)

    def may_hold(self, cells: list[str]) -> bool:
        """Whether a row is this one, but for how its numbers and gaps are spelt."""
        alike = np.full(len(self.lines), len(cells) == self.width)
        for at, cell in enumerate(cells):
            if not alike.any():
                return False
            alike &= self._may_equal(at, cell)
        return bool(alike.any())
