"""Delimited text as people save it: finding its encoding, its delimiter and its header."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from riskrun.data.numbers import NUMERIC_GAPS, is_gap, is_number
from riskrun.errors import InputError, listing
from riskrun.progress import log

MAX_ROWS, MAX_COLUMNS = 5_000_000, 10_000

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {b"PK\x03\x04": "an Excel or zip file", b"\xd0\xcf\x11\xe0": "an Excel file"}
_NOT_TEXT |= {b"\x1f\x8b": "a gzip file", b"%PDF": "a PDF file", b"\x93NUMPY": "a NumPy file"}
_SUMMARY = re.compile(r"(grand )?(totals?|sum|average|mean)( ?:)?", re.IGNORECASE)
_SAMPLE = 200


class Row(NamedTuple):
    line: int
    cells: list[str]


class Grid(NamedTuple):
    """A header (None if the file starts with numbers), and rows of the same width."""

    header: list[str] | None
    rows: list[Row]
    delimiter: str


def _decode(path: Path) -> str:
    raw = path.read_bytes()
    for magic, kind in _NOT_TEXT.items():
        if raw.startswith(magic):
            raise InputError(f"{path} is {kind}. Save or unpack it as CSV.")
    encoding = next((name for mark, name in _MARKS if raw.startswith(mark)), "utf-8")
    if encoding == "utf-8" and raw[:400].count(0) > len(raw[:400]) / 4:  # UTF-16 without a mark
        encoding = "utf-16-le" if raw[1:400:2].count(0) > raw[:400:2].count(0) else "utf-16-be"
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise InputError(f"{path} is damaged {encoding} text: {error.reason}.") from None
        log.warning("%s is not UTF-8, so it is read as Windows-1252.", path)
        text = raw.decode("cp1252", errors="replace")
    text = re.sub(r"\A```.*|```\s*\Z", "", text) if text.startswith("```") else text
    text = text.replace("\ufeff", "").replace("\u200b", "").rstrip("\x1a\0")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV.")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def _is_one_column(lines: list[str]) -> bool:
    """Whether this is a name above single numbers, so that any commas are decimal."""
    numeric = [line.strip() for line in lines if re.match(r" *[-+\d]", line)]
    others = [line for line in lines if line.strip() not in numeric]
    if not 0 < len(others) <= len(numeric) or "," in others[-1]:
        return False
    return all(re.fullmatch(r"[-+\d.]+(,\d+)?([eE][-+]?\d+)?", line) for line in numeric)


def _delimiter(text: str) -> str:
    """The candidate that cuts most of the first lines into the same number of fields."""
    lines = [line for line in islice(io.StringIO(text), _SAMPLE) if line.strip(" \t\n")]

    def regular_rows(delimiter: str) -> int:
        try:
            widths = Counter(
                map(len, csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
            )
        except csv.Error:
            return 0
        return max((count for width, count in widths.items() if width > 1), default=0)

    if _is_one_column(lines):
        return ";" if any("," in line for line in lines[1:]) else ","
    best = max("\t;|,", key=regular_rows)
    if regular_rows(best) > min(len(lines) / 4, 1):
        return best
    spaced = [line.split() for line in lines[-2:]]
    return " " if all(len(f) > 1 and all(map(is_number, f)) for f in spaced) else ","


def _parse(path: Path, text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    line, quotes_gaps = 1, '\n""\n' in text
    try:
        for fields in reader:
            cells = [field.strip() for field in fields]
            if reader.line_num > line and rows and _swallows_rows(cells, rows[-1], delimiter):
                raise csv.Error("a quotation mark is not closed, and swallows the rows below")
            # A lone "" is how pandas writes a gap in a table of one column.
            if any(cells) or (quotes_gaps and fields == [""] and _follows_value(rows)):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Check the quotes there.") from None
    while rows and not any(rows[-1].cells):
        rows.pop()
    return rows


def _follows_value(rows: list[Row]) -> bool:
    """Whether the last row is a single number or name, and not a title."""
    return bool(rows) and len(rows[-1].cells) == 1 and " " not in rows[-1].cells[0]


def _swallows_rows(cells: list[str], above: Row, delimiter: str) -> bool:
    """Whether a cell of several lines seems to hold whole rows of the table."""
    inner = [line for cell in cells if "\n" in cell for line in cell.split("\n")[1:]]
    row_like = [line for line in inner if line.count(delimiter) == len(above.cells) - 1]
    has_numbers = any(is_number(part) for line in row_like for part in line.split(delimiter))
    return len(row_like) > len(inner) / 2 and has_numbers


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _is_wordy(row: Row) -> bool:
    return not any(map(is_number, row.cells)) and not all(map(is_gap, row.cells))


def _is_title(row: Row, below: Row, width: int, next_is_data: bool = False) -> bool:
    """Whether ``row`` stands above the table: it is much narrower, or a fuller header follows."""
    if width == 1:  # a phrase above a name; a damaged number must not pass for that name
        name = below.cells[0]
        is_name = re.fullmatch(r"[^\W\d][\w ./-]*", name) and not any(map(is_number, name.split()))
        is_name = is_name and name.lower() not in {*NUMERIC_GAPS, "inf", "infinity"}
        set_apart = " " in row.cells[0] or below.line > row.line + 1
        return set_apart and _is_wordy(row) and bool(is_name)
    has_index = len(row.cells) >= width and not row.cells[0] and _filled(row) == width - 1
    outdone = _is_wordy(below) and _filled(below) > _filled(row)
    # A title with a comma in it can be as wide as a narrow table.
    is_phrase = " " in "".join(row.cells) and " " not in "".join(below.cells)
    heads = next_is_data and _is_wordy(below) and not any(map(is_gap, below.cells[1:]))
    outdone = outdone or (heads and (is_phrase or below.line > row.line + 1))
    return not has_index and (_filled(row) <= width / 2 or outdone)


def _first_table_row(rows: list[Row], width: int) -> int:
    if width == 1:  # among words, nothing tells a title from a value
        numbers = (at for at, row in enumerate(rows[:10]) if is_number(row.cells[0]))
        header = next(numbers, 0) - 1
        titled = any(_is_title(row, rows[header], 1) for row in rows[: max(header, 0)])
        return header if titled else 0
    numeric = [any(map(is_number, row.cells)) for row in rows[2:_SAMPLE]] + [False]
    triples = zip(rows, rows[1:_SAMPLE], numeric, strict=False)
    titles = (_is_title(row, below, width, is_data) for row, below, is_data in triples)
    return next((at for at, is_title in enumerate(titles) if not is_title), 0)


def _drop_non_data(path: Path, header: list[str] | None, rows: list[Row], width: int) -> list[Row]:
    """Remove comments, repeats of the header, and a closing total or note, saying so."""
    dropped = {
        row.line
        for row in rows
        if row.cells == header or (row.cells[0].startswith("# ") and _filled(row) < max(width, 2))
    }
    for at in range(len(rows) - 1, max(len(rows) - 6, 0), -1):
        row = rows[at]
        first = next((cell for cell in row.cells if cell), "")
        is_note = width > 1 and _filled(row) == 1 and " " in row.cells[0] and _is_wordy(row)
        is_total = _SUMMARY.fullmatch(first) and not any(first in r.cells for r in rows[:at])
        if not (is_note or is_total):
            break
        dropped.add(row.line)
    if dropped:
        log.warning("%s: left out line %s, as not data.", path, listing(sorted(dropped), 5))
    return [row for row in rows if row.line not in dropped]


def read_grid(path: Path) -> Grid:
    """The cells of a CSV or TSV file, stripped, without blank rows, titles and empty columns."""
    text = _decode(path)
    if text.count("\n") > MAX_ROWS + 1:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, the limit. Use a sample of it.")
    if hint := re.match(r'"?sep=(.)"?.*', text):  # Excel's way to name the delimiter
        delimiter, text = hint[1], text[hint.end() :]
    else:
        delimiter = _delimiter(text)
    if not (rows := _parse(path, text, delimiter)):
        raise InputError(f"{path} is empty.")

    counts = Counter(map(_filled, rows[:_SAMPLE]))
    width = max(counts, key=lambda filled: (counts[filled], filled))
    start = _first_table_row(rows, width)
    if start:
        log.info("%s: the table starts on line %d.", path, rows[start].line)
    first = rows[start].cells
    if len(first) > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns, the limit.")
    decimals = any(is_number(cell) and not cell.isdigit() for cell in first)
    headless = decimals and all(is_number(cell) or is_gap(cell) for cell in first)
    header = None if headless else first
    rows = _drop_non_data(path, header, rows[start + (not headless) :], width)
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    if width == 1 and (blanks := rows[-1].line - rows[0].line + 1 - len(rows)):
        log.warning("%s: %d line(s) among the values are blank or skipped, not gaps.", path, blanks)
    return _rectangle(path, header, rows, delimiter)


def _rectangle(path: Path, header: list[str] | None, rows: list[Row], delimiter: str) -> Grid:
    width = len(header or rows[0].cells)
    numbered = (len(row.cells) > width and row.cells[0] == str(k) for k, row in enumerate(rows, 1))
    if header and all(numbered) and all(row.cells[-1] for row in rows):
        header, width = ["", *header], width + 1  # R leaves its row numbers unnamed
    short = []
    for row in rows:
        if len(row.cells) == width:
            continue
        if any(row.cells[width:]):
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} cells, but the table has {width} "
                f"columns. Put quotes around any cell that contains {delimiter!r}."
            )
        if len(row.cells) < width and (header is None or any(header[len(row.cells) :])):
            short.append(row.line)
        row.cells[:] = (row.cells + [""] * width)[:width]
    if short:
        log.warning("%s: line %s ends early; the rest counts as gaps.", path, listing(short, 5))
    return Grid(header, rows, delimiter)
