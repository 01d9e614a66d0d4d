"""From files of losses or scores to a ``LossTable``.

:class:`LossFile` is the entry point. Wide files, long files, a file for each model and the tools'
logs all become one long frame. To its usual columns this module adds:

- ``model``, ``filter``, ``task``: each row's model, answer filter and task.
- ``section``: the task within which a filter is chosen.
- ``loss_0``, ``loss_1``, …: the loss for each assessed column. A wide file stays wide, since its
  models share their rows and need no matching.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskrun.data.examples import Examples, ModelLosses
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.tables.roles import NO_GROUP, ROLE_KEYS, is_order, read_role
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, listing, suggest
from riskrun.evaluation.checks import DataWarning, apply_warnings
from riskrun.evaluation.checks.pooling import check_appended
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files.finding import (
    find_files,
    log_per_file,
    model_names,
    read_each,
    read_file,
)
from riskrun.evaluation.files.logs import identity, selection
from riskrun.evaluation.files.logs.log import Log, LogFile, Metric
from riskrun.evaluation.files.long_frame import (
    MUST_AGREE,
    ModelRows,
    Repeats,
    Source,
    common_examples,
    has_repeats,
    read_folds,
    read_ids,
    read_names,
    read_settings,
    training_rows_reason,
    warn_of_repeated_ids,
)
from riskrun.evaluation.files.loss_columns import LossColumns, find_log_columns, find_loss_columns
from riskrun.evaluation.keys import LossFileKeys
from riskrun.evaluation.loss_table import LossTable, check_model_count
from riskrun.progress import log

#: The prefixes of the fields in which the tools keep an example's own data.
_EXAMPLE_FIELDS = ("doc.", "metadata.")
#: The share of their examples that different tasks may have in common, as MMLU's subjects do.
_CHANCE_OVERLAP = 0.1

#: Rows by their model and their filter. The filter is empty unless the model has several.
_Models = dict[tuple[str, str], ModelRows]
#: A tool's log, or a table with the name of its model. The name is empty if the table is the only
#: file.
_File = Log | tuple[Table, str]


@dataclass(kw_only=True)
class LossFile(LossFileKeys):
    """The keys of ``losses`` or ``scores``, and the reading of the files that they name."""

    def read(self) -> LossTable:
        if (given := self.losses or self.scores) is None or (self.losses and self.scores):
            raise InputError(
                "Set either losses=FILE, where lower is better, or scores=FILE, where higher is."
            )
        key = "losses" if self.scores is None else "scores"
        files = self._find([given] if isinstance(given, Path) else given, key)

        def read(path: Path) -> _File:
            model, log_file = files[path]
            if log_file is not None:
                return replace(log_file.read(), model=model, task=log_file.task)
            return _table_or_log(read_file(path, self), model if len(files) > 1 else "")

        settings = {name for _, file in files.values() if file for name in file.setup}
        columns = [name for name in self.drop or () if name not in settings]
        keys = replace(self, drop=columns or None)
        return _loss_table(read_each(list(files), read), keys, key == "scores")

    def read_table(self, table: Table, scores: bool) -> LossTable:
        """Read a table in memory as a single file would be read."""
        return _loss_table([_table_or_log(table, "")], self, scores)

    def _find(self, given: list[Path], key: str) -> dict[Path, tuple[str, LogFile | None]]:
        """The files to read, each with its model's name, and as a log if it is one."""
        found: dict[Path, LogFile | None] = {}
        for path in given:
            if path.is_dir() and (logs := selection.logs_in(path, self)):
                found |= {file.path: file for file in logs}
            else:
                paths = selection.without_summaries(find_files(path, key))
                found |= {file: selection.recognise(file, self) for file in paths}
        named = {p: file for p, file in found.items() if file and (file.folder or file.model)}
        models = identity.logs_by_model(list(named.values()), self.drop or ())
        found |= {f.path: replace(named[f.path], task=f.task) for m in models.values() for f in m}
        names = {file.path: model for model, files in models.items() for file in files}
        if others := [path for path in found if path not in named]:
            for path, name in zip(others, model_names(others), strict=True):
                names[path] = str(path) if name in models else name
        check_model_count(len(set(names.values())))
        order = [names.get(path) for path in found]  # the models keep their files' order
        return {p: (names[p], found[p]) for p in sorted(names, key=lambda p: order.index(names[p]))}


def _table_or_log(table: Table, model: str) -> _File:
    found = selection.log_in(table)
    return (table, model) if found is None else replace(found, model=model)


def _loss_table(files: Sequence[_File], keys: LossFileKeys, scores: bool) -> LossTable:
    """Build the long frame, split it by model, average the repeats, and match the models."""
    if keys.value and keys.columns:
        raise InputError("Set value= for one column or columns= for several, not both.")
    alone, logs = len(files) == 1, [file for file in files if isinstance(file, Log)]
    sources = [_table_source(*f, keys, scores, alone) for f in files if isinstance(f, tuple)]
    warnings = [warning for source in sources for warning in source.columns.warnings]
    warnings += selection.choose_metrics(logs, keys, scores)
    sources += [_log_source(entry, keys, scores, alone) for entry in logs if entry.chosen]
    order = [(file[0] if isinstance(file, tuple) else file.table).path for file in files]
    sources.sort(key=lambda source: order.index(source.table.path))  # the baseline comes last
    frame = pd.concat([_long_frame(source, keys) for source in sources], ignore_index=True)
    log_per_file({str(source.table.path): source.decision for source in sources})
    left_out = {str(s.table.path): listing(s.columns.left_out, 8) for s in sources}
    message = "not assessed: {}. value= or columns= overrules this."
    log_per_file({path: message.format(x) for path, x in left_out.items() if x}, logging.WARNING)

    metrics, caveats = [metric for source in sources for metric in source.metrics], []
    if any(metric.higher_is_better for metric in metrics):
        caveats.append(f"The loss is {keys.score_max:g} minus the score, so lower is better.")
    if logged := dict.fromkeys(str(metric) for entry in logs for metric in entry.chosen):
        caveats.append(f"From the logs: {listing(logged, 4)}.")
    models = _within_tasks(_split_models(frame, keys.filter))
    binary = all(m.is_boolean and (keys.score_max == 1 or not m.higher_is_better) for m in metrics)
    # Scores that are never negative have losses of at most score_max.
    is_bounded = keys.score_max > 0 and all(metric.higher_is_better for metric in metrics)
    if is_bounded:
        is_bounded = not any((_losses(x) > keys.score_max).any(axis=None) for x in models.values())
    if keys.id and (repeated := [key for key, rows in models.items() if has_repeats(rows.ids)]):
        models |= {key: _averaged(models[key]) for key in repeated}
        caveats, binary = [*caveats, Repeats.caveat(keys.id)], False

    columns, examples, warning = _match(models)
    columns, examples = _without_unscored(columns, examples, caveats)
    warnings = [warning, _find_dependence(columns, examples, keys), *warnings]
    first = next(iter(columns.values())).rows
    if first.frame["source"].nunique() == 1:
        examples.folds = read_folds(_first_source(first).table, first.frame["row"].to_numpy(), keys)
    if len(columns) > len(examples):
        log.warning(
            f"There are more models ({len(columns)}) than examples ({len(examples)}). If the table "
            "has a row per model, transpose it: it needs a row for each example."
        )
    losses = {n: ModelLosses(c.losses.copy(), examples, where=c.locate) for n, c in columns.items()}
    apply_warnings(warnings, losses.values())
    reason = next(filter(None, (training_rows_reason(s.table, keys) for s in sources)), None)
    bound = 1.0 if binary else keys.score_max if is_bounded else None
    return LossTable(losses, bound, uncertified_reason=reason, caveats=caveats, binary=binary)


# From tables and logs to the long frame


@dataclass(eq=False, kw_only=True)
class _LossSource(Source):
    columns: LossColumns
    #: What is assessed. The k-th becomes ``loss_k``.
    metrics: list[Metric]
    #: Tells the user which column was taken for what.
    decision: str
    #: The model and the task of all its rows, unless it has columns for those.
    model: str
    task: str | None = None
    #: The column ``document``.
    hashes: np.ndarray | None = None


def _table_source(
    table: Table, model: str, keys: LossFileKeys, scores: bool, alone: bool
) -> _LossSource:
    scores = scores if keys.higher_is_better is None else keys.higher_is_better
    columns, kind = find_loss_columns(table, keys, scores, alone), "score" if scores else "loss"
    metrics = [Metric(name, table.strict_numbers(name), scores) for name in columns.values]
    for metric in metrics:
        metric.is_boolean = table.is_boolean(metric.name)
        if len(gaps := np.flatnonzero(np.isnan(metric.values))):
            cell = str(table.columns[metric.name][gaps[0]])
            fault = f"{cell!r} is not a {kind}" if cell else "the value is missing"
            raise InputError(
                f"{table.where(gaps[0], metric.name)}: {fault}. "
                f"Every model needs a {kind} for every example: fill it in, or remove the row."
            )
    results = [*columns.of_models, *(keys.drop or [])]
    measured = [name for name in table.columns if usual.is_measure(name) or usual.is_usage(name)]
    assessed = f"{'scores' if scores else 'losses'}: {listing(columns.values, 6)}"
    return _LossSource(
        table,
        not_compared=[*results, *measured, columns.id],
        metadata=Metadata.by(TableRows.of(table, results)),
        columns=columns,
        metrics=metrics,
        decision=f"{assessed}{columns.describe()}.",
        model=model,
    )


def _log_source(entry: Log, keys: LossFileKeys, scores: bool, alone: bool) -> _LossSource:
    table, fields, offered = entry.table, entry.fields, entry.metrics
    document, hashes = entry.documents or (None, None)
    if document is not None and hashes is not None:  # as a column, drop= and cluster= can name it
        table.columns.setdefault(document, hashes.astype(object))
    known = [*fields, *(metric.name for metric in offered if metric.column is None), document]
    columns = find_log_columns(table, keys, alone, known, entry.id)
    # Only the example's own fields describe it, and not the model's answers or their scores.
    shown = replace(table, nested={})
    shown.columns.update({n: x for n, x in table.nested.items() if n.startswith(_EXAMPLE_FIELDS)})
    hidden = [*columns.of_models, document, *(keys.drop or [])]
    hidden += [name for name in fields if not name.startswith(_EXAMPLE_FIELDS)]
    hidden += [metric.column or metric.name for metric in offered]
    if document in map(table.match, keys.drop or []):
        document = hashes = None
    chosen = {metric.name: metric for metric in entry.chosen}
    for name, metric in chosen.items():
        if metric.column is None and name in table.columns:
            table.strict_numbers(name)  # refuses a word, which is not a missing score
            metric.is_boolean = table.is_boolean(name)
        if not np.isfinite(metric.values).any():
            raise InputError(f"{table.path} has no {name} for any example. Choose with value=.")
    others = listing((metric.name for metric in offered if metric.name not in chosen), 5)
    hint = others and f" value= chooses another metric: {others}."
    remark = f" (by {'scores' if scores else 'losses'}=, as the log does not say)"
    assessed = "; ".join(
        f"{x}, {'higher' if x.higher_is_better else 'lower'} is better{remark * x.is_assumed}"
        for x in entry.chosen
    )
    return _LossSource(
        table,
        not_compared=[name for name in table.columns if name != document],
        metadata=Metadata.by(TableRows.of(shown, hidden)),
        document=document,
        columns=columns,
        metrics=list(chosen.values()),
        decision=f"{entry.tool}: {assessed}{columns.describe()}.{hint}",
        model=entry.model,
        task=entry.task,
        hashes=hashes,
    )


def _long_frame(source: _LossSource, keys: LossFileKeys) -> pd.DataFrame:
    table, columns = source.table, source.columns
    tasks = table.cells(columns.task) if columns.task else source.task
    data: dict[str, Any] = {"model": _model_of_rows(source), "task": tasks, "filter": ""}
    data |= {role: read_role(table, role, names, keys) for role, names in columns.described.items()}
    # Without filters, a file's rows stay in their order, even if its tasks alternate.
    data["section"] = tasks[0] if isinstance(tasks, np.ndarray) else tasks or ""
    if columns.filter:
        data["filter"] = read_names(table, columns.filter)
        data["section"] = "" if tasks is None else tasks
    if columns.id:
        data["id"] = read_ids(table, columns.id)
    if columns.classes:
        labels = table.labels(columns.classes)
        data["classes"] = np.where(labels == "", NO_GROUP, labels)
    for k, metric in enumerate(source.metrics):
        data[f"loss_{k}"] = _as_losses(table, metric, keys.score_max)
    frame = source.to_frame(data | {"document": source.hashes})
    if (columns.model or columns.settings) and keys.time and is_order(table, keys.time):
        frame["times"] = frame.groupby(["model", "section", "filter"]).cumcount().astype(float)
    return frame


def _as_losses(table: Table, metric: Metric, score_max: float) -> np.ndarray:
    if metric.higher_is_better and (metric.values > score_max).any():
        row = int(np.nanargmax(metric.values))
        raise InputError(
            f"{table.where(row, metric.column or metric.name)}: the score {metric.values[row]:g} "
            f"is above score_max={score_max:g}. Set score_max to the best score that is possible."
        )
    return score_max - metric.values if metric.higher_is_better else metric.values


def _model_of_rows(source: _LossSource) -> Any:
    """Each row's model, as in ``bert (lr=0.1)``, or one name for all the rows."""
    table, columns = source.table, source.columns
    models: Any = source.model
    if columns.model is not None:
        models = read_names(table, columns.model)
        if (unnamed := models == "").any():
            raise InputError(f"{table.where(unnamed.argmax(), columns.model)}: no model is named.")
    if not columns.settings:
        return models
    settings = read_settings(table, columns.settings, ", ")
    return models + " (" + settings + ")" if columns.model or source.model else settings


# From the long frame to each model's rows


def _split_models(frame: pd.DataFrame, wanted: str | None) -> _Models:
    """Split the long frame by model. Each filter counts as a model, unless one is ``wanted``."""
    parts = frame.groupby(["model", "section", "filter"], sort=False).indices
    tree: dict[str, dict[str, dict[str, np.ndarray]]] = {}
    for (model, section, name), rows in sorted(parts.items(), key=lambda part: part[1][0]):
        tree.setdefault(model, {}).setdefault(section, {})[name] = rows
    check_model_count(len(tree))
    if wanted is not None and wanted not in (names := frame["filter"].unique()):
        raise InputError(f"No row has the filter {wanted!r}. {suggest(wanted, names)}")

    models: _Models = {}
    substitutes: dict[str, str] = {}
    for model, sections in tree.items():
        choices = _filter_choices(sections, wanted)
        for name, filters in choices.items():
            rows = frame.take(np.concatenate([sections[s][f] for s, f in filters.items()]))
            key = model, name if len(choices) > 1 else ""
            label = _with_filter(model or str(rows["source"].iloc[0].table.path), key[1])
            # A column that only some of the model's files have is of no use.
            optional = rows.columns.intersection(["task", "id", "document", "classes", *ROLE_KEYS])
            unfilled = [column for column in optional if rows[column].hasnans]
            models[key] = ModelRows.of(label, rows.drop(columns=unfilled))
            substitutes |= {s or model: f for s, f in filters.items() if f not in (name, "none")}
    if substitutes and (wanted or len(models) > len(tree)):
        used = listing((f"{name} for {section}" for section, name in substitutes.items()), 4)
        log.warning("A task that lacks the filter uses its own first one: %s.", used)
    return models


def _filter_choices(
    sections: Mapping[str, Mapping[str, Any]], wanted: str | None
) -> dict[str, dict[str, str]]:
    """Each filter that counts as a model, with the filter that it uses in each section."""
    rivals = [name for filters in sections.values() if len(filters) > 1 for name in filters]
    choices: dict[str, dict[str, str]] = {}
    for name in [wanted] if wanted else rivals or [""]:
        used = {s: name if name in own else next(iter(own)) for s, own in sections.items()}
        if used not in choices.values():
            choices[name] = used
    return choices


def _with_filter(model: str, name: str) -> str:
    return f"{model} ({name})" if name else model


def _tasks(rows: ModelRows) -> list[str]:
    return list(rows.frame["task"].unique()) if "task" in rows.frame else []


def _within_tasks(models: _Models) -> _Models:
    """With several tasks, prefix each id with its task, and make the tasks the default groups."""
    names = dict.fromkeys(task for rows in models.values() for task in _tasks(rows))
    if len(names) < 2:
        return models
    if all(len(_tasks(rows)) == 1 and "document" in rows.frame for rows in models.values()):
        log.warning("The models ran different tasks, which count as one: %s.", listing(names, 4))
        return models  # comparing their documents will show whether that is right

    def within(rows: ModelRows) -> ModelRows:
        if (tasks := rows.get("task")) is None:
            return rows
        if "groups" not in rows.frame:
            rows = rows.assign(groups=tasks)
        return rows if rows.ids is None else rows.assign(id=tasks + "/" + rows.ids)

    return {key: within(rows) for key, rows in models.items()}


# From each model's rows to the columns of the loss table


class _LossColumn(NamedTuple):
    """The column ``loss_k`` of some matched rows."""

    rows: ModelRows
    k: int

    @property
    def losses(self) -> np.ndarray:
        return self.rows.frame[f"loss_{self.k}"].to_numpy()

    def locate(self, position: int) -> str:
        """The file, row and column that an example's loss comes from."""
        source, row = self.rows.frame[["source", "row"]].iloc[position]
        metric = source.metrics[self.k]
        return source.table.where(row, metric.column or metric.name)


def _first_source(rows: ModelRows) -> _LossSource:
    return rows.frame["source"].iloc[0]


def _losses(rows: ModelRows) -> pd.DataFrame:
    return rows.frame[[f"loss_{k}" for k in range(len(_first_source(rows).metrics))]]


def _averaged(rows: ModelRows) -> ModelRows:
    """A row for each id, with the mean of its losses."""
    fields = MUST_AGREE | {"clusters": "cluster", "document": str(_first_source(rows).document)}
    constant = {what: rows.get(column) for column, what in fields.items()}
    repeats = Repeats(rows.frame["id"].to_numpy(), constant, rows.name)
    compared = rows.compared_columns.columns
    varying = {name for name, cells in compared.items() if repeats.differ(cells).any()}
    means = {name: repeats.mean(losses.to_numpy()) for name, losses in _losses(rows).items()}
    return replace(rows.take(repeats.first).assign(**means), varying=varying)


def _match(models: _Models) -> tuple[dict[str, _LossColumn], Examples, DataWarning | None]:
    """Match every model to the first that has ids. Returns named columns, and the examples."""
    leader = max(models.values(), key=lambda rows: rows.ids is not None)
    models = {key: rows.matched_to(leader).reordered_like(leader) for key, rows in models.items()}
    others = [rows for rows in models.values() if rows is not leader]
    examples, warning = common_examples([leader, *others], leader.examples())

    columns = {}
    for model, group in groupby(models.items(), key=lambda item: item[0][0]):
        filters = {filter_name: rows for (_, filter_name), rows in group}
        names = [metric.name for metric in _first_source(next(iter(filters.values()))).metrics]
        for (k, name), (filter_name, rows) in product(enumerate(names), filters.items()):
            label = f"{model} / {name}" if model and len(names) > 1 else model or name
            columns[_with_filter(label, filter_name)] = _LossColumn(rows, k)
    check_model_count(len(columns))
    return columns, replace(examples, metadata=leader.metadata()), warning


def _without_unscored(
    columns: dict[str, _LossColumn], examples: Examples, caveats: list[str]
) -> tuple[dict[str, _LossColumn], Examples]:
    """Leave out the examples that any log has no score for, and add that to the ``caveats``."""
    unscored = {name: np.isnan(column.losses) for name, column in columns.items()}
    lacking = np.logical_or.reduce(list(unscored.values()))
    if not lacking.any():
        return columns, examples
    if lacking.all():
        raise InputError("No example has a score from every model. Choose a metric with value=.")
    counts = listing((f"{name} {own.sum():,}" for name, own in unscored.items() if own.any()), 4)
    caveats.append(
        f"{lacking.sum():,} of {len(lacking):,} examples lack a score ({counts}), and are left out "
        "for every model. The figures hold only for examples that get one."
    )
    log.warning("%s", caveats[-1])
    kept = np.flatnonzero(~lacking)
    columns = {name: _LossColumn(rows.take(kept), k) for name, (rows, k) in columns.items()}
    return columns, replace(examples.take(kept), identity=examples.identity)


def _find_dependence(
    columns: dict[str, _LossColumn], examples: Examples, keys: LossFileKeys
) -> DataWarning | None:
    """Make repeated ids, or documents that tasks share, the ``examples``' clusters.

    Repeats without ids cannot be clustered, and get the warning that is returned.
    """
    name, first = next(iter(columns.items()))
    if keys.id is None and examples.clusters is None and has_repeats(examples.ids):
        examples.clusters = examples.ids
        ids = [_first_source(column.rows).columns.id for column in columns.values()]
        warn_of_repeated_ids(examples.ids, next(filter(None, ids)))
    if examples.dependent:
        return None
    if len(_tasks(first.rows)) > 1 and "document" in first.rows.frame:
        pairs = first.rows.frame[["task", "document"]].drop_duplicates()
        if (shared := pairs["document"].duplicated().sum()) > _CHANCE_OVERLAP * len(pairs):
            examples.clusters = first.rows.frame["document"].to_numpy().astype(str)
            log.warning(
                f"{shared:,} examples recur in another task. They are resampled together, with no "
                "guarantee. Give one task's logs at a time, or set "
                f"'drop=[{_first_source(first.rows).document}]' if they are different examples."
            )
            return None
    has_ids_or_drop = first.rows.ids is not None or keys.drop
    return None if has_ids_or_drop else check_appended(name, first.losses, "values")
