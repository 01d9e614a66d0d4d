"""Growing boosted trees under any loss, with the rows weighted towards a risk."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.models.forest import lightgbm, trees_of
from riskrun.training.losses import LOSSES
from riskrun.training.solvers.criterion import Criterion, typical

#: One thread for each booster, so that results do not depend on the number of cores.
_COMMON = {"num_threads": 1, "verbosity": -1, "deterministic": True, "force_col_wise": True}


@dataclass(frozen=True)
class Growth:
    """How trees are grown. ``tilt`` is the share of each row's weight that the risk decides."""

    rate: float = 0.08
    leaves: int = 31
    leaf_rows: int = 10
    columns: float = 0.8
    tilt: float = 0.0
    random_splits: bool = False
    #: Whether classes are fitted by the user's loss, and not by cross-entropy.
    follows_loss: bool = False


def binned(rows: Tensor) -> Any:
    """The rows as LightGBM's dataset. Every booster on them, or on a part, shares its bins."""
    options = _COMMON | {"feature_pre_filter": False, "min_data_in_bin": 1}
    return lightgbm().Dataset(rows.numpy(), np.zeros(len(rows)), params=options).construct()


def _slopes(criterion: Criterion, scores: Tensor) -> Tensor:
    with torch.enable_grad():
        leaf = scores.detach().requires_grad_()
        return torch.autograd.grad(criterion.losses(leaf).sum(), leaf)[0]


def _class_terms(criterion: Criterion, scores: Tensor) -> tuple[Tensor, Tensor]:
    targets = criterion.rows.targets[:, None]
    if criterion.width == 1:
        chances, truth, factor = scores.sigmoid(), targets, 1.0
    else:
        chances, factor = scores.softmax(1), criterion.width / (criterion.width - 1)
        truth = torch.zeros_like(chances).scatter_(1, targets, 1)
    gradient, hessian = chances - truth, (factor * chances * (1 - chances)).clamp(min=1e-12)
    if criterion.loss is LOSSES["cross_entropy"]:
        return gradient, hessian
    # Another loss counts as cross-entropy with a weight for each row: the ratio of their slopes.
    ratios = (_slopes(criterion, scores) * gradient).sum(1) / gradient.square().sum(1)
    weights = ratios.nan_to_num(0, 0, 0).clamp(min=0)[:, None]
    weights = (weights / weights.mean()).nan_to_num(0)
    return gradient * weights, hessian * weights


def _value_terms(criterion: Criterion, scores: Tensor) -> tuple[Tensor, Tensor]:
    slopes = errors = scores - criterion.values[:, None]
    if not criterion.is_least_squares:
        # A loss may have no Hessian. One constant stands in: it makes steps as long as the errors.
        slopes = _slopes(criterion, scores)
        slopes = (slopes * (typical(errors) / slopes.abs().mean())).nan_to_num(0)
    return slopes, torch.ones_like(slopes)


class Grower:
    """Adds rounds of trees to the scores ``start``, which are one row or a row for each example."""

    def __init__(
        self, dataset: Any, criterion: Criterion, growth: Growth, start: Tensor, seed: int
    ) -> None:
        self.criterion, self.growth, self.start = criterion, growth, start
        options = {
            "objective": "none",
            "metric": "None",
            "num_class": criterion.width,
            "learning_rate": growth.rate,
            "num_leaves": growth.leaves,
            "min_data_in_leaf": max(1, min(growth.leaf_rows, len(criterion.rows) // 20)),
            "feature_fraction": growth.columns,
            "extra_trees": growth.random_splits,
            # A leaf of almost pure rows has a Hessian near 0, and would take a huge step.
            "lambda_l2": 0.0 if criterion.task.kind == "regression" else 1.0,
            "seed": seed % 2**31,
        }
        self.booster = lightgbm().Booster(_COMMON | options, dataset)
        self._can_split = any(map(dataset.feature_num_bin, range(dataset.num_feature())))

    def scores(self, sums: np.ndarray) -> Tensor:
        return self.start + torch.from_numpy(sums.reshape(len(sums), -1))

    def _terms(self, sums: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        scores = self.scores(sums)
        mass = self.criterion.tilted_mass(scores, self.growth.tilt)[:, None]
        fitted = self.criterion if self.growth.follows_loss else self.criterion.for_fitting()
        terms = _value_terms if fitted.task.kind == "regression" else _class_terms
        gradient, hessian = terms(fitted, scores)
        return (gradient * mass).squeeze(1).numpy(), (hessian * mass).squeeze(1).numpy()

    def grow(self, rounds: int) -> None:
        # LightGBM refuses a dataset in which no column has two values.
        for _ in range(rounds if self._can_split else 0):
            self.booster.update(fobj=self._terms)

    @property
    def rounds(self) -> int:
        """The rounds so far. One that found no split is not among them."""
        return self.booster.current_iteration()

    def trees(self, rounds: int | None = None) -> list[str]:
        """The text of each tree, up to ``rounds``."""
        return trees_of(self.booster, rounds) if (self.rounds if rounds is None else rounds) else []

    def watch(self, dataset: Any) -> None:
        self.booster.add_valid(dataset, "held")

    def watched_scores(self) -> Tensor:
        """The scores of the rows given to :meth:`watch`, which LightGBM keeps up to date."""
        found = []

        def keep(sums: np.ndarray, _: Any) -> tuple[str, float, bool]:
            found.append(self.scores(sums))
            return "scores", 0.0, False

        self.booster.eval_valid(keep)
        return found[0]
