"""The conditions that are worth trying on a column, from the rows that are searched."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from riskrun.analysis.explain.conditions import (
    UNSPACED,
    Among,
    Compared,
    Condition,
    Contains,
    Dated,
    Missing,
)
from riskrun.data.columns.cuts import as_text, round_quantiles

#: A column of numbers is cut into so many parts, or at each value if it has at most twice that.
PARTS = 50
#: Neighbouring cuts are so alike that all of a column's count as about so many choices.
DISTINCT_CUTS = 12
#: A category or a word of fewer rows is never named.
FEWEST_ROWS = 5
MOST_WORDS = 2000
#: How many words a condition may join by "or".
WORD_SETS = (2, 3, 5)
_WORD = re.compile(f"[{UNSPACED}]|[^\\W{UNSPACED}]+")


@dataclass
class Offer:
    """A condition's rows are ``combine[condition, atom] @ atoms[atom, row]``.

    ``costs`` has the logarithm of how many like it there are, which a search must make up for.
    """

    conditions: list[Condition]
    costs: list[float]
    atoms: Any
    combine: Any


def _partition(codes: np.ndarray, examples: np.ndarray, costs: dict[Condition, float]) -> Offer:
    """Each row is in the atom ``codes[row]``, and ``examples`` has a value of each atom."""
    rows = np.arange(len(codes))
    ones = np.ones(len(codes), np.float32)
    atoms = sparse.csr_array((ones, (codes, rows)), (len(examples), len(codes)))
    meets = np.array([c.holds(examples) for c in costs], np.float32).reshape(-1, len(examples))
    return Offer(list(costs), list(costs.values()), atoms, sparse.csr_array(meets))


def _by_edges(values: np.ndarray, costs: dict[Condition, float], subject: str) -> Offer:
    numbers = np.array([c.number for c in costs if isinstance(c, Compared)], float)
    edges = np.unique(np.concatenate([[-np.inf], numbers, np.nextafter(numbers, np.inf)]))
    codes = np.where(np.isnan(values), len(edges), np.searchsorted(edges, values, "right") - 1)
    if np.isnan(values).any():
        costs = {Missing(subject): 0.0, Missing(subject, True): 0.0} | costs
    return _partition(codes, np.append(edges, np.nan), costs)


def _digits(number: float) -> int:
    return len(as_text(abs(number)).partition("e")[0].replace(".", "").strip("0"))


def of_numbers(subject: str, values: np.ndarray) -> Offer:
    ranked = np.sort(values[~np.isnan(values)])
    distinct, counts = np.unique(ranked, return_counts=True)
    is_common = counts >= max(len(values) / PARTS, FEWEST_ROWS)
    tried = [("==", value) for value in distinct[is_common]]
    if len(distinct) <= 2 * PARTS and not (distinct * 100 % 1).any():
        tried += [(">=", value) for value in distinct[1:]] + [("<=", x) for x in distinct[:-1]]
    else:
        cuts = round_quantiles(ranked, PARTS, 0.4)
        tried += [(side, cut) for cut in cuts for side in (">=", "<")]
        tried += [(side, value) for value in distinct[is_common] for side in (">", "<=")]
    choice = math.log(2 * min(max(len(distinct) - 1, 1), DISTINCT_CUTS))
    # Of two cuts that do about as well, the rounder one wins.
    costs: dict[Condition, float] = {
        Compared(subject, operator, float(x)): choice + 0.3 * _digits(x) for operator, x in tried
    }
    return _by_edges(values, costs, subject)


def of_moments(subject: str, clock: np.ndarray) -> Offer:
    """Cuts are at the start of a year, a month, a day, an hour or a second, where one is near."""
    ranked, cuts = np.sort(clock[~np.isnan(clock)]), set()
    for part in range(1, PARTS if len(ranked) else 0):
        low, high = (ranked[round((part + s) / PARTS * (len(ranked) - 1))] for s in (-0.5, 0.5))
        moment = np.datetime64(int(high), "s")
        starts = [moment.astype(f"M8[{unit}]").astype("M8[s]").astype(int) for unit in "YMDh"]
        cuts.add(float(next((start for start in starts if start > low), int(high))))
    cost = math.log(2 * DISTINCT_CUTS)
    tried = [Dated(subject, side, cut) for cut in sorted(cuts) for side in (">=", "<")]
    return _by_edges(clock, dict.fromkeys(tried, cost), subject)


def _log_choose(total: int, size: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(size + 1) - math.lgamma(total - size + 1)


def _set_sizes(total: int) -> list[int]:
    return sorted({round(size) for size in np.geomspace(2, max(total // 2, 2), 16) if total > 3})


def of_labels(
    subject: str, values: np.ndarray, target: np.ndarray, names: dict[Any, str] | None = None
) -> Offer:
    """Each category, and those with the highest or lowest ``target``; and all but those."""
    codes, labels = pd.factorize(values, use_na_sentinel=False)
    counts, sums = np.bincount(codes), np.bincount(codes, target - target.mean())
    common = np.flatnonzero((counts >= FEWEST_ROWS) & pd.notna(labels))
    # A small category's mean is drawn towards that of all rows.
    order = common[np.argsort(-(sums / (counts + 20))[common], kind="stable")]
    least = len(values) / PARTS / 4
    sets = [order[[k]] for k in range(len(order)) if counts[order[k]] >= least]
    sets += [end[:size] for size in _set_sizes(len(order)) for end in (order, order[::-1])]
    costs: dict[Condition, float] = {}
    for negated in (False, True):
        for chosen in sets:
            members = labels[chosen[np.argsort(-counts[chosen], kind="stable")]].tolist()
            members = sorted(members) if names else members
            words = tuple(names[member] for member in members) if names else ()
            cost = _log_choose(len(order), len(chosen)) + 0.5 * negated
            costs[Among(subject, tuple(members), negated, words)] = cost
    return _partition(codes, np.asarray(labels), costs)


def _all_words(texts: np.ndarray) -> tuple[Any, np.ndarray]:
    found = [dict.fromkeys(_WORD.findall(text.lower())) for text in texts]
    codes, words = pd.factorize(np.array([word for own in found for word in own], object))
    rows = np.repeat(np.arange(len(texts)), [len(own) for own in found])
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, (codes, rows)), (len(words) + 1, len(texts))), words


def words_in(texts: np.ndarray, words: np.ndarray) -> Any:
    """``[word, row]``, which is 1 where a text has the word."""
    matrix, found = _all_words(texts)
    return matrix[pd.Index(found).get_indexer(words)]  # the last row is empty


def word_counts(texts: np.ndarray) -> tuple[Any, np.ndarray]:
    """The same for the texts' own common words, and those, the commonest first."""
    matrix, words = _all_words(texts)
    counts = matrix.sum(1)
    order = np.argsort(-counts, kind="stable")[: min((counts >= FEWEST_ROWS).sum(), MOST_WORDS)]
    return matrix[order], words[order]


def of_words(subject: str, texts: np.ndarray, target: np.ndarray) -> Offer:
    """Each word, and any of the few whose rows have the highest or the lowest ``target``."""
    has, words = word_counts(texts)
    if not len(words):
        return _partition(np.zeros(len(texts), int), texts[:1], {})
    order = np.argsort(-(has @ (target - target.mean())) / np.sqrt(has.sum(1)), kind="stable")
    sets = [[k] for k in range(len(words))]
    sets += [end[:n].tolist() for n in WORD_SETS if n < len(words) for end in (order, order[::-1])]
    joined = [sparse.csr_array((has[own].sum(0) > 0)[None]) for own in sets[len(words) :]]
    atoms = sparse.vstack([has, *joined, sparse.csr_array(np.ones((1, len(texts))))], "csr")
    own, everyone = sparse.eye_array(len(sets)), sparse.csr_array(np.ones((len(sets), 1)))
    combine = sparse.block_array([[own, None], [-own, everyone]], format="csr")
    conditions: list[Condition] = [
        Contains(subject, tuple(words[own]), negated) for negated in (False, True) for own in sets
    ]
    costs = [_log_choose(len(words), len(own)) for own in sets] * 2
    return Offer(conditions, costs, atoms.astype(np.float32), combine.astype(np.float32))
