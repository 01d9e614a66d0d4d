"""What ``explain`` needs of trained runs: losses on two sets of rows, and a model to ask again."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from riskrun.analysis.control.cases import NO_UNITS, Cases
from riskrun.analysis.explain.explanation import Explanation, Losses
from riskrun.analysis.explain.importance import Measure, Permutations, importance, places_of
from riskrun.analysis.explain.verdicts import is_two_valued
from riskrun.analysis.resampling import units_of
from riskrun.commands.beside import RunsAndFiles, own_loss
from riskrun.data.described import Metadata
from riskrun.data.split import Split
from riskrun.errors import InputError, listing
from riskrun.evaluation.candidates import candidates_on
from riskrun.evaluation.folds import with_pools
from riskrun.evaluation.loss_table import LossTable, ModelLosses
from riskrun.evaluation.scoring.predictions import AnyLoss, is_auto
from riskrun.jobs.evidence import Predicting, RunEvidence
from riskrun.jobs.held_out import HeldOut, predictions_on
from riskrun.keys.assessment import Choice, PredictionKeys
from riskrun.keys.common import Hardware, WhichModel
from riskrun.keys.explaining import ExplainKeys
from riskrun.models.pipeline import Pipeline
from riskrun.models.rules import RuleStage
from riskrun.reports.collect import collect
from riskrun.reports.pooling import PooledRun, pool_folds
from riskrun.risks import CVaR, Mean
from riskrun.runs import RunFolder
from riskrun.runs.config.parts import GIVEN
from riskrun.runs.config.stages import stages_of
from riskrun.runs.loading import load_model
from riskrun.training.losses import Loss, resolve_loss

#: A classifier's losses that stand in for its errors in training, and have no bound.
_SURROGATES = ("cross_entropy", "hinge")
#: How many rows go through the model for each input, and how many if it has a backbone.
SHUFFLED, SHUFFLED_WITH_BACKBONE = 10_000, 1_000


class ExplainedRun:
    """``keys`` are all of ``explain``'s."""

    def __init__(self, run: RunFolder, data: Any, loss: AnyLoss, keys: dict[str, Any]) -> None:
        run.require_done()
        self.run, self.config, own = run, run.config(), HeldOut(run)
        if self.config["dataset"].get("kind") == GIVEN:
            raise InputError(f"{run.path} has a rule and no model. Give the file, as predictions=.")
        self.fitted, self.task = own.fitted, own.fitted.task
        if self.task.target_width > 1:
            raise InputError(
                f"{run.path} predicts several values for each example. Put its losses in a table "
                "beside their rows' columns, and give that as losses=."
            )
        keys = dict(keys)
        head = keys.pop("model") if isinstance(keys.get("model"), nn.Module) else None
        self.model = load_model(run, run.choose(WhichModel.pick(keys).checkpoint), head)
        self.hardware = Hardware.pick({"chunk_size": self.config["chunk_size"], **keys})
        self.is_auto = is_auto(loss)
        stands_in = self.is_auto and own_loss(run) in _SURROGATES
        chosen = own_loss(run) if self.is_auto else loss
        self.loss = resolve_loss("zero_one" if stands_in else chosen, self.task)

        columns = PredictionKeys.pick(keys)
        if data is None and (columns.truth or columns.predictions):  # those files have the columns
            columns = PredictionKeys()
        predicting = Predicting(self.model, self.task, self.hardware, [], own.target(columns))
        self._source = RunEvidence(own, predicting, columns)
        self.evidence = self._source.held(data, ExplainKeys.pick(keys).weighted)

    def limit(self) -> tuple[float | None, bool]:
        """The loss's bound, and whether the run clipped its loss to earn that."""
        record = self.run.record()
        if self.loss.name == record["loss"] and self.is_auto:
            return record["loss_bound"], self.config["clip"]
        return self.loss.bound, False

    def held(self) -> ModelLosses:
        column, evidence = self.evidence.held.column(self.loss), self.evidence
        lacks_units = evidence.needs_units and not column.examples.dependent
        column.uncertified_reason = evidence.uncertified_reason or (
            NO_UNITS if lacks_units else None
        )
        column.warnings = self.run.record().get("warnings") or []
        return column

    def planning(self) -> tuple[Cases | None, str]:
        return self._source.planning()

    def _measures(self, result: Explanation) -> list[Measure]:
        """Errors have no tail, so beside their rate stands that of the loss that was trained on."""

        def measure(risk: Mean | CVaR, loss: Loss, bound: float | None) -> Measure:
            def losses(predictions: torch.Tensor, split: Split) -> np.ndarray:
                found = loss(predictions, split.targets).detach().double().numpy()
                return found if bound is None else found.clip(0, bound)

            return Measure(risk, loss.name, losses, bound)

        bound, tail = result.held.table.bound, CVaR(result.keys.tail)
        mean = measure(Mean(), self.loss, bound)
        if not is_two_valued(result.held.first.losses):
            return [mean, measure(tail, self.loss, bound)]
        graded = resolve_loss("auto", self.task)
        return [mean, measure(tail, graded, graded.bound)]

    def importance(self, result: Explanation, table: LossTable) -> pd.DataFrame | None:
        """On all the held-out rows of ``table``, as nothing is chosen on them. None for images."""
        split, (column,) = self.evidence.split, table.columns.values()
        assert split is not None
        places = places_of(self.fitted, split.inputs)
        units = units_of(self.evidence.held.examples)
        units = np.arange(len(split)) if units is None else units
        if len(places) < 2 or not units.any():
            return None
        has_backbone = Pipeline.of(self.model).features is not None
        most = SHUFFLED_WITH_BACKBONE if has_backbone else SHUFFLED
        # A rate is about some of the classes, whose rows take values from all of them.
        trades = Permutations.of(
            units, np.isin(split.ids, column.examples.ids), most, result.keys.seed
        )

        def predict(rows: Split) -> torch.Tensor:
            return predictions_on(self.model, rows, self.task, self.hardware)

        found = importance(
            split, places, predict, self._measures(result), trades, result.keys.delta
        )
        return (
            found.assign(lower=-np.inf, upper=np.inf)
            if result.held.table.uncertified_reason
            else found
        )


def _pools(folders: dict[str, RunFolder]) -> tuple[dict[str, list[str]], list[str]]:
    """The runs that are the folds of one model, by its name, and what to say of them."""
    if len(folders) < 2:
        return {}, []
    for run in folders.values():
        run.require_done()
    models, notes = pool_folds(collect(folders))
    pooled = [model for model in models if isinstance(model, PooledRun)]
    return {model.name: [fold.name for fold in model.folds] for model in pooled}, notes


def _share_tables(folds: list[ModelLosses]) -> None:
    """Each fold has read the same table anew. A query is tried on all of that, so one is kept."""
    found = [(column.examples.described or Metadata()).parts() for column in folds]
    for column, parts in zip(folds, found, strict=True):
        shared = (replace(a, rows=b.rows) for a, b in zip(found[0], parts, strict=False))
        column.examples = replace(column.examples, described=Metadata.by(*shared))


@dataclass
class ExplainedRuns:
    """One run, two, or one beside another model's ``predictions``. Folds count as one."""

    runs: dict[str, ExplainedRun]
    pools: dict[str, list[str]]
    notes: list[str]
    data: Any
    keys: dict[str, Any]

    @classmethod
    def of(
        cls, folders: dict[str, RunFolder], data: Any, loss: AnyLoss, keys: dict[str, Any]
    ) -> "ExplainedRuns":
        pools, notes = _pools(folders) if data is None else ({}, [])
        if (count := len(folders) - sum(len(folds) - 1 for folds in pools.values())) > 2:
            raise InputError(
                f"explain takes one run, or two to compare, and these are {count}. Choose "
                f"among them, such as '{next(iter(folders.values())).path}'."
            )
        if data is not None and any(
            keys.get(name) is not None for name in ("predictions", "truth")
        ):
            raise InputError(
                "With data=, only runs are explained. Leave out predictions and truth."
            )
        if data is None and keys.get("predictions") is None and keys.get("target") is not None:
            raise InputError("target= names a column of data=. A run's test split has its own.")
        runs = {name: ExplainedRun(run, data, loss, keys) for name, run in folders.items()}
        return cls(runs, pools, notes, data, keys)

    @property
    def first(self) -> ExplainedRun:
        return next(iter(self.runs.values()))

    @property
    def clips(self) -> bool:
        return all(own.limit() == (self.first.limit()[0], True) for own in self.runs.values())

    def _table(self, columns: dict[str, ModelLosses]) -> LossTable:
        if len(names := {own.loss.name for own in self.runs.values()}) > 1:
            raise InputError(f"These runs have different losses ({listing(names)}). Set loss=.")
        limits = {own.limit() for own in self.runs.values()}
        bound = limits.pop()[0] if len(limits) == 1 else self.first.loss.bound
        return LossTable(columns, bound, loss=names.pop())

    def _candidates(self) -> int:
        if self.data is None:
            return candidates_on("test", [own.run for own in self.runs.values()])
        return sum(own.evidence.candidates for own in self.runs.values())

    def held(self) -> Losses:
        columns = {name: own.held() for name, own in self.runs.items()}
        for folds in self.pools.values():
            _share_tables([columns[fold] for fold in folds])
        table = self._table(with_pools(columns, self.pools))
        folders = {n: self.runs[self.pools.get(n, [n])[0]].run for n in table.columns}
        if any(self.keys.get(name) is not None for name in ("predictions", "truth")):
            beside = RunsAndFiles(folders, Choice.pick(self.keys), dict(self.keys), {})
            table = beside.join(table, self.first.loss, describes=True)
        table.candidates = self._candidates() + len(table.columns) - len(folders)
        if any(RuleStage in stages_of(own.config["model"]) for own in self.runs.values()):
            table.caveats.append(
                "These figures are of the model on every case, even if it abstains."
            )
        if self.pools:  # each fold encodes its inputs in its own way
            table.caveats += self.notes
            return Losses(table, "all the folds")
        evidence = self.first.evidence
        return Losses(table, evidence.source, evidence.held.outputs.inputs)

    def searched(self) -> Losses | None:
        """The runs' other held-out rows, where all have the same ones.

        New rows are searched themselves, as they may fail in new ways. So are the test rows, if
        files bring another model or more columns for those alone.
        """
        others = (self.data, self.keys.get("predictions"), self.keys.get("truth"))
        if self.pools or any(other is not None for other in others):
            return None
        columns, inputs, name = {}, [], ""
        for model, own in self.runs.items():
            cases, name = own.planning()
            if cases is None:
                return None
            columns[model] = cases.column(own.loss)
            inputs.append(cases.outputs.inputs)
        table = self._table(columns)
        return Losses(table, name, inputs[0]) if len(table.cohorts()) == 1 else None
