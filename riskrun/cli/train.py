"""``riskrun train``."""

from typing import Any

import yaml

from riskrun.cli.arguments import Arguments
from riskrun.cli.closing import show_run
from riskrun.cli.compose import Plan, compose_training
from riskrun.cli.environment import job_environment
from riskrun.cli.launch import runs_here
from riskrun.cli.output import output_folder, resumable
from riskrun.cli.sweep import finish_sweep
from riskrun.config.parts import PARTS, keys_of
from riskrun.config.run import SHORTCUTS, DataCache, RunConfig
from riskrun.config.unused import unused_keys
from riskrun.errors import Diverged, InputError, listing
from riskrun.jobs.run import run_configured
from riskrun.jobs.sweep import check_jobs, name_jobs
from riskrun.progress import log
from riskrun.runs import RunFolder, SweepFolder, check_unused
from riskrun.training.world import World, joined


def drop_unused_keys(configs: list[dict[str, Any]]) -> None:
    """In a sweep, a key that only some kinds of a part take is left out for the other kinds."""
    for group in PARTS:
        specs = [c for c in configs if isinstance(c.get(group), dict)]
        taken = [keys_of(group, config[group]) for config in specs]
        wanted = {key for config, keys in zip(specs, taken, strict=True) for key in keys or ()}
        for config, keys in zip(specs, taken, strict=True):
            for key in wanted - set(keys or ()):
                if keys is not None:
                    config[group].pop(key, None)
                if group == "objective" and key in SHORTCUTS:
                    config[key] = None


def plan_jobs(plan: Plan) -> dict[str, RunConfig]:
    drop_unused_keys(plan.configs)
    return name_jobs([RunConfig(config) for config in plan.configs], plan.swept)


def finish_run(config: RunConfig, folder: RunFolder, resume: bool) -> None:
    try:
        with resumable(folder):
            show_run(run_configured(config, folder.path, resume))
    except Diverged as error:
        raise Diverged(f"{error} The earlier epochs are kept in {folder.path}.") from None


def start_sweep(
    sweep: SweepFolder, jobs: dict[str, RunConfig], launcher: dict[str, Any], cache: DataCache
) -> None:
    data = check_jobs(jobs, cache, runs_here(launcher))

    def write_plan() -> None:
        with sweep.writing():
            check_unused(sweep.path)
            sweep.plan({name: config.plain() for name, config in jobs.items()}, launcher, data)

    World.current().lead(write_plan)


def run(arguments: Arguments) -> int:
    plan = compose_training(arguments)
    jobs = plan_jobs(plan)
    unused = set.intersection(*(unused_keys(job.parts["model"]) for job in jobs.values()))
    if typed := [name for name in arguments.overrides if name in unused]:
        log.warning("This model has no use for: %s.", listing(typed))
    return start(arguments, plan, jobs)


def start(arguments: Arguments, plan: Plan, jobs: dict[str, RunConfig], label: str = "") -> int:
    """Do one job, or sweep over several. ``label`` starts the name of a new output folder."""
    given = plan.configs[0].get("output_dir")
    if arguments.show:
        print(
            yaml.safe_dump_all(
                [c.plain() for c in jobs.values()], sort_keys=False, allow_unicode=True
            )
        )
        return 0
    if any(config.get("output_dir") != given for config in plan.configs):
        raise InputError("output_dir is the whole sweep's folder, so it cannot differ by job.")
    name, first = next(iter(jobs.items()))
    with (
        joined(first.settings.torch_device),
        output_folder(given, label + ("sweep" if plan.multirun else name)) as path,
    ):
        if not plan.multirun:
            with job_environment(plan.launcher, first.plain(), 0):
                finish_run(first, RunFolder(path), resume=False)
            return 0
        sweep, cache = SweepFolder(path), {}  # type: ignore[var-annotated]
        start_sweep(sweep, jobs, plan.launcher, cache)
        return finish_sweep(sweep, cache)
