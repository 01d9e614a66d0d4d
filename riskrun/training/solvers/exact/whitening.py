"""Coordinates in which the inputs are uncorrelated, and what it costs to leave directions out."""

from typing import NamedTuple

import numpy as np

EPSILON = float(np.finfo(float).eps)
#: A sum of inputs is rounding noise if, in every example, it is at most this share of its terms.
NOISE = 2 * float(np.finfo(np.float32).eps)


class Whitening(NamedTuple):
    """``matrix``·inputs has uncorrelated rows."""

    matrix: np.ndarray
    #: The most by which outliers inflate an input's size.
    stretch: float = 1.0
    #: Whether it leaves out a direction in which the inputs differ by their rounding errors.
    rounds: bool = False
    #: Whether it leaves out one in which they truly differ, but too little for float64.
    is_lossy: bool = False


def typical_size(values: np.ndarray, otherwise: float = 1.0) -> float:
    """The median size of the values that are not zero."""
    sizes = np.abs(values[values != 0])
    return float(np.median(sizes[:: len(sizes) // 500 + 1])) if len(sizes) else otherwise


def _largest_shares(directions: np.ndarray, inputs: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """For each direction, the largest cosine that any example has with it.

    Inputs are measured in ``typical`` sizes, so that neither an outlier nor a sample weight hides
    what the other examples show.
    """
    examples = np.sqrt(np.einsum("ij,ij,i->j", inputs, inputs, typical**-2.0))
    examples[examples == 0] = 1
    lengths = np.linalg.norm(directions * typical, axis=1)
    return (np.abs(directions @ inputs) / examples).max(1) / lengths


def whiten(inputs: np.ndarray, mass: np.ndarray, ridge: float, precision: float) -> Whitening:
    """``inputs`` is ``[input, example]``, and has the relative ``precision``.

    Without a ridge, directions in which the inputs are collinear are left out. With one, the
    matrix's rows are orthogonal, so that the ridge stays a sum of squares.
    """
    weighted = inputs * np.sqrt(mass)
    sizes = np.ones(len(inputs)) if ridge else np.sqrt(np.einsum("ij,ij->i", weighted, weighted))
    sizes[sizes == 0] = 1
    triangle = np.linalg.qr(weighted.T, "r") / sizes
    _, spreads, directions = np.linalg.svd(triangle, full_matrices=False)
    if ridge:
        return Whitening(directions / np.sqrt(spreads**2 + ridge)[:, None])
    directions, typical = directions / sizes, np.array([typical_size(row) for row in inputs])
    is_resolved = spreads > 64 * EPSILON * spreads[0]
    is_small = ~is_resolved | (spreads <= 2 * precision)
    shares = np.ones(len(spreads))
    shares[is_small] = _largest_shares(directions[is_small], inputs, typical)
    is_real = shares > NOISE
    kept = is_resolved & is_real
    return Whitening(
        directions[kept] / spreads[kept, None],
        stretch=max(float((sizes / typical).max()), 1.0),
        rounds=bool((is_resolved & ~is_real).any()),
        is_lossy=bool((is_real & ~is_resolved).any()),
    )
