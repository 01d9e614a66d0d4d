"""What a blend's member is: a way to fit one model in each fold."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from riskrun.errors import InputError
from riskrun.solvers.boosting import binned
from riskrun.solvers.criterion import Criterion


@dataclass
class Folds:
    """The training rows, and the fold that each is left out in."""

    rows: Tensor
    criterion: Criterion
    fold: np.ndarray

    @property
    def count(self) -> int:
        return int(self.fold.max()) + 1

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

    @abstractmethod
    def fit(self, folds: Folds, seed: int, allowance: Allowance) -> Fitting:
        """Fit in every fold, stopping early on the rows left out."""
