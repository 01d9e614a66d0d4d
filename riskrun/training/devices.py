"""The workers of a ``torchrun`` job. With one process, every method does nothing extra."""

import copy
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from riskrun.errors import InputError, RunFailed, first_line

T = TypeVar("T")


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RunFailed(
            f"Lost contact with another worker ({first_line(error)}). The run can be resumed."
        ) from None


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "World":
        """The default process group, if the program has started one."""
        if dist.is_available() and dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size())
        return cls()

    @property
    def leads(self) -> bool:
        """Whether this is the one worker that writes."""
        return self.rank == 0

    def share(self, count: int) -> tuple[int, int]:
        """This worker's range of ``count`` items. None is padded in or dropped."""
        return count * self.rank // self.size, count * (self.rank + 1) // self.size

    def assemble(self, own: Tensor, count: int) -> Tensor:
        """All ``count`` rows, from each worker's :meth:`share` of them."""
        if self.size == 1:
            return own
        whole = own.new_zeros((count, *own.shape[1:]), dtype=torch.float64)
        whole[slice(*self.share(count))] = own
        with _talking():
            dist.all_reduce(whole)  # adding zeros is exact, and needs no padding
        return whole

    def add_up(self, tensors: Sequence[Tensor], factor: float = 1.0) -> None:
        """Replace each tensor by ``factor`` times its sum over the workers, in one message."""
        if self.size == 1 or not tensors:
            return
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        with _talking():
            dist.all_reduce(flat)
        parts = flat.mul_(factor).split([tensor.numel() for tensor in tensors])
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_(part.view(tensor.shape))

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        with _talking():
            dist.all_gather_object(values, value)
        return values

    def lead(self, work: Callable[[], T]) -> T:
        """Do ``work`` on the leader alone. All workers get its result, or its refusal."""
        if self.size == 1:
            return work()
        message: list[Any] = [None]
        if self.leads:
            try:
                message[0] = work()
            except InputError as error:
                message[0] = error
        with _talking():
            dist.broadcast_object_list(message, 0)
        if isinstance(message[0], InputError):
            raise message[0]
        return message[0]


@contextmanager
def joined(device: Callable[[int], torch.device]) -> Iterator[World]:
    """Join the other workers if torchrun started several. ``device`` maps the local rank."""
    if (
        int(os.environ.get("WORLD_SIZE", 1)) == 1
        or "RANK" not in os.environ
        or dist.is_initialized()
    ):
        yield World.current()
        return
    own = device(local_rank())
    if own.type == "cuda":
        torch.cuda.set_device(own)
    patience = timedelta(seconds=float(os.environ.get("RISKRUN_WORKER_TIMEOUT", 600)))
    with _talking():
        dist.init_process_group("nccl" if own.type == "cuda" else "gloo", timeout=patience)
    yield World.current()
    # Not on an error: that could wait for a worker that is gone, and the process is ending anyway.
    dist.destroy_process_group()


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
