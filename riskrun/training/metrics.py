"""A split's row of ``metrics.csv``, from a model's evaluation on it."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskrun import risks
from riskrun.data.split import Split, Task, TensorInputs
from riskrun.risks import Risk, Sample
from riskrun.risks.repeated import FEW, Repeated
from riskrun.training.losses import Loss
from riskrun.training.minimise import minimise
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


def without_inputs(split: Split) -> Split:
    """The targets, weights and groups alone, on the CPU, where many small steps are quickest."""
    return replace(split, inputs=TensorInputs(torch.empty(len(split), 0))).to(torch.device("cpu"))


def _losses(constant: Tensor, split: Split, task: Task, loss: Loss) -> Tensor:
    if task.classes is None:
        return loss(constant.expand(len(split), *constant.shape), split.targets)
    # Examples of one class have one loss.
    present, at = split.targets.unique(return_inverse=True)
    return loss(constant.expand(len(present), -1), present)[at]


def best_constant(split: Split, task: Task, loss: Loss, objective: Risk) -> Tensor:
    """The logits or the values that minimise the objective on ``split``, which is on the CPU."""

    def risk(constant: Tensor) -> Tensor:
        return objective(split.sample(_losses(constant, split, task, loss)))

    if task.classes is not None:
        counts = split.targets.bincount(split.weights, task.outputs).double()
        shares = (counts / counts.sum() + 1e-6).log()
        # Of equal probabilities, the largest class's is the one predicted.
        return minimise(risk, [shares, 1e-9 * shares]) + 1e-9 * shares
    values = split.targets.double()
    centre = values.median(0).values
    deviations = (values - centre).abs()
    typical = deviations.median(0).values
    spread = torch.where(typical > 0, 4 * typical, deviations.mean(0))

    def placed(point: Tensor) -> Tensor:
        return centre + spread * point.view(centre.shape)

    start = torch.zeros(centre.numel(), dtype=torch.float64)
    if values.ndim == 1 and spread > 0:  # the risk may have several minima
        quantiles = values.sort().values[torch.linspace(0, len(values) - 1, 9).long()]
        tried = [start, *((quantiles - centre) / spread)[:, None]]
        start = min(tried, key=lambda point: float(risk(placed(point))))
    return placed(minimise(lambda point: risk(placed(point)), [start]))


def baseline_rows(
    splits: dict[str, Split], task: Task, loss: Loss, objective: Risk, evaluated: list[Risk]
) -> list[dict[str, Any]]:
    """The rows of ``baseline.csv``: the constant that is best in training, on every split."""
    splits = {name: without_inputs(split) for name, split in splits.items()}
    constant, rows = best_constant(splits["train"], task, loss, objective), []
    for name, split in splits.items():
        with torch.no_grad():
            losses = _losses(constant, split, task, loss).double()
        predicted = (
            None if task.classes is None else torch.full_like(losses, int(constant.argmax()))
        )
        measures = measure(Evaluation(losses, predicted), split, task, objective, evaluated)
        rows.append({"split": name} | measures.row)
    return rows
