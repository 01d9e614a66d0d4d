"""An explanation's plots: its slices, how much of the tail can be foreseen, and the inputs."""

import textwrap
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun.analysis.explain.explanation import Explanation
from riskrun.analysis.explain.foresight import COLUMNS, CONTROL, DROPPED
from riskrun.reports.explanation import RiskFormat, risk_label
from riskrun.reports.plots.canvas import COLOURS, as_label, draw_lines, format_ticks, subplots
from riskrun.reports.plots.comparisons import GREY, draw_intervals
from riskrun.reports.report import Picture, picture_paths
from riskrun.reports.wording import Units, root
from riskrun.risks import Mean
from riskrun.training.losses import RATES

#: How many inputs the plot of their importance shows.
PLOTTED_INPUTS = 12
_CURVE_LABELS = {
    "hindsight": "in hindsight",
    CONTROL: "as control would",
    COLUMNS: "by the columns",
    DROPPED: "with the dropped ones",
}


def plot_explanation(folder: Path, result: Explanation) -> list[Picture]:
    """Draw every plot into ``folder``. The most informative comes first."""
    pictures = [_slices(picture_paths(folder, "slices"), result)] if len(result.slices) else []
    if (curves := result.foresight_curves) is not None:
        pictures.append(_foresight(picture_paths(folder, "foresight"), result, curves))
    if result.importance is not None:
        pictures.append(_importance(picture_paths(folder, "importance"), result.importance))
    return pictures


def _slices(paths: list[Path], result: Explanation) -> Picture:
    risk, slices = RiskFormat(result), result.slices
    numbers = slices[["value", "lower", "upper", "rest"]].to_numpy(float)
    if len(result.models) == 1:
        numbers, label = risk.scale(numbers), risk.name
        reference, about_reference = float(risk.scale(result.overall.value)), "in all the rows"
    else:
        first, second = result.models
        numbers = numbers * np.where(slices["worse"] == first, 1, -1)[:, None]
        name = f"{result.risk} of the squared loss" if risk.is_root else risk.name
        label, reference, about_reference = f"{name}: {first} − {second}", 0.0, "no difference"
    wrapped = [textwrap.wrap(text, 52, max_lines=3, placeholder=" …") for text in slices["slice"]]
    names = ["\n".join(map(as_label, lines)) for lines in wrapped]
    with subplots(paths, size=(9, 0.9 + 0.5 * len(names))) as (axes,):
        draw_intervals(axes, names, numbers[:, :3], COLOURS[1], label="in the slice")
        axes.plot(numbers[:, 3], range(len(names)), "s", c=COLOURS[0], label="in the other rows")
        axes.axvline(reference, color=GREY, linestyle="--", linewidth=1, label=about_reference)
        axes.axvline(0, linewidth=0)  # so that the axis includes 0
        axes.set_xlabel(as_label(label, 90))
        format_ticks(axes.xaxis, risk.is_rate)
    kind = "certified" if result.is_certified else "approximate"
    note = f"The bars are {kind} intervals, on rows that the search did not see."
    return Picture("The slices", note, paths[0])


def _foresight(paths: list[Path], result: Explanation, curves: pd.DataFrame) -> Picture:
    mean = RiskFormat(result, Mean())
    lines = {label: mean.scale(curves[by]) for by, label in _CURVE_LABELS.items() if by in curves}
    with subplots(paths, size=(9, 2.7)) as (axes,):
        draw_lines(axes, curves["share"], lines)
        axes.axhline(lines["in hindsight"][-1], color=GREY, linestyle=":", label="at random")
        axes.axhline(0, linewidth=0)  # so that the axis includes 0
        axes.set(xlabel="the share of the rows that is picked", ylabel=as_label(mean.name))
        axes.set_xscale("log")
        percents = np.array([1, 2, 5, 10, 20, 50, 100])
        axes.set_xticks(percents / 100, [f"{percent}%" for percent in percents])
        format_ticks(axes.yaxis, mean.is_rate)
    note = (
        f"The {mean.name} of the rows that are picked as the riskiest. The nearer a curve is to "
        "hindsight's, the more of the tail it foresees."
    )
    return Picture("How much can be foreseen", note, paths[0])


def _importance(paths: list[Path], importance: pd.DataFrame) -> Picture:
    best_ranks = importance.groupby("risk").cumcount().groupby(importance["column"]).min()
    top = best_ranks.nsmallest(PLOTTED_INPUTS)
    names = [name for name in importance["column"].unique() if name in top]
    by_risk = importance.set_index("column").groupby(["risk", "loss"], sort=False)
    with subplots(paths, len(by_risk), 2, (4.5, 0.8 + 0.25 * len(names)), sharey=True) as panels:
        for axes, ((risk, loss), rows) in zip(panels, by_risk, strict=True):
            units, before = Units(loss, loss in ("zero_one", *RATES)), rows["before"].iloc[0]
            rises = rows.loc[names, ["increase", "lower", "upper"]].to_numpy(float)
            if units.has_root(risk):
                rises = root(before + rises) - np.sqrt(before)
            draw_intervals(axes, [as_label(name, 30) for name in names], rises)
            axes.axvline(0, color=GREY, linewidth=1)
            axes.set_xlabel(as_label(f"rise in the {risk_label(units, risk)}"))
            format_ticks(axes.xaxis, units.is_rate(risk))
    note = (
        "How much each risk rises when an input's values are shuffled among the rows, with "
        "approximate intervals. Correlated inputs can stand in for each other."
    )
    return Picture("Which inputs matter", note, paths[0])
