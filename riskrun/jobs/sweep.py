"""A sweep's jobs: naming them, checking them, and bringing each to its end."""

import json
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from riskrun.data import Data
from riskrun.data.split import digest
from riskrun.errors import Diverged, InputError, RunFailed
from riskrun.jobs.run import (
    Job,
    agrees,
    changed_data,
    check_against_folder,
    run_configured,
    whole_digest,
)
from riskrun.jobs.trial import run_trial
from riskrun.progress import log, silenced
from riskrun.runs import RunFolder, SweepFolder
from riskrun.runs.configuration import (
    DataCache,
    RunConfig,
    check_unchanged,
    differing,
    fixed_settings,
    merged,
    used_settings,
)
from riskrun.runs.sweep import unique_names
from riskrun.training.caches import SharedFolder
from riskrun.training.devices import World, local_rank


def _by_dataset(jobs: Mapping[str, RunConfig]) -> list[tuple[str, RunConfig]]:
    """The jobs in an order in which each dataset is loaded once."""
    return sorted(jobs.items(), key=lambda job: repr(job[1].parts["dataset"]))


class _Hashes:
    """Hashes data, but not again for consecutive jobs that share theirs."""

    _data: Data | None = None

    def of(self, data: Data) -> str:
        if data is not self._data:
            self._data, self._hash = data, whole_digest(data)
        return self._hash


def check_jobs(jobs: Mapping[str, RunConfig], cache: DataCache, runs_here: bool) -> dict[str, str]:
    """Load each job's data and try its model, so that no job fails later for its configuration.

    Returns the hash of each job's data.
    """
    checked, hashes, found = set(), _Hashes(), {}
    for name, config in _by_dataset(jobs):
        settings = replace(config.settings, device="cpu", compile=False, seed=0, lr=1)
        try:
            if runs_here:
                config.settings.torch_device(local_rank())
            found[name] = hashes.of(config.load_data(cache))
            if (key := json.dumps([config.parts, settings.plain()])) not in checked:
                checked.add(key)
                with silenced():
                    job = replace(Job.of(config, cache), settings=settings)
                    job.start_from_init()
                    job.prepare(trial=True)
        except InputError as error:
            raise type(error)(f"{error}\nThis is in job {name}. No job was started.") from error
    return found


def _check_planned(config: RunConfig, planned: str | None, found: str) -> None:
    if not agrees(planned, found):
        if "_target_" not in config.parts["dataset"]:
            raise changed_data("sweep")
        log.warning("dataset._target_ gave other data than when the sweep was planned.")


def check_continuation(
    sweep: SweepFolder, jobs: Mapping[str, RunConfig], cache: DataCache
) -> dict[str, str]:
    """Refuse to continue a sweep with these jobs, unless they can. Returns their data's hashes."""
    planned, hashes = sweep.data(), _Hashes()
    runs = {name: RunFolder(sweep.path / name) for name in jobs}
    open_jobs = {name for name in jobs if not is_finished(runs[name], jobs[name].plain())}
    for name, config in _by_dataset(jobs) if open_jobs else ():
        if name in open_jobs or name not in planned:
            data = config.load_data(cache, runs[name])
            if name not in planned and "_target_" not in config.parts["dataset"]:
                check_against_folder(data, runs[name], "sweep")
            _check_planned(config, planned.setdefault(name, hashes.of(data)), hashes.of(data))
        if runs[name].has_metrics() and runs[name].has_config():
            old, epochs = fixed_settings(runs[name].config()), config.settings.epochs
            if epochs not in ("auto", old["epochs"]):
                check_unchanged(old, old | {"epochs": epochs}, _reached(runs[name]))
    return planned


def _reached(run: RunFolder) -> int:
    with suppress(InputError, ValueError):
        return int(run.metrics()["epoch"].max())
    return 0


def name_jobs(configs: Sequence[RunConfig], swept: Sequence[str]) -> dict[str, RunConfig]:
    """Drop duplicates, and name each job by its objective and the ``swept`` keys that it has."""
    distinct = list({json.dumps(c.plain(), sort_keys=True): c for c in configs}.values())
    flat = [used_settings(config.plain()) for config in distinct]
    keys = [key for key in differing(flat) if key in swept] or differing(flat)

    def shown(key: str, value: Any) -> str:
        if isinstance(value, str) and Path(value).is_absolute():
            value = Path(value).name
        elif isinstance(value, float):
            value = f"{value:.10g}"
        return f"{key}={value}".replace(" ", "")

    labels = [
        ",".join([config.objective.name, *(shown(key, own[key]) for key in keys if key in own)])
        for config, own in zip(distinct, flat, strict=True)
    ]
    return dict(zip(unique_names(labels), distinct, strict=True))


def changed(saved: Mapping[str, Any], changes: Mapping[str, Any]) -> RunConfig:
    """A saved configuration with a user's changes, if a run can continue under them."""
    config = RunConfig(merged(saved, changes))
    check_unchanged(fixed_settings(saved), fixed_settings(config.plain()))
    return config


def is_finished(run: RunFolder, config: Mapping[str, Any]) -> bool:
    """Whether the run is done, and has had at least the epochs that ``config`` asks for."""
    with suppress(InputError):
        if run.status() == "done":
            run.metrics()  # if they are damaged, resuming writes them again
            has_no_count = config["epochs"] == "auto" or config["optimizer"] == "exact"
            return has_no_count or run.record()["epochs"] >= config["epochs"]
    return False


def unfinished(sweep: SweepFolder) -> list[str]:
    jobs = sweep.jobs().items()
    return [name for name, job in jobs if not is_finished(RunFolder(sweep.path / name), job)]


def record_failure(run: RunFolder, config: Mapping[str, Any], message: str) -> None:
    """Note a failure that the run could not note itself. A folder in use is left alone."""
    with suppress(InputError, OSError), run.writing():
        if not run.exists():
            run.begin(dict(config))
        if run.record()["status"] != "done":
            run.end("failed", message)


def _shared(
    sweep: SweepFolder, jobs: Mapping[str, Mapping[str, Any]], name: str, data: str
) -> SharedFolder | None:
    """The folder that a job shares with those that differ only in their objective, if any do."""
    settings = {job: {**config, "objective": None} for job, config in jobs.items()}
    if list(settings.values()).count(settings[name]) == 1:
        return None
    return sweep.shared(digest(json.dumps(settings[name], sort_keys=True), data))


def run_sweep_job(sweep: SweepFolder, name: str, cache: DataCache | None = None) -> None:
    """Bring one job to its end, from wherever it stands. A failure is recorded, not raised."""
    world, run = World.current(), RunFolder(sweep.path / name)
    jobs = world.lead(sweep.jobs)
    config = jobs[name]
    try:
        if not world.lead(lambda: is_finished(run, config)):
            configured, cache = RunConfig(config), {} if cache is None else cache
            found = whole_digest(configured.load_data(cache, run))
            _check_planned(configured, world.lead(sweep.data).get(name), found)
            if trial := world.lead(lambda: sweep.record().get("trials", {}).get(name)):
                run_trial(configured, run, trial["limits"], cache)
                return
            shared = _shared(sweep, jobs, name, found)
            for warning in run_configured(configured, run.path, True, cache, shared).warnings:
                log.warning("%s.", warning.split(". ")[0].rstrip("."))  # the report has the advice
    except Exception as error:
        explained = isinstance(error, InputError | RunFailed | OSError)
        if world.size > 1 and not isinstance(error, InputError | Diverged):
            raise  # the workers may no longer be at the same point
        log.error("%s", error if explained else traceback.format_exc())
        if world.leads:
            record_failure(
                run, config, str(error) if explained else f"{type(error).__name__}: {error}"
            )
