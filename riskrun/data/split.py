"""What every source yields: splits of examples, with their task."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.data.described import Metadata
from riskrun.data.hashing import combine, hash_rows
from riskrun.data.task import Task
from riskrun.risks import Sample

#: Splits always come in this order, so the last one is the most held out.
SPLITS = ("train", "val", "test")
FITTED = "the models were fitted to these examples"

#: What a model is called with: one tensor, or several by name or by position.
Batch = Tensor | dict[str, Tensor] | tuple[Tensor, ...]


def named_parts(batch: Batch) -> dict[str, Tensor]:
    """A batch's tensors. Those of a tuple are named by their position, and a lone one ``""``."""
    if isinstance(batch, Tensor):
        return {"": batch}
    return batch if isinstance(batch, dict) else {str(k): part for k, part in enumerate(batch)}


def map_batch(function: Callable[[Tensor], Tensor], batch: Batch) -> Batch:
    if isinstance(batch, Tensor):
        return function(batch)
    if isinstance(batch, dict):
        return {name: function(part) for name, part in batch.items()}
    return tuple(map(function, batch))


def digest(*parts: Tensor | np.ndarray | str) -> str:
    """A short hash of arrays and text."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            part = part.detach().cpu().contiguous().view(torch.uint8).numpy()
        state.update(part.encode() if isinstance(part, str) else np.ascontiguousarray(part).data)
    return state.hexdigest()[:24]


class Inputs(ABC):
    """A model's inputs for some examples, held in memory or read on demand."""

    #: Whether the inputs live on the device, so that indices should too.
    resident = True

    @abstractmethod
    def fetch(self, index: Tensor, key: int | None = None) -> Batch:
        """A batch. ``key`` seeds the augmentation of a training step; None asks for none."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> "Inputs":
        """The inputs of these rows alone."""

    @abstractmethod
    def to(self, device: torch.device) -> "Inputs":
        """The same inputs, yielding batches on ``device``."""

    @abstractmethod
    def digest(self) -> str:
        """A hash that changes when the inputs do."""

    def hashes(self, count: int) -> np.ndarray:
        """A hash of each of the ``count`` examples' inputs."""
        found = []
        for batch in self.batches(torch.arange(count).split(1024)):
            found.append(combine(*map(hash_rows, named_parts(batch).values())))
        return np.concatenate(found)

    def numbers(self, index: Tensor) -> list[Tensor]:
        """Some examples as arrays with a row for each, for comparing them part by part."""
        return list(named_parts(self.fetch(index)).values())

    def batches(self, indices: Iterable[Tensor]) -> Iterator[Batch]:
        """Batches without augmentation, in order."""
        return map(self.fetch, indices)


@dataclass
class TensorInputs(Inputs):
    values: Tensor

    def fetch(self, index: Tensor, key: int | None = None) -> Tensor:
        return self.values.index_select(0, index)

    def take(self, rows: np.ndarray) -> "TensorInputs":
        return TensorInputs(self.fetch(torch.as_tensor(rows, device=self.values.device)))

    def to(self, device: torch.device) -> "TensorInputs":
        return TensorInputs(self.values.to(device))

    def digest(self) -> str:
        return digest(self.values)

    def hashes(self, count: int) -> np.ndarray:
        if self.values.device.type != "cpu":
            return super().hashes(count)
        return hash_rows(self.values[:count])


@dataclass
class SeveralInputs(Inputs):
    """A dict or a tuple of tensors, each with a row for every example."""

    parts: Batch

    def fetch(self, index: Tensor, key: int | None = None) -> Batch:
        return map_batch(lambda part: part.index_select(0, index), self.parts)

    def take(self, rows: np.ndarray) -> "SeveralInputs":
        return SeveralInputs(map_batch(lambda part: part[rows], self.parts))

    def to(self, device: torch.device) -> "SeveralInputs":
        return SeveralInputs(map_batch(lambda part: part.to(device), self.parts))

    def digest(self) -> str:
        return digest(*named_parts(self.parts).values())


@dataclass
class Split:
    """Examples: ``targets`` are class indices, or float64 values in their own units.

    ``ids`` are row numbers or file names. ``origin`` tells apart splits whose ids and targets
    agree although their examples do not. Examples are not independent if they have ``clusters``,
    which are labels, or ``times``, which are numbers that rise with time. ``originals`` has the
    targets from before label noise changed some. ``described`` has their cells in any table.
    """

    inputs: Inputs
    targets: Tensor
    ids: np.ndarray
    weights: Tensor | None = None
    groups: np.ndarray | None = None
    origin: str = ""
    clusters: np.ndarray | None = None
    times: np.ndarray | None = None
    originals: np.ndarray | None = None
    described: Metadata | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> "Split":
        return Split(
            self.inputs.take(rows),
            self.targets[rows],
            self.ids[rows],
            None if self.weights is None else self.weights[rows],
            None if self.groups is None else self.groups[rows],
            self.origin,
            None if self.clusters is None else self.clusters[rows],
            None if self.times is None else self.times[rows],
            None if self.originals is None else self.originals[rows],
            None if self.described is None else self.described.take(rows),
        )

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
            for part in (self.weights, self.group_codes)
        )
        return Sample(losses, weights, groups)

    def to(self, device: torch.device) -> "Split":
        weights = None if self.weights is None else self.weights.to(device)
        inputs, targets = self.inputs.to(device), self.targets.to(device)
        return replace(self, inputs=inputs, targets=targets, weights=weights)

    @property
    def index_device(self) -> torch.device:
        return self.targets.device if self.inputs.resident else torch.device("cpu")

    def hashes(self) -> np.ndarray:
        """A hash of each example, which is equal for equal inputs and targets."""
        return self._hashes

    @cached_property
    def _hashes(self) -> np.ndarray:
        return combine(self.inputs.hashes(len(self)), hash_rows(self.targets))

    def identity(self) -> str:
        """Equal for the same examples in the same order, however they were preprocessed."""
        weights = "" if self.weights is None else self.weights
        return digest(self.origin, "\n".join(map(str, self.ids)), self.targets, weights)


@dataclass
class SplitRecord:
    """What a run notes of a split. ``uncertified_reason`` says why it gets no certificate."""

    size: int
    identity: str
    inputs: str
    uncertified_reason: str | None = None


@dataclass
class Data:
    """The non-empty splits among ``train``, ``val`` and ``test``.

    ``preprocessing`` is what turns new rows or images into inputs, in plain types. ``dependent``
    says why a held-out split cannot be certified, if the source knows a reason.
    """

    splits: dict[str, Split]
    task: Task
    preprocessing: dict[str, Any] = field(default_factory=dict)
    dependent: dict[str, str] = field(default_factory=dict)

    def fingerprint(self) -> str:
        """Changes when any example does."""
        return fingerprint(self.records())

    def records(self) -> dict[str, SplitRecord]:
        identities = {name: split.identity() for name, split in self.splits.items()}
        return {
            name: SplitRecord(
                len(split),
                identities[name],
                split.inputs.digest(),
                self._uncertified_reason(name, identities[name] == identities["train"]),
            )
            for name, split in self.splits.items()
        }

    def _uncertified_reason(self, name: str, is_training: bool) -> str | None:
        reason = self.dependent.get(name)
        if not is_training:
            return reason
        return f"{FITTED}: {reason}" if name != "train" and reason else FITTED


def fingerprint(records: dict[str, SplitRecord]) -> str:
    return digest(*(record.identity + record.inputs for record in records.values()))
