"""Risks that have a textbook interval of their own, which is tighter than a whole band's."""

import math
from functools import lru_cache

import numpy as np
import torch

from riskrun.bounds.means import group_mean_intervals, rate_above, rate_below
from riskrun.risks import CVaR, Exceedance, InvertedCVaR, Mean, Risk, Trimmed, ValueAtRisk
from riskrun.risks.smooth import CPT, HRM, Extremile, Power, Wang

#: The families that are the mean at some value of their parameters.
_HOLD_THE_MEAN = (CVaR, InvertedCVaR, Trimmed, HRM, Extremile, Power, Wang, CPT)


def plainest(risk: Risk, binary: bool = False) -> Risk:
    """The mean in place of its other names, so that one quantity gets one bound.

    >>> plainest(CVaR(1)), plainest(Exceedance(0.5), binary=True), plainest(CVaR(0.999))
    (Mean(), Mean(), CVaR(alpha=0.999))
    """
    if type(risk) is Exceedance:
        return Mean() if binary and 0 <= risk.threshold < 1 else risk
    if isinstance(risk, _HOLD_THE_MEAN) and type(risk) in _HOLD_THE_MEAN:
        shares = torch.linspace(0, 1, 5, dtype=torch.float64)
        return Mean() if (risk.g(shares) - shares).abs().max() < 1e-15 else risk
    return risk


def needs_no_bound(risk: Risk) -> bool:
    """Whether it rests on counts alone, and so can be certified for any loss."""
    return type(risk) in (Exceedance, ValueAtRisk)


def has_own_test(risk: Risk) -> bool:
    return type(risk) is Mean or needs_no_bound(risk)


@lru_cache(maxsize=1024)
def sure_count(n: int, share: float, delta: float) -> int:
    """The most k such that fewer than k of n losses fall in this share with chance ≤ ``delta``."""
    from scipy.special import bdtr

    return int((bdtr(np.arange(math.ceil(share * n)), n, share) <= delta).sum())


def _quantile_interval(losses: np.ndarray, alpha: float, delta: float) -> np.ndarray:
    """Two order statistics, or an infinite end where the sample has none far enough out."""
    n, ranked = len(losses), np.concatenate([[-math.inf], np.sort(losses), [math.inf]])
    return ranked[[sure_count(n, 1 - alpha, delta / 2), n + 1 - sure_count(n, alpha, delta / 2)]]


def own_interval(
    risk: Risk, losses: np.ndarray, loss_bound: float | None, delta: float, binary: bool = False
) -> np.ndarray:
    """The lower and the upper end for a risk that :func:`has_own_test`. Each has half of delta."""
    if isinstance(risk, Exceedance):
        hits, n = np.array((losses > risk.threshold).sum()), len(losses)
        return np.array([rate_below(hits, n, delta / 2), rate_above(hits, n, delta / 2)])
    if isinstance(risk, ValueAtRisk):
        ends = _quantile_interval(losses, risk.alpha, delta)
        return ends if loss_bound is None else ends.clip(0, loss_bound)
    assert loss_bound is not None
    everyone = np.zeros(len(losses), np.int64)
    return group_mean_intervals(losses, everyone, 1, loss_bound, delta, binary)[:, 0]
