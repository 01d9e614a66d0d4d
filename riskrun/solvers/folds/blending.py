"""Choosing a blend's weights to minimise the objective on out-of-fold scores."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from riskrun.models.blend import Blend, weighted_sum
from riskrun.risks import Mean
from riskrun.solvers.calibration import fit_calibration
from riskrun.solvers.criterion import Criterion
from riskrun.training.minimise import minimise

#: With this many rows behind the objective, its own weights and the steadier ones count equally.
EVEN_AT = 200
#: A member with less weight than this is not worth its time in prediction.
NEGLIGIBLE = 1e-3
#: Classes are calibrated only with at least this many rows, as the map has 12 parameters.
CALIBRATED_FROM = 500


def least_risk(stacked: Tensor, criterion: Criterion) -> Tensor:
    """The non-negative weights of ``stacked[rows, width, members]``, followed by an intercept."""
    count, intercept = stacked.shape[2], torch.zeros(criterion.width, dtype=torch.float64)

    def risk(point: Tensor) -> Tensor:
        return criterion.risk(stacked @ point[:count] + point[count:])

    alone = min((torch.cat([row, intercept]) for row in torch.eye(count)), key=risk)
    return minimise(risk, [alone], torch.cat([torch.zeros(count), intercept - torch.inf]))


def fit_weights(scores: list[Tensor], criterion: Criterion) -> tuple[Tensor, Tensor]:
    """A weight for each member's scores, and an intercept.

    A tail of few rows cannot tell members apart. So the result leans towards steadier weights:
    those that are best for the mean, with only a slope and an intercept left to the objective.
    """
    count, stacked = len(scores), torch.stack(scores, 2)
    point = least_risk(stacked, criterion)
    if criterion.objective.name != "mean" and count > 1:
        plain = least_risk(stacked, replace(criterion, objective=Mean()))
        line = least_risk((stacked @ plain[:count] + plain[count:])[..., None], criterion)
        steady = line[0] * plain + functional.pad(line[1:], (count, 0))
        point = torch.lerp(steady, point, criterion.carriers / (criterion.carriers + EVEN_AT))
    return torch.where(point[:count] < NEGLIGIBLE, 0, point[:count]), point[count:]


def fit_blend(
    blend: Blend,
    members: dict[str, torch.nn.Module],
    scores: dict[str, Tensor],
    criterion: Criterion,
) -> None:
    """Give ``blend`` the members that it can use, with their weights, and calibrate it."""
    weights, blend.intercept = fit_weights(list(scores.values()), criterion)
    blend.members = {name: members[name] for name, w in zip(scores, weights, strict=True) if w}
    blend.weights, rows = weights[weights > 0], len(criterion.rows)
    if criterion.task.classes is not None and rows >= CALIBRATED_FROM:
        used = [scores[name] for name in blend.members]
        total = weighted_sum(used, blend.weights, blend.intercept, rows)
        fit_calibration(blend.calibration, total, criterion.risk, offsets=False)
