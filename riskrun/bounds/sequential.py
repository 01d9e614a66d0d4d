"""Testing a limit on a risk after every new loss, for ever, with one δ: testing by betting.

A *gain* is a function of a loss that is at least −1, and whose mean is at most 0 while the risk is
within its limit. Staking a share of one's wealth on each gain then makes a non-negative
supermartingale, which by Ville's inequality ever reaches 1/δ with probability at most δ. No upper
bound on the loss is needed. See docs/shipping.md.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import torch

from riskrun.bounds.bands import cdf_floor, envelopes
from riskrun.bounds.means import canonical
from riskrun.risks import KL, OCE, ChiSquare, CVaR, Entropic, Exceedance, Mean, Risk, ValueAtRisk
from riskrun.risks.distortion import DistortionRisk
from riskrun.risks.smoothed import Smoothed

#: The shares of the wealth that are staked. The small ones find a rise in a rare event.
STAKES = 0.9 * 0.5 ** np.arange(12)
#: The number of ranges in which CVaR's quantile is looked for.
CELLS = 40
#: In one step of :meth:`Wealth.bet`, losing every bet must not underflow: 0.1²⁵⁶ does not.
_STEP = 256
#: A larger gain counts as this much, which is valid and keeps sums finite.
_MAX_GAIN = 1e100

#: For a risk that plays the tail down, losses are clipped at this multiple of the limit.
_CLIP = 5
#: The chance that a batch's confidence band wrongly excludes the limit.
_BAND_DELTA = 0.1

#: Losses ``[n, 1]``, or batches of them ``[n, size]`` → gains ``[n, cells]``. Within the limit, one
#: cell's mean gain is at most 0.
Gains = Callable[[np.ndarray], np.ndarray]


def needs_batches(risk: Risk, binary: bool = False) -> bool:
    """Whether a gain takes a batch of losses, because a single one says too little of the risk."""
    return not binary and type(canonical(risk)) not in (Mean, CVaR, ValueAtRisk, Entropic)


def batch_size(count: int) -> int:
    """The losses in a batch after ``count``. Short batches act sooner, and long ones see more."""
    return 2 ** round(math.log2(min(max(2 * count ** (1 / 3), 16), 1024)))


def gains_of(risk: Risk, limit: float, binary: bool = False) -> Gains:
    """The gains that test that a monotone ``risk`` is at most ``limit``, for losses of at least 0.

    ``binary`` says that the loss can only be 0 or 1. Any monotone risk of it is a limit on a rate.

    >>> gains_of(Mean(), 0.25)(np.array([[0.0], [1.0]])).tolist()
    [[-1.0], [3.0]]
    """
    risk = canonical(risk)
    if binary and type(risk) is not Mean:
        risk, limit = Mean(), _highest_rate(risk, limit)
    ratios = _batch_ratios(risk, limit) if needs_batches(risk) else partial(_ratios, risk, limit)

    @np.errstate(over="ignore")
    def gains(losses: np.ndarray) -> np.ndarray:
        return np.minimum(ratios(losses), _MAX_GAIN) - 1

    return gains


def _ratios(risk: Risk, limit: float, losses: np.ndarray) -> np.ndarray:
    """The gains plus 1."""
    if isinstance(risk, ValueAtRisk):
        return (losses > limit) / risk.alpha
    if isinstance(risk, Entropic):  # (e^(tℓ) − 1)/(e^(tc) − 1), whose terms may overflow
        t = risk.aversion
        scale = np.exp(t * (losses - limit)) if t > 0 else 1
        return scale * np.expm1(-abs(t) * losses) / math.expm1(-abs(t) * limit)
    if isinstance(risk, CVaR):
        # CVaR ≤ c means that E(ℓ − t)₊ ≤ α(c − t) for some t in [0, c], which lies in some cell.
        # The cells narrow towards c, for losses that vary little.
        gaps = limit * np.linspace(1, 0, CELLS + 1) ** 2
        return np.maximum(losses - (limit - gaps[1:]), 0) / (risk.alpha * gaps[:-1])
    return losses / limit


def _batch_ratios(risk: Risk, limit: float) -> Gains:
    """A batch's own risk, divided by the most that its mean can be within the limit.

    That is the limit itself if the risk is concave in the distribution, by Jensen's inequality.
    """
    terms = getattr(risk, "terms", [(1.0, risk)])  # of a weighted sum
    others = [(factor, term) for factor, term in terms if not _is_concave(term)]
    allowance = cache(partial(_allowance, others, limit))

    def ratio(losses: np.ndarray) -> float:
        if all(isinstance(term, DistortionRisk) for _, term in others):
            top, most = allowance(len(losses)) if others else (math.inf, limit)
            return float(risk(losses.clip(max=top))) / most
        floor = cdf_floor(len(losses), 1, 2 * _BAND_DELTA)  # only one of its sides is needed
        lower = risk.extremes(*envelopes(np.sort(losses), floor, max(losses.max(), limit)))[0]
        return (lower > limit) / _BAND_DELTA

    return lambda batches: np.array([[ratio(losses)] for losses in batches])


def _is_concave(risk: Risk) -> bool:
    """Whether the risk of a mixture of distributions is never below the mixture of their risks."""
    if isinstance(risk, DistortionRisk):
        return risk.is_concave
    if isinstance(risk, Entropic):
        return risk.aversion >= 0
    return type(risk) in (ChiSquare, KL, Smoothed, OCE, Exceedance)


def _allowance(
    distortions: list[tuple[float, DistortionRisk]], limit: float, size: int
) -> tuple[float, float]:
    """Where to clip a batch's losses, and the most that its risk's mean can then be.

    With S the losses' survival function, the risk is ∫g(S), and a batch's has the mean ∫B(S), where
    B(s) = E g(Binomial(size, s)/size). So either B ≤ κg or B ≤ g + η bounds it. Both rise, so
    comparing B at each point of a grid with g at the one before covers the points between.
    """
    from scipy.special import expit
    from scipy.stats import binom

    def g(shares: np.ndarray) -> np.ndarray:
        return np.sum([c * x.levels(torch.from_numpy(shares)).numpy() for c, x in distortions], 0)

    shares, hits = np.append(expit(np.linspace(-20, 20, 4001)), 1), np.arange(size + 1)
    means, levels = binom.pmf(hits, size, shares[1:, None]) @ g(hits / size), g(shares[:-1])
    factor = max(float((means / levels.clip(1e-300)).max()), 1)
    clipped = 1 + _CLIP * max(float((means - levels).max()), 0)
    if factor < clipped + 0.1:  # a small price for not clipping
        return math.inf, limit * factor
    return _CLIP * limit, limit * clipped


def _highest_rate(risk: Risk, limit: float) -> float:
    """The rate of ones above which a monotone risk of a 0/1 loss exceeds the limit, rounded up."""
    low, high = 0.0, 1.0
    for _ in range(40):
        rate = (low + high) / 2
        is_within = risk(np.array([0.0, 1.0]), np.array([1 - rate, rate])) <= limit
        low, high = (rate, high) if is_within else (low, rate)
    return high


def reserve(bets: np.ndarray | int) -> np.ndarray:
    """The part of the first wealth, 1, that has not been put in play after this many bets.

    A good spell drains what is in play. The reserve runs out so slowly that a late change is still
    found soon.
    """
    return math.log(16) / np.log(np.add(bets, 16))


@dataclass
class Wealth:
    """The wealth of each cell, averaged over the stakes and over the bet at which play starts."""

    #: The logarithm of the wealth that is an alarm, which is 1/δ.
    level: float
    bets: int = 0
    #: ``[cells, stakes]``: the logarithm of the wealth in play. Before any bet, there is none.
    logs: np.ndarray = field(default_factory=lambda: np.full((1, len(STAKES)), -np.inf))
    #: ``[cells]``: whether each has ever reached the level.
    reached: np.ndarray = field(default_factory=lambda: np.zeros(1, bool))

    def bet(self, gains: np.ndarray) -> np.ndarray:
        """Bet on each row of ``gains[n, cells]``. Returns the log of the evidence after each.

        The evidence is the poorest cell's wealth times δ. A cell that has reached 1 never counts
        as less, so the evidence is at least 1 exactly when every cell has been ruled out.
        """
        steps = [self._step(gains[k : k + _STEP]) for k in range(0, len(gains), _STEP)]
        return np.concatenate([np.empty(0), *steps])

    def _step(self, gains: np.ndarray) -> np.ndarray:
        # With P the running product of the factors, W ← (W + deposit)·factor has the solution
        # Wₙ = Pₙ·(W₀ + Σ depositₛ/Pₛ₋₁). The arrays are [cells, stakes, n].
        reserves = reserve(self.bets + np.arange(len(gains) + 1))
        factors = np.log1p(np.ascontiguousarray(gains.T)[:, None] * STAKES[:, None])
        products, first = factors.cumsum(2), self.logs[..., None]
        shift = first.clip(0)
        deposits = np.exp(factors - products + np.log(-np.diff(reserves)) - shift)
        logs = products + shift + np.log(deposits.cumsum(2) + np.exp(first - shift))
        peak = logs.max(1).clip(0)
        total = np.exp(logs - peak[:, None]).mean(1) + reserves[1:] * np.exp(-peak)
        evidence = peak + np.log(total) - self.level
        reached = np.logical_or.accumulate(evidence >= 0, 1) | self.reached[:, None]
        self.logs, self.reached, self.bets = logs[..., -1], reached[:, -1], self.bets + len(gains)
        return np.where(reached, evidence.clip(0), evidence).min(0)
