"""One-sided upper bounds on one risk, for testing whether it is within a limit."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from riskrun.bounds.bands import cdf_floor, envelopes
from riskrun.bounds.bootstrap import widening
from riskrun.bounds.means import mean_above, rate_above
from riskrun.risks import Mean, Risk, Sorted, ValueAtRisk
from riskrun.risks.exceedance import Exceedance

#: More examples than this are as good as none that anyone could collect.
MOST_EXAMPLES = 10_000_000


@lru_cache(maxsize=4096)
def _rate(hits: float, trials: float, delta: float) -> float:
    return float(rate_above(np.float64(hits), trials, delta))  # type: ignore[arg-type]


def _stretched(ranked: np.ndarray, size: int) -> np.ndarray:
    """Sorted losses of the same distribution, in another number."""
    return ranked[((np.arange(size) + 0.5) * len(ranked) / size).astype(int)]


def needs_no_bound(risk: Risk) -> bool:
    """Whether counting the losses above some value bounds the risk."""
    return isinstance(risk, ValueAtRisk | Exceedance)


@dataclass(frozen=True)
class UpperBound:
    """The tightest bound that suits a monotone ``risk`` of losses in [0, ``loss_bound``].

    ``binary`` says that the loss can only be 0 or 1. No bound falls when a loss rises.
    """

    risk: Risk
    loss_bound: float
    binary: bool = False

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
        if isinstance(risk, Exceedance):
            return _rate(int((losses > risk.threshold).sum()) * repeats, size, delta)
        if isinstance(risk, Mean):
            return mean_above(losses, self.loss_bound, delta, repeats)
        ranked = _stretched(np.sort(losses), round(size))
        if isinstance(risk, ValueAtRisk):
            return self._quantile(ranked, risk.alpha, delta)
        # The band's two sides fail with equal chances, and only one is needed.
        floor = cdf_floor(len(ranked), 1, min(2 * delta, 1.0))
        return risk.extremes(*envelopes(ranked, floor, self.loss_bound))[1]

    def _of_rate(self, rate: float) -> float:
        if isinstance(self.risk, Mean):
            return rate
        values, mass = torch.tensor([[0, 1], [1 - rate, rate]], dtype=torch.float64)
        return self.risk.extremes(Sorted(values[:1]), Sorted(values, mass))[1]

    def _quantile(self, ranked: np.ndarray, alpha: float, delta: float) -> float:
        """The least loss that, by Clopper and Pearson, at most a share ``alpha`` exceeds."""
        from scipy.special import bdtr

        size = len(ranked)
        passing = int((bdtr(np.arange(math.ceil(alpha * size)), size, alpha) <= delta).sum())
        return float(ranked[-passing]) if passing else self.loss_bound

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
