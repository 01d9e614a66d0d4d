"""``riskrun resume``."""

from typing import Any

from riskrun import console
from riskrun.cli.arguments import Arguments
from riskrun.cli.compose import compose_keys, compose_launcher, import_paths
from riskrun.cli.launch import check_launcher
from riskrun.cli.search import open_search
from riskrun.cli.sweep import finish_sweep
from riskrun.cli.train import finish_run
from riskrun.errors import InputError
from riskrun.jobs.sweep import changed, check_continuation, is_finished
from riskrun.keys.search import SearchKeys
from riskrun.runs import RunFolder, SweepFolder, open_folder
from riskrun.runs.configuration import DataCache
from riskrun.training.devices import joined


def _saved_config(run: RunFolder) -> dict[str, Any]:
    """A sweep's job that died before writing ``config.yaml`` still has its entry in the plan."""
    sweep = SweepFolder(run.path.parent)
    if not run.has_config() and sweep.exists() and run.name in sweep.jobs():
        return sweep.jobs()[run.name]
    if not run.has_config() and not run.has_dataset():
        raise InputError(
            f"{run.path} was stopped before it saved its configuration, so there is nothing to "
            "continue. Give the train command again; it takes this folder."
        )
    return run.config()


def _check_search(folder: RunFolder | SweepFolder, changes: dict[str, Any]) -> None:
    if typed := [name for name in SearchKeys.keys() if name in changes]:
        raise InputError(f"{typed[0]} cannot change on resume. Start a new search.")
    if "epochs" in changes and isinstance(folder, SweepFolder) and open_search(folder):
        raise InputError(
            "epochs cannot change during a search, whose trials must be comparable. Resume "
            "without it first."
        )


def run(arguments: Arguments) -> int:
    path, changes = arguments.one_folder("resume"), compose_keys(arguments)
    if "output_dir" in changes:
        raise InputError("A run continues in its own folder. To move it, move the folder.")
    folder = open_folder(path)
    _check_search(folder, changes)
    saved = folder.jobs() if isinstance(folder, SweepFolder) else {"": _saved_config(folder)}
    jobs = {}
    for name, config in saved.items():
        paths = [*dict.fromkeys([*config.get("import_paths", []), *import_paths(arguments)])]
        jobs[name] = changed(config, {"import_paths": paths, **changes})
    with joined(next(iter(jobs.values())).settings.torch_device) as world:
        if isinstance(folder, RunFolder):
            config = jobs[""].plain()
            if is_finished(folder, config) and config["epochs"] in (
                "auto",
                folder.record()["epochs"],
            ):
                console.say(f"{path} is already done.")
            else:
                finish_run(jobs[""], folder, resume=True)
            return 0
        launcher = compose_launcher(arguments, folder.record()["launcher"])
        check_launcher(launcher)
        cache: DataCache = {}

        def update_plan(sweep: SweepFolder = folder) -> None:
            with sweep.writing():
                data = check_continuation(sweep, jobs, cache)
                sweep.plan({name: config.plain() for name, config in jobs.items()}, launcher, data)

        world.lead(update_plan)
        return finish_sweep(folder, cache)
