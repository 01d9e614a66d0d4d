"""The keys of confidence intervals and of complexity measures."""

from dataclasses import dataclass
from typing import Annotated, Literal

from riskrun.options import Check, Count, Natural, Options, Positive, Probability, key

Resamples = Annotated[int, Check(lambda x: 100 <= x <= 100_000, "between 100 and 100000")]


@dataclass(kw_only=True)
class ConfidenceKeys(Options):
    """How sure a bound must be, and what is known about the losses."""

    delta: Probability = key(0.05, "the chance that any interval fails")
    loss_bound: Positive | None = key(None, "D, a limit on the loss that is known beforehand")
    clip: bool = key(False, "clip the losses to [0, D]")
    candidates: Count | None = key(None, "how many models were looked at on these examples")
    seed: Natural = key(0, "of the random draws")


@dataclass(kw_only=True)
class IntervalKeys(ConfidenceKeys):
    method: Literal["band", "dkw", "theorem", "bootstrap"] | None = key(
        None, "band (the default with D and independent rows), dkw, theorem or bootstrap"
    )
    resamples: Resamples = key(1000, "of the bootstrap")


@dataclass(kw_only=True)
class ComplexityKeys(ConfidenceKeys):
    draws: Count = key(1000, "of the random signs")
    width: Positive | None = key(None, "the wanted interval width; by default D/10")
    vc_dimension: Count | None = key(None, "of the model class, for 0/1 losses")
    lipschitz: Positive = key(1.0, "of a map applied to the losses, for the contraction bound")
