"""Optimised certainty equivalents: the entropic risk in closed form, and a user's own φ."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from riskrun.errors import InputError
from riskrun.risks.base import Holder, Influence, Risk
from riskrun.risks.custom import Elementwise, name_of, probe
from riskrun.risks.portable import call_anywhere
from riskrun.risks.sample import Sample, Sorted, expectation

#: A fixed count needs no stopping test, so no synchronisation. It resolves 10⁻²⁴ of the range.
BISECTIONS = 80


@dataclass(frozen=True)
class Entropic(Risk):
    """Exponential tilting by aversion, which is not 0; negative plays down outliers.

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
        # log1p of a mean of expm1 stays exact as t·ℓ → 0; the plain form, as the mean → 0.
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


class OCE(Risk):
    """inf over λ of λ + E φ(ℓ − λ), for a convex, non-decreasing ``phi``.

    φ(0) is 0, and 1 is a slope of φ at 0. φ may have kinks; the gradient is still exact.

    >>> cvar = OCE(lambda x: x.relu() / 0.25)
    >>> round(cvar(torch.arange(1.0, 11.0)).item(), 4)
    9.2
    """

    monotone = True
    _sign = 1.0

    def __init__(self, phi: Elementwise, name: str | None = None) -> None:
        self._phi = phi
        self._name = name_of(phi, name, "oce" if self._sign > 0 else "inverted_oce")
        grid = torch.arange(-256, 257, dtype=torch.float64) / 256
        values = probe(phi, grid, "phi")
        slack = 1e-9 * (1 + values.abs())
        convex = (values.diff(n=2) >= -slack[2:]).all() and (values.diff() >= -slack[1:]).all()
        if not (convex and abs(values[256]) < 1e-9 and (values >= grid - slack).all()):
            raise InputError(
                f"phi of {self._name} must be convex and non-decreasing, with phi(0) = 0 and "
                "phi(x) >= x."
            )

    @property
    def name(self) -> str:
        return self._name

    def phi(self, x: Tensor) -> Tensor:
        return call_anywhere(self._phi, x)

    def slopes(self, x: Tensor) -> Tensor:
        """φ′, elementwise."""
        with torch.inference_mode(False), torch.enable_grad():
            leaf = x.detach().clone().requires_grad_()
            return torch.autograd.grad(self.phi(leaf).sum(), leaf)[0]

    def _solve(self, x: Tensor, mass: Tensor | None) -> list[tuple[Tensor, Tensor]]:
        """Two λ that bracket the optimum, with the shares that make the mean slope exactly 1.

        At a kink the optimum is one of the losses, and neither side's slopes sum to 1 alone.
        """
        x = x.detach()

        def mean_slope(shift: Tensor) -> Tensor:
            return expectation(self.slopes(x - shift), mass)[..., None]

        finite = x.nan_to_num(0, 0, 0)
        low, high = finite.amin(-1, True), finite.amax(-1, True)
        margin = 1e-9 * (low.abs() + high.abs()) + 1e-100
        low, high = low - margin, high + margin
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            rises = mean_slope(middle) > 1
            low, high = torch.where(rises, middle, low), torch.where(rises, high, middle)
        steep, flat = mean_slope(low), mean_slope(high)
        share = ((1 - flat) / (steep - flat)).nan_to_num(0.5).clamp(0, 1)
        return [(share, low), (1 - share, high)]

    def _value(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        x = self._sign * losses
        if mass is not None:  # φ must not overflow on an example that does not count
            x = torch.where((mass == 0) & ~x.isnan(), x.detach().amin(-1, True), x)
        low, high = (
            share[..., 0] * (shift[..., 0] + expectation(self.phi(x - shift), mass))
            for share, shift in self._solve(x, mass)
        )
        value = torch.where(low.isinf() | high.isinf(), math.inf, low + high)
        return torch.where(x.isnan().any(-1), math.nan, self._sign * value)

    def of_sample(self, sample: Sample) -> Tensor:
        return self._value(sample.losses.double(), sample.mass).to(sample.losses.dtype)

    def of_sorted(self, distribution: Sorted) -> Tensor:
        return self._value(distribution.values, distribution.mass)

    def holder(self, bound: float) -> Holder | None:
        constant = float(self.phi(torch.tensor([bound], dtype=torch.float64)))
        return Holder(constant) if math.isfinite(constant) else None

    def influence(self, table: Sorted) -> Influence:
        bracket = self._solve(self._sign * table.values, table.mass)

        def slope(current: Tensor, stored: Tensor, mass: Tensor) -> Tensor:
            low, high = (share * self.slopes(self._sign * current - at) for share, at in bracket)
            return torch.minimum(low + high, 1 / mass)  # no example's share exceeds 1

        return slope


class InvertedOCE(OCE):
    """sup over λ of λ − E φ(λ − ℓ), the risk-seeking mirror image of :class:`OCE`."""

    _sign = -1.0
