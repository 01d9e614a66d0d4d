"""The blocks of a weighted isotonic regression: runs of positions that share one fitted value.

Each function fits ``sums / mass``, and gives each position the first position of its block.
"""

import math

import numpy as np
import torch
from torch import Tensor

#: Halvings of the fitted values' range, after which float64 tells no more apart.
BISECTIONS = 52
#: Up to this many positions, comparing all runs at once takes far fewer operations than bisecting.
FEW = 1024


def blocks_on_host(sums: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Pool adjacent violators. Every mass is positive."""
    n, starts = sums.size, np.arange(sums.size)
    while True:  # pool whole falling runs at once, while that removes many
        means = sums / mass
        rises = np.append(True, means[1:] > means[:-1])
        if np.count_nonzero(rises) > 0.9 * rises.size - 8:
            break
        (kept,) = rises.nonzero()
        starts, sums, mass = starts[kept], np.add.reduceat(sums, kept), np.add.reduceat(mass, kept)

    # The rest one at a time. ``before`` links each block to the one before it.
    kept, before, at = np.ones(starts.size, bool), np.arange(starts.size) - 1, 0
    sums, mass = sums.copy(), mass.copy()
    for violator in (~rises).nonzero()[0].tolist():
        if violator < at:
            continue
        first, at = violator, violator + 1
        total, weight = sums.item(first), mass.item(first)
        while True:
            other = before.item(first)
            if other >= 0 and sums.item(other) / mass.item(other) >= total / weight:
                kept[first], first = False, other
            elif at < starts.size and means.item(at) <= total / weight:
                kept[at], other, at = False, at, at + 1
            else:
                break
            total, weight = total + sums.item(other), weight + mass.item(other)
        sums[first], mass[first] = total, weight
        before[at : at + 1] = first
    starts = starts[kept]
    return np.repeat(starts, np.diff(starts, append=n))


def _blocks_from_all_runs(sums: Tensor, mass: Tensor) -> Tensor:
    """A block starts where every run that ends before has a lower mean than any that starts."""
    n = len(sums)
    weights = mass.expand(n, n).triu().cumsum(1)
    means = sums.expand(n, n).triu().cumsum(1) / weights
    ending = torch.where(weights > 0, means, -math.inf).amax(0)
    starting = torch.where(weights > 0, means, math.inf).amin(1)
    positions = torch.arange(n, device=sums.device)
    return torch.where(ending.roll(1) < starting, positions, 0).cummax(0).values


def blocks_on_device(sums: Tensor, mass: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Bisect the fitted values, which lie in [``low``, ``high``], with no value read on the host.

    Within a block, the fit exceeds a level from where the running sum of the excess is least.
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
