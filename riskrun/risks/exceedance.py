"""The share of losses above a threshold."""

from dataclasses import dataclass

import torch
from torch import Tensor

from riskrun.risks.base import Holder, Risk, require_gradient
from riskrun.risks.sample import Sample, Sorted, expectation


@dataclass(frozen=True)
class Exceedance(Risk):
    """The share of losses above the threshold. For evaluation and select only.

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

    def shares(self, sample: Sample) -> Tensor:
        require_gradient(self)
        return super().shares(sample)

    def holder(self, bound: float) -> Holder:
        return Holder(1.0)

    def effective_size(self, distribution: Sorted) -> float:
        # A share is as well determined as its rarer side is large.
        above = int((distribution.values > self.threshold).sum())
        return min(above, distribution.values.shape[-1] - above)
