"""The one table reader, for training, prediction and assessment."""

import gc
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from riskrun.data import format1
from riskrun.data.columns.table import Table
from riskrun.data.dialect import Dialect, name_key
from riskrun.data.reading import delimited
from riskrun.data.reading.delimiters import sample_lines, told_delimiter
from riskrun.data.reading.formats.arff import is_arff, read_arff
from riskrun.data.reading.formats.packing import count_lines, peek, read_all, unpacked
from riskrun.data.reading.formats.parquet import is_parquet
from riskrun.data.reading.formats.records import is_json, read_json
from riskrun.data.reading.formats.workbook import read_sheet
from riskrun.data.reading.grid import find_table
from riskrun.data.reading.rows import Body, Row
from riskrun.data.reading.steps import Steps
from riskrun.data.reading.text import plain_text
from riskrun.data.rules import CURRENT, Rules
from riskrun.errors import InputError, MissingData
from riskrun.keys.data import Decimal, ReadKeys
from riskrun.progress import log

__all__ = ["SUFFIXES", "Table", "name_key", "preview", "read_table"]

#: The usual endings of the files that are read. The content decides how, and not the name.
SUFFIXES = tuple(
    ".csv .tsv .tab .txt .dat .data .json .jsonl .ndjson .arff .parquet .pq "  # noqa: SIM905
    ".xlsx .xlsm .xlsb .xls .ods .gz .bz2 .xz .zip".split()
)

#: How much of a long file is looked at first.
PREVIEW_BYTES = 2 * 2**20
#: How much of a text tells its format.
_TELLING_BYTES = 2**20
#: Excel's way to name the delimiter.
_EXCEL_HINT = re.compile(rb'"?sep=(.[\x80-\xbf]*)"?.*')

_NO_TABLE = {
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


@contextmanager
def _without_collection() -> Iterator[None]:
    """Millions of new rows would make the garbage collector walk through them again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _names_in(keys: ReadKeys) -> Iterator[str]:
    """What the keys, of whatever command, say that could be a column's name."""
    for key in keys.declared():
        name = key.name.removeprefix(keys.prefix)
        if key.literal and name not in ("sheet", "delimiter", "encoding", "missing"):
            value = getattr(keys, name)
            items = value if isinstance(value, list) else [value]
            yield from (item for item in items if isinstance(item, str))


def _steps(dialect: Dialect) -> Steps:
    return Steps() if dialect.rules.since_2 else format1.Steps1()


def _of_rows(path: Path, rows: list[Row], dialect: Dialect) -> Table:
    """The table among a sheet's rows, or those of JSON's lists."""
    return find_table(path, Body(rows), dialect, _steps(dialect).layout, typed=True)


def _read_delimited(path: Path, text: bytes, dialect: Dialect) -> Table:
    steps, told = _steps(dialect), told_delimiter(dialect)
    if hint := _EXCEL_HINT.match(text):
        told, text = told or hint[1].decode(), text[hint.end() :]
    delimited.check_width(path, text, lambda lines: told or steps.find_delimiter(lines, dialect))
    delimiter = told or steps.find_delimiter(sample_lines(text, dialect), dialect)
    body = delimited.read_rows(path, steps.tidy(text, delimiter), delimiter, dialect)
    table = find_table(path, body, dialect, steps.layout, typed=False)
    assert table.lines is not None
    delimited.report_hollow_rows(path, body, dialect, table.lines)
    return table


def _read_text(path: Path, file: IO[bytes], dialect: Dialect) -> Table:
    text = plain_text(path, read_all(path, file), dialect)
    head = text[:_TELLING_BYTES].decode(errors="ignore")
    as_json = not is_arff(head) and is_json(path, head)
    is_indented = as_json and not head.partition("\n")[0].rstrip().endswith(("}", "]"))
    if not is_indented:
        count_lines(path, io.BytesIO(text))
    if is_arff(head):
        return read_arff(path, text.decode(), dialect)
    if as_json:
        found = read_json(path, text.decode(), dialect)
        return found if isinstance(found, Table) else _of_rows(path, found, dialect)
    return _read_delimited(path, text, dialect)


def _read_format(path: Path, file: IO[bytes], dialect: Dialect) -> Table:
    head = peek(file)
    for magic, kind in _NO_TABLE.items():
        if head.startswith(magic):
            raise InputError(f"{path} is {kind}. Save or unpack it as CSV.")
    if is_parquet(path, head):
        whole = io.BytesIO(read_all(path, file)) if dialect.form else file
        return _steps(dialect).read_parquet(path, whole, dialect)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _of_rows(path, read_sheet(path, read_all(path, file), dialect), dialect)
    return _read_text(path, file, dialect)


def _read(path: Path, file: IO[bytes], dialect: Dialect) -> Table:
    return format1.by_its_rules(_read_format(path, file, dialect))


def read_table(
    path: Path,
    keys: ReadKeys | Decimal = "auto",
    *,
    rules: Rules = CURRENT,
    asked: Iterable[str] = (),
) -> Table:
    """Read a table, and say what was decided about it. ``keys`` overrule those decisions.

    ``asked`` names columns that the caller will look for, besides those in ``keys``.
    """
    keys = keys if isinstance(keys, ReadKeys) else ReadKeys(decimal=keys)
    if not path.is_file():
        raise MissingData(f"{path} {'is a folder, not a file' if path.exists() else 'not found'}.")
    dialect = Dialect(keys, rules, frozenset(map(name_key, [*asked, *_names_in(keys)])))
    with _without_collection(), unpacked(path, dialect) as file:
        table = _read(path, file, dialect)
    about = dialect.describe()
    sizes = ((len(table), "row"), (len(table.columns), "column"))
    size = ", ".join(f"{n:,} {word}{'' if n == 1 else 's'}" for n, word in sizes)
    log.info("%s: %s (%s).", path, size, about)
    for name in keys.dates or ():
        table.find(name, dialect.key("dates"))
    return table


def preview(path: Path, keys: ReadKeys, rules: Rules) -> tuple[Table, int] | None:
    """The first rows of a long text or Parquet file, and about how many it has."""
    dialect = Dialect(keys, rules, frozenset(map(name_key, _names_in(keys))))
    with _without_collection(), unpacked(path, dialect) as file:
        if is_parquet(path, peek(file)):
            return None if dialect.form else _steps(dialect).preview_parquet(path, file, dialect)
        head = file.read(PREVIEW_BYTES)
        if len(head) < PREVIEW_BYTES or b"\0" in head:
            return None
        if not (head := head[: head.rfind(b"\n") + 1]):
            return None
        file.seek(0)
        size, lines = count_lines(path, file)
        if size < 32 * PREVIEW_BYTES and lines < PREVIEW_BYTES // 4:  # it is soon read whole
            return None
        table = _read(path, io.BytesIO(head), dialect)
    return table, lines * len(table) // head.count(b"\n")


class Reader:
    name: str | None = None
    rules = CURRENT

    def read(self, path: Path, keys: ReadKeys) -> Table:
        return read_table(path, keys, rules=self.rules)


READERS: dict[str | None, Reader] = {None: Reader()}
