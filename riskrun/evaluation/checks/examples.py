"""Is each row an example of its own, with a known target?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskrun.evaluation.checks.doubts import DataWarning
from riskrun.evaluation.checks.stacks import is_irregular
from riskrun.evaluation.scoring.labels import as_number

#: A script that appends to its file was run at most so often.
_MOST_RUNS = 20
#: So many rows do not come again in the same order by chance.
_LONG = 50
#: What benchmarks and PyTorch write for an example without a label.
_UNLABELLED = (-1, -100)


def appended(source: str, cells: np.ndarray, what: str) -> DataWarning | None:
    """For rows without ids: the same ``cells`` in the same order, several times over."""
    for runs in range(min(_MOST_RUNS, len(cells) // _LONG), 1, -1):
        block = cells[: len(cells) // runs]
        if len(cells) % runs or not (cells.reshape(runs, -1) == block).all():
            continue
        if not is_irregular(pd.factorize(block)[0]):
            return None
        return DataWarning(
            f"{source} has the same {len(block):,} {what} {runs} times over, so its rows may be "
            "repeats of the same examples",
            "Keep one part, or add a column for id= or model=.",
        )
    return None


def unlabelled(truth: np.ndarray, predicted: Sequence[np.ndarray]) -> DataWarning | None:
    """A class -1 beside 0, 1, … that no model ever predicts."""
    numbers = {name: as_number(name) for name in pd.unique(truth)}
    negative = [name for name, number in numbers.items() if number is not None and number < 0]
    if len(negative) != 1 or len(numbers) < 3 or numbers[mark := negative[0]] not in _UNLABELLED:
        return None
    if any(mark in own or len(pd.unique(own)) < 2 for own in predicted):
        return None
    return DataWarning(
        f"the target {mark} of {(truth == mark).sum():,} example(s) is never predicted, so it may "
        "mark those without a label",
        "Remove them. If it is a class, name it with the others in classes=.",
    )
