"""The plots of an assessment."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun import bounds
from riskrun.analysis.compare import shortlist
from riskrun.analysis.confidence import reliability, with_confidence
from riskrun.analysis.intervals import Intervals, level
from riskrun.reports.assessment_answers import Focus
from riskrun.reports.figures import cvar_curves, plot_worst
from riskrun.reports.pictures import Picture, picture_paths
from riskrun.reports.plots.comparisons import plot_intervals
from riskrun.reports.plots.distributions import Losses, plot_cdfs, plot_cvar_curves
from riskrun.reports.plots.reliability import plot_reliability
from riskrun.reports.wording import Units, loss_label
from riskrun.runs.sweep import unique_names

#: The most models with a row in a plot, with a curve, and with a shaded band.
ROWS, CURVES, BANDS = 30, 14, 5


def _best(count: int, limit: int, kind: str = "model") -> str:
    return f" The best {limit} of {count} {kind}s are drawn." if count > limit else ""


def _rates(focus: Focus) -> list[int]:
    return [r for r, risk in enumerate(focus.risks) if focus.units.is_rate(risk)]


def _caption(focus: Focus, rows: pd.DataFrame) -> str:
    """What the ``rows`` of ``risks.csv`` or ``methods.csv`` are, as a plot's own file must say."""
    what = "" if focus.units.binary else f"Risks of the {loss_label(focus.units.loss)}. "
    if np.isinf(rows["upper"]).all():
        return what.strip()
    is_certified = "seeds" not in rows and (rows["method"] != "bootstrap").all()
    kind = "certified" if is_certified else "approximate"
    return f"{what}Bars are {kind} {level(focus.result.delta)} intervals."


def _plot_rows(
    paths: list[Path], focus: Focus, rows: pd.DataFrame, labels: list[str], beaten: np.ndarray
) -> None:
    """``rows`` has each label's first risks in turn."""
    figures = rows[["value", "lower", "upper"]].to_numpy(float).reshape(len(labels), -1, 3)
    plain = [focus.units.plain(risk, figures[:, r]) for r, risk in enumerate(focus.risks)]
    titles, figures = [title for title, _ in plain], np.stack([own for _, own in plain], 1)
    look: dict[str, Any] = {"beaten": beaten.reshape(len(labels), -1), "rates": _rates(focus)}
    values, ends = figures[..., 0], figures[..., 1:]
    plot_intervals(paths, labels, titles, values, ends, _caption(focus, rows), **look)


def _rows_of(values: pd.DataFrame, kind: str, names: list[str], focus: Focus) -> pd.DataFrame:
    places = pd.MultiIndex.from_product([names, focus.risks])
    return values.set_index([kind, "risk"]).reindex(places)


def _ranking(folder: Path, focus: Focus, kind: str) -> Picture:
    values, pairs, labels = focus.compared(kind)
    first = values[values["risk"] == focus.risks[0]].sort_values("value", kind="stable")
    names = list(first[kind][:ROWS])
    rows, left = _rows_of(values, kind, names, focus), shortlist(values, pairs, kind)
    beaten = ~rows.index.isin(list(zip(left[kind], left["risk"], strict=True)))
    paths = picture_paths(folder, "risks" if kind == "model" else "methods")
    _plot_rows(paths, focus, rows, [labels[name] for name in names], beaten)
    note = _best(len(labels), ROWS, kind)
    if beaten.any():
        note = f"Grey: another {kind} is shown to be better, even if their bars overlap.{note}"
    return Picture.of(f"Each {kind}" if len(labels) > 1 else "The first risks", note, paths[0])


def _change(folder: Path, focus: Focus) -> list[Picture]:
    change, names = focus.result.periods, focus.ranked[: ROWS // 2]
    if change is None or change.before is None:
        return []
    periods = {"before": change.before, "after": change.after}
    rows = [_rows_of(own, "model", [name], focus) for name in names for own in periods.values()]
    labels = [f"{name}, {period}" for name in names for period in periods]
    is_before = np.tile(np.repeat([True, False], len(focus.risks)), len(names))
    _plot_rows(paths := picture_paths(folder, "change"), focus, pd.concat(rows), labels, is_before)
    note = "A change is shown where a model's two bars do not overlap."
    return [Picture.of("Before and after", note + _best(len(focus.ranked), len(names)), paths[0])]


def _differences(folder: Path, focus: Focus, intervals: Intervals) -> list[Picture]:
    """Each model against the lowest of each risk, among those that share its examples."""
    cohorts, names = intervals.cohorts(), list(intervals.table.columns)
    if len(cohort := max(cohorts, key=len, default=[])) < 2:
        return []
    shown = [m for m in map(names.index, focus.ranked) if m in cohort][:ROWS]
    risk = np.array([*map([each.name for each in intervals.risks].index, focus.risks)])
    values, rows = intervals.values[:, risk], np.array(shown)[:, None]
    leaders = np.array(cohort)[values[cohort].argmin(0)]
    ends = np.stack(
        [-intervals.uppers[leaders, rows, risk], intervals.uppers[rows, leaders, risk]], -1
    )
    ends[rows == leaders] = 0
    kind = "approximate" if intervals.method == "bootstrap" else "certified"
    plot_intervals(
        paths := picture_paths(folder, "differences"),
        [names[m] for m in shown],
        [*map(focus.units.name, focus.risks)],
        values[shown] - values[cohort].min(0),
        ends,
        f"Each model's risk minus the lowest, with {kind} {level(intervals.delta)} intervals.",
        [names[m] for m in leaders],
        ends[..., 0] > 0,
        _rates(focus),
    )
    note = "A model whose interval lies to the right of 0 is shown to be worse than the lowest."
    return [Picture.of("Differences", note + _best(len(cohort), ROWS), paths[0])]


def _reliability(folder: Path, focus: Focus) -> list[Picture]:
    columns = with_confidence(focus.result.table)
    if not (names := [name for name in focus.ranked if name in columns]):
        return []
    curves = {name: reliability(columns[name]) for name in names[:CURVES]}
    plot_reliability(paths := picture_paths(folder, "confidence"), curves)
    note = "Below the grey line a model is over-confident, and above it under-confident."
    return [Picture.of("Accuracy by confidence", note + _best(len(names), CURVES), paths[0])]


def _distributions(
    folder: Path, intervals: Intervals, names: list[str], units: Units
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
        samples[name] = Losses(units.sizes(column.losses)[1], column.examples.weights, floor)
    shaded = any(sample.floor is not None for sample in samples.values())
    caption = f"Shaded: {level(intervals.delta)} bands, for all models at once." if shaded else ""
    cdfs, curves = (picture_paths(folder, stem) for stem in ("loss_cdf", "cvar_curve"))
    plot_cdfs(cdfs, samples, units.sizes(np.zeros(0))[0], caption)
    plot_cvar_curves(curves, *cvar_curves(columns), loss_label(units.loss))
    cut = _best(len(names), CURVES)
    return [
        Picture.of(
            "Loss distributions", f"On the right is the tail, on a log scale.{cut}", cdfs[0]
        ),
        Picture.of(
            "CVaR at every level", f"The mean loss of the worst fraction α.{cut}", curves[0]
        ),
    ]


def _worst_images(folder: Path, focus: Focus, intervals: Intervals) -> list[Picture]:
    columns, pictures = intervals.table.columns, []
    for stem, (name, column) in zip(unique_names(columns), columns.items(), strict=True):
        plot_worst(path := folder / f"worst_{stem}.png", name, column)
        if name in focus.ranked[:2] and path.exists():
            pictures.append(Picture.of(f"The worst images of {name}", "", path))
    return pictures


def plot_assessment(folder: Path, focus: Focus, intervals: Intervals) -> list[Picture]:
    """Draw the plots. Returns those for a page, of which the first says most."""
    rankings = [_ranking(folder, focus, kind) for kind in dict.fromkeys([*focus.kinds, "model"])]
    rankings += _differences(folder, focus, intervals)
    spread = _reliability(folder, focus)
    if not focus.units.binary:
        spread[:0] = _distributions(folder, intervals, focus.ranked, focus.units)
    # A lone model's intervals are in the answer already.
    ordered = [*spread, *rankings] if len(focus.ranked) == 1 else [*rankings, *spread]
    return [*_change(folder, focus), *ordered, *_worst_images(folder, focus, intervals)]
