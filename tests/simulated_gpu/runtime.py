"""Switching the device on: what ``torch.cuda`` answers, saved files, threads and forks."""

import os
import threading
from contextlib import contextmanager

import pytest
import torch

from simulated_gpu.arithmetic import AnyGenerator, GpuGenerator
from simulated_gpu.calls import Calls
from simulated_gpu.places import Place, place_named, place_of_storage, put_storage
from simulated_gpu.rules import SyncDebug

NAME = "Simulated GPU"
#: How to end each simulation that is running.
_endings = []


def _answer_for_cuda(patch):
    generator = GpuGenerator().manual_seed(0)
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_name": lambda device=None: NAME,
        "get_device_capability": lambda device=None: (8, 0),
        "is_current_stream_capturing": lambda: False,
        "set_sync_debug_mode": lambda mode: setattr(SyncDebug, "forbids_waiting", mode == "error"),
        "default_generators": (generator,),
        "manual_seed_all": generator.manual_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "set_rng_state": lambda state, device=None: generator.set_state(state),
    }
    for name, answer in answers.items():
        patch.setattr(torch.cuda, name, answer)
    patch.setattr(SyncDebug, "forbids_waiting", False)
    patch.setattr(torch, "Generator", AnyGenerator)
    # The optimisers would ask it for a stream, which takes a driver.
    patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)


def _autocast_on_the_cpu(patch):
    class Autocast(torch.autocast):
        def __init__(self, device_type, *args, **kwargs):
            super().__init__("cpu" if device_type == "cuda" else device_type, *args, **kwargs)

    patch.setattr(torch, "autocast", Autocast)


def _save_places(patch):
    """A file records a tensor's device, and loading puts it there, unless it is mapped."""
    files = torch.serialization
    location_tag, restore_location = files.location_tag, files.default_restore_location

    def tag(storage):
        return Place.GPU.value if place_of_storage(storage) is Place.GPU else location_tag(storage)

    def restore(storage, location):
        if place_named(location) is not Place.GPU:
            return restore_location(storage, location)
        put_storage(storage, Place.GPU)
        return storage

    patch.setattr(files, "location_tag", tag)
    patch.setattr(files, "default_restore_location", restore)


def _follow_threads(patch, calls):
    """A mode of torch holds for one thread only."""
    start = threading.Thread.start

    def start_with_the_device(thread):
        run = thread.run

        def run_with_the_device():
            with calls:
                run()

        thread.run = run_with_the_device
        start(thread)

    patch.setattr(threading.Thread, "start", start_with_the_device)


@contextmanager
def simulated_gpu():
    """Within this, the process has the one device ``cuda:0``. No child process does."""
    # An optimiser's first step imports torch's compiler, which remembers what it finds.
    torch.optim.SGD([torch.zeros(1)]).step()
    patch, calls = pytest.MonkeyPatch(), Calls()

    def end():
        calls.active = False  # for threads that live on, and in a fork
        patch.undo()

    _endings.append(end)
    try:
        _answer_for_cuda(patch)
        _autocast_on_the_cpu(patch)
        _save_places(patch)
        _follow_threads(patch, calls)
        with calls:
            yield
    finally:
        _endings.pop()()


def _end_all():
    for end in reversed(_endings):
        end()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_end_all)
