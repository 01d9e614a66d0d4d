"""Kernel regression as a member. It is the strongest on small tables, and cheap on large ones."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from riskrun.models.kernel import KernelCells, similarity
from riskrun.models.scaling import fit_scaling, scaled
from riskrun.training.solvers.folds.member import Allowance, Fitted, Fitting, Folds, Member

#: The most rows among which neighbours are sought.
POOL = 50_000


@dataclass(frozen=True)
class KernelMember(Member):
    """A Gaussian process under the squared error, whatever the loss is.

    Each column's length scale maximises the likelihood of batches of ``batch`` rows. The rows are
    then halved until a cell has at most ``cell``, so the time is linear in their number. One
    inverse gives a cell's fit and all its out-of-fold predictions.
    """

    cell: int = 2000
    batch: int = 400
    steps: int = 80

    def _tune(
        self, features: Tensor, values: Tensor, rng: torch.Generator, allowance: Allowance
    ) -> Generator[float, None, tuple[Tensor, float, float]]:
        """Each column's inverse length scale, the roughness, and the noise over the signal."""
        width, size = features.shape[1], min(self.batch, len(features))
        point = torch.tensor([-0.5 * math.log(width)] * width + [0.0, -3.0], dtype=torch.float64)
        mean, square = torch.zeros_like(point), torch.zeros_like(point)
        steps = self.steps if size < len(features) else self.steps // 2
        for step in range(1, steps + 1):
            rows = torch.randperm(len(features), generator=rng)
            if step % 4:  # one row's neighbours show the fine scales, and a random batch the coarse
                pool = features[rows[:POOL]] * point[:-2].exp()
                rows = rows[(pool - pool[0]).square().sum(1).argsort()]
            rows = rows[:size]
            with torch.enable_grad():
                leaf = point.clone().requires_grad_()
                points = features[rows] * leaf[:-2].exp()
                kernel = similarity(points, points, leaf[-2].sigmoid()) + 1
                kernel = kernel + (leaf[-1].exp() + 1e-5) * torch.eye(size, dtype=torch.float64)
                inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel.detach()))
                solved = inverse @ values[rows]
                signal = (solved @ values[rows] / size).clamp(min=1e-12)
                # The likelihood's gradient in the kernel, with the signal's variance at its best.
                (slope,) = torch.autograd.grad(
                    (kernel * (inverse - solved.outer(solved) / signal)).sum(), leaf
                )
            mean, square = mean.lerp(slope, 0.3), square.lerp(slope.square(), 0.1)
            move = mean / (1 - 0.7**step) / ((square / (1 - 0.9**step)).sqrt() + 1e-3)
            point = point - 0.3 * (1 - step / (steps + 1)) * move
            yield 0.5 * step / steps
            if allowance.used > 0.4:
                break
        return point[:-2].exp(), float(point[-2].sigmoid()), float(point[-1].exp()) + 1e-5

    def fit(self, folds: Folds, seed: int, allowance: Allowance) -> Fitting:
        criterion, scaling = folds.criterion, fit_scaling(folds.rows)
        values = criterion.values
        features, rng = scaled(folds.rows, scaling).double(), torch.Generator().manual_seed(seed)
        metric, rough, noise = yield from self._tune(features, values, rng, allowance)
        points, fold = (features * metric).float().double(), torch.from_numpy(folds.fold)
        scores, done = torch.zeros_like(values), 0

        def grow(rows: Tensor) -> Generator[float, None, dict[str, Any]]:
            nonlocal done
            own = points[rows]
            if len(rows) > self.cell:
                centred = own - own.mean(0)
                direction = torch.linalg.eigh(centred.T @ centred)[1][:, -1]
                places, order = (own @ direction).sort(stable=True)
                half = len(rows) // 2
                children = [
                    (yield from grow(rows[order[:half]])),
                    (yield from grow(rows[order[half:]])),
                ]
                threshold = float(places[half - 1 : half + 1].mean())
                return {"direction": direction, "threshold": threshold, "children": children}
            kernel = similarity(own, own, rough) + 1
            kernel.diagonal().add_(noise / criterion.mass[rows].clamp(min=1e-9))
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
            coefficients = inverse @ values[rows]
            for held in (fold[rows] == k for k in fold[rows].unique()):
                errors = torch.linalg.solve(inverse[held][:, held], coefficients[held])
                scores[rows[held]] = values[rows[held]] - errors
            done += len(rows)
            yield 0.5 + 0.5 * done / len(points)
            return {
                "points": own.float(),
                "coefficients": coefficients,
                "level": float(coefficients.sum()),
            }

        cells = yield from grow(torch.arange(len(points)))
        state = {"scaling": scaling, "metric": metric, "rough": rough, "cells": cells}
        return Fitted(KernelCells(state), scores[:, None])
