"""Delimited text as people save it: finding its encoding and its delimiter."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from riskrun.data.numbers import is_number
from riskrun.errors import InputError
from riskrun.progress import log

MAX_ROWS = 5_000_000

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {b"PK\x03\x04": "an Excel or zip file", b"\xd0\xcf\x11\xe0": "an Excel file"}
_NOT_TEXT |= {b"\x1f\x8b": "a gzip file", b"%PDF": "a PDF file", b"\x93NUMPY": "a NumPy file"}
#: How many lines are looked at to tell a file's form.
SAMPLE = 200


class Row(NamedTuple):
    line: int
    cells: list[str]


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
    lines = [line for line in islice(io.StringIO(text), SAMPLE) if line.strip(" \t\n")]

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


def read_rows(path: Path) -> tuple[list[Row], str, str]:
    """The rows that are not blank, the delimiter, and the text that they came from."""
    text = _decode(path)
    if text.count("\n") > MAX_ROWS + 1:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, the limit. Use a sample of it.")
    if hint := re.match(r'"?sep=(.)"?.*', text):  # Excel's way to name the delimiter
        delimiter, text = hint[1], text[hint.end() :]
    else:
        delimiter = _delimiter(text)
    if not (rows := _parse(path, text, delimiter)):
        raise InputError(f"{path} is empty.")

    return rows, delimiter, text
