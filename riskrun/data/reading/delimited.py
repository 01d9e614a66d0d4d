"""Delimited text as people save it: finding its encoding and its delimiter."""

import codecs
import csv
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from riskrun.data.columns.numbers import is_gap, is_number
from riskrun.data.dialect import Dialect, name_key
from riskrun.data.limits import MAX_COLUMNS, check_size
from riskrun.data.limits import MAX_ROWS as MAX_ROWS
from riskrun.errors import InputError, listing
from riskrun.progress import log

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SPACED_CELL = re.compile(r' ((?:"[^"]*")+|[^ ]*)')
#: How many lines are looked at to tell a file's form.
SAMPLE = 200


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def is_wordy(self) -> bool:
        return not any(map(is_number, self.cells)) and not all(map(is_gap, self.cells))


def find_encoding(raw: bytes | bytearray, dialect: Dialect) -> str:
    """The encoding that the user named or the first bytes show, or else UTF-8."""
    if (told := dialect.keys.encoding) is not None:
        try:
            "".encode(told), b"\n".decode(told, errors="ignore")
        except (LookupError, UnicodeError):
            key = dialect.key("encoding")
            raise InputError(f"{key}={told} is not known. Use one such as cp1250.") from None
        return told
    encoding = next((name for mark, name in _MARKS if raw.startswith(mark)), "utf-8")
    if encoding == "utf-8" and raw[:400].count(0) > len(raw[:400]) / 4:  # UTF-16 without a mark
        return "utf-16-le" if raw[1:400:2].count(0) > raw[:400:2].count(0) else "utf-16-be"
    return encoding


def decode(path: Path, raw: bytes | bytearray, dialect: Dialect) -> str:
    """The file's text, with plain line ends."""
    encoding = find_encoding(raw, dialect)
    try:
        text = raw.decode(encoding)
    except UnicodeError as error:
        if encoding != "utf-8" or dialect.keys.encoding:
            reason = getattr(error, "reason", error)
            raise InputError(f"{path} is damaged {encoding} text: {reason}.") from None
        text, encoding = raw.decode("cp1252", errors="replace"), "Windows-1252"
        if "\0" not in text.rstrip("\0"):
            log.warning(
                "%s is not UTF-8, so it is read as Windows-1252. %s= names another encoding.",
                *(path, dialect.key("encoding")),
            )
    dialect.form += [] if encoding == "utf-8" else [encoding]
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


def _first_lines(text: str, count: int) -> list[str]:
    return [match[0] for match in islice(re.finditer(r".*\n|.+", text), count)]


def _quote_empty_cells(lines: list[str]) -> list[str]:
    """Where single spaces separate the cells, two in a row enclose an empty one."""

    def cells(line: str) -> list[str]:
        return _SPACED_CELL.findall(f" {line}")

    rows = [cells(line) for line in lines[:SAMPLE] if line.strip() and line[0] != "#"]
    widths = Counter(map(len, rows))
    width, count = widths.most_common(1)[0] if rows else (0, 0)
    if count < 0.9 * len(rows) - 2 or not any(len(row) == width and all(row) for row in rows):
        return lines  # spaces may align the columns

    def quoted(line: str) -> str:
        if "  " in f" {line} " and line.strip() and len(row := cells(line)) == width:
            return " ".join(cell or '""' for cell in row)
        return line

    return list(map(quoted, lines))


def _is_spaced(lines: list[str], rival: int, asked: frozenset[str]) -> bool:
    """Whether spaces cut the lines into columns, and do so better than a ``rival`` delimiter."""
    stripped = map(str.strip, _quote_empty_cells([line.rstrip("\n") for line in lines]))
    try:
        rows = list(csv.reader(stripped, delimiter=" ", skipinitialspace=True))
    except csv.Error:
        return False
    width, count = Counter(map(len, rows)).most_common(1)[0]
    if width < 2 or count < 0.9 * len(rows) - 2 or all(len(row) == 1 for row in rows[:1]):
        return bool(re.fullmatch(r'"[^"]*"\s*"[^"]*" \S+\s*', "".join(lines[:2]))) and count > 1
    if re.fullmatch(r'"[^"]*"( "[^"]*")+\s*', lines[0]):  # as R writes it
        return True
    full = [row for row in rows if len(row) == width][-20:]
    columns = ([cell for cell in cells if not is_gap(cell)] for cells in zip(*full, strict=True))
    numeric = (sum(map(is_number, cells)) >= max(len(cells) / 2, 1) for cells in columns)
    is_named = len(rows[0]) == width and bool(asked & set(map(name_key, rows[0])))
    return count > rival + 1 and rival < len(rows) / 2 and (is_named or any(numeric))


def _delimiter(text: str, dialect: Dialect) -> str:
    """The candidate that cuts most of the first lines into the same number of fields."""
    lines = _first_lines(text, SAMPLE + (dialect.keys.skip or 0))[dialect.keys.skip :]
    lines = [line for line in lines if line.strip(" \t\n")]
    if weighs := dialect.rules.weighs_rows:
        lines = [line for line in lines if not line.startswith("# ")] or lines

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
    if weighs and lines and _is_spaced(lines, regular_rows(best), dialect.asked):
        return " "
    if regular_rows(best) > min(len(lines) / 4, 1):
        return best
    spaced = [line.split() for line in lines[-2:]]
    return " " if all(len(f) > 1 and all(map(is_number, f)) for f in spaced) else ","


def _parse(path: Path, text: str, delimiter: str) -> list[Row]:
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    line, quotes_gaps = 1, '\n""\n' in text
    try:
        for fields in reader:
            cells = list(map(str.strip, fields))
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


def _told_delimiter(dialect: Dialect) -> str | None:
    if (told := dialect.keys.delimiter) is None:
        return None
    if len(delimiter := _NAMED_DELIMITERS.get(told, told)) != 1 or delimiter in '"\r\n':
        raise InputError(
            f"{dialect.key('delimiter')}={told} is not valid: use one character, or tab or space."
        )
    return delimiter


def check_width(path: Path, head: str, dialect: Dialect) -> None:
    """Refuse too many columns from the file's first lines, before the rest is read."""
    lines = _first_lines(head.replace("\r", "\n"), 40)
    if (wide := next((k for k, x in enumerate(lines) if len(x) > MAX_COLUMNS), None)) is None:
        return
    delimiter = _told_delimiter(dialect) or _delimiter("".join(lines[: wide + 6]), dialect)
    with suppress(csv.Error):  # the real reading names the line
        rows = csv.reader(lines[: wide + 6], delimiter=delimiter, skipinitialspace=True)
        check_size(path, columns=max(sum(map(bool, row)) for row in rows))


def read_rows(path: Path, text: str, dialect: Dialect) -> list[Row]:
    """The rows that are not blank, with their cells stripped."""
    delimiter = _told_delimiter(dialect)
    if hint := re.match(r'"?sep=(.)"?.*', text):  # Excel's way to name the delimiter
        delimiter, text = delimiter or hint[1], text[hint.end() :]
    delimiter = delimiter or _delimiter(text, dialect)
    if delimiter == " " and dialect.rules.weighs_rows:
        lines = (line.rstrip(" \t") for line in _quote_empty_cells(text.split("\n")))
        text = "\n".join(line if line[:1] == "#" else line.replace("\t", " ") for line in lines)
    dialect.quoted = text.startswith('"')
    rows = _parse(path, text, delimiter)
    if any(len(row.cells) > 1 for row in rows[:SAMPLE]):
        dialect.note_delimiter(delimiter)
    dialect.delimiter = delimiter
    return rows


def report_hollow_rows(path: Path, text: str, dialect: Dialect, rows: list[Row]) -> None:
    """A line of delimiters alone is a spreadsheet's blank row, but could be all missing values."""
    delimiter = dialect.delimiter
    hollow = re.compile(f"{re.escape(delimiter)}+")
    if delimiter != " " and f"\n{delimiter}" in text:
        first = dialect.header_line or rows[0].line
        lines = islice(enumerate(text.split("\n"), 1), first, rows[-1].line)
        if found := [number for number, line in lines if hollow.fullmatch(line)]:
            log.warning(
                "%s: left out %d row(s) with no value at all, on line %s. Row numbers skip them.",
                *(path, len(found), listing(found, 5)),
            )
