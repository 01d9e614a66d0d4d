"""A rule's promise in one plain sentence, and what that rests on."""

import pandas as pd

from riskrun.analysis.control.choosing import Chosen
from riskrun.analysis.control.promise import MISS, RiskConstraint
from riskrun.analysis.control.watching import BROKEN, KEPT
from riskrun.analysis.intervals import level
from riskrun.errors import listing
from riskrun.models.rules import Abstain, AbstainOnValues, CutOff, Interval, Set

#: What each 0/1 loss counts.
_COUNTED = {
    MISS: "misses",
    "zero_one": "errors among the answered",
    "false_negative": "false negatives",
    "false_positive": "false positives",
}


def percent(share: float) -> str:
    """No share that is above 0, or below 1, reads as either."""
    places = next((k for k in range(6) if 0 < round(100 * share, k) < 100), 0)
    return f"{100 * share:.{max(places, int(0 < share < 0.1))}f}%"


def _amount(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= number < 1e12 else f"{number:.3g}"


def _rate_claim(promise: RiskConstraint, most: str) -> str:
    answered = "answered " if isinstance(promise.rule, Abstain) else ""
    if promise.loss is None:
        truth = "set misses the class" if isinstance(promise.rule, Set) else "interval misses"
        return f"the {truth} in at most {most} of the cases"
    if promise.loss.among is None:
        return f"at most {most} of the answered cases are wrong"
    fate = "missed" if promise.loss.name == "false_negative" else "flagged wrongly"
    classes = listing(map(repr, promise.loss.among), 3)
    return f"at most {most} of the {answered}cases of class {classes} are {fate}"


def claim(promise: RiskConstraint) -> str:
    """What is promised of the risk."""
    if promise.is_rate:
        return _rate_claim(promise, f"{100 * promise.limit:.10g}%")
    loss = "miss" if promise.loss is None else f"{promise.loss.name} loss"
    if promise.keys.clip:
        loss += f", clipped to [0, {promise.loss_bound:g}],"
    if isinstance(promise.rule, Abstain):
        loss += " among the answered cases"
    elif isinstance(promise.rule, Interval) and promise.loss is not None:
        loss += " beyond the interval"
    return f"the {promise.risk} of the {loss} is at most {promise.limit:g}"


def _price(chosen: Chosen) -> str:
    rule, held = chosen.rule, chosen.evidence.held
    price = chosen.table[rule.price_name].iloc[0]
    if isinstance(rule, Abstain):
        return f"{percent(price)} are answered"
    if isinstance(rule, Interval):
        return f"its mean width is {_amount(price)}"
    if isinstance(rule, Set):
        return f"it has {price:.2f} classes on average"
    is_flagged = rule.price(held.outputs, rule.threshold)
    others = ~chosen.promise.counted(held)
    is_wrong = is_flagged != (held.targets == rule.positive)
    fate = "flagged wrongly" if chosen.promise.loss_name == "false_negative" else "missed"
    share = percent(is_wrong[others].mean()) if others.any() else "none"
    return f"{share} of the others are {fate}"


def statement(chosen: Chosen) -> str:
    keys = chosen.promise.keys
    opening = f"With {level(keys.delta)} confidence"
    if chosen.is_approximate:
        opening = f"Approximately, aiming at {level(keys.delta)} confidence"
    each = f", for each {' and each '.join(keys.each)}" if keys.each else ""
    return f"{opening}, {claim(chosen.promise)}{each}; {_price(chosen)}."


def _how(chosen: Chosen) -> str:
    rule, held = chosen.rule, chosen.evidence.held
    if isinstance(rule, Interval):
        return "The interval is wider where errors like this row's were larger."
    if isinstance(rule, Set):
        own = len(chosen.searches) > 1
        least = "its own threshold" if own else f"{rule.threshold:.4g}"
        text = f"A class is in the set if its probability is at least {least}."
        empty = (rule.price(held.outputs, rule.threshold) == 0).mean()
        return text + (f" {percent(empty)} of the sets are empty." if empty else "")
    if rule.threshold == rule.boldest and isinstance(rule, Abstain):
        return "Every case is answered."
    if isinstance(rule, AbstainOnValues):
        return (
            f"A case is answered if its error is foreseen to be within {_amount(rule.threshold)}."
        )
    if isinstance(rule, CutOff):
        positive = (held.task.classes or [])[rule.positive]
        return f"{positive!r} is predicted if its probability is at least {rule.threshold:.4g}."
    return f"A case is answered if its class's probability is at least {rule.threshold:.4g}."


def notes(chosen: Chosen) -> list[str]:
    """How the rule decides, and what the promise rests on."""
    evidence = chosen.evidence
    rows = f"It was tested on {len(evidence.held):,} rows of {evidence.source}"
    if evidence.planning is not None:
        rows += f", and planned on {len(evidence.planning):,} {evidence.planned_on}"
    if evidence.candidates > 1:
        rows += f", allowing for {evidence.candidates:,} models that may have been tried on them"
    assumed = "The promise is about new cases that are drawn as those were, independently."
    if chosen.is_approximate:
        units = "clusters" if evidence.held.examples.times is None else "blocks of time"
        assumed = (
            "Those rows are not independent, so there is no guarantee. The test counts them as "
            f"fewer, by how much their {units} differ, and assumes that nothing drifts."
        )
    return [_how(chosen), f"{rows}. {assumed}"]


def limited(promise: RiskConstraint) -> str:
    """What the limit is on, in a few words."""
    if not promise.is_rate:
        return f"the {promise.risk} of the {promise.loss_name} loss"
    return f"the rate of {_COUNTED[promise.loss_name]}"


def _worst_figure(promise: RiskConstraint, rows: pd.DataFrame) -> str:
    if (measured := rows.dropna(subset="value")).empty:
        return "None of these rows counts towards it."
    worst = measured.loc[measured["value"].idxmax()]
    where = "" if worst.name == 0 else f" in the group {worst['group']!r}"
    write = "{:.2%}".format if promise.is_rate else _amount
    least = f", and at least {write(worst['lower'])}" if worst["verdict"] == BROKEN else ""
    return f"The risk{where} is now {write(worst['value'])}{least}."


def standing(
    promise: RiskConstraint,
    table: pd.DataFrame,
    uncertified_reason: str | None,
    is_approximate: bool,
) -> str:
    """Whether the promise holds on new rows, from ``watch``."""
    promised, verdicts = f"the promise that {claim(promise)}", table["verdict"]
    stands = "seems, by an approximate test, to be" if is_approximate else "is"
    if uncertified_reason:
        return f"these rows cannot check {promised}, because {uncertified_reason}."
    if (verdicts == BROKEN).any():
        return f"{promised} {stands} broken. {_worst_figure(promise, table[verdicts == BROKEN])}"
    if (verdicts == KEPT).all():
        return f"{promised} {stands} kept. {_worst_figure(promise, table)}"
    absent = table.loc[table["examples"] == 0, "group"]
    lacking = f" No row is of {listing(map(repr, absent), 3)}." if len(absent) else ""
    figure = _worst_figure(promise, table)
    return f"these rows neither confirm nor disprove {promised}. {figure}{lacking}"
