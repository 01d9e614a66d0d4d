"""One report on any runs and sweeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from riskrun.api.paths import AnyPath, as_paths, holds_output_dir, unused_path
from riskrun.keys.assessment import Tuning
from riskrun.reports.collect import Run, collect
from riskrun.reports.risk_tables import TextTable
from riskrun.reports.tuning import tune_runs
from riskrun.runs import find_runs, new_output_dir


@dataclass
class Report:
    """``path`` is the folder that holds ``report.html``."""

    runs: list[Run]
    tables: list[TextTable]
    path: Path


@holds_output_dir
def report(
    folders: AnyPath | Sequence[AnyPath],
    *,
    tune: Sequence[str] | None = None,
    output_dir: AnyPath | None = None,
) -> Report:
    """Write ``summary.csv``, ``report.html``, ``tables.md`` and ``tables.tex``.

    A report on one folder goes into it, and replaces an earlier report there. A report on several
    goes into a new folder. ``tune`` names settings to choose on ``val``.
    """
    from riskrun.reports.page import write_report

    paths = as_paths(folders)
    runs = collect(find_runs(paths))
    keys = Tuning(tune=tune).tune  # type: ignore[arg-type]
    tuning = tune_runs(runs, keys) if keys else None
    target = unused_path(output_dir) or (paths[0] if len(paths) == 1 else new_output_dir("report"))
    title = ", ".join(path.resolve().name for path in paths[:4]) + (", …" if paths[4:] else "")
    return Report(runs, write_report(runs, target, title, tuning), target)
