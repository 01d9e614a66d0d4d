"""Labelled examples: the one type for the rows that a model is trained or assessed on.

A dataset is a :class:`Data`, which holds :class:`Examples` for each split. Examples also come from
a file of new rows, from a run's saved losses, and from a file of predictions; the last two have no
inputs. :class:`ModelLosses` is one model's loss on each of some examples.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun import risks
from riskrun.data.hashing import combine, hash_rows
from riskrun.data.inputs import Inputs, NoInputs, TensorInputs, digest
from riskrun.data.keys import ReadKeys
from riskrun.data.metadata import Metadata
from riskrun.data.tables.formats import as_table
from riskrun.data.tables.roles import ORDER, read_groups, read_role, read_times
from riskrun.data.tables.table import Table
from riskrun.data.task import Task, readable_names
from riskrun.errors import InputError
from riskrun.risks import Sample

#: Splits always come in this order, so the last one is the most held out.
SPLITS = ("train", "val", "test")
#: Reasons why examples get no interval.
FITTED = "the models were fitted to these examples"
WEIGHTED = "sample weights void the guarantees"
#: The fields of :class:`Examples` that are NumPy arrays ``[n]``, or None.
ARRAY_FIELDS = (
    *("ids", "weights", "groups", "clusters", "times"),
    *("copies", "classes", "originals", "folds"),
)


@dataclass
class Examples:
    """``n`` examples. Only the ``ids`` are always known."""

    #: Row numbers or file names.
    ids: np.ndarray
    inputs: Inputs = field(default_factory=NoInputs)
    #: What a loss takes: class numbers ``[n]``, or float64 values ``[n, ...]`` in their own units.
    #: Empty if they are unknown, or if only the ``classes`` are known.
    targets: Tensor = field(default_factory=lambda: torch.empty(0))
    weights: np.ndarray | None = None
    #: Each example's group, by name.
    groups: np.ndarray | None = None
    #: Examples that share a cluster's name are not independent. Nor are examples with times.
    clusters: np.ndarray | None = None
    times: np.ndarray | None = None
    #: Examples that share a number are copies, and stay in one split or fold. Unlike clusters, they
    #: are a flaw of this dataset, so new examples need none.
    copies: np.ndarray | None = None
    #: Each example's true class, by name. See :meth:`for_evaluation`.
    classes: np.ndarray | None = None
    #: The targets from before ``dataset.label_noise`` changed some.
    originals: np.ndarray | None = None
    #: Values to print beside each example so that a reader can recognise it, such as its table row.
    metadata: Metadata | None = None
    #: Pairs of a table and each example's row number in it. Keys such as ``group=`` look up their
    #: columns in these tables.
    tables: Sequence[tuple[Table, np.ndarray]] = ()
    #: Rows → their images as uint8 ``[len(rows), height, width, 3]``.
    pictures: Callable[[np.ndarray], np.ndarray] | None = None
    #: Part of :meth:`digest`, for sources whose ids do not tell different examples apart.
    origin: str = ""
    #: Two models are compared example by example only if this is equal for their examples.
    identity: str = ""
    #: Each example's fold, if these are the pooled test splits of a cross-validation.
    folds: np.ndarray | None = None
    #: The number of epochs or settings from which a model was chosen by its losses on these.
    chosen_among: int = 1

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_inputs(self) -> bool:
        return not isinstance(self.inputs, NoInputs)

    @property
    def values(self) -> np.ndarray | None:
        """A regression's true values ``[n]``. None for classes, and for several values each."""
        is_known = len(self.targets) and self.targets.ndim == 1 and self.targets.is_floating_point()
        return self.targets.numpy(force=True) if is_known else None

    @property
    def truth(self) -> np.ndarray | None:
        """The true classes' names, or else the true values."""
        return self.values if self.classes is None else self.classes

    @property
    def dependent(self) -> bool:
        """Whether the examples are not independent draws."""
        return self.clusters is not None or self.times is not None or self.folds is not None

    @property
    def units(self) -> np.ndarray | None:
        """What no split or fold may part: the clusters, or else the sets of copies."""
        return self.copies if self.clusters is None else self.clusters

    def take(self, rows: np.ndarray) -> "Examples":
        """The examples at these positions."""
        arrays = {name: getattr(self, name) for name in ARRAY_FIELDS}
        is_for_training = self.has_inputs and not self.identity
        return replace(
            self,
            inputs=self.inputs.take(rows),
            targets=self.targets[rows] if len(self.targets) else self.targets,
            metadata=None if self.metadata is None else self.metadata.take(rows),
            tables=[(table, own[rows]) for table, own in self.tables],
            pictures=None,
            identity="" if is_for_training else digest(self.identity, rows),
            **{name: array[rows] for name, array in arrays.items() if array is not None},
        )

    # Training

    def to(self, device: torch.device) -> "Examples":
        """The same examples, with their tensors on ``device``."""
        moved = replace(self, inputs=self.inputs.to(device), targets=self.targets.to(device))
        _ = moved.weight_tensor  # copied now, so that no training step waits for the device
        return moved

    @property
    def index_device(self) -> torch.device:
        """Where the indices for ``inputs.fetch`` must be."""
        return self.targets.device if self.inputs.resident else torch.device("cpu")

    @cached_property
    def weight_tensor(self) -> Tensor | None:
        """The weights, on the targets' device."""
        if self.weights is None:
            return None
        return torch.as_tensor(self.weights, device=self.targets.device)

    @cached_property
    def group_codes(self) -> Tensor | None:
        """Each example's group as a number from 0, on the targets' device."""
        if self.groups is None:
            return None
        codes = np.unique(self.groups, return_inverse=True)[1]
        return torch.from_numpy(codes).to(self.targets.device)

    def sample(self, losses: Tensor, index: Tensor | None = None) -> Sample:
        """The losses of the examples ``index``, or of all, with their weights and groups."""
        weights, groups = (
            part if part is None or index is None else part[index]
            for part in (self.weight_tensor, self.group_codes)
        )
        return Sample(losses, weights, groups)

    def hashes(self) -> np.ndarray:
        """A hash of each example, which is equal for equal inputs and targets."""
        return self._hashes

    @cached_property
    def _hashes(self) -> np.ndarray:
        return combine(self.inputs.hashes(len(self)), hash_rows(self.targets))

    def digest(self) -> str:
        """A hash that is equal for the same examples in the same order, however preprocessed."""
        weights = "" if self.weights is None else self.weights
        return digest(self.origin, "\n".join(map(str, self.ids)), self.targets, weights)

    # Evaluation

    def for_evaluation(self, task: Task) -> "Examples":
        """A copy with ``classes``, ``identity``, ``pictures`` and ``metadata`` filled in."""
        metadata, pictures, device = self.metadata, None, self.index_device
        if metadata is None and isinstance(self.inputs, TensorInputs):
            metadata = Metadata.by_array(self.inputs.values)
        if (pixels := getattr(self.inputs, "raw", None)) is not None:  # the inputs are images

            def pictures(rows: np.ndarray) -> np.ndarray:
                return pixels(torch.tensor(rows, device=device)).cpu().numpy()

        return replace(
            self,
            classes=None if task.classes is None else label(self.targets, task),
            metadata=metadata,
            pictures=pictures,
            identity=self.identity or self.digest(),
        )

    def without_inputs(self) -> "Examples":
        """A light copy on the CPU, for a result to keep."""
        return replace(self, inputs=NoInputs(), targets=self.targets.cpu(), tables=())

    def column(self, names: str | Sequence[str], key: str) -> np.ndarray:
        """Each example's group, from the columns ``names`` of ``tables``.

        ``key`` is the user's key that gave those names, for error messages.
        """
        wanted = [names] if isinstance(names, str) else names
        table, rows = self._table_with(wanted)
        return read_groups(table, wanted, key)[rows]

    def _table_with(self, names: Sequence[str]) -> tuple[Table, np.ndarray]:
        """The first of ``tables`` that has these columns, or else the first of all."""
        return max(self.tables, key=lambda pair: all(map(pair[0].match, names)))

    def annotated(
        self, weights: Any = None, groups: Any = None, cluster: Any = None, time: Any = None
    ) -> "Examples":
        """These examples with arrays that a user passed in Python, which are checked.

        ``cluster`` and ``time`` may instead name a column of ``tables``.
        """
        given: dict[str, Any] = {}
        if weights is not None:
            given["weights"] = as_floats(weights, "weights")
        if groups is not None:
            labels = _as_array(groups).astype(str)
            given["groups"] = np.array([*map(" / ".join, labels)]) if labels.ndim == 2 else labels
        if isinstance(cluster, str) and self.tables:
            table, rows = self._table_with([cluster])
            given["clusters"] = read_role(table, "clusters", [cluster], ReadKeys())[rows]
        elif cluster is not None:
            given["clusters"] = _as_array(cluster).astype(str)
        if isinstance(time, str) and time == ORDER:
            given["times"] = np.arange(len(self), dtype=np.float64)
        elif isinstance(time, str) and self.tables:
            table, rows = self._table_with([time])
            given["times"] = read_times(table, time, rows=rows)[rows]
        elif time is not None and np.ndim(time) != 1:
            raise InputError(f"time must be {ORDER!r}, or have a time for each example.")
        elif time is not None:
            time = time.numpy(force=True) if isinstance(time, Tensor) else time
            given["times"] = read_times(as_table({"time": time}), "time")
        for name, values in given.items():
            if values.shape != self.ids.shape:
                raise InputError(f"{name} has shape {values.shape}, for {len(self)} examples.")
        return replace(self, **given)


def label(values: Tensor, task: Task) -> np.ndarray:
    """Class numbers as the classes' names, and a regression's values as they are."""
    array = values.cpu().numpy()
    if task.classes is None:
        return array
    numbers, names = array.astype(int), readable_names(task.classes)
    return np.array([*names, *map(str, range(len(names), numbers.max() + 1))])[numbers]


def _as_array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


def as_floats(values: Any, name: Any) -> np.ndarray:
    """A float64 copy of a user's array, Series or tensor. ``name`` is for the error message."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().double()
    try:
        return np.array(np.asarray(values), np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name!r} must hold numbers only.") from None


@dataclass
class SplitRecord:
    """What a run saves of a split, so that it can recognise the split again."""

    size: int
    #: The hashes :meth:`Examples.digest` and :meth:`Inputs.digest`.
    identity: str
    inputs: str
    #: Why the split gets no certificate.
    uncertified_reason: str | None = None


def fingerprint(records: dict[str, SplitRecord]) -> str:
    """A hash of a whole dataset, which changes when any example does."""
    return digest(*(record.identity + record.inputs for record in records.values()))


@dataclass
class Data:
    """A dataset: the non-empty splits among ``train``, ``val`` and ``test``, and their task."""

    splits: dict[str, Examples]
    task: Task
    #: What turns new rows or images into inputs, in plain types.
    preprocessing: dict[str, Any] = field(default_factory=dict)
    #: Why a held-out split cannot be certified, for those where the source knows a reason.
    dependent: dict[str, str] = field(default_factory=dict)

    def fingerprint(self) -> str:
        return fingerprint(self.records())

    def records(self) -> dict[str, SplitRecord]:
        digests = {name: split.digest() for name, split in self.splits.items()}
        return {
            name: SplitRecord(
                len(split),
                digests[name],
                split.inputs.digest(),
                self._uncertified_reason(name, digests[name] == digests["train"]),
            )
            for name, split in self.splits.items()
        }

    def _uncertified_reason(self, name: str, is_training: bool) -> str | None:
        reason = self.dependent.get(name)
        if not is_training:
            return reason
        return f"{FITTED}: {reason}" if name != "train" and reason else FITTED


@dataclass
class ModelLosses:
    """One model's ``losses``, an array ``[n]``, on some ``examples``."""

    losses: np.ndarray
    examples: Examples
    accuracy: float | None = None
    #: An example's position → its place in the user's file, for error messages.
    where: Callable[[int], str] | None = None
    #: Each predicted class's name, or each predicted value.
    predictions: np.ndarray | None = None
    #: Why this model gets no interval, even if other models do.
    uncertified_reason: str | None = None
    #: The warnings of the model's run, such as that it is no better than a constant.
    warnings: Sequence[str] = ()
    #: Each predicted class's probability, if known.
    confidence: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "ModelLosses":
        """The losses at these positions. Figures about all the examples are dropped."""
        return ModelLosses(
            self.losses[rows],
            self.examples.take(rows),
            predictions=None if self.predictions is None else self.predictions[rows],
            uncertified_reason=self.uncertified_reason,
            confidence=None if self.confidence is None else self.confidence[rows],
        )

    def why_uncertified(self) -> str | None:
        """``uncertified_reason``, or else that the examples have unequal weights."""
        weights = self.examples.weights
        is_weighted = weights is not None and np.ptp(weights) > 0
        return self.uncertified_reason or (WEIGHTED if is_weighted else None)

    def sample(self) -> Sample:
        return Sample(self.losses, self.examples.weights, self.examples.groups)

    def errors(self) -> np.ndarray | None:
        """1 where the predicted class is wrong and 0 elsewhere, if both classes are known."""
        classes, predicted = self.examples.classes, self.predictions
        if classes is None or predicted is None or predicted.shape != classes.shape:
            return None
        return (predicted != classes).astype(np.float64)

    def with_accuracy(self) -> "ModelLosses":
        """A copy whose ``accuracy`` is computed from the predictions and the weights."""
        if (errors := self.errors()) is None:
            return replace(self, accuracy=None)
        return replace(self, accuracy=1 - float(np.average(errors, weights=self.examples.weights)))

    def worst_group_accuracy(self) -> float | None:
        examples = self.examples
        if examples.groups is None or (errors := self.errors()) is None:
            return None
        return float(worst_group_accuracy(Sample(errors, examples.weights, examples.groups)))


def worst_group_accuracy(errors: Sample) -> Tensor:
    """The lowest accuracy among the groups that have any weight, from 0/1 losses."""
    return 1 - risks.parse("group_max")(errors)
