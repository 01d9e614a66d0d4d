"""Stopping a hopeless trial: one that lags far behind the trials of earlier rounds.

The limits are fixed before a trial starts. So its fate depends neither on the launcher, nor on
the trials beside it, nor on whether it was resumed.
"""

import math
from collections.abc import Sequence

import numpy as np

#: After this share of its epochs, a trial must be no worse than this quantile of the others were.
#: A high rate starts badly and may end well, so the first check is mild.
CHECKS = ((0.25, 0.75), (0.5, 0.5))
#: The fewest earlier trials to compare with.
LEAST_TRIALS = 4
Limits = Sequence[float | None]


def check_epochs(planned: int) -> list[int]:
    return [math.ceil(share * planned) for share, _ in CHECKS]


def progress(costs: np.ndarray, planned: int) -> list[float | None]:
    """The least of ``costs``, which start at epoch 0, by each check that they reach."""
    return [
        float(costs[1 : epoch + 1].min()) if 0 < epoch < min(len(costs), planned) else None
        for epoch in check_epochs(planned)
    ]


def limits_after(earlier: Sequence[Limits]) -> list[float | None]:
    """Each check's limit, from the earlier trials' :func:`progress`."""
    limits: list[float | None] = []
    for number, (_, quantile) in enumerate(CHECKS):
        reached = [cost for own in earlier if own and (cost := own[number]) is not None]
        limits.append(
            float(np.quantile(reached, quantile)) if len(reached) >= LEAST_TRIALS else None
        )
    return limits


def is_hopeless(reached: Limits, limits: Limits) -> bool:
    pairs = zip(reached, limits, strict=False)
    return any(cost is not None and limit is not None and cost > limit for cost, limit in pairs)
