"""Cutting the training rows into folds."""

import numpy as np

from riskrun.data.examples import Examples
from riskrun.data.randomness import generator
from riskrun.errors import InputError

#: The fewest rows in a fold, on average.
FOLD_ROWS = 2


def _units(split: Examples) -> tuple[np.ndarray, str]:
    """The number of the cluster or the time that each row must stay with."""
    labels, name = (
        (split.times, "times") if split.clusters is None else (split.clusters, "clusters")
    )
    assert labels is not None
    return np.unique(labels, return_inverse=True)[1], name


def _too_few(found: int, what: str, folds: int, needed: int) -> InputError:
    return InputError(
        f"model=auto needs at least {needed} training {what} for its {folds} folds, and this "
        f"table has {found}. Use more data, a lower model.folds, or model=linear."
    )


def cut_folds(split: Examples, folds: int, seed: int, has_classes: bool) -> np.ndarray:
    """Each row's fold.

    A cluster stays whole, and rows with times form blocks of time, so that no member is judged on
    a neighbour of a row that it has seen. Other rows are dealt evenly by class and group.
    """
    n, rng = len(split), generator(seed, "folds")
    weighs = np.ones(n, bool) if split.weights is None else (split.weights > 0).numpy()
    if weighs.sum() < FOLD_ROWS * folds:
        raise _too_few(int(weighs.sum()), "rows", folds, FOLD_ROWS * folds)
    if split.clusters is None and split.times is None:
        strata = [split.targets.numpy() if has_classes else None, split.groups, weighs]
        order = np.lexsort([rng.random(n), *(part for part in strata if part is not None)])
        return np.argsort(order) % folds
    unit, name = _units(split)
    sizes = np.bincount(unit)
    if len(sizes) < folds:
        raise _too_few(len(sizes), name, folds, folds)
    place = (
        rng.random(len(sizes)) if split.times is None else np.bincount(unit, split.times) / sizes
    )
    order = np.argsort(place, kind="stable")
    # Cut at equal shares of the rows, but give every fold at least one unit.
    ends = np.searchsorted(sizes[order].cumsum(), n * np.arange(1, folds) / folds, side="right")
    spare = np.maximum.accumulate((ends - np.arange(1, folds)).clip(0, len(sizes) - folds))
    return np.searchsorted(spare + np.arange(1, folds), np.argsort(order), side="right")[unit]
