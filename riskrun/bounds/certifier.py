"""Certified intervals for several models and for their differences, under one delta."""

import math
from collections.abc import Sequence

import numpy as np

from riskrun.bounds.bands import Certified, cdf_floor, counted_floor, envelopes
from riskrun.bounds.certified import certified_intervals
from riskrun.bounds.means import group_mean_intervals
from riskrun.bounds.paired import (
    Pairing,
    from_groups,
    group_differences,
    paired_tests,
    pairs_groups,
)
from riskrun.bounds.single import has_own_test, needs_no_bound, own_interval, plainest
from riskrun.risks import Mean, Risk

#: The band's part of the single models' delta: beside other tests, and as a mean's fallback.
BAND_SHARE, FALLBACK_SHARE = 0.5, 0.1


class Certifier:
    """The single models, the groups' means and the pairs share ``delta`` equally, if needed.

    ``models`` counts all that were looked at. ``binary`` says that the loss can only be 0 or 1.
    Without a ``loss_bound``, every risk must be one that needs none. ``mean_delta`` is a level at
    which the mean was already bounded, so that it gets that same interval, at no cost in ``delta``.
    """

    def __init__(
        self,
        risks: Sequence[Risk],
        loss_bound: float | None,
        method: Certified,
        models: int,
        delta: float,
        compare: bool,
        binary: bool = False,
        mean_delta: float | None = None,
    ) -> None:
        named = [plainest(risk, binary) for risk in risks]
        first = [named.index(risk) if has_own_test(risk) else r for r, risk in enumerate(named)]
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
        self._is_counted = binary and method == "band"
        self._mean_delta = mean_delta
        # The groups' means leave a part for comparing the models within each group.
        parts = [self._unsettled(), self.of_means, self._paired or (compares and self.of_means)]
        self.share = delta / max(1, sum(map(bool, parts)))
        self._per_test = self.share / max(1, models * (models - 1) * tests)
        self._band_delta, self._own_deltas = self._divide_share()

    def _unsettled(self) -> dict[int, Risk]:
        """The plain risks, less those that ``mean_delta`` has paid for."""
        if self._mean_delta is None:
            return self.plain
        if self._is_counted:
            return {}
        return {r: risk for r, risk in self.plain.items() if type(risk) is not Mean}

    def _divide_share(self) -> tuple[float, dict[int, float]]:
        """The band's delta, which is 0 if there is no band, and those of the risks' own tests."""
        if self._is_counted:  # the one count is the whole band
            return self._mean_delta or self.share, {}
        risks = self._unsettled()
        settled = {r: self._mean_delta or 0.0 for r in self.plain if r not in risks}
        tested = [r for r, risk in risks.items() if self.method == "band" and has_own_test(risk)]
        if len(tested) < len(risks):
            band = BAND_SHARE if tested else 1.0
        else:  # on very few losses, a band bounds the mean better than betting does
            band = 0.0 if all(map(needs_no_bound, risks.values())) else FALLBACK_SHARE
        each = self.share * (1 - band) / max(1, len(tested))
        return self.share * band, settled | dict.fromkeys(tested, each)

    def floor(self, losses: np.ndarray) -> np.ndarray | None:
        """The floor of the band behind ``losses[model, example]``'s intervals, if there is one."""
        if not self.plain or not self._band_delta:
            return None
        if self._is_counted:
            return counted_floor(losses, self.models, self._band_delta)
        return cdf_floor(losses.shape[1], self.models, self._band_delta, self.method)

    def _plain_ends(self, losses: np.ndarray, floor: np.ndarray | None) -> np.ndarray:
        """``[plain risk, 2]`` for one model: the tighter of the band's ends and the risk's own."""
        risks = [*self.plain.values()]
        ends = np.full((len(risks), 2), [-np.inf, np.inf])
        if self._is_counted and floor is not None:
            band = envelopes(np.sort(losses).astype(np.float64), floor, 1.0)
            return np.array([risk.extremes(*band) for risk in risks])
        if floor is not None and self.bound is not None:
            keys = (self.bound, self.method, self.models, self._band_delta)
            ends = certified_intervals(losses, risks, *keys)
        for row, (r, risk) in zip(ends, self.plain.items(), strict=True):
            if r in self._own_deltas:
                delta = self._own_deltas[r] / self.models
                own = own_interval(risk, losses, self.bound, delta, self.binary)
                is_settled = self._mean_delta is not None and type(risk) is Mean
                row[:] = own if is_settled else own.clip(*row)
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
