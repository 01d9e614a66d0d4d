"""Calling a user's optimiser, scheduler or callback, with the arguments that it asks for."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from riskrun.errors import InputError, RunFailed, first_line

#: A class, or a function, that makes an optimiser or a scheduler.
Factory = Callable[..., Any]


def parameters(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter] | None:
    """The target's parameters, or None for a built-in function that has no signature."""
    try:
        return inspect.signature(target).parameters
    except (TypeError, ValueError):
        return None


def required(target: Callable[..., Any]) -> list[str]:
    """The names of the parameters that a call must give."""
    return [
        name
        for name, each in (parameters(target) or {}).items()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def stated(factory: Factory) -> Mapping[str, Any]:
    """The arguments that the user has given, as keys or through ``functools.partial``."""
    return getattr(factory, "keywords", {})


def wanted(factory: Factory, offered: Mapping[str, Any]) -> dict[str, Any]:
    """Those of ``offered`` that ``factory`` names, and that the user has not stated."""
    return {
        k: offered[k] for k in parameters(factory) or () if k in offered.keys() - stated(factory)
    }


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Report an error in the block as one of the part that ``key`` names."""
    try:
        yield
    except (InputError, RunFailed, torch.OutOfMemoryError):
        raise
    except Exception as error:  # a user's code can raise anything
        raise InputError(f"The {key} raised {type(error).__name__}: {first_line(error)}") from error


def storable(state: Any, key: str) -> Any:
    """The state of the part that ``key`` names, in types that load without running any code."""
    if isinstance(state, dict):
        plain = {storable(name, key): storable(value, key) for name, value in state.items()}
        return Counter(plain) if isinstance(state, Counter) else plain
    if type(state) in (list, tuple, set):
        return type(state)(storable(item, key) for item in state)
    if isinstance(state, np.generic):
        return state.item()
    if isinstance(state, torch.Tensor | torch.dtype | float | int | str | None):
        return state
    raise InputError(
        f"The state_dict of the {key} holds a {type(state).__name__}, so the run could not be "
        "resumed. Keep only tensors, numbers, texts, lists and dicts in it."
    )
