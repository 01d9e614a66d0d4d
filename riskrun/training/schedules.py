"""The learning rate η at each step."""

import math
from typing import Any

from riskrun.errors import InputError
from riskrun.progress import log
from riskrun.training.own import Factory, blaming, parameters, required, stated, storable, wanted
from riskrun.training.settings import Settings

#: A scheduler that has one of these parameters counts steps. Any other counts epochs.
_OF_STEPS = {
    "total_steps",
    "steps_per_epoch",
    "step_size_up",
    "num_training_steps",
    "num_warmup_steps",
}


class Schedule:
    """Sets the rates of a torch ``optimizer``'s groups, which keep their ratios to ``lr``."""

    #: The objective at the latest evaluation, on ``val`` if there is one and else on ``train``.
    objective = math.nan
    #: Whether the rates depend on it.
    watches = False

    def __init__(self, optimizer: Any, settings: Settings, per_epoch: int) -> None:
        self._optimizer, self._settings = optimizer, settings
        self._total = per_epoch * int(settings.epochs)
        self._factors = [group["lr"] / settings.rate for group in optimizer.param_groups]

    def rate(self, step: int) -> float:
        """η at ``step``, which is the latest."""
        return learning_rate(self._settings, step, self._total)

    def set_rates(self, step: int) -> None:
        """Called before each step."""
        rate = self.rate(step)
        for group, factor in zip(self._optimizer.param_groups, self._factors, strict=True):
            group["lr"] = rate * factor


class OwnSchedule(Schedule):
    """``schedule._target_``, or a class or function from Python, that makes a torch scheduler."""

    def __init__(
        self, factory: Factory, optimizer: Any, settings: Settings, per_epoch: int
    ) -> None:
        super().__init__(optimizer, settings, per_epoch)
        interval, epochs = settings.schedule_interval, int(settings.epochs)
        if interval == "auto" and _OF_STEPS.intersection(parameters(factory) or ()):
            interval = "step"
        length = max(1, self._total if interval == "step" else epochs)
        offered: dict[str, Any] = {"epochs": epochs, "steps_per_epoch": per_epoch}
        if offered.keys().isdisjoint(stated(factory)):
            offered |= dict.fromkeys(["total_steps", "num_training_steps", "T_max"], length)
        offered["max_lr"] = [group["lr"] for group in optimizer.param_groups]
        with blaming("schedule"):
            self._scheduler = made = factory(optimizer, **wanted(factory, offered))
        name = type(made).__name__
        needs = required(made.step) if hasattr(made, "step") else None
        if needs not in ([], ["metrics"]) or not hasattr(made, "load_state_dict"):
            raise InputError(
                f"schedule made a {name}. It must make a scheduler like torch's, with state_dict, "
                "load_state_dict, and step() or step(metrics)."
            )
        self.watches = bool(needs)
        if self.watches and (interval == "step" or getattr(made, "mode", "min") != "min"):
            raise InputError(f"{name} gets the objective once an epoch, and needs mode=min.")
        if interval == "auto":  # a function may hide the class that it makes
            interval = "step" if _OF_STEPS.intersection(parameters(type(made)) or ()) else "epoch"
        if settings.schedule_interval == "auto" and not self.watches:
            log.info("%s advances once per %s. schedule_interval overrules that.", name, interval)
        self._period = 1 if interval == "step" else per_epoch

    def rate(self, step: int) -> float:
        return float(self._optimizer.param_groups[0]["lr"])

    def set_rates(self, step: int) -> None:
        if step and step % self._period == 0:
            with blaming("schedule"):
                self._scheduler.step(*[self.objective] * self.watches)

    def state_dict(self) -> dict[str, Any]:
        """A scheduler keeps part of its state in the optimiser's groups."""
        groups = [
            {name: x for name, x in group.items() if name not in ("params", "fused", "foreach")}
            for group in self._optimizer.param_groups
        ]
        states = {"scheduler": self._scheduler.state_dict(), "groups": groups}
        return storable(states | {"objective": self.objective}, "schedule")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._scheduler.load_state_dict(state["scheduler"])
        self.objective = state["objective"]
        for group, saved in zip(self._optimizer.param_groups, state["groups"], strict=True):
            group.update(saved)


def learning_rate(settings: Settings, step: int, total: int) -> float:
    """η at ``step``, counted from 0, of ``total``."""
    if settings.schedule == "theory":
        assert settings.beta is not None
        return 1 / (settings.beta * math.sqrt(total))
    warmup_steps = math.ceil(settings.warmup * total)
    if step < warmup_steps:
        return settings.rate * (step + 1) / warmup_steps
    if settings.schedule == "step":
        return settings.rate * settings.gamma ** sum(step / total >= x for x in settings.milestones)
    step, total = step - warmup_steps, max(total - warmup_steps, 1)
    if settings.schedule == "cosine":
        return settings.rate * (1 + math.cos(math.pi * step / total)) / 2
    return settings.rate * (1 - step / total) if settings.schedule == "linear" else settings.rate


def stationarity_bound(settings: Settings, first_risk: float, steps: int, total: int) -> float:
    """Corollary 6.1's bound on the mean of ‖∇ρ‖² over the first ``steps`` of ``total``.

    The unknown optimum ρ* is taken as 0, which can only raise the bound on a non-negative risk.
    At the last step, with ``noise=1``, this is (2β/√T)(ρ(θ₁) + 1/(2β)).
    """
    assert settings.beta is not None
    rate = learning_rate(settings, 0, total)
    return 2 * first_risk / (rate * steps) + settings.beta * rate * settings.noise**2
