"""The lines that close a run."""

from typing import Any

import pandas as pd

from riskrun.cli import console
from riskrun.data.preprocessing import TablePreprocessor
from riskrun.jobs.results import TrainResult
from riskrun.models.blend import Blend
from riskrun.progress import log
from riskrun.training.decisions import RATES
from riskrun.training.measures import ACCURACIES

SHOWN_GROUPS = 20


def _columns(result: TrainResult) -> dict[str, pd.Series]:
    """The model that ``predict`` uses on each split, then what it is compared with."""
    metrics, last = result.metrics, result.metrics["epoch"].max()
    shown = last if result.best_epoch is None else result.best_epoch
    columns = dict(metrics[metrics["epoch"] == shown].set_index("split").iterrows())
    held = list(columns)[-1]
    others = metrics[metrics["split"] == held].set_index("epoch")
    if result.facts.get("out_of_fold"):
        columns = {"out of fold" if name == "train" else name: row for name, row in columns.items()}
    if shown != last:
        columns[f"{held}, last epoch"] = others.loc[last]
    if result.adjusted:
        columns[f"{held}, before"] = others.loc[0]
    if result.baseline is not None:
        columns[f"{held}, constant"] = result.baseline.set_index("split").loc[held]
    return columns


def _show_risks(result: TrainResult) -> None:
    columns = _columns(result)
    header = ["risk", *columns]
    rows: dict[str, list[Any]] = {
        key: [
            key,
            *(f"{c[key]:.1%}" if key in ACCURACIES else float(c[key]) for c in columns.values()),
        ]
        for key in sorted(result.metrics.columns[3:], key=lambda name: name not in ACCURACIES)
    }
    if result.intervals is not None:
        model = "final" if result.best_epoch is None else "best"
        ends = result.intervals[result.intervals["model"] == model].set_index("risk")
        at = header.index("test") + 1
        added = {"value": "clipped"} if result.clipped else {}
        added |= {"lower": "lower", "upper": "upper"}
        header = [*header[:at], *added.values(), *header[at:], ""]
        for key, row in rows.items():
            *cells, note = (ends[name].get(key, "") for name in (*added, "note"))
            rows[key] = [*row[:at], *cells, *row[at:], note]
    if result.best_epoch is not None:
        console.say(f"\nThe selected model: epoch {result.best_epoch}, saved as best.pt")
    console.table(header, list(rows.values()), left=(0, len(header) - bool(result.statement)))


def _show_groups(result: TrainResult) -> None:
    groups = result.tail["groups"]
    wanted = ["split", "group", "examples", "accuracy", *RATES, "mean", result.objective]
    shown = [name for name in dict.fromkeys(wanted) if name in groups]
    groups = groups.loc[groups["split"] == list(result.losses)[-1], shown]
    if (more := len(groups) - SHOWN_GROUPS) > 0:
        groups = groups.nlargest(SHOWN_GROUPS, "mean" if "mean" in shown else result.objective)
    for name in {"accuracy", *RATES} & set(groups):
        groups = groups.assign(**{name: groups[name].map("{:.1%}".format, na_action="ignore")})
    console.frame(groups)
    if more > 0:
        console.say(f"These are the worst groups. groups.csv has {more:,} more.")


def show_run(result: TrainResult) -> None:
    _show_risks(result)
    if "groups" in result.tail:
        _show_groups(result)
    if result.statement:
        console.paragraph(result.statement)
    if result.theory is not None:
        end = result.theory.iloc[-1]
        console.paragraph(
            f"The mean squared gradient norm is {end['mean_squared_gradient_norm']:.4g}. Corollary "
            f"6.1 bounds it by {end['bound']:.4g}, for full batches and a beta-smooth risk."
        )
    for remark in result.remarks:
        console.paragraph(remark)
    is_table = isinstance(result.preprocessor, TablePreprocessor)
    if is_table and not (result.adjusted or isinstance(result.model, Blend)):
        console.paragraph("On a table, model=auto usually has a lower risk on new data.")
    for warning in result.warnings:
        log.warning("%s", warning)
    console.say(f"\nResults: {result.path}")
