"""Distortion risks with a smooth spectrum, which give every loss some weight."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from riskrun.risks.base import Holder
from riskrun.risks.distortion import DistortionRisk


@dataclass(frozen=True)
class HRM(DistortionRisk):
    """Human-aligned: stresses both tails. Fixed point a in (0, 1), least slope b in (0, 1].

    g(t) = t + k·t(t − a)(t − 1), with k = 3(1 − b)/(a² − a + 1).

    >>> round(HRM(0.3, 0.4)(torch.arange(1.0, 11.0)).item(), 4)
    4.7481
    """

    a: float = 0.3
    b: float = 0.4
    family = "hrm"

    def __post_init__(self) -> None:
        self._check("a", lambda a: 0 < a < 1, "a number in (0, 1)")
        self._check("b", lambda b: 0 < b <= 1, "a number in (0, 1]")

    @property
    def _k(self) -> float:
        return 3 * (1 - self.b) / (self.a**2 - self.a + 1)

    def g(self, t: Tensor) -> Tensor:
        return t + self._k * t * (t - self.a) * (t - 1)

    def holder(self, bound: float) -> Holder:
        return Holder(bound * (1 + self._k * max(self.a, 1 - self.a)))


@dataclass(frozen=True)
class Extremile(DistortionRisk):
    """The expected worst of several random losses; order >= 1 says how many.

    g(t) = 1 − (1 − t)^r.
    """

    order: float = 2.0
    family = "extremile"
    takes_smoothing = True

    def __post_init__(self) -> None:
        self._check("order", lambda order: order >= 1, "a number of at least 1")

    def g(self, t: Tensor) -> Tensor:
        return -torch.expm1(self.order * torch.log1p(-t))

    def holder(self, bound: float) -> Holder:
        return Holder(bound * self.order)


@dataclass(frozen=True)
class Exponential(DistortionRisk):
    """Spectral, with weights that grow exponentially in the rank; aversion > 0.

    g(t) = (1 − e^(−γt))/(1 − e^(−γ)).
    """

    aversion: float = 2.0
    family = "exponential"
    takes_smoothing = True

    def __post_init__(self) -> None:
        self._check("aversion", lambda aversion: aversion > 0, "a positive number")

    def g(self, t: Tensor) -> Tensor:
        return torch.expm1(-self.aversion * t) / math.expm1(-self.aversion)

    def holder(self, bound: float) -> Holder:
        return Holder(-bound * self.aversion / math.expm1(-self.aversion))


@dataclass(frozen=True)
class Power(DistortionRisk):
    """Proportional hazard: the smaller the exponent, in (0, 1], the more averse.

    g(t) = t^p.
    """

    exponent: float = 0.5
    family = "power"
    takes_smoothing = True

    def __post_init__(self) -> None:
        self._check("exponent", lambda exponent: 0 < exponent <= 1, "a number in (0, 1]")

    def g(self, t: Tensor) -> Tensor:
        return t**self.exponent

    def holder(self, bound: float) -> Holder:
        return Holder(bound, self.exponent)


@dataclass(frozen=True)
class Wang(DistortionRisk):
    """Wang's transform: aversion > 0 stresses high losses, and aversion < 0 low ones.

    g(t) = Φ(Φ⁻¹(t) + λ).
    """

    aversion: float = 0.5
    family = "wang"
    takes_smoothing = True

    def __post_init__(self) -> None:
        self._check("aversion", lambda aversion: True, "a finite number")

    def g(self, t: Tensor) -> Tensor:
        return torch.special.ndtr(torch.special.ndtri(t) + self.aversion)


@dataclass(frozen=True)
class CPT(DistortionRisk):
    """Tversky and Kahneman's probability weighting; exponent in [0.28, 1].

    g(t) = t^γ/(t^γ + (1 − t)^γ)^(1/γ), which is not monotone for smaller γ.
    """

    exponent: float = 0.61
    family = "cpt"

    def __post_init__(self) -> None:
        self._check("exponent", lambda exponent: 0.28 <= exponent <= 1, "a number in [0.28, 1]")

    def g(self, t: Tensor) -> Tensor:
        raised = t**self.exponent
        return raised / (raised + (1 - t) ** self.exponent) ** (1 / self.exponent)
