"""``riskrun calibrate``."""

from typing import Any

from riskrun.cli.arguments import Arguments
from riskrun.cli.compose import compose_training
from riskrun.cli.train import drop_unused_keys, start
from riskrun.jobs.sweep import name_jobs
from riskrun.runs import open_run
from riskrun.runs.configuration import calibration_config, check_calibration_keys


def _changes(config: dict[str, Any], typed: list[str]) -> dict[str, Any]:
    """What the user typed of a composed configuration. A part that was chosen comes whole."""
    changes = {"import_paths": config["import_paths"]}
    for name in typed:
        part, _, inner = name.partition(".")
        if not inner or part in typed or f"{part}._target_" in typed:
            changes[part] = config[part]
        elif inner in config[part]:
            changes.setdefault(part, {})[inner] = config[part][inner]
    return changes


def run(arguments: Arguments) -> int:
    folder = open_run(arguments.one_folder("calibrate"))
    typed = [name for name in arguments.overrides if not name.startswith(("hydra/", "hydra."))]
    check_calibration_keys(typed)
    plan = compose_training(arguments)
    drop_unused_keys(plan.configs)
    configs = [calibration_config(folder, _changes(config, typed)) for config in plan.configs]
    return start(arguments, plan, name_jobs(configs, plan.swept), "calibrated_")
