"""Boosted trees as a member."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from riskrun.data.randomness import derive
from riskrun.models.forest import Forest
from riskrun.training.solvers.boosting import Grower, Growth
from riskrun.training.solvers.folds.member import Allowance, Fitted, Fitting, Folds, Member

#: Rounds between two looks at the rows left out, and rounds to wait for a better look.
STRIDE, PATIENCE = 10, 50


def forest_of(inputs: int, start: Tensor, trees: list[list[str]]) -> Forest:
    """The mean of several boosters, from each one's ``trees``."""
    forest = Forest(inputs, len(start))
    forest.offset, forest.factor = start.tolist(), 1 / len(trees)
    return forest.extend(tree for own in trees for tree in own)


@dataclass(frozen=True)
class TreeMember(Member):
    """With ``balanced``, every group weighs the same."""

    growth: Growth = field(default_factory=Growth)
    rounds: int = 1000
    balanced: bool = False

    @property
    def follows_objective(self) -> bool:
        return bool(self.growth.tilt)

    def dataset(self, folds: Folds, fold: int, seed: int) -> Any:
        """All rows, as the trees of this fold see them."""
        return folds.dataset

    def model(self, folds: Folds, start: Tensor, trees: list[list[str]]) -> nn.Module:
        """The member, from each fold's trees."""
        return forest_of(folds.rows.shape[1], start, trees)

    def fit(self, folds: Folds, seed: int, allowance: Allowance) -> Fitting:
        criterion = folds.criterion.balanced() if self.balanced else folds.criterion
        start, stop, cores = criterion.start(), threading.Event(), torch.get_num_threads()
        # Spare threads keep every core busy while the last folds finish.
        threads = min(folds.count, 2 * cores - 1)
        seconds = 0.7 * allowance.seconds / math.ceil(folds.count / threads)  # then they predict
        scores = start.repeat(len(folds.rows), 1)
        datasets = [self.dataset(folds, fold, seed) for fold in range(folds.count)]

        def fit_fold(fold: int) -> list[str]:
            (fitted, held), own = folds.parts(fold), Allowance(seconds)
            whole = datasets[fold]
            subset = whole.subset(fitted.tolist())
            grower = Grower(subset, criterion.take(fitted), self.growth, start, derive(seed, fold))
            grower.watch(whole.subset(held.tolist()))
            judge, tilt = criterion.take(held), self.growth.tilt
            best: Tensor = scores[held]
            least, kept, best_at = judge.tilted_loss(best, tilt), 0, 0
            for rounds in range(STRIDE, self.rounds + 1, STRIDE):
                grower.grow(STRIDE)
                if (loss := judge.tilted_loss(current := grower.watched_scores(), tilt)) < least:
                    least, best, best_at, kept = loss, current, rounds, grower.rounds
                if rounds - best_at >= PATIENCE or own.used >= 1 or stop.is_set():
                    break
            scores[held] = best
            return grower.trees(kept)

        with ThreadPoolExecutor(threads) as pool:
            futures = [pool.submit(fit_fold, fold) for fold in range(folds.count)]
            try:
                while pending := wait(futures, timeout=0.2).not_done:
                    yield 1 - len(pending) / folds.count
            finally:
                stop.set()
        return Fitted(self.model(folds, start, [future.result() for future in futures]), scores)
