"""How far off each predicted value may be: three quantiles of its error, as boosted trees."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from riskrun.data.split import Batch
from riskrun.models.forest import Forest

#: Wider inputs are pixels or the like, in which a few trees find nothing.
MOST_INPUTS = 2000


def as_columns(inputs: Batch) -> np.ndarray | None:
    """A model's inputs as the error model takes them, if they are a table's or like them."""
    if isinstance(inputs, dict) and inputs.keys() == {"columns", "texts"}:
        inputs = inputs["columns"]
    if not isinstance(inputs, torch.Tensor) or inputs.ndim > 2:
        return None
    if not 0 < math.prod(inputs.shape[1:]) <= MOST_INPUTS:
        return None
    return inputs.detach().cpu().reshape(len(inputs), -1).float().numpy()


@dataclass
class ErrorModel:
    """``forests`` give a low quantile of target − prediction, its median and a high quantile.

    They see the prediction, in units of ``scale`` from ``centre``, and then any inputs.
    ``least`` is the least distance between two of the quantiles.
    """

    forests: list[Forest]
    centre: float
    scale: float
    least: float

    def rows(self, values: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        own = ((values - self.centre) / self.scale)[:, None].astype(np.float32)
        return own if inputs is None else np.hstack([own, inputs])

    def quantiles(self, values: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        """``[row, 3]``: the low, the middle and the high value of each target."""
        rows = torch.from_numpy(self.rows(values, inputs if self.forests[0].inputs > 1 else None))
        errors = torch.cat([forest(rows) for forest in self.forests], 1).numpy()
        low, middle, high = np.sort(errors, 1).T
        low, high = np.minimum(low, middle - self.least), np.maximum(high, middle + self.least)
        return values[:, None] + np.stack([low, middle, high], 1)

    def plain(self) -> dict[str, Any]:
        forests = [forest.get_extra_state() for forest in self.forests]
        return {"forests": forests, "numbers": [self.centre, self.scale, self.least]}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "ErrorModel":
        forests = [Forest(state["inputs"], 1) for state in saved["forests"]]
        for forest, state in zip(forests, saved["forests"], strict=True):
            forest.set_extra_state(state)
        return cls(forests, *saved["numbers"])
