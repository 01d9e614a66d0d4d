"""A member for columns of very many categories: trees that see each category's mean target.

No row's target may reach its own inputs, nor those of a model that is judged on it. So each fold
takes its means from its own fitted rows, and each of those gets the means of other parts of them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from riskrun.models.effects import EffectForests, looked_up
from riskrun.training.solvers.boosting import binned
from riskrun.training.solvers.folds.cutting import cut_folds
from riskrun.training.solvers.folds.member import Folds
from riskrun.training.solvers.folds.trees import TreeMember, forest_of

#: A category's mean is drawn towards that of all rows, as if by this many more rows.
PRIOR_ROWS = 3.0
#: The parts that independent rows are cut into.
PARTS = 10


def responses_of(folds: Folds, rows: np.ndarray) -> Tensor:
    """What is averaged, around 0: the values without their extremes, or the classes' indicators."""
    criterion = folds.criterion
    if folds.is_regression:
        values = criterion.values[rows, None]
        values = values.clamp(*np.quantile(values, [0.005, 0.995]))
    else:
        classes = functional.one_hot(criterion.rows.targets[rows], criterion.task.outputs)
        values = classes[:, -criterion.width :].double()
    mass = criterion.mass[rows]
    return values - mass @ values / mass.sum()


def effects_of(folds: Folds, rows: np.ndarray) -> list[Tensor]:
    """For each column of codes, every category's shrunk mean response among ``rows``."""
    tables = []
    responses = responses_of(folds, rows) if len(rows) else torch.zeros(0, folds.criterion.width)
    mass = folds.criterion.mass[rows, None]
    for codes in folds.codes.values():
        size = int(codes.max()) + 1
        sums = mass.new_zeros(size, responses.shape[1]).index_add_(0, codes[rows], mass * responses)
        counts = mass.new_zeros(size, 1).index_add_(0, codes[rows], mass)
        table = (sums / (counts + PRIOR_ROWS)).float()
        table[0] = 0
        tables.append(table)
    return tables


def _parts(folds: Folds, seed: int) -> np.ndarray:
    """Each row's part. Clusters and times keep to the folds, which hold them together."""
    split = folds.criterion.rows
    counted = int((folds.criterion.mass > 0).sum())
    if split.clusters is not None or split.times is not None or counted < 2 * PARTS:
        return folds.fold
    return cut_folds(split, PARTS, seed, has_classes=False)


@dataclass(frozen=True)
class EffectMember(TreeMember):
    def dataset(self, folds: Folds, fold: int, seed: int) -> Any:
        fitted = folds.parts(fold)[0]
        coded, part = torch.stack(list(folds.codes.values()), 1), _parts(folds, seed)[fitted]
        found = looked_up(coded, effects_of(folds, fitted))
        for k in np.unique(part):
            own, others = fitted[part == k], fitted[part != k]
            found[own] = looked_up(coded[own], effects_of(folds, others))
        return binned(torch.cat([folds.rows, found], 1))

    def model(self, folds: Folds, start: Tensor, trees: list[list[str]]) -> nn.Module:
        effects = [effects_of(folds, folds.parts(fold)[0]) for fold in range(folds.count)]
        inputs = folds.rows.shape[1] + len(folds.codes) * len(start)
        forests = [forest_of(inputs, start, [own]) for own in trees]
        return EffectForests(list(folds.codes), effects, forests)
