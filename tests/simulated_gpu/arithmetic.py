"""Where the device's numbers differ from the CPU's by design: division, TF32 and random draws."""

from contextlib import contextmanager

import torch
from torch import Tensor

from simulated_gpu.places import DEVICE, Place, on_host, place_named

HostGenerator = torch.Generator
#: Matrix products, with the position of the first factor.
PRODUCTS = {"mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1}


class GpuGenerator(HostGenerator):
    """One seed gives other numbers than on the CPU."""

    device = DEVICE

    def manual_seed(self, seed):
        return super().manual_seed(seed ^ 0x5EED)


class _LikeGenerator(type):
    def __call__(cls, device="cpu"):
        return GpuGenerator() if place_named(device) is Place.GPU else HostGenerator(device)

    def __instancecheck__(cls, instance):
        return isinstance(instance, HostGenerator)


class AnyGenerator(metaclass=_LikeGenerator):
    """Stands in for ``torch.Generator``."""


@contextmanager
def drawing_from(generator):
    """Let the CPU's kernels draw from ``generator``, and leave the CPU's own stream alone."""
    host = torch.default_generator
    earlier = host.get_state()
    host.set_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(host.get_state())
        host.set_state(earlier)


def _divides_by_host_scalar(operation):
    if operation.name not in ("div", "div_") or operation.kwargs:
        return False
    dividend, divisor = operation.args
    if not isinstance(dividend, Tensor) or dividend.dtype not in (torch.float32, torch.float64):
        return False
    return not isinstance(divisor, Tensor) or on_host(divisor)


def _times_reciprocal(operation):
    dividend, divisor = operation.args
    reciprocal = torch.tensor(float(divisor), dtype=dividend.dtype).reciprocal()
    return dividend.mul_(reciprocal) if operation.name == "div_" else dividend * reciprocal


def allows_tf32():
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


def _as_tf32(factor):
    """Rounded to 10 of float32's 23 bits of mantissa."""
    if factor.dtype != torch.float32:
        return factor
    return ((factor.view(torch.int32) + (1 << 12)) & -(1 << 13)).view(torch.float32)


def compute(kernel, operation):
    """The result of the CPU's ``kernel``, as the device would round it."""
    name, _, args, kwargs = operation
    if _divides_by_host_scalar(operation):
        return _times_reciprocal(operation)
    if name in PRODUCTS and allows_tf32():
        first = PRODUCTS[name]
        args = (*args[:first], *map(_as_tf32, args[first:]))
    return kernel(*args, **kwargs)
