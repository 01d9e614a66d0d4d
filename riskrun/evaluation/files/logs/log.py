"""What every tool's reader returns, and the helpers that the readers share."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from riskrun.data.tables.formats import as_table
from riskrun.data.tables.table import Table
from riskrun.data.tables.unpacking import check_size
from riskrun.errors import InputError, first_line


@dataclass
class Metric:
    """A loss or a score for each row. In a log, it is NaN where the example was not scored."""

    name: str
    values: np.ndarray
    #: None where the log does not say.
    higher_is_better: bool | None
    #: The log's field that holds it, unless that is the table's column ``name``.
    column: str | None = None
    #: How the tool's own figure differs from the mean of ``values``, if it does.
    mismatch: str | None = None
    #: How the values were computed from the field, such as "max of 3 epochs".
    derived: str = ""
    #: The number of repeats without a score, among examples with another repeat that has one.
    unscored_repeats: int = 0
    #: Whether the file has True and False, so that no other values are possible.
    is_boolean: bool = False

    def __str__(self) -> str:
        return f"{self.name} ({self.derived})" if self.derived else self.name


@dataclass
class Log:
    """One model's results on one task, unless the table has columns such as ``model``."""

    tool: str
    table: Table
    #: The tool's main metric comes first.
    metrics: list[Metric]
    #: The tool's own columns, whose roles must not be guessed from their names.
    fields: list[str]
    id: str | None = None
    #: The name of the field with each example's content, and a hash of that for each row.
    documents: tuple[str, np.ndarray] | None = None
    #: The metrics that have no number for each example.
    unusable: list[str] = field(default_factory=list)
    #: For a run that did not finish, a phrase such as "was cancelled".
    unfinished: str | None = None


@dataclass
class LogFile:
    """A log that has been recognised. Its rows are not read until ``read`` is called."""

    path: Path
    read: Callable[[], Log]
    #: The folder that is named after the model, if the tool makes one.
    folder: Path | None = None
    #: The model's name, if the log or its path has a better one than the folder's name.
    model: str | None = None
    task: str | None = None
    #: Equal for the logs of one run of the tool.
    run: str = ""
    #: A timestamp, which sorts the runs.
    started: str = ""
    finished: bool = True


@contextmanager
def expecting_layout(tool: str, path: Path) -> Iterator[None]:
    """Turn the errors that a missing or mistyped field causes into an ``InputError``."""
    try:
        yield
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not laid out as {tool} writes its logs and results: {first_line(error)}. "
            "Save its scores as a table, and assess that."
        ) from None


def parse_json(raw: bytes, source: object) -> Any:
    try:
        return json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{source} is not valid JSON ({first_line(error)}). Copy or write the log again."
        ) from None


def read_json(path: Path) -> Any:
    check_size(path, size=path.stat().st_size)
    return parse_json(path.read_bytes(), path)


def read_summary(path: Path) -> Any:
    """The totals that the harness or lighteval writes for a run, or None for any other file."""
    if not path.match("results*.json") or not path.is_file():
        return None
    try:
        found = read_json(path)
    except InputError:  # it may be a table, whose reader takes more than strict JSON
        return None
    marks = ("higher_is_better", "configs", "config_general")
    is_summary = dig(found, "results") is not None and any(mark in found for mark in marks)
    return found if is_summary and isinstance(found["results"], dict) else None


def dig(value: Any, *keys: str) -> Any:
    """``value[a][b]``, or None if any of them is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def _scalar_fields(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _scalar_fields(value, f"{prefix}{key}.")
        elif not isinstance(value, list | tuple):
            yield f"{prefix}{key}", value


def flatten(path: Path, records: Sequence[Mapping[str, Any]]) -> Table:
    """A row for each record. Nested fields are named ``a.b``, and lists are omitted."""
    rows = [dict(_scalar_fields(record)) for record in records]
    check_size(path, rows=len(rows), columns=len({name for row in rows for name in row}))
    table = as_table(rows)
    table.path = path
    return table


def hash_of(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def mean_of(values: np.ndarray) -> float:
    """The mean of those that are not NaN, or NaN if all are."""
    scored = values[~np.isnan(values)]
    return float(scored.mean()) if len(scored) else math.nan


def mismatch(found: float, reported: Any) -> str | None:
    """How the rows' mean differs from the tool's figure, which may be rounded or in per cent."""
    if not isinstance(reported, int | float) or not math.isfinite(reported):
        return None
    if any(math.isclose(x, reported, rel_tol=1e-3, abs_tol=5e-4) for x in (found, 100 * found)):
        return None
    return f"its rows give {found:.4g}, and the tool reports {reported:.4g}"
