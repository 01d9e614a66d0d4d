"""How configurations differ, and which settings may change when a run is resumed."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from riskrun.errors import InputError
from riskrun.keys.data import DATASET_KEYS
from riskrun.keys.models import MODEL_KEYS
from riskrun.keys.training import Settings

_DECLARED = [
    key for keys in (DATASET_KEYS | MODEL_KEYS | {"": Settings}).values() for key in keys.declared()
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
