"""A split's row of ``metrics.csv``, from a model's evaluation on it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from riskrun import risks
from riskrun.data.split import Split, Task
from riskrun.risks import Risk
from riskrun.training.runner import Evaluation


class Measures(NamedTuple):
    """``row`` has ``objective``, any ``accuracy``, and each risk. The rest is the losses' range."""

    row: dict[str, Any]
    least: float
    most: float


def accuracy(result: Evaluation, split: Split, task: Task) -> Tensor | None:
    if task.classes is None or result.predicted is None:
        return None
    correct = (result.predicted == split.targets).double()
    return split.sample(correct).mean(correct)


def measure(
    result: Evaluation, split: Split, task: Task, objective: Risk, evaluated: list[Risk]
) -> Measures:
    """``evaluated`` includes the objective."""
    values = risks.evaluate(evaluated, split.sample(result.losses))
    if (share := accuracy(result, split, task)) is not None:
        values = {"accuracy": share} | values
    # One transfer from the device.
    *numbers, least, most = torch.stack([*values.values(), *result.losses.aminmax()]).tolist()
    row = dict(zip(values, numbers, strict=True))
    return Measures({"objective": row[objective.name]} | row, least, most)
