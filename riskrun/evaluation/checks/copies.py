"""Copies among a model's predictions, as oversampling or a join leaves them.

Independent examples also have equal rows: a tree gives many of them one output, and rounding makes
ties. But those that share an output then often differ in their targets, and copies never do. So
equal rows count as copies only if there are far more of them than such ties explain.
"""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from riskrun.data.copies import are_many
from riskrun.evaluation.classes import ClassPredictions

#: A value is not judged if chance would repeat it more often than this.
_RARE = 0.1
#: A classifier's accuracy is estimated within this many ranges of its confidence. In each, the
#: confidence itself counts as this many examples.
_RANGES, _PRIOR_EXAMPLES = 10, 5


def find_copies(
    truth: np.ndarray, values: Mapping[str, np.ndarray], classified: Mapping[str, ClassPredictions]
) -> np.ndarray | None:
    """If many rows are copies, each row's number among the distinct ones. Otherwise None.

    Rows are equal if their ``truth`` and all the models' predictions are.
    """
    scored = [(m.confidence, m.labels) for m in classified.values() if m.confidence is not None]
    numbers = [*values.values(), *(confidence for confidence, _ in scored)]
    if not numbers or not are_many(len(truth) - len(pd.unique(numbers[0])), len(truth)):
        return None
    outputs = _codes(*numbers, *(model.labels for model in classified.values()))
    rows = _codes(outputs, truth)
    first, counts = np.unique(rows, return_index=True, return_counts=True)[1:]
    if not are_many(len(rows) - len(first), len(rows)):
        return None
    if values:
        errors = truth - next(iter(values.values()))
        found = _values_repeat(outputs[first], truth[first], errors[first], counts)
    else:
        confidence, labels = scored[0]
        found = _classes_repeat(outputs, confidence, labels == truth)
    return rows if found else None


def _codes(*columns: np.ndarray) -> np.ndarray:
    """Equal rows get equal numbers, from 0 in the order of their first appearance."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = pd.factorize(codes * (len(codes) + 1) + pd.factorize(column)[0])[0]
    return codes


def _values_repeat(
    outputs: np.ndarray, targets: np.ndarray, errors: np.ndarray, counts: np.ndarray
) -> bool:
    """Whether distinct rows occur ``counts`` times although chance would seldom repeat them.

    An example with the same output has the same target about as often as that target occurs, or as
    the targets' spacing divides the error.
    """
    levels, codes, sharing = np.unique(targets, return_inverse=True, return_counts=True)
    spacing = np.gradient(levels)[codes] if len(levels) > 1 else np.inf
    with np.errstate(divide="ignore"):
        same_target = np.maximum(sharing[codes] / len(targets), spacing / np.abs(errors))
    chance = (np.bincount(outputs)[outputs] - 1) * same_target.clip(max=1)
    is_rare = (chance < _RARE) & (errors != 0) & (sharing[codes] <= max(1, _RARE * len(targets)))
    repeats, ties = (counts[is_rare] - 1).sum(), (np.bincount(outputs) > 1)[outputs][is_rare].sum()
    # Targets heap on round numbers, so some of the rows that tie in their output repeat anyway.
    return are_many(repeats - ties / 2, counts.sum())


def _classes_repeat(outputs: np.ndarray, confidence: np.ndarray, is_right: np.ndarray) -> bool:
    """Whether far fewer outputs are sometimes right and sometimes wrong than would be expected."""
    first, counts = np.unique(outputs, return_index=True, return_counts=True)[1:]
    confidence, accuracy = confidence[first], np.bincount(outputs, is_right) / counts
    # A model may be right more often than it says. On a full grid, as of a forest's votes, ties
    # are certain, so only the errors that were seen are evidence.
    gaps = np.diff(np.unique(confidence))
    prior = _PRIOR_EXAMPLES if len(gaps) > 2 and np.median(gaps) > 2.5 * gaps.min() else 0
    ranges = confidence.argsort().argsort() * _RANGES // len(confidence)
    right = np.bincount(ranges, accuracy)[ranges] + prior * confidence
    chance = np.maximum(right / (np.bincount(ranges)[ranges] + prior), confidence)
    mixed = 1 - chance**counts - (1 - chance) ** counts
    expected, found = mixed.sum(), ((accuracy > 0) & (accuracy < 1)).sum()
    return bool(expected - found > max(expected / 2, 3 * math.sqrt(1 + mixed @ (1 - mixed))))
