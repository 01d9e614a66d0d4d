"""New arrays, checked against the shapes and types of the training arrays."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.data.arrays import as_batch, in_order
from riskrun.data.inputs import SeveralInputs, TensorInputs, named_parts
from riskrun.data.preprocessing.base import Encoded, Preprocessor, existing, is_path, numbered
from riskrun.data.reading.reader import read_table
from riskrun.errors import InputError, first_line, listing
from riskrun.keys.data import ReadKeys


class ArrayPreprocessor(Preprocessor):
    def encode(self, source: Any, reading: ReadKeys, dtype: torch.dtype) -> Encoded:
        if is_path(source):
            source = _read_numbers(existing(source), reading)
        return self._arrays(in_order(source, self.saved.get("columns", [])), dtype)

    def _arrays(self, source: Any, dtype: torch.dtype) -> Encoded:
        task = self.task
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
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a plain array: {first_line(error)}") from None
