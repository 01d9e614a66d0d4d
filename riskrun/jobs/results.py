"""What a finished run returns, and the results that it leaves in its folder."""

import io
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from riskrun.analysis.intervals import estimate
from riskrun.analysis.keys import IntervalKeys
from riskrun.analysis.tail import describe_tail, hardest, warn_of_small_groups
from riskrun.data.examples import Data, ModelLosses, label
from riskrun.data.preprocessor import Preprocessor
from riskrun.data.tables.preprocessor import TablePreprocessor
from riskrun.errors import amount
from riskrun.evaluation.loss_table import LossTable
from riskrun.options import Hardware
from riskrun.runs.lineage import candidates_in_run, candidates_of_callback
from riskrun.runs.predictor import Predictor
from riskrun.runs.privacy import warn_of_rows
from riskrun.runs.run import DatasetRecord, Run, Which, parse_metrics
from riskrun.training.diagnosis import constant_baseline, diagnose
from riskrun.training.runner import weights_of
from riskrun.training.trainer import Trainer

#: The losses on each split, of the final model and of any selected one.
_LossesByModel = dict[Which, dict[str, ModelLosses]]


@dataclass
class TrainResult:
    """A finished run. Each frame matches the CSV file of its name in the run's folder."""

    #: The trained model: that of the selected epoch if there is one, and else of the last.
    model: nn.Module
    metrics: pd.DataFrame
    #: That model's per-example losses, by split.
    losses: dict[str, np.ndarray]
    #: The frames that describe its worst examples.
    tail: dict[str, pd.DataFrame]
    path: Path | None
    #: The names of the objective and of the loss.
    objective: str
    loss: str
    baseline: pd.DataFrame | None
    members: pd.DataFrame | None
    #: What the fit adds to ``run.json``.
    facts: dict[str, Any]
    #: Sentences about how the fit ended.
    remarks: list[str]
    #: Whether ``intervals`` are for a clipped loss.
    clipped: bool
    #: Whether epoch 0 was a finished model, which this run only calibrated.
    adjusted: bool
    preprocessor: Preprocessor = field(repr=False)
    hardware: Hardware = field(repr=False)
    #: The epoch that ``select`` chose, and its model's ``state_dict``.
    best_epoch: int | None = None
    best_state: dict[str, Any] | None = None
    #: Intervals for the test risks, if the loss is bounded, and what they guarantee, in words.
    intervals: pd.DataFrame | None = None
    statement: str | None = None
    theory: pd.DataFrame | None = None
    #: With ``history``: the training examples' losses ``[epochs, examples]``, and the hardest.
    history: np.ndarray | None = field(default=None, repr=False)
    hardest: pd.DataFrame | None = None
    inferred_groups: pd.DataFrame | None = None
    #: Reasons to think that the model is of no use.
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def predictor(self) -> Predictor:
        """The model with its preprocessing, as ``riskrun.load`` gives it."""
        return Predictor(self.model, self.preprocessor, self.hardware)

    def predict(self, input: Any, **keys: Any) -> pd.DataFrame:
        """See :meth:`riskrun.Predictor.predict`."""
        return self.predictor.predict(input, **keys)


def conclude(
    trainer: Trainer, data: Data, record: DatasetRecord, folder: Run | None, path: Path | None
) -> TrainResult:
    """The result of a trainer that has run. It is also written to ``folder``, if there is one.

    ``path`` is the folder's, which every worker knows although only the leader has ``folder``.
    """
    history, model, losses = trainer.history, trainer.whole.model, _model_losses(trainer, data)
    model.zero_grad()
    if folder is not None:
        folder.write_weights("final", weights_of(model), trainer.learnt.state_dict())
    if history.best is not None:  # the figures below are the selected model's
        trainer.learnt.load_state_dict(history.best.learnt)
    chosen_losses = losses.get("best", losses["final"])
    members = [trainer.with_logged_columns(row) for row in trainer.solver.members(trainer.risks)]
    result = TrainResult(
        model,
        parse_metrics(history.text("metrics")),
        {name: split.losses for name, split in chosen_losses.items()},
        describe_tail(chosen_losses, "split", trainer.risks, trainer.settings.tail),
        path,
        objective=trainer.objective.name,
        baseline=constant_baseline(trainer),
        members=pd.DataFrame(members) if members else None,
        facts=trainer.solver.facts(),
        remarks=trainer.remarks(),
        preprocessor=record.preprocessor,
        hardware=Hardware.pick(vars(trainer.settings)),
        clipped=trainer.settings.clip,
        adjusted=trainer.solver.adjusts,
        loss=trainer.runner.loss.name,
    )
    if trainer.sampled:
        result.facts["eval_size"] = trainer.settings.eval_size
    if history.best is not None:
        result.best_epoch, result.best_state = history.best.epoch, history.best.weights
    if trainer.loss_history is not None and len(kept := trainer.loss_history.losses()):
        train = chosen_losses["train"]
        result.history = kept
        result.hardest = hardest(kept, train, trainer.settings.tail)
        if (originals := train.examples.originals) is not None:
            result.hardest["original"] = pd.Series(label(torch.from_numpy(originals), data.task))
        if folder is not None:
            result.remarks.append("hardest.csv lists the training examples, hardest first.")
    if "theory" in history.logs:
        result.theory = pd.read_csv(io.StringIO(history.text("theory")))
    if trainer.loss_bound is not None and "test" in data.splits:
        result.intervals, result.statement = _test_intervals(trainer, losses, record)
    warn_of_small_groups(list(chosen_losses.values())[-1])

    started = time.perf_counter()
    if folder is not None:
        _write(folder, trainer, data, losses, result)
        warn_of_rows(folder, reads_data=True)
    if result.best_state is not None:
        model.load_state_dict(result.best_state)
    epoch = history.epoch if result.best_epoch is None else result.best_epoch
    metrics = result.metrics[result.metrics["epoch"] == epoch]
    is_table = isinstance(record.preprocessor, TablePreprocessor)
    result.warnings = diagnose(trainer, metrics, result.baseline, is_table)
    result.warnings += _earlier_warnings(trainer, record)
    if folder is not None and trainer.settings.plots:
        _plot(folder, trainer, data, chosen_losses, result)
    history.timings["writing"] = time.perf_counter() - started
    return result


def _earlier_warnings(trainer: Trainer, record: DatasetRecord) -> list[str]:
    """The doubt about the inputs, if any. A calibration also keeps those about its model."""
    leak, init = record.preprocessor.saved.get("leak"), trainer.settings.init
    parent = Run(Path(init)) if init and trainer.solver.adjusts else None
    inherited = parent.warnings() if parent is not None and parent.exists() else []
    prefix = "Before calibration: "
    kept = [prefix + warning.removeprefix(prefix) for warning in inherited if warning != leak]
    return [*filter(None, [leak]), *kept]


def _model_losses(trainer: Trainer, data: Data) -> _LossesByModel:
    examples = {
        name: split.for_evaluation(data.task).without_inputs()
        for name, split in data.splits.items()
    }

    def on_split(name: str, losses: Tensor, predicted: Tensor | None) -> ModelLosses:
        predictions = None if predicted is None else label(predicted, data.task)
        return ModelLosses(losses.cpu().numpy(), examples[name], predictions=predictions)

    found: _LossesByModel = {
        "final": {name: on_split(name, *result) for name, result in trainer.latest.items()}
    }
    if (best := trainer.history.best) is not None:
        found["best"] = {
            name: on_split(name, losses, best.predictions.get(name))
            for name, losses in best.losses.items()
        }
    return found


def _test_intervals(
    trainer: Trainer, losses: _LossesByModel, record: DatasetRecord
) -> tuple[pd.DataFrame, str]:
    """The frame of ``intervals.csv``, and its guarantee in words.

    The intervals allow for every model that the test split may have chosen among.
    """
    settings, history = trainer.settings, trainer.history
    columns: dict[str, ModelLosses] = {which: splits["test"] for which, splits in losses.items()}
    if history.out_of_bounds is None:
        candidates = candidates_in_run("test", trainer.splits, history.epoch + 1, "best" in losses)
        if history.stopped == "callback":
            candidates = candidates_of_callback(trainer.solver.epochs)
        splits = [column.examples for column in losses["final"].values()]
        groups = [split.groups for split in splits if split.groups is not None]
        known = sorted({str(group) for of_split in groups for group in set(of_split)})
        candidates += record.inherited
        table = LossTable(columns, trainer.loss_bound, candidates, known_groups=known)
        keys = IntervalKeys(delta=settings.delta, clip=settings.clip, method=settings.method)
    else:
        reason = f"a test loss left [0, loss_bound] in epoch {history.out_of_bounds}"
        table, keys = LossTable(columns, uncertified_reason=reason), IntervalKeys()
    table.uncertified_reason = record.splits["test"].uncertified_reason or table.uncertified_reason
    intervals = estimate(table, trainer.risks, keys)
    # Unlike an assessment, a run has figures for the whole loss too.
    if keys.clip and trainer.loss_bound is not None:
        intervals.table.caveats = [
            f"The intervals are for the loss clipped to [0, {amount(trainer.loss_bound, 6)}], "
            "and so are the values that come with them. All other figures are for the whole loss."
        ]
    epochs = {"final": history.epoch, "best": history.best and history.best.epoch}
    frame = intervals.frame().assign(method=settings.method)
    frame.insert(1, "epoch", [epochs[which] for which in frame["model"]])
    return frame, intervals.statement()


def _write(
    folder: Run, trainer: Trainer, data: Data, losses: _LossesByModel, result: TrainResult
) -> None:
    for which, splits in losses.items():
        folder.write_losses(which, splits)
    ids = [pd.DataFrame({"id": split.ids, "split": name}) for name, split in data.splits.items()]
    tables = {
        **result.tail,
        "intervals": result.intervals,
        "baseline": result.baseline,
        "members": result.members,
        "hardest": result.hardest,
        "label_noise": _changed_labels(data),
        "splits": pd.concat(ids),
    }
    for name, frame in tables.items():
        if frame is not None:
            folder.write_table(name, frame)
    if (outputs := trainer.solver.out_of_fold()) is not None:
        folder.write_out_of_fold(data.task.predictions(outputs).cpu().numpy())


def _changed_labels(data: Data) -> pd.DataFrame | None:
    """The training examples whose labels ``dataset.label_noise`` changed."""
    train = data.splits["train"]
    if train.originals is None:
        return None
    targets = {"original": torch.from_numpy(train.originals), "label": train.targets}
    frame = pd.DataFrame({"id": train.ids} | {k: label(v, data.task) for k, v in targets.items()})
    return frame[train.originals != train.targets.cpu().numpy()]


def _plot(
    folder: Run, trainer: Trainer, data: Data, losses: dict[str, ModelLosses], result: TrainResult
) -> None:
    from riskrun.reports.run_plots import plot_run, prediction_contour

    runner = trainer.whole
    contour = prediction_contour(data, lambda x: runner.predictions(x.to(runner.device)))
    plot_run(folder.plots, result, losses, contour)
