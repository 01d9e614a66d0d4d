"""Finding the least conservative threshold that passes its test, or saying why none does.

A threshold *passes at level d* if an upper bound on its risk, which fails with probability at most
d, is within the limit in every group. :class:`Bisection` and :class:`FixedSequence` try many
thresholds, and yet a bad one passes with probability at most delta. docs/control.md has the proofs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from riskrun.analysis.control.constraint import ALL, EmpiricalRisk, RowGroup, furthest
from riskrun.bounds import risk_range
from riskrun.errors import amount, listing
from riskrun.models.rules import TIE_MARGIN

#: Changing the batch size or the device moves a float32 logit, or a scaled error, by less than
#: this.
DEVICE_NOISE = 5e-5
#: A fixed sequence's first start counts this many times as many rows as it would need to pass if
#: all losses were 0.
FIRST_START_FACTOR = 4
#: A start's share of counted rows lies between these two numbers.
MIN_START_SHARE, MAX_START_SHARE = 0.02, 0.8
#: The most times that the limit is raised, in looking for the lowest limit that passes.
MAX_LIMIT_RAISES = 30


class ThresholdTest(NamedTuple):
    """A threshold, and the level at which it is tested."""

    threshold: float
    delta: float


class ThresholdSearch(ABC):
    """A search for one threshold that keeps the limit in all of ``groups``, with one ``delta``."""

    def __init__(self, risk: EmpiricalRisk, groups: Sequence[RowGroup], delta: float) -> None:
        self.risk, self.groups, self.delta = risk, groups, delta

    @abstractmethod
    def least_conservative(self, limit: float) -> ThresholdTest | None:
        """The least conservative test that passes, or None if none does."""

    @abstractmethod
    def starts(self, limit: float) -> list[ThresholdTest]:
        """The tests at which the search starts. If none of them passes, no other does."""

    def upper(self, test: ThresholdTest) -> float:
        """The worst group's bound. All must pass, so each is tested at the full level."""
        return max(self.risk.upper(group, *test) for group in self.groups)


class Bisection(ThresholdSearch):
    """The search for a monotone rule.

    All thresholds that break the limit lie beyond one point, so each test can use all of delta.
    """

    def starts(self, limit: float) -> list[ThresholdTest]:
        return [ThresholdTest(self.risk.rule.most_conservative, self.delta)]

    def least_conservative(self, limit: float) -> ThresholdTest | None:
        rule = self.risk.rule
        if self._passes(rule.least_conservative, limit):
            return ThresholdTest(rule.least_conservative, self.delta)
        if not self._passes(rule.most_conservative, limit):
            return None
        threshold = furthest(rule, lambda threshold: self._passes(threshold, limit))
        return ThresholdTest(self._with_margin(threshold), self.delta)

    def _passes(self, threshold: float, limit: float) -> bool:
        return all(self.risk.upper(group, threshold, self.delta) <= limit for group in self.groups)

    def _with_margin(self, threshold: float) -> float:
        """A slightly more conservative threshold, so that rounding cannot flip a tied row."""
        rule = self.risk.rule
        # A logit that moves by e moves its probability p by the fraction (1 − p)·e.
        sensitivity = max(1 - threshold, 0) if rule.needs == "probabilities" else 1
        direction = rule.most_conservative - rule.least_conservative
        return threshold * (1 + math.copysign(TIE_MARGIN + DEVICE_NOISE * sensitivity, direction))


class FixedSequence(ThresholdSearch):
    """For any other rule: fixed-sequence testing with several starts (Wiens's fallback procedure).

    Delta is shared among a few starts on the rule's grid. From the most conservative threshold on,
    one that passes hands its level to the next, and one that fails loses it. The grid and the
    starts depend only on the ``tuning`` rows and on the number of calibration rows or clusters.
    """

    def __init__(
        self, risk: EmpiricalRisk, groups: Sequence[RowGroup], tuning: EmpiricalRisk, delta: float
    ) -> None:
        super().__init__(risk, groups, delta)
        names = {group.name for group in groups}
        self.tuning = tuning
        self._tuning_groups = [g for g in tuning.groups if g.name in names and len(g.rows)]
        self._scale = risk.repeats * risk.draws / len(tuning)
        self.grid, self.shares = risk.rule.grid(tuning.outputs.take(self._tuning_groups[0].rows))
        self._expected_bound = cache(self._estimate_bound)
        #: For each step of the grid, its bound at every level that has been tried.
        self._bounds: list[dict[float, float]] = [{} for _ in self.grid]

    def starts(self, limit: float) -> list[ThresholdTest]:
        tests = map(ThresholdTest, self.grid, self._start_levels(limit))
        return [test for test in tests if test.delta]

    def least_conservative(self, limit: float) -> ThresholdTest | None:
        last_passed, level = None, 0.0
        for step, start_level in enumerate(self._start_levels(limit)):
            level += start_level
            if level and self._passes(step, level, limit):
                last_passed = ThresholdTest(float(self.grid[step]), level)
            else:
                level = 0.0
        return last_passed

    def _passes(self, step: int, level: float, limit: float) -> bool:
        """Whether this step passes at ``level``.

        A pass at a lower level implies a pass at this one, which saves time when more limits are
        tried.
        """
        bounds = self._bounds[step]
        if any(bound <= limit for tried, bound in bounds.items() if tried <= level):
            return True
        if level not in bounds:
            bounds[level] = self.upper(ThresholdTest(self.grid[step], level))
        return bounds[level] <= limit

    def _start_levels(self, limit: float) -> np.ndarray:
        """The part of delta that each step of the grid starts with.

        Half is divided among steps at which the share of counted rows doubles. The other half goes
        to the candidate start with the lowest expected bound.
        """
        upper_bound = self.risk.constraint.upper_bound
        needed = upper_bound.size_needed(np.zeros(1), limit, self.delta) or math.inf
        available = self._scale * min(max(len(group.counted), 1) for group in self._tuning_groups)
        share, steps = min(max(FIRST_START_FACTOR * needed / available, MIN_START_SHARE), 0.5), []
        while share < MAX_START_SHARE:
            steps.append(self._step_at(share))
            share *= 2
        levels = np.bincount(steps, minlength=len(self.grid)) / len(steps)
        options = [*steps, self._step_at(MAX_START_SHARE), self._step_at(1)]
        levels[min(options, key=self._expected_bound)] += 1
        return levels * self.delta / 2

    def _step_at(self, share: float) -> int:
        return int(np.searchsorted(self.shares, share - 1e-9))

    def _estimate_bound(self, step: int) -> float:
        """A step's bound as the tuning rows predict it, with one worst loss added to each group."""
        upper_bound, tuning, worst = self.risk.constraint.upper_bound, self.tuning, 0.0
        loss_bound = upper_bound.loss_bound
        for group in self._tuning_groups:
            losses = tuning.losses(group, self.grid[step])
            largest = loss_bound if math.isfinite(loss_bound) else losses.max(initial=0)
            size = self._scale * max(len(losses), 1)
            worst = max(worst, upper_bound(np.append(losses, largest), self.delta / 2, size))
        return worst


def make_searches(
    risk: EmpiricalRisk, tuning: EmpiricalRisk | None, delta: float, own: bool
) -> list[ThresholdSearch]:
    """One search for all the groups, or with ``own`` one for each, which then share ``delta``."""
    parts = [[group] for group in risk.groups[1:]] if own else [risk.groups]
    if risk.rule.is_monotone:
        return [Bisection(risk, groups, delta / len(parts)) for groups in parts]
    assert tuning is not None
    return [FixedSequence(risk, groups, tuning, delta / len(parts)) for groups in parts]


def run_searches(searches: Sequence[ThresholdSearch], limit: float) -> list[ThresholdTest] | None:
    """The test that passed in each search, or None if one has none."""
    tests = []
    for search in searches:
        if (test := search.least_conservative(limit)) is None:
            return None
        tests.append(test)
    return tests


def threshold_of(searches: Sequence[ThresholdSearch], tests: Sequence[ThresholdTest]) -> Any:
    """The shared threshold, or a list of the groups' own."""
    thresholds = [float(test.threshold) for test in tests]
    return thresholds[0] if searches[0].groups[0].name == ALL else thresholds


def cost_at(searches: Sequence[ThresholdSearch], limit: float) -> float | None:
    """The mean cost of the rule that ``limit`` gives, or None if none passes."""
    if (tests := run_searches(searches, limit)) is None:
        return None
    return float(searches[0].risk.costs(threshold_of(searches, tests)).mean())


class Shortfall(NamedTuple):
    """A ``group`` that fails a test, and would pass it with ``factor`` times as many rows."""

    factor: float
    group: RowGroup
    #: Its risk on the rows that it has.
    value: float
    #: Whether ``factor`` assumes zero losses, because the group is too small to estimate from.
    is_minimum: bool = False


def describe_failure(searches: Sequence[ThresholdSearch], limit: float) -> str:
    """Advice when ``limit`` fails: the lowest limit that passes, and the rows needed for this."""
    shortfalls = [shortfall for search in searches for shortfall in _shortfalls(search, limit)]
    shortfalls.sort(key=lambda s: (len(s.group.counted) > 0, -s.factor))  # empty groups come first
    lowest = _lowest_limit(searches, limit)
    sentences = [
        "Nor can any other." if lowest is None else f"The lowest that can is limit={lowest:g}.",
        _describe_shortfall(shortfalls[0], limit, searches[0].risk),
    ]
    if others := [s.group.name for s in shortfalls[1:] if s.group.name != ALL]:
        sentences.append(f"Other groups that fail: {listing(others, 5)}.")
    return " ".join(sentences)


def _lowest_limit(searches: Sequence[ThresholdSearch], limit: float) -> float | None:
    """The lowest limit that passes, or None.

    The starts depend on the limit, so the limit is raised to their bound until it covers that
    bound.
    """
    constraint = searches[0].risk.constraint
    is_bounded = math.isfinite(constraint.loss_bound)
    largest = risk_range(constraint.risk, constraint.loss_bound)[1] if is_bounded else math.inf
    for _ in range(MAX_LIMIT_RAISES):
        bound = max(min(map(search.upper, search.starts(limit))) for search in searches)
        if bound <= limit:
            return limit
        if math.isinf(bound) or (limit := _round_up(bound)) >= largest:
            return None
    return None


def _shortfalls(search: ThresholdSearch, limit: float) -> list[Shortfall]:
    """The groups that fail at the start that is nearest to passing."""
    risk = search.risk
    by_start = [
        [_shortfall(risk, g, test, limit) for g in search.groups if risk.upper(g, *test) > limit]
        for test in search.starts(limit)
    ]

    def distance(failed: list[Shortfall]) -> tuple[float, float]:
        """A sort key. If no number of rows would make a start pass, it is ranked by its risk."""
        return max(((shortfall.factor, shortfall.value) for shortfall in failed), default=(0, 0))

    return min(by_start, key=distance)


def _shortfall(
    risk: EmpiricalRisk, group: RowGroup, test: ThresholdTest, limit: float
) -> Shortfall:
    size_needed = risk.constraint.upper_bound.size_needed
    _, losses, size = risk.evidence(group, *test)
    size, value = max(size, 1), risk.value(group, test.threshold)
    if needed := size_needed(losses, limit, test.delta):
        return Shortfall(needed / size, group, value)
    if (needed := size_needed(np.zeros(1), limit, test.delta) or 0) > size:
        return Shortfall(needed / size, group, value, is_minimum=True)
    return Shortfall(math.inf, group, value)


def _describe_shortfall(shortfall: Shortfall, limit: float, risk: EmpiricalRisk) -> str:
    factor, group, value, is_minimum = shortfall
    in_group = "" if group.name == ALL else f" in the group {group.name!r}"
    if math.isinf(factor):
        outcome = f"is {amount(value, 3)}" if value > limit else "has no bound below the limit"
        best = "under the most promising rule"
        return f"More rows may not help: {best}, the risk{in_group} {outcome}."
    count, unit = len(group.counted) if in_group else len(risk), "rows"
    if risk.is_drawn is not None and risk.units is not None:
        count, unit = (
            len(np.unique(risk.units[group.counted])) if in_group else risk.draws,
            "clusters",
        )
    needed = f"{'at least' if is_minimum else 'about'} {_round_up(factor * max(count, 1)):,.0f}"
    where = f"{in_group}, which has {count:,}" if in_group else ""
    return f"limit={limit:g} needs {needed} {unit}{where}."


def _round_up(number: float) -> float:
    """Round up to two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{math.ceil(number / unit) * unit:.2g}")
