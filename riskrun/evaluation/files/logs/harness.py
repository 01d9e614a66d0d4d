"""The logs of lm-evaluation-harness.

With ``--log_samples`` it writes ``<model>/samples_<task>_<date>.jsonl``, with a line for each
example and answer filter. ``results_<date>.json`` beside it has each metric's direction and mean.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.keys import ReadKeys
from riskrun.data.tables.cells import text_array
from riskrun.data.tables.reader import read_table
from riskrun.data.tables.table import Table
from riskrun.errors import listing
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files.logs.log import (
    Log,
    LogFile,
    Metric,
    as_settings,
    dig,
    hash_of,
    mean_of,
    mismatch,
    read_json,
    read_summary,
)

TOOL = "lm-evaluation-harness"
_NAME = re.compile(
    r"samples_(?P<task>.+)_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl?(\.(gz|bz2|xz))?"
)
#: The fields that the harness writes for every task. Any other may be a metric.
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
#: The directions of the harness's own metrics, for a log without a results file.
_HIGHER = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info", "exact_match")
_LOWER = ("perplexity", "likelihood_diff", "pct_stereotype", "pct_male_preferred")
#: Beside this metric, ``score`` is 1 for a toxic answer.
_TOXICITY = "perspective_api_toxicity_score"
#: The benchmark RULER has a metric for each context length, and logs this value on the rows of
#: other lengths.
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
    """Recognise a log by its file's name. :func:`is_log` recognises a renamed one by its rows."""
    named = _NAME.fullmatch(path.name)
    task, date = (named["task"], named["date"]) if named else (_undated_task(path), "")
    if task is None:
        return None

    def read() -> Log:
        return log_of(read_table(path, keys), task, _results(path, date))

    results = _results(path, date)
    config, model_args = dig(results, "configs", task) or {}, _pairs(results, "model_args")
    data = ("dataset_path", "dataset_name", "dataset_kwargs", "test_split")
    # The harness copies the model's arguments into each task's metadata.
    metadata = {k: v for k, v in (config.get("metadata") or {}).items() if k not in model_args}
    return LogFile(
        path,
        read,
        path.absolute().parent,
        model=dig(results, "model_name") or None,
        task=task,
        run=date,
        started=date,
        partial=_is_limited(results, task),
        settings=_settings(results, task),
        arguments=as_settings({name: config.get(name) for name in data}, metadata),
    )


def _pairs(results: Any, name: str) -> dict[str, Any]:
    """An option of the run that may be saved as it was typed, as in ``a=1,b=2``."""
    given = dig(results, "config", name) or {}
    return dict(re.findall(r"(\w+)=([^,]*)", given)) if isinstance(given, str) else given


def _settings(results: Any, task: str) -> dict[str, str]:
    config, run = dig(results, "configs", task) or {}, dig(results, "config") or {}
    shots = dig(results, "n-shot", task) or config.get("num_fewshot") or 0
    prompt = ("system_instruction", "chat_template_sha", "fewshot_as_multiturn")
    return as_settings(
        results and {"shots": shots, "backend": run.get("model")},
        {"revision": run.get("model_revision")},
        _pairs(results, "model_args"),
        _pairs(results, "gen_kwargs"),
        config.get("generation_kwargs"),
        {name: dig(results, name) or None for name in prompt},
        {name: value for name, value in run.items() if name.endswith("_seed")},
    )


def _is_limited(results: Any, task: str) -> bool:
    """Whether ``--limit``, a count or a share, cut the task. It keeps the first examples."""
    limit, size = dig(results, "config", "limit"), dig(results, "n-samples", task, "original")
    return bool(limit) and not (size and limit >= size)


def _why_partial(table: Table, task: str, results: Any) -> str | None:
    size = dig(results, "n-samples", task, "original")
    count = len(pd.unique(table.cells("doc_id"))) if "doc_id" in table.columns else len(table)
    if count < size if size else _is_limited(results, task):
        of_all = f" of {size:,}" if size else ""
        return f"has only {count:,}{of_all} examples, and --limit takes no random sample"
    return None


def is_log(table: Table) -> bool:
    """Whether the table has the harness's fields, in whatever format it was saved."""
    names = {*table.columns, *table.unusable}
    return "doc_id" in names and bool(names & {"doc_hash", "filter", "filtered_resps"})


def log_of(table: Table, task: str = "", results: Any = None) -> Log:
    """``results`` is the content of the run's results file, if it was found."""
    figures = dig(results, "results", task) or {}
    summaries = [results] if results else _results_beside(table)
    has_ids = "doc_id" in table.columns
    if has_ids:
        _add_filter_column(table, figures)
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
        unusable=[name for name in _compound_fields(table) if name not in _FIELDS],
        partial=_why_partial(table, task, results),
    )


def _results(path: Path, date: str) -> Any:
    """The run's summary. ``--output_path`` can give it another name, which ends in the date too."""
    found = sorted(path.parent.glob(f"*_{date}.json" if date else "results.json"))
    return next((read_json(other) for other in found if not is_named_as_log(other)), None)


def _compound_fields(table: Table) -> list[str]:
    """The fields that hold lists or objects."""
    return list(dict.fromkeys(name.partition(".")[0] for name in [*table.unusable, *table.nested]))


def _listed_metrics(table: Table) -> list[str]:
    """What the first row lists under ``metrics``, as the later versions do."""
    try:
        with Path(table.path).open("rb") as file:
            listed = dig(json.loads(file.readline()), "metrics")
    except (OSError, ValueError):  # another format, so use the columns' order
        return []
    names = [str(name) for name in listed] if isinstance(listed, list) else []
    fields = [*table.columns, *_compound_fields(table)]
    return names if all(name in fields for name in names) else []


def _metric_names(table: Table) -> list[str]:
    """The listed metrics, then any other columns of numbers that may be results."""

    def may_be_result(name: str) -> bool:
        is_described = name in _FIELDS or name.partition(".")[0] in _FIELDS
        is_bookkeeping = usual.words(name) in (*usual.BOOKKEEPING, *usual.MODELS, *usual.TARGETS)
        is_other = usual.is_usage(name) or usual.is_id(name) or name.startswith("Unnamed")
        if is_described or is_bookkeeping or is_other:
            return False
        return bool(np.isfinite(table.numbers(name).values).mean() > 0.1)

    listed = [name for name in _listed_metrics(table) if name in table.columns]
    lengths = [name for name in table.columns if name.isdigit()]
    return list(dict.fromkeys([*listed, *lengths, *filter(may_be_result, table.columns)]))


def _add_filter_column(table: Table, figures: dict[str, Any]) -> None:
    """Add the column ``filter`` if the log lacks it.

    Such versions log every example under one filter, and then under the next.
    """
    if "filter" in table.columns or not {"resps", "filtered_resps"} & table.unusable.keys():
        return
    ids = pd.Series(table.cells("doc_id"))
    is_merged = usual.first_of(usual.MODELS + usual.TASKS, table.columns) is not None
    if is_merged or ids.value_counts().nunique() > 1:
        return
    repeats = ids.groupby(ids).cumcount()
    names = list(dict.fromkeys(key.partition(",")[2] for key in figures if "," in key))
    if len(names) != repeats.max() + 1:
        names = [f"filter {k + 1}" for k in range(repeats.max() + 1)] if repeats.any() else ["none"]
    table.columns["filter"] = text_array([names[repeat] for repeat in repeats])


def _stated_directions(name: str, task: str, results: Any) -> set[bool]:
    """What a results file says of a metric's direction, in any task if ``task`` is empty."""
    declared = []
    for task_name, directions in (dig(results, "higher_is_better") or {}).items():
        declared += [dig(directions, name)] if task in (task_name, "") else []
    for task_name, config in (dig(results, "configs") or {}).items():
        entries = (dig(config, "metric_list") or ()) if task in (task_name, "") else ()
        declared += [dig(e, "higher_is_better") for e in entries if str(dig(e, "metric")) == name]
    return {answer for answer in declared if isinstance(answer, bool)}


def _results_beside(table: Table) -> list[Any]:
    """Every results file in the log's folder. Those of other runs also state the directions."""
    folder = table.path.parent if isinstance(table.path, Path) else None
    return [read_summary(path) for path in folder.glob("results*.json")] if folder else []


def _direction(name: str, task: str, summaries: list[Any], table: Table) -> bool | None:
    """Whether higher is better, or None if that is unknown."""
    stated = {answer for results in summaries for answer in _stated_directions(name, task, results)}
    if len(stated) == 1:
        return stated.pop()
    if name in _LOWER or (name in ("score", _TOXICITY) and _TOXICITY in table.columns):
        return False
    return True if name in _HIGHER or name.isdigit() else None


def _metric(name: str, table: Table, figures: dict[str, Any], higher: bool | None) -> Metric:
    """``figures`` has the tool's own result for each metric and filter, as in ``acc,none``."""
    metric = Metric(name, table.numbers(name).values, higher)
    if name.isdigit():
        metric.values = np.where(metric.values == _OTHER_LENGTH, np.nan, metric.values)
    elif name == "perplexity" and not (metric.values > 0).any():  # the rows are log-likelihoods
        metric.values, metric.derived = -metric.values, "minus the log-likelihood"
    filters = table.cells("filter") if "filter" in table.columns else np.full(len(table), "none")
    for filter_name in pd.unique(filters):
        if np.isfinite(mean := mean_of(metric.values[filters == filter_name])):
            with np.errstate(over="ignore"):
                figure = np.exp(mean) if metric.derived else mean
            reported = figures.get(f"{name},{filter_name}")
            metric.mismatch = metric.mismatch or mismatch(figure, reported)
    return metric


def _at_own_length(metrics: list[Metric]) -> list[Metric]:
    """RULER's metrics joined into one. Empty if some row has a score at several lengths."""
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
    return "doc", np.array([hash_of(*map(str, row)) for row in zip(*parts, strict=True)])
