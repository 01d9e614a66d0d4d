"""The training rows cut into folds, and what a blend asks of a member that is fitted on them."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from riskrun.data.examples import Examples
from riskrun.data.randomness import generator
from riskrun.errors import InputError
from riskrun.models.blend import MemberModel
from riskrun.models.scaling import Scaling, fit_scaling
from riskrun.models.text import Documents
from riskrun.training.boosting import binned
from riskrun.training.criterion import Criterion

#: The fewest rows in a fold, on average.
FOLD_ROWS = 2


@dataclass(frozen=True)
class BlendRecipe:
    """Choices that no key sets. A checkpoint keeps them, so a resumed blend ends as it began."""

    #: The ``linear`` member's scaled inputs are softly clipped at this size.
    linear_limit: float = math.inf
    #: Whether ``linear`` is used alone where the other members add no more than chance would.
    prefers_linear: bool = True
    #: Boosting grows a tree for each class in every round. More classes need cheaper members.
    few_classes: float = 10


@dataclass
class Folds:
    """The training ``rows[n, columns]``, and the ``fold[n]`` in which each is held out."""

    rows: Tensor
    criterion: Criterion
    fold: np.ndarray
    #: The columns that hold category numbers, by their position. They are 0 in ``rows``.
    codes: dict[int, Tensor] = field(default_factory=dict)
    #: Whether the columns are features of images or texts, and not a table's own.
    are_features: bool = False
    #: The rows' texts, if the table has any.
    documents: Documents | None = None
    recipe: BlendRecipe = field(default_factory=BlendRecipe)

    @classmethod
    def of(cls, rows: Tensor, criterion: Criterion, fold: np.ndarray, coded: list[int]) -> "Folds":
        """Move the ``coded`` columns to ``codes``, so that no member takes them for amounts."""
        codes = {column: rows[:, column].long() for column in coded}
        if codes:
            rows = rows.clone()
            rows[:, coded] = 0
        return cls(rows, criterion, fold, codes)

    @property
    def count(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def has_many_classes(self) -> bool:
        return self.criterion.width > self.recipe.few_classes

    @property
    def min_rows(self) -> int:
        """The fewest rows behind any value that a member may save."""
        return self.criterion.task.min_rows

    def scaling(self, limit: float = 3.0) -> Scaling:
        return fit_scaling(self.rows, limit, self.min_rows)

    def train_rows(self, fold: int) -> np.ndarray:
        """The positions of the rows that this fold's model is fitted on."""
        is_used = (self.fold != fold) & (self.criterion.weights > 0).numpy()
        if not is_used.any():
            raise InputError("All rows with a weight above 0 fall into one fold. Use more data.")
        return np.flatnonzero(is_used)

    def held_out(self, fold: int) -> np.ndarray:
        """The positions of the rows that this fold's model is stopped and judged on."""
        return np.flatnonzero(self.fold == fold)

    @cached_property
    def binned_rows(self) -> Any:
        return binned(self.rows, self.min_rows)


def assign_folds(examples: Examples, folds: int, seed: int, stratify: bool) -> np.ndarray:
    """Each row's fold, from 0 to ``folds - 1``.

    A cluster or a set of copies stays whole, and rows with times form blocks of time, so that no
    member is judged on a neighbour of a row that it has seen. Other rows are dealt evenly by group,
    and with ``stratify`` by class.
    """
    n, rng, weights = len(examples), generator(seed, "folds"), examples.weight_tensor
    has_weight = np.ones(n, bool) if weights is None else (weights > 0).numpy()
    _require(FOLD_ROWS * folds, "rows", int(has_weight.sum()), folds)
    times, labels = examples.times, examples.units
    if labels is None and times is None:
        strata = [examples.targets.numpy() if stratify else None, examples.groups, has_weight]
        order = np.lexsort([rng.random(n), *(part for part in strata if part is not None)])
        return np.argsort(order) % folds
    # A unit is a cluster, or else the rows of one time.
    unit = np.unique(np.asarray(times if labels is None else labels), return_inverse=True)[1]
    sizes = np.bincount(unit)
    _require(folds, "times" if labels is None else "clusters", len(sizes), folds)
    position = rng.random(len(sizes)) if times is None else np.bincount(unit, times) / sizes
    order = np.argsort(position, kind="stable")
    # Cut at equal shares of the rows, but give every fold at least one unit.
    ends = np.searchsorted(sizes[order].cumsum(), n * np.arange(1, folds) / folds, side="right")
    spare = np.maximum.accumulate((ends - np.arange(1, folds)).clip(0, len(sizes) - folds))
    return np.searchsorted(spare + np.arange(1, folds), np.argsort(order), side="right")[unit]


def _require(needed: int, what: str, found: int, folds: int) -> None:
    if found < needed:
        raise InputError(
            f"model=auto needs at least {needed} training {what} for its {folds} folds, and this "
            f"table has {found}. Use more data, a lower model.folds, or model=linear."
        )


class TimeBudget:
    """A time limit in seconds, counted from now. By default there is none."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds, self._started = seconds, time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def used(self) -> float:
        """The share of the seconds that has passed."""
        return self.elapsed / self.seconds if self.seconds > 0 else math.inf


class FittedMember(NamedTuple):
    #: The average of the folds' models.
    model: MemberModel
    #: The out-of-fold scores ``[n, width]``: each row's from the model that did not see it.
    scores: Tensor


#: A fit in progress. It yields the share that is done, so that it can be shown and interrupted.
Fitting = Generator[float, None, FittedMember]


class Member(ABC):
    """A learner with its hyperparameters. To have it used, give it a line in ``catalog.py``."""

    #: Its share of a time limit, relative to the other members'.
    cost: float = 1.0

    @property
    def follows_objective(self) -> bool:
        """Whether the fit depends on the objective. If not, a sweep's jobs can share it."""
        return False

    def requirements(self, folds: Folds) -> dict[str, bool]:
        """Each condition that the data must meet, in words for the user, and whether it is met."""
        return {}

    @abstractmethod
    def fit(self, folds: Folds, seed: int, budget: TimeBudget) -> Fitting:
        """Fit a model in every fold, with early stopping or tuning on the held-out rows."""


def needs_groups(folds: Folds, balanced: bool) -> dict[str, bool]:
    """The requirement of a member that may be ``balanced``, so that all groups weigh the same."""
    return {"dataset.group": folds.criterion.examples.groups is not None} if balanced else {}
