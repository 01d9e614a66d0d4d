"""torch's switches for CUDA, as the tests set them."""

from contextlib import contextmanager

import torch


@contextmanager
def no_synchronisation():
    """Waiting for the device is an error."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@contextmanager
def deterministic_algorithms():
    """A kernel whose result depends on its threads' timing is an error."""
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
