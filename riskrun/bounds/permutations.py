"""Permutation complexity: the least number of orderings that sort every model's losses."""

import itertools
from typing import NamedTuple

import numpy as np

#: Steps of search before settling for the best colouring found.
SEARCH_BUDGET = 20_000


class Orderings(NamedTuple):
    """N_Π, or an upper bound on it if not ``exact``."""

    value: int
    exact: bool


def _disagree(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether some two examples are ranked strictly oppositely."""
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
    """N_Π of ``losses[model, example]``: the chromatic number of the graph of disagreements.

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
