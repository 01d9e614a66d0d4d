"""JSON and JSON Lines: a record for each row, lists of values, or any layout that pandas writes.

The ``json`` module parses, and numbers keep their text. ``pd.read_json`` would have to be told the
layout, and would lose both the digits of a long id and the line of a mistake.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from riskrun.data.tables.cells import StoredNumber, as_cell, clean, text_array
from riskrun.data.tables.dialect import Dialect, name_key, tidy_name
from riskrun.data.tables.rows import Row
from riskrun.data.tables.table import Table
from riskrun.data.tables.unpacking import check_size
from riskrun.errors import InputError, listing
from riskrun.progress import log

_Object = dict[str, Any]

#: How deep the fields of nested objects are followed.
_DEPTH = 4
#: The name of the column that holds the rows' keys, as pandas calls it in a CSV file.
_INDEX = "Unnamed: 0"
_SPACE = re.compile(r"[\s\x1e]*")
_START = re.compile(r'\s*(\{\s*["}]|\[\s*([{\["\]\d-]|true|false|null|NaN))')


def is_json(path: Path, head: str) -> bool:
    is_named = {".json", ".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes))
    if is_named and head.lstrip()[:1] in ("{", "[", "/"):
        return True
    # A CSV header such as [0,1],[1,2] starts as JSON does.
    return bool(_START.match(head)) and not re.match(r"\[[^\]\[{\n]*[\])] *[,;\t]", head)


def read_json(path: Path, text: str, dialect: Dialect) -> Table | list[Row]:
    """A table if the file names its columns. Otherwise its rows, of which one may be a header."""
    _check_size_unparsed(path, text)
    values = _top_level_values(path, text)
    first, second = next(values), next(values, None)
    dialect.notes.append("JSON" if second is None else "JSON Lines")
    items: Iterator[tuple[int, Any]]  # each with its line, or with 0 if that is not known
    if second is not None:
        items = chain([first, second], values)
        if _is_records(first[1]):  # several lists, one after another
            parts = (part if isinstance(part, list) else [part] for _, part in items)
            items = ((0, item) for part in parts for item in part)
    elif isinstance(whole := first[1], dict | list):
        rows = whole if isinstance(whole, list) else _Layouts(path, dialect).rows(whole)
        check_size(path, rows=len(rows))
        items = ((0, item) for item in rows)
    else:
        items = iter([first])
    if (top := next(items, None)) is None:
        raise InputError(f"{path} has no rows.")
    if isinstance(top[1], dict):
        return _Records(path).table(chain([top], items), dialect)
    return [_as_row(path, number, item) for number, (_, item) in enumerate(chain([top], items), 1)]


def _as_row(path: Path, number: int, item: Any) -> Row:
    cells = item if isinstance(item, list) else [item]
    if not cells or any(isinstance(cell, list | dict) for cell in cells):
        raise InputError(f"{path}: row {number} must be a list of single values, as the first is.")
    return Row(number, list(map(as_cell, cells)))


def _check_size_unparsed(path: Path, text: str) -> None:
    """Check the size limits by counting the starts of rows and columns, without parsing them."""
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


class _RepeatedKey(ValueError):
    pass


def _as_object(pairs: list[tuple[str, Any]]) -> _Object:
    found = dict(pairs)
    if len(found) < len(pairs) and (twice := [k for k, value in pairs if found[k] != value]):
        raise _RepeatedKey(twice[0])
    return found


_DECODER = json.JSONDecoder(
    object_pairs_hook=_as_object,
    parse_float=StoredNumber,
    parse_int=StoredNumber,
    parse_constant=lambda text: "" if text == "NaN" else StoredNumber(text),
    strict=False,
)


def _top_level_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each value, with the line that it starts on."""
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
        except _RepeatedKey as error:
            raise InputError(
                f"{path}, from line {line}: an object has the key {error} twice. Keep one."
            ) from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: this JSON is nested too deeply.") from None
        at = _SPACE.match(text, at).end()  # type: ignore[union-attr]
        yield line, value


def _leaves(record: _Object, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any, int]]:
    """Each value that is not an object, with its name, such as ``doc.subject``, and its depth."""
    for key, value in record.items():
        if isinstance(value, dict) and depth < _DEPTH:
            yield from _leaves(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value, depth


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _holds_only_objects(value: _Object) -> bool:
    return bool(value) and all(isinstance(part, dict) for part in value.values())


class _Layouts:
    """The ways in which one object can hold a table. Each gives records, or else None."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path, self.dialect = path, dialect

    def rows(self, value: _Object) -> list[Any]:
        """The records by the first layout that fits. If none does, the object is a single row."""
        layouts = (
            self._split,
            self._records_under_a_key,
            self._wrapped,
            self._list_for_each_column,
            self._value_for_each_row,
            self._objects_in_an_object,
        )
        return next((rows for layout in layouts if (rows := layout(value)) is not None), [value])

    def _split(self, value: _Object) -> list[Any] | None:
        """``{"columns": [...], "data": [[...], ...]}``"""
        if not (isinstance(value.get("columns"), list) and isinstance(value.get("data"), list)):
            return None
        names = [as_cell(name) for name in value["columns"]]
        if not all(isinstance(row, list) and len(row) == len(names) for row in value["data"]):
            raise InputError(
                f"{self.path}: each row of data needs a value for each of its columns."
            )
        rows = [dict(zip(names, row, strict=True)) for row in value["data"]]
        index, positions = value.get("index"), [str(k) for k in range(len(rows))]
        if isinstance(index, list) and len(index) == len(rows) and index != positions:
            return [{_INDEX: key} | row for key, row in zip(index, rows, strict=True)]
        return rows

    def _records_under_a_key(self, value: _Object) -> list[Any] | None:
        """``{"data": [{...}, ...]}``"""
        if not (keys := [key for key, part in value.items() if _is_records(part)]):
            return None
        named = self.dialect.keys.sheet
        if len(keys) > 1 and named not in keys:
            raise InputError(
                f"{self.path} has several lists of records. Set {self.dialect.key('sheet')} to "
                f"one of: {listing(keys)}."
            )
        key = named if named in keys else keys[0]
        self.dialect.notes.append(f"under {key!r}")
        return value[key]

    def _wrapped(self, value: _Object) -> list[Any] | None:
        """``{"result": {...}}``, with a list inside."""
        if len(value) != 1 or not _holds_only_objects(value):
            return None
        (inner,) = value.values()
        return self.rows(inner) if any(isinstance(x, list) for x in inner.values()) else None

    def _list_for_each_column(self, value: _Object) -> list[Any] | None:
        """``{"x": [...], "y": [...]}``. Single values beside the lists describe the table."""
        parts = {key: part for key, part, _ in _leaves(value)}
        columns = {key: part for key, part in parts.items() if isinstance(part, list)}
        if singles := [key for key in parts if key not in columns]:
            columns = {key: part for key, part in columns.items() if len(part) > 1}
            if not columns or _holds_only_objects(value) or self.dialect.asks_for_any(singles):
                return None
            self.dialect.notes.append(f"without the single values {listing(singles, 5)}")
        if not columns:
            return None
        if len(set(map(len, columns.values()))) > 1:
            found = listing(f"{name} ({len(part)})" for name, part in columns.items())
            raise InputError(f"{self.path} has columns of different lengths: {found}.")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _value_for_each_row(self, value: _Object) -> list[Any] | None:
        """``{"q1": 0.5, "q2": 1}``: read as one column if the keys are numbered or numerous."""
        kinds = set(map(type, value.values()))
        if self.dialect.asks_for_any(value) or len(kinds) > 2 or dict in kinds:
            return None
        are_numbered = len({re.sub(r"\d+", "0", key) for key in value}) == 1 < len(value)
        if not (are_numbered or len(value) > 20):
            return None
        self.dialect.notes.append("a key for each row")
        return [{_INDEX: key, "value": part} for key, part in value.items()]

    def _objects_in_an_object(self, value: _Object) -> list[Any] | None:
        """An object of objects, whose rows may be the outer or the inner keys.

        The rows are the keys that the user did not name, or else the numbered ones, or else the
        more numerous ones.
        """
        if not _holds_only_objects(value):
            return None

        def signs_of_rows(keys: list[str]) -> tuple[bool, bool, int]:
            return not self.dialect.asks_for_any(keys), all(map(str.isdecimal, keys)), len(keys)

        inner = list(dict.fromkeys(key for part in value.values() for key in part))
        if signs_of_rows(list(value)) > signs_of_rows(inner):
            self.dialect.notes.append("a key for each row")
            return [{_INDEX: key, **part} for key, part in value.items()]
        self.dialect.notes.append("a key for each column")
        return [{_INDEX: k} | {name: part.get(k) for name, part in value.items()} for k in inner]


class _Records:
    """Gathers the single values of records into columns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cells: dict[str, list[str]] = {}
        #: Each key's column, and the first column with each :func:`name_key`.
        self.names: dict[str, str] = {}
        self.first_alike: dict[str, str] = {}
        #: The columns that come from inner objects.
        self.nested: set[str] = set()
        #: For each key that holds a list, a row in which it does.
        self.lists: dict[str, int] = {}

    def table(self, records: Iterable[tuple[int, Any]], dialect: Dialect) -> Table:
        """The table of ``records``, which are pairs of a line number and a record."""
        path, lines = self.path, []
        for row, (line, record) in enumerate(records):
            if not isinstance(record, dict):
                raise InputError(
                    f"{path}: row {row + 1} is not an object as the others are. Remove it."
                )
            self._add(row, record)
            lines.append(line)
        columns = {n: text_array(c + [""] * (len(lines) - len(c))) for n, c in self.cells.items()}
        table = Table(path, columns, np.array(lines) if any(lines) else None, dialect, typed=True)
        self._set_lists_aside(table)
        self._set_nested_aside(table)
        if not (table.columns or table.nested):
            raise InputError(f"{path} has no rows with plain values.")
        return table

    def _add(self, row: int, record: _Object) -> None:
        for key, value, depth in _leaves(record):
            if isinstance(value, list | dict):
                self.lists[key] = row
                continue
            if (name := self.names.get(key)) is None:
                name = self.names[key] = self._column_for(key, record)
                check_size(self.path, rows=row + 1, columns=len(self.names))
                self.nested |= {name} if depth else set()
            column = self.cells.setdefault(name, [])
            if len(column) > row:
                raise InputError(
                    f"{self.path}: row {row + 1} has the key {name!r} twice. Keep one."
                )
            column += [""] * (row - len(column))
            column.append(as_cell(value))

    def _column_for(self, key: str, record: _Object) -> str:
        """The column for ``key``.

        A new spelling of a key joins the existing column, unless the record has both spellings.
        """
        name = tidy_name(clean(key))
        earlier = self.first_alike.setdefault(name_key(name), name)
        if earlier == name or earlier in record:
            return name
        keys = (other for other, value, _ in _leaves(record) if not isinstance(value, list | dict))
        return name if earlier in map(self.names.get, keys) else earlier

    def _set_lists_aside(self, table: Table) -> None:
        for key, row in self.lists.items():
            name = self.names.get(key, key)
            if name in table.columns and any(table.columns[name]):
                log.warning("%s holds a list, which counts as missing.", table.where(row, name))
            else:
                table.columns.pop(name, None)
                table.unusable[key] = f"has lists in {key!r}, and a column needs single values."
        if table.unusable:
            table.dialect.notes.append(f"without the lists {listing(table.unusable, 5)}")

    def _set_nested_aside(self, table: Table) -> None:
        columns, nested = table.columns, self.nested
        # An object that is null in some rows is not a column.
        for parent in {name.rsplit(".", k)[0] for name in nested for k in range(1, _DEPTH + 1)}:
            if parent in columns and not any(columns[parent]):
                del columns[parent]
        if nested < set(columns):
            table.nested = {name: columns.pop(name) for name in list(columns) if name in nested}
