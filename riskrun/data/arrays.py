"""A user's arrays, and dicts or tuples of them, as tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.data.inputs import Batch, named_parts
from riskrun.errors import InputError, first_line


def float_type(model: object) -> torch.dtype:
    """The type of a module's parameters. Anything else takes float32."""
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


def as_inputs(values: Any, dtype: torch.dtype) -> Tensor:
    """Floats in the model's type. Integers, such as token ids, stay as they are."""
    inputs = as_tensor(values, "inputs")
    return inputs.to(dtype) if inputs.is_floating_point() else inputs


def _as_field(name: object, values: Any, dtype: torch.dtype) -> Tensor:
    try:
        return as_inputs(values, dtype)
    except InputError:
        raise InputError(
            f"The inputs' field {name!r} is not an array of numbers. Remove it, or encode it and "
            "pad it to one length."
        ) from None


def as_batch(values: Any, dtype: torch.dtype, rows: int | None = None) -> Batch:
    """One tensor, or a dict or a tuple of them. ``rows`` counts the examples; None is one alone.

    A tuple of arrays is still one tensor where it can be read so: as ``rows`` examples, or as one
    example whose parts have the same shape and type.
    """
    if isinstance(values, Mapping):
        return {str(name): _as_field(name, part, dtype) for name, part in values.items()}
    if isinstance(values, tuple) and any(isinstance(v, Tensor | np.ndarray) for v in values):
        parts = tuple(as_inputs(part, dtype) for part in values)
        alike = len({(part.shape, part.dtype) for part in parts}) == 1
        return torch.stack(parts) if alike and rows in (None, len(parts)) else parts
    return as_inputs(values, dtype)


def collate(items: Sequence[Batch]) -> Batch:
    """Single examples as one batch."""
    first, named = items[0], [named_parts(item) for item in items]
    try:
        parts = {name: torch.stack([item[name] for item in named]) for name in named[0]}
    except (RuntimeError, KeyError) as error:
        raise InputError(
            f"A Dataset's inputs must all have one form, so pad them: {first_line(error)}"
        ) from None
    if isinstance(first, Tensor):
        return parts[""]
    return parts if isinstance(first, dict) else tuple(parts.values())


def check_finite(values: Tensor, role: str) -> None:
    if len(bad := (~values.isfinite()).nonzero()):
        raise InputError(f"The {role} hold NaN or infinity, first at index {int(bad[0, 0])}.")


def column_names(values: Any) -> list[str] | None:
    """A frame's columns, if each has a name of its own."""
    names = list(values.columns) if hasattr(values, "iloc") and values.ndim == 2 else []
    named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return names if names and named else None


def in_order(values: Any, names: list[str]) -> Any:
    """A frame with these columns in this order. Anything without any of them is left as it is."""
    found = column_names(values) or []
    if not set(names) & set(found):
        return values
    if missing := [name for name in names if name not in found]:
        raise InputError(f"The input has no column {missing[0]!r}, which training had.")
    return values[names]
