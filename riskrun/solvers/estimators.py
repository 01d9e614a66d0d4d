"""What a batch's losses are ranked against. An estimator turns them into ∂ρ/∂ℓ."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from riskrun.data.split import Split
from riskrun.risks import Risk, Sample
from riskrun.risks.base import Influence


class WithinBatch:
    """The risk of the batch itself. It is exact for the full batch, and milder for small ones."""

    def __init__(self, risk: Risk, split: Split) -> None:
        self.risk, self.split = risk, split

    def prepare(self, step: int, all_losses: Callable[[], Tensor]) -> None:
        """Get ready for a step. ``all_losses`` computes every training example's loss."""

    def shares(self, losses: Tensor, index: Tensor) -> Tensor:
        """The weight of each example's gradient."""
        if self.split.weights is None:
            return self.risk.shares(self.split.sample(losses, index))
        # A batch without weight has no risk. Asking whether this is one would wait for a GPU.
        weights, groups = self.split.weights[index], self.split.group_codes
        weightless = weights.sum() == 0
        sample = Sample(
            losses, torch.where(weightless, 1, weights), None if groups is None else groups[index]
        )
        return torch.where(weightless, 0, self.risk.shares(sample))

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state."""


class Memory(WithinBatch):
    """Ranks each current loss against a table of every example's latest loss.

    The table is copied and sorted every ``refresh`` steps. For OCE and moment risks the copy
    gives their statistics: the optimal shift, the normaliser, the mean.
    """

    def __init__(self, risk: Risk, split: Split, steps: int) -> None:
        super().__init__(risk, split)
        n, weights = len(split), split.weights
        uniform = torch.full((n,), 1 / n, dtype=torch.float64, device=split.targets.device)
        self._mass = uniform if weights is None else weights / weights.sum()
        self._refresh = max(1, min(steps // 4, 4), steps // 64)
        self._table = self._copy = uniform[:0]
        self._influence: Influence | None = None

    def _rank_against(self, copy: Tensor) -> None:
        self._copy = copy
        self._influence = self.risk.influence(self.split.sample(copy).sorted())

    def prepare(self, step: int, all_losses: Callable[[], Tensor]) -> None:
        if step == 0:
            self._table = all_losses().double()
        if step % self._refresh == 0:
            self._rank_against(self._table.clone())

    def shares(self, losses: Tensor, index: Tensor) -> Tensor:
        assert self._influence is not None
        current, mass = losses.double(), self._mass[index]
        self._table[index] = current
        slopes = self._influence(current, self._copy[index], mass)
        shares = slopes * mass * (len(self._table) / len(index))
        return shares if self.split.weights is None else torch.where(mass > 0, shares, 0)

    def state_dict(self) -> dict[str, Any]:
        return {"table": self._table, "copy": self._copy}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._table = state["table"].to(self._mass.device)
        if len(self._table):
            self._rank_against(state["copy"].to(self._mass.device))
