"""Assessing a table of losses, wherever it came from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
from torch import nn

from riskrun import __version__, files
from riskrun import risks as risk_library
from riskrun.api.keys import AnyPath, ComplexityKeys, InferenceKeys, Risks
from riskrun.api.training import as_data
from riskrun.assessment.compare import compare
from riskrun.assessment.complexity import Complexity, ComplexitySettings, measure_complexity
from riskrun.assessment.intervals import AssessSettings, Intervals, estimate
from riskrun.assessment.loss_files import LossFile
from riskrun.assessment.table import Column, Examples, LossTable
from riskrun.assessment.tail import describe_tail
from riskrun.data.split import Data, Split, Task
from riskrun.errors import InputError
from riskrun.files import full_path
from riskrun.options import check_keys
from riskrun.risks.sample import expectation
from riskrun.runs import FORMAT_VERSION, check_unused
from riskrun.training.learner import Learner
from riskrun.training.losses import Loss, LossFunction, resolve_loss
from riskrun.training.settings import Hardware
from riskrun.training.world import World


@dataclass
class Assessment:
    """The frames match an assessment's CSV files. ``statement`` says what the intervals promise."""

    risks: pd.DataFrame
    comparisons: pd.DataFrame
    tail: dict[str, pd.DataFrame]
    statement: str
    table: LossTable
    path: Path | None = None


def split_keys(keys: Mapping[str, Any], **hardware: Any) -> tuple[AssessSettings, Hardware]:
    """Check an assessment's keys. ``hardware`` holds defaults."""
    check_keys(keys, AssessSettings.keys() + Hardware.keys())
    return AssessSettings.pick(keys), Hardware.pick({**hardware, **keys})


def unused_path(output_dir: AnyPath | None) -> Path | None:
    if output_dir is None:
        return None
    path = full_path(output_dir)
    World.current().lead(lambda: check_unused(path))
    return path


def evaluate_model(
    model: nn.Module, split: Split, task: Task, loss: Loss, hardware: Hardware
) -> Column:
    learner, was_training = Learner(model, task, loss, hardware), model.training
    on_device = split.to(learner.device)
    with learner.session():
        learner.check(on_device, trains=False)
        losses, correct = learner.evaluate(on_device, World.current())
    model.train(was_training)
    mass = None if split.weights is None else split.weights / split.weights.sum()
    accuracy = None if correct is None else float(expectation(correct.cpu(), mass))
    return Column(losses.cpu().numpy(), Examples.of(split, task), accuracy)


def _as_table(losses: Any, weights: Any = None, groups: Any = None) -> LossTable:
    if isinstance(losses, LossTable | str | os.PathLike):
        if weights is not None or groups is not None:
            raise InputError("weights and groups go with arrays. For a file, use LossFile.")
        return losses if isinstance(losses, LossTable) else LossFile(losses=Path(losses)).read()
    return LossTable.from_arrays(losses, weights, groups)


def assess(
    losses: Any,
    data: Any = None,
    *,
    loss: str | Loss | LossFunction = "auto",
    risks: Risks = None,
    weights: Any = None,
    groups: Any = None,
    output_dir: AnyPath | None = None,
    **keys: Unpack[InferenceKeys],
) -> Assessment:
    """Every risk of every model, with intervals, and the comparison of each pair.

    ``losses`` is a mapping or frame of per-example losses by model, an array with a column per
    model, or a file. With held-out ``data``, as :func:`riskrun.train` takes it, it is instead a
    model or a mapping of models, which are run on the data under ``loss``.

    ``keys`` are those of ``riskrun assess``. Nothing is written without ``output_dir``.
    """
    settings, hardware = split_keys(keys)
    chosen, path = risk_library.resolve(risks), unused_path(output_dir)
    models = losses if isinstance(losses, Mapping) else {"model": losses}
    if any(isinstance(model, nn.Module) for model in models.values()) != (data is not None):
        raise InputError("Give either losses alone, or models and the data to run them on.")
    if data is None:
        table = _as_table(losses, weights, groups)
    else:
        table = _run(models, data, loss, hardware)
        examples = next(iter(table.columns.values())).examples.annotated(weights, groups)
        columns = {name: replace(c, examples=examples) for name, c in table.columns.items()}
        table = replace(table, columns=columns)
    intervals = estimate(table, chosen, settings)
    tail = describe_tail(intervals.table.columns, "model", chosen, settings.tail)
    result = Assessment(
        intervals.frame(), compare(intervals), tail, intervals.statement(), table, path
    )
    if path is not None and World.current().leads:
        _write(path, result, intervals, settings)
    return result


def _run(
    models: Mapping[str, nn.Module], data: Any, loss: str | Loss | LossFunction, hardware: Hardware
) -> LossTable:
    if isinstance(data, Data) and "test" not in data.splits:
        raise InputError("This data has no test split to assess the models on.")
    loaded = as_data(data, next(iter(models.values())))
    split, resolved = list(loaded.splits.values())[-1], resolve_loss(loss, loaded.task)
    columns = {
        str(name): evaluate_model(model, split, loaded.task, resolved, hardware)
        for name, model in models.items()
    }
    return LossTable(columns, resolved.bound, loss=resolved.name)


def _write(path: Path, result: Assessment, intervals: Intervals, settings: AssessSettings) -> None:
    columns = result.table.columns
    files.write_arrays(path / "loss_table.npz", {name: c.losses for name, c in columns.items()})
    for name, frame in {
        "risks": result.risks,
        "comparisons": result.comparisons,
        **result.tail,
    }.items():
        files.write_frame(path / f"{name}.csv", frame)
    used = {
        "method": intervals.method,
        "loss_bound": intervals.bound,
        "candidates": intervals.candidates,
    }
    record = {
        "format_version": FORMAT_VERSION,
        "riskrun": __version__,
        "statement": result.statement,
        "loss": result.table.loss or None,
        "settings": settings.plain() | used,
        "models": {
            name: {"examples": len(column.losses), "accuracy": column.accuracy}
            for name, column in columns.items()
        },
    }
    files.write_json(path / "assessment.json", record)
    if settings.plots:
        from riskrun.reports.figures import plot_assessment

        plot_assessment(path / "plots", intervals, result.table.loss)


def complexity(
    losses: Any,
    *,
    risks: Risks = None,
    output_dir: AnyPath | None = None,
    **keys: Unpack[ComplexityKeys],
) -> Complexity:
    """Complexity measures and generalisation bounds of ``losses``, given as to :func:`assess`."""
    settings = ComplexitySettings.build(keys)
    chosen, path = risk_library.resolve(risks), unused_path(output_dir)
    result = measure_complexity(_as_table(losses), chosen, settings)
    frames = {"complexity": result.measures, "bounds": result.bounds, "risk_bounds": result.risks}
    for name, frame in frames.items():
        if path is not None and len(frame):
            files.write_frame(path / f"{name}.csv", frame)
    return result
