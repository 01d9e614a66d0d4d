"""Trees that also see each category's mean target, for columns of very many categories."""

from typing import Any

import torch
from torch import Tensor, nn

from riskrun.models.forest import Forest


def looked_up(codes: Tensor, effects: list[Tensor]) -> Tensor:
    """Side by side, what each table of ``effects`` has for its column of ``codes``."""
    found = [
        table[torch.where(code < len(table), code, 0)]
        for code, table in zip(codes.long().T, effects, strict=True)
    ]
    return torch.cat(found, 1)


class EffectForests(nn.Module):
    """The mean of the folds' forests, each with the effects of the rows that it was fitted on.

    The inputs ``codes`` number a category from 1. Row 0 of a table is for those that are new.
    """

    def __init__(
        self, codes: list[int], effects: list[list[Tensor]], forests: list[Forest]
    ) -> None:
        super().__init__()
        self.codes, self.effects, self.forests = codes, effects, forests

    def forward(self, inputs: Tensor) -> Tensor:
        scores = [
            forest(torch.cat([inputs, looked_up(inputs[:, self.codes], effects)], 1))
            for forest, effects in zip(self.forests, self.effects, strict=True)
        ]
        return torch.stack(scores).mean(0)

    def get_extra_state(self) -> dict[str, Any]:
        forests = [forest.get_extra_state() for forest in self.forests]
        return {"codes": self.codes, "effects": self.effects, "forests": forests}
