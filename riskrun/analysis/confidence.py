"""Whether a classifier is right as often as its probabilities say."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from riskrun.analysis.compare import CANNOT_TELL
from riskrun.bounds.support import MIN_CARRIERS
from riskrun.evaluation.loss_table import LossTable, ModelLosses

OVER, UNDER = "over-confident", "under-confident"
COLUMNS = ["model", "confidence", "accuracy", "excess", "lower", "upper", "verdict"]
#: The most points of a reliability curve, and about the fewest examples behind each.
BINS, IN_BIN = 10, 100


def _right(column: ModelLosses) -> np.ndarray:
    errors = column.errors()
    assert errors is not None
    return 1 - errors


def with_confidence(table: LossTable) -> dict[str, ModelLosses]:
    """A column without an accuracy may hold one true class's examples, which would mislead."""
    return {
        name: column
        for name, column in table.columns.items()
        if not (column.confidence is None or column.accuracy is None or column.errors() is None)
    }


def _margin(column: ModelLosses, excess: np.ndarray, share: float) -> float:
    """The normal approximation needs independent examples, and some that are right and wrong."""
    right = _right(column)
    if column.examples.dependent or min(right.sum(), (1 - right).sum()) < MIN_CARRIERS:
        return np.inf
    return -NormalDist().inv_cdf(share / 2) * excess.std(ddof=1) / np.sqrt(len(excess))


def confidence_table(table: LossTable, delta: float) -> pd.DataFrame | None:
    """``confidence.csv``. Its intervals are approximate, and aim at holding together."""
    columns, uncertified_reason, rows = with_confidence(table), table.reasons(), []
    for name, column in columns.items():
        own = np.stack([np.asarray(column.confidence, float), _right(column)])
        confidence, accuracy = np.average(own, 1, column.examples.weights)
        excess, margin = confidence - accuracy, np.inf
        if name not in uncertified_reason:
            margin = _margin(column, own[0] - own[1], delta / len(columns))
        verdict = OVER if excess > margin else UNDER if excess < -margin else CANNOT_TELL
        rows.append((name, confidence, accuracy, excess, excess - margin, excess + margin, verdict))
    return pd.DataFrame(rows, columns=COLUMNS) if rows else None


def reliability(column: ModelLosses) -> np.ndarray:
    """``[(confidence, accuracy), bin]``, in bins of about equally many examples."""
    confidence, weights = np.asarray(column.confidence, float), column.examples.weights
    count = np.clip(len(confidence) // IN_BIN, 1, BINS)
    bins = np.quantile(confidence, np.arange(1, count) / count).searchsorted(confidence)
    weights = np.ones(len(bins)) if weights is None else weights
    sums = np.stack([np.bincount(bins, weights * x) for x in (confidence, _right(column), 1)])
    return sums[:2, sums[2] > 0] / sums[2, sums[2] > 0]
