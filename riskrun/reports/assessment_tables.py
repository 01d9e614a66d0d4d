"""An assessment's tables, for the terminal and for its page."""

from dataclasses import replace

import numpy as np
import pandas as pd

from riskrun.analysis.comparisons import BETTER, shortlist
from riskrun.analysis.intervals import level
from riskrun.analysis.result import Assessment
from riskrun.analysis.tail import OWN_COLUMNS
from riskrun.reports.answers import why_none
from riskrun.reports.assessment_answers import Focus
from riskrun.reports.tables import TextTable, number_format
from riskrun.reports.wording import Units, percent, root
from riskrun.training.metrics import WORST_GROUP

ABOUT_METHODS = (
    "A method's risk is the mean over its seeds. Its interval is approximate, and allows for the "
    "seeds and for the examples; one seed gives none. Verdicts allow for all pairs of one risk."
)


def _ranks(ranks: pd.Series) -> str:
    """Such as ``#2, #4-7``."""
    numbers = np.unique(ranks)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    texts = [f"#{run[0]}" if len(run) == 1 else f"#{run[0]}-{run[-1]}" for run in runs]
    return ", ".join(texts[:3] + (["…"] if texts[3:] else []))


def _standing(pairs: pd.DataFrame) -> str:
    """How one stands against those ranked below it, which ``pairs`` has."""
    beaten = pairs["verdict"] == BETTER
    parts = {"better than": pairs["rank_b"][beaten], "cannot tell from": pairs["rank_b"][~beaten]}
    return "; ".join(f"{text} {_ranks(ranks)}" for text, ranks in parts.items() if len(ranks))


def _caveats(own: pd.DataFrame) -> list[str]:
    """What is wrong with each row's interval. A reason is given once."""
    found, told = [], set()
    for row in own.to_dict("records"):
        if reason := why_none(row):
            found.append("no interval, likewise" if reason in told else f"no interval: {reason}")
            told.add(reason)
        else:
            found.append(row["note"].replace("approximate", ""))
    return found


def _figures(own: pd.DataFrame, units: Units, with_root: bool) -> list[list[str]]:
    """Each row's value and ends, in one risk."""
    risk = own["risk"].iloc[0]
    write, ends = units.writer(risk, own["value"]), own[["value", "lower", "upper"]].to_numpy()
    cells = [["none" if np.isinf(x) else write(x) for x in row] for row in ends]
    if with_root:
        roots = root(own["value"]) if units.has_root(risk) else np.full(len(own), np.nan)
        for row, text in zip(cells, map(number_format(roots), roots), strict=True):
            row.append(text)
    return cells


def _cohorts(result: Assessment, kind: str) -> list[list[str]]:
    """Those that share their examples."""
    if kind == "model":
        return result.table.cohorts()
    cohorts: dict[frozenset[str], list[str]] = {}
    for method, own in result.members.items():
        shared = frozenset(result.table.columns[name].examples.identity for name in own)
        cohorts.setdefault(shared, []).append(method)
    return list(cohorts.values())


def rankings(focus: Focus, kind: str, risks: list[str], top: int) -> list[TextTable]:
    """A table for each of the ``risks``, with its ``top`` models or methods."""
    (values, pairs, names), units, label = focus.compared(kind), focus.units, kind
    if kind == "method":
        names = {m: f"{text} ({len(focus.result.members[m])})" for m, text in names.items()}
        label = "method (seeds)"
    with_root = any(map(units.has_root, risks))
    header = ["rank", label, "value", "lower", "upper", *(["root"] if with_root else []), ""]
    listed, cohorts = shortlist(values, pairs, kind), _cohorts(focus.result, kind)
    by_risk, tables = dict(list(pairs.groupby("risk", sort=False))), []
    for number, cohort in enumerate(cohorts, start=1):
        for risk in risks:
            own = values[values[kind].isin(cohort) & (values["risk"] == risk)]
            own = own.assign(rank=own["value"].rank(method="min"))
            own, rivals = own.sort_values("value", kind="stable")[:top], by_risk.get(risk, pairs)
            below = rivals.groupby(f"{kind}_a").indices
            best = set(listed[kind][listed["risk"] == risk])
            title = units.name(risk) + (f", set {number}" if len(cohorts) > 1 else "")
            table = TextTable(title, header, [], left=(0, 1, len(header) - 1))
            figures, caveats = _figures(own, units, with_root), _caveats(own)
            for r, (name, rank) in enumerate(zip(own[kind], own["rank"], strict=True)):
                standing = _standing(rivals.iloc[below.get(name, [])])
                if caveats[r].startswith("no interval") and not standing.startswith("better"):
                    standing = ""
                remarks = "; ".join(filter(None, [standing, caveats[r]]))
                table.rows.append([f"#{rank:.0f}", names[name], *figures[r], remarks])
                if name in best and not best >= set(cohort):
                    table.best |= {(r, 1), (r, 2)}
            tables.append(table)
    return tables


def as_one(tables: list[TextTable], title: str) -> TextTable:
    """The tables of single risks as one. A lone model needs no rank and no name."""
    if len(tables) == 1 and len(tables[0].rows) > 1:
        header = [tables[0].title if text == "value" else text for text in tables[0].header]
        return replace(tables[0], title=title, header=header)
    skipped = 2 if len({row[1] for table in tables for row in table.rows}) == 1 else 0
    header = ["risk", *tables[0].header[skipped:]]
    rows = [
        ["" if r else table.title, *row[skipped:]]
        for table in tables
        for r, row in enumerate(table.rows)
    ]
    return TextTable(title, header, rows, left=(*range(3 - skipped), len(header) - 1))


def accuracies(focus: Focus, top: int) -> list[TextTable]:
    """Those that the loss does not already say."""
    table = focus.result.table
    columns = {name: c for name, c in table.columns.items() if c.accuracy is not None}
    shares = pd.DataFrame(
        [(column.accuracy, column.worst_group_accuracy()) for column in columns.values()],
        list(columns),
        ["accuracy", WORST_GROUP],
        float,
    ).dropna(axis=1, how="all")
    if table.loss == "zero_one" and "mean" in focus.risks:
        shares = shares.drop(columns="accuracy", errors="ignore")
    if shares.empty:
        return []
    ranked = shares.sort_values(shares.columns[0], ascending=False, kind="stable")
    rows = [[focus.names[name], *map(percent, own)] for name, own in ranked[:top].iterrows()]
    cut = f", the best {top} of {len(ranked)}" if len(ranked) > top else ""
    return [TextTable(f"Accuracy{cut}", ["model", *shares], rows)]


def confidences(focus: Focus, top: int) -> list[TextTable]:
    if (frame := focus.result.confidence) is None:
        return []
    rows, by_model = [], frame.set_index("model")
    for name in [name for name in focus.ranked if name in by_model.index][:top]:
        *figures, lower, upper, verdict = by_model.loc[name]
        ends = f"{percent(lower)} to {percent(upper)}" if np.isfinite(upper) else "none"
        rows.append([focus.names[name], *map(percent, figures), ends, verdict])
    note = (
        "Confidence is the mean probability of the predicted class, and its excess is over the "
        f"accuracy. The intervals are approximate, and together aim at {level(focus.result.delta)}."
    )
    if np.isinf(frame["upper"]).any():
        note += " One needs independent, unweighted, held-out examples: 30 right and 30 wrong."
    header = ["model", "confidence", "accuracy", "excess", "its interval", "verdict"]
    return [TextTable("Over- and under-confidence", header, rows, notes=[note], left=(0, 5))]


def worst_examples(focus: Focus, models: int, count: int) -> list[TextTable]:
    """The largest losses of the best ``models``."""
    tables, worst = [], focus.result.tail["worst"]
    for name in focus.ranked[:models]:
        own = worst[worst["model"] == name].head(count).drop(columns=["model", "rank"])
        own = own[[name for name in own if name in OWN_COLUMNS]]
        own = own.dropna(axis=1, how="all").drop(columns=["class"], errors="ignore")
        texts = [
            [*map(number_format(cells), cells)] if cells.dtype.kind == "f" else [*map(str, cells)]
            for _, cells in own.items()
        ]
        tables.append(TextTable(name, list(own), [list(row) for row in zip(*texts, strict=True)]))
    return tables
