"""A loss table from files of losses or scores: wide, long, or one for each model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskrun.assessment.files import matching
from riskrun.assessment.files.loss_layout import Layout, decide_layout
from riskrun.assessment.files.model_files import (
    announce,
    find_files,
    model_names,
    read_files,
    task_of,
)
from riskrun.assessment.loss_table import Column, Examples, LossTable, check_model_count
from riskrun.data.columns.roles import NO_GROUP
from riskrun.data.reading.reader import Table
from riskrun.errors import InputError, listing, suggest
from riskrun.keys.assessment import LossFileKeys
from riskrun.progress import log

#: What must be the same in every row of one example, and its name in a message.
_SHARED = {"groups": "group", "classes": "label", "digest": "doc_hash", "weights": "weight"}


class _Part(NamedTuple):
    """One model's rows in one file. ``facts`` has ``ids``, ``tasks`` and the examples' fields."""

    model: str
    filter: str | None
    values: np.ndarray
    facts: dict[str, np.ndarray]
    where: Callable[[int], str]
    boolean: bool


def _facts(table: Table, layout: Layout) -> dict[str, np.ndarray]:
    facts = {
        field: matching.read_description(table, field, names)
        for field, names in layout.described.items()
    }
    if layout.task is not None:
        facts["tasks"] = table.cells(layout.task).astype(str)
    elif task := task_of(table.path):
        facts["tasks"] = np.full(len(table), task)
    if layout.id is not None:
        facts["ids"] = matching.read_ids(table, layout.id)
    if layout.classes is not None:
        labels = table.labels(layout.classes)
        facts["classes"] = np.where(labels == "", NO_GROUP, labels).astype(str)
    if layout.digest is not None:
        facts["digest"] = table.text(layout.digest).astype(str)
    return facts


def _joined(parts: Sequence[_Part]) -> _Part:
    """One model's rows from all its files. An id is taken within its task."""
    shared = [name for name in parts[0].facts if all(name in part.facts for part in parts)]
    facts = {name: np.concatenate([part.facts[name] for part in parts]) for name in shared}
    starts = np.cumsum([0, *(len(part.values) for part in parts)])

    def where(row: int) -> str:
        k = int(np.searchsorted(starts, row, "right")) - 1
        return parts[k].where(row - starts[k])

    values = np.concatenate([part.values for part in parts])
    boolean = all(part.boolean for part in parts)
    return _Part(parts[0].model, None, values, facts, where, boolean)


def _within_tasks(models: dict[str, _Part]) -> None:
    """With several tasks, an id is taken within its task, and the tasks are the groups."""
    tasks = {
        task for part in models.values() for task in pd.unique(part.facts.get("tasks", np.empty(0)))
    }
    for facts in (part.facts for part in models.values() if len(tasks) > 1):
        if "tasks" in facts:
            facts.setdefault("groups", facts["tasks"])
            if "ids" in facts:
                facts["ids"] = np.char.add(np.char.add(facts["tasks"], "/"), facts["ids"])


def _by_model(parts: Sequence[_Part], wanted: str | None) -> dict[str, _Part]:
    """A task's filters are different models. A task that lacks a filter gives it its first."""
    found: dict[str, dict[str, dict[str | None, list[_Part]]]] = {}
    for part in parts:
        task = str(part.facts.get("tasks", [""])[0])
        found.setdefault(part.model, {}).setdefault(task, {}).setdefault(part.filter, []).append(
            part
        )
    if wanted is not None and wanted not in (every := dict.fromkeys(str(p.filter) for p in parts)):
        raise InputError(f"No row has the filter {wanted!r}. {suggest(wanted, every)}")
    models, others = {}, dict[str, str | None]()
    for name, tasks in found.items():
        rivals = [kept for own in tasks.values() if len(own) > 1 for kept in own]
        choices: dict[tuple[str | None, ...], str | None] = {}
        for kept in [wanted] if wanted or not rivals else rivals:
            used = tuple(kept if kept in own else next(iter(own)) for own in tasks.values())
            choices.setdefault(used, kept)
        for used, kept in choices.items():
            by_task = dict(zip(tasks, used, strict=True))
            chosen = [part for task, its in by_task.items() for part in tasks[task][its]]
            models[f"{name} ({kept})" if len(choices) > 1 else name] = _joined(chosen)
            others |= {
                task or name: its for task, its in by_task.items() if its not in (kept, "none")
            }
    if others and (wanted or len(models) > len(found)):
        told = listing((f"{its} for {task}" for task, its in others.items()), 4)
        log.warning("Where a filter is lacking, the first stands in: %s.", told)
    check_model_count(len(models))
    return models


def _averaged(name: str, part: _Part) -> _Part:
    facts = {
        what: part.facts.get(field) for field, what in (_SHARED | {"clusters": "cluster"}).items()
    }
    codes, first = matching.same_ids(part.facts["ids"], facts, name)
    return part._replace(
        values=np.bincount(codes, part.values) / np.bincount(codes),
        facts={field: values[first] for field, values in part.facts.items()},
        where=lambda row: part.where(first[row]),
        boolean=False,
    )


def _aligned(models: dict[str, _Part]) -> tuple[dict[str, Column], Examples]:
    first, columns = max(models, key=lambda name: "ids" in models[name].facts), {}
    size = len(models[first].values)
    facts = {"ids": np.arange(1, size + 1)} | models[first].facts
    for name, part in models.items():
        if "ids" in part.facts:
            rows = matching.match_ids(facts["ids"], part.facts["ids"], name, first)
        else:
            rows = matching.match_positions(size, len(part.values), name, first)
        for field in part.facts.keys() - {"ids"}:
            differ = facts.setdefault(field, part.facts[field][rows]) != part.facts[field][rows]
            if field in _SHARED:
                matching.check_agreement(differ, _SHARED[field], facts["ids"], name, first)
        columns[name] = part.values[rows], (lambda row, p=part, r=rows: p.where(r[row]))
    examples = Examples(**{k: v for k, v in facts.items() if k not in ("tasks", "digest")})  # type: ignore[arg-type]
    return {
        name: Column(x, examples, where=where) for name, (x, where) in columns.items()
    }, examples


@dataclass(kw_only=True)
class LossFile(LossFileKeys):
    """Which columns of ``losses`` or ``scores`` are what. By default, the names tell."""

    def read(self) -> LossTable:
        if (given := self.losses or self.scores) is None or (self.losses and self.scores):
            raise InputError(
                "Set either losses=FILE, where lower is better, or scores=FILE, where higher is."
            )
        scores = self.scores is not None
        paths = find_files(given, "scores" if scores else "losses")
        tables = zip(model_names(paths), read_files(paths, self), strict=True)
        return self.interpret(tables, scores, alone=len(paths) == 1)

    def interpret(
        self, tables: Iterator[tuple[str, Table]], scores: bool, alone: bool = True
    ) -> LossTable:
        """``tables`` come with the name of the model that each would be."""
        parts, decided, left_out, unearned = list[_Part](), {}, {}, None
        for name, table in tables:
            layout, source = decide_layout(table, self, scores, alone), str(table.path)
            decided[source] = f"{'scores' if scores else 'losses'}: {layout}."
            if layout.left_out:
                advice = "value= or columns= overrules this"
                left_out[source] = f"not assessed: {listing(layout.left_out, 8)}. {advice}."
            unearned = unearned or matching.fitted_rows(table, self, np.arange(len(table)))
            parts += self._parts(table, layout, name, scores, alone and not task_of(table.path))
        announce(decided)
        announce(left_out, "warning")
        return replace(self._table(_by_model(parts, self.filter), scores), unearned=unearned)

    def _values(self, table: Table, name: str, rows: np.ndarray, scores: bool) -> np.ndarray:
        values, kind = table.strict_numbers(name)[rows], "score" if scores else "loss"
        if len(gaps := rows[np.isnan(values)]):
            cell = str(table.columns[name][gaps[0]])
            fault = f"{cell!r} is no {kind}" if cell else "the value is missing"
            raise InputError(
                f"{table.where(gaps[0], name)}: {fault}. "
                f"Every model needs a {kind} for every example: fill it in, or remove the row."
            )
        if scores and values.max() > self.score_max:
            raise InputError(
                f"{table.where(rows[values.argmax()], name)}: the score {values.max():g} is above "
                f"score_max={self.score_max:g}. Set score_max to the best score that is possible."
            )
        return self.score_max - values if scores else values

    def _sections(self, table: Table, layout: Layout) -> dict[tuple[str, ...], np.ndarray]:
        """The rows of each model, filter and task."""
        named = {"model": layout.model, "filter": layout.filter, "task": layout.task}
        if layout.filter is None:  # the tasks' rows then stay in their order
            named["task"] = None
        frame = pd.DataFrame(
            {
                role: "" if name is None else matching.read_names(table, name)
                for role, name in named.items()
            },
            range(len(table)),
        )
        if layout.model is not None and (unnamed := (frame["model"] == "").to_numpy()).any():
            raise InputError(f"{table.where(unnamed.argmax(), layout.model)}: no model is named.")
        check_model_count(frame["model"].nunique())
        sections = frame.groupby(list(named), sort=False).indices
        return dict(sorted(sections.items(), key=lambda item: item[1][0]))

    def _parts(
        self, table: Table, layout: Layout, file: str, scores: bool, by_column: bool
    ) -> Iterator[_Part]:
        facts = _facts(table, layout)
        for (model, kept, _), rows in self._sections(table, layout).items():
            owner = model or ("" if by_column else file)
            own = {field: values[rows] for field, values in facts.items()}
            if layout.model and self.time == "order" and "order" not in table.columns:
                own["times"] = np.arange(len(rows), dtype=np.float64)
            for name in layout.values:
                label = f"{owner} / {name}" if owner and len(layout.values) > 1 else owner or name
                yield _Part(
                    label,
                    kept,
                    (-1 if name == layout.negated else 1) * self._values(table, name, rows, scores),
                    own,
                    lambda row, name=name, rows=rows: table.where(rows[row], name),  # type: ignore[misc]
                    table.is_boolean(name) and (not scores or self.score_max == 1),
                )

    def _table(self, models: dict[str, _Part], scores: bool) -> LossTable:
        _within_tasks(models)
        caveats, bound = [], None
        if scores:
            caveats.append(f"The loss is {self.score_max:g} minus the score, so lower is better.")
            if self.score_max > 0 and all(
                p.values.max() <= self.score_max for p in models.values()
            ):
                bound = self.score_max
        repeated = [
            n for n, p in models.items() if matching.has_repeats(p.facts.get("ids", np.arange(0)))
        ]
        if repeated and self.id is not None:
            models |= {name: _averaged(name, models[name]) for name in repeated}
            caveats.append(matching.AVERAGED.format(self.id))
        columns, examples = _aligned(models)
        if repeated and self.id is None and examples.clusters is None:
            examples.clusters = examples.ids
            log.warning(
                "Ids repeat: %s rows have %s different ones. Rows with one id are not independent, "
                "so they are resampled together, with no guarantee. id=COLUMN averages them.",
                *(f"{len(examples.ids):,}", f"{len(set(examples.ids)):,}"),
            )
        if len(columns) > len(examples.ids):
            log.warning(
                "There are more models (%d) than examples (%d). If the table is turned on its "
                "side, transpose it: it needs a row for each example.",
                *(len(columns), len(examples.ids)),
            )
        table = LossTable(columns, bound, caveats=caveats)
        boolean = all(part.boolean for part in models.values())
        return replace(table, bound=1.0, binary=True) if boolean else table
