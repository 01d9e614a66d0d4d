"""A file's rows as a table: a rectangle of cells, with a name for each column."""

from collections import Counter
from itertools import count
from pathlib import Path

from riskrun.data.columns.column import Column, ParsedColumn
from riskrun.data.columns.table import Table
from riskrun.data.dialect import Dialect
from riskrun.data.reading.blocks import Block
from riskrun.data.reading.layout import Layout
from riskrun.data.reading.rows import Body
from riskrun.errors import InputError, listing
from riskrun.progress import log


def _has_row_names(header: list[str], body: Body, dialect: Dialect) -> bool:
    """R leaves the column of row names without a name."""
    lengths = {len(row.cells) for row in body.rows} | {block.width for block in body.blocks}
    if min(lengths) <= len(header):
        return False
    last_cells = (block.text(block.width - 1).values for block in body.blocks)
    if not (any(row.cells[-1] for row in body.rows) or any(map(any, last_cells))):
        return False
    names = body.cells(0)
    if names == [str(k) for k in range(1, len(names) + 1)]:
        return True
    # With commas, each row could as well have an unquoted comma in one of its cells.
    return len(set(names)) == len(names) and (dialect.delimiter != "," or dialect.quoted)


def _square(path: Path, header: list[str] | None, body: Body, dialect: Dialect) -> int:
    """Make all rows as long as the header, or else as the first row. Returns that length."""
    width, short = len(header or body.rows[0].cells), []

    def ends_early(length: int) -> bool:
        return length < width and (header is None or any(header[length:]))

    def misfits(block: Block) -> bool:
        beyond = (block.text(at).values for at in range(width, block.width))
        return ends_early(block.width) or any(map(any, beyond))

    body.unpack(misfits)
    for row in body.rows:
        if len(row.cells) == width:
            continue
        if any(row.cells[width:]):
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} cells, but the table has {width} "
                f"columns. Put quotes around any cell that contains {dialect.delimiter!r}."
            )
        short += [row.line] if ends_early(len(row.cells)) else []
        row.cells[:] = (row.cells + [""] * width)[:width]
    if short:
        advice = " If an earlier cell is missing, write NA there." * (dialect.delimiter == " ")
        log.warning(
            "%s: line %s ends early; the rest counts as missing.%s", path, listing(short, 5), advice
        )
    return width


def _is_filled(column: Column) -> bool:
    return isinstance(column, ParsedColumn) or any(column.head(20)) or any(column.text.values)


def _column_names(header: list[str]) -> list[str]:
    names = [" ".join(name.split()) for name in header]
    taken = set(names)
    spare = (name for n in count() if (name := f"Unnamed: {n}") not in taken)
    return [name or next(spare) for name in names]


def _add_columns(table: Table, names: list[str], columns: list[Column]) -> None:
    """A name that stands twice is an error only if that column is used."""
    times, seen = Counter(names), Counter[str]()
    for name, column in zip(names, columns, strict=True):
        seen[name] += 1
        unique = name if seen[name] == 1 else f"{name} ({seen[name]})"
        table.columns[unique] = column
        if times[name] > 1:
            table.unusable[unique] = f"has more than one column named {name}. Rename or drop them."
    if twice := [name for name in times if times[name] > 1]:
        problem = f"{table.path} has more than one column named {listing(twice)}."
        if not table.dialect.asked:  # so all of them would be used
            raise InputError(
                f"{problem} Give each column a name of its own, or set "
                f"{table.dialect.key('header')}=false if that row is data."
            )
        log.warning("%s", problem)


def _split(layout: Layout, whole: Body) -> tuple[list[str] | None, Body]:
    """The header, with a cell for each column, and the rows that are data."""
    path, dialect = layout.path, layout.dialect
    header, rows = layout.split()
    if not (body := layout.data(Body(rows, whole.blocks))).rows:
        raise InputError(f"{path} has a header but no rows.")
    dialect.has_header, dialect.header_line = header is not None, header and header.line
    if layout.length == 1 and (blanks := body.rows[-1].line - body.rows[0].line + 1 - len(body)):
        log.warning(
            "%s: %d line(s) among the values are blank or skipped, and not read as missing values.",
            path,
            blanks,
        )
    if header is None:
        return None, body
    if _has_row_names(header.cells, body, dialect):
        dialect.form.append("row names first")
        return layout.fitted(["", *header.cells], body), body
    return layout.fitted(header.cells, body), body


def find_table(path: Path, body: Body, dialect: Dialect, kind: type[Layout], typed: bool) -> Table:
    """The table among a file's rows. ``typed`` says whether some cells were stored as numbers."""
    skip = dialect.keys.skip or 0
    if not (rows := [row for row in body.rows if row.line > skip]):
        raise InputError(f"{path} is empty{' below the skipped lines' if skip else ''}.")
    layout = kind(path, rows, dialect)
    header, body = _split(layout, body)
    lines, columns = body.as_columns(_square(path, header, body, dialect))
    used = [
        at for at, column in enumerate(columns) if (header and header[at]) or _is_filled(column)
    ]
    if not used:
        raise InputError(f"{path} is empty.")
    if header is None:
        used = layout.numbered(used)
        names = [f"column_{number}" for number in range(1, len(used) + 1)]
    else:
        names = _column_names([header[at] for at in used])
    table = Table(path, {}, lines, dialect, typed=typed)
    _add_columns(table, names, [columns[at] for at in used])
    return table
