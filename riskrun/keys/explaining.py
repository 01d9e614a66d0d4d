"""The keys of ``explain``."""

from dataclasses import dataclass
from typing import Annotated, Any

from riskrun.keys.assessment import Confidence
from riskrun.keys.control import DecisionKeys
from riskrun.options import Probability, Rule, key

Slices = Annotated[int, Rule(lambda x: 1 <= x <= 20, "between 1 and 20")]
Conditions = Annotated[int, Rule(lambda x: 1 <= x <= 6, "between 1 and 6")]
Small = Annotated[float, Rule(lambda x: 0 < x < 0.5, "a fraction in (0, 0.5)")]


@dataclass(kw_only=True)
class ExplainKeys(DecisionKeys, Confidence):
    risk: Any = key("mean", "any monotone risk, such as cvar_0.2")
    loss: Any = key("auto", "by default zero_one for classes, and else the run's own, or squared")
    by: list[str] | None = key(None, "the only columns to make slices of", literal=True)
    slices: Slices = key(5, "the most slices to look for")
    conditions: Conditions = key(3, "the most conditions in a slice")
    min_share: Small = key(0.02, "the least share of the rows in a slice")
    tail: Probability = key(0.05, "the share of examples that counts as the tail")
    importance: bool = key(True, "shuffle each input of a run, to see which matter")
    weighted: bool = key(True, "false ignores sample weights, which void the intervals")
    plots: bool = key(True, "draw the plots")
