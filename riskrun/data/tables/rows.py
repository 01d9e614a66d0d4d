"""A file's rows, before it is known which of them are the table.

Most rows of a long delimited file are regular, and pandas parses those a :class:`Block` at a time.
The rows that need a closer look are held one by one, each as a :class:`Row`: the first and the last
ones, which settle the layout, and any stretch in which pandas would hide something from the user.
:class:`RawRows` holds both kinds, and joins them into columns.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskrun.data.tables.cells import Column, Factorized, ParsedColumn, TextColumn, is_padded
from riskrun.data.tables.dialect import Dialect, is_gap
from riskrun.data.tables.numbers import is_number, parse_numbers
from riskrun.data.tables.unpacking import CACHED_BYTES, count_of

#: How many rows are looked at to settle a file's delimiter and layout.
SAMPLE = 200
#: Options for ``pd.read_csv``. Before 3.1 it may round the last digit wrongly unless asked not to.
EXACT_FLOATS: dict[str, Any] = {}
if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
    EXACT_FLOATS["float_precision"] = "round_trip"

#: For each decimal mark, the numbers that pandas reads as riskrun does.
_PLAIN_NUMBER = {
    mark: re.compile(rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?", re.ASCII)
    for mark in ".,"
}
#: Once the text of this many numeric columns has been requested, all are parsed again at once.
_ONE_BY_ONE = 3
_NEWLINE, _QUOTE, _ZERO = b'\n"0'


def split_lines(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    """A ``csv.reader`` that treats spaces and quotes as pandas does in a block."""
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


class Row(NamedTuple):
    """A row's stripped cells, and the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells that are not empty."""
        return len(self.cells) - self.cells.count("")

    @property
    def has_only_words(self) -> bool:
        return not any(map(is_number, self.cells)) and not all(map(is_gap, self.cells))


class _Parsed(NamedTuple):
    """Part of a column of plain numbers, with what :class:`ParsedColumn` must know of its text."""

    values: np.ndarray
    only_digits: bool
    may_be_padded: bool


class Schema:
    """How pandas is to parse a file's blocks, decided from a ``sample`` of rows of one width.

    ``named`` has the positions of the columns that the user named. Such a column stays text if it
    has few values, since those may be classes or groups, whose exact spelling matters.
    """

    def __init__(self, sample: list[list[str]], named: set[int], dialect: Dialect) -> None:
        self.dialect, gaps = dialect, dialect.numeric_gaps
        columns = [set(cells) for cells in zip(*sample, strict=True)]
        marks = {"auto": ".,", "point": ".", "comma": ","}[dialect.keys.decimal]
        if any(re.search(r",|inf", gap) for gap in gaps):  # only its text shows such a gap
            marks = ""
        plain = {
            mark: {at for at, cells in enumerate(columns) if self._are_plain(cells, mark)}
            for mark in marks.replace(dialect.delimiter, "")
        }
        labels = {at for at in named if at < len(columns) and len(columns[at]) <= 20}
        self.width = len(columns)
        self.mark = max(plain, key=lambda mark: len(plain[mark]), default=".")
        #: The positions of the columns that pandas parses as numbers.
        self.numeric = frozenset(plain.get(self.mark, set()) - labels)
        words = [gap for gap in gaps if not re.search(r"\d|inf", gap)]
        forms = {form for gap in words for form in (gap, gap.upper(), gap.title())}
        #: The usual spellings of each missing value. A rarer spelling still works, but slows its
        #: block.
        self.gaps = sorted(forms | ({"NaN"} if "nan" in words else set()))

    def _are_plain(self, cells: set[str], mark: str) -> bool:
        filled = [cell for cell in cells if cell.lower() not in self.dialect.numeric_gaps]
        is_plain = _PLAIN_NUMBER[mark].fullmatch
        return bool(filled) and all(is_plain(cell) and not is_padded(cell) for cell in filled)

    def parse_text(self, text: Factorized) -> _Parsed | None:
        """The numbers in part of a column, or None unless it holds only plain numbers and gaps."""
        is_plain = text.where(_PLAIN_NUMBER[self.mark].fullmatch)
        cells = text.values[is_plain]
        values = np.full(len(text.values), np.nan)
        values[is_plain] = parse_numbers(cells, self.mark)
        if not (is_plain | text.among(self.dialect.numeric_gaps)).all() or np.isinf(values).any():
            return None
        only_digits = self.mark not in "".join(cells)
        return _Parsed(values[text.codes], only_digits, any(map(is_padded, cells)))

    def read_csv(self, source: bytes, positions: Sequence[int], numeric: Set[int]) -> Any:
        """A frame of the columns at ``positions``. Those that are not ``numeric`` stay text."""
        return pd.read_csv(
            io.BytesIO(source),
            sep=self.dialect.delimiter,
            decimal=self.mark,
            header=None,
            usecols=None if len(positions) == self.width else positions,
            dtype={at: object for at in positions if at not in numeric},
            na_values=dict.fromkeys(numeric, self.gaps),
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            **EXACT_FLOATS,
        )


class _Irregular(Exception):
    """One of a block's rows is irregular, so the block must be read row by row."""


class Block:
    """Rows that pandas parsed. All have the schema's width, and none is empty or a comment.

    ``source`` is whole lines, of which the first is ``line``. ``storage`` has an array for each
    numeric column, indexed by line, which all blocks share: freeing one large array returns its
    memory to the system, and freeing many small ones does not.
    """

    def __init__(
        self, source: memoryview, line: int, schema: Schema, storage: dict[int, np.ndarray]
    ) -> None:
        self.schema, self.width, self._source = schema, schema.width, source
        self._times_reparsed, delimiter = 0, schema.dialect.delimiter
        content, kept_lines = _without_blank_lines(source)
        if delimiter == " " and (b"  " in content or b"\n " in b"\n" + content):
            raise _Irregular  # the spaces may align the columns
        rows, numbers, texts = self._parse(content)
        #: How many lines the block takes, with the blank ones.
        self.height = len(kept_lines) + len(source) - len(content)
        if rows < len(kept_lines) < self.height:
            raise _Irregular  # a blank line may have been part of a quoted cell
        starts = self._row_starts(content, rows, len(kept_lines), [*texts.values()])
        #: The line on which each row starts.
        self.lines = line + kept_lines[starts]
        self._texts = {at: text.map(str.strip) for at, text in texts.items()}
        padded = bool(numbers) and _has_padded_numbers(content, delimiter, [*self._texts.values()])
        self._numbers: dict[int, _Parsed] = {}
        for at, values in numbers.items():
            stored = storage[at][line : line + rows]
            stored[:] = values
            self._numbers[at] = _Parsed(stored, values.dtype.kind != "f", padded)
        has_comment = 0 not in numbers and "\n#" in "\n".join(["", *self.text(0).values])
        if has_comment or self.may_hold([""] * self.width):
            raise _Irregular

    @classmethod
    def read(
        cls, source: memoryview, line: int, schema: Schema, storage: dict[int, np.ndarray]
    ) -> "Block | None":
        """The block, or None if one of its rows is irregular."""
        try:
            return cls(source, line, schema, storage)
        except (_Irregular, pd.errors.ParserError, pd.errors.EmptyDataError, OverflowError):
            return None

    def _parse(self, content: bytes) -> tuple[int, dict[int, np.ndarray], dict[int, Factorized]]:
        """The number of rows, the columns of finite numbers and gaps, and the others as text."""
        frame = self.schema.read_csv(content, range(self.width), self.schema.numeric)
        if frame.shape[1] != self.width:
            raise _Irregular
        columns = dict(frame.items())
        numbers = {at: columns.pop(at).to_numpy() for at in self.schema.numeric}
        failed = [at for at, x in numbers.items() if x.dtype.kind not in "iuf" or np.isinf(x).any()]
        if failed:
            columns |= dict(self.schema.read_csv(content, failed, set()).items())
            numbers = {at: x for at, x in numbers.items() if at not in columns}
        return len(frame), numbers, {at: _factorized(column) for at, column in columns.items()}

    def _row_starts(
        self, content: bytes, rows: int, lines: int, texts: list[Factorized]
    ) -> np.ndarray:
        """On which of the ``lines`` each row starts.

        pandas counts no lines, and silently pads a short row. Counting the delimiters and the line
        ends, minus those inside the cells of ``texts``, gives the line numbers and reveals short
        rows.
        """
        delimiter, per_row = self.schema.dialect.delimiter, self.width - 1
        texts = texts if b'"' in content else []
        quoted = _count_in_cells(delimiter, texts, rows)
        if count_of(delimiter, content) != rows * per_row + quoted.sum():
            raise _Irregular
        if rows == lines:
            return np.arange(rows)
        breaks = _count_in_cells("\n", texts, rows)
        could_be_rows = (breaks > 0) & (quoted >= breaks * per_row)  # between two stray quotes
        if rows + breaks.sum() != lines or could_be_rows.any():
            raise _Irregular
        return np.arange(rows) + breaks.cumsum() - breaks

    def text(self, at: int) -> Factorized:
        """A column's cells. For a numeric column, this parses the block again."""
        if at >= self.width:
            return Factorized(np.array([""], object), np.zeros(len(self.lines), np.int32))
        if at not in self._texts:
            self._times_reparsed += 1
            lacking = [k for k in range(self.width) if k not in self._texts]
            wanted = lacking if self._times_reparsed > _ONE_BY_ONE else [at]
            frame = self.schema.read_csv(_without_blank_lines(self._source)[0], wanted, set())
            self._texts |= {k: _factorized(column).map(str.strip) for k, column in frame.items()}
        return self._texts[at]

    def pop_numbers(self, at: int) -> _Parsed | None:
        """Hand over a column's numbers, or None unless it holds only plain numbers and gaps."""
        return self._numbers.pop(at, None) or self.schema.parse_text(self.text(at))

    def rows(self) -> Iterator[Row]:
        text = io.StringIO(_without_blank_lines(self._source)[0].decode(), newline="\n")
        rows = split_lines(text, self.schema.dialect.delimiter)
        for line, cells in zip(self.lines.tolist(), rows, strict=True):
            yield Row(line, list(map(str.strip, cells)))

    def has_word(self, word: str) -> bool:
        positions = (at for at in range(self.width) if at not in self._numbers)
        return any(word in self.text(at).values for at in positions)

    def may_hold(self, cells: list[str]) -> bool:
        """Whether some row has these cells, apart from how its numbers and gaps are spelt."""
        alike = np.full(len(self.lines), len(cells) == self.width)
        for at, cell in enumerate(cells):
            if not alike.any():
                return False
            if at not in self._numbers:
                alike &= (self.text(at).values == cell)[self.text(at).codes]
            elif _PLAIN_NUMBER[self.schema.mark].fullmatch(cell):
                alike &= self._numbers[at].values == float(cell.replace(",", "."))
            else:
                alike &= np.isnan(self._numbers[at].values) & (cell in self.schema.gaps)
        return bool(alike.any())


def _factorized(column: Any) -> Factorized:
    """A Series of text as :class:`Factorized`.

    Mostly unique cells are deduplicated only after the blocks are joined.
    """
    cells = column.to_numpy()
    if len(set(cells[:500])) > 490:
        return Factorized(cells, np.arange(len(cells), dtype=np.int32))
    return Factorized.of_text_file(cells)


def _without_blank_lines(source: memoryview) -> tuple[bytes, np.ndarray]:
    """The text without its empty lines, and the index that each remaining line had."""
    text = np.frombuffer(source, np.uint8)
    ends = np.flatnonzero(text == _NEWLINE)
    is_blank = np.diff(ends, prepend=-1) == 1
    kept = np.delete(text, ends[is_blank]) if is_blank.any() else text
    return kept.tobytes(), np.flatnonzero(~is_blank)


def _count_in_cells(character: str, texts: list[Factorized], rows: int) -> np.ndarray:
    """How often the character occurs within each row's cells."""
    found = np.zeros(rows, np.int64)
    for text in texts:
        if character in "".join(text.values.tolist()):
            found += np.array([cell.count(character) for cell in text.values])[text.codes]
    return found


def _has_padded_numbers(content: bytes, delimiter: str, texts: list[Factorized]) -> bool:
    """Whether more cells may have a leading zero than the columns of text account for.

    pandas reads 007 as 7, so only the bytes show that a numeric column could hold codes.
    """
    text, mark = np.frombuffer(b"\n\n" + content, np.uint8), ord(delimiter)
    found = 0
    for start in range(0, len(text) - 3, CACHED_BYTES):
        part = text[start : start + CACHED_BYTES + 3]
        # Line ends, tabs, spaces and quotes all have byte values up to that of the quote.
        is_edge = (part == mark) | (part <= _QUOTE)
        zeros = np.flatnonzero(is_edge[1:-2] & (part[2:-1] == _ZERO) & (part[3:] - _ZERO < 10)) + 2
        before = part[zeros - 1]
        found += int(((before == mark) | (before == _NEWLINE) | is_edge[zeros - 2]).sum())
    return bool(found and found != sum(x.counts()[x.where(is_padded)].sum() for x in texts))


class _Run:
    """Consecutive single rows, with the same interface to their columns as a block."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.lines = np.array([row.line for row in rows])

    @cached_property
    def cells(self) -> np.ndarray:
        """Of shape ``[rows, width]``."""
        return np.array([row.cells for row in self.rows], dtype=object)

    def text(self, at: int) -> Factorized:
        return Factorized.of(self.cells[:, at])


@dataclass
class RawRows:
    """A file's rows that are not blank: single ``rows``, and ``blocks`` that lie between them."""

    rows: list[Row]
    blocks: list[Block] = field(default_factory=list)
    #: The rows whose cells are all empty, which are not among the others. A blank line has no cell.
    empty: list[Row] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows) + sum(len(block.lines) for block in self.blocks)

    def widths(self) -> set[int]:
        """The numbers of cells that occur."""
        return {len(row.cells) for row in self.rows} | {block.width for block in self.blocks}

    def unpack(self, needs_look: Callable[[Block], bool]) -> None:
        """Turn the blocks for which ``needs_look`` is true into single rows."""
        if chosen := list(filter(needs_look, self.blocks)):
            self.blocks = [block for block in self.blocks if block not in chosen]
            self.rows = sorted(self.rows + [row for block in chosen for row in block.rows()])

    def cells(self, at: int) -> list[str]:
        """A column's cells, in the rows that are long enough to have one."""
        cells = []
        for part in self._in_order():
            if isinstance(part, _Run):
                cells += [row.cells[at] for row in part.rows if at < len(row.cells)]
            elif at < part.width:
                cells += part.text(at).expand().tolist()
        return cells

    def has_word(self, word: str) -> bool:
        in_rows = any(word in row.cells for row in self.rows)
        return in_rows or any(block.has_word(word) for block in self.blocks)

    def as_columns(self, width: int) -> tuple[np.ndarray, list[Column]]:
        """Each row's line, and the columns. The single rows must all have ``width`` cells."""
        parts = list(self._in_order())
        lines = np.concatenate([part.lines for part in parts])
        return lines, [self._column(parts, at) for at in range(width)]

    def _in_order(self) -> Iterator[_Run | Block]:
        lines, start = np.array([row.line for row in self.rows]), 0
        for block in self.blocks:
            if (end := int(lines.searchsorted(block.lines[0]))) > start:
                yield _Run(self.rows[start:end])
            start = end
            yield block
        if start < len(self.rows):
            yield _Run(self.rows[start:])

    def _column(self, parts: list[_Run | Block], at: int) -> Column:
        """Numbers if every part has only plain ones and gaps there, and otherwise text."""

        def text() -> Factorized:
            return Factorized.concatenate([part.text(at) for part in parts])

        if not isinstance(top := parts[0], _Run):
            return TextColumn(text())
        if not self.blocks:
            return TextColumn(top.cells[:, at])
        if at not in (schema := self.blocks[0].schema).numeric:
            return TextColumn(text())
        numbers = []
        for part in parts:
            if isinstance(part, Block):
                parsed = part.pop_numbers(at)
            else:
                parsed = schema.parse_text(part.text(at))
            if parsed is None:
                return TextColumn(text())
            numbers.append(parsed)
        return ParsedColumn(
            np.concatenate([part.values for part in numbers]),
            schema.mark,
            top.cells[:, at],
            text,
            only_digits=all(part.only_digits for part in numbers),
            may_be_padded=any(part.may_be_padded for part in numbers),
        )
