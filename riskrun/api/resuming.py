"""Which settings may change between two sittings of a run."""

import json
from collections.abc import Mapping
from typing import Any

from riskrun.errors import InputError
from riskrun.reports.collect import flatten

#: These say where things are, or what is written. The data itself is compared by its hash.
FREE = (
    *("device", "compile", "tensorboard", "plots", "tail", "import_paths"),
    *("dataset.root", "dataset.path", "dataset.test_path", "dataset.url", "model.weights"),
)


def fixed_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that define the experiment, flat and in plain types."""
    return {k: v for k, v in flatten(json.loads(json.dumps(config))).items() if k not in FREE}


def check_unchanged(
    old: Mapping[str, Any], new: Mapping[str, Any], reached: int = 0, chunks_matter: bool = False
) -> None:
    """Compare two results of :func:`fixed_settings`. ``reached`` is the epoch trained so far."""
    for key in (key for key in old if old[key] != new.get(key)):
        if key == "epochs" and old["schedule"] == "constant":
            if new[key] != "auto" and new[key] < reached:
                raise InputError(f"epochs={new[key]}, but the run has reached epoch {reached}.")
            continue
        if key == "chunk_size" and not chunks_matter:
            continue
        reason = {
            "epochs": f"every step of a {old['schedule']} schedule depends on the total",
            "chunk_size": "batch norm normalises each chunk",
        }.get(key, "the result would belong to neither setting")
        raise InputError(
            f"Cannot resume with {key}={new.get(key)}: the run began with {key}={old[key]}, and "
            f"{reason}. Keep that value, or start a new run."
        )


def merged(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """``config`` with nested ``changes`` laid over it."""
    result = dict(config)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(config.get(key), Mapping)
        result[key] = merged(config[key], value) if nested else value
    return result
