"""Gradient descent on a risk ρ: θ ← θ − η(∇ρ + w), Eq. (7) of the paper that README.md cites.

One step is :meth:`GradientDescent._take_step`. It gets ∇ρ for a batch from a ``RiskGradient``, and
hands it to the ``Update``, which clips it, adds the noise w, and moves the parameters at rate η.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from riskrun.data.randomness import derive, generator
from riskrun.errors import InputError
from riskrun.training.averaging import measure_statistics
from riskrun.training.estimators import choose_estimator, for_small_batches
from riskrun.training.gradient import LinearGradient, RiskGradient
from riskrun.training.losses import ModifiedLoss
from riskrun.training.ramp import Ramp, ramps
from riskrun.training.runner import AfterChunk, Evaluation, even_slices
from riskrun.training.schedules import stationarity_bound
from riskrun.training.solver import Problem, Solver
from riskrun.training.update import Update


class GradientDescent(Solver):
    """Takes steps on batches in a seeded order.

    Every random stream derives from (seed, purpose, step), so a checkpoint needs no random state.
    """

    takes_steps = True
    if_unstable = "Try a lower lr, or max_step=0.5."

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        runner, split, objective, world = self.runner, self.split, problem.objective, self.world
        n = len(split)
        settings = self.settings = self.settings.resolved(n)
        runner.check(split, seed=settings.seed)
        self.batch_size = n if settings.batch_size == "full" else min(settings.batch_size, n)
        self._batches = even_slices(0, n, self.batch_size)
        self.per_epoch, self.epochs = len(self._batches), int(settings.epochs)
        self.total = self.per_epoch * self.epochs
        self._check_batch_norm()

        if self.batch_size < n:  # the run's own settings keep ``auto``
            settings = for_small_batches(settings, objective, self.batch_size, n)
        self.estimator = choose_estimator(objective, split, settings.estimator, self.per_epoch)
        if ramps(objective, settings.ramp):
            unit = runner.loss.unit(runner.task)
            self.estimator = Ramp(self.estimator, settings, self.total, unit)
        is_plain = not (problem.modifiers or problem.learnt or settings.compile)
        is_linear = is_plain and LinearGradient.suits(runner, split, world, self.batch_size)
        kind = LinearGradient if is_linear else RiskGradient
        self.gradient = kind(runner, split, self.estimator, world, self.batch_size)
        self.gradient.also_train(problem.learnt)
        if problem.modifiers:
            self.gradient.modified_loss = ModifiedLoss(problem.modifiers, split)
        self.update = Update(self.gradient, settings, problem.factories, self.per_epoch)
        self.reads_figures = settings.schedule == "theory" or self.update.schedule.watches
        #: Shows if any training loss was not finite. On a GPU it is a tensor, read once an epoch.
        self._loss_sum: Tensor | float = 0.0

    def _check_batch_norm(self) -> None:
        per_worker = len(self.split) // self.per_epoch // self.world.size
        chunks = max(1, math.ceil(per_worker / self.settings.chunk_size))
        if per_worker // chunks < 2 and self.runner.has_batch_norm:
            raise InputError(
                "Batch norm needs at least 2 examples at a time on each worker. Raise batch_size "
                "and chunk_size, or use a model without it, such as model.norm=group."
            )

    def advance(self, epoch: int) -> Iterator[None]:
        """Take the steps that remain of this epoch, and yield after each.

        Between epochs the model holds what is to be evaluated, which may be averaged weights.
        """
        averager = self.update.averager
        if self.step < epoch * self.per_epoch:
            if averager is not None:
                averager.train()
            order = self._shuffled("order", self.step // self.per_epoch)
            self.runner.model.train()
            for batch in self._batches[self.step % self.per_epoch :]:
                if not self._take_step(order[batch]):
                    return
                yield
            if self.world.size > 1:  # each worker's batch norm has seen only its own examples
                named = self.runner.model.named_buffers()
                self.world.add_up([b for k, b in named if "running_" in k], 1 / self.world.size)
        if averager is not None:
            averager.eval()
            measure_statistics(self.gradient, self.batch_size, self.settings.seed)

    def _take_step(self, batch: Tensor) -> bool:
        """Take one step on the examples with these indices, and return whether it was taken.

        On the CPU, a loss that is not finite prevents the step. Nothing is read back from a GPU.
        """
        self.estimator.prepare(self.step, self._all_losses)
        key = derive(self.settings.seed, "step", self.step)
        losses = self.gradient(batch, key)
        total = losses.sum(dtype=torch.float64)
        self._loss_sum += total.item() if total.is_cpu else total
        if total.is_cpu and not self.is_finite():
            return False
        self.update(self.gradient.gradients(), self.step, lambda: self.gradient.risk(batch, key))
        self.step += 1
        for observe in self.after_step:
            observe(batch, losses)
        return True

    def _shuffled(self, *stream: object) -> Tensor:
        """The training examples' indices, in the order that this random stream gives."""
        order = generator(self.settings.seed, *stream).permutation(len(self.split))
        return torch.from_numpy(order).to(self.split.index_device, non_blocking=True)

    def _all_losses(self) -> Tensor:
        """Every training example's loss in training mode, for an estimator to start from."""
        order, key = self._shuffled("memory"), derive(self.settings.seed, "memory")
        # Where examples affect each other, as under batch norm, the chunks are like the batches.
        limit = None if self.gradient.skips_zeros else max(self.batch_size, 4)
        losses, _ = self.gradient.losses(order, key, limit)
        return torch.empty_like(losses).index_put_((order,), losses)

    def evaluate(self, name: str, after_chunk: AfterChunk) -> Evaluation:
        return self.gradient.evaluate(self.problem.splits[name], after_chunk)

    def is_finite(self) -> bool:
        """Whether every training loss so far was finite. This waits for the device."""
        return math.isfinite(self._loss_sum)

    def note_objective(self, value: float) -> None:
        self.update.schedule.objective = value

    def rate(self) -> float | None:
        return self.update.schedule.rate(self.step - 1) if self.step else None

    def log_rows(self, first_objective: float) -> dict[str, dict[str, Any]]:
        if self.settings.schedule != "theory":
            return {}
        mean = float(self.update.squared_norms) / self.step
        first_objective *= self.runner.loss.unit(self.runner.task) / self.gradient.unit
        bound = stationarity_bound(self.settings, first_objective, self.step, self.total)
        return {"theory": {"steps": self.step, "mean_squared_gradient_norm": mean, "bound": bound}}

    def epochs_begun(self, state: dict[str, Any]) -> int:
        return math.ceil(state["step"] / self.per_epoch)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "update": self.update.state_dict(),
            "estimator": self.estimator.state_dict(),
            "unit": self.gradient.unit,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        # If the checkpoint has no divisor for the gradient, training used ``Loss.unit``.
        self.gradient.unit = state["unit"] or self.runner.loss.unit(self.runner.task)
        self.update.load_state_dict(state["update"])
        self.estimator.load_state_dict(state["estimator"])
