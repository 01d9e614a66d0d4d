"""JSON and JSON Lines: a record for each row, or the layouts that pandas writes."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from riskrun.data.columns.cells import Stored, as_cell, clean, text_array
from riskrun.data.columns.table import Table
from riskrun.data.dialect import Dialect, name_key
from riskrun.data.limits import check_size
from riskrun.data.reading.formats.objects import DEPTH, is_records, leaves, rows_of
from riskrun.data.reading.rows import Row
from riskrun.errors import InputError, listing
from riskrun.progress import log

_SPACE = re.compile(r"[\s\x1e]*")
_START = re.compile(r'\s*(\{\s*["}]|\[\s*([{\["\]\d-]|true|false|null|NaN))')


class _Repeated(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and (twice := [k for k, value in pairs if found[k] != value]):
        raise _Repeated(twice[0])
    return found


def _constant(text: str) -> str:
    return "" if text == "NaN" else Stored(text)


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_float=Stored,
    parse_int=Stored,
    parse_constant=_constant,
    strict=False,
)


def is_json(path: Path, head: str) -> bool:
    named = {".json", ".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes))
    if named and head.lstrip()[:1] in ("{", "[", "/"):
        return True
    # A header such as [0,1],[1,2] starts as JSON does.
    return bool(_START.match(head)) and not re.match(r"\[[^\]\[{\n]*[\])] *[,;\t]", head)


def _values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line that it starts on."""
    at, line, counted = _SPACE.match(text).end(), 1, 0  # type: ignore[union-attr]
    while at < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = _DECODER.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}). Correct or "
                "remove it."
            ) from None
        except _Repeated as error:
            raise InputError(
                f"{path}, from line {line}: an object has the key {error} twice. Keep one."
            ) from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: this JSON is nested too deeply.") from None
        at = _SPACE.match(text, at).end()  # type: ignore[union-attr]
        yield line, value


def _check_length(path: Path, text: str) -> None:
    """Count rows and columns by how they start, which is far quicker than parsing."""
    if first := re.search(r'\[\s*(\{\s*"[^"]*"\s*:|\[)', text[:10_000]):
        if first[1] == "[" or text.lstrip()[:1] == "[":
            check_size(path, rows=text.count(first[1]) - 1)
    elif re.match(r'\s*(\{\s*"[^"]*"\s*:\s*)?\[', text):
        check_size(path, rows=text.count(",", 0, text.find("]")))
    if record := re.match(r"\s*\[?\s*(\{[^{}\[\]]*\})", text):
        check_size(path, columns=len(re.findall(r'"\s*:', record[1])))
    elif row := re.match(r'\s*(?:\[|\{\s*"columns"\s*:)\s*\[([^\[\]{}]*)\]', text):
        check_size(path, columns=re.sub(r'"[^"]*"', "", row[1]).count(",") + 1)
    elif column := re.match(r'\s*\{\s*"[^"]*("\s*:\s*(?:\[(?=\s*[-\d])|\{\s*"0"\s*:))', text):
        is_one_object = not re.search(r"[]}]\s*\n\{", text)
        check_size(path, columns=text.count(column[1]) if is_one_object else 0)


class _Fields:
    """The records' single values, gathered by column."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cells: dict[str, list[str]] = {}
        #: Each key's column, and the first column of each name without its case and spacing.
        self.names: dict[str, str] = {}
        self._alike: dict[str, str] = {}
        #: The columns that come from inner objects, and a row for each key that holds a list.
        self.nested: set[str] = set()
        self.lists: dict[str, int] = {}

    def _name(self, key: str, record: dict[str, Any]) -> str:
        """A key spelt anew continues its column, unless the record has both spellings."""
        name = " ".join(clean(key).split())
        earlier = self._alike.setdefault(name_key(name), name)
        if earlier == name or earlier in record:
            return name
        values = (other for other, value, _ in leaves(record) if not isinstance(value, list | dict))
        return name if earlier in map(self.names.get, values) else earlier

    def add(self, row: int, record: dict[str, Any]) -> None:
        for key, value, depth in leaves(record):
            if isinstance(value, list | dict):
                self.lists[key] = row
                continue
            if (name := self.names.get(key)) is None:
                name = self.names[key] = self._name(key, record)
                check_size(self.path, rows=row + 1, columns=len(self.names))
                self.nested |= {name} if depth else set()
            column = self.cells.setdefault(name, [])
            if len(column) > row:
                raise InputError(
                    f"{self.path}: row {row + 1} has the key {name!r} twice. Keep one."
                )
            column += [""] * (row - len(column))
            column.append(as_cell(value))


def _set_lists_aside(table: Table, fields: _Fields) -> None:
    for key, row in fields.lists.items():
        name = fields.names.get(key, key)
        if name in table.columns and any(table.columns[name]):
            log.warning("%s holds a list, which counts as missing.", table.where(row, name))
        else:
            table.columns.pop(name, None)
            table.unusable[key] = f"has lists in {key!r}, and a column needs single values."
    if table.unusable:
        table.dialect.form.append(f"without the lists {listing(table.unusable, 5)}")


def _set_nested_aside(table: Table, nested: set[str]) -> None:
    columns = table.columns
    # An object that is null in some rows is no column.
    for parent in {name.rsplit(".", k)[0] for name in nested for k in range(1, DEPTH + 1)}:
        if parent in columns and not any(columns[parent]):
            del columns[parent]
    if nested < set(columns):
        table.nested = {name: columns.pop(name) for name in list(columns) if name in nested}


def _of_records(path: Path, records: Iterable[tuple[int, Any]], dialect: Dialect) -> Table:
    fields, lines = _Fields(path), []
    for row, (line, record) in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(
                f"{path}: row {row + 1} is not an object as the others are. Remove it."
            )
        fields.add(row, record)
        lines.append(line)
    if not fields.cells:
        raise InputError(f"{path} has no rows with plain values.")
    columns = {n: text_array(c + [""] * (len(lines) - len(c))) for n, c in fields.cells.items()}
    table = Table(path, columns, np.array(lines) if any(lines) else None, dialect, typed=True)
    _set_lists_aside(table, fields)
    _set_nested_aside(table, fields.nested)
    if not (table.columns or table.nested):
        raise InputError(f"{path} has no rows with plain values.")
    return table


def read_json(path: Path, text: str, dialect: Dialect) -> Table | list[Row]:
    """A table, or the rows of a grid if the file holds lists without names."""
    _check_length(path, text)
    values = _values(path, text)
    first, second = next(values), next(values, None)
    dialect.form.append("JSON" if second is None else "JSON Lines")
    items: Iterable[tuple[int, Any]]
    if second is not None:
        items = chain([first, second], values)
        if is_records(first[1]):  # several lists, one after another
            parts = (part if isinstance(part, list) else [part] for _, part in items)
            items = ((0, item) for part in parts for item in part)
    elif isinstance(first[1], dict | list):
        whole = first[1] if isinstance(first[1], list) else rows_of(path, first[1], dialect)
        check_size(path, rows=len(whole))
        items = ((0, item) for item in whole)
    else:
        items = [first]
    items = iter(items)
    if (top := next(items, None)) is None:
        raise InputError(f"{path} has no rows.")
    if isinstance(top[1], dict):
        return _of_records(path, chain([top], items), dialect)
    return [_row(path, number, item) for number, (_, item) in enumerate(chain([top], items), 1)]


def _row(path: Path, number: int, item: Any) -> Row:
    cells = item if isinstance(item, list) else [item]
    if not cells or any(isinstance(cell, list | dict) for cell in cells):
        raise InputError(f"{path}: row {number} must be a list of single values, as the first is.")
    return Row(number, list(map(as_cell, cells)))
