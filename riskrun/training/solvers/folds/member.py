"""What a blend's member is: a way to fit one model in each fold."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from riskrun.errors import InputError
from riskrun.models.text.documents import Documents
from riskrun.training.solvers.boosting import binned
from riskrun.training.solvers.criterion import Criterion

#: A round of boosting grows a tree for each class, so more classes than this need other ways.
FEW_CLASSES = 10


@dataclass
class Folds:
    """The training rows, and the fold that each is left out in.

    ``as_released`` is set for a blend that the release of format 2 began. It ends as it would have
    there: with a clipped line that is never preferred, and the same members for any classes.
    """

    rows: Tensor
    criterion: Criterion
    fold: np.ndarray
    as_released: bool = False
    #: The inputs that number categories, by their place. They are 0 in ``rows``.
    codes: dict[int, Tensor] = field(default_factory=dict)
    #: Whether the rows are the features of images or texts, and no table's columns.
    are_features: bool = False
    #: The rows' texts, if the table has any.
    documents: Documents | None = None

    @classmethod
    def of(cls, rows: Tensor, criterion: Criterion, fold: np.ndarray, coded: list[int]) -> "Folds":
        """The ``coded`` inputs are no amounts, so they are hidden from members that take those."""
        codes = {place: rows[:, place].long() for place in coded}
        if codes:
            rows = rows.clone()
            rows[:, coded] = 0
        return cls(rows, criterion, fold, codes=codes)

    @property
    def count(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def is_regression(self) -> bool:
        return self.criterion.task.kind == "regression"

    @property
    def has_many_classes(self) -> bool:
        return self.criterion.width > FEW_CLASSES and not self.as_released

    def parts(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows to fit on, and those left out."""
        fitted = (self.fold != fold) & (self.criterion.mass > 0).numpy()
        if not fitted.any():
            raise InputError("All rows with a weight above 0 fall into one fold. Use more data.")
        return np.flatnonzero(fitted), np.flatnonzero(self.fold == fold)

    @cached_property
    def dataset(self) -> Any:
        return binned(self.rows)


class Allowance:
    """Some seconds from now on, or no limit."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds, self._started = seconds, time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def used(self) -> float:
        """The share that has passed."""
        return self.elapsed / self.seconds if self.seconds > 0 else math.inf


class Fitted(NamedTuple):
    """``model`` averages the folds' models. ``scores`` has each row's, from the one without it."""

    model: nn.Module
    scores: Tensor


#: Work that yields the share of it that is done, so that it can be shown and stopped.
Fitting = Generator[float, None, Fitted]


class Member(ABC):
    #: Its share of a time limit, relative to the other members'.
    cost: float = 1.0

    @property
    def follows_objective(self) -> bool:
        """Any other member is fitted under the mean, so that a sweep's jobs can share it."""
        return False

    @abstractmethod
    def fit(self, folds: Folds, seed: int, allowance: Allowance) -> Fitting:
        """Fit in every fold, stopping early on the rows left out."""
