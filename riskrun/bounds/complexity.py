"""How rich a set of models is, measured on their ``losses[model, example]``.

The measures are the empirical Rademacher complexity, the paper's permutation complexity, and
covering numbers. Each bounds how far the models' sample risks can all be from their true ones.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

#: Up to this many examples, every choice of signs is tried.
EXACT_UP_TO = 14


class MonteCarlo(NamedTuple):
    """A Monte Carlo mean. Its standard error is 0 when it is exact."""

    value: float
    standard_error: float


def _average(
    supremum: Callable[[np.ndarray], np.ndarray], n: int, draws: int, seed: int
) -> MonteCarlo:
    if n <= EXACT_UP_TO:
        bits = (np.arange(2**n)[:, None] >> np.arange(n)) & 1
        return MonteCarlo(float(supremum(2 * bits - 1).mean() / n), 0.0)
    rng, step = np.random.default_rng(seed), max(1, (1 << 21) // n)
    blocks = [
        supremum(2 * rng.integers(2, size=(min(step, draws - start), n), dtype=np.int8) - 1) / n
        for start in range(0, draws, step)
    ]
    values = np.concatenate(blocks)
    error = values.std() / np.sqrt(draws - 1) if draws > 1 else np.inf
    return MonteCarlo(float(values.mean()), float(error))


def rademacher_cdf(losses: np.ndarray, draws: int = 1000, seed: int = 0) -> MonteCarlo:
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


def rademacher_mean(losses: np.ndarray, draws: int = 1000, seed: int = 0) -> MonteCarlo:
    """E sup over models f of |(1/n) Σ ξᵢ ℓ_f(zᵢ)|."""
    table = np.atleast_2d(np.asarray(losses, np.float64))
    return _average(lambda signs: np.abs(signs @ table.T).max(1), table.shape[1], draws, seed)


#: After this many search steps, only an upper bound on the permutation complexity is returned.
SEARCH_BUDGET = 20_000


class Orderings(NamedTuple):
    """N_Π, or an upper bound on it if not ``exact``."""

    value: int
    exact: bool


def _disagree(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether the losses ``a`` and ``b`` rank some two examples in strictly opposite order."""
    for stop in (64, None):  # the first few examples nearly always settle it
        if (np.diff(b[:stop][np.lexsort((b[:stop], a[:stop]))]) < 0).any():
            return True
    return False


def _chromatic_number(neighbours: list[set[int]], budget: int) -> Orderings:
    """Branch and bound, colouring the most constrained vertex first (DSATUR)."""
    clique: list[int] = []
    for vertex in sorted(range(len(neighbours)), key=lambda v: -len(neighbours[v])):
        if neighbours[vertex].issuperset(clique):
            clique.append(vertex)
    colours = {vertex: colour for colour, vertex in enumerate(clique)}
    best = len(neighbours)

    def extend(used: int) -> None:
        nonlocal best, budget
        budget -= len(neighbours) // 16 + 1
        taken = {
            vertex: {colours[other] for other in adjacent if other in colours}
            for vertex, adjacent in enumerate(neighbours)
            if vertex not in colours
        }
        if not taken:
            best = used
            return
        vertex = max(taken, key=lambda v: (len(taken[v]), len(neighbours[v])))
        for colour in range(used + 1):
            if colour not in taken[vertex] and max(used, colour + 1) < best and budget > 0:
                colours[vertex] = colour
                extend(max(used, colour + 1))
                del colours[vertex]

    extend(len(clique))
    return Orderings(best, budget > 0 or best == len(clique))


def permutation_complexity(losses: np.ndarray, budget: int = SEARCH_BUDGET) -> Orderings:
    """N_Π: the fewest orderings of the examples such that each model's losses are sorted by one.

    It is the chromatic number of the graph that joins models whose rankings disagree.

    >>> permutation_complexity(np.array(list(itertools.product([0, 1], repeat=3))))
    Orderings(value=3, exact=True)
    """
    losses = np.atleast_2d(np.asarray(losses, np.float64))
    neighbours: list[set[int]] = [set() for _ in losses]
    for a, b in itertools.combinations(range(len(losses)), 2):
        if _disagree(losses[a], losses[b]):
            neighbours[a].add(b)
            neighbours[b].add(a)
    return _chromatic_number(neighbours, budget)


#: The most radii at which covers are computed.
RADII = 256


def _distances(losses: np.ndarray, p: float) -> np.ndarray:
    losses = np.atleast_2d(np.asarray(losses, np.float64))
    pairs = scipy.spatial.distance.pdist(losses, "minkowski", p=p)
    return scipy.spatial.distance.squareform(pairs) / losses.shape[1] ** (1 / p)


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
    """The size of a subset that has every model within ``radius``, in empirical L_p distance.

    The cover is greedy, so this is an upper bound on the least such number.
    """
    return _greedy_cover(_distances(losses, p), radius)


def covering_bound(losses: np.ndarray) -> float:
    """inf over ε of ε + √(2 log(2N(d₁, ε))/n), which bounds R̂ₙ of losses in [0, 1]."""
    radii, sizes = _staircase(_distances(losses, 1))
    return float((radii + np.sqrt(2 * np.log(2 * sizes) / np.shape(losses)[-1])).min())


def chaining_bound(losses: np.ndarray) -> float:
    """inf over ε of 4ε + (12/√n) ∫ from ε to 1 of √(log 2N(d₂, t)) dt, which bounds R̂ₙ too."""
    radii, sizes = _staircase(_distances(losses, 2))
    edges = np.append(radii, 1.0)
    pieces = np.sqrt(np.log(2 * sizes)) * np.diff(edges)
    integrals = np.append(pieces[::-1].cumsum()[::-1], 0.0)
    return float((4 * edges + 12 / np.sqrt(np.shape(losses)[-1]) * integrals).min())
