"""Whether a certified rule still keeps its limit, on new labelled rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from riskrun.analysis.change import UNSURE
from riskrun.analysis.control.cases import Cases
from riskrun.analysis.control.promise import RiskConstraint
from riskrun.analysis.control.trial import Group, Trial
from riskrun.analysis.intervals import estimate
from riskrun.evaluation.loss_table import LossTable, ModelLosses
from riskrun.keys.assessment import AssessSettings
from riskrun.models.rules import Rule

KEPT, BROKEN = "kept", "broken"


def _column(trial: Trial, group: Group, threshold: float | np.ndarray) -> ModelLosses:
    """The rule's losses in a group. A threshold for each class goes by the row's own class."""
    if np.ndim(threshold):
        threshold = np.asarray(threshold)[trial.cases.targets[group.counted]]
    losses, rows = trial.sample(group, threshold)
    examples = replace(trial.cases.examples.take(rows), groups=None, weights=None)
    return ModelLosses(losses, examples)


def _ends(
    column: ModelLosses, promise: RiskConstraint, settings: AssessSettings, tables: int
) -> list[float]:
    if not len(column.losses) or column.uncertified_reason:
        return [-np.inf, np.inf]
    bound = promise.loss_bound if np.isfinite(promise.loss_bound) else None
    table = LossTable({"": column}, bound, binary=promise.is_binary)
    return estimate(table, [promise.risk], settings, tables=tables).ends[0, 0].tolist()


def _verdict(lower: float, upper: float, limit: float) -> str:
    return BROKEN if lower > limit else KEPT if upper <= limit else UNSURE


def watch(
    promise: RiskConstraint,
    rule: Rule,
    cases: Cases,
    settings: AssessSettings,
    uncertified_reason: str | None,
) -> pd.DataFrame:
    """A row for each group of the promise, even one that these rows lack.

    The intervals are two-sided, and all hold at once.
    """
    cases = replace(cases, outputs=rule.completed(cases.outputs))
    trial, rows = Trial(promise, cases, rule.groups), []
    prices = trial.prices(rule.threshold)
    own = AssessSettings(delta=settings.delta, seed=settings.seed, resamples=settings.resamples)
    for group in trial.groups:
        column = replace(
            _column(trial, group, rule.threshold), uncertified_reason=uncertified_reason
        )
        lower, upper = _ends(column, promise, own, len(trial.groups))
        rows.append(
            {
                "group": group.name,
                "examples": len(group.rows),
                "value": float(promise.risk(column.losses)) if len(column.losses) else np.nan,
                "lower": lower,
                "upper": upper,
                "limit": promise.limit,
                rule.price_name: float(prices[group.rows].mean()) if len(group.rows) else np.nan,
                "verdict": _verdict(lower, upper, promise.limit),
            }
        )
    return pd.DataFrame(rows)
