"""A risk as max of q·ℓ − penalty(q), smoothed so that Newton's method can minimise it.

``width`` is the smoothing's reach, in the losses' units: losses further apart keep their weights.
Whatever the width, q is one of the risk's own, so that it yields a lower bound.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq, isotonic_regression
from scipy.sparse import csr_array

from riskrun import risks
from riskrun.risks import DistortionRisk, Risk, Sorted
from riskrun.training.solvers.exact.curvature import Combined, Curvature, OfMeans, OnTheEdge, Runs
from riskrun.training.solvers.exact.whitening import EPSILON


class Weighing(NamedTuple):
    """The risk's own ``value``, the smoothed risk's q, and at least q's true ``penalty``.

    ``curvature`` gives the part of the Hessian that is due to q's changing.
    """

    value: float
    weights: np.ndarray
    penalty: float
    curvature: Curvature


class Term(ABC):
    """``mass`` is positive, and the risk is never below ``mass``·ℓ."""

    def __init__(self, mass: np.ndarray) -> None:
        self.mass = mass

    @abstractmethod
    def weigh(self, losses: np.ndarray, width: float) -> Weighing: ...


def _uniform_or(mass: np.ndarray) -> torch.Tensor | None:
    return None if np.ptp(mass) == 0 else torch.from_numpy(mass)


class _Distortion(Term):
    """A concave distortion, with a ``smoothing`` of its own or none."""

    def __init__(self, risk: DistortionRisk, mass: np.ndarray, smoothing: float = 0.0) -> None:
        super().__init__(mass)
        self.risk, self.smoothing, self.even = risk, smoothing, _uniform_or(mass) is None
        self.sigma = risk.position_weights(Sorted(torch.from_numpy(mass))).numpy()
        self.steepest = float(self.sigma[-1]) * len(mass)
        self.weightless = int((self.sigma > 0).argmax())

    def weigh(self, losses: np.ndarray, width: float) -> Weighing:
        return self.smoothed(losses, max(self.smoothing, width / (2 * self.steepest)))

    def _ranked(self, losses: np.ndarray, nu: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows that may have weight, by rising loss, and their positions' weights."""
        if self.even and self.weightless > len(losses) // 2:
            edge = np.partition(losses, self.weightless)[self.weightless]
            (rows,) = (losses >= edge - 2 * nu * self.steepest).nonzero()
            return rows[losses[rows].argsort()], self.sigma[-len(rows) :]
        rows = losses.argsort()
        if self.even:
            return rows, self.sigma
        ranked = Sorted(torch.from_numpy(losses), torch.from_numpy(self.mass[rows]))
        return rows, self.risk.position_weights(ranked).numpy()

    def smoothed(self, losses: np.ndarray, nu: float) -> Weighing:
        rows, sigma = self._ranked(losses, nu)
        x, mass = losses[rows], self.mass[rows]
        edges = isotonic_regression(x - x[0] - 2 * nu * sigma / mass, weights=mass).blocks
        starts, sizes = edges[:-1], edges[1:] - edges[:-1]
        shifts = mass * (x - x[starts].repeat(sizes)) / (2 * nu)
        levels = np.add.reduceat(sigma - shifts, starts) / np.add.reduceat(mass, starts)
        weights = np.zeros(len(losses))
        weights[rows] = np.maximum(shifts + mass * levels.repeat(sizes), 0)
        pooled = (sizes > 1).repeat(sizes)
        curvature = Runs(rows[pooled], mass[pooled] / (2 * nu), sizes[sizes > 1])
        if not self.smoothing:
            return Weighing(float(sigma @ x), weights, 0.0, curvature)
        penalty = self.smoothing * _chi_square(weights, self.mass)
        is_own = nu == self.smoothing
        value = float(weights @ losses) - penalty if is_own else self.weigh(losses, 0).value
        return Weighing(value, weights, penalty, curvature)


def _chi_square(weights: np.ndarray, mass: np.ndarray) -> float:
    return float(((weights - mass) ** 2 / mass).sum())


def _tilted(losses: np.ndarray, mass: np.ndarray, tilt: float) -> tuple[np.ndarray, float]:
    """q ∝ p·e^(tilt·ℓ), and its KL divergence from p."""
    exponents = np.maximum((losses - losses.max()) * tilt, -600)
    weights = mass * np.exp(exponents)
    total = float(weights.sum())
    log_total = math.log(total) if total < 0.5 else math.log1p(mass @ np.expm1(exponents))
    weights /= total
    return weights, max(float(weights @ exponents) - log_total, 0.0)


class _Mean(Term):
    def weigh(self, losses: np.ndarray, width: float) -> Weighing:
        return Weighing(float(self.mass @ losses), self.mass, 0.0, Combined([]))


class _Entropic(Term):
    def __init__(self, risk: risks.Entropic, mass: np.ndarray) -> None:
        super().__init__(mass)
        self.risk = risk

    def weigh(self, losses: np.ndarray, width: float) -> Weighing:
        tilt = min(self.risk.aversion, 4 / width)
        weights, divergence = _tilted(losses, self.mass, tilt)
        value = float(self.risk(losses, _uniform_or(self.mass)))
        penalty = divergence / self.risk.aversion + 8 * EPSILON * float(losses.max())
        return Weighing(value, weights, penalty, Runs.one(tilt * weights))


class _Ball(Term):
    """Penalises the divergence too. That matters only where the top losses are nearly tied."""

    def __init__(self, risk: risks.ChiSquare | risks.KL, mass: np.ndarray) -> None:
        super().__init__(mass)
        self.risk, self.top = risk, _Distortion(risks.Max(), mass)

    def weigh(self, losses: np.ndarray, width: float) -> Weighing:
        mass, radius = self.mass, self.risk.radius
        own = self.risk.gradient(losses, _uniform_or(mass)).numpy()
        (rows,) = (own > 1e-200).nonzero()
        if isinstance(self.risk, risks.KL):
            weights, divergence = _tilted(losses, mass, 4 / width)
            curvature: Curvature = Runs.one(4 / width * weights)
            rates, linear = own[rows], np.log(own[rows] / mass[rows])
        else:
            nu = width / (2 * min(1 + radius, len(mass)))
            _, weights, _, curvature = self.top.smoothed(losses, nu)
            divergence = _chi_square(weights, mass)
            rates, linear = mass[rows], own[rows] / mass[rows]
        if divergence > radius:
            weights, curvature = own, OnTheEdge(Runs(rows, rates), losses, linear)
        # q meets the ball's edge only up to rounding, which matters at a tiny radius.
        value = float(own @ losses)
        overshoot = abs(value - float(mass @ losses)) * min(1e-14 / radius + 1e-13, 1)
        return Weighing(value, weights, overshoot, curvature)


class _OCE(Term):
    """A user's φ may have kinks, so its slope is taken over a window."""

    def __init__(self, risk: risks.OCE, mass: np.ndarray) -> None:
        super().__init__(mass)
        self.risk = risk

    def _phi(self, x: np.ndarray) -> np.ndarray:
        return self.risk.phi(torch.from_numpy(x)).numpy()

    def _grows_fast(self, x: float) -> bool:
        near, far = self._phi(np.array([x / 2, x]))
        return far == math.inf or far > 5 * near > 0

    def weigh(self, losses: np.ndarray, width: float) -> Weighing:
        mass, half = self.mass, width / 2
        value = float(self.risk(losses, _uniform_or(mass)))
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
        return Weighing(value, mass * slopes, float(penalty), Runs.one(rates))


class _OfGroups(Term):
    def __init__(self, inner: Term, mass: np.ndarray, groups: np.ndarray) -> None:
        within = mass / np.bincount(groups, mass)[groups]
        super().__init__(inner.mass[groups] * within)
        self.inner, self.averages = inner, csr_array((within, (groups, np.arange(len(mass)))))

    def weigh(self, losses: np.ndarray, width: float) -> Weighing:
        value, weights, penalty, inner = self.inner.weigh(self.averages @ losses, width)
        return Weighing(value, weights @ self.averages, penalty, OfMeans(inner, self.averages))


class _Sum(Term):
    def __init__(self, parts: list[tuple[float, Term]]) -> None:
        super().__init__(np.sum([factor * term.mass for factor, term in parts], 0))
        self.parts, self.total = parts, sum(factor for factor, _ in parts)

    def weigh(self, losses: np.ndarray, width: float) -> Weighing:
        parts = [(c, term.weigh(losses, width / self.total)) for c, term in self.parts]
        return Weighing(
            sum(c * part.value for c, part in parts),
            np.sum([c * part.weights for c, part in parts], 0),
            sum(c * part.penalty for c, part in parts),
            Combined([(c, part.curvature) for c, part in parts]),
        )


def as_term(risk: Risk, mass: np.ndarray, groups: np.ndarray | None) -> Term | None:
    """None if the risk is not of this form. ``groups`` are numbers from 0, with none left out."""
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
            of_means = as_term(risk.risk, np.full(count, 1 / count), None)
            return of_means and _OfGroups(of_means, mass, groups)
        case risks.Combination():
            parts = [(c, as_term(part, mass, groups)) for c, part in risk.terms]
            usable = [(c, term) for c, term in parts if c > 0 and term is not None]
            return _Sum(usable) if len(usable) == len(parts) else None
    return None
