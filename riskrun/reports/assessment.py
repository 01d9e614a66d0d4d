"""An assessment's report: a short one for the terminal, and a page with everything.

Both lead with the answer in a few risks, which ``AssessmentView`` picks, and then show the tables
that the answer rests on. Throughout, ``kind`` says what is compared: each ``model``, or each
``method``, which is a setting's runs averaged over their seeds.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskrun.analysis.classifiers import OVER, UNDER
from riskrun.analysis.comparisons import BETTER, CANNOT_TELL, HIGHER, LOWER, shortlist
from riskrun.analysis.intervals import Intervals, level
from riskrun.analysis.result import Assessment
from riskrun.analysis.sweep import MEAN
from riskrun.analysis.tail import OWN_COLUMNS
from riskrun.errors import listing
from riskrun.evaluation.loss_table import MAX_MODELS, LossTable
from riskrun.reports.gate import gate_answer, gate_table
from riskrun.reports.report import Answers, Folded, Paragraph, Picture, Report, Section, Warnings
from riskrun.reports.tables import WARNED, TextTable, number_format
from riskrun.reports.wording import (
    Units,
    capital,
    describe_best,
    describe_values,
    leading_risks,
    loss_label,
    merge_warnings,
    method_label,
    missing_interval_reason,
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
    for kind in () if view.is_only_change else view.kinds:
        sections += [Paragraph(view.scope), _short_ranking(view, kind)]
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
    rankings = [table for kind in view.kinds for table in _page_rankings(view, kind, view.risks)]
    accuracies = _accuracies(view, PAGE_ROWS)
    groups = _group_tables(view, PAGE_ROWS, max_models=6, on_page=True)
    # Where only methods are compared, the tables of their single runs are folded away.
    runs = [] if "model" in view.kinds else _page_rankings(view, "model", view.risks)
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
    Report(sections, _title(view), result.table.sources, small_titles=True).write_page(folder)


class Contenders(NamedTuple):
    """An assessment's models, or its methods."""

    #: risks.csv or methods.csv.
    values: pd.DataFrame
    #: comparisons.csv or method_comparisons.csv.
    pairs: pd.DataFrame
    #: The text to show for each name, which has a mark if a run ended with a warning.
    labels: dict[str, str]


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
        self.labels = {name: _marked(name, bool(c.warnings)) for name, c in columns.items()}
        first = result.risks[result.risks["risk"] == self.risks[0]]
        #: The models' names, in ascending order of the first risk.
        self.ranked: list[str] = list(first.sort_values("value", kind="stable")["model"])

    @property
    def kinds(self) -> list[str]:
        """What is compared: methods if some have several seeds, and models unless all are runs."""
        result = self.result
        if not result.compares_methods:
            return ["model"]
        are_all_runs = sum(map(len, result.members.values())) == len(result.table.columns)
        return ["method"] if are_all_runs else ["method", "model"]

    def contenders(self, kind: str) -> Contenders:
        result = self.result
        if kind == "model":
            return Contenders(result.risks, result.comparisons, self.labels)
        labels = {
            method: _marked(method, any(result.table.columns[run].warnings for run in runs))
            for method, runs in result.members.items()
        }
        return Contenders(result.methods, result.method_comparisons, labels)

    def count(self, kind: str) -> int:
        return len(self.labels if kind == "model" else self.result.members)

    @staticmethod
    def certified(values: pd.DataFrame) -> list[bool]:
        """Whether each row's interval is certified. Those of methods, over seeds, never are."""
        return [False] * len(values) if "seeds" in values else list(values["method"] != "bootstrap")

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


def _marked(name: str, has_warning: bool) -> str:
    return f"{name} {WARNED}" if has_warning else name


def _title(view: AssessmentView) -> str:
    kind = view.kinds[-1]
    names = view.contenders(kind).labels
    if view.result.periods is not None:
        return f"{listing(names, 2) if len(names) < 3 else f'{len(names)} {kind}s'} on new data"
    return listing(names) if len(names) == 1 else f"{len(names)} {kind}s compared"


# The answer


def assessment_answers(view: AssessmentView) -> dict[str, str]:
    """By topic: any gate, any change since an earlier period, the best, and confidence."""
    gate = view.result.gate
    answers = ({"Gate": gate_answer(gate, view.units)} if gate else {}) | _change_answers(view)
    for kind in () if view.is_only_change else view.kinds:
        lowest = "Lowest " if view.count(kind) > 1 else ""
        over_seeds = ", over seeds" if kind == "method" and len(view.kinds) > 1 else ""
        for risk, text in _answer_by_risk(view, kind, view.risks).items():
            answers[f"{lowest}{view.units.name(risk)}{over_seeds}"] = text
    if view.result.confidence is not None:
        answers["Confidence"] = _confidence_answer(view, view.result.confidence.set_index("model"))
    return answers


def _gate_tables(view: AssessmentView, max_rows: int) -> list[TextTable]:
    return [gate_table(view.result.gate, view.units, max_rows)] if view.result.gate else []


def _answer_by_risk(view: AssessmentView, kind: str, risks: list[str]) -> dict[str, str]:
    """The best model or method in each of the ``risks``, or the value of the only one."""
    values, pairs, labels = view.contenders(kind)
    values = values[values["risk"].isin(risks)]
    if len(labels) == 1:
        answers = describe_values(
            values, view.units, level(view.result.delta), view.certified(values)
        )
    else:
        labels = {
            name: method_label(label) if name in view.result.members else label
            for name, label in labels.items()
        }
        answers = describe_best(values, pairs, kind, labels, view.units)
    return {risk: answers[risk] for risk in risks}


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
        numbers = units.plain_values(row.risk, [row.before, row.after])
        before, after = map(units.writer(row.risk, numbers), numbers)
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


def _short_ranking(view: AssessmentView, kind: str) -> TextTable:
    """All the leading risks in one table, for the terminal."""
    count, top = view.count(kind), max(TERMINAL_RISK_ROWS // len(view.risks), 3)
    notes = [
        ABOUT_METHODS if kind == "method" else "",
        f"These are the best {top} of {count} {kind}s." if count > top else "",
        view.about_other_risks if kind == view.kinds[-1] else "",
    ]
    table = _stacked(_rankings(view, kind, view.risks, top), title="")
    return replace(table, notes=[" ".join(filter(None, notes))])


def _page_rankings(view: AssessmentView, kind: str, risks: list[str]) -> list[TextTable]:
    """A table for each risk. A lone model or method has all its risks in one."""
    tables = _rankings(view, kind, risks, PAGE_ROWS)
    return [_stacked(tables, "Intervals")] if view.count(kind) == 1 and tables else tables


def _about_rankings(view: AssessmentView, rankings: Sequence[TextTable]) -> str:
    is_cut = len(view.labels) > PAGE_ROWS
    notes = [
        "Bold: those that no other is shown to beat." if any(t.best for t in rankings) else "",
        ABOUT_METHODS if "method" in view.kinds else "",
        f"Each table has the best {PAGE_ROWS} models. risks.csv has all." if is_cut else "",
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
    for kind in view.kinds:
        if view.count(kind) > 1:
            answers = [[risk, text] for risk, text in _answer_by_risk(view, kind, risks).items()]
            tables.append(TextTable(f"The best {kind}", ["risk", "answer"], answers, left=(0, 1)))
        tables += _page_rankings(view, kind, risks)
    return tables


def _rankings(view: AssessmentView, kind: str, risks: list[str], top: int) -> list[TextTable]:
    """A table of the ``top`` models or methods for each set of examples and each risk."""
    (values, pairs, labels), units, heading = view.contenders(kind), view.units, kind
    if kind == "method":
        labels = {name: f"{labels[name]} ({len(own)})" for name, own in view.result.members.items()}
        heading = "method (seeds)"
    with_roots = any(map(units.has_root, risks))
    header = ["rank", heading, "value", "lower", "upper", *(["root"] if with_roots else []), ""]
    listed, cohorts = shortlist(values, pairs, kind), _cohorts(view.result, kind)
    pairs_by_risk, tables = dict(list(pairs.groupby("risk", sort=False))), []
    for number, cohort in enumerate(cohorts, start=1):
        for risk in risks:
            ranked = values[values[kind].isin(cohort) & (values["risk"] == risk)]
            ranked = ranked.assign(rank=ranked["value"].rank(method="min"))
            ranked = ranked.sort_values("value", kind="stable")[:top]
            numbers = _number_cells(ranked, units, with_roots)
            remarks = _remarks(ranked, pairs_by_risk.get(risk, pairs), kind)
            unbeaten = set(listed[kind][listed["risk"] == risk])
            title = units.name(risk) + (f", set {number}" if len(cohorts) > 1 else "")
            table = TextTable(title, header, [], left=(0, 1, len(header) - 1))
            for r, (name, rank) in enumerate(zip(ranked[kind], ranked["rank"], strict=True)):
                table.rows.append([f"#{rank:.0f}", labels[name], *numbers[r], remarks[r]])
                if name in unbeaten and not unbeaten >= set(cohort):
                    table.best |= {(r, 1), (r, 2)}
            tables.append(table)
    return tables


def _cohorts(result: Assessment, kind: str) -> list[list[str]]:
    """The names of the models or methods, grouped by the examples that they share."""
    if kind == "model":
        return result.table.cohorts()
    cohorts: dict[frozenset[str], list[str]] = {}
    for method, runs in result.members.items():
        examples = frozenset(result.table.columns[run].examples.identity for run in runs)
        cohorts.setdefault(examples, []).append(method)
    return list(cohorts.values())


def _number_cells(ranked: pd.DataFrame, units: Units, with_roots: bool) -> list[list[str]]:
    """For each row of one risk: its value, the ends of its interval, and perhaps its root."""
    risk = ranked["risk"].iloc[0]
    write, numbers = units.writer(risk, ranked["value"]), ranked[["value", "lower", "upper"]]
    cells = [["none" if np.isinf(x) else write(x) for x in row] for row in numbers.to_numpy()]
    if with_roots:
        roots = root(ranked["value"]) if units.has_root(risk) else np.full(len(ranked), np.nan)
        for row, text in zip(cells, map(number_format(roots), roots), strict=True):
            row.append(text)
    return cells


def _remarks(ranked: pd.DataFrame, pairs: pd.DataFrame, kind: str) -> list[str]:
    """For each row of one risk: its verdicts on those ranked below it, and its interval's note."""
    pairs_of = pairs.groupby(f"{kind}_a").indices
    remarks, reasons = [], set()
    for row in ranked.to_dict("records"):
        below = pairs.iloc[pairs_of.get(row[kind], [])]
        is_beaten = below["verdict"] == BETTER
        beaten, undecided = below["rank_b"][is_beaten], below["rank_b"][~is_beaten]
        reason = missing_interval_reason(row)
        parts = [f"better than {_rank_list(beaten)}"] if len(beaten) else []
        if len(undecided) and (parts or not reason):
            parts.append(f"cannot tell from {_rank_list(undecided)}")
        if reason:
            parts.append("no interval, likewise" if reason in reasons else f"no interval: {reason}")
            reasons.add(reason)
        else:
            parts.append(row["note"].replace("approximate", ""))
        remarks.append("; ".join(filter(None, parts)))
    return remarks


def _rank_list(ranks: pd.Series) -> str:
    """Such as ``#2, #4-7``."""
    numbers = np.unique(ranks)
    spans = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    texts = [f"#{span[0]}" if len(span) == 1 else f"#{span[0]}-{span[-1]}" for span in spans]
    return ", ".join(texts[:3] + (["…"] if texts[3:] else []))


def _stacked(rankings: list[TextTable], title: str) -> TextTable:
    """Several risks' rankings as one table. A lone model needs neither its rank nor its name."""
    first = rankings[0]
    if len(rankings) == 1 and len(first.rows) > 1:
        header = [first.title if text == "value" else text for text in first.header]
        return replace(first, title=title, header=header)
    skipped = 2 if len({row[1] for table in rankings for row in table.rows}) == 1 else 0
    header = ["risk", *first.header[skipped:]]
    rows = [
        ["" if r else table.title, *row[skipped:]]
        for table in rankings
        for r, row in enumerate(table.rows)
    ]
    return TextTable(title, header, rows, left=(*range(3 - skipped), len(header) - 1))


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

    def table(what: str, cells: pd.Series) -> TextTable:
        header = ["group", "examples", *(view.labels[name] for name in models)]
        texts = [[group, f"{sizes[group]:,}", *cells[group]] for group in groups]
        return TextTable(f"{what} by group{cut}", header, texts)

    name = units.plain_name(risk)
    cells = _group_cells(rows, risk, units, with_intervals=on_page or len(models) <= 2)
    first = table(name if name == risk else capital(name), cells)
    first.best = _unbeaten_cells(result.group_comparisons, risk, list(groups), models)
    if first.best and on_page:
        first.notes.append("Bold: those that no other model is shown to beat in this group.")
    if cells.str.contains("no interval").any() and not result.table.reasons():
        first.notes.append("A group has no interval if it has too few examples, or no spread.")
    redundant = ("accuracy", units.loss) if units.is_rate(risk) else ()
    shares = [
        table(title, rows[key].map(lambda share: "" if np.isnan(share) else f"{share:z.1%}"))
        for key, title in _GROUP_SHARES.items()
        if key in rows and key not in redundant
    ]
    return [first, *shares]


def _group_cells(rows: pd.DataFrame, risk: str, units: Units, with_intervals: bool) -> pd.Series:
    """The text of ``risk`` for each of these rows of groups.csv."""
    numbers = units.plain_values(
        risk, rows.reindex(columns=[risk, f"{risk}_lower", f"{risk}_upper"])
    )
    write = units.writer(risk, numbers[:, 0], 3)

    def cell(value: float, lower: float, upper: float) -> str:
        if not with_intervals or np.isnan(upper):
            return write(value)
        interval = f"{write(lower)} to {write(upper)}" if np.isfinite(upper) else "no interval"
        return f"{write(value)} [{interval}]"

    return pd.Series([cell(*row) for row in numbers], rows.index)


def _unbeaten_cells(
    pairs: pd.DataFrame | None, risk: str, groups: list[str], models: list[str]
) -> set[tuple[int, int]]:
    """The cells of the models that no other beats, in the groups where some model is beaten."""
    if pairs is None:
        return set()
    decided = pairs[(pairs["risk"] == risk) & (pairs["verdict"] == BETTER)]
    beaten = set(zip(decided["group"], decided["model_b"], strict=True))
    contested = set(decided["group"])
    return {
        (r, c)
        for r, group in enumerate(groups)
        for c, model in enumerate(models, start=2)
        if group in contested and (group, model) not in beaten
    }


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
        columns = [
            map(number_format(values) if values.dtype.kind == "f" else str, values)
            for _, values in own.items()
        ]
        tables.append(TextTable(name, list(own), [list(row) for row in zip(*columns, strict=True)]))
    return tables
