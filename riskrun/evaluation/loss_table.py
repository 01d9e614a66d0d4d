"""The loss table: models × examples. Files, runs and live models all become one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from riskrun.data.columns.roles import ORDER, read_times
from riskrun.data.described import Metadata
from riskrun.data.images.pixels import ImageInputs
from riskrun.data.reading.frames import as_table
from riskrun.data.sources.imagenet import readable_names
from riskrun.data.split import Split, Task, TensorInputs, digest
from riskrun.errors import InputError
from riskrun.risks import Sample
from riskrun.runs.records import SavedSplit
from riskrun.training.metrics import worst_group_accuracy

MAX_MODELS = 200
WEIGHTED = "sample weights void the guarantees"
#: What a run saves of its examples.
_SAVED = ("ids", "classes", "groups", "weights", "targets", "clusters", "times")


def label(values: torch.Tensor, task: Task) -> np.ndarray:
    """Class numbers as the classes' names, and a regression's values as they are."""
    array = values.cpu().numpy()
    if task.classes is None:
        return array
    numbers, names = array.astype(int), readable_names(task.classes)
    return np.array([*names, *map(str, range(len(names), numbers.max() + 1))])[numbers]


@dataclass
class Examples:
    """The examples that some models share. Models are paired only if ``identity`` is equal."""

    ids: np.ndarray
    identity: str = ""
    weights: np.ndarray | None = None
    classes: np.ndarray | None = None
    groups: np.ndarray | None = None
    #: Rows → their images as uint8 ``[n, height, width, 3]``.
    pictures: Callable[[np.ndarray], np.ndarray] | None = None
    #: A regression's true values. ``classes`` has the true classes' names.
    targets: np.ndarray | None = None
    clusters: np.ndarray | None = None
    times: np.ndarray | None = None
    #: Their inputs, and whatever else their tables say of them.
    described: Metadata | None = None
    #: How many folds' models their losses come from, if those are pooled.
    folds: int | None = None

    @property
    def truth(self) -> np.ndarray | None:
        """The true classes' names, or else the true values."""
        return self.targets if self.classes is None else self.classes

    @classmethod
    def of(cls, split: Split, task: Task) -> "Examples":
        inputs, pictures = split.inputs, None
        if isinstance(inputs, ImageInputs):

            def pictures(rows: np.ndarray) -> np.ndarray:
                return inputs.raw(torch.tensor(rows, device=split.index_device)).cpu().numpy()

        targets, described = label(split.targets, task), split.described
        if described is None and isinstance(inputs, TensorInputs):
            described = Metadata.by_array(inputs.values)
        return cls(
            split.ids,
            split.identity(),
            None if split.weights is None else split.weights.cpu().numpy(),
            None if task.classes is None else targets,
            split.groups,
            pictures,
            targets if task.classes is None and targets.ndim == 1 else None,
            split.clusters,
            split.times,
            described,
        )

    @property
    def dependent(self) -> bool:
        return self.clusters is not None or self.times is not None or self.folds is not None

    def take(self, rows: np.ndarray) -> "Examples":
        parts = {name: getattr(self, name) for name in _SAVED}
        taken = {name: part[rows] for name, part in parts.items() if part is not None}
        taken["described"] = None if self.described is None else self.described.take(rows)
        return replace(self, identity=digest(self.identity, rows), pictures=None, **taken)

    def annotated(
        self, weights: Any = None, groups: Any = None, cluster: Any = None, time: Any = None
    ) -> "Examples":
        """These examples with whatever a user gave of them, one value for each."""
        given: dict[str, Any] = {}
        if weights is not None:
            given["weights"] = _as_floats(weights, "weights")
        if groups is not None:
            labels = np.asarray(groups).astype(str)
            given["groups"] = np.array([*map(" / ".join, labels)]) if labels.ndim == 2 else labels
        if cluster is not None:
            given["clusters"] = np.asarray(cluster).astype(str)
        if isinstance(time, str) and time == ORDER:
            given["times"] = np.arange(len(self.ids), dtype=np.float64)
        elif time is not None and np.ndim(time) != 1:
            raise InputError(f"time must be {ORDER!r}, or have a time for each example.")
        elif time is not None:
            time = time.numpy(force=True) if isinstance(time, torch.Tensor) else time
            given["times"] = read_times(as_table({"time": time}), "time")
        for name, values in given.items():
            if values.shape != self.ids.shape:
                raise InputError(f"{name} has shape {values.shape}, for {len(self.ids)} examples.")
        return replace(self, **given)


@dataclass
class ModelLosses:
    """One model's losses. ``where`` words the place of a row for an error message."""

    losses: np.ndarray
    examples: Examples
    accuracy: float | None = None
    where: Callable[[int], str] | None = None
    #: Each predicted class's name, or each predicted value.
    predictions: np.ndarray | None = None
    #: Why this model gets no interval, though others may.
    uncertified_reason: str | None = None
    #: What its run warned of, such as that it is no better than a constant.
    warnings: Sequence[str] = ()
    #: Each predicted class's probability, where it is at hand.
    confidence: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "ModelLosses":
        predictions = None if self.predictions is None else self.predictions[rows]
        confidence = None if self.confidence is None else self.confidence[rows]
        examples = self.examples.take(rows)
        taken = ModelLosses(
            self.losses[rows], examples, predictions=predictions, confidence=confidence
        )
        return replace(taken, uncertified_reason=self.uncertified_reason)

    def why_uncertified(self) -> str | None:
        """Weights that are all equal are no weights."""
        weights = self.examples.weights
        return self.uncertified_reason or (
            WEIGHTED if weights is not None and np.ptp(weights) > 0 else None
        )

    def sample(self) -> Sample:
        return Sample(self.losses, self.examples.weights, self.examples.groups)

    def errors(self) -> np.ndarray | None:
        """1 where the predicted class is wrong and 0 elsewhere, if both classes are known."""
        classes, predicted = self.examples.classes, self.predictions
        if classes is None or predicted is None or predicted.shape != classes.shape:
            return None
        return (predicted != classes).astype(np.float64)

    def worst_group_accuracy(self) -> float | None:
        examples = self.examples
        if examples.groups is None or (errors := self.errors()) is None:
            return None
        return float(worst_group_accuracy(Sample(errors, examples.weights, examples.groups)))

    def to_saved(self) -> SavedSplit:
        shared = {name: getattr(self.examples, name) for name in _SAVED}
        return SavedSplit(self.losses, predictions=self.predictions, **shared)

    @classmethod
    def from_saved(cls, saved: SavedSplit, identity: str) -> "ModelLosses":
        examples = Examples(identity=identity, **{name: getattr(saved, name) for name in _SAVED})
        return cls(saved.losses, examples, predictions=saved.predictions)


@dataclass
class LossTable:
    """Models' losses, and what is known about how they came about.

    ``bound`` is the loss's own D. ``candidates`` counts the models that were looked at on these
    examples, if those are more than the columns. ``uncertified_reason`` says why no model
    gets an interval.
    ``binary`` says that the loss can only be 0 or 1. ``known_groups`` may name groups that have no
    example here. ``sources`` are the files and folders that were read, and ``objectives`` what any
    runs were trained under.
    """

    columns: dict[str, ModelLosses]
    bound: float | None = None
    candidates: int = 0
    uncertified_reason: str | None = None
    caveats: list[str] = field(default_factory=list)
    loss: str = ""
    binary: bool = False
    known_groups: Sequence[str] = ()
    sources: Sequence[str] = ()
    objectives: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_model_count(len(self.columns))
        for name, column in self.columns.items():
            if len(bad := np.flatnonzero(~np.isfinite(column.losses))):
                raise InputError(
                    f"{self._where(name, bad[0])}: the loss is {column.losses[bad[0]]}. Every "
                    "model needs a finite loss for every example."
                )
        if self.loss == "zero_one" and self.bound == 1:  # a user's own loss may have this name
            self.binary = all(np.isin(c.losses, (0, 1)).all() for c in self.columns.values())

    def reasons(self) -> dict[str, str]:
        """Why each model that gets no interval gets none."""
        found = {
            name: self.uncertified_reason or c.why_uncertified() for name, c in self.columns.items()
        }
        return {name: reason for name, reason in found.items() if reason}

    def annotated(self, **given: Any) -> "LossTable":
        """This table with :meth:`Examples.annotated` for every model."""
        if all(value is None for value in given.values()):
            return self
        shared = {id(column.examples): column.examples for column in self.columns.values()}
        new = {key: examples.annotated(**given) for key, examples in shared.items()}
        columns = {
            name: replace(c, examples=new[id(c.examples)]) for name, c in self.columns.items()
        }
        return replace(self, columns=columns)

    def _where(self, name: str, row: int) -> str:
        column = self.columns[name]
        if column.where is not None:
            return column.where(row)
        return f"Model {name!r}, example {column.examples.ids[row]}"

    @classmethod
    def from_arrays(cls, losses: Any, weights: Any = None, groups: Any = None) -> "LossTable":
        """From a mapping or frame of 1-D arrays, or from one array with a column per model."""
        if hasattr(losses, "items"):
            arrays = {str(name): _as_floats(value, name) for name, value in losses.items()}
        elif (array := _as_floats(losses, "losses")).ndim == 2:
            check_model_count(array.shape[1])
            arrays = {f"model_{k + 1}": column for k, column in enumerate(array.T)}
        else:
            arrays = {"model_1": array}
        check_shapes(arrays, "losses")
        examples = Examples(np.arange(len(next(iter(arrays.values()))))).annotated(weights, groups)
        table = cls({name: ModelLosses(array, examples) for name, array in arrays.items()})
        given = [value for _, value in losses.items()] if hasattr(losses, "items") else [losses]
        is_boolean = all(str(getattr(value, "dtype", "")).endswith("bool") for value in given)
        return replace(table, bound=1.0, binary=True) if is_boolean else table

    def bounded(self, bound: float, clip: bool) -> "LossTable":
        """This table with every loss in [0, ``bound``], clipped if allowed and else checked."""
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

    def cohorts(self) -> list[list[str]]:
        """The models' names, grouped by the examples that they share."""
        groups: dict[str, list[str]] = {}
        for name, column in self.columns.items():
            groups.setdefault(column.examples.identity, []).append(name)
        return list(groups.values())

    def matrix(self, names: list[str]) -> np.ndarray:
        return np.stack([self.columns[name].losses for name in names])


def same_groups(columns: Iterable[ModelLosses]) -> bool:
    """Whether all have groups, and those that share their examples have the same ones."""
    first: dict[str, np.ndarray] = {}
    return all(
        (groups := column.examples.groups) is not None
        and np.array_equal(groups, first.setdefault(column.examples.identity, groups))
        for column in columns
    )


def _as_floats(values: Any, name: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().double()
    try:
        return np.array(np.asarray(values), np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name!r} must hold numbers only.") from None


def check_model_count(count: int) -> None:
    if not 1 <= count <= MAX_MODELS:
        raise InputError(
            f"Found {count:,} models, and an assessment takes 1 to {MAX_MODELS}. A table needs a "
            "row for each example and a column for each model."
        )


def check_shapes(arrays: Mapping[str, np.ndarray], source: object) -> None:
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
