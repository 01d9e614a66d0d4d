"""The convex program: the risk of a linear model's losses, plus a ridge, in white coordinates."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from riskrun.training.solvers.exact.implicit import ImplicitHessian, Kinks
from riskrun.training.solvers.exact.losses import ConvexLoss, Rows
from riskrun.training.solvers.exact.terms import Term
from riskrun.training.solvers.exact.whitening import EPSILON, whiten

#: Errors of this share of the targets' spread count as none, in float32 and in float64.
NEGLIGIBLE, NEGLIGIBLE_IN_DOUBLE = 1e-5, 1e-7
#: The Hessian is written down for at most so many coefficients, and coefficients × examples.
DENSE_COEFFICIENTS, DENSE_PRODUCT = 2_000, 200_000_000

Hessian = np.ndarray | ImplicitHessian


class Program:
    """Minimise over coefficients θ ``[output, input]``. The model's own are ``weights(θ)``.

    ``inputs`` is ``[input, example]``. The model has weights of the type ``dtype``, and its outputs
    count in multiples of ``unit``. ``rounded_by`` is the relative error that an input may have.
    """

    def __init__(
        self,
        inputs: np.ndarray,
        loss: ConvexLoss,
        term: Term,
        ridge: float,
        dtype: torch.dtype,
        unit: float,
        rounded_by: float = 0.0,
    ) -> None:
        self.loss, self.term, self._dtype, self._unit = loss, term, dtype, unit
        is_double = dtype == torch.float64
        precision = EPSILON if is_double else torch.finfo(torch.float32).eps
        self.whitening = whiten(inputs, term.mass, ridge, precision)
        self.inputs = self.whitening.matrix @ inputs
        self.ridge = ridge * np.square(self.whitening.matrix).sum(1)
        self.has_ridge, self._raw, self._raw_ridge = ridge > 0, inputs, ridge
        self._rounded_by = rounded_by
        self._largest = np.maximum(inputs.max(1), -inputs.min(1))
        #: The risk of a model that has learnt nothing.
        self.scale = self._risk(loss.at(loss.trivial(term.mass))[0])
        #: An objective up to this counts as zero.
        self.zero = self._risk(
            loss.negligible(term.mass, NEGLIGIBLE_IN_DOUBLE if is_double else NEGLIGIBLE)
        )

    @cached_property
    def errors(self) -> np.ndarray:
        """How far each input may be from the number that it stands for. Indicators are exact."""
        sizes = np.abs(self._raw)
        sizes[((sizes == 0) | (sizes == 1)).all(1)] = 0
        sizes *= self._rounded_by
        return sizes

    @cached_property
    def blur(self) -> float:
        """A limit on those errors' spread in any white direction, whose own spread is 1."""
        if not self._rounded_by:
            return 0.0
        spreads = np.sqrt(np.einsum("ij,ij,j->i", self.errors, self.errors, self.term.mass))
        return float(np.linalg.norm(np.abs(self.whitening.matrix) @ spreads))

    @cached_property
    def longest(self) -> float:
        """The largest length of an example's white inputs."""
        return math.sqrt(np.einsum("ij,ij->j", self.inputs, self.inputs).max())

    def _risk(self, losses: np.ndarray) -> float:
        """The value does not depend on the smoothing, and a narrow one sorts the fewest losses."""
        return self.term.weigh(losses, max(1e-6 * float(losses.max()), 1e-200)).value

    def weights(self, theta: np.ndarray) -> torch.Tensor:
        """The model's weights, rounded as it holds them."""
        weights = self.loss.basis @ theta @ self.whitening.matrix / self._unit
        return torch.from_numpy(weights).to(self._dtype)

    def rounded_value(self, theta: np.ndarray) -> float:
        """The objective of the model's weights."""
        weights = self.weights(theta).double().numpy() * self._unit
        losses = self.loss.at(self.loss.basis.T @ weights @ self._raw)[0]
        return self._risk(losses) + self.decay(theta)

    def decay(self, theta: np.ndarray) -> float:
        """The ridge's part of that."""
        weights = self.weights(theta).double().numpy() * self._unit
        return self._raw_ridge * float(np.square(weights).sum()) / 2

    def start(self) -> np.ndarray:
        return self.loss.start(self.inputs, self.term.mass)

    def rounding(self, theta: np.ndarray) -> float:
        """A limit on a prediction's rounding error."""
        terms = np.abs(theta) @ np.abs(self.whitening.matrix) @ self._largest
        return (4 + math.sqrt(len(self._largest))) * EPSILON * float(terms.max())

    def hessian(self, dual: np.ndarray, rows: Rows, weights: np.ndarray) -> Hessian:
        """That of the ridge plus some rows' weighted losses, where their slopes are ``dual``."""
        inputs, outputs = self.inputs[:, rows], self.loss.basis.shape[1]
        size = outputs * len(inputs)
        if size > DENSE_COEFFICIENTS or size * self.inputs.shape[1] > DENSE_PRODUCT:
            return ImplicitHessian(self.loss, inputs, dual, weights, self.ridge)
        blocks = np.zeros((outputs, len(inputs), outputs, len(inputs)))
        for j, k, bends in self.loss.curvatures(dual, rows):
            blocks[j, :, k] = blocks[k, :, j] = (inputs * (weights * bends)) @ inputs.T
        return blocks.reshape(size, size) + np.diag(np.tile(self.ridge, outputs))


def solve(hessian: Hessian, gradient: np.ndarray, damping: float = 0.0) -> np.ndarray:
    """Newton's step. The Hessian may be singular, so a rounding error's worth is always added."""
    if isinstance(hessian, ImplicitHessian):
        return hessian.step(gradient, damping)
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
    def fit_hessian(self) -> Hessian:
        """The Hessian if the examples' weights stayed as they are."""
        return self.program.hessian(self.dual, self.rows, self.weights)

    def hessian(self) -> Hessian:
        fit, curvature = self.fit_hessian, self.weighing.curvature
        if isinstance(fit, ImplicitHessian):
            slopes = self.program.loss.slopes(self._dual, slice(None))
            return replace(fit, kinks=Kinks(curvature, self.program.inputs, slopes))

        def gradients(rows: np.ndarray) -> np.ndarray:
            slopes = self.program.loss.slopes(self._dual[:, rows], rows)
            return (slopes[:, None] * self.program.inputs[:, rows]).reshape(-1, len(rows))

        return fit + curvature.matrix(gradients)
