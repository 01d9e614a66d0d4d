"""The work of ``explain``: get the losses of runs or files, explain them, and write the folder."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from riskrun import __version__, files
from riskrun.analysis.classifiers import among
from riskrun.analysis.control.constraint import check_predictions, monotone_risk, outputs_of
from riskrun.analysis.control.external import read_estimator
from riskrun.analysis.explain.explanation import Explanation, explain_losses, is_zero_one
from riskrun.analysis.explain.importance import (
    InputPositions,
    Permutations,
    WatchedRisk,
    importance,
    input_positions,
)
from riskrun.analysis.explain.rows import ExplainedRows
from riskrun.analysis.keys import ExplainKeys
from riskrun.analysis.resampling import units_of
from riskrun.data.examples import Examples, ModelLosses
from riskrun.data.inputs import TensorInputs
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.task import Task
from riskrun.errors import InputError, listing
from riskrun.evaluation.classes import MIN_PROBABILITY, respell
from riskrun.evaluation.evaluate import RunModel
from riskrun.evaluation.keys import PredictionKeys, RunKeys, SeenKeys
from riskrun.evaluation.loss_table import LossTable, with_pools
from riskrun.evaluation.new_data import column_keys, common_roles
from riskrun.evaluation.predictions import AnyLoss, is_auto
from riskrun.evaluation.run_losses import RunsAndFiles, follow_order_of_runs
from riskrun.evaluation.sources import to_loss_table
from riskrun.evaluation.summaries import PooledFolds, pool_folds, read_summaries
from riskrun.evaluation.unseen import SeenRows
from riskrun.jobs.control import held_out_predictions, tuning_predictions
from riskrun.models.pipeline import Pipeline
from riskrun.options import Hardware
from riskrun.reports.explanation import describe_evidence, describe_findings, write_explanation_page
from riskrun.risks import CVaR, Mean
from riskrun.runs.lineage import candidates_on, joint_candidates
from riskrun.runs.migration import FORMAT_VERSION
from riskrun.runs.run import Run
from riskrun.training.losses import Loss, resolve_loss, with_decision_keys

#: A classifier that was trained on one of these unbounded surrogates is explained by its errors.
SURROGATE_LOSSES = ("cross_entropy", "hinge")
#: About how many rows go through a model for each shuffled input, and how many through a backbone.
SHUFFLED_ROWS, SHUFFLED_BACKBONE_ROWS = 10_000, 1_000


def explain_files(source: str, keys: dict[str, Any]) -> Explanation:
    """Explain the files or frames ``keys[source]``: predictions, losses or scores."""
    settings = ExplainKeys.pick(keys)
    risk, loss = monotone_risk(settings.risk), with_decision_keys(settings.loss, settings)
    others = {name: value for name, value in keys.items() if name != "losses"}
    table = to_loss_table(
        keys.get("losses"), None, loss, Hardware(), {}, others, prefers_errors=True
    )
    rows = _counted(ExplainedRows(table, f"the {source}"), settings)
    return _with_words(explain_losses(rows, None, risk, settings, _excluded_columns(keys)))


def explain_estimators(models: Mapping[str, Any], data: Any, keys: dict[str, Any]) -> Explanation:
    """Explain one estimator, or two, on ``(inputs, targets[, weights[, groups]])``."""
    settings = ExplainKeys.pick(keys)
    risk, loss = monotone_risk(settings.risk), with_decision_keys(settings.loss, settings)
    found = {str(name): read_estimator(model, data)[0] for name, model in models.items()}
    first = next(iter(found.values()))
    own = resolve_loss("zero_one" if is_auto(loss) and first.task.classes else loss, first.task)
    (inputs, _), roles = first.examples.tables[-1], {k: keys.get(k) for k in ("cluster", "time")}
    examples = first.examples.annotated(**roles).without_inputs()
    examples.metadata = Metadata.by(TableRows.of(inputs)) if inputs.columns else None
    columns = {name: replace(x.score(own), examples=examples) for name, x in found.items()}
    table = LossTable(columns, own.bound, loss=own.name)
    rows = _counted(ExplainedRows(table, "the data"), settings)
    result = explain_losses(rows, None, risk, settings, _excluded_columns(keys))
    _check_drop(result, keys)
    estimator = next(iter(models.values()))
    names_classes = hasattr(estimator, "predict_proba") and hasattr(estimator, "classes_")
    if settings.importance and len(models) == 1 and (first.task.classes is None or names_classes):
        # Each input stands for the number of the row that its value comes from.
        names = [*map(str, getattr(data[0], "columns", inputs.columns))]
        origins = TensorInputs(torch.arange(len(first))[:, None].expand(-1, len(names)))
        predict = partial(_outputs_on_cells, estimator, data, first.task)
        positions = {name: InputPositions([k]) for k, name in enumerate(names)}
        shuffled = replace(examples, inputs=origins)
        result.importance = _importance(result, shuffled, positions, predict, own, first.task)
    return _with_words(result)


def _outputs_on_cells(estimator: Any, data: Any, task: Task, examples: Examples) -> torch.Tensor:
    """The outputs for rows of ``data`` in which each cell comes from the row that it names."""
    assert isinstance(examples.inputs, TensorInputs)
    inputs, origins = data[0], examples.inputs.values.numpy()
    if hasattr(inputs, "columns"):
        cells = zip(inputs.columns, origins.T, strict=True)
        inputs = pd.DataFrame({name: inputs[name].array.take(rows) for name, rows in cells})
    else:
        inputs = np.take_along_axis(np.asarray(inputs), origins, 0)
    if task.classes is None:
        return torch.from_numpy(np.asarray(estimator.predict(inputs), float).ravel())
    own = respell(np.asarray(estimator.classes_).astype(str), task.classes)
    found = pd.DataFrame(estimator.predict_proba(inputs), columns=own)
    probabilities = found.reindex(columns=task.classes, fill_value=0).to_numpy(float)
    return torch.from_numpy(np.log(probabilities.clip(MIN_PROBABILITY)))


def explain_runs(runs: dict[str, Run], data: Any, keys: dict[str, Any]) -> Explanation:
    """Explain one run, two, or one beside ``keys["predictions"]``. Folds count as one run."""
    settings = ExplainKeys.pick(keys)
    risk, loss = monotone_risk(settings.risk), with_decision_keys(settings.loss, settings)
    loss, positive = follow_order_of_runs(loss, runs.values(), keys)
    settings = replace(settings, positive=settings.positive or positive)
    models = ExplainedRuns(runs, data, loss, keys)
    if models.were_clipped and "clip" not in keys and "loss_bound" not in keys:
        settings = replace(settings, clip=True)
    rows, other_rows = _counted(models.held_out_rows(), settings), models.other_rows()
    other_rows = None if other_rows is None else _counted(other_rows, settings)
    result = explain_losses(rows, other_rows, risk, settings, _excluded_columns(keys))
    if not models.has_files:
        _check_drop(result, keys)
    if settings.importance and len(result.models) == 1 and not models.folds:
        result.importance = models.first.importance(result)
    return _with_words(result)


def write_explanation(path: Path, result: Explanation, inputs: list[str]) -> None:
    """Write the tables, ``explanation.json`` and the page, which names the ``inputs``."""
    for name, frame in result.frames().items():
        files.write_frame(path / f"{name}.csv", frame)
    table = result.all_rows.table
    used = {
        "risk": result.risk.name,
        "loss": table.loss or None,
        "loss_bound": table.bound,
        "candidates": table.candidates,
    }
    record = {
        "format_version": FORMAT_VERSION,
        "riskrun": __version__,
        "models": result.models,
        "answers": result.answers,
        "notes": result.notes,
        "settings": result.keys.plain() | used,
    }
    files.write_json(path / "explanation.json", record)
    write_explanation_page(path, result, inputs)


def _counted(rows: ExplainedRows, keys: ExplainKeys) -> ExplainedRows:
    """The rows without weights if so asked. For a rate, only the classes that it counts."""
    table = rows.table
    if not keys.weighted:
        unweighted = {
            name: replace(model, examples=replace(model.examples, weights=None))
            for name, model in table.columns.items()
        }
        table = replace(table, columns=unweighted)
    counted = replace(rows, table=among(table, keys.positive))
    if len(counted) < len(rows):
        return replace(counted, features=None, selected_by_class=True)
    return counted


def _excluded_columns(keys: dict[str, Any]) -> list[str]:
    """The columns that no slice may use: ``drop``, and the clusters' column.

    No cluster of the search rows occurs in the confirmation rows.
    """
    cluster, drop = keys.get("cluster"), PredictionKeys.checked("drop", keys.get("drop"))
    return [*(drop or []), *([cluster] if isinstance(cluster, str) else [])]


def _check_drop(result: Explanation, keys: dict[str, Any]) -> None:
    """Refuse a ``drop`` that names no column. A file's reader checks that itself."""
    columns = result.all_rows.columns
    for name in PredictionKeys.checked("drop", keys.get("drop")) or []:
        if not any(part.table.match(name) for part in columns.from_tables.values()):
            columns.find(name, "drop")


def _with_words(result: Explanation) -> Explanation:
    return replace(result, answers=describe_findings(result), notes=describe_evidence(result))


class ExplainedRun:
    """One run's model, its loss, and its predictions on ``data`` or on its test split."""

    def __init__(
        self,
        run: Run,
        data: Any,
        loss: AnyLoss,
        keys: dict[str, Any],
        columns: PredictionKeys,
        weighted: bool,
        seen: SeenRows,
    ) -> None:
        run.require_done()
        if not run.has_model():
            raise InputError(f"{run.path} has a rule and no model. Give the file, as predictions=.")
        if run.task.target_width > 1:
            raise InputError(
                f"{run.path} predicts several values for each example. Put its losses in a table "
                "beside their rows' columns, and give that as losses=."
            )
        self.run, self.model, record = run, RunModel.load(run, keys), run.record()
        chosen = run.loss(keys.get("checkpoint", "auto")) if is_auto(loss) else loss
        if is_auto(loss) and chosen in SURROGATE_LOSSES:
            chosen = "zero_one"
        self.loss = resolve_loss(chosen, run.task)
        #: The loss's bound, and whether the run clipped its loss to that.
        self.bound, self.was_clipped = self.loss.bound, False
        if is_auto(loss) and self.loss.name == record["loss"]:
            self.bound, self.was_clipped = record["loss_bound"], run.config()["clip"]
        self.predictions = held_out_predictions(
            self.model, data, columns=columns, weighted=weighted, seen=seen
        )
        check_predictions(self.predictions)

    def losses(self) -> ModelLosses:
        warnings = self.run.record().get("warnings") or []
        return replace(self.predictions.score(self.loss), warnings=warnings)

    def importance(self, result: Explanation) -> pd.DataFrame | None:
        examples = self.predictions.examples
        positions = input_positions(self.run.preprocessor, examples.inputs)
        has_backbone = Pipeline.of(self.model.module).features is not None
        budget = SHUFFLED_BACKBONE_ROWS if has_backbone else SHUFFLED_ROWS
        known = self.model.outputs, self.loss, self.run.task, budget
        return _importance(result, examples, positions, *known)


def _importance(
    result: Explanation,
    examples: Examples,
    positions: dict[str, InputPositions],
    predict: Callable[[Examples], torch.Tensor],
    loss: Loss,
    task: Task,
    budget: int = SHUFFLED_ROWS,
) -> pd.DataFrame | None:
    """``importance.csv``, or None unless the model has several input columns.

    It uses the search rows too, since nothing is selected by it.
    """
    keys, table, units = result.keys, result.all_rows.table, units_of(examples)
    units = np.arange(len(examples)) if units is None else units
    if len(positions) < 2 or not units.any():
        return None
    # A rate counts only some classes, whose rows still take values from all the classes.
    counted = np.isin(examples.ids, result.all_rows.first.examples.ids)
    permutations = Permutations.draw(units, counted, budget, keys.seed)

    tail_loss, tail_bound = loss, table.bound
    if is_zero_one(result.confirmation_rows.first.losses):  # errors have no tail
        tail_loss = resolve_loss("auto", task)
        tail_bound = tail_loss.bound
    risks = [
        WatchedRisk(Mean(), loss, table.bound),
        WatchedRisk(CVaR(keys.tail), tail_loss, tail_bound),
    ]
    frame = importance(examples, positions, predict, risks, permutations, keys.delta)
    return frame.assign(lower=-np.inf, upper=np.inf) if table.uncertified_reason else frame


class ExplainedRuns:
    """The runs of one or two models, with their losses joined in one table.

    ``folds`` maps each model that is a cross-validation to the names of its runs.
    """

    def __init__(
        self, runs: dict[str, Run], data: Any, loss: AnyLoss, keys: dict[str, Any]
    ) -> None:
        self.data, self.keys = data, keys
        self.has_files = any(keys.get(name) is not None for name in ("predictions", "truth"))
        self.folds, self.fold_notes = _find_folds(runs) if data is None else ({}, [])
        self._check(runs)
        self.columns, weighted = column_keys(keys), ExplainKeys.pick(keys).weighted
        if data is not None:
            self.columns, weighted = common_roles(runs.values(), self.columns, weighted)
        elif self.columns.truth or self.columns.predictions:  # the keys name columns of those files
            self.columns = PredictionKeys()
        searched = () if data is None else runs.values()
        self.seen = SeenRows.of(searched, data, self.columns, SeenKeys.beside(data, keys))
        self.runs = {
            name: ExplainedRun(run, data, loss, keys, self.columns, weighted, self.seen)
            for name, run in runs.items()
        }
        self.first = next(iter(self.runs.values()))

    def _check(self, runs: dict[str, Run]) -> None:
        if (count := len(runs) - sum(len(names) - 1 for names in self.folds.values())) > 2:
            raise InputError(
                f"explain takes one run, or two to compare, and these are {count}. Choose "
                f"among them, such as '{next(iter(runs.values())).path}'."
            )
        if self.data is not None and self.has_files:
            raise InputError(
                "With data=, only runs are explained. Leave out predictions and truth."
            )
        reads_targets = self.data is not None or self.keys.get("predictions") is not None
        if self.keys.get("target") is not None and not reads_targets:
            raise InputError("target= names a column of data=. A run's test split has its own.")

    @property
    def were_clipped(self) -> bool:
        """Whether all the runs clipped their loss, to the same bound."""
        return all(run.was_clipped and run.bound == self.first.bound for run in self.runs.values())

    def held_out_rows(self) -> ExplainedRows:
        """The losses on ``data`` or on the test split, with those of any file's model."""
        runs = self.runs.values()
        losses = {name: run.losses() for name, run in self.runs.items()}
        for names in self.folds.values():
            _share_first_table([losses[name] for name in names])
        table = self._table(with_pools(losses, self.folds))
        by_model = {name: self.runs[self.folds.get(name, [name])[0]].run for name in table.columns}
        if self.has_files:
            beside = RunsAndFiles(by_model, RunKeys.pick(self.keys), self.keys)
            table = beside.join(table, self.first.loss, describes=True)
        table.candidates = len(table.columns) - len(by_model)  # the files' models
        if self.data is None:
            table.candidates += candidates_on("test", [run.run for run in runs])
        else:
            counts = [run.predictions.candidates for run in runs]
            table.candidates += joint_candidates([run.run for run in runs], counts)
            table.caveats += self.seen.notes
        if any(run.run.has_rule() for run in runs):
            table.caveats.append(
                "These figures are of the model on every case, even if it abstains."
            )
        if self.folds:  # they have no features in common, since each encodes its inputs differently
            table.caveats += self.fold_notes
            return ExplainedRows(table, "all the folds")
        predictions = self.first.predictions
        return ExplainedRows(table, predictions.source, outputs_of(predictions).features)

    def other_rows(self) -> ExplainedRows | None:
        """The losses on other held-out rows to search, if all the runs have the same ones.

        There are none for new data, which may fail in new ways and so must be searched itself. Nor
        are there any if files add a model or columns, since those cover only the test rows.
        """
        if self.folds or self.has_files or self.data is not None:
            return None
        by_run = {}
        for name, run in self.runs.items():
            if (predictions := tuning_predictions(run.model, self.columns)) is None:
                return None
            by_run[name] = predictions
        table = self._table({n: p.score(self.runs[n].loss) for n, p in by_run.items()})
        if len(table.cohorts()) > 1:
            return None
        first = next(iter(by_run.values()))
        return ExplainedRows(table, first.source, outputs_of(first).features)

    def _table(self, losses: dict[str, ModelLosses]) -> LossTable:
        if len(names := {run.loss.name for run in self.runs.values()}) > 1:
            raise InputError(f"These runs have different losses ({listing(names)}). Set loss=.")
        agree = len({(run.bound, run.was_clipped) for run in self.runs.values()}) == 1
        bound = self.first.bound if agree else self.first.loss.bound
        return LossTable(losses, bound, loss=names.pop())


def _find_folds(runs: dict[str, Run]) -> tuple[dict[str, list[str]], list[str]]:
    """Each cross-validated model's name with its folds' names, and caveats about them."""
    if len(runs) < 2:
        return {}, []
    for run in runs.values():
        run.require_done()
    models, notes = pool_folds(read_summaries(runs))
    pooled = [model for model in models if isinstance(model, PooledFolds)]
    return {model.name: [fold.name for fold in model.folds] for model in pooled}, notes


def _share_first_table(folds: list[ModelLosses]) -> None:
    """Make the folds share one copy of the table, as a slice's query needs."""
    tables = [(fold.examples.metadata or Metadata()).parts() for fold in folds]
    for fold, parts in zip(folds, tables, strict=True):
        shared = (
            replace(first, rows=part.rows) for first, part in zip(tables[0], parts, strict=False)
        )
        fold.examples = replace(fold.examples, metadata=Metadata.by(*shared))
