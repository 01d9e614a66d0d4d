"""What every tool's reader returns, and the helpers that the readers share."""

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from riskrun.data.tables.formats import as_table
from riskrun.data.tables.json_files import leaves
from riskrun.data.tables.table import Table
from riskrun.data.tables.unpacking import check_size
from riskrun.errors import InputError, explained

T = TypeVar("T")

#: The settings that change how fast or where a model runs and not its answers, and credentials.
_INCIDENTAL = re.compile(
    r"(max_)?batch(_size)?|device(_map)?|gpu_memory_utilization|swap_space|max_num_\w+|compile"
    r"|.*parallel(ize|_size)?|max_\w*memory\w*|offload_folder|enforce_eager|enable_prefix_caching"
    r"|.*(concurren|connections|retr(y|ies)|timeout|batching).*|(use_)?cache(_dir|_prompt)?|verbose"
    r"|trust_remote_code|config_source|.*(api_?key|secret|password|headers?)|(hf_|.*auth_)?token",
    re.IGNORECASE,
)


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
    #: The number of unscored repeats, in examples that also have a scored repeat.
    unscored_repeats: int = 0
    #: The number of values that are neither a number nor a grade, and that the tool counts as 0.
    unreadable: int = 0
    #: Whether the file has True and False, so that no other values are possible.
    is_boolean: bool = False
    #: Whether its direction is known only from the user's key, ``scores`` or ``losses``.
    is_assumed: bool = False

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
    #: Why the rows are neither the whole task nor a random sample, as in "was cancelled, so …".
    partial: str | None = None
    #: The name of the metric that the tool's own results lead with, if they mark one.
    headline: str | None = None
    #: Empty for a single file that names no model. The metric's name is then used instead.
    model: str = ""
    task: str | None = None
    #: The metrics to assess, each with its direction.
    chosen: list[Metric] = field(default_factory=list)


@dataclass
class LogFile:
    """A log that has been recognised. Its rows are not read until ``read`` is called."""

    path: Path
    read: Callable[[], Log]
    #: The folder for the model, if the tool makes one.
    folder: Path | None = None
    #: The model's name, if the log or its path has a better one than the folder's name.
    model: str | None = None
    task: str | None = None
    #: Equal for the logs of one run of the tool.
    run: str = ""
    #: A timestamp, which sorts the runs.
    started: str = ""
    finished: bool = True
    #: Whether the run is known to cover only part of its task.
    partial: bool = False
    #: How the model was run, and the task's arguments. Both are made by :func:`as_settings`.
    settings: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)

    @property
    def setup(self) -> dict[str, str]:
        return self.arguments | self.settings


def as_settings(*sources: Any, prefix: str = "") -> dict[str, str]:
    """The values in some mappings that may change a result, each as a short text.

    Nested keys are named ``a.b``. A long value, or one that may hold a password, becomes a hash.
    """
    settings: dict[str, str] = {}
    for source in (source for source in sources if isinstance(source, Mapping)):
        for key, value in source.items():
            is_default = value in (None, "", []) or (key, value) == ("revision", "main")
            if isinstance(value, Mapping) and not _INCIDENTAL.fullmatch(key):
                settings |= as_settings(value, prefix=f"{prefix}{key}.")
            elif not (is_default or _INCIDENTAL.fullmatch(key)):
                text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
                text = re.sub(r"^(-?\d+)\.0$", r"\1", text)
                is_plain = re.fullmatch(r"[\w ./:,+-]{1,40}", text)
                settings[prefix + key] = text if is_plain else f"#{hash_of(text)[:8]}"
    return settings


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    """The items with equal keys, in the order in which the keys first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def parse_json(raw: bytes, source: object) -> Any:
    advice = "Copy or write the log again."
    with explained((ValueError, RecursionError), f"{source} is not valid JSON", advice):
        return json.loads(raw)


def read_json(path: Path) -> Any:
    check_size(path, size=path.stat().st_size)
    return _parse_results(path.read_bytes(), path)


#: The logs of a run's many tasks share one large results file.
_parse_results = lru_cache(maxsize=2)(parse_json)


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


def flatten(path: Path, records: Sequence[dict[str, Any]]) -> Table:
    """A row for each record. Nested fields are named ``a.b``, and lists are omitted."""
    rows = [{k: x for k, x, _ in leaves(r) if not isinstance(x, list | dict)} for r in records]
    check_size(path, rows=len(rows), columns=len({name for row in rows for name in row}))
    return replace(as_table(rows), path=path)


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
