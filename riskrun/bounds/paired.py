"""Certified bounds on the difference of two models' risks on the same examples.

Models make most of their errors on the same examples, so a difference is known far better than
either risk. A distortion risk is linearised around the true distribution, and the linear part is
bounded as a mean. "Paired differences" in docs/bounds.md has the proof, and defines ψ and R.

S is a model's true survival function and Ŝ its sample's. Both are taken on the n + 1 segments
between 0, the sorted losses, and the loss bound D.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from riskrun import risks
from riskrun.bounds.means import error_differences, mean_errors
from riskrun.risks import DistortionRisk, Exceedance, Max, Mean, Risk
from riskrun.risks.base import terms_of


@dataclass
class Slope:
    """A distortion's right derivative g′, which ``at`` computes.

    It jumps at ``kinks``, and is monotone between those and its local extremes, the ``turns``.
    """

    risk: DistortionRisk
    at: Callable[[np.ndarray], np.ndarray]
    kinks: tuple[float, ...] = ()
    turns: tuple[float, ...] = ()

    @property
    def steepest(self) -> float:
        return float(self.at(np.array([0, 1, *self.kinks, *self.turns], float)).max())

    def g(self, t: np.ndarray) -> np.ndarray:
        return self.risk.levels(torch.from_numpy(t)).numpy()

    def ranges(self, seen: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The least and most of g′(S), then of g(Ŝ) − g(S) − g′(S)(Ŝ − S), for S in [low, high].

        Ŝ is ``seen``. The remainder has the derivative g″(S)(S − Ŝ), so its extremes lie at the
        ends, at Ŝ, or at a kink or a turn.
        """
        sides = [side for kink in self.kinks for side in (np.nextafter(kink, 0), kink)]
        points = np.stack([np.clip(p, low, high) for p in (low, high, seen, *sides, *self.turns)])
        slopes = self.at(points)
        rest = self.g(seen) - self.g(points) - slopes * (seen - points)
        return np.stack([slopes.min(0), slopes.max(0), rest.min(0), rest.max(0)])


def _ramp(risk: DistortionRisk, start: float, stop: float) -> Slope:
    def at(t: np.ndarray) -> np.ndarray:
        return np.where((t >= start) & ((t < stop) | (stop >= 1)), 1 / (stop - start), 0.0)

    return Slope(risk, at, tuple(kink for kink in (start, stop) if 0 < kink < 1))


def _hrm(risk: risks.HRM) -> Slope:
    a, k = risk.a, 3 * (1 - risk.b) / (risk.a**2 - risk.a + 1)
    return Slope(risk, lambda t: 1 + k * (3 * t**2 - 2 * (1 + a) * t + a), turns=((1 + a) / 3,))


#: By exact type, since a user's subclass may have another g.
_SLOPES: dict[type, Callable[..., Slope]] = {
    risks.Mean: lambda risk: _ramp(risk, 0, 1),
    risks.CVaR: lambda risk: _ramp(risk, 0, risk.alpha),
    risks.InvertedCVaR: lambda risk: _ramp(risk, 1 - risk.alpha, 1),
    risks.Trimmed: lambda risk: _ramp(risk, risk.alpha, 1 - risk.alpha),
    risks.DORO: lambda risk: _ramp(risk, risk.epsilon, risk.epsilon + risk.width),
    risks.HRM: _hrm,
    risks.Extremile: lambda risk: Slope(risk, lambda t: risk.order * (1 - t) ** (risk.order - 1)),
    risks.Exponential: lambda risk: Slope(
        risk, lambda t: -risk.aversion * np.exp(-risk.aversion * t) / math.expm1(-risk.aversion)
    ),
}


def slopes_of(risk: Risk) -> list[tuple[float, Slope]] | None:
    """The risk as a positive sum of distortions with known, bounded slopes, if it is one."""
    terms = terms_of(risk)
    if not all(factor > 0 and type(term) in _SLOPES for factor, term in terms):
        return None
    return [(factor, _SLOPES[type(term)](term)) for factor, term in terms]


#: A model's confidence band is split into parts, called cases, which are bounded separately. There
#: are at most ``CASES`` for one model, and about ``ALL_CASES`` for all models together.
CASES, ALL_CASES = 8, 96
#: Limits on memory: the most numbers in all cases together, and in one block of a product.
HELD, BLOCK = 1 << 22, 1 << 19


class _Case(NamedTuple):
    """Bounds on one model's linearisation, given that S lies in one part of its band.

    ``values`` approximates ψ of each loss, centred, and is within ``off_2`` and ``off_3`` of it
    in the sample's L₂ and L₃ norms. ψ can exceed its sample mean by ``above``, and fall short of it
    by ``below``. The remainder R lies between ``least`` and ``most``.
    """

    values: np.ndarray
    off_2: float
    off_3: float
    above: float
    below: float
    least: float
    most: float


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For u = a − b, the mean of u² and a bound on that of max(u, 0)³, for all pairs of rows."""
    count, n = values.shape
    mixed, own = np.zeros((4, count, count)), np.zeros((3, count, 1))
    for start in range(0, n, step := max(1, BLOCK // count)):
        x = values[:, start : start + step]
        square = x * x
        cube = square * x
        mixed += np.stack([x @ x.T, square @ x.T, cube @ x.T, square @ square.T])
        own[:, :, 0] += [square.sum(1), cube.sum(1), (square * square).sum(1)]
    (ab, aab, aaab, aabb), (a2, a3, a4) = mixed / n, own / n
    # The sums nearly cancel for similar models, so each is padded by its rounding error.
    second = (1 + 1e-12) * (a2 + a2.T) - 2 * ab
    third = a3 - 3 * aab + 3 * aab.T - a3.T
    fourth = (1 + 1e-11) * (a4 + a4.T) - 4 * (aaab + aaab.T) + 6 * aabb
    return second.clip(0), ((np.sqrt((second * fourth).clip(0)) + third) / 2).clip(0)


class Pairing:
    """Bounds the differences among ``losses[model, example]`` in [0, ``loss_bound``].

    The bounds assume that each model's CDF lies in the band whose lower edge is ``floor``.
    ``binary`` says that the losses were known beforehand to be 0 or 1.
    """

    def __init__(
        self, losses: np.ndarray, floor: np.ndarray, loss_bound: float, binary: bool = False
    ) -> None:
        self.losses, self.bound, self.binary = np.asarray(losses, np.float64), loss_bound, binary
        n = len(floor)
        self.seen = np.arange(n, -1, -1) / n
        self.low, self.high = np.append(floor[::-1], 0), 1 - np.append(0, floor)

    def upper_bounds(self, risks: Sequence[Risk], delta: float) -> np.ndarray:
        """Upper bounds ``[a, b, risk]`` on a − b. They are infinite for a risk with no paired test.

        For each ordered pair (a, b), the probability that the bands hold and yet any of its bounds
        fails is at most ``delta``.
        """
        count = len(self.losses)
        bounds = np.full((count, count, len(risks)), np.inf)
        delta /= max(1, paired_tests(risks, self.binary))
        rates = error_differences(self.losses, delta) if self.binary else None
        for r, risk in enumerate(risks):
            if type(risk) is Exceedance:
                bounds[..., r] = error_differences(1.0 * (self.losses > risk.threshold), delta)
            elif rates is not None:
                if _follows_rate(risk):
                    bounds[..., r] = self._from_rates(risk, rates)  # type: ignore[arg-type]
            elif (terms := slopes_of(risk)) is not None:
                bounds[..., r] = self._linearised(terms, delta)
                if type(risk) is Mean:
                    bounds[..., r] = np.minimum(bounds[..., r], self._if_two_valued(delta))
        return bounds

    def _from_rates(self, risk: DistortionRisk, rates: np.ndarray) -> np.ndarray:
        """The largest g(p_a) − g(p_b), for error rates in their bands and p_a − p_b ≤ ``rates``."""
        if type(risk) is Mean:
            return rates

        def g(t: np.ndarray) -> np.ndarray:
            return risk.levels(torch.from_numpy(t.ravel())).numpy().reshape(t.shape)

        right = (self.losses == 0).sum(1)
        grid = np.linspace(self.low[right], self.high[right], 257).T
        own = g(grid[:, :-1].copy())
        return np.stack(
            [
                (g(np.minimum(grid[:, 1:] + row[:, None], most)) - own).max(1)
                for row, most in zip(rates, self.high[right], strict=True)
            ]
        )

    def _if_two_valued(self, delta: float) -> np.ndarray:
        """The bound for error rates, for the pairs whose losses all turned out to be 0 or D.

        Rounding any loss to 0 or D at random keeps its mean, and leaves such a sample as it is.
        """
        fits = ((self.losses == 0) | (self.losses == self.bound)).all(1)
        bounds = np.full((len(fits), len(fits)), np.inf)
        bounds[np.ix_(fits, fits)] = error_differences(self.losses[fits] / self.bound, delta)
        return self.bound * bounds

    @cached_property
    def _orders(self) -> np.ndarray:
        return self.losses.argsort(1)

    def _ranges(
        self, terms: list[tuple[float, Slope]], at: slice, low: float = 0, high: float = 1
    ) -> np.ndarray:
        ends = np.maximum(self.low[at], low), np.minimum(self.high[at], high)
        return np.sum([factor * slope.ranges(self.seen[at], *ends) for factor, slope in terms], 0)

    def _cases(self, terms: list[tuple[float, Slope]], cuts: int) -> Iterator[_Case]:
        """``cuts`` cases for each model in turn, by where its S falls below the first kink."""
        whole, spread = self._ranges(terms, slice(None)), self.seen * (1 - self.seen)
        norm_3 = np.cbrt(spread * (self.seen**2 + (1 - self.seen) ** 2))
        kink = min((kink for _, slope in terms for kink in slope.kinks), default=2.0)
        # The segments on which S may be on either side of the kink. They are consecutive, because
        # neither edge of the band ever rises.
        first, stop = int((self.low >= kink).sum()), int((self.high >= kink).sum())
        before = self._ranges(terms, slice(first, stop), low=kink)
        after = self._ranges(terms, slice(first, stop), high=np.nextafter(kink, 0))
        for losses, order in zip(self.losses, self._orders, strict=True):
            edges = np.concatenate([[0], losses[order], [self.bound]]) / self.bound
            lengths = np.diff(edges)
            marks = np.searchsorted(edges, np.linspace(edges[first], edges[stop], cuts + 1))
            marks = np.concatenate([[first], marks[1:-1].clip(first, stop), [stop]])
            for start, end in pairwise(marks):
                ranges = whole.copy()
                ranges[:, first:start] = before[:, : start - first]
                ranges[:, end:stop] = after[:, end - first :]
                flat, steep, least, most = ranges * lengths
                radius, values = (steep - flat) / 2, np.empty(len(order))
                values[order] = (flat + radius)[:-1].cumsum()
                yield _Case(
                    values - values.mean(),
                    float(radius[:-1].cumsum().std()),
                    float(radius @ norm_3),
                    float(steep @ (1 - self.seen)),
                    float(steep @ self.seen),
                    float(least.sum()),
                    float(most.sum()),
                )

    def _linearised(self, terms: list[tuple[float, Slope]], delta: float) -> np.ndarray:
        count, n = self.losses.shape
        # In units of D and of the steepest slope, ψ lies in [0, 1].
        steepest = sum(factor * slope.steepest for factor, slope in terms)
        terms = [(factor / steepest, slope) for factor, slope in terms]
        kinked = any(slope.kinks for _, slope in terms)
        cuts = max(1, min(CASES, ALL_CASES // count, HELD // (count * n))) if kinked else 1
        values, off_2, off_3, above, below, least, most = map(
            np.array, zip(*self._cases(terms, cuts), strict=True)
        )
        square, cube = _moments(values)
        square = (np.sqrt(square) + off_2[:, None] + off_2) ** 2
        reach = above[:, None] + below
        cube = np.minimum((np.cbrt(cube) + off_3[:, None] + off_3) ** 3, reach * square)
        errors = mean_errors(n, square, cube, reach, delta) - least[:, None] + most
        worst = errors.reshape(count, cuts, count, cuts).max((1, 3))
        levels = sum(factor * slope.g(self.seen) for factor, slope in terms)
        seen = np.take_along_axis(self.losses, self._orders, 1) @ -np.diff(levels)
        return steepest * (seen[:, None] - seen + self.bound * worst)


def pairs_groups(risk: Risk) -> bool:
    """Whether the risk is a distortion of the groups' means, which has a paired test."""
    plain, of_means = risk.split()
    return plain is None and isinstance(of_means, DistortionRisk)


def group_differences(
    losses: np.ndarray,
    codes: np.ndarray,
    means: np.ndarray,
    bound: float,
    delta: float,
    binary: bool,
) -> np.ndarray:
    """Upper bounds ``[a, b, group]`` on the differences of the groups' means.

    ``means[model, 2, group]`` bounds each mean, also of the groups that have no example.
    """
    uppers = means[:, None, 1] - means[None, :, 0]
    for group in np.unique(codes):
        own = losses[:, codes == group]
        pairing = Pairing(own, np.zeros(own.shape[1]), bound, binary)  # a mean needs no band
        paired = pairing.upper_bounds([Mean()], delta / means.shape[-1])[..., 0]
        uppers[..., group] = np.minimum(uppers[..., group], paired)
    return uppers


def from_groups(risk: Risk, differences: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Upper bounds ``[a, b]`` for a distortion ``risk`` of the groups' means."""
    if type(risk) is Max:  # a's worst group is also measured against b's worst
        against_worst = means[:, None, 1] - means[:, 0].max(1)[:, None]
        return np.minimum(differences, against_worst).max(-1)
    weights = risk.gradient(np.arange(means.shape[-1], dtype=float)).numpy()
    return np.sort(differences) @ np.sort(weights)


def _follows_rate(risk: Risk) -> bool:
    """Whether the risk of a 0/1 loss is a rising function of the error rate."""
    return isinstance(risk, DistortionRisk) and not risk.needs_groups


def paired_tests(risks: Sequence[Risk], binary: bool = False) -> int:
    """How many tests :class:`Pairing` makes of each pair. That does not depend on the sample."""
    counts = sum(type(risk) is Exceedance for risk in risks)
    if binary:
        return counts + any(map(_follows_rate, risks))
    means = sum(type(risk) is Mean for risk in risks)
    return counts + means + sum(slopes_of(risk) is not None for risk in risks)
