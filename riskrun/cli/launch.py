"""Handing a sweep's jobs to one of Hydra's launchers.

A job is only a number here. Its process reads its configuration from the sweep's folder and
continues from whatever checkpoint it finds, so a requeued job resumes. How each job ended is read
back from disk, since launchers do not report that reliably.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import hydra
import torch
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig

from riskrun.cli.console import logging_to_console
from riskrun.errors import require_extra
from riskrun.jobs.sweep import record_failure, run_sweep_job
from riskrun.progress import Progress, log
from riskrun.runs import RunFolder, SweepFolder

_PLUGINS = {"JoblibLauncher": "joblib", "LocalLauncher": "submitit_local"}
_PLUGINS |= {"SlurmLauncher": "submitit_slurm"}
#: How often Slurm may requeue a job that runs out of time, unless the user sets a number.
REQUEUES = 100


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


def _task(path: Path, names: list[str], threads: int | None, config: DictConfig) -> None:
    name = names[config.job]
    if threads is not None:
        torch.set_num_threads(threads)
    with logging_to_console(f"[{name}] "), Progress.without_bars():
        run_sweep_job(SweepFolder(path), name)


@contextmanager
def _as_hydra_program(argv: list[str]) -> Iterator[None]:
    """``hydra.main`` reads the process's own arguments, and exits unless asked for full errors."""
    arguments, full_errors = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = argv, "1"
    try:
        yield
    finally:
        sys.argv = arguments
        if full_errors is None:
            del os.environ["HYDRA_FULL_ERROR"]
        else:
            os.environ["HYDRA_FULL_ERROR"] = full_errors


def _submit(sweep: SweepFolder, names: list[str], launcher: dict[str, Any]) -> bool:
    """Run the jobs and wait for them. False if the launcher itself gave up."""
    plugin, options = _plugin(launcher), dict(launcher["options"])
    if plugin == "submitit_slurm":
        options["max_num_timeout"] = options.get("max_num_timeout") or REQUEUES
    quiet = [{f"override /hydra/{kind}_logging": "none"} for kind in ("hydra", "job")]
    place = {"dir": str(sweep.launcher_dir).replace("${", r"\${"), "subdir": "."}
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
    task = partial(
        _task,
        sweep.path,
        names,
        threads_per_job(launcher, len(sweep.jobs()), torch.get_num_threads()),
    )

    def main(config: DictConfig) -> None:
        task(config)

    argv = ["riskrun", "--multirun", "job=" + ",".join(map(str, range(len(names))))]
    threads = torch.get_num_threads()
    try:
        with _as_hydra_program(argv):
            hydra.main(None, "riskrun_job", version_base="1.3")(main)()
    except Exception as error:  # each launcher has its own errors
        log.error("The launcher stopped: %s", " ".join(str(error).split())[:600])
        return False
    finally:
        torch.set_num_threads(threads)  # with one slot, joblib runs the jobs in this process
    return True


def launch(sweep: SweepFolder, names: list[str], launcher: dict[str, Any]) -> None:
    plugin = _plugin(launcher)
    if (extra := plugin.partition("_")[0]) in ("joblib", "submitit"):
        require_extra(f"hydra_plugins.hydra_{extra}_launcher", extra, f"hydra/launcher={plugin}")
    if extra == "submitit":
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
