"""Which character separates a text file's cells, judged by its first lines."""

import csv
import io
import re
from collections import Counter
from itertools import islice

from riskrun.data.columns.numbers import is_gap, is_number
from riskrun.data.dialect import Dialect, name_key
from riskrun.data.reading.rows import SAMPLE
from riskrun.errors import InputError

_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SPACED_CELL = re.compile(r' ((?:"[^"]*")+|[^ ]*)')
#: R's write.table quotes each name. With one column, the rows' names show the spaces.
_R_NAMES = re.compile(r'"[^"]*"( "[^"]*")+\s*')
_R_ONE_COLUMN = re.compile(r'"[^"]*"\s*"[^"]*" \S+\s*')


def told_delimiter(dialect: Dialect) -> str | None:
    if (told := dialect.keys.delimiter) is None:
        return None
    if len(delimiter := _NAMED_DELIMITERS.get(told, told)) != 1 or delimiter in '"\r\n':
        raise InputError(
            f"{dialect.key('delimiter')}={told} is not valid: use one character, or tab or space."
        )
    return delimiter


def first_lines(text: bytes, count: int) -> list[str]:
    return [line.decode() for line in islice(io.BytesIO(text), count)]


def sample_lines(text: bytes, dialect: Dialect) -> list[str]:
    """The first lines that are neither skipped nor blank."""
    lines = first_lines(text, SAMPLE + (dialect.keys.skip or 0))[dialect.keys.skip :]
    return [line for line in lines if line.strip(" \t\n")]


def _is_one_column(lines: list[str]) -> bool:
    """Whether this is a name above single numbers, so that any commas are decimal."""
    numeric = [line.strip() for line in lines if re.match(r" *[-+\d]", line)]
    others = [line for line in lines if line.strip() not in numeric]
    if not 0 < len(others) <= len(numeric) or "," in others[-1]:
        return False
    return all(re.fullmatch(r"[-+\d.]+(,\d+)?([eE][-+]?\d+)?", line) for line in numeric)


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


def single_spaced(text: bytes) -> bytes:
    """Text whose cells stand between spaces, with its empty cells marked and its tabs gone."""
    is_tidy = not any(run in text for run in (b"  ", b" \n", b"\n ", b"\t"))
    if is_tidy and not text.startswith(b" ") and not text.endswith(b" "):
        return text
    lines = (line.rstrip(" \t") for line in _quote_empty_cells(text.decode().split("\n")))
    return "\n".join(x if x[:1] == "#" else x.replace("\t", " ") for x in lines).encode()


def _regular_rows(lines: list[str], delimiter: str) -> int:
    """How many lines the delimiter cuts into the same number of cells, if that is several."""
    try:
        widths = Counter(map(len, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
    except csv.Error:
        return 0
    return max((count for width, count in widths.items() if width > 1), default=0)


def _has_numeric_column(rows: list[list[str]]) -> bool:
    columns = ([cell for cell in cells if not is_gap(cell)] for cells in zip(*rows, strict=True))
    return any(sum(map(is_number, cells)) >= max(len(cells) / 2, 1) for cells in columns)


def _is_spaced(lines: list[str], dialect: Dialect) -> bool:
    """Whether spaces cut the lines into columns, and do so better than any other delimiter."""
    stripped = map(str.strip, _quote_empty_cells([line.rstrip("\n") for line in lines]))
    try:
        rows = list(csv.reader(stripped, delimiter=" ", skipinitialspace=True))
    except csv.Error:
        return False
    width, count = Counter(map(len, rows)).most_common(1)[0]
    is_regular = width > 1 and count >= 0.9 * len(rows) - 2
    if not is_regular or len(rows[0]) == 1:
        return count > 1 and bool(_R_ONE_COLUMN.fullmatch("".join(lines[:2])))
    if _R_NAMES.fullmatch(lines[0]):
        return True
    rival = max(_regular_rows(lines, delimiter) for delimiter in "\t;|,")
    if count <= rival + 1 or rival >= len(rows) / 2:
        return False
    has_asked_name = len(rows[0]) == width and bool(dialect.asked & set(map(name_key, rows[0])))
    return has_asked_name or _has_numeric_column([row for row in rows if len(row) == width][-20:])


def plain_delimiter(lines: list[str]) -> str:
    """The candidate that cuts most lines into the same number of cells."""
    if _is_one_column(lines):
        return ";" if any("," in line for line in lines[1:]) else ","
    best = max("\t;|,", key=lambda delimiter: _regular_rows(lines, delimiter))
    if _regular_rows(lines, best) > min(len(lines) / 4, 1):
        return best
    last = [line.split() for line in lines[-2:]]
    return " " if all(len(cells) > 1 and all(map(is_number, cells)) for cells in last) else ","


def find_delimiter(lines: list[str], dialect: Dialect) -> str:
    lines = [line for line in lines if not line.startswith("# ")] or lines
    if lines and not _is_one_column(lines) and _is_spaced(lines, dialect):
        return " "
    return plain_delimiter(lines)
