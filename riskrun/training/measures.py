"""A split's row of ``metrics.csv``, from a model's evaluation on it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from riskrun import risks
from riskrun.data.split import Split, Task
from riskrun.risks import Risk, Sample
from riskrun.training.runner import Evaluation

WORST_GROUP = "worst_group_accuracy"
#: The figures beside the risks. They are shares, and higher is better.
ACCURACIES = ("accuracy", WORST_GROUP)


def as_cost(name: str, value: float) -> float:
    """A figure of ``metrics.csv``, turned so that lower is better."""
    return -value if name in ACCURACIES else value


class Measures(NamedTuple):
    """``row`` has ``objective``, each risk and any accuracies. The rest is the losses' range."""

    row: dict[str, Any]
    least: float
    most: float


def accuracy(result: Evaluation, split: Split, task: Task) -> Tensor | None:
    if task.classes is None or result.predicted is None:
        return None
    correct = (result.predicted == split.targets).double()
    return split.sample(correct).mean(correct)


def worst_group_accuracy(errors: Sample) -> Tensor:
    """The least accuracy among the groups that have any weight, from 0/1 losses."""
    return 1 - risks.parse("group_max")(errors)


def measure(
    result: Evaluation, split: Split, task: Task, objective: Risk, evaluated: list[Risk]
) -> Measures:
    """``evaluated`` includes the objective."""
    values = risks.evaluate(evaluated, split.sample(result.losses))
    if (share := accuracy(result, split, task)) is not None:
        values = {"accuracy": share} | values
        if split.groups is not None and result.predicted is not None:
            errors = split.targets.ne(result.predicted).double()
            values[WORST_GROUP] = worst_group_accuracy(split.sample(errors))
    # One transfer from the device.
    *numbers, least, most = torch.stack([*values.values(), *result.losses.aminmax()]).tolist()
    row = dict(zip(values, numbers, strict=True))
    return Measures({"objective": row[objective.name]} | row, least, most)
