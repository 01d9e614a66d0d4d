"""CUDA against the CPU. These skip without a device."""

import copy
from contextlib import contextmanager

import pandas as pd
import pytest
import torch
from support import image_data
from test_risks import ALL, draw

import riskrun
from riskrun import risks
from riskrun.jobs.run import Job
from riskrun.keys.training import Settings
from riskrun.models import MLP, VGG16
from riskrun.solvers.noise import Noise

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@contextmanager
def no_synchronisation():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("risk", ALL, ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_risks_match_the_cpu_without_synchronising(risk, weighted):
    x, weights = draw(0, 500, tied=True), draw(1, 500).abs() if weighted else None
    on_gpu, gpu_weights = x.cuda().requires_grad_(), weights.cuda() if weighted else None
    with no_synchronisation():
        value = risk(on_gpu, gpu_weights)
        value.backward()
        evaluated = risks.evaluate([risk], on_gpu.detach(), gpu_weights)[risk.name]
    torch.testing.assert_close([value.cpu(), evaluated.cpu()], [risk(x, weights)] * 2)
    torch.testing.assert_close(on_gpu.grad.cpu(), risk.gradient(x, weights))


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adamw"])
@pytest.mark.parametrize("estimator", ["batch", "memory"])
def test_training_matches_the_cpu(optimizer, estimator):
    data = image_data()
    model = MLP(hidden=[8], dropout=0.2).create(data.task)
    keys = {
        "objective": "hrm",
        "epochs": 2,
        "batch_size": 8,
        "chunk_size": 5,
        "noise": 0,
        "lr": 1e-3,
    }
    cpu, gpu = (
        riskrun.train(
            copy.deepcopy(model),
            data,
            device=device,
            optimizer=optimizer,
            estimator=estimator,
            **keys,
        ).metrics
        for device in ("cpu", "cuda")
    )
    pd.testing.assert_frame_equal(cpu, gpu, rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"precision": "bf16", "estimator": "memory"},
        {"precision": "tf32", "optimizer": "adamw", "max_step": 1},
        {"compile": True},
    ],
    ids=str,
)
def test_an_epoch_does_not_synchronise(keys):
    data, settings = image_data(), Settings(device="cuda", batch_size=8, **keys)
    stepper = (
        Job(VGG16(width=0.125).create(data.task), data, "cvar_0.5", "auto", None, settings)
        .prepare()
        .solver
    )
    list(stepper.finish_epoch())
    with no_synchronisation():
        list(stepper.finish_epoch())
    assert stepper.step == 6 and stepper.is_finite()


def test_the_noise_has_unit_norm():
    gradient = torch.zeros(1_000_000, device="cuda")
    Noise([gradient], 1.0, seed=0).add_to([gradient], 0)
    assert gradient.norm().item() == pytest.approx(1, abs=0.01)
