"""A report's tables."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from riskrun.errors import listing
from riskrun.reports.collect import Run, by_setting, varied_keys
from riskrun.reports.text_tables import WARNED, TextTable, number_format
from riskrun.reports.winners import DELTA, Verdicts, one_seed_each
from riskrun.training.measures import ACCURACIES, WORST_GROUP

__all__ = ["TextTable", "risk_tables", "run_table", "splits_of", "summary"]

#: The most groups that a table shows, the worst first.
GROUPS = 12
Settings = Mapping[str, Sequence[Run]]


def splits_of(runs: Sequence[Run]) -> list[str]:
    """The splits that any run has, the held-out ones first."""
    present = {split for run in runs for split in run.metrics["split"].unique()}
    return [split for split in ("test", "val", "train") if split in present]


def objectives_of(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(run.objective for run in runs if run.objective))


def summary(runs: Sequence[Run]) -> pd.DataFrame:
    """A row per run and split, at its last epoch. A run without results has one empty row."""
    keys, objectives, rows = dict.fromkeys([*varied_keys(runs), "seed"]), objectives_of(runs), []
    for run in runs:
        head = {"run": run.name, "status": run.status, "trained_under": run.objective}
        settings = {key: str(run.settings.get(key, "")) for key in keys}
        splits = [] if run.status == "failed" else list(run.metrics["split"].unique())
        for split in splits or [""]:
            final = run.final(split, [*objectives, WORST_GROUP]) if split else {"epoch": None}
            rows.append({**head, **settings, "split": split, **final})
            rows[-1] |= {"best_epoch": run.best_epoch, "error": run.error}
    frame = pd.DataFrame(rows, dtype=object)
    last = [key for key in ("best_epoch", "error", WORST_GROUP) if key in frame]
    frame = frame[[key for key in frame if key not in last] + last]
    return frame if frame["best_epoch"].notna().any() else frame.drop(columns="best_epoch")


def _cells(columns: Sequence[np.ndarray], percent: bool) -> list[str]:
    """The mean ± the standard deviation of each, all to the same number of places."""
    write = (lambda x: f"{100 * x:.1f}") if percent else number_format(x.mean() for x in columns)

    def cell(values: np.ndarray) -> str:
        mean = write(values.mean()) + ("%" if percent else "")
        return mean if len(values) == 1 else f"{mean} ± {write(values.std(ddof=1))}"

    return ["" if np.isnan(values).any() else cell(values) for values in columns]


def _marked(label: str, members: Sequence[Run], split: str) -> str:
    if split == "train" and any(run.out_of_fold for run in members):
        label += " (out of fold)"
    return f"{label} {WARNED}" if any(run.warnings for run in members) else label


def _warnings(settings: Settings) -> list[str]:
    """Each setting's first run that has any. The seeds' sentences differ only in their figures."""
    notes = []
    for label, members in settings.items():
        if warned := [run for run in members if run.warnings]:
            share = f" ({len(warned)} of {len(members)} runs)" if len(members) > 1 else ""
            notes.append(f"{WARNED} {label}{share}: {' '.join(warned[0].warnings)}")
    return notes


def _constants(settings: Settings, split: str) -> dict[str, pd.DataFrame]:
    """The constant predictions' rows. Settings that share one are listed together."""
    found: dict[str, tuple[list[str], list[Run], pd.DataFrame]] = {}
    for label, (run, *_) in settings.items():
        if run.baseline is not None and len(rows := run.baseline.query("split == @split")):
            key = (
                f"{rows.drop(columns=['epoch', 'objective'], errors='ignore').round(9).to_numpy()}"
            )
            labels, runs, _rows = found.setdefault(key, ([], [], rows))
            labels.append(label)
            runs.append(run)
    names = [
        listing(dict.fromkeys(run.objective for run in runs), 3) for _, runs, _ in found.values()
    ]
    if len(set(names)) < len(names):
        names = [listing(labels, 1) for labels, _, _ in found.values()]
    return {
        "constant prediction" + (f" for {name}" if len(names) > 1 else ""): rows
        for name, (_, _, rows) in zip(names, found.values(), strict=True)
    }


def risk_table(
    settings: Settings, wanted: Sequence[str], title: str, verdicts: Verdicts
) -> TextTable:
    """Trained-under against evaluated-under risk: the mean ± standard deviation over seeds."""
    split, frames = verdicts.split, {}
    for label, members in settings.items():
        if found := [x for run in members if (x := run.final(split, wanted, verdicts.selected))]:
            frames[label] = pd.DataFrame(found)
    keys = [key for key in dict.fromkeys(wanted) if any(key in frame for frame in frames.values())]
    rows = [[_marked(label, settings[label], split), str(len(f))] for label, f in frames.items()]
    constants = _constants(settings, split)
    rows += [[label, ""] for label in constants]
    objectives = {run.objective for members in settings.values() for run in members}
    head = "trained under" if len(objectives) > 1 or objectives == {*settings} else "setting"
    table = TextTable(title, [head, "runs", *keys], rows, notes=_warnings(settings))
    for c, key in enumerate(keys, start=2):
        values = [
            f.reindex(columns=[key])[key].to_numpy(float)
            for f in [*frames.values(), *constants.values()]
        ]
        for row, cell in zip(rows, _cells(values, key in ACCURACIES), strict=True):
            row.append(cell)
        table.best |= {(r, c) for r, label in enumerate(frames) if label in verdicts.best(key)}
    return table


def group_tables(settings: Settings, verdicts: Verdicts) -> list[TextTable]:
    """Each setting's mean loss and accuracy in each group, with approximate intervals."""
    tables, split = [], verdicts.split
    groups, count = verdicts.worst_groups(GROUPS)
    for key, what in (("mean", "Mean loss"), ("accuracy", "Accuracy")) if groups else ():
        found = {group: verdicts.in_group(group, key) for group in groups}
        labels = [x for x in settings if any(x in values.index for values, _ in found.values())]
        rows = [[_marked(label, settings[label], split)] for label in labels]
        table = TextTable(f"{what} by group on the {split} split", ["setting", *groups], rows)
        write = number_format((x for values, _ in found.values() for x in values["value"]), 3)
        for c, (values, best) in enumerate(found.values(), start=1):
            for r, label in enumerate(labels):
                value, lower, upper = values.reindex([label]).iloc[0][["value", "lower", "upper"]]
                if key == "accuracy":
                    value, lower, upper = 1 - value, 1 - upper, 1 - lower
                write_one = (lambda x: f"{min(max(x, 0), 1):.1%}") if key == "accuracy" else write
                ends = (
                    f" [{write_one(lower)}, {write_one(upper)}]"
                    if np.isfinite(upper - lower)
                    else ""
                )
                rows[r].append("" if np.isnan(value) else write_one(value) + ends)
                table.best |= {(r, c)} if label in best else set()
        allowed = "the examples" if one_seed_each(settings) else "the seeds and the examples"
        table.notes.append(
            f"In brackets: approximate {1 - DELTA:.0%} intervals, which allow for {allowed}. A "
            "group of under 30 examples has none."
            + (f" These are the {len(groups)} worst of {count:,} groups." if count > GROUPS else "")
        )
        tables += [table] if labels else []
    return tables


def risk_tables(runs: Sequence[Run], tuned: Sequence[str] = ()) -> list[TextTable]:
    """The main table for each split, then the groups, the last epoch if it differs, and all risks.

    The selected models lead, where runs have them. ``tuned`` says how the runs were chosen.
    """
    settings, splits = by_setting(runs), splits_of(runs)
    done = [run for members in settings.values() for run in members]
    if not done:
        return []
    main = [*ACCURACIES, "mean", *objectives_of(done), "cvar_0.05"]
    every = list(dict.fromkeys(key for run in done for key in run.metrics.columns[3:]))
    selects = [run.best_epoch is not None for run in done]
    epoch = "selected epoch" if any(selects) else "last epoch"
    if any(selects) and not all(selects):
        epoch += ", or else the last"
    held = Verdicts(settings, splits[0], [*main, *every], selected=True)
    verdicts = [held, *(Verdicts(settings, split, main, selected=True) for split in splits[1:])]
    tables = [
        risk_table(settings, main, f"Risks on the {v.split} split, {epoch}", v) for v in verdicts
    ]
    tables[0].notes[:0] = tuned
    tables[1:1] = group_tables(settings, held)
    if any(selects):
        last = Verdicts(settings, held.split, main, selected=False)
        tables.append(
            risk_table(settings, main, f"Risks on the {held.split} split, last epoch", last)
        )
    tables.append(
        risk_table(settings, every, f"All risks on the {held.split} split, {epoch}", held)
    )
    for table in tables[1:]:
        if any(note.startswith(WARNED) for note in table.notes):
            table.notes = [f"{WARNED} See the warning under the first table."]
    return [table for table in tables if table.rows]


def run_table(runs: Sequence[Run]) -> TextTable:
    """Each run's status, and the settings in which the runs differ."""
    keys = varied_keys(runs)
    rows = [
        [run.name, run.status, run.objective, *(str(run.settings.get(key, "")) for key in keys)]
        for run in runs
    ]
    return TextTable(
        "Runs, and the settings that differ", ["run", "status", "objective", *keys], rows
    )
