"""Write summary.csv and report.html for runs and sweeps.

usage: riskrun report DIR ... [key=value ...]

Write report.html, summary.csv, and each table and plot for a paper. A report on one folder goes
into it.

examples:
  riskrun report sweep 'tune=[lr]'
  riskrun report sweep 'risks=[accuracy,mean,cvar_0.1]'
  riskrun report run_a run_b output_dir=comparison
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from riskrun.commands import Command, Invocation
from riskrun.errors import InputError
from riskrun.evaluation.keys import TuneKeys
from riskrun.files import AnyPath, as_paths
from riskrun.jobs.output import optional_path, output_folder, writes_whole_folder
from riskrun.options import Output, RiskList
from riskrun.progress import log

if TYPE_CHECKING:
    from riskrun.reports.sweep import SweepReport
    from riskrun.risks.catalog import Risks


@writes_whole_folder
def report(
    folders: AnyPath | Sequence[AnyPath],
    *,
    tune: Sequence[str] | None = None,
    risks: Risks = None,
    output_dir: AnyPath | None = None,
) -> SweepReport:
    """Write ``report.html`` and ``summary.csv``, and the page's tables and plots as files.

    A report on one folder goes into it, and replaces an earlier report there. A report on several
    goes into a new folder. ``tune`` names settings to choose on ``val``, and ``risks`` the
    columns of the main tables.
    """
    from riskrun.evaluation.summaries import read_summaries
    from riskrun.reports.sweep import write_sweep_report
    from riskrun.runs.sweep import find_runs

    paths, tune, names = as_paths(folders), TuneKeys.build({"tune": tune}).tune, _names(risks)
    if output_dir is None and len(paths) != 1:
        with output_folder(None, "report", make=False) as path:
            return report(paths, tune=tune, risks=risks, output_dir=path)
    runs = read_summaries(find_runs(paths))
    if output_dir is None and not (paths[0] / "run.json").exists():
        _refuse_to_replace_own_files(paths[0])
    return write_sweep_report(runs, paths, optional_path(output_dir) or paths[0], tune, names)


def _refuse_to_replace_own_files(folder: Path) -> None:
    """A folder of runs may be the user's project, with a ``report.tex`` that is their own."""
    names = ("report.html", "summary.csv", "report.tex", "tables.tex", "tables.md")
    taken = [name for name in names if (folder / name).exists()]
    if taken and not {"report.html", "summary.csv"} <= {*taken}:  # an earlier report has both
        raise InputError(f"A report would replace {folder / taken[0]}. Set output_dir.")


def _names(risks: Risks) -> list[str] | None:
    if risks is None:
        return None
    listed = risks if isinstance(risks, list | tuple) else [risks]
    if not listed:
        raise InputError("risks is empty. Name at least one, as in 'risks=[mean,cvar_0.1]'.")
    return [str(risk) for risk in listed]


def main(call: Invocation) -> None:
    from riskrun.reports.sweep import show_sweep_report

    if not call.folders:
        raise InputError("riskrun report takes one or more folders of runs or sweeps.")
    result = report(call.folders, **call.keys)
    show_sweep_report(result)
    for run in result.runs:
        if run.status not in ("done", "unreadable"):  # reading has warned of the unreadable ones
            log.warning("%s: %s. %s", run.name, run.status, run.error)


COMMAND = Command(__doc__, main, {"keys": [TuneKeys, RiskList, Output]}, takes_folders=True)
