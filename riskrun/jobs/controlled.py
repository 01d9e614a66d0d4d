"""What ``control`` returns, and the run that it writes: a model's files, with its rule."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from riskrun import risks
from riskrun.analysis.control.choosing import Chosen
from riskrun.data.preprocessing import Preprocessor
from riskrun.data.split import FITTED, SplitRecord
from riskrun.data.task import Task
from riskrun.evaluation.candidates import candidates_on
from riskrun.keys.training import Settings
from riskrun.models.rules import CutOff, RuleStage
from riskrun.runs import RunFolder, check_unused
from riskrun.runs.config.stages import ending_with
from riskrun.runs.fitted import Fitted
from riskrun.runs.records import DatasetRecord, SavedSplit
from riskrun.runs.run import Which
from riskrun.training.losses import resolve_loss
from riskrun.training.measures import ACCURACIES, WORST_GROUP
from riskrun.training.runner import weights_of


@dataclass
class ControlResult:
    """``table`` is ``control.csv``, and ``statement`` the promise. ``predictor`` applies the rule.

    ``notes`` say how the rule decides, and what the promise rests on.
    """

    table: pd.DataFrame
    statement: str
    notes: list[str]
    predictor: Any = field(repr=False)
    path: Path | None = None
    #: Whether the limit is on a share of the cases.
    is_rate: bool = False
    #: The files and folders that were read.
    sources: list[str] = field(default_factory=list)

    def predict(self, input: Any, **keys: Any) -> pd.DataFrame:
        """See :meth:`riskrun.Predictor.predict`."""
        return self.predictor.predict(input, **keys)


def with_rule(task: Task, chosen: Chosen) -> Task:
    """A cut-off changes which class is predicted, and so belongs to the task."""
    if isinstance(rule := chosen.rule, CutOff):
        return replace(task, cut_off=(rule.positive, rule.threshold))
    return task


@dataclass
class Base:
    """What a controlled run takes over: the model's figures without the rule, as its epoch 0."""

    config: dict[str, Any]
    dataset: DatasetRecord
    metrics: pd.DataFrame
    splits: dict[str, SavedSplit]
    facts: dict[str, Any]
    seen: Fitted | None = None
    run: RunFolder | None = None

    @classmethod
    def of_run(cls, run: RunFolder, which: Which, fitted: Preprocessor) -> "Base":
        record, metrics, dataset = run.record(), run.metrics(), run.dataset()
        epoch = record["best_epoch"] if which == "best" else metrics["epoch"].max()
        if "val" in dataset.splits:  # it was watched, and may have planned the rule
            dataset.splits["val"].uncertified_reason = FITTED
        kept = ("objective", "loss", "loss_bound", "warnings", "out_of_fold", "backbone")
        return cls(
            run.config() | {"init": str(run.path), "select": None, "epochs": "auto"},
            DatasetRecord(fitted, dataset.splits, candidates_on("test", [run]) - 1),
            metrics[metrics["epoch"] == epoch].assign(epoch=0),
            run.splits(which),
            {name: record[name] for name in kept if name in record},
            Fitted.read(run),
            run,
        )

    @classmethod
    def of_cases(cls, chosen: Chosen, fitted: Preprocessor, kind: str) -> "Base":
        """For a model without a run, the certifying rows are its ``test`` split."""
        held = chosen.evidence.held
        loss = resolve_loss("auto" if held.predictions is not None else "zero_one", held.task)
        column = held.column(loss)
        values = risks.evaluate(risks.resolve(None), column.sample())
        row = {"epoch": 0, "split": "test", "objective": float(values["mean"])}
        if column.accuracy is not None:
            row["accuracy"] = column.accuracy
        row |= {name: float(value) for name, value in values.items()}
        if (worst := column.worst_group_accuracy()) is not None:
            row[WORST_GROUP] = worst
        parts = {"dataset": {"kind": kind}, "model": {"kind": kind}, "objective": {"kind": "mean"}}
        config = parts | {"loss": {"kind": loss.name}, "risks": list(values)}
        test = SplitRecord(len(held), held.examples.identity, "")
        return cls(
            config | Settings(epochs="auto").plain(),
            DatasetRecord(fitted, {"test": test}, chosen.evidence.candidates - 1),
            pd.DataFrame([row]),
            {"test": column.to_saved()},
            {"objective": "mean", "loss": loss.name, "loss_bound": loss.bound},
        )

    def without_decisions(self) -> "Base":
        """The saved classes, and so the accuracy, are not those of a new cut-off."""
        splits = {name: replace(split, predictions=None) for name, split in self.splits.items()}
        metrics = self.metrics.drop(columns=[*ACCURACIES], errors="ignore")
        return replace(self, splits=splits, metrics=metrics)


def _described(chosen: Chosen) -> dict[str, Any]:
    promise = chosen.promise
    stated = promise.keys.plain() | {"risk": promise.risk.name, "loss": promise.saved_loss}
    return {name: stated[name] for name in RuleStage.described_by if stated[name] is not None}


def write_run(
    path: Path, base: Base, model: nn.Module, chosen: Chosen, result: ControlResult
) -> None:
    from riskrun.reports.control_page import write_control_page

    base = base.without_decisions() if isinstance(chosen.rule, CutOff) else base
    config = base.config | {
        "model": ending_with(RuleStage, base.config["model"], **_described(chosen))
    }
    folder, curve = RunFolder(path), chosen.curve()
    with folder.writing():
        check_unused(path)
        folder.begin(config, epochs=0, **base.facts)
        folder.write_dataset(base.dataset)
        folder.write_weights("final", weights_of(model))
        folder.write_splits("final", base.splits)
        tables = {"metrics": base.metrics, "control": result.table, "limits": curve}
        if base.seen is not None:
            base.seen.write(folder)
        if base.run is not None:
            rows = [pd.DataFrame({"id": s.ids, "split": name}) for name, s in base.splits.items()]
            tables |= {"splits": pd.concat(rows), "baseline": base.run.baseline()}
            if (predictions := base.run.out_of_fold()) is not None:
                folder.write_out_of_fold(predictions)
        for name, frame in tables.items():
            if frame is not None:
                folder.write_table(name, frame)
        write_control_page(folder, chosen, curve, result.sources)
        folder.end("done", last_epoch=0, best_epoch=None, guarantee=result.statement)
