"""What a run folder holds, as typed objects. Their forms on disk are ``run.py``'s business."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskrun.data.preprocessing import Preprocessor
from riskrun.data.split import SplitRecord
from riskrun.risks import Sample


class DatasetRecord(NamedTuple):
    """``inherited`` counts the models looked at in the runs that this one started from."""

    preprocessor: Preprocessor
    splits: dict[str, SplitRecord]
    inherited: int = 0


@dataclass
class SavedSplit:
    """One model's losses on one split, and what is known of the examples.

    ``classes`` holds the true classes' names, and ``targets`` a regression's true values.
    ``predictions`` holds class names or values. Format 1 has no field after ``weights``.
    """

    losses: np.ndarray
    ids: np.ndarray
    classes: np.ndarray | None = None
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    targets: np.ndarray | None = None
    clusters: np.ndarray | None = None
    times: np.ndarray | None = None
    predictions: np.ndarray | None = None

    def sample(self) -> Sample:
        return Sample(self.losses, self.weights, self.groups)
