"""How far the difference of two risks is from normal, when a few examples make most of its noise.

To first order a risk is the mean of its examples' influences, and a difference that of their gaps.
"""

import numpy as np

from riskrun.risks import Exceedance, Risk
from riskrun.risks.base import WeightedSum

#: No verdict rests on this many examples alone, or on a tenth of them if that is less.
FEW = 10


def influences(risk: Risk, losses: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """About what each example adds to the risk's error. ``groups`` are numbered from 0."""
    if isinstance(risk, WeightedSum):
        return np.sum([factor * influences(term, losses, groups) for factor, term in risk.terms], 0)
    if isinstance(risk, Exceedance):
        above = 1.0 * (losses > risk.threshold)
        return (above - above.mean()) / len(losses)
    if not risk.has_gradient:
        return np.zeros(len(losses))
    slopes = risk.gradient(losses, groups=groups).numpy()
    if risk.needs_groups and groups is not None:
        return slopes * (losses - (np.bincount(groups, losses) / np.bincount(groups))[groups])
    # The influence rises with the loss at the rate of the risk's gradient.
    order, found = losses.argsort(), np.empty(len(losses))
    found[order] = np.cumsum(slopes[order] * np.diff(losses[order], prepend=losses.min()))
    return found - found.mean()


def _deviations(gaps: np.ndarray, z: float) -> np.ndarray:
    """The deviations above a difference, and below it, that match a normal one's ``z``.

    A spread that k examples carry has about k degrees of freedom. A sample that lacks its share of
    large gaps also understates that spread, so the side of the skew is widened.
    """
    from scipy.special import ndtr, stdtrit

    largest = np.abs(gaps).max(-1, keepdims=True)
    gaps = gaps / np.where(largest > 0, largest, 1)
    squares = gaps * gaps
    second, fourth = squares.sum(-1).clip(1), (squares * squares).sum(-1).clip(1)
    skew = (squares * gaps).sum(-1) / second**1.5
    student = -stdtrit(second**2 / fourth, ndtr(-z))
    return student + np.stack([skew, -skew]).clip(0) * (2 * z**2 + 1) / 6


def _without_a_few(gaps: np.ndarray) -> np.ndarray:
    """How far leaving out a few examples could raise a difference, and lower it."""
    count = gaps.shape[-1]
    few = min(FEW, count // 10)
    ranked = np.sort(gaps, -1)
    moves = np.stack([-ranked[..., :few].sum(-1), ranked[..., count - few :].sum(-1)])
    # A group risk leaves the examples of some groups without influence.
    return moves / (1 - few / np.maximum(np.count_nonzero(gaps, -1), 2 * FEW))


def margins_of(gaps: np.ndarray, spread: np.ndarray | float, z: float) -> np.ndarray:
    """The margins above and below differences, whose standard deviations are ``spread``.

    ``gaps`` are those of two models' influences, with the examples along the last axis.
    """
    return np.maximum(_deviations(gaps, z) * spread, _without_a_few(gaps))
