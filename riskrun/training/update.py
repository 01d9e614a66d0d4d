"""From a gradient to new parameters: clipping, noise, and an optimiser at the scheduled rate."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from riskrun.data.randomness import derive
from riskrun.models.zoo import head_parameters, linear_layers
from riskrun.training.gradient import RiskGradient
from riskrun.training.muon import Muon
from riskrun.training.schedules import learning_rate
from riskrun.training.settings import Settings

#: On the CPU, each block of this many numbers of noise has a random stream of its own, so that
#: several threads can draw them.
NOISE_BLOCK = 1 << 20


class Update:
    """Moves the parameters of ``gradient`` by their gradients, at each of ``total`` steps."""

    def __init__(self, gradient: RiskGradient, settings: Settings, total: int) -> None:
        self._settings, self._total, parameters = settings, total, gradient.parameters
        self._groups = parameter_groups(parameters, gradient.runner.model, settings)
        #: Each group's rate, as a multiple of the schedule's.
        self._factors = [group["lr"] / settings.rate for group in self._groups]
        self._noise = Noise(parameters, settings.noise, settings.seed) if settings.noise else None
        self._largest_step_size = torch.finfo(parameters[0].dtype).max  # torch refuses an overflow
        self._optimizer = self._make_optimizer(gradient)
        #: Σ‖∇ρ‖² so far, for ``schedule=theory``. It stays on the device.
        self.squared_norms = torch.zeros((), dtype=torch.float64, device=parameters[0].device)

    def _make_optimizer(self, gradient: RiskGradient) -> "torch.optim.Optimizer | None":
        """None for plain SGD, since torch.optim's overhead would dominate a small model's time."""
        settings, groups, kind = self._settings, self._groups, self._settings.optimizer
        options: dict[str, Any] = {"weight_decay": settings.weight_decay}
        options["fused" if gradient.parameters[0].is_cuda else "foreach"] = True
        if kind in ("momentum", "nesterov"):
            options["nesterov"] = kind == "nesterov"
            return torch.optim.SGD(groups, momentum=settings.momentum, **options)
        if kind == "adamw":
            return torch.optim.AdamW(groups, betas=(settings.momentum, 0.999), **options)
        return Muon(groups, settings, gradient.probe()) if kind == "muon" else None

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
            for options, factor in zip(self._optimizer.param_groups, self._factors, strict=True):
                options["lr"] = rate * factor
            self._optimizer.step()

    def _plain_step(self, rate: float) -> None:
        for group, factor in zip(self._groups, self._factors, strict=True):
            members = group["params"]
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


def parameter_groups(
    parameters: list[nn.Parameter], model: nn.Module, settings: Settings
) -> list[dict[str, Any]]:
    """The optimiser's groups, each with its ``name`` and ``lr``, and none empty.

    ``head`` and ``bias`` are set apart from ``main`` if they have their own rate, or under Muon.
    """
    is_muon = settings.optimizer == "muon"
    has_head = settings.head_lr or (is_muon and linear_layers(model))
    head = head_parameters(model) if has_head else set()
    tables = {m.weight for m in model.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)}

    def name_of(own: nn.Parameter) -> str:
        if own in head:
            return "head"
        is_matrix = own.ndim > 1 and 1 < len(own) < own.numel() and own not in tables
        return "bias" if (settings.bias_lr or is_muon) and not is_matrix else "main"

    rates = {"main": None, "head": settings.head_lr, "bias": settings.bias_lr}
    return [
        {"name": name, "params": members, "lr": rate or settings.rate}
        for name, rate in rates.items()
        if (members := [own for own in parameters if name_of(own) == name])
    ]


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
