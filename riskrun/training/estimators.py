"""What a batch's losses are ranked against. An estimator turns them into ∂ρ/∂ℓ."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.data.split import Split
from riskrun.risks import (
    Combination,
    DistortionRisk,
    Mean,
    Risk,
    Sample,
    Smoothed,
    Sorted,
    host,
)
from riskrun.risks.base import Influence
from riskrun.risks.sample import uniform_survival

#: What remains, after a step, of the earlier batches' part in a group's running mean.
RETENTION = 0.9
#: A step moves a group's weight, as a multiple of an equal one, by this much times √groups for each
#: mean loss by which the group is worse than the others. More groups have further to go.
ASCENT = 0.01
#: The most examples for which a distortion's levels are tabulated, at 64 bytes each.
TABULATED = 500_000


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


class TabulatedMemory(Memory):
    """The same numbers in a third of the time, for a distortion of unweighted losses on the CPU.

    An example's slope then depends only on its ranks, so the levels at all ranks are made once.
    """

    def __init__(self, risk: DistortionRisk, split: Split, steps: int) -> None:
        super().__init__(risk, split, steps)
        survival, mass = uniform_survival(len(split), self._mass.device), 1 / len(split)
        # The mass of the other examples from each rank on: first if the example's own entry in the
        # table lies below, and then if it is among them.
        others = torch.cat([survival, survival - mass])
        self._tops, self._bottoms = (
            torch.stack([risk.levels_near(ends), ends], 1).numpy()
            for ends in (others + mass, others)
        )

    @staticmethod
    def suits(risk: Risk, split: Split) -> bool:
        is_plain = split.targets.is_cpu and split.weights is None and len(split) <= TABULATED
        return is_plain and type(risk).influence is DistortionRisk.influence

    def _rank_against(self, copy: Tensor) -> None:
        self._copy, self._ordered = copy, host.sorted_values(copy.numpy())

    def shares(self, losses: Tensor, index: Tensor) -> Tensor:
        rows, ordered, n = index.numpy(), self._ordered, len(self._ordered)
        current, stored = losses.numpy().astype(np.float64, copy=False), self._copy.numpy()[rows]
        self._table.numpy()[rows] = current
        at = ordered.searchsorted(current) + (n + 1) * (stored >= current)
        above = ordered.searchsorted(current, "right") + (n + 1) * (stored > current)
        rise, run = (self._tops.take(at, 0) - self._bottoms.take(above, 0)).T
        return torch.from_numpy(rise / run * (1 / n) * (n / len(rows)))


class RunningGroups(WithinBatch):
    """Weighs the groups by running means of their losses, since a batch's own are noisy or absent.

    An example's weight is its group's, over the number of that group's examples that a batch holds
    on average. ``rest`` estimates the objective's terms that ignore groups.
    """

    def __init__(self, risk: Risk, split: Split, rest: WithinBatch | None) -> None:
        super().__init__(risk, split)
        of_means, codes = risk.split().of_means, split.group_codes
        assert of_means is not None and codes is not None
        ones = torch.ones_like(codes, dtype=torch.float64)
        mass = ones if split.weights is None else split.weights.double()
        # CUDA has no deterministic bincount with weights.
        self._rest, totals = rest, torch.bincount(codes.cpu(), mass.cpu()).to(mass.device)
        self._within = torch.where(mass > 0, mass / totals[codes], 0)
        # Groups without weight are left out. Their examples, which get none, join any other.
        self._codes = ((totals > 0).cumsum(0) - 1).clamp(min=0)[codes]
        self._terms = of_means.terms if isinstance(of_means, Combination) else [(1.0, of_means)]
        zeros = totals.new_zeros(count := int(totals.count_nonzero()))
        self._state = {
            "means": zeros,
            "seen": zeros,
            "weights": zeros.expand(len(self._terms), count) + 1 / count,
        }

    def prepare(self, step: int, all_losses: Callable[[], Tensor]) -> None:
        if step == 0:
            all_losses = cache(all_losses)
            self._state["means"] = self._sums(all_losses().double(), self._codes, self._within)
        if self._rest is not None:
            self._rest.prepare(step, all_losses)

    def _sums(self, values: Tensor, codes: Tensor, within: Tensor) -> Tensor:
        terms = torch.where(within > 0, values * within, 0)
        return torch.zeros_like(self._state["seen"]).index_add(0, codes, terms)

    def _moved(self, risk: Risk, weights: Tensor, means: Tensor) -> Tensor:
        """One term's group weights after a step.

        Those of a concave distortion jump when two groups change places, which at the optimum they
        do all the time. So they climb toward the worse groups instead, and are projected back
        among the weights that the risk allows. Smoothing by ½ is that projection.
        """
        if not (isinstance(risk, DistortionRisk) and risk.is_concave):
            return torch.lerp(risk.shares(Sample(means)), weights, RETENTION)
        if isinstance(risk, Mean):
            return weights
        rise = ASCENT * len(means) ** 0.5 * means / means.abs().mean().clamp(min=1e-300)
        return Smoothed(risk, 0.5).shares(Sample(weights * len(means) + rise))

    def shares(self, losses: Tensor, index: Tensor) -> Tensor:
        state, codes, within = self._state, self._codes[index], self._within[index]
        seen = RETENTION * state["seen"] + self._sums(torch.ones_like(within), codes, within)
        changes = self._sums(losses.double() - state["means"][codes], codes, within)
        means = state["means"] + changes / seen.clamp(min=1e-300)
        weights = [
            self._moved(risk, before, means)
            for (_, risk), before in zip(self._terms, state["weights"], strict=True)
        ]
        self._state = {"means": means, "seen": seen, "weights": torch.stack(weights)}
        total = torch.stack([c * w for (c, _), w in zip(self._terms, weights, strict=True)]).sum(0)
        shares = total[codes] * within * (len(self.split) / len(index))
        return shares if self._rest is None else shares + self._rest.shares(losses, index)

    def state_dict(self) -> dict[str, Any]:
        return {**self._state, "rest": {} if self._rest is None else self._rest.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = {name: state[name].to(self._codes.device) for name in self._state}
        if self._rest is not None:
            self._rest.load_state_dict(state["rest"])


def choose_estimator(objective: Risk, split: Split, kind: str, steps: int) -> WithinBatch:
    """The estimator for epochs of so many ``steps``. ``kind`` is the ``estimator`` key."""
    if steps == 1:
        return WithinBatch(objective, split)
    plain, of_means = objective.split() if objective.needs_groups else (objective, None)
    if of_means is not None:
        rest = None if plain is None else choose_estimator(plain, split, kind, steps)
        return RunningGroups(objective, split, rest)
    if kind == "batch":
        return WithinBatch(objective, split)
    objective.influence(Sorted(torch.zeros(1, dtype=torch.float64)))  # refuses early
    if isinstance(objective, DistortionRisk) and TabulatedMemory.suits(objective, split):
        return TabulatedMemory(objective, split, steps)
    return Memory(objective, split, steps)
