"""Delimited text: which character separates the cells, and the scanner that reads the rows.

The scanner reads the first rows one by one, and they decide how pandas is to parse the bulk of the
file, in blocks and on several threads. It reads the last rows one by one too, for the footer, and
those of any irregular block, since pandas silently pads short rows and reports no line numbers.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from riskrun.data.tables.dialect import Dialect, is_gap, name_key
from riskrun.data.tables.header import ColumnSample
from riskrun.data.tables.numbers import is_number
from riskrun.data.tables.quoting import could_be_rows, is_closed, is_unquoted_tsv
from riskrun.data.tables.rows import SAMPLE, Block, RawRows, Row, Schema, split_lines
from riskrun.data.tables.unpacking import MAX_COLUMNS, check_size, count_of
from riskrun.errors import InputError, listing
from riskrun.progress import log

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
#: The delimiters that are tried besides the space. Of two that fit equally well, the earlier wins.
_CANDIDATES = "\t;|,"
_SPACED_CELL = re.compile(r' ((?:"[^"]*")+|[^ ]*)')
#: R's write.table quotes each name. With one column, only the rows' names show the spaces.
_R_NAMES = re.compile(r'"[^"]*"( "[^"]*")+\s*')
_R_ONE_COLUMN = re.compile(r'"[^"]*"\s*"[^"]*" \S+\s*')

#: The header and the footer are found among this many first and last rows.
_HEAD, _TAIL = 2 * SAMPLE + 50, SAMPLE + 50
#: A block has this many bytes, or more for a wide table, since each column costs pandas time.
_BLOCK_BYTES, _BYTES_PER_COLUMN = 4 * 2**20, 20_000
#: Fewer bytes than this are not worth a call of pandas.
_LEAST_BLOCK = 20_000
#: More threads would take too much memory, as each holds its block in several forms.
_MOST_THREADS = 4


def named_delimiter(dialect: Dialect) -> str | None:
    """The delimiter that the user named, if any."""
    if (named := dialect.keys.delimiter) is None:
        return None
    if len(delimiter := _DELIMITER_NAMES.get(named, named)) != 1 or delimiter in '"\r\n':
        raise InputError(
            f"{dialect.key('delimiter')}={named} is not valid: use one character, or tab or space."
        )
    return delimiter


def _first_lines(text: bytes, count: int) -> list[str]:
    return [line.decode() for line in islice(io.BytesIO(text), count)]


def sample_lines(text: bytes, dialect: Dialect) -> list[str]:
    """The first lines that are neither skipped nor blank."""
    lines = _first_lines(text, SAMPLE + (dialect.keys.skip or 0))[dialect.keys.skip :]
    return [line for line in lines if line.strip(" \t\n")]


def check_width(path: Path, text: bytes, delimiter_of: Callable[[list[str]], str]) -> None:
    """Refuse too many columns from the file's first lines, before the rest is parsed."""
    lines = _first_lines(text, 40)
    if (wide := next((k for k, x in enumerate(lines) if len(x) > MAX_COLUMNS), None)) is None:
        return
    lines = lines[: wide + 6]
    with suppress(csv.Error):  # the real reading names the line
        rows = split_lines(lines, delimiter_of(lines))
        check_size(path, columns=max(sum(map(bool, row)) for row in rows))


def find_delimiter(lines: list[str], dialect: Dialect) -> str:
    """The delimiter of a file that starts with these lines."""
    lines = [line for line in lines if not line.startswith("# ")] or lines
    if is_unquoted_tsv("".join(lines).encode()):
        return "\t"
    if lines and not _is_one_column(lines) and _is_spaced(lines, dialect):
        return " "
    return most_regular_delimiter(lines)


def most_regular_delimiter(lines: list[str]) -> str:
    """The candidate that cuts most lines into the same number of cells."""
    if _is_one_column(lines):
        return ";" if any("," in line for line in lines[1:]) else ","
    best = max(_CANDIDATES, key=lambda delimiter: _count_regular(lines, delimiter))
    if _count_regular(lines, best) > min(len(lines) / 4, 1):
        return best
    last = [line.split() for line in lines[-2:]]
    return " " if all(len(cells) > 1 and all(map(is_number, cells)) for cells in last) else ","


def _is_one_column(lines: list[str]) -> bool:
    """Whether this is a name above single numbers, so that any commas are decimal."""
    numeric = [line.strip() for line in lines if re.match(r" *[-+\d]", line)]
    others = [line for line in lines if line.strip() not in numeric]
    if not 0 < len(others) <= len(numeric) or "," in others[-1]:
        return False
    return all(re.fullmatch(r"[-+\d.]+(,\d+)?([eE][-+]?\d+)?", line) for line in numeric)


def _count_regular(lines: list[str], delimiter: str) -> int:
    """How many lines the delimiter cuts into the same number of cells, if that is several."""
    try:
        widths = Counter(map(len, split_lines(lines, delimiter)))
    except csv.Error:
        return 0
    return max((count for width, count in widths.items() if width > 1), default=0)


def _is_spaced(lines: list[str], dialect: Dialect) -> bool:
    """Whether spaces cut the lines into columns, and do so better than any other delimiter."""
    stripped = map(str.strip, _quote_empty_cells([line.rstrip("\n") for line in lines]))
    try:
        rows = list(split_lines(stripped, " "))
    except csv.Error:
        return False
    width, count = Counter(map(len, rows)).most_common(1)[0]
    is_regular = width > 1 and count >= 0.9 * len(rows) - 2
    if not is_regular or len(rows[0]) == 1:
        return count > 1 and bool(_R_ONE_COLUMN.fullmatch("".join(lines[:2])))
    if _R_NAMES.fullmatch(lines[0]):
        return True
    rival = max(_count_regular(lines, delimiter) for delimiter in _CANDIDATES)
    if count <= rival + 1 or rival >= len(rows) / 2:
        return False
    has_asked_name = len(rows[0]) == width and dialect.asks_for_any(rows[0])
    return has_asked_name or _has_numeric_column([row for row in rows if len(row) == width][-20:])


def _has_numeric_column(rows: list[list[str]]) -> bool:
    columns = ([cell for cell in cells if not is_gap(cell)] for cells in zip(*rows, strict=True))
    return any(sum(map(is_number, cells)) >= max(len(cells) / 2, 1) for cells in columns)


def tidy_spaces(text: bytes) -> bytes:
    """Space-delimited text with its empty cells in quotes, and with spaces for its tabs."""
    is_tidy = not any(run in text for run in (b"  ", b" \n", b"\n ", b"\t"))
    if is_tidy and not text.startswith(b" ") and not text.endswith(b" "):
        return text
    lines = (line.rstrip(" \t") for line in _quote_empty_cells(text.decode().split("\n")))
    return "\n".join(x if x[:1] == "#" else x.replace("\t", " ") for x in lines).encode()


def _quote_empty_cells(lines: list[str]) -> list[str]:
    """Where single spaces separate the cells, two in a row enclose an empty one."""

    def cells(line: str) -> list[str]:
        return _SPACED_CELL.findall(f" {line}")

    rows = [cells(line) for line in lines[:SAMPLE] if line.strip() and line[0] != "#"]
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    if count < 0.9 * len(rows) - 2 or not any(len(row) == width and all(row) for row in rows):
        return lines  # spaces may align the columns

    def quoted(line: str) -> str:
        if "  " in f" {line} " and line.strip() and len(row := cells(line)) == width:
            return " ".join(cell or '""' for cell in row)
        return line

    return list(map(quoted, lines))


class _Stretch(NamedTuple):
    """Whole lines of the text, the number of the first, and the offset after the last."""

    source: memoryview
    line: int
    end: int


class Scanner:
    """Walks once through a text whose delimiter is in the dialect, and gathers its rows."""

    def __init__(self, path: Path, text: bytes, dialect: Dialect) -> None:
        self.path, self.text, self.dialect = path, text, dialect
        self.rows: list[Row] = []
        self.blocks: list[Block] = []
        self.empty: list[Row] = []
        #: The lines of each row that takes several, by the number of the first.
        self._spanning: dict[int, list[str]] = {}
        #: The offset and the line at which the next row starts.
        self.offset, self.line = 0, 1

    def read(self) -> RawRows:
        head, tail = self._read_head(), _TAIL + (self.dialect.keys.footer or 0)
        limit = self._start_of_last_lines(2 * tail + 10)  # every other line may be blank
        if limit > self.offset + _LEAST_BLOCK and (schema := self._schema(head)):
            self._read_blocks(schema, limit)
        self._read_to(len(self.text))
        self._check_quotes()
        while self.rows and not any(self.rows[-1].cells):
            self.empty.append(self.rows.pop())
        raw = RawRows(self.rows, self.blocks, self.empty)
        while raw.blocks and raw.rows[-min(tail, len(raw.rows))].line < raw.blocks[-1].lines[0]:
            raw.unpack(lambda block: block is raw.blocks[-1])  # the tail had too few rows
        self.dialect.quoted = self.text.startswith(b'"')
        if any(len(row.cells) > 1 for row in raw.rows[:SAMPLE]):
            self.dialect.note_delimiter()
        return raw

    def warn_of_empty_rows(self, lines: np.ndarray) -> None:
        """A line of delimiters alone is a spreadsheet's blank row, but could be all missing values.

        ``lines`` are those of the table's rows.
        """
        first, last = self.dialect.header_line or lines[0], lines[-1]
        found = [row.line for row in self.empty if len(row.cells) > 1 and first < row.line < last]
        if found and self.dialect.delimiter != " " and not self.dialect.keys.keeps_rows:
            log.warning(
                "%s: left out %d row(s) with no value at all, on line %s. Row numbers skip them.",
                self.path,
                len(found),
                listing(found, 5),
            )

    # Row by row

    def _read_head(self) -> list[Row]:
        """Read on until enough rows are neither skipped nor possibly comments, and return those."""
        skip = self.dialect.keys.skip or 0
        rows = (row for row in self._next_rows() if row.line > skip and row.cells[0][:1] != "#")
        return list(islice(rows, _HEAD))

    def _read_to(self, offset: int) -> None:
        for _ in self._next_rows():
            if self.offset >= offset:
                return

    def _next_rows(self) -> Iterator[Row]:
        """Read on, keep each row, and yield those that are not empty."""
        file = io.BytesIO(self.text)
        file.seek(self.offset)
        reader, first = split_lines(map(bytes.decode, file), self.dialect.delimiter), self.line
        try:
            for fields in reader:
                row = Row(self.line, list(map(str.strip, fields)))
                if first + reader.line_num > row.line + 1:
                    written = self.text[self.offset : file.tell()].decode()
                    self._spanning[row.line] = io.StringIO(written, newline="\n").readlines()
                is_row = any(row.cells) or (fields == [""] and self._is_quoted_gap())
                (self.rows if is_row else self.empty).append(row)
                self.offset, self.line = file.tell(), first + reader.line_num
                if is_row:
                    yield row
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {self.line}: {error}. Check the quotes there, or set "
                f"{self.dialect.key('quotes')}=none if they are ordinary characters."
            ) from None

    @cached_property
    def _has_quoted_gaps(self) -> bool:
        """Whether a line holds just "", as pandas writes a missing value in a one-column table."""
        return b'\n""\n' in self.text

    def _is_quoted_gap(self) -> bool:
        """Whether an empty row is such a gap: it follows a single number or name, and no title."""
        above = self.rows[-1].cells if self.rows else []
        return self._has_quoted_gaps and len(above) == 1 and " " not in above[0]

    def _check_quotes(self) -> None:
        """Check a row that spans several lines: it is either multi-line text or a stray quote."""
        dialect, key = self.dialect, self.dialect.key("quotes")
        spanning = {at: x for at, x in self._spanning.items() if at > (dialect.keys.skip or 0)}
        for line, lines in spanning.items():
            if not is_closed(lines, dialect.delimiter):
                problem = (
                    f"{self.path}, line {line}: a quotation mark is not closed, and swallows the "
                    f"rows below. Correct it, or set {key}=none if quotes are ordinary characters."
                )
                if dialect.keys.quotes != "doubled":
                    raise InputError(problem)
                return log.warning("%s", problem)
        others = [row.cells for row in self.rows[1:] if row.line not in spanning]
        if dialect.keys.quotes != "auto" or not spanning or not others:
            return None
        width = Counter(map(len, others)).most_common(1)[0][0]
        sample = others[:: 1 + len(others) // SAMPLE]
        columns = [ColumnSample.of(sample, at, dialect) for at in range(width)]
        doubtful = {at: x for at, x in spanning.items() if could_be_rows(x, columns, dialect)}
        for line, lines in doubtful.items():
            # Among many texts of several lines, one may look like two rows by chance.
            if len(lines) > 2 or len(doubtful) > len(spanning) / 3:
                raise InputError(
                    f"{self.path}, line {line}: a quotation mark is not closed until line "
                    f"{line + len(lines) - 1}. If these lines are rows, set {key}=none. If they "
                    f"are one cell's text, set {key}=doubled."
                )
        return None

    # In blocks

    def _schema(self, head: list[Row]) -> Schema | None:
        """How pandas can parse the rows below ``head``. None if it would misread them."""
        width = Counter(len(row.cells) for row in head[-SAMPLE:]).most_common(1)[0][0]
        if self.dialect.delimiter not in ",;\t|: " or width > MAX_COLUMNS + 1:
            return None
        keeps_blanks = self.dialect.keys.keeps_rows and b"\n\n" in self.text
        if width == 1 and (self._has_quoted_gaps or keeps_blanks):
            return None
        sample = [row.cells for row in head[-SAMPLE:] if len(row.cells) == width]
        top = (enumerate(row.cells) for row in head[:5] if self.dialect.asked)
        named = {at for cells in top for at, cell in cells if name_key(cell) in self.dialect.asked}
        return Schema(sample, named, self.dialect)

    def _read_blocks(self, schema: Schema, limit: int) -> None:
        """Read on to the offset ``limit``."""
        size = max(_BLOCK_BYTES, _BYTES_PER_COLUMN * schema.width)
        lines = count_of("\n", self.text) + 2
        storage = {at: np.empty(lines) for at in schema.numeric}
        threads = min(torch.get_num_threads(), _MOST_THREADS)

        def parse(stretch: _Stretch) -> Block | None:
            return Block.read(stretch.source, stretch.line, schema, storage)

        with ThreadPoolExecutor(threads) as pool:
            while stretches := self._next_stretches(threads, size, limit):
                self._keep(stretches, list(pool.map(parse, stretches)))

    def _keep(self, stretches: list[_Stretch], blocks: list[Block | None]) -> None:
        """Keep the blocks up to the first irregular stretch, and read that one row by row.

        Its last row may reach into the next stretch, so the later blocks are parsed again.
        """
        for stretch, block in zip(stretches, blocks, strict=True):
            if block is None:
                return self._read_to(stretch.end)
            self.blocks.append(block)
            self.offset, self.line = stretch.end, self.line + block.height

    def _next_stretches(self, count: int, size: int, limit: int) -> list[_Stretch]:
        found: list[_Stretch] = []
        start, line = self.offset, self.line
        while start < limit and len(found) < count:
            end = self._end_of_stretch(start, min(start + size, limit - 1))
            found.append(_Stretch(memoryview(self.text)[start:end], line, end))
            start, line = end, line + count_of("\n", found[-1].source)
        return found

    def _end_of_stretch(self, start: int, earliest: int) -> int:
        """The end of the first line at or after ``earliest`` with no quote open, if one is near."""
        end = self.text.find(b"\n", earliest) + 1
        quotes = count_of('"', memoryview(self.text)[start:end])
        for _ in range(1000):
            if not quotes % 2 or not (later := self.text.find(b"\n", end) + 1):
                break
            quotes, end = quotes + self.text.count(b'"', end, later), later
        return end

    def _start_of_last_lines(self, count: int) -> int:
        offset = len(self.text)
        for _ in range(count):
            if (offset := self.text.rfind(b"\n", self.offset, offset)) < 0:
                break
        return offset + 1
