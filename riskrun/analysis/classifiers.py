"""A classifier's metrics beyond accuracy: its two error rates, and how well it is calibrated."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pandas as pd

from riskrun.analysis.intervals import CANNOT_TELL
from riskrun.bounds.approximate import MIN_EXAMPLES
from riskrun.data.examples import ModelLosses
from riskrun.errors import InputError
from riskrun.evaluation.classes import sorted_classes
from riskrun.evaluation.loss_table import LossTable
from riskrun.training.losses import RATES, positive_class


def _classes(column: ModelLosses) -> list[str]:
    """The classes that are true or predicted somewhere. Empty if the predictions are unknown."""
    truth, predicted = column.examples.classes, column.predictions
    if truth is None or predicted is None or column.errors() is None:
        return []
    return sorted_classes(np.append(truth, predicted))


def positive_of(column: ModelLosses, named: str | None = None) -> str | None:
    """The positive class, or None unless there are exactly two classes."""
    classes = _classes(column)
    return classes[positive_class(named, classes)] if len(classes) == 2 else None


def among(table: LossTable, named: str | None) -> LossTable:
    """The positive class's rows for ``loss=false_negative``, and the others for ``false_positive``.

    For any other loss, the whole table. ``named`` is the positive class, if the user gave one.
    """
    if table.loss not in RATES or table.bound != 1:  # a user's own loss may have such a name
        return table
    columns, of_positives = {}, table.loss == "false_negative"
    for name, column in table.columns.items():
        classes = _classes(column)
        positive = classes[positive_class(named or table.positive, classes)]
        rows = np.flatnonzero((column.examples.classes == positive) == of_positives)
        whose = f"{'of' if of_positives else 'not of'} the class {positive!r}"
        if not len(rows):
            raise InputError(f"loss={table.loss} is a rate among the examples {whose}: none is.")
        columns[name] = replace(column.take(rows), warnings=column.warnings)
    note = f"All figures are for the {len(rows):,} examples that are truly {whose} (see positive=)."
    return replace(table, columns=columns, binary=True, caveats=[*table.caveats, note])


def error_rates(column: ModelLosses, rows: np.ndarray, positive: str) -> dict[str, float]:
    """The false negative and false positive rates in ``rows``. NaN where a class has no row."""
    examples, errors = column.examples, column.errors()
    assert errors is not None and examples.classes is not None
    weights = np.ones(len(rows)) if examples.weights is None else examples.weights[rows]
    is_positive, rates = examples.classes[rows] == positive, {}
    for name, counts in zip(RATES, (is_positive, ~is_positive), strict=True):
        total = weights[counts].sum()
        rates[name] = float(errors[rows][counts] @ weights[counts] / total) if total else np.nan
    return rates


OVER, UNDER = "over-confident", "under-confident"
COLUMNS = ["model", "confidence", "accuracy", "excess", "lower", "upper", "verdict"]
#: A reliability curve has at most ``BINS`` points, each from about ``IN_BIN`` examples or more.
BINS, IN_BIN = 10, 100


def _right(column: ModelLosses) -> np.ndarray:
    errors = column.errors()
    assert errors is not None
    return 1 - errors


def with_confidence(table: LossTable) -> dict[str, ModelLosses]:
    """The models whose predicted probabilities are known.

    A model without an accuracy is left out: its rows may have been selected by their true class.
    """
    return {
        name: column
        for name, column in table.columns.items()
        if not (column.confidence is None or column.accuracy is None or column.errors() is None)
    }


def _margin(column: ModelLosses, excess: np.ndarray, share: float) -> float:
    """The normal-approximation margin for the mean of ``excess``.

    It is infinite if the rows are dependent, or if too few are right or too few are wrong.
    """
    right = _right(column)
    if column.examples.dependent or min(right.sum(), (1 - right).sum()) < MIN_EXAMPLES:
        return np.inf
    return -NormalDist().inv_cdf(share / 2) * excess.std(ddof=1) / np.sqrt(len(excess))


def confidence_table(table: LossTable, delta: float) -> pd.DataFrame | None:
    """``confidence.csv``: mean confidence against accuracy, with approximate joint intervals."""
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
