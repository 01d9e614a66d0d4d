"""From a gradient to new parameters: clipping, noise, and an optimiser at the scheduled rate."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from riskrun.data.randomness import derive
from riskrun.errors import InputError
from riskrun.training.averaging import MovingAverage
from riskrun.training.gradient import RiskGradient
from riskrun.training.optimizers import Closure, Optimizer, OwnOptimizer, built_in_optimizer
from riskrun.training.own import Factory
from riskrun.training.schedules import OwnSchedule, Schedule
from riskrun.training.settings import Settings

#: On the CPU, each block of this many numbers of noise has a random stream of its own, so that
#: several threads can draw them.
NOISE_BLOCK = 1 << 20


class Update:
    """Moves the parameters of ``gradient`` at each step of ``epochs`` times ``per_epoch``.

    ``factories`` has a user's own ``optimizer`` and ``schedule``, as far as there are any.
    """

    def __init__(
        self,
        gradient: RiskGradient,
        settings: Settings,
        factories: Mapping[str, Factory],
        per_epoch: int,
    ) -> None:
        parameters, self._runner = gradient.parameters, gradient.runner
        if own := factories.get("optimizer"):
            self.optimizer: Optimizer = OwnOptimizer(own, gradient, settings)
        else:
            self.optimizer = built_in_optimizer(gradient, settings)
        settings = self._settings = replace(settings, lr=self.optimizer.rate)
        inner = self.optimizer.inner
        if own := factories.get("schedule"):
            self.schedule: Schedule = OwnSchedule(own, inner, settings, per_epoch)
        else:
            self.schedule = Schedule(inner, settings, per_epoch)
        self._noise = Noise(parameters, settings.noise, settings.seed) if settings.noise else None
        self._ema = MovingAverage(parameters, settings.ema) if settings.ema else None
        #: Has ``eval``, which puts averaged weights in the model, and ``train``, which undoes that.
        self.averager = self._ema
        if hasattr(inner, "train") and hasattr(inner, "eval"):
            if settings.ema:
                raise InputError("This optimizer averages the weights itself. Leave out ema.")
            self.averager = inner
        #: Σ‖∇ρ‖² so far, for ``schedule=theory``. It stays on the device.
        self.squared_norms = torch.zeros((), dtype=torch.float64, device=parameters[0].device)

    @torch.no_grad()
    def __call__(self, gradients: list[Tensor], step: int, closure: Closure) -> None:
        """``gradients`` are the parameters' ``grad`` tensors, which this changes in place."""
        settings = self._settings
        if settings.schedule == "theory":
            self.squared_norms += _norm(gradients).square()
        elif settings.max_step is not None:
            _clip(gradients, settings.max_step / settings.rate)
        if self._noise is not None:
            self._noise.add_to(gradients, step)
        if isinstance(self.optimizer, OwnOptimizer):  # all workers must draw the same numbers
            self._runner.seed(derive(settings.seed, "optimizer", step))
        self.schedule.set_rates(step)
        self.optimizer.step(closure)
        if self._ema is not None:
            self._ema.add(step + 1)

    def _parts(self) -> dict[str, Any]:
        """Whatever has a state, by its key in a checkpoint."""
        schedule = self.schedule if isinstance(self.schedule, OwnSchedule) else None
        parts = {"moments": self.optimizer, "schedule": schedule, "ema": self._ema}
        return {name: part for name, part in parts.items() if part is not None}

    def state_dict(self) -> dict[str, Any]:
        states = {name: part.state_dict() for name, part in self._parts().items()}
        return states | {"squared_norms": self.squared_norms}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.squared_norms.copy_(state["squared_norms"])
        for name, part in self._parts().items():
            part.load_state_dict(state[name])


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
