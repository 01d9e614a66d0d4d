"""An interval for one model's risk on some rows, or for the difference of two models' risks."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from riskrun.analysis.intervals import estimate
from riskrun.analysis.resampling import units_of
from riskrun.bounds.bootstrap import widening
from riskrun.bounds.gaps import influences, margins_of
from riskrun.bounds.single import needs_no_bound
from riskrun.bounds.support import MIN_CARRIERS, MIN_CLUSTERS, carriers, carrying_clusters
from riskrun.evaluation.loss_table import LossTable, ModelLosses
from riskrun.keys.assessment import AssessSettings
from riskrun.risks import Risk

#: With more rows than this, their influences give what resampling them would, and much sooner.
RESAMPLED = 2000


class Estimate(NamedTuple):
    value: float
    lower: float = -np.inf
    upper: float = np.inf


def by_influence(
    risk: Risk, losses: list[np.ndarray], units: np.ndarray | None, delta: float
) -> Estimate:
    """Approximate, for the risk of one model's ``losses``, less that of any second's.

    ``units`` numbers the rows' clusters from 0.
    """
    from scipy.special import ndtri

    losses = [own.astype(np.float64) for own in losses]
    signed = list(zip((1, -1), losses, strict=False))
    value = sum(sign * float(risk(own)) for sign, own in signed)
    gaps = np.sum([sign * influences(risk, own) for sign, own in signed], 0)
    z, scale = -ndtri(delta / 2), 1.0
    is_thin = any(carriers(risk, np.sort(own)) < MIN_CARRIERS - 1e-6 for own in losses)
    if units is not None:
        count = min(carrying_clusters(risk, own, units, None) for own in losses)
        gaps, scale = np.bincount(units, gaps), float(widening(z, np.array(count)))
        is_thin |= count < MIN_CLUSTERS - 1e-6
    if is_thin or not (spread := float(np.sqrt(gaps @ gaps))) > 1e-12 * abs(value):
        return Estimate(value)
    above, below = margins_of(gaps, scale * spread, z)
    return Estimate(value, value - below, value + above)


@dataclass
class Bounder:
    """Intervals on parts of a ``table`` of one or two models, whose losses are within its bound."""

    table: LossTable
    seed: int

    @property
    def columns(self) -> list[ModelLosses]:
        return list(self.table.columns.values())

    @property
    def uncertified_reason(self) -> str | None:
        return next(iter(self.table.reasons().values()), None)

    def certifies(self, risk: Risk) -> bool:
        is_bounded = self.table.bound is not None or needs_no_bound(risk)
        return is_bounded and not self.columns[0].examples.dependent

    def take(self, rows: np.ndarray) -> dict[str, ModelLosses]:
        """Blocks of time stay those of all the rows, however few of them these rows are in."""
        columns = {name: column.take(rows) for name, column in self.table.columns.items()}
        if (units := units_of(self.columns[0].examples)) is not None:
            for column in columns.values():
                column.examples = replace(column.examples, clusters=units[rows], times=None)
        return columns

    def interval(self, risk: Risk, rows: np.ndarray, delta: float) -> Estimate:
        """Of the first model's risk less any second's. It fails with probability ``delta``."""
        if not len(rows):
            return Estimate(np.nan)
        columns = self.take(rows)
        if self.uncertified_reason or len(rows) < 2:
            first, *other = (float(risk(column.losses)) for column in columns.values())
            return Estimate(first - sum(other))
        if not self.certifies(risk) and risk.has_gradient and len(rows) > RESAMPLED:
            units = units_of(next(iter(columns.values())).examples)
            losses = [column.losses for column in columns.values()]
            found = by_influence(risk, losses, units, delta)
            is_floored = len(losses) == 1 and losses[0].min() >= 0 and np.isfinite(found.lower)
            return found._replace(lower=max(found.lower, 0.0)) if is_floored else found
        table = replace(self.table, columns=columns)
        if len(columns) == 2 and self.certifies(risk):
            # Each pair of candidates has slices of its own, so no model's bound serves two pairs.
            delta /= math.comb(max(table.candidates, 2), 2)
            table.candidates = 2
        result = estimate(
            table, [risk], AssessSettings(delta=delta, seed=self.seed), len(columns) > 1
        )
        values, uppers = result.values[:, 0], result.uppers[..., 0]
        if len(columns) == 1:
            return Estimate(values[0], *result.ends[0, 0])
        return Estimate(values[0] - values[1], -uppers[1, 0], uppers[0, 1])
