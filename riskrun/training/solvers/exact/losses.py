"""Convex losses of predictions ``[output, example]``, with what a dual bound needs of them.

A *dual* stands for a slope of each loss. Any dual gives a line that lies below the loss.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy.special import entr

from riskrun.training.solvers.exact.whitening import typical_size

Rows = np.ndarray | slice


class ConvexLoss(ABC):
    #: The model's outputs are ``basis`` times the predictions.
    basis: np.ndarray

    @abstractmethod
    def at(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The losses, and the dual of their own slopes."""

    @abstractmethod
    def slopes(self, dual: np.ndarray, rows: Rows) -> np.ndarray:
        """The slopes that the dual of some ``rows`` stands for."""

    @abstractmethod
    def curvatures(self, dual: np.ndarray, rows: Rows) -> Iterator[tuple[int, int, np.ndarray]]:
        """The second derivatives where the slopes are these, for each pair of outputs j ≤ k."""

    @abstractmethod
    def bent(self, dual: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Those second derivatives times a ``change`` of the predictions."""

    @abstractmethod
    def mean_bends(self, dual: np.ndarray) -> np.ndarray:
        """Each example's second derivative, as a mean over the outputs."""

    @abstractmethod
    def moved(self, dual: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The dual after a ``change`` of the predictions, to first order, and kept in its range."""

    @abstractmethod
    def lines(self, dual: np.ndarray, rows: Rows, predictions: np.ndarray) -> np.ndarray:
        """The height of the dual's lines at the ``predictions`` of those rows."""

    @abstractmethod
    def start(self, inputs: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """Coefficients to begin with, for inputs that are white under ``mass``."""

    @abstractmethod
    def trivial(self, mass: np.ndarray) -> np.ndarray:
        """The predictions of a model that has learnt nothing."""

    @abstractmethod
    def negligible(self, mass: np.ndarray, share: float) -> np.ndarray:
        """Losses that are as good as none, if errors of this ``share`` of a trivial model's are."""

    @abstractmethod
    def stride(self, predictions: np.ndarray) -> float:
        """A change of the predictions that matters."""

    def reach(self, total: float, mass: float) -> float:
        """A limit on Σ p·|error|, given the ``total`` Σ p·loss and the ``mass`` Σ p."""
        return math.inf

    def spread(self, total: float) -> float:
        """A limit on √(Σ p·error²), given the ``total`` Σ p·loss."""
        return math.inf

    def separates(self, losses: np.ndarray) -> bool:
        """Whether scaling these predictions up takes every loss to zero."""
        return False


class Huber(ConvexLoss):
    """``bend``·e²/2 up to an error of ``delta``, and straight beyond. The dual is the slope."""

    def __init__(self, targets: np.ndarray, bend: float, delta: float) -> None:
        self.targets, self.bend, self.delta = targets, bend, delta
        self.basis = np.eye(len(targets))

    def _clipped(self, slopes: np.ndarray) -> np.ndarray:
        limit = self.bend * self.delta
        return slopes if limit == math.inf else slopes.clip(-limit, limit)

    def at(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = predictions - self.targets
        dual = self._clipped(self.bend * errors)
        return self._heights(dual, errors), dual

    def _heights(self, dual: np.ndarray, errors: np.ndarray) -> np.ndarray:
        heights = dual * (errors - dual * (0.5 / self.bend))
        return heights[0] if len(heights) == 1 else heights.sum(0)

    def slopes(self, dual: np.ndarray, rows: Rows) -> np.ndarray:
        return dual

    def _bends(self, dual: np.ndarray) -> np.ndarray:
        return np.where(np.abs(dual) < self.bend * self.delta, self.bend, 0.0)

    def curvatures(self, dual: np.ndarray, rows: Rows) -> Iterator[tuple[int, int, np.ndarray]]:
        return ((k, k, bends) for k, bends in enumerate(self._bends(dual)))

    def bent(self, dual: np.ndarray, change: np.ndarray) -> np.ndarray:
        return self._bends(dual) * change

    def mean_bends(self, dual: np.ndarray) -> np.ndarray:
        return self._bends(dual).mean(0)

    def moved(self, dual: np.ndarray, change: np.ndarray) -> np.ndarray:
        return self._clipped(dual + self._bends(dual) * change)

    def lines(self, dual: np.ndarray, rows: Rows, predictions: np.ndarray) -> np.ndarray:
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
        spreads = [[typical_size(row - np.median(row), math.inf)] for row in self.targets]
        errors = share * np.minimum(np.abs(self.trivial(mass) - self.targets), spreads)
        return self._heights(self._clipped(self.bend * errors), errors)

    def stride(self, predictions: np.ndarray) -> float:
        return float(np.abs(predictions - self.targets).mean())

    def reach(self, total: float, mass: float) -> float:
        # |e| ≤ loss/(bend·t) + t/2 for each output, at any t up to delta.
        total, count = total / self.bend, mass * len(self.targets)
        t = min(self.delta, math.sqrt(2 * total / count))
        return total / t + t * count / 2 if t else 0.0

    def spread(self, total: float) -> float:
        return math.sqrt(2 * total / self.bend) if self.delta == math.inf else math.inf


class CrossEntropy(ConvexLoss):
    """The dual is a probability for each class. Logits are sought with a sum of zero."""

    def __init__(self, targets: np.ndarray, outputs: int) -> None:
        if outputs == 1:  # the second class's logit
            self.basis, self._logits = np.ones((1, 1)), np.array([[0.0], [1.0]])
        else:
            self.basis = self._logits = np.linalg.qr(np.eye(outputs)[:, 1:] - 1 / outputs)[0]
        self._is_right = np.arange(len(self._logits))[:, None] == targets
        self._right = np.ascontiguousarray(self._logits[targets].T)

    def at(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = np.dot(self._logits, predictions)
        right, top = np.where(self._is_right, logits, 0).sum(0), logits.max(0)
        odds = np.exp(logits - top)
        # Leaving the right class out of the sum keeps a tiny loss exact.
        rest = np.where(self._is_right, 0, odds).sum(0) + np.expm1(right - top)
        return top - right + np.log1p(rest), odds / (1 + rest)

    def _wrong(self, dual: np.ndarray, rows: Rows) -> np.ndarray:
        return np.where(self._is_right[:, rows], 0, dual)

    def slopes(self, dual: np.ndarray, rows: Rows) -> np.ndarray:
        wrong = self._wrong(dual, rows)
        return self._logits.T @ wrong - self._right[:, rows] * wrong.sum(0)

    def curvatures(self, dual: np.ndarray, rows: Rows) -> Iterator[tuple[int, int, np.ndarray]]:
        means = self._logits.T @ dual
        for j in range(len(means)):
            weighted = dual * (self._logits[:, j, None] - means[j])
            for k in range(j, len(means)):
                yield j, k, (weighted * (self._logits[:, k, None] - means[k])).sum(0)

    def bent(self, dual: np.ndarray, change: np.ndarray) -> np.ndarray:
        logits = np.dot(self._logits, change)
        return self._logits.T @ (dual * (logits - (dual * logits).sum(0)))

    def mean_bends(self, dual: np.ndarray) -> np.ndarray:
        variances = np.square(self._logits).T @ dual - np.square(self._logits.T @ dual)
        return variances.mean(0).clip(min=0)

    def moved(self, dual: np.ndarray, change: np.ndarray) -> np.ndarray:
        logits = np.dot(self._logits, change)
        moved = dual * np.maximum(1 + logits - (dual * logits).sum(0), 0)
        total = moved.sum(0)  # at least 1, unless a huge change has cancelled
        return np.divide(moved, total, out=dual.copy(), where=total > 0)

    def lines(self, dual: np.ndarray, rows: Rows, predictions: np.ndarray) -> np.ndarray:
        wrong = self._wrong(dual, rows)
        missed = np.minimum(wrong.sum(0), 1 - 2**-53)
        entropy = entr(wrong).sum(0) - (1 - missed) * np.log1p(-missed)
        return entropy + (self.slopes(dual, rows) * predictions).sum(0)

    def start(self, inputs: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return np.zeros((len(self._right), len(inputs)))

    def trivial(self, mass: np.ndarray) -> np.ndarray:
        return np.zeros_like(self._right)

    def negligible(self, mass: np.ndarray, share: float) -> np.ndarray:
        return np.full(len(mass), 1e-12)

    def stride(self, predictions: np.ndarray) -> float:
        return 1.0

    def separates(self, losses: np.ndarray) -> bool:
        return bool(losses.max() < 0.69)  # just under log 2: the right class has the majority
