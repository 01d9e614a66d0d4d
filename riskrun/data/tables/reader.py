"""The one table reader, for training, prediction and assessment.

:func:`read_table` tells a file's format from its content, reads it, and logs what it decided. For a
trained model, :meth:`TableReader.read_like` reads further rows as the training table was read.
"""

import gc
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

from riskrun.data.keys import ReadKeys
from riskrun.data.tables import delimited, formats
from riskrun.data.tables.cells import Columns, TextColumn
from riskrun.data.tables.dialect import Dialect, name_key
from riskrun.data.tables.json_files import is_json, read_json
from riskrun.data.tables.layout import Layout
from riskrun.data.tables.quoting import with_doubled_quotes
from riskrun.data.tables.rows import RawRows, Row
from riskrun.data.tables.table import Table
from riskrun.data.tables.unpacking import as_utf8, count_lines, peek, read_all, unpacked
from riskrun.errors import InputError, MissingData
from riskrun.files import from_cell, needs_guard
from riskrun.progress import log

#: The usual endings of table files, by which they are found in a folder.
SUFFIXES = tuple(
    ".csv .tsv .tab .txt .dat .data .json .jsonl .ndjson .arff .parquet .pq "  # noqa: SIM905
    ".xlsx .xlsm .xlsb .xls .ods .gz .bz2 .xz .zip".split()
)
#: How much of a long text file :meth:`TableReader.preview` reads.
PREVIEW_BYTES = 2 * 2**20
#: How much of a text is looked at to tell its format.
_HEAD_BYTES = 2**20
#: A first line such as ``sep=;``, by which Excel is told the delimiter.
_EXCEL_HINT = re.compile(rb'"?sep=(.[\x80-\xbf]*)"?.*')
#: The apostrophe that keeps a spreadsheet from running a cell as a formula.
_GUARD = re.compile(rb"'[-+=@]")
#: Files that are mistaken for tables, by their first bytes.
_UNREADABLE = {
    b"%PDF": "a PDF file",
    b"\x93NUMPY": "a NumPy file",
    b"ARROW1": "a Feather file",
    b"\x89HDF": "an HDF5 file",
    b"SQLite format": "an SQLite database",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"7z\xbc\xaf": "packed with 7-Zip",
    b"<?xml": "XML",
    b"<!DOCTYPE": "a web page",
    b"<html": "a web page",
    b"version https://git-lfs": "a Git LFS pointer, and not the data",
}


def read_table(path: Path, keys: ReadKeys | None = None, *, asked: Iterable[str] = ()) -> Table:
    """Read a table, and log what was decided about it. ``keys`` override those decisions.

    ``asked`` names columns that the caller will look for, besides any that ``keys`` name.
    """
    return TableReader().read(path, keys or ReadKeys(), asked)


class TableReader:
    """The steps of reading a table. An old run may need a subclass, listed in :data:`READERS`."""

    #: What a run saves in order to find this reader again. The standard reader needs no name.
    name: str | None = None
    table_class = Table
    layout_class = Layout
    find_delimiter = staticmethod(delimited.find_delimiter)
    tidy_spaces = staticmethod(delimited.tidy_spaces)
    load_parquet = staticmethod(formats.load_parquet)

    def read(self, path: Path, keys: ReadKeys, asked: Iterable[str] = ()) -> Table:
        """See :func:`read_table`."""
        if not path.is_file():
            problem = "is a folder, not a file" if path.exists() else "not found"
            raise MissingData(f"{path} {problem}.")
        dialect = _initial_dialect(keys, asked)
        with _without_garbage_collection(), unpacked(path, dialect) as file:
            table = self._as_own_class(self._read_file(path, file, dialect))
        sizes = ((len(table), "row"), (len(table.columns), "column"))
        size = ", ".join(f"{n:,} {word}{'' if n == 1 else 's'}" for n, word in sizes)
        log.info("%s: %s (%s).", path, size, dialect.describe())
        for name in keys.dates or ():
            table.find(name, dialect.key("dates"))
        return table

    def preview(self, path: Path, keys: ReadKeys) -> tuple[Table, int] | None:
        """The first rows of a long text or Parquet file, and about how many it has. Else None."""
        dialect = _initial_dialect(keys)
        with _without_garbage_collection(), unpacked(path, dialect) as file:
            if formats.is_parquet(path, peek(file)):
                if dialect.notes:  # it is packed, and its index is at the end
                    return None
                found = formats.preview_parquet(path, file, dialect)
                return found and (self._as_own_class(found[0]), found[1])
            head = file.read(PREVIEW_BYTES)
            if len(head) < PREVIEW_BYTES or b"\0" in head:
                return None
            if not (head := head[: head.rfind(b"\n") + 1]):
                return None
            file.seek(0)
            size, lines = count_lines(path, file)
            # Small enough to read whole.
            if size < 32 * PREVIEW_BYTES and lines < PREVIEW_BYTES // 4:
                return None
            table = self._as_own_class(self._read_file(path, io.BytesIO(head), dialect))
        return table, lines * len(table) // head.count(b"\n")

    def style_of(self, table: Table) -> dict[str, Any]:
        """What a run saves of how its table was read, for :meth:`read_like`."""
        style = {
            "reader": self.name,
            "missing": table.dialect.keys.missing,
            "unnamed_columns": None if table.has_header else len(table.columns),
        }
        mark = table.marks.settled() or table.dialect.usual_mark
        always = {"delimiter": table.dialect.delimiter, "decimal_mark": mark}
        return always | {key: value for key, value in style.items() if value is not None}

    def read_like(
        self, source: Any, names: Sequence[str], keys: ReadKeys, saved: Mapping[str, Any]
    ) -> Table:
        """Read a path, or rows in memory, in the style of the training table.

        ``names`` are the columns that are needed. ``saved`` has the style, and the ``target``.
        """
        if keys.missing is None and "missing" in saved:
            keys = replace(keys, missing=saved["missing"])
        if isinstance(source, Path):
            table = self.read(source, keys, names)
        else:
            table = self._as_own_class(formats.as_table(source, names, Dialect(keys)))
        if not table.has_header and "unnamed_columns" in saved:
            _renumber(table, saved["unnamed_columns"], saved["target"])
        inherit_decimal_mark(table, saved)
        return table

    def read_test_file(
        self, path: Path, train: Table, keys: ReadKeys, saved: Mapping[str, Any]
    ) -> Table:
        return self.read_like(path, list(train.columns), keys, saved)

    def remove_guards(self, table: Table) -> None:
        """Undo :func:`riskrun.files.as_cell`, in each column that it could have written."""
        columns = table.columns.data
        for name, column in columns.items():
            cells = column.text.values if isinstance(column, TextColumn) else ()
            if {cell[0] for cell in cells if needs_guard(cell)} == {"'"}:
                columns[name] = TextColumn(column.text.map(from_cell))
        if {name[0] for name in columns if needs_guard(name)} == {"'"}:
            table.columns = Columns({from_cell(name): x for name, x in columns.items()})

    def _as_own_class(self, table: Table) -> Table:
        if type(table) is self.table_class:
            return table
        return self.table_class(**{x.name: getattr(table, x.name) for x in fields(table)})

    def _read_file(self, path: Path, file: IO[bytes], dialect: Dialect) -> Table:
        head = peek(file)
        for magic, kind in _UNREADABLE.items():
            if head.startswith(magic):
                raise InputError(f"{path} is {kind}. Save or unpack it as CSV.")
        if formats.is_parquet(path, head):
            seekable = io.BytesIO(read_all(path, file)) if dialect.notes else file
            dialect.notes.append("Parquet")
            with formats.open_parquet(path, seekable) as opened:
                return self.load_parquet(path, opened, dialect)
        if formats.is_workbook(head):
            rows = formats.read_sheet(path, read_all(path, file), dialect)
            return self._find_in_typed_rows(path, rows, dialect)
        return self._read_text(path, as_utf8(path, read_all(path, file), dialect), dialect)

    def _read_text(self, path: Path, text: bytes, dialect: Dialect) -> Table:
        head = text[:_HEAD_BYTES].decode(errors="ignore")
        as_json = not formats.is_arff(head) and is_json(path, head)
        is_indented = as_json and not head.partition("\n")[0].rstrip().endswith(("}", "]"))
        if not is_indented:  # so each line is about one row
            count_lines(path, io.BytesIO(text))
        if formats.is_arff(head):
            return formats.read_arff(path, text.decode(), dialect)
        if not as_json:
            return self._read_delimited(path, text, dialect)
        found = read_json(path, text.decode(), dialect)
        return found if isinstance(found, Table) else self._find_in_typed_rows(path, found, dialect)

    def _find_in_typed_rows(self, path: Path, rows: list[Row], dialect: Dialect) -> Table:
        skipped = (range(a.line + 1, b.line) for a, b in pairwise(rows))
        empty = [Row(line, [""] * len(rows[-1].cells)) for lines in skipped for line in lines]
        return self.layout_class(path, RawRows(rows, empty=empty), dialect).table(typed=True)

    def _read_delimited(self, path: Path, text: bytes, dialect: Dialect) -> Table:
        named = delimited.named_delimiter(dialect)
        if hint := _EXCEL_HINT.match(text):
            named, text = named or hint[1].decode(), text[hint.end() :]

        def delimiter_of(lines: list[str]) -> str:
            return named or self.find_delimiter(lines, dialect)

        delimited.check_width(path, text, delimiter_of)
        dialect.delimiter = delimiter_of(delimited.sample_lines(text, dialect))
        text = with_doubled_quotes(text, dialect)
        text = self.tidy_spaces(text) if dialect.delimiter == " " else text
        scanner = delimited.Scanner(path, text, dialect)
        table = self.layout_class(path, scanner.read(), dialect).table(typed=False)
        assert table.lines is not None
        scanner.warn_of_empty_rows(table.lines)
        if b"'" in text and _GUARD.search(text):
            self.remove_guards(table)
        return table


#: The readers by their names. The migration of stored runs adds those that it needs.
READERS: dict[str | None, TableReader] = {None: TableReader()}


def inherit_decimal_mark(table: Table, saved: Mapping[str, Any]) -> None:
    """Let a file with the training table's delimiter default to its decimal mark too."""
    if table.dialect.delimiter == saved.get("delimiter"):
        table.dialect.usual_mark = saved["decimal_mark"]


def _initial_dialect(keys: ReadKeys, asked: Iterable[str] = ()) -> Dialect:
    """A new dialect, whose ``asked`` has every value of the keys that could be a column's name."""
    names = list(asked)
    for key in keys.declared():
        name = key.name.removeprefix(keys.prefix)
        if key.literal and name not in ("sheet", "delimiter", "encoding", "missing"):
            value = getattr(keys, name)
            items = value if isinstance(value, list) else [value]
            names += [item for item in items if isinstance(item, str)]
    return Dialect(keys, frozenset(map(name_key, names)))


def _renumber(table: Table, count: int, target: str) -> None:
    """Number the columns like the training table's ``count`` columns. The target may be absent."""
    names, found = [f"column_{number}" for number in range(1, count + 1)], len(table.columns)
    if found == count - 1 and target in names:
        names.remove(target)
    elif found != count:
        raise InputError(
            f"{table.path} has no header and {found} columns. It needs the training table's "
            f"{count} in their order, with or without the target."
        )
    table.columns = Columns(zip(names, table.columns.data.values(), strict=True))


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector, which would otherwise scan millions of new rows repeatedly."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
