"""The report on runs and sweeps: ``report.html``, its tables and plots as files, and the CSV files.

``analysis.sweep`` has the numbers. This module turns them into the answer, the tables and the
plots, in that order.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun import files
from riskrun.analysis.comparisons import BETTER
from riskrun.analysis.datasets import DatasetComparison
from riskrun.analysis.intervals import level
from riskrun.analysis.keys import IntervalKeys
from riskrun.analysis.sweep import (
    MEAN,
    SettingVerdicts,
    SweepAnalysis,
    constant_results,
    pooled_table,
    summary_table,
    tradeoff_table,
)
from riskrun.errors import listing
from riskrun.evaluation.labels import DATA_KEYS, varied_keys
from riskrun.evaluation.summaries import RunSummary, pool_folds, search_notes, tune_runs
from riskrun.reports.contenders import Contenders
from riskrun.reports.datasets import BY_DATASET, dataset_tables
from riskrun.reports.plots.comparisons import TradeoffSeries, plot_tradeoff
from riskrun.reports.plots.curves import Curve, plot_curves
from riskrun.reports.plots.distributions import LossSample, plot_cdfs
from riskrun.reports.report import (
    Answers,
    Folded,
    Paragraph,
    Picture,
    Report,
    Section,
    Warnings,
    picture_paths,
)
from riskrun.reports.run_plots import about_sampling
from riskrun.reports.tables import (
    ABOUT_WARNED,
    WARNED,
    TextTable,
    interval_cells,
    mean_cells,
    number_format,
)
from riskrun.reports.wording import (
    Units,
    about_cut,
    loss_label,
    marked,
    mean_and_spread,
    merge_warnings,
    root_name,
)
from riskrun.risks.base import shortest
from riskrun.runs.draft import updating
from riskrun.training.metrics import ACCURACIES

#: The most risks that the user named, trade-offs and datasets that get an answer.
MAX_ANSWERS, MAX_TRADEOFFS, MAX_DATASETS = 4, 3, 6
#: The most groups in a table, and the most runs that are listed as unfinished.
MAX_GROUPS, MAX_UNFINISHED = 12, 4
#: The most series in one plot. More would repeat line styles.
MAX_SERIES = 28
#: Squared losses of this size or more are hard to read.
LARGE = 1e7
#: The heading of the column that has each run's risk under the objective it was trained with.
OWN_OBJECTIVE = "own objective"
#: The files that only some reports have. A new report removes an earlier one's.
_OPTIONAL_FILES = [
    "tradeoff.csv",
    "pooled.csv",
    f"{BY_DATASET}.csv",
    f"tables/{BY_DATASET}_*.tex",
    *(f"tables/risks_{which}.tex" for which in ("test", "val", "train", "last")),
    *(f"tables/{name}.tex" for name in ("all_risks", "group_mean", "group_accuracy")),
    *(
        f"plots/{name}.{suffix}"
        for name in ("tradeoff", "learning_curves", "loss_distributions")
        for suffix in ("png", "pdf")
    ),
]
_LEVEL = level(IntervalKeys().delta)


@dataclass(kw_only=True)
class SweepReport(Report):
    """What :func:`riskrun.report` returns."""

    #: The folder that holds ``report.html``.
    path: Path
    runs: list[RunSummary]
    #: The sentences that the page leads with, by topic.
    answers: dict[str, str] = field(default_factory=dict)
    #: The tables of risks. The first is the main one.
    tables: list[TextTable] = field(default_factory=list)
    #: ``tradeoff.csv``, if the runs have several settings.
    tradeoff: pd.DataFrame | None = None
    #: ``by_dataset.csv``, if the runs have several datasets.
    by_dataset: pd.DataFrame | None = None
    #: What follows the answer: the main table, or else the tables of methods by datasets.
    lead: list[TextTable] = field(default_factory=list)
    #: How the runs were chosen, and their warnings. They stand under the ``lead``.
    notes: list[str] = field(default_factory=list)


def show_sweep_report(report: SweepReport) -> None:
    """Print the answer and the main tables."""
    where = Paragraph(f"Report: {report.path / 'report.html'}", wrap=False)
    tables = report.lead
    if tables != report.tables[:1]:  # their notes are alike, and a terminal has no bold
        tables = [replace(table, notes=[]) for table in tables]
        tables[-1].notes = [report.lead[-1].notes[0], *report.notes]
    Report([Answers(report.answers), *tables, where]).show()


def write_sweep_report(
    runs: list[RunSummary],
    folders: Sequence[Path],
    path: Path,
    tune: Sequence[str] | None = None,
    risks: Sequence[str] | None = None,
) -> SweepReport:
    """Report on the ``runs`` that are in ``folders``, replacing any earlier report in ``path``.

    ``tune`` names settings to choose on ``val``, and ``risks`` the columns of the main tables.
    """
    chosen, about_tuning = tune_runs(runs, tune) if tune else (runs, [])
    compared, about_folds = pool_folds(chosen)
    title = ", ".join(f.resolve().name for f in folders[:4]) + (", …" if folders[4:] else "")
    data = [file for key in DATA_KEYS for run in runs if (file := run.settings.get(key))]
    report, sweep = SweepReport([], title, [*folders, *data], path=path, runs=runs), None
    if any(run.status == "done" for run in compared):
        sweep = SweepAnalysis(compared, risks, [run.folder for run in runs if run.folder])
        report.notes = [*about_folds, *about_tuning, *search_notes(runs)]
        report.notes += _about_runs(sweep)
        report.tables = _tables(sweep, report.notes)
        report.lead = [*report.tables[:1]]
        if len(sweep.settings) > 1 and not sweep.is_binary:
            report.tradeoff = tradeoff_table(sweep)
        unfinished = [run for run in runs if tune and run.status != "done"]  # tuning drops them
        _add_answers(report, DatasetComparison([*compared, *unfinished], sweep))
    summary = summary_table(runs)
    if tune:
        summary.insert(2, "chosen", summary["run"].isin([run.name for run in chosen]))

    frames = {"summary": summary, "pooled": pooled_table(compared), "tradeoff": report.tradeoff}
    frames[BY_DATASET] = report.by_dataset
    with updating(path) as draft:
        for name, frame in frames.items():
            if frame is not None:
                files.write_frame(draft / f"{name}.csv", frame)
        pictures = [] if sweep is None else plot_sweep(draft / "plots", sweep, report.tradeoff)
        report.sections = _page(report, sweep, pictures)
        report.write_tables(draft)
        report.write_page(draft)
        for stale in [file for pattern in _OPTIONAL_FILES for file in path.glob(pattern)]:
            stale.unlink()
    return report


def _add_answers(report: SweepReport, compared: DatasetComparison) -> None:
    """Add the answers, and for several datasets their tables, which lead if methods compete."""
    sweep = compared.sweep
    if len(compared.datasets) > 1 and report.tables:
        where = f", on the {sweep.split} split{_which_models(sweep)}"
        main, others, report.by_dataset = dataset_tables(compared, where)
        report.tables += [*main, *others]
        if len(compared.methods) > 1 and main:
            report.lead = main
            for dataset, own in list(compared.by_dataset.items())[:MAX_DATASETS]:
                risks = own.risks[:1] if sweep.named or own.is_binary else [sweep.tail]
                report.answers |= {f"{k} on {dataset}": x for k, x in _answers(own, risks).items()}
            return
    report.answers = _answers(sweep, sweep.risks[: 2 if sweep.named is None else MAX_ANSWERS])
    if report.tradeoff is not None:
        report.answers |= _tradeoff_answers(sweep, report.tradeoff)


def _page(
    report: SweepReport, sweep: SweepAnalysis | None, pictures: list[Picture]
) -> list[Section]:
    """``sweep`` is None if no run is done."""
    sections: list[Section] = [
        Answers(report.answers),
        Paragraph(_scope(report.runs, sweep)),
        _unfinished(report.runs),
    ]
    others = [table for table in report.tables if table not in report.lead]
    if sweep is not None and report.tables:
        main: list[Section] = [report.tables[0], Paragraph(_about_main_table(sweep))]
        if report.tables[0] in report.lead:
            groups = [table for table in others if table.name.startswith("group")]
            sections += [*pictures[:1], *main, *groups]
            others, pictures = [table for table in others if table not in groups], pictures[1:]
        else:
            sections += [*report.lead, Warnings(report.notes), Folded(others.pop(0).title, main)]
    return [*sections, *Folded.each([*others, *pictures, _run_table(report.runs)])]


def _units(sweep: SweepAnalysis) -> Units:
    return Units(sweep.loss, sweep.is_binary)


def _scope(runs: Sequence[RunSummary], sweep: SweepAnalysis | None) -> str:
    text = f"{sum(run.status == 'done' for run in runs)} of {len(runs)} runs are done."
    if sweep is not None:
        text += f" Risks are of the {loss_label(sweep.loss)}, on the {sweep.split} split."
        text += f" {_units(sweep).glossary(sweep.risks)}".rstrip()
        if any(run.warnings for run in sweep.runs):
            text += f" {WARNED} marks a warning, which stands under the table."
    return text


def _unfinished(runs: Sequence[RunSummary]) -> Warnings:
    items = [
        Paragraph(run.error, lead=f"{run.name}: {run.status}.")
        for run in runs
        if run.status != "done"
    ]
    if (more := len(items) - MAX_UNFINISHED) > 0:
        rest = Paragraph(f"{more} more are not done. summary.csv has each one's error.")
        items[MAX_UNFINISHED:] = [rest]
    return Warnings(items)


def _marked(sweep: SweepAnalysis, label: str, remark: str = "") -> str:
    """A setting's label and any ``remark``, with a mark if one of its runs has a warning."""
    return marked(label + remark, any(run.warnings for run in sweep.settings[label]))


def _variation(sweep: SweepAnalysis) -> str:
    """The sources of variation that the intervals account for, in words."""
    return "the seeds and the examples" if sweep.has_several_seeds else "the examples"


def _which_models(sweep: SweepAnalysis, selected: bool = True) -> str:
    """The end of a title, which says whether the selected or the final models are shown."""
    if _has_only_blends(sweep):
        if not sweep.has_selected_models:
            return ""
        return ", selected members" if selected else ", all members"
    if not (selected and sweep.has_selected_models):
        return ", last epoch"
    is_mixed = any(run.best_epoch is None for run in sweep.runs)
    return ", selected epoch" + (", or else the last" if is_mixed else "")


def _has_only_blends(sweep: SweepAnalysis) -> bool:
    """Whether all the runs are blends, whose steps are not epochs: each adds a member."""
    return all(run.out_of_fold for run in sweep.runs)


# The answer


def _answers(sweep: SweepAnalysis, risks: Sequence[str]) -> dict[str, str]:
    """The best setting in each of the ``risks``, or the values of the only setting."""
    if (compared := sweep.verdicts.intervals) is None:
        return {}
    values = compared.values.assign(certified=compared.certified)
    labels = {label: _marked(sweep, label) for label in sweep.settings}
    shared = labels, _units(sweep), IntervalKeys().delta, sweep.settings
    return Contenders("method", values, compared.comparisons, *shared).answers(risks)


def _tradeoff_answers(sweep: SweepAnalysis, tradeoff: pd.DataFrame) -> dict[str, str]:
    """Sentences on the change along each trade-off curve, from the end with the lower mean."""
    on_curves = tradeoff[tradeoff["curve"] != ""].dropna(subset=["mean", "tail"])
    curves, answers = list(on_curves.groupby("curve", sort=False)), {}
    for name, points in curves[:MAX_TRADEOFFS]:
        ends = points.iloc[[0, -1]].sort_values("mean", kind="stable")
        parameter, (start, end) = ends["parameter"].iloc[0], map(shortest, ends["value"])
        if all(math.isclose(*ends[side], rel_tol=1e-6) for side in ("mean", "tail")):
            effect = "changes neither figure"
        else:
            tail = _describe_step(sweep, sweep.tail, ends["tail"], list(ends["setting"]))
            mean = _describe_step(sweep, MEAN, ends["mean"], list(ends["setting"]))
            effect = f"takes {tail}, and {mean}"
        topic = "Trade-off" if len(curves) == 1 else f"Trade-off, {name}"
        answers[topic] = f"Going from {parameter}={start} to {end} {effect}."
    return answers


def _describe_step(sweep: SweepAnalysis, risk: str, values: pd.Series, settings: list[str]) -> str:
    """Two ``settings``' values of a risk, as in "mean from 1.0 to 1.1 (+10%)"."""
    units = _units(sweep)
    start, end = units.plain_values(risk, values)
    remarks = [f"{end / start - 1:+z.0%}"] if start > 0 else []
    if (compared := sweep.verdicts.intervals) is not None:
        pairs = compared.comparisons[compared.comparisons["risk"] == risk]
        pair = pairs[pairs[["method_a", "method_b"]].isin(settings).all(axis=1)]
        remarks += [] if (pair["verdict"] == BETTER).any() else ["which may be chance"]
    remark = f" ({', '.join(remarks)})" if remarks else ""
    return f"{units.plain_name(risk)} from {' to '.join(units.texts(risk, values))}{remark}"


# Tables


def _tables(sweep: SweepAnalysis, notes: Sequence[str]) -> list[TextTable]:
    """The main table, the groups, the other splits, the last epoch, and all risks.

    ``notes`` go under the main table.
    """
    if sweep.named is None:
        columns = [*([] if sweep.is_binary else ACCURACIES), *sweep.risks]
        if not set(sweep.other_objectives) <= set(sweep.risks):  # too many for a column each
            columns.append(OWN_OBJECTIVE)
    else:
        columns = sweep.named
    rooted = [key for key in sweep.named or [MEAN, sweep.tail] if _units(sweep).has_root(key)]

    def table_on(split: str, selected: bool) -> TextTable:
        return _risk_table(sweep, SettingVerdicts(sweep, split, selected), columns, rooted)

    main = _risk_table(sweep, sweep.verdicts, columns, rooted)
    main.notes = [*notes]
    if not sweep.loss:
        losses = listing(dict.fromkeys(run.loss for run in sweep.runs))
        main.notes.append(f"The runs have different losses, whose risks do not compare: {losses}.")
    if len(sweep.objectives) > 1 and len(main.rows) > len(sweep.settings):
        main.notes.append("Each objective has its own constant. Each column has the best of them.")
    tables = [main, *_group_tables(sweep), *(table_on(split, True) for split in sweep.splits[1:])]
    if sweep.has_selected_models:
        tables.append(replace(table_on(sweep.split, False), name="risks_last"))
    full = _risk_table(sweep, sweep.verdicts, [*sweep.objectives, *sweep.evaluated], [])
    title = full.title.replace("Risks", "All risks", 1)
    tables.append(replace(full, title=title, name="all_risks", best=set()))
    return [table for table in tables if table.rows]


def _about_main_table(sweep: SweepAnalysis) -> str:
    text = "Lower is better, except for accuracy. "
    if sweep.has_several_seeds:
        text += "Cells are the mean ± the standard deviation over seeds, which is not a confidence "
        text += "interval. "
    text += (
        "On held-out splits, the settings that no other is shown to beat are bold, unless that is "
        f"all of them. The verdicts aim at {_LEVEL} for all pairs in one column, and allow for "
        f"{_variation(sweep)}."
    )
    if not sweep.has_several_seeds:
        text += " Each setting has one run, so another seed may turn out differently."
    return text


def _about_runs(sweep: SweepAnalysis) -> list[str]:
    """Notes on any duplicates, and from the warnings of each setting's first run that has any."""
    notes, warnings = [], {}
    if sweep.duplicates:
        notes.append(
            "Left out, since another run has the same settings and seed: "
            f"{listing(sweep.duplicates, 4)}. The key name tells methods apart."
        )
    for label, runs in sweep.settings.items():
        if warned := [run for run in runs if run.warnings]:
            share = f" ({len(warned)} of {len(runs)} runs)" if len(runs) > 1 else ""
            warnings[label + share] = warned[0].warnings
    return [*notes, *merge_warnings(warnings)]


def _about_marks(sweep: SweepAnalysis) -> list[str]:
    return [ABOUT_WARNED] if any(run.warnings for run in sweep.runs) else []


def _risk_table(
    sweep: SweepAnalysis, verdicts: SettingVerdicts, wanted: Sequence[str], rooted: Sequence[str]
) -> TextTable:
    """A row for each setting and for the constant prediction, and a column for each wanted risk.

    The ``rooted`` risks get a second column, of their roots.
    """
    split, units = verdicts.split, _units(sweep)
    results, rows = {}, []  # each setting's frame has a row for each run
    for label, runs in sweep.settings.items():
        by_run = [run.results(split, wanted, verdicts.selected) for run in runs]
        if found := [*filter(None, by_run)]:
            results[label] = pd.DataFrame(found).rename(columns={"objective": OWN_OBJECTIVE})
            is_out_of_fold = split == "train" and any(run.out_of_fold for run in runs)
            remark = " (out of fold)" if is_out_of_fold else ""
            rows.append([_marked(sweep, label, remark), str(len(found))])
    constants = constant_results(sweep.settings, split)
    rows += [[label, ""] for label in constants]
    is_by_objective = len(sweep.objectives) > 1 or sweep.objectives == [*sweep.settings]
    is_by_objective &= not any(run.method for run in sweep.runs)
    table = TextTable(
        f"Risks on the {split} split{_which_models(sweep, verdicts.selected)}",
        ["trained under" if is_by_objective else "setting", "runs"],
        rows,
        notes=_about_marks(sweep),
        name=f"risks_{split}",
        named_rows=_named_rows(sweep, results),
    )

    keys = [key for key in dict.fromkeys(wanted) if any(key in f for f in results.values())]
    plain, roots = [(key, False) for key in keys], [(key, True) for key in keys if key in rooted]
    # Where the squares are too large to read, their roots come first.
    are_large = any(f[k].mean() >= LARGE for f in results.values() for k in rooted if k in f)
    for key, as_root in roots + plain if are_large else plain + roots:
        values = [np.array(frame.get(key, [np.nan]), float) for frame in results.values()]
        values += [pd.Series(frame.get(key), dtype=float).dropna() for frame in constants.values()]
        means, spreads = np.reshape([mean_and_spread(x, as_root) for x in values], (-1, 2)).T
        table.add_column(
            root_name(key) if as_root else units.name(key),
            mean_cells(means, spreads, is_share=key in ACCURACIES or units.is_rate(key)),
            best=[label in verdicts.best.get(key, ()) for label in results],
        )
    return table


def _named_rows(sweep: SweepAnalysis, labels: Iterable[str]) -> list[int]:
    return [r for r, label in enumerate(labels) if sweep.settings[label][0].is_named]


def _group_tables(sweep: SweepAnalysis) -> list[TextTable]:
    """Each setting's mean loss and accuracy in the worst groups, with approximate intervals."""
    if not (all_groups := sweep.verdicts.ranked_groups()):
        return []
    units, groups = _units(sweep), all_groups[:MAX_GROUPS]
    titles = {MEAN: f"{units.plain_name(MEAN)} loss", "accuracy": "accuracy"}
    if units.binary:
        titles = {MEAN: units.name(MEAN)}
    note = f"In brackets: approximate {_LEVEL} intervals, which allow for {_variation(sweep)}."
    note += about_cut(len(all_groups), MAX_GROUPS, "groups, from the worst,")
    tables = []
    for key, what in titles.items():
        found = [sweep.verdicts.in_group(group, errors=key == "accuracy") for group in groups]
        labels = [x for x in sweep.settings if any(x in values.index for values, _ in found)]
        reasons = dict.fromkeys(
            reason for values, _ in found for reason in values["note"] if reason
        )
        why = f" Where there is no interval: {'; '.join(reasons)}." if reasons else ""
        table = TextTable(
            f"{what.capitalize()} by group on the {sweep.split} split",
            ["setting"],
            [[_marked(sweep, label)] for label in labels],
            notes=[note + why, *_about_marks(sweep)],
            name=f"group_{key}",
            literal=range(1, len(groups) + 1),
            named_rows=_named_rows(sweep, labels),
        )
        for group, (values, best) in zip(groups, found, strict=True):
            numbers = values.reindex(labels)[["value", "lower", "upper"]].to_numpy(float)
            if key == "accuracy":  # the values are error rates
                cells = interval_cells(1 - numbers[:, [0, 2, 1]], _as_share)
            else:
                numbers = units.plain_values(MEAN, numbers)
                write = _as_share if units.binary else number_format(numbers[:, 0], 3)
                cells = interval_cells(numbers, write)
            table.add_column(group, cells, [label in best for label in labels])
        tables.append(table)
    return tables


def _as_share(value: float) -> str:
    return f"{np.clip(value, 0, 1):z.1%}"


def _run_table(runs: Sequence[RunSummary]) -> TextTable:
    keys = varied_keys(runs)
    header = ["run", "status", "objective", *keys]
    rows = [
        [run.name, run.status, run.objective, *(str(run.settings.get(key, "")) for key in keys)]
        for run in runs
    ]
    every = range(len(header))
    title = "Runs, and the settings that differ"
    return TextTable(title, header, rows, left=every, name="runs", literal=every)


# Plots


def plot_sweep(folder: Path, sweep: SweepAnalysis, tradeoff: pd.DataFrame | None) -> list[Picture]:
    """Draw every plot into ``folder``. The most informative comes first."""
    pictures = [] if tradeoff is None else [_tradeoff_plot(folder, sweep, tradeoff)]
    pictures.append(_learning_curves(folder, sweep))
    return pictures if sweep.is_binary else [*pictures, _distributions(folder, sweep)]


def _tradeoff_plot(folder: Path, sweep: SweepAnalysis, tradeoff: pd.DataFrame) -> Picture:
    units, sides = _units(sweep), {"mean": MEAN, "tail": sweep.tail}
    estimates = [
        units.plain_values(risk, tradeoff[[side, f"{side}_lower", f"{side}_upper"]])
        for side, risk in sides.items()
    ]
    points, series = np.stack(estimates, 1), []
    for name, own in tradeoff[tradeoff["curve"] != ""].groupby("curve", sort=False):
        label = f"{name}, by {own['parameter'].iloc[0]}"
        series.append(TradeoffSeries(label, points[own.index], [*map(shortest, own["value"])]))
    for row, setting in tradeoff.loc[tradeoff["curve"] == "", "setting"].items():
        series.append(TradeoffSeries(_marked(sweep, setting), points[[row]]))
    where = f"({loss_label(sweep.loss)}, {sweep.split})"
    x_label, y_label = (f"{units.plain_name(risk)} {where}" for risk in sides.values())
    paths = picture_paths(folder, "tradeoff")
    plot_tradeoff(paths, series[:MAX_SERIES], x_label, y_label)

    note, compared = "Lower left is better.", sweep.verdicts.intervals
    if compared is not None and np.isfinite(tradeoff[["mean_upper", "tail_upper"]]).any(axis=None):
        note += (
            f" Bars are {'certified' if compared.certified else 'approximate'} {_LEVEL} intervals, "
            f"which allow for {_variation(sweep)}. Settings that share their examples may be shown "
            "to differ although their bars overlap."
        )
    if reason := next(filter(None, tradeoff["note"]), ""):
        note += f" Where a bar is missing, {reason}."
    note += about_cut(len(series), MAX_SERIES, "series")
    return Picture("The mean against the tail", note, paths[0])


def mean_curve(runs: Sequence[RunSummary], split: str, key: str) -> Curve:
    """The mean and the standard deviation of one column of the runs' metrics, at each epoch."""
    rows = pd.concat([run.metrics.reindex(columns=["epoch", "split", key]) for run in runs])
    by_epoch = rows[rows["split"] == split].groupby("epoch")[key]
    mean = by_epoch.mean()
    return Curve(mean.index.to_numpy(), mean.to_numpy(), by_epoch.std().fillna(0).to_numpy())


def _learning_curves(folder: Path, sweep: SweepAnalysis) -> Picture:
    settings = list(sweep.settings.items())[:MAX_SERIES]
    shown = [(split, "objective") for split in dict.fromkeys(["train", sweep.split])]
    shown += [(sweep.split, key) for key in (*ACCURACIES, sweep.tail) if key in sweep.evaluated]
    panels = {
        f"{split} {key}": {label: mean_curve(runs, split, key) for label, runs in settings}
        for split, key in shown
    }
    paths = picture_paths(folder, "learning_curves")
    caption = about_sampling(min(filter(None, (run.eval_size for run in sweep.runs)), default=None))
    plot_curves(paths, panels, 2, caption, step="members" if _has_only_blends(sweep) else "epoch")
    note = "Each setting's objective is its own. Shading is one standard deviation over seeds."
    if any(run.out_of_fold for run in sweep.runs):
        note += " For a model that was fitted in folds, train is out of fold."
    note += about_cut(len(sweep.settings), MAX_SERIES, "settings")
    return Picture("Learning curves", note, paths[0])


def _distributions(folder: Path, sweep: SweepAnalysis) -> Picture:
    units, split, samples = _units(sweep), sweep.split, dict[str, LossSample]()
    for label, runs in sweep.settings.items():
        columns = [run.losses(selected=True)[split] for run in runs if split in run.losses()]
        if columns and len(samples) < MAX_SERIES:
            losses = units.plain_losses(np.concatenate([column.losses for column in columns]))
            weights = [
                np.ones(len(c.losses)) if c.examples.weights is None else c.examples.weights
                for c in columns
            ]
            samples[_marked(sweep, label)] = LossSample(losses, np.concatenate(weights))
    paths = picture_paths(folder, "loss_distributions")
    plot_cdfs(paths, samples, units.plain_loss_name)
    note = f"On the {split} split{_which_models(sweep)}, pooled over seeds."
    note += about_cut(len(sweep.settings), MAX_SERIES, "settings")
    return Picture("Loss distributions", note, paths[0])
