"""The members that are boosted trees: plain, with extra columns, or on the target's logarithm.

The extra columns are computed from targets, so they are cross-fitted: no row's target reaches its
own columns, and no held-out row's target reaches those of the model that is judged on it.
"""

import math
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from riskrun.data.randomness import derive
from riskrun.models.blend import (
    LogTargetModel,
    TargetEncodedTreeModel,
    TextTreeModel,
    TreeModel,
    target_encoded,
)
from riskrun.models.forest import Forest
from riskrun.risks import Mean
from riskrun.training.blend.linear import TextFits, squared_error
from riskrun.training.blend.member import (
    FittedMember,
    Fitting,
    Folds,
    Member,
    TimeBudget,
    assign_folds,
    needs_groups,
)
from riskrun.training.boosting import TreeGrower, TreeSettings, binned
from riskrun.training.criterion import Criterion
from riskrun.training.losses import LOSSES

#: The rounds between evaluations on the held-out rows, and the rounds without improvement after
#: which boosting stops.
EVALUATE_EVERY, PATIENCE = 10, 50
#: A category's mean target is shrunk towards the overall mean, as if by this many more rows.
PRIOR_ROWS = 3.0
#: The number of parts for cross-fitting the mean targets, and for cross-fitting the text scores.
ENCODING_PARTS, TEXT_PARTS = 10, 4
#: Above this skewness of the target, effects are likely to multiply rather than add.
MIN_SKEWNESS = 0.75
#: How far a predicted logarithm may exceed the mean of those of the ``min_rows`` largest targets.
LOG_HEADROOM = 0.3


class _BoostedFolds(NamedTuple):
    """The score that every fold starts from, each fold's trees, and the out-of-fold scores."""

    baseline: Tensor
    trees: list[list[str]]
    scores: Tensor

    def forest(self, inputs: int, folds: Iterable[int]) -> dict[str, Any]:
        """The state of a :class:`Forest` on ``inputs`` columns that averages these folds."""
        chosen = [self.trees[fold] for fold in folds]
        forest = Forest(inputs, len(self.baseline))
        forest.offset, forest.factor = self.baseline.tolist(), 1 / len(chosen)
        return forest.extend(tree for trees in chosen for tree in trees).get_extra_state()

    def separate_forests(self, inputs: int) -> list[dict[str, Any]]:
        return [self.forest(inputs, [fold]) for fold in range(len(self.trees))]


@dataclass(frozen=True)
class TreeMember(Member):
    """At most ``rounds`` of boosting. With ``balanced``, every group weighs the same."""

    settings: TreeSettings = field(default_factory=TreeSettings)
    rounds: int = 1000
    balanced: bool = False

    @property
    def follows_objective(self) -> bool:
        return bool(self.settings.tilt)

    def requirements(self, folds: Folds) -> dict[str, bool]:
        return needs_groups(folds, self.balanced)

    def fit(self, folds: Folds, seed: int, budget: TimeBudget) -> Fitting:
        boosted = yield from self._boost(folds, [folds.binned_rows] * folds.count, seed, budget)
        state = boosted.forest(folds.rows.shape[1], range(folds.count))
        return FittedMember(TreeModel(state), boosted.scores)

    def _boost(
        self, folds: Folds, datasets: list[Any], seed: int, budget: TimeBudget
    ) -> Generator[float, None, _BoostedFolds]:
        """Boost the folds in threads. ``datasets`` has all rows as each fold's trees see them."""
        criterion = folds.criterion.balanced() if self.balanced else folds.criterion
        baseline, stop, tilt = criterion.baseline(), threading.Event(), self.settings.tilt
        scores = baseline.repeat(len(folds.rows), 1)
        # Spare threads keep every core busy while the last folds finish.
        threads = min(folds.count, 2 * torch.get_num_threads() - 1)
        # The other 30% of the time is left for predicting the validation and test splits.
        seconds = 0.7 * (budget.seconds - budget.elapsed) / math.ceil(folds.count / threads)

        def fit_fold(fold: int) -> list[str]:
            train, held, clock = folds.train_rows(fold), folds.held_out(fold), TimeBudget(seconds)
            subset, validation = datasets[fold].subset(train.tolist()), criterion.take(held)
            grower = TreeGrower(
                subset, criterion.take(train), self.settings, baseline, derive(seed, fold)
            )
            grower.add_validation(datasets[fold].subset(held.tolist()))
            best_scores: Tensor = scores[held]
            best_loss, best_round, kept = validation.validation_loss(best_scores, tilt), 0, 0
            for rounds in range(EVALUATE_EVERY, self.rounds + 1, EVALUATE_EVERY):
                grower.grow(EVALUATE_EVERY)
                current = grower.validation_scores()
                if (loss := validation.validation_loss(current, tilt)) < best_loss:
                    best_loss, best_scores, best_round, kept = loss, current, rounds, grower.rounds
                if rounds - best_round >= PATIENCE or clock.used >= 1 or stop.is_set():
                    break
            scores[held] = best_scores  # from before any tiny branches are cut off
            return grower.trees(kept)

        with ThreadPoolExecutor(threads) as pool:
            futures = [pool.submit(fit_fold, fold) for fold in range(folds.count)]
            try:
                while pending := wait(futures, timeout=0.2).not_done:
                    yield 1 - len(pending) / folds.count
            finally:
                stop.set()
        return _BoostedFolds(baseline, [future.result() for future in futures], scores)


def _centred_targets(criterion: Criterion, rows: np.ndarray) -> Tensor:
    """The targets ``[rows, width]`` around 0: values with their extremes clipped, or one-hot."""
    if criterion.is_regression:
        values = criterion.scaled_targets[rows, None]
        values = values.clamp(*np.quantile(values, [0.005, 0.995]))
    else:
        one_hot = functional.one_hot(criterion.targets[rows], criterion.task.outputs)
        values = one_hot[:, -criterion.width :].double()
    weights = criterion.weights[rows]
    return values - weights @ values / weights.sum()


# Target encoding


@dataclass(frozen=True)
class TargetEncodedTreeMember(TreeMember):
    """Trees that also see each category's mean target, for columns of very many categories."""

    def requirements(self, folds: Folds) -> dict[str, bool]:
        return {"a column of very many categories": bool(folds.codes)}

    def fit(self, folds: Folds, seed: int, budget: TimeBudget) -> Fitting:
        extended = (with_mean_targets(folds, fold, seed) for fold in range(folds.count))
        datasets = [binned(rows, folds.min_rows) for rows in extended]
        boosted = yield from self._boost(folds, datasets, seed, budget)
        inputs = folds.rows.shape[1] + len(folds.codes) * folds.criterion.width
        if folds.min_rows > 1:  # the differences between the folds' means would be single targets
            rows = np.flatnonzero(folds.criterion.weights > 0)
            effects = [_mean_targets(folds, rows, folds.min_rows)] * folds.count
        else:
            effects = [_mean_targets(folds, folds.train_rows(k)) for k in range(folds.count)]
        state = {
            "codes": list(folds.codes),
            "effects": effects,
            "forests": boosted.separate_forests(inputs),
        }
        return FittedMember(TargetEncodedTreeModel(state), boosted.scores)


def with_mean_targets(folds: Folds, fold: int, seed: int) -> Tensor:
    """All rows as this fold's trees see them, with their categories' mean targets appended.

    Held-out rows get the means of the fold's training rows. Those are cut into parts, and each part
    gets the means of the others.
    """
    examples, train = folds.criterion.examples, folds.train_rows(fold)
    is_dependent = examples.units is not None or examples.times is not None
    if is_dependent or (folds.criterion.weights > 0).sum() < 2 * ENCODING_PARTS:
        part = folds.fold[train]  # the folds keep clusters and times together
    else:
        part = assign_folds(examples, ENCODING_PARTS, seed, stratify=False)[train]
    codes = torch.stack(list(folds.codes.values()), 1)
    encoded = target_encoded(codes, _mean_targets(folds, train))
    for k in np.unique(part):
        rows, others = train[part == k], train[part != k]
        encoded[rows] = target_encoded(codes[rows], _mean_targets(folds, others))
    return torch.cat([folds.rows, encoded], 1)


def _mean_targets(folds: Folds, rows: np.ndarray, min_rows: int = 1) -> list[Tensor]:
    """For each column of codes, the shrunk mean target ``[categories, width]`` among ``rows``.

    It is 0 for a category with fewer than ``min_rows`` among them.
    """
    criterion, tables = folds.criterion, []
    targets = _centred_targets(criterion, rows) if len(rows) else torch.zeros(0, criterion.width)
    weights = criterion.weights[rows, None]
    for codes in folds.codes.values():
        size = int(codes.max()) + 1
        sums = weights.new_zeros(size, criterion.width).index_add_(
            0, codes[rows], weights * targets
        )
        counts = weights.new_zeros(size, 1).index_add_(0, codes[rows], weights)
        table = (sums / (counts + PRIOR_ROWS)).float()
        table[codes[rows].bincount(minlength=size) < min_rows] = 0
        table[0] = 0  # for new categories
        tables.append(table)
    return tables


# Text


@dataclass(frozen=True)
class TextTreeMember(TreeMember):
    """Trees that also see a ridge regression's scores, and the part of them due to the texts."""

    def requirements(self, folds: Folds) -> dict[str, bool]:
        return {"dataset.text": folds.documents is not None}

    def fit(self, folds: Folds, seed: int, budget: TimeBudget) -> Fitting:
        targets = _centred_targets(folds.criterion, np.arange(len(folds.rows))).float()
        ridge, datasets = TextFits(folds, folds.criterion, targets, squared_error), []
        for fold in range(folds.count):
            datasets.append(binned(_with_text_scores(folds, fold, ridge), folds.min_rows))
            yield 0.0  # the progress shown is that of the trees
        boosted = yield from self._boost(folds, datasets, seed, budget)
        state = {
            "scales": ridge.scales,
            "lines": [ridge.without(fold) for fold in range(folds.count)],
            "forests": boosted.separate_forests(folds.rows.shape[1] + 2 * folds.criterion.width),
        }
        return FittedMember(TextTreeModel(state), boosted.scores)


def _with_text_scores(folds: Folds, fold: int, ridge: TextFits) -> Tensor:
    """All rows as this fold's trees see them, with ``ridge``'s cross-fitted scores appended."""
    scores = ridge.design.tree_inputs(ridge.without(fold))
    others = [other for other in range(folds.count) if other != fold]
    for part in filter(None, (others[first::TEXT_PARTS] for first in range(TEXT_PARTS))):
        rows = np.flatnonzero(np.isin(folds.fold, part))
        scores[rows] = ridge.design.take(rows).tree_inputs(ridge.without(fold, *part))
    return torch.cat([folds.rows, scores.float()], 1)


# The target's logarithm


@dataclass(frozen=True)
class LogTargetMember(Member):
    """``inner``, fitted by least squares to the target's logarithm, as suits prices and counts."""

    inner: Member

    def requirements(self, folds: Folds) -> dict[str, bool]:
        criterion = folds.criterion
        has_logarithm = criterion.is_regression and bool(_weighted_targets(criterion).min() >= 0)
        needed = {"a target of values that are never negative": has_logarithm}
        return self.inner.requirements(folds) | needed

    def fit(self, folds: Folds, seed: int, budget: TimeBudget) -> Fitting:
        examples, task = folds.criterion.examples, folds.criterion.task
        targets = _weighted_targets(folds.criterion)
        # If some targets are 0, the 10th percentile of the others is added to all.
        positive = targets[targets > 0].sort().values
        low = positive[len(positive) // 10 :][: folds.min_rows]
        added = 0.0 if targets.min() > 0 else float(low.mean())
        logs = (examples.targets.clamp(targets.min(), targets.max()) + added).log()
        unscaled = replace(task, shift=0.0, scale=1.0)
        criterion = Criterion(replace(examples, targets=logs), unscaled, LOSSES["squared"], Mean())
        inner = yield from self.inner.fit(replace(folds, criterion=criterion), seed, budget)
        largest = float(logs.sort().values[-folds.min_rows :].mean())
        numbers = [largest + LOG_HEADROOM, task.shift + added, task.scale]
        model = LogTargetModel({"inner": inner.model.state, "numbers": numbers})
        return FittedMember(model, model.from_logs(inner.scores))


def is_skewed(criterion: Criterion) -> bool:
    """Whether the target is a value with a long right tail."""
    if not criterion.is_regression:
        return False
    targets = _weighted_targets(criterion)
    return bool(((targets - targets.mean()) / targets.std()).pow(3).mean() > MIN_SKEWNESS)


def _weighted_targets(criterion: Criterion) -> Tensor:
    """The targets of the rows whose weight is above 0."""
    return criterion.targets[criterion.weights > 0].double()
