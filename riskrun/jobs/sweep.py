"""A sweep from start to end: checking its jobs, running them, and reporting on them.

:func:`start_sweep` and :func:`resume_sweep` check all the jobs and record them in ``sweep.json``.
:func:`finish_sweep` then works from that file alone, so it handles a new sweep and an interrupted
one in the same way. Under torchrun, every worker calls these, and only the first one writes files.
"""

import json
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from riskrun.data import Data
from riskrun.data.inputs import digest
from riskrun.errors import Diverged, InputError, RunFailed
from riskrun.evaluation.summaries import read_summaries
from riskrun.jobs.compose import CommandLine, Overrides, quote, require_launcher_plugin
from riskrun.jobs.launch import Launcher
from riskrun.jobs.plan import Config, compose_plan
from riskrun.jobs.run import (
    Job,
    changed_data_error,
    check_data_against_files,
    data_digest,
    digest_matches,
    run_configured,
)
from riskrun.jobs.search import SearchPlan, finish_search, run_trial
from riskrun.options import Hardware
from riskrun.progress import log, silenced
from riskrun.runs.configuration import DataCache, RunConfig, check_unchanged, fixed_settings
from riskrun.runs.folder import check_unused
from riskrun.runs.run import Run
from riskrun.runs.sweep import SweepFolder, find_runs, is_finished
from riskrun.training.caches import SharedFolder
from riskrun.training.devices import World, local_rank, process_group

Jobs = Mapping[str, RunConfig]


def start_sweep(
    sweep: SweepFolder, jobs: Jobs, launcher: Launcher, search: SearchPlan | None = None
) -> bool:
    """Run a new sweep in an unused folder. Returns whether every job finished."""
    cache: DataCache = {}
    searching = [study.jobs[0] for study in search.studies.values()] if search else []
    hashes = check_jobs(jobs, cache, launcher.is_local, searching)

    def record() -> None:
        with sweep.writing():
            check_unused(sweep.path)
            searched = {"search": asdict(search)} if search else {}
            sweep.update(launcher=asdict(launcher), jobs=_plain(jobs), data=hashes, **searched)

    World.current().lead(record)
    return finish_sweep(sweep, cache)


def resume_sweep(sweep: SweepFolder, jobs: Jobs, launcher: Launcher) -> bool:
    """Continue a sweep with these jobs and this launcher. Returns whether every job finished."""
    require_launcher_plugin(launcher.plugin)
    cache: DataCache = {}

    def record() -> None:
        with sweep.writing():
            hashes = _check_resumable(sweep, jobs, cache)
            sweep.update(launcher=asdict(launcher), jobs=_plain(jobs), data=hashes)

    World.current().lead(record)
    return finish_sweep(sweep, cache)


def run_experiment(experiment: str, keys: Mapping[str, object], parent: Path) -> SweepFolder:
    """Finish the sweep of ``configs/experiment/EXPERIMENT.yaml``, or reuse a finished one.

    ``keys`` are those of ``riskrun train -m``: each a value, a ``Path``, text such as
    ``"range(3)"``, or None to leave the key alone. The sweep's folder is made in ``parent``, and
    named by a hash of its settings.
    """
    overrides: Overrides = {"experiment": experiment}
    for name, value in keys.items():
        if value is not None:
            overrides[name] = quote(str(value)) if isinstance(value, Path) else str(value)
    plan = compose_plan(CommandLine(overrides, multirun=True))
    jobs = plan.make_jobs()
    tag = digest(json.dumps([fixed_settings(config) for config in _plain(jobs).values()]))[:6]
    sweep = SweepFolder(parent / f"{experiment}_{tag}")
    if sweep.exists() and not sweep.unfinished():
        log.info("Reusing the runs in %s", sweep.path)
    elif not (resume_sweep if sweep.exists() else start_sweep)(sweep, jobs, plan.launcher):
        raise RunFailed(f"Some runs in {sweep.path} failed.")
    return sweep


def _plain(jobs: Jobs) -> dict[str, Config]:
    return {name: config.plain() for name, config in jobs.items()}


# Checking the jobs before any starts.


def check_jobs(
    jobs: Jobs, cache: DataCache, runs_here: bool, searching: Collection[str] = ()
) -> dict[str, str]:
    """Load each job's data and try its model, so that no job fails later for its configuration.

    Devices are checked only if the jobs run on this machine. Returns the hash of each job's data.
    ``searching`` names the jobs whose settings a search is to choose.
    """
    tried, hasher, hashes = set(), _DataHasher(), {}
    for name, config in _in_order_of_dataset(jobs):
        # Jobs that differ only in these settings share one dry run.
        settings = replace(config.settings, device="cpu", compile=False, seed=0, lr=1)
        try:
            if runs_here:
                config.settings.torch_device(local_rank())
            hashes[name] = hasher.hash(config.load_data(cache))
            if name in searching and "val" not in config.load_data(cache).splits:
                raise InputError("A search chooses on the val split. Set dataset.val_fraction=0.2.")
            if (setup := json.dumps([config.parts, settings.plain()])) not in tried:
                tried.add(setup)
                with silenced():
                    replace(Job.of(config, cache), settings=settings).check()
        except InputError as error:
            raise type(error)(f"{error}\nThis is in job {name}. No job was started.") from error
    return hashes


def _check_resumable(sweep: SweepFolder, jobs: Jobs, cache: DataCache) -> dict[str, str]:
    """Refuse jobs whose data has changed, or that are past their epochs. Returns the data's hashes.

    A job with no recorded hash is compared with what its run has saved, and then gets one.
    """
    hashes, hasher, planned = sweep.data_hashes(), _DataHasher(), sweep.jobs()
    runs = {name: Run(sweep.path / name) for name in jobs}
    unfinished = {name for name in jobs if not is_finished(runs[name], jobs[name].plain())}
    for name, config in _in_order_of_dataset(jobs):
        run = runs[name]
        if name in unfinished or (unfinished and name not in hashes):
            data = config.load_data(cache, run)
            if name not in hashes and "_target_" not in config.parts["dataset"]:
                check_data_against_files(data, run, "sweep")
            found = hasher.hash(data)
            _check_same_data(config, hashes.setdefault(name, found), found)
        if run.has_metrics() and run.has_config():
            saved, epochs = fixed_settings(run.config()), config.settings.epochs
            if epochs not in ("auto", saved["epochs"], planned[name]["epochs"]):
                check_unchanged(saved, saved | {"epochs": epochs}, _last_epoch(run))
    return hashes


def _in_order_of_dataset(jobs: Jobs) -> list[tuple[str, RunConfig]]:
    """The jobs in an order in which the cache loads each dataset once."""
    return sorted(jobs.items(), key=lambda job: repr(job[1].parts["dataset"]))


class _DataHasher:
    """Hashes data, but not again for consecutive jobs that share theirs."""

    _data: Data | None = None

    def hash(self, data: Data) -> str:
        if data is not self._data:
            self._data, self._hash = data, data_digest(data)
        return self._hash


def _check_same_data(config: RunConfig, recorded: str | None, found: str) -> None:
    """Refuse a job whose data has changed.

    A custom dataset may be random, so it only gets a warning.
    """
    if not digest_matches(recorded, found):
        if "_target_" not in config.parts["dataset"]:
            raise changed_data_error("sweep")
        log.warning("dataset._target_ gave different data than when the sweep was planned.")


def _last_epoch(run: Run) -> int:
    with suppress(InputError, ValueError):
        return int(run.metrics()["epoch"].max())
    return 0


# Running the jobs.


@contextmanager
def advising_resume(folder: Run | SweepFolder) -> Iterator[None]:
    """If the work in this folder is interrupted, say how to continue it."""
    try:
        yield
    except KeyboardInterrupt:
        advice = f"Continue with: riskrun resume '{folder.path}'" if folder.exists() else ""
        raise KeyboardInterrupt(advice) from None


def finish_sweep(sweep: SweepFolder, cache: DataCache) -> bool:
    """Run the search and the unfinished jobs, then report. Returns whether every job finished."""
    from riskrun.reports.sweep import show_sweep_report, write_sweep_report  # loads matplotlib

    world = World.current()
    with ExitStack() as stack, advising_resume(sweep):
        world.lead(lambda: stack.enter_context(sweep.writing()))
        skipped = finish_search(sweep, lambda trials, titles: _run_jobs(trials, titles, cache))
        names = [name for name in world.lead(sweep.unfinished) if name not in skipped]
        log.info("%d job(s) to run in %s", len(names), sweep.path)
        titles = {name: f"Job {k} of {len(names)}: {name}" for k, name in enumerate(names, 1)}
        _run_jobs(sweep, titles, cache)
        if not world.leads:
            return True
        sweep.drop_shared()
        runs, unfinished = read_summaries(find_runs([sweep.path])), sweep.unfinished()
        result = write_sweep_report(runs, [sweep.path], sweep.path)
    show_sweep_report(result)
    for run in result.runs:
        if run.name in skipped:
            log.error("%s was not run. %s", run.name, skipped[run.name])
        elif run.name in unfinished:
            status = "was not extended" if run.status == "done" else run.status
            log.error("%s %s. %s", run.name, status, run.error)
    if unfinished:
        log.error("%d of %d jobs did not finish.", len(unfinished), len(result.runs))
    return not unfinished


def _run_jobs(sweep: SweepFolder, titles: Mapping[str, str], cache: DataCache) -> None:
    """Run jobs through the sweep's launcher. ``titles`` has a line to announce each, by name."""
    world = World.current()
    launcher = world.lead(lambda: Launcher.of(sweep))
    if launcher.name == "basic":
        for name, title in titles.items():
            log.info("\n%s", title)
            run_job(sweep, name, cache)
    elif world.size > 1:
        raise InputError("torchrun runs a sweep's jobs in turn. Set hydra/launcher=basic.")
    elif titles:
        cache.clear()  # the jobs load their own data, so free this copy
        launcher.launch(sweep, list(titles), run_job)


def run_job(sweep: SweepFolder, name: str, cache: DataCache | None = None) -> None:
    """Run one job to its end, resuming if possible. A failure is recorded, not raised."""
    configs, launcher = World.current().lead(lambda: (sweep.jobs(), Launcher.of(sweep)))
    with (
        launcher.job_environment(configs[name], list(configs).index(name)),
        process_group(Hardware.pick(configs[name]).torch_device) as world,
    ):
        try:
            _train(sweep, configs, name, {} if cache is None else cache)
        except Exception as error:
            if world.size > 1 and not isinstance(error, InputError | Diverged):
                raise  # the workers may no longer be at the same point
            is_explained = isinstance(error, InputError | RunFailed | OSError)
            log.error("%s", error if is_explained else traceback.format_exc())
            if world.leads:
                kind = "" if is_explained else f"{type(error).__name__}: "
                sweep.record_failure(name, f"{kind}{error}")


def _train(sweep: SweepFolder, configs: Mapping[str, Config], name: str, cache: DataCache) -> None:
    world, run = World.current(), Run(sweep.path / name)
    if world.lead(lambda: is_finished(run, configs[name])):
        return
    config = RunConfig(configs[name])
    data_hash = data_digest(config.load_data(cache, run))
    _check_same_data(config, world.lead(sweep.data_hashes).get(name), data_hash)
    if trial := world.lead(lambda: sweep.record().get("trials", {}).get(name)):
        run_trial(config, run, trial["limits"], cache)
        return
    shared = _shared_folder(sweep, configs, name, data_hash)
    for warning in run_configured(config, run.path, True, cache, shared).warnings:
        log.warning("%s.", warning.split(". ")[0].rstrip("."))  # the report has the advice


def _shared_folder(
    sweep: SweepFolder, configs: Mapping[str, Config], name: str, data_hash: str
) -> SharedFolder | None:
    """Where a job shares work with the jobs that differ only in their objective, if any do."""
    settings = {job: {**config, "objective": None} for job, config in configs.items()}
    if list(settings.values()).count(settings[name]) == 1:
        return None
    return sweep.shared(digest(json.dumps(settings[name], sort_keys=True), data_hash))
