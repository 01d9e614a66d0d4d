"""What ``explain`` reports: its findings in a few sentences, and a table of the slices."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun.analysis.explain.explanation import Explanation, is_zero_one
from riskrun.analysis.explain.foresight import CONTROL, DROPPED
from riskrun.analysis.intervals import Interval, level
from riskrun.errors import listing, percent
from riskrun.evaluation.files.column_names import is_plain
from riskrun.reports.report import (
    Answers,
    Folded,
    NumberedList,
    Paragraph,
    Report,
    Section,
    Warnings,
)
from riskrun.reports.tables import TextTable, number_format
from riskrun.reports.wording import Units, loss_label, root_name
from riskrun.risks import Mean, Risk

#: A rule is recommended if at least this share of the tail can be foreseen.
USEFUL_FORESIGHT = 0.15
#: One ranking foresees notably more than another if its share is higher by this much.
NOTABLE_GAIN = 0.1


def explanation_summary(result: Explanation) -> list[Section]:
    """The sections that the terminal shows, which end with the findings."""
    # A slice's description is too long for a column, so the table refers to a numbered list.
    table = _slice_table(result)
    descriptions = NumberedList(list(result.slices["slice"]), table.title)
    rows = [[str(number), *row[1:]] for number, row in enumerate(table.rows, 1)]
    numbered = replace(table, title="", rows=rows)
    notes = Paragraph(" ".join(result.notes))
    return [descriptions, numbered, notes, _warnings(result), Answers(result.answers)]


def _warnings(result: Explanation) -> Warnings:
    models = result.all_rows.table.columns.values()
    return Warnings([warning for model in models for warning in model.warnings])


def write_explanation_page(folder: Path, result: Explanation, inputs: Sequence[str]) -> None:
    """Write ``report.html`` and its plots."""
    pictures = []
    if result.keys.plots:
        from riskrun.reports.explanation_plots import plot_explanation

        pictures = plot_explanation(folder / "plots", result)
    queries = NumberedList(list(result.slices["query"]), code=True)
    sections: list[Section] = [
        Answers(result.answers),
        _warnings(result),
        *pictures[:1],
        _slice_table(result),
        *map(Paragraph, result.notes),
        *pictures[1:],
        Folded("The slices as queries for pandas", [queries]),
    ]
    Report(sections, _title(result.models), inputs).write_page(folder)


def _title(models: list[str]) -> str:
    if len(models) == 2:
        return f"Where {models[0]} and {models[1]} differ"
    # A single column of losses is often named after its metric, and not after its model.
    is_unnamed = models[0] == "model" or is_plain(models[0])
    return f"Where {'the model' if is_unnamed else models[0]} fails"


class RiskFormat:
    """How the explained risk, or else ``risk``, is shown: as a rate, as a root, or as it is."""

    def __init__(self, result: Explanation, risk: Risk | None = None) -> None:
        rows, risk = result.confirmation_rows, risk or result.risk
        units = Units(rows.table.loss, risk.name == "mean" and _counts_errors(result))
        self.name, self.scale = risk_label(units, risk.name), partial(units.plain_values, risk.name)
        self.is_rate, self.is_root = units.is_rate(risk.name), units.has_root(risk.name)
        self._write = number_format(self.scale([float(risk(rows.first.losses))]), 3)

    def write(self, value: float) -> str:
        return f"{value:z.1%}" if self.is_rate else self._write(float(self.scale(value)))


def risk_label(units: Units, risk: str) -> str:
    if units.is_rate(risk):
        return units.name(risk)
    if units.has_root(risk):
        return "RMSE" if risk == "mean" else root_name(risk)
    loss = loss_label(units.loss)
    return f"mean {loss}" if risk == "mean" else f"{risk} of the {loss}"


def _counts_errors(result: Explanation) -> bool:
    return all(map(is_zero_one, result.confirmation_rows.losses))


def _tail_name(result: Explanation) -> str:
    return "errors" if _counts_errors(result) else f"worst {100 * result.keys.tail:g}%"


# The findings


def describe_findings(result: Explanation) -> dict[str, str]:
    """A sentence or two on each topic, the most important first."""
    if len(result.models) == 2:
        return _describe_pair(result)
    if len(result.slices):
        answers = {"It fails": _describe_top_slice(result)}
    else:
        answers = {"Slices": _describe_no_slice(result, "worse than the rest")}
    if result.foresight is not None:
        answers["Foresight"] = _describe_foresight(result, result.foresight)
    if result.too_low is not None:
        answers["Direction"] = _describe_direction(result, result.too_low)
    if result.importance is not None:
        answers["Main inputs"] = _describe_importance(result.importance)
    return answers


def _describe_top_slice(result: Explanation) -> str:
    risk, top = RiskFormat(result), result.slices.iloc[0]
    lower = f"at least {'' if result.is_certified else 'about '}{risk.write(top['lower'])}"
    figure = (
        f"{lower} wrong" if risk.is_rate else f"{risk.name} {risk.write(top['value'])} ({lower})"
    )
    text = (
        f"Where {top['slice']}: {percent(top['share'])} of the rows, "
        f"{percent(min(top['tail_share'], 1))} of the {_tail_name(result)}, {figure} against "
        f"{risk.write(result.overall.value)} overall."
    )
    if unseen := [name for name in result.dropped if name in result.slice_columns[0]]:
        text += f" The model does not see {' or '.join(unseen)}."
    if more := len(result.slices) - 1:
        text += " One more slice holds up." if more == 1 else f" {more} more slices hold up."
    return text


def _describe_no_slice(result: Explanation, claim: str) -> str:
    rows = result.confirmation_rows
    if reason := rows.table.uncertified_reason:
        return f"No slice can be shown to hold up, because {reason}."
    text = f"No slice holds up: on {len(rows):,} rows, none is shown to be {claim}."
    if count := len(result.unconfirmed):
        number = "one" if count == 1 else count
        text += f" More rows might confirm the {number} that the search found (unconfirmed.csv)."
    if result.classes_unused:
        text += " Set 'by=[class]' to search the true classes."
    return text


def _describe_pair(result: Explanation) -> dict[str, str]:
    risk, rows, (_, lower, upper) = RiskFormat(result), result.all_rows, result.overall
    values = " and ".join(
        f"{risk.write(float(result.risk(losses)))} for {model}"
        for model, losses in zip(rows.models, rows.losses, strict=True)
    )
    verdict = "neither is shown to be better"
    if lower > 0 or upper < 0:
        verdict = f"{result.models[1 if lower > 0 else 0]} is better"
    answers = {"Overall": f"On all {len(rows):,} rows, the {risk.name} is {values}: {verdict}."}
    for top in result.slices.drop_duplicates("worse").itertuples():
        answers[f"{top.worse} is worse"] = (
            f"Where {top.slice} ({percent(top.share)} of the rows), the {risk.name} of {top.worse} "
            f"is {risk.write(top.worse_value)}, against {risk.write(top.better_value)}."
        )
    if result.slices.empty:
        answers["Slices"] = _describe_no_slice(result, "worse for one model")
    return answers


def _describe_foresight(result: Explanation, foresight: pd.DataFrame) -> str:
    if foresight["foreseen"].isna().all():
        return "All the losses are equal, so there is no tail."
    available = foresight[foresight["by"] != DROPPED]
    about_dropped = _dropped_advice(result, foresight)
    if available.empty:
        return about_dropped or "These columns foresee little of the tail."
    mean, best = RiskFormat(result, Mean()), available.loc[available["value"].idxmax()]
    lead = f"{percent(best['foreseen'])} of the tail can be foreseen."
    if not np.isfinite(best["lower"]):
        lead = f"{percent(best['foreseen'])} of the tail seems foreseeable."
    elif best["lower"] <= best["mean"]:
        lead = "None of the tail is shown to be foreseeable."
    text = (
        f"{lead} The {mean.name} is {mean.write(best['value'])} in the {100 * result.keys.tail:g}% "
        f"of the rows that look riskiest, against {mean.write(best['mean'])} in all and "
        f"{mean.write(best['tail'])} in the worst."
    )
    if result.confirmation_rows.table.uncertified_reason:
        return text
    return f"{text} {_rule_advice(available)} {about_dropped}".rstrip()


def _rule_advice(foresight: pd.DataFrame) -> str:
    """Whether a rule would help, or only other inputs. No guarantee covers this advice."""
    shares, by_control = foresight["foreseen"], foresight["by"] == CONTROL
    is_useful = (foresight["lower"] > foresight["mean"]) & (shares >= USEFUL_FORESIGHT)
    if (is_useful & by_control).any():
        gain = shares[~by_control].max() - shares[by_control].max()
        more = ", and the columns foresee more than its signal does" if gain > NOTABLE_GAIN else ""
        return f"So riskrun control would help{more}."
    if is_useful.any() and by_control.any():
        return "The columns foresee this, but control's signal hardly does: handle each slice."
    if is_useful.any():
        return "So a rule such as riskrun control's could help, or handling the slices separately."
    at_best = (foresight["upper"] - foresight["mean"]) / (foresight["tail"] - foresight["mean"])
    if (at_best > 2 * USEFUL_FORESIGHT).any():
        return "These rows are too few to tell whether riskrun control would help."
    return "So the tail is mostly noise: a rule would gain little, but more features might help."


def _dropped_advice(result: Explanation, foresight: pd.DataFrame) -> str:
    """Advice on what the run's dropped columns would add. Empty unless they would add much."""
    shares = foresight.set_index("by")["foreseen"]
    is_shown = ((foresight["by"] == DROPPED) & (foresight["lower"] > foresight["mean"])).any()
    if not is_shown or shares[DROPPED] < max(shares.drop(DROPPED), default=0) + NOTABLE_GAIN:
        return ""
    return (
        f"With the dropped {listing(result.dropped, 3)}, {percent(shares[DROPPED])} can be "
        "foreseen: add any of these that are known at the time of prediction."
    )


def _describe_direction(result: Explanation, too_low: Interval) -> str:
    side, (share, lower, upper) = "low", too_low
    if share < 0.5:
        side, share, lower, upper = "high", 1 - share, 1 - upper, 1 - lower
    text = f"{percent(share)} of the {_tail_name(result)} are predicted too {side}"
    if lower <= 0 and upper >= 1:
        return f"{text}, and these rows cannot show whether that is chance."
    caveat = "" if lower > 0.5 else ", so neither side is shown to be more common"
    return f"{text} ({percent(max(lower, 0))} to {percent(min(upper, 1))}){caveat}."


def _describe_importance(importance: pd.DataFrame) -> str:
    """Up to three inputs that matter to the mean, and to the tail."""
    sentences = []
    for risk, rows in importance.groupby("risk", sort=False):
        part, is_shown = "mean" if risk == "mean" else "tail", (rows["lower"] > 0).to_numpy()
        if np.isinf(rows["lower"][rows["increase"] != 0]).all() and rows["increase"].any():
            top = ", ".join(rows["column"][rows["increase"] > 0][:3]) or "none"
            sentences.append(f"To the {part}, with no interval: {top}.")
        elif not is_shown.any():
            sentences.append(f"None is shown to matter to the {part}.")
        else:
            names = rows["column"] + np.where(is_shown, "", " (unsure)")
            count = min(np.flatnonzero(is_shown)[-1] + 1, 3)
            sentences.append(f"To the {part}: {', '.join(names[:count])}.")
    return " ".join(sentences)


def describe_evidence(result: Explanation) -> list[str]:
    """Sentences on how the rows were used, what the intervals guarantee, and any caveats."""
    search, confirmation = result.search_rows, result.confirmation_rows
    rows = (
        f"The slices were tested on {len(confirmation):,} rows of {confirmation.name}, and "
        f"searched for on {len(search):,} {search.name}."
    )
    return [f"{rows} {_describe_guarantee(result)}".strip(), *confirmation.table.caveats]


def _describe_guarantee(result: Explanation) -> str:
    table, examples = result.confirmation_rows.table, result.confirmation_rows.first.examples
    confidence = level(result.keys.delta)
    if table.uncertified_reason:
        if examples.weights is None:
            return ""
        return "The figures ignore the weights; weighted=false gives them intervals."
    if result.is_certified:
        text = (
            f"With {confidence} confidence, all the slices' intervals hold at once, for new rows "
            "drawn independently from the same distribution"
        )
        if table.candidates > len(table.columns):
            text += f", allowing for {table.candidates:,} models that may have been tried on them"
        return f"{text}."
    text = f"The intervals are approximate, and aim at {confidence} together, because"
    if examples.folds is not None:
        return f"{text} the folds' models share training rows."
    if examples.dependent:
        return f"{text} the rows come in clusters or in time."
    return f"{text} the loss has no known bound. loss_bound=D with clip=true gives certified ones."


def _slice_table(result: Explanation) -> TextTable:
    risk, slices = RiskFormat(result), result.slices

    def intervals(write: Callable[[float], str]) -> list[str]:
        return [f"{write(row.lower)} to {write(row.upper)}" for row in slices.itertuples()]

    cells = {"slice": slices["slice"], "rows": slices["share"].map(percent)}
    notes, left = [], [0]
    if len(result.models) == 2:
        cells["worse"] = slices["worse"]
        cells["its figure"] = slices["worse_value"].map(risk.write)
        cells["the other's"] = slices["better_value"].map(risk.write)
        cells["gap"] = intervals(number_format(slices["value"], 3) if risk.is_root else risk.write)
        units = ", in the squared loss" if risk.is_root else ""
        notes = [
            f"The figures are the {risk.name}. gap is the interval of their difference{units}."
        ]
        left = [0, 2]
    else:
        of_tail = f"of the {_tail_name(result)}"
        cells[of_tail] = slices["tail_share"].clip(upper=1).map(percent)
        cells[risk.name] = slices["value"].map(risk.write)
        cells["interval" if result.is_certified else "approximately"] = intervals(risk.write)
        cells["elsewhere"] = slices["rest"].map(risk.write)
        if len(slices) > 1:
            cells["adds"] = slices["new_tail_share"].clip(upper=1).map(percent)
            notes = [f"Slices may overlap. adds is the share {of_tail} that no slice above it has."]
    rows = pd.DataFrame(cells).to_numpy().tolist()
    return TextTable("Slices that hold up", list(cells), rows, notes=notes, left=left, literal=[0])
