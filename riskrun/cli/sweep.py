"""Taking a planned sweep to its end, and saying how it went. Several commands do this."""

from contextlib import ExitStack

from riskrun.api.reporting import report
from riskrun.cli import console
from riskrun.cli.launch import launch, run_in_environment
from riskrun.cli.output import resumable
from riskrun.cli.report import show_report
from riskrun.config.run import DataCache
from riskrun.errors import InputError
from riskrun.jobs.sweep import unfinished
from riskrun.progress import log
from riskrun.runs import SweepFolder
from riskrun.training.world import World


def finish_sweep(sweep: SweepFolder, cache: DataCache | None = None) -> int:
    """Run whatever is not done, then write the report. Returns the exit code."""
    world, cache = World.current(), {} if cache is None else cache
    with ExitStack() as stack, resumable(sweep):
        world.lead(lambda: stack.enter_context(sweep.writing()))
        names, launcher = world.lead(lambda: (unfinished(sweep), sweep.record()["launcher"]))
        console.say(f"{len(names)} job(s) to run in {sweep.path}")
        if launcher["name"] == "basic":
            for number, name in enumerate(names, start=1):
                console.say(f"\nJob {number} of {len(names)}: {name}")
                run_in_environment(sweep, name, cache)
        elif world.size > 1:
            raise InputError("torchrun runs a sweep's jobs in turn. Set hydra/launcher=basic.")
        elif names:
            cache.clear()
            launch(sweep, names, launcher)
        if not world.leads:
            return 0
        result, failed = report(sweep.path), unfinished(sweep)
    show_report(result)
    for run in (run for run in result.runs if run.name in failed):
        status = "was not extended" if run.status == "done" else run.status
        log.error("%s %s. %s", run.name, status, run.error)
    if failed:
        log.error("%d of %d jobs did not finish.", len(failed), len(result.runs))
    return int(bool(failed))
