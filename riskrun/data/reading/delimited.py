"""Delimited text as rows: the first and the last one by one, and those between in blocks."""

import csv
import io
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from riskrun.data.columns.numbers import is_gap, is_number
from riskrun.data.dialect import Dialect, name_key
from riskrun.data.limits import MAX_COLUMNS, check_size
from riskrun.data.limits import MAX_ROWS as MAX_ROWS
from riskrun.data.reading.blocks import Block, Plan
from riskrun.data.reading.delimiters import first_lines
from riskrun.data.reading.rows import SAMPLE, Body, Row
from riskrun.data.reading.shape import count_of
from riskrun.errors import InputError, listing
from riskrun.progress import log

#: The rules for a table's header and its footer look at no more rows than these.
_HEAD, _TAIL = 2 * SAMPLE + 50, SAMPLE + 50
#: A block has this many bytes, or more for a wide table, since each column costs pandas time.
BLOCK_BYTES, _BYTES_PER_COLUMN = 4 * 2**20, 20_000
#: Less text than this is not worth a call of pandas.
_LEAST_BLOCK = 20_000
#: Each thread holds a block in several forms.
_MOST_THREADS = 4
_UNCLOSED = "a quotation mark is not closed, and swallows the rows below"


class _Stretch(NamedTuple):
    """Whole lines of the text, the number of the first, and the offset after the last."""

    source: memoryview
    line: int
    end: int


def _follows_value(rows: list[Row]) -> bool:
    """Whether the last row is a single number or name, and not a title."""
    return bool(rows) and len(rows[-1].cells) == 1 and " " not in rows[-1].cells[0]


def _holds_rows(cells: list[str], above: Row, delimiter: str) -> bool:
    """Whether most lines of a cell have a row's length, and some have numbers."""
    inner = [line for cell in cells if "\n" in cell for line in cell.split("\n")[1:]]
    row_like = [line for line in inner if line.count(delimiter) == len(above.cells) - 1]
    has_numbers = any(is_number(part) for line in row_like for part in line.split(delimiter))
    return len(row_like) > len(inner) / 2 and has_numbers


def _is_well_quoted(lines: list[str], delimiter: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _is_like(line: str, above: Row, delimiter: str) -> bool:
    """Whether a line, without its quotes, has numbers just where the row above has them."""
    cells = [cell.strip() for cell in line.replace('"', "").split(delimiter)]
    if len(cells) != len(above.cells):
        return False
    pairs = zip(cells, above.cells, strict=True)
    return all(is_gap(a) or is_gap(b) or is_number(a) == is_number(b) for a, b in pairs)


class _Scanner:
    """Walks through the text once, and gathers its ``rows`` and ``blocks``."""

    def __init__(self, path: Path, text: bytes, dialect: Dialect) -> None:
        self.path, self.text, self.dialect = path, text, dialect
        self.rows: list[Row] = []
        self.blocks: list[Block] = []
        self.hollow: list[int] = []
        #: The offset and the line at which the next row starts.
        self.offset, self.line = 0, 1

    def read_rows(self, is_done: Callable[[], bool] = lambda: False) -> None:
        file = io.BytesIO(self.text)
        file.seek(self.offset)
        lines, first = map(bytes.decode, file), self.line
        reader = csv.reader(lines, delimiter=self.dialect.delimiter, skipinitialspace=True)
        try:
            for fields in reader:
                row = Row(self.line, list(map(str.strip, fields)))
                if first + reader.line_num > row.line + 1 and self.rows:
                    self._check_quotes(row, self.text[self.offset : file.tell()].decode())
                if any(row.cells) or (fields == [""] and self._is_quoted_gap()):
                    self.rows.append(row)
                elif file.tell() - self.offset == len(fields) > 1:  # delimiters and a line end
                    self.hollow.append(row.line)
                self.offset, self.line = file.tell(), first + reader.line_num
                if is_done():
                    return
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {self.line}: {error}. Check the quotes there."
            ) from None

    @cached_property
    def _quotes_gaps(self) -> bool:
        return b'\n""\n' in self.text

    def _is_quoted_gap(self) -> bool:
        """A lone "" is how pandas writes a gap in a table of one column."""
        return self._quotes_gaps and _follows_value(self.rows)

    def _check_quotes(self, row: Row, written: str) -> None:
        """A row of several lines holds an address or a text, or else a stray quote."""
        above, delimiter = self.rows[-1], self.dialect.delimiter
        if not _holds_rows(row.cells, above, delimiter):
            return
        lines = io.StringIO(written, newline="\n").readlines()
        if len(row.cells) != len(above.cells) or not _is_well_quoted(lines, delimiter):
            raise csv.Error(_UNCLOSED)
        if not all(_is_like(line, above, delimiter) for line in lines):
            return
        if len(lines) > 2:
            raise csv.Error(_UNCLOSED)
        log.warning(
            "%s: lines %d and %d are read as one row, since a quoted cell runs through them. If "
            "they are two rows, remove the quotation marks.",
            self.path,
            row.line,
            row.line + 1,
        )

    def _read_head(self) -> list[Row]:
        """The first rows that are surely no comments."""
        head: list[Row] = []

        def is_enough() -> bool:
            for row in self.rows[-1:]:
                is_new = row.line > (head[-1].line if head else self.dialect.keys.skip or 0)
                if is_new and not row.cells[0].startswith("#"):
                    head.append(row)
            return len(head) >= _HEAD

        self.read_rows(is_enough)
        return head

    def _plan(self, head: list[Row]) -> Plan | None:
        width = Counter(len(row.cells) for row in head[-SAMPLE:]).most_common(1)[0][0]
        if self.dialect.delimiter not in ",;\t|: " or width > MAX_COLUMNS + 1:
            return None
        if width == 1 and self._quotes_gaps:
            return None
        sample = [row.cells for row in head[-SAMPLE:] if len(row.cells) == width]
        top = (enumerate(row.cells) for row in head[:5] if self.dialect.asked)
        named = {at for cells in top for at, cell in cells if name_key(cell) in self.dialect.asked}
        return Plan.of(sample, named, self.dialect)

    def _start_of_tail(self, count: int) -> int:
        offset = len(self.text)
        for _ in range(count):
            if (offset := self.text.rfind(b"\n", self.offset, offset)) < 0:
                break
        return offset + 1

    def _end_of_block(self, start: int, size: int, limit: int) -> int:
        """The end of a line that is not inside quotes, if they are in order."""
        end = self.text.find(b"\n", min(start + size, limit - 1)) + 1
        quotes = count_of('"', memoryview(self.text)[start:end])
        for _ in range(1000):
            if not quotes % 2 or not (later := self.text.find(b"\n", end) + 1):
                break
            quotes, end = quotes + self.text.count(b'"', end, later), later
        return end

    def _next_stretches(self, count: int, size: int, limit: int) -> list[_Stretch]:
        found: list[_Stretch] = []
        start, line = self.offset, self.line
        while start < limit and len(found) < count:
            end = self._end_of_block(start, size, limit)
            found.append(_Stretch(memoryview(self.text)[start:end], line, end))
            start, line = end, line + count_of("\n", found[-1].source)
        return found

    def _read_middle(self, plan: Plan, limit: int) -> None:
        """Up to the offset ``limit``."""
        size = max(BLOCK_BYTES, _BYTES_PER_COLUMN * plan.width)
        lines = count_of("\n", self.text) + 2
        room = {at: np.empty(lines) for at in plan.numeric}
        threads = min(torch.get_num_threads(), _MOST_THREADS)
        with ThreadPoolExecutor(threads) as pool:
            while stretches := self._next_stretches(threads, size, limit):
                blocks = list(
                    pool.map(lambda x: Block.read(x.source, x.line, plan, room), stretches)
                )
                self._keep(stretches, blocks)

    def _keep(self, stretches: list[_Stretch], blocks: list[Block | None]) -> None:
        """An odd block's last row may reach into the next, so those after it are read again."""
        for stretch, block in zip(stretches, blocks, strict=True):
            if block is None:
                return self._read_rows_up_to(stretch.end)
            self.blocks.append(block)
            self.offset, self.line = stretch.end, self.line + block.height

    def _read_rows_up_to(self, end: int) -> None:
        self.read_rows(lambda: self.offset >= end)

    def read(self) -> Body:
        head, tail = self._read_head(), _TAIL + (self.dialect.keys.footer or 0)
        limit = self._start_of_tail(2 * tail + 10)  # every other line may be blank
        if limit > self.offset + _LEAST_BLOCK and (plan := self._plan(head)):
            self._read_middle(plan, limit)
        self.read_rows()
        while self.rows and not any(self.rows[-1].cells):
            self.rows.pop()
        body = Body(self.rows, self.blocks, self.hollow)
        while body.blocks and body.rows[-min(tail, len(body.rows))].line < body.blocks[-1].lines[0]:
            body.unpack(lambda block: block is body.blocks[-1])
        return body


def check_width(path: Path, text: bytes, delimiter: Callable[[list[str]], str]) -> None:
    """Refuse too many columns from the file's first lines, before the rest is parsed."""
    lines = first_lines(text, 40)
    if (wide := next((k for k, x in enumerate(lines) if len(x) > MAX_COLUMNS), None)) is None:
        return
    lines = lines[: wide + 6]
    with suppress(csv.Error):  # the real reading names the line
        rows = csv.reader(lines, delimiter=delimiter(lines), skipinitialspace=True)
        check_size(path, columns=max(sum(map(bool, row)) for row in rows))


def read_rows(path: Path, text: bytes, delimiter: str, dialect: Dialect) -> Body:
    dialect.delimiter, dialect.quoted = delimiter, text.startswith(b'"')
    body = _Scanner(path, text, dialect).read()
    if any(len(row.cells) > 1 for row in body.rows[:SAMPLE]):
        dialect.note_delimiter(delimiter)
    return body


def report_hollow_rows(path: Path, body: Body, dialect: Dialect, lines: np.ndarray) -> None:
    """A line of delimiters alone is a spreadsheet's blank row, but could be all missing values.

    ``lines`` are those of the table's rows.
    """
    first, last = dialect.header_line or lines[0], lines[-1]
    if dialect.delimiter != " " and (found := [k for k in body.hollow if first < k < last]):
        log.warning(
            "%s: left out %d row(s) with no value at all, on line %s. Row numbers skip them.",
            path,
            len(found),
            listing(found, 5),
        )
