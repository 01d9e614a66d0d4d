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
from dataclasses import dataclass, field, replace
from itertools import groupby, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskrun.data.examples import Examples, ModelLosses
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.tables.roles import NO_GROUP, is_order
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
from riskrun.evaluation.files.logs import selection
from riskrun.evaluation.files.logs.log import LogFile
from riskrun.evaluation.files.logs.selection import ModelLog
from riskrun.evaluation.files.long_frame import (
    MUST_AGREE,
    ROLE_KEYS,
    ModelRows,
    Repeats,
    Source,
    common_examples,
    has_repeats,
    read_ids,
    read_names,
    read_role,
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


class _ModelTable(NamedTuple):
    table: Table
    #: The model that is named after the file. Empty for a single file, whose columns name models.
    model: str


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

        def read(path: Path) -> _ModelTable | ModelLog:
            model, log_file = files[path]
            if log_file is not None:
                return ModelLog(log_file.read(), model, log_file.task)
            return _table_or_log(read_file(path, self), model if len(files) > 1 else "")

        return _loss_table(read_each(list(files), read), self, key == "scores")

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
        models = selection.logs_by_model(list(named.values()))
        names = {file.path: model for model, files in models.items() for file in files}
        if others := [path for path in found if path not in named]:
            for path, name in zip(others, model_names(others), strict=True):
                names[path] = str(path) if name in models else name
        check_model_count(len(set(names.values())))
        return {path: (name, found[path]) for path, name in names.items()}


def _table_or_log(table: Table, model: str) -> _ModelTable | ModelLog:
    found = selection.log_in(table)
    return _ModelTable(table, model) if found is None else ModelLog(found, model)


def _loss_table(
    files: Sequence[_ModelTable | ModelLog], keys: LossFileKeys, scores: bool
) -> LossTable:
    """Build the long frame, split it by model, average the repeats, and match the models."""
    if keys.value and keys.columns:
        raise InputError("Set value= for one column or columns= for several, not both.")
    tables = [file for file in files if isinstance(file, _ModelTable)]
    logs = [file for file in files if isinstance(file, ModelLog)]
    builder = _FrameBuilder(keys, scores, alone=len(files) == 1)
    for table, model in tables:
        builder.add_table(table, model)
    builder.add_logs(logs)
    log_per_file(builder.decisions)
    log_per_file(builder.left_out, logging.WARNING)

    models = _within_tasks(_split_models(pd.concat(builder.frames, ignore_index=True), keys.filter))
    caveats, binary = builder.caveats(), builder.is_binary()
    bound = _bound(models, keys.score_max) if builder.has_only_scores() else None
    repeated = [key for key, rows in models.items() if has_repeats(rows.ids)]
    if repeated and keys.id is not None:
        models |= {key: _averaged(models[key]) for key in repeated}
        caveats, binary = [*caveats, Repeats.caveat(keys.id)], False
    columns, examples, warning = _match(models)
    columns, examples = _without_unscored(columns, examples, caveats)
    warnings = [warning, _find_dependence(columns, examples, keys), *builder.warnings]
    if len(columns) > len(examples):
        log.warning(
            f"There are more models ({len(columns)}) than examples ({len(examples)}). If the table "
            "is turned on its side, transpose it: it needs a row for each example."
        )

    losses = {n: ModelLosses(c.losses.copy(), examples, where=c.locate) for n, c in columns.items()}
    apply_warnings(warnings, losses.values())
    every_table = [f.table if isinstance(f, _ModelTable) else f.log.table for f in files]
    reason = next(filter(None, (training_rows_reason(table, keys) for table in every_table)), None)
    return LossTable(
        losses, 1.0 if binary else bound, uncertified_reason=reason, caveats=caveats, binary=binary
    )


# From tables and logs to the long frame


class _Values(NamedTuple):
    """A column of losses or scores. Only a log's may have NaN, for an example without a score."""

    name: str
    #: Its name in the file, which for a log may be longer.
    column: str
    numbers: np.ndarray
    are_scores: bool
    is_boolean: bool


@dataclass(eq=False)
class _LossSource(Source):
    #: Its assessed columns. The k-th becomes ``loss_k``.
    values: list[_Values] = field(default_factory=list)
    id_column: str | None = None


class _FrameBuilder:
    """Collects each file's part of the long frame, and what is to be said about the files."""

    def __init__(self, keys: LossFileKeys, scores: bool, alone: bool) -> None:
        self.keys, self.scores, self.alone = keys, scores, alone
        self.frames: list[pd.DataFrame] = []
        self.warnings: list[DataWarning | None] = []
        #: By file: which column was taken for what, and which columns are not assessed.
        self.decisions: dict[str, str] = {}
        self.left_out: dict[str, str] = {}
        self._values: list[_Values] = []
        self._metrics: list[str] = []

    def caveats(self) -> list[str]:
        caveats = [f"From the logs: {listing(self._metrics, 4)}."] if self._metrics else []
        if any(values.are_scores for values in self._values):
            best = self.keys.score_max
            caveats.insert(0, f"The loss is {best:g} minus the score, so lower is better.")
        return caveats

    def is_binary(self) -> bool:
        """Whether the losses can only be 0 or 1, as the files hold True and False."""
        is_unit = self.keys.score_max == 1
        return all(v.is_boolean and (is_unit or not v.are_scores) for v in self._values)

    def has_only_scores(self) -> bool:
        return all(values.are_scores for values in self._values)

    def add_table(self, table: Table, model: str) -> None:
        keys, path = self.keys, str(table.path)
        scores = self.scores if keys.higher_is_better is None else keys.higher_is_better
        columns = find_loss_columns(table, keys, scores, self.alone)
        results = [*columns.of_models, *(keys.drop or [])]
        measured = [n for n in table.columns if usual.is_measure(n) or usual.is_usage(n)]
        source = _LossSource(
            table,
            not_compared=[*results, *measured, columns.id],
            metadata=Metadata.by(TableRows.of(table, results)),
            values=[_table_values(table, name, scores) for name in columns.values],
            id_column=columns.id,
        )
        self._add(source, columns, model)
        self.warnings += columns.warnings
        kind = "scores" if scores else "losses"
        self.decisions[path] = f"{kind}: {listing(columns.values, 6)}{columns.describe()}."
        if columns.left_out:
            names = listing(columns.left_out, 8)
            self.left_out[path] = f"not assessed: {names}. value= or columns= overrules this."

    def add_logs(self, logs: Sequence[ModelLog]) -> None:
        self.warnings += selection.choose_metrics(logs, self.keys, self.scores)
        self._metrics = [*dict.fromkeys(str(metric) for entry in logs for metric in entry.metrics)]
        for entry in (entry for entry in logs if entry.metrics):
            self._add_log(entry)

    def _add_log(self, entry: ModelLog) -> None:
        keys, table, metrics = self.keys, entry.log.table, entry.log.metrics
        document, hashes = entry.log.documents or (None, np.empty(0))
        known = [*entry.log.fields, *(metric.name for metric in metrics if metric.column is None)]
        if document is not None:  # as a column, drop= and cluster= can name it
            table.columns.setdefault(document, hashes.astype(object))
            known.append(document)
        columns = find_log_columns(table, keys, self.alone, known, entry.log.id)
        # Only the example's own fields describe it, and not the model's answers or their scores.
        shown = replace(table, nested={})
        nested = {n: x for n, x in table.nested.items() if n.startswith(_EXAMPLE_FIELDS)}
        shown.columns.update(nested)
        hidden = [name for name in entry.log.fields if not name.startswith(_EXAMPLE_FIELDS)]
        hidden += [*(metric.column or metric.name for metric in metrics), *(keys.drop or [])]
        metadata = Metadata.by(TableRows.of(shown, [*columns.of_models, *hidden, document]))
        if document in map(table.match, keys.drop or []):
            document = None
        not_compared = [name for name in table.columns if name != document]
        source = _LossSource(
            table, not_compared, metadata, document, _log_values(entry), columns.id
        )
        self._add(source, columns, entry.model, entry.task, hashes if document else None)

        chosen = {metric.name for metric in entry.metrics}
        others = [metric.name for metric in metrics if metric.name not in chosen]
        self.decisions[str(table.path)] = (
            f"{entry.log.tool}: {entry.describe(self.scores)}{columns.describe()}."
            + (f" value= chooses another metric: {listing(others, 5)}." if others else "")
        )

    def _add(
        self,
        source: _LossSource,
        columns: LossColumns,
        model: str,
        task: str | None = None,
        documents: np.ndarray | None = None,
    ) -> None:
        """``model`` and ``task`` are the whole file's, unless it has a column for them."""
        table, keys = source.table, self.keys
        tasks = table.cells(columns.task) if columns.task else task or None
        data: dict[str, Any] = {
            role: read_role(table, role, names, keys) for role, names in columns.described.items()
        }
        data |= {"task": tasks, "document": documents, "id": None, "filter": ""}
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
        for k, values in enumerate(source.values):
            data[f"loss_{k}"] = _as_losses(table, values, keys.score_max)
        self._values += source.values
        frame = source.to_frame(data | {"model": _model_of_rows(table, columns, model)})
        if (columns.model or columns.settings) and keys.time and is_order(table, keys.time):
            frame["times"] = frame.groupby(["model", "section", "filter"]).cumcount().astype(float)
        self.frames.append(frame)


def _table_values(table: Table, name: str, scores: bool) -> _Values:
    numbers, kind = table.strict_numbers(name), "score" if scores else "loss"
    if len(gaps := np.flatnonzero(np.isnan(numbers))):
        cell = str(table.columns[name][gaps[0]])
        fault = f"{cell!r} is not a {kind}" if cell else "the value is missing"
        raise InputError(
            f"{table.where(gaps[0], name)}: {fault}. "
            f"Every model needs a {kind} for every example: fill it in, or remove the row."
        )
    return _Values(name, name, numbers, scores, table.is_boolean(name))


def _log_values(entry: ModelLog) -> list[_Values]:
    table, values = entry.log.table, {}
    for metric in entry.metrics:
        name, higher = metric.name, bool(metric.higher_is_better)
        if is_column := metric.column is None and name in table.columns:
            table.strict_numbers(name)  # refuses a word, which is not a missing score
        if not np.isfinite(metric.values).any():
            raise InputError(f"{table.path} has no {name} for any example. Choose with value=.")
        is_boolean = is_column and table.is_boolean(name)
        values[name] = _Values(name, metric.column or name, metric.values, higher, is_boolean)
    return list(values.values())


def _as_losses(table: Table, values: _Values, score_max: float) -> np.ndarray:
    if not values.are_scores:
        return values.numbers
    if (values.numbers > score_max).any():
        row = int(np.nanargmax(values.numbers))
        raise InputError(
            f"{table.where(row, values.column)}: the score {values.numbers[row]:g} is above "
            f"score_max={score_max:g}. Set score_max to the best score that is possible."
        )
    return score_max - values.numbers


def _model_of_rows(table: Table, columns: LossColumns, default: str) -> np.ndarray | str:
    """Each row's model, as in ``bert (lr=0.1)``. ``default`` serves if no column names it."""
    models: Any = default
    if columns.model is not None:
        models = read_names(table, columns.model)
        if (unnamed := models == "").any():
            raise InputError(f"{table.where(unnamed.argmax(), columns.model)}: no model is named.")
    if not columns.settings:
        return models
    settings = read_settings(table, columns.settings, ", ")
    return models + " (" + settings + ")" if columns.model or default else settings


# From the long frame to each model's rows


def _split_models(frame: pd.DataFrame, wanted: str | None) -> _Models:
    """Split the long frame by model. Each filter makes another model, unless one is ``wanted``."""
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
            models[key] = ModelRows.of(label, _without_unfilled(rows))
            substitutes |= {s or model: f for s, f in filters.items() if f not in (name, "none")}
    if substitutes and (wanted or len(models) > len(tree)):
        used = listing((f"{name} for {section}" for section, name in substitutes.items()), 4)
        log.warning("A task that lacks the filter uses its own first one: %s.", used)
    return models


def _filter_choices(
    sections: Mapping[str, Mapping[str, Any]], wanted: str | None
) -> dict[str, dict[str, str]]:
    """Each filter that makes a model, with the filter that it uses in each section."""
    rivals = [name for filters in sections.values() if len(filters) > 1 for name in filters]
    choices: dict[str, dict[str, str]] = {}
    for name in [wanted] if wanted else rivals or [""]:
        used = {s: name if name in own else next(iter(own)) for s, own in sections.items()}
        if used not in choices.values():
            choices[name] = used
    return choices


def _with_filter(model: str, name: str) -> str:
    return f"{model} ({name})" if name else model


def _without_unfilled(rows: pd.DataFrame) -> pd.DataFrame:
    """One model's rows, without the columns that any of its files lacks."""
    optional = rows.columns.intersection(["task", "id", "document", "classes", *ROLE_KEYS])
    return rows.drop(columns=[name for name in optional if rows[name].hasnans])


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
        return source.table.where(row, source.values[self.k].column)


def _first_source(rows: ModelRows) -> _LossSource:
    return rows.frame["source"].iloc[0]


def _losses(rows: ModelRows) -> pd.DataFrame:
    return rows.frame[[f"loss_{k}" for k in range(len(_first_source(rows).values))]]


def _bound(models: _Models, score_max: float) -> float | None:
    """Scores that are never negative have losses of at most ``score_max``."""
    has_negative = any((_losses(rows) > score_max).any(axis=None) for rows in models.values())
    return None if has_negative or score_max <= 0 else score_max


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
        names = [values.name for values in _first_source(next(iter(filters.values()))).values]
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
        ids = [_first_source(column.rows).id_column for column in columns.values()]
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
