"""The configuration of a run that calibrates another."""

from collections.abc import Mapping
from typing import Any

from riskrun.errors import InputError
from riskrun.keys.calibration import CALIBRATION_KEYS
from riskrun.keys.control import DecisionKeys
from riskrun.models.calibration import Calibration
from riskrun.options import check_keys
from riskrun.runs import RunFolder
from riskrun.runs.config.changes import merged
from riskrun.runs.config.parts import FROM_PYTHON
from riskrun.runs.config.run import RunConfig
from riskrun.runs.config.stages import ending_with, head_of
from riskrun.training.decisions import check_costs
from riskrun.training.solvers.calibration import NO_VAL

#: What is kept of the run's configuration. The rest was about training it.
_KEPT = (
    "dataset",
    "objective",
    "loss",
    "risks",
    "import_paths",
    "chunk_size",
    "precision",
    "loss_bound",
    "clip",
    "delta",
    "method",
    "tail",
)


def check_calibration_keys(names: list[str]) -> None:
    inner = [name for name in names if name.startswith(("objective.", "loss."))]
    check_keys(set(names) - set(inner), [key.name for key in CALIBRATION_KEYS], owner="calibrate")


def calibration_config(run: RunFolder, changes: Mapping[str, Any]) -> RunConfig:
    """A part in ``changes`` replaces the run's if it has a kind or a target, else amends it."""
    run.require_done()
    saved = run.config()
    if FROM_PYTHON in (head_of(saved["model"]).get("kind"), saved["dataset"].get("kind")):
        raise InputError(
            f"{run.path} was made from Python objects. Calibrate it in Python, with "
            "riskrun.calibrate(model, held_out)."
        )
    if "val" not in run.dataset().splits:
        raise InputError(NO_VAL)
    config = {name: saved[name] for name in _KEPT if name in saved}
    for name, value in changes.items():
        if isinstance(value, Mapping) and {"kind", "_target_"} & set(value):
            del config[name]
    if "loss" in changes:  # the bound was that of another loss
        config |= {"loss_bound": None, "clip": False}
    paths = [*config.get("import_paths", []), *changes.get("import_paths", [])]
    changes, task = dict(changes), run.dataset().preprocessor.task
    decided = {}
    if (costs := DecisionKeys.checked("costs", changes.pop("costs", task.costs))) is not None:
        check_costs(costs, task)
        decided["costs"] = costs
    model = ending_with(Calibration, saved["model"], **decided)
    own = {"model": model, "init": str(run.path), "import_paths": paths}
    return RunConfig(merged(config, changes) | own)
