"""Certified intervals for several models and for their differences, under one delta."""

from collections.abc import Sequence

import numpy as np

from riskrun.bounds.bands import Certified, cdf_floor
from riskrun.bounds.certified import certified_intervals
from riskrun.bounds.means import group_mean_intervals
from riskrun.bounds.paired import (
    Pairing,
    from_groups,
    group_differences,
    paired_tests,
    pairs_groups,
)
from riskrun.risks import Risk


class Certifier:
    """The bands, the groups' means and the pairs share ``delta`` equally, if they are needed.

    ``models`` counts all that were looked at. ``binary`` says that the loss can only be 0 or 1.
    """

    def __init__(
        self,
        risks: Sequence[Risk],
        loss_bound: float,
        method: Certified,
        models: int,
        delta: float,
        compare: bool,
        binary: bool = False,
    ) -> None:
        self.risks, self.bound, self.method = risks, loss_bound, method
        self.models, self.binary = models, binary
        terms = [risk.split() for risk in risks]
        self.plain = {r: part for r, (part, _) in enumerate(terms) if part is not None}
        self.of_means = {r: part for r, (_, part) in enumerate(terms) if part is not None}
        self._by_groups = [r for r, risk in enumerate(risks) if pairs_groups(risk)]
        self._tests = paired_tests(risks, binary)
        tests = self._tests + bool(self._by_groups)
        self._paired = compare and method == "band" and tests > 0 and models > 1
        self._share = delta / sum(map(bool, (self.plain, self.of_means, self._paired)))
        self._per_test = self._share / max(1, models * (models - 1) * tests)

    def certify(
        self, losses: np.ndarray, groups: np.ndarray | None = None, absent: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """``ends[model, risk, 2]``, and the upper ends ``[a, b, risk]`` of the differences.

        ``groups`` has each example's label, and ``absent`` counts the groups that have no example.
        """
        ends = np.zeros((len(losses), len(self.risks), 2))
        for own, x in zip(ends, losses, strict=True) if self.plain else ():
            own[list(self.plain)] = certified_intervals(
                x, [*self.plain.values()], self.bound, self.method, self.models, self._share
            )
        if self.of_means:
            assert groups is not None
            codes, share = np.unique(groups, return_inverse=True)[1], self._share / self.models
            count = codes.max() + 1 + absent
            means = np.stack(
                [
                    group_mean_intervals(x, codes, count, self.bound, share, self.binary)
                    for x in losses
                ]
            )
            for r, part in self.of_means.items():
                ends[:, r] += [part.between(*own) for own in means]
        uppers = ends[:, None, :, 1] - ends[None, :, :, 0]
        if self._paired and len(losses) > 1 and self._tests:
            floor = cdf_floor(losses.shape[1], self.models, self._share)
            pairing = Pairing(losses, floor, self.bound, self.binary)
            uppers = np.fmin(uppers, pairing.upper_bounds(self.risks, self._per_test * self._tests))
        if self._paired and len(losses) > 1 and self._by_groups:
            gaps = group_differences(losses, codes, means, self.bound, self._per_test, self.binary)
            for r in self._by_groups:
                uppers[..., r] = np.fmin(uppers[..., r], from_groups(self.of_means[r], gaps, means))
        return ends, uppers
