"""Distortion risks that average one range of quantiles."""

from dataclasses import dataclass

import torch
from torch import Tensor

from riskrun.risks.base import Holder
from riskrun.risks.distortion import DistortionRisk
from riskrun.risks.sample import Sample, Sorted, expectation

#: Probabilities this close count as equal, so that rounding gives no weight to an outlier.
ROUNDING = 1e-14


def _ramp(t: Tensor, start: float, width: float) -> Tensor:
    """0 up to ``start``, then a straight line that reaches 1 after ``width``."""
    rise, slack = (t - start).div_(width), min(ROUNDING / width, 1e-6)
    return rise.masked_fill_(rise >= 1 - slack, 1).masked_fill_(rise <= slack * (start > 0), 0)


@dataclass(frozen=True)
class Mean(DistortionRisk):
    """The average loss.

    g(t) = t.
    """

    family = "mean"
    is_ramp = True

    def g(self, t: Tensor) -> Tensor:
        return t

    def of_sample(self, sample: Sample) -> Tensor:
        return expectation(sample.losses, sample.mass).to(sample.losses.dtype)

    def shares(self, sample: Sample) -> Tensor:
        if sample.mass is None:
            return torch.full_like(sample.losses, 1 / len(sample.losses))
        return sample.mass.to(sample.losses.dtype)

    def holder(self, bound: float) -> Holder:
        return Holder(bound)


@dataclass(frozen=True)
class _Tail(DistortionRisk):
    alpha: float = 0.05
    is_ramp = True

    def __post_init__(self) -> None:
        self._check("alpha", lambda alpha: 0 < alpha <= 1, "a fraction in (0, 1]")

    def holder(self, bound: float) -> Holder:
        return Holder(bound / self.alpha)


@dataclass(frozen=True)
class CVaR(_Tail):
    """The mean of the worst fraction alpha, in (0, 1].

    g(t) = min(t/α, 1).

    >>> CVaR(0.25)([0.0] * 9 + [1.0]).item()
    0.4
    """

    family = "cvar"
    takes_smoothing = True

    def g(self, t: Tensor) -> Tensor:
        return _ramp(t, 0.0, self.alpha)


@dataclass(frozen=True)
class InvertedCVaR(_Tail):
    """The mean of the best fraction alpha, in (0, 1].

    g(t) = max((t − 1 + α)/α, 0).
    """

    family = "inverted_cvar"

    def g(self, t: Tensor) -> Tensor:
        return _ramp(t, 1 - self.alpha, self.alpha)


@dataclass(frozen=True)
class Trimmed(DistortionRisk):
    """The mean without the best and the worst fraction alpha, in [0, 0.5).

    g(t) = clip((t − α)/(1 − 2α), 0, 1).
    """

    alpha: float = 0.05
    family = "trimmed"
    is_ramp = True

    def __post_init__(self) -> None:
        self._check("alpha", lambda alpha: 0 <= alpha < 0.5, "a fraction in [0, 0.5)")

    def g(self, t: Tensor) -> Tensor:
        return _ramp(t, self.alpha, 1 - 2 * self.alpha)

    def holder(self, bound: float) -> Holder:
        return Holder(bound / (1 - 2 * self.alpha))


@dataclass(frozen=True)
class DORO(_Tail):
    """CVaR at alpha of what is left without the worst fraction epsilon, in [0, 1), as outliers.

    g(t) = clip((t − ε)/(α(1 − ε)), 0, 1), from Zhai et al. (2021).

    >>> DORO(0.5, 0.2)(torch.arange(1.0, 11.0)).item()
    6.5
    """

    epsilon: float = 0.01
    family = "doro"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("epsilon", lambda epsilon: 0 <= epsilon < 1, "a fraction in [0, 1)")

    @property
    def width(self) -> float:
        """The fraction of all examples that it averages."""
        return self.alpha * (1 - self.epsilon)

    def g(self, t: Tensor) -> Tensor:
        return _ramp(t, self.epsilon, self.width)

    def holder(self, bound: float) -> Holder:
        return Holder(bound / self.width)


@dataclass(frozen=True)
class ValueAtRisk(DistortionRisk):
    """The 1 − alpha quantile of the losses, for alpha in (0, 1).

    g(t) = 1{t > α}.

    >>> ValueAtRisk(0.29)(torch.arange(1.0, 101.0)).item()
    71.0
    """

    alpha: float = 0.05
    family = "value_at_risk"
    is_ramp = True

    def __post_init__(self) -> None:
        self._check("alpha", lambda alpha: 0 < alpha < 1, "a fraction in (0, 1)")

    def g(self, t: Tensor) -> Tensor:
        return (t > self.alpha * (1 + 100 * ROUNDING)).to(t.dtype)

    def effective_size(self, distribution: Sorted) -> float:
        # A quantile is determined by the examples on whichever side of it has fewer.
        return min(self.alpha, 1 - self.alpha) * distribution.values.shape[-1]


@dataclass(frozen=True)
class Max(DistortionRisk):
    """The largest loss.

    g(t) = 1{t > 0}.
    """

    family = "max"
    takes_smoothing = True
    is_ramp = True

    def g(self, t: Tensor) -> Tensor:
        return (t > 0).to(t.dtype)
