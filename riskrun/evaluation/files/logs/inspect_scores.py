"""Inspect's scores as numbers, and one number for the epochs of a sample."""

import math
import re
import statistics
from collections.abc import Callable, Sequence
from typing import Any

Reducer = Callable[[Sequence[float]], float]

#: Correct, partly correct, incorrect, and no answer.
GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_REDUCERS: dict[str, Reducer] = {
    "mean": statistics.fmean,
    "median": statistics.median,
    "mode": statistics.mode,
    "max": max,
    "min": min,
}


def as_number(value: Any) -> float:
    """NaN for a sample without a score. Raises ValueError for a value that is no number."""
    if value is None:
        return math.nan
    if isinstance(value, str):
        known = GRADES.get(value, _WORDS.get(value.lower()))
        return float(value) if known is None else known
    if not isinstance(value, int | float):
        raise ValueError(value)
    return float(value)


def _of_k(kind: str, k: int, scores: Sequence[float]) -> float:
    """Whether k epochs passed, or the chance that any or all of k drawn ones did."""
    count, passed = len(scores), sum(score >= 1 for score in scores)
    if kind == "at_least":
        return float(passed >= k)
    if count < k:
        return math.nan
    if kind == "pass_at":
        return 1 - math.comb(count - passed, k) / math.comb(count, k)
    return math.comb(passed, k) / math.comb(count, k)


def reducer_named(name: str) -> Reducer | None:
    """One of Inspect's own reducers, for a log that does not hold their results."""
    if match := re.fullmatch(r"(at_least|pass_at|pass_k)_(\d+)", name):
        return lambda scores: _of_k(match[1], int(match[2]), scores)
    return _REDUCERS.get(name)
