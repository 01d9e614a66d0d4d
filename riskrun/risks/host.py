"""NumPy kernels for unweighted losses on the CPU, where NumPy's vectorised sort beats torch's.

``levels`` is g(1 − k/n) for k = 0…n, so positions i…j−1 together weigh levels[i] − levels[j].
"""

from typing import Any, NamedTuple

import numpy as np
import torch

#: Below this many losses, call overhead matters more than the algorithm.
SMALL = 2048


class Ranking(NamedTuple):
    """The order that sorts some losses, and the runs ``starts[k]:stops[k]`` of equal ones."""

    order: np.ndarray
    starts: np.ndarray | None
    stops: np.ndarray | None


def as_tensor(values: Any) -> torch.Tensor:
    """Copy an array or list, whatever its strides, keeping Python floats in float64."""
    return torch.from_numpy(np.array(values, order="C"))


def sorted_values(x: np.ndarray) -> np.ndarray:
    return np.sort(x).astype(np.float64, copy=False)


def rank(x: np.ndarray) -> Ranking | None:
    """Sort ``x`` and find its ties. None if any value is NaN or infinite."""
    if x.dtype == np.float32 and SMALL < x.size < 2**31:
        order, keys = _packed_sort(x)
    else:
        order = x.argsort()
        keys = x[order]
    # A packed sort puts a NaN at either end, depending on its sign bit.
    if not -np.inf < x[order[0]] <= x[order[-1]] < np.inf:
        return None
    (tied,) = (keys[1:] == keys[:-1]).nonzero()
    if not tied.size:
        return Ranking(order, None, None)
    breaks = tied[1:] != tied[:-1] + 1
    return Ranking(order, tied[np.append(True, breaks)], tied[np.append(breaks, True)] + 2)


def _packed_sort(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An argsort as one plain sort of 64-bit words, each a value's bits above its index."""
    bits = (x + np.float32(0)).view(np.int32)  # the sum turns −0 into +0
    if bits.min() < 0:
        bits ^= (bits >> 31) & np.int32(0x7FFFFFFF)  # negative floats ascend as their bits descend
    words = np.arange(x.size, dtype=np.int64)
    halves = words.view(np.int32)
    keys = halves[1::2] if np.little_endian else halves[::2]
    keys[:] = bits
    words.sort()
    bits[:] = keys
    words &= 0xFFFFFFFF
    return words, bits


def shares_by_ranking(ranking: Ranking, sigma: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Each example's weight: ``sigma`` at its position, averaged over equal losses."""
    order, starts, stops = ranking
    shares = np.empty_like(sigma)
    shares[order] = sigma
    if starts is not None and stops is not None:
        sizes = stops - starts
        positions = np.arange(sizes.sum()) + np.repeat(stops - sizes.cumsum(), sizes)
        shares[order[positions]] = np.repeat((levels[starts] - levels[stops]) / sizes, sizes)
    return shares


def shares_by_selection(
    x: np.ndarray, first: int, last: int, levels: np.ndarray
) -> np.ndarray | None:
    """The same in linear time, if only positions first…last weigh, and those between equally.

    None if any value is NaN or infinite.
    """
    least, most = x.min(), x.max()
    if not -np.inf < least <= most < np.inf:
        return None
    upper = np.partition(x, first)[first:] if first else x
    low = upper[0] if first else least
    high = most if last == x.size - 1 else np.partition(upper, last - first)[last - first]
    inside = x > low
    below_or_at_low = x.size - np.count_nonzero(inside)
    if high < most:
        inside &= x < high
    step = (levels[first + 1] - levels[last]) / (last - first - 1) if last > first + 1 else 0.0
    shares = np.multiply(inside, step, dtype=x.dtype)
    for edge in {low, high}:
        (tied,) = (x == edge).nonzero()
        stop = below_or_at_low if edge == low else np.count_nonzero(x <= edge)
        shares[tied] = (levels[stop - tied.size] - levels[stop]) / tied.size
    return shares
