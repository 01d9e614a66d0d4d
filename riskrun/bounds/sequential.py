"""Testing a limit on a risk after every new loss, for ever, with one δ: testing by betting.

A *gain* is a function of a loss that is at least −1, and whose mean is at most 0 while the risk is
within its limit. Staking a share of one's wealth on each gain then makes a non-negative
supermartingale, which by Ville's inequality ever reaches 1/δ with probability at most δ. No upper
bound on the loss is needed. See docs/shipping.md.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from riskrun.bounds.means import canonical
from riskrun.errors import InputError
from riskrun.risks import CVaR, Entropic, Mean, Risk, ValueAtRisk

#: The shares of the wealth that are staked. The small ones find a rise in a rare event.
STAKES = 0.9 * 0.5 ** np.arange(12)
#: The number of ranges in which CVaR's quantile is looked for.
CELLS = 40
#: In one step of :meth:`Wealth.bet`, losing every bet must not underflow: 0.1²⁵⁶ does not.
_STEP = 256
#: A larger gain counts as this much, which is valid and keeps sums finite.
_MAX_GAIN = 1e100

#: Losses ``[n]`` → gains ``[n, cells]``. Within the limit, one cell's mean gain is at most 0.
Gains = Callable[[np.ndarray], np.ndarray]


def gains_of(risk: Risk, limit: float, binary: bool = False) -> Gains:
    """The gains that test ``risk`` ≤ ``limit``, for losses of at least 0.

    ``binary`` says that the loss can only be 0 or 1. Any monotone risk of it is a limit on a rate.

    >>> gains_of(Mean(), 0.25)(np.array([0.0, 1.0])).tolist()
    [[-1.0], [3.0]]
    """
    risk = canonical(risk)
    if binary and type(risk) is not Mean:
        risk, limit = Mean(), _highest_rate(risk, limit)
    if type(risk) not in (Mean, CVaR, ValueAtRisk, Entropic):
        raise InputError(
            f"{risk} cannot be monitored, unless the loss is 0 or 1. Set risk= to mean, cvar, "
            "value_at_risk, exceedance or entropic, as in risk=cvar_0.1, and give its limit=."
        )

    @np.errstate(over="ignore")
    def gains(losses: np.ndarray) -> np.ndarray:
        return np.minimum(_ratios(risk, limit, losses[:, None]), _MAX_GAIN) - 1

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
