"""What changed between two periods, in words and as tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskrun.analysis.comparisons import CANNOT_TELL, HIGHER, LOWER
from riskrun.analysis.result import Change
from riskrun.errors import listing
from riskrun.reports.tables import TextTable
from riskrun.reports.wording import Units, capital


def _in_figures(row: pd.Series, units: Units) -> str:
    name, figures = units.plain(row["risk"], row[["before", "after"]])
    before, after = map(units.writer(row["risk"], figures), figures)
    chance = ", which may be chance" if row["verdict"] == CANNOT_TELL else ""
    if np.isinf([row["lower"], row["upper"]]).all():
        chance = ", with no interval"
    return f"The {name} went from {before} to {after}{chance}."


def _in_words(rows: pd.DataFrame, risks: Sequence[str], units: Units) -> str:
    """``rows`` are one model's. Beside the first ``risks``, any other that changed is named."""
    first = rows[rows["risk"].isin(risks)]
    told, parts = first if units.binary else rows, []
    for word in (HIGHER, LOWER):
        if names := [*map(units.name, told.loc[told["verdict"] == word, "risk"])]:
            parts.append(f"{word} in {listing(names, 3)}")
    verdict = f"The risk is {', and '.join(parts)}." if parts else "No change is shown."
    if parts and len(told) == 1:
        verdict = "It is worse." if told["verdict"].item() == HIGHER else "It is better."
    return " ".join([verdict, *(_in_figures(row, units) for _, row in first.iterrows())])


def answers(change: Change, risks: Sequence[str], units: Units, models: int) -> dict[str, str]:
    """By topic: how each rule stands, and then each model's change."""
    found = {}
    for sentence, name in zip(change.about_rules[:models], change.controlled, strict=False):
        found[f"Rule of {name}"] = capital(sentence.removeprefix(f"{name}: "))
    by_model = list(change.of_models.groupby("model", sort=False))
    for name, rows in by_model[:models]:
        found[f"Change in {name}"] = _in_words(rows, risks, units)
    if more := len(by_model[models:]):
        found["Others"] = f"change.csv has {more:,} more models."
    return found if by_model else found | {"Change": change.statement}


def change_table(rows: pd.DataFrame, units: Units, most: int) -> TextTable:
    """``rows`` are some of ``change.csv``."""
    header = ["model", "risk", "before", "after", "interval of the change", "verdict"]
    table = TextTable("The change since the earlier period", header, [], left=(0, 1, 5))
    for model, risk, before, after, lower, upper, verdict in rows[:most].to_numpy():
        write = units.writer(risk, [before, after])
        ends = f"{write(lower)} to {write(upper)}" if np.isfinite([lower, upper]).any() else "none"
        table.rows.append([model, units.name(risk), write(before), write(after), ends, verdict])
    if more := len(rows[most:]):
        table.notes.append(f"change.csv has {more:,} more rows.")
    return table


def first_changes(change: Change, risks: Sequence[str], units: Units, most: int) -> list[TextTable]:
    """The rules' own risks and the first ``risks``, with what the intervals promise."""
    own = change.of_models
    rows = change.risks.drop(own.index[~own["risk"].isin(risks)])
    table = change_table(rows, units, most)
    table.notes.append(change.statement)
    return [table] if table.rows else []
