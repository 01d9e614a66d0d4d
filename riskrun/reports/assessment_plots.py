"""An assessment's plots: which ones it gets, what each shows, and their captions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from riskrun import bounds
from riskrun.analysis.classifiers import reliability, with_confidence
from riskrun.analysis.comparisons import shortlist
from riskrun.analysis.intervals import Intervals, level
from riskrun.reports.plots.comparisons import plot_intervals
from riskrun.reports.plots.distributions import (
    LossSample,
    plot_cdfs,
    plot_cvar_curves,
    plot_reliability,
)
from riskrun.reports.report import Picture, picture_paths
from riskrun.reports.run_plots import cvar_curves, plot_worst_images
from riskrun.reports.wording import loss_label
from riskrun.runs.sweep import unique_names

if TYPE_CHECKING:
    from riskrun.reports.assessment import AssessmentView

#: The most models that get a row in a plot, a curve, and a shaded band around their curve.
MAX_ROWS, MAX_CURVES, MAX_BANDS = 30, 14, 5


def plot_assessment(folder: Path, view: "AssessmentView", intervals: Intervals) -> list[Picture]:
    """Draw every plot into ``folder``. Returns those for the page, the most informative first."""
    rankings = [_ranking(folder, view, kind) for kind in dict.fromkeys([*view.kinds, "model"])]
    rankings += _differences(folder, view, intervals)
    spreads = [] if view.units.binary else _distributions(folder, view, intervals)
    spreads += _reliability(folder, view)
    # A lone model's intervals are in the answer already, so its distribution comes first.
    main = [*spreads, *rankings] if len(view.ranked) == 1 else [*rankings, *spreads]
    return [*_change(folder, view), *main, *_worst_images(folder, view, intervals)]


def _cut_note(count: int, limit: int, kind: str = "model") -> str:
    return f" The best {limit} of {count} {kind}s are drawn." if count > limit else ""


def _rate_panels(view: "AssessmentView") -> list[int]:
    return [r for r, risk in enumerate(view.risks) if view.units.is_rate(risk)]


def _leading_rows(
    view: "AssessmentView", values: pd.DataFrame, kind: str, names: list[str]
) -> pd.DataFrame:
    """The rows of risks.csv or methods.csv for each name in turn, and each leading risk."""
    return values.set_index([kind, "risk"]).reindex(pd.MultiIndex.from_product([names, view.risks]))


def _plot_leading_rows(
    paths: list[Path],
    view: "AssessmentView",
    rows: pd.DataFrame,
    labels: list[str],
    grey: np.ndarray,
) -> None:
    """Plot :func:`_leading_rows`, with a label for each name. ``grey`` has a flag for each row."""
    units = view.units
    numbers = rows[["value", "lower", "upper"]].to_numpy(float).reshape(len(labels), -1, 3)
    plain = [units.plain_values(risk, numbers[:, r]) for r, risk in enumerate(view.risks)]
    caption = "" if units.binary else f"Risks of the {loss_label(units.loss)}."
    if not np.isinf(rows["upper"]).all():
        how = "certified" if all(view.certified(rows)) else "approximate"
        caption += f" Bars are {how} {level(view.result.delta)} intervals."
    plot_intervals(
        paths,
        labels,
        [units.plain_name(risk) for risk in view.risks],
        np.stack(plain, 1),
        caption.strip(),
        grey=grey.reshape(len(labels), -1),
        rates=_rate_panels(view),
    )


def _ranking(folder: Path, view: "AssessmentView", kind: str) -> Picture:
    values, pairs, labels = view.contenders(kind)
    ranked = values[values["risk"] == view.risks[0]].sort_values("value", kind="stable")
    names = list(ranked[kind][:MAX_ROWS])
    rows, unbeaten = _leading_rows(view, values, kind, names), shortlist(values, pairs, kind)
    is_beaten = ~rows.index.isin(list(zip(unbeaten[kind], unbeaten["risk"], strict=True)))
    paths = picture_paths(folder, "risks" if kind == "model" else "methods")
    _plot_leading_rows(paths, view, rows, [labels[name] for name in names], is_beaten)
    note = _cut_note(len(labels), MAX_ROWS, kind)
    if is_beaten.any():
        note = f"Grey: another {kind} is shown to be better, even if their bars overlap.{note}"
    return Picture(f"Each {kind}" if len(labels) > 1 else "The first risks", note, paths[0])


def _change(folder: Path, view: "AssessmentView") -> list[Picture]:
    change, names = view.result.periods, view.ranked[: MAX_ROWS // 2]
    if change is None or change.before is None:
        return []
    periods = {"before": change.before, "after": change.after}
    rows = [_leading_rows(view, own, "model", [name]) for name in names for own in periods.values()]
    labels = [f"{name}, {period}" for name in names for period in periods]
    is_before = np.tile(np.repeat([True, False], len(view.risks)), len(names))
    paths = picture_paths(folder, "change")
    _plot_leading_rows(paths, view, pd.concat(rows), labels, is_before)
    note = "A change is shown where a model's two bars do not overlap."
    return [Picture("Before and after", note + _cut_note(len(view.ranked), len(names)), paths[0])]


def _differences(folder: Path, view: "AssessmentView", intervals: Intervals) -> list[Picture]:
    """Plot each model's risks minus the lowest, for the largest cohort of models."""
    names = list(intervals.table.columns)
    if len(cohort := max(intervals.cohorts(), key=len, default=[])) < 2:
        return []
    shown = [m for m in map(names.index, view.ranked) if m in cohort][:MAX_ROWS]
    all_risks = [risk.name for risk in intervals.risks]
    risks = np.array([all_risks.index(name) for name in view.risks])
    values, models = intervals.values[:, risks], np.array(shown)[:, None]
    leaders = np.array(cohort)[values[cohort].argmin(0)]
    differences = np.stack(  # [model, risk, (value, lower, upper)]
        [
            values[shown] - values[cohort].min(0),
            -intervals.uppers[leaders, models, risks],
            intervals.uppers[models, leaders, risks],
        ],
        axis=-1,
    )
    differences[models == leaders] = 0
    how = "approximate" if intervals.method == "bootstrap" else "certified"
    paths = picture_paths(folder, "differences")
    plot_intervals(
        paths,
        [names[m] for m in shown],
        [view.units.name(risk) for risk in view.risks],
        differences,
        f"Each model's risk minus the lowest, with {how} {level(intervals.delta)} intervals.",
        grey=differences[..., 1] > 0,
        rates=_rate_panels(view),
        minus=[names[m] for m in leaders],
    )
    note = "A model whose interval lies to the right of 0 is shown to be worse than the lowest."
    return [Picture("Differences", note + _cut_note(len(cohort), MAX_ROWS), paths[0])]


def _distributions(folder: Path, view: "AssessmentView", intervals: Intervals) -> list[Picture]:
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
    plot_cvar_curves(cvars, *cvar_curves(columns), loss_label(units.loss))
    cut = _cut_note(len(view.ranked), MAX_CURVES)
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


def _reliability(folder: Path, view: "AssessmentView") -> list[Picture]:
    columns = with_confidence(view.result.table)
    if not (names := [name for name in view.ranked if name in columns]):
        return []
    paths = picture_paths(folder, "confidence")
    plot_reliability(paths, {name: reliability(columns[name]) for name in names[:MAX_CURVES]})
    note = "Below the grey line a model is over-confident, and above it under-confident."
    return [Picture("Accuracy by confidence", note + _cut_note(len(names), MAX_CURVES), paths[0])]


def _worst_images(folder: Path, view: "AssessmentView", intervals: Intervals) -> list[Picture]:
    """Draw the worst images of every model of images. The page has those of the best two."""
    columns, pictures = intervals.table.columns, []
    for stem, (name, column) in zip(unique_names(columns), columns.items(), strict=True):
        path = folder / f"worst_{stem}.png"
        plot_worst_images(path, name, column)
        if name in view.ranked[:2] and path.exists():
            pictures.append(Picture(f"The worst images of {name}", "", path))
    return pictures
