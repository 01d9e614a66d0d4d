"""Kernel regression in cells: a row is predicted from the training rows of its own cell."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from riskrun.models.scaling import scaled

#: The pairs of rows that prediction takes at a time, so that they stay in the processor's cache.
_PAIRS = 1 << 16


def similarity(first: Tensor, second: Tensor, rough: Tensor | float) -> Tensor:
    """A Matérn kernel between those of order 3/2 (``rough`` = 0) and 1/2 (``rough`` = 1)."""
    squares = first.square().sum(1)[:, None] + second.square().sum(1)
    distances = squares.addmm(first, second.T, alpha=-2).clamp(min=1e-12).sqrt()
    return (1 + (1 - rough) * distances) * (-distances).exp()


def similarity_times(first: Tensor, second: Tensor, rough: float, vector: Tensor) -> Tensor:
    """``similarity(first, second, rough) @ vector``, in a few passes over small blocks."""
    own, other = (points.square().sum(1, keepdim=True) for points in (first, second))
    # The product of these two is the squared distances.
    rows = torch.cat([-2 * first, own, torch.ones_like(own)], 1)
    columns = torch.cat([second, torch.ones_like(other), other], 1).T.contiguous()
    sums = []
    for block in rows.split(math.ceil(_PAIRS / len(second))):
        negative = (block @ columns).clamp_(min=1e-12).sqrt_().neg_()
        decay = negative.exp()
        sums.append(decay.addcmul_(decay, negative, value=rough - 1) @ vector)
    return torch.cat(sums)


class KernelCells(nn.Module):
    """``state`` holds the columns' ``scaling``, their ``metric``, and a tree of ``cells``.

    An inner node has a ``direction`` and a ``threshold``. A leaf has its training ``points``, their
    ``coefficients`` and its ``level``.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__()
        self.state = state

    def points(self, rows: Tensor) -> Tensor:
        return scaled(rows, self.state["scaling"]).double() * self.state["metric"]

    def _predict(self, node: dict[str, Any], points: Tensor) -> Tensor:
        if "direction" not in node:
            known, rough = node["points"].double(), self.state["rough"]
            return node["level"] + similarity_times(points, known, rough, node["coefficients"])
        above, values = (
            points @ node["direction"] > node["threshold"],
            torch.empty_like(points[:, 0]),
        )
        for side, child in zip((~above, above), node["children"], strict=True):
            if side.any():
                values[side] = self._predict(child, points[side])
        return values

    def forward(self, inputs: Tensor) -> Tensor:
        return self._predict(self.state["cells"], self.points(inputs))[:, None]

    def get_extra_state(self) -> dict[str, Any]:
        return self.state
