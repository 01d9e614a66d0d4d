"""The report: one self-contained page, and its tables and plots as files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from riskrun import files
from riskrun.reports.collect import Run
from riskrun.reports.pictures import Picture, picture_paths
from riskrun.reports.pooling import pool_folds, pooled_table
from riskrun.reports.rendering import write_page
from riskrun.reports.risk_tables import TABLE_NAMES, risk_tables, run_table, summary
from riskrun.reports.study import Study
from riskrun.reports.tables import WARNED, TextTable
from riskrun.reports.tradeoff import in_words, tradeoff_table
from riskrun.reports.tuning import Tuned, search_notes
from riskrun.reports.winners import one_seed_each
from riskrun.reports.wording import loss_label

_PLOTS = ("tradeoff", "learning_curves", "loss_distributions")
_DATA_KEYS = ("dataset.path", "dataset.test_path", "dataset.root", "dataset.metadata")


@dataclass
class Findings:
    """``answers`` has a sentence or two by topic, and ``tradeoff`` is ``tradeoff.csv``."""

    folder: Path
    study: Study | None = None
    tables: list[TextTable] = field(default_factory=list)
    answers: dict[str, str] = field(default_factory=dict)
    tradeoff: pd.DataFrame | None = None

    @classmethod
    def of(
        cls, folder: Path, runs: Sequence[Run], notes: Sequence[str], risks: Sequence[str] | None
    ) -> "Findings":
        if all(run.status != "done" for run in runs):
            return cls(folder)
        study = Study(runs, risks)
        found = cls(folder, study, risk_tables(study, notes), study.answers())
        if len(study.settings) > 1 and not study.units.binary:
            found.tradeoff = tradeoff_table(study)
            found.answers |= in_words(study, found.tradeoff)
        return found


def _figures(found: Findings) -> list[Picture]:
    from riskrun.reports.sweep_figures import plot_study

    if found.study is None:
        return []
    return plot_study(found.folder / "plots", found.study, found.tradeoff)


def _remove_earlier(folder: Path) -> None:
    """What an earlier report wrote, and this one may not."""
    tables = [folder / "tables" / f"{name}.tex" for name in TABLE_NAMES]
    plots = [path for stem in _PLOTS for path in picture_paths(folder / "plots", stem)]
    for path in [folder / "tradeoff.csv", folder / "pooled.csv", *tables, *plots]:
        path.unlink(missing_ok=True)


def _write_tables(folder: Path, tables: Sequence[TextTable]) -> None:
    files.write_text(folder / "tables.md", "\n".join(table.markdown() for table in tables))
    typeset = {table.name: table.latex() for table in tables}
    files.write_text(folder / "tables.tex", "\n".join(typeset.values()))
    for name, text in typeset.items():
        files.write_text(folder / "tables" / f"{name}.tex", text)


def _scope(runs: Sequence[Run], study: Study | None) -> str:
    done = sum(run.status == "done" for run in runs)
    text = f"{done} of {len(runs)} runs are done."
    if study is None:
        return text
    units = study.units
    risks = f"Risks are of the {loss_label(units.loss)}, on the {study.held} split."
    marks = f" {WARNED} marks a warning, which stands under the table." if study.warnings() else ""
    return f"{text} {risks} {units.glossary(study.risks)}{marks}"


def write_report(
    runs: Sequence[Run],
    folder: Path,
    title: str,
    tuning: Tuned | None = None,
    risks: Sequence[str] | None = None,
    inputs: Iterable[Path] = (),
) -> Findings:
    """``risks`` are the first table's, and ``inputs`` the folders that the runs came from."""
    shown, choices = (runs, []) if tuning is None else (tuning.runs, tuning.notes)
    pooled, about_folds = pool_folds(shown)
    found, overview, rows = (
        Findings.of(folder, pooled, [*about_folds, *choices, *search_notes(runs)], risks),
        run_table(runs),
        summary(runs),
    )
    if tuning is not None:
        rows.insert(2, "chosen", rows["run"].isin([run.name for run in shown]))
    _remove_earlier(folder)
    files.write_frame(folder / "summary.csv", rows)
    if (of_folds := pooled_table(pooled)) is not None:
        files.write_frame(folder / "pooled.csv", of_folds)
    if found.tradeoff is not None:
        files.write_frame(folder / "tradeoff.csv", found.tradeoff)
    _write_tables(folder, [*found.tables, overview])
    data = [path for key in _DATA_KEYS for run in runs if (path := run.settings.get(key))]
    write_page(
        folder,
        "report.html",
        [*inputs, *data],
        title=title,
        scope=_scope(runs, found.study),
        answers=found.answers,
        unfinished=[run for run in runs if run.status != "done"],
        over_seeds=found.study is not None and not one_seed_each(found.study.settings),
        tables=found.tables,
        overview=overview,
        figures=_figures(found),
    )
    return found
