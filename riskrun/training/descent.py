"""Gradient descent on a risk ρ: θ ← θ − η(∇ρ + w), Eq. (7) of the paper that README.md cites.

One step is :meth:`GradientDescent._take_step`. It gets ∇ρ for a batch from a ``RiskGradient``, and
hands it to the :class:`Update`, which clips it, adds the :class:`Noise` w, and moves the parameters
at the :func:`learning_rate` η.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from riskrun.data.randomness import derive, generator
from riskrun.errors import InputError
from riskrun.models.zoo import head_parameters
from riskrun.progress import log
from riskrun.risks import KL, ChiSquare, DistortionRisk, Risk, Smoothed, Sorted
from riskrun.training.estimators import choose_estimator
from riskrun.training.gradient import LinearGradient, RiskGradient
from riskrun.training.runner import AfterChunk, Evaluation, even_slices
from riskrun.training.settings import Settings
from riskrun.training.solver import Problem, Solver

#: On the CPU, each block of this many numbers of noise has a random stream of its own, so that
#: several threads can draw them.
NOISE_BLOCK = 1 << 20


class GradientDescent(Solver):
    """Takes steps on batches in a seeded order.

    Every random stream derives from (seed, purpose, step), so a checkpoint needs no random state.
    """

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
        if self.batch_size < n:
            _warn_of_small_batches(objective, self.batch_size, n, settings)
        is_linear = LinearGradient.suits(runner, split, world, self.batch_size)
        kind = LinearGradient if is_linear and not settings.compile else RiskGradient
        self.gradient = kind(runner, split, self.estimator, world, self.batch_size)
        head = head_parameters(runner.model) if settings.head_lr else set()
        self.update = Update(self.gradient.parameters, settings, self.total, head)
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
        """Take the steps that remain of this epoch, and yield after each."""
        if self.step >= epoch * self.per_epoch:
            return
        order = self._shuffled("order", self.step // self.per_epoch)
        self.runner.model.train()
        for batch in self._batches[self.step % self.per_epoch :]:
            if not self._take_step(order[batch]):
                return
            yield
        if self.world.size > 1:  # each worker's batch norm has seen only its own examples
            statistics = [b for name, b in self.runner.model.named_buffers() if "running_" in name]
            self.world.add_up(statistics, 1 / self.world.size)

    def _take_step(self, batch: Tensor) -> bool:
        """Take one step on the examples with these indices, and return whether it was taken.

        On the CPU, a loss that is not finite prevents the step. Nothing is read back from a GPU.
        """
        self.estimator.prepare(self.step, self._all_losses)
        losses = self.gradient(batch, derive(self.settings.seed, "step", self.step))
        total = losses.sum(dtype=torch.float64)
        self._loss_sum += total.item() if total.is_cpu else total
        if total.is_cpu and not self.is_finite():
            return False
        self.update(self.gradient.gradients(), self.step)
        self.step += 1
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
        losses = self.gradient.losses(order, key, limit)
        return torch.empty_like(losses).index_put_((order,), losses)

    def evaluate(self, name: str, after_chunk: AfterChunk) -> Evaluation:
        return self.gradient.evaluate(self.problem.splits[name], after_chunk)

    def is_finite(self) -> bool:
        """Whether every training loss so far was finite. This waits for the device."""
        return math.isfinite(self._loss_sum)

    def rate(self) -> float | None:
        return learning_rate(self.settings, self.step - 1, self.total) if self.step else None

    def log_rows(self, first_objective: float) -> dict[str, dict[str, Any]]:
        if self.settings.schedule != "theory":
            return {}
        mean = float(self.update.squared_norms) / self.step
        first_objective *= self.runner.loss.unit(self.runner.task) / self.gradient.unit
        bound = _stationarity_bound(self.settings, first_objective, self.step, self.total)
        return {"theory": {"steps": self.step, "mean_squared_gradient_norm": mean, "bound": bound}}

    def epochs_begun(self, state: dict[str, Any]) -> int:
        return math.ceil(state["step"] / self.per_epoch)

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
        # If the checkpoint has no divisor for the gradient, training used ``Loss.unit``.
        self.gradient.unit = state["unit"] or self.runner.loss.unit(self.runner.task)
        self.runner.model.load_state_dict(state["model"])
        self.update.load_state_dict(state["update"])
        self.estimator.load_state_dict(state["estimator"])


class Update:
    """Moves ``parameters`` by their gradients, at each of ``total`` steps.

    Those in ``head`` have the rate ``head_lr``, on the same schedule.
    """

    def __init__(
        self,
        parameters: list[nn.Parameter],
        settings: Settings,
        total: int,
        head: Collection[nn.Parameter] = frozenset(),
    ) -> None:
        self._settings, self._total = settings, total
        #: The parameters that share a learning rate, with its ratio to the schedule's.
        self._groups: list[tuple[list[Any], float]] = []
        for is_head, rate in ((False, settings.rate), (True, settings.head_lr or settings.rate)):
            if members := [own for own in parameters if (own in head) == is_head]:
                self._groups.append((members, rate / settings.rate))
        self._noise = Noise(parameters, settings.noise, settings.seed) if settings.noise else None
        self._largest_step_size = torch.finfo(parameters[0].dtype).max  # torch refuses an overflow
        self._optimizer = self._make_optimizer(parameters[0].is_cuda)
        #: Σ‖∇ρ‖² so far, for ``schedule=theory``. It stays on the device.
        self.squared_norms = torch.zeros((), dtype=torch.float64, device=parameters[0].device)

    def _make_optimizer(self, on_cuda: bool) -> "torch.optim.Optimizer | None":
        """None for plain SGD, since torch.optim's overhead would dominate a small model's time."""
        settings, groups = self._settings, [{"params": members} for members, _ in self._groups]
        options: dict[str, Any] = {"weight_decay": settings.weight_decay}
        options["fused" if on_cuda else "foreach"] = True
        if settings.optimizer == "momentum":
            return torch.optim.SGD(groups, momentum=settings.momentum, **options)
        if settings.optimizer == "adamw":
            return torch.optim.AdamW(groups, betas=(settings.momentum, 0.999), **options)
        return None

    @torch.no_grad()
    def __call__(self, gradients: list[Tensor], step: int) -> None:
        """``gradients`` are the parameters' ``grad`` tensors, which this changes in place."""
        settings, rate = self._settings, learning_rate(self._settings, step, self._total)
        if settings.schedule == "theory":
            self.squared_norms += _norm(gradients).square()
        elif settings.max_step is not None:
            _clip(gradients, settings.max_step / settings.rate)
        if self._noise is not None:
            self._noise.add_to(gradients, step)
        if self._optimizer is None:
            self._plain_step(rate)
        else:
            for options, (_, factor) in zip(
                self._optimizer.param_groups, self._groups, strict=True
            ):
                options["lr"] = rate * factor
            self._optimizer.step()

    def _plain_step(self, rate: float) -> None:
        for members, factor in self._groups:
            if decay := self._settings.weight_decay:
                torch._foreach_mul_(members, 1 - rate * factor * decay)
            step_size = min(rate * factor, self._largest_step_size)
            torch._foreach_add_(members, [own.grad for own in members], alpha=-step_size)

    def state_dict(self) -> dict[str, Any]:
        moments = {} if self._optimizer is None else self._optimizer.state_dict()["state"]
        return {"moments": moments, "squared_norms": self.squared_norms}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.squared_norms.copy_(state["squared_norms"])
        if self._optimizer is not None:  # options such as ``fused`` stay those for this device
            groups = self._optimizer.state_dict()["param_groups"]
            self._optimizer.load_state_dict({"state": state["moments"], "param_groups": groups})


def _norm(tensors: list[Tensor]) -> Tensor:
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors, 2, torch.float64)))


def _clip(gradients: list[Tensor], limit: float) -> None:
    """Shorten the whole gradient to a norm of at most ``limit``, without waiting for a GPU."""
    if not gradients[0].is_cpu:
        factor = (limit / _norm(gradients)).clamp(max=1)
        torch._foreach_mul_(gradients, factor.to(gradients[0].dtype))
        return
    norm = math.hypot(*map(Tensor.item, torch._foreach_norm(gradients, 2, torch.float64)))
    if not norm <= limit:
        torch._foreach_mul_(gradients, limit / norm)


class Noise:
    """``scale`` times w ~ N(0, I/d), where d counts the numbers in all the ``parameters``.

    It depends on the seed and the step alone, so it is the same on every worker.
    """

    def __init__(self, parameters: Sequence[Tensor], scale: float, seed: int) -> None:
        sizes = [parameter.numel() for parameter in parameters]
        self._seed, self._std = seed, scale / sum(sizes) ** 0.5
        flat = torch.empty(sum(sizes), device=parameters[0].device)
        self._blocks = flat.split(NOISE_BLOCK) if flat.is_cpu else (flat,)
        self._generators = [torch.Generator(flat.device) for _ in self._blocks]
        # Each view is laid out like its parameter, which lets the addition run as one kernel.
        self._views = [
            part.as_strided(parameter.shape, torch.empty_like(parameter, device="meta").stride())
            for part, parameter in zip(flat.split(sizes), parameters, strict=True)
        ]

    def add_to(self, gradients: list[Tensor], step: int) -> None:
        def draw(block: int) -> None:
            seed = derive(self._seed, "noise", step, block)
            self._blocks[block].normal_(generator=self._generators[block].manual_seed(seed))

        if len(self._blocks) == 1:
            draw(0)
        else:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                list(pool.map(draw, range(len(self._blocks))))
        torch._foreach_add_(gradients, self._views, alpha=self._std)


def learning_rate(settings: Settings, step: int, total: int) -> float:
    """η at ``step``, counted from 0, of ``total``."""
    if settings.schedule == "theory":
        assert settings.beta is not None
        return 1 / (settings.beta * math.sqrt(total))
    warmup_steps = math.ceil(settings.warmup * total)
    if step < warmup_steps:
        return settings.rate * (step + 1) / warmup_steps
    if settings.schedule == "cosine":
        step, total = step - warmup_steps, max(total - warmup_steps, 1)
        return settings.rate * (1 + math.cos(math.pi * step / total)) / 2
    return settings.rate


def _stationarity_bound(settings: Settings, first_risk: float, steps: int, total: int) -> float:
    """Corollary 6.1's bound on the mean of ‖∇ρ‖² over the first ``steps`` of ``total``.

    The unknown optimum ρ* is taken as 0, which can only raise the bound on a non-negative risk.
    At the last step, with ``noise=1``, this is (2β/√T)(ρ(θ₁) + 1/(2β)).
    """
    assert settings.beta is not None
    rate = learning_rate(settings, 0, total)
    return 2 * first_risk / (rate * steps) + settings.beta * rate * settings.noise**2


def _warn_of_small_batches(risk: Risk, batch_size: int, n: int, settings: Settings) -> None:
    """Warn if a batch holds, on average, less than one example of the risk's tail."""
    share = _tail_share(risk, n)
    if batch_size * share >= 0.98:
        return
    if settings.estimator == "batch":
        log.warning(
            "%s",
            f"batch_size={batch_size} is too small for {risk.name}: a batch holds only "
            f"{batch_size * share:.2g} examples of its tail, so a milder risk is minimised. "
            f"Use estimator=memory, or a batch_size of at least {min(round(1 / share), n)}.",
        )
    elif batch_size * max(share, 1 / n) < 0.1 and settings.max_step is None:
        log.warning(
            "%s",
            f"Few batches of {batch_size} hold an example of the tail of {risk.name}, and those "
            "take very long steps. If training is unstable, set max_step=0.5 or raise batch_size.",
        )


def _tail_share(risk: Risk, n: int) -> float:
    """The share of ``n`` examples that the risk's narrowest term rests on, or inf if unknown."""
    share = math.inf
    for _, term in getattr(risk, "terms", [(1, risk)]):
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
