"""The worst mean over all reweightings q of the examples within a divergence of their masses p.

These are the risks of distributionally robust optimisation. The worst q/p, the *density*, is a
rising function of the loss with two or three parameters. On the CPU they are iterated until they
converge. A GPU takes a fixed number of steps, so that the host never waits for a value.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from riskrun.risks.base import Holder, Influence, Risk
from riskrun.risks.sample import Sample, Sorted, expectation

#: q/p as a function of the standardised loss, which is 0 at the largest loss and −1 at the least.
Density = Callable[[Tensor], Tensor]
#: A standardised loss of −∞ is replaced by −FAR, whose square is finite.
FAR = 1e100
#: KL's tilt is sought between e^−TILTS and e^TILTS. The bisections resolve 10⁻¹⁵ of it.
TILTS, BISECTIONS = 700.0, 60


def _average(values: np.ndarray, mass: np.ndarray | None, n: int) -> float:
    """Σ p·values over some of n examples. It avoids BLAS, whose threads slow torch's down."""
    return float(values.sum() / n if mass is None else np.einsum("i,i", values, mass))


@dataclass(frozen=True)
class _Ball(Risk):
    radius: float = 1.0
    monotone = True

    def __post_init__(self) -> None:
        self._check("radius", lambda radius: radius > 0, "a positive number")

    @abstractmethod
    def _on_host(self, z: np.ndarray, mass: np.ndarray | None) -> Density:
        """The density for standardised losses that are finite, and whose masses are positive."""

    @abstractmethod
    def _on_device(self, z: Tensor, mass: Tensor) -> Density:
        """The density for any losses and masses."""

    def _solve(self, sample: Sample) -> tuple[Density, Callable[[Tensor], Tensor], Tensor]:
        """The density, the map that standardises a loss, and the sample's standardised losses."""
        x, mass = sample.losses.detach(), sample.mass
        if sample.on_host:
            values = x.numpy()
            masses = None if mass is None else mass.numpy()
            counts = None if masses is None or masses.all() else masses > 0
            counted = values if counts is None else values[counts]
            top = float(counted.max())
            spread = top - float(counted.min())
            if math.isfinite(spread) and (counts is None or np.isfinite(values).all()):
                spread = spread or 1.0
                z = np.subtract(values, top, dtype=np.float64)
                z /= spread
                if counts is None or masses is None:
                    density = self._on_host(z, masses)
                else:
                    density = self._on_host(z.clip(-1, 0, out=z)[counts], masses[counts])
                return density, lambda losses: (losses - top) / spread, torch.from_numpy(z)
        x = x.double()
        mass = torch.full_like(x, 1 / len(x)) if mass is None else mass
        highest = torch.where(mass > 0, x, -math.inf).amax()
        width = highest - torch.where((mass > 0) & x.isfinite(), x, highest).amin()
        width = torch.where((width > 0) & width.isfinite(), width, 1.0)

        def standardise(losses: Tensor) -> Tensor:
            return torch.where(losses == highest, 0, (losses - highest) / width).clamp(min=-FAR)

        standardised = standardise(x).clamp(max=0)
        return self._on_device(standardised, mass), standardise, standardised

    def shares(self, sample: Sample) -> Tensor:
        density, _, z = self._solve(sample)
        shares = density(z).div_(len(z)) if sample.mass is None else density(z).mul_(sample.mass)
        return shares.to(sample.losses.dtype)

    def of_sample(self, sample: Sample) -> Tensor:
        losses, shares = sample.losses, self.shares(sample)
        if sample.on_host and (value := (losses * shares).sum()).isfinite():
            return value
        return expectation(losses, shares)

    def influence(self, table: Sorted) -> Influence:
        density, standardise, _ = self._solve(Sample(table.values, table.mass))

        def slope(current: Tensor, stored: Tensor, mass: Tensor) -> Tensor:
            # The normaliser counts the example at its current loss, which caps its share at 1.
            others = (1 - mass * density(standardise(stored))).clamp(min=1e-12)
            return torch.where(mass > 0, 1 / (mass + others / density(standardise(current))), 0)

        return slope


@dataclass(frozen=True)
class ChiSquare(_Ball):
    """The worst mean over reweightings within a chi-square divergence of radius > 0.

    χ²(q) = Σ (qᵢ − pᵢ)²/pᵢ. The weights rise linearly from some loss on. While none is zero, the
    risk is the mean plus √radius standard deviations.

    >>> round(ChiSquare(1)(torch.arange(1.0, 11.0)).item(), 4)
    8.2649
    """

    family = "chi_square"

    def _on_host(self, z: np.ndarray, mass: np.ndarray | None) -> Density:
        # Solve as if weights could be negative, drop the examples with negative weights, and
        # repeat. No dropped example has weight at the optimum.
        n, dropped = z.size, 0.0
        while True:
            kept = z.size / n if mass is None else float(mass.sum())
            mean = _average(z, mass, n) / kept
            centred = z - mean
            variance = _average(np.square(centred, out=centred), mass, n) / kept
            if variance == 0:
                return lambda z: torch.where(z >= mean, 1 / kept, 0 * z)
            slope = math.sqrt(max(self.radius * kept - dropped, 0)) / math.sqrt(variance)
            weighted = z >= min(mean - 1 / slope if slope else -math.inf, 0)
            if weighted.all():
                return lambda z: (z - mean).mul_(slope / kept).add_(1 / kept).clamp_(min=0)
            z = z.compress(weighted)
            if mass is None:
                dropped = (n - z.size) / n
            else:
                dropped, mass = dropped + float(mass[~weighted].sum()), mass[weighted]

    def _on_device(self, z: Tensor, mass: Tensor) -> Density:
        # The first two moments of (z − η)₊ for η at each loss. Summing from the largest loss down
        # keeps every term positive.
        falling, order = z.sort(descending=True)
        above, steps = mass[order].cumsum(0)[:-1], -falling.diff()
        first = torch.cat([z.new_zeros(1), (above * steps).cumsum(0)])
        second = torch.cat([z.new_zeros(1), (steps * (first[:-1] + first[1:])).cumsum(0)])
        reached = (first == 0) | (second > (1 + self.radius) * first.square())
        weighted = z >= torch.where(reached, falling, 0).amin()

        inside = torch.where(weighted, mass, 0)
        kept, dropped = inside.sum(), (mass - inside).sum()
        mean = (inside * z).sum() / kept
        variance = (inside * (z - mean).square()).sum() / kept
        slope = (self.radius * kept - dropped).clamp(min=0).sqrt() / variance.sqrt()

        def density(z: Tensor) -> Tensor:
            line = (1 + slope * (z - mean)).clamp(min=0)
            return torch.where(variance == 0, z >= mean, line) / kept

        return density

    def holder(self, bound: float) -> Holder:
        return Holder(bound * math.sqrt(1 + self.radius), 0.5)


@dataclass(frozen=True)
class KL(_Ball):
    """The worst mean over reweightings within a Kullback-Leibler divergence of radius > 0.

    KL(q) = Σ qᵢ log(qᵢ/pᵢ). The weights rise exponentially with the loss. It is also called the
    entropic value at risk.

    >>> round(KL(0.1)(torch.arange(1.0, 11.0)).item(), 4)
    6.7713
    """

    radius: float = 0.1
    family = "kl"

    def _on_host(self, z: np.ndarray, mass: np.ndarray | None) -> Density:
        n, work = z.size, np.empty_like(z)

        def tilted(tilt: float) -> tuple[float, float, float]:
            """The normaliser, and the mean and variance under q ∝ p·e^(tilt·z)."""
            # torch's float64 exp is several times as fast as NumPy's, unless it underflows.
            torch.from_numpy(np.multiply(z, tilt, out=work)).clamp_(min=-TILTS).exp_()
            total = _average(work, mass, n)
            mean = _average(np.multiply(work, z, out=work), mass, n) / total
            return total, mean, _average(np.multiply(work, z, out=work), mass, n) / total - mean**2

        at_top = _average(z == 0, mass, n)
        if -math.log(at_top) <= self.radius:
            return lambda z: torch.where(z >= 0, 1 / at_top, 0 * z)
        # Newton's method on log KL against log tilt, which is nearly a line, inside a bracket.
        low, high, reach = -TILTS, TILTS, 1.0
        log_tilt = (math.log(2 * self.radius) - math.log(max(tilted(0)[2], 1e-16))) / 2
        for _ in range(4 * BISECTIONS):
            tilt = math.exp(log_tilt)
            total, mean, variance = tilted(tilt)
            divergence = tilt * mean - math.log(total)
            if abs(divergence - self.radius) <= 1e-15 * (1 + abs(tilt * mean)) + 1e-13 * divergence:
                break
            low, high = (log_tilt, high) if divergence < self.radius else (low, log_tilt)
            if high - low < 1e-13:
                break
            step = math.copysign(math.inf, self.radius - divergence)
            if divergence > 0 and (rate := tilt * (tilt * variance) / divergence) > 0:
                step = math.log(self.radius / divergence) / rate
            if abs(step) > reach:
                step, reach = math.copysign(reach, step), 2 * reach
            log_tilt = log_tilt + step if low < log_tilt + step < high else (low + high) / 2
        return lambda z: (z * tilt).exp_().div_(total)

    def _on_device(self, z: Tensor, mass: Tensor) -> Density:
        low, width = z.new_full((), -TILTS), 2 * TILTS
        for _ in range(BISECTIONS):
            width /= 2
            exponents = (z * (low + width).exp()).clamp(min=-1e4)
            weights = mass * exponents.exp()
            total = weights.sum()
            inside = weights.dot(exponents) / total - total.log() <= self.radius
            low = torch.where(inside, low + width, low)
        tilt = low.exp()
        total = mass.dot((z * tilt).exp())
        return lambda z: (z * tilt).exp() / total
