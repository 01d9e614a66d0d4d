"""The sources whose cells have types: workbooks, Parquet, ARFF, and rows in memory."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from riskrun.data.tables.cells import Columns, StoredNumber, as_cell, as_column, text_array
from riskrun.data.tables.dialect import Dialect, name_key, tidy_name
from riskrun.data.tables.rows import Row
from riskrun.data.tables.table import Table
from riskrun.data.tables.unpacking import MAX_COLUMNS, check_size
from riskrun.errors import InputError, explained, listing, require_extra
from riskrun.progress import log

# Excel and OpenDocument workbooks, through calamine

#: The most cells in the rectangle around a sheet's values, all of which calamine allocates.
MAX_AREA = 30_000_000
_STATED_SIZE = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*(?<!/)>\s*<(?:\w+:)?(?:v|is|f)\b')


def is_workbook(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def read_sheet(path: Path, content: bytes, dialect: Dialect) -> list[Row]:
    """The rows of the sheet that ``sheet`` names, or else of the visible one most like a table."""
    import python_calamine as calamine

    advice, found = "Save it again, without a password.", dict[str, list[Row]]()
    with explained(calamine.CalamineError, f"{path} is not a readable workbook", advice):
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
        names = [s.name for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible]
        if dialect.keys.sheet is not None:
            names = [_find_sheet(path, book.sheet_names, dialect.keys.sheet, dialect.key("sheet"))]
        for name in names:
            _check_area(path, content, book.sheet_names.index(name) + 1)
            found |= {name: rows} if (rows := _sheet_rows(path, book, name)) else {}
    if not found:
        raise InputError(f"{path} is empty{' in that sheet' if dialect.keys.sheet else ''}.")
    chosen = max(found, key=lambda name: _signs_of_table(found[name], dialect))
    if len(found) > 1:
        log.warning(
            "%s has the sheets %s, and only %r is read. %s= picks another.",
            path,
            listing(found, 8),
            chosen,
            dialect.key("sheet"),
        )
    dialect.notes.append(f"sheet {chosen!r}")
    return found[chosen]


def _find_sheet(path: Path, names: list[str], wanted: str, key: str) -> str:
    """The sheet with this name, or else with this number from 1."""
    alike = [name for name in names if name_key(name) == name_key(wanted)]
    if wanted in names or len(alike) == 1:
        return wanted if wanted in names else alike[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InputError(f"{path} has no sheet {wanted!r}. Set {key} to one of: {listing(names)}.")


def _signs_of_table(rows: list[Row], dialect: Dialect) -> tuple[int, bool]:
    """How many of the user's named columns a sheet has, and whether it has rows of numbers."""
    names = {name_key(cell) for row in rows[:20] if row.filled > 1 for cell in row.cells}
    numeric = sum(any(type(cell) is StoredNumber for cell in row.cells) for row in rows[:50])
    return len(names & dialect.asked), numeric > 4


def _sheet_rows(path: Path, book: Any, name: str) -> list[Row]:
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


def _check_area(path: Path, content: bytes, number: int) -> None:
    """Refuse an ``.xlsx`` sheet with a stray value in a far corner, which would take all memory."""
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if (name := f"xl/worksheets/sheet{number}.xml") not in archive.namelist():
            return
        with archive.open(name) as sheet:
            stated = _STATED_SIZE.search(xml := sheet.read(4096))
            rows, columns = (int(stated[2]), _column_number(stated[1])) if stated else (0, 0)
            if rows > 1 and columns <= MAX_COLUMNS and rows * columns <= MAX_AREA:
                return
            xml += sheet.read()
    rows = columns = 0
    for cell in _FILLED_CELL.finditer(xml):  # the stated size counts merely formatted cells too
        rows, columns = int(cell[2]), max(columns, _column_number(cell[1]))
        if columns > MAX_COLUMNS or rows * columns > MAX_AREA:
            check_size(path, columns=columns)
            raise InputError(
                f"{path} has values as far as cell {(cell[1] + cell[2]).decode()}, and the limit "
                f"for a sheet is {MAX_AREA:,} cells. Delete stray cells, or save it as CSV."
            )


def _column_number(letters: bytes) -> int:
    """1 for A, and 27 for AA."""
    return sum((letter - 64) * 26**k for k, letter in enumerate(reversed(letters)))


# Parquet, through pyarrow

#: About how many cells :func:`preview_parquet` reads.
_PREVIEW_CELLS = 300_000


def is_parquet(path: Path, head: bytes) -> bool:
    return head.startswith(b"PAR1\x15") or path.suffix.lower() in (".parquet", ".pq")


@contextmanager
def open_parquet(path: Path, file: IO[bytes]) -> Iterator[Any]:
    """pyarrow's opened file, which has rows. Any failure to read it is explained."""
    parquet = require_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    failures = OSError, ValueError, OverflowError, NotImplementedError
    with explained(failures, f"{path} is not a readable Parquet file"):
        opened = parquet.ParquetFile(file)
        if not (opened.metadata.num_rows and opened.metadata.num_columns):
            raise InputError(f"{path} has no rows.")
        yield opened


def load_parquet(path: Path, opened: Any, dialect: Dialect) -> Table:
    """The table in pyarrow's opened file."""
    about = opened.metadata
    size = sum(about.row_group(k).total_byte_size for k in range(about.num_row_groups))
    check_size(path, size=size, rows=about.num_rows, columns=about.num_columns)
    return _from_arrow(path, opened.read(), dialect)


def preview_parquet(path: Path, file: IO[bytes], dialect: Dialect) -> tuple[Table, int] | None:
    """The first rows of a long file, and how many it has in all. None for a short file."""
    with open_parquet(path, file) as opened:
        import pyarrow

        rows, columns = opened.metadata.num_rows, opened.metadata.num_columns
        if rows * columns <= 4 * _PREVIEW_CELLS:
            return None
        check_size(path, rows=rows, columns=columns)
        batch = next(opened.iter_batches(max(_PREVIEW_CELLS // columns, 10_000)))
        return _from_arrow(path, pyarrow.Table.from_batches([batch]), dialect), rows


def _from_arrow(path: Path, stored: Any, dialect: Dialect) -> Table:
    import pyarrow.types as types

    table = Table(path, dialect=dialect, typed=True)
    while any(types.is_struct(kind) for kind in stored.schema.types):
        stored = stored.flatten()
    for given, column in zip(stored.column_names, stored.columns, strict=True):
        name, kind = tidy_name(given), column.type
        if name in table.columns:
            raise InputError(f"{path} has more than one column named {name}. Rename one.")
        if name.startswith("__index_level_"):  # pandas' unnamed index
            continue
        if types.is_dictionary(kind):
            table.categories.add(name)
            column, kind = column.cast(kind.value_type), kind.value_type
        is_binary = "binary" in str(kind) and not types.is_nested(kind)
        if types.is_nested(kind) or (is_binary and not _is_text(column.to_pylist())):
            what = "binary data" if is_binary else "lists"
            table.unusable[name] = f"has {what} in {name!r}, and a column needs numbers or text."
        elif types.is_floating(kind) or (types.is_integer(kind) and not column.null_count):
            table.columns[name] = column.to_numpy()
        else:
            if is_binary:
                log.warning("%s: the binary column %r is read as UTF-8 text.", path, name)
            table.columns[name] = _arrow_cells(column)
    if not table.columns:
        raise InputError(f"{path} has no column of numbers or text.")
    if table.unusable:
        log.warning(
            "%s: left out columns of binary data or lists: %s.", path, listing(table.unusable)
        )
    table.columns = _index_columns(stored, table.columns) | table.columns
    return table


def _is_text(cells: list[bytes | None]) -> bool:
    try:
        return all(cell is None or cell.decode().isprintable() for cell in cells)
    except UnicodeDecodeError:
        return False


def _arrow_cells(column: Any) -> np.ndarray:
    """Each distinct value is converted once, and its rows share the text."""
    try:
        coded = column.dictionary_encode("encode").combine_chunks()
    except NotImplementedError:
        return as_column(column.to_pylist())
    try:
        values = coded.dictionary.to_pylist()
    except (OverflowError, ValueError):
        if not re.match("date|timestamp", str(coded.dictionary.type)):
            raise
        # Python's dates end with the year 9999. Later ones stay text, which is then not a date.
        values = np.datetime_as_string(coded.dictionary.to_numpy(zero_copy_only=False)).tolist()
        for k, value in enumerate(coded.dictionary):
            with suppress(OverflowError, ValueError):
                values[k] = value.as_py()
    return as_column(values)[coded.indices.to_numpy()]


def _index_columns(stored: Any, columns: Columns) -> Columns:
    """A frame's named index. pandas stores it last, or only as metadata if it is a range."""
    found = Columns()
    for index in (stored.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, str) and index in columns:
            found[index] = columns.data[index]
        elif isinstance(index, dict) and index.get("name") is not None:
            values = np.arange(index["start"], index["stop"], index["step"])
            if len(values) == stored.num_rows:
                found[str(index["name"])] = values
    return found


# Weka's and OpenML's ARFF. SciPy's reader takes neither strings nor sparse rows.

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_ARFF_CELL = re.compile(rf"(?:^|,)\s*((?:\d+\s+)?(?:{_QUOTED})\s*(?=,|$)|[^,]*)")
_ARFF_COMMENT = re.compile(rf"({_QUOTED})|\s%.*")
_ARFF_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def is_arff(head: str) -> bool:
    lines = (line.strip() for line in head[:200_000].splitlines())
    first = next((line for line in lines if line and not line.startswith("%")), "")
    return bool(re.match(r"@(relation|attribute)\s", first, re.IGNORECASE))


def read_arff(path: Path, text: str, dialect: Dialect) -> Table:
    stripped = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    lines = [
        (number, _ARFF_COMMENT.sub(r"\1", line) if "%" in line else line)
        for number, line in stripped
        if line and not line.startswith("%")
    ]
    start = next((k for k, (_, x) in enumerate(lines) if x.lower().startswith("@data")), len(lines))
    types: dict[str, str] = {}
    for number, line in lines[:start]:
        if attribute := _ATTRIBUTE.fullmatch(line):
            name, kind = _unquoted(attribute[1]), attribute[2]
            if name in types or kind.lower().startswith("relational"):
                raise InputError(
                    f"{path}, line {number}: each attribute needs its own name and single values."
                )
            types[name] = kind
    if not (types and (body := lines[start + 1 :])):
        raise InputError(f"{path} is ARFF, but has no rows below @data.")
    check_size(path, rows=len(body), columns=len(types))
    # A sparse row omits zeros, and the first category of a nominal attribute.
    defaults = [_split(kind.strip("{} "))[0] if kind[0] == "{" else "0" for kind in types.values()]
    rows = [_expand_sparse(line, defaults) if line[0] == "{" else _split(line) for _, line in body]
    for (number, _), cells in zip(body, rows, strict=True):
        if len(cells) != len(types):
            raise InputError(
                f"{path}, line {number}: the row does not have one value for each of the "
                f"{len(types)} attributes. Correct or remove it."
            )
    columns = Columns()
    for (name, kind), written in zip(types.items(), zip(*rows, strict=True), strict=True):
        cells = list(map(_unquoted, written))
        if kind.lower().startswith(("numeric", "real", "integer")):
            cells = [StoredNumber(x) if _ARFF_NUMBER.fullmatch(x) else x for x in cells]
        columns[name] = text_array(cells)
    dialect.notes.append("ARFF")
    nominal = {name for name, kind in types.items() if kind[0] == "{"}
    return Table(path, columns, np.array([n for n, _ in body]), dialect, nominal, typed=True)


def _split(line: str) -> list[str]:
    if "'" in line or '"' in line:
        return _ARFF_CELL.findall(line)
    return line.split("," if "," in line else "\t")


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"\\(.)", r"\1", cell[1:-1]).strip()
    return "" if cell == "?" else cell


def _expand_sparse(line: str, defaults: list[str]) -> list[str]:
    """The cells of a row that lists ``position value`` pairs. Empty if it is not well formed."""
    cells = defaults.copy()
    for pair in filter(str.strip, _split(line.strip("{} "))):
        at, _, value = pair.strip().partition(" ")
        if not at.isdecimal() or int(at) >= len(cells):
            return []
        cells[int(at)] = value
    return cells


# Rows in memory

#: What messages call rows that come from no file.
_IN_MEMORY = "The input"
#: Up to this many rows, converting a whole frame is quicker than converting each column.
_FEW_ROWS = 16


def as_table(rows: Any, names: Sequence[str] = (), dialect: Dialect | None = None) -> Table:
    """A frame, a dict, a list of dicts or an array as a table. ``names`` are an array's columns.

    A ``dialect`` marks new rows for a trained model, for which a frame's dtypes are ignored.
    """
    columns = {tidy_name(k): as_column(v) for k, v in _values_by_name(rows, names).items()}
    lengths = {name: len(cells) for name, cells in columns.items()}
    if len(set(lengths.values())) > 1:
        found = listing(f"{name} ({length})" for name, length in lengths.items())
        raise InputError(f"{_IN_MEMORY} has columns of different lengths: {found}.")
    if not any(lengths.values()):
        raise InputError(f"{_IN_MEMORY} has no rows.")
    table = Table(_IN_MEMORY, Columns(columns), None, dialect or Dialect(), typed=True, frame=rows)
    if dialect is None and hasattr(rows, "index") and hasattr(rows, "columns"):
        kinds = zip(rows.columns, rows.dtypes, strict=True)
        table.categories = {tidy_name(name) for name, kind in kinds if str(kind) == "category"}
    return table


def _values_by_name(rows: Any, names: Sequence[str]) -> Mapping[Any, Any]:
    if hasattr(rows, "columns"):
        if not hasattr(rows, "index"):  # another library's frame
            return {name: rows[name].to_numpy() for name in rows.columns}
        if rows.columns.has_duplicates:
            twice = rows.columns[rows.columns.duplicated()]
            raise InputError(f"{_IN_MEMORY} has more than one column named {listing(twice)}.")
        levels = [name for name in rows.index.names if name is not None and name not in rows]
        index = {name: rows.index.get_level_values(name) for name in levels}
        if len(rows) > _FEW_ROWS:
            return index | dict(rows.items())
        return index | dict(zip(rows.columns.tolist(), rows.to_numpy(object).T, strict=True))
    if hasattr(rows, "items"):  # one row, or whole columns
        return {name: [x] if _is_scalar(x) else x for name, x in rows.items()}
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        found = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in found}
    array = np.array(rows, dtype=object) if isinstance(rows, list | tuple) else np.asarray(rows)
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.ndim not in (1, 2) or array.shape[-1] != len(names):
        raise InputError(
            f"{_IN_MEMORY} has shape {list(array.shape)}, and each row needs {len(names)} values, "
            f"in this order: {listing(names, 50)}."
        )
    return dict(zip(names, np.atleast_2d(array).T, strict=True))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | float | int) or not np.ndim(value)
