"""The slopes of the built-in distortions, and how far each can bend inside a band."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from riskrun import risks
from riskrun.risks import DistortionRisk, Risk
from riskrun.risks.base import WeightedSum


@dataclass
class Slope:
    """g′ from the right. It jumps at ``kinks``, and is monotone between those and ``turns``."""

    risk: DistortionRisk
    at: Callable[[np.ndarray], np.ndarray]
    kinks: tuple[float, ...] = ()
    turns: tuple[float, ...] = ()

    @property
    def steepest(self) -> float:
        return float(self.at(np.array([0, 1, *self.kinks, *self.turns], float)).max())

    def g(self, t: np.ndarray) -> np.ndarray:
        return self.risk.levels(torch.from_numpy(t)).numpy()

    def ranges(self, seen: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The least and most of g′(S), then of g(Ŝ) − g(S) − g′(S)(Ŝ − S), for S in [low, high].

        Ŝ is ``seen``. The second has the derivative g″(S)(S − Ŝ), so these points suffice.
        """
        sides = [side for kink in self.kinks for side in (np.nextafter(kink, 0), kink)]
        points = np.stack([np.clip(p, low, high) for p in (low, high, seen, *sides, *self.turns)])
        slopes = self.at(points)
        rest = self.g(seen) - self.g(points) - slopes * (seen - points)
        return np.stack([slopes.min(0), slopes.max(0), rest.min(0), rest.max(0)])


def _ramp(risk: DistortionRisk, start: float, stop: float) -> Slope:
    def at(t: np.ndarray) -> np.ndarray:
        return np.where((t >= start) & ((t < stop) | (stop >= 1)), 1 / (stop - start), 0.0)

    return Slope(risk, at, tuple(kink for kink in (start, stop) if 0 < kink < 1))


def _hrm(risk: risks.HRM) -> Slope:
    a, k = risk.a, 3 * (1 - risk.b) / (risk.a**2 - risk.a + 1)
    return Slope(risk, lambda t: 1 + k * (3 * t**2 - 2 * (1 + a) * t + a), turns=((1 + a) / 3,))


#: By exact type, since a user's subclass may have another g.
_SLOPES: dict[type, Callable[..., Slope]] = {
    risks.Mean: lambda risk: _ramp(risk, 0, 1),
    risks.CVaR: lambda risk: _ramp(risk, 0, risk.alpha),
    risks.InvertedCVaR: lambda risk: _ramp(risk, 1 - risk.alpha, 1),
    risks.Trimmed: lambda risk: _ramp(risk, risk.alpha, 1 - risk.alpha),
    risks.HRM: _hrm,
    risks.Extremile: lambda risk: Slope(risk, lambda t: risk.order * (1 - t) ** (risk.order - 1)),
    risks.Exponential: lambda risk: Slope(
        risk, lambda t: -risk.aversion * np.exp(-risk.aversion * t) / math.expm1(-risk.aversion)
    ),
}


def slopes_of(risk: Risk) -> list[tuple[float, Slope]] | None:
    """The risk as a positive sum of distortions with known, bounded slopes, if it is one."""
    terms = risk.terms if isinstance(risk, WeightedSum) else [(1.0, risk)]
    if not all(factor > 0 and type(term) in _SLOPES for factor, term in terms):
        return None
    return [(factor, _SLOPES[type(term)](term)) for factor, term in terms]
