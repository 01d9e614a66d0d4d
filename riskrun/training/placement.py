"""Using a caller's module on another device than the one that the caller keeps it on."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import nn

_lending = threading.RLock()


def device_of(module: nn.Module) -> torch.device:
    """Where its first parameter or buffer is. A module without any counts as on the CPU."""
    first = next(chain(module.parameters(), module.buffers()), None)
    return torch.device("cpu") if first is None else first.device


@contextmanager
def returned_home(*models: object) -> Iterator[None]:
    """Afterwards, put each of ``models`` that is a module back on the device that it came from."""
    homes = [(model, device_of(model)) for model in models if isinstance(model, nn.Module)]
    try:
        yield
    finally:
        for module, home in homes:
            if device_of(module) != home:
                module.to(home)


@contextmanager
def lent(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Keep ``module`` on ``device`` for a while. Threads take turns."""
    with _lending, returned_home(module):
        module.to(device)
        yield


def with_buffers_on(module: nn.Module, device: torch.device) -> nn.Module:
    """``module``, or a copy of it if its buffers are elsewhere.

    One with parameters is never copied: they may be the model's, whose gradient would be lost.
    """
    has_parameters = next(module.parameters(), None) is not None
    if has_parameters or all(buffer.device == device for buffer in module.buffers()):
        return module
    return copy.deepcopy(module).to(device)
