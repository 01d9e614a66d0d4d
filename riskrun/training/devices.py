"""Where the work runs: the workers of a ``torchrun`` job, and the device that a module is on."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from riskrun.errors import InputError, RunFailed, first_line

T = TypeVar("T")

#: Held while a module is away from its device, since several threads may share one module.
_moving = threading.RLock()


@dataclass(frozen=True)
class World:
    """The processes that train one model together, as seen from the one with this ``rank``.

    With one process, no method communicates.
    """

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
        """Whether this is the leader, the one worker that writes files."""
        return self.rank == 0

    def share(self, count: int) -> tuple[int, int]:
        """The start and the stop of this worker's part of ``count`` items, with no padding."""
        return count * self.rank // self.size, count * (self.rank + 1) // self.size

    def assemble(self, own: Tensor, count: int) -> Tensor:
        """All ``count`` rows, from each worker's :meth:`share` of them."""
        if self.size == 1:
            return own
        whole = own.new_zeros((count, *own.shape[1:]), dtype=torch.float64)
        whole[slice(*self.share(count))] = own
        with _communicating():
            dist.all_reduce(whole)  # adding zeros is exact, and needs no padding
        return whole

    def add_up(self, tensors: Sequence[Tensor], factor: float = 1.0) -> None:
        """Replace each tensor by ``factor`` times its sum over the workers, in one message."""
        if self.size == 1 or not tensors:
            return
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        with _communicating():
            dist.all_reduce(flat)
        parts = flat.mul_(factor).split([tensor.numel() for tensor in tensors])
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_(part.view(tensor.shape))

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        with _communicating():
            dist.all_gather_object(values, value)
        return values

    def lead(self, work: Callable[[], T]) -> T:
        """Do ``work`` on the leader alone. All workers get its result, or its ``InputError``."""
        if self.size == 1:
            return work()
        message: list[Any] = [None]
        if self.leads:
            try:
                message[0] = work()
            except InputError as error:
                message[0] = error
        with _communicating():
            dist.broadcast_object_list(message, 0)
        if isinstance(message[0], InputError):
            raise message[0]
        return message[0]


def local_rank() -> int:
    """This worker's number among those on its machine."""
    return int(os.environ.get("LOCAL_RANK", 0))


@contextmanager
def process_group(device_of_rank: Callable[[int], torch.device]) -> Iterator[World]:
    """Join the other workers, if torchrun started several.

    ``device_of_rank`` gives the device for a local rank.
    """
    is_alone = int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ
    if is_alone or dist.is_initialized():
        yield World.current()
        return
    device = device_of_rank(local_rank())
    if device.type == "cuda":
        torch.cuda.set_device(device)
    timeout = timedelta(seconds=float(os.environ.get("RISKRUN_WORKER_TIMEOUT", 600)))
    with _communicating():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timeout)
    yield World.current()
    # Skipped after an error: it could wait for a dead worker, and the process is ending anyway.
    dist.destroy_process_group()


@contextmanager
def _communicating() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RunFailed(
            f"Lost contact with another worker ({first_line(error)}). The run can be resumed."
        ) from None


def device_of(module: nn.Module) -> torch.device:
    """The device of the first parameter or buffer, or the CPU if the module has neither."""
    first = next(chain(module.parameters(), module.buffers()), None)
    return torch.device("cpu") if first is None else first.device


@contextmanager
def restoring_devices(*models: object) -> Iterator[None]:
    """On exit, put each of ``models`` that is a module back on the device that it is on now."""
    devices = [(model, device_of(model)) for model in models if isinstance(model, nn.Module)]
    try:
        yield
    finally:
        for module, device in devices:
            if device_of(module) != device:
                module.to(device)


@contextmanager
def temporarily_on(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Keep ``module`` on ``device`` until exit. Threads take turns."""
    with _moving, restoring_devices(module):
        module.to(device)
        yield


@contextmanager
def fast_cuda_kernels(tf32: bool) -> Iterator[None]:
    """Let cuDNN time its algorithms, unless the program wants repeatability, and allow ``tf32``.

    torch has two switches for TF32, and refuses a mix, so this uses the one that the program does.
    A switch that is on already is left alone, as another thread may be about to restore it.
    """
    with ExitStack() as restore:
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        repeatable = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
        if not (repeatable or cudnn.benchmark):
            restore.callback(setattr, cudnn, "benchmark", False)
            cudnn.benchmark = True
        if tf32 and matmul.fp32_precision != "tf32":
            try:
                earlier = torch.get_float32_matmul_precision()
            except RuntimeError:  # the program has used the newer switch
                restore.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
                matmul.fp32_precision = "tf32"
            else:
                restore.callback(torch.set_float32_matmul_precision, earlier)
                torch.set_float32_matmul_precision("high")
        yield
