"""The range that intervals are clipped to: what the user states, or else what is guessed.

No sample shows that a target cannot be negative. So a guess comes from other rows than the
calibration rows, and those then test the clipped intervals. A target outside the range counts as a
miss, and the promise holds even if the guess is wrong.

The rule must then keep a wrong guess. Without it, intervals would not only grow: one that lies
wholly below 0 is clipped to [0, 0], and only then covers a target of 0.
"""

from typing import NamedTuple

import numpy as np

from riskrun.analysis.control.constraint import RiskConstraint, RuleData, outputs_of
from riskrun.errors import InputError, amount
from riskrun.models.rules import ConformalInterval

#: A guess needs so many rows that this many would lie outside it, if their share were the limit.
EXPECTED_OUTSIDE = 5
#: An end is guessed only if some interval of the tuning rows would cross it at this threshold.
REACH = 2.0
#: The least or the greatest target is taken for an end of the scale if so many rows have it.
MIN_TIES = 20

Ends = tuple[float | None, float | None]


class TargetRange(NamedTuple):
    """The ``ends``, a sentence on them, and whether calibration rows lie outside a guess."""

    ends: Ends = (None, None)
    note: str = ""
    is_wrong: bool = False


def find_range(constraint: RiskConstraint, data: RuleData) -> TargetRange:
    if not isinstance(constraint.rule, ConformalInterval):
        return TargetRange()
    stated, targets = constraint.keys.target_range, data.calibration.predictions.targets
    ends = _guess(constraint, data) if stated == "auto" else (stated[0], stated[1])
    if ends == (None, None):
        return TargetRange()
    words, outside = _describe(ends), targets[targets != np.clip(targets, *ends)]
    if stated != "auto":
        if len(outside):
            raise InputError(
                f"target_range says that the target is {words}, and {len(outside):,} calibration "
                f"row(s) are not, such as {amount(outside[0])}. Give a range that truly holds."
            )
        return TargetRange(ends, f"Its ends are {words}.")
    if not len(outside):
        note = f"Its ends are {words}, as all the targets are. That guess was tested too"
    else:
        note = (
            f"Its ends are {words}, by a guess from other rows. That is wrong for "
            f"{len(outside):,} calibration row(s), which counted as misses"
        )
    return TargetRange(
        ends, f"{note}; target_range=[null,null] overrules this.", bool(len(outside))
    )


def _describe(ends: Ends) -> str:
    sides = zip(("least", "most"), ends, strict=True)
    return " and ".join(f"at {side} {amount(end, 9)}" for side, end in sides if end is not None)


def _guess(constraint: RiskConstraint, data: RuleData) -> Ends:
    """The ends of a scale, or else 0 and 1, each if intervals would cross it and no target does."""
    assert data.tuning is not None
    rule, tuning = constraint.rule, data.tuning.predictions
    others = np.zeros(0) if data.other_targets is None else data.other_targets
    targets = np.append(tuning.targets, others)
    share = constraint.limit if constraint.is_rate else 0.01
    if len(targets) * share < EXPECTED_OUTSIDE:
        return None, None

    def end_at(extreme: float, default: float) -> float:
        """Only a whole number counts. Any other may be a scale's end as float32 rounds it."""
        is_common = (targets == extreme).sum() >= MIN_TIES
        return extreme if is_common and extreme.is_integer() else default

    least, most = float(targets.min()), float(targets.max())
    low = end_at(least, 0.0 if least >= 0 else -np.inf)
    high = end_at(most, 1.0 if least >= 0 and most <= 1 else np.inf)
    outputs = rule.with_quantiles(outputs_of(tuning))
    wide = constraint.amended(threshold=REACH).rule.columns(outputs, np.array([]))
    return low if wide["lower"].min() < low else None, high if wide["upper"].max() > high else None
