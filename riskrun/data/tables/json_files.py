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

from riskrun.data.tables.cells import Columns, StoredNumber, as_cell, clean, text_array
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
        rows = whole if isinstance(whole, list) else _rows_in_object(path, whole, dialect)
        check_size(path, rows=len(rows))
        items = ((0, item) for item in rows)
    else:
        items = iter([first])
    if (top := next(items, None)) is None:
        raise InputError(f"{path} has no rows.")
    if isinstance(top[1], dict):
        return _table_of_records(path, chain([top], items), dialect)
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


def _as_object(pairs: list[tuple[str, Any]]) -> _Object:
    found = dict(pairs)
    if len(found) < len(pairs) and (twice := [k for k, value in pairs if found[k] != value]):
        raise KeyError(twice[0])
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
        except KeyError as error:
            raise InputError(
                f"{path}, from line {line}: an object has the key {error.args[0]} twice. Keep one."
            ) from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: this JSON is nested too deeply.") from None
        at = _SPACE.match(text, at).end()  # type: ignore[union-attr]
        yield line, value


def leaves(record: _Object, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any, int]]:
    """Each value that is not an object, with its name, such as ``doc.subject``, and its depth."""
    for key, value in record.items():
        if isinstance(value, dict) and depth < _DEPTH:
            yield from leaves(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value, depth


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _rows_in_object(path: Path, value: _Object, dialect: Dialect) -> list[Any]:
    """The records in an object, by the first layout that fits. If none does, it is a single row."""
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return _rows_by_split(path, value)

    if keys := [key for key, part in value.items() if _is_records(part)]:  # {"data": [{…}, …]}
        if len(keys) > 1 and dialect.keys.sheet not in keys:
            raise InputError(
                f"{path} has several lists of records. Set {dialect.key('sheet')} to one of: "
                f"{listing(keys)}."
            )
        key = dialect.keys.sheet if dialect.keys.sheet in keys else keys[0]
        dialect.notes.append(f"under {key!r}")
        return value[key]

    has_only_objects = bool(value) and all(isinstance(part, dict) for part in value.values())
    if has_only_objects and len(value) == 1:  # {"result": {…}} merely wraps any lists in it
        (inner,) = value.values()
        if any(isinstance(part, list) for part in inner.values()):
            return _rows_in_object(path, inner, dialect)
    if (rows := _rows_by_lists(path, value, dialect, not has_only_objects)) is not None:
        return rows
    if has_only_objects:
        return _rows_by_keys(value, dialect)

    # {"q1": 0.5, "q2": 1} is one column, if its keys are numbered or numerous.
    kinds = set(map(type, value.values()))
    are_numbered = len({re.sub(r"\d+", "0", key) for key in value}) == 1 < len(value)
    could_be_values = not dialect.asks_for_any(value) and len(kinds) <= 2 and dict not in kinds
    if could_be_values and (are_numbered or len(value) > 20):
        dialect.notes.append("a key for each row")
        return [{_INDEX: key, "value": part} for key, part in value.items()]
    return [value]


def _rows_by_split(path: Path, value: _Object) -> list[_Object]:
    """``{"columns": [...], "data": [[...], ...]}``"""
    names = [as_cell(name) for name in value["columns"]]
    if not all(isinstance(row, list) and len(row) == len(names) for row in value["data"]):
        raise InputError(f"{path}: each row of data needs a value for each of its columns.")
    rows = [dict(zip(names, row, strict=True)) for row in value["data"]]
    index, positions = value.get("index"), [str(k) for k in range(len(rows))]
    if isinstance(index, list) and len(index) == len(rows) and index != positions:
        return [{_INDEX: key} | row for key, row in zip(index, rows, strict=True)]
    return rows


def _rows_by_lists(
    path: Path, value: _Object, dialect: Dialect, skips_singles: bool
) -> list[_Object] | None:
    """``{"x": [...], "y": [...]}``. Single values beside the lists may describe the table."""
    parts = {key: part for key, part, _ in leaves(value)}
    columns = {key: part for key, part in parts.items() if isinstance(part, list)}
    if singles := [key for key in parts if key not in columns]:
        columns = {key: part for key, part in columns.items() if len(part) > 1}
        if not (columns and skips_singles) or dialect.asks_for_any(singles):
            return None
        dialect.notes.append(f"without the single values {listing(singles, 5)}")
    if len(set(map(len, columns.values()))) > 1:
        found = listing(f"{name} ({len(part)})" for name, part in columns.items())
        raise InputError(f"{path} has columns of different lengths: {found}.")
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows] if columns else None


def _rows_by_keys(value: _Object, dialect: Dialect) -> list[_Object]:
    """An object of objects, whose rows may be the outer or the inner keys.

    The rows are the keys that the user did not name, or else the numbered ones, or else the more
    numerous ones.
    """

    def signs_of_rows(keys: list[str]) -> tuple[bool, bool, int]:
        return not dialect.asks_for_any(keys), all(map(str.isdecimal, keys)), len(keys)

    inner = list(dict.fromkeys(key for part in value.values() for key in part))
    if signs_of_rows(list(value)) > signs_of_rows(inner):
        dialect.notes.append("a key for each row")
        return [{_INDEX: key, **part} for key, part in value.items()]
    dialect.notes.append("a key for each column")
    return [{_INDEX: k} | {name: part.get(k) for name, part in value.items()} for k in inner]


def _table_of_records(path: Path, records: Iterable[tuple[int, Any]], dialect: Dialect) -> Table:
    """Gather the single values of ``records``, each of which comes with its line, into columns."""
    cells: dict[str, list[str]] = {}
    names: dict[str, str] = {}  # each key's column
    lists: dict[str, int] = {}  # for each key that holds a list, a row in which it does
    lines, nested, first_alike = [], set(), dict[str, str]()

    def column_for(key: str, record: _Object) -> str:
        """A new spelling of a key joins the existing column, unless the record has both."""
        name = tidy_name(clean(key))
        earlier = first_alike.setdefault(name_key(name), name)
        keys = (other for other, value, _ in leaves(record) if not isinstance(value, list | dict))
        is_own = earlier == name or earlier in record or earlier in map(names.get, keys)
        return name if is_own else earlier

    for row, (line, record) in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(f"{path}: row {row + 1} is not an object like the others. Remove it.")
        lines.append(line)
        for key, value, depth in leaves(record):
            if isinstance(value, list | dict):
                lists[key] = row
                continue
            if (name := names.get(key)) is None:
                name = names[key] = column_for(key, record)
                check_size(path, rows=row + 1, columns=len(names))
                nested |= {name} if depth else set()
            if len(column := cells.setdefault(name, [])) > row:
                raise InputError(f"{path}: row {row + 1} has the key {name!r} twice. Keep one.")
            column += [""] * (row - len(column))
            column.append(as_cell(value))

    columns = Columns({n: text_array(c + [""] * (len(lines) - len(c))) for n, c in cells.items()})
    table = Table(path, columns, np.array(lines) if any(lines) else None, dialect, typed=True)
    _set_aside(table, lists, names, nested)
    if not (table.columns or table.nested):
        raise InputError(f"{path} has no rows with plain values.")
    return table


def _set_aside(table: Table, lists: dict[str, int], names: dict[str, str], inner: set[str]) -> None:
    """Take the keys that hold ``lists``, and the ``inner`` fields, out of the table's columns."""
    columns = table.columns
    for key, row in lists.items():
        if (name := names.get(key, key)) in columns and any(columns[name]):
            log.warning("%s holds a list, which counts as missing.", table.where(row, name))
        else:
            columns.pop(name, None)
            table.unusable[key] = f"has lists in {key!r}, and a column needs single values."
    if table.unusable:
        table.dialect.notes.append(f"without the lists {listing(table.unusable, 5)}")
    # An object that is null in some rows is not a column.
    for parent in {name.rsplit(".", k)[0] for name in inner for k in range(1, _DEPTH + 1)}:
        if parent in columns and not any(columns[parent]):
            del columns[parent]
    if inner < set(columns):
        table.nested = {name: columns.pop(name) for name in list(columns) if name in inner}
