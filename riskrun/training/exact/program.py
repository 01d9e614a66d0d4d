"""The convex program: the risk of a linear model's losses, plus a ridge penalty.

:class:`Program` holds the data in whitened coordinates, and :class:`Point` has the value and the
derivatives at some coefficients. The Hessian is a matrix if that is small enough, and otherwise an
:class:`ImplicitHessian`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg

from riskrun.training.exact.losses import EPSILON, ConvexLoss, Rows, median_size
from riskrun.training.exact.smoothing import Curvature, SmoothedRisk

# Whitening

#: A direction of the inputs is rounding noise if no example has a larger cosine with it than this.
NOISE = 2 * float(np.finfo(np.float32).eps)


class Whitening(NamedTuple):
    """``matrix``·inputs has uncorrelated rows."""

    matrix: np.ndarray
    #: The largest ratio of an input's root mean square to its median size.
    outlier_factor: float = 1.0
    #: Whether it leaves out a direction in which the inputs vary only by their rounding errors.
    drops_noise: bool = False
    #: Whether it leaves out a direction in which they truly vary, but too little for float64.
    drops_signal: bool = False


def _largest_cosines(directions: np.ndarray, inputs: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """For each direction, the largest cosine that any example has with it.

    Inputs are measured in ``typical`` sizes, so that neither an outlier nor a sample weight hides
    what the other examples show.
    """
    examples = np.sqrt(np.einsum("ij,ij,i->j", inputs, inputs, typical**-2.0))
    examples[examples == 0] = 1
    lengths = np.linalg.norm(directions * typical, axis=1)
    return (np.abs(directions @ inputs) / examples).max(1) / lengths


def whiten(inputs: np.ndarray, mass: np.ndarray, ridge: float, precision: float) -> Whitening:
    """The whitening of ``inputs[input, example]``, which have the relative ``precision``.

    Without a ridge, directions in which the inputs are collinear are left out. With one, the
    matrix's rows are orthogonal, so that the ridge stays a sum of squares.
    """
    weighted = inputs * np.sqrt(mass)
    sizes = np.ones(len(inputs)) if ridge else np.sqrt(np.einsum("ij,ij->i", weighted, weighted))
    sizes[sizes == 0] = 1
    triangle = np.linalg.qr(weighted.T, "r") / sizes
    _, spreads, directions = np.linalg.svd(triangle, full_matrices=False)
    if ridge:
        return Whitening(directions / np.sqrt(spreads**2 + ridge)[:, None])
    directions, typical = directions / sizes, np.array([median_size(row) for row in inputs])
    is_resolved = spreads > 64 * EPSILON * spreads[0]
    is_small = ~is_resolved | (spreads <= 2 * precision)
    cosines = np.ones(len(spreads))
    cosines[is_small] = _largest_cosines(directions[is_small], inputs, typical)
    is_real = cosines > NOISE
    kept = is_resolved & is_real
    return Whitening(
        directions[kept] / spreads[kept, None],
        outlier_factor=max(float((sizes / typical).max()), 1.0),
        drops_noise=bool((is_resolved & ~is_real).any()),
        drops_signal=bool((is_real & ~is_resolved).any()),
    )


# Hessians that are too large to store

#: Conjugate gradients stop at this relative residual, or after this many steps.
CG_TOLERANCE, CG_STEPS = 0.01, 300
#: At most this many of the examples that are tied at a kink are solved for directly.
MAX_TIES = 2000

LinearMap = Callable[[np.ndarray], np.ndarray]


@dataclass
class RiskHessian:
    """G·M·Gᵀ as an operator. M is the ``curvature``, and G is ``slopes`` times ``inputs``."""

    curvature: Curvature
    inputs: np.ndarray
    slopes: np.ndarray

    def times(self, step: np.ndarray) -> np.ndarray:
        change = (self.slopes * (step @ self.inputs)).sum(0)
        response = self.curvature.response(change)
        (rows,) = response.nonzero()
        return (self.slopes[:, rows] * response[rows]) @ self.inputs[:, rows].T

    def stiffness(self, diagonal: np.ndarray) -> np.ndarray:
        """Each example's contribution to the Hessian, relative to ``diagonal``."""
        lengths = np.einsum("ij,ij,i->j", self.inputs, self.inputs, 1 / diagonal)
        return self.curvature.diagonal(len(lengths)) * lengths * np.square(self.slopes).sum(0)

    def inverse(self, diagonal: np.ndarray) -> LinearMap:
        """A preconditioner: the inverse of ``diagonal`` plus the stiffest examples' contribution.

        Near a kink of the risk, the examples that are tied there outweigh all else by millions,
        which would stall conjugate gradients. Woodbury's identity inverts their part directly.
        """
        stiffness = self.stiffness(diagonal)
        ties = np.argsort(-stiffness)[: min(MAX_TIES, np.count_nonzero(stiffness > 1))]
        if not len(ties):
            return lambda residual: residual / diagonal
        response = self.curvature.matrix(lambda rows: (ties[:, None] == rows).astype(float))
        spectrum, axes = np.linalg.eigh(response + np.zeros((len(ties), len(ties))))
        root = axes * np.sqrt(spectrum.clip(min=0))
        inputs, slopes = self.inputs[:, ties], self.slopes[:, ties]
        shrunk = inputs / diagonal[:, None]
        inner = root.T @ ((slopes.T @ slopes) * (inputs.T @ shrunk)) @ root
        # The margin keeps the inverse positive where its two terms nearly cancel.
        inner[np.diag_indices(len(ties))] += 1 + 1e3 * EPSILON * inner.trace()
        factor = cho_factor(inner)

        def inverse(residual: np.ndarray) -> np.ndarray:
            along = root.T @ (slopes * (residual @ shrunk)).sum(0)
            return residual / diagonal - (slopes * (root @ cho_solve(factor, along))) @ shrunk.T

        return inverse


@dataclass
class ImplicitHessian:
    """The Hessian of the ``ridge`` plus some examples' weighted losses at ``dual``, as an operator.

    Its Newton steps come from conjugate gradients, so they are inexact. The proof does not depend
    on them, since the lower bound accounts for any gradient that they leave.
    """

    loss: ConvexLoss
    inputs: np.ndarray
    dual: np.ndarray
    weights: np.ndarray
    ridge: np.ndarray
    risk_hessian: RiskHessian | None = None

    @cached_property
    def _diagonal(self) -> np.ndarray:
        """The diagonal, averaged over the outputs. With whitened inputs, little lies off it."""
        second = self.weights * self.loss.mean_curvatures(self.dual)
        return np.einsum("ij,ij,j->i", self.inputs, self.inputs, second) + self.ridge

    def times(self, step: np.ndarray) -> np.ndarray:
        slopes = self.weights * self.loss.hessian_times(self.dual, step @ self.inputs)
        product = slopes @ self.inputs.T + self.ridge * step
        return product if self.risk_hessian is None else product + self.risk_hessian.times(step)

    def step(self, gradient: np.ndarray, damping: float) -> np.ndarray:
        damping += 16 * EPSILON * float(self._diagonal.sum()) * len(gradient) + 1e-100
        diagonal = self._diagonal + damping
        inverse = (
            self.risk_hessian.inverse(diagonal) if self.risk_hessian else lambda r: r / diagonal
        )

        def operator(function: LinearMap) -> LinearOperator:
            def flat(vector: np.ndarray) -> np.ndarray:
                return function(vector.reshape(gradient.shape)).ravel()

            return LinearOperator((gradient.size, gradient.size), flat, dtype=float)

        damped = operator(lambda step: self.times(step) + damping * step)
        found, _ = cg(
            damped, -gradient.ravel(), rtol=CG_TOLERANCE, maxiter=CG_STEPS, M=operator(inverse)
        )
        return np.nan_to_num(found, posinf=0, neginf=0).reshape(gradient.shape)


# The program

#: Errors of this share of the targets' spread count as 0, in float32 and in float64.
NEGLIGIBLE, NEGLIGIBLE_IN_DOUBLE = 1e-5, 1e-7
#: The most coefficients, and the most coefficients × examples, for which the Hessian is stored.
DENSE_COEFFICIENTS, DENSE_PRODUCT = 2_000, 200_000_000

Hessian = np.ndarray | ImplicitHessian


class Program:
    """The objective as a function of whitened coefficients θ ``[output, input]``.

    ``inputs`` is ``[input, example]``, and each may be off by the relative ``input_precision``. The
    model's own weights are ``weights(θ)``. They have the type ``dtype``, and its outputs are in
    multiples of ``unit``.
    """

    def __init__(
        self,
        inputs: np.ndarray,
        loss: ConvexLoss,
        risk: SmoothedRisk,
        ridge: float,
        dtype: torch.dtype,
        unit: float,
        input_precision: float = 0.0,
    ) -> None:
        self.loss, self.risk, self._dtype, self._unit = loss, risk, dtype, unit
        is_double = dtype == torch.float64
        precision = EPSILON if is_double else torch.finfo(torch.float32).eps
        self.whitening = whiten(inputs, risk.mass, ridge, precision)
        self.inputs = self.whitening.matrix @ inputs
        self.ridge = ridge * np.square(self.whitening.matrix).sum(1)
        self.has_ridge, self._raw, self._raw_ridge = ridge > 0, inputs, ridge
        self._input_precision = input_precision
        self._largest = np.maximum(inputs.max(1), -inputs.min(1))
        #: The risk of a model that has learnt nothing.
        self.trivial_risk = self._true_risk(loss.at(loss.trivial(risk.mass))[0])
        #: An objective up to this counts as 0.
        self.negligible_risk = self._true_risk(
            loss.negligible(risk.mass, NEGLIGIBLE_IN_DOUBLE if is_double else NEGLIGIBLE)
        )

    @cached_property
    def input_errors(self) -> np.ndarray:
        """How far each input may be from its value before rounding. Indicators are exact."""
        sizes = np.abs(self._raw)
        sizes[((sizes == 0) | (sizes == 1)).all(1)] = 0
        sizes *= self._input_precision
        return sizes

    @cached_property
    def input_error_spread(self) -> float:
        """A bound on the input errors' spread in any whitened direction.

        The inputs' spread is 1.
        """
        if not self._input_precision:
            return 0.0
        errors = self.input_errors
        spreads = np.sqrt(np.einsum("ij,ij,j->i", errors, errors, self.risk.mass))
        return float(np.linalg.norm(np.abs(self.whitening.matrix) @ spreads))

    @cached_property
    def largest_norm(self) -> float:
        """The largest norm of an example's whitened inputs."""
        return math.sqrt(np.einsum("ij,ij->j", self.inputs, self.inputs).max())

    def _true_risk(self, losses: np.ndarray) -> float:
        """The risk without smoothing. Any width gives it, and a narrow one sorts fewest losses."""
        return self.risk.weigh(losses, max(1e-6 * float(losses.max()), 1e-200)).value

    def weights(self, theta: np.ndarray) -> torch.Tensor:
        """The model's weights, rounded as it holds them."""
        weights = self.loss.basis @ theta @ self.whitening.matrix / self._unit
        return torch.from_numpy(weights).to(self._dtype)

    def rounded_value(self, theta: np.ndarray) -> float:
        """The objective at the model's weights, which are rounded to its ``dtype``."""
        weights = self.weights(theta).double().numpy() * self._unit
        losses = self.loss.at(self.loss.basis.T @ weights @ self._raw)[0]
        return self._true_risk(losses) + self.ridge_penalty(theta)

    def ridge_penalty(self, theta: np.ndarray) -> float:
        """The ridge's part of :meth:`rounded_value`."""
        weights = self.weights(theta).double().numpy() * self._unit
        return self._raw_ridge * float(np.square(weights).sum()) / 2

    def start(self) -> np.ndarray:
        return self.loss.start(self.inputs, self.risk.mass)

    def prediction_rounding(self, theta: np.ndarray) -> float:
        """A bound on the float64 rounding error of any prediction."""
        terms = np.abs(theta) @ np.abs(self.whitening.matrix) @ self._largest
        return (4 + math.sqrt(len(self._largest))) * EPSILON * float(terms.max())

    def hessian(self, dual: np.ndarray, rows: Rows, weights: np.ndarray) -> Hessian:
        """The Hessian of the ridge plus these rows' losses at ``dual``, with fixed ``weights``."""
        inputs, outputs = self.inputs[:, rows], self.loss.basis.shape[1]
        size = outputs * len(inputs)
        if size > DENSE_COEFFICIENTS or size * self.inputs.shape[1] > DENSE_PRODUCT:
            return ImplicitHessian(self.loss, inputs, dual, weights, self.ridge)
        blocks = np.zeros((outputs, len(inputs), outputs, len(inputs)))
        for j, k, second in self.loss.hessian_entries(dual, rows):
            blocks[j, :, k] = blocks[k, :, j] = (inputs * (weights * second)) @ inputs.T
        return blocks.reshape(size, size) + np.diag(np.tile(self.ridge, outputs))


def newton_step(hessian: Hessian, gradient: np.ndarray, damping: float = 0.0) -> np.ndarray:
    """Newton's step. The Hessian may be singular, so some damping is always added."""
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
        self.solution = program.risk.weigh(self.losses, self.width)
        #: The objective without smoothing.
        self.value = self.solution.value + float((program.ridge * theta**2).sum()) / 2
        weighted = self.solution.weights > 0
        is_sparse = np.count_nonzero(weighted) < len(weighted) // 2
        #: The rows that have any weight (or all, if most do), with their weights and their dual.
        self.rows: Rows = weighted.nonzero()[0] if is_sparse else slice(None)
        self.weights, self.dual = self.solution.weights[self.rows], self._dual[:, self.rows]
        slopes = self.weights * program.loss.slopes(self.dual, self.rows)
        self.gradient = slopes @ program.inputs[:, self.rows].T + program.ridge * theta

    @property
    def smoothing_gap(self) -> float:
        """The part of the duality gap that is due to smoothing, which no step can remove."""
        value, _, penalty, _ = self.solution
        return value - float(self.weights @ self.losses[self.rows]) + penalty

    @cached_property
    def loss_hessian(self) -> Hessian:
        """The Hessian if the examples' weights stayed as they are."""
        return self.program.hessian(self.dual, self.rows, self.weights)

    def hessian(self) -> Hessian:
        """The full Hessian of the smoothed objective."""
        fit, curvature = self.loss_hessian, self.solution.curvature
        if isinstance(fit, ImplicitHessian):
            slopes = self.program.loss.slopes(self._dual, slice(None))
            return replace(fit, risk_hessian=RiskHessian(curvature, self.program.inputs, slopes))

        def gradients(rows: np.ndarray) -> np.ndarray:
            slopes = self.program.loss.slopes(self._dual[:, rows], rows)
            return (slopes[:, None] * self.program.inputs[:, rows]).reshape(-1, len(rows))

        return fit + curvature.matrix(gradients)
