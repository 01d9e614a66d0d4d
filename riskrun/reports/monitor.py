"""What ``monitor`` reports: whether there is an alarm, each group's figures, and moved inputs."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun.analysis.control.constraint import ALL
from riskrun.analysis.monitor.keys import WatchKeys
from riskrun.analysis.monitor.state import COLUMNS, Intake, State
from riskrun.analysis.monitor.watch import WINDOW
from riskrun.errors import amount, listing
from riskrun.files import AnyPath
from riskrun.reports.report import Answers, Picture, Report, Section, picture_paths
from riskrun.reports.tables import TextTable
from riskrun.reports.wording import percent

#: The most rows of a table on the terminal and on the page, and the most groups in the plot.
TERMINAL_ROWS, PAGE_ROWS, PLOTTED = 12, 50, 6


def monitor_summary(
    state: State, intake: Intake | None, inputs: pd.DataFrame | None, on_page: bool = False
) -> list[Section]:
    """The answers and the tables. ``intake`` is None unless the call had labels."""
    answers, tables, rows = {}, [], PAGE_ROWS if on_page else TERMINAL_ROWS
    is_unlabelled = intake is None and inputs is not None
    if state.alarm:
        answers["Alarm"] = _describe_alarm(state)
    if is_unlabelled:
        answers["No verdict"] = (
            "These rows have no labels, so they say nothing about the risk. If another column has "
            "the true answers, name it with target=."
        )
    elif not state.ledger.size:
        answers["No verdict"] = "No labelled row has counted yet."
    elif not state.alarm:
        answers["No alarm"] = _describe_calm(state)
    if intake is not None:
        answers["Rows"] = _describe_intake(state, intake)
    if state.ledger.size and (on_page or not is_unlabelled):
        answers["Test"] = _describe_test(state)
        tables.append(_group_table(state, rows))
    if inputs is not None:
        moved = inputs[inputs["moved"]]
        names = listing(map(repr, moved["input"]), 8)
        answers["Inputs"] = f"Moved since training: {names}." if names else "None has moved."
        if on_page or is_unlabelled:
            tables.append(_input_table(moved[:rows]))
    return [Answers(answers), *tables]


def write_monitor_page(
    folder: Path,
    state: State,
    intake: Intake | None,
    inputs: pd.DataFrame | None,
    sources: Sequence[AnyPath],
    plots: bool,
) -> None:
    """Write ``report.html``."""
    answers, *tables = monitor_summary(state, intake, inputs, on_page=True)
    has_points = any(track.counted for track in state.tracks.values())
    pictures = [_picture(folder / "plots", state)] if plots and has_points else []
    title = "Monitor: alarm" if state.alarm else "Monitor"
    Report([answers, *pictures, *tables], title, sources).write_page(folder)


def _latest(state: State) -> pd.DataFrame:
    """The last call's rows of the table: the earliest alarm first, and then by their evidence."""
    table = pd.DataFrame(state.record.table[-len(state.tracks) :], columns=COLUMNS)
    table = table.astype({"alarm_at": float})
    return table.sort_values(["alarm_at", "evidence"], ascending=[True, False])


def _writer(state: State) -> Callable[[float], str]:
    write = percent if state.record.is_rate else amount
    return lambda value: "" if math.isnan(value) else write(value)


def _where(group: str) -> str:
    return "" if group == ALL else f" in the group {group!r}"


def _describe_alarm(state: State) -> str:
    record, raised = state.record, _latest(state).dropna(subset="alarm_at")
    (group, *others), limit = raised["group"], raised["limit"].iloc[0]
    row, time, size, risk = state.tracks[group].alarm
    is_exact = record.units == "rows" and not record.spells_from
    verb = "is" if is_exact else "seems, by an approximate test, to be"
    date = f", on {pd.Timestamp(time, unit='s').date()}" if record.is_dated else ""
    text = f"The promise {verb} broken{_where(group)}. It was that {record.promise}. "
    text += f"The alarm was raised at row {row:,.0f}{date}"
    if risk > limit:
        text += f", when the risk of the last {size:,.0f} cases was {_writer(state)(risk)}"
    if row < (record.spells_from or 0):
        text += ". It may be false, as it came before the losses showed their spells. To check, "
        text += "start a monitor with time=order"
    later = ["all the rows together" if name == ALL else repr(name) for name in others]
    return f"{text}." + (f" Alarms followed for {listing(later, 5)}." if later else "")


def _describe_calm(state: State) -> str:
    text = f"Up to row {state.ledger.size:,}, nothing disproves the promise that "
    text += f"{state.record.promise}."
    if (measured := _latest(state).dropna(subset="value")).empty:
        return f"{text} No row counts towards it yet."
    worst = measured.loc[measured["value"].idxmax()]
    text += f" The {'highest ' * (len(measured) > 1)}risk so far is "
    text += f"{_writer(state)(worst['value'])}{_where(worst['group'])}"
    text += ", which is above the limit." if worst["value"] > worst["limit"] else "."
    if 2 * state.cutter.idle > state.ledger.size and not state.record.returns_from:
        text += " But most rows add no evidence, so an alarm may never come."
    return text


def _describe_intake(state: State, intake: Intake) -> str:
    parts = [f"{count:,} left out, as {reason}" for reason, count in intake.left_out.items()]
    if parts:
        text = f"{intake.new:,} new; {'; '.join(parts)}. all_new=true overrules this."
    else:
        column = state.record.keys.get("id")
        how = f"the column {column!r}" if column else "their cells and order; id= names a column"
        text = f"All {intake.new:,} are new, judging by {how}."
    return f"{text} {intake.reordered}".strip()


def _describe_test(state: State) -> str:
    record, watch, whole = state.record, WatchKeys.pick(state.record.keys), state.tracks[ALL]
    chance = f"the chance of ever raising an alarm is at most {100 * watch.delta:g}%"
    if record.units == "rows" and not whole.pace.least:
        return f"If the rows are independent and within the limit, {chance}."
    by_cluster = record.units == "clusters" and not record.returns_from
    if by_cluster:
        text = f"Approximate, on {whole.wealth.bets:,} complete clusters."
    elif watch.block:
        text = f"Approximate, on blocks of at least block={watch.block:,} rows."
    else:
        text = f"Approximate, on blocks that outlast the losses' spells: now {whole.pace.least:,} "
        text += "rows or more. block= overrules this."
    if record.spells_from:
        text = f"The rows are not independent, as high losses come together. {text}"
    if record.returns_from:
        text = (
            "The same clusters keep coming back, so they have been followed in time since row "
            f"{record.returns_from:,}. {text}"
        )
    text += f" Within the limit, {chance}."
    if by_cluster and (idle := state.cutter.idle):
        text += (
            f" {idle:,} rows add no evidence, as their clusters had had their bet. If the same "
            "clusters keep coming back, start a monitor with time=."
        )
    return text


def _group_table(state: State, rows: int) -> TextTable:
    latest, write = _latest(state), _writer(state)
    shown = latest.loc[sorted({0, *latest.index[:rows]})]
    cells = [
        [group, f"{count:,}", write(value), write(limit), f"{evidence:.3g}", _whole(row)]
        for group, count, value, limit, evidence, row, _ in shown.itertuples(index=False)
    ]
    notes = ["value is the risk of all the rows so far. An evidence of 1 is an alarm."]
    if hidden := len(latest) - len(shown):
        notes.append(f"monitor.csv has {hidden:,} more groups.")
    return TextTable("So far", COLUMNS[:-1], cells, notes=notes)


def _whole(number: float) -> str:
    return "" if math.isnan(number) else f"{number:,.0f}"


def _input_table(moved: pd.DataFrame) -> TextTable:
    shown = moved.drop(columns="moved").assign(unfamiliar=moved["unfamiliar"].map(percent))
    table = TextTable.from_frame(shown, left=(0, 2))
    table.title = "Inputs that have moved"
    table.notes = ["unfamiliar values lie outside training's. shift is in standard deviations."]
    return table


def _picture(folder: Path, state: State) -> Picture:
    from riskrun.reports.plots.monitor import MAX_EVIDENCE, plot_watch

    record, latest, paths = state.record, _latest(state), picture_paths(folder, "monitor")
    series = {}
    for group in dict.fromkeys([ALL, *latest["group"][:PLOTTED]]):
        counts, rows, times, risks, evidence = state.tracks[group].points.T
        risks = np.where(counts < min(counts.max(initial=0), WINDOW) / 5, np.nan, risks)  # too few
        series[group] = (times.astype("M8[s]") if record.is_dated else rows, risks, evidence)
    alarm = None
    if len(first := state.tracks[latest["group"].iloc[0]].alarm):
        alarm = first[1].astype("M8[s]") if record.is_dated else first[0]
    plot_watch(paths, series, latest["limit"].iloc[0], alarm, record.label, record.is_rate)
    note = (
        f"The risk is that of each group's last {WINDOW} cases, so it crosses the limit by chance "
        f"too. Only the evidence raises an alarm, when it reaches 1. It is drawn up to "
        f"{MAX_EVIDENCE:,.0f}."
    )
    return Picture("The risk and the evidence over time", note, paths[0])
