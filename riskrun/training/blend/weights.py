"""Choosing a blend's weights to minimise the objective on the members' out-of-fold scores.

Three safeguards keep them from following noise: a penalty pulls towards equal weights, the
objective is preferred to the mean only as far as its gain is significant, and a linear model that
suffices is used alone.

Here ``stacked`` is the scores ``[rows, width, members]``, and a ``point`` is the members' weights
followed by the intercept.
"""

import numpy as np
import torch
from torch import Tensor

from riskrun.data.randomness import generator
from riskrun.models.blend import Blend, MemberModel
from riskrun.models.scaling import outlier_cap
from riskrun.training.blend.member import Folds
from riskrun.training.calibration import OFFSET_PENALTY, fit_calibration, penalty_unit
from riskrun.training.criterion import Criterion
from riskrun.training.losses import LOSSES
from riskrun.training.minimise import minimise

#: The penalty on the weights' squared distance from equal weights, in units of one row's loss.
WEIGHT_PENALTY = 30.0
#: A member with less weight than this is not worth its time in prediction.
MIN_WEIGHT = 1e-3
#: The trust in a gain is 1 − NOISE_FACTOR·(standard error / gain)². The standard error comes from
#: ``RESAMPLES`` bootstrap resamples.
NOISE_FACTOR, RESAMPLES = 2, 50
#: The trust in a gain of three standard errors.
SIGNIFICANT = 1 - NOISE_FACTOR / 9
#: If the true model is linear, a blend can still gain up to this many rows' losses by chance,
#: through early stopping and its weights.
CHANCE_ROWS = 25
#: To use ``linear`` alone, ``ALWAYS_FORGONE`` of the mean loss is given up in addition to the gain
#: by chance, but never more than ``MAX_FORGONE`` in all.
ALWAYS_FORGONE, MAX_FORGONE = 0.005, 0.15
#: The fewest rows on which classes are calibrated, since the map has 12 parameters.
MIN_CALIBRATION_ROWS = 500
#: Many classes are calibrated on a sample of rows with about this many logits in all.
CALIBRATION_LOGITS = 500_000


def fit_blend(
    blend: Blend, members: dict[str, MemberModel], scores: dict[str, Tensor], folds: Folds
) -> float:
    """Give ``blend`` the ``members`` that help, with their weights, from their out-of-fold scores.

    Returns how far the weights follow the objective rather than the mean, from 0 to 1.
    """
    criterion = folds.criterion
    # A member's scores may lie outside the domain of a user's loss.
    scores = {name: x for name, x in scores.items() if criterion.risk(x).isfinite()} or scores
    may_prefer_linear = criterion.is_regression and folds.recipe.prefers_linear
    if may_prefer_linear and _linear_suffices(scores, criterion):
        scores = {"linear": scores["linear"]}
    # The members already fit the class frequencies, so with many classes intercepts are mostly
    # noise.
    is_plain = criterion.loss is LOSSES["cross_entropy"] and not criterion.objective.needs_groups
    weights, blend.intercept, followed = fit_weights(
        list(scores.values()), criterion, intercepts=not (folds.has_many_classes and is_plain)
    )
    blend.members = {name: members[name] for name, w in zip(scores, weights, strict=True) if w}
    blend.weights = weights[weights > 0]
    return followed


def calibrate_blend(blend: Blend, scores: dict[str, Tensor], folds: Folds) -> None:
    """Fit a classifier's calibration to the objective, on the members' out-of-fold ``scores``."""
    criterion = folds.criterion
    logits = blend.weighted_sum([scores[name] for name in blend.members], len(folds.rows))
    if folds.has_many_classes:
        size = max(CALIBRATION_LOGITS // criterion.width, 4 * MIN_CALIBRATION_ROWS)
        rows = generator("calibration").permutation(np.flatnonzero(criterion.weights > 0))[:size]
        logits, criterion = logits[rows], criterion.take(rows)
    fit_calibration(blend.calibration, logits, criterion.risk, offsets=False)


def fit_weights(
    scores: list[Tensor], criterion: Criterion, intercepts: bool = True
) -> tuple[Tensor, Tensor, float]:
    """A weight for each member's scores, the intercept, and how far they follow the objective.

    A tail of few rows is mostly noise. So the result starts from what is best for the mean, and
    moves towards what is best for the objective as far as the gain can be trusted.
    """
    count, stacked = len(scores), torch.stack(scores, 2)
    point, followed = _best_point(stacked, criterion, intercepts), 1.0
    if criterion.objective.name != "mean":
        for_mean = _best_point(stacked, criterion.under_mean(), intercepts)
        share = _trust(_blended(stacked, for_mean), _blended(stacked, point), criterion)
        between = torch.lerp(for_mean, point, share)
        if criterion.risk(_blended(stacked, between)).isfinite():
            point, followed = between, share
    weights = torch.where(point[:count] < MIN_WEIGHT, 0, point[:count])
    # The intercept takes over the mean score of the members that are dropped.
    return weights, point[count:] + stacked.mean(0) @ (point[:count] - weights), followed


def _blended(stacked: Tensor, point: Tensor) -> Tensor:
    return stacked @ point[: stacked.shape[2]] + point[stacked.shape[2] :]


def _best_point(stacked: Tensor, criterion: Criterion, intercepts: bool = True) -> Tensor:
    """The point with non-negative weights that minimises the penalised risk.

    Without ``intercepts``, all classes share one, which has no effect.
    """
    count = stacked.shape[2]
    intercept = torch.zeros(criterion.width if intercepts else 1, dtype=torch.float64)
    # Start from the best single member, or from none: under a strong aversion, a constant may win.
    starts = [torch.cat([row, intercept]) for row in torch.eye(count + 1, count)]
    values = torch.stack([criterion.risk(_blended(stacked, start)) for start in starts])
    start = starts[values.nan_to_num(torch.inf).argmin()]
    if criterion.is_regression:
        unit, offset_penalty = _one_row(_blended(stacked, start), criterion), 0.0
    else:
        unit, offset_penalty = penalty_unit(criterion.risk, stacked[..., 0]), OFFSET_PENALTY

    def penalised(point: Tensor) -> Tensor:
        weights, offsets = point[:count], point[count:]
        unequal = WEIGHT_PENALTY * (weights - 1 / count).square().sum()
        penalty = unequal + offset_penalty * offsets.square().sum()
        return criterion.risk(_blended(stacked, point)) + unit * penalty

    return minimise(penalised, [start], torch.cat([torch.zeros(count), intercept - torch.inf]))


def _one_row(scores: Tensor, criterion: Criterion) -> float:
    """One row's share of a regression's risk, which is the unit of the penalty.

    Outliers are capped, and any constant in a user's loss is taken off, so neither inflates it.
    """
    losses = criterion.losses(scores)
    perfect = criterion.losses(criterion.scaled_targets[:, None])
    excess = (losses - perfect).abs().fmin(losses.abs())
    counted = excess[criterion.weights > 0]
    capped = excess.clamp(max=outlier_cap(counted))
    risk = criterion.objective(criterion.examples.sample(capped))
    return abs(float(risk.nan_to_num(0, 0, 0))) / len(counted)


def _trust(before: Tensor, after: Tensor, criterion: Criterion) -> float:
    """How far the objective's gain between two scores exceeds its bootstrap noise, from 0 to 1."""
    losses, rows = [*map(criterion.losses, (before, after))], criterion.weights.nonzero()[:, 0]

    def gain(index: Tensor) -> float:
        old, new = (criterion.objective(criterion.examples.sample(x[index], index)) for x in losses)
        return float(old - new)

    if not 0 < (observed := gain(rows)) < np.inf:
        return float(observed > 0)
    rng = torch.Generator().manual_seed(0)
    draws = (torch.randint(len(rows), rows.shape, generator=rng) for _ in range(RESAMPLES))
    relative_variance = float(np.var([gain(rows[draw]) / observed for draw in draws]))
    return max(0.0, 1 - NOISE_FACTOR * relative_variance)


def _linear_suffices(scores: dict[str, Tensor], criterion: Criterion) -> bool:
    """Whether a regression's blend gains no more over ``linear`` than chance would give it.

    The other members level off beyond the training rows, so any weight on them spoils the linear
    model's extrapolation.
    """
    if "linear" not in scores or len(scores) == 1:
        return False
    linear, every = scores["linear"][..., None], torch.stack(list(scores.values()), 2)

    def best_scores(under: Criterion) -> list[Tensor]:
        return [_blended(stacked, _best_point(stacked, under)) for stacked in (linear, every)]

    mean, rows = criterion.under_mean(), int((criterion.weights > 0).sum())
    alone, blended = best_scores(mean)
    forgone_rows = min(CHANCE_ROWS + ALWAYS_FORGONE * rows, MAX_FORGONE * rows)
    if not mean.risk(alone) - mean.risk(blended) <= forgone_rows * _one_row(blended, mean):
        return False
    if criterion.objective.name == "mean":
        return True
    alone, blended = best_scores(criterion)
    return _trust(alone, blended, criterion) < SIGNIFICANT
