"""The boldest threshold that passes. docs/control.md has the argument for why it is valid."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from riskrun.analysis.control.trial import Group, Trial
from riskrun.models.rules import Abstain

#: A threshold is this much more cautious than it need be, so that rounding cannot undo a tie.
SLACK = 1e-6
#: Another batch size or device moves a float32 logit, or a scaled error, by less than this.
JITTER = 5e-5
#: The thresholds of an abstention's grid.
STEPS = 100
#: The first start has this many times the rows with which a faultless rule could pass.
FIRST_START = 4
#: Starts lie within these shares of answered rows. The first is at most a half.
LEAST_SHARE, MOST_SHARE = 0.02, 0.8


class Test(NamedTuple):
    """A threshold, and the level at which it is tested."""

    threshold: float
    delta: float


class Search(ABC):
    """Over the thresholds of ``trial``'s rule, for some of its groups at once."""

    trial: Trial
    groups: Sequence[Group]
    delta: float

    @abstractmethod
    def boldest(self, limit: float) -> Test | None:
        """The boldest test that passed, or None if none did."""

    @abstractmethod
    def starts(self, limit: float) -> list[Test]:
        """The tests of which one must pass if any is to."""

    def passes(self, test: Test, limit: float) -> bool:
        return self.trial.passes(self.groups, test.threshold, test.delta, limit)


def _bits(number: float) -> int:
    """Non-negative floats are in the order of their bits."""
    return int(np.float64(number).view(np.int64))


def _from_bits(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


@dataclass
class Bisection(Search):
    """Where no loss falls as the rule gets bolder, one start with all of delta is exact."""

    trial: Trial
    groups: Sequence[Group]
    delta: float

    def starts(self, limit: float) -> list[Test]:
        return [Test(self.trial.rule.cautious, self.delta)]

    def boldest(self, limit: float) -> Test | None:
        rule = self.trial.rule
        if self.passes(boldest := Test(rule.boldest, self.delta), limit):
            return boldest
        if not self.passes(self.starts(limit)[0], limit):
            return None
        passed, failed = _bits(rule.cautious), _bits(rule.boldest)
        while abs(passed - failed) > 2**28:  # a relative gap of 10⁻⁷
            middle = (passed + failed) // 2
            if self.passes(Test(_from_bits(middle), self.delta), limit):
                passed = middle
            else:
                failed = middle
        threshold = _from_bits(passed)
        moves = max(1 - threshold, 0) if rule.needs == "chances" else 1  # as a logit moves a chance
        nudge = math.copysign(SLACK + JITTER * moves, rule.cautious - rule.boldest)
        return Test(threshold * (1 + nudge), self.delta)


class Walk(Search):
    """Wiens's fallback procedure: a threshold that passes hands its level to the next.

    The grid and its starts come from ``planning`` and from the number of rows in ``trial`` alone.
    """

    def __init__(self, trial: Trial, planning: Trial, delta: float) -> None:
        self.trial, self.groups, self.planning, self.delta = trial, trial.groups, planning, delta
        rule = trial.rule
        assert isinstance(rule, Abstain)
        direction = math.copysign(1, rule.boldest - rule.cautious)
        scores = rule.score(planning.cases.outputs)
        ranked = direction * np.sort(direction * scores)
        places = np.ceil(np.arange(1, STEPS) / STEPS * len(ranked)).astype(int) - 1
        # Each threshold answers the rows that tie with its own score.
        self.grid = [*dict.fromkeys(ranked[places] * (1 + direction * SLACK)), rule.boldest]
        self._outlook = cache(self._expected_bound)
        #: For each step, the worst group's bound at every level that was tried.
        self._bounds: list[dict[float, float]] = [{} for _ in self.grid]
        self.shares = np.array([rule.answers(scores, threshold).mean() for threshold in self.grid])

    def _at(self, share: float) -> int:
        return int(np.searchsorted(self.shares, share - 1e-9))

    def _expected_bound(self, step: int) -> float:
        """The worst group's bound to expect at a step. One bad loss is added, against luck."""
        planning, upper, worst = self.planning, self.trial.promise.upper, 0.0
        repeats = len(self.trial.cases) / len(planning.cases)
        for group in planning.groups:
            losses = planning.losses(group, self.grid[step])
            bad = upper.loss_bound if math.isfinite(upper.loss_bound) else losses.max(initial=0)
            size = repeats * max(len(losses), 1)
            worst = max(worst, upper(np.append(losses, bad), self.delta / 2, size))
        return worst

    def _levels(self, limit: float) -> np.ndarray:
        """Half of delta goes to starts at doubling shares, and half to the most promising one."""
        planning = self.planning
        fewest = self.trial.promise.upper.size_needed(np.zeros(1), limit, self.delta) or math.inf
        smallest = min(max(len(group.counted), 1) for group in planning.groups)
        rows = smallest * len(self.trial.cases) / len(planning.cases)
        share, steps = min(max(FIRST_START * fewest / rows, LEAST_SHARE), 0.5), []
        while share < MOST_SHARE:
            steps.append(self._at(share))
            share *= 2
        levels = np.bincount(steps, minlength=len(self.grid)) / len(steps)
        levels[min([*steps, self._at(MOST_SHARE), self._at(1)], key=self._outlook)] += 1
        return levels * self.delta / 2

    def starts(self, limit: float) -> list[Test]:
        return [Test(*test) for test in zip(self.grid, self._levels(limit), strict=True) if test[1]]

    def _step_passes(self, step: int, level: float, limit: float) -> bool:
        """What passed at a lower level passes here too, which spares further limits most tests."""
        tried = self._bounds[step]
        if any(bound <= limit for lower, bound in tried.items() if lower <= level):
            return True
        if level not in tried:
            tried[level] = max(self.trial.upper(g, self.grid[step], level) for g in self.groups)
        return tried[level] <= limit

    def boldest(self, limit: float) -> Test | None:
        found, level = None, 0.0
        for step, own in enumerate(self._levels(limit)):
            level += own
            if level and self._step_passes(step, level, limit):
                found = Test(float(self.grid[step]), level)
            else:
                level = 0.0
        return found
