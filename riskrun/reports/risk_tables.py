"""A report's tables."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from riskrun.reports.collect import Run, varied_keys
from riskrun.reports.constants import constant_rows
from riskrun.reports.study import Study, objectives_of
from riskrun.reports.tables import ABOUT_WARNED, EXPONENT, TextTable, number_format
from riskrun.reports.winners import DELTA, Verdicts, one_seed_each
from riskrun.reports.wording import MEAN, root, root_name
from riskrun.training.metrics import ACCURACIES, WORST_GROUP

#: The most groups that a table shows, the worst first.
GROUPS = 12
OWN = "own objective"
#: Every table that a report may have.
TABLE_NAMES = (
    "risks_test",
    "risks_val",
    "risks_train",
    "risks_last",
    "all_risks",
    "group_mean",
    "group_accuracy",
    "runs",
)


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


def _cells(columns: Sequence[np.ndarray], percent: bool, as_roots: bool) -> list[str]:
    """The mean ± the standard deviation of each, all to the same number of places."""
    shown = root if as_roots else np.asarray
    means = [float(shown(values.mean())) if len(values) else np.nan for values in columns]
    write = (lambda x: f"{100 * x:.1f}") if percent else number_format(means)

    def cell(mean: float, values: np.ndarray) -> str:
        text = write(mean) + ("%" if percent else "")
        if len(values) == 1:
            return text
        spread = shown(values).std(ddof=1)
        return f"{text} ± {f'{spread:.1e}' if 'e' in text else write(spread)}"

    return ["" if np.isnan(m) else cell(m, own) for m, own in zip(means, columns, strict=True)]


def _marked(study: Study, label: str, split: str) -> str:
    is_out_of_fold = split == "train" and any(run.out_of_fold for run in study.settings[label])
    return study.marked(label).replace(label, label + " (out of fold)" * is_out_of_fold, 1)


def _about_marks(study: Study) -> list[str]:
    is_warned = any(run.warnings for run in study.done)
    return [ABOUT_WARNED] if is_warned else []


def risk_table(
    study: Study, wanted: Sequence[str], rooted: Sequence[str], verdicts: Verdicts
) -> TextTable:
    """Trained-under against evaluated-under risk: the mean ± standard deviation over seeds.

    The ``rooted`` risks are also given as their roots.
    """
    split, settings, frames = verdicts.split, study.settings, {}
    for label, members in settings.items():
        if found := [x for run in members if (x := run.final(split, wanted, verdicts.selected))]:
            frames[label] = pd.DataFrame(found).rename(columns={"objective": OWN})
    keys = [key for key in dict.fromkeys(wanted) if any(key in frame for frame in frames.values())]
    constants = constant_rows(settings, split)
    rows = [[_marked(study, label, split), str(len(frame))] for label, frame in frames.items()]
    rows += [[label, ""] for label in constants]
    is_by_objective = len(study.objectives) > 1 or study.objectives == [*settings]
    title = f"Risks on the {split} split{study.model_shown(verdicts.selected)}"
    table = TextTable(title, ["trained under" if is_by_objective else "setting", "runs"], rows)
    table.notes, table.name = _about_marks(study), f"risks_{split}"
    columns = [(key, False) for key in keys] + [(key, True) for key in keys if key in rooted]
    if any(
        frame[key].mean() >= EXPONENT for frame in frames.values() for key in rooted if key in frame
    ):
        columns.sort(key=lambda column: not column[1])  # the roots are the ones that can be read
    for c, (key, as_roots) in enumerate(columns, start=2):
        values = [frame.reindex(columns=[key])[key].to_numpy(float) for frame in frames.values()]
        values += [
            f.reindex(columns=[key])[key].dropna().to_numpy(float) for f in constants.values()
        ]
        is_share = key in ACCURACIES or study.units.is_rate(key)
        for row, cell in zip(rows, _cells(values, is_share, as_roots), strict=True):
            row.append(cell)
        table.header.append(root_name(key) if as_roots else study.units.name(key))
        table.best |= {(r, c) for r, label in enumerate(frames) if label in verdicts.best(key)}
    return table


def _group_cells(values: pd.DataFrame, labels: Sequence[str], key: str, study: Study) -> list[str]:
    """A group's value for each setting, with its interval or why it has none."""
    rows = values.reindex(labels)
    figures = rows[["value", "lower", "upper"]].to_numpy(float)
    if key == "accuracy":
        figures = 1 - figures[:, [0, 2, 1]]
    else:
        _, figures = study.units.plain(MEAN, figures)
    is_share = key == "accuracy" or study.units.binary
    write = (lambda x: f"{np.clip(x, 0, 1):.1%}") if is_share else number_format(figures[:, 0], 3)

    def cell(value: float, lower: float, upper: float, note: str) -> str:
        if np.isnan(value):
            return ""
        ends = f"no interval: {note}" if note else f"{write(lower)} to {write(upper)}"
        return f"{write(value)} [{ends}]"

    return [*map(cell, figures[:, 0], figures[:, 1], figures[:, 2], rows["note"])]


def group_tables(study: Study) -> list[TextTable]:
    """Each setting's mean loss and accuracy in each group, with approximate intervals."""
    verdicts, tables = study.verdicts, []
    groups, count = verdicts.worst_groups(GROUPS)
    titles = {"mean": f"{study.units.plain(MEAN, [])[0]} loss", "accuracy": "accuracy"}
    if study.units.binary:
        titles = {"mean": study.units.name(MEAN)}
    allowed = "the examples" if one_seed_each(study.settings) else "the seeds and the examples"
    note = f"In brackets: approximate {1 - DELTA:.0%} intervals, which allow for {allowed}."
    note += f" These are the {len(groups)} worst of {count:,} groups." if count > GROUPS else ""
    for key, what in titles.items() if groups else ():
        found = [verdicts.in_group(group, key) for group in groups]
        labels = [x for x in study.settings if any(x in values.index for values, _ in found)]
        rows = [[_marked(study, label, study.held)] for label in labels]
        title = f"{what.capitalize()} by group on the {study.held} split"
        table = TextTable(title, ["setting", *groups], rows, notes=[note, *_about_marks(study)])
        table.name, table.literal = f"group_{key}", range(1, len(groups) + 1)
        for c, (values, best) in enumerate(found, start=1):
            for row, cell in zip(rows, _group_cells(values, labels, key, study), strict=True):
                row.append(cell)
            table.best |= {(r, c) for r, label in enumerate(labels) if label in best}
        tables += [table] if labels else []
    return tables


def risk_tables(study: Study, tuned: Sequence[str] = ()) -> list[TextTable]:
    """The held-out split, its groups, the other splits, any later epoch, and all risks.

    The selected models lead, where runs have them. ``tuned`` says how the runs were chosen.
    """
    accuracies = [] if study.units.binary else ACCURACIES
    main = study.named or [*accuracies, *study.risks, *([OWN] if study.lacks_objectives else [])]
    rooted = [key for key in (study.named or [MEAN, study.tail]) if study.units.has_root(key)]

    def of(split: str, selected: bool) -> TextTable:
        return risk_table(study, main, rooted, Verdicts(study.settings, split, main, selected))

    first = risk_table(study, main, rooted, study.verdicts)
    first.notes = [*tuned, *study.warnings()]
    if len(study.objectives) > 1 and len(first.rows) > len(study.settings):
        first.notes.append("Each objective has its own constant. Each column has the best of them.")
    tables = [first, *group_tables(study), *(of(split, True) for split in study.splits[1:])]
    if study.selects:
        tables.append(replace(of(study.held, False), name="risks_last"))
    every = risk_table(study, [*study.objectives, *study.evaluated], [], study.verdicts)
    title = every.title.replace("Risks", "All risks", 1)
    tables.append(replace(every, title=title, name="all_risks", best=set()))
    return [table for table in tables if table.rows]


def run_table(runs: Sequence[Run]) -> TextTable:
    """Each run's status, and the settings in which the runs differ."""
    keys = varied_keys(runs)
    rows = [
        [run.name, run.status, run.objective, *(str(run.settings.get(key, "")) for key in keys)]
        for run in runs
    ]
    header = ["run", "status", "objective", *keys]
    every = range(len(header))
    title = "Runs, and the settings that differ"
    return TextTable(title, header, rows, left=every, name="runs", literal=every)
