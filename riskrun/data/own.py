"""A user's own data: a pair of arrays, or a torch ``Dataset`` of (input, target) pairs."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import TensorDataset

from riskrun.data.images import Preprocess
from riskrun.data.randomness import derive
from riskrun.data.source import Source
from riskrun.data.split import SPLITS, Data, Inputs, Split, Task, TensorInputs, digest
from riskrun.errors import InputError, first_line, listing
from riskrun.options import Fraction

#: The most classes that integer targets may stand for.
MAX_CLASSES = 100_000


def as_tensor(values: Any, role: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach().cpu()
    try:
        return torch.from_numpy(np.array(values, order="C"))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The {role} must be numbers ({first_line(error)}). For text, use dataset=table."
        ) from None


def as_inputs(values: Any, dtype: torch.dtype) -> Tensor:
    """Floats in the model's type. Integers, such as token ids, stay as they are."""
    inputs = as_tensor(values, "inputs")
    return inputs.to(dtype) if inputs.is_floating_point() else inputs


def _seed_globally(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


@contextmanager
def own_randomness(seed: int = 0) -> Iterator[None]:
    """Seed the global generators for a user's code, and put them back afterwards."""
    python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        _seed_globally(seed)
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)


@dataclass
class DatasetInputs(Inputs):
    """Rows of a dataset, read on demand. Random transforms are seeded by step and example."""

    dataset: Any
    rows: np.ndarray
    dtype: torch.dtype
    device: torch.device | str = "cpu"
    resident = False

    def fetch(self, index: Tensor, key: int | None = None) -> Tensor:
        items = []
        with own_randomness():
            for row in self.rows[index.numpy()].tolist():
                _seed_globally(derive(key, row))
                item = self.dataset[row]
                items.append(
                    as_inputs(item[0] if isinstance(item, tuple | list) else item, self.dtype)
                )
        return torch.stack(items).to(self.device)

    def take(self, rows: np.ndarray) -> "DatasetInputs":
        return replace(self, rows=self.rows[rows])

    def to(self, device: torch.device) -> "DatasetInputs":
        return replace(self, device=device)

    def digest(self) -> str:
        return digest(self.fetch(torch.arange(min(len(self.rows), 16))))


def _is_arrays(source: Any) -> bool:
    return isinstance(source, tuple | list) and len(source) in (2, 3) and not _is_pairs(source)


def _is_pairs(source: Any) -> bool:
    return all(isinstance(item, tuple) and len(item) == 2 for item in source)


def as_split(source: Any, dtype: torch.dtype = torch.float32) -> Split:
    """``(inputs, targets)``, ``(inputs, targets, weights)`` or a ``Dataset``, as a split."""
    if isinstance(source, TensorDataset) and len(source.tensors) == 2:
        source = source.tensors
    inputs: Inputs
    weights = None
    if _is_arrays(source):
        values, targets = as_inputs(source[0], dtype), as_tensor(source[1], "targets")
        weights = as_tensor(source[2], "weights").double() if len(source) == 3 else None
        lengths = [
            len(part) if part.ndim else 0 for part in (values, targets, weights) if part is not None
        ]
        if len(set(lengths)) > 1 or not lengths[0]:
            raise InputError(f"The arrays need one length above 0, and have {listing(lengths)}.")
        _check_finite(values, "inputs")
        inputs = TensorInputs(values)
    elif hasattr(source, "__getitem__") and hasattr(source, "__len__") and len(source):
        if not isinstance(source[0], tuple | list) or len(source[0]) < 2:
            raise InputError("Each item of a Dataset must be a pair (input, target).")
        with own_randomness():
            items = [as_tensor(source[row][1], "targets") for row in range(len(source))]
        targets = torch.stack(items)
        inputs = DatasetInputs(source, np.arange(len(source)), dtype)
    else:
        raise InputError(
            "Data must be a pair of arrays (inputs, targets), or a non-empty Dataset with "
            f"__len__ and __getitem__. This is a {type(source).__name__}."
        )
    _check_finite(targets, "targets")
    if weights is not None and not (weights.min() >= 0 and 0 < weights.sum() < torch.inf):
        raise InputError("The weights must be finite and non-negative, and not all zero.")
    targets = targets.double() if targets.is_floating_point() else targets.long()
    targets = targets[:, 0] if targets.shape[1:] == (1,) else targets
    return Split(inputs, targets, np.arange(len(targets)), weights, origin=inputs.digest())


def _check_finite(values: Tensor, role: str) -> None:
    if len(bad := (~values.isfinite()).nonzero()):
        raise InputError(f"The {role} hold NaN or infinity, first at index {int(bad[0, 0])}.")


def infer_task(splits: Mapping[str, Split], classes: list[str] | None = None) -> Task:
    """Integer targets are class indices, and floating-point targets are regressed."""
    first = next(iter(splits.values()))
    shape = list(first.inputs.fetch(torch.tensor([0])).shape[1:])
    if first.targets.is_floating_point() or first.targets.ndim > 1:
        return Task(shape, target_width=first.targets[0].numel())
    labels = torch.cat([split.targets for split in splits.values()])
    if not 0 <= labels.min() <= labels.max() < MAX_CLASSES:
        raise InputError(
            f"Integer targets are class indices, from 0 to below {MAX_CLASSES:,}, and these run "
            f"from {labels.min()} to {labels.max()}. For a regression, make them floats."
        )
    count = max(int(labels.max()) + 1, 2)
    named = classes is not None and len(classes) >= count
    return Task(shape, [str(name) for name in (classes if classes and named else range(count))])


@dataclass(kw_only=True)
class OwnSource(Source):
    """The shared dataset keys, applied to what a user's ``_target_`` returned."""

    test_fraction: Fraction = 0.2

    def load(self, preprocess: Preprocess | None = None) -> Data:
        raise InputError("Set dataset._target_ to a function or class that returns your data.")

    def adopt(self, made: Any) -> Data:
        """``made`` is one dataset to be split, or a dict of ``train`` and ``test`` datasets."""
        given = dict(made) if isinstance(made, Mapping) else {"train": made}
        if "train" not in given or not set(given) <= set(SPLITS):
            raise InputError(
                f"dataset._target_ returned the keys {listing(given)}. Return train, and "
                "optionally val and test."
            )
        parts = {name: as_split(source) for name, source in given.items()}
        task = infer_task(parts, getattr(given["train"], "classes", None))
        pool, labels = parts["train"], parts["train"].targets.numpy() if task.classes else None
        fraction = 0 if "test" in parts else self.test_fraction
        train, test = self.hold_out(np.arange(len(pool)), fraction, "test")
        if "test" in parts:
            test = np.arange(len(parts["test"]))
        rows = self.choose(train, test, labels)
        own_test = {"test": parts["test"].take(rows.pop("test"))} if "test" in parts else {}
        splits = {**parts, **self.divide(pool, rows, task), **own_test}
        return Data({name: splits[name] for name in SPLITS if name in splits}, task)
