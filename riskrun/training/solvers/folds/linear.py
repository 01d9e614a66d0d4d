"""Ridge regression as a member, for the tables that are linear, and to extrapolate."""

import math
from dataclasses import dataclass

import torch

from riskrun.models.fold_networks import linear_networks
from riskrun.models.scaling import fit_scaling, scaled
from riskrun.training.solvers.folds.member import Allowance, Fitted, Fitting, Folds, Member

#: The penalties that are tried, for each row. All folds get the one that is best out of fold.
PENALTIES = (1e-9, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
#: A wider table would spend too long on its eigenvectors.
MAX_COLUMNS = 2000


@dataclass(frozen=True)
class LinearMember(Member):
    """Its inputs are not clipped, unless there is a ``limit``: a line holds however far out."""

    limit: float = math.inf
    cost = 0.2

    def fit(self, folds: Folds, seed: int, allowance: Allowance) -> Fitting:
        criterion, scaling = folds.criterion, fit_scaling(folds.rows, self.limit)
        features, values = scaled(folds.rows, scaling).double(), criterion.values
        penalties, layers = torch.tensor(PENALTIES, dtype=torch.float64), []
        tried = torch.empty(len(values), len(PENALTIES), dtype=torch.float64)
        for fold in range(folds.count):
            fitted, held = folds.parts(fold)
            mass = criterion.mass[fitted] / criterion.mass[fitted].sum()
            centre, level = mass @ features[fitted], mass @ values[fitted]
            centred = features[fitted] - centre
            spectrum, axes = torch.linalg.eigh(centred.T @ (centred * mass[:, None]))
            moments = axes.T @ (centred.T @ (mass * values[fitted]))
            weights = axes @ (moments[:, None] / (spectrum.clamp(min=0)[:, None] + penalties))
            layers.append((weights, (level - centre @ weights)[None]))
            tried[held] = features[held] @ weights + layers[-1][1]
            yield (fold + 1) / folds.count
        best = min(range(len(PENALTIES)), key=lambda k: criterion.tilted_loss(tried[:, [k]], 0))
        slopes, biases = (torch.stack(part)[..., [best]] for part in zip(*layers, strict=True))
        return Fitted(linear_networks(scaling, slopes, biases), tried[:, [best]])
