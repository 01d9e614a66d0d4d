"""Newton's method on the smoothed program, and the lower bound that tells when to stop."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from riskrun.training.exact.losses import EPSILON
from riskrun.training.exact.program import Point, Program, newton_step

# The lower bound

#: The most Newton steps with which the dual is corrected for one bound.
CORRECTIONS = 10
#: Under cross-entropy without a ridge, nothing bounds the distance to the optimum. So a bound is
#: claimed only if the residual slope is a mere rounding error, of at most this size.
MAX_RESIDUAL_SLOPE = 1e-12
#: The distance to the optimum is then assumed to be at most this many times the coefficients' norm.
#: The first factor is for the residual slope, and the second for the slope that the inputs'
#: rounding may hide.
SAFETY_FACTOR, ROUNDING_SAFETY_FACTOR = 1e3, 10.0


class LowerBound(NamedTuple):
    """Lower bounds on the optimum."""

    #: For the inputs as they are stored.
    stored: float = 0.0
    #: For any numbers that round to the stored inputs, such as those in the user's file.
    unrounded: float = 0.0

    def best_with(self, other: "LowerBound") -> "LowerBound":
        return LowerBound(max(self.stored, other.stored), max(self.unrounded, other.unrounded))


def _drop_to_optimum(point: Point, slope: np.ndarray) -> float:
    """How far below zero slope·(θ − point) plus the ridge can be, at an optimal θ."""
    program, theta, mass = point.program, point.theta, point.program.risk.mass
    if program.has_ridge:
        return float((slope * theta + slope**2 / (2 * program.ridge)).sum())
    # With whitened inputs, slope·(θ − point) is Σ p·(slope·input)·(the difference of the errors).
    # Σ p·loss is at most this point's risk, both here and at the optimum, which bounds the errors.
    if (reach := program.loss.absolute_error_bound(point.value, float(mass.sum()))) < math.inf:
        return float(np.abs(slope @ program.inputs).max()) * 2.01 * reach
    size = float(np.linalg.norm(slope))
    length = float(np.linalg.norm(theta)) + program.whitening.outlier_factor
    return size * SAFETY_FACTOR * length if size <= MAX_RESIDUAL_SLOPE else math.inf


def _drop_from_rounding(point: Point, slope: np.ndarray, slopes: np.ndarray) -> float:
    """How much :func:`_drop_to_optimum` grows if each input may be off by its rounding error."""
    program, theta = point.program, point.theta
    if not program.input_error_spread:
        return 0.0
    errors = np.abs(slopes) @ program.input_errors[:, point.rows].T
    # Errors in the model's own coordinates, where large weights may nearly cancel.
    here = float((errors * np.abs(theta @ program.whitening.matrix)).sum())
    slope_errors = errors @ np.abs(program.whitening.matrix).T
    if program.has_ridge:
        gradient = np.abs(slope + program.ridge * theta)
        drops = slope_errors * (2 * gradient + slope_errors) / (2 * program.ridge)
        return here + float(drops.sum())
    if program.input_error_spread >= 1:  # a whole direction may be rounding noise
        return math.inf
    return here + float(np.linalg.norm(slope_errors)) * _distance(point, point.value + here)


def _distance(point: Point, value: float) -> float:
    """How far the optimum may be from a point with this objective, in whitened coordinates."""
    program, kept = point.program, 1 - point.program.input_error_spread
    if (spread := program.loss.root_square_error_bound(value)) < math.inf:
        return 2.01 * spread / kept
    reach = program.loss.absolute_error_bound(value, float(program.risk.mass.sum()))
    if reach < math.inf:
        # The square of a change of the predictions is at most its size times the largest one.
        return 2.01 * reach * (program.largest_norm + program.input_error_spread) / kept**2
    return ROUNDING_SAFETY_FACTOR * (float(np.linalg.norm(point.theta)) + 1) / kept


def lower_bound(point: Point) -> LowerBound:
    """A lower bound on the program's optimum, from the weights q at ``point``.

    The risk is at least q·ℓ − penalty(q), and each loss lies above its dual's line. That leaves a
    linear function of θ, plus the ridge. The dual is corrected until that function's slope nearly
    vanishes, and the bound is lowered for the slope that remains, and for rounding errors.
    """
    program, loss, rows, weights = point.program, point.program.loss, point.rows, point.weights
    inputs, predictions = program.inputs[:, rows], point.predictions[:, rows]
    dual, theta, hessian, gradient = point.dual, point.theta, point.loss_hessian, point.gradient
    best = LowerBound()  # no loss is negative
    if program.whitening.drops_signal:
        return best
    for _ in range(CORRECTIONS):
        step = newton_step(hessian, gradient)
        dual, theta = loss.updated_dual(dual, step @ inputs), theta + step
        slopes = weights * loss.slopes(dual, rows)
        slope, earlier = slopes @ inputs.T, float(np.linalg.norm(gradient))
        gradient = slope + program.ridge * theta
        rounding = float(np.abs(slopes).sum()) * program.prediction_rounding(point.theta)
        rounding += 64 * EPSILON * (point.value + point.solution.penalty)
        height = float(weights @ loss.minorants(dual, rows, predictions)) - point.solution.penalty
        drop = _drop_to_optimum(point, slope)
        stored = float(height - drop - rounding)
        if stored > best.unrounded:
            unrounded = stored - _drop_from_rounding(point, slope, slopes)
            best = best.best_with(LowerBound(stored, unrounded))
        # What another correction could gain.
        gain = float((gradient**2 / (2 * program.ridge)).sum()) if program.has_ridge else drop
        diverges = not np.linalg.norm(gradient) < 10 * earlier
        if gain <= 0.01 * (point.value - best.stored) or diverges:
            break
        hessian = program.hessian(dual, rows, weights)
    return best


# The search

#: The first stage smooths over this share of the risk. Each stage that converges divides the width
#: by ``NARROWING``, down to the minimum.
FIRST_WIDTH, NARROWING, MIN_WIDTH = 0.3, 10.0, 1e-11
#: The most stages, Newton steps in a stage, and points tried in a line search.
STAGES, STEPS, LINE_SEARCH_TRIALS = 40, 50, 30
#: The search gives up after this many stages in a row that hardly close the gap.
PATIENCE = 4


@dataclass(frozen=True)
class NewtonState:
    """Where the search stands between two stages. A checkpoint saves the fields by name."""

    #: The latest coefficients, and how far the last narrowing moved them.
    theta: np.ndarray
    drift: np.ndarray
    #: The best coefficients, their objective, and their objective once the weights are rounded to
    #: the model's precision.
    best: np.ndarray
    upper: float
    rounded: float
    #: The best ``LowerBound.stored`` and ``LowerBound.unrounded``.
    lower: float = 0.0
    lower_given: float = 0.0
    #: The next stage's smoothing, as a share of the risk.
    width: float = FIRST_WIDTH
    stage: int = 0
    #: The stages in a row that have hardly closed the gap.
    stalls: int = 0
    #: Whether the classes can be separated, so that the objective has no minimum.
    separable: bool = False


class _Descent(NamedTuple):
    point: Point
    lower: LowerBound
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
    for _ in range(LINE_SEARCH_TRIALS):
        trial = Point(point.program, point.theta + length * step, point.width)
        slope = float(np.vdot(trial.gradient, step))
        if 0.5 * first <= slope <= -0.2 * first:
            return trial
        if slope < 0:
            low, found = (length, slope), trial
        else:
            # The Illinois rule: beyond a kink the slope is flat, and the secant method would be
            # slow.
            low = (low[0], low[1] / 4) if overshot else low
            high = (length, slope if slope < math.inf else math.inf)
        overshot = not slope < 0
        if high[0] == math.inf:
            length *= 4
        else:
            secant = low[1] / (low[1] - high[1])
            length = low[0] + min(max(secant, 0.1), 0.9) * (high[0] - low[0])
    return found


class NewtonSearch:
    """Minimises the program in stages of less and less smoothing, to a relative ``tolerance``."""

    def __init__(self, program: Program, tolerance: float) -> None:
        self.program, self.tolerance = program, tolerance
        theta = program.start()
        upper = Point(program, theta, 1e-6 * program.trivial_risk).value
        self.state = NewtonState(theta, 0 * theta, theta, upper, program.rounded_value(theta))

    @property
    def gap(self) -> float:
        """How far above the optimum the model may be, relative to its objective."""
        return self.gap_of(self.state.rounded)

    def gap_of(self, value: float, lower: float | None = None) -> float:
        """The gap above ``lower``, relative to ``value``, or to a trivial model's if that is 0."""
        size = value if value > self.program.negligible_risk else self.program.trivial_risk
        return max(value - (self.state.lower if lower is None else lower), 0) / size

    @property
    def is_done(self) -> bool:
        state = self.state
        exhausted = state.stage >= STAGES or state.stalls >= PATIENCE
        only_rounding_is_left = (
            self.gap_of(state.upper) <= self.tolerance / 3
            or state.upper <= self.program.negligible_risk
        )
        return state.stage > 0 and (
            self.gap <= self.tolerance or only_rounding_is_left or exhausted
        )

    def _descend(self, point: Point, size: float) -> Generator[None, None, _Descent]:
        """Take Newton steps until most of the remaining gap is due to the smoothing."""
        program, wanted = self.program, 0.3 * self.tolerance * size
        lower = LowerBound(self.state.lower, self.state.lower_given)
        rounding = program.prediction_rounding(point.theta)
        stride = max(program.loss.step_scale(point.predictions), rounding, 1e-100)
        for _ in range(STEPS):
            if self._separates(point) or point.value <= program.negligible_risk:
                break
            damping = 0.01 * float(np.linalg.norm(point.gradient)) / stride
            allowed = max(point.smoothing_gap, wanted)
            # The gain of one step with fixed weights predicts the bound, and costs far less.
            refit = newton_step(point.loss_hessian, point.gradient, damping)
            if -np.vdot(point.gradient, refit) <= 0.2 * allowed:
                lower = lower.best_with(lower_bound(point))
                if point.value - point.smoothing_gap - lower.stored <= allowed:
                    return _Descent(point, lower, True)
            moved = _line_search(point, newton_step(point.hessian(), point.gradient, damping))
            if moved is None:
                break
            point = moved
            yield
        return _Descent(point, lower.best_with(lower_bound(point)), False)

    def _separates(self, point: Point) -> bool:
        return not self.program.has_ridge and self.program.loss.separates(point.losses)

    def stage(self) -> Iterator[None]:
        """Run one stage, yielding after each step. ``state`` changes only at the end."""
        old = self.state
        size = max(old.upper, self.program.negligible_risk)
        # Once the ties are found, the solution moves in proportion to the width.
        start = Point(self.program, old.theta + old.drift / NARROWING, old.width * size)
        point, lower, converged = yield from self._descend(start, size)
        new = replace(old, theta=point.theta, drift=0 * old.drift, stage=old.stage + 1)
        new = replace(new, lower=lower.stored, lower_given=lower.unrounded)
        if self._separates(point):  # scale the logits up until the loss counts as 0
            target = self.program.negligible_risk / 2
            while point.value > target and np.abs(point.theta).max() < 1e30:
                point = Point(self.program, 1.5 * point.theta, point.width)
            new = replace(new, separable=True)
        if point.value < old.upper:
            rounded = self.program.rounded_value(point.theta)
            new = replace(new, best=point.theta, upper=point.value, rounded=rounded)
        is_closing = new.upper - new.lower < 0.9 * (old.upper - old.lower)
        narrows = old.width > MIN_WIDTH and (converged or not is_closing)
        if narrows:
            drift = point.theta - old.theta if old.stage and converged else new.drift
            new = replace(new, width=old.width / NARROWING, drift=drift)
        self.state = replace(
            new, stalls=0 if is_closing or (narrows and converged) else old.stalls + 1
        )
