"""An assessment's plots: which ones it gets, what each shows, and their captions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun import bounds
from riskrun.analysis.classifiers import reliability, with_confidence
from riskrun.analysis.gate import Gate
from riskrun.analysis.intervals import Intervals, level
from riskrun.reports.assessment import AssessmentView
from riskrun.reports.contenders import Contenders
from riskrun.reports.gate import hardest_first
from riskrun.reports.plots.canvas import COLOURS, as_label, format_ticks, line_style, subplots
from riskrun.reports.plots.comparisons import GREY, draw_intervals
from riskrun.reports.plots.distributions import LossSample, plot_cdfs, plot_cvar_curves
from riskrun.reports.report import Picture, picture_paths
from riskrun.reports.run_plots import plot_worst_images
from riskrun.reports.wording import about_cut, loss_label
from riskrun.runs.sweep import unique_names

#: The most models that get a row in a plot, a curve, and a shaded band around their curve.
MAX_ROWS, MAX_CURVES, MAX_BANDS = 30, 14, 5


def plot_assessment(folder: Path, view: AssessmentView, intervals: Intervals) -> list[Picture]:
    """Draw every plot into ``folder``. Returns those for the page, the most informative first."""
    rankings = [_ranking(folder, view, own) for own in (view.methods, view.models) if own]
    if (gate := view.result.gate) is None:
        rankings += _differences(folder, view, intervals)
    else:
        rankings.insert(0, _gate(folder, view, gate))
    spreads = [] if view.units.binary else _distributions(folder, view, intervals)
    spreads += _reliability(folder, view)
    # A lone model's intervals are in the answer already, so its distribution comes first.
    main = [*spreads, *rankings] if len(view.ranked) == 1 else [*rankings, *spreads]
    return [*_change(folder, view), *main, *_worst_images(folder, view, intervals)]


def _plot_intervals(
    paths: list[Path],
    view: AssessmentView,
    names: Sequence[str],
    estimates: np.ndarray,
    grey: Any,
    caption: str,
    minus: Sequence[str] = (),
) -> None:
    """A panel for each leading risk, with a row for each name, from ``estimates[risk, name, 3]``.

    ``grey[risk, name]`` marks the points to draw in grey. If the values are differences, ``minus``
    names each risk's reference model.
    """
    labels, units, count = [as_label(name, 44) for name in names], view.units, len(view.risks)
    columns = 2 if count == 4 else min(3, count)
    width, height = 2.8 + 0.08 * max(map(len, labels)) / columns, 0.9 + 0.24 * len(names)
    if columns < 3:
        width, height = width + 3.5 / columns**2, height + 0.3
    if not np.isfinite(estimates).all():
        caption += " A hollow point has no interval."
    with subplots(paths, count, columns, (width, height), caption.strip(), sharey=True) as panels:
        for r, (axes, risk) in enumerate(zip(panels, view.risks, strict=True)):
            shown = estimates[r] if minus else units.plain_values(risk, estimates[r])
            draw_intervals(axes, labels, shown, np.where(grey[r], GREY, COLOURS[0]))
            axes.set_title(as_label(units.name(risk) if minus else units.plain_name(risk)))
            if minus:
                axes.axvline(0, color="black", linewidth=0.8)
                axes.set_xlabel(f"minus {as_label(minus[r], 30)}", fontsize=9)
            format_ticks(axes.xaxis, units.is_rate(risk))


def _plot_values(
    paths: list[Path], view: AssessmentView, values: pd.DataFrame, labels: dict[Any, str], grey: Any
) -> None:
    """Plot the leading risks of the names in ``labels``. ``values`` is indexed by risk and name."""
    rows = values.reindex(pd.MultiIndex.from_product([view.risks, labels]))
    estimates = rows[["value", "lower", "upper"]].to_numpy(float).reshape(-1, len(labels), 3)
    caption = "" if view.units.binary else f"Risks of the {loss_label(view.units.loss)}."
    if not np.isinf(rows["upper"]).all():
        how = "certified" if rows["certified"].all() else "approximate"
        caption += f" Bars are {how} {level(view.result.delta)} intervals."
    _plot_intervals(paths, view, [*labels.values()], estimates, grey, caption)


def _ranking(folder: Path, view: AssessmentView, compared: Contenders) -> Picture:
    kind, names = compared.kind, compared.ranked(view.risks[0])[compared.kind][:MAX_ROWS]
    is_beaten = np.array([~names.isin(compared.unbeaten[risk]) for risk in view.risks])
    paths = picture_paths(folder, "risks" if kind == "model" else "methods")
    labels = {name: compared.labels[name] for name in names}
    _plot_values(paths, view, compared.values.set_index(["risk", kind]), labels, is_beaten)
    note = about_cut(len(compared), MAX_ROWS, f"{kind}s")
    if is_beaten.any():
        note = f"Grey: another {kind} is shown to be better, even if their bars overlap.{note}"
    return Picture(f"Each {kind}" if len(compared) > 1 else "The first risks", note, paths[0])


def _change(folder: Path, view: AssessmentView) -> list[Picture]:
    change, names = view.result.periods, view.ranked[: MAX_ROWS // 2]
    if change is None or change.estimates is None:
        return []
    shown = [f"{name} ({period})" for name in names for period in ("before", "after")]
    values = change.estimates.assign(certified=change.estimates["method"] != "bootstrap")
    is_before = np.tile([True, False], (len(view.risks), len(names)))
    paths = picture_paths(folder, "change")
    _plot_values(paths, view, values.set_index(["risk", "model"]), {x: x for x in shown}, is_before)
    note = "A change is shown where a model's two bars do not overlap."
    note += about_cut(len(view.ranked), len(names), "models")
    return [Picture("Before and after", note, paths[0])]


def _differences(folder: Path, view: AssessmentView, intervals: Intervals) -> list[Picture]:
    """Plot each model's risks minus the lowest, for the largest cohort of models."""
    names, risks = list(intervals.table.columns), [risk.name for risk in intervals.risks]
    if len(cohort := max(intervals.cohorts(), key=len, default=[])) < 2:
        return []
    shown = [m for m in map(names.index, view.ranked) if m in cohort][:MAX_ROWS]
    lowest = intervals.values[cohort].argmin(0)
    leaders = {r: cohort[lowest[r]] for r in map(risks.index, view.risks)}
    differences = np.array(
        [
            [(0, 0, 0) if m == leader else intervals.difference(m, leader, r) for m in shown]
            for r, leader in leaders.items()
        ]
    )
    how = "approximate" if intervals.method == "bootstrap" else "certified"
    caption = f"Each model's risk minus the lowest, with {how} {level(intervals.delta)} intervals."
    paths, minus = picture_paths(folder, "differences"), [names[m] for m in leaders.values()]
    is_worse = differences[..., 1] > 0
    _plot_intervals(paths, view, [names[m] for m in shown], differences, is_worse, caption, minus)
    note = "A model whose interval lies to the right of 0 is shown to be worse than the lowest."
    return [Picture("Differences", note + about_cut(len(cohort), MAX_ROWS, "models"), paths[0])]


def _gate(folder: Path, view: AssessmentView, gate: Gate) -> Picture:
    """Plot the gate's own tests, in place of the two-sided intervals of :func:`_differences`."""
    shown = hardest_first(gate)[:MAX_ROWS].sort_index().groupby("risk", sort=False)
    paths, size = picture_paths(folder, "gate"), (6.4, 1.1 + 0.24 * shown.size().max())
    caption = f"Each bar runs from the difference to its {level(gate.delta)} upper bound."
    with subplots(paths, len(shown), 1, size, caption) as panels:
        for axes, (risk, tests) in zip(panels, shown, strict=True):
            labels = [as_label(group, 44) for group in tests["group"]]
            bars = tests[["difference", "difference", "upper"]].to_numpy(float)
            draw_intervals(axes, labels, bars, np.where(tests["passed"], COLOURS[0], COLOURS[1]))
            axes.axvline(tests["margin"].iloc[0], color="black", linewidth=0.8, linestyle="--")
            axes.set_title(as_label(view.units.name(risk)))
            axes.set_xlabel(as_label(f"{gate.model} minus {gate.baseline}", 70), fontsize=9)
            format_ticks(axes.xaxis, view.units.is_rate(risk))
    note = "A test passes if its bar ends left of the dashed margin. A hollow point has no bound."
    return Picture("The gate", note + about_cut(len(gate.tests), MAX_ROWS, "tests"), paths[0])


def _distributions(folder: Path, view: AssessmentView, intervals: Intervals) -> list[Picture]:
    """The best models' CDFs, and their CVaR at every level."""
    units = view.units
    columns = {name: intervals.table.columns[name] for name in view.ranked[:MAX_CURVES]}
    samples = {
        name: LossSample(
            units.plain_losses(column.losses),
            column.examples.weights,
            _cdf_floor(intervals, name) if len(columns) <= MAX_BANDS else None,
        )
        for name, column in columns.items()
    }
    is_shaded = any(sample.floor is not None for sample in samples.values())
    about_bands = f"Shaded: {level(intervals.delta)} bands, for all models at once."
    cdfs, cvars = picture_paths(folder, "loss_cdf"), picture_paths(folder, "cvar_curve")
    plot_cdfs(cdfs, samples, units.plain_loss_name, about_bands if is_shaded else "")
    plot_cvar_curves(cvars, columns, loss_label(units.loss))
    cut = about_cut(len(view.ranked), MAX_CURVES, "models")
    return [
        Picture("Loss distributions", f"On the right is the tail, on a log scale.{cut}", cdfs[0]),
        Picture("CVaR at every level", f"The mean loss of the worst fraction α.{cut}", cvars[0]),
    ]


def _cdf_floor(intervals: Intervals, name: str) -> np.ndarray | None:
    """The lower edge of the confidence band on a model's CDF, if its examples allow one."""
    column = intervals.table.columns[name]
    if name in intervals.reasons or column.examples.dependent:
        return None
    if name in intervals.floors:  # the band that the tables' intervals come from
        return intervals.floors[name]
    # A band needs no bound on the loss, so it is drawn beside bootstrap intervals too.
    method: Any = "band" if intervals.method == "bootstrap" else intervals.method
    return bounds.cdf_floor(len(column.losses), intervals.candidates, intervals.delta, method)


def _reliability(folder: Path, view: AssessmentView) -> list[Picture]:
    columns = with_confidence(view.result.table)
    if not (names := [name for name in view.ranked if name in columns]):
        return []
    curves = {name: reliability(columns[name]) for name in names[:MAX_CURVES]}
    paths, least = picture_paths(folder, "confidence"), min(map(np.min, curves.values()))
    with subplots(paths, size=(7.5, 3.7), quick_layout=True) as (axes,):
        axes.plot([least, 1], [least, 1], color=GREY, linewidth=1)
        for k, (name, curve) in enumerate(curves.items()):
            axes.plot(*curve, marker="o", markersize=3, label=as_label(name, 44), **line_style(k))
        axes.set(xlabel="probability of the predicted class", ylabel="share that is right")
        axes.locator_params(nbins=5)
        format_ticks(axes.xaxis, is_rate=True)
        format_ticks(axes.yaxis, is_rate=True)
    note = "Below the grey line a model is over-confident, and above it under-confident."
    note += about_cut(len(names), MAX_CURVES, "models")
    return [Picture("Accuracy by confidence", note, paths[0])]


def _worst_images(folder: Path, view: AssessmentView, intervals: Intervals) -> list[Picture]:
    """Draw the worst images of every model of images. The page has those of the best two."""
    columns, pictures = intervals.table.columns, []
    for stem, (name, column) in zip(unique_names(columns), columns.items(), strict=True):
        path = folder / f"worst_{stem}.png"
        plot_worst_images(path, name, column)
        if name in view.ranked[:2] and path.exists():
            pictures.append(Picture(f"The worst images of {name}", "", path))
    return pictures
