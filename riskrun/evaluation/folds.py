"""Pooling the held-out losses of cross-validation's folds, as those of one model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from riskrun.data.described import Metadata
from riskrun.data.folds import STRATIFIED
from riskrun.data.split import digest
from riskrun.evaluation.loss_table import Examples, ModelLosses

_OF_EXAMPLES = ("ids", "weights", "classes", "groups", "targets", "clusters", "times")


def _joined(owners: Sequence[Any], name: str, order: np.ndarray) -> Any:
    parts = [getattr(owner, name) for owner in owners]
    return None if any(part is None for part in parts) else np.concatenate(parts)[order]


def _pictures(
    parts: Sequence[Examples], order: np.ndarray
) -> Callable[[np.ndarray], np.ndarray] | None:
    sources = [part.pictures for part in parts if part.pictures is not None]
    places = [(k, row) for k, part in enumerate(parts) for row in range(len(part.ids))]

    def pictures(rows: np.ndarray) -> np.ndarray:
        wanted = [places[at] for at in order[rows]]
        found: dict[tuple[int, int], np.ndarray] = {}
        for fold in {fold for fold, _ in wanted}:  # a fold at a time, since each loads its data
            own = [row for k, row in wanted if k == fold]
            found |= dict(
                zip([(fold, row) for row in own], sources[fold](np.array(own)), strict=True)
            )
        return np.stack([found[place] for place in wanted])

    return pictures if len(sources) == len(parts) else None


def _pooled_examples(parts: Sequence[Examples], order: np.ndarray) -> Examples:
    """Their identity is that of the folds, so only methods on the same folds are paired."""
    blocks = [part.described for part in parts if part.described is not None]
    return Examples(
        identity=digest(*(part.identity for part in parts)),
        folds=len(parts),
        pictures=_pictures(parts, order),
        described=Metadata.stacked(blocks).take(order) if len(blocks) == len(parts) else None,
        **{name: _joined(parts, name, order) for name in _OF_EXAMPLES},
    )


def are_apart(folds: Sequence[ModelLosses]) -> bool:
    ids = np.concatenate([column.examples.ids for column in folds])
    return len(np.unique(ids)) == len(ids)


def pool_columns(folds: Sequence[ModelLosses]) -> ModelLosses:
    """One loss for each example, in the order of the examples' ids."""
    parts = [column.examples for column in folds]
    order = np.argsort(np.concatenate([part.ids for part in parts]), kind="stable")
    reasons = [
        column.uncertified_reason
        for column in folds
        if column.uncertified_reason not in (None, STRATIFIED)
    ]
    pooled = ModelLosses(
        _joined(folds, "losses", order),
        _pooled_examples(parts, order),
        predictions=_joined(folds, "predictions", order),
        confidence=_joined(folds, "confidence", order),
        uncertified_reason=f"in a fold, {reasons[0]}" if reasons else None,
        warnings=pooled_warnings([column.warnings for column in folds]),
    )
    if (errors := pooled.errors()) is None:
        return pooled
    return replace(pooled, accuracy=1 - float(np.average(errors, weights=pooled.examples.weights)))


def pooled_warnings(by_fold: Sequence[Sequence[str]]) -> list[str]:
    """The first warned fold's. The other folds' sentences mostly differ in their figures."""
    warned = [(fold, own) for fold, own in enumerate(by_fold) if own]
    if not warned:
        return []
    fold, own = warned[0]
    where = f"These figures are fold {fold}'s; {len(warned)} of {len(by_fold)} folds warned."
    return [*own[:-1], f"{own[-1]} {where}"]


def with_pools(
    columns: Mapping[str, ModelLosses], pools: Mapping[str, list[str]]
) -> dict[str, ModelLosses]:
    """``columns`` with each pool in place of its folds. Other models stay as they are."""
    pool_of = {fold: name for name, folds in pools.items() for fold in folds}
    names = dict.fromkeys(pool_of.get(name, name) for name in columns)
    return {
        name: pool_columns([columns[fold] for fold in pools[name]])
        if name in pools
        else columns[name]
        for name in names
    }
