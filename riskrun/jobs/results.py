"""What a finished run returns, and what it leaves in its folder."""

import copy
import io
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from riskrun.analysis.intervals import estimate
from riskrun.analysis.tail import describe_tail, warn_of_small_groups
from riskrun.data.examples import Data, Examples, ModelLosses, label
from riskrun.data.preprocessing import ArrayPreprocessor, Preprocessor, TablePreprocessor
from riskrun.data.task import Task
from riskrun.evaluation.loss_table import LossTable
from riskrun.keys.assessment import AssessSettings
from riskrun.options import Hardware
from riskrun.runs.lineage import candidates_in_run, candidates_of_callback
from riskrun.runs.predictor import Predictor
from riskrun.runs.run import DatasetRecord, Run, Which, parse_metrics
from riskrun.training.diagnosis import constant_baseline, diagnose
from riskrun.training.runner import weights_of
from riskrun.training.trainer import Trainer

#: Each split's column, for the final model and for any selected one.
Models = dict[Which, dict[str, ModelLosses]]


@dataclass
class TrainResult:
    """``model`` is the one trained, after the last epoch. The frames match the run's CSV files.

    ``tail`` describes the selected model, if there is one. ``warnings`` says if that model is of no
    use. ``facts`` is what the solver adds to ``run.json``, and ``remarks`` to the closing lines.
    """

    model: nn.Module
    metrics: pd.DataFrame
    losses: dict[str, np.ndarray]
    tail: dict[str, pd.DataFrame]
    path: Path | None = None
    best_epoch: int | None = None
    best_state: dict[str, Any] | None = None
    intervals: pd.DataFrame | None = None
    statement: str | None = None
    theory: pd.DataFrame | None = None
    objective: str = ""
    baseline: pd.DataFrame | None = None
    members: pd.DataFrame | None = None
    warnings: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    preprocessor: Preprocessor = field(
        default_factory=lambda: ArrayPreprocessor(Task([])), repr=False
    )
    hardware: Hardware = field(default_factory=Hardware, repr=False)
    #: Whether ``intervals`` are for a clipped loss.
    clipped: bool = False
    #: Whether epoch 0 was a finished model, which this run only adjusted.
    adjusted: bool = False
    #: The loss's name.
    loss: str = ""

    @cached_property
    def predictor(self) -> Predictor:
        """The selected model if there is one, and else the final one, as ``riskrun.load`` gives."""
        model = self.model
        if self.best_state is not None:
            model = copy.deepcopy(model)
            model.load_state_dict(self.best_state)
        return Predictor(model, self.preprocessor, self.hardware)

    def predict(self, input: Any, **keys: Any) -> pd.DataFrame:
        """See :meth:`riskrun.Predictor.predict`."""
        return self.predictor.predict(input, **keys)


def _columns(trainer: Trainer, data: Data) -> Models:
    examples = {name: Examples.of(split, data.task) for name, split in data.splits.items()}

    def column(name: str, losses: Tensor, predicted: Tensor | None) -> ModelLosses:
        predictions = None if predicted is None else label(predicted, data.task)
        return ModelLosses(losses.cpu().numpy(), examples[name], predictions=predictions)

    models: Models = {"final": {name: column(name, *x) for name, x in trainer.latest.items()}}
    if (best := trainer.history.best) is not None:
        models["best"] = {
            name: column(name, losses, best.predictions.get(name))
            for name, losses in best.losses.items()
        }
    return models


def _intervals(trainer: Trainer, models: Models, record: DatasetRecord) -> tuple[pd.DataFrame, str]:
    """Test intervals that count every model that the test split may have chosen among."""
    settings, history = trainer.settings, trainer.history
    columns: dict[str, ModelLosses] = {which: splits["test"] for which, splits in models.items()}
    epochs = {"final": history.epoch, "best": history.best and history.best.epoch}
    count = candidates_in_run("test", trainer.splits, history.epoch + 1, "best" in models)
    if history.stopped == "callback":
        count = candidates_of_callback(trainer.solver.epochs)
    groups = [split.groups for split in trainer.splits.values() if split.groups is not None]
    known = sorted({str(group) for own in groups for group in set(own)})
    table = LossTable(columns, trainer.loss_bound, count + record.inherited, known_groups=known)
    options = AssessSettings(delta=settings.delta, clip=settings.clip, method=settings.method)
    if history.out_of_bounds is not None:
        reason = f"a test loss left [0, loss_bound] in epoch {history.out_of_bounds}"
        table, options = LossTable(columns, uncertified_reason=reason), AssessSettings()
    table.uncertified_reason = record.splits["test"].uncertified_reason or table.uncertified_reason
    intervals = estimate(table, trainer.risks, options)
    if options.clip:  # unlike an assessment, a run has figures for the whole loss too
        intervals.table.caveats = [
            f"The intervals are for the loss clipped to [0, {trainer.loss_bound:g}], and so are "
            "the values that come with them. All other figures are for the whole loss."
        ]
    frame = intervals.frame().assign(method=settings.method)
    frame.insert(1, "epoch", [epochs[which] for which in frame["model"]])
    return frame, intervals.statement()


@contextmanager
def _selected(trainer: Trainer) -> Iterator[None]:
    """Give the model the selected weights for a while, if it has any."""
    model, best = trainer.whole.model, trainer.history.best
    if best is None:
        yield
        return
    final = weights_of(model)
    try:
        model.load_state_dict(best.weights)
        yield
    finally:
        model.load_state_dict(final)


def conclude(
    trainer: Trainer, data: Data, record: DatasetRecord, folder: Run | None, path: Path | None
) -> TrainResult:
    history, model, models = trainer.history, trainer.whole.model, _columns(trainer, data)
    model.zero_grad()
    metrics, leading = parse_metrics(history.text("metrics")), models.get("best", models["final"])
    members = [trainer.with_logged_columns(row) for row in trainer.solver.members(trainer.risks)]
    result = TrainResult(
        model,
        metrics,
        {name: column.losses for name, column in models["final"].items()},
        describe_tail(leading, "split", trainer.risks, trainer.settings.tail),
        path,
        objective=trainer.objective.name,
        baseline=constant_baseline(trainer),
        members=pd.DataFrame(members) if members else None,
        facts=trainer.solver.facts(),
        remarks=trainer.remarks(),
        preprocessor=record.preprocessor,
        hardware=replace(trainer.settings, callback=None),
        clipped=trainer.settings.clip,
        adjusted=trainer.solver.adjusts,
        loss=trainer.runner.loss.name,
    )
    if history.best is not None:
        result.best_epoch, result.best_state = history.best.epoch, history.best.weights
    if "theory" in history.logs:
        result.theory = pd.read_csv(io.StringIO(history.text("theory")))
    if trainer.loss_bound is not None and "test" in data.splits:
        result.intervals, result.statement = _intervals(trainer, models, record)
    warn_of_small_groups(list(leading.values())[-1])
    started = time.perf_counter()
    if folder is not None:
        _write(folder, data, models, result)
        if (outputs := trainer.solver.out_of_fold()) is not None:
            folder.write_out_of_fold(data.task.predictions(outputs).cpu().numpy())
    with _selected(trainer):
        epoch = history.epoch if result.best_epoch is None else result.best_epoch
        shown = metrics[metrics["epoch"] == epoch]
        result.warnings = diagnose(
            trainer, shown, result.baseline, isinstance(record.preprocessor, TablePreprocessor)
        )
        if folder is not None and trainer.settings.plots:
            _plot(folder, trainer, data, leading, result)
    history.timings["writing"] = time.perf_counter() - started
    return result


def _changed_labels(data: Data) -> pd.DataFrame | None:
    train = data.splits["train"]
    if train.originals is None:
        return None
    targets = {"original": torch.from_numpy(train.originals), "label": train.targets}
    frame = pd.DataFrame({"id": train.ids} | {k: label(v, data.task) for k, v in targets.items()})
    return frame[train.originals != train.targets.cpu().numpy()]


def _write(folder: Run, data: Data, models: Models, result: TrainResult) -> None:
    folder.write_weights("final", weights_of(result.model))
    for which, columns in models.items():
        folder.write_splits(which, {name: column.to_saved() for name, column in columns.items()})
    rows = [pd.DataFrame({"id": split.ids, "split": name}) for name, split in data.splits.items()]
    tables = {"intervals": result.intervals, "baseline": result.baseline, "members": result.members}
    tables["label_noise"] = _changed_labels(data)
    for name, frame in {**result.tail, **tables, "splits": pd.concat(rows)}.items():
        if frame is not None:
            folder.write_table(name, frame)


def _plot(
    folder: Run,
    trainer: Trainer,
    data: Data,
    columns: dict[str, ModelLosses],
    result: TrainResult,
) -> None:
    from riskrun.reports.figures import contour_arguments, plot_run

    runner = trainer.whole
    plot_run(
        folder.plots,
        result.metrics,
        columns,
        trainer.objective.name,
        runner.loss.name,
        contour_arguments(data, lambda x: runner.predictions(x.to(runner.device))),
        selected_epoch=result.best_epoch,
        baseline=result.baseline,
        out_of_fold=bool(result.facts.get("out_of_fold")),
    )
