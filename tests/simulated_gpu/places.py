"""Where a tensor counts as being. The mark belongs to its storage, so its views share it."""

from enum import Enum

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

DEVICE = torch.device("cuda", 0)


class Place(Enum):
    HOST = "cpu"
    GPU = "cuda:0"
    #: Made inside torch, which asks for "the inputs' device" and there is told the CPU.
    EITHER = "either"


class _Marks:
    """Each storage's place, by its address. A weak reference keeps that from being used again.

    An attribute would not last: with torch 2.9, collecting garbage clears those of a live storage.
    """

    def __init__(self):
        self._marks, self._room = {}, 1000

    def read(self, storage):
        mark = self._marks.get(storage._cdata)
        return Place.HOST if mark is None else mark[0]

    def write(self, storage, place):
        self._marks[storage._cdata] = place, StorageWeakRef(storage)
        if len(self._marks) > self._room:
            self._forget_the_freed()

    def _forget_the_freed(self):
        for address, (_, reference) in self._marks.copy().items():
            if reference.expired():
                self._marks.pop(address, None)
        self._room = 1000 + 2 * len(self._marks)


_marks = _Marks()
place_of_storage, put_storage = _marks.read, _marks.write


def storage_of(tensor):
    """None for a tensor without one, such as a sparse tensor."""
    try:
        return tensor.untyped_storage()
    except NotImplementedError:
        return None


def place_of(tensor):
    storage = storage_of(tensor)
    return Place.EITHER if storage is None else place_of_storage(storage)


def on_gpu(tensor):
    return place_of(tensor) is Place.GPU


def on_host(tensor):
    return place_of(tensor) is Place.HOST


def put(tensor, place):
    """Mark ``tensor``, and return it."""
    if not tensor.is_meta and (storage := storage_of(tensor)) is not None:
        put_storage(storage, place)
    return tensor


def place_named(device):
    """The place that a ``device`` argument stands for. None for a device of another kind."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return Place.HOST if device.type == "cpu" else None
    if device.index:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return Place.GPU


def tensors_in(*values):
    """The tensors among ``values``, and within their lists, tuples and dicts."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(*value)
        elif isinstance(value, dict) and value:
            found += tensors_in(*value.values())
    return found
