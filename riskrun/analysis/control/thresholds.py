"""Whether the groups of ``each=`` share one threshold, or each has its own.

A shared threshold must suit the hardest group, but its tests cost no delta. Own thresholds divide
delta among the groups. The choice is made by a rehearsal of both on the tuning rows. It sees no
loss of a calibration row, so the certificate holds whichever is chosen.
"""

from typing import NamedTuple

import numpy as np

from riskrun.analysis.control.constraint import (
    CLASS,
    PREDICTION,
    EmpiricalRisk,
    RiskConstraint,
    RuleData,
    outputs_of,
)
from riskrun.analysis.control.search import cost_at, make_searches
from riskrun.bounds.means import has_direct_test
from riskrun.errors import InputError
from riskrun.models.routing import Routing


class Choice(NamedTuple):
    """Whether each group has its own threshold, how a row finds it, and a sentence on why."""

    own: bool = False
    routing: Routing | None = None
    note: str = ""


def choose_thresholds(
    constraint: RiskConstraint, data: RuleData, groups: dict[str, list[str]], delta: float
) -> Choice:
    asked = constraint.keys.thresholds
    if not groups or asked == "shared":
        return Choice()
    if constraint.rule.has_class_thresholds and list(groups) == [CLASS]:
        return Choice(True)
    if isinstance(routing := _routing(constraint, data, groups), str):
        if asked == "own":
            raise InputError(f"thresholds=own is not possible, because {routing}.")
        return Choice(note=f"The groups share a threshold, because {routing}.")
    if asked == "own":
        return Choice(True, routing)
    why_not = _why_shared(constraint.amended(routing=routing), data, groups, delta)
    if why_not is None:
        note = "Own thresholds did better on the tuning rows; thresholds=shared overrules this."
        return Choice(True, routing, note)
    return Choice(
        note=f"The groups share a threshold, as {why_not}; thresholds=own overrules this."
    )


def _routing(
    constraint: RiskConstraint, data: RuleData, groups: dict[str, list[str]]
) -> Routing | str:
    """How new rows would find their threshold, or why the groups can have none of their own."""
    if not constraint.rule.has_group_thresholds:
        return f"rule={constraint.keys.rule} has only one"
    if len(groups) > 1:
        return "those of several columns overlap"
    if not (constraint.is_binary or has_direct_test(constraint.upper_bound.risk)):
        return f"the {constraint.risk} of all the rows could exceed that of every group"
    ((column, values),) = groups.items()
    tuning, labels = data.tuning, data.calibration.labels[column]
    if not constraint.rule.is_monotone and tuning and set(values) - set(tuning.labels[column]):
        return "some have no tuning rows"
    if column == PREDICTION:
        return Routing([*map(float, range(len(values)))])
    features = outputs_of(data.calibration.predictions, with_features=True).features
    if features is None or not data.positions:
        return f"{column} is not among the inputs that the rule sees"
    routing = Routing.fit(features, data.positions, [np.flatnonzero(labels == x) for x in values])
    return routing or f"the inputs of these rows do not tell every {column} apart"


def _why_shared(
    constraint: RiskConstraint, data: RuleData, groups: dict[str, list[str]], delta: float
) -> str | None:
    """None if own thresholds are expected to do better."""
    ((column, values),) = groups.items()
    if data.tuning is None:
        return "there are no tuning rows to choose on"
    # Given the groups' sizes, the rows of each are still independent draws from it. With clusters,
    # that is true only of the rows that stand for them.
    labels, is_drawn = data.calibration.labels[column], data.calibration.drawn(constraint.keys.seed)
    labels = labels if is_drawn is None else labels[is_drawn]
    fewest = min((labels == value).sum() for value in values)
    if constraint.upper_bound(np.zeros(fewest), delta / len(values)) > constraint.limit:
        return "one has too few rows for its own"
    tuning, rehearsal = (EmpiricalRisk(constraint, data.tuning, groups) for _ in range(2))
    rehearsal.repeats = len(labels) / tuning.draws

    def expected_cost(own: bool) -> float | None:
        """If the calibration rows were like the tuning rows."""
        return cost_at(make_searches(rehearsal, tuning, delta, own), constraint.limit)

    shared, own = expected_cost(own=False), expected_cost(own=True)
    sign = 1 if constraint.rule.cost_is_gain else -1
    if own is None or (shared is not None and sign * own <= sign * shared):
        return "their own did no better on the tuning rows"
    rehearsal.repeats /= 2  # a small gain is not worth the risk of certifying nothing
    if shared is not None and expected_cost(own=True) is None:
        return "their own might not pass on so few rows"
    return None
