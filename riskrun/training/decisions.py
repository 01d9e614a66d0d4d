"""The losses of a predicted class that weigh mistakes unequally: costs, and the two error rates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from riskrun.data.task import Task
from riskrun.errors import InputError, listing
from riskrun.keys.control import DecisionKeys

RATES = ("false_negative", "false_positive")
DECISION_LOSSES = ("cost", *RATES)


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
