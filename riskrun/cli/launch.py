"""Handing a sweep's jobs to one of Hydra's launchers.

A job is only a number here. Its process reads its configuration from the sweep's folder and
continues from whatever checkpoint it finds, so a requeued job resumes. How each job ended is read
back from disk, since launchers do not report that reliably.
"""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import hydra
import torch
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig

from riskrun.cli.arguments import escaped
from riskrun.cli.environment import job_environment, variables
from riskrun.data.randomness import derive
from riskrun.errors import require_extra
from riskrun.jobs.sweep import record_failure, run_sweep_job
from riskrun.options import Hardware
from riskrun.progress import Progress, log, logging_to_console
from riskrun.runs import RunFolder, SweepFolder
from riskrun.runs.configuration import DataCache
from riskrun.training.devices import World, joined

_PLUGINS = {"JoblibLauncher": "joblib", "LocalLauncher": "submitit_local"}
_PLUGINS |= {"SlurmLauncher": "submitit_slurm"}
#: How often Slurm may requeue a job that runs out of time, unless the user sets a number.
REQUEUES = 100
#: The seconds that interrupted jobs get to save a checkpoint.
PATIENCE = 60


def _plugin(launcher: dict[str, Any]) -> str:
    """The plugin behind a launcher, which a user's YAML file may have given another name."""
    return _PLUGINS.get(launcher["options"]["_target_"].rpartition(".")[2], launcher["name"])


def runs_here(launcher: dict[str, Any]) -> bool:
    return _plugin(launcher) in ("basic", "joblib", "submitit_local")


def threads_per_job(launcher: dict[str, Any], jobs: int, cores: int) -> int | None:
    """A job's share of this machine, or None if it runs elsewhere.

    ``jobs`` counts the whole sweep: the thread count can change rounding, so it must be the same
    when only some jobs are resumed.
    """
    if not runs_here(launcher):
        return None
    slots = launcher["options"].get("n_jobs") or jobs  # submitit's local mode starts all at once
    slots = max(1, cores + 1 + slots) if slots < 0 else slots
    return max(1, cores // min(slots, jobs))


def _tasks(launcher: dict[str, Any]) -> int:
    """The processes that submitit starts for each job."""
    options = launcher["options"] if _plugin(launcher).startswith("submitit") else {}
    nodes = (options.get("nodes") or 1) if _plugin(launcher) == "submitit_slurm" else 1
    return nodes * (options.get("tasks_per_node") or 1)


def _worker_variables() -> dict[str, str | None]:
    """What torchrun would set, for a job of several submitit tasks."""
    from submitit import JobEnvironment

    job = JobEnvironment()
    return {
        "RANK": str(job.global_rank),
        "LOCAL_RANK": str(job.local_rank),
        "WORLD_SIZE": str(job.num_tasks),
        "MASTER_ADDR": job.hostnames[0] if job.num_nodes > 1 else "127.0.0.1",
        "MASTER_PORT": str(20_000 + derive(job.job_id) % 10_000),
    }


def run_in_environment(sweep: SweepFolder, name: str, cache: DataCache | None = None) -> None:
    """One job, under the sweep's ``hydra.job.env_set``, with any other workers that it has."""
    jobs, launcher = World.current().lead(lambda: (sweep.jobs(), sweep.record()["launcher"]))
    with (
        job_environment(launcher, jobs[name], list(jobs).index(name)),
        joined(Hardware.pick(jobs[name]).torch_device),
    ):
        run_sweep_job(sweep, name, cache)


@dataclass
class _Task:
    """What a launcher's process does. ``inherited`` has variables that the launcher overwrites."""

    path: Path
    names: list[str]
    threads: int | None
    inherited: dict[str, str | None]
    has_workers: bool

    def __call__(self, config: DictConfig) -> None:
        name = self.names[config.job]
        if self.threads is not None:
            torch.set_num_threads(self.threads)
        with (
            variables(self.inherited | (_worker_variables() if self.has_workers else {})),
            logging_to_console(f"[{name}] "),
            Progress.without_bars(),
        ):
            run_in_environment(SweepFolder(self.path), name)


@contextmanager
def _as_hydra_program(argv: list[str]) -> Iterator[None]:
    """``hydra.main`` reads the process's own arguments, and exits unless asked for full errors."""
    arguments, sys.argv = sys.argv, argv
    try:
        with variables({"HYDRA_FULL_ERROR": "1"}):
            yield
    finally:
        sys.argv = arguments


@contextmanager
def _stopping_jobs_first(runs: list[RunFolder]) -> Iterator[None]:
    """On a signal, let joblib's jobs save themselves before joblib kills them."""

    def stop(number: int, _: object) -> None:
        for each in earlier:
            signal.signal(each, signal.default_int_handler)  # a second signal does not wait
        running = [run for run in runs if run.status() == "running"]
        # Ctrl-C has reached the jobs already, and a second signal would make them drop their work.
        for run in running if number == signal.SIGTERM else ():
            with suppress(OSError):
                os.kill(run.record()["pid"], signal.SIGTERM)
        deadline = time.monotonic() + PATIENCE
        while any(run.status() == "running" for run in running) and time.monotonic() < deadline:
            time.sleep(0.05)
        raise KeyboardInterrupt

    earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        for run in runs:
            if run.exists() and (run.record()["status"], run.status()) == (
                "running",
                "interrupted",
            ):
                run.end("interrupted")


def _submit(sweep: SweepFolder, names: list[str], launcher: dict[str, Any]) -> bool:
    """Run the jobs and wait for them. False if the launcher itself gave up."""
    plugin, options = _plugin(launcher), dict(launcher["options"])
    if plugin == "submitit_slurm":
        options["max_num_timeout"] = options.get("max_num_timeout") or REQUEUES
    quiet = [{f"override /hydra/{kind}_logging": "none"} for kind in ("hydra", "job")]
    place = {"dir": escaped(str(sweep.launcher_dir)), "subdir": "."}
    node = {
        "defaults": ["_self_", *quiet, {"override /hydra/launcher": plugin}],
        "job": 0,
        "hydra": {
            "launcher": options,
            "sweep": place,
            "output_subdir": None,
            "job": {"name": "riskrun"},
        },
    }
    ConfigStore.instance().store("riskrun_job", node)
    inherited = {}
    if plugin == "submitit_local" and not options.get("gpus_per_node"):  # it would hide them all
        inherited = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
    processes = len(sweep.jobs()) * _tasks(launcher)
    share = threads_per_job(launcher, processes, torch.get_num_threads())
    task = _Task(sweep.path, names, share, inherited, _tasks(launcher) > 1)
    stopping: AbstractContextManager[None] = nullcontext()
    if plugin == "joblib" and import_module("joblib").effective_n_jobs(options.get("n_jobs")) > 1:
        stopping = _stopping_jobs_first([RunFolder(sweep.path / name) for name in names])

    def main(config: DictConfig) -> None:
        task(config)

    argv = ["riskrun", "--multirun", "job=" + ",".join(map(str, range(len(names))))]
    threads = torch.get_num_threads()
    try:
        with _as_hydra_program(argv), stopping:
            hydra.main(None, "riskrun_job", version_base="1.3")(main)()
    except Exception as error:  # each launcher has its own errors
        log.error("The launcher stopped: %s", " ".join(str(error).split())[:600])
        return False
    finally:
        torch.set_num_threads(threads)  # with one slot, joblib runs the jobs in this process
    return True


def check_launcher(launcher: dict[str, Any]) -> None:
    plugin = _plugin(launcher)
    if (extra := plugin.partition("_")[0]) in ("joblib", "submitit"):
        require_extra(f"hydra_plugins.hydra_{extra}_launcher", extra, f"hydra/launcher={plugin}")


def launch(sweep: SweepFolder, names: list[str], launcher: dict[str, Any]) -> None:
    check_launcher(launcher)
    if (plugin := _plugin(launcher)).startswith("submitit"):
        log.info("The jobs' logs are under %s", sweep.launcher_dir)
    while names and not _submit(sweep, names, launcher):
        runs = {name: RunFolder(sweep.path / name) for name in names}
        while any(run.status() == "running" for run in runs.values()):
            time.sleep(1)
        if plugin != "joblib":
            return
        # When a process dies, joblib kills the others. Each is tried alone to find the culprit.
        suspects = [name for name, run in runs.items() if run.status() == "interrupted"]
        for name in suspects:
            if not _submit(sweep, [name], launcher):
                message = "Its process died, perhaps for lack of memory."
                record_failure(runs[name], sweep.jobs()[name], message)
        names = [name for name, run in runs.items() if suspects and run.status() == "pending"]
