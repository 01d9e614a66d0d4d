"""The members for text: a linear model on its n-grams, and trees that see such a model's scores."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.models.text.members import Design, NGramModel, TextForests
from riskrun.training.solvers.boosting import binned
from riskrun.training.solvers.criterion import Criterion
from riskrun.training.solvers.folds.effects import responses_of
from riskrun.training.solvers.folds.member import Allowance, Fitted, Fitting, Folds, Member
from riskrun.training.solvers.folds.probes import FACTORS
from riskrun.training.solvers.folds.sparse_line import (
    RowLoss,
    best_penalty,
    cross_entropy,
    fit_line,
    no_weights,
    scales_of,
    squared,
)
from riskrun.training.solvers.folds.trees import TreeMember, forest_of

#: The penalties on a sum of losses, and where the search among them starts for each loss.
PENALTIES = tuple(4.0**k for k in range(6, -4, -1))
FIRST: dict[RowLoss, int] = {squared: PENALTIES.index(4), cross_entropy: PENALTIES.index(1 / 4)}
#: The penalty is chosen on as many folds as leave out about so many rows.
JUDGING_ROWS = 1500
#: A fold's rows get the scores of lines that are fitted without one of so many parts of them.
PARTS = 4


class _Lines:
    """Linear models on some of the rows, all with the penalty that is best out of fold."""

    def __init__(self, folds: Folds, criterion: Criterion, targets: Tensor, loss: RowLoss) -> None:
        assert folds.documents is not None
        self.folds, self.criterion, self.targets, self.loss = folds, criterion, targets, loss
        self.scales = scales_of(folds)
        self.design = Design.of(folds.rows, folds.documents, self.scales)
        self._found: dict[tuple[frozenset[int], float], Tensor] = {}
        self.penalty = best_penalty(PENALTIES, self._judged, FIRST[loss])

    def _fit(self, left_out: frozenset[int], penalty: float) -> Tensor:
        """It starts from 0, since another fold's line would bring the rows left out with it."""
        if (left_out, penalty) not in self._found:
            mass, weights = self.criterion.mass, no_weights(self.design, self.criterion.width)
            rows = np.flatnonzero(~np.isin(self.folds.fold, [*left_out]) & (mass > 0).numpy())
            if len(rows):
                own = self.design.take(rows), self.targets[rows], mass[rows]
                weights = fit_line(*own, self.loss, penalty, weights)
            self._found[left_out, penalty] = weights
        return self._found[left_out, penalty]

    def without(self, *left_out: int) -> Tensor:
        return self._fit(frozenset(left_out), self.penalty)

    def _judged(self, penalty: float) -> float:
        folds = self.folds
        count = min(folds.count, math.ceil(JUDGING_ROWS * folds.count / len(folds.rows)))
        held = [folds.parts(fold)[1] for fold in range(count)]
        lines = [self._fit(frozenset([fold]), penalty) for fold in range(count)]
        pairs = zip(held, lines, strict=True)
        scores = torch.cat([self.design.take(rows).parts(line)[0] for rows, line in pairs])
        rows = np.concatenate(held)
        if self.loss is squared:
            return float(squared(scores, self.targets[rows]) @ self.criterion.mass[rows])
        return _best_factor(scores, self.criterion.take(rows))[0]


def _best_factor(logits: Tensor, criterion: Criterion) -> tuple[float, float]:
    """A penalty shrinks the logits. This gives their least loss, and the factor that has it."""
    return min((criterion.tilted_loss(k * logits, 0), k) for k in FACTORS)


@dataclass(frozen=True)
class NGramMember(Member):
    """It also sees any embeddings and other columns. With ``balanced``, groups weigh the same."""

    balanced: bool = False

    def fit(self, folds: Folds, seed: int, allowance: Allowance) -> Fitting:
        criterion = folds.criterion.for_fitting()
        criterion = criterion.balanced() if self.balanced else criterion
        if folds.is_regression:
            lines = _Lines(folds, criterion, criterion.values.float()[:, None], squared)
        else:
            lines = _Lines(folds, criterion, criterion.rows.targets, cross_entropy)
        scores = torch.empty(len(folds.rows), criterion.width, dtype=torch.float64)
        total = no_weights(lines.design, criterion.width)
        for fold in range(folds.count):
            held = folds.parts(fold)[1]
            scores[held] = lines.design.take(held).parts(lines.without(fold))[0]
            total += lines.without(fold)
            yield (fold + 1) / folds.count
        factor = 1.0 if folds.is_regression else _best_factor(scores, criterion)[1]
        state = {"scales": lines.scales, "ngram_weights": total * (factor / folds.count)}
        return Fitted(NGramModel(state), factor * scores)


@dataclass(frozen=True)
class _TreesOnLines(TreeMember):
    """``inputs`` has, for each fold, the lines' scores of all rows."""

    lines: _Lines | None = None
    inputs: tuple[Tensor, ...] = ()

    def dataset(self, folds: Folds, fold: int, seed: int) -> Any:
        return binned(torch.cat([folds.rows, self.inputs[fold]], 1))

    def model(self, folds: Folds, start: Tensor, trees: list[list[str]]) -> nn.Module:
        assert self.lines is not None
        width = folds.rows.shape[1] + self.inputs[0].shape[1]
        forests = [forest_of(width, start, [own]) for own in trees]
        lines = [self.lines.without(fold) for fold in range(folds.count)]
        return TextForests(self.lines.scales, lines, forests)


def _scores_in(fold: int, lines: _Lines) -> Tensor:
    """No row's target reaches its own scores, and none of those left out reaches any."""
    found = torch.cat(lines.design.parts(lines.without(fold)), 1)
    others = [other for other in range(lines.folds.count) if other != fold]
    for part in filter(None, (others[first::PARTS] for first in range(PARTS))):
        rows = np.flatnonzero(np.isin(lines.folds.fold, part))
        found[rows] = torch.cat(lines.design.take(rows).parts(lines.without(fold, *part)), 1)
    return found.float()


@dataclass(frozen=True)
class TextTreeMember(TreeMember):
    """Trees that also see a ridge regression's scores, and the texts' part in them."""

    def fit(self, folds: Folds, seed: int, allowance: Allowance) -> Fitting:
        responses = responses_of(folds, np.arange(len(folds.rows))).float()
        lines, inputs = _Lines(folds, folds.criterion, responses, squared), []
        for fold in range(folds.count):
            inputs.append(_scores_in(fold, lines))
            yield 0.0  # the trees count their own progress
        trees = _TreesOnLines(self.growth, self.rounds, lines=lines, inputs=tuple(inputs))
        return (yield from trees.fit(folds, seed, Allowance(allowance.seconds - allowance.elapsed)))
