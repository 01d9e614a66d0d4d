"""The commands that are not yet one file each."""

# TRANSITION
from importlib import import_module
from typing import Any

from riskrun.commands import Invocation, load_command, summaries


def legacy(call: Invocation) -> int | None:
    return import_module(f"riskrun.cli.{call.name}").run(call.line)


def __getattr__(name: str) -> Any:
    if name != "COMMANDS":
        raise AttributeError(name)
    return {name: load_command(name) for name in summaries()}
