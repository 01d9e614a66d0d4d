"""What trees and a blend's members are fitted to: raw scores, and the losses that they have."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from riskrun.data.examples import Examples
from riskrun.data.inputs import TensorInputs
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.risks import Mean, Risk
from riskrun.risks.base import effective_count
from riskrun.training.losses import LOSSES, Loss
from riskrun.training.metrics import best_constant, without_inputs
from riskrun.training.solver import Problem


def table_of(split: Examples, model: str) -> Tensor:
    """A split's inputs as float32 rows on the CPU."""
    if not isinstance(split.inputs, TensorInputs):
        raise InputError(f"model={model} needs a table, or arrays in memory. Try model=mlp.")
    return split.inputs.values.cpu().reshape(len(split), -1).float()


def outlier_cap(sizes: Tensor) -> Tensor:
    """The size above which the largest tenth lie."""
    rank = max(1, len(sizes) * 9 // 10)
    return sizes.cpu().kthvalue(rank).values.to(sizes.device)  # CUDA's may be nondeterministic


def median(values: Tensor) -> Tensor:
    """The lower median along the first axis. CUDA's own is not deterministic."""
    return values.cpu().median(0).values.to(values.device)


def typical(errors: Tensor) -> Tensor:
    """The mean size of the errors that are not 0, the largest tenth capped against outliers."""
    if not len(sizes := errors[errors != 0].abs()):
        return errors.new_zeros(())
    return sizes.clamp(max=outlier_cap(sizes)).mean()


def carriers(objective: Risk, rows: Examples) -> float:
    """About how many rows the objective rests on."""
    losses = torch.rand(len(rows), generator=torch.Generator().manual_seed(0)).double()
    return effective_count(objective.shares(rows.sample(losses)))


@dataclass
class Criterion:
    """Scores are ``[rows, width]``: a value, the second class's logit, or all logits.

    ``rows`` has targets, weights and groups, but no inputs. ``task`` says what a score stands for.
    """

    rows: Examples
    task: Task
    loss: Loss
    objective: Risk

    @classmethod
    def of(cls, problem: Problem, model: str) -> "Criterion":
        runner, split = problem.runner, problem.splits["train"]
        if problem.world.size > 1:
            raise InputError(f"model={model} runs in one process. Start it without torchrun.")
        if split.targets.ndim > 1:
            raise InputError(f"model={model} predicts one target. For several, use model=mlp.")
        task, rows = runner.task, without_inputs(split)
        made = cls(rows, task, runner.loss, problem.objective)
        scores = torch.zeros(len(rows), made.width, dtype=torch.float64, requires_grad=True)
        runner.check_loss(task.predictions(scores), rows.targets, trains=True)
        return made

    @property
    def is_least_squares(self) -> bool:
        return self.loss is LOSSES["squared"]

    def standardised(self) -> "Criterion":
        """The same with scores around 0 and of about size 1, whatever the data's own scale."""
        if self.task.classes is not None:
            return self
        centre = self.task.shift + self.task.scale * float(self.start())
        errors = self.rows.targets - centre
        scale = float(errors.square().mean().sqrt() if self.is_least_squares else typical(errors))
        return replace(self, task=replace(self.task, shift=centre, scale=scale or 1.0))

    def take(self, rows: np.ndarray) -> "Criterion":
        return replace(self, rows=self.rows.take(rows))

    @property
    def width(self) -> int:
        return self.task.score_width

    @cached_property
    def mass(self) -> Tensor:
        """The sample weights, scaled to a mean of 1."""
        weights = self.rows.weights
        if weights is None or not weights.any():
            return torch.ones(len(self.rows), dtype=torch.float64)
        return weights / weights.mean()

    @cached_property
    def values(self) -> Tensor:
        """A regression's targets as scores."""
        return (self.rows.targets - self.task.shift) / self.task.scale

    @cached_property
    def carriers(self) -> float:
        return carriers(self.objective, self.rows)

    def start(self) -> Tensor:
        """The score before any fitting: the best constant value, or the classes' shares."""
        return self._start.clone()

    @cached_property
    def _start(self) -> Tensor:
        if self.is_least_squares:
            return (self.values * self.mass).mean(0, True)
        if self.task.classes is None:
            constant = best_constant(self.rows, self.task, self.loss, Mean())
            return (constant.reshape(1) - self.task.shift) / self.task.scale
        logs = (self.rows.targets.bincount(self.mass, self.task.outputs) + 0.5).log()
        return logs.diff() if self.width == 1 else logs - logs.mean()

    def losses(self, scores: Tensor, index: Tensor | None = None) -> Tensor:
        targets = self.rows.targets if index is None else self.rows.targets[index]
        return self.loss(self.task.predictions(scores), targets)

    def risk(self, scores: Tensor) -> Tensor:
        return self.objective(self.rows.sample(self.losses(scores)))

    def for_fitting(self) -> "Criterion":
        """Classes are fitted by cross-entropy, whose Hessian trees need, whatever judges them."""
        return self if self.task.classes is None else replace(self, loss=LOSSES["cross_entropy"])

    def balanced(self) -> "Criterion":
        """The same with weights under which every group counts equally."""
        groups, mass = self.rows.group_codes, self.mass
        assert groups is not None
        weights = (mass / groups.bincount(mass)[groups]).nan_to_num(0)
        return replace(self, rows=replace(self.rows, weights=weights))

    def tilted_mass(self, scores: Tensor, tilt: float, index: Tensor | None = None) -> Tensor:
        """(1 − s) + s·n·∂ρ/∂ℓ for the tilt s. Negative slopes count as 0."""
        mass, weights = self.mass if index is None else self.mass[index], self.rows.weights
        if not tilt or (weights is not None and not weights.any()):
            return mass
        sample = self.rows.sample(self.losses(scores.detach().double(), index), index)
        shares = self.objective.shares(sample).clamp(min=0).double()
        if not 0 < (level := shares.mean()) < torch.inf:
            return mass
        return torch.lerp(mass, shares / level, tilt)

    def tilted_loss(self, scores: Tensor, tilt: float) -> float:
        """What a member is stopped by: its loss under :meth:`tilted_mass`.

        One row's worth of the labels counts as unknown. Otherwise a few rows that are all
        classified rightly would pick the most confident model.
        """
        if self.task.classes is None:
            losses = self.losses(scores)
        else:
            logits, doubt = self.task.predictions(scores), 1 / (len(scores) + 1)
            losses = functional.cross_entropy(
                logits, self.rows.targets, reduction="none", label_smoothing=doubt
            )
        return float((losses * self.tilted_mass(scores, tilt)).mean())
