"""The part of the Hessian that is due to the examples' weights following their losses.

It is G·M·Gᵀ, where the columns of G are the losses' gradients, and M says how the weights respond.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

#: Rows → the gradient of each of their losses, as columns.
Gradients = Callable[[np.ndarray], np.ndarray]


class Curvature(ABC):
    @abstractmethod
    def matrix(self, gradients: Gradients) -> np.ndarray | float:
        """G·M·Gᵀ."""

    @abstractmethod
    def response(self, change: np.ndarray) -> np.ndarray:
        """M·change: how the weights move if the losses do."""

    def own_rates(self, count: int) -> np.ndarray:
        """About how fast each weight follows its own loss. 0 where few directions hold all of M."""
        return np.zeros(count)


def _centred(columns: np.ndarray, rates: np.ndarray, sizes: np.ndarray | None) -> np.ndarray:
    """The columns, each less the mean of its run. The runs have these ``sizes``."""
    sizes = np.array([len(rates)]) if sizes is None else sizes
    starts = sizes.cumsum() - sizes
    means = np.add.reduceat(columns * rates, starts, 1) / np.add.reduceat(rates, starts)
    return columns - means.repeat(sizes, 1)


@dataclass
class Runs(Curvature):
    """The weights of ``rows`` follow their losses at ``rates``, and each run keeps its sum."""

    rows: np.ndarray
    rates: np.ndarray
    sizes: np.ndarray | None = None

    @classmethod
    def one(cls, rates: np.ndarray) -> "Runs":
        (rows,) = (rates > 0).nonzero()
        return cls(rows, rates[rows])

    def matrix(self, gradients: Gradients) -> np.ndarray | float:
        if not self.rows.size:
            return 0.0
        centred = _centred(gradients(self.rows), self.rates, self.sizes) * np.sqrt(self.rates)
        return centred @ centred.T

    def response(self, change: np.ndarray) -> np.ndarray:
        moved = np.zeros_like(change)
        if self.rows.size:
            centred = _centred(change[None, self.rows], self.rates, self.sizes)[0]
            moved[self.rows] = self.rates * centred
        return moved

    def own_rates(self, count: int) -> np.ndarray:
        return np.bincount(self.rows, self.rates, count)


@dataclass
class OnTheEdge(Curvature):
    """``linear`` is a line in the ``losses``. Its slope adapts, to keep q on a ball's edge."""

    run: Runs
    losses: np.ndarray
    linear: np.ndarray

    def _scatter(self, *columns: np.ndarray) -> np.ndarray:
        stacked = np.vstack([self.losses[self.run.rows], self.linear, *columns])
        return np.asarray(self.run.matrix(lambda rows: stacked))

    def matrix(self, gradients: Gradients) -> np.ndarray | float:
        scatter = self._scatter(gradients(self.run.rows))
        if not scatter[0, 0] > 0:
            return 0.0
        slope, along = scatter[0, 1] / scatter[0, 0], scatter[0, 2:]
        return slope * (scatter[2:, 2:] - np.outer(along, along) / scatter[0, 0])

    def response(self, change: np.ndarray) -> np.ndarray:
        spread, rise, along = self._scatter(change[self.run.rows])[0]
        if not spread > 0:
            return np.zeros_like(change)
        return rise / spread * self.run.response(change - along / spread * self.losses)

    def own_rates(self, count: int) -> np.ndarray:
        spread, rise = self._scatter()[0]
        return self.run.own_rates(count) * (rise / spread if spread > 0 else 0.0)


@dataclass
class OfMeans(Curvature):
    """``inner`` is the curvature in the groups' mean losses, which ``averages`` gives."""

    inner: Curvature
    averages: csr_array

    def matrix(self, gradients: Gradients) -> np.ndarray | float:
        everyone = np.arange(self.averages.shape[1])
        return self.inner.matrix(lambda rows: (self.averages[rows] @ gradients(everyone).T).T)

    def response(self, change: np.ndarray) -> np.ndarray:
        return self.inner.response(self.averages @ change) @ self.averages


@dataclass
class Combined(Curvature):
    """A sum of curvatures with factors. That of none is zero."""

    parts: list[tuple[float, Curvature]]

    def matrix(self, gradients: Gradients) -> np.ndarray | float:
        return sum(factor * part.matrix(gradients) for factor, part in self.parts)

    def response(self, change: np.ndarray) -> np.ndarray:
        responses = (factor * part.response(change) for factor, part in self.parts)
        return sum(responses, np.zeros_like(change))

    def own_rates(self, count: int) -> np.ndarray:
        rates = (factor * part.own_rates(count) for factor, part in self.parts)
        return sum(rates, np.zeros(count))
