"""Newton's steps for a Hessian that is too large to write down: conjugate gradients on products.

The steps are inexact. No proof rests on them, since the bound pays for any slope that they leave.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg

from riskrun.training.solvers.exact.curvature import Curvature
from riskrun.training.solvers.exact.losses import ConvexLoss
from riskrun.training.solvers.exact.whitening import EPSILON

#: A solve ends once its residual is this share of the gradient, or after so many products.
ACCURACY, PRODUCTS = 0.01, 300
#: At most this many of the examples that are tied at a kink are solved for directly.
MOST_TIES = 2000

Map = Callable[[np.ndarray], np.ndarray]


@dataclass
class Kinks:
    """The risk's ``curvature``, with the ``inputs`` and the losses' ``slopes`` of all examples."""

    curvature: Curvature
    inputs: np.ndarray
    slopes: np.ndarray

    def times(self, step: np.ndarray) -> np.ndarray:
        change = (self.slopes * (step @ self.inputs)).sum(0)
        response = self.curvature.response(change)
        (rows,) = response.nonzero()
        return (self.slopes[:, rows] * response[rows]) @ self.inputs[:, rows].T

    def stiffness(self, diagonal: np.ndarray) -> np.ndarray:
        """How many times ``diagonal`` each example's own curvature is."""
        lengths = np.einsum("ij,ij,i->j", self.inputs, self.inputs, 1 / diagonal)
        return self.curvature.own_rates(len(lengths)) * lengths * np.square(self.slopes).sum(0)

    def inverse(self, diagonal: np.ndarray) -> Map:
        """That of ``diagonal`` plus the stiffest examples' curvature, by Woodbury's identity.

        Near a kink these examples outweigh all else by millions, which would stall the iteration.
        """
        stiffness = self.stiffness(diagonal)
        ties = np.argsort(-stiffness)[: min(MOST_TIES, np.count_nonzero(stiffness > 1))]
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
    """That of the ``ridge`` plus some examples' weighted losses, whose slopes are ``dual``."""

    loss: ConvexLoss
    inputs: np.ndarray
    dual: np.ndarray
    weights: np.ndarray
    ridge: np.ndarray
    kinks: Kinks | None = None

    @cached_property
    def _diagonal(self) -> np.ndarray:
        """For each input, as a mean over the outputs. White inputs make it a good likeness."""
        bends = self.weights * self.loss.mean_bends(self.dual)
        return np.einsum("ij,ij,j->i", self.inputs, self.inputs, bends) + self.ridge

    def times(self, step: np.ndarray) -> np.ndarray:
        slopes = self.weights * self.loss.bent(self.dual, step @ self.inputs)
        product = slopes @ self.inputs.T + self.ridge * step
        return product if self.kinks is None else product + self.kinks.times(step)

    def step(self, gradient: np.ndarray, damping: float) -> np.ndarray:
        damping += 16 * EPSILON * float(self._diagonal.sum()) * len(gradient) + 1e-100
        diagonal = self._diagonal + damping
        inverse = self.kinks.inverse(diagonal) if self.kinks else lambda r: r / diagonal

        def operator(function: Map) -> LinearOperator:
            def flat(vector: np.ndarray) -> np.ndarray:
                return function(vector.reshape(gradient.shape)).ravel()

            return LinearOperator((gradient.size, gradient.size), flat, dtype=float)

        damped = operator(lambda step: self.times(step) + damping * step)
        found, _ = cg(
            damped, -gradient.ravel(), rtol=ACCURACY, maxiter=PRODUCTS, M=operator(inverse)
        )
        return np.nan_to_num(found, posinf=0, neginf=0).reshape(gradient.shape)
