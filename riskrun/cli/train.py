"""``riskrun train``."""

from typing import Any

import yaml

from riskrun.cli.arguments import Arguments
from riskrun.cli.closing import show_run
from riskrun.cli.compose import Plan, compose_training
from riskrun.cli.environment import job_environment
from riskrun.cli.launch import runs_here
from riskrun.cli.output import resumable
from riskrun.cli.overrides import check_job_count
from riskrun.cli.sweep import finish_sweep
from riskrun.errors import Diverged, InputError, listing
from riskrun.jobs.output import output_folder
from riskrun.jobs.run import run_configured
from riskrun.jobs.search.space import Space, with_values
from riskrun.jobs.search.studies import Search, check_searchable, plan_search, require_val
from riskrun.jobs.sweep import check_jobs, name_jobs
from riskrun.keys.data import FoldKeys
from riskrun.keys.search import SearchKeys
from riskrun.progress import log
from riskrun.runs import RunFolder, SweepFolder, check_unused
from riskrun.runs.configuration import SHORTCUTS, DataCache, RunConfig, merged, unused_keys
from riskrun.runs.parts import PARTS, keys_of
from riskrun.runs.targets import has_folds
from riskrun.training.devices import World, joined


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


def _each_fold(config: RunConfig) -> list[RunConfig]:
    dataset = config.parts["dataset"]
    if not has_folds(dataset) or dataset.get("fold") is not None:
        return [config]
    folds = range(FoldKeys.pick(dataset).folds or 0)
    check_job_count(len(folds))
    return [RunConfig(merged(config.plain(), {"dataset": {"fold": fold}})) for fold in folds]


def plan_jobs(plan: Plan) -> dict[str, RunConfig]:
    """``dataset.folds`` makes a sweep of any plan, with a job for each fold."""
    drop_unused_keys(plan.configs)
    configs = [job for config in plan.configs for job in _each_fold(RunConfig(config))]
    check_job_count(len(configs))
    if len(configs) > len(plan.configs):
        plan.swept, plan.multirun = [*plan.swept, "dataset.fold"], True
    return name_jobs(configs, plan.swept)


def finish_run(config: RunConfig, folder: RunFolder, resume: bool) -> None:
    try:
        with resumable(folder):
            show_run(run_configured(config, folder.path, resume))
    except Diverged as error:
        raise Diverged(f"{error} The earlier epochs are kept in {folder.path}.") from None


def start_sweep(
    sweep: SweepFolder,
    jobs: dict[str, RunConfig],
    launcher: dict[str, Any],
    cache: DataCache,
    search: Search | None,
) -> None:
    data = check_jobs(jobs, cache, runs_here(launcher))
    if search is not None:
        require_val(search, jobs, cache)
    more = {} if search is None else {"search": search.plain()}

    def write_plan() -> None:
        with sweep.writing():
            check_unused(sweep.path)
            configs = {name: config.plain() for name, config in jobs.items()}
            sweep.plan(configs, launcher, data, **more)

    World.current().lead(write_plan)


def run(arguments: Arguments) -> int:
    plan = compose_training(arguments)
    check_searchable(plan.space, plan.configs)
    jobs = plan_jobs(plan)
    unused = set.intersection(*(unused_keys(job.parts["model"]) for job in jobs.values()))
    if typed := [name for name in arguments.overrides if name in unused]:
        log.warning("This model has no use for: %s.", listing(typed))
    has_test_share = not all(has_folds(job.parts["dataset"]) for job in jobs.values())
    if "dataset.test_fraction" in arguments.overrides and not has_test_share:
        log.warning("dataset.test_fraction has no effect, since each fold is a test split in turn.")
    if not plan.space:
        if typed := [name for name in SearchKeys.keys() if name in arguments.overrides]:
            raise InputError(
                f"{typed[0]} has no effect without a range to search, such as "
                "'lr=tag(log,interval(1e-4,1))'."
            )
        return start(arguments, plan, jobs)
    search, jobs = plan_search(plan.search, plan.space, jobs, plan.swept)
    check_job_count(search.trials * len(search.studies))
    return start(arguments, plan, jobs, search=search)


def _show(jobs: dict[str, RunConfig], space: Space, search: Search | None) -> None:
    configs = {name: config.plain() for name, config in jobs.items()}
    for study in search.studies.values() if search else ():
        ranges = {key: f"searched from {space[key]}" for key in study.keys}
        configs |= {job: with_values(configs[job], ranges) for job in study.jobs}
    print(yaml.safe_dump_all(configs.values(), sort_keys=False, allow_unicode=True))


def start(
    arguments: Arguments,
    plan: Plan,
    jobs: dict[str, RunConfig],
    label: str = "",
    search: Search | None = None,
) -> int:
    """Do one job, or sweep over several. ``label`` starts the name of a new output folder."""
    given = plan.configs[0].get("output_dir")
    if plan.space and search is None:
        raise InputError("Only riskrun train searches an interval(…). List the values.")
    if arguments.show:
        _show(jobs, plan.space, search)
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
        start_sweep(sweep, jobs, plan.launcher, cache, search)
        return finish_sweep(sweep, cache)
