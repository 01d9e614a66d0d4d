"""A lower bound on the program's optimum.

The risk is at least q·ℓ − penalty(q), and each loss lies above its dual's line. That leaves a
linear function of θ, plus the ridge. The dual is corrected until its slope in θ vanishes, and the
bound pays for what remains of that slope, and for rounding. Inputs that were rounded before the
solver saw them have another slope, for which a second bound pays too.
"""

import math
from typing import NamedTuple

import numpy as np

from riskrun.training.solvers.exact.program import Point, solve
from riskrun.training.solvers.exact.whitening import EPSILON

CORRECTIONS = 10
#: Logits have no limit, so the slope that remains must be a rounding error, of at most this size.
#: It is paid for over this many times the coefficients' length, plus the length that it takes for
#: an input of typical size to move a logit by 1.
ROUNDING, LENGTHS = 1e-12, 1e3
#: The same for the slope that the inputs' own rounding may hide.
FEW_LENGTHS = 10.0


class Lower(NamedTuple):
    """Bounds for the inputs as they are held, and for any numbers that round to those."""

    held: float = 0.0
    given: float = 0.0

    def raised(self, other: "Lower") -> "Lower":
        return Lower(max(self.held, other.held), max(self.given, other.given))


def _fall(point: Point, slope: np.ndarray) -> float:
    """How far below zero slope·(θ − point) plus the ridge can be, at an optimal θ."""
    program, theta, mass = point.program, point.theta, point.program.term.mass
    if program.has_ridge:
        return float((slope * theta + slope**2 / (2 * program.ridge)).sum())
    # The inputs are white, so slope·(θ − point) is Σ p·(slope·input)·(the errors' difference). The
    # optimum's Σ p·loss is at most this point's risk, and so is this point's own.
    if (reach := program.loss.reach(point.value, float(mass.sum()))) < math.inf:
        return float(np.abs(slope @ program.inputs).max()) * 2.01 * reach
    size = float(np.linalg.norm(slope))
    length = float(np.linalg.norm(theta)) + program.whitening.stretch
    return size * LENGTHS * length if size <= ROUNDING else math.inf


def _further_fall(point: Point, slope: np.ndarray, slopes: np.ndarray) -> float:
    """What :func:`_fall` grows by, if each input may be off by its rounding error."""
    program, theta = point.program, point.theta
    if not program.blur:
        return 0.0
    errors = np.abs(slopes) @ program.errors[:, point.rows].T
    # Errors in the model's own coordinates, where large weights may nearly cancel.
    here = float((errors * np.abs(theta @ program.whitening.matrix)).sum())
    doubt = errors @ np.abs(program.whitening.matrix).T
    if program.has_ridge:
        gradient = np.abs(slope + program.ridge * theta)
        return here + float((doubt * (2 * gradient + doubt) / (2 * program.ridge)).sum())
    if program.blur >= 1:  # rounding may have made up a whole direction
        return math.inf
    return here + float(np.linalg.norm(doubt)) * _distance(point, point.value + here)


def _distance(point: Point, value: float) -> float:
    """How far the optimum may be from a point with this objective, in white coordinates."""
    program, kept = point.program, 1 - point.program.blur
    if (spread := program.loss.spread(value)) < math.inf:
        return 2.01 * spread / kept
    if (reach := program.loss.reach(value, float(program.term.mass.sum()))) < math.inf:
        # The square of a change of the predictions is at most its size times the largest one.
        return 2.01 * reach * (program.longest + program.blur) / kept**2
    return FEW_LENGTHS * (float(np.linalg.norm(point.theta)) + 1) / kept


def lower_bound(point: Point) -> Lower:
    program, loss, rows, weights = point.program, point.program.loss, point.rows, point.weights
    inputs, predictions = program.inputs[:, rows], point.predictions[:, rows]
    dual, theta, hessian, gradient = point.dual, point.theta, point.fit_hessian, point.gradient
    best = Lower()  # no loss is negative
    if program.whitening.is_lossy:
        return best
    for _ in range(CORRECTIONS):
        step = solve(hessian, gradient)
        dual, theta = loss.moved(dual, step @ inputs), theta + step
        slopes = weights * loss.slopes(dual, rows)
        slope, earlier = slopes @ inputs.T, float(np.linalg.norm(gradient))
        gradient = slope + program.ridge * theta
        rounding = float(np.abs(slopes).sum()) * program.rounding(point.theta)
        rounding += 64 * EPSILON * (point.value + point.weighing.penalty)
        height = float(weights @ loss.lines(dual, rows, predictions)) - point.weighing.penalty
        fall = _fall(point, slope)
        held = float(height - fall - rounding)
        if held > best.given:
            best = best.raised(Lower(held, held - _further_fall(point, slope, slopes)))
        # What another correction could gain.
        gain = float((gradient**2 / (2 * program.ridge)).sum()) if program.has_ridge else fall
        if gain <= 0.01 * (point.value - best.held) or not np.linalg.norm(gradient) < 10 * earlier:
            break
        hessian = program.hessian(dual, rows, weights)
    return best
