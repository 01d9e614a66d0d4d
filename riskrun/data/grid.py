"""Finding the table among a file's rows: its header, and what is not data."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from riskrun.data.delimited import SAMPLE, Row, read_rows
from riskrun.data.numbers import NUMERIC_GAPS, is_gap, is_number
from riskrun.errors import InputError, listing
from riskrun.progress import log

MAX_COLUMNS = 10_000

_SUMMARY = re.compile(
    r"((grand )?totals?|sum|count|average|mean|median|std|st\.? ?dev|min|max)( ?:)?", re.IGNORECASE
)


class Grid(NamedTuple):
    """A header (None if the file starts with numbers), and rows of the same width."""

    header: list[str] | None
    rows: list[Row]
    delimiter: str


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
    heads = (
        next_is_data
        and _is_wordy(below)
        and not any(map(is_gap, [below.cells[0] or "index", *below.cells[1:]]))
    )
    outdone = outdone or (heads and (is_phrase or below.line > row.line + 1))
    return not has_index and (_filled(row) <= width / 2 or outdone)


def _first_table_row(rows: list[Row], width: int) -> int:
    if width == 1:  # among words, nothing tells a title from a value
        numbers = (at for at, row in enumerate(rows[:10]) if is_number(row.cells[0]))
        header = next(numbers, 0) - 1
        titled = any(_is_title(row, rows[header], 1) for row in rows[: max(header, 0)])
        return header if titled else 0
    numeric = [any(map(is_number, row.cells)) for row in rows[2:SAMPLE]] + [False]
    triples = zip(rows, rows[1:SAMPLE], numeric, strict=False)
    titles = (_is_title(row, below, width, is_data) for row, below, is_data in triples)
    return next((at for at, is_title in enumerate(titles) if not is_title), 0)


def _drop_non_data(path: Path, header: list[str] | None, rows: list[Row], width: int) -> list[Row]:
    """Remove comments, repeats of the header, and a closing total or note, saying so."""
    dropped = {
        row.line
        for row in rows
        if row.cells == header or (row.cells[0].startswith("# ") and _filled(row) < max(width, 2))
    }
    for at in range(len(rows) - 1, max(len(rows) - 10, 0), -1):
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


def _report_hollow_rows(path: Path, text: str, delimiter: str, first: int, rows: list[Row]) -> None:
    """A line of delimiters alone is a spreadsheet's blank row, but could be a row of gaps."""
    hollow = re.compile(f"{re.escape(delimiter)}+")
    if delimiter != " " and f"\n{delimiter}" in text:
        lines = islice(enumerate(text.split("\n"), 1), first, rows[-1].line)
        if found := [number for number, line in lines if hollow.fullmatch(line)]:
            log.warning(
                "%s: left out %d row(s) with no value at all, on line %s. Row numbers skip them.",
                *(path, len(found), listing(found, 5)),
            )


def read_grid(path: Path) -> Grid:
    """The cells of a CSV or TSV file, stripped, without blank rows, titles and empty columns."""
    rows, delimiter, text = read_rows(path)
    counts = Counter(map(_filled, rows[:SAMPLE]))
    width = max(counts, key=lambda filled: (counts[filled], filled))
    start = _first_table_row(rows, width)
    if start:
        log.info("%s: the table starts on line %d.", path, rows[start].line)
    top, first = rows[start]
    if len(first) > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns, the limit.")
    decimals = any(is_number(cell) and not cell.isdigit() for cell in first)
    headless = (
        decimals and bool(first[0]) and all(is_number(cell) or is_gap(cell) for cell in first)
    )
    header = None if headless else first
    rows = _drop_non_data(path, header, rows[start + (not headless) :], width)
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    _report_hollow_rows(path, text, delimiter, top, rows)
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
