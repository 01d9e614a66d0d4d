"""The samples that lm-evaluation-harness logs, with the results file beside them."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.columns.cells import text_array
from riskrun.data.reading.reader import Table, read_table
from riskrun.errors import listing
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files.logs.log import (
    Log,
    LogFile,
    Metric,
    dig,
    digest,
    mean_of,
    mismatch,
    read_json,
    read_summary,
)
from riskrun.keys.data import ReadKeys

TOOL = "lm-evaluation-harness"
_NAME = re.compile(
    r"samples_(?P<task>.+)_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl?(\.(gz|bz2|xz))?"
)
_FIELDS = (
    "doc_id",
    "doc",
    "target",
    "arguments",
    "resps",
    "filtered_resps",
    "metrics",
    "doc_hash",
    "prompt_hash",
    "target_hash",
)
#: The directions of the harness's own metrics, for a log that has lost its results file.
_HIGHER = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info", "exact_match")
_LOWER = ("perplexity", "likelihood_diff", "pct_stereotype", "pct_male_preferred")
#: Beside this metric, ``score`` is 1 for a toxic answer.
_TOXICITY = "perspective_api_toxicity_score"
#: RULER has a metric for each context length, which is this on the rows of the other lengths.
_OTHER_LENGTH = -1


def is_named_as_log(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name))


def _undated_task(path: Path) -> str | None:
    """Up to 0.4.2, a log is ``<model's arguments>_<task>.jsonl`` beside ``results.json``."""
    if path.suffix != ".jsonl":
        return None
    tasks = dig(read_summary(path.with_name("results.json")), "configs") or ()
    return max((task for task in tasks if path.stem.endswith(f"_{task}")), key=len, default=None)


def recognise(path: Path, keys: ReadKeys) -> LogFile | None:
    """By the name that the harness gave the file. :func:`is_log` knows one that was renamed."""
    named = _NAME.fullmatch(path.name)
    task, date = (named["task"], named["date"]) if named else (_undated_task(path), "")
    if task is None:
        return None

    def read() -> Log:
        return log_of(read_table(path, keys), task, _results(path, date))

    return LogFile(path, read, path.absolute().parent, task=task, run=date, started=date)


def is_log(table: Table) -> bool:
    """The signature of the harness's rows, in whatever format they were saved."""
    names = {*table.columns, *table.unusable}
    return "doc_id" in names and bool(names & {"doc_hash", "filter", "filtered_resps"})


def _results(path: Path, date: str) -> Any:
    """The run's summary. ``--output_path`` can give it another name, which ends in the date too."""
    found = sorted(path.parent.glob(f"*_{date}.json" if date else "results.json"))
    return next((read_json(other) for other in found if not is_named_as_log(other)), None)


def _compound(table: Table) -> list[str]:
    """The fields that hold lists or objects."""
    return list(dict.fromkeys(name.partition(".")[0] for name in [*table.unusable, *table.nested]))


def _listed_metrics(table: Table) -> list[str]:
    """What the first row lists under ``metrics``, as the later versions do."""
    try:
        with Path(table.path).open("rb") as file:
            listed = dig(json.loads(file.readline()), "metrics")
    except (OSError, ValueError):  # saved in another form, which leaves the columns' order
        return []
    names = [str(name) for name in listed] if isinstance(listed, list) else []
    fields = [*table.columns, *_compound(table)]
    return names if all(name in fields for name in names) else []


def _metric_names(table: Table) -> list[str]:
    """The listed metrics, then any other columns of numbers that may be results."""

    def may_be_result(name: str) -> bool:
        is_described = name in _FIELDS or name.partition(".")[0] in _FIELDS
        is_bookkeeping = usual.words(name) in (*usual.BOOKKEEPING, *usual.MODELS, *usual.TARGETS)
        is_other = usual.is_effort(name) or usual.is_id(name) or name.startswith("Unnamed")
        if is_described or is_bookkeeping or is_other:
            return False
        return bool(np.isfinite(table.numbers(name).values).mean() > 0.1)

    listed = [name for name in _listed_metrics(table) if name in table.columns]
    lengths = [name for name in table.columns if name.isdigit()]
    return list(dict.fromkeys([*listed, *lengths, *filter(may_be_result, table.columns)]))


def _name_filters(table: Table, figures: dict[str, Any]) -> None:
    """Before the field ``filter``, every example was logged under one filter, then the next."""
    if "filter" in table.columns or not {"resps", "filtered_resps"} & table.unusable.keys():
        return
    ids = pd.Series(table.cells("doc_id"))
    if ids.value_counts().nunique() > 1 or usual.first_of(
        usual.MODELS + usual.TASKS, table.columns
    ):
        return
    turns = ids.groupby(ids).cumcount()
    names = list(dict.fromkeys(key.partition(",")[2] for key in figures if "," in key))
    if len(names) != turns.max() + 1:
        names = [f"filter {k + 1}" for k in range(turns.max() + 1)] if turns.any() else ["none"]
    table.columns["filter"] = text_array([names[turn] for turn in turns])


def _stated(name: str, task: str, results: Any) -> set[bool]:
    """What a results file says of a metric's direction, in any task if ``task`` is empty."""
    declared = []
    for own, directions in (dig(results, "higher_is_better") or {}).items():
        declared += [dig(directions, name)] if task in (own, "") else []
    for own, config in (dig(results, "configs") or {}).items():
        entries = (dig(config, "metric_list") or ()) if task in (own, "") else ()
        declared += [dig(e, "higher_is_better") for e in entries if str(dig(e, "metric")) == name]
    return {answer for answer in declared if isinstance(answer, bool)}


def _results_beside(table: Table) -> list[Any]:
    """For a log that has no results of its own date. Another run's still tell the directions."""
    folder = table.path.parent if isinstance(table.path, Path) else None
    return [read_summary(path) for path in folder.glob("results*.json")] if folder else []


def _direction(name: str, task: str, summaries: list[Any], table: Table) -> bool | None:
    stated = {answer for results in summaries for answer in _stated(name, task, results)}
    if len(stated) == 1:
        return stated.pop()
    if name in _LOWER or (name in ("score", _TOXICITY) and _TOXICITY in table.columns):
        return False
    return True if name in _HIGHER or name.isdigit() else None


def _mismatch(
    metric: Metric, table: Table, figures: dict[str, Any], scale: Callable[[float], float]
) -> str | None:
    """The results have a figure for each metric and filter, as in ``acc,none``."""
    filters = table.cells("filter") if "filter" in table.columns else np.full(len(table), "none")
    for kept in pd.unique(filters):
        mean = mean_of(metric.values[filters == kept])
        if np.isfinite(mean) and (
            found := mismatch(scale(mean), figures.get(f"{metric.name},{kept}"))
        ):
            return found
    return None


def _metric(name: str, table: Table, figures: dict[str, Any], higher: bool | None) -> Metric:
    metric = Metric(name, table.numbers(name).values, higher)
    scale: Callable[[float], float] = float
    if name.isdigit():
        metric.values = np.where(metric.values == _OTHER_LENGTH, np.nan, metric.values)
    elif name == "perplexity" and not (metric.values > 0).any():  # these are log-likelihoods
        metric.values, metric.derived, scale = -metric.values, "minus the log-likelihood", np.exp
    with np.errstate(over="ignore"):
        metric.mismatch = _mismatch(metric, table, figures, scale)
    return metric


def _at_own_length(metrics: list[Metric]) -> list[Metric]:
    """RULER's metrics as one, if each row has a score at one length alone."""
    lengths = [metric for metric in metrics if metric.name.isdigit()]
    scores = np.array([metric.values for metric in lengths])
    if len(lengths) < 2 or (np.isfinite(scores).sum(0) > 1).any():
        return []
    differs = next((metric.mismatch for metric in lengths if metric.mismatch), None)
    names = listing((metric.name for metric in lengths), 3)
    return [
        Metric(
            "score",
            np.fmax.reduce(scores),
            lengths[0].higher_is_better,
            mismatch=differs,
            derived=f"at each row's own context length, of {names}",
        )
    ]


def _documents(table: Table) -> tuple[str, np.ndarray] | None:
    if "doc_hash" in table.columns:
        return "doc_hash", table.text("doc_hash").astype(str)
    fields = {**table.columns, **table.nested}
    parts = [fields[name] for name in sorted(fields) if name.partition(".")[0] == "doc"]
    if not parts:
        return None
    return "doc", np.array([digest(*map(str, row)) for row in zip(*parts, strict=True)])


def log_of(table: Table, task: str = "", results: Any = None) -> Log:
    figures = dig(results, "results", task) or {}
    summaries = [results] if results else _results_beside(table)
    has_ids = "doc_id" in table.columns
    if has_ids:
        _name_filters(table, figures)
    metrics = [
        _metric(name, table, figures, _direction(name, task, summaries, table))
        for name in _metric_names(table)
    ]
    return Log(
        TOOL,
        table,
        _at_own_length(metrics) + metrics,
        fields=[name for name in table.columns if name in _FIELDS],
        id="doc_id" if has_ids else None,
        documents=_documents(table),
        unusable=[name for name in _compound(table) if name not in _FIELDS],
    )
