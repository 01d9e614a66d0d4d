"""A beam search for the slices whose rows add most to the risk.

The search guarantees nothing, so it may try anything: its slices are tested on other rows. The
first half of this file proposes the conditions that are worth trying on each feature, and the
second combines them. All conditions are held as two sparse matrices, so one product scores every
way of extending the beam.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from riskrun.analysis.explain.slices import (
    CALENDAR_NAMES,
    UNSPACED,
    Comparison,
    Condition,
    DateComparison,
    HasWord,
    IsIn,
    IsMissing,
    RowColumns,
    Slice,
    SliceFeature,
)
from riskrun.analysis.keys import ExplainKeys
from riskrun.bounds.approximate import influences
from riskrun.data.tables.roles import edge_text, round_quantiles
from riskrun.risks import Risk, ValueAtRisk

#: Numbers are cut at this many quantiles, or at every value if there are at most twice as many.
QUANTILES = 50
#: Neighbouring cuts select nearly the same rows, so a column's cuts count as this many choices.
EFFECTIVE_CUTS = 12
#: No condition uses a value, a category or a word that occurs in fewer rows than this.
MIN_VALUE_ROWS = 5
MAX_WORDS = 2000
#: How many words a condition may join by "or".
WORD_SET_SIZES = (2, 3, 5)

BEAM_WIDTH = 20
#: A further condition must raise a slice's likelihood ratio by this factor, besides its penalty.
GAIN_PER_CONDITION = 1.04
#: A slice that falls a little short of its penalties is still proposed, as other rows test it.
MIN_SCORE = -2.0
MIN_SLICE_ROWS = 10
#: A slice after the first has at most this share of the rows, or it would restate earlier ones.
MAX_LATER_SHARE = 0.5
#: This share of the values is clipped at each end, so that a few outliers cannot make a slice.
WINSORISED_SHARE = 0.005

_WORD = re.compile(f"[{UNSPACED}]|[^\\W{UNSPACED}]+")


def find_slices(
    features: list[SliceFeature],
    rows: RowColumns,
    losses: list[np.ndarray],
    risk: Risk,
    keys: ExplainKeys,
) -> list[Slice]:
    """At most ``keys.slices`` slices, given the ``losses`` of one model or two on the search rows.

    For one model, they are where its risk is high. For two, they are where either model is worse
    than the other, and more so than elsewhere.
    """
    if len(losses) == 1:
        signal = winsorised(risk_contributions(risk, losses[0]))
        return list(SliceSearch(features, rows, signal, keys).slices(signal))
    first, second = np.split(risk_contributions(risk, np.concatenate(losses)), 2)  # on one scale
    differences = winsorised(first - second)
    search = SliceSearch(features, rows, differences, keys)
    slices = [
        replace(found, worse=worse)
        for worse, signal in enumerate([differences, -differences])
        for found in search.slices(signal, is_difference=True)
    ]
    return sorted(slices, key=lambda found: -found.score)[: keys.slices]


def risk_contributions(risk: Risk, losses: np.ndarray) -> np.ndarray:
    """Each row's influence on the risk, up to a constant: for CVaR, its loss beyond the quantile.

    If all the influences are equal, as for a risk without a gradient, the losses are returned.
    """
    losses = losses.astype(np.float64)
    if isinstance(risk, ValueAtRisk):
        contributions = 1.0 * (losses > float(risk(losses)))
    else:
        contributions = influences(risk, losses) * len(losses)
    return contributions if np.ptp(contributions) > 1e-9 * np.ptp(losses) else losses


def winsorised(values: np.ndarray) -> np.ndarray:
    """The values with their extremes clipped, unless that would make them all equal."""
    clipped = values.clip(*np.quantile(values, [WINSORISED_SHARE, 1 - WINSORISED_SHARE]))
    return clipped if np.ptp(clipped) else values


@dataclass
class ConditionSet:
    """The conditions to try on one feature, and the rows that meet each.

    A bin is a set of rows, such as a category or the numbers between two cuts. The sparse product
    ``bin_weights[condition, bin] @ bins[bin, row]`` is 1 where a row meets a condition.

    A condition's penalty is the logarithm of how many similar ones there are to choose from. It
    corrects for trying them all.
    """

    conditions: list[Condition]
    penalties: list[float]
    bins: Any
    bin_weights: Any

    @classmethod
    def of(cls, feature: SliceFeature, values: np.ndarray, signal: np.ndarray) -> "ConditionSet":
        """``values`` and ``signal`` have one entry for each search row."""
        subject, kind = feature.subject, feature.kind
        if kind == "date":
            return _date_conditions(subject, values)
        if kind == "words":
            return _word_conditions(subject, values, signal)
        if kind in ("category", "month", "weekday"):
            return _category_conditions(subject, values, signal, CALENDAR_NAMES.get(kind))
        return _number_conditions(subject, values)


def _number_conditions(subject: str, values: np.ndarray) -> ConditionSet:
    """Equality with each common value, and cuts at every value or at round quantiles."""
    ranked = np.sort(values[~np.isnan(values)])
    distinct, counts = np.unique(ranked, return_counts=True)
    common = distinct[counts >= max(len(values) / QUANTILES, MIN_VALUE_ROWS)]
    tests = [("==", value) for value in common]
    if len(distinct) <= 2 * QUANTILES and not (distinct * 100 % 1).any():
        tests += [(">=", value) for value in distinct[1:]]
        tests += [("<=", value) for value in distinct[:-1]]
    else:
        cuts = round_quantiles(ranked, QUANTILES, 0.4)
        tests += [(operator, cut) for cut in cuts for operator in (">=", "<")]
        tests += [(operator, value) for value in common for operator in (">", "<=")]
    penalty = math.log(2 * min(max(len(distinct) - 1, 1), EFFECTIVE_CUTS))
    # Of two cuts that do about as well, the rounder one wins.
    penalties: dict[Condition, float] = {
        Comparison(subject, operator, float(number)): penalty + 0.3 * _significant_digits(number)
        for operator, number in tests
    }
    return _binned_by_cuts(subject, values, penalties)


def _significant_digits(number: float) -> int:
    return len(edge_text(abs(number)).partition("e")[0].replace(".", "").strip("0"))


def _date_conditions(subject: str, seconds: np.ndarray) -> ConditionSet:
    """A cut near each quantile: at the start of a year, month, day or hour if one is near."""
    ranked, cuts = np.sort(seconds[~np.isnan(seconds)]), set()
    for k in range(1, QUANTILES if len(ranked) else 0):
        low, high = (ranked[round((k + s) / QUANTILES * (len(ranked) - 1))] for s in (-0.5, 0.5))
        latest = np.datetime64(int(high), "s")
        starts = [latest.astype(f"M8[{unit}]").astype("M8[s]").astype(int) for unit in "YMDh"]
        cuts.add(float(next((start for start in starts if start > low), int(high))))
    tests = [DateComparison(subject, side, cut) for cut in sorted(cuts) for side in (">=", "<")]
    return _binned_by_cuts(subject, seconds, dict.fromkeys(tests, math.log(2 * EFFECTIVE_CUTS)))


def _category_conditions(
    subject: str, values: np.ndarray, signal: np.ndarray, names: dict[Any, str] | None
) -> ConditionSet:
    """Each category, sets of those with the highest or lowest ``signal``, and their negations."""
    codes, labels = pd.factorize(values, use_na_sentinel=False)
    counts, sums = np.bincount(codes), np.bincount(codes, signal - signal.mean())
    common = np.flatnonzero((counts >= MIN_VALUE_ROWS) & pd.notna(labels))
    # A small category's mean is shrunk towards the mean of all the rows.
    order = common[np.argsort(-(sums / (counts + 20))[common], kind="stable")]
    min_rows = len(values) / QUANTILES / 4
    sets = [order[[k]] for k in range(len(order)) if counts[order[k]] >= min_rows]
    if len(order) > 3:
        sizes = sorted({round(size) for size in np.geomspace(2, len(order) // 2, 16)})
        sets += [ranking[:size] for size in sizes for ranking in (order, order[::-1])]
    penalties: dict[Condition, float] = {}
    for negated in (False, True):
        for chosen in sets:
            members = labels[chosen[np.argsort(-counts[chosen], kind="stable")]].tolist()
            members = sorted(members) if names else members
            words = tuple(names[member] for member in members) if names else ()
            penalty = _log_choose(len(order), len(chosen)) + 0.5 * negated
            penalties[IsIn(subject, tuple(members), negated, words)] = penalty
    return _binned(codes, np.asarray(labels), penalties)


def _word_conditions(subject: str, texts: np.ndarray, signal: np.ndarray) -> ConditionSet:
    """Each word, any of the few with the highest or lowest ``signal``, and their negations."""
    has_word, words = common_words(texts)
    if not len(words):
        return _binned(np.zeros(len(texts), int), texts[:1], {})
    z_scores = (has_word @ (signal - signal.mean())) / np.sqrt(has_word.sum(1))
    order = np.argsort(-z_scores, kind="stable")
    sizes = [size for size in WORD_SET_SIZES if size < len(words)]
    unions = [ranking[:size].tolist() for size in sizes for ranking in (order, order[::-1])]
    sets = [[k] for k in range(len(words))] + unions
    # Each set of words is a bin. A last bin has every row, so a negation is that bin minus the
    # set's.
    union_bins = [sparse.csr_array((has_word[union].sum(0) > 0)[None]) for union in unions]
    bins = sparse.vstack([has_word, *union_bins, sparse.csr_array(np.ones((1, len(texts))))], "csr")
    identity, ones = sparse.eye_array(len(sets)), sparse.csr_array(np.ones((len(sets), 1)))
    weights = sparse.block_array([[identity, None], [-identity, ones]], format="csr")
    conditions: list[Condition] = [
        HasWord(subject, tuple(words[chosen]), negated)
        for negated in (False, True)
        for chosen in sets
    ]
    penalties = [_log_choose(len(words), len(chosen)) for chosen in sets] * 2
    return ConditionSet(conditions, penalties, bins.astype(np.float32), weights.astype(np.float32))


def _log_choose(total: int, size: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(size + 1) - math.lgamma(total - size + 1)


def _binned_by_cuts(
    subject: str, values: np.ndarray, penalties: dict[Condition, float]
) -> ConditionSet:
    """Comparisons, with a bin at each cut, one between two cuts, and one for missing values."""
    cuts = np.array([c.number for c in penalties if isinstance(c, Comparison)], float)
    edges = np.unique(np.concatenate([[-np.inf], cuts, np.nextafter(cuts, np.inf)]))
    codes = np.where(np.isnan(values), len(edges), np.searchsorted(edges, values, "right") - 1)
    if np.isnan(values).any():
        penalties = {IsMissing(subject): 0.0, IsMissing(subject, negated=True): 0.0} | penalties
    return _binned(codes, np.append(edges, np.nan), penalties)


def _binned(
    codes: np.ndarray, bin_values: np.ndarray, penalties: dict[Condition, float]
) -> ConditionSet:
    """Each row is in the bin ``codes[row]``, and ``bin_values`` has one value from each bin."""
    ones, rows = np.ones(len(codes), np.float32), np.arange(len(codes))
    bins = sparse.csr_array((ones, (codes, rows)), (len(bin_values), len(codes)))
    weights = np.array([condition.matches(bin_values) for condition in penalties], np.float32)
    weights = sparse.csr_array(weights.reshape(-1, len(bin_values)))
    return ConditionSet(list(penalties), list(penalties.values()), bins, weights)


def common_words(texts: np.ndarray) -> tuple[Any, np.ndarray]:
    """A sparse 0/1 ``[word, row]`` of the texts' common words, and the words, commonest first."""
    matrix, words = _word_matrix(texts)
    counts = matrix.sum(1)
    order = np.argsort(-counts, kind="stable")[: min((counts >= MIN_VALUE_ROWS).sum(), MAX_WORDS)]
    return matrix[order], words[order]


def words_in(texts: np.ndarray, words: np.ndarray) -> Any:
    """A sparse ``[word, row]`` that is 1 where a text has one of the given ``words``."""
    matrix, present = _word_matrix(texts)
    return matrix[pd.Index(present).get_indexer(words)]


def _word_matrix(texts: np.ndarray) -> tuple[Any, np.ndarray]:
    """A sparse 0/1 ``[word, row]`` of all the texts' words, and those words.

    The matrix has an empty last row, which the index −1 of an unknown word selects.
    """
    by_text = [dict.fromkeys(_WORD.findall(text.lower())) for text in texts]
    codes, words = pd.factorize(np.array([word for text in by_text for word in text], object))
    rows = np.repeat(np.arange(len(texts)), [len(text) for text in by_text])
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, (codes, rows)), (len(words) + 1, len(texts))), words


#: A slice during the search: the sorted indices of its conditions.
Conjunction = tuple[int, ...]


class SliceSearch:
    """The conditions of all the ``features``, among which it finds slices with a high signal.

    The signal has a number for each of the ``rows``, such as its contribution to the risk.
    """

    def __init__(
        self, features: list[SliceFeature], rows: RowColumns, signal: np.ndarray, keys: ExplainKeys
    ) -> None:
        sets = {f: ConditionSet.of(f, rows.values(f), signal) for f in features}
        self.conditions = [(f, condition) for f in sets for condition in sets[f].conditions]
        self.penalties = np.array([penalty for s in sets.values() for penalty in s.penalties])
        self.penalties += math.log(len(features))
        self.bins = sparse.vstack([s.bins for s in sets.values()], "csr")
        self.bin_weights = sparse.block_diag([s.bin_weights for s in sets.values()], "csr")
        self.keys, self.min_rows = keys, max(keys.min_share * len(signal), MIN_SLICE_ROWS)
        # One feature's cuts in one direction form a family. Any other condition is a family by
        # itself.
        families = [
            (feature, condition.operator[0] if isinstance(condition, Comparison) else index)
            for index, (feature, condition) in enumerate(self.conditions)
        ]
        numbers: dict[object, int] = {}
        self.families = np.array([numbers.setdefault(f, len(numbers)) for f in families])

    def mask(self, conjunction: Conjunction) -> np.ndarray:
        """The rows that meet all these conditions."""
        if not conjunction:
            return np.ones(self.bins.shape[1], bool)
        return (self.bin_weights[list(conjunction)] @ self.bins).toarray().all(0)

    def slices(self, signal: np.ndarray, is_difference: bool = False) -> Iterator[Slice]:
        """The best slice, then the best among the rows outside it, and so on.

        If the signal is a difference of two models' losses, its mean in a slice must also be above
        0.
        """
        remaining = np.ones(len(signal), bool)
        for _ in range(self.keys.slices if self.conditions else 0):
            if remaining.sum() < 2 * self.min_rows or not np.ptp(signal[remaining]):
                return
            conjunction, score = _BeamSearch(self, signal, remaining, is_difference).best()
            if score < MIN_SCORE:
                return
            inside = self.mask(conjunction)
            is_too_large = not remaining.all() and inside.mean() > MAX_LATER_SHARE
            if not is_too_large and signal[inside].mean() > signal[~inside].mean():
                yield Slice([self.conditions[index] for index in conjunction], score)
            remaining &= ~inside


class _BeamSearch:
    """The search for one slice among the ``remaining`` rows."""

    def __init__(
        self, search: SliceSearch, signal: np.ndarray, remaining: np.ndarray, is_difference: bool
    ) -> None:
        self.search, self.remaining, self.is_difference = search, remaining, is_difference
        baseline = max(signal[remaining].mean(), 0 if is_difference else -math.inf)
        #: Each row's signal above the baseline, in standard deviations.
        self.excess = ((signal - baseline) / signal[remaining].std()).astype(np.float32)
        if remaining.all():
            self.max_rows = len(remaining) - search.min_rows
        else:
            self.max_rows = MAX_LATER_SHARE * remaining.sum()

    def best(self) -> tuple[Conjunction, float]:
        """The best slice of any length, and its score."""
        beam: list[Conjunction] = [()]
        best_by_length = []
        for _ in range(self.search.keys.conditions):
            if not (extensions := self._extend(beam)):
                break
            beam = list(extensions)
            best_by_length.append(self._refine(beam[0], extensions[beam[0]]))
        return max(best_by_length, key=lambda pair: pair[1], default=((), -math.inf))

    def _extend(self, parents: list[Conjunction]) -> dict[Conjunction, float]:
        """The best slices with one more condition, and their scores, from the highest down.

        No two have the same families of conditions, or near copies would fill the beam.
        """
        scores, families = self._scores(parents), self.search.families
        by_families: dict[Conjunction, tuple[Conjunction, float]] = {}
        for position in np.argsort(-scores, axis=None, kind="stable"):
            parent, index = divmod(int(position), scores.shape[1])
            if len(by_families) == BEAM_WIDTH or np.isinf(score := scores[parent, index]):
                break
            child = tuple(sorted([*parents[parent], index]))
            by_families.setdefault(tuple(sorted(families[list(child)])), (child, score))
        return dict(by_families.values())

    def _refine(self, conjunction: Conjunction, score: float) -> tuple[Conjunction, float]:
        """Swap one condition at a time, as a cut that was best alone may not be so with others."""
        while True:
            shortened = [conjunction[:k] + conjunction[k + 1 :] for k in range(len(conjunction))]
            swapped, new_score = next(iter(self._extend(shortened).items()), (conjunction, score))
            if new_score <= score + 1e-3:
                return conjunction, score
            conjunction, score = swapped, new_score

    def _scores(self, parents: list[Conjunction]) -> np.ndarray:
        """``[parent, condition]``: the penalised log-likelihood ratio of each extension.

        It is −inf for a slice of the wrong size, or without a higher signal than the baseline.
        """
        search = self.search
        inside = np.stack([search.mask(parent) & self.remaining for parent in parents], 1)
        by_row = np.hstack([inside, inside * self.excess[:, None]], dtype=np.float32)
        counts, sums = np.split((search.bin_weights @ (search.bins @ by_row)).T.astype(float), 2)
        is_valid = (counts >= search.min_rows) & (counts <= self.max_rows)
        is_valid &= (counts < inside.sum(0)[:, None]) & (sums > 0)
        ratios = np.full(counts.shape, -np.inf)
        ratios[is_valid] = self._log_likelihood_ratios(counts[is_valid], sums[is_valid])
        discounts = GAIN_PER_CONDITION ** np.array([[len(parent)] for parent in parents])
        parent_penalties = np.array([[search.penalties[list(p)].sum()] for p in parents])
        return ratios / discounts - parent_penalties - search.penalties

    def _log_likelihood_ratios(self, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """For each slice, the evidence that its mean differs. ``sums`` has its total ``excess``.

        Differences are modelled as normal. Losses vary more where they are high, like Poisson
        counts, and a z-score would prefer small, noisy slices that no other rows could confirm.
        """
        if self.is_difference:
            return sums**2 / counts / 2
        mean = -float(self.excess[self.remaining].min())  # measured from the lowest loss
        expected = counts * mean
        return mean * ((expected + sums) * np.log1p(sums / expected) - sums)
