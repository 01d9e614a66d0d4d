"""Where a tensor counts as being. The mark belongs to its storage, so its views share it."""

from enum import Enum

import torch
from torch import Tensor
from torch.multiprocessing.reductions import SharedCache, StorageWeakRef

DEVICE = torch.device("cuda", 0)


class Place(Enum):
    HOST = "cpu"
    GPU = "cuda:0"
    #: Made inside torch, which asks for "the inputs' device" and there is told the CPU.
    EITHER = "either"


class _Mark(StorageWeakRef):
    """A storage's place. While the mark lasts, no other storage gets the same address."""

    def __init__(self, storage, place):
        super().__init__(storage)
        self.place = place


#: By address, as torch 2.9 clears a live storage's attributes when garbage is collected.
_marks = SharedCache()


def place_of_storage(storage):
    mark = _marks.get(storage._cdata)
    return Place.HOST if mark is None else mark.place


def put_storage(storage, place):
    _marks[storage._cdata] = _Mark(storage, place)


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
