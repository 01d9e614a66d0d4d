"""Risks made of expectations, which need no sorting: entropic, variance and exceedance."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from riskrun.risks.base import Holder, Influence, Risk, WeightedSum
from riskrun.risks.quantile import Mean
from riskrun.risks.sample import Sample, Sorted, expectation


@dataclass(frozen=True)
class Entropic(Risk):
    """Exponential tilting: aversion > 0 stresses high losses, aversion < 0 plays them down.

    ρ = (1/t)·log mean e^(tℓ), computed without overflow.

    >>> round(Entropic(100)(torch.arange(1.0, 11.0)).item(), 4)
    9.977
    """

    aversion: float = 1.0
    family = "entropic"
    monotone = True

    def __post_init__(self) -> None:
        self._check("aversion", lambda aversion: aversion != 0, "a number other than 0")

    def _value(self, x: Tensor, mass: Tensor | None, peak: Tensor | None = None) -> Tensor:
        t = self.aversion
        if mass is not None:
            x = torch.where((mass == 0) & ~x.isnan(), -t * math.inf, x)
        if peak is None:
            peak = x.detach().amax(-1, True) if t > 0 else x.detach().amin(-1, True)
        peak = torch.where(peak.isinf(), 0, peak)
        tilted = (x - peak).mul_(t)
        # log1p(mean(expm1)) is accurate if t·ℓ is near 0. log(mean(exp)) is accurate if that mean
        # is near 0.
        if mass is None:
            return peak[..., 0] + tilted.expm1_().mean(-1).log1p() / t
        plain = expectation(tilted.exp(), mass)
        near_one = expectation(tilted.expm1(), mass).clamp(min=-0.75).log1p()
        return peak[..., 0] + torch.where(plain > 0.5, near_one, plain.log()) / t

    def of_sample(self, sample: Sample) -> Tensor:
        return self._value(sample.losses.double(), sample.mass).to(sample.losses.dtype)

    def of_sorted(self, distribution: Sorted) -> Tensor:
        x, mass = distribution.values, distribution.mass
        peak = x[..., -1:] if self.aversion > 0 else x[..., :1]
        return self._value(x, mass, peak if mass is None else None)

    def holder(self, bound: float) -> Holder | None:
        t = abs(self.aversion)
        return Holder(math.expm1(t * bound) / t) if t * bound < 700 else None

    def influence(self, table: Sorted) -> Influence:
        value = self.of_sorted(table)

        def slope(current: Tensor, stored: Tensor, mass: Tensor) -> Tensor:
            # The normaliser counts the example at its current loss, which caps its share at 1.
            others = (1 - mass * torch.exp(self.aversion * (stored - value))).clamp(min=1e-12)
            return 1 / (mass + others * torch.exp(self.aversion * (value - current)))

        return slope


def _variance(x: Tensor, mass: Tensor | None) -> Tensor:
    if mass is not None:
        x = torch.where((mass == 0) & x.isinf(), 0, x)
    centred = x - expectation(x, mass)[..., None]
    if mass is None:
        return torch.einsum("...i,...i", centred, centred) / x.shape[-1]
    return expectation(centred.square(), mass)


@dataclass(frozen=True)
class Variance(Risk):
    """The variance of the losses, with the denominator n rather than n − 1.

    >>> Variance()([1.0, 3.0]).item()
    1.0
    """

    family = "variance"

    @property
    def loss_power(self) -> int:
        return 2

    def of_sample(self, sample: Sample) -> Tensor:
        return _variance(sample.losses.double(), sample.mass).to(sample.losses.dtype)

    def of_sorted(self, distribution: Sorted) -> Tensor:
        return _variance(distribution.values, distribution.mass)

    def holder(self, bound: float) -> Holder:
        return Holder(3 * bound**2)

    def extremes(self, best: Sorted, worst: Sorted) -> tuple[float, float]:
        # Variance is not monotone, but both moments are, measured from the least possible loss.
        origin = best.values[0]
        (low, low_square), (high, high_square) = (
            [float(expectation((side.values - origin) ** k, side.mass)) for k in (1, 2)]
            for side in (best, worst)
        )
        widest = float(worst.values[-1] - origin) ** 2 / 4
        return max(low_square - high**2, 0.0), min(high_square - low**2, widest)

    def influence(self, table: Sorted) -> Influence:
        mean = expectation(table.values, table.mass)
        return lambda current, stored, mass: 2 * (current - mean - mass * (current - stored))


@dataclass(frozen=True)
class MeanVariance(WeightedSum):
    """The mean plus aversion times the variance.

    >>> MeanVariance(0.5)([1.0, 3.0]).item()
    2.5
    """

    aversion: float = 0.5
    family = "mean_variance"

    def __post_init__(self) -> None:
        self._check("aversion", lambda aversion: True, "a finite number")

    @cached_property
    def terms(self) -> list[tuple[float, Risk]]:
        return [(1.0, Mean()), *([(self.aversion, Variance())] if self.aversion else [])]


@dataclass(frozen=True)
class Exceedance(Risk):
    """The share of losses above the threshold. It cannot be an objective.

    >>> Exceedance(7)(torch.arange(1, 11)).item()
    0.3
    """

    threshold: float = 1.0
    family = "exceedance"
    monotone = True

    def __post_init__(self) -> None:
        self._check("threshold", lambda threshold: True, "a finite number")

    @property
    def has_gradient(self) -> bool:
        return False

    def _share(self, x: Tensor, mass: Tensor | None) -> Tensor:
        return expectation(torch.where(x.isnan(), x, x > self.threshold), mass).clamp(max=1)

    def of_sample(self, sample: Sample) -> Tensor:
        return self._share(sample.losses.detach().double(), sample.mass).to(sample.losses.dtype)

    def of_sorted(self, distribution: Sorted) -> Tensor:
        return self._share(distribution.values, distribution.mass)

    def holder(self, bound: float) -> Holder:
        return Holder(1.0)

    def effective_size(self, distribution: Sorted) -> float:
        # A share is determined by the examples on whichever side of the threshold has fewer.
        above = int((distribution.values > self.threshold).sum())
        return min(above, distribution.values.shape[-1] - above)
