"""The keys of confidence intervals, complexity measures, risk control and slices."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from riskrun.errors import InputError
from riskrun.options import Check, Count, Natural, Options, Positive, Probability, Share, key
from riskrun.training.settings import DecisionKeys

Resamples = Annotated[int, Check(lambda x: 100 <= x <= 100_000, "between 100 and 100000")]


@dataclass(kw_only=True)
class ConfidenceKeys(Options):
    """How sure a bound must be, and what is known about the losses."""

    delta: Probability = key(0.05, "the chance that any interval fails")
    loss_bound: Positive | None = key(None, "D, a limit on the loss that is known beforehand")
    clip: bool = key(False, "clip the losses to [0, D]")
    candidates: Count | None = key(None, "how many models were looked at on these examples")
    seed: Natural = key(0, "the random seed")


@dataclass(kw_only=True)
class IntervalKeys(ConfidenceKeys):
    method: Literal["band", "dkw", "theorem", "bootstrap"] | None = key(
        None, "band (the default with D and independent rows), dkw, theorem or bootstrap"
    )
    resamples: Resamples = key(1000, "the number of the bootstrap's resamples")


@dataclass(kw_only=True)
class AssessKeys(DecisionKeys, IntervalKeys):
    tail: Share = key(0.05, "the share of examples that counts as the tail")
    plots: bool = key(True, "draw the plots")
    baseline: Any = key(
        None, "a run, a file or a model's name: exit with 3 unless shown no worse", literal=True
    )
    margin: float | list[float] | None = key(
        None, "how much worse than the baseline passes, by default 0; or one for each risk"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.margin is not None and self.baseline is None:
            raise InputError("margin needs baseline=, the model to compare with.")


@dataclass(kw_only=True)
class ComplexityKeys(ConfidenceKeys):
    draws: Count = key(1000, "the number of draws of random signs")
    width: Positive | None = key(None, "the wanted interval width; by default D/10")
    vc_dimension: Count | None = key(None, "the model class's VC dimension, for 0/1 losses")
    lipschitz: Positive = key(1.0, "the Lipschitz constant in the contraction bound")


@dataclass(kw_only=True)
class ControlKeys(DecisionKeys):
    """What ``control`` must guarantee."""

    rule: str | None = key(None, "the kind of rule, such as abstain, set or interval")
    limit: Positive | None = key(None, "the most that the risk may be")
    risk: Any = key("mean", "any monotone risk, such as cvar_0.2")
    loss: Any = key("auto", "the loss; by default an error, a miss or a false negative")
    each: list[str] | None = key(
        None, "columns, class or prediction: keep the limit within every value", literal=True
    )
    thresholds: Literal["auto", "shared", "own"] = key(
        "auto", "whether the groups of each share a threshold; auto picks on the tuning rows"
    )
    target_range: Literal["auto"] | list[float | None] = key(
        "auto", "what the target can be, as [0,null], to clip intervals; auto may guess it"
    )
    features: list[str] | None = key(
        None, "the columns of predictions= for the error model; by default all", literal=True
    )
    delta: Probability = key(0.05, "the chance that the promise fails")
    loss_bound: Positive | None = key(None, "D, a limit on the loss that is known beforehand")
    clip: bool = key(False, "clip the losses to [0, D]")
    candidates: Count | None = key(None, "how many models were looked at on these examples")
    weighted: bool = key(True, "false ignores sample weights, which void the promise")
    seed: Natural = key(0, "the seed that picks any rows that are set aside for tuning")
    plots: bool = key(True, "draw the plots")

    def __post_init__(self) -> None:
        if isinstance(ends := self.target_range, list | tuple):  # no limit may be written inf
            self.target_range = [None if end in (-math.inf, math.inf) else end for end in ends]
        super().__post_init__()
        if self.thresholds != "auto" and not self.each:
            raise InputError("thresholds is about the groups of each=. Set that, or leave it out.")
        if self.target_range != "auto" and not _is_range(self.target_range):
            raise InputError("target_range is a lower and a higher end, as [0,100] or [0,null].")


def _is_range(ends: Any) -> bool:
    return len(ends) == 2 and (None in ends or ends[0] < ends[1])


SliceCount = Annotated[int, Check(lambda x: 1 <= x <= 20, "between 1 and 20")]
ConditionCount = Annotated[int, Check(lambda x: 1 <= x <= 6, "between 1 and 6")]
UnderHalf = Annotated[float, Check(lambda x: 0 < x < 0.5, "a fraction in (0, 0.5)")]


@dataclass(kw_only=True)
class ExplainKeys(DecisionKeys, ConfidenceKeys):
    """What ``explain`` looks for."""

    risk: Any = key("mean", "any monotone risk, such as cvar_0.2")
    loss: Any = key("auto", "the loss; by default zero_one for classes, else the run's or squared")
    by: list[str] | None = key(None, "the only columns to make slices of", literal=True)
    slices: SliceCount = key(5, "the most slices to look for")
    conditions: ConditionCount = key(3, "the most conditions in a slice")
    min_share: UnderHalf = key(0.02, "the smallest share of the rows in a slice")
    tail: Probability = key(0.05, "the share of examples that counts as the tail")
    importance: bool = key(True, "shuffle each input of a run, to see which matter")
    weighted: bool = key(True, "false ignores sample weights, which void the intervals")
    plots: bool = key(True, "draw the plots")
