"""The report: ``summary.csv``, one self-contained page, and its tables as Markdown and LaTeX."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files as resources
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from riskrun import files
from riskrun.plots.comparisons import plot_tradeoff
from riskrun.plots.curves import Curve, plot_curves
from riskrun.plots.distributions import Losses, plot_cdfs
from riskrun.reports.collect import Run, by_setting
from riskrun.reports.figures import loss_label
from riskrun.reports.risk_tables import TextTable, risk_tables, run_table, splits_of, summary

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
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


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
    shown += [(held, key) for key in ("accuracy", TAIL) if any(key in run.metrics for run in done)]
    panels = {
        f"{split} {key}": {
            label: mean_curve(members, split, key) for label, members in groups.items()
        }
        for split, key in shown
    }
    note = "Each setting's objective is its own. Shading is one standard deviation over seeds."
    yield "Learning curves", note + cut, _embed(plot_curves, panels, 2)

    samples, points = {}, {}
    for label, members in groups.items():
        if members := [run for run in members if held in run.losses]:
            splits_held = [run.splits[held] for run in members]
            weights = [
                np.ones(len(split.losses)) if split.weights is None else split.weights
                for split in splits_held
            ]
            pooled = np.concatenate([split.losses for split in splits_held])
            samples[label] = Losses(pooled, np.concatenate(weights))
            rows = [run.final(held, ["mean", TAIL]) for run in members]
            points[label] = np.array([[row["mean"], row[TAIL]] for row in rows])
    losses = {run.loss for run in done}
    loss = loss_label(losses.pop() if len(losses) == 1 else "")
    note = f"The last epoch's {held} losses, pooled over seeds."
    yield "Loss distributions", note + cut, _embed(plot_cdfs, samples, loss)
    note = "Lower left is better. Small markers are single runs, and large ones their mean."
    labels = f"mean {loss} ({held})", f"{TAIL}: mean of the worst 5% ({held})"
    yield "The mean against the tail", note + cut, _embed(plot_tradeoff, points, *labels)


def write_report(runs: Sequence[Run], folder: Path, title: str) -> list[TextTable]:
    """Write the report's four files, and return its tables of risks."""
    tables, overview = risk_tables(runs), run_table(runs)
    files.write_frame(folder / "summary.csv", summary(runs))
    files.write_text(folder / "tables.md", "\n".join(t.markdown() for t in [*tables, overview]))
    files.write_text(folder / "tables.tex", "\n".join(t.latex() for t in [*tables, overview]))
    source = resources("riskrun.reports").joinpath("report.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    page = template.render(
        title=title,
        runs=runs,
        unfinished=[run for run in runs if run.status != "done"],
        tables=tables,
        overview=overview,
        figures=list(_figures(runs)),
    )
    files.write_text(folder / "report.html", page)
    return tables
