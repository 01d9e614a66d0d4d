"""What a finished run returns, and what it leaves in its folder."""

import io
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from riskrun.assessment.intervals import AssessSettings, estimate
from riskrun.assessment.table import FITTED, Column, Examples, LossTable
from riskrun.assessment.tail import describe_tail
from riskrun.data.split import Data
from riskrun.runs import RunFolder
from riskrun.runs.run import parse_metrics
from riskrun.training.history import weights_of
from riskrun.training.loop import Trainer


@dataclass
class TrainResult:
    """``model`` is the caller's own, after the last epoch. The frames match the run's CSV files."""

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


def _intervals(trainer: Trainer, final: Column, fitted: Examples) -> tuple[pd.DataFrame, str]:
    """Test intervals that count every epoch, so that they also hold for the selected one."""
    settings, history = trainer.settings, trainer.history
    columns, epochs = {"final": final}, {"final": history.epoch}
    if history.best is not None:
        columns["best"] = Column(history.best["losses"]["test"].numpy(), final.examples)
        epochs["best"] = history.best["epoch"]
    table = LossTable(columns, trainer.loss_bound, history.epoch + 1)
    options = AssessSettings(delta=settings.delta, clip=settings.clip, method=settings.method)
    if history.out_of_bounds is not None:
        reason = f"a test loss left [0, loss_bound] in epoch {history.out_of_bounds}"
        table, options = LossTable(columns, unearned=reason), AssessSettings()
    if final.examples.identity == fitted.identity:
        table.unearned = FITTED
    intervals = estimate(table, trainer.risks, options)
    frame = intervals.frame().assign(method=settings.method)
    frame.insert(1, "epoch", frame["model"].map(epochs))
    return frame, intervals.statement()


def conclude(
    trainer: Trainer, data: Data, folder: RunFolder | None, path: Path | None
) -> TrainResult:
    history, model = trainer.history, trainer.learner.model
    model.zero_grad()
    columns = {
        name: Column(result.losses.cpu().numpy(), Examples.of(data.splits[name], data.task))
        for name, result in trainer.latest.items()
    }
    losses = {name: column.losses for name, column in columns.items()}
    tail = describe_tail(columns, "split", trainer.risks, trainer.settings.tail)
    result = TrainResult(model, parse_metrics(history.text("metrics")), losses, tail, path)
    if history.best is not None:
        result.best_epoch, result.best_state = history.best["epoch"], history.best["weights"]
    if "theory" in history.logs:
        result.theory = pd.read_csv(io.StringIO(history.text("theory")))
    if trainer.loss_bound is not None and "test" in columns:
        result.intervals, result.statement = _intervals(
            trainer, columns["test"], columns["train"].examples
        )
    if folder is not None:
        _write(folder, trainer, data, columns, result)
    return result


def _write(
    folder: RunFolder, trainer: Trainer, data: Data, columns: dict[str, Column], result: TrainResult
) -> None:
    started, learner, best = time.perf_counter(), trainer.learner, trainer.history.best
    ids = {f"{name}_ids": column.examples.ids for name, column in columns.items()}
    folder.write_weights("final", weights_of(learner.model))
    folder.write_losses("final", result.losses | ids)
    if best is not None:
        folder.write_weights("best", best["weights"])
        folder.write_losses("best", {name: x.numpy() for name, x in best["losses"].items()} | ids)
    folder.write_examples(
        {
            f"{name}_{kind}": values
            for name, column in columns.items()
            for kind in ("classes", "groups", "weights")
            if (values := getattr(column.examples, kind)) is not None
        }
    )
    for name, frame in {**result.tail, "intervals": result.intervals}.items():
        if frame is not None:
            folder.write_table(name, frame)
    if trainer.settings.plots:
        from riskrun.reports.figures import contour_arguments, plot_run

        contour = contour_arguments(data, lambda x: learner.predictions(x.to(learner.device)))
        plot_run(
            folder.plots,
            result.metrics,
            columns,
            trainer.objective.name,
            learner.loss.name,
            contour,
        )
    trainer.history.timings["writing"] = time.perf_counter() - started
