"""An assessment's report: a short one for the terminal, and a page with everything.

Both lead with the answer in a few risks, which ``AssessmentView`` picks, and then show the tables
that the answer rests on.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun.analysis.classifiers import OVER, UNDER
from riskrun.analysis.comparisons import BETTER, CANNOT_TELL, HIGHER, LOWER
from riskrun.analysis.intervals import Intervals, level
from riskrun.analysis.methods import method_cohorts
from riskrun.analysis.result import Assessment
from riskrun.analysis.sweep import MEAN
from riskrun.analysis.tail import OWN_COLUMNS
from riskrun.errors import listing
from riskrun.evaluation.loss_table import MAX_MODELS, LossTable
from riskrun.reports.contenders import Contenders, missing_interval_reason
from riskrun.reports.gate import gate_answer, gate_table
from riskrun.reports.report import Answers, Folded, Paragraph, Picture, Report, Section, Warnings
from riskrun.reports.tables import TextTable, interval_cells, number_format
from riskrun.reports.wording import (
    Units,
    about_cut,
    capital,
    leading_risks,
    loss_label,
    marked,
    merge_warnings,
    percent,
    root,
)
from riskrun.risks.catalog import has_defaults
from riskrun.training.metrics import WORST_GROUP

#: On the terminal: about how many rows the table of risks may have, and the most rows of any other
#: table.
TERMINAL_RISK_ROWS, TERMINAL_ROWS = 16, 8
#: On the page: the most models or groups in a table, and the most rows in a table of changes.
PAGE_ROWS, PAGE_CHANGE_ROWS = 30, 120
#: The most models whose change since an earlier period is put into words.
CHANGES_IN_WORDS = 4
#: How many of the best models have their worst examples listed, and how many examples each has.
WORST_MODELS, WORST_EXAMPLES = 3, 10

ABOUT_METHODS = (
    "A method's risk is the mean over its seeds. Its interval is approximate, and allows for the "
    "seeds and for the examples; one seed gives none. Verdicts allow for all pairs of one risk."
)
#: The title of each table of shares by group, by its column in ``groups.csv``.
_GROUP_SHARES = {
    "accuracy": "Accuracy",
    "false_negative": "False negatives, among the truly positive,",
    "false_positive": "False positives, among the truly negative,",
}


def show_assessment(result: Assessment) -> None:
    """Print the answer and the main tables."""
    view = AssessmentView(result)
    sections: list[Section] = [Answers(assessment_answers(view)), Warnings(view.warnings[:4])]
    sections += [
        *_gate_tables(view, TERMINAL_RISK_ROWS),
        *_leading_changes(view, TERMINAL_RISK_ROWS),
    ]
    for compared in () if view.is_only_change else view.compared:
        sections += [Paragraph(view.scope), _short_ranking(view, compared)]
    groups = _group_tables(view, TERMINAL_ROWS, max_models=4, on_page=False)
    sections += _accuracies(view, TERMINAL_ROWS)
    sections += groups[: 1 if view.units.binary else 2]  # one risk, and the accuracy
    sections += [Paragraph(result.statement), Paragraph(f"Results: {result.path}", wrap=False)]
    Report(sections).show()


def write_assessment_page(
    folder: Path, result: Assessment, intervals: Intervals, plots: bool
) -> None:
    """Write ``report.html``, and with ``plots`` also the folder of that name."""
    view, pictures = AssessmentView(result), list[Picture]()
    if plots:
        from riskrun.reports.assessment_plots import plot_assessment

        pictures = plot_assessment(folder / "plots", view, intervals)
    rankings = [table for own in view.compared for table in _page_rankings(view, own, view.risks)]
    accuracies = _accuracies(view, PAGE_ROWS)
    groups = _group_tables(view, PAGE_ROWS, max_models=6, on_page=True)
    # Where only methods are compared, the tables of their single runs are folded away.
    runs = [] if view.compared[-1] is view.models else _page_rankings(view, view.models, view.risks)
    sections: list[Section] = [
        Answers(assessment_answers(view)),
        Paragraph(view.scope),
        Warnings(view.warnings[:MAX_MODELS]),
        *_gate_tables(view, PAGE_CHANGE_ROWS),
        *pictures[:1],
        Paragraph(result.statement, lead="How sure this is."),
        *_leading_changes(view, PAGE_CHANGE_ROWS),
        *rankings,
        Paragraph(_about_rankings(view, rankings)),
        *([] if runs else accuracies),
        *groups[:1],
        *Folded.each(groups[1:]),
        Folded("Each run", [*runs, *accuracies] if runs else []),
        Folded(f"{len(view.further_risks)} further risks", _further_tables(view)),
        *Folded.each([*_confidence_table(view), *pictures[1:]]),
        Folded("The worst examples", _worst_examples(view)),
    ]
    Report(sections, _title(view), result.table.sources).write_page(folder)


class AssessmentView:
    """What an assessment's text, tables and plots share: the leading risks, names and order."""

    def __init__(self, result: Assessment) -> None:
        self.result, columns = result, result.table.columns
        self.units = Units(result.table.loss, _is_binary(result.table))
        self._all_risks = list(result.risks["risk"].unique())
        #: The risks to show first.
        self.risks = leading_risks(self._all_risks, result.table.objectives, self.units.binary)
        self._other_risks = [name for name in self._all_risks if name not in self.risks]
        #: The risks that the page shows in a collapsed section. A 0/1 loss has none, since they
        #: would add nothing.
        self.further_risks = [] if self.units.binary else self._other_risks
        #: The text to show for each model.
        self.labels = {name: marked(name, bool(c.warnings)) for name, c in columns.items()}
        shared = self.units, result.delta, result.members
        values = result.risks.assign(certified=result.risks["method"] != "bootstrap")
        self.models = Contenders("model", values, result.comparisons, self.labels, *shared)
        #: The models' names, in ascending order of the first risk.
        self.ranked: list[str] = list(self.models.ranked(self.risks[0])["model"])
        #: What is compared: methods if some have several seeds, and models unless all are runs.
        self.compared, self.methods = [self.models], None
        if result.methods is not None and (result.methods["seeds"] > 1).any():
            labels = {
                method: marked(method, any(columns[run].warnings for run in runs))
                for method, runs in result.members.items()
            }
            values = result.methods.assign(certified=False)
            self.methods = Contenders("method", values, result.method_comparisons, labels, *shared)
            are_all_runs = sum(map(len, result.members.values())) == len(columns)
            self.compared = [self.methods] if are_all_runs else [self.methods, self.models]

    @property
    def is_only_change(self) -> bool:
        """Whether one model is compared with its past, so that the changes show all its values."""
        change = self.result.periods
        return change is not None and len(self.labels) == 1 and not change.of_models.empty

    @property
    def scope(self) -> str:
        """A sentence or two on what the numbers are."""
        columns, units = self.result.table.columns.values(), self.units
        sizes = listing(dict.fromkeys(f"{len(column.losses):,}" for column in columns), 4)
        what = f"Risks of the {loss_label(units.loss)}"
        if units.binary and self.risks == [MEAN]:
            what = f"The {units.name(MEAN)}"
        return f"{what} on {sizes} examples; lower is better. {units.glossary(self.risks)}".strip()

    @property
    def about_other_risks(self) -> str:
        text = f"risks.csv has {len(self._other_risks)} more risks." if self._other_risks else ""
        if self.units.binary and has_defaults(self._all_risks):
            text += f" They all follow from the {self.units.name(MEAN)}."
        return text

    @property
    def warnings(self) -> list[str]:
        """The runs' warnings, with those of models on a shortlist first."""
        columns, listed = self.result.table.columns, set(self.result.shortlist["model"])
        names = sorted(columns, key=lambda name: name not in listed)
        return merge_warnings({name: columns[name].warnings for name in names})


def _is_binary(table: LossTable) -> bool:
    """Whether the loss is 0/1. A loss from a file has no name, so its values decide."""
    if table.binary or table.loss:
        return table.binary
    losses = [column.losses for column in table.columns.values()]
    return all(np.isin(own, (0, 1)).all() for own in losses) and any(map(np.any, losses))


def _title(view: AssessmentView) -> str:
    names, kind = view.compared[-1].labels, view.compared[-1].kind
    if view.result.periods is not None:
        return f"{listing(names, 2) if len(names) < 3 else f'{len(names)} {kind}s'} on new data"
    return listing(names) if len(names) == 1 else f"{len(names)} {kind}s compared"


# The answer


def assessment_answers(view: AssessmentView) -> dict[str, str]:
    """By topic: any gate, any change since an earlier period, the best, and confidence."""
    gate = view.result.gate
    answers = ({"Gate": gate_answer(gate, view.units)} if gate else {}) | _change_answers(view)
    for compared in () if view.is_only_change else view.compared:
        over_seeds = "" if compared is view.compared[-1] else ", over seeds"
        answers |= {topic + over_seeds: x for topic, x in compared.answers(view.risks).items()}
    if view.result.confidence is not None:
        answers["Confidence"] = _confidence_answer(view, view.result.confidence.set_index("model"))
    return answers


def _gate_tables(view: AssessmentView, max_rows: int) -> list[TextTable]:
    return [gate_table(view.result.gate, view.units, max_rows)] if view.result.gate else []


def _confidence_answer(view: AssessmentView, by_model: pd.DataFrame) -> str:
    """Whether the best model is over- or under-confident, and how many of the others are."""
    best = next(name for name in view.ranked if name in by_model.index)
    row, subject = by_model.loc[best], "It" if len(view.labels) == 1 else view.labels[best]
    figures = f"a mean probability of {row['confidence']:.1%}, and {row['accuracy']:.1%} are right."
    if np.isinf(row["upper"]):
        whose = "Its predictions" if len(view.labels) == 1 else f"The predictions of {subject}"
        text = f"{whose} have {figures} These examples allow no test of the gap."
    else:
        is_shown = row["verdict"] in (OVER, UNDER)
        verdict = row["verdict"] if is_shown else "not shown to be over- or under-confident"
        text = f"{subject} is {verdict}: its predictions have {figures}"
    tested = by_model[np.isfinite(by_model["upper"])]
    if len(tested) > 1:
        over, under = ((tested["verdict"] == side).sum() for side in (OVER, UNDER))
        models = "models" if len(tested) == len(by_model) else "models tested"
        text += f" Of {len(tested)} {models}, {over} are found {OVER} and {under} {UNDER}."
    return text


# The change since an earlier period


def _change_answers(view: AssessmentView) -> dict[str, str]:
    """By topic: whether each rule still holds, and then how each model has changed."""
    if (change := view.result.periods) is None:
        return {}
    answers = {}
    for text, name in zip(change.about_rules[:CHANGES_IN_WORDS], change.controlled, strict=False):
        answers[f"Rule of {name}"] = capital(text.removeprefix(f"{name}: "))
    by_model = list(change.of_models.groupby("model", sort=False))
    for name, rows in by_model[:CHANGES_IN_WORDS]:
        answers[f"Change in {name}"] = _describe_change(view, rows)
    if more := len(by_model[CHANGES_IN_WORDS:]):
        answers["Others"] = f"change.csv has {more:,} more models."
    if not by_model:
        answers["Change"] = change.statement
    return answers


def _describe_change(view: AssessmentView, rows: pd.DataFrame) -> str:
    """From one model's ``rows`` of change.csv: which risks changed, and the leading values."""
    units, leading = view.units, rows[rows["risk"].isin(view.risks)]
    judged, changes = leading if units.binary else rows, []
    for direction in (HIGHER, LOWER):
        if names := [*map(units.name, judged.loc[judged["verdict"] == direction, "risk"])]:
            changes.append(f"{direction} in {listing(names, 3)}")
    if not changes:
        sentences = ["No change is shown."]
    elif len(judged) == 1:
        sentences = ["It is worse." if judged["verdict"].item() == HIGHER else "It is better."]
    else:
        sentences = [f"The risk is {', and '.join(changes)}."]
    for row in leading.itertuples():
        before, after = units.texts(row.risk, [row.before, row.after])
        caveat = ", which may be chance" if row.verdict == CANNOT_TELL else ""
        if np.isinf([row.lower, row.upper]).all():
            caveat = ", with no interval"
        name = units.spoken_name(row.risk)
        sentences.append(f"The {name} went from {before} to {after}{caveat}.")
    return " ".join(sentences)


def _leading_changes(view: AssessmentView, max_rows: int) -> list[TextTable]:
    """The table of changes in the risks that rules limit and in the leading risks, if any."""
    if (change := view.result.periods) is None:
        return []
    further = change.of_models.index[~change.of_models["risk"].isin(view.risks)]
    table = _change_table(change.risks.drop(further), view.units, max_rows)
    table.notes.append(change.statement)
    return [table]


def _change_table(rows: pd.DataFrame, units: Units, max_rows: int) -> TextTable:
    """``rows`` are some of change.csv."""
    header = ["model", "risk", "before", "after", "interval of the change", "verdict"]
    table = TextTable("The change since the earlier period", header, [], left=(0, 1, 5))
    for model, risk, before, after, lower, upper, verdict in rows[:max_rows].to_numpy():
        write = units.writer(risk, [before, after])
        ends = f"{write(lower)} to {write(upper)}" if np.isfinite([lower, upper]).any() else "none"
        table.rows.append([model, units.name(risk), write(before), write(after), ends, verdict])
    if more := len(rows[max_rows:]):
        table.notes.append(f"change.csv has {more:,} more rows.")
    return table


# Rankings


def _short_ranking(view: AssessmentView, compared: Contenders) -> TextTable:
    """All the leading risks in one table, for the terminal."""
    top = max(TERMINAL_RISK_ROWS // len(view.risks), 3)
    table = _ranking(view, compared, view.risks, top)
    about_methods = ABOUT_METHODS if compared is view.methods else ""
    about_others = view.about_other_risks if compared is view.compared[-1] else ""
    return replace(table, title="", notes=[*table.notes, f"{about_methods} {about_others}".strip()])


def _page_rankings(view: AssessmentView, compared: Contenders, risks: list[str]) -> list[TextTable]:
    """A table for each risk. A lone model or method has all its risks in one."""
    parts = [risks] if len(compared) == 1 else [[risk] for risk in risks]
    return [_ranking(view, compared, part, PAGE_ROWS) for part in parts]


def _about_rankings(view: AssessmentView, rankings: Sequence[TextTable]) -> str:
    notes = [
        "Bold: those that no other is shown to beat." if any(t.best for t in rankings) else "",
        ABOUT_METHODS if view.methods else "",
        view.about_other_risks if view.units.binary else "",
    ]
    return " ".join(filter(None, notes))


def _further_tables(view: AssessmentView) -> list[TextTable]:
    """The tables for the other risks: any change, the best in each, and their rankings."""
    if not (risks := view.further_risks):
        return []
    tables, change = [], view.result.periods
    if change is not None:
        rows = change.of_models[change.of_models["risk"].isin(risks)]
        tables.append(_change_table(rows, view.units, PAGE_CHANGE_ROWS))
    for compared in view.compared:
        if len(compared) > 1:
            answers = [list(answer) for answer in compared.answers(risks).items()]
            title = f"The best {compared.kind}"
            tables.append(TextTable(title, ["risk", "answer"], answers, left=(0, 1)))
        tables += _page_rankings(view, compared, risks)
    return tables


def _ranking(view: AssessmentView, compared: Contenders, risks: list[str], top: int) -> TextTable:
    """The ``top`` models or methods for each set of examples and each risk."""
    cohorts, rows = _cohorts(view.result, compared.kind), []
    for (number, cohort), risk in product(enumerate(cohorts, start=1), risks):
        title = view.units.name(risk) + (f", set {number}" if len(cohorts) > 1 else "")
        for r, cells in enumerate(islice(_ranked_rows(compared, risk, cohort), top)):
            rows.append(cells | {"risk": "" if r else title})
    is_one_block = len(cohorts) == len(risks) == 1 < len(compared)
    # A lone model needs neither its rank nor its name.
    words = ["risk"] * (not is_one_block) + ["rank", "name"] * (len(compared) > 1)
    keys = [*words, "value", "lower", "upper", *["root"] * any(map(view.units.has_root, risks)), ""]
    headings = {"name": "model" if compared is view.models else "method (seeds)"}
    headings["value"] = title if is_one_block else "value"
    table = TextTable(
        title if is_one_block else "Intervals",
        [headings.get(key, key) for key in keys],
        [[row[key] for key in keys] for row in rows],
        {(r, len(words) - k) for r, row in enumerate(rows) if row["is_bold"] for k in (0, 1)},
        left=(*range(len(words)), len(keys) - 1),
    )
    reasons = dict.fromkeys(row["reason"] for row in rows)
    table.notes = [f"No interval: {reason}." for reason in reasons if reason]
    if cut := about_cut(max(map(len, cohorts)), top, f"{compared.kind}s"):
        table.notes.append(cut.strip())
    return table


def _ranked_rows(compared: Contenders, risk: str, cohort: list[str]) -> Iterator[dict[str, Any]]:
    """The cells of each name in ``cohort``, the lowest first, with ``is_bold`` and ``reason``."""
    kind, ranked, unbeaten = compared.kind, compared.ranked(risk), set(compared.unbeaten[risk])
    ranked = ranked[ranked[kind].isin(cohort)]
    values = ranked["value"]
    write, write_root = compared.units.writer(risk, values), number_format(root(values))
    for row in ranked.assign(rank=values.rank(method="min")).to_dict("records"):
        name, numbers = row[kind], {key: row[key] for key in ("value", "lower", "upper")}
        yield {
            "rank": f"#{row['rank']:.0f}",
            "name": compared.labels[name] + (f" ({row['seeds']})" if "seeds" in row else ""),
            **{key: "none" if np.isinf(x) else write(x) for key, x in numbers.items()},
            "root": write_root(float(root(row["value"]))) if compared.units.has_root(risk) else "",
            "": _remark(row, compared.pairs_led_by(name, risk)),
            "is_bold": name in unbeaten and not unbeaten >= set(cohort),
            "reason": missing_interval_reason(row),
        }


def _cohorts(result: Assessment, kind: str) -> list[list[str]]:
    """The names of the models or methods, grouped by the examples that they share."""
    if kind == "model":
        return result.table.cohorts()
    names, columns = list(result.members), result.table.columns
    cohorts = method_cohorts(map(columns.__getitem__, runs) for runs in result.members.values())
    return [[names[m] for m in cohort] for cohort in cohorts]


def _remark(row: Mapping[str, Any], below: pd.DataFrame) -> str:
    """A row's verdicts on those ranked ``below`` it, and any note on its interval."""
    is_beaten, has_interval = below["verdict"] == BETTER, not missing_interval_reason(row)
    parts = [f"better than {_rank_list(below['rank_b'][is_beaten])}"] if is_beaten.any() else []
    if not is_beaten.all() and (parts or has_interval):
        parts.append(f"cannot tell from {_rank_list(below['rank_b'][~is_beaten])}")
    parts.append(row["note"].replace("approximate", "") if has_interval else "no interval")
    return "; ".join(filter(None, parts))


def _rank_list(ranks: pd.Series) -> str:
    """Such as ``#2, #4-7``."""
    numbers = np.unique(ranks)
    spans = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    texts = [f"#{span[0]}" if len(span) == 1 else f"#{span[0]}-{span[-1]}" for span in spans]
    return ", ".join(texts[:3] + (["…"] if texts[3:] else []))


# Groups


def _group_tables(
    view: AssessmentView, max_groups: int, max_models: int, on_page: bool
) -> list[TextTable]:
    """The worst groups against the best models: a table of one risk, then tables of shares."""
    result, units = view.result, view.units
    if (frame := result.tail.get("groups")) is None:
        return []
    if (risk := next((name for name in (MEAN, *view.risks) if name in frame), None)) is None:
        return []
    all_models = [name for name in view.ranked if name in set(frame["model"])]
    means, sizes = frame.groupby("group")[risk].mean(), frame.groupby("group")["examples"].max()
    models = all_models[:max_models]
    groups = means.sort_values(ascending=False, kind="stable").index[:max_groups]
    rows = frame.set_index(["group", "model"]).reindex(pd.MultiIndex.from_product([groups, models]))
    cut = f", the worst {max_groups} of {len(means):,}" if len(means) > max_groups else ""
    if len(all_models) > max_models:
        cut += f", for the best {max_models} of {len(all_models)} models"

    pairs, beaten = result.group_comparisons, set()
    if pairs is not None:
        decided = pairs[(pairs["risk"] == risk) & (pairs["verdict"] == BETTER)]
        beaten = set(zip(decided["group"], decided["model_b"], strict=True))
    contested = {group for group, _ in beaten}

    def table(what: str, texts: Iterable[str], bold: Collection[str] = ()) -> TextTable:
        """``texts`` has a cell for each of ``rows``. Only the groups in ``bold`` get bold ones."""
        first_cells = [[group, f"{sizes[group]:,}"] for group in groups]
        table = TextTable(f"{what} by group{cut}", ["group", "examples"], first_cells)
        for model, cells in zip(models, np.reshape([*texts], (len(groups), -1)).T, strict=True):
            best = [group in bold and (group, model) not in beaten for group in groups]
            table.add_column(view.labels[model], cells.tolist(), best)
        return table

    keys = [risk, f"{risk}_lower", f"{risk}_upper"]
    name, numbers = units.plain_name(risk), units.plain_values(risk, rows.reindex(columns=keys))
    write, with_intervals = units.writer(risk, numbers[:, 0], 3), on_page or len(models) <= 2
    cells = interval_cells(numbers, write) if with_intervals else map(write, numbers[:, 0])
    tables = [table(name if name == risk else capital(name), cells, contested)]
    if tables[0].best and on_page:
        tables[0].notes.append("Bold: those that no other model is shown to beat in this group.")
    if with_intervals and np.isinf(numbers).any() and not result.table.reasons():
        tables[0].notes.append("A group has no interval if it has too few examples, or no spread.")
    redundant = ("accuracy", units.loss) if units.is_rate(risk) else ()
    for key, title in _GROUP_SHARES.items():
        if key in rows and key not in redundant:
            tables.append(table(title, ("" if np.isnan(x) else f"{x:z.1%}" for x in rows[key])))
    return tables


# Accuracy, confidence and the worst examples


def _accuracies(view: AssessmentView, top: int) -> list[TextTable]:
    """The ``top`` models' accuracies, unless the error rate already gives them."""
    table = view.result.table
    columns = {name: c for name, c in table.columns.items() if c.accuracy is not None}
    shares = pd.DataFrame(
        [(column.accuracy, column.worst_group_accuracy()) for column in columns.values()],
        index=list(columns),
        columns=["accuracy", WORST_GROUP],
        dtype=float,
    ).dropna(axis=1, how="all")
    if table.loss == "zero_one" and MEAN in view.risks:
        shares = shares.drop(columns="accuracy", errors="ignore")
    if shares.empty:
        return []
    ranked = shares.sort_values(shares.columns[0], ascending=False, kind="stable")
    rows = [[view.labels[name], *map(percent, row)] for name, row in ranked[:top].iterrows()]
    cut = f", the best {top} of {len(ranked)}" if len(ranked) > top else ""
    return [TextTable(f"Accuracy{cut}", ["model", *shares], rows)]


def _confidence_table(view: AssessmentView) -> list[TextTable]:
    if (frame := view.result.confidence) is None:
        return []
    rows, by_model = [], frame.set_index("model")
    for name in [name for name in view.ranked if name in by_model.index][:PAGE_ROWS]:
        *shares, lower, upper, verdict = by_model.loc[name]
        interval = f"{percent(lower)} to {percent(upper)}" if np.isfinite(upper) else "none"
        verdict = verdict if np.isfinite(upper) else "not tested"
        rows.append([view.labels[name], *map(percent, shares), interval, verdict])
    note = (
        "Confidence is the mean probability of the predicted class, and the excess is confidence "
        "minus accuracy. The intervals are approximate, and together aim at "
        f"{level(view.result.delta)}."
    )
    if np.isinf(frame["upper"]).any():
        note += (
            " An interval needs independent, unweighted, held-out examples: 30 right and 30 wrong."
        )
    header = ["model", "confidence", "accuracy", "excess", "its interval", "verdict"]
    return [TextTable("Over- and under-confidence", header, rows, notes=[note], left=(0, 5))]


def _worst_examples(view: AssessmentView) -> list[TextTable]:
    """A table of the largest losses for each of the best models."""
    tables, worst = [], view.result.tail["worst"]
    shown = [key for key in worst if key in OWN_COLUMNS and key not in ("model", "rank", "class")]
    for name in view.ranked[:WORST_MODELS]:
        own = worst.loc[worst["model"] == name, shown][:WORST_EXAMPLES].dropna(axis=1, how="all")
        for key in own.select_dtypes(float):
            own[key] = own[key].map(number_format(own[key]))
        tables.append(TextTable.from_frame(own, name, left=(0,)))
    return tables
