"""Where a tensor counts as being. The mark is on its storage, so its views share it."""

from enum import Enum

import torch
from torch import Tensor

DEVICE = torch.device("cuda", 0)


class Place(Enum):
    HOST = "cpu"
    GPU = "cuda:0"
    #: Made inside torch, which asks for "the inputs' device" and there is told the CPU.
    EITHER = "either"


def place_of_storage(storage):
    return getattr(storage, "simulated_place", Place.HOST)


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
        storage.simulated_place = place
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
