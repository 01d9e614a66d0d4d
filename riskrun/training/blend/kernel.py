"""Kernel regression as a member. It is the strongest on small tables, and cheap on large ones."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.models.blend import KernelModel, matern
from riskrun.models.scaling import scaled
from riskrun.training.blend.member import FittedMember, Fitting, Folds, Member, TimeBudget

#: The most rows among which a batch of neighbours is sought.
NEIGHBOUR_POOL = 50_000
#: This share of the prior's variance that the inducing points cannot express counts as noise.
UNEXPLAINED = 0.2


@dataclass(frozen=True)
class KernelMember(Member):
    """A Gaussian process, which minimises the squared error whatever the loss is.

    Its hyperparameters maximise the marginal likelihood, by ``steps`` on batches of ``batch`` rows.
    The rows are then halved until each cell has at most ``cell``, so the time is linear in their
    number. The process is sparse, so that it saves :func:`inducing_points` in place of the rows.
    If ``min_rows`` is 1 it is exact, which is quicker and allows cells of ``exact_cell`` rows.
    """

    cell: int = 1100
    exact_cell: int = 2000
    batch: int = 400
    steps: int = 80

    def requirements(self, folds: Folds) -> dict[str, bool]:
        return {"a regression": folds.criterion.is_regression}

    def fit(self, folds: Folds, seed: int, budget: TimeBudget) -> Fitting:
        scaling, rng = folds.scaling(), torch.Generator().manual_seed(seed)
        features, targets = scaled(folds.rows, scaling).double(), folds.criterion.scaled_targets
        metric, roughness, noise = yield from self._tune(features, targets, rng, budget)
        # The points are saved in float32, so round them to float32 before fitting.
        points, fold = (features * metric).float().double(), torch.from_numpy(folds.fold)
        scores, done, is_sparse = torch.zeros_like(targets), 0, folds.min_rows > 1

        def fit_cell(rows: Tensor) -> dict[str, Any]:
            weights = folds.criterion.weights[rows].clamp(min=1e-9)
            cell = _Cell(points[rows], targets[rows], weights, fold[rows], roughness, noise)
            fit = cell.sparse(folds.min_rows, rng) if is_sparse else cell.exact()
            saved, coefficients, scores[rows] = fit
            level = float(coefficients.sum())
            return {"points": saved.float(), "coefficients": coefficients, "level": level}

        def fit_node(rows: Tensor) -> Generator[float, None, dict[str, Any]]:
            """A cell, or else a split at the median along the rows' first principal axis."""
            nonlocal done
            if len(rows) <= (self.cell if is_sparse else self.exact_cell):
                leaf, done = fit_cell(rows), done + len(rows)
                yield 0.5 + 0.5 * done / len(points)
                return leaf
            node = points[rows]
            centred, half = node - node.mean(0), len(rows) // 2
            direction = torch.linalg.eigh(centred.T @ centred)[1][:, -1]
            positions, order = (node @ direction).sort(stable=True)
            below = yield from fit_node(rows[order[:half]])
            above = yield from fit_node(rows[order[half:]])
            threshold = float(positions[half - 1 : half + 1].mean())
            return {"direction": direction, "threshold": threshold, "children": [below, above]}

        cells = yield from fit_node(torch.arange(len(points)))
        state = {"scaling": scaling, "metric": metric, "rough": roughness, "cells": cells}
        return FittedMember(KernelModel(state), scores[:, None])

    def _tune(
        self, features: Tensor, targets: Tensor, rng: torch.Generator, budget: TimeBudget
    ) -> Generator[float, None, tuple[Tensor, float, float]]:
        """Each column's inverse length scale, the roughness, and the noise-to-signal ratio.

        Adam works on one vector: the logarithms of the inverse length scales, the roughness's
        logit, and the ratio's logarithm.
        """
        width, size = features.shape[1], min(self.batch, len(features))
        point = torch.tensor([-0.5 * math.log(width)] * width + [0.0, -3.0], dtype=torch.float64)
        mean, square = torch.zeros_like(point), torch.zeros_like(point)
        steps = self.steps if size < len(features) else self.steps // 2
        for step in range(1, steps + 1):
            rows = torch.randperm(len(features), generator=rng)
            if step % 4:  # one row's neighbours show the fine scales, and a random batch the coarse
                pool = features[rows[:NEIGHBOUR_POOL]] * point[:-2].exp()
                rows = rows[(pool - pool[0]).square().sum(1).argsort()]
            gradient = _likelihood_gradient(point, features[rows[:size]], targets[rows[:size]])
            mean, square = mean.lerp(gradient, 0.3), square.lerp(gradient.square(), 0.1)
            move = mean / (1 - 0.7**step) / ((square / (1 - 0.9**step)).sqrt() + 1e-3)
            point = point - 0.3 * (1 - step / (steps + 1)) * move
            yield 0.5 * step / steps
            if budget.used > 0.4:
                break
        return point[:-2].exp(), float(point[-2].sigmoid()), float(point[-1].exp()) + 1e-5


@dataclass
class _Cell:
    """Some rows. Each fit gives the points to save, their coefficients, and out-of-fold scores."""

    points: Tensor
    targets: Tensor
    weights: Tensor
    fold: Tensor
    roughness: float
    noise: float

    def exact(self) -> tuple[Tensor, Tensor, Tensor]:
        kernel = matern(self.points, self.points, self.roughness) + 1
        return self.points, *self._solve(kernel, self.noise)

    def sparse(self, group_size: int, rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Subset of regressors: the kernel is replaced by its Nyström approximation."""
        saved = inducing_points(self.points, group_size, rng).float().double()
        prior = matern(saved, saved, self.roughness) + 1
        prior.diagonal().add_(1e-5)
        root, cross = torch.linalg.cholesky(prior), matern(saved, self.points, self.roughness) + 1
        features = torch.linalg.solve_triangular(root, cross, upper=False)
        kernel = features.T @ features
        unexplained = float((2 - kernel.diagonal()).clamp(min=0).mean())  # the exact diagonal is 2
        of_rows, scores = self._solve(kernel, self.noise + UNEXPLAINED * unexplained)
        of_saved = torch.linalg.solve_triangular(root.T, features @ of_rows[:, None], upper=True)
        return saved, of_saved[:, 0], scores

    def _solve(self, kernel: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        """One matrix inverse gives both the rows' coefficients and their out-of-fold scores."""
        kernel.diagonal().add_(noise / self.weights)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        coefficients, scores = inverse @ self.targets, self.targets.clone()
        for held in (self.fold == k for k in self.fold.unique()):
            scores[held] -= torch.linalg.solve(inverse[held][:, held], coefficients[held])
        return coefficients, scores


def inducing_points(points: Tensor, size: int, rng: torch.Generator) -> Tensor:
    """The mean of each group of ``size`` neighbours, and ``size - 1`` random points around it.

    Their spread is that of all groups together, so they say no more about a row than the mean does.
    The means alone would be too few for a target that changes from one row to the next.
    """
    group = neighbour_groups(points, size)
    counts = group.bincount()[:, None]
    means = points.new_zeros(len(counts), points.shape[1]).index_add_(0, group, points) / counts
    spread = (points - means[group]).square().mean(0).sqrt()
    noise = torch.randn(size - 1, *means.shape, generator=rng, dtype=means.dtype)
    return torch.cat([means, *(means + spread * noise)])


def neighbour_groups(points: Tensor, size: int) -> Tensor:
    """Each point's number among disjoint groups of at least ``size``, as in microaggregation.

    The outermost points choose their neighbours first, so that none is left far from its group.
    """
    distances, count = torch.cdist(points.float(), points.float()).numpy(), len(points) // size
    group, taken, last = np.zeros(len(points), np.int64), np.zeros(len(points), np.float32), 0
    for row in np.argsort(-distances.mean(1), kind="stable"):
        if not taken[row] and last < count - 1:  # group 0 keeps the rows that remain
            nearest, last = np.argpartition(distances[row] + taken, size - 1)[:size], last + 1
            group[nearest], taken[nearest] = last, np.inf
    return torch.from_numpy(group)


@torch.enable_grad()
def _likelihood_gradient(hyperparameters: Tensor, features: Tensor, targets: Tensor) -> Tensor:
    """The gradient of −2·log marginal likelihood, with the signal's variance at its optimum."""
    leaf, size = hyperparameters.clone().requires_grad_(), len(features)
    points = features * leaf[:-2].exp()
    kernel = matern(points, points, leaf[-2].sigmoid()) + 1
    kernel = kernel + (leaf[-1].exp() + 1e-5) * torch.eye(size, dtype=torch.float64)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel.detach()))
    solved = inverse @ targets
    signal = (solved @ targets / size).clamp(min=1e-12)
    return torch.autograd.grad((kernel * (inverse - solved.outer(solved) / signal)).sum(), leaf)[0]
