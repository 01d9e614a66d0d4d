"""The keys of a search over ``interval(…)`` settings."""

from dataclasses import dataclass
from typing import Literal

from riskrun.options import Count, Options, key
from riskrun.training.settings import Shortcuts


@dataclass(kw_only=True)
class SearchKeys(Options):
    trials: Count = key(
        20, "how many values of the interval(...) keys to try, for each combination of the others"
    )
    search: Literal["random", "tpe"] = key(
        "random", "random: quasi-random; or tpe, which learns from earlier trials and needs optuna"
    )


def full_key(key: str) -> str:
    """A key as a flat configuration has it, where ``alpha`` is ``objective.alpha``."""
    return f"objective.{key}" if key in Shortcuts.keys() else key
