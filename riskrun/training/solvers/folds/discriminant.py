"""Linear discriminant analysis as a member. It needs few rows of each class, and no steps."""

import torch
from torch import Tensor

from riskrun.models.fold_networks import linear_networks
from riskrun.models.scaling import fit_scaling, scaled
from riskrun.training.solvers.folds.member import Allowance, Fitted, Fitting, Folds, Member

#: What is tried as an addition to every variance within the classes, in units of their mean.
RIDGES = (1e-3, 0.03, 0.3, 1.0, 3.0)


class DiscriminantMember(Member):
    """Each class is a Gaussian with its own mean, and all share one covariance."""

    cost = 0.2

    def fit(self, folds: Folds, seed: int, allowance: Allowance) -> Fitting:
        criterion, scaling = folds.criterion, fit_scaling(folds.rows, limit=10.0)
        features = scaled(folds.rows, scaling).double()
        tried = torch.empty(len(RIDGES), len(features), criterion.width, dtype=torch.float64)
        layers = []
        for fold in range(folds.count):
            fitted, held = folds.parts(fold)
            weights, biases = self._layers(folds, features, torch.from_numpy(fitted))
            tried[:, held] = features[held] @ weights + biases
            layers.append((weights, biases))
            yield (fold + 1) / folds.count
        best = min(range(len(RIDGES)), key=lambda k: criterion.tilted_loss(tried[k], 0))
        weights, biases = (torch.stack(part)[:, best] for part in zip(*layers, strict=True))
        return Fitted(linear_networks(scaling, weights, biases), tried[best].clone())

    def _layers(self, folds: Folds, features: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The logits' weights ``[ridges, inputs, width]`` and biases, fitted on ``rows``."""
        criterion = folds.criterion
        own, mass, classes = features[rows], criterion.mass[rows], criterion.rows.targets[rows]
        count, centre = criterion.task.outputs, mass @ own / mass.sum()
        sizes = mass.new_zeros(count).index_add_(0, classes, mass)
        sums = own.new_zeros(count, own.shape[1]).index_add_(0, classes, own * mass[:, None])
        # A tenth of a row at the centre gives a mean to a class that these rows lack.
        means = (sums + 0.1 * centre) / (sizes[:, None] + 0.1)
        within = own - means[classes]
        spectrum, axes = torch.linalg.eigh(within.T @ (within * mass[:, None]) / mass.sum())
        ridges = torch.tensor(RIDGES, dtype=torch.float64) * spectrum.mean().clamp(min=1e-3)
        variances = spectrum.clamp(min=0) + ridges[:, None]
        weights = axes @ ((axes.T @ (means - centre).T) / variances[..., None])
        biases = (sizes + 0.5).log() - (weights * (means + centre).T / 2).sum(1, keepdim=True)
        if criterion.width == 1:
            return weights.diff(), biases.diff()
        return weights, biases
