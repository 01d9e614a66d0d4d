"""A controlled run's page: the promise, what other limits would cost, and each group's figures."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from riskrun.analysis.control import wording
from riskrun.analysis.control.choosing import Chosen
from riskrun.analysis.control.promise import RiskConstraint
from riskrun.reports.pictures import Picture, picture_paths
from riskrun.reports.rendering import write_page
from riskrun.reports.text_tables import TextTable, number_format
from riskrun.reports.wording import percent
from riskrun.runs import RunFolder

_SHARES = ("answered", "flagged")


def control_table(table: pd.DataFrame, most: int, is_rate: bool) -> TextTable:
    """``control.csv`` as text: all the rows, then the groups that are nearest to the limit."""
    nearest = table.iloc[1:].nlargest(most, "upper").index
    shown = table.loc[[table.index[0], *sorted(nearest)]].drop(columns="method")
    cells = {"group": shown["group"], "examples": shown["examples"].map("{:,}".format)}
    figures = shown[["value", "upper", "limit"]]
    risk = percent if is_rate else number_format(figures.to_numpy().ravel())
    cells["threshold"] = shown["threshold"].map(lambda x: "" if x != x else f"{x:.4g}")
    cells |= {name: figures[name].map(risk) for name in figures}
    price = shown.columns[-1]
    cells[price] = shown[price].map(percent if price in _SHARES else number_format(shown[price]))
    more = len(table) - len(shown)
    notes = ["value is the risk on these rows, and upper the bound that passed the test."]
    notes += [f"control.csv has {more:,} more groups."] if more else []
    rows = pd.DataFrame(cells).to_numpy().tolist()
    return TextTable("On the rows that tested the rule", list(cells), rows, notes=notes)


def answers(statement: str, notes: Sequence[str]) -> dict[str, str]:
    """The promise, how the rule decides, and what that rests on."""
    return dict(zip(("RiskConstraint", "Rule", "Evidence"), [statement, *notes], strict=True))


def _prices(folder: Path, promise: RiskConstraint, curve: pd.DataFrame) -> Picture:
    from riskrun.reports.plots.limits import plot_limits

    paths = picture_paths(folder, "limits")
    plot_limits(paths, curve, promise.limit, wording.limited(promise), promise.is_rate)
    note = "Each point is the rule that its limit would give. Each holds on its own."
    return Picture.of("What each limit would cost", note, paths[0])


def write_control_page(
    run: RunFolder, chosen: Chosen, curve: pd.DataFrame, inputs: Sequence[str]
) -> None:
    promise = chosen.promise
    write_page(
        run.path,
        "control.html",
        inputs,
        title=f"rule={promise.keys.rule}, limit={promise.limit:g}",
        answers=answers(wording.statement(chosen), wording.notes(chosen)),
        table=control_table(chosen.table, 50, promise.is_rate),
        figure=_prices(run.plots, promise, curve) if promise.keys.plots else None,
    )
