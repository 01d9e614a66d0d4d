"""Predictions that say nothing about the targets, as when they were made for other rows."""

import numpy as np
import pandas as pd

from riskrun.evaluation.checks.doubts import DataWarning
from riskrun.evaluation.scoring.answers import Classified

#: Standard errors by which a classifier must differ from a constant.
_ERRORS = 2.5


def _classifies_idly(answers: Classified, truth: np.ndarray) -> bool:
    """No more accurate than the most frequent class, with outputs that ignore the targets."""
    shares = pd.Series(truth).value_counts(normalize=True)
    most = shares.max()
    if (answers.labels == truth).mean() > most + _ERRORS * np.sqrt(most * (1 - most) / len(truth)):
        return False
    lifts = np.zeros(len(truth))
    for name, share in shares.items():
        output = answers.chances.get(str(name), answers.labels == name)
        lifts += (output - output.mean()) * ((truth == name) - share)
    return bool(lifts.sum() <= _ERRORS * np.sqrt(np.square(lifts).sum()) + 1e-9)


def no_better_than_constant(
    source: str, answers: Classified | np.ndarray, truth: np.ndarray
) -> DataWarning | None:
    """A poor model is still a model, so this contradicts nothing."""
    if isinstance(answers, Classified):
        is_idle = _classifies_idly(answers, truth)
    else:
        is_idle = np.square(answers - truth).mean() >= truth.var()
    if not is_idle:
        return None
    return DataWarning(
        f"{source} is no better than a constant prediction on these examples",
        "It may have been made for other rows: a column of its own targets, named with target=, "
        "would show that.",
        contradicts=False,
    )
