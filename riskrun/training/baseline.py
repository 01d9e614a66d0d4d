"""The best constant prediction, without which a tail figure means little.

Equal probabilities lose log K on every example. Under a strong aversion a weak classifier cannot
beat that, so minimising the risk makes it predict nothing, with the best tail figure of all.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from riskrun.data.split import Split, Task, TensorInputs
from riskrun.risks import Risk
from riskrun.training.losses import Loss
from riskrun.training.measures import measure
from riskrun.training.minimise import minimise
from riskrun.training.runner import Evaluation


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
