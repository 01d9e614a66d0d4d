"""The operators of one call that involves the device: each is checked, and its results placed."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from simulated_gpu.arithmetic import compute, drawing_from
from simulated_gpu.places import Place, place_of, put, storage_of, tensors_in
from simulated_gpu.rules import RULES, Operation


class Operators(TorchDispatchMode):
    """A backward pass may have operators of the CPU among the device's. Those run as ever."""

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name, _, overload = kernel.__name__.partition(".")
        inputs = tensors_in(args, kwargs)
        places = set(map(place_of, inputs))
        if Place.GPU not in places and Place.HOST in places:
            return kernel(*args, **kwargs)
        with _random_stream(kernel, kwargs):
            if Place.GPU in places:
                operation = Operation(name, overload, args, kwargs)
                for rule in RULES:
                    rule(operation)
                result = compute(kernel, operation)
            else:
                result = kernel(*args, **kwargs)
        _place(result, inputs, Place.GPU if Place.GPU in places else Place.EITHER)
        return result


def _random_stream(kernel, kwargs):
    if torch.Tag.nondeterministic_seeded in kernel.tags and kwargs.get("generator") is None:
        return drawing_from(torch.cuda.default_generators[0])
    return nullcontext()


def _place(result, inputs, place):
    """An input that was written to, or viewed, stays where it is."""
    settled = [storage_of(tensor) for tensor in inputs if place_of(tensor) is not Place.EITHER]
    for tensor in tensors_in(result):
        if not any(storage_of(tensor) is storage for storage in settled):
            put(tensor, place)
