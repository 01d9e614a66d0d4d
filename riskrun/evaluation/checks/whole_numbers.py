"""Whole numbers may be classes, or amounts such as prices, ages and counts."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from riskrun.evaluation.checks.doubts import DataWarning
from riskrun.evaluation.scoring.labels import FEW_CLASSES

Kind = Literal["classes", "values", "unclear"]

#: Where a model is wrong, amounts still rank with their targets at least so closely.
CLOSE = 0.8
#: Up to so many values are classes, such as grades or stars, however nearly they are missed.
_GRADES = 10
#: The closeness at which a few more values than those may be counts.
_COUNTED = 0.5

UNCLEAR = DataWarning(
    "the targets are whole numbers, which are taken for classes although the "
    "predictions miss them as amounts would",
    "Set loss=squared for amounts, or loss=zero_one for classes.",
)


LOGITS = DataWarning(
    "the targets have two values, and are taken for amounts although the predictions lie far "
    "outside them, as logits or percentages would",
    "Convert those to probabilities, or set loss=squared for amounts.",
)


def lie_far_outside(truth: np.ndarray, predicted: np.ndarray) -> bool:
    """Whether many predictions of two-valued targets overshoot by more than half their distance."""
    if len(values := np.unique(truth)) != 2:
        return False
    return bool((abs(predicted - values.mean()) > np.ptp(values)).mean() > 0.2)


def _kind(truth: np.ndarray, predicted: np.ndarray) -> Kind | None:
    """What one model's predictions say. Classes are hit exactly, and amounts are missed nearly."""
    known = ~np.isnan(truth + predicted)
    truth, predicted = truth[known], predicted[known]
    wrong = predicted != truth
    if wrong.sum() <= len(wrong) / 2:
        return "classes"
    ranks = pd.DataFrame({"truth": truth[wrong], "predicted": predicted[wrong]}).rank()
    closeness = ranks.corr().iloc[0, 1]
    if len(np.unique(truth)) <= FEW_CLASSES:
        return "unclear" if closeness > max(_COUNTED, 4 / np.sqrt(wrong.sum())) else None
    numbers = np.union1d(truth, predicted)
    is_sparse = np.ptp(numbers) > 20 * len(numbers) and wrong.mean() > 0.9
    are_new = np.isin(predicted, truth).mean() < 0.5
    if closeness > CLOSE or (is_sparse and are_new):
        return "values"
    return "unclear" if is_sparse or closeness > max(0.2, 4 / np.sqrt(wrong.sum())) else None


def kind_of(truth: np.ndarray, predictions: Sequence[np.ndarray]) -> Kind:
    """Few values are classes. Of many, the model that tells most decides."""
    if len(np.unique(truth)) <= _GRADES:
        return "classes"
    found = {_kind(truth, predicted) for predicted in predictions}
    if {"classes", "values"} <= found:
        return "unclear"
    kinds: tuple[Kind, ...] = ("classes", "values", "unclear")
    return next((kind for kind in kinds if kind in found), "classes")
