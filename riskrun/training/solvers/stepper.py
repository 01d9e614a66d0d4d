"""Training steps: batches in a seeded order, the gradient, the update."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from riskrun.data.randomness import derive, generator
from riskrun.errors import InputError
from riskrun.keys.training import Settings
from riskrun.models.heads import head_parameters
from riskrun.progress import log
from riskrun.risks import KL, ChiSquare, DistortionRisk, Risk, Smoothed, Sorted
from riskrun.training.runner import Evaluation, even_slices
from riskrun.training.solver import Problem, Solver
from riskrun.training.solvers.estimators import choose_estimator
from riskrun.training.solvers.gradient import RiskGradient
from riskrun.training.solvers.linear import LinearGradient
from riskrun.training.solvers.update import Update, learning_rate, stationarity_bound


def small_batch_warning(risk: Risk, batch_size: int, n: int, settings: Settings) -> str | None:
    """Say so if a batch holds too few of the examples that carry the risk."""
    parts = [part for _, part in getattr(risk, "terms", [(1, risk)])]
    share = math.inf
    for part in parts:
        # A ball acts like a tail of the smallest share that could take all the weight.
        if isinstance(part, ChiSquare | KL):
            divergence = part.radius if isinstance(part, KL) else math.log1p(part.radius)
            share = min(share, max(math.exp(-divergence), 1 / n))
    parts = [part.risk if isinstance(part, Smoothed) else part for part in parts]
    for part in (part for part in parts if isinstance(part, DistortionRisk)):
        # A smooth risk is judged to a thousandth, since its top weight may have no limit.
        size = 100_000 if part.is_ramp else 1000
        share = min(share, part.carriers(Sorted(torch.zeros(size, dtype=torch.float64))) / size)
    if batch_size >= n or batch_size * share >= 0.98:
        return None
    if settings.estimator == "memory":
        if batch_size * max(share, 1 / n) >= 0.1 or settings.max_step is not None:
            return None
        return (
            f"Few batches of {batch_size} hold an example that carries {risk.name}, and those take "
            "very long steps. If training is unstable, set max_step=0.5 or raise batch_size."
        )
    return (
        f"batch_size={batch_size} is too small for {risk.name}: a batch holds only "
        f"{batch_size * share:.2g} of the examples that carry it, so a milder risk is minimised. "
        f"Use estimator=memory, or a batch_size of at least {min(round(1 / share), n)}."
    )


class Stepper(Solver):
    """Eq. (7). All randomness comes from (seed, purpose, step), so ``step`` is its position."""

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

        self.estimator = choose_estimator(objective, split, settings.estimator, self.per_epoch)
        if warning := small_batch_warning(objective, self.batch_size, n, settings):
            log.warning("%s", warning)
        is_linear = LinearGradient.suits(runner, split, world, self.batch_size)
        kind = LinearGradient if is_linear and not settings.compile else RiskGradient
        self.gradient = kind(runner, split, self.estimator, world, self.batch_size)
        head = head_parameters(runner.model) if settings.head_lr else set()
        self.update = Update(self.gradient.parameters, settings, self.total, head)
        #: Of all training losses. On a GPU it becomes a tensor, which is read once an epoch.
        self._sum: Tensor | float = 0.0

    def _check_batch_norm(self) -> None:
        share = len(self.split) // self.per_epoch // self.world.size
        chunks = max(1, math.ceil(share / self.settings.chunk_size))
        if share // chunks < 2 and self.runner.has_batch_norm:
            raise InputError(
                "Batch norm needs at least 2 examples at a time on each worker. Raise batch_size "
                "and chunk_size, or use a model without it, such as model.norm=group."
            )

    def _order(self, *stream: object) -> Tensor:
        order = generator(self.settings.seed, *stream).permutation(len(self.split))
        return torch.from_numpy(order).to(self.split.index_device, non_blocking=True)

    def _all_losses(self) -> Tensor:
        order, key = self._order("memory"), derive(self.settings.seed, "memory")
        limit = None if self.gradient.skips_zeros else max(self.batch_size, 4)
        losses = self.gradient.losses(order, key, limit)
        return torch.empty_like(losses).index_put_((order,), losses)

    def advance(self, epoch: int) -> Iterator[None]:
        if self.step < epoch * self.per_epoch:
            yield from self.finish_epoch()

    def evaluate(self, name: str, after_chunk: Callable[[int], None]) -> Evaluation:
        return self.gradient.evaluate(self.problem.splits[name], after_chunk)

    def epochs_begun(self, state: dict[str, Any]) -> int:
        return math.ceil(state["step"] / self.per_epoch)

    def rate(self) -> float | None:
        return learning_rate(self.settings, self.step - 1, self.total) if self.step else None

    def log_rows(self, first_objective: float) -> dict[str, dict[str, Any]]:
        if self.settings.schedule != "theory":
            return {}
        mean = float(self.update.squared_norms) / self.step
        first_objective *= self.runner.loss.unit(self.runner.task) / self.gradient.unit
        bound = stationarity_bound(self.settings, first_objective, self.step, self.total)
        return {"theory": {"steps": self.step, "mean_squared_gradient_norm": mean, "bound": bound}}

    def finish_epoch(self) -> Iterator[None]:
        """Take the steps that remain of this epoch, yielding after each.

        On a GPU nothing is read back. On the CPU a non-finite loss ends the epoch at once.
        """
        epoch, done = divmod(self.step, self.per_epoch)
        order = self._order("order", epoch)
        self.runner.model.train()
        for batch in self._batches[done:]:
            self.estimator.prepare(self.step, self._all_losses)
            losses = self.gradient(order[batch], derive(self.settings.seed, "step", self.step))
            total = losses.sum(dtype=torch.float64)
            self._sum += total.item() if total.is_cpu else total
            if total.is_cpu and not self.is_finite():
                return
            self.update(self.gradient.gradients(), self.step)
            self.step += 1
            yield
        if self.world.size > 1:  # each worker's batch norm has seen only its own examples
            statistics = [b for name, b in self.runner.model.named_buffers() if "running_" in name]
            self.world.add_up(statistics, 1 / self.world.size)

    def is_finite(self) -> bool:
        """Whether every training loss so far was finite. This waits for the device."""
        return math.isfinite(self._sum)

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "model": self.runner.model.state_dict(),
            "update": self.update.state_dict(),
            "estimator": self.estimator.state_dict(),
            "unit": self.gradient.unit,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        # A checkpoint of format 1 has none: every risk's was then the loss's own.
        self.gradient.unit = state.get("unit", self.runner.loss.unit(self.runner.task))
        self.runner.model.load_state_dict(state["model"])
        self.update.load_state_dict(state["update"])
        self.estimator.load_state_dict(state["estimator"])
