"""From one call's data to its losses, with what is needed to recognise and to group the rows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun.analysis.control.check import certified_sample, identifiable, measure_rule
from riskrun.analysis.control.constraint import (
    ALL,
    GroupedPredictions,
    monotone_risk,
    saved_loss_name,
)
from riskrun.analysis.control.external import read_later_predictions
from riskrun.analysis.monitor.keys import WatchKeys
from riskrun.analysis.monitor.ledger import hash_cells
from riskrun.analysis.monitor.order import direction, is_sorted, sorted_column
from riskrun.analysis.monitor.watch import Claim
from riskrun.data.arrays import float_type
from riskrun.data.examples import Examples
from riskrun.data.hashing import hash_names, hash_rows
from riskrun.data.tables.preprocessor import TablePreprocessor
from riskrun.data.tables.roles import ORDER, is_order
from riskrun.data.tables.structure import repeated_id
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, amount, listing
from riskrun.evaluation.evaluate import RunModel
from riskrun.evaluation.files.finding import read_file, table_of
from riskrun.evaluation.files.long_frame import read_ids
from riskrun.evaluation.files.loss_columns import find_loss_columns
from riskrun.evaluation.keys import ExampleKeys, LossFileKeys
from riskrun.evaluation.new_data import (
    NO_CLUSTERS,
    column_keys,
    read_new_data,
    target_column,
    with_roles,
)
from riskrun.evaluation.predictions import NO_DEPENDENCE, Predictions
from riskrun.progress import log, silenced
from riskrun.risks import Exceedance, Mean, Risk
from riskrun.runs.lineage import seen_rows
from riskrun.runs.parts import GIVEN
from riskrun.runs.run import Run, SeenExamples
from riskrun.training.losses import Loss, resolve_loss, with_decision_keys


@dataclass
class Rows:
    """One call's labelled rows."""

    examples: Examples
    #: NaN for a row that does not count, such as one that is not answered.
    losses: np.ndarray
    claim: Claim
    #: The claim as a clause, and what it limits in a few words.
    promise: str
    label: str
    #: Each group's rows, with all the rows first.
    groups: dict[str, np.ndarray]
    #: The column of targets or losses, and a hash of each row's.
    outcome: str | None = None
    outcomes: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: The groups that are watched, if they are known beforehand.
    watched: list[str] | None = None
    #: Whether the user named the clusters for this monitor.
    has_named_clusters: bool = False
    #: A mask of the rows that the model or its rule was fitted to.
    is_fitted: np.ndarray | bool = False
    #: The column of times, or ``order``.
    time: str | None = None
    #: Keys that were guessed, and that later calls keep.
    guessed: dict[str, Any] = field(default_factory=dict)

    @property
    def table(self) -> Table | None:
        return self.examples.tables[-1][0] if self.examples.tables else None

    @property
    def is_in_order(self) -> bool:
        """Whether the rows' only time is their order, which goes on from one call to the next."""
        return self.time == ORDER and (self.table is None or is_order(self.table, ORDER))

    @property
    def is_dated(self) -> bool:
        column = self.table.match(self.time) if self.table is not None and self.time else None
        return bool(self.table is not None and column and self.table.is_date(column))

    @cached_property
    def direction(self) -> int:
        """1 if a column shows that the oldest rows come first, −1 for the newest, or else 0."""
        with silenced():
            return 0 if self.table is None else direction(*self.examples.tables[-1])

    def oldest_first(self) -> np.ndarray:
        """The rows in the order of any time, and otherwise as they stand."""
        if (times := self.examples.times) is not None:
            return times.argsort(kind="stable")
        return np.arange(len(self.losses))[:: self.direction or 1]

    def unsorted(self, rows: np.ndarray) -> tuple[str, np.ndarray] | None:
        """If these rows were sorted, a sentence on that, and the rows in a better order.

        A cluster's first row stands for it, and its others go along.
        """
        examples, times, name = self.examples, None, self.outcome or "target"
        if examples.clusters is not None and self.direction > 0:
            return None
        units = pd.factorize(rows if examples.clusters is None else examples.clusters[rows])[0]
        firsts = rows[np.unique(units, return_index=True)[1]]
        if self.table is None:  # such as images in a folder for each class
            targets = examples.targets.numpy()
            if targets.ndim > 1 or not is_sorted(targets[firsts].astype(float)):
                return None
        else:
            outcome = self.table.match(name)
            with silenced():
                found = sorted_column(self.table, examples.tables[-1][1][firsts], outcome)
            if found is None:
                return None
            (name, times), steps = found, np.diff(self.losses[rows])
            # Errors that only start at some row are a failure, and need not have been sorted.
            is_outage = not examples.has_inputs and np.count_nonzero(steps) == 1 and steps.sum() > 0
            if is_outage and name == outcome:
                return "Their high losses all come last, as in an outage or a sorted file.", rows
        order = np.random.default_rng(0).permutation(len(firsts))
        order = order if times is None else order[times[order].argsort(kind="stable")]
        how = "shuffled" if times is None else "put in the order of time"
        told = f"They were sorted by {name!r}, so were {how}. block=1 overrules this."
        return told, rows[order.argsort()[units].argsort(kind="stable")]

    def keys(self, id_column: str | None) -> np.ndarray:
        """A hash of each row's id, or else of its cells or inputs without its outcome."""
        examples = self.examples
        if not examples.tables:
            if id_column is not None:
                raise InputError(f"id={id_column} is not valid: these examples have no columns.")
            return examples.inputs.hashes(len(examples))
        table, rows = examples.tables[-1]
        if id_column is not None:
            return hash_names(read_ids(table, table.find(id_column, "id"))[rows])
        with silenced():
            return hash_cells(table, table.match(self.outcome or ""))[rows]


def read_losses(data: Any, keys: Mapping[str, Any], arrays: Mapping[str, Any]) -> Rows:
    """A file, a frame or an array of one model's losses. ``arrays`` is as for a run's rows."""
    watch, columns = WatchKeys.pick(keys), LossFileKeys.pick(keys)
    table = read_file(data, columns) if isinstance(data, Path) else table_of("losses", data, "loss")
    value, guessed = table.find(columns.value or _loss_column(table, columns, watch), "value"), {}
    if columns.value is None and len(table.columns) > 1:
        log.info("%s: the losses are in %r. value= overrules this.", table.path, value)
        guessed["value"] = value
    losses, rows = table.strict_numbers(value), np.arange(len(table))
    advice = "Correct it, or remove the row."
    table.check_cells(value, ~(losses >= 0), "is not a loss of at least 0", advice)
    examples = with_roles(Examples(rows + 1, tables=[(table, rows)]), columns).annotated(**arrays)
    labels = {name: examples.column(name, "each") for name in watch.each or ()}
    found_rows = _plain_rows(examples, losses, watch, "loss", False, labels)
    found_rows.outcome, found_rows.time, found_rows.guessed = value, watch.time, guessed
    found_rows.outcomes = hash_names((losses + 0.0).view(np.int64))
    found_rows.has_named_clusters = examples.clusters is not None
    return _with_guessed_clusters(found_rows, watch, [])


def _loss_column(table: Table, columns: LossFileKeys, watch: WatchKeys) -> str:
    cluster = None if watch.cluster == NO_CLUSTERS else watch.cluster
    named = replace(columns, cluster=cluster, group=watch.each)
    try:
        found = find_loss_columns(table, named, scores=False, alone=True)
    except InputError as error:  # its advice is for assess
        cause, advice = str(error).partition(". ")[0], "Name the losses, where lower is better,"
        raise InputError(f"{cause.removesuffix('.')}. {advice} with value=.") from None
    if len(models := [*found.values, *filter(None, [found.model]), *found.settings]) > 1:
        raise InputError(
            f"A monitor is for one model, and {table.path} may have several, by its columns "
            f"{listing(models, 5)}. Give one model's rows, and name its losses with value=."
        )
    return found.values[0]


class RunReader:
    """Reads labelled rows for a run, and applies its model and any rule."""

    def __init__(self, run: Run) -> None:
        run.require_done()
        self.run = run
        self._model: RunModel | None = None

    def unlabelled(self, data: Any, keys: Mapping[str, Any]) -> Table | None:
        """``data`` as a table, if it is one that has no labels."""
        fitted, columns = self.run.preprocessor, column_keys(keys)
        if not isinstance(fitted, TablePreprocessor) or columns.target is not None:
            return None
        with silenced(), suppress(InputError):
            table = fitted.read_rows(data, columns)
            target = table.match(target_column(self.run, columns) or "")
            if target is None or table.numbers(target).gaps.all():
                return table
        return None

    def read(self, data: Any, keys: Mapping[str, Any], arrays: Mapping[str, Any]) -> Rows:
        """``arrays`` has any ``cluster`` and ``time`` with a value for each example."""
        run, watch = self.run, WatchKeys.pick(keys)
        rule_loss = run.config()["model"]["loss"] if run.has_rule() else None
        given = None if watch.loss in (rule_loss, "auto") else watch.loss
        if given is None and (watch.positive or watch.costs):
            raise InputError("positive and costs need a loss= other than the run's or its rule's.")
        given = run.loss(watch.checkpoint) if given is None else with_decision_keys(given, watch)
        loss = resolve_loss(given, run.task)
        own = run.dataset_keys if run.has_model() else run.preprocessor.saved[GIVEN]["keys"]
        time = watch.time or own.get("time")
        if rule_loss and not (time or arrays) and run.control_table()["method"][0] != "certified":
            time = ORDER  # the rule was given its times, and so were not the run's own
        columns = column_keys({**keys, "id": None, "time": time})
        if run.has_model():
            columns.cluster = watch.cluster or own.get("cluster") or NO_CLUSTERS
            model = self._model = self._model or RunModel.load(run, keys)
            examples = read_new_data(run, data, columns, float_type(model.module), weighted=False)
            predictions = replace(model, hardware=run.hardware(keys)).predict(examples)
        elif not isinstance(keys.get("model"), str | None):
            raise InputError(
                f"{run.path} has a rule for another library's predictions. Leave out model=, and "
                "give the monitor those predictions with their targets."
            )
        else:
            columns.cluster = None if watch.cluster == NO_CLUSTERS else watch.cluster
            named = {name: x for name, x in columns.plain().items() if name in keys or x == ORDER}
            predictions = read_later_predictions(run, data, loss, named)
        predictions.examples = predictions.examples.annotated(**arrays)
        target = target_column(run, columns)
        if rule_loss and (
            watch.loss in (None, "auto", rule_loss) or saved_loss_name(loss) == rule_loss
        ):
            rows = self._under_rule(predictions, loss, watch, target)
        else:
            rows = _without_rule(predictions, loss, watch, target)
        rows.outcome, rows.outcomes, rows.time = target, hash_rows(rows.examples.targets), time
        rows.is_fitted = self._fitted(predictions)
        rows.has_named_clusters = bool(watch.cluster or "cluster" in arrays)
        if own.get("infer", True):
            encoder = run.preprocessor.encoder
            rows = _with_guessed_clusters(rows, watch, encoder.names if encoder else [])
        if not rows.examples.dependent and watch.cluster != NO_CLUSTERS and self._is_dependent:
            raise InputError(
                f"These rows cannot be watched: {NO_DEPENDENCE}. Set cluster= or time=."
            )
        return rows

    @cached_property
    def _is_dependent(self) -> bool:
        """Whether the run's own rows had clusters or times, or its promise is about clusters."""
        splits = [saved.examples for saved in self.run.losses().values()]
        is_of_clusters = "in new clusters" in str(self.run.record().get("guarantee"))
        return is_of_clusters or any(x.clusters is not None or x.times is not None for x in splits)

    def _under_rule(
        self, predictions: Predictions, loss: Loss, watch: WatchKeys, target: str | None
    ) -> Rows:
        own_risks = [watch.risk] if isinstance(watch.risk, Risk) else []
        measured = measure_rule(self.run, predictions, loss, own_risks, target, needs_bound=False)
        certified, losses = measured.constraint, np.full(len(predictions), np.nan)
        counted, rows = certified_sample(measured, measured.groups[0])
        losses[rows] = counted
        risk = monotone_risk(watch.risk or certified.risk)
        if watch.limit is None and risk.name != certified.risk.name:
            raise InputError(f"The rule limits {certified.risk}. For risk={risk}, set limit=.")
        watched = replace(certified, risk=risk, limit=watch.limit or certified.limit)
        keys = replace(watch, risk=risk, limit=watched.limit)
        labels = GroupedPredictions.of(predictions, watch.each or [], target).labels
        found = _plain_rows(predictions.examples, losses, keys, "", certified.is_binary, labels)
        if watch.each is None:  # a value that was not certified has no promise of its own
            found.groups = {group.name: group.rows for group in measured.groups}
            found.watched = [group.name for group in measured.groups if group.is_known]
        return replace(found, promise=watched.describe(), label=watched.describe_risk())

    def _fitted(self, predictions: Predictions) -> np.ndarray:
        """A mask of the rows that the model or its rule has seen, unless chance explains them."""
        examples, found = identifiable(predictions), np.zeros(len(predictions), bool)
        for seen in (self.run.seen(), self.run.seen(by="rule")):
            if seen is not None and len(seen.ids):
                if (rows := seen_rows(examples, seen)) is None:  # equal rows cannot be told apart
                    rows = np.isin(SeenExamples.of(examples).examples, seen.examples)
                found |= rows
        return found


def _without_rule(
    predictions: Predictions, loss: Loss, watch: WatchKeys, target: str | None
) -> Rows:
    losses, examples = predictions.losses(loss), predictions.examples
    if len(bad := np.flatnonzero(~((losses >= 0) & np.isfinite(losses)))):
        raise InputError(
            f"Example {examples.ids[bad[0]]} has the loss {losses[bad[0]]:g}. A monitor needs "
            "finite losses of at least 0."
        )
    if loss.among is not None:
        counts = np.isin(predictions.task.classes or [], loss.among)[predictions.targets]
        losses = np.where(counts, losses, np.nan)
    labels = GroupedPredictions.of(predictions, watch.each, target).labels if watch.each else {}
    binary = loss.of_decisions is not None and loss.name != "cost"
    return _plain_rows(examples, losses, watch, f"{loss.name} loss", binary, labels)


def _plain_rows(
    examples: Examples,
    losses: np.ndarray,
    watch: WatchKeys,
    loss_name: str,
    binary: bool,
    labels: Mapping[str, np.ndarray],
) -> Rows:
    """Rows under the limit that ``watch`` sets. ``labels`` has the columns of ``each``."""
    if watch.limit is None:
        raise InputError(
            "Set limit= to the most that the risk may be, as in risk=cvar_0.1 limit=3.3. Or give a "
            "run from riskrun control, which has a promise of its own."
        )
    risk, groups = monotone_risk(watch.risk or "mean"), {ALL: np.arange(len(losses))}
    label = f"the {risk} of the {loss_name}"
    if isinstance(risk, Exceedance):
        losses, risk, binary = np.heaviside(losses - risk.threshold, 0), Mean(), True
    if binary and watch.limit >= 1:
        advice = f"For {watch.limit:g}%, set limit={watch.limit / 100:g}."
        raise InputError(f"limit={watch.limit:g} can never be exceeded by a rate. {advice}")
    for column, values in labels.items():
        for value, rows in pd.Series(values).groupby(values).indices.items():
            groups[str(value) if len(labels) == 1 and value != ALL else f"{column}={value}"] = rows
    claim, watched = Claim(risk, watch.limit, binary), None if labels else [ALL]
    promise = f"{label} is at most {amount(watch.limit, 6)}"
    return Rows(examples, losses, claim, promise, label, groups, watched=watched)


def _with_guessed_clusters(rows: Rows, watch: WatchKeys, inputs: list[str]) -> Rows:
    """Rows that share an id, such as a patient's, are a cluster unless the keys say otherwise."""
    if (table := rows.table) is None or rows.examples.dependent or watch.cluster:
        return rows
    used = {table.match(x) for x in [*inputs, *(watch.each or ()), watch.id, rows.outcome] if x}
    if column := repeated_id(table, [name for name in table.columns if name not in used]):
        told = "%s: column %r is an id that repeats, as with cluster=%s. cluster=%s overrules this."
        log.info(told, table.path, column, column, NO_CLUSTERS)
        rows.guessed["cluster"] = column
        rows.examples = with_roles(rows.examples, ExampleKeys(cluster=column))
    return rows
