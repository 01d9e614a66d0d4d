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
from riskrun.data.reading.delimited import Row
from riskrun.errors import InputError, listing
from riskrun.progress import log

_SPACE = re.compile(r"[\s\x1e]*")
_START = re.compile(r'\s*(\{\s*["}]|\[\s*([{\["\]\d-]|true|false|null|NaN))')
#: How deep the fields of nested objects are followed.
_DEPTH = 4
#: The name of the column that holds the rows' keys, as pandas calls it in a CSV file.
_INDEX = "Unnamed: 0"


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


def _leaves(
    record: dict[str, Any], prefix: str = "", depth: int = 0
) -> Iterator[tuple[str, Any, int]]:
    for key, value in record.items():
        if isinstance(value, dict) and depth < _DEPTH:
            yield from _leaves(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value, depth


def _of_records(path: Path, records: Iterable[tuple[int, Any]], dialect: Dialect) -> Table:
    cells: dict[str, list[str]] = {}
    names: dict[str, str] = {}
    alike: dict[str, str] = {}
    nested, lists, lines = set(), {}, []
    for row, (line, record) in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(
                f"{path}: row {row + 1} is not an object as the others are. Remove it."
            )
        for key, value, depth in _leaves(record):
            if isinstance(value, list | dict):
                lists[key] = row
                continue
            if (name := names.get(key)) is None:  # a key spelt anew continues its column
                name = " ".join(clean(key).split())
                earlier = alike.setdefault(name_key(name), name)
                name = names[key] = name if earlier in record else earlier
                check_size(path, rows=row + 1, columns=len(names))
                nested |= {name} if depth else set()
            column = cells.setdefault(name, [])
            if len(column) > row:
                raise InputError(f"{path}: row {row + 1} has the key {name!r} twice. Keep one.")
            column += [""] * (row - len(column))
            column.append(as_cell(value))
        lines.append(line)
    if not cells:
        raise InputError(f"{path} has no rows with plain values.")
    columns = {n: text_array(c + [""] * (len(lines) - len(c))) for n, c in cells.items()}
    table = Table(path, columns, np.array(lines) if any(lines) else None, dialect, typed=True)
    for key in lists:
        if key in names and any(columns[names[key]]):
            log.warning(
                "%s holds a list, which counts as missing.", table.where(lists[key], names[key])
            )
        else:
            columns.pop(names.get(key, key), None)
            table.unusable[key] = f"has lists in {key!r}, and a column needs single values."
    # An object that is null in some rows is no column.
    for parent in {name.rsplit(".", k)[0] for name in nested for k in range(1, _DEPTH + 1)}:
        if parent in columns and not any(columns[parent]):
            del columns[parent]
    if nested < set(columns):
        table.nested = {name: columns.pop(name) for name in list(columns) if name in nested}
    if table.unusable:
        dialect.form.append(f"without the lists {listing(table.unusable, 5)}")
    return table


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _counted(count: int) -> list[str]:
    return [str(k) for k in range(count)]


def _lists_in(value: dict[str, Any], nests: bool, dialect: Dialect) -> dict[str, list[Any]]:
    """An object's lists, if they are its columns. Single values beside them describe the table."""
    leaves = {key: part for key, part, _ in _leaves(value)}
    lists = {key: part for key, part in leaves.items() if isinstance(part, list)}
    if not (others := [key for key in leaves if key not in lists]):
        return lists
    lists = {key: part for key, part in lists.items() if len(part) > 1}
    if not lists or nests or dialect.asked & set(map(name_key, others)):
        return {}
    dialect.form.append(f"without the single values {listing(others, 5)}")
    return lists


def _is_series(value: dict[str, Any], dialect: Dialect) -> bool:
    """Whether an object of single values is one column under its rows' keys, and not one row."""
    if dialect.asked & set(map(name_key, value)) or len(set(map(type, value.values()))) > 2:
        return False
    numbered = len({re.sub(r"\d+", "0", key) for key in value}) == 1 < len(value)
    return (numbered or len(value) > 20) and not any(isinstance(x, dict) for x in value.values())


def _unwrapped(path: Path, value: dict[str, Any], dialect: Dialect) -> list[Any]:
    """The rows of a file that is one object."""
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        names = [as_cell(name) for name in value["columns"]]
        if not all(isinstance(row, list) and len(row) == len(names) for row in value["data"]):
            raise InputError(f"{path}: each row of data needs a value for each of its columns.")
        rows = [dict(zip(names, row, strict=True)) for row in value["data"]]
        index = value.get("index")
        if isinstance(index, list) and len(index) == len(rows) and index != _counted(len(rows)):
            return [{_INDEX: key} | row for key, row in zip(index, rows, strict=True)]
        return rows
    if tables := [key for key, part in value.items() if _is_records(part)]:
        told = dialect.keys.sheet
        if len(tables) > 1 and told not in tables:
            raise InputError(
                f"{path} has several lists of records. Set {dialect.key('sheet')} to one of: "
                f"{listing(tables)}."
            )
        dialect.form.append(f"under {(key := told if told in tables else tables[0])!r}")
        return value[key]
    parts = list(value.values())
    nests = bool(parts) and all(isinstance(part, dict) for part in parts)
    if nests and len(parts) == 1 and any(isinstance(inner, list) for inner in parts[0].values()):
        return _unwrapped(path, parts[0], dialect)
    if columns := _lists_in(value, nests, dialect):
        if len(set(map(len, columns.values()))) > 1:
            found = listing(f"{name} ({len(part)})" for name, part in columns.items())
            raise InputError(f"{path} has columns of different lengths: {found}.")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if _is_series(value, dialect):
        dialect.form.append("a key for each row")
        return [{_INDEX: key, "value": part} for key, part in value.items()]
    if not nests:
        return [value]
    inner = list(dict.fromkeys(key for part in parts for key in part))
    if _outer_are_rows(list(value), inner, dialect):
        dialect.form.append("a key for each row")
        return [{_INDEX: key, **part} for key, part in value.items()]
    dialect.form.append("a key for each column")
    return [{_INDEX: k} | {name: part.get(k) for name, part in value.items()} for k in inner]


def _outer_are_rows(outer: list[str], inner: list[str], dialect: Dialect) -> bool:
    """Of an object of objects, the rows are what is not asked for, or numbered, or more."""

    def signs(keys: list[str]) -> tuple[bool, bool, int]:
        asked = dialect.asked & set(map(name_key, keys))
        return not asked, all(key.isdecimal() for key in keys), len(keys)

    return signs(outer) > signs(inner)


def read_json(path: Path, text: str, dialect: Dialect) -> Table | list[Row]:
    """A table, or the rows of a grid if the file holds lists without names."""
    _check_length(path, text)
    values = _values(path, text)
    first, second = next(values), next(values, None)
    dialect.form.append("JSON" if second is None else "JSON Lines")
    items: Iterable[tuple[int, Any]]
    if second is not None:
        items = chain([first, second], values)
        if _is_records(first[1]):  # several lists, one after another
            parts = (part if isinstance(part, list) else [part] for _, part in items)
            items = ((0, item) for part in parts for item in part)
    elif isinstance(first[1], dict | list):
        whole = first[1] if isinstance(first[1], list) else _unwrapped(path, first[1], dialect)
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
