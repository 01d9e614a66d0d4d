"""Why no threshold passed: the lowest limit that would, and the rows that the asked one needs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riskrun.analysis.control.search import Search, Test
from riskrun.analysis.control.trial import ALL, Group
from riskrun.bounds.certified import risk_range
from riskrun.errors import listing

#: How often the limit is raised in looking for one that passes.
ATTEMPTS = 30


class Need(NamedTuple):
    """At one test, ``group`` would pass with ``factor`` times its rows.

    ``is_least`` says that it has too few rows to judge by, and needs those even without a fault.
    """

    factor: float
    group: Group
    value: float
    is_least: bool = False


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
    upper, has = trial.promise.upper, max(trial.size(group, *test), 1)
    value = trial.value(group, test.threshold)
    if size := upper.size_needed(losses, limit, test.delta):
        return Need(size / has, group, value)
    if (fewest := upper.size_needed(np.zeros(1), limit, test.delta) or 0) > has:
        return Need(fewest / has, group, value, is_least=True)
    return Need(math.inf, group, value)


def _hardest(needs: list[Need]) -> tuple[float, float]:
    """Where no number of rows would do, the lower risk is the more promising."""
    return max(((need.factor, need.value) for need in needs), default=(0, 0))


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
    return min(options, key=_hardest)


def _advice(need: Need, limit: float, total: int) -> str:
    who = "" if need.group.name == ALL else f" in the group {need.group.name!r}"
    if math.isinf(need.factor):
        seen = f"is {need.value:.3g}" if need.value > limit else "has no bound below the limit"
        return f"More rows may not help: under the most promising rule, the risk{who} {seen}."
    has = len(need.group.counted) if who else total
    rows = f"{'at least' if need.is_least else 'about'} {_round_up(need.factor * max(has, 1)):,.0f}"
    where = f"{who}, which has {has:,}" if who else ""
    return f"limit={limit:g} needs {rows} rows{where}."


def explain(searches: Sequence[Search], limit: float) -> str:
    """Sentences for a user whose ``limit`` could not be certified."""
    needs = [need for search in searches for need in _needs(search, limit)]
    needs.sort(key=lambda need: (len(need.group.counted) > 0, -need.factor))
    lowest = lowest_limit(searches, limit)
    sentences = [
        "Nor can any other." if lowest is None else f"The lowest that can is limit={lowest:g}.",
        _advice(needs[0], limit, len(searches[0].trial.cases)),
    ]
    if others := [need.group.name for need in needs[1:] if need.group.name != ALL]:
        sentences.append(f"Also short: {listing(others, 5)}.")
    return " ".join(sentences)
