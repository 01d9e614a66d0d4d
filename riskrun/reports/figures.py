"""The plots of one run."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskrun import risks
from riskrun.analysis.tail import worst_rows
from riskrun.data.preprocessing import restore_preprocessor
from riskrun.data.split import Data, TensorInputs
from riskrun.errors import InputError
from riskrun.evaluation.loss_table import ModelLosses
from riskrun.progress import log
from riskrun.reports.plots.curves import Curve, plot_curves
from riskrun.reports.plots.distributions import Losses, plot_cdfs, plot_histogram
from riskrun.reports.plots.examples import plot_contour, plot_pictures
from riskrun.reports.wording import loss_label
from riskrun.training.metrics import ACCURACIES

PICTURES = 18


def contour_arguments(data: Data, predict: Callable[[Tensor], Tensor]) -> tuple[Any, ...] | None:
    """What ``draw_contour`` needs, if the inputs are two numbers."""
    split, task = data.splits["train"], data.task
    if not isinstance(split.inputs, TensorInputs) or task.input_shape != [2]:
        return None
    values, axes = split.inputs.values, restore_preprocessor(task, data.preprocessing).axes()
    if not values.is_floating_point() or task.target_width > 1 or axes is None:
        return None
    names, (mean, std) = [axis[0] for axis in axes], np.array([axis[1:] for axis in axes]).T

    def in_own_units(points: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            predictions = predict(torch.tensor((points - mean) / std, dtype=values.dtype)).cpu()
        return (predictions.softmax(1) if task.classes else predictions).numpy()

    known = ~values.isnan().any(1).numpy()
    points, targets = values.numpy()[known] * std + mean, split.targets.numpy()[known]
    return (in_own_units, points, targets, task.classes, names) if len(points) else None


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)


def plot_worst(path: Path, name: str, column: ModelLosses) -> None:
    examples, rows = column.examples, worst_rows(column.losses, PICTURES)
    if examples.pictures is None:
        return
    told = {"target": examples.truth, "predicted": column.predictions}
    labels = [
        [
            str(examples.ids[row]),
            *(f"{k} {_short(v[row])}" for k, v in told.items() if v is not None and v.ndim == 1),
            f"loss {column.losses[row]:.3g}",
        ]
        for row in rows
    ]
    try:
        plot_pictures(path, examples.pictures(rows), labels, f"The largest losses: {name}")
    except InputError as error:  # a run's images may have moved since it was trained
        log.warning("No picture grid for %s: %s", name, error)


def plot_run(
    folder: Path,
    metrics: pd.DataFrame,
    columns: Mapping[str, ModelLosses],
    objective: str,
    loss: str,
    contour: tuple[Any, ...] | None,
    *,
    selected_epoch: int | None = None,
    baseline: pd.DataFrame | None = None,
    out_of_fold: bool = False,
) -> None:
    """``columns`` has each split's losses, at ``selected_epoch`` or else at the last one.

    ``baseline`` has the constant prediction's rows of metrics.
    """
    splits, last = dict(list(metrics.groupby("split", sort=False))), list(columns)[-1]
    constant = None if baseline is None else baseline[baseline["split"] == last]

    step = "members" if out_of_fold else "epoch"

    def label(split: str) -> str:
        return f"{split} (out of fold)" if out_of_fold and split == "train" else split

    def curves(key: str) -> dict[str, Curve]:
        found = {
            label(split): Curve(rows["epoch"].to_numpy(), rows[key].to_numpy())
            for split, rows in splits.items()
        }
        if constant is not None and key in constant and len(constant):
            span = np.array([metrics["epoch"].min(), metrics["epoch"].max()])
            found[f"constant prediction, {last}"] = Curve(span, np.full(2, constant[key].iloc[0]))
        return found

    main = {f"objective: {objective}": curves("objective")}
    main |= {name: curves(name) for name in ACCURACIES if name in metrics}
    plot_curves(folder / "objective.png", main, selected=selected_epoch, step=step)
    names = [key for key in metrics if key not in ("epoch", "split", "objective", *ACCURACIES)]
    caption = f"Risks of the {loss_label(loss)}, trained under {objective}"
    panels = {name: curves(name) for name in names}
    plot_curves(folder / "risk_curves.png", panels, 5, caption, selected_epoch, step)
    samples = {label(name): Losses(c.losses, c.examples.weights) for name, c in columns.items()}
    reached = f"{selected_epoch} member(s)" if out_of_fold else f"epoch {selected_epoch}"
    which = "" if selected_epoch is None else f"The selected model, of {reached}"
    plot_histogram(folder / "loss_histogram.png", samples, loss_label(loss), which)
    plot_cdfs(folder / "loss_cdf.png", samples, loss_label(loss), which)
    if contour is not None:
        plot_contour(folder / "prediction_contour.png", *contour)
    plot_worst(folder / "worst.png", f"{last} split", columns[last])


def cvar_curves(columns: Mapping[str, ModelLosses]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Levels α from 0.001 to 1, and each model's CVaR at them."""
    alphas = np.unique(np.append(np.geomspace(0.001, 0.05, 18), np.arange(1, 21) / 20).round(4))
    curves = {}
    for name, column in columns.items():
        sample = column.sample().sorted()
        curves[name] = np.array([float(risks.CVaR(alpha).of_sorted(sample)) for alpha in alphas])
    return alphas, curves
