"""Confidence bands for the CDF of a loss, and the intervals that they give for every risk at once.

A band is stored as its lower edge, the *floor*; its upper edge follows by symmetry. A monotone
risk lies between its values on the best and the worst distribution inside the band.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
import torch

from riskrun.bounds.means import rate_below
from riskrun.bounds.theorems import dkw_error, holder_bound, theorem_error
from riskrun.errors import InputError
from riskrun.risks import Risk, Sorted

CertifiedMethod = Literal["band", "dkw", "theorem"]

#: The gap between tested ranks, in standard deviations of the order statistic.
SPACING = 0.25


def _tested_ranks(n: int) -> np.ndarray:
    """The ranks whose order statistics are bounded: all in the tails, and about 13√n in total.

    Neighbouring order statistics move together, so testing each would waste the union bound.
    """
    angles = np.linspace(0, math.pi / 2, math.ceil(math.pi * math.sqrt(n) / SPACING))
    return np.unique(np.clip(np.rint(n * np.sin(angles) ** 2), 1, n)).astype(np.int64)


@lru_cache(maxsize=4)
def cdf_floor(
    n: int, models: int = 1, delta: float = 0.05, method: CertifiedMethod = "band"
) -> np.ndarray:
    """The floor b: F(xᵢ) ≥ bᵢ at every sorted loss xᵢ. By symmetry, F(xᵢ−) ≤ 1 − b₍ₙ₊₁₋ᵢ₎.

    Both hold for all ``models`` at once with probability 1 − ``delta``, also with ties.
    """
    steps = np.arange(1, n + 1) / n
    if method == "band":
        # Half of delta goes to DKW, which is best in the middle, and half to order statistics.
        ranks, floor = _tested_ranks(n), np.zeros(n)
        floor[ranks - 1] = rate_below(ranks, n, delta / (4 * models * len(ranks)))
        floor = np.maximum(np.maximum.accumulate(floor), steps - dkw_error(n, models, delta / 2))
    else:
        error = {"dkw": dkw_error, "theorem": theorem_error}[method](n, models, delta)
        floor = np.maximum(steps - error, 0)
    floor.flags.writeable = False
    return floor


def counted_floor(errors: np.ndarray, models: int = 1, delta: float = 0.05) -> np.ndarray:
    """:func:`cdf_floor` for ``errors[model, example]`` that were known beforehand to be 0 or 1.

    Such a CDF has one unknown value, so Clopper and Pearson's interval for it is a whole band. The
    floor is exact at each model's two counts, which are the only ranks that matter.
    """
    n, wrong = errors.shape[1], np.count_nonzero(errors, 1)
    counts, floor = np.concatenate([wrong, n - wrong]), np.zeros(n + 1)
    floor[counts] = rate_below(counts, n, delta / (2 * models))
    return np.maximum.accumulate(floor)[1:]


def envelopes(values: np.ndarray, floor: np.ndarray, loss_bound: float) -> tuple[Sorted, Sorted]:
    """The best and the worst distribution in the band around the sorted losses ``values``.

    The mass that the band does not place is put at 0 in the best, and at ``loss_bound`` in the
    worst.
    """
    mass = torch.from_numpy(np.diff(floor, prepend=0, append=1))
    best = Sorted(torch.from_numpy(np.append(0.0, values)), mass.flip(0))
    return best, Sorted(torch.from_numpy(np.append(values, float(loss_bound))), mass)


def risk_range(risk: Risk, loss_bound: float) -> tuple[float, float]:
    """The least and the most that the risk can be, for any losses in [0, ``loss_bound``]."""
    best, worst = (Sorted(torch.tensor([x], dtype=torch.float64)) for x in (0.0, loss_bound))
    return risk.extremes(best, worst)


def certified_intervals(
    losses: np.ndarray,
    risks: Sequence[Risk],
    loss_bound: float,
    method: CertifiedMethod = "band",
    models: int = 1,
    delta: float = 0.05,
) -> np.ndarray:
    """A (lower, upper) row for each risk of one model's losses, which lie in [0, ``loss_bound``].

    ``models`` counts every model that was evaluated on these examples.
    """
    values = np.sort(np.asarray(losses, np.float64))
    if not 0 <= values[0] <= values[-1] <= loss_bound:
        raise InputError(f"Certified intervals need every loss to lie in [0, {loss_bound:g}].")
    if method != "theorem":
        band = envelopes(values, cdf_floor(len(values), models, delta, method), loss_bound)
        return np.array([risk.extremes(*band) for risk in risks])
    error, sample = theorem_error(len(values), models, delta), Sorted(torch.from_numpy(values))
    rows = []
    for risk in risks:
        radius = holder_bound(risk, loss_bound, error)
        ends = float(risk.of_sorted(sample)) + np.array([-radius, radius])
        rows.append(ends.clip(*risk_range(risk, loss_bound)) if np.isfinite(radius) else ends)
    return np.array(rows)
