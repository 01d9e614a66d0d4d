"""What the unconverted commands call."""

# TRANSITION
from typing import Any

from riskrun.jobs.compose import (
    CommandLine,
    compose_keys,  # noqa: F401  # SHIM
)
from riskrun.jobs.compose import compose_keys as compose_file_keys  # noqa: F401  # SHIM


def import_paths(line: CommandLine) -> list[str]:
    return line.import_paths()


def own_objectives(line: CommandLine) -> Any:
    return line.own_objectives()
