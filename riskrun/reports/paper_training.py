"""The paper's Figures 1 and 2, from finished runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun.files import write_frame
from riskrun.reports.collect import Run, by_setting
from riskrun.reports.pictures import picture_paths
from riskrun.reports.plots.curves import draw_curves
from riskrun.reports.plots.distributions import Losses, draw_histogram
from riskrun.reports.plots.examples import draw_contour
from riskrun.reports.plots.style import canvas, legend_below
from riskrun.reports.sweep_figures import mean_curve

#: Figure 1's convex optima, and about where the paper's histograms end.
OPTIMA = {"mean": 0.165711, "cvar_0.05": 0.693147}
LARGEST_LOSSES = {"mean": 3.0, "cvar_0.05": 0.71}
#: Figure 2's protocol and test accuracies. The width and the batch size are assumptions.
PROTOCOL = {"model.width": 1, "dataset.train_size": 50_000, "dataset.test_size": 10_000}
PROTOCOL |= {"epochs": 150, "batch_size": 5000, "seeds": 5}
ACCURACIES = {"mean": 0.552, "cvar_0.05": 0.132, "cvar_0.7": 0.513, "hrm_0.3_0.4": 0.539}


def figure1(
    folder: Path, runs: Sequence[Run], contours: Mapping[str, tuple[Any, ...]]
) -> pd.DataFrame:
    settings = runs[0].settings
    caption = (
        f"Figure 1. Logistic regression on the paper's blobs: {settings['epochs']:,} full-batch "
        f"steps of Eq. (7) at a {settings['schedule']} rate of {settings['lr']:g}."
    )
    if settings["schedule"] != "constant":
        caption += " Scaled down from 20,000 steps at a constant 0.003."
    rows, span = [], (0, max(run.losses["train"].max() for run in runs))
    with canvas(picture_paths(folder, "figure1"), 4, 2, (4.6, 3.4), caption) as (figure, axes):
        axes[3].sharex(axes[1])
        axes[3].sharey(axes[1])
        for run, left, right, letters in zip(
            runs, axes[::2], axes[1::2], ("ab", "cd"), strict=True
        ):
            losses = run.losses["train"]
            draw_contour(left, *contours[run.name])
            left.set_title(f"({letters[0]}) Predictions under {run.objective}")
            draw_histogram(right, {"train": Losses(losses)}, "cross-entropy loss", span)
            right.set_title(f"({letters[1]}) Losses under {run.objective}")
            value = run.row("train")["objective"]
            rows.append(
                (
                    run.objective,
                    value,
                    OPTIMA[run.objective],
                    losses.min(),
                    losses.max(),
                    LARGEST_LOSSES[run.objective],
                )
            )
        legend_below(figure, axes[0])
    names = [
        "trained_under",
        "objective",
        "optimum",
        "least_loss",
        "largest_loss",
        "paper_largest_loss",
    ]
    write_frame(folder / "figure1.csv", frame := pd.DataFrame(rows, columns=names))
    by_objective = {run.objective: run.losses["train"] for run in runs}
    write_frame(folder / "figure1_losses.csv", pd.DataFrame(by_objective))
    return frame


def _figure2_caption(runs: Sequence[Run], seeds: int) -> str:
    sizes = {f"dataset.{split}_size": len(runs[0].losses[split]) for split in ("train", "test")}
    used = runs[0].settings | sizes | {"seeds": seeds}
    changes = [
        f"{key.split('.')[-1].replace('_', ' ')} {used[key]:,g} for {value:,g}"
        for key, value in (PROTOCOL | {"lr": 0.005}).items()
        if used[key] != value
    ]
    caption = "Figure 2. VGG-16 on CIFAR-10: cross-entropy, mean ± standard deviation over seeds. "
    caption += f"Scaled down from the paper: {', '.join(changes)}. " if changes else ""
    caption += "The paper names no batch size or VGG variant; 5,000 and batch norm are assumed."
    if str(runs[0].splits["train"].ids[0]).lower().endswith((".jpg", ".jpeg")):
        caption += " The images are JPEG copies, which differ a little from the official files."
    return caption


def figure2(folder: Path, runs: Sequence[Run]) -> pd.DataFrame:
    groups = {members[0].objective: members for members in by_setting(runs).values()}
    panels = {}
    for letter, split in zip("ab", ("train", "test"), strict=True):
        curves = {name: mean_curve(members, split, "objective") for name, members in groups.items()}
        panels[f"({letter}) Each model's own objective, {split}"] = curves
    for letter, split in zip("cd", ("train", "test"), strict=True):
        curves = {name: mean_curve(groups["mean"], split, name) for name in groups}
        panels[f"({letter}) Risks of the model trained under mean, {split}"] = curves
    caption = _figure2_caption(runs, len(groups["mean"]))
    with canvas(picture_paths(folder, "figure2"), 4, 2, (4.6, 3.2), caption) as (figure, axes):
        for panel, (title, curves) in zip(axes, panels.items(), strict=True):
            draw_curves(panel, curves, title, "risk")
        legend_below(figure, axes[0])
    points = [
        (title[1], name, *point)
        for title, curves in panels.items()
        for name, curve in curves.items()
        for point in zip(curve.epochs, curve.values, curve.spread, strict=True)  # type: ignore[arg-type]
    ]
    names = ["panel", "risk", "epoch", "mean", "std"]
    write_frame(folder / "figure2_curves.csv", pd.DataFrame(points, columns=names))
    rows = []
    for name, members in groups.items():
        accuracy = mean_curve(members, "test", "accuracy")
        objective = mean_curve(members, "train", "objective").values
        spread = np.nan if accuracy.spread is None else accuracy.spread[-1]
        rows.append(
            (name, accuracy.values[-1], spread, ACCURACIES[name], objective[0], objective[-1])
        )
    names = [
        "trained_under",
        "test_accuracy",
        "std",
        "paper_test_accuracy",
        "first_objective",
        "last_objective",
    ]
    write_frame(folder / "figure2.csv", frame := pd.DataFrame(rows, columns=names))
    return frame
