"""Covering numbers of a loss table ``[model, example]``, and the bounds made from them."""

import numpy as np

#: The most radii at which covers are computed.
RADII = 256


def _distances(losses: np.ndarray, p: float) -> np.ndarray:
    from scipy.spatial.distance import pdist, squareform

    losses = np.atleast_2d(np.asarray(losses, np.float64))
    return squareform(pdist(losses, "minkowski", p=p)) / losses.shape[1] ** (1 / p)


def _greedy_cover(distances: np.ndarray, radius: float) -> int:
    reaches, count = distances <= radius * (1 + 1e-12), 0
    while reaches.shape[1]:
        reaches, count = reaches[:, ~reaches[reaches.sum(1).argmax()]], count + 1
    return count


def _staircase(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Radii from 0 up, and the size of a cover from each radius to the next."""
    radii = np.unique(distances)
    radii = radii[np.unique(np.linspace(0, len(radii) - 1, RADII).round().astype(int))]
    return radii, np.minimum.accumulate([_greedy_cover(distances, radius) for radius in radii])


def covering_number(losses: np.ndarray, radius: float, p: float = 2) -> int:
    """How many of the models leave none further than ``radius`` in empirical L_p distance.

    The cover is greedy, so this is an upper bound on the least such number.
    """
    return _greedy_cover(_distances(losses, p), radius)


def covering_bound(losses: np.ndarray) -> float:
    """inf over ε of ε + √(2 log(2N(d₁, ε))/n), which bounds R̂ₙ of losses in [0, 1]."""
    radii, sizes = _staircase(_distances(losses, 1))
    return float((radii + np.sqrt(2 * np.log(2 * sizes) / np.shape(losses)[-1])).min())


def chaining_bound(losses: np.ndarray) -> float:
    """inf over ε of 4ε + (12/√n) ∫ from ε to 1 of √(log 2N(d₂, t)) dt, likewise."""
    radii, sizes = _staircase(_distances(losses, 2))
    edges = np.append(radii, 1.0)
    pieces = np.sqrt(np.log(2 * sizes)) * np.diff(edges)
    integrals = np.append(pieces[::-1].cumsum()[::-1], 0.0)
    return float((4 * edges + 12 / np.sqrt(np.shape(losses)[-1]) * integrals).min())
