"""How much of a sample stands behind a risk. With too little, the bootstrap's coverage fails."""

import numpy as np
import torch

from riskrun.risks import CVaR, DistortionRisk, Risk, Sorted, ValueAtRisk
from riskrun.risks.base import WeightedSum

#: The fewest examples behind a risk, and in each group of a group risk.
MIN_CARRIERS = 30
#: The fewest clusters behind a risk.
MIN_CLUSTERS = 5


def carriers(risk: Risk, ranked: np.ndarray) -> float:
    """About how many of the sorted losses carry the risk's noise: Σw² over the largest w².

    The squares matter where a few weights tower over the rest, as for ``power_0.5`` at any n.
    """
    if isinstance(risk, WeightedSum):
        return min(carriers(term, ranked) for _, term in risk.terms)
    own = risk.carriers(Sorted(torch.from_numpy(ranked)))
    if isinstance(risk, ValueAtRisk) or not risk.has_gradient:
        return own
    # A distortion's weights go by rank, and ties would spread them.
    points = np.arange(len(ranked), dtype=float) if isinstance(risk, DistortionRisk) else ranked
    squares = risk.gradient(points).numpy() ** 2
    return min(own, squares.sum() / squares.max()) if squares.any() else own


def carrying_clusters(
    risk: Risk, losses: np.ndarray, clusters: np.ndarray, groups: np.ndarray | None
) -> float:
    """How many equal clusters would share the risk's weight as evenly as these do."""
    if isinstance(risk, WeightedSum):
        return min(carrying_clusters(term, losses, clusters, groups) for _, term in risk.terms)
    if isinstance(risk, ValueAtRisk):
        risk = CVaR(risk.alpha)
    weights = np.ones(len(losses))
    if risk.has_gradient and (shares := risk.gradient(losses, groups=groups).abs().numpy()).any():
        weights = shares
    totals = np.bincount(clusters, weights)
    return float(totals.sum() ** 2 / (totals**2).sum())
