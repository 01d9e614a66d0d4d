"""What changed between two periods, in words and as a table."""

import numpy as np

from riskrun.assessment.analysis.change import HIGHER, LOWER
from riskrun.assessment.result import Change
from riskrun.errors import listing
from riskrun.reports.text_tables import TextTable, number_format


def answers(change: Change, models: int) -> list[str]:
    """A sentence for each model, and last for each rule."""
    sentences = []
    for name, rows in change.risks.groupby("model", sort=False):
        found = {word: list(rows.loc[rows["verdict"] == word, "risk"]) for word in (HIGHER, LOWER)}
        parts = [f"{word} in {listing(risks, 6)}" for word, risks in found.items() if risks]
        text = "no risk is shown to have changed"
        text = f"the risk is {', and '.join(parts)}" if parts else text
        sentences.append(f"{name}: {text}.")
    if more := len(sentences[models:]):
        sentences[models:] = [f"change.csv has {more:,} more models."]
    return [*sentences, *change.about_rules[:models]]


def change_table(change: Change, most: int) -> TextTable:
    rows = []
    for model, risk, before, after, lower, upper, verdict in change.risks[:most].to_numpy():
        write = number_format([before, after], 3)
        ends = f"[{write(lower)}, {write(upper)}]" if np.isfinite([lower, upper]).any() else "none"
        rows.append([model, risk, write(before), write(after), ends, verdict])
    header = ["model", "risk", "before", "after", "interval of the change", "verdict"]
    more = len(change.risks[most:])
    cut = f"change.csv has {more:,} more rows. " if more else ""
    return TextTable("The change in each risk", header, rows, notes=[cut + change.statement])
