"""An assessment's groups against its models."""

import numpy as np
import pandas as pd

from riskrun.analysis.comparisons import BETTER
from riskrun.reports.assessment_answers import Focus
from riskrun.reports.tables import TextTable
from riskrun.reports.wording import MEAN, Units, capital

_SHARES = {
    "accuracy": "Accuracy",
    "false_negative": "False negatives, among the truly positive,",
    "false_positive": "False positives, among the truly negative,",
}


def _beaten(pairs: pd.DataFrame | None, risk: str) -> set[tuple[str, str]]:
    """Each group with a model that another is shown to beat there."""
    if pairs is None:
        return set()
    won = pairs[(pairs["risk"] == risk) & (pairs["verdict"] == BETTER)]
    return set(zip(won["group"], won["model_b"], strict=True))


def _cells(rows: pd.DataFrame, risk: str, units: Units, ends: bool) -> pd.Series:
    """The text of ``risk`` in each of the ``rows``."""
    _, figures = units.plain(risk, rows.reindex(columns=[risk, f"{risk}_lower", f"{risk}_upper"]))
    write = units.writer(risk, figures[:, 0], 3)

    def cell(value: float, lower: float, upper: float) -> str:
        if not ends or np.isnan(upper):
            return write(value)
        within = f"{write(lower)} to {write(upper)}" if np.isfinite(upper) else "no interval"
        return f"{write(value)} [{within}]"

    return pd.Series([cell(*own) for own in figures], rows.index)


def by_group(focus: Focus, groups: int, models: int, ends: bool = False) -> list[TextTable]:
    """The worst ``groups`` against the best ``models``: the first risk, then the rates."""
    result, units = focus.result, focus.units
    if (frame := result.tail.get("groups")) is None:
        return []
    if (risk := next((name for name in (MEAN, *focus.risks) if name in frame), None)) is None:
        return []
    ranked = [name for name in focus.ranked if name in set(frame["model"])]
    order = frame.groupby("group")[risk].mean().sort_values(ascending=False, kind="stable").index
    shown, worst, sizes = ranked[:models], order[:groups], frame.groupby("group")["examples"].max()
    rows = frame.set_index(["group", "model"]).reindex(pd.MultiIndex.from_product([worst, shown]))
    cut = f", the worst {groups} of {len(order):,}" if len(order) > groups else ""
    cut += f", for the best {models} of {len(ranked)} models" if ranked[models:] else ""

    def table(title: str, cells: pd.Series) -> TextTable:
        header = ["group", "examples", *(focus.names[name] for name in shown)]
        texts = [[group, f"{sizes[group]:,}", *cells[group]] for group in worst]
        return TextTable(f"{title} by group{cut}", header, texts)

    name = units.plain(risk, [])[0]
    cells = _cells(rows, risk, units, ends or len(shown) <= 2)
    first = table(name if name == risk else capital(name), cells)
    beaten = _beaten(result.group_comparisons, risk)
    contested = {group for group, _ in beaten}
    first.best = {
        (r, c)
        for r, group in enumerate(worst)
        for c, model in enumerate(shown, 2)
        if group in contested and (group, model) not in beaten
    }
    if first.best and ends:
        first.notes.append("Bold: those that no other model is shown to beat in this group.")
    if cells.str.contains("no interval").any() and not result.table.reasons():
        first.notes.append("A group has no interval if it has too few examples, or no spread.")
    repeated = ("accuracy", units.loss) if units.is_rate(risk) else ()
    shares = [
        table(title, rows[key].map(lambda share: "" if np.isnan(share) else f"{share:.1%}"))
        for key, title in _SHARES.items()
        if key in rows and key not in repeated
    ]
    return [first, *shares]
