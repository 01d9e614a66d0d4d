"""The state that a forward pass reads and changes, recorded so that the pass can be repeated."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class RandomState:
    """The global generators of torch, NumPy and Python, as they are now."""

    def __init__(self) -> None:
        on_devices = [*torch.cuda.default_generators, *torch.xpu.default_generators]
        self._states: list = [
            (random.setstate, random.getstate()),
            (np.random.set_state, np.random.get_state(legacy=False)),
            *(
                (each.set_state, each.get_state())
                for each in [torch.default_generator, *on_devices]
            ),
        ]
        if torch.backends.mps.is_available():
            self._states.append((torch.mps.set_rng_state, torch.mps.get_rng_state()))

    def restore(self) -> None:
        for set_state, state in self._states:
            set_state(state)


class Buffer(NamedTuple):
    """A module's buffer, and a copy of its values. A pass may replace the one or the other."""

    module: nn.Module
    name: str
    tensor: Tensor
    values: Tensor

    def has_changed(self) -> bool:
        return not torch.equal(getattr(self.module, self.name), self.values)

    def restore(self) -> None:
        if getattr(self.module, self.name) is not self.tensor:
            setattr(self.module, self.name, self.tensor)
        self.tensor.detach().copy_(self.values)


def buffers_of(modules: Iterable[nn.Module]) -> list[Buffer]:
    """These modules' own buffers, as they are now."""
    return [
        Buffer(module, name, tensor, tensor.detach().clone())
        for module in modules
        for name, tensor in module.named_buffers(recurse=False)
    ]


@contextmanager
def restoring(recorded: Sequence[Buffer | RandomState]) -> Iterator[None]:
    """On exit, go back to the ``recorded`` state."""
    try:
        yield
    finally:
        for state in recorded:
            state.restore()
