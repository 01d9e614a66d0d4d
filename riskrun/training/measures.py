"""A split's row of ``metrics.csv``, from a model's evaluation on it."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskrun import risks
from riskrun.data.split import Split, Task
from riskrun.risks import Risk, Sample
from riskrun.risks.repeated import FEW, Repeated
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


class Measurer:
    """Measures evaluations on one split. ``evaluated`` includes the objective."""

    def __init__(self, split: Split, task: Task, objective: Risk, evaluated: list[Risk]) -> None:
        self.split, self.task, self.objective, self.evaluated = split, task, objective, evaluated
        self._names = [risk.name for risk in evaluated]
        self._of_groups = [risk for risk in evaluated if risk.needs_groups]
        self._repeated = None
        if split.targets.is_cpu and split.weights is None and len(split) <= FEW:
            plain = [risk for risk in evaluated if not risk.needs_groups]
            self._repeated = Repeated(plain, len(split))

    def __call__(self, result: Evaluation) -> Measures:
        row, least, most = self._on_host(result) or self._on_device(result)
        return Measures({"objective": row[self.objective.name]} | row, least, most)

    def _worst_group(self, result: Evaluation) -> dict[str, Tensor]:
        if self.task.classes is None or self.split.groups is None or result.predicted is None:
            return {}
        errors = self.split.targets.ne(result.predicted).double()
        return {WORST_GROUP: worst_group_accuracy(self.split.sample(errors))}

    def _on_device(self, result: Evaluation) -> Measures:
        values = risks.evaluate(self.evaluated, self.split.sample(result.losses))
        if (share := accuracy(result, self.split, self.task)) is not None:
            values = {"accuracy": share} | values | self._worst_group(result)
        # One transfer from the device.
        *numbers, least, most = torch.stack([*values.values(), *result.losses.aminmax()]).tolist()
        return Measures(dict(zip(values, numbers, strict=True)), least, most)

    def _on_host(self, result: Evaluation) -> Measures | None:
        """The quick way for a few finite, unweighted losses. None for any others."""
        if self._repeated is None:
            return None
        ordered = np.sort(result.losses.numpy(force=True)).astype(np.float64, copy=False)
        least, most = ordered.item(0), ordered.item(-1)
        if not math.isfinite(most - least):
            return None
        values, row = self._repeated(ordered), {}
        if self._of_groups:
            found = risks.evaluate(self._of_groups, self.split.sample(result.losses))
            values |= {name: value.item() for name, value in found.items()}
        if self.task.classes is not None and result.predicted is not None:
            right = result.predicted.numpy() == self.split.targets.numpy()
            row["accuracy"] = int(np.count_nonzero(right)) / len(right)
        row |= {name: values[name] for name in self._names}
        row |= {name: value.item() for name, value in self._worst_group(result).items()}
        return Measures(row, least, most)


def measure(
    result: Evaluation, split: Split, task: Task, objective: Risk, evaluated: list[Risk]
) -> Measures:
    return Measurer(split, task, objective, evaluated)(result)
