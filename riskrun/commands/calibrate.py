"""Adjust a trained run's outputs to a risk, or to costs, on held-out rows.

usage: riskrun calibrate DIR [-m] [key=value ...]

Keep a run's model, and fit a small map on its outputs to minimise a risk on the run's val split.
A blend without one uses its out-of-fold rows. The result is a new run. No predicted class changes,
except under costs or a risk of groups.

examples:
  riskrun calibrate run objective=cvar alpha=0.7
  riskrun calibrate run 'costs=[[0,1],[5,0]]'
  riskrun calibrate run objective=group_max dataset.group=class
  riskrun calibrate run -m objective=cvar,hrm alpha=0.2,0.7
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from riskrun.commands import Command, Invocation
from riskrun.commands.train import COMMAND as TRAIN
from riskrun.commands.train import run_jobs, with_warnings_logged
from riskrun.errors import InputError
from riskrun.files import AnyPath
from riskrun.jobs.output import optional_path
from riskrun.options import Hardware, check_keys
from riskrun.runs.moved import MovedBackbone
from riskrun.training.settings import DecisionKeys, Settings

if TYPE_CHECKING:
    from torch import nn

    from riskrun.risks import Risk
    from riskrun.runs.run import Run
    from riskrun.training.losses import Loss, LossFunction

#: The command's keys. They mean the same as in the other commands.
_KEYS = [
    *("objective", "loss", "alpha", "a", "b", "costs", "risks", "name"),
    *("delta", "loss_bound", "clip", "method", "tail"),
    *("dataset.root", "dataset.path", "dataset.test_path", "dataset.metadata", "dataset.group"),
    *("backbone", "device", "precision", "chunk_size", "plots", "keep_rows", "output_dir"),
]
_OFFERED = TRAIN.keys | {
    key.name: key for key in (*DecisionKeys.declared(), *MovedBackbone.declared())
}


def calibrate(
    model: nn.Module | AnyPath,
    held_out: Any = None,
    *,
    objective: str | Risk | None = None,
    loss: str | Loss | LossFunction | None = None,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> Any:
    """Fit a small map on a trained model's outputs, to minimise ``objective`` on other examples.

    For a module, ``held_out`` is data as :func:`riskrun.train` takes it, or a ``Data`` with a
    ``val`` split. The result is a new module around ``model``, whose own weights stay as they are.
    ``keys`` are ``device``, ``precision`` and ``chunk_size``.

    For a run's folder, its ``val`` split is used, or else a blend's out-of-fold rows. The result is
    a ``TrainResult``. ``keys`` are those of ``riskrun calibrate``, with ``dataset={"path": ...}``
    for data that has moved.
    """
    from torch import nn

    if isinstance(model, str | os.PathLike):
        if held_out is not None:
            raise InputError("A run is calibrated on its own val split. Leave out held_out.")
        return _calibrate_run(model, objective, loss, output_dir, keys)
    if not isinstance(model, nn.Module):
        raise InputError(
            f"calibrate takes an nn.Module or a run's folder, not a {type(model).__name__}. A "
            "result has those as .model and .path."
        )
    if held_out is None or output_dir is not None:
        raise InputError("A module needs held_out examples to calibrate on, and no output_dir.")
    if "costs" in keys:
        raise InputError("costs changes a run's predicted class. A module gives only its outputs.")
    return _calibrate_module(model, held_out, objective or "mean", loss or "auto", keys)


def _calibrate_module(
    model: nn.Module, held_out: Any, objective: Any, loss: Any, keys: Mapping[str, Any]
) -> nn.Module:
    from riskrun.data.arrays import as_data
    from riskrun.data.examples import Data
    from riskrun.jobs.run import Job
    from riskrun.models.pipeline import Calibration, Pipeline
    from riskrun.models.rule_stage import RuleStage
    from riskrun.training.calibration import NO_VAL
    from riskrun.training.devices import restoring_devices

    if isinstance(Pipeline.of(model).last, RuleStage):
        raise _has_rule("This module", "its model")
    data = as_data(held_out, model)
    if isinstance(held_out, Data) and "val" not in data.splits:
        raise InputError(NO_VAL)
    split, was_training = data.splits.get("val", data.splits["train"]), model.training
    calibrated = Pipeline.of(model).then(Calibration(data.task))
    only_val = Data({"train": split, "val": split}, data.task)
    settings = Settings(**Hardware.build(keys).plain())
    with restoring_devices(calibrated):  # the new stage goes where the model is
        trainer = Job(calibrated, only_val, objective, loss, [], settings).prepare()
        with trainer.runner.session():
            list(trainer.solver.advance(1))  # one epoch is the whole fit
    return calibrated.train(was_training)


def _calibrate_run(
    run: AnyPath, objective: Any, loss: Any, output_dir: AnyPath | None, keys: Mapping[str, Any]
) -> Any:
    from riskrun.jobs.run import Job
    from riskrun.risks import Risk
    from riskrun.runs.configuration import calibration_config, flatten
    from riskrun.runs.parts import as_spec
    from riskrun.training.devices import restoring_devices

    _check_run_keys(list(flatten(keys)))
    named = {"objective": objective, "loss": loss}
    if not all(part is None or isinstance(part, str | Mapping | Risk) for part in named.values()):
        raise InputError("For a run, give the loss by its name, or as a mapping with _target_.")
    changes = {
        name: as_spec(part.name if isinstance(part, Risk) else part)
        for name, part in named.items()
        if part is not None
    }
    config = calibration_config(_open(run), {**keys, **changes})
    job = Job.of(config)
    with restoring_devices(job.model):
        return with_warnings_logged(job.run(optional_path(output_dir)))


def main(call: Invocation) -> int:
    from riskrun.jobs.plan import compose_plan, name_jobs
    from riskrun.runs.configuration import calibration_config

    run, given = _open(call.folder()), list(call.line.own_overrides)
    _check_run_keys(given)
    plan = compose_plan(call.line)
    configs = [calibration_config(run, _given_keys(config, given)) for config in plan.configs]
    jobs = name_jobs(configs, plan.swept)
    if plan.space:
        raise InputError("Only riskrun train searches an interval(…). List the values.")
    return run_jobs(call, plan, jobs, prefix="calibrated_")


def _open(path: AnyPath) -> Run:
    from riskrun.runs.run import Run

    if (run := Run.open(path)).has_rule():
        raise _has_rule(run.path, run.config().get("init") or "its model")
    return run


def _has_rule(controlled: object, model: object) -> InputError:
    return InputError(
        f"{controlled} has a rule, which holds only for the outputs that it was certified on. "
        f"Calibrate {model} first, and then give the result to riskrun control."
    )


def _check_run_keys(given: list[str]) -> None:
    """Refuse unknown keys.

    The objective and the loss check their own ``objective.`` and ``loss.`` keys.
    """
    outer = [name for name in given if not name.startswith(("objective.", "loss."))]
    check_keys(outer, list(COMMAND.keys), owner="calibrate")


def _given_keys(config: Mapping[str, Any], given: list[str]) -> dict[str, Any]:
    """The ``given`` keys of a configuration, without training's defaults for all the others.

    If the user chose an objective or a loss, all of its keys are included.
    """
    changes = {"import_paths": config["import_paths"]}
    for name in given:
        part, _, inner = name.partition(".")
        if not inner or part in given or f"{part}._target_" in given:
            changes[part] = config[part]
        elif inner in config[part]:
            changes.setdefault(part, {})[inner] = config[part][inner]
    return changes


COMMAND = Command(
    __doc__,
    main,
    {"keys, which default to the run's own": [_OFFERED[n]._replace(default=None) for n in _KEYS]},
    takes_folders=True,
    composes_runs=True,
)
