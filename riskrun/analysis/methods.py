"""Comparing training methods, each of which was run with several seeds.

A method's risk is the mean over its seeds. Its margin of error has two parts, which add in
quadrature: the bootstrap's for the examples, and Student's t for the seeds. A ``share`` is one
interval's part of the failure probability delta.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import scipy

from riskrun import risks
from riskrun.analysis.comparisons import compare, verdicts
from riskrun.analysis.intervals import TOO_FEW, confine, estimate, resample, within_range
from riskrun.analysis.keys import IntervalKeys
from riskrun.bounds.approximate import (
    MAX_RESAMPLES,
    Bootstrap,
    difference_margins,
    resamples_needed,
    widening,
)
from riskrun.data.examples import ModelLosses
from riskrun.evaluation.loss_table import LossTable
from riskrun.risks import Risk

#: For each method, the names of its models in a loss table, by their seeds.
Methods = Mapping[str, Mapping[Any, str]]
ONE_SEED = "one seed shows no spread"
#: The numbers of seeds that are tried, to find how many would tell two methods apart.
SEED_COUNTS = np.array([*range(2, 20), *range(20, 100, 5), *range(100, 1001, 50)])


def _student(seeds: np.ndarray | int, share: float) -> np.ndarray:
    """The margin of a mean over this many ``seeds``, in units of their standard deviation."""
    return -scipy.special.stdtrit(np.subtract(seeds, 1), share / 2) / np.sqrt(seeds)


@lru_cache(maxsize=16)
def _student_by_count(share: float) -> np.ndarray:
    return _student(SEED_COUNTS, share)


def _seed_margin(values: np.ndarray, share: float) -> np.ndarray:
    """Student's margin for the mean of ``values[seed, …]``. It is infinite for one seed."""
    if len(values) == 1:
        return np.full(values.shape[1:], np.inf)
    return _student(len(values), share) * values.std(0, ddof=1)


@dataclass
class _Gap:
    """One method's risk minus that of a method with a higher one.

    ``by_seed`` has the differences seed by seed if the methods have the same seeds, and else each
    method's values. ``over_examples(share)`` gives the examples' part of the two margins.
    """

    difference: float
    by_seed: Sequence[np.ndarray]
    over_examples: Callable[[float], np.ndarray]

    def margins(self, share: float) -> np.ndarray:
        """The margins above and below the difference."""
        seeds = np.linalg.norm([_seed_margin(values, share) for values in self.by_seed])
        return np.hypot(seeds, self.over_examples(share))

    def seeds_needed(self, share: float) -> float:
        """How many seeds of each method would show the gap, if its size and variance held.

        It is NaN if the variance is unknown, and infinite if no number would do.
        """
        above = self.over_examples(share)[0]
        if min(map(len, self.by_seed), default=0) < 2 or np.isinf(above):
            return np.nan
        deviation = np.linalg.norm([values.std(ddof=1) for values in self.by_seed])
        margins = np.hypot(deviation * _student_by_count(share), above)
        is_enough = (self.difference + margins < 0) & (min(map(len, self.by_seed)) <= SEED_COUNTS)
        return float(SEED_COUNTS[is_enough][0]) if is_enough.any() else np.inf


def _all_margins(
    gaps: Mapping[tuple[int, int], _Gap], methods: int, share: float
) -> Iterator[tuple[int, int, np.ndarray, float]]:
    """Each pair among this many ``methods``, its margins, and the seeds that would show its gap.

    The first pair has the leader, which is the lowest. To beat every other method, a leader that
    is not the best has to beat the best. That is one test, not one for each rival, so it may use
    the shares of delta of all pairs that include either of those two methods.
    """
    (leader, _), pooled = next(iter(gaps)), share * (2 * methods - 3)
    own = [gap for (lower, _), gap in gaps.items() if lower == leader]
    leads_all = all(gap.difference + gap.margins(pooled)[0] < 0 for gap in own)
    to_lead = np.max([gap.seeds_needed(pooled) for gap in own])
    for (a, b), gap in gaps.items():
        margins = gap.margins(pooled if leads_all and a == leader else share)
        needed = np.nan if gap.difference + margins[0] < 0 else gap.seeds_needed(share)
        yield a, b, margins, to_lead if a == leader and to_lead < needed else needed


@dataclass
class MethodRisks:
    """``methods.csv`` and ``method_comparisons.csv``, and whether all intervals are certified."""

    values: pd.DataFrame
    comparisons: pd.DataFrame
    certified: bool = False


def _resample_runs(
    columns: list[ModelLosses], chosen: Sequence[Risk], resamples: int, seed: int
) -> Bootstrap:
    """One bootstrap of all runs. Those that share their examples share their resamples."""
    values = np.array([[*map(float, risks.evaluate(chosen, c.sample()).values())] for c in columns])
    draws, thin = np.tile(values, (resamples, 1, 1)), np.ones(values.shape, bool)
    unseen = np.zeros(values.shape)
    whole = Bootstrap(values, draws, thin, unseen, np.full(values.shape, np.inf))
    cohorts: dict[str, list[int]] = {}
    for m, column in enumerate(columns):
        if column.why_uncertified() is None:
            cohorts.setdefault(column.examples.identity, []).append(m)
    places: dict[int, tuple[Bootstrap, int]] = {}
    for offset, at in enumerate(cohorts.values()):
        part = resample([columns[m] for m in at], chosen, resamples, seed + offset)
        draws[:, at], thin[at], unseen[at] = part.draws, part.thin, part.unseen
        places |= {m: (part, k) for k, m in enumerate(at)}
        if part.units is not None and whole.units is not None:
            whole.units[at] = part.units
        for r, extremes in part.extremes.items():
            whole.extremes.setdefault(r, np.zeros((2, resamples, len(columns))))[..., at] = extremes

    def influence(run: int, risk: int) -> np.ndarray:
        part, position = places[run]
        assert part.influence is not None
        return part.influence(position, risk)

    return replace(whole, influence=influence)


def _influences(runs: Bootstrap, identities: dict[int, str], risk: int) -> np.ndarray:
    """Each example's influence on the mean of some runs, whose examples have these identities."""
    assert runs.influence is not None
    totals: dict[str, Any] = dict.fromkeys(sorted(identities.values()), 0)
    for run, identity in identities.items():
        totals[identity] = totals[identity] + runs.influence(run, risk)
    return np.concatenate(list(totals.values())) / len(identities)


def _averaged(runs: Bootstrap, members: list[np.ndarray]) -> Bootstrap:
    assert runs.units is not None
    return Bootstrap(
        np.stack([runs.values[at].mean(0) for at in members]),
        np.stack([runs.draws[:, at].mean(1) for at in members], 1),
        np.stack([runs.thin[at].any(0) for at in members]),
        np.stack([runs.unseen[at].mean(0) for at in members]),
        np.stack([runs.units[at].min(0) for at in members]),
        {
            r: np.stack([extremes[..., at].mean(-1) for at in members], -1)
            for r, extremes in runs.extremes.items()
        },
    )


@dataclass
class _Resampled:
    """The bootstrap of all ``runs``, and of each method's ``mean``.

    For each method, ``members`` has the positions of its runs, and ``seeds`` has their seeds.
    """

    runs: Bootstrap
    mean: Bootstrap
    members: list[np.ndarray]
    seeds: list[list[Any]]
    #: The examples of each method's runs.
    identities: list[dict[int, str]]
    incomparable: np.ndarray

    def _by_seed(self, a: int, b: int, risk: int) -> list[np.ndarray]:
        first, second = (self.runs.values[self.members[m], risk] for m in (a, b))
        if set(self.seeds[a]) != set(self.seeds[b]):
            return [first, second]
        return [first - second[[*map(self.seeds[b].index, self.seeds[a])]]]  # paired by seed

    def _over_examples(
        self, a: int, b: int, risk: int, influences: dict[int, np.ndarray], share: float
    ) -> np.ndarray:
        if self.incomparable[a, b, risk]:
            return np.full(2, np.inf)
        assert self.mean.units is not None
        z = -scipy.special.ndtri(share / 2)
        spread = (self.mean.draws[:, a, risk] - self.mean.draws[:, b, risk]).std()
        least = z * spread * widening(z, self.mean.units[[a, b], risk].min())
        unseen = [*self.mean.unseen[[a, b], risk]]
        return difference_margins(influences[a] - influences[b], spread, z, unseen).clip(least)

    def gaps(self, cohort: list[int], risk: int) -> dict[tuple[int, int], _Gap]:
        """The gap of each pair of these methods, from the lowest risks up."""
        values = self.mean.values[:, risk]
        ranked = sorted(cohort, key=values.__getitem__)
        influences = {
            m: _influences(self.runs, self.identities[m], risk)
            for m in cohort
            if not self.mean.thin[m, risk]
        }
        return {
            (a, b): _Gap(
                values[a] - values[b],
                self._by_seed(a, b, risk),
                cache(partial(self._over_examples, a, b, risk, influences)),
            )
            for a, b in combinations(ranked, 2)
        }


def _comparisons(
    found: _Resampled, methods: list[str], names: list[str], delta: float
) -> pd.DataFrame:
    by_examples: dict[frozenset[str], list[int]] = {}
    for m, own in enumerate(found.identities):
        by_examples.setdefault(frozenset(own.values()), []).append(m)
    cohorts, values = list(by_examples.values()), found.mean.values
    share = delta / max(1, sum(math.comb(len(cohort), 2) for cohort in cohorts))
    uppers, needed = np.full((len(methods), *values.shape), np.inf), {}
    for cohort in (cohort for cohort in cohorts if len(cohort) > 1):
        for r, name in enumerate(names):
            for a, b, margins, seeds in _all_margins(found.gaps(cohort, r), len(cohort), share):
                gap = values[a, r] - values[b, r]
                uppers[[a, b], [b, a], r] = margins[0] + gap, margins[1] - gap
                needed[name, methods[a], methods[b]] = seeds
    pairs = verdicts(methods, names, cohorts, values, uppers, "method")
    rows = zip(pairs["risk"], pairs["method_a"], pairs["method_b"], strict=True)
    return pairs.assign(seeds_needed=np.array([needed[row] for row in rows], float))


def _why_no_interval(runs: Sequence[ModelLosses]) -> str:
    if reason := next(filter(None, (run.why_uncertified() for run in runs)), None):
        return reason
    return ONE_SEED if len(runs) == 1 else TOO_FEW


def compare_methods(
    table: LossTable,
    methods: Methods,
    chosen: Sequence[Risk],
    keys: IntervalKeys | None = None,
) -> MethodRisks:
    """Approximate intervals for the ``methods``, and verdicts that allow for all their pairs."""
    keys = keys or IntervalKeys()
    (table, bound, _), delta, seed = confine(table, keys), keys.delta, keys.seed
    resamples = max(keys.resamples, min(resamples_needed(delta), MAX_RESAMPLES))
    columns = [table.columns[name] for runs in methods.values() for name in runs.values()]
    seeds = [list(runs) for runs in methods.values()]
    members = np.split(np.arange(len(columns)), np.cumsum([*map(len, seeds)])[:-1])
    runs = _resample_runs(columns, chosen, resamples, seed)
    mean = _averaged(runs, members)

    margins = np.abs(mean.intervals(delta) - mean.values[..., None])
    spread = np.stack([_seed_margin(runs.values[at], delta) for at in members])
    margins = np.hypot(margins, spread[..., None])
    ends = within_range(mean.values[..., None] + [-1, 1] * margins, columns, chosen, bound)

    names, rows = [risk.name for risk in chosen], []
    for m, method in enumerate(methods):
        own = [columns[k] for k in members[m]]
        for r, name in enumerate(names):
            note = "" if np.isfinite(ends[m, r, 1]) else _why_no_interval(own)
            rows.append((method, len(own), name, mean.values[m, r], *ends[m, r], note))
    identities = [{k: columns[k].examples.identity for k in at} for at in members]
    found = _Resampled(runs, mean, members, seeds, identities, mean.incomparable(delta))
    return MethodRisks(
        pd.DataFrame(rows, columns=["method", "seeds", "risk", "value", "lower", "upper", "note"]),
        _comparisons(found, list(methods), names, delta),
    )


def compare_settings(
    table: LossTable, methods: Methods, chosen: Sequence[Risk], keys: IntervalKeys | None = None
) -> MethodRisks:
    """The intervals and verdicts that ``assess`` gives, for a report's settings.

    If every setting has one seed, they are those of the runs, which allow for the examples only.
    """
    if any(len(runs) > 1 for runs in methods.values()):
        return compare_methods(table, methods, chosen, keys)
    columns = {name: table.columns[run] for name, runs in methods.items() for run in runs.values()}
    # A certified interval depends on the risks that share its delta, so use the same risks as
    # ``assess``.
    names = [risk.name for risk in chosen]
    defaults = [name for name in risks.DEFAULT_RISKS if table.bound and name not in names]
    intervals = estimate(
        replace(table, columns=columns), risks.resolve([*chosen, *defaults]), keys, compare=True
    )
    values = intervals.frame().drop(columns="method").rename(columns={"model": "method"})
    pairs = compare(intervals).drop(columns=["method", "examples_needed"])
    pairs = pairs.rename(columns={"model_a": "method_a", "model_b": "method_b"})
    values.insert(1, "seeds", 1)
    reasons = values["note"].str.split(": ", n=1).str[-1]
    values["note"] = reasons.where(np.isinf(values["upper"]), "")
    return MethodRisks(
        values[values["risk"].isin(names)].reset_index(drop=True),
        pairs[pairs["risk"].isin(names)].assign(seeds_needed=np.nan).reset_index(drop=True),
        certified=intervals.method != "bootstrap",
    )
