"""Continue an interrupted run or sweep.

usage: riskrun resume DIR [key=value ...]

Continue a run, or a sweep's unfinished and unstarted jobs, from the saved configuration.

examples:
  riskrun resume sweep
  riskrun resume run epochs=200
  riskrun resume run dataset.root=/new/place device=cpu
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from riskrun.commands import Command, Invocation
from riskrun.commands.train import COMMAND as TRAIN
from riskrun.commands.train import finish_run
from riskrun.errors import InputError
from riskrun.progress import log
from riskrun.training.settings import Parts, SearchKeys

if TYPE_CHECKING:
    from riskrun.jobs.compose import CommandLine
    from riskrun.runs.configuration import RunConfig
    from riskrun.runs.run import Run
    from riskrun.runs.sweep import SweepFolder


def main(call: Invocation) -> int:
    from riskrun.jobs.compose import compose_keys
    from riskrun.runs.sweep import SweepFolder, open_folder

    if call.line.multirun or call.line.prints_config:
        raise InputError("-m and --cfg are for riskrun train and calibrate only.")
    path, changes = call.folder(), compose_keys(call.line, Parts.keys())
    if "output_dir" in changes:
        raise InputError("A run continues in its own folder. To move it, move the folder.")
    if given := [key for key in SearchKeys.keys() if key in changes]:
        raise InputError(f"{given[0]} cannot change on resume. Start a new search.")
    if isinstance(folder := open_folder(path), SweepFolder):
        return 0 if _resume_sweep(folder, changes, call.line) else 1
    if folder.has_config() and folder.has_rule():  # control writes its folder whole
        log.info("%s is already done.", path)
    else:
        _resume_run(folder, changes, call.line)
    return 0


def _resume_run(run: Run, changes: Mapping[str, Any], line: CommandLine) -> None:
    from riskrun.runs.sweep import is_finished
    from riskrun.training.devices import process_group

    config = _changed(_saved_config(run), changes, line)
    with process_group(config.settings.torch_device):
        # Fewer epochs than a finished run has had are refused when its job starts.
        if is_finished(run, config.plain()) and (
            config.settings.epochs in ("auto", run.record()["epochs"])
        ):
            log.info("%s is already done.", run.path)
        else:
            finish_run(config, run, resume=True)


def _resume_sweep(sweep: SweepFolder, changes: Mapping[str, Any], line: CommandLine) -> bool:
    from riskrun.jobs.launch import Launcher
    from riskrun.jobs.search import SearchPlan
    from riskrun.jobs.sweep import resume_sweep
    from riskrun.training.devices import process_group

    if "epochs" in changes and SearchPlan.unfinished_in(sweep):
        raise InputError(
            "epochs cannot change during a search, whose trials must be comparable. Resume "
            "without it first."
        )
    jobs = {name: _changed(saved, changes, line) for name, saved in sweep.jobs().items()}
    with process_group(next(iter(jobs.values())).settings.torch_device):
        return resume_sweep(sweep, jobs, Launcher.of(sweep).overridden(line))


def _saved_config(run: Run) -> dict[str, Any]:
    """The run's configuration. A job that died before saving it has a copy in its sweep."""
    from riskrun.runs.sweep import SweepFolder

    sweep = SweepFolder(run.path.parent)
    if not run.has_config() and sweep.exists() and run.name in sweep.jobs():
        return sweep.jobs()[run.name]
    if not run.has_config() and not run.has_dataset():
        raise InputError(
            f"{run.path} was stopped before it saved its configuration, so there is nothing to "
            "continue. Give the train command again; it can reuse this folder."
        )
    return run.config()


def _changed(saved: Mapping[str, Any], changes: Mapping[str, Any], line: CommandLine) -> RunConfig:
    """A saved configuration with the user's changes. Refuses changes that prevent resuming."""
    from riskrun.runs.configuration import RunConfig, check_unchanged, fixed_settings, merged

    paths = [*dict.fromkeys([*saved.get("import_paths", []), *line.import_paths()])]
    config = RunConfig(merged(saved, {"import_paths": paths, **changes}))
    check_unchanged(fixed_settings(saved), fixed_settings(config.plain()))
    return config


COMMAND = Command(
    __doc__,
    main,
    {"keys that may change": [key for key in TRAIN.keys.values() if key.resumable]},
    """\
also:
  epochs                 extends a constant schedule
  chunk_size             for a model without batch norm
  hydra/launcher         for a sweep: basic, joblib, submitit_local, submitit_slurm""",
    takes_folders=True,
    composes_runs=True,
)
