"""What boosted trees and a blend's members are fitted to: raw scores, and their losses."""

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
from riskrun.models.scaling import typical_error
from riskrun.risks import Mean, Risk
from riskrun.risks.base import effective_count
from riskrun.training.losses import LOSSES, Loss
from riskrun.training.metrics import best_constant, without_inputs
from riskrun.training.solver import Problem


def table_of(split: Examples, model: str) -> Tensor:
    """A split's inputs as float32 ``[rows, columns]`` on the CPU. ``model`` is for the message."""
    if not isinstance(split.inputs, TensorInputs):
        raise InputError(f"model={model} needs a table, or arrays in memory. Try model=mlp.")
    return split.inputs.values.cpu().reshape(len(split), -1).float()


def effective_rows(objective: Risk, examples: Examples) -> float:
    """The objective's effective sample size on these examples, if their losses were random."""
    losses = torch.rand(len(examples), generator=torch.Generator().manual_seed(0)).double()
    return effective_count(objective.shares(examples.sample(losses)))


@dataclass
class Criterion:
    """Turns the scores of some examples into their losses and their risk.

    Scores are float ``[rows, width]``: a regression's scaled value, the second class's logit, or
    all classes' logits. ``task`` turns them into predictions. ``examples`` is on the CPU, and has
    the targets, weights and groups, but no inputs.
    """

    examples: Examples
    task: Task
    loss: Loss
    objective: Risk

    @classmethod
    def of(cls, problem: Problem, model: str) -> "Criterion":
        """The criterion of the training split. Refuses a problem that ``model`` cannot fit."""
        runner, split = problem.runner, problem.splits["train"]
        if problem.world.size > 1:
            raise InputError(f"model={model} runs in one process. Start it without torchrun.")
        if split.targets.ndim > 1:
            raise InputError(f"model={model} predicts one target. For several, use model=mlp.")
        criterion = cls(without_inputs(split), runner.task, runner.loss, problem.objective)
        scores = torch.zeros(len(split), criterion.width, dtype=torch.float64, requires_grad=True)
        runner.check_loss(runner.task.predictions(scores), criterion.targets, trains=True)
        return criterion

    @property
    def width(self) -> int:
        return self.task.score_width

    @property
    def is_regression(self) -> bool:
        return self.task.classes is None

    @property
    def is_least_squares(self) -> bool:
        return self.loss is LOSSES["squared"]

    @property
    def targets(self) -> Tensor:
        return self.examples.targets

    @cached_property
    def scaled_targets(self) -> Tensor:
        """A regression's targets ``[rows]`` on the scale of the scores."""
        return (self.targets - self.task.shift) / self.task.scale

    @cached_property
    def weights(self) -> Tensor:
        """The sample weights ``[rows]``, scaled to a mean of 1."""
        weights = self.examples.weight_tensor
        if weights is None or not weights.any():
            return torch.ones(len(self.examples), dtype=torch.float64)
        return weights / weights.mean()

    def baseline(self) -> Tensor:
        """The score ``[width]`` before any fitting: the best constant, or the classes' log-odds."""
        return self._baseline.clone()

    @cached_property
    def _baseline(self) -> Tensor:
        if self.is_least_squares:
            return (self.scaled_targets * self.weights).mean(0, True)
        if self.is_regression:
            constant = best_constant(self.examples, self.task, self.loss, Mean())
            return (constant.reshape(1) - self.task.shift) / self.task.scale
        logs = (self.targets.bincount(self.weights, self.task.outputs) + 0.5).log()
        return logs.diff() if self.width == 1 else logs - logs.mean()

    def losses(self, scores: Tensor, index: Tensor | None = None) -> Tensor:
        """The losses of all examples, or of those at ``index``, given their scores."""
        targets = self.targets if index is None else self.targets[index]
        return self.loss(self.task.predictions(scores), targets)

    def risk(self, scores: Tensor) -> Tensor:
        return self.objective(self.examples.sample(self.losses(scores)))

    def tilted_weights(self, scores: Tensor, tilt: float, index: Tensor | None = None) -> Tensor:
        """Row weights that lean towards the objective ρ: (1 − tilt)·weights + tilt·n·∂ρ/∂ℓ.

        Negative derivatives count as 0.
        """
        weights = self.weights if index is None else self.weights[index]
        given = self.examples.weight_tensor
        if not tilt or (given is not None and not given.any()):
            return weights
        sample = self.examples.sample(self.losses(scores.detach().double(), index), index)
        shares = self.objective.shares(sample).clamp(min=0).double()
        if not 0 < (mean_share := shares.mean()) < torch.inf:
            return weights
        return torch.lerp(weights, shares / mean_share, tilt)

    def validation_loss(self, scores: Tensor, tilt: float = 0.0) -> float:
        """The mean loss under :meth:`tilted_weights`, by which members are stopped and tuned.

        Classes are judged by cross-entropy, with one row's worth of label smoothing. Otherwise a
        few rows that are all classified correctly would favour the most confident model.
        """
        if self.is_regression:
            losses = self.losses(scores)
        else:
            logits, smoothing = self.task.predictions(scores), 1 / (len(scores) + 1)
            losses = functional.cross_entropy(
                logits, self.targets, reduction="none", label_smoothing=smoothing
            )
        return float((losses * self.tilted_weights(scores, tilt)).mean())

    # Variants

    def take(self, rows: np.ndarray) -> "Criterion":
        return replace(self, examples=self.examples.take(rows))

    def under_mean(self) -> "Criterion":
        """A copy whose objective is the mean."""
        return replace(self, objective=Mean())

    def for_fitting(self) -> "Criterion":
        """A copy whose loss for classes is cross-entropy, which has the Hessian that trees need."""
        return self if self.is_regression else replace(self, loss=LOSSES["cross_entropy"])

    def balanced(self) -> "Criterion":
        """A copy with weights under which every group counts equally."""
        groups = self.examples.group_codes
        assert groups is not None
        weights = (self.weights / groups.bincount(self.weights)[groups]).nan_to_num(0)
        return replace(self, examples=replace(self.examples, weights=weights.numpy()))

    def standardised(self) -> "Criterion":
        """A copy whose scores lie around 0 and have about size 1, whatever the targets' scale."""
        if not self.is_regression:
            return self
        centre = self.task.shift + self.task.scale * float(self.baseline())
        errors = self.targets - centre
        size = errors.square().mean().sqrt() if self.is_least_squares else typical_error(errors)
        return replace(self, task=replace(self.task, shift=centre, scale=float(size) or 1.0))
