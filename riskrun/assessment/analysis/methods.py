"""A method's risk: the mean over its seeds, with a margin for the seeds and for the examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from riskrun import risks
from riskrun.assessment.analysis.compare import verdicts
from riskrun.assessment.analysis.resampling import resample, within_range
from riskrun.assessment.loss_table import Column
from riskrun.bounds.bootstrap import Bootstrap, widening
from riskrun.risks import Risk

#: Each method's runs, by their seeds.
Methods = Mapping[str, Mapping[Any, Column]]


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
    for offset, at in enumerate(cohorts.values()):
        part = resample([columns[m] for m in at], chosen, resamples, seed + offset)
        draws[:, at], thin[at] = part.draws, part.thin
        if part.units is not None and whole.units is not None:
            whole.units[at] = part.units
        for r, extremes in part.extremes.items():
            whole.extremes.setdefault(r, np.zeros((2, resamples, len(columns))))[..., at] = extremes
    return whole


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
    from scipy.special import ndtri

    columns = [column for runs in methods.values() for column in runs.values()]
    seeds = [list(runs) for runs in methods.values()]
    members = np.split(np.arange(len(columns)), np.cumsum([*map(len, seeds)])[:-1])
    runs = _resample_runs(columns, chosen, resamples, seed)
    mean = _averaged(runs, members)
    assert mean.units is not None

    def over_seeds(values: np.ndarray, share: float) -> np.ndarray:
        return _over_seeds(values, share) if seeds_vary else np.zeros(len(chosen))

    spread = np.stack([over_seeds(runs.values[at], delta) for at in members])
    margins = np.hypot(mean.intervals(delta) - mean.values[..., None], spread[..., None])
    ends = within_range(mean.values[..., None] + [-1, 1] * margins, columns, chosen, bound)

    cohorts: dict[frozenset[str], list[int]] = {}
    for m, at in enumerate(members):
        cohorts.setdefault(frozenset(columns[k].examples.identity for k in at), []).append(m)
    pairs = [pair for cohort in cohorts.values() for pair in combinations(cohort, 2)]
    share = delta / max(1, len(pairs))
    z, uppers = -ndtri(share / 2), np.full((len(members), *mean.values.shape), np.inf)
    for a, b in pairs:
        first, second = runs.values[members[a]], runs.values[members[b]]
        if set(seeds[a]) == set(seeds[b]):  # a seed may favour both methods
            by_seeds = over_seeds(first - second[[*map(seeds[b].index, seeds[a])]], share)
        else:
            by_seeds = np.hypot(over_seeds(first, share), over_seeds(second, share))
        by_examples = z * (mean.draws[:, a] - mean.draws[:, b]).std(0)
        by_examples *= widening(z, np.minimum(mean.units[a], mean.units[b]))
        margin = np.where(mean.thin[a] | mean.thin[b], np.inf, np.hypot(by_seeds, by_examples))
        gap = mean.values[a] - mean.values[b]
        uppers[a, b], uppers[b, a] = margin + gap, margin - gap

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
