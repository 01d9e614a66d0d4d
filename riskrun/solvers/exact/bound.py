"""A lower bound on the program's optimum.

The risk is at least q·ℓ − penalty(q), and each loss lies above its dual's line. That leaves a
linear function of θ, plus the ridge. The dual is corrected until its slope in θ vanishes, and the
bound pays for what remains of that slope, and for rounding.
"""

import math

import numpy as np

from riskrun.solvers.exact.program import Point, solve
from riskrun.solvers.exact.whitening import EPSILON

CORRECTIONS = 10
#: Logits have no limit, so the slope that remains must be a rounding error, of at most this size.
#: It is paid for over this many times the coefficients' length, plus the length that it takes for
#: an input of typical size to move a logit by 1.
ROUNDING, LENGTHS = 1e-12, 1e3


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


def lower_bound(point: Point) -> float:
    program, loss, rows, weights = point.program, point.program.loss, point.rows, point.weights
    inputs, predictions = program.inputs[:, rows], point.predictions[:, rows]
    dual, theta, hessian, gradient = point.dual, point.theta, point.fit_hessian, point.gradient
    best = 0.0  # no loss is negative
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
        best = max(best, height - fall - rounding)
        # What another correction could gain.
        gain = float((gradient**2 / (2 * program.ridge)).sum()) if program.has_ridge else fall
        if gain <= 0.01 * (point.value - best) or not np.linalg.norm(gradient) < 10 * earlier:
            break
        hessian = program.hessian(dual, rows, weights)
    return float(best)
