"""Risks made of the first two moments."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from riskrun.risks.base import Holder, Influence, Risk, WeightedSum
from riskrun.risks.quantile import Mean
from riskrun.risks.sample import Sample, Sorted, expectation


def _variance(x: Tensor, mass: Tensor | None) -> Tensor:
    if mass is not None:
        x = torch.where((mass == 0) & x.isinf(), 0, x)
    centred = x - expectation(x, mass)[..., None]
    if mass is None:
        return torch.einsum("...i,...i", centred, centred) / x.shape[-1]
    return expectation(centred.square(), mass)


@dataclass(frozen=True)
class Variance(Risk):
    """The variance of the losses, divided by n.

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
