"""The noise of Eq. (7): w ~ N(0, I/d), with d the number of all trainable parameters."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from riskrun.data.randomness import derive, generator
from riskrun.errors import InputError
from riskrun.models.heads import head_parameters
from riskrun.progress import log
from riskrun.risks import KL, ChiSquare, DistortionRisk, Risk, Smoothed, Sorted
from riskrun.training.estimators import choose_estimator
from riskrun.training.gradient import LinearGradient, RiskGradient
from riskrun.training.runner import Evaluation, even_slices
from riskrun.training.settings import Settings
from riskrun.training.solver import Problem, Solver

#: On the CPU, each block of this many numbers has a stream of its own, so threads can share them.
BLOCK = 1 << 20


class Noise:
    """Depends on the seed and the step alone, so it is the same on every worker."""

    def __init__(self, parameters: Sequence[Tensor], scale: float, seed: int) -> None:
        sizes = [parameter.numel() for parameter in parameters]
        self._seed, self._std = seed, scale / sum(sizes) ** 0.5
        flat = torch.empty(sum(sizes), device=parameters[0].device)
        self._blocks = flat.split(BLOCK) if flat.is_cpu else (flat,)
        self._generators = [torch.Generator(flat.device) for _ in self._blocks]
        # Each view is laid out like its parameter, which lets the addition run as one kernel.
        self._views = [
            part.as_strided(parameter.shape, torch.empty_like(parameter, device="meta").stride())
            for part, parameter in zip(flat.split(sizes), parameters, strict=True)
        ]

    def add_to(self, gradients: list[Tensor], step: int) -> None:
        def draw(block: int) -> None:
            generator = self._generators[block].manual_seed(
                derive(self._seed, "noise", step, block)
            )
            self._blocks[block].normal_(generator=generator)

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
    rising = math.ceil(settings.warmup * total)
    if step < rising:
        return settings.rate * (step + 1) / rising
    if settings.schedule == "cosine":
        step, total = step - rising, max(total - rising, 1)
        return settings.rate * (1 + math.cos(math.pi * step / total)) / 2
    return settings.rate


def stationarity_bound(settings: Settings, first_risk: float, steps: int, total: int) -> float:
    """Corollary 6.1's bound on the mean of ‖∇ρ‖² over the first ``steps`` of ``total``.

    The unknown optimum ρ* is taken as 0, which can only raise the bound on a non-negative risk.
    At the last step, with ``noise=1``, this is (2β/√T)(ρ(θ₁) + 1/(2β)).
    """
    assert settings.beta is not None
    rate = learning_rate(settings, 0, total)
    return 2 * first_risk / (rate * steps) + settings.beta * rate * settings.noise**2


def _clip(gradients: list[Tensor], limit: float) -> None:
    """Shorten the gradient to a norm of ``limit``. Only the CPU asks whether it is longer."""
    if not gradients[0].is_cpu:
        factor = (limit / _norm(gradients)).clamp(max=1)
        torch._foreach_mul_(gradients, factor.to(gradients[0].dtype))
        return
    norm = math.hypot(*map(Tensor.item, torch._foreach_norm(gradients, 2, torch.float64)))
    if not norm <= limit:
        torch._foreach_mul_(gradients, limit / norm)


def _norm(tensors: list[Tensor]) -> Tensor:
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors, 2, torch.float64)))


class _Group(NamedTuple):
    """Some parameters, their ``places`` among all, and the ``factor`` on their rate."""

    parameters: list[Tensor]
    places: list[int]
    factor: float


def _groups(
    parameters: list[nn.Parameter], settings: Settings, head: Collection[nn.Parameter]
) -> list[_Group]:
    groups = []
    for is_head, rate in ((False, settings.rate), (True, settings.head_lr or settings.rate)):
        if places := [k for k, own in enumerate(parameters) if (own in head) == is_head]:
            groups.append(_Group([parameters[k] for k in places], places, rate / settings.rate))
    return groups


class Update:
    """The parameters in ``head`` have the rate ``head_lr``, on the same schedule."""

    def __init__(
        self,
        parameters: list[nn.Parameter],
        settings: Settings,
        total: int,
        head: Collection[nn.Parameter] = frozenset(),
    ) -> None:
        self._groups = _groups(parameters, settings, head)
        self._settings, self._total = settings, total
        self._noise = Noise(parameters, settings.noise, settings.seed) if settings.noise else None
        #: Σ‖∇ρ‖² so far, for ``schedule=theory``. It stays on the device.
        self.squared_norms = torch.zeros((), dtype=torch.float64, device=parameters[0].device)
        # Eq. (7) itself skips torch.optim, whose import and step cost more than a small model's.
        self._optimizer: torch.optim.Optimizer | None = None
        common: dict[str, Any] = {"weight_decay": settings.weight_decay}
        common["fused" if parameters[0].is_cuda else "foreach"] = True
        listed = [{"params": group.parameters} for group in self._groups]
        if settings.optimizer == "momentum":
            self._optimizer = torch.optim.SGD(listed, momentum=settings.momentum, **common)
        elif settings.optimizer == "adamw":
            betas = (settings.momentum, 0.999)
            self._optimizer = torch.optim.AdamW(listed, betas=betas, **common)

    @torch.no_grad()
    def __call__(self, gradients: list[Tensor], step: int) -> None:
        settings, rate = self._settings, learning_rate(self._settings, step, self._total)
        if settings.schedule == "theory":
            self.squared_norms += _norm(gradients).square()
        elif settings.max_step is not None:
            _clip(gradients, settings.max_step / settings.rate)
        if self._noise is not None:
            self._noise.add_to(gradients, step)
        if self._optimizer is not None:
            for options, group in zip(self._optimizer.param_groups, self._groups, strict=True):
                options["lr"] = rate * group.factor
            self._optimizer.step()
            return
        largest = torch.finfo(gradients[0].dtype).max  # torch refuses a factor that overflows
        for parameters, places, factor in self._groups:
            if settings.weight_decay:
                torch._foreach_mul_(parameters, 1 - rate * factor * settings.weight_decay)
            own = [gradients[k] for k in places]
            torch._foreach_add_(parameters, own, alpha=-min(rate * factor, largest))

    def state_dict(self) -> dict[str, Any]:
        moments = {} if self._optimizer is None else self._optimizer.state_dict()["state"]
        return {"moments": moments, "squared_norms": self.squared_norms}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.squared_norms.copy_(state["squared_norms"])
        if self._optimizer is not None:  # the options stay this device's own
            groups = self._optimizer.state_dict()["param_groups"]
            self._optimizer.load_state_dict({"state": state["moments"], "param_groups": groups})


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
        self.gradient.unit = state.get("unit") or self.runner.loss.unit(self.runner.task)
        self.runner.model.load_state_dict(state["model"])
        self.update.load_state_dict(state["update"])
        self.estimator.load_state_dict(state["estimator"])
