"""Which device each test gets: pytest's option and marks."""

import os
from contextlib import contextmanager, nullcontext

import pytest
import torch

from simulated_gpu.runtime import simulated_gpu

HAS_REAL_GPU = torch.cuda.is_available()
MARKS = {
    "cuda": "runs on a CUDA device, which is simulated if there is none",
    "real_cuda": "needs CUDA's own kernels, and skips without a device",
    "on_cpu": "sees no CUDA device, and nor do the processes that it starts",
}


def pytest_addoption(parser):
    parser.addoption(
        "--simulated-gpu",
        action="store_true",
        help="give every test a simulated CUDA device, which device=auto then takes",
    )


def pytest_configure(config):
    # cuBLAS reads this when it starts, and with torch 2.9 is deterministic only if it is set.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    for name, meaning in MARKS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_cuda") and not HAS_REAL_GPU:
        pytest.skip("needs a real CUDA device")


@contextmanager
def _hidden_gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


def _device_for(item):
    if item.get_closest_marker("on_cpu"):
        return _hidden_gpu() if HAS_REAL_GPU else nullcontext()
    wanted = item.get_closest_marker("cuda") or item.config.getoption("--simulated-gpu")
    return simulated_gpu() if wanted and not HAS_REAL_GPU else nullcontext()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """The test's fixtures see the device that it does."""
    with _device_for(item):
        return (yield)
