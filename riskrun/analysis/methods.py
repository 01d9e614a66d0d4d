"""Comparing training methods, each of which was run with several seeds.

A method's risk is the mean over its seeds. Its margin of error has two parts, which add in
quadrature: the bootstrap's for the examples, and Student's t for the seeds. A ``share`` is one
interval's part of the failure probability delta.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd
import scipy

from riskrun import risks
from riskrun.analysis.comparisons import compare, verdicts
from riskrun.analysis.intervals import (
    TOO_FEW,
    confine,
    estimate,
    resample,
    risk_values,
    within_range,
)
from riskrun.analysis.keys import IntervalKeys
from riskrun.bounds.approximate import MAX_RESAMPLES, Bootstrap, resamples_needed
from riskrun.data.examples import ModelLosses
from riskrun.evaluation.labels import grouped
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


def _resample_methods(
    methods: list[list[ModelLosses]],
    values: np.ndarray,
    chosen: Sequence[Risk],
    keys: IntervalKeys,
    known_groups: Sequence[str],
) -> Bootstrap:
    """The bootstrap of ``values[method, risk]``, which are means over the ``methods``' runs.

    Runs that share their examples share their resamples.
    """
    resamples = max(keys.resamples, min(resamples_needed(keys.delta), MAX_RESAMPLES))
    draws, unseen = np.tile(values, (resamples, 1, 1)), np.zeros(values.shape)
    thin, units = np.zeros(values.shape, bool), np.full(values.shape, np.inf)
    thin[[any(run.why_uncertified() for run in own) for own in methods]] = True
    extremes = defaultdict[int, np.ndarray](lambda: np.zeros((2, resamples, len(methods))))
    # For each method and each set of examples, the functions that give its runs' influences.
    sources = [defaultdict[int, list[Any]](list) for _ in methods]
    runs = [(m, run) for m, own in enumerate(methods) for run in own if not run.why_uncertified()]
    for offset, cohort in enumerate(grouped((x.examples.identity for _, x in runs), runs).values()):
        part = resample(
            [run for _, run in cohort], chosen, resamples, keys.seed + offset, known_groups
        )
        for k, (m, _) in enumerate(cohort):
            draws[:, m] += (part.draws[:, k] - part.values[k]) / len(methods[m])
            unseen[m] += part.unseen[k] / len(methods[m])
            thin[m] |= part.thin[k]
            units[m] = units[m] if part.units is None else np.minimum(units[m], part.units[k])
            for r, own in part.extremes.items():
                extremes[r][..., m] += own[..., k] / len(methods[m])
            sources[m][offset].append(partial(part.influence, k))

    @lru_cache(len(methods))  # all pairs are compared in one risk before the next
    def influence(method: int, risk: int) -> np.ndarray:
        totals = [sum(of_run(risk) for of_run in own) for own in sources[method].values()]
        return np.concatenate(totals) / len(methods[method])

    return Bootstrap(values, draws, influence, thin, unseen, units, extremes)


def _comparisons(
    mean: Bootstrap,
    by_seed: dict[str, dict[Any, np.ndarray]],
    cohorts: list[list[int]],
    names: list[str],
    delta: float,
) -> pd.DataFrame:
    """``by_seed`` has each method's values of the risks ``names``, seed by seed."""
    methods, values, incomparable = list(by_seed), mean.values, mean.incomparable(delta)

    def over_examples(a: int, b: int, r: int, share: float) -> np.ndarray:
        return np.full(2, np.inf) if incomparable[a, b, r] else mean.pair_margins(a, b, r, share)

    def gap(a: int, b: int, r: int) -> _Gap:
        first, second = (by_seed[methods[m]] for m in (a, b))
        seeds = [np.array([x[r] for x in own.values()]) for own in (first, second)]
        if first.keys() == second.keys():
            seeds = [np.array([first[seed][r] - second[seed][r] for seed in first])]
        return _Gap(values[a, r] - values[b, r], seeds, cache(partial(over_examples, a, b, r)))

    share = delta / max(1, sum(math.comb(len(cohort), 2) for cohort in cohorts))
    uppers, needed = np.full((len(methods), *values.shape), np.inf), {}
    for cohort in (cohort for cohort in cohorts if len(cohort) > 1):
        for r, name in enumerate(names):
            ranked = sorted(cohort, key=values[:, r].__getitem__)
            gaps = {(a, b): gap(a, b, r) for a, b in combinations(ranked, 2)}
            for a, b, margins, seeds in _all_margins(gaps, len(cohort), share):
                uppers[[a, b], [b, a], r] = margins + np.array([1, -1]) * gaps[a, b].difference
                needed[name, methods[a], methods[b]] = seeds
    pairs = verdicts(methods, names, cohorts, values, uppers, "method")
    rows = zip(pairs["risk"], pairs["method_a"], pairs["method_b"], strict=True)
    return pairs.assign(seeds_needed=np.array([needed[row] for row in rows], float))


def method_cohorts(methods: Iterable[Iterable[ModelLosses]]) -> list[list[int]]:
    """The methods' positions, grouped by the examples of their runs."""
    examples = [str(sorted({run.examples.identity for run in runs})) for runs in methods]
    return list(grouped(examples, range(len(examples))).values())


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
    (table, bound, _), delta = confine(table, keys), keys.delta
    runs = [[table.columns[name] for name in own.values()] for own in methods.values()]
    values = [risk_values(own, chosen) for own in runs]
    means = np.stack([own.mean(0) for own in values])
    mean = _resample_methods(runs, means, chosen, keys, table.known_groups)

    over_seeds = np.stack([_seed_margin(own, delta) for own in values])[..., None]
    margins = np.hypot(mean.intervals(delta) - means[..., None], over_seeds)
    ends = within_range(means[..., None] + [-1, 1] * margins, [*chain(*runs)], chosen, bound)

    names, rows, by_seed = [risk.name for risk in chosen], [], {}
    for m, (method, seeds) in enumerate(methods.items()):
        by_seed[method] = dict(zip(seeds, values[m], strict=True))
        for r, name in enumerate(names):
            note = "" if np.isfinite(ends[m, r, 1]) else _why_no_interval(runs[m])
            rows.append((method, len(seeds), name, means[m, r], *ends[m, r], note))
    return MethodRisks(
        pd.DataFrame(rows, columns=["method", "seeds", "risk", "value", "lower", "upper", "note"]),
        _comparisons(mean, by_seed, method_cohorts(runs), names, delta),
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
