"""The settings that a kind of model has no use for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from riskrun.keys.training import Settings
from riskrun.runs.config.changes import flatten
from riskrun.runs.config.stages import STAGES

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
