"""Per-example losses."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from riskrun.data.task import Classification, Task
from riskrun.errors import InputError, listing, suggest
from riskrun.risks.base import shortest
from riskrun.risks.portable import call_anywhere
from riskrun.training.devices import with_buffers_on
from riskrun.training.settings import DecisionKeys, HuberKeys, LossKeys, PinballKeys, PowerKeys

#: (predictions, targets) → one loss per example.
LossFunction = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Loss:
    """A per-example loss. ``bound`` is D, if the loss is known to lie in [0, D].

    ``parameter`` is the number in a built-in loss's name, such as Huber's delta.
    """

    name: str
    function: LossFunction
    task: Literal["classification", "regression", "any"] = "any"
    bound: float | None = None
    parameter: float | None = None
    #: The loss of a decision alone, from (predicted classes, targets), if that is all it needs.
    of_decisions: LossFunction | None = None
    #: The true classes among which it is a rate. Examples of the others do not count.
    among: tuple[str, ...] | None = None

    @cached_property
    def _modules(self) -> dict[torch.device, nn.Module]:
        return {}

    def _function_on(self, device: torch.device) -> LossFunction:
        """A module's class weights are copied to each device once. The module itself stays put."""
        if not isinstance(self.function, nn.Module):
            return self.function
        if device not in self._modules:
            self._modules[device] = with_buffers_on(self.function, device)
        return self._modules[device]

    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        function = self._function_on(predictions.device)
        try:
            losses = call_anywhere(function, predictions, targets)
        except RuntimeError:
            if targets.is_floating_point() or predictions.dtype != torch.float64:
                raise
            losses = call_anywhere(function, predictions.float(), targets)  # for float32 weights
        n = len(targets)
        if not isinstance(losses, Tensor) or losses.shape not in ((n,), (n, 1)):
            found = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else "no tensor"
            raise InputError(
                f"The loss {self.name} returned {found} for {n} examples. A risk needs one loss "
                "per example, not their mean or sum: use reduction='none'."
            )
        losses = losses if losses.ndim == 1 else losses[:, 0]
        return losses if losses.dtype == torch.float64 else losses.float()

    @property
    def starts_at_zero(self) -> bool:
        """The built-in losses do. A user's, which is for any task, may hold a constant."""
        return self.task != "any"

    def unit(self, task: Task) -> float:
        """The loss of missing a standardised target by one standard deviation.

        The gradient is divided by this, so that one learning rate suits targets of any scale.
        """
        if (task.shift, task.scale) == (0, 1):
            return 1.0
        targets = torch.full((2,), task.shift, dtype=torch.float64)
        missed = targets + task.scale * torch.tensor([-1.0, 1.0], dtype=torch.float64)
        unit = float(self(missed, targets).nanmean())
        return unit if 0 < unit < math.inf else 1.0


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits, targets, reduction="none")


def _brier(logits: Tensor, targets: Tensor) -> Tensor:
    truth = torch.zeros_like(logits).scatter_(1, targets[:, None], 1)
    return (logits.softmax(1) - truth).square().sum(1).clamp(max=2)


def _top_brier(logits: Tensor, targets: Tensor) -> Tensor:
    right = (logits.argmax(1) == targets).to(logits.dtype)
    return (logits.softmax(1).amax(1) - right).square()


def _hinge(logits: Tensor, targets: Tensor) -> Tensor:
    rival = logits.scatter(1, targets[:, None], -math.inf).amax(1)
    return (1 + rival - logits.gather(1, targets[:, None])[:, 0]).relu()


def _zero_one(logits: Tensor, targets: Tensor) -> Tensor:
    return _of_logits(_is_wrong, lambda x: x.argmax(1), logits, targets)


def _is_wrong(decisions: Tensor, targets: Tensor) -> Tensor:
    return (decisions != targets).float()


def _of_logits(
    of_decisions: LossFunction, decide: Callable[[Tensor], Tensor], logits: Tensor, targets: Tensor
) -> Tensor:
    return torch.where(logits.isnan().any(1), math.nan, of_decisions(decide(logits), targets))


def _per_example(terms: Tensor) -> Tensor:
    return terms if terms.ndim == 1 else terms.flatten(1).sum(1)


def _power(exponent: float, predictions: Tensor, targets: Tensor) -> Tensor:
    errors = predictions - targets
    if exponent == 2:
        return _per_example(errors.square())
    # Below exponent 1 the slope at a zero error is infinite; take 0 there.
    powers = torch.where(errors == 0, 1, errors.abs()) ** exponent
    return _per_example(torch.where(errors == 0, 0, powers))


def _huber(delta: float, predictions: Tensor, targets: Tensor) -> Tensor:
    sizes = (predictions - targets).abs()
    return _per_example(torch.where(sizes <= delta, sizes**2 / 2, delta * (sizes - delta / 2)))


def _pinball(quantile: float, predictions: Tensor, targets: Tensor) -> Tensor:
    short = targets - predictions
    return _per_example(torch.maximum(quantile * short, (quantile - 1) * short))


LOSSES = {
    loss.name: loss
    for loss in (
        Loss("cross_entropy", _cross_entropy, "classification"),
        Loss("brier", _brier, "classification", 2.0),
        Loss("top_brier", _top_brier, "classification", 1.0),
        Loss("hinge", _hinge, "classification"),
        Loss("zero_one", _zero_one, "classification", 1.0, of_decisions=_is_wrong),
        Loss("squared", partial(_power, 2), "regression"),
        Loss("absolute", partial(_power, 1), "regression"),
    )
}


#: The regression losses with one parameter: its declaration, and a function that takes it first.
FAMILIES: dict[str, tuple[type[LossKeys], Callable[[float, Tensor, Tensor], Tensor]]] = {
    "power": (PowerKeys, _power),
    "huber": (HuberKeys, _huber),
    "pinball": (PinballKeys, _pinball),
}
RATES = ("false_negative", "false_positive")
DECISION_LOSSES = ("cost", *RATES)
NAMES = ["auto", *LOSSES, *DECISION_LOSSES, *FAMILIES]


def of_family(family: str, keys: LossKeys) -> Loss:
    (value,) = keys.plain().values()
    function = partial(FAMILIES[family][1], value)
    return Loss(f"{family}_{shortest(value)}", function, "regression", parameter=value)


def with_decision_keys(loss: Any, keys: DecisionKeys) -> Any:
    """``loss``, with ``keys`` if it names one that takes them."""
    if isinstance(loss, str) and loss in DECISION_LOSSES:
        return DecisionLoss(loss, keys)
    if keys.costs is not None:
        raise InputError("costs needs loss=cost. To predict by them, use riskrun calibrate.")
    return loss


def _decided(loss: Loss, task: Task) -> Loss:
    """A loss of decisions judges the task's own, which may follow costs or a cut-off."""
    if loss.of_decisions is None or not isinstance(task, Classification):
        return loss
    if loss is LOSSES["zero_one"] and task.costs is None and task.cut_off is None:
        return loss
    return replace(loss, function=partial(_of_logits, loss.of_decisions, task.decide))


def resolve_loss(loss: "str | Loss | DecisionLoss | LossFunction", task: Task) -> Loss:
    """A loss by name (``power_3`` sets the exponent) or a user's function, checked for the task."""
    if isinstance(loss, str) and loss in DECISION_LOSSES:
        loss = DecisionLoss(loss, DecisionKeys())
    if isinstance(loss, DecisionLoss):
        function, bound, among = loss.on(task)
        loss = Loss(loss.name, function, "classification", bound, None, function, among)
    if not isinstance(loss, str | Loss):
        inner = getattr(loss, "func", loss)
        return Loss(getattr(inner, "__name__", type(inner).__name__), loss)
    if loss == "auto":
        loss = task.default_loss
    if isinstance(loss, str):
        loss = _named(loss)
    if loss.task not in (task.kind, "any"):
        fitting = [name for name, other in LOSSES.items() if other.task == task.kind]
        raise InputError(
            f"loss={loss.name} is for {loss.task}, and this is a {task.kind}. Use "
            f"{', '.join(fitting)}. If a table's target was misjudged, set "
            f"dataset.task={loss.task}."
        )
    return _decided(loss, task)


def _named(name: str) -> Loss:
    family, _, number = name.partition("_")
    if family in FAMILIES and re.fullmatch(r"((\d+\.?\d*|\.\d+)(e[-+]?\d+)?)?", number):
        keys = FAMILIES[family][0]
        return of_family(family, keys.build({keys.keys()[0]: float(number)} if number else {}))
    if name not in LOSSES:
        raise InputError(f"Unknown loss {name!r}. {suggest(name, NAMES)}")
    return LOSSES[name]


def positive_class(name: str | None, classes: list[str]) -> int:
    """The number of the class that ``positive=`` names."""
    if name is None and len(classes) == 2:
        return 1
    # Python's True and 1.0 stand for a table's true and 1.
    spellings = [name, name.casefold(), name.removesuffix(".0")] if name else []
    for known in (classes, [label.casefold() for label in classes]):
        if found := [known.index(spelling) for spelling in spellings if spelling in known]:
            return found[0]
    problem = "is needed with more than two classes" if name is None else f"{name!r} is no class"
    raise InputError(f"positive {problem}. Set it to one of: {listing(classes)}.")


def check_costs(costs: list[list[float]], task: Task) -> None:
    if task.classes is None:
        raise InputError("costs needs classes. For values, train with loss=pinball.")
    count = len(task.classes)
    if len(costs) != count or any(len(row) != count for row in costs):
        raise InputError(
            f"costs needs {count} rows of {count} numbers: a row for each true class, and in it "
            f"the cost of predicting each class, in the order {listing(task.classes)}."
        )
    if not any(map(any, costs)):
        raise InputError("Every entry of costs is 0, so no prediction is better than another.")


class Judge(NamedTuple):
    """``function`` takes (predicted classes, targets). A rate counts only the classes ``among``."""

    function: Callable[[Tensor, Tensor], Tensor]
    bound: float
    among: tuple[str, ...] | None = None


@dataclass(frozen=True)
class DecisionLoss:
    """One of ``DECISION_LOSSES``, before its classes are known."""

    name: str
    keys: DecisionKeys

    def on(self, task: Task) -> Judge:
        if task.classes is None:
            raise InputError(f"loss={self.name} is for classification, and this is a regression.")
        return self._cost(task) if self.name == "cost" else self._rate(task, task.classes)

    def _cost(self, task: Task) -> Judge:
        if (costs := self.keys.costs or task.costs) is None:
            raise InputError("loss=cost needs costs, as in 'costs=[[0,1],[5,0]]'.")
        check_costs(costs, task)
        matrix = torch.tensor(costs, dtype=torch.float64)
        # A model may have more outputs than there are classes. Those cost the most.
        matrix = torch.cat([matrix, matrix.amax(1, keepdim=True)], 1)

        def cost(decisions: Tensor, targets: Tensor) -> Tensor:
            return matrix.to(targets.device)[targets, decisions.clamp(max=len(matrix))]

        return Judge(cost, float(matrix.max()))

    def _rate(self, task: Task, classes: list[str]) -> Judge:
        if self.keys.positive is None and task.cut_off is not None:
            positive = task.cut_off[0]
        else:
            positive = positive_class(self.keys.positive, classes)
        of_positives = self.name == "false_negative"
        among = tuple(name for k, name in enumerate(classes) if (k == positive) == of_positives)

        def is_wrong(decisions: Tensor, targets: Tensor) -> Tensor:
            return ((decisions == positive) != (targets == positive)).float()

        return Judge(is_wrong, 1.0, among)
