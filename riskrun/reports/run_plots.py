"""The plots in a run's folder. Assessments and the paper's figures borrow some of them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskrun.analysis.tail import worst_rows
from riskrun.data.catalog import restore_preprocessor
from riskrun.data.examples import Data, Examples, ModelLosses
from riskrun.data.inputs import TensorInputs
from riskrun.errors import InputError, amount
from riskrun.progress import log
from riskrun.reports.plots.canvas import as_label, subplots
from riskrun.reports.plots.curves import Curve, plot_curves
from riskrun.reports.plots.distributions import (
    Contour,
    LossSample,
    draw_contour,
    draw_histogram,
    plot_cdfs,
)
from riskrun.reports.wording import loss_label
from riskrun.training.metrics import ACCURACIES

if TYPE_CHECKING:
    from riskrun.jobs.results import TrainResult

#: How many images a grid of the worst examples has, and one of the hardest in training.
WORST_IMAGES, HARDEST_IMAGES = 18, 36


def plot_run(
    folder: Path, result: "TrainResult", losses: Mapping[str, ModelLosses], contour: Contour | None
) -> None:
    """Draw a run's learning curves, its loss distributions, and any contour or images.

    ``losses`` has each split's, of the selected or else the last epoch, the held-out split last.
    """
    metrics, baseline, selected = result.metrics, result.baseline, result.best_epoch
    held_out, loss = list(losses)[-1], loss_label(result.loss)
    out_of_fold = result.facts.get("out_of_fold")
    step = "epoch" if result.members is None else "members"
    by_split = list(metrics.groupby("split", sort=False))
    constant = None if baseline is None else baseline[baseline["split"] == held_out]

    def label(split: str) -> str:
        return f"{split} (out of fold)" if out_of_fold and split == "train" else split

    def curves(key: str) -> dict[str, Curve]:
        found = {
            label(split): Curve(rows["epoch"].to_numpy(), rows[key].to_numpy())
            for split, rows in by_split
        }
        if constant is not None and key in constant and len(constant):
            span = np.array([metrics["epoch"].min(), metrics["epoch"].max()])
            level = np.full(2, constant[key].iloc[0])
            found[f"constant prediction, {held_out}"] = Curve(span, level)
        return found

    panels = {f"objective: {result.objective}": curves("objective")}
    panels |= {name: curves(name) for name in ACCURACIES if name in metrics}
    sampling = about_sampling(result.facts.get("eval_size"))
    plot_curves(folder / "objective.png", panels, 4, sampling, selected, step)

    names = [key for key in metrics if key not in ("epoch", "split", "objective", *ACCURACIES)]
    panels = {name: curves(name) for name in names}
    caption = f"Risks of the {loss}, trained under {result.objective}. {sampling}"
    plot_curves(folder / "risk_curves.png", panels, 5, caption, selected, step)

    samples = {label(name): LossSample(c.losses, c.examples.weights) for name, c in losses.items()}
    reached = f"{selected} member(s)" if out_of_fold else f"epoch {selected}"
    caption = "" if selected is None else f"The selected model, of {reached}"
    with subplots(folder / "loss_histogram.png", caption=caption, quick_layout=True) as (axes,):
        draw_histogram(axes, samples, loss)
    plot_cdfs(folder / "loss_cdf.png", samples, loss, caption)
    if contour is not None:
        path = folder / "prediction_contour.png"
        with subplots(path, size=(5.6, 4.3), quick_layout=True) as (axes,):
            draw_contour(axes, contour)
    plot_worst_images(folder / "worst.png", f"{held_out} split", losses[held_out])
    if result.hardest is not None:
        _plot_hardest_images(folder / "hardest.png", result.hardest, losses["train"].examples)


def about_sampling(size: int | None) -> str:
    """The caption for curves that ``eval_size`` has estimated, or an empty string if it has not."""
    text = "Before the last epoch, the curves are estimates, from at most {:,} examples."
    return text.format(size) if size else ""


def prediction_contour(data: Data, predict: Callable[[Tensor], Tensor]) -> Contour | None:
    """The contour of a model over its training examples, or None unless it has two numeric inputs.

    ``predict`` maps standardised inputs ``[n, 2]`` to logits, or to a regression's values.
    """
    train, task = data.splits["train"], data.task
    if not isinstance(train.inputs, TensorInputs) or task.input_shape != [2]:
        return None
    inputs, axes = train.inputs.values, restore_preprocessor(task, data.preprocessing).axes()
    if not inputs.is_floating_point() or task.target_width > 1 or axes is None:
        return None
    names, (mean, std) = [axis[0] for axis in axes], np.array([axis[1:] for axis in axes]).T

    def predict_from_original_units(points: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            predictions = predict(torch.tensor((points - mean) / std, dtype=inputs.dtype)).cpu()
        return (predictions.softmax(1) if task.classes else predictions).numpy()

    is_complete = ~inputs.isnan().any(1).numpy()
    if not is_complete.any():
        return None
    points, targets = inputs.numpy()[is_complete] * std + mean, train.targets.numpy()[is_complete]
    return Contour(predict_from_original_units, points, targets, task.classes, names)


def plot_worst_images(path: Path, name: str, column: ModelLosses) -> None:
    """Draw the examples with the largest losses, if they are images."""
    examples = column.examples
    rows = worst_rows(column.losses, WORST_IMAGES)
    facts = {"target": examples.truth, "predicted": column.predictions}
    titles = [
        [
            str(examples.ids[row]),
            *(f"{k} {_short(v[row])}" for k, v in facts.items() if v is not None and v.ndim == 1),
            f"loss {amount(column.losses[row], 3)}",
        ]
        for row in rows
    ]
    _plot_rows(path, examples, rows, titles, f"The largest losses: {name}")


def _plot_hardest_images(path: Path, hardest: pd.DataFrame, train: Examples) -> None:
    """Draw the first rows of the frame of ``hardest.csv``, if they are images."""
    first, titles = hardest.head(HARDEST_IMAGES), []
    for row in first.to_dict("records"):
        was = row.get("original", row["label"])
        facts = {"label": row["label"], "changed from": None if was == row["label"] else was}
        facts["predicted"] = row["prediction"]
        lines = [f"{name} {_short(value)}" for name, value in facts.items() if value is not None]
        titles.append([str(row["id"]), *lines, f"mean loss {amount(row['mean_loss'], 3)}"])
    caption = "The hardest training images, by their mean loss over the epochs"
    _plot_rows(path, train, first.index.to_numpy(), titles, caption)


def _plot_rows(
    path: Path, examples: Examples, rows: np.ndarray, titles: list[list[str]], caption: str
) -> None:
    """A grid of these rows' images, if they are images, each under the lines of its title."""
    if examples.pictures is None:
        return
    try:
        images = examples.pictures(rows)
    except InputError as error:  # a run's images may have moved since it was trained
        log.warning("No picture grid %s: %s", path.name, error)
        return
    with subplots(path, len(images), 6, (1.8, 2.4), caption) as panels:
        for axes, image, lines in zip(panels, images, titles, strict=True):
            axes.imshow(image)
            axes.set_title("\n".join(as_label(text, 30) for text in lines), fontsize=7)
            axes.set_axis_off()


def _short(value: Any) -> str:
    return amount(float(value)) if isinstance(value, float | np.floating) else str(value)
