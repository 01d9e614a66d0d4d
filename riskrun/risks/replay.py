"""The state that a forward pass reads and changes, recorded so that the pass can be repeated."""

import random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase


class RandomState:
    """The global generators of torch, NumPy and Python, as they are now.

    A ``with`` block restores them at its end.
    """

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

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        self.restore()


class _Saved(NamedTuple):
    """A module's buffer, and a copy of its values. A pass may change either."""

    module: nn.Module
    name: str
    tensor: Tensor
    values: Tensor

    @classmethod
    def of(cls, module: nn.Module, name: str) -> "_Saved":
        tensor = getattr(module, name)
        return cls(module, name, tensor, tensor.detach().clone())

    def has_changed(self) -> bool:
        return not torch.equal(getattr(self.module, self.name), self.values)

    def restore(self) -> None:
        setattr(self.module, self.name, self.tensor)
        self.tensor.detach().copy_(self.values)


class Buffers:
    """Modules' buffers, so that two passes update them once.

    :meth:`record` each module before the first pass, and run the second in a ``with`` block, whose
    end puts back what the first pass left.
    """

    def __init__(self) -> None:
        self._before: list[_Saved] = []
        self._statistics: list[tuple[nn.Module, str]] = []
        self._after: list[_Saved] = []

    def record(self, module: nn.Module) -> None:
        for name, _ in module.named_buffers(recurse=False):
            if not isinstance(module, _NormBase):
                self._before.append(_Saved.of(module, name))
            elif module.training:  # running statistics, which it writes and does not read
                self._statistics.append((module, name))

    def __enter__(self) -> None:
        self._before = [saved for saved in self._before if saved.has_changed()]
        changed = [*self._statistics, *((saved.module, saved.name) for saved in self._before)]
        self._after = [_Saved.of(module, name) for module, name in changed]

    @property
    def affect_outputs(self) -> bool:
        """Whether one micro-batch may leave state that the next reads, as spectral norm does."""
        return bool(self._before)

    def rewind(self) -> None:
        """Go back to the state that the first pass started from."""
        for saved in self._before:
            saved.restore()

    def __exit__(self, *error: object) -> None:
        for saved in self._after:
            saved.restore()
