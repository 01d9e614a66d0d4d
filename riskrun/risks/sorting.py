"""Fast sorting and selection for unweighted losses on the CPU, where ``torch.sort`` is slow.

``levels`` is g(1 − k/n) for k = 0…n, so positions i…j−1 together weigh levels[i] − levels[j].
"""

import platform
from typing import Any, NamedTuple

import numpy as np
import torch

#: Below this many losses, call overhead matters more than the algorithm.
SMALL = 2048
#: From this size, torch sorts integers by a parallel radix sort. It has one on x86 only.
RADIX_FROM = 32_768 if platform.machine().lower() in ("x86_64", "amd64") else np.inf


class Ranking(NamedTuple):
    """The order that sorts some losses, and the runs ``starts[k]:stops[k]`` of equal ones."""

    order: np.ndarray
    starts: np.ndarray | None
    stops: np.ndarray | None


def as_tensor(values: Any) -> torch.Tensor:
    """Copy an array or list, whatever its strides, keeping Python floats in float64."""
    return torch.from_numpy(np.array(values, order="C"))


def _mirror_negatives(bits: np.ndarray) -> np.ndarray:
    """Make floats' bits ascend as the floats do, in place. A second call undoes it."""
    if bits.min() < 0:
        bits ^= (bits >> (8 * bits.itemsize - 1)) & np.iinfo(bits.dtype).max
    return bits


def _radix_sort(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted values and their order. A NaN ends up at either end, by its sign bit."""
    bits = (x + x.dtype.type(0)).view(f"i{x.itemsize}")  # the sum turns −0 into +0
    keys, order = torch.from_numpy(_mirror_negatives(bits)).sort()
    return _mirror_negatives(keys.numpy()).view(x.dtype), order.numpy()


def sorted_values(x: np.ndarray) -> np.ndarray:
    """``x`` in ascending order, NaN last, in float64."""
    return np.sort(x).astype(np.float64, copy=False)


def rank(x: np.ndarray) -> Ranking | None:
    """Sort ``x`` and find its ties. None if any value is NaN or infinite."""
    if x.size >= RADIX_FROM:
        values, order = _radix_sort(x)
    else:
        order = x.argsort()
        values = x[order]
    if not -np.inf < values.item(0) <= values.item(-1) < np.inf:
        return None
    (tied,) = (values[1:] == values[:-1]).nonzero()
    if not tied.size:
        return Ranking(order, None, None)
    breaks = tied[1:] != tied[:-1] + 1
    return Ranking(order, tied[np.append(True, breaks)], tied[np.append(breaks, True)] + 2)


def shares_by_ranking(ranking: Ranking, sigma: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Each example's weight: ``sigma`` at its position, averaged over equal losses."""
    order, starts, stops = ranking
    shares = np.empty(sigma.size, sigma.dtype)
    if sigma.size >= RADIX_FROM:  # on several threads
        torch.from_numpy(shares).index_copy_(0, torch.from_numpy(order), torch.from_numpy(sigma))
    else:
        shares[order] = sigma
    if starts is not None and stops is not None:
        sizes = stops - starts
        positions = np.arange(sizes.sum()) + np.repeat(stops - sizes.cumsum(), sizes)
        shares[order[positions]] = np.repeat((levels[starts] - levels[stops]) / sizes, sizes)
    return shares


def shares_by_selection(
    x: np.ndarray, first: int, last: int, levels: np.ndarray
) -> np.ndarray | None:
    """Each example's weight in linear time, for a distortion that is one ramp.

    Only the positions ``first`` to ``last`` have weight, and those between them have equal weight.
    None if any value is NaN or infinite.
    """
    least, most = x.min(), x.max()
    if not -np.inf < least <= most < np.inf:
        return None
    ends = {0: least, x.size - 1: most}
    ends |= {k: np.partition(x, k)[k] for k in {first, last} - set(ends)}
    low, high = ends[first], ends[last]
    inside = x > low
    up_to_low = x.size - np.count_nonzero(inside)
    if high < most:
        inside &= x < high
    shares = inside.astype(x.dtype)
    if last > first + 1:
        shares *= float(levels[first + 1] - levels[last]) / (last - first - 1)
    for edge in {low, high}:
        (tied,) = (x == edge).nonzero()
        stop = up_to_low if edge == low else np.count_nonzero(x <= edge)
        shares[tied] = (levels[stop - tied.size] - levels[stop]) / tied.size
    return shares
