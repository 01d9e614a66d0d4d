"""The range that intervals are clipped to: what the user states, or else what is guessed.

No sample shows that a target cannot be negative. So a guess comes from other rows than the
calibration rows, and those then test the clipped intervals. A target outside the range counts as a
miss, and the promise holds even if the guess is wrong.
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
OVERRULE = "target_range=[null,null] overrules this"

Ends = tuple[float | None, float | None]


class TargetRange(NamedTuple):
    """The range that is ``tested``, the one that the rule has ``kept``, and a sentence on it."""

    tested: Ends = (None, None)
    kept: Ends = (None, None)
    note: str = ""


def find_range(constraint: RiskConstraint, data: RuleData) -> TargetRange:
    if not isinstance(constraint.rule, ConformalInterval):
        return TargetRange()
    stated, targets = constraint.keys.target_range, data.calibration.predictions.targets
    ends = _guess(constraint, data) if stated == "auto" else (stated[0], stated[1])
    if ends == (None, None):
        return TargetRange()
    words = " and ".join(
        f"at {side} {amount(end)}"
        for side, end in zip(("least", "most"), ends, strict=True)
        if end is not None
    )
    outside = targets[targets != np.clip(targets, *ends)]
    if stated != "auto":
        if len(outside):
            raise InputError(
                f"target_range says that the target is {words}, and {len(outside):,} calibration "
                f"row(s) are not, such as {amount(outside[0])}. Give a range that truly holds."
            )
        return TargetRange(ends, ends, f"Its ends are {words}.")
    if len(outside):
        note = (
            f"The target was guessed to be {words}, so {len(outside):,} calibration row(s) outside "
            f"counted as misses, and no interval is clipped; {OVERRULE}."
        )
        return TargetRange(ends, note=note)
    note = f"Its ends are {words}, as all the targets are. That guess was tested too; {OVERRULE}."
    return TargetRange(ends, ends, note)


def _guess(constraint: RiskConstraint, data: RuleData) -> Ends:
    """0 and 1, each if intervals would cross it and yet no target does."""
    assert data.tuning is not None
    rule, tuning = constraint.rule, data.tuning.predictions
    others = np.zeros(0) if data.other_targets is None else data.other_targets
    targets = np.append(tuning.targets, others)
    share = constraint.limit if constraint.is_rate else 0.01
    if len(targets) * share < EXPECTED_OUTSIDE or targets.min() < 0:
        return None, None
    outputs = rule.with_quantiles(outputs_of(tuning))
    wide = constraint.amended(threshold=REACH).rule.columns(outputs, np.array([]))
    low = 0.0 if wide["lower"].min() < 0 else None
    return low, 1.0 if targets.max() <= 1 < wide["upper"].max() else None
