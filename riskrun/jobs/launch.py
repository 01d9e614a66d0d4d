"""Handing a sweep's jobs to one of Hydra's launchers: joblib, or submitit locally or on Slurm.

To Hydra a job is only a number. Its process reads its configuration from the sweep's folder and
continues from whatever checkpoint it finds, so a requeued job resumes. How each job ended is read
back from disk, since launchers do not report that reliably.
"""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Self

import hydra
import torch
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from riskrun.data.randomness import derive
from riskrun.errors import InputError, explained
from riskrun.jobs.compose import (
    CommandLine,
    escaped,
    hydra_session,
    parse_override,
    require_launcher_plugin,
)
from riskrun.progress import Progress, log, logging_to_console
from riskrun.runs.run import Run
from riskrun.runs.sweep import SweepFolder

#: How often Slurm may requeue a job that runs out of time, unless the user sets a number.
REQUEUES = 100
#: The seconds that interrupted jobs get to save a checkpoint.
GRACE_SECONDS = 60
_PLUGIN_BY_CLASS = {
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
}
#: Runs the job of a sweep that has this name.
JobRunner = Callable[[SweepFolder, str], None]


@dataclass
class Launcher:
    """How a sweep's jobs are run, as ``sweep.json`` records it."""

    #: The choice of ``hydra/launcher``.
    name: str
    #: The keys under ``hydra.launcher``.
    options: dict[str, Any]
    #: ``hydra.job.env_set``, not yet interpolated.
    env_set: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_hydra(cls, config: DictConfig) -> Self:
        """The launcher of a configuration that was composed with its ``hydra`` node."""
        if not config.hydra.sweeper._target_.endswith("BasicSweeper"):
            raise InputError(
                "Other values of hydra/sweeper do not work. riskrun sweeps over grids itself, and "
                "searches interval(…) keys, with search=tpe for Optuna."
            )
        options: Any = OmegaConf.to_container(config.hydra.launcher)
        env_set: Any = OmegaConf.to_container(config.hydra.job.env_set)
        return cls(config.hydra.runtime.choices["hydra/launcher"], options, env_set)

    @classmethod
    def of(cls, sweep: SweepFolder) -> Self:
        return cls(**sweep.record()["launcher"])

    def overridden(self, line: CommandLine) -> Self:
        """This launcher with the command line's ``hydra`` overrides, as on resume."""
        if not (overrides := line.hydra_overrides):
            return self
        with hydra_session(line):
            if "hydra/launcher" in overrides:
                words = [
                    f"~{key}" if value is None else f"{'' if '/' in key else '++'}{key}={value}"
                    for key, value in overrides.items()
                ]
                chosen = self.from_hydra(hydra.compose(None, words, return_hydra_config=True))
                return replace(chosen, env_set=self.env_set | chosen.env_set)
            options, env_set = dict(self.options), dict(self.env_set)
            for key, value in overrides.items():
                parsed = parse_override(key, value or "null").value()
                if key.startswith("hydra.job.env_set."):
                    env_set[key.removeprefix("hydra.job.env_set.")] = parsed
                else:
                    options[key.removeprefix("hydra.launcher.")] = parsed
        return replace(self, options=options, env_set=env_set)

    @property
    def plugin(self) -> str:
        """The built-in launcher behind ``name``, which may be that of a user's YAML file."""
        return _PLUGIN_BY_CLASS.get(self.options["_target_"].rpartition(".")[2], self.name)

    @property
    def is_local(self) -> bool:
        return self.plugin in ("basic", "joblib", "submitit_local")

    @property
    def workers_per_job(self) -> int:
        """The processes that train each job together, which submitit calls tasks."""
        if not self.plugin.startswith("submitit"):
            return 1
        nodes = (self.options.get("nodes") or 1) if self.plugin == "submitit_slurm" else 1
        return nodes * (self.options.get("tasks_per_node") or 1)

    def threads_per_process(self, processes: int, cores: int) -> int | None:
        """A process's share of this machine's ``cores``, or None if it runs on another machine.

        ``processes`` counts those of the whole sweep. The number of threads can change rounding,
        so it must be the same when only some jobs are resumed.
        """
        if not self.is_local:
            return None
        slots = self.options.get("n_jobs") or processes  # submitit_local starts all at once
        slots = max(1, cores + 1 + slots) if slots < 0 else slots  # -1 is joblib's "all cores"
        return max(1, cores // min(slots, processes))

    def job_environment(self, config: dict[str, Any], number: int) -> AbstractContextManager[None]:
        """Apply ``env_set``, whose values may refer to the job's keys and to its number."""
        if not self.env_set:
            return nullcontext()
        # The ${hydra:…} resolver works only inside Hydra, so its values become ordinary keys.
        texts = {name: str(x).replace("${hydra:", "${hydra.") for name, x in self.env_set.items()}
        job = {"num": number, "id": number, "name": "riskrun", "env_set": texts}
        with explained(OmegaConfBaseException, "Bad hydra.job.env_set"):
            resolved = OmegaConf.create(escaped(config) | {"hydra": {"job": job}}).hydra.job.env_set
            return _environment({name: str(resolved[name]) for name in texts})

    def launch(self, sweep: SweepFolder, names: list[str], run_job: JobRunner) -> None:
        """Run these jobs of ``sweep``, and wait until they have ended."""
        require_launcher_plugin(self.plugin)
        if self.plugin.startswith("submitit"):
            log.info("The jobs' logs are under %s", sweep.launcher_dir)
        while names and not self._submit(sweep, names, run_job):
            runs = {name: Run(sweep.path / name) for name in names}
            while any(run.status() == "running" for run in runs.values()):
                time.sleep(1)
            if self.plugin != "joblib":
                return
            # When a process dies, joblib kills the others. Retry each alone to find the one that
            # died.
            killed = [name for name, run in runs.items() if run.status() == "interrupted"]
            for name in killed:
                if not self._submit(sweep, [name], run_job):
                    sweep.record_failure(name, "Its process died, perhaps for lack of memory.")
            names = [name for name, run in runs.items() if killed and run.status() == "pending"]

    def _submit(self, sweep: SweepFolder, names: list[str], run_job: JobRunner) -> bool:
        """Run the jobs as one Hydra multirun. Returns False if the launcher itself failed."""
        threads = torch.get_num_threads()
        share = self.threads_per_process(len(sweep.jobs()) * self.workers_per_job, threads)
        visible_gpus = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}

        def main(config: DictConfig) -> None:
            """One job. The launcher pickles this function, and calls it in another process."""
            name = names[config.job]
            variables: dict[str, str | None] = {}
            if self.plugin == "submitit_local" and not self.options.get("gpus_per_node"):
                variables |= visible_gpus  # restore the GPUs that submitit has hidden
            if self.workers_per_job > 1:
                variables |= _torchrun_variables()
            if share is not None:
                torch.set_num_threads(share)
            with _environment(variables), logging_to_console(f"[{name}] "), Progress.without_bars():
                run_job(sweep, name)

        ConfigStore.instance().store("riskrun_job", self._hydra_config(sweep))
        numbers = ",".join(map(str, range(len(names))))
        stopping: AbstractContextManager[None] = nullcontext()
        if self.plugin == "joblib":
            slots = import_module("joblib").effective_n_jobs(self.options.get("n_jobs"))
            if slots > 1:
                stopping = _saving_before_joblib_kills([Run(sweep.path / n) for n in names])
        # hydra.main reads sys.argv, and exits on an error unless HYDRA_FULL_ERROR is set.
        argv, sys.argv = sys.argv, ["riskrun", "--multirun", f"job={numbers}"]
        try:
            with _environment({"HYDRA_FULL_ERROR": "1"}), stopping:
                hydra.main(None, "riskrun_job", version_base="1.3")(main)()
        except Exception as error:  # each launcher has its own errors
            log.error("The launcher stopped: %s", " ".join(str(error).split())[:600])
            return False
        finally:
            sys.argv = argv
            torch.set_num_threads(threads)  # with one slot, joblib runs the jobs in this process
        return True

    def _hydra_config(self, sweep: SweepFolder) -> dict[str, Any]:
        """A Hydra program whose only key is ``job``, and which has no logs or folders per job."""
        options = dict(self.options)
        if self.plugin == "submitit_slurm":
            options["max_num_timeout"] = options.get("max_num_timeout") or REQUEUES
        no_logs = [{f"override /hydra/{kind}_logging": "none"} for kind in ("hydra", "job")]
        return {
            "defaults": ["_self_", *no_logs, {"override /hydra/launcher": self.plugin}],
            "job": 0,
            "hydra": {
                "launcher": options,
                "sweep": {"dir": escaped(str(sweep.launcher_dir)), "subdir": "."},
                "output_subdir": None,
                "job": {"name": "riskrun"},
            },
        }


def _torchrun_variables() -> dict[str, str | None]:
    """What torchrun would set for a worker, from this task's rank in its submitit job."""
    from submitit import JobEnvironment

    job = JobEnvironment()
    return {
        "RANK": str(job.global_rank),
        "LOCAL_RANK": str(job.local_rank),
        "WORLD_SIZE": str(job.num_tasks),
        "MASTER_ADDR": job.hostnames[0] if job.num_nodes > 1 else "127.0.0.1",
        "MASTER_PORT": str(20_000 + derive(job.job_id) % 10_000),
    }


@contextmanager
def _environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables inside a block. None unsets one."""

    def put(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    earlier = {name: os.environ.get(name) for name in variables}
    try:
        put(variables)
        yield
    finally:
        put(earlier)


@contextmanager
def _saving_before_joblib_kills(runs: list[Run]) -> Iterator[None]:
    """On Ctrl-C or SIGTERM, wait for the running jobs' checkpoints before interrupting joblib."""

    def stop(number: int, _frame: object) -> None:
        for each in earlier:
            signal.signal(each, signal.default_int_handler)  # a second signal does not wait
        running = [run for run in runs if run.status() == "running"]
        # Ctrl-C has reached the jobs already, and a second signal would make them drop their work.
        for run in running if number == signal.SIGTERM else ():
            with suppress(OSError):
                os.kill(run.record()["pid"], signal.SIGTERM)
        deadline = time.monotonic() + GRACE_SECONDS
        while any(run.status() == "running" for run in running) and time.monotonic() < deadline:
            time.sleep(0.05)
        raise KeyboardInterrupt

    earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        for run in filter(Run.exists, runs):
            was_killed = run.record()["status"] == "running" and run.status() == "interrupted"
            if was_killed:
                run.end("interrupted")
