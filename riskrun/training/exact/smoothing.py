"""Convex risks in their dual form, max over q of q·ℓ − penalty(q), smoothed for Newton's method.

Smoothing makes the maximising weights q a differentiable function of the losses ℓ. Its ``width`` is
in the losses' units: losses that are further apart keep the weights that the true risk gives them.
Whatever the width, q is feasible for the true risk, so it yields a valid lower bound.

``mass`` is the examples' probabilities p, from their sample weights.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq, isotonic_regression
from scipy.sparse import csr_array

from riskrun import risks
from riskrun.risks import DistortionRisk, Risk, Sorted
from riskrun.training.exact.losses import EPSILON

# How the weights q respond to the losses

#: From some examples' positions to the gradients of their losses, ``[coefficient, example]``.
Gradients = Callable[[np.ndarray], np.ndarray]


class Curvature(ABC):
    """The Jacobian M = ∂q/∂ℓ, which is too large to store.

    If the columns of G are the losses' gradients, then G·M·Gᵀ is the part of the objective's
    Hessian that is due to the weights changing with the losses.
    """

    @abstractmethod
    def matrix(self, gradients: Gradients) -> np.ndarray | float:
        """G·M·Gᵀ."""

    @abstractmethod
    def response(self, change: np.ndarray) -> np.ndarray:
        """M·change: how the weights move if the losses move by ``change``."""

    def diagonal(self, count: int) -> np.ndarray:
        """Roughly M's diagonal for ``count`` examples, for preconditioning. 0 if M has low rank."""
        return np.zeros(count)


def _centred(columns: np.ndarray, rates: np.ndarray, sizes: np.ndarray | None) -> np.ndarray:
    """The columns less the ``rates``-weighted mean of their block. Blocks have these ``sizes``."""
    sizes = np.array([len(rates)]) if sizes is None else sizes
    starts = sizes.cumsum() - sizes
    means = np.add.reduceat(columns * rates, starts, 1) / np.add.reduceat(rates, starts)
    return columns - means.repeat(sizes, 1)


@dataclass
class PooledCurvature(Curvature):
    """The weights of ``rows`` rise with their losses at ``rates``, but each block keeps its sum.

    The blocks are consecutive, and have these ``sizes``. By default there is one.
    """

    rows: np.ndarray
    rates: np.ndarray
    sizes: np.ndarray | None = None

    @classmethod
    def one_block(cls, rates: np.ndarray) -> "PooledCurvature":
        """One block of all the examples whose rate is positive."""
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

    def diagonal(self, count: int) -> np.ndarray:
        return np.bincount(self.rows, self.rates, count)


@dataclass
class BoundaryCurvature(Curvature):
    """For weights on the boundary of a divergence ball.

    There, a transform of q is an affine function of the ``losses``: q/p for χ², and log(q/p) for
    KL. ``linear`` holds that transform. Its slope adapts so that q stays on the boundary.
    """

    block: PooledCurvature
    losses: np.ndarray
    linear: np.ndarray

    def _scatter(self, *columns: np.ndarray) -> np.ndarray:
        """The weighted scatter matrix of the losses, ``linear``, and these further columns."""
        stacked = np.vstack([self.losses[self.block.rows], self.linear, *columns])
        return np.asarray(self.block.matrix(lambda rows: stacked))

    def matrix(self, gradients: Gradients) -> np.ndarray | float:
        scatter = self._scatter(gradients(self.block.rows))
        if not scatter[0, 0] > 0:
            return 0.0
        slope, along = scatter[0, 1] / scatter[0, 0], scatter[0, 2:]
        return slope * (scatter[2:, 2:] - np.outer(along, along) / scatter[0, 0])

    def response(self, change: np.ndarray) -> np.ndarray:
        spread, rise, along = self._scatter(change[self.block.rows])[0]
        if not spread > 0:
            return np.zeros_like(change)
        return rise / spread * self.block.response(change - along / spread * self.losses)

    def diagonal(self, count: int) -> np.ndarray:
        spread, rise = self._scatter()[0]
        return self.block.diagonal(count) * (rise / spread if spread > 0 else 0.0)


@dataclass
class GroupCurvature(Curvature):
    """``inner`` is the curvature in the groups' mean losses, which are ``averages @ losses``."""

    inner: Curvature
    averages: csr_array

    def matrix(self, gradients: Gradients) -> np.ndarray | float:
        everyone = np.arange(self.averages.shape[1])
        return self.inner.matrix(lambda rows: (self.averages[rows] @ gradients(everyone).T).T)

    def response(self, change: np.ndarray) -> np.ndarray:
        return self.inner.response(self.averages @ change) @ self.averages


@dataclass
class SumCurvature(Curvature):
    """A weighted sum of curvatures. Without parts, it is zero."""

    parts: list[tuple[float, Curvature]]

    def matrix(self, gradients: Gradients) -> np.ndarray | float:
        return sum(factor * part.matrix(gradients) for factor, part in self.parts)

    def response(self, change: np.ndarray) -> np.ndarray:
        responses = (factor * part.response(change) for factor, part in self.parts)
        return sum(responses, np.zeros_like(change))

    def diagonal(self, count: int) -> np.ndarray:
        rates = (factor * part.diagonal(count) for factor, part in self.parts)
        return sum(rates, np.zeros(count))


# The risks


class DualSolution(NamedTuple):
    """A smoothed risk at some losses."""

    #: The true risk, without smoothing.
    value: float
    #: The weights q that maximise the smoothed risk.
    weights: np.ndarray
    #: An upper bound on the true risk's penalty(q).
    penalty: float
    curvature: Curvature


class SmoothedRisk(ABC):
    """A risk in its dual form. ``mass`` is positive, and the risk is never below ``mass``·ℓ."""

    def __init__(self, mass: np.ndarray) -> None:
        self.mass = mass

    @abstractmethod
    def weigh(self, losses: np.ndarray, width: float) -> DualSolution:
        """The examples' weights for these ``losses``, with the risk smoothed over ``width``."""


def _unless_uniform(mass: np.ndarray) -> torch.Tensor | None:
    return None if np.ptp(mass) == 0 else torch.from_numpy(mass)


class _Distortion(SmoothedRisk):
    """A concave distortion risk, smoothed by the penalty ν·χ²(q‖p).

    The maximising q is then found by isotonic regression on the sorted losses. ``smoothing`` is the
    ν that the user's objective has itself, if any. ``sigma`` has the weight of each rank.
    """

    def __init__(self, risk: DistortionRisk, mass: np.ndarray, smoothing: float = 0.0) -> None:
        super().__init__(mass)
        self.risk, self.smoothing, self.is_uniform = risk, smoothing, _unless_uniform(mass) is None
        self.sigma = risk.position_weights(Sorted(torch.from_numpy(mass))).numpy()
        self.steepest = float(self.sigma[-1]) * len(mass)
        self.zero_ranks = int((self.sigma > 0).argmax())

    def weigh(self, losses: np.ndarray, width: float) -> DualSolution:
        return self.smoothed(losses, max(self.smoothing, width / (2 * self.steepest)))

    def _ranked(self, losses: np.ndarray, nu: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows that may get any weight, in order of loss, and the weights of their ranks."""
        if self.is_uniform and self.zero_ranks > len(losses) // 2:
            edge = np.partition(losses, self.zero_ranks)[self.zero_ranks]
            (rows,) = (losses >= edge - 2 * nu * self.steepest).nonzero()
            return rows[losses[rows].argsort()], self.sigma[-len(rows) :]
        rows = losses.argsort()
        if self.is_uniform:
            return rows, self.sigma
        ranked = Sorted(torch.from_numpy(losses), torch.from_numpy(self.mass[rows]))
        return rows, self.risk.position_weights(ranked).numpy()

    def smoothed(self, losses: np.ndarray, nu: float) -> DualSolution:
        """The solution under the penalty ``nu``. Each isotonic block keeps its total weight."""
        rows, sigma = self._ranked(losses, nu)
        x, mass = losses[rows], self.mass[rows]
        edges = isotonic_regression(x - x[0] - 2 * nu * sigma / mass, weights=mass).blocks
        starts, sizes = edges[:-1], edges[1:] - edges[:-1]
        shifts = mass * (x - x[starts].repeat(sizes)) / (2 * nu)
        levels = np.add.reduceat(sigma - shifts, starts) / np.add.reduceat(mass, starts)
        weights = np.zeros(len(losses))
        weights[rows] = np.maximum(shifts + mass * levels.repeat(sizes), 0)
        pooled = (sizes > 1).repeat(sizes)
        curvature = PooledCurvature(rows[pooled], mass[pooled] / (2 * nu), sizes[sizes > 1])
        if not self.smoothing:
            return DualSolution(float(sigma @ x), weights, 0.0, curvature)
        penalty = self.smoothing * _chi_square(weights, self.mass)
        is_exact = nu == self.smoothing
        value = float(weights @ losses) - penalty if is_exact else self.weigh(losses, 0).value
        return DualSolution(value, weights, penalty, curvature)


def _chi_square(weights: np.ndarray, mass: np.ndarray) -> float:
    return float(((weights - mass) ** 2 / mass).sum())


def _exponential_tilt(
    losses: np.ndarray, mass: np.ndarray, tilt: float
) -> tuple[np.ndarray, float]:
    """q ∝ p·e^(tilt·ℓ), and its KL divergence from p."""
    exponents = np.maximum((losses - losses.max()) * tilt, -600)
    weights = mass * np.exp(exponents)
    total = float(weights.sum())
    log_total = math.log(total) if total < 0.5 else math.log1p(mass @ np.expm1(exponents))
    weights /= total
    return weights, max(float(weights @ exponents) - log_total, 0.0)


class _Mean(SmoothedRisk):
    def weigh(self, losses: np.ndarray, width: float) -> DualSolution:
        return DualSolution(float(self.mass @ losses), self.mass, 0.0, SumCurvature([]))


class _Entropic(SmoothedRisk):
    """The entropic risk is smooth already. A wide smoothing only lowers its aversion."""

    def __init__(self, risk: risks.Entropic, mass: np.ndarray) -> None:
        super().__init__(mass)
        self.risk = risk

    def weigh(self, losses: np.ndarray, width: float) -> DualSolution:
        tilt = min(self.risk.aversion, 4 / width)
        weights, divergence = _exponential_tilt(losses, self.mass, tilt)
        value = float(self.risk(losses, _unless_uniform(self.mass)))
        penalty = divergence / self.risk.aversion + 8 * EPSILON * float(losses.max())
        return DualSolution(value, weights, penalty, PooledCurvature.one_block(tilt * weights))


class _Ball(SmoothedRisk):
    """The worst case within a χ² or KL ball, smoothed by also penalising that divergence.

    The penalty takes q off the ball's boundary only where the largest losses are nearly tied.
    """

    def __init__(self, risk: risks.ChiSquare | risks.KL, mass: np.ndarray) -> None:
        super().__init__(mass)
        self.risk, self.top = risk, _Distortion(risks.Max(), mass)

    def weigh(self, losses: np.ndarray, width: float) -> DualSolution:
        mass, radius = self.mass, self.risk.radius
        exact = self.risk.gradient(losses, _unless_uniform(mass)).numpy()
        (rows,) = (exact > 1e-200).nonzero()
        if isinstance(self.risk, risks.KL):
            weights, divergence = _exponential_tilt(losses, mass, 4 / width)
            curvature: Curvature = PooledCurvature.one_block(4 / width * weights)
            rates, linear = exact[rows], np.log(exact[rows] / mass[rows])
        else:
            nu = width / (2 * min(1 + radius, len(mass)))
            _, weights, _, curvature = self.top.smoothed(losses, nu)
            divergence = _chi_square(weights, mass)
            rates, linear = mass[rows], exact[rows] / mass[rows]
        if divergence > radius:
            weights = exact
            curvature = BoundaryCurvature(PooledCurvature(rows, rates), losses, linear)
        # q meets the ball's boundary only up to rounding, which matters at a tiny radius.
        value = float(exact @ losses)
        overshoot = abs(value - float(mass @ losses)) * min(1e-14 / radius + 1e-13, 1)
        return DualSolution(value, weights, overshoot, curvature)


class _OCE(SmoothedRisk):
    """An optimised certainty equivalent. Its φ may have kinks, so φ′ is averaged over a window."""

    def __init__(self, risk: risks.OCE, mass: np.ndarray) -> None:
        super().__init__(mass)
        self.risk = risk

    def _phi(self, x: np.ndarray) -> np.ndarray:
        return self.risk.phi(torch.from_numpy(x)).numpy()

    def _grows_fast(self, x: float) -> bool:
        """Whether φ grows much faster than a quadratic at ``x``."""
        near, far = self._phi(np.array([x / 2, x]))
        return far == math.inf or far > 5 * near > 0

    def weigh(self, losses: np.ndarray, width: float) -> DualSolution:
        mass, half = self.mass, width / 2
        value = float(self.risk(losses, _unless_uniform(mass)))
        # Where φ is too steep for the window, the losses are shrunk instead. That smooths too.
        while self._grows_fast(half):
            half /= 2
        shrinking = 2 * half / width
        largest, losses = losses.max(), losses * shrinking

        def excess(shift: float) -> float:
            with np.errstate(all="ignore"):
                rise = mass @ (self._phi(losses - shift + half) - self._phi(losses - shift - half))
            return rise / (2 * half) - 1 if rise < 1e100 * half else 1e100

        low, high = losses.min() - 2 * half, losses.max() + 2 * half
        if excess(low) <= 0 or excess(high) >= 0:  # φ is a line of slope 1 on one side
            shift = low if excess(low) <= 0 else high
        else:
            shift = brentq(excess, low, high, xtol=EPSILON * half, maxiter=500, disp=False)
        x = losses - shift
        below, middle, above = self._phi(x - half), self._phi(x), self._phi(x + half)
        slopes = np.maximum(above - below, 0) / (2 * half)
        # φ*(slope) is at most the window's mean of φ*(φ′), and that is at most this.
        conjugates = x * slopes + (above + below) / 2 - 2 * middle
        rounding = EPSILON * (np.abs(above) + np.abs(below)) * (1 + np.abs(x) / half)
        penalty = mass @ (conjugates + rounding) + abs(mass @ slopes - 1) * largest
        ends = self.risk.slopes(torch.from_numpy(np.stack([x - half, x + half]))).numpy()
        rates = mass * (ends[1] - ends[0]) * (shrinking / (2 * half))
        return DualSolution(value, mass * slopes, float(penalty), PooledCurvature.one_block(rates))


class _Grouped(SmoothedRisk):
    """The ``inner`` risk of the groups' mean losses."""

    def __init__(self, inner: SmoothedRisk, mass: np.ndarray, groups: np.ndarray) -> None:
        within = mass / np.bincount(groups, mass)[groups]
        super().__init__(inner.mass[groups] * within)
        self.inner, self.averages = inner, csr_array((within, (groups, np.arange(len(mass)))))

    def weigh(self, losses: np.ndarray, width: float) -> DualSolution:
        value, weights, penalty, inner = self.inner.weigh(self.averages @ losses, width)
        curvature = GroupCurvature(inner, self.averages)
        return DualSolution(value, weights @ self.averages, penalty, curvature)


class _Sum(SmoothedRisk):
    """A sum of risks with positive factors."""

    def __init__(self, parts: list[tuple[float, SmoothedRisk]]) -> None:
        super().__init__(np.sum([factor * term.mass for factor, term in parts], 0))
        self.parts, self.total = parts, sum(factor for factor, _ in parts)

    def weigh(self, losses: np.ndarray, width: float) -> DualSolution:
        parts = [(c, term.weigh(losses, width / self.total)) for c, term in self.parts]
        return DualSolution(
            sum(c * part.value for c, part in parts),
            np.sum([c * part.weights for c, part in parts], 0),
            sum(c * part.penalty for c, part in parts),
            SumCurvature([(c, part.curvature) for c, part in parts]),
        )


def smoothed_risk(risk: Risk, mass: np.ndarray, groups: np.ndarray | None) -> SmoothedRisk | None:
    """The risk's dual form, or None if none is known. ``groups`` count from 0 without gaps."""
    match risk:
        case risks.Mean():
            return _Mean(mass)
        case risks.Max():  # it ignores the masses, and tiny ones would make it hard to smooth
            return _Distortion(risk, np.full(len(mass), 1 / len(mass)))
        case DistortionRisk() if risk.is_concave:
            return _Distortion(risk, mass)
        case risks.Smoothed(DistortionRisk() as inner, smoothing):
            return _Distortion(inner, mass, smoothing)
        case risks.ChiSquare() | risks.KL():
            return _Ball(risk, mass)
        case risks.Entropic() if risk.aversion > 0:
            return _Entropic(risk, mass)
        case risks.OCE() if not isinstance(risk, risks.InvertedOCE):
            return _OCE(risk, mass)
        case risks.Grouped() if groups is not None:
            count = groups.max() + 1
            of_means = smoothed_risk(risk.risk, np.full(count, 1 / count), None)
            return of_means and _Grouped(of_means, mass, groups)
        case risks.Combination():
            parts = [(c, smoothed_risk(part, mass, groups)) for c, part in risk.terms]
            usable = [(c, term) for c, term in parts if c > 0 and term is not None]
            return _Sum(usable) if len(usable) == len(parts) else None
    return None
