"""The loss table: the losses of several models, example by example.

Files, runs and live models all become a :class:`LossTable`, and every analysis starts from one.
Models whose examples have the same ``identity`` form a *cohort*, and only those are compared. The
folds of a cross-validation are pooled into one column first.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from riskrun.data.examples import ARRAY_FIELDS, Examples, ModelLosses, as_floats
from riskrun.data.inputs import digest
from riskrun.data.metadata import Metadata
from riskrun.data.source import STRATIFIED
from riskrun.errors import InputError
from riskrun.evaluation.labels import grouped

#: The most models in one assessment, which compares every pair.
MAX_MODELS = 200


@dataclass
class LossTable:
    """Each model's losses by its name, and what is known about how they came about."""

    columns: dict[str, ModelLosses]
    #: D, if the loss is known to lie in [0, D].
    bound: float | None = None
    #: How many models were evaluated on these examples in all, if the table shows only some.
    candidates: int = 0
    #: Why no model gets an interval.
    uncertified_reason: str | None = None
    #: Sentences for the end of the assessment's statement.
    caveats: list[str] = field(default_factory=list)
    #: The loss's name, if known.
    loss: str = ""
    #: Whether the loss can only be 0 or 1.
    binary: bool = False
    #: Of two classes, the one that is positive unless the key ``positive`` names the other.
    positive: str | None = None
    #: Groups that are known to exist, even if they have no example here.
    known_groups: Sequence[str] = ()
    #: The files and folders that were read.
    sources: Sequence[str] = ()
    #: The training objectives of those models that come from runs.
    objectives: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, column in self.columns.items():
            if len(bad := np.flatnonzero(~np.isfinite(column.losses))):
                raise InputError(
                    f"{self._where(name, bad[0])}: the loss is {column.losses[bad[0]]}. Every "
                    "model needs a finite loss for every example."
                )
        if self.loss == "zero_one" and self.bound == 1:  # a user's own loss may have this name
            self.binary = all(np.isin(c.losses, (0, 1)).all() for c in self.columns.values())

    @classmethod
    def from_arrays(cls, losses: Any) -> "LossTable":
        """From a mapping or frame of 1-D arrays, or from one array with a column per model."""
        if hasattr(losses, "items"):
            arrays = {str(name): as_floats(value, name) for name, value in losses.items()}
        elif (array := as_floats(losses, "losses")).ndim == 2:
            check_model_count(array.shape[1])
            arrays = {f"model_{k + 1}": column for k, column in enumerate(array.T)}
        else:
            arrays = {"model_1": array}
        check_shapes(arrays, "losses")
        check_model_count(len(arrays))
        examples = Examples(np.arange(len(next(iter(arrays.values())))))
        table = cls({name: ModelLosses(array, examples) for name, array in arrays.items()})
        given = [value for _, value in losses.items()] if hasattr(losses, "items") else [losses]
        is_boolean = all(str(getattr(value, "dtype", "")).endswith("bool") for value in given)
        return replace(table, bound=1.0, binary=True) if is_boolean else table

    def cohorts(self) -> list[list[str]]:
        """The models' names, grouped by the examples that they share."""
        identities = (column.examples.identity for column in self.columns.values())
        return list(grouped(identities, self.columns).values())

    def matrix(self, names: list[str]) -> np.ndarray:
        """The losses of some models of one cohort, as ``[models, examples]``."""
        return np.stack([self.columns[name].losses for name in names])

    def reasons(self) -> dict[str, str]:
        """The models that get no interval, each with the reason."""
        found = {
            name: self.uncertified_reason or c.why_uncertified() for name, c in self.columns.items()
        }
        return {name: reason for name, reason in found.items() if reason}

    def annotated(self, **given: Any) -> "LossTable":
        """This table with :meth:`Examples.annotated` applied to every model's examples."""
        if all(value is None for value in given.values()):
            return self
        shared = {id(column.examples): column.examples for column in self.columns.values()}
        new = {key: examples.annotated(**given) for key, examples in shared.items()}
        columns = {
            name: replace(c, examples=new[id(c.examples)]) for name, c in self.columns.items()
        }
        return replace(self, columns=columns)

    def bounded(self, bound: float, clip: bool) -> "LossTable":
        """This table with every loss in [0, ``bound``]. One outside is clipped, or else refused."""
        columns, clipped = {}, 0
        for name, column in self.columns.items():
            outside = np.flatnonzero((column.losses < 0) | (column.losses > bound))
            if len(outside) and not clip:
                raise InputError(
                    f"{self._where(name, outside[0])}: the loss {column.losses[outside[0]]:g} is "
                    f"outside [0, loss_bound={bound:g}], as {len(outside):,} of this model's are. "
                    "Set clip=true to assess the clipped loss, or give a bound that truly holds."
                )
            clipped += len(outside)
            columns[name] = replace(column, losses=column.losses.clip(0, bound))
        note = f"All figures are for the loss clipped to [0, {bound:g}]; {clipped:,} were clipped."
        caveats = [*self.caveats, note] if clip else self.caveats
        binary = self.binary and bound >= 1
        return replace(self, columns=columns, caveats=caveats, bound=bound, binary=binary)

    def _where(self, name: str, row: int) -> str:
        column = self.columns[name]
        if column.where is not None:
            return column.where(row)
        return f"Model {name!r}, example {column.examples.ids[row]}"


def check_model_count(count: int) -> None:
    if not 1 <= count <= MAX_MODELS:
        raise InputError(
            f"Found {count:,} models, and an assessment takes 1 to {MAX_MODELS}. A table needs a "
            "row for each example and a column for each model."
        )


def check_shapes(arrays: Mapping[str, np.ndarray], source: object) -> None:
    """Refuse anything but non-empty 1-D arrays of one length. ``source`` is for the message."""
    if not arrays:
        check_model_count(0)
    first, reference = next(iter(arrays.items()))
    for name, array in arrays.items():
        if array.ndim != 1 or not array.size:
            raise InputError(
                f"{source}: {name!r} has shape {array.shape}, not one loss per example."
            )
        if len(array) != len(reference):
            raise InputError(
                f"{source}: {first!r} has {len(reference):,} losses and {name!r} has "
                f"{len(array):,}. Every model needs a loss for each of the same examples."
            )


# Groups


def same_groups(columns: Iterable[ModelLosses]) -> bool:
    """Whether all models have groups, and the models of each cohort have the same ones."""
    first: dict[str, np.ndarray] = {}
    return all(
        (groups := column.examples.groups) is not None
        and np.array_equal(groups, first.setdefault(column.examples.identity, groups))
        for column in columns
    )


def share_groups(columns: Sequence[ModelLosses]) -> None:
    """Give each model without groups those of another model on the same examples, in place."""
    known = {
        c.examples.identity: c.examples.groups for c in columns if c.examples.groups is not None
    }
    for examples in (column.examples for column in columns if column.examples.groups is None):
        examples.groups = known.get(examples.identity)


# Pooling the folds of a cross-validation


def with_pools(
    columns: Mapping[str, ModelLosses], pools: Mapping[str, list[str]]
) -> dict[str, ModelLosses]:
    """``columns`` with one pooled column in place of each list of folds in ``pools``."""
    pool_of = {fold: name for name, folds in pools.items() for fold in folds}
    names = dict.fromkeys(pool_of.get(name, name) for name in columns)
    return {
        name: pool_columns([columns[fold] for fold in pools[name]])
        if name in pools
        else columns[name]
        for name in names
    }


def are_disjoint(folds: Sequence[ModelLosses]) -> bool:
    """Whether no example is in two of the folds."""
    ids = np.concatenate([column.examples.ids for column in folds])
    return len(np.unique(ids)) == len(ids)


def pool_columns(folds: Sequence[ModelLosses]) -> ModelLosses:
    """The folds' test losses as those of one model, in the order of the examples' ids."""
    parts = [column.examples for column in folds]
    order = np.argsort(np.concatenate([part.ids for part in parts]), kind="stable")
    reasons = [
        c.uncertified_reason for c in folds if c.uncertified_reason not in (None, STRATIFIED)
    ]
    return ModelLosses(
        _joined(folds, "losses", order),
        _pooled_examples(parts, order),
        predictions=_joined(folds, "predictions", order),
        confidence=_joined(folds, "confidence", order),
        uncertified_reason=f"in a fold, {reasons[0]}" if reasons else None,
        warnings=pooled_warnings([column.warnings for column in folds]),
    ).with_accuracy()


def pooled_warnings(by_fold: Sequence[Sequence[str]]) -> list[str]:
    """The warnings of the first fold that has any. Later folds' tend to differ only in numbers."""
    warned = [(fold, warnings) for fold, warnings in enumerate(by_fold) if warnings]
    if not warned:
        return []
    fold, warnings = warned[0]
    where = f"These figures are fold {fold}'s; {len(warned)} of {len(by_fold)} folds warned."
    return [*warnings[:-1], f"{warnings[-1]} {where}"]


def _joined(parts: Sequence[Any], name: str, order: np.ndarray) -> Any:
    """The parts' arrays ``name``, concatenated and put in ``order``. None if any part has none."""
    arrays = [getattr(part, name) for part in parts]
    return None if any(array is None for array in arrays) else np.concatenate(arrays)[order]


def _pooled_examples(parts: Sequence[Examples], order: np.ndarray) -> Examples:
    """The folds' examples, joined.

    Their ``identity`` is made from those of the folds, so two models are compared only if they were
    tested on the same folds.
    """
    parts = [replace(part, folds=np.full(len(part), fold)) for fold, part in enumerate(parts)]
    blocks = [part.metadata for part in parts if part.metadata is not None]
    pooled = Examples(
        identity=digest(*(part.identity for part in parts)),
        pictures=_pooled_pictures(parts, order),
        metadata=Metadata.stacked(blocks).take(order) if len(blocks) == len(parts) else None,
        **{name: _joined(parts, name, order) for name in ARRAY_FIELDS},
    )
    if (values := _joined(parts, "values", order)) is not None:
        pooled.targets = torch.from_numpy(values)
    return pooled


def _pooled_pictures(
    parts: Sequence[Examples], order: np.ndarray
) -> Callable[[np.ndarray], np.ndarray] | None:
    sources = [part.pictures for part in parts if part.pictures is not None]
    if len(sources) < len(parts):
        return None
    places = [(fold, row) for fold, part in enumerate(parts) for row in range(len(part))]

    def pictures(rows: np.ndarray) -> np.ndarray:
        wanted = [places[at] for at in order[rows]]
        found: dict[tuple[int, int], np.ndarray] = {}
        for fold in {fold for fold, _ in wanted}:  # a fold at a time, since each loads its data
            own = [place for place in wanted if place[0] == fold]
            found.update(zip(own, sources[fold](np.array([row for _, row in own])), strict=True))
        return np.stack([found[place] for place in wanted])

    return pictures
