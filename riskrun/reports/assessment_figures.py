"""The plots of an assessment."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from riskrun import bounds
from riskrun.assessment.analysis.intervals import Intervals, level
from riskrun.plots.comparisons import plot_intervals
from riskrun.plots.distributions import Losses, plot_cdfs, plot_cvar_curves
from riskrun.reports.figures import cvar_curves, plot_worst
from riskrun.reports.text_tables import loss_label
from riskrun.runs.sweep import unique_names

#: The most models with a row in a plot, with a curve, and with a shaded band.
ROWS, CURVES, BANDS = 30, 14, 5


class Picture(NamedTuple):
    title: str
    note: str
    path: Path


def _best(count: int, limit: int) -> str:
    return f" The best {limit} of {count} models are drawn." if count > limit else ""


def _differences(path: Path, intervals: Intervals, order: np.ndarray, kind: str) -> list[Picture]:
    """Each model against the lowest of each risk, among those that share its examples."""
    cohorts, names = intervals.cohorts(), list(intervals.table.columns)
    if len(cohort := max(cohorts, key=len, default=[])) < 2:
        return []
    shown, values, risk = (
        [m for m in order if m in cohort][:ROWS],
        intervals.values,
        np.arange(len(intervals.risks)),
    )
    leaders = np.array(cohort)[values[cohort].argmin(0)]
    rows = np.array(shown)[:, None]
    ends = np.stack(
        [-intervals.uppers[leaders, rows, risk], intervals.uppers[rows, leaders, risk]], -1
    )
    ends[rows == leaders] = 0
    plot_intervals(
        path,
        [names[m] for m in shown],
        [each.name for each in intervals.risks],
        values[shown] - values[leaders, risk],
        ends,
        f"Each model's risk minus the lowest, with {kind}.",
        [names[m] for m in leaders],
    )
    note = "A model whose interval lies to the right of 0 is shown to be worse than the lowest."
    return [Picture("Differences", note + _best(len(cohort), ROWS), path)]


def _distributions(
    folder: Path, intervals: Intervals, names: list[str], loss: str
) -> list[Picture]:
    columns = {name: intervals.table.columns[name] for name in names[:CURVES]}
    # A band on the CDF needs no bound on the loss, so the bootstrap's plot has one too.
    band: Any = "band" if intervals.method == "bootstrap" else intervals.method
    samples = {}
    for name, column in columns.items():
        floor, count = None, len(column.losses)
        if (
            len(columns) <= BANDS
            and name not in intervals.reasons
            and not column.examples.dependent
        ):
            floor = intervals.floors.get(name)  # the band that the tables' intervals come from
            if floor is None:
                floor = bounds.cdf_floor(count, intervals.candidates, intervals.delta, band)
        samples[name] = Losses(column.losses, column.examples.weights, floor)
    shaded = any(sample.floor is not None for sample in samples.values())
    caption = f"Shaded: {level(intervals.delta)} bands, for all models at once." if shaded else ""
    plot_cdfs(folder / "loss_cdf.png", samples, loss, caption)
    plot_cvar_curves(folder / "cvar_curve.png", *cvar_curves(columns), loss)
    cut = _best(len(names), CURVES)
    return [
        Picture(
            "Loss distributions",
            f"On the right is the tail, on a log scale.{cut}",
            folder / "loss_cdf.png",
        ),
        Picture(
            "CVaR at every level",
            f"The mean loss of the worst fraction α.{cut}",
            folder / "cvar_curve.png",
        ),
    ]


def plot_assessment(folder: Path, intervals: Intervals, loss: str) -> list[Picture]:
    """Draw the plots, with the models in the order of the first risk. Returns those for a page."""
    columns, method = intervals.table.columns, intervals.method
    order = intervals.values[:, 0].argsort(kind="stable")
    names = [list(columns)[m] for m in order]
    kind = "approximate bootstrap" if method == "bootstrap" else f"simultaneous {method}"
    kind = f"{level(intervals.delta)} {kind} intervals"
    caption = f"Risks of the {loss_label(loss)}" + (
        f", with {kind}." if intervals.cohorts() else "."
    )
    plot_intervals(
        folder / "risks.png",
        names[:ROWS],
        [risk.name for risk in intervals.risks],
        intervals.values[order[:ROWS]],
        intervals.ends[order[:ROWS]],
        caption,
    )
    note = "Two models' intervals can overlap although their difference is shown."
    pictures = _differences(folder / "differences.png", intervals, order, kind)
    pictures.append(Picture("Each risk", note + _best(len(names), ROWS), folder / "risks.png"))
    pictures += _distributions(folder, intervals, names, loss_label(loss))
    for stem, (name, column) in zip(unique_names(columns), columns.items(), strict=True):
        plot_worst(path := folder / f"worst_{stem}.png", name, column)
        if name in names[:2] and path.exists():
            pictures.append(Picture(f"The worst images of {name}", "", path))
    return pictures
