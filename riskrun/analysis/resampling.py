"""What resampling must respect: the independent units, and any reuse of the examples.

The units are single examples, clusters, or blocks of time.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from riskrun.data.examples import Examples, ModelLosses
from riskrun.data.randomness import generator
from riskrun.errors import InputError
from riskrun.evaluation.loss_table import LossTable


def units_of(examples: Examples) -> np.ndarray | None:
    """Each example's cluster or block, numbered from 0. None if the examples are independent.

    Blocks follow one another in time, and split neither a cluster nor equal times. There are about
    2∛n of them: long blocks capture more of the dependence, and Student's t corrects for their
    small number.
    """
    clusters, times = examples.clusters, examples.times
    if times is None:
        return None if clusters is None else np.unique(clusters, return_inverse=True)[1]
    if clusters is not None:
        times = pd.Series(times).groupby(clusters).transform("min").to_numpy()
    _, codes, sizes = np.unique(times, return_inverse=True, return_counts=True)
    middles = (sizes.cumsum() - sizes / 2) / len(times)
    blocks = (middles * round(2 * len(times) ** (1 / 3))).astype(int)
    return np.unique(blocks, return_inverse=True)[1][codes]


def with_common_units(table: LossTable) -> LossTable:
    """``table``, where a model without clusters or times has those of another on its examples."""
    dependent = [column.examples for column in table.columns.values() if column.examples.dependent]
    known, columns = {examples.identity: examples for examples in reversed(dependent)}, {}
    for name, column in table.columns.items():
        if not column.examples.dependent and (other := known.get(column.examples.identity)):
            examples = replace(column.examples, clusters=other.clusters, times=other.times)
            columns[name] = replace(column, examples=examples)
    return replace(table, columns=table.columns | columns) if columns else table


def set_aside(examples: Examples, share: float, seed: int | None, source: str) -> np.ndarray:
    """A mask of a ``share`` of the examples, in whole units. ``source`` names the examples.

    The units are random ones, or the first without a ``seed``.
    """
    units = units_of(examples)
    units = np.arange(len(examples.ids)) if units is None else units
    order = np.arange(units.max() + 1)
    order = order if seed is None else generator(seed, "set aside").permutation(order)
    if len(order) < 2:
        raise InputError(f"There are too few rows, or clusters, in {source} to set any aside.")
    return np.isin(units, order[: max(1, round(share * len(order)))])


def one_of_each(units: np.ndarray, seed: int) -> np.ndarray:
    """A mask of one random example in each unit. Those of independent units are independent."""
    order = generator(seed, "one of each").permutation(len(units))
    is_drawn = np.zeros(len(units), bool)
    is_drawn[order[np.unique(units[order], return_index=True)[1]]] = True
    return is_drawn


def resampled_units(models: Sequence[ModelLosses]) -> np.ndarray | None:
    """The units to resample for these models, which share their examples.

    Blocks of time are joined in pairs for as long as neighbouring ones have similar losses.
    """
    units = units_of(models[0].examples)
    if units is None or models[0].examples.times is None:
        return units
    losses = np.mean([model.losses for model in models], 0)
    while True:
        means = np.bincount(units, losses) / np.bincount(units)
        means -= means.mean()
        if not means[1:] @ means[:-1] > 2 / np.sqrt(len(means)) * (means @ means):
            return units
        units = units // 2


def inflation_of(models: Sequence[ModelLosses]) -> float:
    """The factor on the standard errors of models that are not independent of their examples.

    The best of M candidates needs a union bound, which adds 2 log M to z² ≈ 4. The models of k
    folds share training rows, for which Nadeau and Bengio multiply the variance by 1 + k/(k − 1).
    An unstable method's folds also differ by more than their examples explain.
    """
    variance = 1 + math.log(max(model.examples.chosen_among for model in models)) / 2
    if (folds := models[0].examples.folds) is None:
        return math.sqrt(variance)
    folds, units = np.unique(folds, return_inverse=True)[1], resampled_units(models)
    k, excess = max(folds.max() + 1, 2), 1.0
    for centred in (model.losses - model.losses.mean() for model in models):
        of_folds = np.square(np.bincount(folds, centred)).sum() * k / (k - 1)
        of_units = np.square(centred if units is None else np.bincount(units, centred)).sum()
        excess = max(excess, of_folds / of_units - 1 if of_units else 0)
    return math.sqrt(variance * (1 + k / (k - 1)) * excess)


def describe_units(models: Sequence[ModelLosses]) -> str:
    """What was resampled for these models, and what that assumes."""
    if (units := resampled_units(models)) is None:
        return ""
    count = units.max() + 1
    if models[0].examples.times is None:
        return f"Whole clusters were resampled, {count:,} in all, which must be independent."
    return f"{count:,} blocks of time were resampled, which assumes that the losses do not drift."
