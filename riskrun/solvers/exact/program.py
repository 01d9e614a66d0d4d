"""The convex program: the risk of a linear model's losses, plus a ridge, in white coordinates."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskrun.solvers.exact.losses import ConvexLoss, Rows
from riskrun.solvers.exact.terms import EPSILON, Term


def _whitening(inputs: np.ndarray, mass: np.ndarray, ridge: float, rounding: float) -> np.ndarray:
    """T, such that T·inputs has uncorrelated rows.

    Without a ridge, directions in which the inputs differ by no more than ``rounding`` are left
    out. With one, T's rows are orthogonal, so that the ridge stays a sum of squares.
    """
    weighted = inputs * np.sqrt(mass)
    sizes = np.ones(len(inputs)) if ridge else np.sqrt(np.einsum("ij,ij->i", weighted, weighted))
    sizes[sizes == 0] = 1
    triangle = np.linalg.qr(weighted.T, "r") / sizes
    _, spreads, directions = np.linalg.svd(triangle, full_matrices=False)
    if ridge:
        return directions / np.sqrt(spreads**2 + ridge)[:, None]
    kept = spreads > max(2 * rounding, 64 * EPSILON * spreads[0])
    return directions[kept] / spreads[kept, None] / sizes


class Program:
    """Minimise over coefficients θ ``[output, input]``. The model's own are ``weights(θ)``.

    ``inputs`` is ``[input, example]``. ``rounding`` is its relative precision.
    """

    def __init__(
        self, inputs: np.ndarray, loss: ConvexLoss, term: Term, ridge: float, rounding: float
    ) -> None:
        self.loss, self.term = loss, term
        self._whitening = _whitening(inputs, term.mass, ridge, rounding)
        self.inputs = self._whitening @ inputs
        self.ridge = ridge * np.square(self._whitening).sum(1)
        self.has_ridge, self._raw, self._raw_ridge = ridge > 0, inputs, ridge
        self._largest = np.maximum(inputs.max(1), -inputs.min(1))
        losses = loss.at(loss.trivial(term.mass))[0]
        #: The risk of a model that has learnt nothing.
        self.scale = term.weigh(losses, float(losses.max())).value

    def weights(self, theta: np.ndarray) -> np.ndarray:
        return self.loss.basis @ theta @ self._whitening

    def value_of(self, weights: np.ndarray) -> float:
        """The objective of the model's own weights."""
        losses = self.loss.at(self.loss.basis.T @ weights @ self._raw)[0]
        ridge = self._raw_ridge * float(np.square(weights).sum()) / 2
        return self.term.weigh(losses, self.scale).value + ridge

    def start(self) -> np.ndarray:
        return self.loss.start(self.inputs, self.term.mass)

    def rounding(self, theta: np.ndarray) -> float:
        """A limit on a prediction's rounding error."""
        terms = np.abs(theta) @ np.abs(self._whitening) @ self._largest
        return (4 + math.sqrt(len(self._largest))) * EPSILON * float(terms.max())

    def hessian(self, dual: np.ndarray, rows: Rows, weights: np.ndarray) -> np.ndarray:
        """That of the ridge plus some rows' weighted losses, where their slopes are ``dual``."""
        inputs, outputs = self.inputs[:, rows], self.loss.basis.shape[1]
        blocks = np.zeros((outputs, len(inputs), outputs, len(inputs)))
        for j, k, bends in self.loss.curvatures(dual, rows):
            blocks[j, :, k] = blocks[k, :, j] = (inputs * (weights * bends)) @ inputs.T
        size = outputs * len(inputs)
        return blocks.reshape(size, size) + np.diag(np.tile(self.ridge, outputs))


def solve(hessian: np.ndarray, gradient: np.ndarray, damping: float = 0.0) -> np.ndarray:
    """Newton's step. The Hessian may be singular, so a rounding error's worth is always added."""
    damping += 16 * EPSILON * float(hessian.trace()) + 1e-200
    step = np.linalg.solve(hessian + damping * np.eye(len(hessian)), -gradient.ravel())
    return step.reshape(gradient.shape)


@dataclass
class Point:
    """The program at ``theta``, with its risk smoothed over ``width``."""

    program: Program
    theta: np.ndarray
    width: float

    def __post_init__(self) -> None:
        program, theta = self.program, self.theta
        self.predictions = theta @ program.inputs
        self.losses, self._dual = program.loss.at(self.predictions)
        self.weighing = program.term.weigh(self.losses, self.width)
        #: The true objective.
        self.value = self.weighing.value + float((program.ridge * theta**2).sum()) / 2
        weighted = self.weighing.weights > 0
        is_sparse = np.count_nonzero(weighted) < len(weighted) // 2
        #: The rows that count, with their weights and their slopes' dual.
        self.rows: Rows = weighted.nonzero()[0] if is_sparse else slice(None)
        self.weights, self.dual = self.weighing.weights[self.rows], self._dual[:, self.rows]
        slopes = self.weights * program.loss.slopes(self.dual, self.rows)
        self.gradient = slopes @ program.inputs[:, self.rows].T + program.ridge * theta

    @property
    def slack(self) -> float:
        """The part of the gap that is due to smoothing."""
        value, _, penalty, _ = self.weighing
        return value - float(self.weights @ self.losses[self.rows]) + penalty

    @cached_property
    def fit_hessian(self) -> np.ndarray:
        """The Hessian if the examples' weights stayed as they are."""
        return self.program.hessian(self.dual, self.rows, self.weights)

    def hessian(self) -> np.ndarray:
        def gradients(rows: np.ndarray) -> np.ndarray:
            slopes = self.program.loss.slopes(self._dual[:, rows], rows)
            return (slopes[:, None] * self.program.inputs[:, rows]).reshape(-1, len(rows))

        return self.fit_hessian + self.weighing.curvature(gradients)
