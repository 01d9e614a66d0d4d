"""Why no threshold passed: the lowest limit that would, and the rows that the asked one needs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from riskrun.bounds.certified import risk_range
from riskrun.certifying.search import Search, Test
from riskrun.certifying.trial import ALL, Group
from riskrun.errors import listing

#: How often the limit is raised in looking for one that passes.
ATTEMPTS = 30


class Need(NamedTuple):
    """At one test, ``group`` would pass with ``factor`` times its rows."""

    factor: float
    group: Group
    value: float


def _round_up(number: float) -> float:
    """To two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{math.ceil(number / unit) * unit:.2g}")


def _least_bound(search: Search, limit: float) -> float:
    return min(
        max(search.trial.upper(group, *test) for group in search.groups)
        for test in search.starts(limit)
    )


def lowest_limit(searches: Sequence[Search], limit: float) -> float | None:
    """A limit that does pass. The starts depend on the limit, so each one is tried."""
    promise = searches[0].trial.promise
    is_bounded = math.isfinite(promise.loss_bound)
    most = risk_range(promise.risk, promise.loss_bound)[1] if is_bounded else math.inf
    for _ in range(ATTEMPTS):
        bound = max(_least_bound(search, limit) for search in searches)
        if bound <= limit:
            return limit
        if math.isinf(bound) or (limit := _round_up(bound)) >= most:
            return None
    return None


def _need(search: Search, group: Group, test: Test, limit: float) -> Need:
    trial = search.trial
    losses = trial.losses(group, test.threshold)
    size = trial.promise.upper.size_needed(losses, limit, test.delta) or math.inf
    factor = size / max(trial.size(group, *test), 1)
    return Need(factor, group, trial.value(group, test.threshold))


def _needs(search: Search, limit: float) -> list[Need]:
    """The groups that fail at the most promising start, the neediest first."""
    options = [
        [
            _need(search, group, test, limit)
            for group in search.groups
            if search.trial.upper(group, *test) > limit
        ]
        for test in search.starts(limit)
    ]
    return min(options, key=lambda needs: max((need.factor for need in needs), default=0))


def explain(searches: Sequence[Search], limit: float) -> str:
    """Sentences for a user whose ``limit`` could not be certified."""
    lowest = lowest_limit(searches, limit)
    sentences = [
        "No limit can be." if lowest is None else f"The lowest that can is limit={lowest:g}."
    ]
    needs = [need for search in searches for need in _needs(search, limit)]
    needs.sort(key=lambda need: (-need.factor, len(need.group.counted)))
    (factor, group, value), total = needs[0], len(searches[0].trial.cases)
    who = "" if group.name == ALL else f" in the group {group.name!r}"
    if math.isinf(factor):
        seen = f"is {value:.3g}" if value > limit else "has no bound below the limit"
        sentences.append(
            f"More rows would hardly help: under the most promising rule, the risk{who} {seen}."
        )
    elif group.name == ALL:
        sentences.append(f"limit={limit:g} needs about {_round_up(factor * total):,.0f} rows.")
    else:
        has = len(group.counted)
        sentences.append(
            f"limit={limit:g} needs about {_round_up(factor * max(has, 1)):,.0f} rows{who}, which "
            f"has {has:,}."
        )
    if others := [need.group.name for need in needs[1:] if need.group.name != ALL]:
        sentences.append(f"Also short: {listing(others, 5)}.")
    return " ".join(sentences)
