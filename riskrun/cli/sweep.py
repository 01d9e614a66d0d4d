"""Taking a planned sweep to its end, and saying how it went. Several commands do this."""

from contextlib import ExitStack

from riskrun import console
from riskrun.cli.jobs import run_jobs
from riskrun.cli.output import resumable
from riskrun.cli.report import show_report
from riskrun.cli.search import finish_search
from riskrun.commands.report import report
from riskrun.jobs.sweep import unfinished
from riskrun.progress import log
from riskrun.runs import SweepFolder
from riskrun.runs.configuration import DataCache
from riskrun.training.devices import World


def finish_sweep(sweep: SweepFolder, cache: DataCache | None = None) -> int:
    """Run whatever is not done, then write the report. Returns the exit code."""
    world, cache = World.current(), {} if cache is None else cache
    with ExitStack() as stack, resumable(sweep):
        world.lead(lambda: stack.enter_context(sweep.writing()))
        lost = finish_search(sweep, cache)
        names = [name for name in world.lead(lambda: unfinished(sweep)) if name not in lost]
        console.say(f"{len(names)} job(s) to run in {sweep.path}")
        titles = {name: f"Job {k} of {len(names)}: {name}" for k, name in enumerate(names, 1)}
        run_jobs(sweep, titles, cache)
        if not world.leads:
            return 0
        sweep.drop_shared()
        result, failed = report(sweep.path), unfinished(sweep)
    show_report(result)
    for run in (run for run in result.runs if run.name in failed):
        status = "was not extended" if run.status == "done" else run.status
        status, cause = ("was not run", lost[run.name]) if run.name in lost else (status, run.error)
        log.error("%s %s. %s", run.name, status, cause)
    if failed:
        log.error("%d of %d jobs did not finish.", len(failed), len(result.runs))
    return int(bool(failed))
