"""A loss table from files of losses or scores: wide, long, or one for each model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskrun.assessment import matching
from riskrun.assessment.loss_layout import Layout, decide_layout
from riskrun.assessment.loss_table import Column, Examples, LossTable, check_model_count
from riskrun.assessment.model_files import announce, find_files, model_names, read_files, task_of
from riskrun.data.reader import Table
from riskrun.data.roles import NO_GROUP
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


def _by_model(parts: Sequence[_Part]) -> dict[str, _Part]:
    """A task's filters are different models. A task that has only one belongs to each of those."""
    found: dict[str, list[_Part]] = {}
    for part in parts:
        found.setdefault(part.model, []).append(part)
    models = {}
    for name, own in found.items():
        tasks = [str(part.facts.get("tasks", [""])[0]) for part in own]
        rivals = [part for part, task in zip(own, tasks, strict=True) if tasks.count(task) > 1]
        filters = list(dict.fromkeys(part.filter for part in rivals))
        if len(filters) < 2:
            models[name] = _joined(own)
            continue
        for kept in filters:
            chosen = [
                p
                for p, t in zip(own, tasks, strict=True)
                if p.filter == kept or tasks.count(t) == 1
            ]
            models[f"{name} ({kept})"] = _joined(chosen)
    check_model_count(len(models))
    return models


def _averaged(name: str, part: _Part) -> _Part:
    codes, ids = pd.factorize(part.facts["ids"])
    first = np.unique(codes, return_index=True)[1]
    for field in part.facts.keys() & {*_SHARED, "clusters"}:
        if (differ := part.facts[field] != part.facts[field][first][codes]).any():
            raise InputError(
                f"{name}: the rows of the id {ids[codes[differ.argmax()]]} differ in their "
                f"{_SHARED.get(field, 'cluster')}, so they are not one example to average. Give "
                "each example an id of its own."
            )
    return part._replace(
        values=np.bincount(codes, part.values) / np.bincount(codes),
        facts={field: values[first] for field, values in part.facts.items()},
        where=lambda row: part.where(first[row]),
        boolean=False,
    )


def _aligned(models: dict[str, _Part]) -> tuple[dict[str, Column], Examples]:
    (first, reference), columns = next(iter(models.items())), {}
    by_id, size = all("ids" in part.facts for part in models.values()), len(reference.values)
    facts = {"ids": np.arange(1, size + 1)} | reference.facts
    for name, part in models.items():
        if by_id:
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
        parts, decided, left_out = list[_Part](), {}, {}
        for name, table in tables:
            layout, source = decide_layout(table, self, scores, alone), str(table.path)
            decided[source] = f"{'scores' if scores else 'losses'}: {layout}."
            if layout.left_out:
                advice = "value= or columns= overrules this"
                left_out[source] = f"not assessed: {listing(layout.left_out, 8)}. {advice}."
            parts += self._parts(table, layout, name, scores, alone and not task_of(table.path))
        announce(decided)
        announce(left_out, "warning")
        return self._table(_by_model(parts), scores)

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
            {role: "" if name is None else table.cells(name) for role, name in named.items()},
            range(len(table)),
        )
        if layout.model is not None and (unnamed := (frame["model"] == "").to_numpy()).any():
            raise InputError(f"{table.where(unnamed.argmax(), layout.model)}: no model is named.")
        check_model_count(frame["model"].nunique())
        sections = frame.groupby(list(named), sort=False).indices
        filters = frame["filter"].unique()
        if self.filter is None or len(filters) == 1:
            return dict(sorted(sections.items(), key=lambda item: item[1][0]))
        if self.filter not in filters:
            raise InputError(
                f"{table.path} has no filter {self.filter!r}. {suggest(self.filter, filters)}"
            )
        choices = frame.groupby("task")["filter"].nunique()
        return {
            k: rows for k, rows in sections.items() if k[1] == self.filter or choices[k[2]] == 1
        }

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
                    self._values(table, name, rows, scores),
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
            caveats.append(
                f"Rows with the same {self.id} were averaged, so each risk is that of the averages."
            )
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
