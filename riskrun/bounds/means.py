"""Direct confidence bounds on a mean, a rate or a quantile, which are tighter than a whole band.

Rates get Clopper and Pearson's exact interval, and quantiles get two order statistics. A bounded
mean gets Waudby-Smith and Ramdas's betting bound:

For values z with the mean μ, and a bet λ that keeps every factor positive, Π(1 + λ(μ − zᵢ)) has
expectation 1. So has an average over fixed bets, which therefore exceeds 1/δ with probability at
most δ. Every μ at which it does so can be ruled out. A rule's mean cost gets Gaffke's bound, which
is tighter, but slow unless the losses have few values. See docs/bounds.md.
"""

import math
from functools import lru_cache

import numpy as np
import scipy
import torch

from riskrun.risks import DORO, CVaR, Exceedance, InvertedCVaR, Mean, Risk, Trimmed, ValueAtRisk
from riskrun.risks.spectral import CPT, HRM, Extremile, Power, Wang

#: Losses are rounded to a grid of this many steps, so that a bet costs the same at any n.
LEVELS = 128
#: The step of the trapezoid rule in Gaffke's bound.
_PATH_STEP = 0.1


def rate_below(hits: np.ndarray, trials: np.ndarray | int, delta: float) -> np.ndarray:
    """Clopper and Pearson's lower bound on a probability."""
    bounds = scipy.special.betaincinv(np.maximum(hits, 1), trials - hits + 1, delta)
    return np.where(hits > 0, bounds, 0.0)


def rate_above(hits: np.ndarray, trials: np.ndarray | int, delta: float) -> np.ndarray:
    """Clopper and Pearson's upper bound on a probability."""
    return 1 - rate_below(trials - hits, trials, delta)


def error_differences(errors: np.ndarray, delta: float) -> np.ndarray:
    """Upper bounds ``[a, b]`` on a's error rate minus b's, from 0/1 ``errors[model, example]``.

    The difference is π(2θ − 1): the models differ with chance π, and a is then wrong with chance θ.
    """
    only_a = errors.sum(1)[:, None] - errors @ errors.T
    differ, n = only_a + only_a.T, errors.shape[1]
    # θ alone decides the sign, so it gets most of delta. The true sign needs one side of π.
    sign = 2 * rate_above(only_a, differ, 0.9 * delta) - 1
    least, most = rate_below(differ, n, 0.1 * delta), rate_above(differ, n, 0.1 * delta)
    return sign * np.where(sign > 0, most, least)


def _bet_grid(n: int, delta: float, largest: float) -> np.ndarray:
    """A geometric grid of bet sizes, from the best for standard deviation 1 up to ``largest``."""
    least = min(math.sqrt(2 * math.log(1 / delta) / n), largest / 8)
    return np.geomspace(least, largest, math.ceil(3 * math.log2(largest / least)) + 1)


def mean_errors(
    n: int, square: np.ndarray, cube: np.ndarray, reach: np.ndarray, delta: float
) -> np.ndarray:
    """How far each true mean may lie above its sample mean, for standard deviations up to about 1.

    With u the values less their sample mean, ``square`` bounds the sample mean of u², ``cube``
    that of max(u, 0)³, and ``reach`` any u that can occur. These bounds may depend on the sample.
    """
    bets = _bet_grid(n, delta, 4.0)
    stake = bets * reach[..., None]
    c = stake.clip(1e-2, 1 - 1e-9)
    # For y ≥ −c, log(1 + y) ≥ y − y²/2 − κ·max(−y, 0)³, and κ rises with c.
    kappa = (-np.log1p(-c) - c - c**2 / 2) / c**3
    cost = bets**2 * square[..., None] / 2 + kappa * bets**3 * cube[..., None]
    cost[stake >= 1 - 1e-9] = np.inf

    def first_to_reach(level: float) -> np.ndarray:
        room = 1 - 2 * (level / n + cost)
        errors = np.where(room >= 0, (1 - np.sqrt(room.clip(0))) / bets, np.inf)
        return np.minimum(errors.min(-1), reach)

    needed = math.log(len(bets) / delta)
    low, high = first_to_reach(math.log(1 / delta)), first_to_reach(needed)
    for _ in range(10):
        middle = (low + high) / 2
        gain = np.minimum(bets * middle[..., None], 1)
        wealth = np.exp((n * (gain - gain**2 / 2 - cost) - needed).clip(-50, 1)).sum(-1)
        ruled_out = wealth >= 1 + 1e-9
        low, high = np.where(ruled_out, low, middle), np.where(ruled_out, middle, high)
    return high


def _means_above(counts: np.ndarray, delta: float) -> np.ndarray:
    """Upper bounds on means in [0, 1], from ``counts[group, level]``."""
    levels, shares = np.linspace(0, 1, LEVELS + 1), np.append(0.5 ** np.arange(1, 9), [0.75, 0.95])
    shares = np.append(shares, shares[:8] / math.sqrt(2))
    low, high = np.zeros(len(counts)), np.ones(len(counts))
    for _ in range(22):
        middle = ((low + high) / 2)[:, None]
        steps = (middle - levels) / (1 - middle)
        logs = (counts * np.log1p(shares[:, None, None] * steps)).sum(2)
        ruled_out = np.logaddexp.reduce(logs) >= math.log(len(shares) / delta)
        low, high = np.where(ruled_out, low, middle[:, 0]), np.where(ruled_out, middle[:, 0], high)
    return high


def _level_counts(
    losses: np.ndarray, codes: np.ndarray | int, groups: int, loss_bound: float
) -> np.ndarray:
    """``[group, level]``: how many losses lie at each point of the grid."""
    # Splitting a loss between the two nearest grid points keeps the mean, and can only lower the
    # log of the bets' product (the wealth), so the bound stays valid.
    place = np.asarray(losses, np.float64) / loss_bound * LEVELS
    level = np.minimum(place.astype(np.int64), LEVELS - 1)
    cells, size = codes * (LEVELS + 1) + level, groups * (LEVELS + 1)
    counts = np.bincount(cells, level + 1 - place, size) + np.bincount(
        cells + 1, place - level, size
    )
    return counts.reshape(groups, -1)


def mean_above(losses: np.ndarray, loss_bound: float, delta: float, repeats: float = 1.0) -> float:
    """An upper bound on the mean of losses in [0, ``loss_bound``], each seen ``repeats`` times."""
    counts = repeats * _level_counts(losses, 0, 1, loss_bound)
    return loss_bound * float(_means_above(counts, delta)[0])


def gaffke_above(
    losses: np.ndarray, loss_bound: float, delta: float, repeats: float = 1.0
) -> float:
    """As :func:`mean_above`, by Gaffke's bound. For 0/1 losses it is Clopper and Pearson's.

    It is the 1 − ``delta`` quantile of the mean of the losses and one more at ``loss_bound``, under
    weights that are uniform on the simplex.
    """
    values, counts = np.unique(losses / loss_bound, return_counts=True)
    values, counts = np.append(values, 1), np.append(repeats * counts, 1)

    def excess(mean: float) -> float:
        return _chance_positive(values - mean, counts) - delta

    low, high = np.average(values, weights=counts), 1 - 1e-12
    if low >= high or excess(high) >= 0:
        return loss_bound
    mean = low if excess(low) <= 0 else scipy.optimize.brentq(excess, low, high, xtol=1e-15)
    return loss_bound * mean


def _chance_positive(factors: np.ndarray, shapes: np.ndarray) -> float:
    """P(Σ factor·G > 0) for independent G ~ Gamma(shape), if that sum's mean is at most 0.

    With the sum's moment generating function M, it is the integral of M(s)/(2πis) along any upward
    path between 0 and M's first positive pole. Three paths start near the saddle point: a straight
    line, and a hyperbola to each side. The trapezoid rule takes the one on which M falls fastest.
    """

    def log_integrand(points: np.ndarray) -> np.ndarray:
        return -np.log(points) - (np.log(1 - points[..., None] * factors) * shapes).sum(-1)

    between = 1 / factors.max() / (1 + np.geomspace(1e-3, 1e8, 100))
    vertex = between[log_integrand(between).argmin()]
    scale = 1 / math.sqrt(shapes @ (factors / (1 - vertex * factors)) ** 2 + vertex**-2)
    steps, bends = _PATH_STEP * (np.arange(120) + 0.5), np.array([[-0.5], [0], [0.5]])
    paths = vertex + scale * (1j * np.sinh(steps) + bends * (np.cosh(steps) - 1))
    tangents = scale * (1j * np.cosh(steps) + bends * np.sinh(steps))
    logs = log_integrand(paths) + np.log(tangents)
    fastest = np.logaddexp.reduce(logs.real + steps, axis=1).argmin()
    return float(np.exp(logs[fastest]).imag.sum() * _PATH_STEP / math.pi)


def group_mean_intervals(
    losses: np.ndarray,
    codes: np.ndarray,
    groups: int,
    loss_bound: float,
    delta: float,
    binary: bool = False,
) -> np.ndarray:
    """``[2, group]``: the lower and upper bounds on every group's mean loss at once.

    ``codes`` numbers the groups from 0. One without examples gets [0, ``loss_bound``]. ``binary``
    says that the losses were known beforehand to be 0 or 1.
    """
    delta /= 2 * groups
    if binary:
        hits, sizes = np.bincount(codes, losses, groups), np.bincount(codes, minlength=groups)
        return np.stack([rate_below(hits, sizes, delta), rate_above(hits, sizes, delta)])
    counts = _level_counts(losses, codes, groups, loss_bound)
    lower, upper = 1 - _means_above(counts[:, ::-1], delta), _means_above(counts, delta)
    return loss_bound * np.stack([lower, upper])


#: The families that are the mean at some value of their parameters.
_INCLUDE_THE_MEAN = (CVaR, InvertedCVaR, Trimmed, DORO, HRM, Extremile, Power, Wang, CPT)


def canonical(risk: Risk, binary: bool = False) -> Risk:
    """``Mean()`` if the risk equals the mean, and else the risk, so that equal risks get one bound.

    >>> canonical(CVaR(1)), canonical(Exceedance(0.5), binary=True), canonical(CVaR(0.999))
    (Mean(), Mean(), CVaR(alpha=0.999))
    """
    if type(risk) is Exceedance:
        return Mean() if binary and 0 <= risk.threshold < 1 else risk
    if isinstance(risk, _INCLUDE_THE_MEAN) and type(risk) in _INCLUDE_THE_MEAN:
        shares = torch.linspace(0, 1, 5, dtype=torch.float64)
        return Mean() if (risk.g(shares) - shares).abs().max() < 1e-15 else risk
    return risk


def needs_no_bound(risk: Risk) -> bool:
    """Whether the risk needs no loss bound, because its interval comes from counting."""
    return type(risk) in (Exceedance, ValueAtRisk)


def has_direct_test(risk: Risk) -> bool:
    """Whether :func:`direct_interval` takes the risk."""
    return type(risk) is Mean or needs_no_bound(risk)


@lru_cache(maxsize=1024)
def binomial_rank(n: int, share: float, delta: float) -> int:
    """The largest k with P(Binomial(n, ``share``) < k) ≤ ``delta``."""
    return int((scipy.special.bdtr(np.arange(math.ceil(share * n)), n, share) <= delta).sum())


def direct_interval(
    risk: Risk, losses: np.ndarray, loss_bound: float | None, delta: float, binary: bool = False
) -> np.ndarray:
    """The interval for a mean, a quantile or an exceedance. Each end takes half of ``delta``."""
    n = len(losses)
    if isinstance(risk, ValueAtRisk):
        # Two order statistics, or an infinite end where the sample has none far enough out.
        below, above = (binomial_rank(n, p, delta / 2) for p in (1 - risk.alpha, risk.alpha))
        ends = np.concatenate([[-math.inf], np.sort(losses), [math.inf]])[[below, n + 1 - above]]
        return ends if loss_bound is None else ends.clip(0, loss_bound)
    if isinstance(risk, Exceedance):
        losses, loss_bound, binary = 1.0 * (losses > risk.threshold), 1.0, True
    assert loss_bound is not None
    return group_mean_intervals(losses, np.zeros(n, np.int64), 1, loss_bound, delta, binary)[:, 0]
