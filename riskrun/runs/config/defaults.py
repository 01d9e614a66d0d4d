"""A dataset's own defaults, read from its YAML file for callers that do without Hydra."""

from importlib.resources import files
from typing import Any

import yaml

from riskrun.keys.training import Settings


def dataset_defaults(kind: str) -> dict[str, Any]:
    """The settings that ``dataset=kind`` overrides."""
    file = files("riskrun.configs").joinpath("dataset", f"{kind}.yaml")
    stated = yaml.safe_load(file.read_bytes()) if file.is_file() else {}
    return {name: value for name, value in stated.items() if name in Settings.keys()}
