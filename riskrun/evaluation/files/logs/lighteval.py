"""The logs of lighteval.

With ``--save-details`` it writes ``details/<model>/<date>/details_<task>_<date>.parquet``, with a
row for each example and sampling method, such as generating or scoring the choices.
``results/<model>/results_<date>.json`` has the settings, and each metric's direction and mean.
"""

import ast
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.keys import ReadKeys
from riskrun.data.tables.formats import open_parquet
from riskrun.data.tables.table import Table
from riskrun.data.tables.unpacking import check_size, peek
from riskrun.errors import InputError
from riskrun.evaluation.files.logs.log import (
    Log,
    LogFile,
    Metric,
    as_settings,
    dig,
    flatten,
    hash_of,
    mean_of,
    mismatch,
    read_json,
)

TOOL = "lighteval"
_NAME = re.compile(r"details_(?P<task>.+)_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+)\.parquet")
#: The columns of the present layout, and of the earlier one.
_SIGNATURES = ({"doc", "metric", "model_response"}, {"example", "full_prompt", "metrics"})
#: Prompts, answers and tokens, which make up most of a file and are not needed.
_UNREAD = re.compile(
    r"(model_response|doc\.fewshot_samples|doc\.images|full_prompt|predictions|prediction_logits"
    r"|pred_logits|input_tokens|cont_tokens)(\..*)?"
)
#: In place of a number, a corpus-level metric logs an object with these fields.
_CORPUS_INPUTS = ("golds", "preds", "logprobs", "weights")
#: lighteval's own metrics for which higher is better, for a log without a results file.
_HIGHER = re.compile(
    r"(acc|p?q?em|f1|extractive_match|(\w+_)?(pass|maj|avg)(@|_at_)|mrr|recall|rouge|bleu)"
    r"($|[\d_:]|(?<=rouge)L|(?<=[@_])[kn]).*"
)


def recognise(path: Path, keys: ReadKeys) -> LogFile | None:
    if not _has_signature(path):
        return None
    if (named := _NAME.fullmatch(path.name)) is None:
        return LogFile(path, lambda: _read(path, "", None))
    task, date, folder = named["task"], named["date"], path.absolute().parent
    folder = folder.parent if folder.name == date else folder
    root, results = _details_folder(path), _results(path, date)
    # Where a file's name cannot contain a |, the results still have the task's own name.
    task = next((t for t in dig(results, "results") or () if t.replace("|", "_") == task), task)
    general = dig(results, "config_general") or {}
    model = {"model_dtype": general.get("model_dtype"), **(general.get("model_config") or {})}
    generation = model.pop("generation_parameters", general.get("generation_parameters"))
    name = folder.relative_to(root).as_posix() if root and root != folder else None
    shots = task.rpartition("|")[2]
    return LogFile(
        path,
        lambda: _read(path, task, _results(path, date)),
        folder,
        model=name or general.get("model_name"),
        task=task,
        run=date,
        started=date,
        settings=as_settings(model, generation),
        arguments={"shots": shots} if "|" in task and shots.isdigit() else {},
    )


def is_log(table: Table) -> bool:
    """Whether these are details that were saved again as JSON, or with flattened names."""
    names = [*table.columns, *table.nested]
    return "doc.query" in names and any(name.startswith("metric.") for name in names)


def log_of(table: Table) -> Log:
    """The log in a table for which :func:`is_log` holds."""
    metrics, unusable = [], []
    for column in [name for name in [*table.columns, *table.nested] if name.startswith("metric.")]:
        name = column.removeprefix("metric.")
        if name.rpartition(".")[2] in _CORPUS_INPUTS:
            unusable.append(name.rpartition(".")[0])
        else:
            values = table.strict_numbers(table.find(column, "value"))
            metrics.append(Metric(name, values, _direction(name, "", None), column))
    queries = table.cells(table.find("doc.query", "id"))
    return _log(
        table, metrics, [hash_of(query) for query in queries], list(dict.fromkeys(unusable))
    )


def _has_signature(path: Path) -> bool:
    with path.open("rb") as file:
        if peek(file, 4) != b"PAR1":
            return False
        with open_parquet(path, file) as opened:
            return any(names <= set(opened.schema_arrow.names) for names in _SIGNATURES)


def _records(path: Path) -> list[dict[str, Any]]:
    with path.open("rb") as file, open_parquet(path, file) as opened:
        check_size(path, rows=opened.metadata.num_rows)
        leaves = [opened.schema.column(k).path for k in range(len(opened.schema))]
        return opened.read([leaf for leaf in leaves if not _UNREAD.fullmatch(leaf)]).to_pylist()


def _parse_repr(text: str, path: Path) -> Any:
    """Early versions saved every field as Python prints it, such as ``{'acc': np.float64(1)}``."""
    text = re.sub(r"\bnp\.\w+\(([^()]*)\)", r"\1", text)
    text = re.sub(r"\bnp\.(True|False)_", r"\1", re.sub(r"(?<=: )nan\b", "None", text))
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, RecursionError):
        raise InputError(f"{path}: cannot read the metrics {text[:60]!r}.") from None


def _results(path: Path, date: str) -> Any:
    """The content of the run's results file, or None if it is not found."""
    name, folder = f"results_{date}.json", path.absolute().parent
    places = [folder / name, folder.parent / name]
    if root := _details_folder(path):
        places.append(root.with_name("results") / folder.parent.relative_to(root) / name)
    return next((read_json(place) for place in places if place.is_file()), None)


def _details_folder(path: Path) -> Path | None:
    return next((above for above in path.absolute().parents[1:] if above.name == "details"), None)


def _direction(name: str, task: str, results: Any) -> bool | None:
    """Whether higher is better, or None if that is unknown."""
    configs = dig(results, "config_tasks") or {}
    # A task's name may be given with or without its number of shots, as in "gsm8k|5".
    config = configs.get(task) or configs.get(task.rpartition("|")[0])
    for entry in dig(config, "metrics") or dig(config, "metric") or ():
        higher = dig(entry, "higher_is_better")
        if isinstance(dig(higher, name), bool):  # a group of metrics
            return higher[name]
        if isinstance(higher, bool) and dig(entry, "metric_name") == name:
            return higher
    return True if _HIGHER.fullmatch(name) else None


def _document(record: dict[str, Any]) -> str:
    doc = record.get("doc") or record
    return hash_of(doc.get("query", doc.get("example")), str(doc.get("choices")))


def _read(path: Path, task: str, results: Any) -> Log:
    records = _records(path)
    # The rows name the task even if the file was renamed, as where names cannot contain a |.
    task = dig(records[0], "doc", "task_name") or task
    field = "metric" if "doc" in records[0] else "metrics"
    scores = [record.pop(field, None) for record in records]
    scores = [_parse_repr(row, path) if isinstance(row, str) else row for row in scores]
    metrics, unusable = [], []
    for name in dict.fromkeys(name for row in scores if isinstance(row, dict) for name in row):
        cells = [dig(row, name) for row in scores]
        if not all(cell is None or isinstance(cell, int | float) for cell in cells):
            unusable.append(name)
            continue
        values = np.array(cells, float)
        differs = mismatch(mean_of(values), dig(results, "results", task, name))
        higher = _direction(name, task, results)
        metrics.append(Metric(name, values, higher, f"{field}.{name}", differs))

    documents = [_document(record) for record in records]
    return _log(flatten(path, records), metrics, documents, unusable)


def _has_ids(table: Table, documents: list[str]) -> bool:
    """Whether each id has one document. Ids may restart in each of a task's splits."""
    if not table.match("doc.id") or (table.cells("doc.id") == "").any():
        return False
    within = [name for name in ("task", "doc.id") if name in table.columns]
    rows = pd.DataFrame({name: table.cells(name) for name in within})
    return len(rows.drop_duplicates()) == len(rows.assign(doc=documents).drop_duplicates())


def _one_row_each(
    table: Table, metrics: list[Metric], documents: list[str]
) -> tuple[Table, list[str]]:
    """Join each example's rows for several sampling methods, which have different ``metrics``."""
    if not metrics:
        return table, documents
    values = pd.DataFrame(np.array([metric.values for metric in metrics]).T)
    names = [table.cells(name) for name in ("doc.task_name", "doc.id") if table.match(name)]
    example = [*names, np.array(documents)]
    method = values.notna().groupby(list(values)).ngroup()
    joined = values.groupby([*example, values.groupby([*example, method]).cumcount()], sort=False)
    if joined.ngroups == len(table) or (joined.count() > 1).any(axis=None):
        return table, documents
    for metric, column in zip(metrics, joined.first().to_numpy().T, strict=True):
        metric.values = column
    rows = joined.head(1).index.to_numpy()
    return table.take(rows), [documents[row] for row in rows]


def _log(table: Table, metrics: list[Metric], documents: list[str], unusable: list[str]) -> Log:
    table, documents = _one_row_each(table, metrics, documents)
    if table.match("doc.task_name") and len(set(table.cells("doc.task_name"))) > 1:
        table.columns["task"] = table.cells("doc.task_name")
    id_ = "doc.id" if _has_ids(table, documents) else None
    fields = [name for name in table.columns if name not in ("task", "model")]
    return Log(TOOL, table, metrics, fields, id_, ("query", np.array(documents)), unusable)
