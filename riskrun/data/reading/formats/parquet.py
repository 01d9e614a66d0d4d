"""Parquet, through pyarrow."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from riskrun.data.columns.cells import as_column
from riskrun.data.columns.column import Columns
from riskrun.data.columns.table import Table
from riskrun.data.dialect import Dialect
from riskrun.data.limits import check_size
from riskrun.errors import InputError, first_line, listing, require_extra
from riskrun.progress import log

#: About how many cells :func:`first_rows` reads.
_FIRST_CELLS = 300_000


def is_parquet(path: Path, head: bytes) -> bool:
    return head.startswith(b"PAR1\x15") or path.suffix.lower() in (".parquet", ".pq")


def _is_text(cells: list[bytes | None]) -> bool:
    try:
        return all(cell is None or cell.decode().isprintable() for cell in cells)
    except UnicodeDecodeError:
        return False


def _index_first(stored: Any, columns: Columns) -> Columns:
    """pandas stores an index last, or in its metadata alone if it is evenly spaced numbers."""
    first = Columns()
    for index in (stored.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, str) and index in columns:
            first[index] = columns.data[index]
        elif isinstance(index, dict) and index.get("name") is not None:
            values = np.arange(index["start"], index["stop"], index["step"])
            if len(values) == stored.num_rows:
                first[str(index["name"])] = values
    return first | columns


def _as_values(column: Any) -> list[Any]:
    """Python's dates end with the year 9999. Later ones stay text, which is then no date."""
    try:
        return column.to_pylist()
    except (OverflowError, ValueError):
        if not re.match("date|timestamp", str(column.type)):
            raise
    texts = np.datetime_as_string(column.to_numpy(zero_copy_only=False))
    return [_as_value(value, text) for value, text in zip(column, texts.tolist(), strict=True)]


def _as_value(value: Any, text: str) -> Any:
    try:
        return value.as_py()
    except (OverflowError, ValueError):
        return text


def _as_cells(column: Any) -> np.ndarray:
    """Each distinct value is converted once, and its rows share the text."""
    try:
        coded = column.dictionary_encode("encode").combine_chunks()
    except NotImplementedError:
        return as_column(column.to_pylist())
    return as_column(_as_values(coded.dictionary))[coded.indices.to_numpy()]


def _table(path: Path, stored: Any, dialect: Dialect) -> Table:
    import pyarrow.types as types

    table = Table(path, {}, None, dialect, typed=True)
    while any(types.is_struct(kind) for kind in stored.schema.types):
        stored = stored.flatten()
    for given, column in zip(stored.column_names, stored.columns, strict=True):
        name, kind = " ".join(given.split()), column.type
        if name in table.columns:
            raise InputError(f"{path} has more than one column named {name}. Rename one.")
        if name.startswith("__index_level_"):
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
            table.columns[name] = _as_cells(column)
    if table.unusable:
        log.warning(
            "%s: left out columns of binary data or lists: %s.", path, listing(table.unusable)
        )
    table.columns = _index_first(stored, table.columns)
    return table


def _pyarrow() -> Any:
    return require_extra("pyarrow.parquet", "parquet", "Reading Parquet")


def first_rows(path: Path, file: IO[bytes], dialect: Dialect) -> tuple[Table, int] | None:
    """The first rows of a long file, and how many it has."""
    parquet = _pyarrow()
    import pyarrow

    with suppress(OSError, NotImplementedError):  # the real reading says what is wrong
        opened = parquet.ParquetFile(file)
        rows, columns = opened.metadata.num_rows, opened.metadata.num_columns
        if rows * columns > 4 * _FIRST_CELLS:
            check_size(path, rows=rows, columns=columns)
            batch = next(opened.iter_batches(max(_FIRST_CELLS // columns, 10_000)))
            return _table(path, pyarrow.Table.from_batches([batch]), dialect), rows
    return None


def _read_whole(path: Path, opened: Any, dialect: Dialect) -> Table:
    about = opened.metadata
    size = sum(about.row_group(k).total_byte_size for k in range(about.num_row_groups))
    check_size(path, size=size, rows=about.num_rows, columns=about.num_columns)
    return _table(path, opened.read(), dialect)


def read_parquet(
    path: Path,
    file: IO[bytes],
    dialect: Dialect,
    read: Callable[[Path, Any, Dialect], Table] = _read_whole,
) -> Table:
    """``read`` makes the table of pyarrow's opened file."""
    parquet = _pyarrow()
    dialect.form.append("Parquet")
    try:
        opened = parquet.ParquetFile(file)
        if not (opened.metadata.num_rows and opened.metadata.num_columns):
            raise InputError(f"{path} has no rows.")
        table = read(path, opened, dialect)
    except InputError:
        raise
    except (OSError, ValueError, OverflowError, NotImplementedError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {first_line(error)}") from None
    if not table.columns:
        raise InputError(f"{path} has no column of numbers or text.")
    return table
