"""A release gate: whether a model is shown to be no worse than a baseline by more than a margin.

This is a non-inferiority test. Each risk, on all the examples and within each group, gets a
one-sided upper bound on the model's value minus the baseline's. The gate passes only if every bound
is within its margin. A model that is too much worse in any of them must pass that very test, so
each can use all of delta.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from riskrun.analysis.comparisons import split_by_group
from riskrun.analysis.intervals import TOO_FEW, Intervals, absent_groups, resample
from riskrun.analysis.keys import AssessKeys
from riskrun.analysis.resampling import resampled_units
from riskrun.bounds import risk_range
from riskrun.bounds.approximate import MIN_EXAMPLES
from riskrun.bounds.certifier import difference_above
from riskrun.bounds.means import rate_above
from riskrun.data.examples import ModelLosses
from riskrun.errors import InputError, listing, suggest
from riskrun.evaluation.loss_table import LossTable, same_groups
from riskrun.risks import Risk

#: The ``group`` of the tests on all the examples.
ALL = "all"
UNPAIRED = "the models were evaluated on different examples; give both the same ones with data="
NO_EXAMPLES = "the group has no example here"
NO_GROUPS = "these examples lack the column of the runs' groups; add it, or set group="
NO_BOUND = "there is no bound for this risk"


@dataclass
class Gate:
    """The tests of ``model`` against ``baseline``, at the level ``delta``."""

    model: str
    baseline: str
    delta: float
    #: How many models might have been sent to the gate after a look at these examples. The
    #: certified tests divide delta by it.
    candidates: int
    #: A row for each risk and group. ``reason`` says why ``upper`` is infinite, if it is.
    tests: pd.DataFrame

    @property
    def passed(self) -> bool:
        return bool(self.tests["passed"].all())

    def record(self) -> dict[str, Any]:
        """``verdict.json``, in which a number that is not known is null."""
        tests = self.tests.replace([np.inf, np.nan, ""], None).to_dict("records")
        return {"passed": self.passed} | vars(self) | {"tests": tests}


def check_pair(table: LossTable, keys: AssessKeys, chosen: list[Risk]) -> None:
    """Refuse a gate unless there are two models, of which ``keys.baseline`` names one."""
    names = list(table.columns)
    if keys.baseline not in names:
        raise InputError(
            f"baseline={keys.baseline} is neither a model's name, a file like the others, nor a "
            f"run beside runs or predictions. {suggest(str(keys.baseline), names)}"
        )
    if len(names) != 2:
        raise InputError(
            f"A gate compares one model with the baseline, and there are {len(names)} in all: "
            f"{listing(names, 5)}. Give just two."
        )
    if isinstance(keys.margin, list) and len(keys.margin) != len(chosen):
        raise InputError(
            f"margin has {len(keys.margin)} value(s), for the risks {listing(chosen)}. Give one "
            "number, or one for each of risks=."
        )


def run_gate(whole: Intervals, keys: AssessKeys, candidates: int = 1) -> Gate:
    """Test the risks of ``whole``, whose table has passed :func:`check_pair`."""
    candidates = max(candidates, keys.candidates or 1)
    table, baseline = whole.table, str(keys.baseline)
    (model,) = (name for name in table.columns if name != baseline)
    reason = next(iter(whole.reasons.values()), UNPAIRED if len(table.cohorts()) > 1 else "")
    parts: dict[str, dict[str, ModelLosses]] = {ALL: table.columns}
    groups = split_by_group(table.columns) if same_groups(table.columns.values()) else {}
    for name in sorted({*table.known_groups, *groups}):
        parts[f"group={name}" if name == ALL else str(name)] = groups.get(name, {})
    if not groups and any(c.examples.groups is not None for c in table.columns.values()):
        reason = reason or "the models have different groups; name the groups with group="

    rows, margins = [], np.broadcast_to(keys.margin or 0.0, len(whole.risks))
    for risk, method, margin in zip(whole.risks, whole.methods, margins, strict=True):
        _check_margin(risk, margin, whole.bound)
        for group in [ALL] if risk.needs_groups else parts:
            pair = [parts[group][name] for name in (model, baseline) if name in parts[group]]
            why_not = reason or ("" if pair else NO_EXAMPLES if groups else NO_GROUPS)
            upper = (
                math.inf if why_not else _upper(pair, risk, method, whole, keys.seed, candidates)
            )
            if math.isinf(upper):
                why_not = why_not or (TOO_FEW if method == "bootstrap" else NO_BOUND)
            rows.append(
                {"risk": risk.name, "group": group, "examples": len(pair[0].losses) if pair else 0}
                | {"difference": _difference(pair, risk), "upper": upper, "margin": margin}
                | {"passed": upper <= margin, "method": method, "reason": why_not}
            )
    return Gate(model, baseline, keys.delta, candidates, pd.DataFrame(rows))


def _check_margin(risk: Risk, margin: float, loss_bound: float | None) -> None:
    """Refuse a margin that every model would pass, such as 5 for five points of an error rate."""
    if loss_bound is not None and margin >= (widest := np.ptp(risk_range(risk, loss_bound))):
        advice = f" For {margin:g}%, set margin={margin / 100:g}." if widest == 1 else ""
        raise InputError(
            f"margin={margin:g} would pass any model: {risk} of this loss cannot differ by more "
            f"than {widest:g}.{advice}"
        )


def _difference(pair: list[ModelLosses], risk: Risk) -> float:
    weights = [column.examples.weights for column in pair]
    if len(pair) < 2 or any(own is not None and not own.any() for own in weights):
        return math.nan
    return float(risk(pair[0].sample())) - float(risk(pair[1].sample()))


def _upper(
    pair: list[ModelLosses], risk: Risk, method: Any, whole: Intervals, seed: int, candidates: int
) -> float:
    """An upper bound on the first model's risk minus the second's."""
    table, groups = whole.table, pair[0].examples.groups
    if method == "bootstrap":
        resampled = resample(pair, [risk], whole.resamples, seed, table.known_groups)
        margin = resampled.margins(min(2 * whole.delta, 0.5))  # they are two-sided
        return _difference(pair, risk) + margin[0, 1, 0] + _unseen(pair, risk, whole.delta)
    absent = len(absent_groups(pair[0], table.known_groups))
    delta, losses = whole.delta / candidates, np.stack([c.losses for c in pair])
    return difference_above(risk, losses, whole.bound, method, delta, table.binary, groups, absent)


def _unseen(pair: list[ModelLosses], risk: Risk, delta: float) -> float:
    """An allowance for models that seldom differ, since a bootstrap sees only the sample's cases.

    They may differ on a larger share of new examples, and there the first gets the largest loss.
    """
    new, old = (column.losses for column in pair)
    units = resampled_units(pair)
    differs = new != old if units is None else np.bincount(units, new != old) > 0
    if (count := differs.sum()) >= MIN_EXAMPLES:
        return 0.0
    share, raised = rate_above(count, len(differs), delta) - differs.mean(), new.copy()
    raised[new.argsort()[: math.ceil(share * len(new))]] = max(new.max(), old.max())
    groups = pair[0].examples.groups
    return max(float(risk(raised, groups=groups) - risk(new, groups=groups)), 0.0)
