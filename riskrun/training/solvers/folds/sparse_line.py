"""A penalised linear model on n-grams and a few dense inputs, fitted by L-BFGS."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from riskrun.models.scaling import fit_scaling, scaled
from riskrun.models.text.members import Design
from riskrun.training.solvers.folds.member import Folds

#: Each row's loss, from its scores and its target.
RowLoss = Callable[[Tensor, Tensor], Tensor]

#: The most steps of one fit. Many outputs get fewer, as each costs more and stopping early is mild.
STEPS, FEW_STEPS = 100, 25
#: A fit ends when a step gains less than this for each row.
TOLERANCE = 1e-6
#: The penalty on the intercept only keeps that of a class without rows finite.
INTERCEPT_PENALTY = 1e-2


def squared(scores: Tensor, targets: Tensor) -> Tensor:
    return (scores - targets).square().sum(1) / 2


def cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    logits = functional.pad(scores, (int(scores.shape[1] == 1), 0))
    return functional.cross_entropy(logits, targets, reduction="none")


def scales_of(folds: Folds) -> dict[str, Any]:
    """What brings the dense inputs to the n-grams' size, as :class:`Design` takes it."""
    assert folds.documents is not None
    embeddings = folds.documents.embeddings
    centre = embeddings.mean(0)
    size = math.sqrt((embeddings - centre).square().sum(1).mean()) or 1.0
    scales: dict[str, Any] = {"centre": centre, "size": size, "scaling": None}
    if not folds.are_features:  # which only restate the texts
        scales["scaling"] = fit_scaling(folds.rows)
        scales["means"] = scaled(folds.rows, scales["scaling"]).mean(0)
    return scales


def fit_line(
    design: Design, targets: Tensor, mass: Tensor, loss: RowLoss, penalty: float, start: Tensor
) -> Tensor:
    """The weights ``[inputs, width]`` that minimise Σ mass·loss + penalty·‖weights‖²/2."""
    sparse, dense, mass, width = design.sparse, design.dense, mass.float(), start.shape[1]
    flipped, count = sparse.T.tocsr(), sparse.shape[1]
    ridge = torch.full((len(start), 1), penalty)
    ridge[-1] = INTERCEPT_PENALTY
    # The search runs in units of the curvature, in which rare and common n-grams look alike.
    squares = [torch.from_numpy(flipped.power(2) @ mass.numpy()), mass @ dense.square()]
    bend = 1.0 if loss is squared else 1 / (4 * max(width, 2))
    unit = (bend * torch.cat(squares)[:, None] + ridge).rsqrt()
    point = (start / unit).requires_grad_()

    def value() -> float:
        weights = point.detach() * unit
        scores = torch.from_numpy(sparse @ weights[:count].numpy()) + dense @ weights[count:]
        with torch.enable_grad():
            total = loss(scores.requires_grad_(), targets).double() @ mass.double()
            (slopes,) = torch.autograd.grad(total, scores)
        shrinking = ridge * weights
        gradient = torch.cat([torch.from_numpy(flipped @ slopes.numpy()), dense.T @ slopes])
        point.grad = gradient.add_(shrinking).mul_(unit)
        return total.item() + float(shrinking.ravel() @ weights.ravel()) / 2

    steps = STEPS if width <= 3 else FEW_STEPS
    limits: dict[str, Any] = {"max_iter": steps, "tolerance_change": TOLERANCE * float(mass.sum())}
    search = torch.optim.LBFGS([point], history_size=5, line_search_fn="strong_wolfe", **limits)
    search.step(value)
    return point.detach() * unit


def no_weights(design: Design, width: int) -> Tensor:
    return torch.zeros(design.sparse.shape[1] + design.dense.shape[1], width)


def best_penalty(
    penalties: tuple[float, ...], judged: Callable[[float], float], first: int
) -> float:
    """Walk from the place ``first`` to the penalty that is ``judged`` lower than its neighbours."""
    values = {first: judged(penalties[first])}
    for step in (1, -1):
        place = first
        while 0 <= (further := place + step) < len(penalties):
            values[further] = judged(penalties[further])
            if not values[further] < values[place]:
                break
            place = further
        if place != first:
            break
    return penalties[min(values, key=lambda place: np.nan_to_num(values[place], nan=np.inf))]
