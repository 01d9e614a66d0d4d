"""Trained runs as a loss table, on one of their own splits.

A run's saved losses are used where they are the ones asked for, which needs neither its model nor
its data. :class:`RunsAndFiles` then adds other libraries' predictions on the same examples, and
columns, such as groups, that the runs did not save.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from riskrun.data.examples import Examples, ModelLosses
from riskrun.data.metadata import Metadata
from riskrun.data.tables.roles import ORDER, named_columns
from riskrun.data.tables.table import Table
from riskrun.data.task import Task
from riskrun.errors import InputError, listing
from riskrun.evaluation.checks import apply_warnings
from riskrun.evaluation.checks.pairing import Indexes
from riskrun.evaluation.classes import follow_order, stated_classes
from riskrun.evaluation.evaluate import RunModel, evaluate
from riskrun.evaluation.files.long_frame import DifferentExamples
from riskrun.evaluation.files.reference import Reference
from riskrun.evaluation.keys import ClassOrder, RunKeys
from riskrun.evaluation.loss_table import LossTable, share_groups, with_pools
from riskrun.evaluation.predictions import AnyLoss, is_auto
from riskrun.evaluation.sources import take_predictions
from riskrun.runs.run import Run, Which, share_data
from riskrun.runs.sweep import studies_of
from riskrun.training.devices import World
from riskrun.training.losses import RATES, DecisionLoss, resolve_loss
from riskrun.training.settings import DecisionKeys

_FOR_NEW_ROWS = "To assess a run on new rows, use: riskrun assess RUN data=FILE"


class _LossUsed(NamedTuple):
    """The loss of one run's column. ``clip`` says that the run clipped it to its ``bound``."""

    name: str
    bound: float | None
    clip: bool


def losses_of_runs(
    runs: Mapping[str, Run],
    choice: RunKeys,
    loss: AnyLoss = "auto",
    keys: Mapping[str, Any] | None = None,
    pools: Mapping[str, list[str]] | None = None,
) -> tuple[LossTable, bool]:
    """The runs' losses on ``choice.split``, and whether all the runs clipped their loss.

    ``keys`` may set the hardware, for a ``loss`` that has to be computed. ``pools`` names the runs
    that are the folds of one model, by that model's name.
    """
    share_data(runs.values())
    searched = studies_of(runs.values()) if choice.split == "val" else {}
    columns, used, metadata = {}, set[_LossUsed](), dict[str, Metadata]()
    for name, run in runs.items():
        saved = run.losses(which := run.choose(choice.checkpoint))
        column, own = _column(run, which, choice.split, saved[choice.split], loss, keys or {})
        if run.path in searched:
            column.uncertified_reason = "a search chose the settings on these examples"
        if (examples := column.examples).metadata is None:  # runs on one table read it once
            own_cells = run.metadata(choice.split, examples.ids)
            examples.metadata = metadata.setdefault(examples.identity, own_cells)
        column.warnings = run.record().get("warnings") or []
        if not choice.weighted and examples.weights is not None:
            identity = replace(run.examples(choice.split), weights=None).digest()
            column.examples = replace(examples, weights=None, identity=identity)
            column = column.with_accuracy()
        columns[name] = column
        used.add(own)
    if len(names := sorted({own.name for own in used})) > 1:
        raise InputError(f"These runs have different losses ({listing(names)}). Set loss= to one.")
    shared = used.pop() if len(used) == 1 else _LossUsed(names[0], None, False)
    share_groups(list(columns.values()))
    table = LossTable(with_pools(columns, pools or {}), shared.bound, loss=shared.name)
    table.known_groups = known_groups(runs.values())
    table.caveats = _caveats(table)
    return table, shared.clip


def known_groups(runs: Iterable[Run]) -> list[str]:
    """The groups that every run with groups has, in any of its splits."""

    def groups_of(run: Run) -> set[str]:
        found = []
        with suppress(InputError):  # a run that was shared may lack its losses
            found = [split.examples.groups for split in run.losses().values()]
        return {str(group) for groups in found if groups is not None for group in set(groups)}

    return sorted(set.intersection(*[*filter(None, map(groups_of, runs))] or [set()]))


def _column(
    run: Run, which: Which, split: str, saved: ModelLosses, loss: AnyLoss, keys: Mapping[str, Any]
) -> tuple[ModelLosses, _LossUsed]:
    """The ``saved`` losses if they are of this ``loss``, and otherwise newly computed ones."""
    record, config = run.record(), run.config()
    other = None if is_auto(loss) else resolve_loss(loss, run.task)
    if other is not None and not (isinstance(loss, str) and other.name == record["loss"]):
        examples, world = run.examples(split), World.current()
        model = RunModel.load(run, {**keys, "checkpoint": which}, loss=other, world=world)
        column = evaluate(model, examples).score(other)
        column.uncertified_reason = saved.uncertified_reason
        column.examples.chosen_among = saved.examples.chosen_among
        return column, _LossUsed(other.name, other.bound, False)

    if run.preprocessor.images is not None:
        saved.examples.pictures = partial(_pictures, run, split)
    row = run.metrics_of(which).set_index("split").loc[split]
    saved.accuracy = float(row["accuracy"]) if "accuracy" in row else None
    # Runs save no probabilities, but those of two classes follow from the cross-entropy.
    is_built_in = config["loss"].get("kind") in ("auto", "cross_entropy")
    is_binary = len(run.task.classes or ()) == 2 and record["loss"] == "cross_entropy"
    if is_built_in and is_binary and (errors := saved.errors()) is not None:
        saved.confidence = np.abs(errors - np.exp(-saved.losses))
    name = record["loss"]
    if "_target_" in config["loss"]:  # a user's loss with other arguments is another loss
        arguments = {k: v for k, v in config["loss"].items() if k not in ("kind", "_target_")}
        name = " ".join([name, *(f"{k}={v}" for k, v in arguments.items())])
    return saved, _LossUsed(name, record["loss_bound"], config["clip"])


def _pictures(run: Run, split: str, rows: np.ndarray) -> np.ndarray:
    pictures = run.examples(split).for_evaluation(run.task).pictures
    assert pictures is not None
    return pictures(rows)


def _caveats(table: LossTable) -> list[str]:
    caveats = []
    if len(cohorts := table.cohorts()) > 1:
        caveats.append(
            f"The runs were evaluated on {len(cohorts)} different sets of examples, and only runs "
            "that share theirs are paired."
        )
    if any(column.examples.weights is not None for column in table.columns.values()):
        caveats.append("weighted=false ignores the sample weights.")
    return caveats


def follow_order_of_runs(
    loss: AnyLoss, runs: Iterable[Run], keys: Mapping[str, Any]
) -> tuple[AnyLoss, str | None]:
    """:func:`follow_order` for runs that agree on their classes. A cut-off's class is positive.

    Costs, or a positive class, that the ``loss`` takes from the runs are the same for all of them.
    """
    tasks = [run.task for run in runs]
    classes = tasks[0].classes if all(t.classes == tasks[0].classes for t in tasks) else None
    loss, positive = follow_order(loss, classes, stated_classes(ClassOrder.pick(keys).classes))
    named = {t.classes[t.cut_off[0]] if t.classes and t.cut_off else positive for t in tasks}
    if isinstance(loss, DecisionLoss):
        if loss.name in RATES and len(named) > 1 and not loss.keys.positive:
            raise InputError("These runs have different positive classes. Set positive= to one.")
        if loss.name == "cost" and loss.keys.costs is None:
            loss = _with_costs_of(tasks, loss)
    return loss, named.pop() if len(named) == 1 else None


def _with_costs_of(tasks: list[Task], loss: DecisionLoss) -> DecisionLoss:
    """``loss`` with the costs that the ``tasks`` were calibrated for, in their own order."""
    if not (costed := [task for task in tasks if task.costs is not None]):
        return loss
    costs, classes = costed[0].costs, costed[0].classes
    if any((task.costs, task.classes) != (costs, classes) for task in costed):
        raise InputError("These runs have different costs. Set costs= to one matrix for all.")
    is_common = all(sorted(task.classes or ()) == sorted(classes or ()) for task in tasks)
    return replace(loss, keys=DecisionKeys(costs=costs), order=classes) if is_common else loss


@dataclass
class RunsAndFiles:
    """Runs by their columns' names, and keys such as ``predictions``, ``truth`` and ``group``."""

    runs: Mapping[str, Run]
    choice: RunKeys
    keys: Mapping[str, Any]

    def __post_init__(self) -> None:
        self._files, self._tables, self._truth = take_predictions(dict(self.keys))
        if self._truth is None:
            self._truth = self._files.truth_table()
        #: The columns that the keys name as weights, groups, clusters or times.
        self._named = [name for name in named_columns(self._files) if name != ORDER]

    def join(self, table: LossTable, loss: AnyLoss, describes: bool = False) -> LossTable:
        """The runs' ``table`` with a column for each file, and with the roles that keys name.

        ``describes`` says that the caller uses all the columns of ``truth``, as ``explain`` does.
        """
        self._refuse_misuse(table, describes)
        if not (self._tables or self._named or self._files.time or self._truth is not None):
            return table
        columns, added = dict(table.columns), None
        for cohort in table.cohorts():
            added, examples = self._read({name: columns[name] for name in cohort}, loss)
            columns |= {name: replace(columns[name], examples=examples) for name in cohort}
        table = replace(table, columns=columns)
        if self._files.group:
            table.known_groups = ()
        return table if added is None else _with_models(table, added)

    def _refuse_misuse(self, table: LossTable, describes: bool) -> None:
        if self._tables and len(table.cohorts()) > 1:
            raise InputError(
                "These runs were evaluated on different examples, and predictions= needs one set. "
                "Give only the runs that share the files' rows."
            )
        if self._tables:
            return
        if self._files.classes is not None:
            raise InputError("A run knows its classes, so classes= is only for predictions=.")
        names_columns = self._named or self._files.time
        if not (self._truth is None or describes or names_columns or self._truth.match("group")):
            raise InputError(
                f"A run is assessed on its own {self.choice.split} split, to which truth= only "
                f"adds the columns that group=, cluster=, time= or weight= name. {_FOR_NEW_ROWS}"
            )

    def _read(
        self, cohort: dict[str, ModelLosses], loss: AnyLoss
    ) -> tuple[LossTable | None, Examples]:
        """The files' losses on a cohort's examples, if any, and those examples with their roles."""
        first, split = self.runs[next(iter(cohort))], self.choice.split
        reference, truth = self._reference(cohort), self._truth
        in_files = all(any(t.match(name) for t in self._tables.values()) for name in self._named)
        if truth is None and not in_files:
            truth = reference.table() or _table_of(first, split)
            reference.own_table = True
        given = {name: self.keys.get(name) for name in ("predictions", "truth")}
        indexes, ids = Indexes(given, self._files.id), reference.examples.ids
        warning = indexes.compare()
        for numbering in [ids, ids - 1] if ids.dtype.kind in "iu" else [ids]:  # pandas starts at 0
            indexes.check_against(f"the rows of the {split} split", numbering)
        loss = first.loss(self.choice.checkpoint) if self._tables and is_auto(loss) else loss
        try:
            found = self._files.load(loss, reference, self._tables, truth)
        except DifferentExamples as error:
            raise InputError(f"{error} {_FOR_NEW_ROWS}") from None
        added = found.score(loss) if found.models else None
        apply_warnings([warning], added.columns.values() if added else ())
        return added, found.examples

    def _reference(self, cohort: dict[str, ModelLosses]) -> Reference:
        """What the files' rows are matched against."""
        name, split = next(iter(cohort)), self.choice.split
        run, examples = self.runs[name], cohort[name].examples
        if self._tables and examples.truth is None:  # the run did not save its targets
            examples = replace(examples, targets=run.examples(split).targets)
        saved = {}
        for other, column in cohort.items():
            if column.predictions is not None:
                which = str(self.runs[other].choose(self.choice.checkpoint))
                saved[self.runs[other].path.resolve(), which] = column.predictions
        return Reference(
            f"the {split} split of {name}",
            examples,
            run.task,
            _ids_of_other_splits(run, split, examples),
            table=cache(partial(_table_if_any, run, split)),
            saved=saved,
            is_run=True,
        )


def _table_of(run: Run, split: str) -> Table:
    """The table that a run was trained on, for columns that the run did not save."""
    if run.dataset_keys.get("kind") != "table":
        raise InputError(
            f"{run.path} was not trained on a table, so give one that has these columns, and a "
            "row for each example, with truth=FILE."
        )
    run.data([split])  # refuses a table that has changed
    return run.table(split)


def _table_if_any(run: Run, split: str) -> Table | None:
    with suppress(InputError):
        return _table_of(run, split)
    return None


def _ids_of_other_splits(run: Run, split: str, examples: Examples) -> np.ndarray:
    """The ids of the run's other splits.

    Empty if the splits come from several files, each of which numbers its own rows.
    """
    others = [saved.examples.ids for name, saved in run.losses().items() if name != split]
    if not others or any(np.isin(ids, examples.ids).any() for ids in others):
        return np.arange(0)
    return np.concatenate(others)


def _with_models(table: LossTable, added: LossTable) -> LossTable:
    """Both tables' columns.

    If no run gets an interval, the cause is the examples, so no file gets one either.
    """
    columns, reasons = dict(table.columns), [c.uncertified_reason for c in table.columns.values()]
    for name, column in added.columns.items():
        column.uncertified_reason = reasons[0] if all(reasons) else column.uncertified_reason
        columns[f"{name} (file)" if name in columns else name] = column
    return replace(table, columns=columns, caveats=table.caveats + added.caveats)
