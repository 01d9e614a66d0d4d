"""A weighted sum of fitted members, with its calibration."""

from typing import Any

import torch
from torch import Tensor, nn

from riskrun.data.task import Task
from riskrun.keys.models import AutoKeys
from riskrun.models.calibration import Calibration
from riskrun.models.effects import EffectForests
from riskrun.models.fold_networks import FoldNetworks
from riskrun.models.forest import Forest
from riskrun.models.kernel import KernelCells
from riskrun.models.text.documents import Documents
from riskrun.models.text.members import NGramModel, TextForests

HOLD_ROWS = "model.pt and checkpoint.pt hold the training rows' inputs, in the kernel member."


def scores_of(member: nn.Module, rows: Tensor, documents: Documents | None) -> Tensor:
    return member(rows, documents) if getattr(member, "reads_ngrams", False) else member(rows)


class FromLogarithm(nn.Module):
    """The scores of a member whose ``inner`` model predicts logarithms, none above ``most``."""

    def __init__(self, inner: nn.Module, most: float, shift: float, scale: float) -> None:
        super().__init__()
        self.inner, self.most, self.shift, self.scale = inner, most, shift, scale

    @property
    def reads_ngrams(self) -> bool:
        return getattr(self.inner, "reads_ngrams", False)

    def undone(self, logs: Tensor) -> Tensor:
        return (logs.clamp(max=self.most).exp() - self.shift) / self.scale

    def forward(self, inputs: Tensor, documents: Documents | None = None) -> Tensor:
        return self.undone(scores_of(self.inner, inputs, documents))

    def get_extra_state(self) -> dict[str, Any]:
        numbers = [self.most, self.shift, self.scale]
        return {"inner": self.inner.get_extra_state(), "numbers": numbers}


def _forest(state: dict[str, Any]) -> Forest:
    forest = Forest(state["inputs"], len(state["offset"]))
    forest.set_extra_state(state)
    return forest


def restore_member(state: dict[str, Any]) -> nn.Module:
    """A member from its ``get_extra_state()``."""
    if "inner" in state:
        return FromLogarithm(restore_member(state["inner"]), *state["numbers"])
    if "ngram_weights" in state:
        return NGramModel(state)
    if "lines" in state:
        return TextForests(state["scales"], state["lines"], [*map(_forest, state["forests"])])
    if "effects" in state:
        return EffectForests(state["codes"], state["effects"], [*map(_forest, state["forests"])])
    if "trees" in state:
        return _forest(state)
    return KernelCells(state) if "cells" in state else FoldNetworks(state)


def weighted_sum(scores: list[Tensor], weights: Tensor, intercept: Tensor, rows: int) -> Tensor:
    if not scores:
        return intercept.expand(rows, -1)
    return torch.stack(scores, 2) @ weights + intercept


class Blend(nn.Module):
    """It has no members until it is fitted, and computes on the CPU."""

    def __init__(self, task: Task, keys: AutoKeys) -> None:
        super().__init__()
        self.keys, self.calibration = keys, Calibration(task)
        self.members: dict[str, Any] = {}
        self.weights = torch.zeros(0, dtype=torch.float64)
        self.intercept = torch.zeros(task.score_width, dtype=torch.float64)

    @property
    def holds_rows(self) -> bool:
        """Whether its state has the training rows' inputs in it."""
        return any(isinstance(member, KernelCells) for member in self.members.values())

    def combine(self, scores: list[Tensor], rows: int) -> Tensor:
        """The outputs, from each member's scores."""
        total = weighted_sum(scores, self.weights, self.intercept, rows)
        return self.calibration(total.to(self.calibration.slopes.device))

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        """A table with text comes as a batch of :class:`Documents`."""
        if isinstance(inputs, Tensor):
            rows, documents = inputs.cpu(), None
        else:
            rows, documents = inputs["rows"].cpu(), Documents.of(inputs)
        scores = [scores_of(member, rows, documents) for member in self.members.values()]
        return self.combine(scores, len(rows))

    def get_extra_state(self) -> dict[str, Any]:
        members = {name: member.get_extra_state() for name, member in self.members.items()}
        return {"members": members, "weights": self.weights, "intercept": self.intercept}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.members = {name: restore_member(saved) for name, saved in state["members"].items()}
        self.weights, self.intercept = state["weights"], state["intercept"]
