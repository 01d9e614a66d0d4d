"""A controlled run's page: the promise, what other limits would cost, and each group's figures."""

import pandas as pd

from riskrun.certifying import wording
from riskrun.certifying.choosing import Chosen
from riskrun.reports.rendering import as_source, write_page
from riskrun.reports.text_tables import TextTable, number_format
from riskrun.runs import RunFolder

_SHARES = ("answered", "flagged")


def control_table(table: pd.DataFrame, most: int) -> TextTable:
    """``control.csv`` as text: all the rows, then the groups that are nearest to the limit."""
    nearest = table.iloc[1:].nlargest(most, "upper").index
    shown = table.loc[[table.index[0], *sorted(nearest)]].drop(columns="method")
    cells = {"group": shown["group"], "examples": shown["examples"].map("{:,}".format)}
    risk = number_format(shown[["value", "upper", "limit"]].to_numpy().ravel(), 3)
    cells["threshold"] = shown["threshold"].map(lambda x: "" if x != x else f"{x:.4g}")
    cells |= {name: shown[name].map(risk) for name in ("value", "upper", "limit")}
    price = shown.columns[-1]
    cells[price] = shown[price].map(
        "{:.1%}".format if price in _SHARES else number_format(shown[price])
    )
    more = len(table) - len(shown)
    notes = ["value is the risk on these rows, and upper the bound that passed the test."]
    notes += [f"control.csv has {more:,} more groups."] if more else []
    rows = pd.DataFrame(cells).to_numpy().tolist()
    return TextTable("On the rows that tested the rule", list(cells), rows, notes=notes)


def write_control_page(run: RunFolder, chosen: Chosen, curve: pd.DataFrame) -> None:
    promise, figure = chosen.promise, None
    if promise.keys.plots:
        from riskrun.plots.limits import plot_limits

        path = run.plots / "limits.png"
        plot_limits(path, curve, promise.limit, wording.limited(promise), promise.is_rate)
        note = "Each point is the rule that its limit would give. Each holds on its own."
        figure = ("What each limit would cost", note, as_source(path.read_bytes()))
    shown = control_table(chosen.table, 50)
    title = f"rule={promise.keys.rule}, limit={promise.limit:g}"
    statement, notes = wording.statement(chosen), wording.notes(chosen)
    content = {"statement": statement, "notes": notes, "table": shown, "figure": figure}
    write_page(run.path, "control.html", title=title, **content)
