"""Per-example losses: the built-in ones by name, and a user's own function or module.

:func:`resolve_loss` turns whatever a user gave into a :class:`Loss` for a task. Classification
losses take logits ``[n, classes]`` and class numbers ``[n]``. Regression losses take predictions
and targets of one shape, in the target's units, and add up over an example's several targets.
"""

import copy
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from riskrun.data.examples import Examples
from riskrun.data.task import Classification, Task
from riskrun.errors import InputError, listing, suggest
from riskrun.progress import log
from riskrun.risks.base import shortest
from riskrun.risks.custom import call_anywhere
from riskrun.training.settings import (
    DecisionKeys,
    HuberKeys,
    LossKeys,
    Modifiers,
    PinballKeys,
    PowerKeys,
)

#: (predictions, targets) → one loss for each example.
LossFunction = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Loss:
    """A per-example loss, with what is known about it. Calling it checks the result's shape."""

    name: str
    function: LossFunction
    #: The kind of task that it is for. A custom loss has ``any``.
    task: Literal["classification", "regression", "any"] = "any"
    #: D, if the loss is known to lie in [0, D].
    bound: float | None = None
    #: The number in a built-in loss's name, such as Huber's delta.
    parameter: float | None = None
    #: The same loss from (predicted classes, targets), if it needs no probabilities.
    of_decisions: LossFunction | None = None
    #: For an error rate, the true classes over which it is computed. Other examples do not count.
    among: tuple[str, ...] | None = None

    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """``[n]`` losses, in float32 or float64."""
        function = self._function_on(predictions.device)
        try:
            losses = call_anywhere(function, predictions, targets)
        except RuntimeError:
            if targets.is_floating_point() or predictions.dtype != torch.float64:
                raise
            # A module's float32 class weights do not mix with float64 logits.
            losses = call_anywhere(function, predictions.float(), targets)
        n = len(targets)
        if not isinstance(losses, Tensor) or losses.shape not in ((n,), (n, 1)):
            found = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else "no tensor"
            raise InputError(
                f"The loss {self.name} returned {found} for {n} examples. A risk needs one loss "
                "per example, not their mean or sum: use reduction='none'."
            )
        losses = losses if losses.ndim == 1 else losses[:, 0]
        return losses if losses.dtype == torch.float64 else losses.float()

    @cached_property
    def _module_by_device(self) -> dict[torch.device, nn.Module]:
        return {}

    def _function_on(self, device: torch.device) -> LossFunction:
        """The function, or for a module whose buffers are elsewhere, a copy of it on ``device``.

        A module with parameters is never copied: they may be the model's, and need their gradient.
        """
        if not isinstance(module := self.function, nn.Module):
            return module
        if device not in self._module_by_device:
            has_parameters = next(module.parameters(), None) is not None
            if not has_parameters and any(buffer.device != device for buffer in module.buffers()):
                module = copy.deepcopy(module).to(device)
            self._module_by_device[device] = module
        return self._module_by_device[device]

    @property
    def starts_at_zero(self) -> bool:
        """Whether a perfect prediction is known to have loss 0.

        A user's loss may add a constant.
        """
        return self.task != "any"

    def unit(self, task: Task) -> float:
        """The loss of missing a standardised target by one standard deviation.

        The gradient is divided by this, so that one learning rate suits targets of any scale.
        """
        if (task.shift, task.scale) == (0, 1):
            return 1.0
        targets = torch.full((2,), task.shift, dtype=torch.float64)
        missed = targets + task.scale * torch.tensor([-1.0, 1.0], dtype=torch.float64)
        unit = float(self(missed, targets).detach().nanmean())
        return unit if 0 < unit < math.inf else 1.0


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits, targets, reduction="none")


class ModifiedLoss:
    """−Σₖ qₖ (1 − pₖ)^focal log pₖ, for the smoothed label q and the adjusted logits' softmax p.

    That is the cross-entropy with label smoothing, logit adjustment and the focal factor. Only
    gradient steps see it. The classes' shares are those of ``train``, by weight.
    """

    def __init__(self, keys: Modifiers, train: Examples) -> None:
        self._keys = keys
        weights = None if train.weights is None else torch.as_tensor(train.weights)
        sizes = train.targets.cpu().bincount(weights).double()
        # A class without examples gets the largest class's offset. With log 0, no gradient would
        # ever lower its logit.
        offsets = torch.where(sizes > 0, (sizes / sizes.max()).log(), 0)
        self._offsets = (keys.logit_adjustment * offsets).to(train.targets.device)

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        keys, offsets = self._keys, self._offsets.to(logits.dtype)
        offsets = functional.pad(offsets, (0, logits.shape[1] - len(offsets)))
        terms = -(logits + offsets).log_softmax(1)
        if keys.focal:  # below an exponent of 1, the slope at a probability of 1 is infinite
            terms = terms * (-(-terms).expm1()).clamp(min=1e-12) ** keys.focal
        own = terms.gather(1, targets[:, None])[:, 0]
        return own.lerp(terms.mean(1), keys.label_smoothing) if keys.label_smoothing else own


def _brier(logits: Tensor, targets: Tensor) -> Tensor:
    one_hot = torch.zeros_like(logits).scatter_(1, targets[:, None], 1)
    return (logits.softmax(1) - one_hot).square().sum(1).clamp(max=2)


def _top_brier(logits: Tensor, targets: Tensor) -> Tensor:
    correct = (logits.argmax(1) == targets).to(logits.dtype)
    return (logits.softmax(1).amax(1) - correct).square()


def _hinge(logits: Tensor, targets: Tensor) -> Tensor:
    best_other = logits.scatter(1, targets[:, None], -math.inf).amax(1)
    return (1 + best_other - logits.gather(1, targets[:, None])[:, 0]).relu()


def _zero_one(logits: Tensor, targets: Tensor) -> Tensor:
    return _decision_loss(_is_wrong, lambda x: x.argmax(1), logits, targets)


def _is_wrong(decisions: Tensor, targets: Tensor) -> Tensor:
    return (decisions != targets).float()


def _decision_loss(
    of_decisions: LossFunction, decide: Callable[[Tensor], Tensor], logits: Tensor, targets: Tensor
) -> Tensor:
    """The loss of the classes that ``decide`` picks. It is NaN if a logit is NaN."""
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
    shortfall = targets - predictions
    return _per_example(torch.maximum(quantile * shortfall, (quantile - 1) * shortfall))


#: The losses that have no parameter, by name.
LOSSES = {
    loss.name: loss
    for loss in (
        Loss("cross_entropy", _cross_entropy, "classification"),
        Loss("brier", _brier, "classification", bound=2.0),
        Loss("top_brier", _top_brier, "classification", bound=1.0),
        Loss("hinge", _hinge, "classification"),
        Loss("zero_one", _zero_one, "classification", bound=1.0, of_decisions=_is_wrong),
        Loss("squared", partial(_power, 2), "regression"),
        Loss("absolute", partial(_power, 1), "regression"),
    )
}
#: The regression losses that have one parameter: its key, and a function that takes it first.
_FAMILIES: dict[str, tuple[type[LossKeys], Callable[[float, Tensor, Tensor], Tensor]]] = {
    "power": (PowerKeys, _power),
    "huber": (HuberKeys, _huber),
    "pinball": (PinballKeys, _pinball),
}
RATES = ("false_negative", "false_positive")
#: The losses that weigh a classifier's mistakes unequally. See :class:`DecisionLoss`.
DECISION_LOSSES = ("cost", *RATES)
#: Every value of ``loss=``, with the keys that it takes.
LOSS_KINDS: dict[str, type[LossKeys]] = {
    **dict.fromkeys(["auto", *LOSSES, *DECISION_LOSSES], LossKeys),
    **dict.fromkeys(["auto", "cross_entropy"], Modifiers),
    **{name: keys for name, (keys, _) in _FAMILIES.items()},
}


@dataclass(frozen=True)
class DecisionLoss:
    """One of ``DECISION_LOSSES`` with its keys. It becomes a ``Loss`` when the task is known."""

    name: str
    keys: DecisionKeys
    #: The task's classes in the order that the ``keys`` go by, if that is not the task's own.
    order: list[str] | None = None
    #: The orders that the costs were checked against. One loss may be resolved for many runs.
    _checked: list[list[str]] = field(default_factory=list, compare=False, repr=False)

    def for_task(self, task: Task) -> Loss:
        if not isinstance(task, Classification):
            raise InputError(f"loss={self.name} is for classification, and this is a regression.")
        among = None
        if self.name == "cost":
            of_decisions, bound = self._cost(task)
        else:
            (of_decisions, among), bound = self._rate(task), 1.0
        function = partial(_decision_loss, of_decisions, task.decide)
        return Loss(self.name, function, "classification", bound, None, of_decisions, among)

    def _cost(self, task: Classification) -> tuple[LossFunction, float]:
        """The cost of each decision, and the largest cost."""
        if (costs := self.keys.costs or task.costs) is None:
            raise InputError("loss=cost needs costs, as in 'costs=[[0,1],[5,0]]'.")
        order = self.order if self.order and self.keys.costs else task.classes
        if order not in self._checked:
            check_costs(costs, replace(task, classes=order))
            self._checked.append(order)
        positions = [*map({name: k for k, name in enumerate(order)}.get, task.classes)]
        matrix = torch.tensor(costs, dtype=torch.float64)[positions][:, positions]
        # A model may have more outputs than there are classes. Predicting one of those has the
        # row's highest cost.
        matrix = torch.cat([matrix, matrix.amax(1, keepdim=True)], 1)

        def cost(decisions: Tensor, targets: Tensor) -> Tensor:
            return matrix.to(targets.device)[targets, decisions.clamp(max=len(matrix))]

        return cost, float(matrix.max())

    def _rate(self, task: Classification) -> tuple[LossFunction, tuple[str, ...]]:
        """The 0/1 loss of positive against negative, and the true classes that the rate covers."""
        if self.keys.positive is None and task.cut_off is not None:
            positive = task.cut_off[0]
        else:
            order = self.order or task.classes
            positive = task.classes.index(order[positive_class(self.keys.positive, order)])
        of_positives = self.name == "false_negative"
        among = [name for k, name in enumerate(task.classes) if (k == positive) == of_positives]

        def is_wrong(decisions: Tensor, targets: Tensor) -> Tensor:
            return _is_wrong(decisions == positive, targets == positive)

        return is_wrong, tuple(among)


def positive_class(name: str | None, classes: list[str]) -> int:
    """The number of the class that ``positive=`` names. Of two, the default is the second."""
    if name is None and len(classes) == 2:
        return 1
    # Python's True and 1.0 match a table's true and 1.
    spellings = [name, name.casefold(), name.removesuffix(".0")] if name else []
    for known in (classes, [label.casefold() for label in classes]):
        if found := [known.index(spelling) for spelling in spellings if spelling in known]:
            return found[0]
    problem = "is needed with more than two classes" if name is None else f"{name!r} is no class"
    raise InputError(f"positive {problem}. Set it to one of: {listing(classes)}.")


def check_costs(costs: list[list[float]], task: Task) -> None:
    """Refuse a cost matrix that does not suit the task's classes, and print their order."""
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
    message = "The rows (true) and columns (predicted) of costs are in the order %s."
    log.info(message, listing(task.classes))


def with_decision_keys(loss: Any, keys: DecisionKeys) -> Any:
    """A :class:`DecisionLoss` if ``loss`` names one, and otherwise ``loss`` itself."""
    if isinstance(loss, str) and loss in DECISION_LOSSES:
        return DecisionLoss(loss, keys)
    if keys.costs is not None:
        raise InputError("costs needs loss=cost. To predict by them, use riskrun calibrate.")
    return loss


def loss_of_family(family: str, keys: LossKeys) -> Loss:
    """The loss ``power``, ``huber`` or ``pinball``, with the parameter that ``keys`` holds."""
    (value,) = keys.plain().values()
    function = partial(_FAMILIES[family][1], value)
    return Loss(f"{family}_{shortest(value)}", function, "regression", parameter=value)


def resolve_loss(loss: str | Loss | DecisionLoss | Modifiers | LossFunction, task: Task) -> Loss:
    """The loss for ``task``, from a name such as ``auto`` or ``power_3``, or a user's function.

    A loss of decisions scores the task's own decisions, which may follow costs or a cut-off.
    """
    if isinstance(loss, Modifiers):
        if loss.given:
            raise InputError(f"{loss.given[0]} is only for training a classifier. Leave it out.")
        loss = "auto"
    if isinstance(loss, str) and loss in DECISION_LOSSES:
        loss = DecisionLoss(loss, DecisionKeys())
    if isinstance(loss, DecisionLoss):
        return loss.for_task(task)
    if isinstance(loss, str):
        loss = _parse(task.default_loss if loss == "auto" else loss)
    if not isinstance(loss, Loss):
        inner = getattr(loss, "func", loss)  # a functools.partial has no name of its own
        return Loss(getattr(inner, "__name__", type(inner).__name__), loss)
    if loss.task not in (task.kind, "any"):
        fitting = [name for name, other in LOSSES.items() if other.task == task.kind]
        raise InputError(
            f"loss={loss.name} is for {loss.task}, and this is a {task.kind}. Use "
            f"{', '.join(fitting)}. If a table's target was misjudged, set "
            f"dataset.task={loss.task}."
        )
    if loss.of_decisions is None or not isinstance(task, Classification):
        return loss
    if loss is LOSSES["zero_one"] and task.costs is None and task.cut_off is None:
        return loss
    return replace(loss, function=partial(_decision_loss, loss.of_decisions, task.decide))


def _parse(name: str) -> Loss:
    family, _, number = name.partition("_")
    if family in _FAMILIES and re.fullmatch(r"((\d+\.?\d*|\.\d+)(e[-+]?\d+)?)?", number):
        keys = _FAMILIES[family][0]
        return loss_of_family(family, keys.build({keys.keys()[0]: float(number)} if number else {}))
    if name not in LOSSES:
        raise InputError(f"Unknown loss {name!r}. {suggest(name, list(LOSS_KINDS))}")
    return LOSSES[name]
