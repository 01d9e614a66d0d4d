"""A method's risk: the mean over its seeds, with a margin for the seeds and for the examples."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from riskrun import risks
from riskrun.analysis.compare import verdicts
from riskrun.analysis.intervals import TOO_FEW
from riskrun.analysis.method_gaps import Gap, Judged, judge, over_seeds
from riskrun.analysis.resampling import resample, within_range
from riskrun.bounds.bootstrap import Bootstrap, widening
from riskrun.bounds.gaps import margins_of
from riskrun.evaluation.loss_table import ModelLosses
from riskrun.risks import Risk

#: Each method's runs, by their seeds.
Methods = Mapping[str, Mapping[Any, ModelLosses]]
ONE_SEED = "one seed shows no spread"


@dataclass
class MethodRisks:
    """``methods.csv`` and ``method_comparisons.csv``."""

    values: pd.DataFrame
    comparisons: pd.DataFrame


def _resample_runs(
    columns: list[ModelLosses], chosen: Sequence[Risk], resamples: int, seed: int
) -> Bootstrap:
    """One bootstrap of all runs. Those that share their examples share their resamples."""
    values = np.array([[*map(float, risks.evaluate(chosen, c.sample()).values())] for c in columns])
    draws, thin = np.tile(values, (resamples, 1, 1)), np.ones(values.shape, bool)
    whole = Bootstrap(values, draws, thin, np.full(values.shape, np.inf))
    cohorts: dict[str, list[int]] = {}
    for m, column in enumerate(columns):
        if column.why_uncertified() is None:
            cohorts.setdefault(column.examples.identity, []).append(m)
    places: dict[int, tuple[Bootstrap, int]] = {}
    for offset, at in enumerate(cohorts.values()):
        part = resample([columns[m] for m in at], chosen, resamples, seed + offset)
        draws[:, at], thin[at] = part.draws, part.thin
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
    """What each example adds to the mean of some runs, which may have several sets of examples."""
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
        np.stack([runs.units[at].min(0) for at in members]),
        {
            r: np.stack([extremes[..., at].mean(-1) for at in members], -1)
            for r, extremes in runs.extremes.items()
        },
    )


@dataclass
class _Resampled:
    """The ``runs``, and each method's ``mean`` of its ``members``, in its seeds' order."""

    runs: Bootstrap
    mean: Bootstrap
    members: list[np.ndarray]
    seeds: list[list[Any]]
    #: The examples of each method's runs.
    identities: list[dict[int, str]]
    incomparable: np.ndarray
    seeds_vary: bool

    def _by_seed(self, a: int, b: int, risk: int) -> list[np.ndarray]:
        first, second = (self.runs.values[self.members[m], risk] for m in (a, b))
        if set(self.seeds[a]) != set(self.seeds[b]):
            return [first, second]
        return [first - second[[*map(self.seeds[b].index, self.seeds[a])]]]  # one may favour both

    def _over_examples(
        self, a: int, b: int, risk: int, influences: dict[int, np.ndarray], share: float
    ) -> np.ndarray:
        from scipy.special import ndtri

        if self.incomparable[a, b, risk]:
            return np.full(2, np.inf)
        assert self.mean.units is not None
        z = -ndtri(share / 2)
        spread = (self.mean.draws[:, a, risk] - self.mean.draws[:, b, risk]).std()
        least = z * spread * widening(z, self.mean.units[[a, b], risk].min())
        return margins_of(influences[a] - influences[b], spread, z).clip(least)

    def judged(self, cohort: list[int], risk: int, share: float) -> dict[tuple[int, int], Judged]:
        """Each pair of these methods, the lower one first."""
        values = self.mean.values[:, risk]
        ranked = sorted(cohort, key=values.__getitem__)
        influences = {
            m: _influences(self.runs, self.identities[m], risk)
            for m in cohort
            if not self.mean.thin[m, risk]
        }
        gaps = {
            (a, b): Gap(
                values[a] - values[b],
                self._by_seed(a, b, risk) if self.seeds_vary else [],
                cache(partial(self._over_examples, a, b, risk, influences)),
            )
            for a, b in combinations(ranked, 2)
        }
        return judge(gaps, ranked[0], len(cohort), share)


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
            for (a, b), judged in found.judged(cohort, r, share).items():
                gap = values[a, r] - values[b, r]
                uppers[a, b, r], uppers[b, a, r] = judged.above + gap, judged.below - gap
                needed[name, methods[a], methods[b]] = judged.seeds_needed
    pairs = verdicts(methods, names, cohorts, values, uppers, "method")
    rows = zip(pairs["risk"], pairs["method_a"], pairs["method_b"], strict=True)
    return pairs.assign(seeds_needed=np.array([needed[row] for row in rows], float))


def _why_none(runs: Mapping[Any, ModelLosses], seeds_vary: bool) -> str:
    """Why a method has no interval, if it has none."""
    if reason := next(filter(None, (column.why_uncertified() for column in runs.values())), None):
        return reason
    return ONE_SEED if seeds_vary and len(runs) == 1 else TOO_FEW


def compare_methods(
    methods: Methods,
    chosen: Sequence[Risk],
    delta: float,
    resamples: int,
    seed: int = 0,
    seeds_vary: bool = True,
    bound: float | None = None,
) -> MethodRisks:
    """Approximate intervals, and verdicts that allow for all pairs of one risk.

    The two margins add in squares. Without ``seeds_vary``, the runs stand for themselves alone.
    """
    columns = [column for runs in methods.values() for column in runs.values()]
    seeds = [list(runs) for runs in methods.values()]
    members = np.split(np.arange(len(columns)), np.cumsum([*map(len, seeds)])[:-1])
    runs = _resample_runs(columns, chosen, resamples, seed)
    mean = _averaged(runs, members)

    margins = np.abs(mean.intervals(delta) - mean.values[..., None])
    if seeds_vary:
        spread = np.stack([over_seeds(runs.values[at], delta) for at in members])
        margins = np.hypot(margins, spread[..., None])
    ends = within_range(mean.values[..., None] + [-1, 1] * margins, columns, chosen, bound)

    names, rows = [risk.name for risk in chosen], []
    for m, (method, own) in enumerate(methods.items()):
        for r, name in enumerate(names):
            note = "" if np.isfinite(ends[m, r, 1]) else _why_none(own, seeds_vary)
            rows.append((method, len(own), name, mean.values[m, r], *ends[m, r], note))
    identities = [{k: columns[k].examples.identity for k in at} for at in members]
    found = _Resampled(runs, mean, members, seeds, identities, mean.incomparable(delta), seeds_vary)
    return MethodRisks(
        pd.DataFrame(rows, columns=["method", "seeds", "risk", "value", "lower", "upper", "note"]),
        _comparisons(found, list(methods), names, delta),
    )
