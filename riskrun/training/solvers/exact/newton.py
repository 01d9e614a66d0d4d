"""Newton's method on the smoothed program, in stages of less and less smoothing."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from riskrun.training.solvers.exact.bound import Lower, lower_bound
from riskrun.training.solvers.exact.program import Point, Program, solve

#: The first stage smooths over this share of the risk. Each one that converges divides it.
FIRST_WIDTH, NARROWING, LEAST_WIDTH = 0.3, 10.0, 1e-11
STAGES, STEPS, TRIALS = 40, 50, 30
#: It gives up after this many stages in a row that hardly close the gap.
PATIENCE = 4


@dataclass(frozen=True)
class State:
    """Where the search stands. ``best`` has the objective ``upper``, and ``theta`` goes on.

    ``rounded`` is its objective in the model's own precision. ``drift`` is how far the last
    narrowing moved the solution. ``lower`` bounds the optimum for the inputs as they are held, and
    ``lower_given`` for any numbers that round to those.
    """

    theta: np.ndarray
    drift: np.ndarray
    best: np.ndarray
    upper: float
    rounded: float
    lower: float = 0.0
    width: float = FIRST_WIDTH
    stage: int = 0
    stalls: int = 0
    separable: bool = False
    lower_given: float = 0.0


class _Descent(NamedTuple):
    point: Point
    lower: Lower
    converged: bool


def _line_search(point: Point, step: np.ndarray) -> Point | None:
    """A point where the slope along ``step`` has nearly vanished. None if rounding prevents it.

    Only slopes are compared. They stay accurate where the values no longer differ.
    """
    first = float(np.vdot(point.gradient, step))
    if not first < 0:
        return None
    low, high, length, found = (0.0, first), (math.inf, math.inf), 1.0, None
    overshot = False
    for _ in range(TRIALS):
        trial = Point(point.program, point.theta + length * step, point.width)
        slope = float(np.vdot(trial.gradient, step))
        if 0.5 * first <= slope <= -0.2 * first:
            return trial
        if slope < 0:
            low, found = (length, slope), trial
        else:
            # Behind a kink the slope is flat, and the secant would creep: the Illinois rule.
            low = (low[0], low[1] / 4) if overshot else low
            high = (length, slope if slope < math.inf else math.inf)
        overshot = not slope < 0
        if high[0] == math.inf:
            length *= 4
        else:
            secant = low[1] / (low[1] - high[1])
            length = low[0] + min(max(secant, 0.1), 0.9) * (high[0] - low[0])
    return found


class Search:
    def __init__(self, program: Program, tolerance: float) -> None:
        self.program, self.tolerance = program, tolerance
        theta = program.start()
        upper = Point(program, theta, 1e-6 * program.scale).value
        self.state = State(theta, 0 * theta, theta, upper, program.rounded_value(theta))

    @property
    def gap(self) -> float:
        """How far above the optimum the model may be, relative to its objective."""
        return self.gap_of(self.state.rounded)

    def gap_of(self, value: float, lower: float | None = None) -> float:
        """An objective that counts as zero is set against a trivial model's."""
        size = value if value > self.program.zero else self.program.scale
        return max(value - (self.state.lower if lower is None else lower), 0) / size

    @property
    def is_done(self) -> bool:
        state = self.state
        exhausted = state.stage >= STAGES or state.stalls >= PATIENCE
        only_rounding_is_left = (
            self.gap_of(state.upper) <= self.tolerance / 3 or state.upper <= self.program.zero
        )
        return state.stage > 0 and (
            self.gap <= self.tolerance or only_rounding_is_left or exhausted
        )

    def _descend(self, point: Point, size: float) -> Generator[None, None, _Descent]:
        """Steps, until the fit's part of the gap is small beside the smoothing's."""
        program, wanted = self.program, 0.3 * self.tolerance * size
        lower = Lower(self.state.lower, self.state.lower_given)
        stride = max(program.loss.stride(point.predictions), program.rounding(point.theta), 1e-100)
        for _ in range(STEPS):
            if self._separates(point) or point.value <= program.zero:
                break
            damping = 0.01 * float(np.linalg.norm(point.gradient)) / stride
            allowed = max(point.slack, wanted)
            # The gain of one refit foretells the bound, and costs far less.
            refit = solve(point.fit_hessian, point.gradient, damping)
            if -np.vdot(point.gradient, refit) <= 0.2 * allowed:
                lower = lower.raised(lower_bound(point))
                if point.value - point.slack - lower.held <= allowed:
                    return _Descent(point, lower, True)
            moved = _line_search(point, solve(point.hessian(), point.gradient, damping))
            if moved is None:
                break
            point = moved
            yield
        return _Descent(point, lower.raised(lower_bound(point)), False)

    def _separates(self, point: Point) -> bool:
        return not self.program.has_ridge and self.program.loss.separates(point.losses)

    def stage(self) -> Iterator[None]:
        """Yields after each step. ``state`` changes only at the end."""
        old = self.state
        size = max(old.upper, self.program.zero)
        # Once the ties are found, the solution moves in proportion to the width.
        start = Point(self.program, old.theta + old.drift / NARROWING, old.width * size)
        point, lower, converged = yield from self._descend(start, size)
        new = replace(old, theta=point.theta, drift=0 * old.drift, stage=old.stage + 1)
        new = replace(new, lower=lower.held, lower_given=lower.given)
        if self._separates(point):
            while point.value > self.program.zero / 2 and np.abs(point.theta).max() < 1e30:
                point = Point(self.program, 1.5 * point.theta, point.width)
            new = replace(new, separable=True)
        if point.value < old.upper:
            rounded = self.program.rounded_value(point.theta)
            new = replace(new, best=point.theta, upper=point.value, rounded=rounded)
        closing = new.upper - new.lower < 0.9 * (old.upper - old.lower)
        narrows = old.width > LEAST_WIDTH and (converged or not closing)
        if narrows:
            drift = point.theta - old.theta if old.stage and converged else new.drift
            new = replace(new, width=old.width / NARROWING, drift=drift)
        self.state = replace(
            new, stalls=0 if closing or (narrows and converged) else old.stalls + 1
        )
