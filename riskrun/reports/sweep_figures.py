"""The plots of a report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun.reports.collect import Run
from riskrun.reports.pictures import Picture, picture_paths
from riskrun.reports.plots.curves import Curve, plot_curves
from riskrun.reports.plots.distributions import Losses, plot_cdfs
from riskrun.reports.plots.tradeoff import Series, plot_tradeoff
from riskrun.reports.study import Study
from riskrun.reports.winners import DELTA, one_seed_each
from riskrun.reports.wording import MEAN, loss_label
from riskrun.risks.base import shortest
from riskrun.training.metrics import ACCURACIES

#: The most series in one plot. More would repeat line styles and could not be told apart.
PLOTTED = 28


def mean_curve(runs: Sequence[Run], split: str, key: str) -> Curve:
    """The mean and the standard deviation over runs, at each epoch."""
    rows = pd.concat([run.metrics.reindex(columns=["epoch", "split", key]) for run in runs])
    by_epoch = rows[rows["split"] == split].groupby("epoch")[key]
    mean = by_epoch.mean()
    return Curve(mean.index.to_numpy(), mean.to_numpy(), by_epoch.std().fillna(0).to_numpy())


def _cut(count: int, what: str = "settings") -> str:
    return f" The first {PLOTTED} of {count} {what} are drawn." if count > PLOTTED else ""


def _series(study: Study, table: pd.DataFrame) -> list[Series]:
    sides = {"mean": MEAN, "tail": study.tail}
    figures = [
        study.units.plain(risk, table[[side, f"{side}_lower", f"{side}_upper"]])[1]
        for side, risk in sides.items()
    ]
    points, found = np.stack(figures, 1), []
    for name, own in table[table["curve"] != ""].groupby("curve", sort=False):
        label = f"{name}, by {own['parameter'].iloc[0]}"
        found.append(Series(label, points[own.index], [*map(shortest, own["value"])]))
    for row, setting in table.loc[table["curve"] == "", "setting"].items():
        found.append(Series(study.marked(setting), points[[row]]))
    return found


def _tradeoff(folder: Path, study: Study, table: pd.DataFrame) -> Picture:
    paths, series = picture_paths(folder, "tradeoff"), _series(study, table)
    labels = [study.units.plain(risk, [])[0] for risk in (MEAN, study.tail)]
    where = f"({loss_label(study.units.loss)}, {study.held})"
    plot_tradeoff(paths, series[:PLOTTED], *(f"{label} {where}" for label in labels))
    allowed = "the examples" if one_seed_each(study.settings) else "the seeds and the examples"
    note = "Lower left is better."
    if np.isfinite(table[["mean_upper", "tail_upper"]]).any(axis=None):
        note += (
            f" Bars are approximate {1 - DELTA:.0%} intervals, which allow for {allowed}. Settings "
            "that share their examples may be shown to differ although their bars overlap."
        )
    if missing := next(filter(None, table["note"]), ""):
        note += f" Where a bar is missing, {missing}."
    return Picture.of("The mean against the tail", note + _cut(len(series), "series"), paths[0])


def _learning_curves(folder: Path, study: Study) -> Picture:
    settings, paths = (
        list(study.settings.items())[:PLOTTED],
        picture_paths(folder, "learning_curves"),
    )
    shown = [(split, "objective") for split in dict.fromkeys(["train", study.held])]
    shown += [(study.held, key) for key in (*ACCURACIES, study.tail) if key in study.evaluated]
    panels = {
        f"{split} {key}": {label: mean_curve(members, split, key) for label, members in settings}
        for split, key in shown
    }
    plot_curves(paths, panels, 2, step="members" if study.counts_members else "epoch")
    note = "Each setting's objective is its own. Shading is one standard deviation over seeds."
    if any(run.out_of_fold for run in study.done):
        note += " For a model that was fitted in folds, train is out of fold."
    return Picture.of("Learning curves", note + _cut(len(study.settings)), paths[0])


def _pooled(members: Sequence[Run], split: str) -> Losses:
    columns = [run.columns(selected=True)[split] for run in members]
    weights = [
        np.ones(len(c.losses)) if c.examples.weights is None else c.examples.weights
        for c in columns
    ]
    return Losses(np.concatenate([c.losses for c in columns]), np.concatenate(weights))


def _distributions(folder: Path, study: Study) -> Picture:
    samples, paths = dict[str, Losses](), picture_paths(folder, "loss_distributions")
    for label, members in study.settings.items():
        if len(samples) < PLOTTED and (having := [r for r in members if study.held in r.losses]):
            losses, weights, _ = _pooled(having, study.held)
            samples[study.marked(label)] = Losses(study.units.sizes(losses)[1], weights)
    plot_cdfs(paths, samples, study.units.sizes(np.zeros(0))[0])
    note = f"On the {study.held} split{study.model_shown()}, pooled over seeds."
    return Picture.of("Loss distributions", note + _cut(len(study.settings)), paths[0])


def plot_study(folder: Path, study: Study, tradeoff: pd.DataFrame | None) -> list[Picture]:
    """The first is the one that says most."""
    pictures = [] if tradeoff is None else [_tradeoff(folder, study, tradeoff)]
    pictures.append(_learning_curves(folder, study))
    return pictures if study.units.binary else [*pictures, _distributions(folder, study)]
