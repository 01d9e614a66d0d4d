"""The gaps between methods in one risk: their margins, and the seeds that would settle them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

#: The numbers of seeds that are tried, to find how many would settle a gap.
COUNTS = np.array([*range(2, 20), *range(20, 100, 5), *range(100, 1001, 50)])


def student(seeds: np.ndarray | int, share: float) -> np.ndarray:
    """The margin of a mean over so many seeds, in their standard deviations."""
    from scipy.special import stdtrit

    return -stdtrit(np.subtract(seeds, 1), share / 2) / np.sqrt(seeds)


@lru_cache(maxsize=16)
def _student_by_count(share: float) -> np.ndarray:
    return student(COUNTS, share)


def over_seeds(values: np.ndarray, share: float) -> np.ndarray:
    """Student's margin for the mean of ``values[seed, …]``. One seed shows no spread."""
    if len(values) == 1:
        return np.full(values.shape[1:], np.inf)
    return student(len(values), share) * values.std(0, ddof=1)


@dataclass
class Gap:
    """A lower method's risk minus a higher one's. A ``share`` is the chance that its margins miss.

    ``by_seed`` has the differences seed by seed, or else each method's own values. It is empty if
    the runs stand for themselves alone. ``over_examples`` gives that part of the two margins.
    """

    difference: float
    by_seed: Sequence[np.ndarray]
    over_examples: Callable[[float], np.ndarray]

    def margins(self, share: float) -> np.ndarray:
        """Those above and below the difference. The seeds' and the examples' add in squares."""
        seeds = np.linalg.norm([over_seeds(values, share) for values in self.by_seed])
        return np.hypot(seeds, self.over_examples(share))

    def is_shown(self, share: float) -> bool:
        return bool(self.difference + self.margins(share)[0] < 0)

    def seeds_needed(self, share: float) -> float:
        """How many seeds of each method would show the gap, if it and its spreads stayed the same.

        It is NaN without a spread to go by, and infinite if no number would do.
        """
        above = self.over_examples(share)[0]
        if min(map(len, self.by_seed), default=0) < 2 or np.isinf(above):
            return np.nan
        deviation = np.linalg.norm([values.std(ddof=1) for values in self.by_seed])
        margins = np.hypot(deviation * _student_by_count(share), above)
        is_enough = (self.difference + margins < 0) & (min(map(len, self.by_seed)) <= COUNTS)
        return float(COUNTS[is_enough][0]) if is_enough.any() else np.inf


class Judged(NamedTuple):
    """A gap's margins, and the seeds that it lacks. Those are NaN once it is shown."""

    above: float
    below: float
    seeds_needed: float


def judge(
    gaps: Mapping[tuple[int, int], Gap], leader: int, methods: int, share: float
) -> dict[tuple[int, int], Judged]:
    """All the gaps among so many ``methods``, each of which has ``share`` of delta.

    To beat every other method, a ``leader`` that is not the best has to beat the best. That is one
    test, not one for each rival, so it may take the shares of all the pairs of those two methods.
    """
    pooled = share * (2 * methods - 3)
    own = [gap for (lower, _), gap in gaps.items() if lower == leader]
    leads_all = all(gap.is_shown(pooled) for gap in own)
    to_lead = np.max([gap.seeds_needed(pooled) for gap in own])
    found = {}
    for pair, gap in gaps.items():
        level = pooled if leads_all and pair[0] == leader else share
        above, below = gap.margins(level)
        needed = np.nan if gap.difference + above < 0 else gap.seeds_needed(share)
        if pair[0] == leader and to_lead < needed:
            needed = to_lead
        found[pair] = Judged(above, below, needed)
    return found
