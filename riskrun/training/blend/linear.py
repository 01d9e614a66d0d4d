"""The members that are linear models. Each picks its penalty by the out-of-fold loss.

Ridge regression and the discriminant have closed forms, so they try every penalty at once. The
probes (on a backbone's dense features) and the n-gram model (on sparse ones) are fitted by L-BFGS,
each in the coordinates in which its own problem is well conditioned.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from riskrun.data.randomness import generator
from riskrun.models.blend import NetworkModel, NGramModel, TextDesign
from riskrun.models.scaling import scaled
from riskrun.training.blend.member import (
    FittedMember,
    Fitting,
    Folds,
    Member,
    TimeBudget,
    needs_groups,
)
from riskrun.training.criterion import Criterion

#: Each row's loss, from the scores ``[rows, width]`` and the targets.
RowLoss = Callable[[Tensor, Tensor], Tensor]

#: A penalty shrinks a classifier's logits, so they are multiplied by the best of these factors.
LOGIT_FACTORS = tuple(2 ** (k / 2) for k in range(-2, 11))


def squared_error(scores: Tensor, targets: Tensor) -> Tensor:
    return (scores - targets).square().sum(1) / 2


def logistic_loss(scores: Tensor, targets: Tensor) -> Tensor:
    logits = functional.pad(scores, (int(scores.shape[1] == 1), 0))
    return functional.cross_entropy(logits, targets, reduction="none")


def _best_factor(logits: Tensor, criterion: Criterion, tilt: float = 0.0) -> tuple[float, float]:
    """The least validation loss of a multiple of ``logits``, and the factor that gives it."""
    return min((criterion.validation_loss(k * logits, tilt), k) for k in LOGIT_FACTORS)


# Closed forms

#: Ridge regression's penalties, relative to the mean squared error.
RIDGE_PENALTIES = (1e-9, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
#: What the discriminant adds to every variance within the classes, in units of their mean.
SHRINKAGES = (1e-3, 0.03, 0.3, 1.0, 3.0)


@dataclass(frozen=True)
class RidgeMember(Member):
    """Ridge regression. Its inputs are clipped only at ``limit``, so that it can extrapolate."""

    limit: float = math.inf
    cost = 0.2

    def fit(self, folds: Folds, seed: int, budget: TimeBudget) -> Fitting:
        criterion, scaling = folds.criterion, folds.scaling(self.limit)
        features, fits = scaled(folds.rows, scaling).double(), []
        scores = torch.empty(len(features), len(RIDGE_PENALTIES), dtype=torch.float64)
        for fold in range(folds.count):
            train, held = folds.train_rows(fold), folds.held_out(fold)
            slopes, biases = self._solve(features[train], criterion, train)
            scores[held] = features[held] @ slopes + biases
            fits.append((slopes, biases))
            yield (fold + 1) / folds.count
        best = min(range(scores.shape[1]), key=lambda k: criterion.validation_loss(scores[:, [k]]))
        slopes, biases = (torch.stack(part)[..., [best]] for part in zip(*fits, strict=True))
        return FittedMember(NetworkModel.linear(scaling, slopes, biases), scores[:, [best]])

    def _solve(self, x: Tensor, criterion: Criterion, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """The slopes ``[inputs, penalties]`` and the biases, from the ``x`` of ``rows``."""
        y, shares = criterion.scaled_targets[rows], criterion.weights[rows]
        shares = shares / shares.sum()
        centre, penalties = shares @ x, x.new_tensor(RIDGE_PENALTIES)
        centred = x - centre
        spectrum, axes = torch.linalg.eigh(centred.T @ (centred * shares[:, None]))
        moments = axes.T @ (centred.T @ (shares * y))
        slopes = axes @ (moments[:, None] / (spectrum.clamp(min=0)[:, None] + penalties))
        return slopes, (shares @ y - centre @ slopes)[None]


class DiscriminantMember(Member):
    """Linear discriminant analysis with a shrunk covariance. It needs few rows of each class."""

    cost = 0.2

    def requirements(self, folds: Folds) -> dict[str, bool]:
        return {"a target of classes": not folds.criterion.is_regression}

    def fit(self, folds: Folds, seed: int, budget: TimeBudget) -> Fitting:
        criterion, scaling = folds.criterion, folds.scaling(limit=10.0)
        features, fits = scaled(folds.rows, scaling).double(), []
        scores = torch.empty(len(SHRINKAGES), len(features), criterion.width, dtype=torch.float64)
        for fold in range(folds.count):
            train, held = folds.train_rows(fold), folds.held_out(fold)
            slopes, biases = self._solve(features[train], criterion, train)
            scores[:, held] = features[held] @ slopes + biases
            fits.append((slopes, biases))
            yield (fold + 1) / folds.count
        best = min(range(len(scores)), key=lambda k: criterion.validation_loss(scores[k]))
        slopes, biases = (torch.stack(part)[:, best] for part in zip(*fits, strict=True))
        return FittedMember(NetworkModel.linear(scaling, slopes, biases), scores[best].clone())

    def _solve(self, x: Tensor, criterion: Criterion, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """The slopes ``[shrinkages, inputs, width]`` and the biases, from the ``x`` of ``rows``."""
        weights, classes = criterion.weights[rows], criterion.targets[rows]
        count, centre = criterion.task.outputs, weights @ x / weights.sum()
        sizes = weights.new_zeros(count).index_add_(0, classes, weights)
        sums = x.new_zeros(count, x.shape[1]).index_add_(0, classes, x * weights[:, None])
        # Add a tenth of a row at the centre, so that a class absent from these rows has a mean.
        means = (sums + 0.1 * centre) / (sizes[:, None] + 0.1)
        within = x - means[classes]
        spectrum, axes = torch.linalg.eigh(within.T @ (within * weights[:, None]) / weights.sum())
        added = x.new_tensor(SHRINKAGES) * spectrum.mean().clamp(min=1e-3)
        variances = spectrum.clamp(min=0) + added[:, None]
        slopes = axes @ ((axes.T @ (means - centre).T) / variances[..., None])
        biases = (sizes + 0.5).log() - (slopes * (means + centre).T / 2).sum(1, keepdim=True)
        return (slopes.diff(), biases.diff()) if criterion.width == 1 else (slopes, biases)


# Linear probes

#: A probe's penalties are tried in this order, until this many in a row bring no improvement.
PROBE_PENALTIES, PROBE_PATIENCE = tuple(10 ** (-k / 2) for k in range(-2, 11)), 3
#: The penalty on a probe's biases. It only keeps the bias of a class without rows finite.
PROBE_BIAS_PENALTY = 1e-4
#: The most subsamples in a fold, and the fewest rows that a subsample takes from a group, if the
#: group has that many.
MAX_SUBSAMPLES, MIN_GROUP_ROWS = 20, 10


class _Samples(NamedTuple):
    """The ``rows[probes, count]`` of each probe in a fold, and their ``shares``, which sum to 1."""

    rows: Tensor
    shares: Tensor

    @classmethod
    def whole(cls, criterion: Criterion, rows: np.ndarray) -> "_Samples":
        weights = criterion.weights[rows]
        return cls(torch.from_numpy(rows)[None], (weights / weights.sum()).float()[None])

    @classmethod
    def balanced(
        cls, criterion: Criterion, rows: np.ndarray, rng: np.random.Generator
    ) -> "_Samples":
        """Subsamples of the smallest group's size. Smaller ones vary more, so there are more."""
        assert criterion.examples.groups is not None
        labels = criterion.examples.groups[rows]
        groups = [rows[labels == label] for label in np.unique(labels)]
        size = max(min(map(len, groups)), MIN_GROUP_ROWS)
        count = min(MAX_SUBSAMPLES, math.ceil(2 * len(rows) / (size * len(groups))))
        drawn = [rng.permuted(np.tile(group, (count, 1)), axis=1)[:, :size] for group in groups]
        weights = [criterion.weights[torch.from_numpy(part)] for part in drawn]
        shares = torch.cat([part / part.sum(1, keepdim=True) for part in weights], 1) / len(groups)
        return cls(torch.from_numpy(np.concatenate(drawn, 1)), shares.float())


class _RotatedFeatures:
    """The features along their principal axes, then ones. The rotation keeps the L2 penalty."""

    def __init__(self, features: Tensor, targets: Tensor) -> None:
        self.centre, self.targets = features.mean(0), targets
        centred = features - self.centre
        variances, self.axes = torch.linalg.eigh((centred.T @ centred).double() / len(centred))
        self.inputs = functional.pad(centred @ self.axes.float(), (0, 1), value=1.0)
        self.variances = functional.pad(variances.float().clamp(min=0), (0, 1), value=1.0)

    def fit(self, samples: _Samples, penalty: float, start: Tensor) -> Tensor:
        """The coefficients ``[probes, inputs, width]`` of a logistic regression on each sample."""
        from scipy.optimize import minimize

        inputs, targets = self.inputs[samples.rows], self.targets[samples.rows].flatten()
        ridge = torch.full_like(self.variances, penalty)[:, None]
        ridge[-1] = PROBE_BIAS_PENALTY
        # Precondition by the curvature, so that all axes have a similar scale.
        unit = (self.variances[:, None] / (4 * max(start.shape[2], 2)) + ridge).rsqrt()

        def value_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            point = torch.tensor(flat, dtype=torch.float32, requires_grad=True)
            with torch.enable_grad():
                theta = point.view(start.shape) * unit
                losses = logistic_loss((inputs @ theta).flatten(0, 1), targets)
                value = losses @ samples.shares.flatten() + (ridge * theta.square()).sum() / 2
                (gradient,) = torch.autograd.grad(value, point)
            return value.item(), gradient.double().numpy()

        first, limits = (start / unit).flatten().numpy(), {"maxiter": 100, "ftol": 1e-6}
        found = minimize(value_and_gradient, first, jac=True, method="L-BFGS-B", options=limits)
        return torch.from_numpy(found.x).float().view(start.shape) * unit

    def out_of_fold(self, coefficients: Tensor, folds: Folds) -> Tensor:
        """Each row's scores under its own fold's ``coefficients[folds, inputs, width]``."""
        scores = torch.empty(len(self.inputs), coefficients.shape[2], dtype=torch.float64)
        for fold, theta in enumerate(coefficients):
            held = folds.held_out(fold)
            scores[held] = (self.inputs[held] @ theta).double()
        return scores

    def unrotated(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """The slopes and the biases that give the same scores from the original features."""
        slopes = self.axes @ coefficients[:, :-1].double()
        return slopes, coefficients[:, -1:] - self.centre.double()[None] @ slopes


@dataclass(frozen=True)
class ProbeMember(Member):
    """Logistic regression for a backbone's features, where the penalty matters most.

    With ``balanced``, every group weighs the same, and a group DRO objective picks the penalty. A
    probe can still memorise a small group, whatever its weight. So with ``subsampled`` too, several
    probes each see the same small number of rows from every group, and their logits are averaged.
    """

    balanced: bool = False
    subsampled: bool = False

    @property
    def follows_objective(self) -> bool:
        return self.balanced

    def requirements(self, folds: Folds) -> dict[str, bool]:
        has_classes = not folds.criterion.is_regression
        return {"a target of classes": has_classes} | needs_groups(folds, self.balanced)

    def fit(self, folds: Folds, seed: int, budget: TimeBudget) -> Fitting:
        criterion = folds.criterion.for_fitting()
        criterion = criterion.balanced() if self.balanced else criterion
        tilt = float(self.balanced and criterion.objective.needs_groups)
        scaling = folds.scaling(limit=10.0)
        features = _RotatedFeatures(scaled(folds.rows, scaling), criterion.targets)
        samples = [self._samples(folds, fold, criterion, seed) for fold in range(folds.count)]
        shape = features.inputs.shape[1], criterion.width
        probes = [torch.zeros(len(sample.rows), *shape) for sample in samples]
        best_loss, best_step = math.inf, 0
        for step, penalty in enumerate(PROBE_PENALTIES):
            for fold, sample in enumerate(samples):
                probes[fold] = features.fit(sample, penalty, start=probes[fold])
                yield (step + (fold + 1) / folds.count) / len(PROBE_PENALTIES)
            coefficients = torch.stack([in_fold.mean(0) for in_fold in probes])
            scores = features.out_of_fold(coefficients, folds)
            loss, factor = _best_factor(scores, criterion, tilt)
            if step == 0 or loss < best_loss:
                best_loss, best_step = loss, step
                best_coefficients, best_scores = factor * coefficients, factor * scores
            if step - best_step >= PROBE_PATIENCE or budget.used >= 1:
                break
        model = NetworkModel.linear(scaling, *features.unrotated(best_coefficients))
        return FittedMember(model, best_scores)

    def _samples(self, folds: Folds, fold: int, criterion: Criterion, seed: int) -> _Samples:
        rows = folds.train_rows(fold)
        if self.subsampled:
            return _Samples.balanced(criterion, rows, generator(seed, "subsamples", fold))
        return _Samples.whole(criterion, rows)


# N-grams

#: The penalties, relative to the sum of the losses, and the first one to try for each loss.
TEXT_PENALTIES = tuple(4.0**k for k in range(6, -4, -1))
_FIRST_PENALTY: dict[RowLoss, float] = {squared_error: 4, logistic_loss: 1 / 4}
#: The penalty is chosen on just enough folds to hold out about this many rows.
TUNING_ROWS = 1500
#: The most L-BFGS steps, and the most for over 3 outputs, where each step costs more.
TEXT_STEPS, FEW_TEXT_STEPS = 100, 25
#: A fit ends when a step gains less than this for each row.
TEXT_TOLERANCE = 1e-6
#: The penalty on the bias. It only keeps the bias of a class without rows finite.
TEXT_BIAS_PENALTY = 1e-2


@dataclass(frozen=True)
class NGramMember(Member):
    """Ridge or logistic regression on the n-grams, any embeddings and the other columns.

    With ``balanced``, every group weighs the same.
    """

    balanced: bool = False

    def requirements(self, folds: Folds) -> dict[str, bool]:
        return {"dataset.text": folds.documents is not None} | needs_groups(folds, self.balanced)

    def fit(self, folds: Folds, seed: int, budget: TimeBudget) -> Fitting:
        criterion = folds.criterion.for_fitting()
        criterion = criterion.balanced() if self.balanced else criterion
        if criterion.is_regression:
            targets = criterion.scaled_targets.float()[:, None]
            fits = TextFits(folds, criterion, targets, squared_error)
        else:
            fits = TextFits(folds, criterion, criterion.targets, logistic_loss)
        scores = torch.empty(len(folds.rows), criterion.width, dtype=torch.float64)
        total = fits.zeros()
        for fold in range(folds.count):
            held = folds.held_out(fold)
            scores[held] = fits.design.take(held).scores(fits.without(fold))
            total += fits.without(fold)
            yield (fold + 1) / folds.count
        factor = 1.0 if criterion.is_regression else _best_factor(scores, criterion)[1]
        state = {"scales": fits.scales, "ngram_weights": total * (factor / folds.count)}
        return FittedMember(NGramModel(state), factor * scores)


class TextFits:
    """Linear models on the texts of some of the folds, all with the best penalty out of fold."""

    def __init__(self, folds: Folds, criterion: Criterion, targets: Tensor, loss: RowLoss) -> None:
        self.folds, self.criterion, self.targets, self.loss = folds, criterion, targets, loss
        self.scales = _text_scales(folds)
        self.design = TextDesign.of(folds.rows, folds.documents, self.scales)
        self._cache: dict[tuple[frozenset[int], float], Tensor] = {}
        self.penalty = _local_minimum(self._validation_loss, TEXT_PENALTIES, _FIRST_PENALTY[loss])

    def without(self, *left_out: int) -> Tensor:
        """The coefficients ``[inputs, width]`` that are fitted on all folds but these."""
        return self._fit(frozenset(left_out), self.penalty)

    def zeros(self) -> Tensor:
        inputs = self.design.sparse.shape[1] + self.design.dense.shape[1]
        return torch.zeros(inputs, self.criterion.width)

    def _fit(self, left_out: frozenset[int], penalty: float) -> Tensor:
        if (left_out, penalty) not in self._cache:
            # No warm start: another fold's coefficients would leak the rows that are left out.
            weights, theta = self.criterion.weights, self.zeros()
            rows = np.flatnonzero(~np.isin(self.folds.fold, [*left_out]) & (weights > 0).numpy())
            if len(rows):
                data = self.design.take(rows), self.targets[rows], weights[rows]
                theta = fit_sparse(*data, self.loss, penalty, theta)
            self._cache[left_out, penalty] = theta
        return self._cache[left_out, penalty]

    def _validation_loss(self, penalty: float) -> float:
        folds = self.folds
        count = min(folds.count, math.ceil(TUNING_ROWS * folds.count / len(folds.rows)))
        held = [folds.held_out(fold) for fold in range(count)]
        by_fold = [
            self.design.take(rows).scores(self._fit(frozenset([fold]), penalty))
            for fold, rows in enumerate(held)
        ]
        scores, rows = torch.cat(by_fold), np.concatenate(held)
        if self.loss is squared_error:
            return float(squared_error(scores, self.targets[rows]) @ self.criterion.weights[rows])
        return _best_factor(scores, self.criterion.take(rows))[0]


def _text_scales(folds: Folds) -> dict[str, Any]:
    """The ``scales`` with which :class:`TextDesign` brings dense inputs to the n-grams' size."""
    assert folds.documents is not None
    embeddings = folds.documents.embeddings
    centre = embeddings.mean(0)
    size = math.sqrt((embeddings - centre).square().sum(1).mean()) or 1.0
    scales: dict[str, Any] = {"centre": centre, "size": size, "scaling": None}
    if not folds.are_features:  # features would only restate the texts
        scales["scaling"] = folds.scaling()
        scales["means"] = scaled(folds.rows, scales["scaling"]).mean(0)
    return scales


def fit_sparse(
    design: TextDesign,
    targets: Tensor,
    weights: Tensor,
    loss: RowLoss,
    penalty: float,
    start: Tensor,
) -> Tensor:
    """The coefficients θ ``[inputs, width]`` that minimise Σ weights·loss + penalty·‖θ‖²/2."""
    sparse, dense, weights, width = design.sparse, design.dense, weights.float(), start.shape[1]
    transposed, ngrams = sparse.T.tocsr(), sparse.shape[1]
    ridge = torch.full((len(start), 1), penalty)
    ridge[-1] = TEXT_BIAS_PENALTY
    # Precondition by the curvature, so that rare and common n-grams have a similar scale.
    squares = [torch.from_numpy(transposed.power(2) @ weights.numpy()), weights @ dense.square()]
    curvature = 1.0 if loss is squared_error else 1 / (4 * max(width, 2))
    unit = (curvature * torch.cat(squares)[:, None] + ridge).rsqrt()
    point = (start / unit).requires_grad_()

    def closure() -> float:
        theta = point.detach() * unit
        scores = torch.from_numpy(sparse @ theta[:ngrams].numpy()) + dense @ theta[ngrams:]
        with torch.enable_grad():
            total = loss(scores.requires_grad_(), targets).double() @ weights.double()
            (slopes,) = torch.autograd.grad(total, scores)
        decay = ridge * theta
        gradient = torch.cat([torch.from_numpy(transposed @ slopes.numpy()), dense.T @ slopes])
        point.grad = gradient.add_(decay).mul_(unit)
        return total.item() + float(decay.ravel() @ theta.ravel()) / 2

    torch.optim.LBFGS(
        [point],
        max_iter=TEXT_STEPS if width <= 3 else FEW_TEXT_STEPS,
        tolerance_change=TEXT_TOLERANCE * float(weights.sum()),
        history_size=5,
        line_search_fn="strong_wolfe",
    ).step(closure)
    return point.detach() * unit


def _local_minimum(cost: Callable[[float], float], grid: tuple[float, ...], start: float) -> float:
    """Walk along ``grid`` from the value ``start``, to one that costs less than its neighbours."""
    first = grid.index(start)
    costs = {first: cost(grid[first])}
    for step in (1, -1):
        position = first
        while 0 <= (neighbour := position + step) < len(grid):
            costs[neighbour] = cost(grid[neighbour])
            if not costs[neighbour] < costs[position]:
                break
            position = neighbour
        if position != first:
            break
    return grid[min(costs, key=lambda position: np.nan_to_num(costs[position], nan=np.inf))]
