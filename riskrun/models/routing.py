"""Telling a row's group from what a model sees, for a rule with a threshold for each group."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.models.rules import ModelOutputs

#: Two codes that differ by less than this are the same.
TOLERANCE = 1e-5


@dataclass
class Routing:
    """A row's group is its predicted class, or else follows from one column of the inputs.

    That column is encoded at these ``positions`` of the features, which sum to one number, its
    *code*. So the rule needs nothing but the model's own inputs, also when it is exported.
    """

    #: Each group's code, in the order of the thresholds.
    codes: list[float]
    #: Empty if the groups are the predicted classes.
    positions: list[int] = field(default_factory=list)

    @classmethod
    def fit(
        cls, features: np.ndarray, positions: list[int], groups: Sequence[np.ndarray]
    ) -> "Routing | None":
        """``groups`` has each group's rows. None unless the codes tell exactly those apart."""
        codes = _codes(torch.from_numpy(features), positions).numpy()
        if not all(len(rows) and np.ptp(codes[rows]) < TOLERANCE / 10 for rows in groups):
            return None
        own = [float(codes[rows[0]]) for rows in groups]
        return cls(own, positions) if (np.diff(np.sort(own)) > 10 * TOLERANCE).all() else None

    def pick(self, outputs: ModelOutputs, values: Sequence[float], default: float) -> Any:
        """Each row's group's value, or ``default`` in no group. Tensors give a tensor."""
        given, count = outputs.features if self.positions else outputs.decisions, len(self.codes)
        index = torch.as_tensor(given)
        if self.positions:
            codes = _codes(index, self.positions)
            matches = (codes[:, None] - codes.new_tensor(self.codes)).abs() < TOLERANCE
            index = count - (matches.double() @ codes.new_tensor([*range(count, 0, -1)])).long()
        table = torch.tensor([*values[:count], default], dtype=torch.float64)
        picked = table[index.clamp(max=count)]
        return picked if isinstance(given, Tensor) else picked.numpy()


def _codes(features: Tensor, positions: list[int]) -> Tensor:
    columns = features.index_select(1, torch.tensor(positions)).double()
    return columns @ columns.new_tensor([*range(1, len(positions) + 1)])
