"""Reading what earlier formats stored as the current format would have stored it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from riskrun.data.rules import CURRENT
from riskrun.data.split import FITTED
from riskrun.errors import InputError
from riskrun.keys.data import FileKeys

T = TypeVar("T")
Saved = dict[str, Any]

FORMAT_VERSION = 4
_READS_FILES = ("table", "image_folder", "imagenet_val")


def _version(saved: Saved, path: Path) -> int:
    if (version := int(saved["format_version"])) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {version}, and this riskrun reads up to {FORMAT_VERSION}. "
            "Upgrade riskrun."
        )
    return version


def current_record(record: Saved, path: Path) -> Saved:
    """The content of ``run.json`` or ``sweep.json``, which was read from ``path``."""
    version = _version(record, path)
    if isinstance(jobs := record.get("jobs"), dict):
        jobs = {name: current_config(config) for name, config in jobs.items()}
        return {"data": {}} | record | {"jobs": jobs}
    if version == 1 and record.get("status") == "done":  # it could not stop early
        return {"last_epoch": record.get("epochs")} | record
    return record


def current_config(config: Saved) -> Saved:
    """The content of ``config.yaml``."""
    dataset = config.get("dataset")
    if isinstance(dataset, dict) and dataset.get("kind") in _READS_FILES:
        return config | {"dataset": dataset | {"rules": dataset.get("rules", 1)}}
    return config


def current_dataset(saved: Saved) -> Saved:
    """The content of ``dataset.json``."""
    splits = saved["splits"]
    for split in splits.values():
        if "uncertified_reason" not in split:
            is_training = split["identity"] == splits.get("train", {}).get("identity")
            reason = split.pop("unearned", None)
            split["uncertified_reason"] = reason or (FITTED if is_training else None)
    return {"inherited_candidates": 0} | saved


def current_checkpoint(state: Saved, path: Path) -> Saved:
    """The content of ``checkpoint.pt``, which was read from ``path``."""
    _version(state, path)
    state["identity"].setdefault("labels", None)
    if "members" in state["stepper"]:
        state["stepper"].setdefault("as_released", True)
    return state


def stored_class(known: type[T], spec: Mapping[str, Any]) -> type[T]:
    """The class that reads the dataset ``spec``, whose kind is that of the class ``known``."""
    return known


def resumed_source(config: Saved, data: Any) -> Any:
    """``data``, which was passed in Python, as the run with this configuration reads it."""
    if not isinstance(data, FileKeys) or data.rules != CURRENT.version:
        return data
    return replace(data, rules=config.get("dataset", {}).get("rules", data.rules))


with_rules_of = resumed_source  # SHIM
