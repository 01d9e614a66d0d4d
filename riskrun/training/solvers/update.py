"""Eq. (7), θ ← θ − η(∇ρ + w), with its schedules and the optimisers that may stand in for it."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from riskrun.keys.training import Settings
from riskrun.training.solvers.noise import Noise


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
