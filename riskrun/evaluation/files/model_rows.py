"""One model's rows: taken from a table, and joined across its files, tasks and filters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskrun.data.columns.roles import NO_GROUP, ORDER
from riskrun.data.described import Metadata, Part
from riskrun.data.reading.reader import Table
from riskrun.errors import InputError, listing, suggest
from riskrun.evaluation.checks import Rows
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files import matching
from riskrun.evaluation.files.loss_layout import Layout
from riskrun.evaluation.loss_table import check_model_count
from riskrun.keys.assessment import LossFileKeys
from riskrun.progress import log

Arrays = dict[str, np.ndarray]


class Values(NamedTuple):
    """A table's losses or scores, which are NaN only where a log has none."""

    column: str
    numbers: np.ndarray
    are_scores: bool
    boolean: bool = False


@dataclass
class ModelRows:
    model: str
    filter: str | None
    losses: np.ndarray
    #: ``ids``, ``tasks``, and the fields of ``Examples``.
    facts: Arrays
    #: Digests of a log's examples, by the name of what was digested.
    documents: Arrays
    #: The other columns, some of which may tell the examples apart.
    others: Rows
    where: Callable[[int], str]
    from_scores: bool
    boolean: bool
    described: Metadata

    def take(self, rows: np.ndarray) -> "ModelRows":
        return replace(
            self,
            losses=self.losses[rows],
            facts=_taken(self.facts, rows),
            documents=_taken(self.documents, rows),
            others=replace(self.others, columns=_taken(self.others.columns, rows)),
            where=lambda row: self.where(rows[row]),
            described=self.described.take(rows),
        )


def _taken(arrays: Mapping[str, np.ndarray], rows: np.ndarray) -> Arrays:
    return {name: values[rows] for name, values in arrays.items()}


def _facts(table: Table, layout: Layout, task: str | None, keys: LossFileKeys) -> Arrays:
    facts = {
        field: matching.read_description(table, field, names, keys)
        for field, names in layout.described.items()
    }
    if layout.task is not None:
        facts["tasks"] = table.cells(layout.task).astype(str)
    elif task:
        facts["tasks"] = np.full(len(table), task)
    if layout.id is not None:
        facts["ids"] = matching.read_ids(table, layout.id)
    if layout.classes is not None:
        labels = table.labels(layout.classes)
        facts["classes"] = np.where(labels == "", NO_GROUP, labels).astype(str)
    return facts


def _sections(table: Table, layout: Layout) -> Iterator[tuple[str, str, str, np.ndarray]]:
    """The model, the settings, the filter and the rows of each section, in the table's order."""

    def names(column: str | None) -> np.ndarray | str:
        return "" if column is None else matching.read_names(table, column)

    named = {"model": names(layout.model), "settings": "", "filter": names(layout.filter)}
    frame = pd.DataFrame(named, range(len(table)))
    for k, column in enumerate(layout.settings):
        frame["settings"] += f"{', ' if k else ''}{column}=" + pd.Series(names(column))
    # Without filters, the tasks' rows stay in their order.
    frame["task"] = names(layout.task if layout.filter else None)
    if layout.model is not None and (unnamed := (frame["model"] == "").to_numpy()).any():
        raise InputError(f"{table.where(unnamed.argmax(), layout.model)}: no model is named.")
    check_model_count(len(frame[["model", "settings"]].drop_duplicates()))
    sections = frame.groupby(list(frame), sort=False).indices
    for (model, settings, kept, _), rows in sorted(sections.items(), key=lambda item: item[1][0]):
        yield model, settings, kept, rows


def _losses(table: Table, values: Values, score_max: float) -> np.ndarray:
    if not values.are_scores:
        return values.numbers
    if (values.numbers > score_max).any():
        row = int(np.nanargmax(values.numbers))
        raise InputError(
            f"{table.where(row, values.column)}: the score {values.numbers[row]:g} is above "
            f"score_max={score_max:g}. Set score_max to the best score that is possible."
        )
    return score_max - values.numbers


def other_columns(table: Table, layout: Layout, keys: LossFileKeys) -> Rows:
    """The columns that may describe the examples: none that holds a model's name or results."""
    measured = (usual.is_loss, usual.is_score, usual.is_effort)
    results = [name for name in table.columns if any(is_(name) for is_ in measured)]
    roles = [layout.model, layout.id, layout.filter, *layout.settings, *layout.values]
    return Rows.of(table, without=[*results, *roles, *(keys.drop or [])])


def describing(
    table: Table, layout: Layout, keys: LossFileKeys, own: Sequence[str] = ()
) -> Metadata:
    """The columns that are left to describe the examples. ``own`` names a tool's fields."""
    roles = [layout.model, layout.filter, *layout.settings, *layout.values]
    return Metadata.by(Part.of(table, [*roles, *own, *(keys.drop or [])]))


def split_table(
    table: Table,
    layout: Layout,
    assessed: Mapping[str, Values],
    keys: LossFileKeys,
    *,
    owner: str,
    others: Rows,
    described: Metadata,
    task: str | None = None,
    documents: Arrays | None = None,
) -> Iterator[ModelRows]:
    """The rows of each model, filter and task. Without an ``owner``, the columns name models."""
    facts = _facts(table, layout, task, keys)
    losses = {name: _losses(table, values, keys.score_max) for name, values in assessed.items()}
    for model, settings, kept, rows in _sections(table, layout):
        model = model or owner
        model = f"{model} ({settings})" if model and settings else model or settings
        own, own_documents = _taken(facts, rows), _taken(documents or {}, rows)
        own_others = replace(others, columns=_taken(others.columns, rows))
        if len(rows) < len(table):
            own_others.source = f"{others.source} ({model or kept})"
        if (layout.model or settings) and keys.time == ORDER and ORDER not in table.columns:
            own["times"] = np.arange(len(rows), dtype=np.float64)
        for name, values in assessed.items():
            yield ModelRows(
                f"{model} / {name}" if model and len(assessed) > 1 else model or name,
                kept,
                losses[name][rows],
                own,
                own_documents,
                own_others,
                _locator(table, rows, values.column),
                values.are_scores,
                values.boolean and (not values.are_scores or keys.score_max == 1),
                described.take(rows),
            )


def _locator(table: Table, rows: np.ndarray, column: str) -> Callable[[int], str]:
    return lambda row: table.where(rows[row], column)


def _concatenated(parts: Sequence[Mapping[str, np.ndarray]]) -> Arrays:
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in shared}


def _joined(parts: Sequence[ModelRows]) -> ModelRows:
    first = parts[0]
    if len(parts) == 1:
        return first
    starts = np.cumsum([0, *(len(part.losses) for part in parts)])

    def where(row: int) -> str:
        k = int(np.searchsorted(starts, row, "right")) - 1
        return parts[k].where(row - starts[k])

    return ModelRows(
        first.model,
        None,
        np.concatenate([part.losses for part in parts]),
        _concatenated([part.facts for part in parts]),
        _concatenated([part.documents for part in parts]),
        replace(first.others, columns=_concatenated([part.others.columns for part in parts])),
        where,
        all(part.from_scores for part in parts),
        all(part.boolean for part in parts),
        Metadata.stacked([part.described for part in parts]),
    )


#: One model's rows by task, and then by filter.
_Tasks = dict[str, dict[str | None, list[ModelRows]]]


def _filter_choices(tasks: _Tasks, wanted: str | None) -> dict[str | None, dict[str, str | None]]:
    """Each filter that makes a model, with the filter that it uses in each task."""
    rivals = [kept for own in tasks.values() if len(own) > 1 for kept in own]
    choices: dict[str | None, dict[str, str | None]] = {}
    for kept in [wanted] if wanted or not rivals else rivals:
        used = {task: kept if kept in own else next(iter(own)) for task, own in tasks.items()}
        if used not in choices.values():
            choices[kept] = used
    return choices


def by_model(parts: Sequence[ModelRows], wanted: str | None) -> dict[str, ModelRows]:
    """A task's filters are different models. A task that lacks a filter gives it its first."""
    found: dict[str, _Tasks] = {}
    for part in parts:
        task = str(part.facts.get("tasks", [""])[0])
        filters = found.setdefault(part.model, {}).setdefault(task, {})
        filters.setdefault(part.filter, []).append(part)
    if wanted is not None and wanted not in (every := dict.fromkeys(str(p.filter) for p in parts)):
        raise InputError(f"No row has the filter {wanted!r}. {suggest(wanted, every)}")
    models, stand_ins = {}, dict[str, str | None]()
    for name, tasks in found.items():
        choices = _filter_choices(tasks, wanted)
        for kept, used in choices.items():
            chosen = [part for task, own in used.items() for part in tasks[task][own]]
            models[f"{name} ({kept})" if len(choices) > 1 else name] = _joined(chosen)
            stand_ins |= {t or name: own for t, own in used.items() if own not in (kept, "none")}
    if stand_ins and (wanted or len(models) > len(found)):
        told = listing((f"{own} for {task}" for task, own in stand_ins.items()), 4)
        log.warning("Where a filter is lacking, the first stands in: %s.", told)
    check_model_count(len(models))
    return models
