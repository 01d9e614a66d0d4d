"""A beam search for the slices whose rows stand out most. It promises nothing by itself."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from riskrun.analysis.explain.conditions import Compared, Condition, in_words
from riskrun.analysis.explain.description import Rows
from riskrun.analysis.explain.features import Feature
from riskrun.bounds.gaps import influences
from riskrun.keys.explaining import ExplainKeys
from riskrun.risks import Risk, ValueAtRisk

WIDTH = 20
#: Each further condition must raise a slice's evidence by this factor, besides paying its cost.
FURTHER = 1.04
#: A slice that falls a little short of its costs is still named, since other rows will judge it.
WORTH_A_TRY = -2.0
FEWEST_ROWS = 10
#: Any slice after the first has at most this share of the rows, or it would restate the others.
LATER_SHARE = 0.5
#: The share of the rows whose values are capped, so that no few outliers make a slice.
CAPPED = 0.005

#: The numbers of some conditions, in rising order.
Picks = tuple[int, ...]


@dataclass
class Slice:
    """``evidence`` says how far it stood out in the search. ``worse`` numbers its worse model."""

    conditions: list[tuple[Feature, Condition]]
    evidence: float
    worse: int = 0

    def __str__(self) -> str:
        return in_words([condition for _, condition in self.conditions])

    def select(self, rows: Rows) -> np.ndarray:
        met = []
        for feature, condition in self.conditions:
            part = rows.part(feature.column)
            met.append(feature.meets(condition, part.table, part.rows))
        return np.logical_and.reduce(met)


def burden(risk: Risk, losses: np.ndarray) -> np.ndarray:
    """What each row adds to the risk, up to a constant: for CVaR, its loss beyond the tail's edge.

    A risk that has no slope, or none at these losses, goes by the losses themselves.
    """
    losses = losses.astype(np.float64)
    if isinstance(risk, ValueAtRisk):
        found = 1.0 * (losses > float(risk(losses)))
    else:
        found = influences(risk, losses) * len(losses)
    return found if np.ptp(found) > 1e-9 * np.ptp(losses) else losses


def capped(values: np.ndarray) -> np.ndarray:
    """Without the extremes, unless those are all that varies."""
    kept = values.clip(*np.quantile(values, [CAPPED, 1 - CAPPED]))
    return kept if np.ptp(kept) else values


class Search:
    """Among the conditions of ``features`` on some ``rows``, for a high mean of a ``target``."""

    def __init__(
        self, features: list[Feature], rows: Rows, target: np.ndarray, keys: ExplainKeys
    ) -> None:
        offers = {feature: feature.offer(rows.part(feature.column), target) for feature in features}
        self.options = [(feature, c) for feature, own in offers.items() for c in own.conditions]
        self.costs = np.array([cost for own in offers.values() for cost in own.costs])
        self.costs += math.log(len(features))
        self.atoms = sparse.vstack([own.atoms for own in offers.values()], "csr")
        self.combine = sparse.block_diag([own.combine for own in offers.values()], "csr")
        self.keys, self.least = keys, max(keys.min_share * len(target), FEWEST_ROWS)
        kinds = [
            (f, c.operator[0] if isinstance(c, Compared) else k)
            for k, (f, c) in enumerate(self.options)
        ]
        numbers: dict[object, int] = {}
        #: Cuts of one column on one side are of a family, which takes one place in the beam.
        self.families = np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds])

    def members(self, picks: Picks) -> np.ndarray:
        if not picks:
            return np.ones(self.atoms.shape[1], bool)
        return (self.combine[list(picks)] @ self.atoms).toarray().all(0)

    def slices(self, target: np.ndarray, are_gaps: bool = False) -> Iterator[Slice]:
        """Each is the best among the rows that those before it leave.

        A slice stands out from the other rows. One of two models' gaps also stands out from 0.
        """
        left = np.ones(len(target), bool)
        for _ in range(self.keys.slices if self.options else 0):
            if left.sum() < 2 * self.least or not np.ptp(target[left]):
                return
            picks, evidence = _Round(self, target, left, are_gaps).best()
            if evidence < WORTH_A_TRY:
                return
            inside = self.members(picks)
            is_too_large = not left.all() and inside.mean() > LATER_SHARE
            if not is_too_large and target[inside].mean() > target[~inside].mean():
                yield Slice([self.options[pick] for pick in picks], evidence)
            left &= ~inside


class _Round:
    """The search for one slice among the rows that are ``left``."""

    def __init__(
        self, search: Search, target: np.ndarray, left: np.ndarray, are_gaps: bool
    ) -> None:
        self.search, self.left, self.are_gaps = search, left, are_gaps
        usual = max(target[left].mean(), 0 if are_gaps else -math.inf)
        self.gains = ((target - usual) / target[left].std()).astype(np.float32)
        self.most = len(left) - search.least if left.all() else LATER_SHARE * left.sum()

    def _evidence(self, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """The log-likelihood ratio of each slice's rows for a mean of their own.

        Gaps are taken as normal. Losses vary more where they are high, as Poisson counts do, and a
        z-score would prefer small and wild slices, which no other rows could confirm.
        """
        if self.are_gaps:
            return sums**2 / counts / 2
        mean = -float(self.gains[self.left].min())  # above the least loss
        expected = counts * mean
        return mean * ((expected + sums) * np.log1p(sums / expected) - sums)

    def scores(self, parents: list[Picks]) -> np.ndarray:
        """``[parent, condition]``: the evidence with one more condition, less all their costs."""
        search = self.search
        inside = np.stack([search.members(parent) & self.left for parent in parents], 1)
        weights = np.hstack([inside, inside * self.gains[:, None]], dtype=np.float32)
        counts, sums = np.split((search.combine @ (search.atoms @ weights)).T.astype(float), 2)
        fits = (counts >= search.least) & (counts <= self.most)
        fits &= (counts < inside.sum(0)[:, None]) & (sums > 0)
        further = FURTHER ** np.array([[len(parent)] for parent in parents])
        paid = np.array([[search.costs[list(parent)].sum()] for parent in parents])
        evidence = np.full(counts.shape, -np.inf)
        evidence[fits] = self._evidence(counts[fits], sums[fits])
        return evidence / further - paid - search.costs

    def _children(self, parents: list[Picks]) -> dict[Picks, float]:
        """The best few, with no two from the same families."""
        scores, families = self.scores(parents), self.search.families
        found: dict[Picks, tuple[Picks, float]] = {}
        for place in np.argsort(-scores, axis=None, kind="stable"):
            parent, pick = divmod(int(place), scores.shape[1])
            if len(found) == WIDTH or np.isinf(scores[parent, pick]):
                break
            picks = tuple(sorted([*parents[parent], pick]))
            found.setdefault(tuple(sorted(families[list(picks)])), (picks, scores[parent, pick]))
        return dict(found.values())

    def _polished(self, picks: Picks, score: float) -> tuple[Picks, float]:
        """A cut that was the best alone may not be so beside the conditions that came after it."""
        while True:
            rests = [picks[:k] + picks[k + 1 :] for k in range(len(picks))]
            better, gain = next(iter(self._children(rests).items()), (picks, score))
            if gain <= score + 1e-3:
                return picks, score
            picks, score = better, gain

    def best(self) -> tuple[Picks, float]:
        beam: list[Picks] = [()]
        leaders = []
        for _ in range(self.search.keys.conditions):
            if not (children := self._children(beam)):
                break
            beam = list(children)
            leaders.append(self._polished(beam[0], children[beam[0]]))
        return max(leaders, key=lambda leader: leader[1], default=((), -math.inf))
