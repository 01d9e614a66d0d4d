"""Chooses among the certified bounds, and divides the failure probability δ between them.

:class:`Certifier` gives two-sided intervals for many models, risks and differences at once.
:class:`UpperBound` gives the one-sided bound on one risk that risk control tests against a limit.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
import scipy
import torch

from riskrun.bounds.approximate import widening
from riskrun.bounds.bands import (
    CertifiedMethod,
    cdf_floor,
    certified_intervals,
    counted_floor,
    envelopes,
)
from riskrun.bounds.means import (
    binomial_rank,
    canonical,
    direct_interval,
    gaffke_above,
    group_mean_intervals,
    has_direct_test,
    mean_above,
    needs_no_bound,
    rate_above,
)
from riskrun.bounds.paired import (
    Pairing,
    from_groups,
    group_differences,
    paired_tests,
    pairs_groups,
)
from riskrun.risks import Exceedance, Mean, Risk, Sorted, ValueAtRisk

#: The band's part of the models' δ. ``BAND_SHARE`` applies if some risks need the band and others
#: have direct tests. ``FALLBACK_SHARE`` applies if all have direct tests, so that only a mean of
#: very few losses could gain from the band.
BAND_SHARE, FALLBACK_SHARE = 0.5, 0.1


class Certifier:
    """Intervals for all models, risks and differences that jointly have confidence 1 − ``delta``.

    ``delta`` is divided equally among three kinds of bound, or as many as are needed: on each
    model's risks, on the groups' means, and on the differences of pairs.

    ``models`` counts all the models that were evaluated. ``binary`` says that the loss can only be
    0 or 1. Without a ``loss_bound``, every risk must be a quantile or an exceedance. ``mean_delta``
    is a level at which the caller has already bounded the mean; it is reused, at no cost in
    ``delta``. With ``one_sided``, only one paired bound of each pair is covered.
    """

    def __init__(
        self,
        risks: Sequence[Risk],
        loss_bound: float | None,
        method: CertifiedMethod,
        models: int,
        delta: float,
        compare: bool,
        binary: bool = False,
        mean_delta: float | None = None,
        one_sided: bool = False,
    ) -> None:
        named = [canonical(risk, binary) for risk in risks]
        first = [named.index(risk) if has_direct_test(risk) else r for r, risk in enumerate(named)]
        distinct, self._positions = np.unique(first, return_inverse=True)
        self.risks = [named[r] for r in distinct]
        self.bound, self.method, self.models, self.binary = loss_bound, method, models, binary
        terms = [risk.split() for risk in self.risks]
        self.plain = {r: part for r, (part, _) in enumerate(terms) if part is not None}
        self.of_means = {r: part for r, (_, part) in enumerate(terms) if part is not None}
        self._by_groups = [r for r, risk in enumerate(self.risks) if pairs_groups(risk)]
        self._tests = paired_tests(self.risks, binary)
        tests, compares = self._tests + bool(self._by_groups), compare and models > 1
        self._paired = compares and method == "band" and tests > 0
        self._uses_counts = binary and method == "band"
        self._mean_delta = mean_delta
        # If the groups' means are bounded, reserve a part of δ for comparing the models within each
        # group.
        parts = [self._to_bound(), self.of_means, self._paired or (compares and self.of_means)]
        self.share = delta / max(1, sum(map(bool, parts)))
        pairs = models * (models - 1) // (2 if one_sided else 1)
        self._per_test = self.share / max(1, pairs * tests)
        self._band_delta, self._direct_deltas = self._divide_share()

    def _to_bound(self) -> dict[int, Risk]:
        """The risks without groups that still need a part of δ, given ``mean_delta``."""
        if self._mean_delta is None:
            return self.plain
        if self._uses_counts:
            return {}
        return {r: risk for r, risk in self.plain.items() if type(risk) is not Mean}

    def _divide_share(self) -> tuple[float, dict[int, float]]:
        """The band's δ, which is 0 if there is no band, and the δ of each risk's direct test."""
        if self._uses_counts:  # the interval for the error rate is the whole band
            return self._mean_delta or self.share, {}
        risks = self._to_bound()
        reused = {r: self._mean_delta or 0.0 for r in self.plain if r not in risks}
        tested = [r for r, risk in risks.items() if self.method == "band" and has_direct_test(risk)]
        if len(tested) < len(risks):
            band = BAND_SHARE if tested else 1.0
        else:  # on very few losses, a band bounds the mean better than betting does
            band = 0.0 if all(map(needs_no_bound, risks.values())) else FALLBACK_SHARE
        each = self.share * (1 - band) / max(1, len(tested))
        return self.share * band, reused | dict.fromkeys(tested, each)

    def floor(self, losses: np.ndarray) -> np.ndarray | None:
        """The floor of the band behind ``losses[model, example]``'s intervals, if there is one."""
        if not self.plain or not self._band_delta:
            return None
        if self._uses_counts:
            return counted_floor(losses, self.models, self._band_delta)
        return cdf_floor(losses.shape[1], self.models, self._band_delta, self.method)

    def _plain_ends(self, losses: np.ndarray, floor: np.ndarray | None) -> np.ndarray:
        """``[risk, 2]`` for one model: at each end, the tighter of the band and a direct test."""
        risks = [*self.plain.values()]
        ends = np.full((len(risks), 2), [-np.inf, np.inf])
        if self._uses_counts and floor is not None:
            band = envelopes(np.sort(losses).astype(np.float64), floor, 1.0)
            return np.array([risk.extremes(*band) for risk in risks])
        if floor is not None and self.bound is not None:
            keys = (self.bound, self.method, self.models, self._band_delta)
            ends = certified_intervals(losses, risks, *keys)
        for row, (r, risk) in zip(ends, self.plain.items(), strict=True):
            if r in self._direct_deltas:
                delta = self._direct_deltas[r] / self.models
                own = direct_interval(risk, losses, self.bound, delta, self.binary)
                is_reused = self._mean_delta is not None and type(risk) is Mean
                row[:] = own if is_reused else own.clip(*row)
        return ends

    def _group_means(self, losses: np.ndarray, codes: np.ndarray, absent: int) -> np.ndarray:
        assert self.bound is not None
        count, delta = codes.max() + 1 + absent, self.share / self.models
        return np.stack(
            [group_mean_intervals(x, codes, count, self.bound, delta, self.binary) for x in losses]
        )

    def certify(
        self, losses: np.ndarray, groups: np.ndarray | None = None, absent: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """``ends[model, risk, 2]``, and the upper ends ``[a, b, risk]`` of the differences.

        ``groups`` has each example's label, and ``absent`` counts the groups that have no example.
        """
        ends, floor = np.zeros((len(losses), len(self.risks), 2)), self.floor(losses)
        for own, x in zip(ends, losses, strict=True) if self.plain else ():
            own[list(self.plain)] = self._plain_ends(x, floor)
        if self.of_means:
            assert groups is not None
            codes = np.unique(groups, return_inverse=True)[1]
            means = self._group_means(losses, codes, absent)
            for r, part in self.of_means.items():
                ends[:, r] += [part.between(*own) for own in means]
        uppers, bound = ends[:, None, :, 1] - ends[None, :, :, 0], self.bound or math.inf
        if self._paired and len(losses) > 1 and self._tests:
            floor = np.zeros(losses.shape[1]) if floor is None else floor
            pairing = Pairing(losses, floor, bound, self.binary)
            uppers = np.fmin(uppers, pairing.upper_bounds(self.risks, self._per_test * self._tests))
        if self._paired and len(losses) > 1 and self._by_groups:
            gaps = group_differences(losses, codes, means, bound, self._per_test, self.binary)
            for r in self._by_groups:
                uppers[..., r] = np.fmin(uppers[..., r], from_groups(self.of_means[r], gaps, means))
        return ends[:, self._positions], uppers[..., self._positions]


def difference_above(
    risk: Risk,
    losses: np.ndarray,
    loss_bound: float | None,
    method: CertifiedMethod,
    delta: float,
    binary: bool = False,
    groups: np.ndarray | None = None,
    absent: int = 0,
) -> float:
    """An upper bound on the risk of ``losses[0]`` minus that of ``losses[1]``, with all of δ.

    The other arguments are as for :class:`Certifier`.
    """
    if method == "band" and type(risk := canonical(risk, binary)) in (Mean, Exceedance):
        pairing = Pairing(losses, np.zeros(losses.shape[1]), loss_bound or math.inf, binary)
        return float(pairing.upper_bounds([risk], delta)[0, 1, 0])  # these need no band
    certifier = Certifier([risk], loss_bound, method, 2, delta, True, binary, one_sided=True)
    return float(certifier.certify(losses, groups, absent)[1][0, 1, 0])


#: The largest sample that is ever suggested as a way to meet a limit.
MOST_EXAMPLES = 10_000_000


@lru_cache(maxsize=4096)
def _rate(hits: float, trials: float, delta: float) -> float:
    return float(rate_above(np.float64(hits), trials, delta))  # type: ignore[arg-type]


def _stretched(ranked: np.ndarray, size: int) -> np.ndarray:
    """``size`` sorted losses with the same distribution as ``ranked``."""
    return ranked[((np.arange(size) + 0.5) * len(ranked) / size).astype(int)]


class UpperBound:
    """The tightest upper bound on a monotone ``risk`` of losses in [0, ``loss_bound``].

    ``binary`` says that the loss can only be 0 or 1, and ``discrete`` that it has few values. The
    bound never falls when a loss rises.
    """

    def __init__(
        self, risk: Risk, loss_bound: float, binary: bool = False, discrete: bool = False
    ) -> None:
        self.risk, self.loss_bound, self.binary = canonical(risk, binary), loss_bound, binary
        self._mean_above = gaffke_above if discrete else mean_above
        self._of_rate = cache(self._risk_of_rate)

    def __call__(self, losses: np.ndarray, delta: float, size: float | None = None) -> float:
        """The bound, which fails with probability at most ``delta``.

        With ``size``, it is the bound that ``size`` losses of this same distribution would give.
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
            return self._mean_above(losses, self.loss_bound, delta, repeats)
        ranked = _stretched(np.sort(losses), round(size))
        if type(risk) is ValueAtRisk:
            beyond = binomial_rank(len(ranked), risk.alpha, delta)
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


def design_effect(losses: np.ndarray, units: np.ndarray, in_time: bool = False) -> float:
    """The factor by which dependence within ``units`` raises the mean's variance.

    Units ``in_time`` are numbered in order. The dependence may outlast one, so their totals are
    taken as a first-order autoregression.
    """
    if not len(losses) or not np.ptp(losses):
        return 1.0
    centred = losses - losses.mean()
    totals = np.bincount(units, centred)[np.bincount(units) > 0]
    effect = (spread := totals @ totals) / (centred @ centred)
    if in_time and spread > 0:
        # The sample's autocorrelation r is too low by about (1 + 3r)/count.
        seen = totals[1:] @ totals[:-1] / spread
        correlation = min(max(seen + (1 + 3 * seen) / len(totals), 0), 0.95)
        effect *= (1 + correlation) / (1 - correlation)
    return max(1.0, float(effect))


def independent_size(
    units: np.ndarray, effect: float, delta: float, in_time: bool = False
) -> float:
    """The effective sample size of dependent losses, given their :func:`design_effect`.

    Student's t allows for that effect having been measured on few units. Clusters are worth at
    least one loss each, but blocks ``in_time`` may be worth less.
    """
    if (count := int(np.count_nonzero(np.bincount(units)))) < 2:
        return count
    widened = float(widening(max(-scipy.special.ndtri(delta), 0.1), np.array(count))) ** 2
    least = 1.0 if in_time else min(count, len(units) / widened)
    return max(len(units) / (effect * widened), least, 1.0)
