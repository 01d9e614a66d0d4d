"""Empirical Rademacher complexities of a loss table ``[model, example]``."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

#: Up to this many examples, every choice of signs is tried.
EXACT_UP_TO = 14


class Estimate(NamedTuple):
    """A Monte Carlo mean. Its standard error is 0 when it is exact."""

    value: float
    standard_error: float


def _average(
    supremum: Callable[[np.ndarray], np.ndarray], n: int, draws: int, seed: int
) -> Estimate:
    if n <= EXACT_UP_TO:
        bits = (np.arange(2**n)[:, None] >> np.arange(n)) & 1
        return Estimate(float(supremum(2 * bits - 1).mean() / n), 0.0)
    rng, step = np.random.default_rng(seed), max(1, (1 << 21) // n)
    blocks = [
        supremum(2 * rng.integers(2, size=(min(step, draws - start), n), dtype=np.int8) - 1) / n
        for start in range(0, draws, step)
    ]
    values = np.concatenate(blocks)
    return Estimate(float(values.mean()), float(values.std() / np.sqrt(max(draws - 1, 1))))


def rademacher_cdf(losses: np.ndarray, draws: int = 1000, seed: int = 0) -> Estimate:
    """E sup over models f and thresholds r of |(1/n) Σ ξᵢ 1{ℓ_f(zᵢ) ≤ r}|."""
    losses = np.atleast_2d(losses)
    orders = losses.argsort(1)
    # A threshold cannot fall between equal losses.
    stops = [
        np.append(np.diff(x[order]) > 0, True) for x, order in zip(losses, orders, strict=True)
    ]

    def supremum(signs: np.ndarray) -> np.ndarray:
        sums = (signs.take(order, 1).cumsum(1, dtype=np.int32) for order in orders)
        return np.max([(np.abs(s) * stop).max(1) for s, stop in zip(sums, stops, strict=True)], 0)

    return _average(supremum, losses.shape[1], draws, seed)


def rademacher_mean(losses: np.ndarray, draws: int = 1000, seed: int = 0) -> Estimate:
    """E sup over models f of |(1/n) Σ ξᵢ ℓ_f(zᵢ)|."""
    table = np.atleast_2d(np.asarray(losses, np.float64))
    return _average(lambda signs: np.abs(signs @ table.T).max(1), table.shape[1], draws, seed)
