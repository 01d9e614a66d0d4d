"""A concave distortion, smoothed by a chi-square penalty on its weights.

The best weights come from an isotonic regression. SciPy solves that on the CPU. On a GPU it is
solved in a fixed number of tensor operations, so that the host never waits for a value.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.errors import InputError
from riskrun.risks.base import Holder, Influence, Risk, shortest
from riskrun.risks.distortion import DistortionRisk
from riskrun.risks.sample import Sample, Sorted, expectation, is_eager


@dataclass(frozen=True)
class Smoothed(Risk):
    """max of q·ℓ − smoothing·χ²(q), over all mixtures q of the risk's weights in any order.

    It lies between the mean and the risk, and its gradient is continuous. ``smoothing`` is in the
    units of the loss.

    >>> from riskrun.risks import CVaR
    >>> round(Smoothed(CVaR(0.25), 0.1)(torch.arange(1.0, 11.0)).item(), 4)
    8.94
    """

    risk: Risk
    smoothing: float = 0.1
    family = "smoothed"
    monotone = True

    def __post_init__(self) -> None:
        self._check("smoothing", lambda smoothing: smoothing > 0, "a positive number")
        if not (isinstance(self.risk, DistortionRisk) and self.risk.is_concave):
            raise InputError(
                f"{self.risk} cannot be smoothed: that takes one distortion risk whose g is "
                "concave, such as cvar, max, extremile, exponential or power."
            )

    @property
    def name(self) -> str:
        return f"{self.risk.name}_smoothed_{shortest(self.smoothing)}"

    @property
    def parameters(self) -> dict[str, Any]:
        return {**self.risk.parameters, "smoothing": self.smoothing}

    def _density(self, distribution: Sorted) -> tuple[Tensor, Tensor]:
        """q/p and p at each position of one distribution."""
        assert isinstance(self.risk, DistortionRisk)
        x, mass, nu = distribution.values, distribution.mass, self.smoothing
        mass = torch.full_like(x, 1 / len(x)) if mass is None else mass
        sigma, counts = self.risk.position_weights(distribution), mass > 0
        # The most that q/p can be at a position: the risk's weight from there on, over the mass.
        weight_above, mass_above = (part.flip(0).cumsum(0).flip(0) for part in (sigma, mass))
        steepest = torch.where(mass_above > 0, weight_above / mass_above, 0)
        # Neighbours further apart than this never share a block, so the gaps can be capped. That
        # keeps a huge or infinite loss from swamping the others in a sum. The unit is 2ν.
        steps = (x.diff() / (2 * nu)).nan_to_num().minimum(2 * steepest[1:])
        near = torch.cat([x.new_zeros(1), steps.cumsum(0)])
        sums = mass * near - sigma
        if x.is_cpu and is_eager(x):
            (rows,) = counts.numpy().nonzero()
            blocks = torch.arange(len(x), device=x.device)
            found = blocks_on_host(sums.numpy()[rows], mass.numpy()[rows])
            blocks.numpy()[rows] = rows[found]
        else:
            blocks = blocks_on_device(sums, mass, near[0] - 2, near[-1] + 1)

        def block_sum(values: Tensor) -> Tensor:
            return torch.zeros_like(values).index_add(0, blocks, values)[blocks]

        offsets = near - near[blocks]
        density = offsets + block_sum(sigma - mass * offsets) / block_sum(mass)
        density = torch.where(counts, density.clamp(min=0).minimum(steepest), 0)
        return torch.where(x[-1].isnan(), math.nan, density), mass

    def _solve(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """The best weights, in the examples' order, and their penalty."""
        distribution, order = sample.ranked()
        density, mass = self._density(distribution)
        shares = torch.empty_like(density).scatter(0, order, density * mass)
        return shares, self.smoothing * mass.dot((density - 1).square())

    def shares(self, sample: Sample) -> Tensor:
        return self._solve(sample)[0].to(sample.losses.dtype)

    def of_sample(self, sample: Sample) -> Tensor:
        shares, penalty = self._solve(sample)
        return (expectation(sample.losses.double(), shares) - penalty).to(sample.losses.dtype)

    def holder(self, bound: float) -> Holder | None:
        return self.risk.holder(bound)

    def influence(self, table: Sorted) -> Influence:
        (density, masses), unsmoothed = self._density(table), self.risk.influence(table)
        # The nearest loss that counts, on either side of each place in the table.
        x, n = table.values, len(table.values)
        positions = torch.arange(n, device=x.device)
        below = torch.where(masses > 0, positions, -1).cummax(0).values
        above = torch.where(masses > 0, positions, n).flip(0).cummin(0).values.flip(0)
        below = torch.cat([below.new_full((1,), -1), below])
        above = torch.cat([above, above.new_full((1,), n)])

        def slope(current: Tensor, stored: Tensor, mass: Tensor) -> Tensor:
            # The density follows the unsmoothed one, but rises by at most 1/2ν per unit of loss.
            def line_through(at: Tensor, otherwise: float) -> Tensor:
                line = density[at % n] + (current - x[at % n]) / (2 * self.smoothing)
                return torch.where((at >= 0) & (at < n), line, otherwise)

            most = line_through(below[torch.searchsorted(x, current, right=True)], math.inf)
            least = line_through(above[torch.searchsorted(x, current)], -math.inf)
            return unsmoothed(current, stored, mass).clamp(least, most)

        return slope


#: Halvings of the fitted values' range, down to float64's precision.
BISECTIONS = 52
#: Up to this many positions, comparing all runs at once takes far fewer operations than bisecting.
FEW = 1024


def blocks_on_host(sums: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """The blocks of the isotonic regression of ``sums / mass``, with positive weights ``mass``.

    A block is a run of positions with one fitted value. Returns, for each position, the first
    position of its block.
    """
    from scipy.optimize import isotonic_regression

    edges = isotonic_regression(sums / mass, weights=mass).blocks
    return np.repeat(edges[:-1], np.diff(edges))


def _blocks_from_all_runs(sums: Tensor, mass: Tensor) -> Tensor:
    """The blocks, by comparing all runs.

    A block starts at a position if every run that ends before it has a lower mean than every run
    that starts at it.
    """
    n = len(sums)
    weights = mass.expand(n, n).triu().cumsum(1)
    means = sums.expand(n, n).triu().cumsum(1) / weights
    ending = torch.where(weights > 0, means, -math.inf).amax(0)
    starting = torch.where(weights > 0, means, math.inf).amin(1)
    positions = torch.arange(n, device=sums.device)
    return torch.where(ending.roll(1) < starting, positions, 0).cummax(0).values


def blocks_on_device(sums: Tensor, mass: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Bisect the fitted values, which lie in [``low``, ``high``], with no value read on the host.

    Within a block, the fit exceeds a level from the position at which the running sum of the excess
    over that level is smallest.
    """
    if (n := len(sums)) <= FEW:
        return _blocks_from_all_runs(sums, mass)
    positions = torch.arange(n, device=sums.device)
    blocks, floor, width = torch.zeros_like(positions), low.expand(n), high - low
    for _ in range(BISECTIONS):
        width = width / 2
        after = (sums - (floor + width) * mass).cumsum(0)
        before = torch.cat([after.new_zeros(1), after[:-1]])
        least = torch.full_like(after, math.inf)
        least = least.scatter_reduce(0, blocks, torch.minimum(before, after), "amin")
        candidates = torch.where(before == least[blocks], positions, n)
        cut = torch.full_like(blocks, n).scatter_reduce(0, blocks, candidates, "amin")[blocks]
        blocks = torch.where(positions >= cut, cut, blocks)
        floor = torch.where(positions >= cut, floor + width, floor)
    return blocks
