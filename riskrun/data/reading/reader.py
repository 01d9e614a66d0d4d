"""The one table reader, for training, prediction and assessment."""

import gc
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO

import numpy as np

from riskrun.data.columns.table import Table
from riskrun.data.dialect import Dialect, name_key
from riskrun.data.reading import delimited
from riskrun.data.reading.formats.arff import is_arff, read_arff
from riskrun.data.reading.formats.packing import CHUNK, peek, read_all, unpacked
from riskrun.data.reading.formats.parquet import first_rows, is_parquet, read_parquet
from riskrun.data.reading.formats.records import is_json, read_json
from riskrun.data.reading.formats.workbook import read_sheet
from riskrun.data.reading.grid import Grid, find_grid
from riskrun.data.rules import CURRENT, Rules
from riskrun.errors import InputError, MissingData, listing
from riskrun.keys.data import Decimal, ReadKeys
from riskrun.progress import log

__all__ = ["SUFFIXES", "Table", "name_key", "preview", "read_table"]

#: The usual endings of the files that are read. The content decides how, and not the name.
SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".json", ".jsonl", ".ndjson", ".arff"),
    *(".parquet", ".pq", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".gz", ".bz2", ".xz", ".zip"),
)

#: How much of a long file is looked at first.
PREVIEW_BYTES = 2 * 2**20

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


def _of_grid(path: Path, grid: Grid, dialect: Dialect, typed: bool = False) -> Table:
    header, rows = grid
    cells = np.array([row.cells for row in rows], dtype=object)
    used = [k for k in range(cells.shape[1]) if (header and header[k]) or any(cells[:, k])]
    if not used:
        raise InputError(f"{path} is empty.")
    if header is None:  # an empty column keeps its number, so that the others do too
        used = list(range(used[-1] + 1)) if dialect.rules.weighs_rows else used
        names = [f"column_{number}" for number in range(1, len(used) + 1)]
    else:
        names = [" ".join(header[k].split()) for k in used]
        taken = set(names)
        spare = (name for n in count() if (name := f"Unnamed: {n}") not in taken)
        names = [name or next(spare) for name in names]
    table = Table(path, {}, np.array([row.line for row in rows]), dialect, typed=typed)
    times, seen = Counter(names), Counter[str]()
    for name, k in zip(names, used, strict=True):
        seen[name] += 1
        unique = name if seen[name] == 1 else f"{name} ({seen[name]})"
        table.columns[unique] = cells[:, k]
        if times[name] > 1:
            table.unusable[unique] = f"has more than one column named {name}. Rename or drop them."
    if twice := [name for name in times if times[name] > 1]:
        problem = f"{path} has more than one column named {listing(twice)}."
        if not dialect.asked:  # so all of them would be used
            raise InputError(
                f"{problem} Give each column a name of its own, or set "
                f"{dialect.key('header')}=false if that row is data."
            )
        log.warning("%s", problem)
    return table


def _read_text(path: Path, file: IO[bytes], dialect: Dialect) -> Table:
    raw = peek(file, CHUNK)
    encoding = delimited.find_encoding(raw, dialect)
    head = raw.decode(encoding, errors="replace").lstrip("\ufeff")
    if not ((as_json := is_json(path, head)) or is_arff(head)):
        delimited.check_width(path, head, dialect)
    ends = tuple(end.encode(encoding).removeprefix("".encode(encoding)) for end in "\n\r")
    is_indented = as_json and not head.partition("\n")[0].rstrip().endswith(("}", "]"))
    text = delimited.decode(path, read_all(path, file, () if is_indented else ends), dialect)
    if is_arff(text):
        return read_arff(path, text, dialect)
    if is_json(path, text[:CHUNK]):
        found = read_json(path, text, dialect)
        if isinstance(found, Table):
            return found
        return _of_grid(path, find_grid(path, found, dialect), dialect, typed=True)
    grid = find_grid(path, delimited.read_rows(path, text, dialect), dialect)
    delimited.report_hollow_rows(path, text, dialect, grid.rows)
    return _of_grid(path, grid, dialect)


def _read(path: Path, file: IO[bytes], dialect: Dialect) -> Table:
    head = peek(file)
    for magic, kind in _NO_TABLE.items():
        if head.startswith(magic):
            raise InputError(f"{path} is {kind}. Save or unpack it as CSV.")
    if is_parquet(path, head):
        whole = io.BytesIO(read_all(path, file)) if dialect.form else file
        return read_parquet(path, whole, dialect)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        rows = read_sheet(path, bytes(read_all(path, file)), dialect)
        return _of_grid(path, find_grid(path, rows, dialect), dialect, typed=True)
    return _read_text(path, file, dialect)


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
            return None if dialect.form else first_rows(path, file, dialect)
        head = file.read(PREVIEW_BYTES)
        if len(head) < PREVIEW_BYTES or b"\0" in head:
            return None
        if not (head := head[: head.rfind(b"\n") + 1]):
            return None
        file.seek(0)
        whole = read_all(path, file, (b"\n",))
        size, lines = len(whole), whole.count(b"\n")
        del whole
        if size < 8 * PREVIEW_BYTES:
            return None
        table = _read(path, io.BytesIO(head), dialect)
    return table, lines * len(table) // head.count(b"\n")
