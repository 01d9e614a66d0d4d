"""Choosing a blend's weights to minimise the objective on out-of-fold scores."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from riskrun.data.randomness import generator
from riskrun.models.blend import Blend, weighted_sum
from riskrun.risks import Mean
from riskrun.training.calibration import SHIFTED, fit_calibration, one_example
from riskrun.training.losses import LOSSES
from riskrun.training.minimise import minimise
from riskrun.training.solvers.criterion import Criterion, outlier_cap
from riskrun.training.solvers.folds.member import Folds

#: A gain counts only beyond this many times its variance, which so many resamples estimate.
DOUBT, RESAMPLES = 2, 50
#: The penalty on the weights' squared distance from equal ones, in examples.
UNEQUAL = 30.0
#: A member with less weight than this is not worth its time in prediction.
NEGLIGIBLE = 1e-3
#: Classes are calibrated only with at least this many rows, as the map has 12 parameters.
CALIBRATED_FROM = 500
#: Many classes are calibrated on a sample of rows with about this many logits.
CALIBRATED_LOGITS = 500_000
#: Early stopping and the weights gain up to this many rows' losses over a line that is right.
CHANCE_ROWS = 25
#: The shares of the mean loss that are always, and at most, given up to keep a line.
SLIGHT, MOST_FORGONE = 0.005, 0.15
#: The :func:`trust` of a gain of three standard errors.
SURE = 1 - DOUBT / 9


def _blended(stacked: Tensor, point: Tensor) -> Tensor:
    return stacked @ point[: stacked.shape[2]] + point[stacked.shape[2] :]


def _one_row(scores: Tensor, criterion: Criterion) -> float:
    """One row's part in the risk of a regression's errors: the unit of the penalty.

    Neither an outlier nor a constant in a user's loss may raise it.
    """
    losses = criterion.losses(scores)
    excess = (losses - criterion.losses(criterion.values[:, None])).abs().fmin(losses.abs())
    counted = excess[criterion.mass > 0]
    capped = excess.clamp(max=outlier_cap(counted))
    risk = criterion.objective(criterion.rows.sample(capped))
    return abs(float(risk.nan_to_num(0, 0, 0))) / len(counted)


def least_risk(stacked: Tensor, criterion: Criterion, shifts: bool = True) -> Tensor:
    """The non-negative weights of ``stacked[rows, width, members]``, followed by an intercept.

    Without ``shifts``, all classes share one intercept, which has no effect.
    """
    count = stacked.shape[2]
    intercept = torch.zeros(criterion.width if shifts else 1, dtype=torch.float64)
    # No weight at all is a start too: under a strong aversion, a constant may be best.
    starts = [torch.cat([row, intercept]) for row in torch.eye(count + 1, count)]
    values = torch.stack([criterion.risk(_blended(stacked, start)) for start in starts])
    start = starts[values.nan_to_num(torch.inf).argmin()]
    if criterion.task.kind == "regression":
        unit, shifted = _one_row(_blended(stacked, start), criterion), 0.0
    else:
        unit, shifted = one_example(criterion.risk, stacked[..., 0]), SHIFTED

    def risk(point: Tensor) -> Tensor:
        weights, offsets = point[:count], point[count:]
        penalty = UNEQUAL * (weights - 1 / count).square().sum() + shifted * offsets.square().sum()
        return criterion.risk(_blended(stacked, point)) + unit * penalty

    return minimise(risk, [start], torch.cat([torch.zeros(count), intercept - torch.inf]))


def trust(before: Tensor, after: Tensor, criterion: Criterion) -> float:
    """From 0 to 1, how far the objective's gain between two scores stands out from its noise."""
    losses, rows = [*map(criterion.losses, (before, after))], criterion.mass.nonzero()[:, 0]

    def gain(index: Tensor) -> float:
        old, new = (criterion.objective(criterion.rows.sample(x[index], index)) for x in losses)
        return float(old - new)

    if not 0 < (whole := gain(rows)) < np.inf:
        return float(whole > 0)
    rng = torch.Generator().manual_seed(0)
    draws = (torch.randint(len(rows), rows.shape, generator=rng) for _ in range(RESAMPLES))
    return max(0.0, 1 - DOUBT * float(np.var([gain(rows[draw]) / whole for draw in draws])))


def fit_weights(
    scores: list[Tensor], criterion: Criterion, shifts: bool = True
) -> tuple[Tensor, Tensor, float]:
    """A weight for each member's scores, an intercept, and how far they follow the objective.

    A tail of few rows is mostly noise. So the result starts from what is best for the mean, and
    moves towards what is best for the objective as far as the gain is to be trusted.
    """
    count, stacked = len(scores), torch.stack(scores, 2)
    point, followed = least_risk(stacked, criterion, shifts), 1.0
    if criterion.objective.name != "mean":
        plain = least_risk(stacked, replace(criterion, objective=Mean()), shifts)
        share = trust(_blended(stacked, plain), _blended(stacked, point), criterion)
        between = torch.lerp(plain, point, share)
        if criterion.risk(_blended(stacked, between)).isfinite():
            point, followed = between, share
    weights = torch.where(point[:count] < NEGLIGIBLE, 0, point[:count])
    return weights, point[count:] + stacked.mean(0) @ (point[:count] - weights), followed


def _line_suffices(scores: dict[str, Tensor], criterion: Criterion) -> bool:
    """Whether a regression's blend gains no more over its line than chance would give it.

    The other members level off beyond the training rows, so any weight on them bends the line.
    """
    if "linear" not in scores or len(scores) == 1:
        return False
    every, line = torch.stack(list(scores.values()), 2), scores["linear"][..., None]

    def best(judge: Criterion) -> list[Tensor]:
        return [_blended(stacked, least_risk(stacked, judge)) for stacked in (line, every)]

    mean, rows = replace(criterion, objective=Mean()), int((criterion.mass > 0).sum())
    alone, blended = best(mean)
    by_chance = min(CHANCE_ROWS + SLIGHT * rows, MOST_FORGONE * rows) * _one_row(blended, mean)
    if not mean.risk(alone) - mean.risk(blended) <= by_chance:
        return False
    if criterion.objective.name == "mean":
        return True
    alone, blended = best(criterion)
    return trust(alone, blended, criterion) < SURE


def _needs_shifts(folds: Folds) -> bool:
    """Members know the classes' shares, so an intercept for each of many is mostly noise."""
    criterion = folds.criterion
    is_plain = criterion.loss is LOSSES["cross_entropy"] and not criterion.objective.needs_groups
    return not (folds.has_many_classes and is_plain)


def fit_blend(
    blend: Blend, members: dict[str, torch.nn.Module], scores: dict[str, Tensor], folds: Folds
) -> float:
    """Give ``blend`` the members that it can use, with their weights.

    Returns how far the result follows the objective, from 0 (not at all) to 1.
    """
    criterion = folds.criterion
    # A member's scores may lie outside the domain of a user's loss.
    scores = {name: own for name, own in scores.items() if criterion.risk(own).isfinite()} or scores
    if folds.is_regression and not folds.as_released and _line_suffices(scores, criterion):
        scores = {"linear": scores["linear"]}
    weights, blend.intercept, followed = fit_weights(
        list(scores.values()), criterion, _needs_shifts(folds)
    )
    blend.members = {name: members[name] for name, w in zip(scores, weights, strict=True) if w}
    blend.weights = weights[weights > 0]
    return followed


def calibrate_blend(blend: Blend, scores: dict[str, Tensor], folds: Folds) -> None:
    """Fit the map of a blend's logits to the objective."""
    criterion, count = folds.criterion, len(folds.rows)
    used = [scores[name] for name in blend.members]
    total = weighted_sum(used, blend.weights, blend.intercept, count)
    if folds.has_many_classes:
        size = max(CALIBRATED_LOGITS // criterion.width, 4 * CALIBRATED_FROM)
        rows = generator("calibration").permutation(np.flatnonzero(criterion.mass > 0))[:size]
        total, criterion = total[rows], criterion.take(rows)
    fit_calibration(blend.calibration, total, criterion.risk, offsets=False)
