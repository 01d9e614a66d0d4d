"""TRANSITION: use Run.losses() and Run.write_losses()."""

from dataclasses import dataclass

import numpy as np

from riskrun.risks import Sample
from riskrun.runs.run import DatasetRecord  # noqa: F401  # SHIM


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
