"""Gradient boosting under any loss, with the rows weighted towards a risk.

LightGBM grows the trees, from gradients and Hessians that are computed here. :class:`TreeGrower`
serves both a blend's members and ``model=trees``, whose solver is :class:`BoostingSolver`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.data.randomness import derive
from riskrun.models.forest import BoostedTrees, Forest, lightgbm, trees_of
from riskrun.models.scaling import typical_error
from riskrun.training.criterion import Criterion, table_of
from riskrun.training.losses import LOSSES
from riskrun.training.runner import AfterChunk, Evaluation
from riskrun.training.solver import Problem, Solver

#: The boosting rounds of ``epochs=auto``.
AUTO_ROUNDS = 500
#: One thread for each booster, so that results do not depend on the number of cores.
_COMMON = {"num_threads": 1, "verbosity": -1, "deterministic": True, "force_col_wise": True}


@dataclass(frozen=True)
class TreeSettings:
    """The hyperparameters of boosting."""

    rate: float = 0.08
    leaves: int = 31
    #: The fewest rows in a leaf.
    leaf_rows: int = 10
    #: The share of the columns that each tree may use.
    column_share: float = 0.8
    #: The share of each row's weight that the objective decides.
    tilt: float = 0.0
    #: Whether thresholds are drawn at random, as in extremely randomised trees.
    random_splits: bool = False
    #: Whether classes are fitted by the user's loss, and not by cross-entropy.
    follows_loss: bool = False


def binned(rows: Tensor, min_rows: int) -> Any:
    """The rows as a LightGBM dataset. All boosters on them, or on a subset, share its bins.

    A bin has ``min_rows``, since thresholds on both sides of a single value would give it away.
    """
    options = _COMMON | {"feature_pre_filter": False, "min_data_in_bin": min_rows}
    return lightgbm().Dataset(rows.numpy(), np.zeros(len(rows)), params=options).construct()


class TreeGrower:
    """Adds rounds of trees to the scores ``start``, which are ``[width]`` or ``[rows, width]``."""

    def __init__(
        self, dataset: Any, criterion: Criterion, settings: TreeSettings, start: Tensor, seed: int
    ) -> None:
        self.criterion, self.settings, self.start = criterion, settings, start
        leaf_rows = min(settings.leaf_rows, len(criterion.examples) // 20)
        options = {
            "objective": "none",
            "metric": "None",
            "num_class": criterion.width,
            "learning_rate": settings.rate,
            "num_leaves": settings.leaves,
            "min_data_in_leaf": max(criterion.task.min_rows, leaf_rows),
            "feature_fraction": settings.column_share,
            "extra_trees": settings.random_splits,
            # A leaf of almost one class has a Hessian near 0, and would take a huge step.
            "lambda_l2": 0.0 if criterion.is_regression else 1.0,
            "seed": seed % 2**31,
        }
        self.booster = lightgbm().Booster(_COMMON | options, dataset)
        self._can_split = any(map(dataset.feature_num_bin, range(dataset.num_feature())))

    def grow(self, rounds: int) -> None:
        # LightGBM refuses a dataset in which no column has two values.
        for _ in range(rounds if self._can_split else 0):
            self.booster.update(fobj=self._derivatives)

    @property
    def rounds(self) -> int:
        """The rounds so far, not counting any that found no split."""
        return self.booster.current_iteration()

    def trees(self, rounds: int | None = None) -> list[str]:
        """The text of each tree in the first ``rounds``, or in all."""
        if not (self.rounds if rounds is None else rounds):
            return []
        return trees_of(self.booster, rounds, self.criterion.task.min_rows)

    def add_validation(self, dataset: Any) -> None:
        self.booster.add_valid(dataset, "validation")

    def validation_scores(self) -> Tensor:
        """The scores of the validation rows. LightGBM shows them only to a metric's function."""
        found = []

        def metric(sums: np.ndarray, _: Any) -> tuple[str, float, bool]:
            found.append(self._scores(sums))
            return "scores", 0.0, False

        self.booster.eval_valid(metric)
        return found[0]

    def _scores(self, sums: np.ndarray) -> Tensor:
        return self.start + torch.from_numpy(sums.reshape(len(sums), -1))

    def _derivatives(self, sums: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weighted gradient and Hessian, given the sums of the trees so far."""
        scores = self._scores(sums)
        weights = self.criterion.tilted_weights(scores, self.settings.tilt)[:, None]
        criterion = self.criterion if self.settings.follows_loss else self.criterion.for_fitting()
        derivatives = _regression_derivatives if criterion.is_regression else _class_derivatives
        gradient, hessian = derivatives(criterion, scores)
        return (gradient * weights).squeeze(1).numpy(), (hessian * weights).squeeze(1).numpy()


def _loss_gradient(criterion: Criterion, scores: Tensor) -> Tensor:
    with torch.enable_grad():
        leaf = scores.detach().requires_grad_()
        return torch.autograd.grad(criterion.losses(leaf).sum(), leaf)[0]


def _regression_derivatives(criterion: Criterion, scores: Tensor) -> tuple[Tensor, Tensor]:
    gradient = errors = scores - criterion.scaled_targets[:, None]
    if not criterion.is_least_squares:
        # The loss may have no Hessian. Use a constant that makes the steps about as large as the
        # errors.
        gradient = _loss_gradient(criterion, scores)
        gradient = (gradient * (typical_error(errors) / gradient.abs().mean())).nan_to_num(0)
    return gradient, torch.ones_like(gradient)


def _class_derivatives(criterion: Criterion, scores: Tensor) -> tuple[Tensor, Tensor]:
    targets = criterion.targets[:, None]
    if criterion.width == 1:
        probabilities, truth, factor = scores.sigmoid(), targets, 1.0
    else:
        probabilities, factor = scores.softmax(1), criterion.width / (criterion.width - 1)
        truth = torch.zeros_like(probabilities).scatter_(1, targets, 1)
    gradient = probabilities - truth
    hessian = (factor * probabilities * (1 - probabilities)).clamp(min=1e-12)
    if criterion.loss is LOSSES["cross_entropy"]:
        return gradient, hessian
    # Another loss counts as cross-entropy with a weight for each row: the ratio of their slopes.
    ratios = (_loss_gradient(criterion, scores) * gradient).sum(1) / gradient.square().sum(1)
    weights = ratios.nan_to_num(0, 0, 0).clamp(min=0)[:, None]
    weights = (weights / weights.mean()).nan_to_num(0)
    return gradient * weights, hessian * weights


class BoostingSolver(Solver):
    """Fits ``model=trees``, with ``model.rounds`` rounds in an epoch.

    It keeps every split's scores, and each epoch's trees start from those. So a resumed run
    continues exactly, and evaluation never applies a tree twice.
    """

    unit = "epochs"

    def __init__(self, problem: Problem, model: BoostedTrees) -> None:
        super().__init__(problem)
        self.model, self.criterion, keys = model, Criterion.of(problem, "trees"), model.keys
        if self.settings.epochs == "auto":
            self.settings = replace(self.settings, epochs=max(1, AUTO_ROUNDS // keys.rounds))
        self.epochs = self.total = int(self.settings.epochs)
        self._tree_settings = TreeSettings(
            self.settings.rate, keys.leaves, keys.leaf_rows, tilt=keys.tilt, follows_loss=True
        )
        self._rows = {name: table_of(split, "trees") for name, split in problem.splits.items()}
        if not model.trees:
            model.offset = self.criterion.baseline().tolist()
        self.scores = {name: model(rows) for name, rows in self._rows.items()}

    @cached_property
    def _dataset(self) -> Any:
        return binned(self._rows["train"], self.criterion.task.min_rows)

    def advance(self, epoch: int) -> Iterator[None]:
        if self.step == epoch:
            return
        seed, start = derive(self.settings.seed, "trees", epoch), self.scores["train"]
        grower = TreeGrower(self._dataset, self.criterion, self._tree_settings, start, seed)
        grower.grow(self.model.keys.rounds)
        added = Forest(self.model.inputs, self.criterion.width).extend(grower.trees())
        self.scores = {name: self.scores[name] + added(x) for name, x in self._rows.items()}
        self.model.extend(added.trees)
        self.step = epoch
        yield

    def evaluate(self, name: str, after_chunk: AfterChunk) -> Evaluation:
        return self.score_outputs(name, self.scores[name])

    def rate(self) -> float | None:
        return self.settings.rate if self.step else None

    def epochs_begun(self, state: dict[str, Any]) -> int:
        return state["step"]

    def state_dict(self) -> dict[str, Any]:
        own = {"scores": self.scores, "min_rows": self.criterion.task.min_rows}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.scores = state["scores"]
        self.criterion.task = replace(self.criterion.task, min_rows=state["min_rows"])
