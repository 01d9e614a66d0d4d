"""Choosing a blend's weights to minimise the objective on out-of-fold scores."""

import torch
from torch import Tensor

from riskrun.models.blend import Blend, weighted_sum
from riskrun.solvers.calibration import fit_calibration
from riskrun.solvers.criterion import Criterion
from riskrun.training.minimise import minimise

#: Pulls the weights towards equal ones, as this many rows would. It matters on small tables.
PRIOR_ROWS = 10.0
#: A member with less weight than this is not worth its time in prediction.
NEGLIGIBLE = 1e-3
#: Classes are calibrated only with at least this many rows, as the map has 12 parameters.
CALIBRATED_FROM = 500


def fit_weights(scores: list[Tensor], criterion: Criterion) -> tuple[Tensor, Tensor]:
    """A non-negative weight for each member's scores, and an intercept."""
    count, rows = len(scores), len(criterion.rows)
    if not count:
        return torch.zeros(0, dtype=torch.float64), criterion.start()
    stacked, intercept = torch.stack(scores, 2), torch.zeros(criterion.width, dtype=torch.float64)

    def risk(point: Tensor) -> Tensor:
        return criterion.risk(stacked @ point[:count] + point[count:])

    alone = min((torch.cat([row, intercept]) for row in torch.eye(count)), key=risk)
    equal = torch.cat([torch.full((count,), 1 / count), intercept])
    pull = PRIOR_ROWS / rows * abs(float(risk(alone))) / 10

    def pulled(point: Tensor) -> Tensor:
        return risk(point) + pull * (point - equal)[:count].square().sum()

    lower = torch.cat([torch.zeros(count), intercept - torch.inf])
    point = minimise(pulled, [alone], lower)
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
    if criterion.task.classes is not None and rows >= CALIBRATED_FROM and blend.members:
        used = [scores[name] for name in blend.members]
        total = weighted_sum(used, blend.weights, blend.intercept, rows)
        fit_calibration(blend.calibration, total, criterion.risk, offsets=False)
