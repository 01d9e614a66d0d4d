"""What a finished run shows on the terminal and on its page: its risks, groups and warnings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.tables.preprocessor import TablePreprocessor
from riskrun.errors import amount
from riskrun.evaluation.labels import DATA_KEYS
from riskrun.jobs.results import TrainResult
from riskrun.models.blend import Blend
from riskrun.models.pipeline import Pipeline
from riskrun.options import as_typed
from riskrun.progress import log
from riskrun.reports.report import Answers, Folded, Paragraph, Picture, Report, Section, Warnings
from riskrun.reports.tables import TextTable, number_format
from riskrun.reports.wording import Units, leading_risks, loss_label, root, root_name
from riskrun.runs.configuration import used_settings
from riskrun.training.losses import RATES
from riskrun.training.metrics import ACCURACIES

SHOWN_GROUPS, MAX_ANSWERS = 20, 3
#: The title and note of each plot that a run may draw, by its file's stem, in the page's order.
_PLOTS = {
    "objective": ("Learning curves", "The objective, and any accuracy, on each split."),
    "loss_cdf": ("Loss distributions", "The share of each split's examples up to each loss."),
    "prediction_contour": ("Predictions", "Over the two inputs, with the training examples."),
    "worst": ("The worst images", "worst.csv lists more of them."),
    "hardest": ("The hardest training images", "hardest.csv lists them all."),
    "risk_curves": ("Every risk's curve", "metrics.csv has the figures."),
    "loss_histogram": ("Histogram of the losses", ""),
}
_FOLDED_PLOTS = ("risk_curves", "loss_histogram")


def show_run(result: TrainResult) -> None:
    Report([Answers(_cost_answer(result)), *_sections(result)]).show()
    for warning in result.warnings:
        log.warning("%s", warning)
    log.info("\nResults: %s", result.path)


def write_run_page(folder: Path, result: TrainResult, config: Mapping[str, Any]) -> None:
    """Write ``report.html``, with the plots that the run has drawn."""
    sections = [_answers(result), Warnings(result.warnings), *_sections(result)]
    for stem, (title, note) in _PLOTS.items():
        if config["plots"] and (path := folder / "plots" / f"{stem}.png").is_file():
            picture = Picture(title, note, path)
            sections.append(Folded(title, [picture]) if stem in _FOLDED_PLOTS else picture)
    settings = used_settings(config)
    rows = [[key, as_typed(value)] for key, value in settings.items() if value is not None]
    sections += Folded.each([TextTable("Settings", ["key", "value"], rows, left=(0, 1))])
    inputs = [str(settings[key]) for key in (*DATA_KEYS, "init") if settings.get(key)]
    Report(sections, config.get("name") or folder.resolve().name, inputs).write_page(folder)


def _sections(result: TrainResult) -> list[Section]:
    groups = [_group_table(result)] if "groups" in result.tail else []
    return [_risk_table(result), *groups, *map(Paragraph, _remarks(result))]


def _answers(result: TrainResult) -> Answers:
    """The objective, the mean, a tail and the accuracies on the last split, in plain words."""
    units, columns, split = _units(result), _columns(result), list(result.losses)[-1]
    shown = split if split in columns else "out of fold"
    rivals = {"before calibration": f"{split}, before", "for a constant": f"{split}, constant"}
    rivals = {words: name for words, name in rivals.items() if name in columns}
    figures = pd.DataFrame(columns)[[shown, *rivals.values()]]
    risks, accuracies = _leading(result)
    answers = _cost_answer(result)
    for metric in [*risks[:MAX_ANSWERS], *accuracies]:
        values = units.plain_values(metric, figures.loc[metric])
        write = "{:.1%}".format if metric in ACCURACIES else units.writer(metric, values[:1])
        others = [f"{write(x)} {words}" for x, words in zip(values[1:], rivals, strict=True)]
        where = f"on the {split} split" if shown == split else shown
        against = f", against {' and '.join(others)}" if others else ""
        answers[units.spoken_name(metric)] = f"{write(values[0])} {where}{against}."
    return Answers(answers)


def _cost_answer(result: TrainResult) -> dict[str, str]:
    """What a calibration with ``costs`` gained, on the last split."""
    if not (cost := result.facts.get("cost")):
        return {}
    split = list(result.losses)[-1]
    where = "out of fold" if split == "train" else f"on the {split} split"
    before, after = amount(cost["before"]), amount(cost["after"])
    return {"Mean cost": f"{after} {where}, against {before} for the likeliest class."}


def _units(result: TrainResult) -> Units:
    return Units(result.loss, binary=result.loss == "zero_one")


def _leading(result: TrainResult) -> tuple[list[str], list[str]]:
    """The risks to show, with the objective first, and the accuracies."""
    binary, evaluated = _units(result).binary, result.metrics.columns[3:]
    risks = leading_risks([name for name in evaluated if name not in ACCURACIES], binary=binary)
    accuracies = [name for name in ACCURACIES if name in evaluated and not binary]
    return list(dict.fromkeys([result.objective, *risks])), accuracies


def _is_blend(result: TrainResult) -> bool:
    """Whether the model is a blend. Each of a blend's epochs adds one member."""
    return isinstance(Pipeline.of(result.model).last, Blend)


def _risk_table(result: TrainResult) -> TextTable:
    """A row for the objective, the mean, a tail and the accuracies, and a column for each split."""
    units, (risks, accuracies) = _units(result), _leading(result)
    figures = pd.DataFrame(_columns(result)).reindex([*risks, *accuracies]).astype(float)
    figures, notes = _with_intervals(result, figures)
    estimates = [column for column in figures if column not in ("lower", "upper")]

    def row(label: str, metric: str, values: pd.Series) -> list[str]:
        is_share = metric in ACCURACIES
        write = "{:.1%}".format if is_share else units.writer(metric, values[estimates])
        cells = ["" if np.isnan(x) else "none" if np.isinf(x) else write(x) for x in values]
        return [label, *cells, notes.get(metric, "")]

    rows = [row(units.name(metric), metric, values) for metric, values in figures.iterrows()]
    for risk in filter(units.has_root, risks):
        rows.append(row(root_name(risk), risk, figures.loc[risk].map(root).astype(float)))

    glossary = units.glossary(risks)
    if more := len(set(result.metrics.columns[3:]) - {*risks, *ACCURACIES}):
        glossary += f" metrics.csv has {more} more risks."
    title = f"Risks of the {loss_label(result.loss)}, trained under {result.objective}"
    if (best := result.best_epoch) is not None:
        selected = f"{best} member(s)" if _is_blend(result) else f"epoch {best}"
        title += f".\nThe selected model: {selected}, saved as best.pt"
    return TextTable(
        title,
        ["risk", *figures, ""],
        rows,
        notes=[glossary.strip()] if glossary else [],
        left=(0, len(figures.columns) + 1),
    )


def _columns(result: TrainResult) -> dict[str, pd.Series]:
    """Each split's metrics for the model that ``predict`` uses, then those to compare it with."""
    metrics, last = result.metrics, result.metrics["epoch"].max()
    shown = last if result.best_epoch is None else result.best_epoch
    columns = dict(metrics[metrics["epoch"] == shown].set_index("split").iterrows())
    split = list(columns)[-1]  # test, if there is one
    by_epoch = metrics[metrics["split"] == split].set_index("epoch")
    if result.facts.get("out_of_fold"):
        columns = {"out of fold" if name == "train" else name: row for name, row in columns.items()}
    if shown != last:
        end = "all members" if _is_blend(result) else "last epoch"
        columns[f"{split}, {end}"] = by_epoch.loc[last]
    if result.adjusted:
        columns[f"{split}, before"] = by_epoch.loc[0]
    if result.baseline is not None:
        columns[f"{split}, constant"] = result.baseline.set_index("split").loc[split]
    return columns


def _with_intervals(result: TrainResult, figures: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """``figures`` with the intervals' ends after the test column, and each interval's note."""
    if result.intervals is None:
        return figures, pd.Series(dtype=str)
    model = "final" if result.best_epoch is None else "best"
    intervals = result.intervals[result.intervals["model"] == model].set_index("risk")
    ends = intervals[["value", "lower", "upper"] if result.clipped else ["lower", "upper"]]
    ends = ends.rename(columns={"value": "clipped"}).reindex(figures.index)
    after = list(figures).index("test") + 1
    joined = pd.concat([figures.iloc[:, :after], ends, figures.iloc[:, after:]], axis=1)
    return joined, intervals["note"]


def _group_table(result: TrainResult) -> TextTable:
    """The groups of the last split, or the worst of them."""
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
    table = TextTable.from_frame(groups, left=(0, 1))
    if more > 0:
        table.notes.append(f"These are the worst groups. groups.csv has {more:,} more.")
    return table


def _remarks(result: TrainResult) -> list[str]:
    remarks = [result.statement] if result.statement else []
    if result.theory is not None:
        end = result.theory.iloc[-1]
        remarks.append(
            f"The mean squared gradient norm is {amount(end['mean_squared_gradient_norm'])}. "
            f"Corollary 6.1 bounds it by {amount(end['bound'])}, for full batches and a "
            "beta-smooth risk."
        )
    remarks += result.remarks
    is_table = isinstance(result.preprocessor, TablePreprocessor)
    if is_table and not (result.adjusted or _is_blend(result)):
        remarks.append("On a table, model=auto usually has a lower risk on new data.")
    return remarks
