"""Estimating, from a minibatch, each example's share ∂ρ/∂ℓ in the gradient of a risk.

A share depends on how the example's loss ranks among all the training losses, and a batch shows
only a few of those. The estimators differ in what they rank a loss against: the rest of its batch,
a table of every example's latest loss, or running means of the groups' losses.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.data.examples import Examples
from riskrun.errors import InputError
from riskrun.progress import log
from riskrun.risks import (
    KL,
    ChiSquare,
    Combination,
    DistortionRisk,
    Mean,
    Risk,
    Sample,
    Smoothed,
    Sorted,
    sorting,
)
from riskrun.risks.base import Influence, terms_of
from riskrun.risks.sample import uniform_survival
from riskrun.training.settings import Settings

#: The factor by which a step discounts the earlier batches in a group's running mean.
RETENTION = 0.9
#: The step size of the groups' weights. A weight, as a multiple of the uniform one, moves by this
#: times √groups times the group's excess loss over the mean loss. More groups have further to go.
GROUP_STEP_SIZE = 0.01
#: The most examples for which a distortion's levels are tabulated, at 64 bytes each.
MAX_TABULATED = 500_000


class Estimator(ABC):
    """Turns the losses of a batch from ``split`` into their shares in the gradient of ``risk``."""

    def __init__(self, risk: Risk, split: Examples) -> None:
        self.risk, self.split = risk, split

    def aim_at(self, risk: Risk) -> None:
        """Estimate another risk of the same form from now on. Neither may need groups."""
        self.risk = risk

    def prepare(self, step: int, all_losses: Callable[[], Tensor]) -> None:  # noqa: B027
        """Called before each step. ``all_losses`` computes every training example's loss."""

    @abstractmethod
    def shares(self, losses: Tensor, index: Tensor) -> Tensor:
        """``[batch]``: the weight of each example's gradient. ``index`` has their rows."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Continue from what :meth:`state_dict` returned."""


def choose_estimator(
    objective: Risk, split: Examples, kind: str, steps_per_epoch: int
) -> Estimator:
    """``kind`` is the key ``estimator``. It applies to the objective's terms that ignore groups."""
    if steps_per_epoch == 1:
        return WithinBatch(objective, split)
    plain, of_means = objective.split() if objective.needs_groups else (objective, None)
    if of_means is not None:
        rest = None if plain is None else choose_estimator(plain, split, kind, steps_per_epoch)
        return RunningGroups(objective, split, rest)
    if kind != "memory":
        return WithinBatch(objective, split)
    objective.influence(Sorted(torch.zeros(1, dtype=torch.float64)))  # raises if the risk has none
    if isinstance(objective, DistortionRisk) and TabulatedMemory.suits(objective, split):
        return TabulatedMemory(objective, split, steps_per_epoch)
    return Memory(objective, split, steps_per_epoch)


def for_small_batches(settings: Settings, risk: Risk, batch_size: int, n: int) -> Settings:
    """The settings for batches that hold, on average, less than one example of the risk's tail.

    The risk of such a batch is a milder one, so ``estimator=auto`` becomes ``memory``.
    """
    share = _tail_share(risk, n)
    if batch_size * share >= 0.98:
        return settings
    cause = (
        f"batch_size={batch_size} is too small for {risk.name}: a batch holds only "
        f"{batch_size * share:.2g} examples of its tail"
    )
    enough = f"a batch_size of at least {min(round(1 / share), n)}"
    # An example of the tail then has over ten times the weight of a whole batch.
    has_long_steps = batch_size * max(share, 1 / n) < 0.1 and settings.max_step is None
    if settings.estimator == "auto":
        if any(
            type(term).influence is Risk.influence and not term.needs_groups
            for _, term in terms_of(risk)
        ):
            raise InputError(f"{cause}. Use {enough}, or estimator=batch for a milder risk.")
        used = "estimator=memory max_step=0.5" if has_long_steps else "estimator=memory"
        log.info("%s. So training uses %s. Set estimator to overrule that.", cause, used)
        max_step = 0.5 if has_long_steps else settings.max_step
        return replace(settings, estimator="memory", max_step=max_step)
    if settings.estimator == "batch":
        log.warning(
            "%s, so a milder risk is minimised. Use estimator=memory, or %s.", cause, enough
        )
    elif has_long_steps:
        log.warning("%s, and those take very long steps. If unstable, set max_step=0.5.", cause)
    return settings


def _tail_share(risk: Risk, n: int) -> float:
    """The share of ``n`` examples that the risk's narrowest term rests on, or inf if unknown."""
    share = math.inf
    for _, term in terms_of(risk):
        if isinstance(term, ChiSquare | KL):
            # A divergence ball acts like the smallest tail that could take all the weight.
            divergence = term.radius if isinstance(term, KL) else math.log1p(term.radius)
            share = min(share, max(math.exp(-divergence), 1 / n))
        distortion = term.risk if isinstance(term, Smoothed) else term
        if isinstance(distortion, DistortionRisk):
            # Measure a smooth distortion on only 1,000 examples. With more, its largest weight
            # relative to the mean weight may grow without limit.
            size = 100_000 if distortion.is_ramp else 1000
            ties = Sorted(torch.zeros(size, dtype=torch.float64))
            share = min(share, distortion.effective_size(ties) / size)
    return share


class WithinBatch(Estimator):
    """Uses the batch's own risk.

    That is exact for the full batch, but small batches understate the tail.
    """

    def shares(self, losses: Tensor, index: Tensor) -> Tensor:
        if self.split.weight_tensor is None:
            return self.risk.shares(self.split.sample(losses, index))
        sample, weightless = batch_sample(self.split, losses, index)
        return torch.where(weightless, 0, self.risk.shares(sample))


def batch_sample(split: Examples, losses: Tensor, index: Tensor) -> tuple[Sample, Tensor]:
    """A batch's sample, and whether its weights are all 0, so that its risk must not count.

    An ``if`` on that would wait for a GPU, so such a batch gets equal weights.
    """
    if split.weight_tensor is None:
        return split.sample(losses, index), losses.new_zeros((), dtype=torch.bool)
    weights, groups = split.weight_tensor[index], split.group_codes
    weightless = weights.sum() == 0
    weights = torch.where(weightless, 1, weights)
    return Sample(losses, weights, None if groups is None else groups[index]), weightless


class Memory(Estimator):
    """Ranks each current loss against a table of every example's latest loss.

    The ranks come from a snapshot of the table, which is taken and sorted every few steps. OCE and
    moment risks take their statistics from it: the optimal shift, the normaliser, the mean.
    """

    def __init__(self, risk: Risk, split: Examples, steps_per_epoch: int) -> None:
        super().__init__(risk, split)
        n, weights = len(split), split.weight_tensor
        uniform = torch.full((n,), 1 / n, dtype=torch.float64, device=split.targets.device)
        self._mass = uniform if weights is None else weights / weights.sum()
        self._steps_per_snapshot = max(1, min(steps_per_epoch // 4, 4), steps_per_epoch // 64)
        self._table = self._snapshot = uniform[:0]
        self._influence: Influence | None = None

    def _rank_against(self, snapshot: Tensor) -> None:
        self._snapshot = snapshot
        self._influence = self.risk.influence(self.split.sample(snapshot).sorted())

    def aim_at(self, risk: Risk) -> None:
        super().aim_at(risk)
        if len(self._snapshot):
            self._rank_against(self._snapshot)

    def prepare(self, step: int, all_losses: Callable[[], Tensor]) -> None:
        if step == 0:
            self._table = all_losses().double()
        if step % self._steps_per_snapshot == 0:
            self._rank_against(self._table.clone())

    def shares(self, losses: Tensor, index: Tensor) -> Tensor:
        assert self._influence is not None
        current, mass = losses.double(), self._mass[index]
        self._table[index] = current
        slopes = self._influence(current, self._snapshot[index], mass)
        shares = slopes * mass * (len(self._table) / len(index))
        return shares if self.split.weights is None else torch.where(mass > 0, shares, 0)

    def state_dict(self) -> dict[str, Any]:
        return {"table": self._table, "copy": self._snapshot}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._table = state["table"].to(self._mass.device)
        if len(self._table):
            self._rank_against(state["copy"].to(self._mass.device))


class TabulatedMemory(Memory):
    """:class:`Memory` at three times the speed, for a distortion of unweighted losses on the CPU.

    An example's share is then the slope of the distortion g between two levels that depend only on
    the example's ranks. So g is tabulated once, at every rank.
    """

    def __init__(self, risk: DistortionRisk, split: Examples, steps_per_epoch: int) -> None:
        super().__init__(risk, split, steps_per_epoch)
        self.aim_at(risk)

    def aim_at(self, risk: Risk) -> None:
        assert isinstance(risk, DistortionRisk)
        self.risk, n = risk, len(self.split)
        survival, mass = uniform_survival(n, self._mass.device), 1 / n
        # The mass of the other examples from each rank up. The first half is for an example whose
        # own entry in the snapshot lies below that rank, and the second for one whose does not.
        others = torch.cat([survival, survival - mass])
        # Rows of (g(level), level), at the upper and the lower end of the example's own mass.
        self._upper_ends, self._lower_ends = (
            torch.stack([risk.levels_near(levels), levels], 1).numpy()
            for levels in (others + mass, others)
        )

    @staticmethod
    def suits(risk: Risk, split: Examples) -> bool:
        is_plain = split.targets.is_cpu and split.weights is None and len(split) <= MAX_TABULATED
        return is_plain and type(risk).influence is DistortionRisk.influence

    def _rank_against(self, snapshot: Tensor) -> None:
        self._snapshot, self._ordered = snapshot, sorting.sorted_values(snapshot.numpy())

    def shares(self, losses: Tensor, index: Tensor) -> Tensor:
        rows, ordered, n = index.numpy(), self._ordered, len(self._ordered)
        current = losses.numpy().astype(np.float64, copy=False)
        stored = self._snapshot.numpy()[rows]
        self._table.numpy()[rows] = current
        at = ordered.searchsorted(current)
        # The searches take most of the time, and the second differs only for a tie.
        is_tied = (ordered.take(at, mode="clip") == current).any()
        above = ordered.searchsorted(current, "right") if is_tied else at
        at, above = at + (n + 1) * (stored >= current), above + (n + 1) * (stored > current)
        rise, run = (self._upper_ends.take(at, 0) - self._lower_ends.take(above, 0)).T
        return torch.from_numpy(rise / run * (1 / n) * (n / len(rows)))


class RunningGroups(Estimator):
    """Group DRO: weighs the groups by running means of their losses, as a batch's own are noisy.

    An example's share is its group's weight, divided by the number of that group's examples in an
    average batch. ``rest`` estimates the objective's terms that ignore groups.
    """

    def __init__(self, risk: Risk, split: Examples, rest: Estimator | None) -> None:
        super().__init__(risk, split)
        self._rest = rest
        of_means, codes = risk.split().of_means, split.group_codes
        assert of_means is not None and codes is not None
        self._terms = of_means.terms if isinstance(of_means, Combination) else [(1.0, of_means)]
        ones = torch.ones_like(codes, dtype=torch.float64)
        mass = ones if split.weight_tensor is None else split.weight_tensor.double()
        # CUDA has no deterministic bincount with weights.
        totals = torch.bincount(codes.cpu(), mass.cpu()).to(mass.device)
        #: Each example's share of its group's mass.
        self._within = torch.where(mass > 0, mass / totals[codes], 0)
        # Groups without mass are left out. Their examples get no share, and are assigned to another
        # group.
        self._codes = ((totals > 0).cumsum(0) - 1).clamp(min=0)[codes]
        zeros = totals.new_zeros(count := int(totals.count_nonzero()))
        self._state = {
            "means": zeros,  # [groups]: the running mean losses
            "seen": zeros,  # [groups]: the discounted mass behind each mean
            "weights": zeros.expand(len(self._terms), count) + 1 / count,  # [terms, groups]
        }

    def prepare(self, step: int, all_losses: Callable[[], Tensor]) -> None:
        if step == 0:
            all_losses = cache(all_losses)
            self._state["means"] = self._sums(all_losses().double(), self._codes, self._within)
        if self._rest is not None:
            self._rest.prepare(step, all_losses)

    def shares(self, losses: Tensor, index: Tensor) -> Tensor:
        state, codes, within = self._state, self._codes[index], self._within[index]
        seen = RETENTION * state["seen"] + self._sums(torch.ones_like(within), codes, within)
        changes = self._sums(losses.double() - state["means"][codes], codes, within)
        means = state["means"] + changes / seen.clamp(min=1e-300)
        weights = [
            self._next_weights(risk, before, means)
            for (_, risk), before in zip(self._terms, state["weights"], strict=True)
        ]
        self._state = {"means": means, "seen": seen, "weights": torch.stack(weights)}
        total = torch.stack([c * w for (c, _), w in zip(self._terms, weights, strict=True)]).sum(0)
        shares = total[codes] * within * (len(self.split) / len(index))
        return shares if self._rest is None else shares + self._rest.shares(losses, index)

    def _sums(self, values: Tensor, codes: Tensor, within: Tensor) -> Tensor:
        """``[groups]``: each group's sum of ``values`` times ``within``."""
        terms = torch.where(within > 0, values * within, 0)
        return torch.zeros_like(self._state["seen"]).index_add(0, codes, terms)

    @staticmethod
    def _next_weights(risk: Risk, weights: Tensor, means: Tensor) -> Tensor:
        """One term's group weights after a step.

        A concave distortion's own weights jump when two groups swap ranks, which happens constantly
        at the optimum. So these weights take a gradient step towards the worse groups instead, and
        are projected back onto the set of weights that the risk allows. Smoothing by ½ is that
        projection.
        """
        if not (isinstance(risk, DistortionRisk) and risk.is_concave):
            return torch.lerp(risk.shares(Sample(means)), weights, RETENTION)
        if isinstance(risk, Mean):
            return weights
        rise = GROUP_STEP_SIZE * len(means) ** 0.5 * means / means.abs().mean().clamp(min=1e-300)
        return Smoothed(risk, 0.5).shares(Sample(weights * len(means) + rise))

    def state_dict(self) -> dict[str, Any]:
        return {**self._state, "rest": {} if self._rest is None else self._rest.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = {name: state[name].to(self._codes.device) for name in self._state}
        if self._rest is not None:
            self._rest.load_state_dict(state["rest"])
