"""One-sided upper bounds on one risk, for testing whether it is within a limit."""

import math
from functools import cache, lru_cache

import numpy as np
import torch

from riskrun.bounds.bands import cdf_floor, envelopes
from riskrun.bounds.bootstrap import widening
from riskrun.bounds.means import mean_above, rate_above
from riskrun.bounds.single import plainest, sure_count
from riskrun.risks import Exceedance, Mean, Risk, Sorted, ValueAtRisk

#: More examples than this are as good as none that anyone could collect.
MOST_EXAMPLES = 10_000_000


@lru_cache(maxsize=4096)
def _rate(hits: float, trials: float, delta: float) -> float:
    return float(rate_above(np.float64(hits), trials, delta))  # type: ignore[arg-type]


def _stretched(ranked: np.ndarray, size: int) -> np.ndarray:
    """Sorted losses of the same distribution, in another number."""
    return ranked[((np.arange(size) + 0.5) * len(ranked) / size).astype(int)]


class UpperBound:
    """The tightest bound that suits a monotone ``risk`` of losses in [0, ``loss_bound``].

    ``binary`` says that the loss can only be 0 or 1. No bound falls when a loss rises.
    """

    def __init__(self, risk: Risk, loss_bound: float, binary: bool = False) -> None:
        self.risk, self.loss_bound, self.binary = plainest(risk, binary), loss_bound, binary
        self._of_rate = cache(self._risk_of_rate)

    def __call__(self, losses: np.ndarray, delta: float, size: float | None = None) -> float:
        """It fails with probability at most ``delta``.

        With ``size``, it is the bound that so many losses of the same distribution would give.
        """
        size = size or len(losses)
        if not len(losses) or size < 1:
            return math.inf
        risk, repeats = self.risk, size / len(losses)
        if self.binary:
            return self._of_rate(_rate(float(losses.sum()) * repeats, size, delta))
        if type(risk) is Exceedance:
            return _rate(int((losses > risk.threshold).sum()) * repeats, size, delta)
        if type(risk) is Mean:
            return mean_above(losses, self.loss_bound, delta, repeats)
        ranked = _stretched(np.sort(losses), round(size))
        if type(risk) is ValueAtRisk:
            beyond = sure_count(len(ranked), risk.alpha, delta)
            return float(ranked[-beyond]) if beyond else self.loss_bound
        # The band gives half of its level to each side, and only one side is needed.
        floor = cdf_floor(len(ranked), 1, min(2 * delta, 1.0))
        return risk.extremes(*envelopes(ranked, floor, self.loss_bound))[1]

    def _risk_of_rate(self, rate: float) -> float:
        if type(self.risk) is Mean:
            return rate
        values, mass = torch.tensor([[0, 1], [1 - rate, rate]], dtype=torch.float64)
        return self.risk.extremes(Sorted(values[:1]), Sorted(values, mass))[1]

    def size_needed(self, losses: np.ndarray, limit: float, delta: float) -> int | None:
        """About how many such losses would bring the bound within ``limit``. None if too many."""
        if len(losses) and float(self.risk(losses)) > limit:
            return None
        losses, low, high = losses if len(losses) else np.zeros(1), 0, 1
        while self(losses, delta, high) > limit:
            if (low := high) >= MOST_EXAMPLES:
                return None
            high = min(4 * high, MOST_EXAMPLES)
        while high - low > max(1, high // 50):
            middle = (low + high) // 2
            low, high = (low, middle) if self(losses, delta, middle) <= limit else (middle, high)
        return high


def inflation(losses: np.ndarray, units: np.ndarray) -> float:
    """How many times more the mean varies than that of independent losses, by the units' totals."""
    if not len(losses) or not np.ptp(losses):
        return 1.0
    centred = losses - losses.mean()
    return max(1.0, (np.bincount(units, centred) ** 2).sum() / (centred**2).sum())


def independent_size(units: np.ndarray, inflated: float, delta: float) -> float:
    """About how many independent losses those in these ``units`` are worth.

    Student's t allows for the :func:`inflation` having been measured on few units.
    """
    from scipy.special import ndtri

    if (count := len(np.unique(units))) < 2:
        return count
    unsure = float(widening(max(-ndtri(delta), 0.1), np.array(count))) ** 2
    return max(len(units) / (inflated * unsure), min(count, len(units) / unsure), 1.0)
