"""One report on any runs and sweeps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from riskrun.errors import InputError
from riskrun.files import AnyPath, as_paths
from riskrun.jobs.output import holds_output_dir, unused_path
from riskrun.keys.assessment import Tuning
from riskrun.reports.collect import Run, collect
from riskrun.reports.tables import TextTable
from riskrun.reports.tuning import tune_runs
from riskrun.risks.catalog import Risks
from riskrun.runs import find_runs, new_output_dir


@dataclass
class Report:
    """``path`` is the folder that holds ``report.html``, and ``answers`` what that page leads with.

    ``tradeoff`` is ``tradeoff.csv``, if the runs have several settings.
    """

    runs: list[Run]
    tables: list[TextTable]
    path: Path
    answers: dict[str, str] = field(default_factory=dict)
    tradeoff: pd.DataFrame | None = None


def _names(risks: Risks) -> list[str] | None:
    if risks is None:
        return None
    listed = risks if isinstance(risks, list | tuple) else [risks]
    if not listed:
        raise InputError("risks is empty. Name at least one, as in 'risks=[mean,cvar_0.1]'.")
    return [str(risk) for risk in listed]


@holds_output_dir
def report(
    folders: AnyPath | Sequence[AnyPath],
    *,
    tune: Sequence[str] | None = None,
    risks: Risks = None,
    output_dir: AnyPath | None = None,
) -> Report:
    """Write ``report.html`` and ``summary.csv``, and the page's tables and plots as files.

    A report on one folder goes into it, and replaces an earlier report there. A report on several
    goes into a new folder. ``tune`` names settings to choose on ``val``, and ``risks`` the
    columns of the main tables.
    """
    from riskrun.reports.page import write_report

    paths = as_paths(folders)
    runs = collect(find_runs(paths))
    keys = Tuning(tune=tune).tune  # type: ignore[arg-type]
    tuning = tune_runs(runs, keys) if keys else None
    target = unused_path(output_dir) or (paths[0] if len(paths) == 1 else new_output_dir("report"))
    title = ", ".join(path.resolve().name for path in paths[:4]) + (", …" if paths[4:] else "")
    found = write_report(runs, target, title, tuning, _names(risks), paths)
    return Report(runs, found.tables, target, found.answers, found.tradeoff)
