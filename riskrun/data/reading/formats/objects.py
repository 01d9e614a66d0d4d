"""The rows of a JSON file that is one object, in whichever layout it has them."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from riskrun.data.columns.cells import as_cell
from riskrun.data.dialect import Dialect, name_key
from riskrun.errors import InputError, listing

#: How deep the fields of nested objects are followed.
DEPTH = 4
#: The name of the column that holds the rows' keys, as pandas calls it in a CSV file.
_INDEX = "Unnamed: 0"

_Object = dict[str, Any]


def leaves(record: _Object, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any, int]]:
    """Each value that is no object, with its name, such as ``doc.subject``, and its depth."""
    for key, value in record.items():
        if isinstance(value, dict) and depth < DEPTH:
            yield from leaves(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value, depth


def is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _holds_only_objects(value: _Object) -> bool:
    return bool(value) and all(isinstance(part, dict) for part in value.values())


def _is_asked(keys: Iterable[str], dialect: Dialect) -> bool:
    return bool(dialect.asked & set(map(name_key, keys)))


def _names_beside_data(path: Path, value: _Object, dialect: Dialect) -> list[Any] | None:
    """``{"columns": [...], "data": [[...], ...]}``, which pandas calls split."""
    if not (isinstance(value.get("columns"), list) and isinstance(value.get("data"), list)):
        return None
    names = [as_cell(name) for name in value["columns"]]
    if not all(isinstance(row, list) and len(row) == len(names) for row in value["data"]):
        raise InputError(f"{path}: each row of data needs a value for each of its columns.")
    rows = [dict(zip(names, row, strict=True)) for row in value["data"]]
    index, positions = value.get("index"), [str(k) for k in range(len(rows))]
    if isinstance(index, list) and len(index) == len(rows) and index != positions:
        return [{_INDEX: key} | row for key, row in zip(index, rows, strict=True)]
    return rows


def _records_under_a_key(path: Path, value: _Object, dialect: Dialect) -> list[Any] | None:
    """``{"data": [{...}, ...]}``"""
    if not (keys := [key for key, part in value.items() if is_records(part)]):
        return None
    told = dialect.keys.sheet
    if len(keys) > 1 and told not in keys:
        raise InputError(
            f"{path} has several lists of records. Set {dialect.key('sheet')} to one of: "
            f"{listing(keys)}."
        )
    key = told if told in keys else keys[0]
    dialect.form.append(f"under {key!r}")
    return value[key]


def _one_wrapped_object(path: Path, value: _Object, dialect: Dialect) -> list[Any] | None:
    """``{"result": {...}}``, with a list inside."""
    if len(value) != 1 or not _holds_only_objects(value):
        return None
    (inner,) = value.values()
    has_list = any(isinstance(part, list) for part in inner.values())
    return rows_of(path, inner, dialect) if has_list else None


def _a_list_for_each_column(path: Path, value: _Object, dialect: Dialect) -> list[Any] | None:
    """``{"x": [...], "y": [...]}``. Single values beside the lists describe the table."""
    parts = {key: part for key, part, _ in leaves(value)}
    columns = {key: part for key, part in parts.items() if isinstance(part, list)}
    if singles := [key for key in parts if key not in columns]:
        columns = {key: part for key, part in columns.items() if len(part) > 1}
        if not columns or _holds_only_objects(value) or _is_asked(singles, dialect):
            return None
        dialect.form.append(f"without the single values {listing(singles, 5)}")
    if not columns:
        return None
    if len(set(map(len, columns.values()))) > 1:
        found = listing(f"{name} ({len(part)})" for name, part in columns.items())
        raise InputError(f"{path} has columns of different lengths: {found}.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _a_value_for_each_row(path: Path, value: _Object, dialect: Dialect) -> list[Any] | None:
    """``{"q1": 0.5, "q2": 1}`` is a column and not a row, if the keys are numbered or many."""
    kinds = set(map(type, value.values()))
    if _is_asked(value, dialect) or len(kinds) > 2 or dict in kinds:
        return None
    are_numbered = len({re.sub(r"\d+", "0", key) for key in value}) == 1 < len(value)
    if not (are_numbered or len(value) > 20):
        return None
    dialect.form.append("a key for each row")
    return [{_INDEX: key, "value": part} for key, part in value.items()]


def _objects_in_an_object(path: Path, value: _Object, dialect: Dialect) -> list[Any] | None:
    """The rows' keys are those that are not asked for, or else numbered, or else more."""
    if not _holds_only_objects(value):
        return None

    def signs_of_rows(keys: list[str]) -> tuple[bool, bool, int]:
        return not _is_asked(keys, dialect), all(map(str.isdecimal, keys)), len(keys)

    inner = list(dict.fromkeys(key for part in value.values() for key in part))
    if signs_of_rows(list(value)) > signs_of_rows(inner):
        dialect.form.append("a key for each row")
        return [{_INDEX: key, **part} for key, part in value.items()]
    dialect.form.append("a key for each column")
    return [{_INDEX: k} | {name: part.get(k) for name, part in value.items()} for k in inner]


_LAYOUTS = (
    _names_beside_data,
    _records_under_a_key,
    _one_wrapped_object,
    _a_list_for_each_column,
    _a_value_for_each_row,
    _objects_in_an_object,
)


def rows_of(path: Path, value: _Object, dialect: Dialect) -> list[Any]:
    """By the first layout that fits. If none does, the object is a single row."""
    found = (layout(path, value, dialect) for layout in _LAYOUTS)
    return next((rows for rows in found if rows is not None), [value])
