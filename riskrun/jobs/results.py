"""What a finished run returns, and what it leaves in its folder."""

import copy
import io
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from riskrun.assessment.intervals import estimate
from riskrun.assessment.loss_table import Column, Examples, LossTable, label
from riskrun.assessment.tail import describe_tail
from riskrun.data.preprocessing import Preprocessor
from riskrun.data.split import Data
from riskrun.keys.assessment import AssessSettings
from riskrun.keys.common import Hardware
from riskrun.prediction.predictor import Predictor
from riskrun.runs import RunFolder
from riskrun.runs.records import DatasetRecord
from riskrun.runs.run import Which, parse_metrics
from riskrun.training.runner import weights_of
from riskrun.training.trainer import Trainer

#: Each split's column, for the final model and for any selected one.
Models = dict[Which, dict[str, Column]]


@dataclass
class TrainResult:
    """``model`` is the one trained, after the last epoch. The frames match the run's CSV files.

    ``facts`` is what the solver adds to ``run.json``, and ``remarks`` to the closing lines.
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
    facts: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    preprocessor: Preprocessor = field(kw_only=True, repr=False)
    hardware: Hardware = field(kw_only=True, repr=False)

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

    def column(name: str, losses: Tensor, predicted: Tensor | None) -> Column:
        predictions = None if predicted is None else label(predicted, data.task)
        return Column(losses.cpu().numpy(), examples[name], predictions=predictions)

    models: Models = {"final": {name: column(name, *x) for name, x in trainer.latest.items()}}
    if (best := trainer.history.best) is not None:
        models["best"] = {
            name: column(name, losses, best.predictions.get(name))
            for name, losses in best.losses.items()
        }
    return models


def _intervals(trainer: Trainer, models: Models, record: DatasetRecord) -> tuple[pd.DataFrame, str]:
    """Test intervals that count every epoch, so that they also hold for the selected one."""
    settings, history = trainer.settings, trainer.history
    columns: dict[str, Column] = {which: splits["test"] for which, splits in models.items()}
    epochs = {"final": history.epoch, "best": history.best and history.best.epoch}
    table = LossTable(columns, trainer.loss_bound, history.epoch + 1 + record.inherited)
    options = AssessSettings(delta=settings.delta, clip=settings.clip, method=settings.method)
    if history.out_of_bounds is not None:
        reason = f"a test loss left [0, loss_bound] in epoch {history.out_of_bounds}"
        table, options = LossTable(columns, unearned=reason), AssessSettings()
    table.unearned = record.splits["test"].unearned or table.unearned
    intervals = estimate(table, trainer.risks, options)
    frame = intervals.frame().assign(method=settings.method)
    frame.insert(1, "epoch", [epochs[which] for which in frame["model"]])
    return frame, intervals.statement()


def conclude(
    trainer: Trainer, data: Data, record: DatasetRecord, folder: RunFolder | None, path: Path | None
) -> TrainResult:
    history, model, models = trainer.history, trainer.runner.model, _columns(trainer, data)
    model.zero_grad()
    result = TrainResult(
        model,
        parse_metrics(history.text("metrics")),
        {name: column.losses for name, column in models["final"].items()},
        describe_tail(models["final"], "split", trainer.risks, trainer.settings.tail),
        path,
        facts=trainer.solver.facts(),
        remarks=trainer.solver.remarks(),
        preprocessor=record.preprocessor,
        hardware=trainer.settings,
    )
    if history.best is not None:
        result.best_epoch, result.best_state = history.best.epoch, history.best.weights
    if "theory" in history.logs:
        result.theory = pd.read_csv(io.StringIO(history.text("theory")))
    if trainer.loss_bound is not None and "test" in data.splits:
        result.intervals, result.statement = _intervals(trainer, models, record)
    if folder is not None:
        _write(folder, trainer, data, models, result)
    return result


def _write(
    folder: RunFolder, trainer: Trainer, data: Data, models: Models, result: TrainResult
) -> None:
    started, runner = time.perf_counter(), trainer.runner
    folder.write_weights("final", weights_of(runner.model))
    for which, columns in models.items():
        folder.write_splits(which, {name: column.to_saved() for name, column in columns.items()})
    rows = [pd.DataFrame({"id": split.ids, "split": name}) for name, split in data.splits.items()]
    tables = {**result.tail, "intervals": result.intervals, "splits": pd.concat(rows)}
    for name, frame in tables.items():
        if frame is not None:
            folder.write_table(name, frame)
    if trainer.settings.plots:
        from riskrun.reports.figures import contour_arguments, plot_run

        contour = contour_arguments(data, lambda x: runner.predictions(x.to(runner.device)))
        plot_run(
            folder.plots,
            result.metrics,
            models["final"],
            trainer.objective.name,
            runner.loss.name,
            contour,
        )
    trainer.history.timings["writing"] = time.perf_counter() - started
