"""A user's own data: arrays, dicts or tuples of arrays, or a torch ``Dataset``.

In order: converting arrays to tensors, making :class:`Examples` of them for training, and checking
new arrays against the training ones for prediction.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from riskrun.data.copies import find_copies
from riskrun.data.examples import SPLITS, Data, Examples
from riskrun.data.hashing import combine, hash_rows
from riskrun.data.inputs import (
    Batch,
    Inputs,
    SeveralInputs,
    TensorInputs,
    digest,
    map_batch,
    named_parts,
)
from riskrun.data.keys import FoldKeys, PoolKeys, ReadKeys
from riskrun.data.metadata import Metadata
from riskrun.data.overlap import find_overlap
from riskrun.data.preprocessor import (
    Encoded,
    InputFormat,
    Preprocessor,
    existing,
    is_path,
    numbered,
)
from riskrun.data.randomness import derive
from riskrun.data.source import Dependence, Source
from riskrun.data.tables.reader import read_table
from riskrun.data.task import Task
from riskrun.errors import InputError, explained, first_line, listing
from riskrun.options import key


def float_type(model: object) -> torch.dtype:
    """The float type of a module's parameters, and float32 for any other model."""
    parameters = model.parameters() if isinstance(model, nn.Module) else ()
    return next((p.dtype for p in parameters if p.is_floating_point()), torch.float32)


def on_host(values: Any) -> Any:
    """``values`` with every tensor on the CPU, also within dicts, lists and tuples."""
    if isinstance(values, Tensor):
        return values.detach().cpu()
    if isinstance(values, dict):
        return {name: on_host(part) for name, part in values.items()}
    if type(values) in (list, tuple) and any(isinstance(part, Tensor) for part in values):
        return type(values)(map(on_host, values))
    return values


def as_tensor(values: Any, role: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach().cpu()
    try:
        return torch.from_numpy(np.array(on_host(values), order="C"))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The {role} must be numbers ({first_line(error)}). For text, use dataset=table."
        ) from None


def as_inputs(values: Any, dtype: torch.dtype, field: object = None) -> Tensor:
    """Floats in the model's type. Integers, such as token ids, stay as they are."""
    try:
        inputs = as_tensor(values, "inputs")
    except InputError:
        if field is None:
            raise
        raise InputError(
            f"The inputs' field {field!r} is not an array of numbers. Remove it, or encode it and "
            "pad it to one length."
        ) from None
    return inputs.to(dtype) if inputs.is_floating_point() else inputs


def as_batch(values: Any, dtype: torch.dtype, rows: int | None = None) -> Batch:
    """Inputs as one tensor, or as a dict or a tuple of tensors.

    ``rows`` is the number of examples, or None for a single example. A tuple of arrays of one shape
    and type is stacked if it holds ``rows`` examples, or the parts of a single one.
    """
    if isinstance(values, Mapping):
        return {str(name): as_inputs(part, dtype, name) for name, part in values.items()}
    if isinstance(values, tuple) and any(isinstance(v, Tensor | np.ndarray) for v in values):
        parts = tuple(as_inputs(part, dtype) for part in values)
        alike = len({(part.shape, part.dtype) for part in parts}) == 1
        return torch.stack(parts) if alike and rows in (None, len(parts)) else parts
    return as_inputs(values, dtype)


def collate(items: Sequence[Batch]) -> Batch:
    """Single examples as one batch."""
    first, named = items[0], [named_parts(item) for item in items]
    problem = "A Dataset's inputs must all have one form, so pad them"
    with explained((RuntimeError, KeyError), problem):
        parts = {name: torch.stack([item[name] for item in named]) for name in named[0]}
    if isinstance(first, Tensor):
        return parts[""]
    return parts if isinstance(first, dict) else tuple(parts.values())


def check_finite(values: Tensor, role: str) -> None:
    if len(bad := (~values.isfinite()).nonzero()):
        raise InputError(f"The {role} hold NaN or infinity, first at index {int(bad[0, 0])}.")


def column_names(values: Any) -> list[str] | None:
    """A frame's column names, if they are distinct strings."""
    names = list(values.columns) if hasattr(values, "iloc") and values.ndim == 2 else []
    named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return names if names and named else None


def in_order(values: Any, names: list[str]) -> Any:
    """A frame's columns ``names``, in that order. Input that has none of them is unchanged."""
    found = column_names(values) or []
    if not set(names) & set(found):
        return values
    if missing := [name for name in names if name not in found]:
        raise InputError(f"The input has no column {missing[0]!r}, which training had.")
    return values[names]


#: The keys under which a Dataset's dict items may hold the target.
LABEL_NAMES = ("labels", "label")
#: The most classes that integer targets may have.
MAX_CLASSES = 100_000


def _seed_globally(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


@contextmanager
def isolated_rng(seed: int = 0) -> Iterator[None]:
    """Seed the global generators for a user's code, and put them back afterwards."""
    python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        _seed_globally(seed)
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)


def _pair(item: Any) -> Any:
    """A Dataset's item as (input, target)."""
    if isinstance(item, Mapping) and (name := next(filter(item.__contains__, LABEL_NAMES), None)):
        return {key: value for key, value in item.items() if key != name}, item[name]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError(
            "Each item of a Dataset must be a pair (input, target), or a dict with labels."
        )
    return item


@dataclass
class DatasetInputs(Inputs):
    """Rows of a dataset, read on demand. Random transforms are seeded by step and example."""

    dataset: Any
    rows: np.ndarray
    dtype: torch.dtype
    item_hashes: np.ndarray
    device: torch.device | str = "cpu"
    resident = False

    def fetch(self, index: Tensor, key: int | None = None) -> Batch:
        items = []
        with isolated_rng():
            for row in self.rows[index.numpy()].tolist():
                _seed_globally(derive(key, row))
                items.append(as_batch(_pair(self.dataset[row])[0], self.dtype))
        return map_batch(lambda part: part.to(self.device), collate(items))

    def take(self, rows: np.ndarray) -> "DatasetInputs":
        return replace(self, rows=self.rows[rows])

    def to(self, device: torch.device) -> "DatasetInputs":
        return replace(self, device=device)

    def hashes(self, count: int) -> np.ndarray:
        return self.item_hashes[self.rows]

    def digest(self) -> str:
        """A hash of the first 16 items. :func:`items_digest` covers them all."""
        return digest(*named_parts(self.fetch(torch.arange(min(len(self.rows), 16)))).values())


def items_digest(data: Data) -> str | None:
    """A hash of every item of the splits that are Datasets, if any is."""
    splits = [split for split in data.splits.values() if isinstance(split.inputs, DatasetInputs)]
    return digest(*(split.hashes() for split in splits)) if splits else None


def _is_arrays(source: Any) -> bool:
    if not isinstance(source, tuple | list) or _is_pairs(source):
        return False
    if len(source) == 4:  # (inputs, targets, weights, groups), unless it is a list of four examples
        return isinstance(source, tuple) or source[2] is None or hasattr(source[1], "shape")
    return len(source) in (2, 3)


def _is_dataset(source: Any) -> bool:
    indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    return indexed and not hasattr(source, "iloc") and len(source) > 0


def _is_pairs(source: Any) -> bool:
    return all(isinstance(item, tuple) and len(item) == 2 for item in source)


def _scan(dataset: Any, dtype: torch.dtype) -> tuple[Tensor, np.ndarray]:
    """A Dataset's targets, and a hash of each item's inputs."""
    targets, hashes = [], []
    with isolated_rng():
        for row in range(len(dataset)):
            inputs, target, *_ = _pair(dataset[row])
            targets.append(as_tensor(target, "targets"))
            if targets[-1].shape != targets[0].shape:
                raise InputError(
                    f"A Dataset's targets must all have one shape, but item 0 has "
                    f"{list(targets[0].shape)} and item {row} has {list(targets[-1].shape)}. Pad "
                    "them to one length, or give a 0 or 1 for each possible label."
                )
            parts = named_parts(as_batch(inputs, dtype)).values()
            hashes.append(combine(*(hash_rows(part[None]) for part in parts)))
    return torch.stack(targets), np.concatenate(hashes)


def as_examples(source: Any, dtype: torch.dtype = torch.float32) -> Examples:
    """``(inputs, targets[, weights[, groups]])`` or a ``Dataset``, as :class:`Examples`.

    ``weights`` may be None. A ``Dataset`` gives its groups in an attribute ``groups``.
    """
    if isinstance(source, TensorDataset) and len(source.tensors) == 2:
        source = source.tensors
    inputs: Inputs
    weights = groups = metadata = None
    if _is_arrays(source):
        targets = as_tensor(source[1], "targets")
        values = as_batch(source[0], dtype, len(targets) if targets.ndim else 0)
        weights, groups = (*source[2:], None, None)[:2]
        weights = None if weights is None else as_tensor(weights, "weights").double()
        arrays = [*named_parts(values).values(), targets, weights]
        lengths = [len(part) if part.ndim else 0 for part in arrays if part is not None]
        if len(set(lengths)) > 1 or not lengths[0]:
            raise InputError(f"The arrays need one length above 0, and have {listing(lengths)}.")
        for part in named_parts(values).values():
            check_finite(part, "inputs")
        inputs = TensorInputs(values) if isinstance(values, Tensor) else SeveralInputs(values)
        metadata = Metadata.by_array(source[0]) if column_names(source[0]) else None
    elif _is_dataset(source):
        targets, hashes = _scan(source, dtype)
        inputs = DatasetInputs(source, np.arange(len(source)), dtype, hashes)
        own = getattr(source, "groups", None)
        is_column = isinstance(own, list | np.ndarray | Tensor) and len(own) == len(source)
        groups = own if is_column else None
    else:
        raise InputError(
            "Data must be a pair of arrays (inputs, targets), or a non-empty Dataset with "
            f"__len__ and __getitem__. This is a {type(source).__name__}."
        )
    check_finite(targets, "targets")
    if weights is not None and not (weights.min() >= 0 and 0 < weights.sum() < torch.inf):
        raise InputError("The weights must be finite and non-negative, and not all zero.")
    targets = targets.double() if targets.is_floating_point() else targets.long()
    targets = targets[:, 0] if targets.shape[1:] == (1,) else targets
    ids, origin = np.arange(len(targets)), inputs.digest()
    examples = Examples(ids, inputs, targets, metadata=metadata, origin=origin)
    return examples.annotated(weights, groups)


def infer_task(splits: Mapping[str, Examples], classes: list[str] | None = None) -> Task:
    """Integer targets are class indices, and floating-point targets are regressed."""
    first = next(iter(splits.values()))
    parts = named_parts(first.inputs.fetch(torch.tensor([0])))
    shapes = {name: list(part.shape[1:]) for name, part in parts.items()}
    task = Task(
        next(iter(shapes.values())),
        parts=None if "" in shapes else shapes,
        integers=[name for name, part in parts.items() if not part.is_floating_point()],
    )
    if first.targets.is_floating_point() or first.targets.ndim > 1:
        return replace(task, target_width=first.targets[0].numel())
    labels = torch.cat([split.targets for split in splits.values()])
    if not 0 <= labels.min() <= labels.max() < MAX_CLASSES:
        raise InputError(
            f"Integer targets are class indices, from 0 to below {MAX_CLASSES:,}, and these run "
            f"from {labels.min()} to {labels.max()}. For a regression, make them floats."
        )
    count = max(int(labels.max()) + 1, 2)
    named = classes is not None and len(classes) >= count
    return replace(task, classes=[*map(str, classes if classes and named else range(count))])


@dataclass(kw_only=True)
class CustomSource(PoolKeys, Source):
    """The shared dataset keys, applied to what a user's ``_target_`` returned."""

    infer: bool = key(True, "keep copies on one side of each split; false for independent examples")

    def load(self, preprocess: InputFormat = None) -> Data:
        raise InputError("Set dataset._target_ to a function or class that returns your data.")

    def adopt(self, made: Any) -> Data:
        """``made`` is one dataset to be split, or a dict of ``train`` and ``test`` datasets."""
        given = dict(made) if isinstance(made, Mapping) else {"train": made}
        if "train" not in given or not set(given) <= set(SPLITS):
            raise InputError(
                f"dataset._target_ returned the keys {listing(given)}. Return train, and "
                "optionally val and test."
            )
        parts = {name: as_examples(source) for name, source in given.items()}
        task = infer_task(parts, getattr(given["train"], "classes", None))
        pool, labels = parts["train"], parts["train"].targets.numpy() if task.classes else None
        holds_test = bool(self.cross_validation or (self.test_fraction and "test" not in parts))
        pool.copies = find_copies(pool, holds_test) if self.infer else None
        units = None if pool.copies is None else Dependence(clusters=pool.copies)
        own_rows = {name: np.arange(len(part)) for name, part in parts.items() if name != "val"}
        rows = self.choose(own_rows, labels, units)
        own_test = {"test": parts["test"].take(rows.pop("test"))} if "test" in parts else {}
        splits = {**parts, **self.divide(pool, rows, task), **own_test}
        splits = {name: splits[name] for name in SPLITS if name in splits}
        apart = dict.fromkeys(name for name in parts if name not in rows)
        return Data(splits, task, {}, find_overlap(splits, given=apart, leaves_out=self.infer))


@dataclass(kw_only=True)
class FoldedCustomSource(FoldKeys, CustomSource):
    """A :class:`CustomSource` that riskrun cross-validates, as its target takes no ``folds``."""


def as_data(data: Any, model: object, infer: bool = False, **others: Any) -> Data:
    """What a caller of the Python API gave as training data, with any ``val`` and ``test``.

    ``infer`` is as for :class:`CustomSource`.
    """
    if isinstance(data, Data):
        if any(other is not None for other in others.values()):
            raise InputError("A Data object has its own splits. Leave out test and val.")
        return data
    given, saved = {"train": data, **others}, {}
    if _is_arrays(data) and (names := column_names(data[0])):
        saved = {"columns": names}
        given |= {k: (in_order(v[0], names), *v[1:]) for k, v in given.items() if _is_arrays(v)}
    splits = {
        name: as_examples(part, float_type(model))
        for name, part in given.items()
        if part is not None
    }
    task = infer_task(splits, getattr(data, "classes", None))
    splits["train"].copies = find_copies(splits["train"], holds_test=False) if infer else None
    return Data(splits, task, saved, find_overlap(splits, "examples", dict.fromkeys(splits), infer))


class ArrayPreprocessor(Preprocessor):
    """Checks new arrays against the shapes and types of the training arrays."""

    def encode(self, source: Any, reading: ReadKeys, dtype: torch.dtype) -> Encoded:
        if is_path(source):
            source = _read_numbers(existing(source), reading)
        source, task = in_order(source, self.saved.get("columns", [])), self.task
        batch = as_batch(source, dtype, None if task.parts is None else -1)
        given, shapes = named_parts(batch), task.parts or {"": task.input_shape}
        if set(shapes) - set(given):
            form = f"the inputs {listing(shapes)}" if task.parts else "one array"
            found = listing(given) or "one array"
            raise InputError(f"This model takes {form}, and was given {found}.")
        parts = {}
        for name, shape in shapes.items():
            part, label = given[name], f"input {name}".strip()
            # Several inputs are often padded sequences, whose length is free.
            fits = part.ndim == len(shape) + 1 if task.parts else list(part.shape[1:]) == shape
            if not (fits and part.ndim and len(part)):
                raise InputError(
                    f"Each {label} must have shape {shape}, and the whole has {list(part.shape)}."
                )
            if len(bad := (~part.isfinite()).nonzero()):
                raise InputError(f"Row {int(bad[0, 0]) + 1} of the {label} has NaN or infinity.")
            parts[name] = part if task.integers is None or name in task.integers else part.to(dtype)
        if len(lengths := {len(part) for part in parts.values()}) > 1:
            raise InputError(f"The inputs need one length, and have {listing(sorted(lengths))}.")
        if isinstance(batch, Tensor):
            return Encoded(TensorInputs(parts[""]), numbered(len(batch)))
        several = SeveralInputs(parts if isinstance(batch, dict) else tuple(parts.values()))
        return Encoded(several, numbered(lengths.pop()))


def _read_numbers(path: Path, reading: ReadKeys) -> np.ndarray:
    if path.suffix.lower() != ".npy":
        table = read_table(path, reading)
        return np.stack([table.strict_numbers(name) for name in table.columns], 1)
    with explained((OSError, ValueError, EOFError), f"{path} is not a plain array"):
        return np.load(path)
