"""Reading what earlier formats stored as the current format would have stored it."""

from typing import Any

_READS_FILES = ("table", "image_folder", "imagenet_val")


def current_config(config: dict[str, Any]) -> dict[str, Any]:
    """A saved configuration. One of format 1 names no ``dataset.rules``, and keeps its own."""
    dataset = config.get("dataset")
    if isinstance(dataset, dict) and dataset.get("kind") in _READS_FILES:
        return config | {"dataset": dataset | {"rules": dataset.get("rules", 1)}}
    return config
