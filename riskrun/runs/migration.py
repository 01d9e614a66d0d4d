"""Reading what earlier formats stored as the current format would have stored it."""

from dataclasses import replace
from typing import Any

from riskrun.data.rules import CURRENT
from riskrun.keys.data import FileKeys

_READS_FILES = ("table", "image_folder", "imagenet_val")


def current_config(config: dict[str, Any]) -> dict[str, Any]:
    """A saved configuration. One of format 1 names no ``dataset.rules``, and keeps its own."""
    dataset = config.get("dataset")
    if isinstance(dataset, dict) and dataset.get("kind") in _READS_FILES:
        return config | {"dataset": dataset | {"rules": dataset.get("rules", 1)}}
    return config


def with_rules_of(config: dict[str, Any], data: Any) -> Any:
    """``data`` as the run with this configuration reads it, unless it names rules of its own."""
    if not isinstance(data, FileKeys) or data.rules != CURRENT.version:
        return data
    return replace(data, rules=config.get("dataset", {}).get("rules", data.rules))
