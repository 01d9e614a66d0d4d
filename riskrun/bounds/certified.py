"""Intervals that hold for all risks and models at once."""

from collections.abc import Sequence

import numpy as np
import torch

from riskrun.bounds.bands import Certified, cdf_floor, envelopes
from riskrun.bounds.theorems import holder_bound, theorem_error
from riskrun.errors import InputError
from riskrun.risks import Risk, Sorted


def risk_range(risk: Risk, loss_bound: float) -> tuple[float, float]:
    """What is known of the risk before seeing any loss. A bound no tighter says nothing."""
    best, worst = (Sorted(torch.tensor([x], dtype=torch.float64)) for x in (0.0, loss_bound))
    return risk.extremes(best, worst)


def certified_intervals(
    losses: np.ndarray,
    risks: Sequence[Risk],
    loss_bound: float,
    method: Certified = "band",
    models: int = 1,
    delta: float = 0.05,
) -> np.ndarray:
    """A (lower, upper) row for each risk of one model's losses, which lie in [0, ``loss_bound``].

    ``models`` counts every model that was looked at on these examples.
    """
    values = np.sort(np.asarray(losses, np.float64))
    if not 0 <= values[0] <= values[-1] <= loss_bound:
        raise InputError(f"Certified intervals need every loss to lie in [0, {loss_bound:g}].")
    if method != "theorem":
        band = envelopes(values, cdf_floor(len(values), models, delta, method), loss_bound)
        return np.array([risk.extremes(*band) for risk in risks])
    error, sample = theorem_error(len(values), models, delta), Sorted(torch.from_numpy(values))
    rows = []
    for risk in risks:
        radius = holder_bound(risk, loss_bound, error)
        ends = float(risk.of_sorted(sample)) + np.array([-radius, radius])
        rows.append(ends.clip(*risk_range(risk, loss_bound)) if np.isfinite(radius) else ends)
    return np.array(rows)
