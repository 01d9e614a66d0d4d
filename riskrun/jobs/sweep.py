"""A sweep's jobs: naming them, checking them, and bringing each to its end."""

import json
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from riskrun.config.changes import check_unchanged, differing, fixed_settings, flatten, merged
from riskrun.config.run import DataCache, RunConfig
from riskrun.errors import Diverged, InputError, RunFailed
from riskrun.jobs.run import Job, run_configured
from riskrun.progress import log
from riskrun.runs import RunFolder, SweepFolder
from riskrun.runs.sweep import unique_names
from riskrun.training.world import World, local_rank


@contextmanager
def _quiet() -> Iterator[None]:
    disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = disabled


def check_jobs(jobs: Mapping[str, RunConfig], cache: DataCache, runs_here: bool) -> None:
    """Load each job's data and try its model, so that no job fails later for its configuration."""
    checked = set()
    for name, config in sorted(jobs.items(), key=lambda job: repr(job[1].parts["dataset"])):
        settings = replace(config.settings, device="cpu", compile=False, seed=0, lr=1)
        try:
            if runs_here:
                config.settings.torch_device(local_rank())
            if (key := json.dumps([config.parts, settings.plain()])) not in checked:
                checked.add(key)
                config.load_data(cache)
                with _quiet():  # the job itself will say what there is to say
                    job = replace(Job.of(config, cache), settings=settings)
                    job.start_from_init()
                    job.prepare()
        except InputError as error:
            raise type(error)(f"{error}\nThis is in job {name}. No job was started.") from error


def name_jobs(configs: Sequence[RunConfig], swept: Sequence[str]) -> dict[str, RunConfig]:
    """Drop duplicates, and name each job by its objective and the ``swept`` keys that it has."""
    distinct = list({json.dumps(c.plain(), sort_keys=True): c for c in configs}.values())
    flat = [flatten(config.plain()) for config in distinct]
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
            return config["epochs"] == "auto" or run.record()["epochs"] >= config["epochs"]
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


def run_sweep_job(sweep: SweepFolder, name: str, cache: DataCache | None = None) -> None:
    """Bring one job to its end, from wherever it stands. A failure is recorded, not raised."""
    world, run = World.current(), RunFolder(sweep.path / name)
    config = world.lead(lambda: sweep.jobs()[name])
    try:
        if not world.lead(lambda: is_finished(run, config)):
            for warning in run_configured(RunConfig(config), run.path, True, cache).warnings:
                log.warning("%s", warning)
    except Exception as error:
        explained = isinstance(error, InputError | RunFailed | OSError)
        if world.size > 1 and not isinstance(error, InputError | Diverged):
            raise  # the workers may no longer be at the same point
        log.error("%s", error if explained else traceback.format_exc())
        if world.leads:
            record_failure(
                run, config, str(error) if explained else f"{type(error).__name__}: {error}"
            )
