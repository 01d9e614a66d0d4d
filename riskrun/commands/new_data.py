"""Stored runs on new labelled examples: their losses, and whether their rules still hold."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from torch import nn

from riskrun import risks
from riskrun.analysis.comparisons import COLUMNS, verdict
from riskrun.analysis.control import given, wording
from riskrun.analysis.control.cases import NO_UNITS, Cases
from riskrun.analysis.control.promise import RiskConstraint, saved_name
from riskrun.analysis.control.watching import watch
from riskrun.analysis.result import Change
from riskrun.commands.beside import own_loss
from riskrun.commands.sources import evaluate_model, take_predictions
from riskrun.data.examples import ModelLosses
from riskrun.errors import InputError, listing
from riskrun.evaluation.loss_table import LossTable
from riskrun.evaluation.scoring.predictions import AnyLoss, is_auto
from riskrun.jobs.evidence import Predicting
from riskrun.jobs.held_out import HeldOut
from riskrun.keys.assessment import AssessSettings, Choice, PredictionKeys
from riskrun.keys.control import ControlKeys
from riskrun.models.rules import RuleStage
from riskrun.options import Hardware
from riskrun.runs.loading import load_model, load_rule
from riskrun.runs.parts import GIVEN, stages_of
from riskrun.runs.run import Run
from riskrun.training.losses import Loss, resolve_loss


@dataclass
class _Scored:
    """``cases`` are there if the run has a rule."""

    column: ModelLosses
    loss: Loss
    cases: Cases | None = None
    candidates: int = 1


@dataclass
class NewPeriod:
    """``keys`` are those of ``assess``."""

    runs: dict[str, Run]
    data: Any
    choice: Choice
    keys: dict[str, Any]

    def __post_init__(self) -> None:
        if self.keys.get("predictions") is not None:
            raise InputError(
                "With data=, only runs are assessed. To set another library's predictions beside "
                "a run on new rows, run riskrun predict, and give both files as predictions=."
            )
        self._scored: dict[str, _Scored] = {}

    def _of_model(self, run: Run, loss: Loss, each: list[str] | None) -> _Scored:
        keys, own = dict(self.keys), HeldOut(run)
        head = keys.pop("model") if isinstance(keys.get("model"), nn.Module) else None
        model, task = load_model(run, run.choose(self.choice.checkpoint), head), own.fitted.task
        hardware = Hardware.pick({"chunk_size": run.config()["chunk_size"], **keys})
        columns = PredictionKeys.pick(keys)
        fresh = own.fresh(self.data, columns, model, self.choice.weighted)
        column = evaluate_model(model, fresh.labelled.split, task, loss, hardware)
        column.uncertified_reason, cases = fresh.uncertified_reason, None
        if fresh.needs_units and not column.examples.dependent:
            column.uncertified_reason = column.uncertified_reason or NO_UNITS
        if each is not None:
            predicting = Predicting(model, task, hardware, each, own.target(columns))
            cases = predicting.cases(fresh.labelled)
        return _Scored(column, loss, cases, fresh.candidates)

    def _of_predictions(self, run: Run, loss: Loss, each: list[str]) -> _Scored:
        fitted = run.dataset().preprocessor
        stated = {name: value for name, value in self.keys.items() if value is not None}
        keys = given.keys_of(fitted.saved[GIVEN]) | stated | {"predictions": self.data}
        files, tables, truth = take_predictions(keys)
        found = files.load(loss, None, tables, truth, fitted.task.classes is not None)
        found = given.as_first_read(found, files, fitted.saved[GIVEN], fitted.task)
        cases = given.cases_in(found, each, fitted.task)
        column = cases.column(loss)
        column.uncertified_reason = next(iter(found.uncertified_reason.values()), None)
        return _Scored(column, loss, cases)

    def _score(self, run: Run, loss: AnyLoss) -> _Scored:
        config = run.config()
        chosen = own_loss(run) if is_auto(loss) else loss
        resolved = resolve_loss(chosen, run.dataset().preprocessor.task)
        each = config["model"].get("each", []) if RuleStage in stages_of(config["model"]) else None
        if config["dataset"].get("kind") == GIVEN:
            return self._of_predictions(run, resolved, each or [])
        return self._of_model(run, resolved, each)

    def table(self, loss: AnyLoss, earlier: LossTable | None) -> LossTable:
        """The runs' losses on the new examples. A bound on the ``earlier`` ones holds for these."""
        self._scored = {name: self._score(run, loss) for name, run in self.runs.items()}
        losses = {own.loss.name: own.loss for own in self._scored.values()}
        if len(losses) > 1:
            raise InputError(f"These runs have different losses ({listing(losses)}). Set loss=.")
        ((name, resolved),) = losses.items()
        return LossTable(
            {run: own.column for run, own in self._scored.items()},
            earlier.bound if earlier else resolved.bound,
            max(own.candidates for own in self._scored.values()),
            loss=earlier.loss if earlier else name,
            known_groups=earlier.known_groups if earlier and not self.keys.get("group") else (),
        )

    def _promise(self, run: Run, loss: Loss, cases: Cases) -> RiskConstraint:
        stated = run.config()["model"]
        if loss.task == "any" and saved_name(loss) == stated["loss"]:
            stated = stated | {"loss": loss}
        own = [risk for risk in self.keys.get("own_risks", ()) if risk.name == stated["risk"]]
        try:
            risk = own[0] if own else risks.parse(stated["risk"])
            return RiskConstraint.of(ControlKeys.pick(stated | {"risk": risk}), cases.task)
        except InputError:
            raise InputError(
                f"The rule of {run.path} limits the risk {stated['risk']} of the loss "
                f"{run.config()['model']['loss']}. Give a loss of your own as loss=, and a risk of "
                "your own in risks=."
            ) from None

    def with_rules(self, change: Change, settings: AssessSettings) -> Change:
        """``change`` with each rule's own risk: its limit is the bound of the earlier period."""
        controlled = {name: own for name, own in self._scored.items() if own.cases is not None}
        rows, frames, sentences = [], {}, []
        for name, scored in controlled.items():
            assert scored.cases is not None
            run = self.runs[name]
            promise = self._promise(run, scored.loss, scored.cases)
            own = replace(settings, delta=settings.delta / len(controlled) / scored.candidates)
            reason = scored.column.uncertified_reason  # a promise is never about weighted examples
            frame = frames[name] = watch(promise, load_rule(run).rule, scored.cases, own, reason)
            everyone = frame.iloc[0]
            ends = everyone["lower"] - promise.limit, everyone["upper"]
            values = run.control_table()["value"][0], everyone["value"]
            rows.append(
                (name, f"{promise.risk} of {promise.loss_name}", *values, *ends, verdict(*ends))
            )
            is_approximate = scored.cases.examples.dependent
            sentences.append(f"{name}: {wording.standing(promise, frame, reason, is_approximate)}")
        if not controlled:
            return change
        return replace(
            change,
            risks=pd.concat([pd.DataFrame(rows, columns=COLUMNS), change.risks], ignore_index=True),
            rules=pd.concat(frames, names=["model"]).reset_index(0).reset_index(drop=True),
            about_rules=sentences,
        )
