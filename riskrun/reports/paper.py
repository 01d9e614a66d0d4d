"""The paper's figures and its Table 1, from finished runs and from pretrained models' losses.

Each function writes a PNG, a PDF and the numbers as CSV into a folder, and returns a table for the
terminal. Where the paper prints a number, that number is shown beside ours.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun import bounds, risks
from riskrun.data.examples import ModelLosses
from riskrun.evaluation.summaries import RunSummary, by_setting
from riskrun.files import write_frame
from riskrun.reports.plots.canvas import as_label, draw_lines, subplots
from riskrun.reports.plots.curves import draw_curves
from riskrun.reports.plots.distributions import (
    Contour,
    LossSample,
    draw_contour,
    draw_histogram,
    plot_cvar_curves,
)
from riskrun.reports.report import picture_paths
from riskrun.reports.sweep import mean_curve

#: For each objective of Figure 1: its exact minimum, and about where the paper's histogram ends.
FIGURE1_OPTIMA = {"mean": 0.165711, "cvar_0.05": 0.693147}
FIGURE1_LARGEST_LOSSES = {"mean": 3.0, "cvar_0.05": 0.71}

#: Figure 2's settings in the paper. The width and the batch size are assumptions.
FIGURE2_PROTOCOL = {
    "model.width": 1,
    "dataset.train_size": 50_000,
    "dataset.test_size": 10_000,
    "epochs": 150,
    "batch_size": 5000,
    "seeds": 5,
    "lr": 0.005,
}
FIGURE2_ACCURACIES = {"mean": 0.552, "cvar_0.05": 0.132, "cvar_0.7": 0.513, "hrm_0.3_0.4": 0.539}

IMAGENET_MODELS = ["vgg11", "googlenet", "shufflenet_v2_x1_0", "inception_v3", "resnet18"]
#: Each row of Table 1 as printed: the paper's values, and the risks that its label may mean. The
#: first of those interpretations is the one that fits the values.
TABLE1_ROWS = {
    "Accuracy, %": ([69.022, 69.772, 69.356, 69.542, 69.756], ["accuracy"]),
    "E": ([1.261, 1.283, 1.360, 1.829, 1.247], ["mean"]),
    "CVaR.05": ([1.327, 1.350, 1.431, 1.925, 1.313], ["cvar_0.95", "cvar_0.05"]),
    "E + 0.5 Var": ([5.215, 4.376, 6.718, 14.416, 5.353], ["mean_variance_0.5", "mean_variance_1"]),
    "HRM.3,.4": ([1.374, 1.336, 1.542, 2.214, 1.382], ["hrm_0.3_0.4", "hrm_0.3_0.4 on the CDF"]),
    "HRM.2,.8": ([1.233, 1.239, 1.344, 1.845, 1.225], ["hrm_0.2_0.8", "hrm_0.2_0.8 on the CDF"]),
}

#: The simulation of the bounds: how many models it has, its δ, and its sample sizes.
SIMULATED_MODELS, SIMULATED_DELTA = 5, 0.05
SIMULATED_SIZES = (50, 150, 500, 1500, 5000, 15_000, 50_000)


def figure1(
    folder: Path, runs: Sequence[RunSummary], contours: Mapping[str, Contour]
) -> pd.DataFrame:
    """The predictions and losses of two linear models. ``contours`` has each run's, by name."""
    settings = runs[0].settings
    caption = (
        f"Figure 1. Logistic regression on the paper's blobs: {settings['epochs']:,} full-batch "
        f"steps of Eq. (7) at a {settings['schedule']} rate of {settings['lr']:g}."
    )
    if settings["schedule"] != "constant":
        caption += " Scaled down from 20,000 steps at a constant 0.003."
    losses = {run.objective: run.losses()["train"].losses for run in runs}
    span = (0, max(own.max() for own in losses.values()))
    with subplots(picture_paths(folder, "figure1"), 4, 2, (4.6, 3.4), caption) as axes:
        axes[3].sharex(axes[1])
        axes[3].sharey(axes[1])
        for run, (left, right), letters in zip(
            runs, [axes[:2], axes[2:]], ["ab", "cd"], strict=True
        ):
            draw_contour(left, contours[run.name])
            left.set_title(f"({letters[0]}) Predictions under {run.objective}")
            sample = LossSample(losses[run.objective])
            draw_histogram(right, {"train": sample}, "cross-entropy loss", span)
            right.set_title(f"({letters[1]}) Losses under {run.objective}")
    frame = pd.DataFrame(
        {
            "trained_under": run.objective,
            "objective": run.results("train")["objective"],
            "optimum": FIGURE1_OPTIMA[run.objective],
            "least_loss": losses[run.objective].min(),
            "largest_loss": losses[run.objective].max(),
            "paper_largest_loss": FIGURE1_LARGEST_LOSSES[run.objective],
        }
        for run in runs
    )
    write_frame(folder / "figure1.csv", frame)
    write_frame(folder / "figure1_losses.csv", pd.DataFrame(losses))
    return frame


def figure2(folder: Path, runs: Sequence[RunSummary]) -> pd.DataFrame:
    """Learning curves on CIFAR-10 under four objectives, each over its seeds."""
    by_objective = {own[0].objective: own for own in by_setting(runs).values()}
    panels = {}
    for letter, split in zip("ab", ("train", "test"), strict=True):
        panels[letter, f"Each model's own objective, {split}"] = {
            name: mean_curve(own, split, "objective") for name, own in by_objective.items()
        }
    for letter, split in zip("cd", ("train", "test"), strict=True):
        panels[letter, f"Risks of the model trained under mean, {split}"] = {
            name: mean_curve(by_objective["mean"], split, name) for name in by_objective
        }
    caption = _figure2_caption(runs[0], seeds=len(by_objective["mean"]))
    points = []
    with subplots(picture_paths(folder, "figure2"), 4, 2, (4.6, 3.2), caption) as all_axes:
        for axes, ((letter, title), curves) in zip(all_axes, panels.items(), strict=True):
            draw_curves(axes, curves, f"({letter}) {title}", "risk")
            for name, (epochs, means, spread) in curves.items():
                columns = {"epoch": epochs, "mean": means, "std": spread}
                points.append(pd.DataFrame({"panel": letter, "risk": name, **columns}))
    write_frame(folder / "figure2_curves.csv", pd.concat(points))

    rows = []
    for name, own in by_objective.items():
        accuracy = mean_curve(own, "test", "accuracy")
        objective = mean_curve(own, "train", "objective").values
        assert accuracy.spread is not None
        rows.append(
            {
                "trained_under": name,
                "test_accuracy": accuracy.values[-1],
                "std": accuracy.spread[-1],
                "paper_test_accuracy": FIGURE2_ACCURACIES[name],
                "first_objective": objective[0],
                "last_objective": objective[-1],
            }
        )
    write_frame(folder / "figure2.csv", frame := pd.DataFrame(rows))
    return frame


def _figure2_caption(run: RunSummary, seeds: int) -> str:
    splits = run.losses()
    sizes = {f"dataset.{split}_size": len(splits[split].losses) for split in ("train", "test")}
    used = run.settings | sizes | {"seeds": seeds}
    changes = [
        f"{key.split('.')[-1].replace('_', ' ')} {used[key]:,g} for {value:,g}"
        for key, value in FIGURE2_PROTOCOL.items()
        if used[key] != value
    ]
    caption = "Figure 2. VGG-16 on CIFAR-10: cross-entropy, mean ± standard deviation over seeds. "
    if changes:
        caption += f"Scaled down from the paper: {', '.join(changes)}. "
    caption += "The paper names no batch size or VGG variant; 5,000 and batch norm are assumed."
    if str(splits["train"].examples.ids[0]).lower().endswith((".jpg", ".jpeg")):
        caption += " The images are JPEG copies, which differ a little from the official files."
    return caption


def table1(folder: Path, models: Mapping[str, ModelLosses]) -> pd.DataFrame:
    """Risks on ImageNet under each interpretation of a row.

    The paper's values are shown beside the first.
    """
    rows = []
    for printed, (published, readings) in TABLE1_ROWS.items():
        for reading in readings:
            ours = [table1_value(reading, column) for column in models.values()]
            papers = published if reading == readings[0] else [np.nan] * len(IMAGENET_MODELS)
            rows.append((printed, reading, *ours, *papers))
    names = ["row", "reading", *models, *(f"paper: {name}" for name in IMAGENET_MODELS)]
    write_frame(folder / "table1.csv", frame := pd.DataFrame(rows, columns=names))
    header = ["row as printed", "\nreading", *(f"ours\n{name}" for name in models)]
    header += [f"paper\n{name.partition('_')[0]}" for name in IMAGENET_MODELS]
    cells = [
        [printed, reading, *("" if np.isnan(x) else f"{x:.3f}" for x in values)]
        for printed, reading, *values in frame.itertuples(index=False)
    ]
    caption = f"Table 1. {_about_images(models)}"
    _plot_table(picture_paths(folder, "table1"), [header, *cells], caption)
    return frame


def _plot_table(paths: list[Path], rows: list[list[str]], caption: str) -> None:
    """A header and rows as a picture. The first column is flush left, and the rest flush right."""
    lengths = [max(map(len, "\n".join(cells).split("\n"))) for cells in zip(*rows, strict=True)]
    edges = np.cumsum([0.083 * length + 0.2 for length in lengths])
    size = (max(float(edges[-1]), 7.0), 0.28 * len(rows) + 0.5)
    with subplots(paths, size=size, caption=caption) as (axes,):
        axes.set(xlim=(0, edges[-1]), ylim=(len(rows) - 0.4, -1.2))
        axes.set_axis_off()
        for r, row in enumerate(rows):
            for c, text in enumerate(row):
                x, align = (edges[c], "right") if c else (0, "left")
                axes.text(x, r or -0.3, as_label(text), ha=align, va="center")
        axes.hlines([-1.15, 0.45, len(rows) - 0.45], 0, edges[-1], color="black", linewidth=0.8)


def table1_value(reading: str, column: ModelLosses) -> float:
    """One model's value under one of the interpretations in ``TABLE1_ROWS``."""
    if reading == "accuracy":
        return 100 * float(column.accuracy or 0)
    name, _, on_cdf = reading.partition(" ")
    # Distorting the CDF in place of the survival function is the same as mirroring the losses.
    sign = -1 if on_cdf else 1
    return sign * float(risks.parse(name)(sign * column.losses))


def figure3(folder: Path, models: Mapping[str, ModelLosses]) -> pd.DataFrame:
    """CVaR on ImageNet against α. Table 1 gives two points of each curve: α = 0.95 and α = 1."""
    caption = f"Figure 3. {_about_images(models)}"
    frame = plot_cvar_curves(picture_paths(folder, "figure3"), models, "cross-entropy", caption)
    for k, name in enumerate(IMAGENET_MODELS):
        published = {0.95: TABLE1_ROWS["CVaR.05"][0][k], 1: TABLE1_ROWS["E"][0][k]}
        frame[f"paper: {name}"] = frame["alpha"].map(published)
    write_frame(folder / "figure3.csv", frame)
    return frame[frame["alpha"].isin([0.01, 0.05, 0.5, 0.95, 1])]


def _about_images(models: Mapping[str, ModelLosses]) -> str:
    count = len(next(iter(models.values())).losses)
    text = f"Cross-entropy on {count:,} ImageNet validation images."
    if count < 50_000:
        text += " Scaled down from the paper's 50,000."
    if not set(IMAGENET_MODELS) <= set(models):
        text += " These are not the paper's five models."
    return text


def figure_bounds(folder: Path, trials: int) -> pd.DataFrame:
    """The simulated error of the empirical CDF against n, beside each bound on that error."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame([simulate_cdf_error(n, trials, rng) for n in SIMULATED_SIZES])
    labels = {
        "theorem": "Theorem 4.1, finite class",
        "theorem_empirical": "Theorem 4.1, measured complexity",
        "band": "band, at its widest",
        "dkw": "DKW and a union bound",
        "simulated": f"simulated, {1 - SIMULATED_DELTA:.0%} quantile",
    }
    caption = (
        f"The largest CDF error of {SIMULATED_MODELS} models, and its bounds at δ = "
        f"{SIMULATED_DELTA}; {trials:,} trials for each n. DKW is tight to within their sampling "
        "error. The paper has no such figure."
    )
    with subplots(picture_paths(folder, "bounds"), size=(7, 4.4), caption=caption) as (axes,):
        draw_lines(axes, frame["n"], {labels[key]: frame[key] for key in labels}, marker="o", ms=3)
        axes.set(xlabel="examples, n", ylabel="largest CDF error", xscale="log", yscale="log")
    write_frame(folder / "bounds.csv", frame)
    return frame


def simulate_cdf_error(n: int, trials: int, rng: np.random.Generator) -> dict[str, float]:
    """The 1 − δ quantile of the largest CDF error of several models on n examples, and its bounds.

    The error is the same for all continuous losses, so they are drawn uniformly. Independent
    models are the worst case.
    """
    models, delta = SIMULATED_MODELS, SIMULATED_DELTA
    errors, steps = np.empty(trials), np.arange(1, n + 1) / n
    for trial in range(trials):
        gaps = steps - np.sort(rng.random((models, n)))
        errors[trial] = max(gaps.max(), (1 / n - gaps).max())
    rademacher = bounds.rademacher_cdf(rng.random((models, n)), draws=200).value
    return {
        "n": n,
        "simulated": float(np.quantile(errors, 1 - delta)),
        "dkw": bounds.dkw_error(n, models, delta),
        "band": float((steps - bounds.cdf_floor(n, models, delta)).max()),
        "theorem_empirical": bounds.uniform_error(rademacher, n, delta, empirical=True),
        "theorem": bounds.theorem_error(n, models, delta),
    }
