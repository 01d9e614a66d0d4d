"""Approximate intervals, for unbounded losses and for examples in clusters.

:func:`bootstrap` resamples the same examples for every model. :func:`delta_method` gives nearly
the same intervals much sooner on a large sample. Both fail where a few examples decide the risk,
so they give no interval where its effective sample size is small.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy
import torch

from riskrun.progress import Progress
from riskrun.risks import (
    CVaR,
    DistortionRisk,
    Exceedance,
    Risk,
    Sample,
    Sorted,
    ValueAtRisk,
    evaluate,
)
from riskrun.risks.base import WeightedSum, terms_of

#: The smallest effective sample size that gets an interval. Each group of a group risk needs this
#: many examples too.
MIN_EXAMPLES = 30
#: The least effective number of clusters that gets an interval.
MIN_CLUSTERS = 5


def effective_sample_size(risk: Risk, ranked: np.ndarray) -> float:
    """About how many of the sorted losses determine the risk: Σw² / max w², for its weights w.

    The squares matter where a few weights are far above the rest, as for ``power_0.5`` at any n.
    """
    if isinstance(risk, WeightedSum):
        return min(effective_sample_size(term, ranked) for _, term in risk.terms)
    own = risk.effective_size(Sorted(torch.from_numpy(ranked)))
    if isinstance(risk, ValueAtRisk) or not risk.has_gradient:
        return own
    # A distortion's weights depend only on rank. Use distinct values, since ties would average the
    # weights.
    points = np.arange(len(ranked), dtype=float) if isinstance(risk, DistortionRisk) else ranked
    squares = risk.gradient(points).numpy() ** 2
    return min(own, squares.sum() / squares.max()) if squares.any() else own


def effective_clusters(
    risk: Risk, losses: np.ndarray, clusters: np.ndarray, groups: np.ndarray | None
) -> float:
    """How many equal clusters would share the risk's weight as evenly as these do."""
    if isinstance(risk, WeightedSum):
        return min(effective_clusters(term, losses, clusters, groups) for _, term in risk.terms)
    if isinstance(risk, ValueAtRisk):
        risk = CVaR(risk.alpha)
    weights = np.ones(len(losses))
    if risk.has_gradient and (shares := risk.gradient(losses, groups=groups).abs().numpy()).any():
        weights = shares
    totals = np.bincount(clusters, weights)
    return float(totals.sum() ** 2 / (totals**2).sum())


#: A verdict must survive leaving out this many examples, or a tenth of them if that is fewer.
LEFT_OUT = 10


def influences(risk: Risk, losses: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Each example's influence: to first order, the influences sum to the risk's error.

    ``groups`` are numbered from 0.
    """
    if isinstance(risk, WeightedSum):
        return np.sum([factor * influences(term, losses, groups) for factor, term in risk.terms], 0)
    if isinstance(risk, Exceedance):
        above = 1.0 * (losses > risk.threshold)
        return (above - above.mean()) / len(losses)
    if not risk.has_gradient:
        return np.zeros(len(losses))
    slopes = risk.gradient(losses, groups=groups).numpy()
    if risk.needs_groups and groups is not None:
        return slopes * (losses - (np.bincount(groups, losses) / np.bincount(groups))[groups])
    # The influence rises with the loss at the rate of the risk's gradient.
    order, found = losses.argsort(), np.empty(len(losses))
    found[order] = np.cumsum(slopes[order] * np.diff(losses[order], prepend=losses.min()))
    return found - found.mean()


def _as_student(z: float, freedom: np.ndarray) -> np.ndarray:
    """The value of Student's t that is exceeded as often as a normal ``z``."""
    return -scipy.special.stdtrit(freedom, scipy.special.ndtr(-z))


def _deviations(gaps: np.ndarray, z: float) -> np.ndarray:
    """The critical values above and below a difference that take the place of a normal ``z``.

    A variance that k examples dominate has about k degrees of freedom. A sample with too few of
    the large gaps also understates the variance, so the side of the skew is widened.
    """
    largest = np.abs(gaps).max(-1, keepdims=True)
    gaps = gaps / np.where(largest > 0, largest, 1)
    squares = gaps * gaps
    second, fourth = squares.sum(-1).clip(1), (squares * squares).sum(-1).clip(1)
    skew = (squares * gaps).sum(-1) / second**1.5
    student = _as_student(z, second**2 / fourth)
    return student + np.stack([skew, -skew]).clip(0) * (2 * z**2 + 1) / 6


def _leave_out_margins(gaps: np.ndarray) -> np.ndarray:
    """How far leaving out a few examples could raise a difference, and lower it."""
    count = gaps.shape[-1]
    few = min(LEFT_OUT, count // 10)
    ranked = np.sort(gaps, -1)
    moves = np.stack([-ranked[..., :few].sum(-1), ranked[..., count - few :].sum(-1)])
    # A group risk leaves the examples of some groups without influence.
    return moves / (1 - few / np.maximum(np.count_nonzero(gaps, -1), 2 * LEFT_OUT))


#: A sample may lack a value that is up to this many times its largest.
UNSEEN_FACTOR = 10
#: That factor rises from 1 to its full size between these tail indices. Simulation chose all three.
LIGHT_TAIL, HEAVY_TAIL = 0.35, 0.65


def _unseen_factor(values: np.ndarray) -> np.ndarray:
    """How many times its largest value a sample, along the last axis, may well lack.

    A tail P(value > x) ~ x^(−1/ξ) has no skewness from ξ = 1/3 on, and no variance from 1/2. Most
    samples of it miss the largest values, and so understate both a risk and its error. The factor
    follows Hill's estimate of ξ, from the largest √n of the n positive values.
    """
    if (most := math.isqrt(values.shape[-1])) < 2:
        return np.ones(values.shape[:-1])
    largest = np.sort(np.partition(values, -most - 1)[..., -most - 1 :])[..., ::-1]
    logs = np.log(largest.clip(np.finfo(float).tiny))
    count = np.sqrt((values > 0).sum(-1, keepdims=True)).astype(int)
    index = (logs - np.take_along_axis(logs, count, -1)).clip(0).sum(-1) / count[..., 0].clip(1)
    heaviness = np.interp(index, [LIGHT_TAIL, HEAVY_TAIL], [0, 1])
    return UNSEEN_FACTOR ** np.where(count[..., 0] < 2, 0, heaviness)


def tail_allowance(risk: Risk, losses: np.ndarray, groups: np.ndarray | None = None) -> float:
    """How much the risk would rise if the sample had one of the large losses that it may lack."""
    if (factor := _unseen_factor(losses)) == 1:
        return 0.0
    raised = losses.copy()
    raised[losses.argmax()] *= factor
    return max(float(risk(raised, groups=groups) - risk(losses, groups=groups)), 0.0)


def difference_margins(
    gaps: np.ndarray, spread: np.ndarray | float, z: float, unseen: Sequence[Any] = (0, 0)
) -> np.ndarray:
    """The margins above and below differences, whose standard deviations are ``spread``.

    ``gaps`` are one model's influences minus another's, with the examples along the last axis.
    The margins allow for the difference being far from normal when a few examples dominate it.
    They are at least twice ``unseen``, the two models' :func:`tail_allowance`. Large losses that
    the models share cancel, so that counts only as far as the gaps have a heavy tail too.
    """
    margins = np.maximum(_deviations(gaps, z) * spread, _leave_out_margins(gaps))
    for side, (own, allowance) in enumerate(zip((gaps, -gaps), unseen, strict=True)):
        if np.any(allowance):
            of_gaps = (_unseen_factor(own) - 1) * own.max(-1)
            margins[side] = np.maximum(margins[side], 2 * np.minimum(allowance, of_gaps))
    return margins


#: The most resampled losses that are held in memory at once.
BLOCK = 1 << 19
#: A quantile of the resamples is trusted if this many of them lie beyond it.
BEYOND = 5
MAX_RESAMPLES = 100_000


def resamples_needed(delta: float) -> int:
    return math.ceil(2 * BEYOND / delta - 1e-9)


def widening(z: float, units: np.ndarray) -> np.ndarray:
    """The factor that widens a normal margin of ``z`` deviations, given ``units`` clusters."""
    # Clusters' losses are skewed, so they get fewer degrees of freedom than normal values would.
    units = np.clip(units, 2, 1e9)
    return np.sqrt(units / (units - 1)) * _as_student(z, (units + 1) / 3) / z


@dataclass
class Bootstrap:
    """The risks' ``values[model, risk]``, and their resamples ``draws[resample, model, risk]``.

    ``thin[model, risk]`` is true where the effective sample size is too small for an interval.
    ``units[model, risk]`` is the effective number of clusters, if clusters were resampled.
    ``extremes`` maps a group risk's position to the least and the most that each resample could
    move it, as ``[2, resample, model]``. ``influence(model, risk)`` gives the :func:`influences`
    of the examples or clusters. ``unseen[model, risk]`` is the :func:`tail_allowance`.
    """

    values: np.ndarray
    draws: np.ndarray
    influence: Callable[[int, int], np.ndarray]
    thin: np.ndarray
    unseen: np.ndarray
    units: np.ndarray | None = None
    extremes: dict[int, np.ndarray] = field(default_factory=dict)

    def flat(self, delta: float) -> np.ndarray:
        """``[model, risk]``: whether all but ``delta`` of a value's resamples are equal."""
        below, above = np.quantile(self.draws, [delta / 2, 1 - delta / 2], axis=0)
        # No spread among the resamples is a lack of evidence, not certainty.
        return np.abs(above - below) <= 1e-12 * np.abs(above)

    def incomparable(self, delta: float) -> np.ndarray:
        """``[a, b, risk]``: whether either model has too few examples, or neither value varies."""
        flat = self.flat(delta)
        return self.thin[:, None] | self.thin | (flat[:, None] & flat)

    def intervals(self, delta: float) -> np.ndarray:
        """Intervals ``[model, risk, 2]``. Each on its own aims at 1 − ``delta``."""
        deviations, z = self.draws - self.values, -scipy.special.ndtri(delta / 2)
        below, above = np.quantile(deviations, [delta / 2, 1 - delta / 2], axis=0)
        unusable = self.thin | self.flat(delta)
        # A sample with too few of the large losses also understates their spread. This is the
        # step from the percentile interval to the studentised one, taken only where it widens.
        centred = deviations - deviations.mean(0)
        variance = np.where(unusable, 1, (centred**2).mean(0))
        shift = (z**2 + 2) / 6 * (centred**3).mean(0) / variance - 2 * deviations.mean(0)
        below, above = below + shift.clip(max=0), above + shift.clip(min=0)
        for r, (least, most) in self.extremes.items():
            below[:, r] = -np.quantile(most, 1 - delta / 2, axis=0)
            above[:, r] = -np.quantile(least, delta / 2, axis=0)
        scale = 1 if self.units is None else widening(z, self.units)
        ends = np.stack([self.values + scale * below, self.values + scale * above], -1)
        ends[..., 1] += self.unseen
        unusable |= len(self.draws) < resamples_needed(delta)
        return np.where(unusable[..., None], [-np.inf, np.inf], ends)

    def margins(self, delta: float) -> np.ndarray:
        """How far ``[a, b, risk]`` each difference a − b may lie above its value, for all at once.

        They come from the largest standardised deviation in each resample. Where the resamples are
        too few to show its quantile, they come from the normal distribution and a union bound.
        """
        deviations = self.draws - self.values
        spread = np.zeros((len(self.values), *self.values.shape))
        unusable = self.incomparable(delta)
        largest = np.zeros(len(deviations))
        for a in range(len(self.values)):
            gaps = deviations[:, a : a + 1] - deviations
            spread[a] = np.sqrt(np.square(gaps).mean(0))
            scale = np.where(unusable[a] | (spread[a] == 0), np.inf, spread[a])
            largest = np.maximum(largest, (np.abs(gaps) / scale).max((1, 2)))
        z = np.quantile(largest, 1 - delta, method="higher")
        if len(largest) * delta < BEYOND:
            z = max(z, -scipy.special.ndtri(delta / max(2, (~unusable & (spread > 0)).sum())))
        if not z > 0:
            return np.where(unusable, np.inf, 0.0)
        margins = z * spread
        if self.units is not None:
            margins *= widening(z, np.minimum(self.units[:, None], self.units[None]))
        margins = np.maximum(margins, self._non_normal_margins(spread, z))
        return np.where(unusable, np.inf, margins + self._tie_allowance * spread)

    @cached_property
    def _tie_allowance(self) -> np.ndarray:
        """``[a, b, risk]``: how many deviations the groups' near ties may add to a − b.

        The worst of several equal groups looks worse than it is, so a model that levels its groups
        seems to lose to one that does not. Resamples show only about half of that bias.
        """
        bias = np.zeros(self.values.shape)
        for r in self.extremes:
            moves = self.draws[..., r] - self.values[:, r]
            varies = moves.std(0) > 1e-12 * np.abs(self.values[:, r])
            bias[:, r] = 2 * moves.mean(0) / np.where(varies, moves.std(0), np.inf)
        return bias.clip(min=0) - bias.clip(max=0)[:, None]

    def _non_normal_margins(self, spread: np.ndarray, z: float) -> np.ndarray:
        found, models = np.zeros(spread.shape), len(spread)
        for r in np.flatnonzero(~self.thin.all(0)).tolist():
            own = np.stack([self.influence(m, r) for m in range(models)])
            for a in range(models - 1):
                later = slice(a + 1, None)
                unseen = self.unseen[a, r], self.unseen[later, r]
                both = difference_margins(own[a] - own[later], spread[a, later, r], z, unseen)
                found[a, later, r], found[later, a, r] = both
        return found

    def pair_margins(self, a: int, b: int, risk: int, delta: float) -> np.ndarray:
        """The margins above and below one difference a − b, which aim at ``delta`` on their own."""
        z, pair = -scipy.special.ndtri(delta / 2), ([a, b], risk)
        spread = (self.draws[:, a, risk] - self.draws[:, b, risk]).std()
        scale = 1 if self.units is None else widening(z, self.units[pair].min())
        gaps = self.influence(a, risk) - self.influence(b, risk)
        margins = difference_margins(gaps, spread, z, [*self.unseen[pair]]).clip(z * spread * scale)
        return margins + self._tie_allowance[[a, b], [b, a], risk] * spread


def _of_repeats(risks: Sequence[Risk], ranked: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Risks ``[resample, risk]``. Repeating sorted losses by their counts avoids any sorting."""
    repeated = np.tile(ranked, len(counts)).repeat(counts.ravel()).reshape(counts.shape)
    sample = Sorted(torch.from_numpy(repeated))
    return torch.stack([risk.of_sorted(sample) for risk in risks], -1).numpy()


def _of_masses(risks: Sequence[Risk], ranked: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """``[resample, risk]`` for resamples of different sizes, as those of clusters are."""
    values, totals = torch.from_numpy(ranked), counts.sum(1, keepdims=True)
    survival = torch.from_numpy((totals - counts.cumsum(1)) / totals)[:, :-1]

    def of(risk: Risk) -> torch.Tensor:
        if isinstance(risk, WeightedSum):
            return torch.stack([factor * of(term) for factor, term in risk.terms]).sum(0)
        if isinstance(risk, DistortionRisk):
            return values[0] + risk.levels(survival.flatten()).view_as(survival) @ values.diff()
        masses = torch.from_numpy(counts / totals)
        return torch.stack([risk.of_sorted(Sorted(values, mass)) for mass in masses])

    return torch.stack([of(risk) for risk in risks], -1).numpy()


def _group_means(losses: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """``[resample, group]``. A group that a resample lacks keeps its mean."""
    own = np.bincount(groups, losses) / np.bincount(groups)
    cells = (groups + len(own) * np.arange(len(counts))[:, None]).ravel()
    sums, sizes = (
        np.bincount(cells, w.ravel()).reshape(-1, len(own)) for w in (counts * losses, counts)
    )
    return np.where(sizes > 0, sums / sizes.clip(1), own)


def _extremes(risk: Risk, means: np.ndarray, resampled: np.ndarray) -> np.ndarray:
    """The least and the most that each resample moves a group risk, over all orders of the groups.

    Groups that are nearly tied swap ranks, and the plain bootstrap then understates the error.
    """
    untied = means + 1e-9 * np.abs(means).max() * np.linspace(0, 1, len(means))
    weights, changes = np.sort(risk.gradient(untied).numpy()), np.sort(resampled - means)
    by_rank = np.stack([changes @ weights[::-1], changes @ weights])
    if not risk.monotone:
        return by_rank
    # An alternative: move every group by as many standard deviations as the group that moved
    # furthest. That is tighter if the risk depends on few groups.
    spread = resampled.std(0)
    steps = (resampled - means) / np.where(spread > 0, spread, np.inf)
    moved = np.stack([means - step[:, None] * spread for step in (steps.min(1), steps.max(1))])
    at_once = float(risk(means)) - risk.of_sorted(Sorted(torch.from_numpy(np.sort(moved)))).numpy()
    return min(by_rank, at_once, key=lambda ends: float((ends**2).mean()))


def _is_thin(risk: Risk, ranked: np.ndarray, groups: np.ndarray | None) -> bool:
    plain, of_means = risk.split()
    if of_means is not None:
        assert groups is not None
        if not of_means.has_gradient or np.bincount(groups).min() < MIN_EXAMPLES:
            return True
    if plain is None:
        return False
    return plain.needs_groups or not effective_sample_size(plain, ranked) >= MIN_EXAMPLES - 1e-6


def _support(
    losses: np.ndarray,
    risks: Sequence[Risk],
    groups: np.ndarray | None,
    clusters: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """How well a sample supports each risk: a bootstrap's ``thin``, ``unseen`` and ``units``."""
    thin = np.array([[_is_thin(risk, x, groups) for risk in risks] for x in np.sort(losses)])
    unseen = np.array([[tail_allowance(risk, x, groups) for risk in risks] for x in losses])
    if clusters is None:
        return thin, unseen, None
    units = np.array([[effective_clusters(r, x, clusters, groups) for r in risks] for x in losses])
    return thin | (units < MIN_CLUSTERS - 1e-6), unseen, units


def _by_cluster(values: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    return values if clusters is None else np.bincount(clusters, values)


def _codes(labels: np.ndarray | None) -> np.ndarray | None:
    return None if labels is None else np.unique(labels, return_inverse=True)[1]


def bootstrap(
    losses: np.ndarray,
    risks: Sequence[Risk],
    resamples: int = 1000,
    seed: int = 0,
    groups: np.ndarray | None = None,
    clusters: np.ndarray | None = None,
    inflation: float = 1.0,
) -> Bootstrap:
    """Resample the columns of ``losses[model, example]``, or whole ``clusters`` of them.

    ``groups`` and ``clusters`` have a label for each example. Only group risks need the groups.
    ``inflation`` multiplies each resample's deviation, for errors that resampling cannot show.
    """
    losses, clusters = np.asarray(losses, np.float64), _codes(clusters)
    groups = _codes(groups) if any(risk.needs_groups for risk in risks) else None
    values = np.array(
        [[*map(float, evaluate(risks, Sample(x, None, groups)).values())] for x in losses]
    )
    orders = losses.argsort(1)
    ranked = np.take_along_axis(losses, orders, 1)

    def influence(model: int, risk: int) -> np.ndarray:
        return _by_cluster(influences(risks[risk], losses[model], groups), clusters)

    draws = np.tile(values, (resamples, 1, 1))
    result = Bootstrap(values, draws, influence, *_support(losses, risks, groups, clusters))
    terms = {r: risk.split() for r, risk in enumerate(risks) if not result.thin[:, r].all()}
    plain = {r: part for r, (part, _) in terms.items() if part is not None}
    of_means = {r: part for r, (_, part) in terms.items() if part is not None}
    result.draws[:, :, list(terms)] = 0
    means: list[list[np.ndarray]] = [[] for _ in losses]

    rng, n = np.random.default_rng(seed), losses.shape[1]
    count, of = (n, _of_repeats) if clusters is None else (clusters.max() + 1, _of_masses)
    with Progress("Bootstrap", resamples, "resamples") as progress:
        for start in range(0, resamples if terms else 0, step := max(1, BLOCK // n)):
            size = min(step, resamples - start)
            picks = rng.integers(count, size=(size, count)) + count * np.arange(size)[:, None]
            counts = np.bincount(picks.ravel(), minlength=size * count).reshape(size, count)
            counts = counts if clusters is None else counts.take(clusters, 1)
            for m, order in enumerate(orders):
                if plain:
                    drawn = of([*plain.values()], ranked[m], counts.take(order, 1))
                    result.draws[start : start + size, m, list(plain)] = drawn
                if of_means and groups is not None:
                    means[m].append(_group_means(losses[m], groups, counts))
            progress.advance(size)
    for r, part in of_means.items():
        assert groups is not None
        result.extremes[r] = np.empty((2, resamples, len(losses)))
        for m, resampled in enumerate(map(np.concatenate, means)):
            own = np.bincount(groups, losses[m]) / np.bincount(groups)
            rest = result.draws[:, m, r] - (values[m, r] - float(part(own)))
            result.extremes[r][..., m] = inflation * (rest + _extremes(part, own, resampled))
            result.draws[:, m, r] += part.of_sorted(
                Sorted(torch.from_numpy(np.sort(resampled)))
            ).numpy()
    result.draws += (inflation - 1) * (result.draws - values)
    return result


def suits_delta_method(risk: Risk) -> bool:
    """A quantile does not: its influence rests on the one gap between two sorted losses."""
    has_quantile = any(isinstance(term, ValueAtRisk) for _, term in terms_of(risk))
    return risk.has_gradient and not risk.needs_groups and not has_quantile


def delta_method(
    losses: np.ndarray,
    risk: Risk,
    delta: float,
    clusters: np.ndarray | None = None,
    inflation: float = 1.0,
) -> np.ndarray:
    """A value and its interval's two ends, from the examples' :func:`influences`.

    The value is the risk of one row of ``losses``, or the first row's minus the second's.
    ``clusters`` are numbered from 0, and ``inflation`` is as for :func:`bootstrap`.
    """
    losses, signs = np.asarray(losses, np.float64), np.array([1.0, -1.0])[: len(losses)]
    value, z = signs @ [float(risk(x)) for x in losses], -scipy.special.ndtri(delta / 2)
    thin, unseen, units = _support(losses, [risk], None, clusters)
    gaps = signs @ [_by_cluster(influences(risk, x), clusters) for x in losses]
    spread = inflation * float(np.sqrt(gaps @ gaps))
    if thin.any() or not spread > 1e-12 * abs(value):
        return np.array([value, -np.inf, np.inf])
    if units is not None:
        spread *= float(widening(z, units.min()))
    if len(losses) == 1:
        above, below = np.add(difference_margins(gaps, spread, z), [unseen.item(), 0])
    else:
        above, below = difference_margins(gaps, spread, z, [*unseen[:, 0]])
    return np.array([value, value - below, value + above])
