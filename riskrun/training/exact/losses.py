"""Convex losses of predictions ``[output, example]``, with what a lower bound needs of them.

A ``dual`` array fixes a slope for each example's loss. By convexity, every valid dual gives a line
that lies below the loss, and the lower bound is built from those lines.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy.special import entr

EPSILON = float(np.finfo(float).eps)
#: The positions of some examples, or a slice of all.
Rows = np.ndarray | slice


def median_size(values: np.ndarray, default: float = 1.0) -> float:
    """The median absolute value among a sample of the nonzero ``values``, if there are any."""
    sizes = np.abs(values[values != 0])
    return float(np.median(sizes[:: len(sizes) // 500 + 1])) if len(sizes) else default


class ConvexLoss(ABC):
    """A loss together with the examples' targets."""

    #: The matrix that turns the program's predictions into the model's outputs.
    basis: np.ndarray

    @abstractmethod
    def at(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each example's loss, and the dual that has the losses' gradients as its slopes."""

    @abstractmethod
    def slopes(self, dual: np.ndarray, rows: Rows) -> np.ndarray:
        """The slopes ``[output, row]`` that are given by the ``dual`` of these ``rows``."""

    @abstractmethod
    def hessian_entries(
        self, dual: np.ndarray, rows: Rows
    ) -> Iterator[tuple[int, int, np.ndarray]]:
        """For each pair of outputs j ≤ k: j, k, and each row's second derivative at ``dual``."""

    @abstractmethod
    def hessian_times(self, dual: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Each example's Hessian at ``dual``, times a ``change`` of its predictions."""

    @abstractmethod
    def mean_curvatures(self, dual: np.ndarray) -> np.ndarray:
        """The mean of the diagonal of each example's Hessian at ``dual``."""

    @abstractmethod
    def updated_dual(self, dual: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The dual after a ``change`` of the predictions, to first order, and kept in its range."""

    @abstractmethod
    def minorants(self, dual: np.ndarray, rows: Rows, predictions: np.ndarray) -> np.ndarray:
        """The height of each row's line at its ``predictions``. It is at most the row's loss."""

    @abstractmethod
    def start(self, inputs: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """Initial coefficients, for inputs that are whitened under the probabilities ``mass``."""

    @abstractmethod
    def trivial(self, mass: np.ndarray) -> np.ndarray:
        """The predictions of a model that has learnt nothing."""

    @abstractmethod
    def negligible(self, mass: np.ndarray, share: float) -> np.ndarray:
        """Losses that count as 0: those of this ``share`` of a trivial model's errors."""

    @abstractmethod
    def step_scale(self, predictions: np.ndarray) -> float:
        """The size of a substantial change in the predictions, which sets Newton's damping."""

    def absolute_error_bound(self, total: float, mass: float) -> float:
        """An upper bound on Σ p·|error|, given the ``total`` Σ p·loss and the ``mass`` Σ p."""
        return math.inf

    def root_square_error_bound(self, total: float) -> float:
        """An upper bound on √(Σ p·error²), given the ``total`` Σ p·loss."""
        return math.inf

    def separates(self, losses: np.ndarray) -> bool:
        """Whether scaling these predictions up takes every loss to zero."""
        return False


class HuberLoss(ConvexLoss):
    """``curvature``·e²/2 up to an error e of ``delta``, and linear beyond. The dual is the slope.

    With an infinite ``delta``, this is the squared error.
    """

    def __init__(self, targets: np.ndarray, curvature: float, delta: float) -> None:
        self.targets, self.curvature, self.delta = targets, curvature, delta
        self.basis = np.eye(len(targets))

    def _clipped(self, slopes: np.ndarray) -> np.ndarray:
        limit = self.curvature * self.delta
        return slopes if limit == math.inf else slopes.clip(-limit, limit)

    def at(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = predictions - self.targets
        dual = self._clipped(self.curvature * errors)
        return self._heights(dual, errors), dual

    def _heights(self, dual: np.ndarray, errors: np.ndarray) -> np.ndarray:
        heights = dual * (errors - dual * (0.5 / self.curvature))
        return heights[0] if len(heights) == 1 else heights.sum(0)

    def slopes(self, dual: np.ndarray, rows: Rows) -> np.ndarray:
        return dual

    def _second_derivatives(self, dual: np.ndarray) -> np.ndarray:
        return np.where(np.abs(dual) < self.curvature * self.delta, self.curvature, 0.0)

    def hessian_entries(
        self, dual: np.ndarray, rows: Rows
    ) -> Iterator[tuple[int, int, np.ndarray]]:
        return ((k, k, diagonal) for k, diagonal in enumerate(self._second_derivatives(dual)))

    def hessian_times(self, dual: np.ndarray, change: np.ndarray) -> np.ndarray:
        return self._second_derivatives(dual) * change

    def mean_curvatures(self, dual: np.ndarray) -> np.ndarray:
        return self._second_derivatives(dual).mean(0)

    def updated_dual(self, dual: np.ndarray, change: np.ndarray) -> np.ndarray:
        return self._clipped(dual + self._second_derivatives(dual) * change)

    def minorants(self, dual: np.ndarray, rows: Rows, predictions: np.ndarray) -> np.ndarray:
        return self._heights(dual, predictions - self.targets[:, rows])

    def start(self, inputs: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return (self.targets * mass) @ inputs.T

    def trivial(self, mass: np.ndarray) -> np.ndarray:
        is_constant = not np.ptp(self.targets, axis=1).any()
        if is_constant:
            return self.targets + (np.abs(self.targets).max() or 1.0)
        return np.zeros_like(self.targets) + (self.targets @ mass / mass.sum())[:, None]

    def negligible(self, mass: np.ndarray, share: float) -> np.ndarray:
        # One huge target must not make the errors on all others look small.
        spreads = [[median_size(row - np.median(row), math.inf)] for row in self.targets]
        errors = share * np.minimum(np.abs(self.trivial(mass) - self.targets), spreads)
        return self._heights(self._clipped(self.curvature * errors), errors)

    def step_scale(self, predictions: np.ndarray) -> float:
        return float(np.abs(predictions - self.targets).mean())

    def absolute_error_bound(self, total: float, mass: float) -> float:
        # |e| ≤ loss/(curvature·t) + t/2 for each output, at any t up to delta.
        total, count = total / self.curvature, mass * len(self.targets)
        t = min(self.delta, math.sqrt(2 * total / count))
        return total / t + t * count / 2 if t else 0.0

    def root_square_error_bound(self, total: float) -> float:
        return math.sqrt(2 * total / self.curvature) if self.delta == math.inf else math.inf


class CrossEntropyLoss(ConvexLoss):
    """The dual is a probability for each class.

    Adding a constant to all logits changes nothing, so the predictions are coordinates in an
    orthonormal basis of the logits that sum to zero.
    """

    def __init__(self, targets: np.ndarray, outputs: int) -> None:
        if outputs == 1:  # the second class's logit
            self.basis, self._logits = np.ones((1, 1)), np.array([[0.0], [1.0]])
        else:
            self.basis = self._logits = np.linalg.qr(np.eye(outputs)[:, 1:] - 1 / outputs)[0]
        self._is_true_class = np.arange(len(self._logits))[:, None] == targets
        self._true_class_basis = np.ascontiguousarray(self._logits[targets].T)

    def at(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = np.dot(self._logits, predictions)
        right, top = np.where(self._is_true_class, logits, 0).sum(0), logits.max(0)
        odds = np.exp(logits - top)
        # Leaving the true class out of the sum keeps a tiny loss exact.
        rest = np.where(self._is_true_class, 0, odds).sum(0) + np.expm1(right - top)
        return top - right + np.log1p(rest), odds / (1 + rest)

    def _wrong_probabilities(self, dual: np.ndarray, rows: Rows) -> np.ndarray:
        return np.where(self._is_true_class[:, rows], 0, dual)

    def slopes(self, dual: np.ndarray, rows: Rows) -> np.ndarray:
        wrong = self._wrong_probabilities(dual, rows)
        return self._logits.T @ wrong - self._true_class_basis[:, rows] * wrong.sum(0)

    def hessian_entries(
        self, dual: np.ndarray, rows: Rows
    ) -> Iterator[tuple[int, int, np.ndarray]]:
        means = self._logits.T @ dual
        for j in range(len(means)):
            weighted = dual * (self._logits[:, j, None] - means[j])
            for k in range(j, len(means)):
                yield j, k, (weighted * (self._logits[:, k, None] - means[k])).sum(0)

    def hessian_times(self, dual: np.ndarray, change: np.ndarray) -> np.ndarray:
        logits = np.dot(self._logits, change)
        return self._logits.T @ (dual * (logits - (dual * logits).sum(0)))

    def mean_curvatures(self, dual: np.ndarray) -> np.ndarray:
        variances = np.square(self._logits).T @ dual - np.square(self._logits.T @ dual)
        return variances.mean(0).clip(min=0)

    def updated_dual(self, dual: np.ndarray, change: np.ndarray) -> np.ndarray:
        logits = np.dot(self._logits, change)
        moved = dual * np.maximum(1 + logits - (dual * logits).sum(0), 0)
        total = moved.sum(0)  # at least 1, barring cancellation in a huge change
        return np.divide(moved, total, out=dual.copy(), where=total > 0)

    def minorants(self, dual: np.ndarray, rows: Rows, predictions: np.ndarray) -> np.ndarray:
        wrong = self._wrong_probabilities(dual, rows)
        missed = np.minimum(wrong.sum(0), 1 - 2**-53)
        entropy = entr(wrong).sum(0) - (1 - missed) * np.log1p(-missed)
        return entropy + (self.slopes(dual, rows) * predictions).sum(0)

    def start(self, inputs: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return np.zeros((len(self._true_class_basis), len(inputs)))

    def trivial(self, mass: np.ndarray) -> np.ndarray:
        return np.zeros_like(self._true_class_basis)

    def negligible(self, mass: np.ndarray, share: float) -> np.ndarray:
        return np.full(len(mass), 1e-12)

    def step_scale(self, predictions: np.ndarray) -> float:
        return 1.0

    def separates(self, losses: np.ndarray) -> bool:
        return bool(losses.max() < 0.69)  # just under log 2: the true class has the majority
