"""A run's whole configuration: checked, with its defaults filled in, able to make its parts."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from riskrun import risks
from riskrun.api import targets
from riskrun.data import SOURCES, Data, Task
from riskrun.data.own import OwnSource, own_randomness
from riskrun.data.randomness import derive
from riskrun.errors import InputError, suggest
from riskrun.models import ARCHITECTURES
from riskrun.options import check_keys
from riskrun.risks import Risk
from riskrun.risks.base import shortest
from riskrun.training.losses import NAMES, LossFunction, PowerLoss
from riskrun.training.settings import Settings

GROUPS = ("dataset", "model", "objective", "loss")
#: Parameters of the objective that also work at the top level.
SHORTCUTS = ("alpha", "a", "b")
TOP_LEVEL = [*GROUPS, *SHORTCUTS, "risks", *Settings.keys(), "output_dir", "import_paths"]
#: The kind of a part that was handed to ``riskrun.train`` as a Python object.
FROM_PYTHON = "python"


def _kind(group: str, spec: Mapping[str, Any], kinds: Any) -> tuple[str, dict[str, Any]]:
    keys = dict(spec)
    if (kind := str(keys.pop("kind", None))) == FROM_PYTHON:
        raise InputError(
            f"This run's {group} was a Python object, so only Python can make it again. Call "
            "riskrun.train(..., resume=True) to continue it, or riskrun.predict(..., model=...)."
        )
    if kind == "custom":
        raise InputError(f"{group}=custom needs {group}._target_=file.name.")
    if kind not in kinds:
        raise InputError(f"Unknown {group} {kind!r}. {suggest(kind, kinds)}")
    return kind, keys


def keys_of(group: str, spec: Mapping[str, Any]) -> list[str] | None:
    """The keys that this kind of part takes. None if they are up to a user's target."""
    kind = str(spec.get("kind"))
    if "_target_" in spec:
        return None
    if group == "objective":
        return list(risks.FAMILIES[kind]().parameters) if kind in risks.FAMILIES else []
    options: Any = {"dataset": SOURCES, "model": ARCHITECTURES, "loss": {"power": PowerLoss}}[group]
    return options[kind].keys() if kind in options else []


def make_risk(spec: Any, key: str) -> Risk:
    """A risk from its name, from its family and parameters, or from a user's target."""
    if not isinstance(spec, Mapping):
        return risks.parse(str(spec))
    if "_target_" not in spec:
        kind, keys = str(spec.get("kind")), {k: v for k, v in spec.items() if k != "kind"}
        if kind not in risks.FAMILIES:
            named = risks.parse(kind)
            check_keys(keys, [], "objective.", f"objective={named}")
            return named
        check_keys(keys, keys_of("objective", spec) or [], "objective.", f"objective={kind}")
        return risks.FAMILIES[kind](**keys)
    target = targets.locate(spec, key)
    ours = [
        name for name in ("name", "lipschitz") if name not in (targets.parameters(target) or ())
    ]
    made = targets.function_or_product({k: v for k, v in spec.items() if k not in ours}, key)
    if isinstance(made, Risk):
        return made
    values = [shortest(v) for k, v in spec.items() if k not in ours and isinstance(v, int | float)]
    name = "_".join([str(spec["_target_"]).rpartition(".")[2], *values])
    own = {key: spec[key] for key in ours if key in spec}
    return risks.Distortion(made, own.get("name", name), own.get("lipschitz"))


def make_loss(spec: Mapping[str, Any]) -> str | LossFunction:
    if "_target_" in spec:
        return targets.function_or_product(spec, "loss")
    kind, keys = _kind("loss", spec, NAMES)
    if kind == "power":
        return f"power_{PowerLoss.build(keys, 'loss=power').exponent}"
    check_keys(keys, [], "loss.", f"loss={kind}")
    return kind


def make_model(spec: Mapping[str, Any], task: Task, seed: int, saved: bool = False) -> nn.Module:
    """A model initialised by ``seed``. With ``saved``, no pretrained weights are fetched."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(derive(seed, "initialisation"))
        if "_target_" not in spec:
            kind, keys = _kind("model", spec, ARCHITECTURES)
            architecture = ARCHITECTURES[kind].build(keys, f"model={kind}")
            return architecture.skeleton(task) if saved else architecture.create(task)
        offered = {
            "input_shape": tuple(task.input_shape),
            "in_features": math.prod(task.input_shape),
        }
        model = targets.instantiate(
            spec, "model", offered | dict.fromkeys(("out_features", "num_classes"), task.outputs)
        )
    if not isinstance(model, nn.Module):
        raise InputError(f"model._target_ must make an nn.Module, and made {type(model).__name__}.")
    return model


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


class RunConfig:
    """Checks everything that can be checked without reading the data."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        check_keys(values, TOP_LEVEL)
        self.settings = Settings.pick(values)
        self.import_paths = [str(path) for path in values.get("import_paths") or []]
        targets.add_import_paths(self.import_paths)
        self.parts: dict[str, dict[str, Any]] = {}
        for group in GROUPS:
            if (spec := values.get(group)) is None:
                raise InputError(
                    f"The configuration has no {group}. To build on the built-in one, start your "
                    "file with: defaults: [config, _self_]"
                )
            spec = dict(spec) if isinstance(spec, Mapping) else {"kind": spec}
            if "_target_" in spec:
                spec.pop("kind", None)
                targets.locate(spec, group)
            self.parts[group] = spec

        self._fill_defaults("dataset", SOURCES)
        self._fill_defaults("model", ARCHITECTURES)
        self.loss = make_loss(self.parts["loss"])
        if self.parts["loss"].get("kind") == "power":
            self.parts["loss"] = {"kind": "power", **PowerLoss.pick(self.parts["loss"]).plain()}
        self.parts["objective"] = _fold_shortcuts(values, self.parts["objective"])
        self.objective = make_risk(self.parts["objective"], "objective")
        if "_target_" not in self.parts["objective"]:
            self.parts["objective"] = describe_risk(self.objective)

        listed = values.get("risks")
        listed = risks.DEFAULT_RISKS if listed is None else listed
        listed = listed if isinstance(listed, list | tuple) else [listed]
        self.risks = [make_risk(spec, "risks") for spec in listed]
        self._risk_specs = [
            spec if targets.has_target(spec) else risk.name
            for spec, risk in zip(listed, self.risks, strict=True)
        ]
        if self.settings.select is not None:
            self.settings.select = find_risk(
                self.settings.select, [self.objective, *self.risks]
            ).name

    def _fill_defaults(self, group: str, kinds: Mapping[str, Any]) -> None:
        spec = self.parts[group]
        if "_target_" not in spec:
            kind, keys = _kind(group, spec, kinds)
            self.parts[group] = {"kind": kind, **kinds[kind].build(keys, f"{group}={kind}").plain()}
        elif group == "dataset":
            self.parts[group] = spec | OwnSource.pick(spec).plain()

    def plain(self) -> dict[str, Any]:
        """What ``config.yaml`` holds. A ``RunConfig`` of it is the same configuration."""
        values = {**self.parts, "risks": self._risk_specs, **self.settings.plain()}
        return values | ({"import_paths": self.import_paths} if targets.has_target(values) else {})

    def load_data(self, cache: dict[str, Data] | None = None) -> Data:
        """``cache`` keeps the latest dataset, which a sweep's next job probably wants too."""
        dataset, model, preprocess = self.parts["dataset"], self.parts["model"], None
        if "_target_" not in model:
            preprocess = ARCHITECTURES[model["kind"]].pick(model).preprocess()
        cache = {} if cache is None else cache
        key = json.dumps([dataset, preprocess and dataclasses.asdict(preprocess)])
        if key not in cache:
            cache.clear()
            if "_target_" in dataset:
                cache[key] = _load_own(dataset)
            else:
                cache[key] = SOURCES[dataset["kind"]].pick(dataset).load(preprocess)
        return cache[key]

    def make_model(self, task: Task, saved: bool = False) -> nn.Module:
        return make_model(self.parts["model"], task, self.settings.seed, saved)


def _load_own(spec: Mapping[str, Any]) -> Data:
    """The shared dataset keys are riskrun's. The target also gets ``seed``, if it asks."""
    source = OwnSource.pick(spec)
    own = {key: value for key, value in spec.items() if key not in OwnSource.keys()}
    with own_randomness(derive(source.seed, "dataset")):
        return source.adopt(targets.instantiate(own, "dataset", {"seed": source.seed}))


def describe_risk(risk: Risk) -> dict[str, Any]:
    """A built-in risk as its family and parameters, and any other by its name."""
    if type(risk) is risks.FAMILIES.get(risk.family):
        return {"kind": risk.family, **{key: float(x) for key, x in risk.parameters.items()}}
    return {"kind": risk.name}


def find_risk(name: str, known: list[Risk]) -> Risk:
    """The risk that ``select`` names: one of ``known``, ``objective`` (the first), or a new one."""
    by_name = {"objective": known[0]} | {risk.name: risk for risk in known}
    try:
        return by_name.get(name) or risks.parse(name)
    except InputError as error:
        raise InputError(f"select={name} is not valid. {error}") from None
