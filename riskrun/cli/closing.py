"""The lines that close a run."""

import numpy as np
import pandas as pd

from riskrun import console
from riskrun.data.preprocessing import TablePreprocessor
from riskrun.jobs.results import TrainResult
from riskrun.models.blend import Blend
from riskrun.models.pipeline import Pipeline
from riskrun.progress import log
from riskrun.reports.tables import TextTable, number_format
from riskrun.reports.wording import Units, leading, loss_label, root, root_name
from riskrun.training.losses import RATES
from riskrun.training.metrics import ACCURACIES

SHOWN_GROUPS = 20


def _is_blend(result: TrainResult) -> bool:
    """Whether the run fitted a blend, on features or not. Its epochs are then its members."""
    return isinstance(Pipeline.of(result.model).last, Blend)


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
        end = "all members" if _is_blend(result) else "last epoch"
        columns[f"{held}, {end}"] = others.loc[last]
    if result.adjusted:
        columns[f"{held}, before"] = others.loc[0]
    if result.baseline is not None:
        columns[f"{held}, constant"] = result.baseline.set_index("split").loc[held]
    return columns


def _shown_risks(result: TrainResult, units: Units) -> list[str]:
    """The objective, then the mean and a tail, or else the risks that the user named."""
    names = [name for name in result.metrics.columns[3:] if name not in ACCURACIES]
    return list(dict.fromkeys([result.objective, *leading(names, binary=units.binary)]))


def _with_intervals(result: TrainResult, figures: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """The ``figures`` with the test split's intervals after its column, and each one's note."""
    if result.intervals is None:
        return figures, pd.Series(dtype=str)
    model = "final" if result.best_epoch is None else "best"
    found = result.intervals[result.intervals["model"] == model].set_index("risk")
    ends = found[["value", "lower", "upper"] if result.clipped else ["lower", "upper"]]
    ends = ends.rename(columns={"value": "clipped"}).reindex(figures.index)
    at = list(figures).index("test") + 1
    return pd.concat([figures.iloc[:, :at], ends, figures.iloc[:, at:]], axis=1), found["note"]


def _risk_table(result: TrainResult) -> TextTable:
    units = Units(result.loss, binary=result.loss == "zero_one")
    risks = _shown_risks(result, units)
    accuracies = [name for name in ACCURACIES if name in result.metrics and not units.binary]
    figures = pd.DataFrame(_columns(result)).reindex([*risks, *accuracies]).astype(float)
    figures, notes = _with_intervals(result, figures)
    values = [name for name in figures if name not in ("lower", "upper")]

    def row(name: str, key: str, own: pd.Series) -> list[str]:
        write = "{:.1%}".format if key in ACCURACIES else units.writer(key, own[values])
        cells = ["" if np.isnan(x) else "none" if np.isinf(x) else write(x) for x in own]
        return [name, *cells, notes.get(key, "")]

    rows = [row(units.name(key), key, own) for key, own in figures.iterrows()]
    rooted = [key for key in risks if units.has_root(key)]
    rows += [row(root_name(key), key, figures.loc[key].map(root).astype(float)) for key in rooted]
    about = units.glossary(risks)
    if more := len(set(result.metrics.columns[3:]) - {*risks, *ACCURACIES}):
        about += f" metrics.csv has {more} more risks."
    title = f"Risks of the {loss_label(result.loss)}, trained under {result.objective}"
    return TextTable(
        title + _selected(result),
        ["risk", *figures, ""],
        rows,
        notes=[about.strip()] if about else [],
        left=(0, len(figures.columns) + 1),
    )


def _selected(result: TrainResult) -> str:
    if result.best_epoch is None:
        return ""
    count = result.best_epoch
    which = f"{count} member(s)" if _is_blend(result) else f"epoch {count}"
    return f".\nThe selected model: {which}, saved as best.pt"


def _show_groups(result: TrainResult) -> None:
    groups = result.tail["groups"]
    wanted = ["split", "group", "examples", "accuracy", *RATES, "mean", result.objective]
    shown = [name for name in dict.fromkeys(wanted) if name in groups]
    groups = groups.loc[groups["split"] == list(result.losses)[-1], shown]
    if (more := len(groups) - SHOWN_GROUPS) > 0:
        groups = groups.nlargest(SHOWN_GROUPS, "mean" if "mean" in shown else result.objective)
    for name in {"accuracy", *RATES} & set(groups):
        groups = groups.assign(**{name: groups[name].map("{:.1%}".format, na_action="ignore")})
    for name in {"mean", result.objective} & set(groups):
        groups = groups.assign(**{name: groups[name].map(number_format(groups[name]))})
    console.frame(groups, words=2)
    if more > 0:
        console.say(f"These are the worst groups. groups.csv has {more:,} more.")


def show_run(result: TrainResult) -> None:
    console.titled(_risk_table(result))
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
    if is_table and not (result.adjusted or _is_blend(result)):
        console.paragraph("On a table, model=auto usually has a lower risk on new data.")
    for warning in result.warnings:
        log.warning("%s", warning)
    console.say(f"\nResults: {result.path}")
