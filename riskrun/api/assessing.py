"""Assessing a table of losses, wherever it came from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from riskrun import __version__, files
from riskrun import risks as risk_library
from riskrun.api.paths import AnyPath, unused_path
from riskrun.assessment.compare import compare
from riskrun.assessment.complexity import Complexity, measure_complexity
from riskrun.assessment.intervals import Intervals, estimate
from riskrun.assessment.loss_files import LossFile
from riskrun.assessment.loss_table import Column, Examples, LossTable, label
from riskrun.assessment.tail import describe_tail
from riskrun.data.own import as_data
from riskrun.data.split import Data, Split, Task
from riskrun.errors import InputError
from riskrun.keys.assessment import AssessSettings, ComplexitySettings
from riskrun.keys.common import Hardware
from riskrun.options import check_keys, takes
from riskrun.risks.catalog import Risks
from riskrun.runs import FORMAT_VERSION
from riskrun.training.losses import Loss, LossFunction, resolve_loss
from riskrun.training.measures import accuracy
from riskrun.training.runner import ModelRunner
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


def evaluate_model(
    model: nn.Module, split: Split, task: Task, loss: Loss, hardware: Hardware
) -> Column:
    runner, was_training = ModelRunner(model, task, loss, hardware), model.training
    on_device = split.to(runner.device)
    with runner.session():
        runner.check(on_device, trains=False)
        result = runner.evaluate(on_device, World.current())
    model.train(was_training)
    share = accuracy(result, on_device, task)
    return Column(
        result.losses.cpu().numpy(),
        Examples.of(split, task),
        None if share is None else float(share),
        predictions=None if result.predicted is None else label(result.predicted, task),
    )


def _as_table(losses: Any, weights: Any = None, groups: Any = None) -> LossTable:
    if isinstance(losses, LossTable | str | os.PathLike):
        if weights is not None or groups is not None:
            raise InputError("weights and groups go with arrays. For a file, use LossFile.")
        return losses if isinstance(losses, LossTable) else LossFile(losses=Path(losses)).read()
    return LossTable.from_arrays(losses, weights, groups)


@takes(AssessSettings, Hardware)
def assess(
    losses: Any,
    data: Any = None,
    *,
    loss: str | Loss | LossFunction = "auto",
    risks: Risks = None,
    weights: Any = None,
    groups: Any = None,
    output_dir: AnyPath | None = None,
    **keys: Any,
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


@takes(ComplexitySettings)
def complexity(
    losses: Any,
    *,
    risks: Risks = None,
    output_dir: AnyPath | None = None,
    **keys: Any,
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
