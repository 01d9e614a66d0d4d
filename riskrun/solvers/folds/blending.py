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

    # No weight at all is a start too: under a strong aversion, a constant may be best.
    starts = [torch.cat([row, intercept]) for row in torch.eye(count + 1, count)]
    start = min(starts, key=lambda point: float(risk(point).nan_to_num(torch.inf)))
    return minimise(risk, [start], torch.cat([torch.zeros(count), intercept - torch.inf]))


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
        leaning = torch.lerp(steady, point, criterion.carriers / (criterion.carriers + EVEN_AT))
        if criterion.risk(stacked @ leaning[:count] + leaning[count:]).isfinite():
            point = leaning
    weights = torch.where(point[:count] < NEGLIGIBLE, 0, point[:count])
    return weights, point[count:] + stacked.mean(0) @ (point[:count] - weights)


def fit_blend(
    blend: Blend,
    members: dict[str, torch.nn.Module],
    scores: dict[str, Tensor],
    criterion: Criterion,
) -> None:
    """Give ``blend`` the members that it can use, with their weights, and calibrate it."""
    # A member's scores may lie outside the domain of a user's loss.
    scores = {name: own for name, own in scores.items() if criterion.risk(own).isfinite()} or scores
    weights, blend.intercept = fit_weights(list(scores.values()), criterion)
    blend.members = {name: members[name] for name, w in zip(scores, weights, strict=True) if w}
    blend.weights, rows = weights[weights > 0], len(criterion.rows)
    if criterion.task.classes is not None and rows >= CALIBRATED_FROM:
        used = [scores[name] for name in blend.members]
        total = weighted_sum(used, blend.weights, blend.intercept, rows)
        fit_calibration(blend.calibration, total, criterion.risk, offsets=False)
