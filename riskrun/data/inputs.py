"""A model's inputs for some examples, and the batches that they are fetched in.

:class:`Inputs` is the interface. Tensors in memory implement it here; images, texts and a user's
``Dataset`` implement it in their own modules.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from riskrun.data.hashing import combine, hash_rows

#: What a model is called with: one tensor, or several by name or by position.
Batch = Tensor | dict[str, Tensor] | tuple[Tensor, ...]


def named_parts(batch: Batch) -> dict[str, Tensor]:
    """A batch's tensors by name: their positions for a tuple, and ``""`` for a single tensor."""
    if isinstance(batch, Tensor):
        return {"": batch}
    return batch if isinstance(batch, dict) else {str(k): part for k, part in enumerate(batch)}


def map_batch(function: Callable[[Tensor], Tensor], batch: Batch) -> Batch:
    """A batch of the same structure, with ``function`` applied to each tensor."""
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
        """The batch of the examples ``index``. ``key`` seeds augmentation; None turns it off."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> "Inputs":
        """The inputs of these rows alone."""

    def to(self, device: torch.device) -> "Inputs":
        """The same inputs, yielding batches on ``device``. By default they stay where they are."""
        return self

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
        """The examples ``index`` as numeric arrays ``[len(index), ...]``, for finding copies."""
        return list(named_parts(self.fetch(index)).values())

    def batches(self, indices: Iterable[Tensor]) -> Iterator[Batch]:
        """Batches without augmentation, in order."""
        return map(self.fetch, indices)


@dataclass
class TensorInputs(Inputs):
    """One tensor, with a row for every example."""

    values: Tensor

    def fetch(self, index: Tensor, key: int | None = None) -> Tensor:
        return self.values.index_select(0, index)

    def take(self, rows: np.ndarray) -> "TensorInputs":
        return replace(self, values=self.fetch(torch.as_tensor(rows, device=self.values.device)))

    def to(self, device: torch.device) -> "TensorInputs":
        return replace(self, values=self.values.to(device))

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
class NoInputs(Inputs):
    """The inputs of examples that are known only from saved losses or a file of predictions."""

    def fetch(self, index: Tensor, key: int | None = None) -> Batch:
        raise RuntimeError("These examples have no inputs.")

    def take(self, rows: np.ndarray) -> "NoInputs":
        return self

    def digest(self) -> str:
        return ""
