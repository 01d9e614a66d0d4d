"""Cross-validation: which rows a fold holds out, and which it trains on."""

import numpy as np

from riskrun.data.dependence import Dependence
from riskrun.errors import InputError

#: Why a single fold of a classification is not certified.
STRATIFIED = "a fold is stratified by class, so its rows are not independent draws"


def _too_few(folds: int, count: int, units: str, needed: int) -> InputError:
    return InputError(
        f"dataset.folds={folds} needs at least {needed} {units}, and there are {count:,}. Lower it."
    )


def _dealt(labels: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold. The rows are shuffled, and dealt out a class at a time."""
    if len(labels) < folds:
        raise _too_few(folds, len(labels), "examples", folds)
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    assigned = np.empty(len(labels), int)
    assigned[order] = np.arange(len(labels)) % folds
    return assigned


def _by_cluster(
    labels: np.ndarray, clusters: np.ndarray, folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Each cluster, the largest first, goes to the fold that has the least of its classes."""
    codes, labels = (np.unique(part, return_inverse=True)[1] for part in (clusters, labels))
    sizes, totals = np.bincount(codes), np.bincount(labels)
    if len(sizes) < folds:
        raise _too_few(folds, len(sizes), "clusters", folds)
    members = np.split(labels[np.argsort(codes, kind="stable")], sizes.cumsum()[:-1])
    order = rng.permutation(len(sizes))
    # Sizes within a factor of two count as equal, or the seed would have no say.
    order = order[np.argsort(-np.log2(sizes[order]).astype(int), kind="stable")]
    shares, filled = np.zeros((folds, len(totals))), np.zeros(folds)
    assigned = np.empty(len(sizes), int)
    for cluster in order:
        own, weights = members[cluster], 1 / totals[members[cluster]]
        fold = assigned[cluster] = np.lexsort((filled, shares[:, own] @ weights))[0]
        np.add.at(shares[fold], own, weights)
        filled[fold] += sizes[cluster]
    return assigned[codes]


def _periods(times: np.ndarray, folds: int) -> np.ndarray:
    """Each row's period, of ``folds`` + 1 that are as equal as whole times allow."""
    _, codes, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(sizes) <= folds:
        raise _too_few(folds, len(sizes), "different times", folds + 1)
    ends, starts = sizes.cumsum(), [0]
    for period in range(1, folds + 1):
        nearest = np.abs(ends - len(times) * period / (folds + 1)).argmin() + 1
        starts.append(int(np.clip(nearest, starts[-1] + 1, len(sizes) - 1 - folds + period)))
    return np.searchsorted(starts, codes, side="right") - 1


def cut_fold(
    rows: np.ndarray,
    folds: int,
    fold: int,
    labels: np.ndarray | None,
    dependence: Dependence | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that ``fold`` trains on, and those that it holds out.

    ``labels`` and ``dependence`` describe the whole table. In time, a fold is a period, and trains
    on the earlier ones alone.
    """
    if dependence is not None and dependence.times is not None:
        periods = _periods(dependence.times[rows], folds)
        held = rows[periods == fold + 1]
        return dependence.apart(rows[periods <= fold], held, "test"), held
    strata = np.zeros(len(rows), int) if labels is None else labels[rows]
    if dependence is not None and dependence.clusters is not None:
        assigned = _by_cluster(strata, dependence.clusters[rows], folds, rng)
    else:
        assigned = _dealt(strata, folds, rng)
    return rows[assigned != fold], rows[assigned == fold]
