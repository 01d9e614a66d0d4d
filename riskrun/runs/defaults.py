"""The values of the keys that a user does not give, for the command and for Python alike.

From the weakest to the strongest, they are the declared defaults, the dataset's, the fine-tuning
settings of a pretrained network, and the settings of the run that ``init`` names. They apply when
a run is planned. A saved configuration states every key, so no later default changes it.
"""

from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from itertools import takewhile
from typing import Any

import yaml

from riskrun.errors import InputError
from riskrun.files import AnyPath
from riskrun.models.hugging_face import FineTuned
from riskrun.progress import log
from riskrun.risks.catalog import built_in
from riskrun.runs.parts import checked_spec, head_of, keys_of, make_risk, stages_of
from riskrun.runs.run import Run
from riskrun.runs.targets import Spec, add_import_paths
from riskrun.training.losses import LOSSES
from riskrun.training.settings import Modifiers, Settings
from riskrun.training.solver import Problem

#: The key under which a dataset's YAML file lists its defaults.
UNLESS_GIVEN = "unless_given"
#: The settings that are not inherited. ``settings_for_model`` finds the parent's backbone itself.
_NOT_INHERITED = ("init", "backbone", "device", "keep_rows")
#: The models that overfit if they are trained for all of their default epochs.
_OVERFITTING = ("mlp", "trees")


def _built_in_file(group: str, name: str) -> dict[str, Any]:
    file = files("riskrun.configs").joinpath(group, f"{name}.yaml")
    return yaml.safe_load(file.read_bytes()) if file.is_file() else {}


def dataset_defaults(kind: str) -> dict[str, Any]:
    """The settings that ``dataset=kind`` overrides."""
    return _built_in_file("dataset", kind).get(UNLESS_GIVEN, {})


def model_defaults(model: Spec, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of ``experiment=finetune``, for a pretrained network.

    Its rates are AdamW's, so none of it applies if the ``given`` settings choose another update.
    """
    is_pretrained = model.get("kind") == "zoo" and "_target_" not in model
    is_adamw = given.get("optimizer", "adamw") == "adamw" and given.get("schedule") != "theory"
    if not (is_pretrained and model.get("pretrained", True) and is_adamw):
        return {}
    stated = _built_in_file("experiment", "finetune")
    return {name: value for name, value in stated.items() if name in Settings.keys()}


def needs_val_split(dataset: Spec, model: Spec, settings: Settings) -> bool:
    """Whether a run holds out some training examples, if its data has no val split."""
    if dataset.get("val_fraction") is not None:
        return False
    if stages_of(model) or settings.patience or settings.select not in (None, "auto"):
        return True
    return settings.select == "auto" and head_of(model).get("kind") in _OVERFITTING


def modifiers_of(loss: Any, problem: Problem) -> Modifiers | None:
    """What the steps change of the ``loss`` that the user gave, if anything.

    A fitted head already gets its training texts right, so fine-tuning under their plain mean loss
    would add little but confidence. Only the data shows that case, so no configuration states it.
    """
    runner, keys = problem.runner, loss if isinstance(loss, Modifiers) else Modifiers()
    tunes = isinstance(runner.model, FineTuned) and runner.task.texts and problem.settings.fit_head
    is_plain = runner.loss is LOSSES["cross_entropy"] and problem.objective.name == "mean"
    if tunes and is_plain and keys.label_smoothing is None:
        keys = replace(keys, label_smoothing=0.1)
        log.info("Fine-tuning smooths the labels by 0.1. loss.label_smoothing=0 does not.")
    return keys if keys.given else None


def open_parent(init: AnyPath) -> Run:
    """The run that ``init`` names, if training can start from it."""
    saved = (parent := Run.open(init)).config()
    if stages_of(saved["model"]):
        kind = saved["model"]["kind"]
        raise InputError(f"init is a {kind} run. Start from its parent run: init={saved['init']}")
    return parent


def inherited_keys(run: Run, given: Mapping[str, Any], resumes: bool = False) -> dict[str, Any]:
    """The settings, risks, objective and loss of ``run``, but for those that are ``given``.

    They are for a run that starts from this one, or that ``resumes`` it.
    """
    saved = run.config()
    add_import_paths(saved.get("import_paths", []))
    keys = {name: saved[name] for name in Settings.keys() if name in saved}
    # A risk that was a Python object has left only its name.
    risks = takewhile(lambda spec: not isinstance(spec, str) or built_in(spec), saved["risks"])
    keys["risks"] = [*risks] or None
    if keys.get("select") == run.record().get("objective"):
        keys["select"] = "objective"
    if not resumes and "val" not in run.dataset().splits:
        keys["select"] = keys.get("select") and "auto"  # it cannot have been chosen on val
    if not resumes:
        keys.pop("name", None)  # training on from a run is another method
    if not resumes and given.get("optimizer") not in (None, keys.get("optimizer")):
        keys |= {"head_lr": None, "bias_lr": None}  # they were on another optimizer's scale
    if "loss" in given and not resumes:  # the bound was that of another loss
        keys |= {"loss_bound": None, "clip": False}
    keys |= {part: _part_of(run, part) for part in ("objective", "loss") if part not in given}
    return {name: value for name, value in keys.items() if name not in (*given, *_NOT_INHERITED)}


def _part_of(run: Run, part: str) -> dict[str, Any]:
    """The spec of a run's objective or loss. Of a Python object, it has saved only the name."""
    spec = run.config()[part]
    if "_target_" in spec:
        return spec
    try:
        if part == "objective":
            make_risk(spec, part)
            return spec
        family, _, number = spec["kind"].partition("_")
        if number and (names := keys_of(part, {"kind": family})):  # huber_2, up to format 3
            spec = {"kind": family, names[0]: float(number)}
        return checked_spec(part, spec)
    except ValueError:
        name = spec.get("name", spec["kind"])
        raise InputError(
            f"The {part} of {run.path}, {name}, was a Python object. Give the {part} again."
        ) from None
