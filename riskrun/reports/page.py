"""The report: ``summary.csv``, one self-contained page, and its tables as Markdown and LaTeX."""

import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun import files
from riskrun.plots.comparisons import plot_tradeoff
from riskrun.plots.curves import Curve, plot_curves
from riskrun.plots.distributions import Losses, plot_cdfs
from riskrun.reports.collect import Run, by_setting
from riskrun.reports.rendering import as_source, write_page
from riskrun.reports.risk_tables import risk_tables, run_table, splits_of, summary
from riskrun.reports.text_tables import WARNED, TextTable, loss_label
from riskrun.reports.tuning import Tuned
from riskrun.reports.winners import one_seed_each
from riskrun.training.measures import ACCURACIES

#: The most settings in one plot. More would repeat line styles and could not be told apart.
PLOTTED = 28
TAIL = "cvar_0.05"


def mean_curve(runs: Sequence[Run], split: str, key: str) -> Curve:
    """The mean and the standard deviation over runs, at each epoch."""
    rows = pd.concat([run.metrics.reindex(columns=["epoch", "split", key]) for run in runs])
    by_epoch = rows[rows["split"] == split].groupby("epoch")[key]
    mean = by_epoch.mean()
    return Curve(mean.index.to_numpy(), mean.to_numpy(), by_epoch.std().fillna(0).to_numpy())


def _embed(plot: Callable[..., None], *arguments: object) -> str:
    buffer = io.BytesIO()
    plot(buffer, *arguments)
    return as_source(buffer.getvalue())


def _figures(runs: Sequence[Run]) -> Iterator[tuple[str, str, str]]:
    """Each figure's title, explanation and picture."""
    every = by_setting(runs)
    if not (groups := dict(list(every.items())[:PLOTTED])):
        return
    cut = ""
    if len(every) > PLOTTED:
        cut = f" The first {PLOTTED} of {len(every)} settings are drawn."
    done = [run for members in groups.values() for run in members]
    splits = splits_of(done)
    held = splits[0]
    shown = [(split, "objective") for split in dict.fromkeys(["train", held])]
    shown += [(held, key) for key in (*ACCURACIES, TAIL) if any(key in run.metrics for run in done)]
    panels = {
        f"{split} {key}": {
            label: mean_curve(members, split, key) for label, members in groups.items()
        }
        for split, key in shown
    }
    note = "Each setting's objective is its own. Shading is one standard deviation over seeds."
    if any(run.out_of_fold for run in done):
        note += " For a model that was fitted in folds, train is out of fold."
    yield "Learning curves", note + cut, _embed(plot_curves, panels, 2)

    samples, points = {}, {}
    for label, members in groups.items():
        if members := [run for run in members if held in run.losses]:
            splits_held = [run.columns(selected=True)[held] for run in members]
            weights = [
                np.ones(len(c.losses)) if c.examples.weights is None else c.examples.weights
                for c in splits_held
            ]
            label += f" {WARNED}" if any(run.warnings for run in members) else ""
            pooled = np.concatenate([split.losses for split in splits_held])
            samples[label] = Losses(pooled, np.concatenate(weights))
            rows = [run.final(held, ["mean", TAIL], selected=True) for run in members]
            points[label] = np.array([[row["mean"], row[TAIL]] for row in rows])
    losses = {run.loss for run in done}
    loss = loss_label(losses.pop() if len(losses) == 1 else "")
    epoch = "selected" if any(run.best_epoch is not None for run in done) else "last"
    if any(run.warnings for run in done):
        cut += f" {WARNED} See the warning under the first table."
    note = f"The {epoch} epoch's {held} losses, pooled over seeds."
    yield "Loss distributions", note + cut, _embed(plot_cdfs, samples, loss)
    note = "Lower left is better. Small markers are single runs, and large ones their mean."
    labels = f"mean {loss} ({held})", f"{TAIL}: mean of the worst 5% ({held})"
    yield "The mean against the tail", note + cut, _embed(plot_tradeoff, points, *labels)


def write_report(
    runs: Sequence[Run], folder: Path, title: str, tuning: Tuned | None = None
) -> list[TextTable]:
    """Write the report's four files, and return its tables of risks."""
    shown, choices = tuning or (runs, [])
    tables, overview = risk_tables(shown, choices), run_table(runs)
    rows = summary(runs)
    if tuning is not None:
        rows.insert(2, "chosen", rows["run"].isin([run.name for run in shown]))
    files.write_frame(folder / "summary.csv", rows)
    files.write_text(folder / "tables.md", "\n".join(t.markdown() for t in [*tables, overview]))
    files.write_text(folder / "tables.tex", "\n".join(t.latex() for t in [*tables, overview]))
    write_page(
        folder,
        "report.html",
        title=title,
        runs=runs,
        unfinished=[run for run in runs if run.status != "done"],
        over_seeds=not one_seed_each(by_setting(shown)),
        tables=tables,
        overview=overview,
        figures=list(_figures(shown)),
    )
    return tables
