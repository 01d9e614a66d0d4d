"""The optimisers: the built-in ones, a user's own, and the groups of parameters that they take."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from riskrun.errors import InputError
from riskrun.models.zoo import head_parameters, linear_layers
from riskrun.progress import log
from riskrun.training.gradient import RiskGradient
from riskrun.training.muon import Muon
from riskrun.training.own import Factory, blaming, required, stated, storable, wanted
from riskrun.training.settings import Settings

Groups = list[dict[str, Any]]
#: Computes the step's gradient again, and returns its objective.
Closure = Callable[[], Tensor]


def parameter_groups(gradient: RiskGradient, settings: Settings) -> Groups:
    """The optimiser's groups, each with its ``name`` and ``lr``, and none empty.

    ``head`` and ``bias`` are set apart from ``main`` if they have their own rate, or under Muon.
    """
    model, is_muon = gradient.runner.model, settings.optimizer == "muon"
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
        if (members := [own for own in gradient.parameters if name_of(own) == name])
    ]


class Optimizer:
    """What ``Update`` needs of an optimiser. ``inner`` is torch's, or acts like it."""

    def __init__(self, inner: Any, rate: float) -> None:
        #: ``rate`` is what the schedule starts from, which is usually ``lr``.
        self.inner, self.rate = inner, rate

    def step(self, closure: Closure) -> None:
        self.inner.step()

    def state_dict(self) -> Any:
        return self.inner.state_dict()["state"]

    def load_state_dict(self, state: Any) -> None:
        groups = self.inner.state_dict()["param_groups"]  # ``fused`` stays right for this device
        self.inner.load_state_dict({"state": state, "param_groups": groups})


def built_in_optimizer(gradient: RiskGradient, settings: Settings) -> Optimizer:
    groups, kind = parameter_groups(gradient, settings), settings.optimizer
    options: dict[str, Any] = {"weight_decay": settings.weight_decay}
    if kind == "sgd" and isinstance(settings.schedule, str):  # a scheduler wants torch's class
        return PlainSGD(groups, settings)
    options["fused" if gradient.parameters[0].is_cuda else "foreach"] = True
    if kind == "muon":
        inner: torch.optim.Optimizer = Muon(groups, settings, gradient.probe())
    elif kind == "adamw":
        inner = torch.optim.AdamW(groups, betas=(settings.momentum, 0.999), **options)
    else:
        momentum = 0 if kind == "sgd" else settings.momentum
        inner = torch.optim.SGD(groups, momentum=momentum, nesterov=kind == "nesterov", **options)
    return Optimizer(inner, settings.rate)


class PlainSGD(Optimizer):
    """SGD without torch.optim, whose overhead would dominate a small model's time."""

    def __init__(self, groups: Groups, settings: Settings) -> None:
        super().__init__(self, settings.rate)
        self.param_groups, self._decay = groups, settings.weight_decay
        self._largest_rate = torch.finfo(groups[0]["params"][0].dtype).max  # torch refuses more

    def step(self, closure: Closure) -> None:
        for group in self.param_groups:
            members, rate = group["params"], group["lr"]
            if self._decay:
                torch._foreach_mul_(members, 1 - rate * self._decay)
            gradients = [own.grad for own in members]
            torch._foreach_add_(members, gradients, alpha=-min(rate, self._largest_rate))

    def state_dict(self) -> Any:
        return {}

    def load_state_dict(self, state: Any) -> None:
        """It has no state."""


class OwnOptimizer(Optimizer):
    """``optimizer._target_``, or a class or function from Python.

    ``factory`` takes the parameters first, or else ``model``, to make its own groups.
    """

    def __init__(self, factory: Factory, gradient: RiskGradient, settings: Settings) -> None:
        groups, rate = parameter_groups(gradient, settings), settings.rate
        if groups[0]["name"] == "main":
            del groups[0]["lr"]  # a rate that the user gave the optimiser itself then holds
        is_split = bool(settings.head_lr or settings.bias_lr)
        offered = {
            "model": gradient.runner.model,
            "lr": rate,
            "weight_decay": settings.weight_decay,
        }
        taken, takes_model = wanted(factory, offered), required(factory)[:1] == ["model"]
        if settings.weight_decay and "weight_decay" not in {*taken, *stated(factory)}:
            raise InputError("This optimizer takes no weight_decay. Set weight_decay=0.")
        if takes_model and is_split:
            raise InputError("This optimizer makes its own groups. Leave out head_lr and bias_lr.")
        first = [] if takes_model else [groups if is_split else list(gradient.parameters)]
        with blaming("optimizer"):
            inner = factory(*first, **taken)
            if not isinstance(inner, torch.optim.Optimizer):
                raise InputError(f"optimizer must make a torch Optimizer, not {type(inner)}.")
            if "lr" not in taken and inner.param_groups[0].get("name", "main") == "main":
                rate = float(inner.param_groups[0]["lr"])
                log.info("The optimizer has its own rate, %g, in place of lr.", rate)
        super().__init__(inner, rate)
        #: Whether it evaluates the objective itself, as L-BFGS does.
        self.takes_closure = "closure" in required(inner.step)
        batch_size = math.inf if settings.batch_size == "full" else settings.batch_size
        changes = settings.noise or settings.max_step or settings.ramp or gradient.modified_loss
        if self.takes_closure and (changes or batch_size < len(gradient.split)):
            raise InputError(
                f"{type(inner).__name__} evaluates one fixed objective again and again. It needs "
                "batch_size=full noise=0 max_step=null, with no ramp and no loss.* that changes "
                "only the training."
            )

    def step(self, closure: Closure) -> None:
        with blaming("optimizer"):
            self.inner.step(*[closure] * self.takes_closure)

    def state_dict(self) -> Any:
        return storable(self.inner.state_dict(), "optimizer")

    def load_state_dict(self, state: Any) -> None:
        self.inner.load_state_dict(state)
