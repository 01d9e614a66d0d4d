"""A split's row of ``metrics.csv``, and the same row for the best constant prediction.

A tail risk means little without that baseline. With K classes, equal probabilities have the loss
log K on every example. Under a strong aversion a weak classifier cannot beat that, so minimising
the risk makes it predict a constant, which then has the lowest tail risk of all.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskrun import risks
from riskrun.data.examples import Examples, worst_group_accuracy
from riskrun.data.inputs import TensorInputs
from riskrun.data.randomness import generator
from riskrun.data.task import Task
from riskrun.risks import Risk
from riskrun.risks.repeated import FEW, Repeated
from riskrun.training.losses import Loss
from riskrun.training.minimise import minimise
from riskrun.training.runner import Evaluation

WORST_GROUP = "worst_group_accuracy"
#: The metrics that are not risks. They are shares of the examples, and higher is better.
ACCURACIES = ("accuracy", WORST_GROUP)


def as_cost(metric: str, value: float) -> float:
    """A value from a column of ``metrics.csv``, signed so that lower is better."""
    return -value if metric in ACCURACIES else value


class Measures(NamedTuple):
    #: ``objective``, any ``accuracy``, each risk, and any ``worst_group_accuracy``, in that order.
    row: dict[str, Any]
    #: The smallest and the largest loss.
    least: float
    most: float


class SplitMetrics:
    """Measures a model's evaluations on one split. ``evaluated`` includes the objective."""

    def __init__(self, split: Examples, task: Task, objective: Risk, evaluated: list[Risk]) -> None:
        self.split, self.task, self.objective, self.evaluated = split, task, objective, evaluated
        self._names = [risk.name for risk in evaluated]
        self._group_risks = [risk for risk in evaluated if risk.needs_groups]
        self._repeated = None
        if split.targets.is_cpu and split.weights is None and len(split) <= FEW:
            plain = [risk for risk in evaluated if not risk.needs_groups]
            self._repeated = Repeated(plain, len(split))

    def __call__(self, result: Evaluation) -> Measures:
        row, least, most = self._with_numpy(result) or self._with_torch(result)
        return Measures({"objective": row[self.objective.name]} | row, least, most)

    def _with_torch(self, result: Evaluation) -> Measures:
        values = risks.evaluate(self.evaluated, self.split.sample(result.losses))
        if self.task.classes is not None and result.predicted is not None:
            correct = (result.predicted == self.split.targets).double()
            accuracy = self.split.sample(correct).mean(correct)
            values = {"accuracy": accuracy} | values | self._worst_group(result)
        # One transfer from the device.
        *numbers, least, most = torch.stack([*values.values(), *result.losses.aminmax()]).tolist()
        return Measures(dict(zip(values, numbers, strict=True)), least, most)

    def _with_numpy(self, result: Evaluation) -> Measures | None:
        """The fast path for a few finite, unweighted losses on the CPU. None for any others."""
        if self._repeated is None:
            return None
        ordered = np.sort(result.losses.numpy(force=True)).astype(np.float64, copy=False)
        least, most = ordered.item(0), ordered.item(-1)
        if not math.isfinite(most - least):
            return None
        values, row = self._repeated(ordered), {}
        if self._group_risks:
            found = risks.evaluate(self._group_risks, self.split.sample(result.losses))
            values |= {name: value.item() for name, value in found.items()}
        if self.task.classes is not None and result.predicted is not None:
            correct = result.predicted.numpy() == self.split.targets.numpy()
            row["accuracy"] = int(np.count_nonzero(correct)) / len(correct)
        row |= {name: values[name] for name in self._names}
        row |= {name: value.item() for name, value in self._worst_group(result).items()}
        return Measures(row, least, most)

    def _worst_group(self, result: Evaluation) -> dict[str, Tensor]:
        if self.task.classes is None or self.split.groups is None or result.predicted is None:
            return {}
        errors = self.split.targets.ne(result.predicted).double()
        return {WORST_GROUP: worst_group_accuracy(self.split.sample(errors))}


def baseline_rows(
    splits: dict[str, Examples], task: Task, loss: Loss, objective: Risk, evaluated: list[Risk]
) -> list[dict[str, Any]]:
    """The rows of ``baseline.csv``: the best constant on ``train``, measured on every split."""
    splits = {name: without_inputs(split) for name, split in splits.items()}
    constant, rows = best_constant(splits["train"], task, loss, objective), []
    for name, split in splits.items():
        with torch.no_grad():
            losses = _constant_losses(constant, split, task, loss).double()
        predicted = (
            None if task.classes is None else torch.full_like(losses, int(constant.argmax()))
        )
        measures = SplitMetrics(split, task, objective, evaluated)(Evaluation(losses, predicted))
        rows.append({"split": name} | measures.row)
    return rows


def sampled_rows(split: Examples, size: int, purpose: str) -> np.ndarray:
    """The positions of at most ``size`` random examples that have weight. No seed changes them."""
    rows = np.arange(len(split)) if split.weights is None else np.flatnonzero(split.weights)
    return np.sort(generator(purpose).permutation(rows)[:size])


def without_inputs(split: Examples) -> Examples:
    """The targets, weights and groups alone, on the CPU, where many small steps are quickest."""
    return replace(split, inputs=TensorInputs(torch.empty(len(split), 0))).to(torch.device("cpu"))


def best_constant(split: Examples, task: Task, loss: Loss, objective: Risk) -> Tensor:
    """The logits or the values that minimise the objective on ``split``, which is on the CPU."""

    def risk(constant: Tensor) -> Tensor:
        return objective(split.sample(_constant_losses(constant, split, task, loss)))

    if task.classes is not None:
        counts = split.targets.bincount(split.weight_tensor, task.outputs).double()
        log_shares = (counts / counts.sum() + 1e-6).log()
        # The tiny term breaks ties between equal probabilities in favour of the largest class.
        return minimise(risk, [log_shares, 1e-9 * log_shares]) + 1e-9 * log_shares

    # The search is in robust units of the targets: it starts at their median.
    values = split.targets.double()
    centre = values.median(0).values
    deviations = (values - centre).abs()
    typical = deviations.median(0).values
    spread = torch.where(typical > 0, 4 * typical, deviations.mean(0))

    def unscaled(point: Tensor) -> Tensor:
        return centre + spread * point.view(centre.shape)

    start = torch.zeros(centre.numel(), dtype=torch.float64)
    if values.ndim == 1 and spread > 0:  # the risk may have several minima
        quantiles = values.sort().values[torch.linspace(0, len(values) - 1, 9).long()]
        tried = [start, *((quantiles - centre) / spread)[:, None]]
        start = min(tried, key=lambda point: float(risk(unscaled(point))))
    return unscaled(minimise(lambda point: risk(unscaled(point)), [start]))


def _constant_losses(constant: Tensor, split: Examples, task: Task, loss: Loss) -> Tensor:
    if task.classes is None:
        return loss(constant.expand(len(split), *constant.shape), split.targets)
    # All the examples of a class have the same loss.
    classes, class_of_example = split.targets.unique(return_inverse=True)
    return loss(constant.expand(len(classes), -1), classes)[class_of_example]
