"""What every source yields: splits of examples, and a description of the task."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

#: Splits always come in this order, so the last one is the most held out.
SPLITS = ("train", "val", "test")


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
    def fetch(self, index: Tensor, key: int | None = None) -> Tensor:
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

    def batches(self, indices: Iterable[Tensor]) -> Iterator[Tensor]:
        """Batches without augmentation, in order."""
        return map(self.fetch, indices)


@dataclass
class TensorInputs(Inputs):
    values: Tensor

    def fetch(self, index: Tensor, key: int | None = None) -> Tensor:
        return self.values.index_select(0, index)

    def take(self, rows: np.ndarray) -> "TensorInputs":
        return TensorInputs(self.values[rows])

    def to(self, device: torch.device) -> "TensorInputs":
        return TensorInputs(self.values.to(device))

    def digest(self) -> str:
        return digest(self.values)


@dataclass
class Split:
    """Examples: ``targets`` are class indices, or float64 values in their own units.

    ``ids`` are row numbers or file names. ``origin`` tells apart splits whose ids and targets
    agree although their examples do not.
    """

    inputs: Inputs
    targets: Tensor
    ids: np.ndarray
    weights: Tensor | None = None
    groups: np.ndarray | None = None
    origin: str = ""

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
        )

    def to(self, device: torch.device) -> "Split":
        weights = None if self.weights is None else self.weights.to(device)
        inputs, targets = self.inputs.to(device), self.targets.to(device)
        return replace(self, inputs=inputs, targets=targets, weights=weights)

    @property
    def index_device(self) -> torch.device:
        return self.targets.device if self.inputs.resident else torch.device("cpu")

    def identity(self) -> str:
        """Equal for the same examples in the same order, however they were preprocessed."""
        weights = "" if self.weights is None else self.weights
        return digest(self.origin, "\n".join(map(str, self.ids)), self.targets, weights)


@dataclass
class Task:
    """What is predicted. ``classes`` is None for regression.

    A regression model's output o stands for the value ``shift + scale·o``.
    """

    input_shape: list[int]
    classes: list[str] | None = None
    target_width: int = 1
    shift: float = 0.0
    scale: float = 1.0

    @property
    def outputs(self) -> int:
        return self.target_width if self.classes is None else len(self.classes)


@dataclass
class Data:
    """The non-empty splits among ``train``, ``val`` and ``test``.

    ``preprocessing`` is what turns new rows or images into inputs, in plain types.
    """

    splits: dict[str, Split]
    task: Task
    preprocessing: dict[str, Any] = field(default_factory=dict)

    def fingerprint(self) -> str:
        """Changes when any example does."""
        return digest(*(split.identity() + split.inputs.digest() for split in self.splits.values()))
