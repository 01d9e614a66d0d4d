"""What ``control`` reports: the guarantee, the cost at other limits, and each group's figures."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from riskrun.analysis.control.certify import CertifiedRule
from riskrun.errors import amount
from riskrun.reports.report import Answers, Picture, Report, Section, Warnings, picture_paths
from riskrun.reports.tables import TextTable, number_format
from riskrun.reports.wording import percent

#: The most groups in the table on the terminal, and on the page.
TERMINAL_GROUPS, PAGE_GROUPS = 12, 50


def control_summary(certified: CertifiedRule) -> list[Section]:
    """The sections that the terminal shows."""
    return [_answers(certified), _group_table(certified, TERMINAL_GROUPS)]


def write_control_page(
    folder: Path,
    certified: CertifiedRule,
    curve: pd.DataFrame,
    inputs: Sequence[str],
    warnings: Sequence[str],
) -> None:
    """Write ``report.html``, with a plot of ``curve``, which is ``limits.csv``."""
    keys = certified.constraint.keys
    pictures = [_cost_picture(folder / "plots", certified, curve)] if keys.plots else []
    sections: list[Section] = [_answers(certified), Warnings(warnings), *pictures]
    sections.append(_group_table(certified, PAGE_GROUPS))
    Report(sections, f"rule={keys.rule}, limit={keys.limit:g}", inputs).write_page(folder)


def _answers(certified: CertifiedRule) -> Answers:
    decision, evidence = certified.notes
    return Answers({"Promise": certified.statement, "Rule": decision, "Evidence": evidence})


def _group_table(certified: CertifiedRule, max_groups: int) -> TextTable:
    """``control.csv`` as text: all the rows, and then the groups whose bounds are highest."""
    rule, table = certified.rule, certified.table
    shown = table.loc[[0, *sorted(table[1:].nlargest(max_groups, "upper").index)]]
    figures, costs = shown[["value", "upper", "limit"]], shown[rule.cost_name]
    write = percent if certified.constraint.is_rate else number_format(figures.to_numpy().ravel())
    cells = {
        "group": shown["group"],
        "examples": shown["examples"].map("{:,}".format),
        "threshold": shown["threshold"].map(amount).replace("nan", ""),
        **{name: figures[name].map(write) for name in figures},
        rule.cost_name: costs.map(percent if rule.cost_is_share else number_format(costs)),
    }
    risk = certified.constraint.describe_risk()
    notes = [f"value is {risk}, and upper the bound that passed the test."]
    if hidden := len(table) - len(shown):
        notes.append(f"control.csv has {hidden:,} more groups.")
    rows = pd.DataFrame(cells).to_numpy().tolist()
    return TextTable("On the calibration rows", list(cells), rows, notes=notes)


def _cost_picture(folder: Path, certified: CertifiedRule, curve: pd.DataFrame) -> Picture:
    from riskrun.reports.plots.comparisons import plot_limits

    paths, constraint, rule = picture_paths(folder, "limits"), certified.constraint, certified.rule
    risk = constraint.describe_risk(), constraint.is_rate
    plot_limits(paths, curve, constraint.limit, *risk, rule.cost_label, rule.cost_is_share)
    note = "Each point is the rule that its limit would give. Each is certified on its own."
    return Picture("What each limit would cost", note, paths[0])
