"""A run's whole configuration, as plain mappings and without Hydra: checking and comparing them.

A configuration is *nested*, as in ``config.yaml``, or *flat*, by the keys that a user types.
:class:`RunConfig` checks a nested one and makes its parts. The functions after it say which
settings matter to a run, and so which may change when it is resumed.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from riskrun import risks
from riskrun.data import Data
from riskrun.data.holdout import with_val_split
from riskrun.data.keys import DATASET_KEYS
from riskrun.data.preprocessor import InputFormat, Preprocessor
from riskrun.errors import InputError
from riskrun.files import full_path
from riskrun.models.architectures import MODEL_KEYS
from riskrun.models.pipeline import Calibration
from riskrun.models.zoo import is_torchvision
from riskrun.options import check_keys
from riskrun.progress import only_warnings
from riskrun.runs.defaults import needs_val_split
from riskrun.runs.parts import (
    FROM_PYTHON,
    PARTS,
    STAGES,
    checked_spec,
    describe_risk,
    ending_with,
    head_of,
    keys_of,
    load_dataset,
    make_loss,
    make_risk,
    options_of,
    own_risks_of,
    selected_risk,
    stages_of,
    wanted_by,
    with_own_risks,
)
from riskrun.runs.privacy import check_no_rows
from riskrun.runs.run import Run
from riskrun.runs.targets import Spec, add_import_paths, has_target
from riskrun.training.calibration import NO_VAL
from riskrun.training.losses import check_costs
from riskrun.training.settings import (
    LOSS_KEYS,
    DecisionKeys,
    Modifiers,
    SearchKeys,
    Settings,
    Shortcuts,
)

SHORTCUTS = Shortcuts.keys()
#: The keys at the top of a nested configuration.
TOP_LEVEL = [*PARTS, *SHORTCUTS, "risks", *Settings.keys(), "output_dir", "import_paths"]
TOP_LEVEL += SearchKeys.keys()
#: Holds the dataset that was loaded last, by its description and its fold, for jobs to share.
DataCache = dict[tuple[str, str], Data]


class RunConfig:
    """A nested configuration, checked as far as that is possible without reading the data.

    ``parts`` has the specs of the dataset, model, objective and loss, with their defaults.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        _refuse_keys_of_parts(values)
        check_keys(values, TOP_LEVEL)
        settings = Settings.pick(values)
        self.import_paths = [str(path) for path in values.get("import_paths") or []]
        add_import_paths(self.import_paths)
        self.parts = {part: _spec(values, part) for part in ("dataset", "model")}
        self.settings = settings_for_model(settings, self.parts["model"])

        objective = _with_shortcuts(_spec(values, "objective"), values)
        self.objective = make_risk(objective, "objective")
        is_own = "_target_" in objective
        self.parts["objective"] = objective if is_own else describe_risk(self.objective)
        self.parts["loss"] = _spec(values, "loss")
        self.loss = make_loss(self.parts["loss"])

        listed = values.get("risks")
        listed = risks.DEFAULT_RISKS if listed is None else listed
        listed = listed if isinstance(listed, list | tuple) else [listed]
        listed = with_own_risks(listed, own_risks_of(self.parts))
        self.risks = [
            self.objective if spec == self.parts["objective"] else make_risk(spec, "risks")
            for spec in listed
        ]
        self._risk_specs = [
            spec if has_target(spec) else risk.name
            for spec, risk in zip(listed, self.risks, strict=True)
        ]
        select = None if self.settings.select == "auto" else self.settings.select
        if selected := selected_risk(select, self.objective, self.risks):
            self.settings.select = selected.name

    def plain(self) -> dict[str, Any]:
        """What ``config.yaml`` holds. A ``RunConfig`` of it is the same configuration."""
        values = {**self.parts, "risks": self._risk_specs, **self.settings.plain()}
        return values | ({"import_paths": self.import_paths} if has_target(values) else {})

    def load_data(self, cache: DataCache | None = None, run: Run | None = None) -> Data:
        """The preprocessed dataset. ``run`` is its folder, if it is to be resumed there."""
        dataset, model = self.parts["dataset"], head_of(self.parts["model"])
        fitted, cache = inherited_preprocessor(self.settings, run), {} if cache is None else cache
        wanted: InputFormat = None
        if fitted is None:
            architecture = None if "_target_" in model else options_of("model", model)
            is_table = dataset.get("kind") == "table"
            wanted = wanted_by(architecture, self.settings.backbone, is_table, run)
        holds_out = needs_val_split(dataset, self.parts["model"], self.settings)
        if stages_of(self.parts["model"]) and self.settings.init:  # a blend may have had none
            origin = run if run and run.has_dataset() else Run.open(self.settings.init)
            holds_out &= "val" in origin.dataset().splits
        source = json.dumps([dataset | {"fold": None}, repr([fitted or wanted, holds_out])])
        if (key := (source, repr(dataset.get("fold")))) not in cache:
            # How a table was read is logged for its first fold only.
            is_next_fold = any(held == source for held, _ in cache)
            cache.clear()
            with only_warnings() if is_next_fold else nullcontext():
                data = load_dataset(dataset, fitted, wanted)
                cache[key] = with_val_split(data, dataset["seed"]) if holds_out else data
        return cache[key]


def _refuse_keys_of_parts(values: Mapping[str, Any]) -> None:
    """Give the full name of a part's key that stands at the top, such as ``label_smoothing``."""
    for name in (name for name in values if name not in TOP_LEVEL):
        known = [key.name for key in _DECLARED]
        known += [f"objective.{key}" for kind in risks.FAMILIES for key in risks.keys_of(kind)]
        if meant := sorted({key for key in known if key.endswith(f".{name}")}):
            raise InputError(f"Unknown key {name}. Did you mean {' or '.join(meant)}?")


def _spec(values: Mapping[str, Any], part: str) -> dict[str, Any]:
    if values.get(part) is None:
        raise InputError(
            f"The configuration has no {part}. To build on the built-in one, start your "
            "file with: defaults: [config, _self_]"
        )
    return checked_spec(part, values[part])


def _with_shortcuts(objective: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The objective's spec, with those of its parameters that ``values`` has at the top level."""
    for name in (name for name in SHORTCUTS if values.get(name) is not None):
        if (taken := keys_of("objective", objective)) is not None and name not in taken:
            make_risk(objective, "objective")  # report an unknown objective first
            takers = [kind for kind, risk in risks.FAMILIES.items() if name in risk().parameters]
            raise InputError(
                f"{name}={values[name]} has no effect, because objective={objective['kind']} takes "
                f"no {name}. Leave it out, or set objective to {' or '.join(takers)}."
            )
        objective = {**objective, name: values[name]}
    return objective


def inherited_preprocessor(settings: Settings, run: Run | None) -> Preprocessor | None:
    """The preprocessing that a run takes from ``init``. Once begun, ``run`` has its own copy."""
    if settings.init is None:
        return None
    if run is None or not run.has_dataset():
        check_no_rows(run := Run.open(settings.init), settings.keep_rows)
    return run.dataset().preprocessor


#: The keys that a calibration keeps from the run that it calibrates. The rest were about training.
_KEPT_BY_CALIBRATION = (
    *("dataset", "objective", "loss", "risks", "import_paths", "chunk_size", "precision"),
    *("loss_bound", "clip", "delta", "method", "tail", "infer_groups"),
)


def calibration_config(run: Run, changes: Mapping[str, Any]) -> RunConfig:
    """The configuration of a new run that calibrates ``run``, with a user's nested ``changes``.

    A part in ``changes`` replaces the run's if it has a kind or a target, and otherwise amends it.
    """
    run.require_done()
    saved = run.config()
    if FROM_PYTHON in (head_of(saved["model"]).get("kind"), saved["dataset"].get("kind")):
        raise InputError(
            f"{run.path} was made from Python objects. Calibrate it in Python, with "
            "riskrun.calibrate(model, held_out)."
        )
    if "val" not in run.dataset().splits and run.out_of_fold() is None:
        raise InputError(NO_VAL)
    config = {name: saved[name] for name in _KEPT_BY_CALIBRATION if name in saved}
    if keys_of("loss", config["loss"]) == Modifiers.keys():  # they too were about training
        config["loss"] = {"kind": config["loss"]["kind"]}
    changes = dict(changes)
    for name, value in changes.items():
        if isinstance(value, Mapping) and {"kind", "_target_"} & set(value):
            del config[name]
    if "loss" in changes:  # the bound was that of another loss
        config |= {"loss_bound": None, "clip": False}
    if "group" in changes.get("dataset", {}):  # the user asks for these groups
        config["infer_groups"] = False
    stage_keys = {}
    if (costs := DecisionKeys.checked("costs", changes.pop("costs", run.task.costs))) is not None:
        check_costs(costs, run.task)
        stage_keys["costs"] = costs
    own = {
        "model": ending_with(Calibration, saved["model"], **stage_keys),
        "init": str(run.path),
        "import_paths": [*config.get("import_paths", []), *changes.get("import_paths", [])],
    }
    return RunConfig(merged(config, changes) | own)


# The settings that a kind of model does not use

_STEP_KEYS = {"batch_size", "noise", "optimizer", "momentum", "weight_decay", "max_step"}
_STEP_KEYS |= {"schedule", "beta", "estimator", "tolerance", "compile", "warmup", "head_lr"}
_STEP_KEYS |= {"bias_lr", "muon_momentum", "milestones", "gamma", "schedule_interval", "eval_size"}
_STEP_KEYS |= {"fit_head"}
_UNUSED_BY_KIND = {
    "trees": _STEP_KEYS,
    **dict.fromkeys(["auto", *STAGES], _STEP_KEYS | {"epochs", "lr", "patience"}),
}


def unused_keys(model: Spec) -> set[str]:
    return _UNUSED_BY_KIND.get(model.get("kind", ""), set())


def settings_for_model(settings: Settings, model: Spec) -> Settings:
    """``settings`` as a run of this model saves them, with its backbone's full name.

    The keys that the model does not use get fixed values, so that they neither tell runs apart nor
    prevent resuming. ``optimizer=exact`` and a user's own parts stay, to be refused with a reason.
    """
    if settings.optimizer != "exact" and not settings.own_parts:
        fixed = Settings(epochs="auto", schedule="constant", estimator="batch")
        settings = replace(settings, **{name: getattr(fixed, name) for name in unused_keys(model)})
    return replace(settings, backbone=_backbone_name(settings, model))


def _backbone_name(settings: Settings, model: Spec) -> str | None:
    """The key ``backbone`` as a run saves it, with a path made absolute.

    A run that starts from ``init`` and names no backbone has that of its parent.
    """
    name = settings.backbone
    if name is None and settings.init and (parent := Run(settings.init)).has_config():
        name = parent.config().get("backbone")
    if name is None:
        return None
    if (kind := head_of(model).get("kind")) in ("zoo", "fastnet", "resnet", "vgg16"):
        raise InputError(
            f"With a backbone, model is the head on its features, and model={kind} is a whole "
            "network. Use model=linear, mlp, trees or auto; or leave out backbone to train it all."
        )
    is_path = name.startswith((".", "~")) or name.count("/") > 1 or full_path(name).exists()
    return str(full_path(name)) if is_path and not is_torchvision(name) else name


def used_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """A nested configuration made flat, without the keys that its model or objective does not use.

    A key that is newer than the run has its default.
    """
    flat, unused = flatten(config), unused_keys(config.get("model", {}))
    for name in ("optimizer", "schedule"):  # a user's own is named as a built-in one is
        if f"{name}._target_" in flat:
            flat[name] = flat.pop(f"{name}._target_")
    has_modifiers = keys_of("loss", config.get("loss", {})) == Modifiers.keys()
    for key in Settings.declared() + (Modifiers.declared() if has_modifiers else []):
        flat.setdefault(key.name, key.default)
    if flat.get("objective") == "mean":
        unused = unused | {"ramp"}
    return {name: value for name, value in flat.items() if name not in unused}


# Comparing configurations

#: The keys that do not make two runs different experiments.
INCIDENTAL = ("output_dir", "import_paths", "plots", "tensorboard", "history", "compile", "risks")
#: The keys that may name a parent run.
PARENT_KEYS = ("init", "backbone")
_DECLARED = [
    key
    for keys in (DATASET_KEYS | MODEL_KEYS | LOSS_KEYS | {"": Settings}).values()
    for key in keys.declared()
]
#: The keys that may change on a resume. They say where things are, or what is written.
_RESUMABLE = {"import_paths"} | {key.name for key in _DECLARED if key.resumable}
#: If a run does not record a key, it ran with that key's default.
_DEFAULTS = [(key.name, key.default) for key in _DECLARED]


def merged(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A nested configuration with nested ``changes`` laid over it."""
    result = dict(config)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(config.get(key), Mapping)
        result[key] = merged(config[key], value) if nested else value
    return result


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested configuration by the keys that a user types: ``model``, ``model.width``."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix[:-1] if key == "kind" and prefix else f"{prefix}{key}"] = value
    return flat


def differing(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys that tell these flat configurations apart, other than the objective's.

    A key such as ``model.width`` counts only among the configurations with a kind of model that
    has it. Where one of those lacks it, as a stored run lacks a newer key, it has its default.
    """
    defaults = dict(_DEFAULTS)

    @cache
    def kinds_of(part: str) -> list[str]:
        return [repr([c.get(part), c.get(f"{part}._target_")]) for c in configs]

    def varies(key: str) -> bool:
        kinds = kinds_of(key.rpartition(".")[0] or "model")  # a model has no use for some settings
        pairs = list(zip(kinds, configs, strict=True))
        having = {kind for kind, c in pairs if key in c or key.endswith("_target_")}
        return len({repr(c.get(key, defaults.get(key))) for k, c in pairs if k in having}) > 1

    keys = dict.fromkeys(key for config in configs for key in config)
    return [k for k in keys if k not in INCIDENTAL and k.split(".")[0] != "objective" and varies(k)]


def own_objective_keys(names: Sequence[str], configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each flat configuration, the ``key=value`` that its objective's name does not tell.

    A user's own risk may keep one name for all its parameters. For any other the text is empty.
    """
    specs = [
        {key: x for key, x in config.items() if key.startswith("objective.")}
        if "objective._target_" in config
        else {}
        for config in configs
    ]
    found = []
    for name, spec in zip(names, specs, strict=True):
        namesakes = [x for other, x in zip(names, specs, strict=True) if other == name and x]
        varied = [key for key in spec if any(x.get(key) != spec[key] for x in namesakes)]
        found.append(",".join(f"{key.removeprefix('objective.')}={spec[key]}" for key in varied))
    return found


def parent_method(path: str, depth: int = 10) -> str:
    """A key that is equal for parent runs that differ only in their seed, and their parents'.

    Of a run that cannot be read, as one that has moved, only the path can tell that.
    """
    try:
        settings = used_settings(Run(Path(path)).config())
    except InputError:
        return without_seed(path)
    for key in PARENT_KEYS:
        if settings.get(key) and depth:
            settings[key] = parent_method(settings[key], depth - 1)
    return repr({k: v for k, v in settings.items() if k not in ("seed", "device", *INCIDENTAL)})


def without_seed(path: str) -> str:
    return re.sub(r"(?<![\w.])seed=\d+", "seed=*", path)


def fixed_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a nested configuration that define the experiment, flat and in JSON's types."""
    flat = flatten(json.loads(json.dumps(config)))
    return {k: v for k, v in flat.items() if _RESUMABLE.isdisjoint([k, k.partition(".")[0]])}


def check_unchanged(
    old: Mapping[str, Any], new: Mapping[str, Any], reached: int = 0, chunks_matter: bool = False
) -> None:
    """Refuse to resume a run that began with the :func:`fixed_settings` ``old`` under ``new``.

    ``epochs`` may change under a constant rate, but not to below the epoch ``reached``.
    ``chunk_size`` may change unless ``chunks_matter``, as they do for batch norm.
    """
    changed = [key for key in old if old[key] != new.get(key)]
    changed += [key for key in new if key not in old and (key, new[key]) not in _DEFAULTS]
    has_ramp = old.get("ramp") and old.get("objective") != "mean"
    spanning = "warmup" if old.get("warmup") else "ramp" if has_ramp else None
    if old.get("schedule") != "constant":
        spanning = f"{old.get('schedule', 'custom')} schedule"
    for key in changed:
        if key == "epochs" and spanning is None:
            if new[key] != "auto" and new[key] < reached:
                raise InputError(f"epochs={new[key]}, but the run has reached epoch {reached}.")
        elif key != "chunk_size" or chunks_matter:
            reason = {
                "epochs": f"every step of a {spanning} depends on the total",
                "chunk_size": "batch norm normalises each chunk",
            }.get(key, "the result would belong to neither setting")
            began = f"with {key}={old[key]}" if key in old else f"without {key}"
            raise InputError(
                f"Cannot resume with {key}={new.get(key)}: the run began {began}, and {reason}. "
                "Keep it as it was, or start a new run."
            )
