"""A method's risk: the mean over its seeds, with a margin for the seeds and for the examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from riskrun import risks
from riskrun.assessment.analysis.compare import verdicts
from riskrun.assessment.analysis.resampling import resample, within_range
from riskrun.assessment.loss_table import Column
from riskrun.bounds.bootstrap import Bootstrap, widening
from riskrun.bounds.gaps import margins_of
from riskrun.risks import Risk

#: Each method's runs, by their seeds.
Methods = Mapping[str, Mapping[Any, Column]]
Pairs = list[tuple[int, int]]


@dataclass
class MethodRisks:
    """``values`` has ``method``, ``seeds``, ``risk``, ``value``, ``lower`` and ``upper``."""

    values: pd.DataFrame
    comparisons: pd.DataFrame


def _over_seeds(values: np.ndarray, delta: float) -> np.ndarray:
    """Student's margin for the mean of ``values[seed, risk]``. One seed shows no spread."""
    from scipy.special import stdtrit

    if len(values) == 1:
        return np.full(values.shape[1], np.inf)
    return -stdtrit(len(values) - 1, delta / 2) * values.std(0, ddof=1) / np.sqrt(len(values))


def _resample_runs(
    columns: list[Column], chosen: Sequence[Risk], resamples: int, seed: int
) -> Bootstrap:
    """One bootstrap of all runs. Those that share their examples share their resamples."""
    values = np.array([[*map(float, risks.evaluate(chosen, c.sample()).values())] for c in columns])
    draws, thin = np.tile(values, (resamples, 1, 1)), np.ones(values.shape, bool)
    whole = Bootstrap(values, draws, thin, np.full(values.shape, np.inf))
    cohorts: dict[str, list[int]] = {}
    for m, column in enumerate(columns):
        if column.why_unearned() is None:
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


def _over_examples(
    runs: Bootstrap, mean: Bootstrap, identities: list[dict[int, str]], pairs: Pairs, delta: float
) -> np.ndarray:
    """The examples' part of the margin above each ``[a, b, risk]`` of the methods' differences."""
    from scipy.special import ndtri

    assert mean.units is not None
    z, usable = -ndtri(delta / max(1, len(pairs)) / 2), ~mean.thin
    margins = np.full((len(usable), *usable.shape), np.inf)
    for r in range(usable.shape[1]) if pairs else ():
        own = {
            m: _influences(runs, identities[m], r) for m in np.flatnonzero(usable[:, r]).tolist()
        }
        for a, b in pairs:
            if a in own and b in own:
                spread = (mean.draws[:, a, r] - mean.draws[:, b, r]).std()
                least = z * spread * widening(z, mean.units[[a, b], r].min())
                margins[[a, b], [b, a], r] = margins_of(own[a] - own[b], spread, z).clip(least)
    return np.where(mean.incomparable(delta), np.inf, margins)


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

    def over_seeds(values: np.ndarray, share: float) -> np.ndarray:
        return _over_seeds(values, share) if seeds_vary else np.zeros(len(chosen))

    spread = np.stack([over_seeds(runs.values[at], delta) for at in members])
    margins = np.hypot(mean.intervals(delta) - mean.values[..., None], spread[..., None])
    ends = within_range(mean.values[..., None] + [-1, 1] * margins, columns, chosen, bound)

    cohorts: dict[frozenset[str], list[int]] = {}
    identities = [{k: columns[k].examples.identity for k in at} for at in members]
    for m, own in enumerate(identities):
        cohorts.setdefault(frozenset(own.values()), []).append(m)
    pairs = [pair for cohort in cohorts.values() for pair in combinations(cohort, 2)]
    share = delta / max(1, len(pairs))
    uppers = np.full((len(members), *mean.values.shape), np.inf)
    by_examples = _over_examples(runs, mean, identities, pairs, delta)
    for a, b in pairs:
        first, second = runs.values[members[a]], runs.values[members[b]]
        if set(seeds[a]) == set(seeds[b]):  # a seed may favour both methods
            by_seeds = over_seeds(first - second[[*map(seeds[b].index, seeds[a])]], share)
        else:
            by_seeds = np.hypot(over_seeds(first, share), over_seeds(second, share))
        above, below = np.hypot(by_seeds, by_examples[[a, b], [b, a]])
        gap = mean.values[a] - mean.values[b]
        uppers[a, b], uppers[b, a] = above + gap, below - gap

    names = [risk.name for risk in chosen]
    rows = [
        (method, len(seeds[m]), name, mean.values[m, r], *ends[m, r])
        for m, method in enumerate(methods)
        for r, name in enumerate(names)
    ]
    return MethodRisks(
        pd.DataFrame(rows, columns=["method", "seeds", "risk", "value", "lower", "upper"]),
        verdicts(list(methods), names, [*cohorts.values()], mean.values, uppers, "method"),
    )
