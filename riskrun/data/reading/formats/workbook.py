"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any

from riskrun.data.columns.cells import Stored, as_cell
from riskrun.data.dialect import Dialect, name_key
from riskrun.data.limits import MAX_COLUMNS, check_size
from riskrun.data.reading.rows import Row
from riskrun.errors import InputError, first_line, listing
from riskrun.progress import log

#: The most cells in the rectangle around a sheet's values, all of which the library allocates.
MAX_AREA = 30_000_000

_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')
_FILLED = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*(?<!/)>\s*<(?:\w+:)?(?:v|is|f)\b')


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**k for k, letter in enumerate(reversed(letters)))


def _check_area(path: Path, content: bytes, number: int) -> None:
    """One stray value in a far corner of an ``.xlsx`` sheet would take all memory."""
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if (name := f"xl/worksheets/sheet{number}.xml") not in archive.namelist():
            return
        with archive.open(name) as sheet:
            stated = _DIMENSION.search(xml := sheet.read(4096))
            rows, columns = (int(stated[2]), _column_number(stated[1])) if stated else (0, 0)
            if rows > 1 and columns <= MAX_COLUMNS and rows * columns <= MAX_AREA:
                return
            xml += sheet.read()
    rows = columns = 0
    for cell in _FILLED.finditer(xml):  # the stated size also counts cells that are only formatted
        rows, columns = int(cell[2]), max(columns, _column_number(cell[1]))
        if columns > MAX_COLUMNS or rows * columns > MAX_AREA:
            check_size(path, columns=columns)
            raise InputError(
                f"{path} has values as far as cell {(cell[1] + cell[2]).decode()}, and the limit "
                f"for a sheet is {MAX_AREA:,} cells. Delete stray cells, or save it as CSV."
            )


def _rows(path: Path, book: Any, name: str) -> list[Row]:
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # OpenDocument
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    check_size(path, rows=sheet.height - 1, columns=sheet.width)
    top, left = sheet.start or (0, 0)
    grid = [list(map(as_cell, cells)) for cells in sheet.to_python()]
    for (first, column), (last, right) in merged:
        # A value that is merged downwards holds for each of its rows.
        if column == right and first >= top and 0 <= column - left < sheet.width:
            for cells in grid[first - top + 1 : last - top + 1]:
                cells[column - left] = grid[first - top][column - left]
    return [Row(line, cells) for line, cells in enumerate(grid, top + 1) if any(cells)]


def _named(path: Path, names: list[str], told: str, key: str) -> str:
    alike = [name for name in names if name_key(name) == name_key(told)]
    if told in names or len(alike) == 1:
        return told if told in names else alike[0]
    if told.isdecimal() and 1 <= int(told) <= len(names):
        return names[int(told) - 1]
    raise InputError(f"{path} has no sheet {told!r}. Set {key} to one of: {listing(names)}.")


def _promise(rows: list[Row], dialect: Dialect) -> tuple[int, bool]:
    """How many of the columns asked for a sheet has, and whether it looks like a table at all."""
    names = {name_key(cell) for row in rows[:20] if row.filled > 1 for cell in row.cells}
    numeric = sum(any(type(cell) is Stored for cell in row.cells) for row in rows[:50])
    return len(names & dialect.asked), numeric > 4


def read_sheet(path: Path, content: bytes, dialect: Dialect) -> list[Row]:
    """The sheet that ``sheet`` names, or else the first visible one that has the table."""
    import python_calamine as calamine

    def load(name: str) -> list[Row]:
        _check_area(path, content, book.sheet_names.index(name) + 1)
        return _rows(path, book, name)

    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
        names = [s.name for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible]
        if dialect.keys.sheet is not None:
            names = [_named(path, book.sheet_names, dialect.keys.sheet, dialect.key("sheet"))]
        found = {name: rows for name in names if (rows := load(name))}
    except calamine.CalamineError as error:
        raise InputError(
            f"{path} is not a readable workbook: {first_line(error)}. Save it again, without a "
            "password."
        ) from None
    if not found:
        raise InputError(f"{path} is empty{' in that sheet' if dialect.keys.sheet else ''}.")
    chosen = max(found, key=lambda name: _promise(found[name], dialect))
    if len(found) > 1:
        log.warning(
            "%s has the sheets %s, and only %r is read. %s= picks another.",
            path,
            listing(found, 8),
            chosen,
            dialect.key("sheet"),
        )
    dialect.form.append(f"sheet {chosen!r}")
    return found[chosen]
