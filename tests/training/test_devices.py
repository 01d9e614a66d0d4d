"""Choosing a device, and leaving torch's switches as they were."""

import numpy as np
import pytest
import torch

import riskrun
from riskrun.options import Hardware
from riskrun.training.devices import fast_cuda_kernels


def test_the_new_switch_for_tf32_is_no_obstacle():
    matmul = torch.backends.cuda.matmul
    earlier = matmul.fp32_precision
    try:
        for setting in ("tf32", "ieee"):
            matmul.fp32_precision = setting
            riskrun.train("linear", (np.eye(3), np.ones(3)), epochs=1, risks=[])
            with fast_cuda_kernels(tf32=True):
                assert matmul.fp32_precision == "tf32"
            assert matmul.fp32_precision == setting
    finally:
        torch.set_float32_matmul_precision("highest")
        matmul.fp32_precision = earlier


def test_workers_count_their_gpus_from_the_named_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [Hardware(device="cuda:2").torch_device(rank).index for rank in (0, 1)] == [2, 3]
    with pytest.raises(ValueError, match="needs GPU 4"):
        Hardware(device="cuda:2").torch_device(2)


@pytest.mark.parametrize(
    ("variable", "visible", "indices"),
    [
        ("SLURM_GPUS_PER_TASK=1", 1, [0, 0, 0, 0]),
        ("SLURM_GPUS_PER_TASK=2", 2, [0, 1, 0, 1]),
        ("SLURM_GPUS_PER_TASK=1", 4, [0, 1, 2, 3]),  # with --gpu-bind=none
        ("SLURM_GPU_BIND=single:1", 1, [0, 0, 0, 0]),
    ],
)
def test_a_slurm_task_takes_a_gpu_of_its_own(monkeypatch, variable, visible, indices):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv(*variable.split("="))
    assert [Hardware().torch_device(rank).index for rank in range(4)] == indices
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "1")  # these workers would share one GPU
    with pytest.raises(ValueError, match=f"needs GPU {visible}"):
        Hardware().torch_device(visible)
