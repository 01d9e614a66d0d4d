"""How configurations differ, and which settings may change when a run is resumed."""

import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from importlib.resources import files
from typing import Any

import yaml
from torch import nn

from riskrun import risks
from riskrun.data import Data, Task
from riskrun.data.preprocessing import Preprocessor, Wanted
from riskrun.errors import InputError
from riskrun.keys.calibration import CALIBRATION_KEYS
from riskrun.keys.data import DATASET_KEYS
from riskrun.keys.models import MODEL_KEYS
from riskrun.keys.search import SearchKeys
from riskrun.models.calibration import Calibration
from riskrun.options import check_keys
from riskrun.progress import only_warnings
from riskrun.runs.parts import (
    FROM_PYTHON,
    PARTS,
    STAGES,
    as_spec,
    describe_risk,
    ending_with,
    find_risk,
    head_of,
    keys_of,
    load_backbone,
    load_own,
    make_loss,
    make_model,
    make_risk,
    options_of,
    own_risks_of,
    own_source,
    stages_of,
    wanted_by,
    with_backbone,
    with_own_risks,
)
from riskrun.runs.run import Run
from riskrun.runs.sweep import open_run
from riskrun.runs.targets import Spec, add_import_paths, has_target, locate
from riskrun.training.calibration import NO_VAL
from riskrun.training.losses import check_costs
from riskrun.training.settings import LOSS_KEYS, DecisionKeys, Settings, Shortcuts

_DECLARED = [
    key
    for keys in (DATASET_KEYS | MODEL_KEYS | LOSS_KEYS | {"": Settings}).values()
    for key in keys.declared()
]
#: What a run that is older than a key did without it.
_IMPLIED = [(key.name, key.default) for key in _DECLARED] + [("dataset.rules", 1)]
#: These say where things are, or what is written. The data itself is compared by its hash.
FREE = {"import_paths"} | {key.name for key in _DECLARED if key.resumable}
#: Settings that do not make runs different experiments.
INCIDENTAL = ("output_dir", "import_paths", "plots", "tensorboard", "compile", "risks")


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A configuration by the keys that a user types: ``model``, ``model.width``."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix[:-1] if key == "kind" and prefix else f"{prefix}{key}"] = value
    return flat


def differing(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The flat keys with several values. A key that only one kind of model has is not one."""
    keys = dict.fromkeys(key for config in configs for key in config)
    return [
        key
        for key in keys
        if key not in INCIDENTAL
        and key.partition(".")[0] != "objective"
        and len({repr(c.get(key)) for c in configs if key in c or key.endswith("_target_")}) > 1
    ]


def fixed_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that define the experiment, flat and in plain types."""
    flat = flatten(json.loads(json.dumps(config)))
    return {k: v for k, v in flat.items() if k not in FREE and k.partition(".")[0] not in FREE}


def check_unchanged(
    old: Mapping[str, Any], new: Mapping[str, Any], reached: int = 0, chunks_matter: bool = False
) -> None:
    """Compare two results of :func:`fixed_settings`. ``reached`` is the epoch trained so far."""
    added = [key for key in new if key not in old and (key, new[key]) not in _IMPLIED]
    for key in [*(key for key in old if old[key] != new.get(key)), *added]:
        if key == "epochs" and old["schedule"] == "constant" and not old.get("warmup"):
            if new[key] != "auto" and new[key] < reached:
                raise InputError(f"epochs={new[key]}, but the run has reached epoch {reached}.")
            continue
        if key == "chunk_size" and not chunks_matter:
            continue
        rates = "warmup" if old["schedule"] == "constant" else f"{old['schedule']} schedule"
        reason = {
            "epochs": f"every step of a {rates} depends on the total",
            "chunk_size": "batch norm normalises each chunk",
        }.get(key, "the result would belong to neither setting")
        began = f"with {key}={old[key]}" if key in old else f"without {key}"
        raise InputError(
            f"Cannot resume with {key}={new.get(key)}: the run began {began}, and {reason}. Keep "
            "it as it was, or start a new run."
        )


def merged(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """``config`` with nested ``changes`` laid over it."""
    result = dict(config)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(config.get(key), Mapping)
        result[key] = merged(config[key], value) if nested else value
    return result


_STEPS = {"batch_size", "noise", "optimizer", "momentum", "weight_decay", "max_step", "schedule"}
_STEPS |= {"beta", "estimator", "tolerance", "compile", "warmup", "head_lr"}
_UNUSED = {
    "trees": _STEPS,
    "auto": _STEPS | {"epochs", "lr", "patience"},
    **dict.fromkeys(STAGES, _STEPS | {"epochs", "lr", "patience"}),
}


def unused_keys(model: Mapping[str, Any]) -> set[str]:
    return _UNUSED.get(model.get("kind", ""), set())


def without_unused(settings: Settings, model: Mapping[str, Any]) -> Settings:
    """Those settings at fixed values, so that they neither tell runs apart nor bar a resume."""
    if settings.optimizer == "exact":  # which is refused with its reason
        return settings
    fixed = Settings(epochs="auto", schedule="constant")
    return replace(settings, **{name: getattr(fixed, name) for name in unused_keys(model)})


def used_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """A flat configuration without them."""
    unused = unused_keys(config.get("model", {}))
    return {name: value for name, value in flatten(config).items() if name not in unused}


def dataset_defaults(kind: str) -> dict[str, Any]:
    """The settings that ``dataset=kind`` overrides."""
    file = files("riskrun.configs").joinpath("dataset", f"{kind}.yaml")
    stated = yaml.safe_load(file.read_bytes()) if file.is_file() else {}
    return {name: value for name, value in stated.items() if name in Settings.keys()}


SHORTCUTS = Shortcuts.keys()
TOP_LEVEL = [*PARTS, *SHORTCUTS, "risks", *Settings.keys(), "output_dir", "import_paths"]
TOP_LEVEL += SearchKeys.keys()
#: The latest dataset, which consecutive jobs share.
DataCache = dict[str, Data]


def _but_for_fold(key: str) -> tuple[dict[str, Any], str]:
    dataset, preparation = json.loads(key)
    return dataset | {"fold": None}, preparation


def _load(dataset: Spec, fitted: Preprocessor | None, wanted: Wanted) -> Data:
    if "_target_" in dataset:
        data = load_own(dataset)
        return fitted.adopt(data) if fitted else data
    source = options_of("dataset", dataset)
    return source.load_for(fitted) if fitted else source.load(wanted)


def _fold_shortcuts(values: Mapping[str, Any], objective: dict[str, Any]) -> dict[str, Any]:
    for name in (name for name in SHORTCUTS if values.get(name) is not None):
        if (taken := keys_of("objective", objective)) is not None and name not in taken:
            takers = [kind for kind, risk in risks.FAMILIES.items() if name in risk().parameters]
            make_risk(objective, "objective")
            raise InputError(
                f"{name}={values[name]} has no effect, because objective={objective['kind']} takes "
                f"no {name}. Leave it out, or set objective to {' or '.join(takers)}."
            )
        objective = {**objective, name: values[name]}
    return objective


def inherited(settings: Settings, run: Run | None) -> Preprocessor | None:
    """The preprocessing that a run takes over from ``init``. Once begun, it has its own copy."""
    if settings.init is None:
        return None
    return (run if run and run.has_dataset() else open_run(settings.init)).dataset().preprocessor


class RunConfig:
    """Checks everything that can be checked without reading the data."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        check_keys(values, TOP_LEVEL)
        self.settings = Settings.pick(values)
        self.import_paths = [str(path) for path in values.get("import_paths") or []]
        add_import_paths(self.import_paths)
        self.parts = {part: _checked(part, values.get(part)) for part in PARTS[:2]}
        self.settings = without_unused(self.settings, self.parts["model"])
        self.settings = with_backbone(self.settings, self.parts["model"])
        objective = _fold_shortcuts(values, _checked("objective", values.get("objective")))
        self.objective = make_risk(objective, "objective")
        self.parts["objective"] = (
            objective if "_target_" in objective else describe_risk(self.objective)
        )
        self.parts["loss"] = _checked("loss", values.get("loss"))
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
        select = self.settings.select
        if select is not None and (risk := find_risk(select, [self.objective, *self.risks])):
            self.settings.select = risk.name

    def plain(self) -> dict[str, Any]:
        """What ``config.yaml`` holds. A ``RunConfig`` of it is the same configuration."""
        values = {**self.parts, "risks": self._risk_specs, **self.settings.plain()}
        return values | ({"import_paths": self.import_paths} if has_target(values) else {})

    def load_data(self, cache: DataCache | None = None, run: Run | None = None) -> Data:
        """``cache`` keeps the latest dataset. ``run`` is this configuration's own folder."""
        dataset, model = self.parts["dataset"], head_of(self.parts["model"])
        fitted, cache = inherited(self.settings, run), {} if cache is None else cache
        wanted: Wanted = None
        if fitted is None:
            architecture = None if "_target_" in model else options_of("model", model)
            is_table = dataset.get("kind") == "table"
            wanted = wanted_by(architecture, self.settings.backbone, is_table, run)
        if (key := json.dumps([dataset, repr(fitted or wanted)])) not in cache:
            is_next_fold = any(_but_for_fold(held) == _but_for_fold(key) for held in cache)
            cache.clear()
            with only_warnings() if is_next_fold else nullcontext():
                cache[key] = _load(dataset, fitted, wanted)
        return cache[key]

    def deciding(self, data: Data) -> Data:
        """``data`` under this run's own way to choose a class, whatever run it starts from."""
        costs = self.parts["model"].get("costs") if stages_of(self.parts["model"]) else None
        return replace(data, task=replace(data.task, costs=costs, cut_off=None))

    def make_model(self, task: Task, saved: bool = False) -> nn.Module:
        saved = saved or self.settings.init is not None
        backbone = load_backbone(self.settings.backbone, task)
        return make_model(self.parts["model"], task, self.settings.seed, saved, backbone)


def _checked(part: str, value: Any) -> dict[str, Any]:
    """A part's configuration, with the defaults of riskrun's own keys filled in."""
    if value is None:
        raise InputError(
            f"The configuration has no {part}. To build on the built-in one, start your "
            "file with: defaults: [config, _self_]"
        )
    spec = as_spec(value)
    if part == "model" and (stage := STAGES.get(spec.get("kind", ""))):
        check_keys(spec, ["kind", "base", *stage.described_by], "model.", f"a {stage.kind} model")
        return spec | {"base": _checked(part, spec.get("base"))}
    if "_target_" in spec:
        spec.pop("kind", None)
        locate(spec, part)
        return spec | own_source(spec).plain() if part == "dataset" else spec
    if part == "objective":
        return spec
    return {"kind": spec.get("kind"), **options_of(part, spec).plain()}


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


def calibration_config(run: Run, changes: Mapping[str, Any]) -> RunConfig:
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
