"""Logistic regressions as members, for a backbone's features, where the penalty matters most."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from riskrun.data.randomness import generator
from riskrun.models.fold_networks import linear_networks
from riskrun.models.scaling import fit_scaling, scaled
from riskrun.training.solvers.criterion import Criterion
from riskrun.training.solvers.folds.member import Allowance, Fitted, Fitting, Folds, Member

#: The penalties are tried in this order, until so many in a row are no better out of fold.
PENALTIES, PATIENCE = tuple(10 ** (-k / 2) for k in range(-2, 11)), 3
#: A penalty shrinks the logits, so each is judged with the best of these factors on them.
FACTORS = tuple(2 ** (k / 2) for k in range(-2, 11))
#: The penalty on the biases. It only keeps that of a class without rows finite.
BIAS_PENALTY = 1e-4
#: The most heads in a fold, and the fewest rows that a head takes of a group that has them.
HEADS, LEAST_ROWS = 20, 10
STEPS = 100


class _Heads(NamedTuple):
    """Some heads' ``rows[heads, count]``, and their ``shares``, which add up to 1 for each."""

    rows: Tensor
    shares: Tensor


class _Choice(NamedTuple):
    value: float
    layers: Tensor
    scores: Tensor


def subsample_size(criterion: Criterion, rows: np.ndarray) -> int:
    """How many of ``rows`` a balanced subsample takes from each group."""
    assert criterion.rows.groups is not None
    sizes = np.unique(criterion.rows.groups[rows], return_counts=True)[1]
    return max(int(sizes.min()), LEAST_ROWS)


def _all_rows(criterion: Criterion, rows: np.ndarray) -> _Heads:
    mass = criterion.mass[rows]
    return _Heads(torch.from_numpy(rows)[None], (mass / mass.sum()).float()[None])


def _subsamples(criterion: Criterion, rows: np.ndarray, rng: np.random.Generator) -> _Heads:
    """Each group counts equally in each. Smaller subsamples differ more, so there are more."""
    assert criterion.rows.groups is not None
    groups, size = criterion.rows.groups[rows], subsample_size(criterion, rows)
    members = [rows[groups == group] for group in np.unique(groups)]
    count = min(HEADS, math.ceil(2 * len(rows) / (size * len(members))))
    drawn = [rng.permuted(np.tile(own, (count, 1)), axis=1)[:, :size] for own in members]
    masses = [criterion.mass[torch.from_numpy(own)] for own in drawn]
    shares = torch.cat([mass / mass.sum(1, keepdim=True) for mass in masses], 1) / len(members)
    return _Heads(torch.from_numpy(np.concatenate(drawn, 1)), shares.float())


class _Design:
    """The features along their principal axes, then a column of ones. The penalty is the same."""

    def __init__(self, features: Tensor, criterion: Criterion) -> None:
        self.centre, self.targets = features.mean(0), criterion.rows.targets
        centred = features - self.centre
        variances, self.axes = torch.linalg.eigh((centred.T @ centred).double() / len(centred))
        self.inputs = functional.pad(centred @ self.axes.float(), (0, 1), value=1.0)
        self.variances = functional.pad(variances.float().clamp(min=0), (0, 1), value=1.0)

    def fit(self, heads: _Heads, penalty: float, start: Tensor) -> Tensor:
        """Each head's layer ``[heads, inputs, width]``, by L-BFGS in units of the curvature."""
        from scipy.optimize import minimize

        inputs, width = self.inputs[heads.rows], start.shape[2]
        targets = self.targets[heads.rows].flatten()
        ridge = torch.full_like(self.variances, penalty)[:, None]
        ridge[-1] = BIAS_PENALTY
        unit = (self.variances[:, None] / (4 * max(width, 2)) + ridge).rsqrt()

        def value_and_slope(flat: np.ndarray) -> tuple[float, np.ndarray]:
            point = torch.tensor(flat, dtype=torch.float32, requires_grad=True)
            with torch.enable_grad():
                layers = point.view(start.shape) * unit
                logits = functional.pad(inputs @ layers, (int(width == 1), 0)).flatten(0, 1)
                losses = functional.cross_entropy(logits, targets, reduction="none")
                value = losses @ heads.shares.flatten() + (ridge * layers.square()).sum() / 2
                (slope,) = torch.autograd.grad(value, point)
            return value.item(), slope.double().numpy()

        first, limits = (start / unit).flatten().numpy(), {"maxiter": STEPS, "ftol": 1e-6}
        found = minimize(value_and_slope, first, jac=True, method="L-BFGS-B", options=limits)
        return torch.from_numpy(found.x).float().view(start.shape) * unit

    def on_features(self, layers: Tensor) -> tuple[Tensor, Tensor]:
        """The weights and biases that do the same to the features themselves."""
        weights = self.axes @ layers[:, :-1].double()
        return weights, layers[:, -1:] - self.centre.double()[None] @ weights


@dataclass(frozen=True)
class ProbeMember(Member):
    """With ``balanced``, every group weighs the same, and a risk of groups picks the penalty.

    A head can memorise a small group, however much that weighs. With ``subsampled`` too, each of
    several heads sees equally few rows of every group, and their logits are averaged.
    """

    balanced: bool = False
    subsampled: bool = False

    @property
    def follows_objective(self) -> bool:
        return self.balanced

    def _heads(self, folds: Folds, criterion: Criterion, seed: int) -> Iterator[_Heads]:
        for fold in range(folds.count):
            fitted = folds.parts(fold)[0]
            if self.subsampled:
                yield _subsamples(criterion, fitted, generator(seed, "subsamples", fold))
            else:
                yield _all_rows(criterion, fitted)

    def _judged(
        self, layers: Tensor, design: _Design, folds: Folds, criterion: Criterion
    ) -> _Choice:
        scores = torch.empty(len(folds.rows), criterion.width, dtype=torch.float64)
        for fold, layer in enumerate(layers):
            held = folds.parts(fold)[1]
            scores[held] = (design.inputs[held] @ layer).double()
        tilt = float(self.balanced and criterion.objective.needs_groups)
        value, factor = min((criterion.tilted_loss(k * scores, tilt), k) for k in FACTORS)
        return _Choice(value, factor * layers, factor * scores)

    def fit(self, folds: Folds, seed: int, allowance: Allowance) -> Fitting:
        criterion = folds.criterion.for_fitting()
        criterion = criterion.balanced() if self.balanced else criterion
        scaling = fit_scaling(folds.rows, limit=10.0)
        design = _Design(scaled(folds.rows, scaling), criterion)
        heads, shape = list(self._heads(folds, criterion, seed)), design.variances.shape
        layers = [torch.zeros(len(own.rows), *shape, criterion.width) for own in heads]
        best, best_step = None, 0
        for step, penalty in enumerate(PENALTIES):
            for fold, own in enumerate(heads):
                layers[fold] = design.fit(own, penalty, layers[fold])
                yield (step + (fold + 1) / folds.count) / len(PENALTIES)
            means = torch.stack([layer.mean(0) for layer in layers])
            choice = self._judged(means, design, folds, criterion)
            if best is None or choice.value < best.value:
                best, best_step = choice, step
            if step - best_step >= PATIENCE or allowance.used >= 1:
                break
        assert best is not None
        return Fitted(linear_networks(scaling, *design.on_features(best.layers)), best.scores)
