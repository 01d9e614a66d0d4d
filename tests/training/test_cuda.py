"""CUDA against the CPU. These skip without a device."""

import copy
from contextlib import contextmanager

import pandas as pd
import pytest
import torch
from risk_cases import ALL, GROUPED, draw
from support import image_data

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


@pytest.mark.parametrize("risk", ALL + GROUPED, ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_risks_match_the_cpu_without_synchronising(risk, weighted):
    x, weights = draw(0, 500, tied=True), draw(1, 500).abs() if weighted else None
    on_gpu, gpu_weights = x.cuda().requires_grad_(), weights.cuda() if weighted else None
    groups = torch.arange(500) % 7 * 3
    gpu_groups = groups.cuda()
    with no_synchronisation():
        value = risk(on_gpu, gpu_weights, gpu_groups)
        value.backward()
        evaluated = risks.evaluate([risk], on_gpu.detach(), gpu_weights, gpu_groups)[risk.name]
    torch.testing.assert_close([value.cpu(), evaluated.cpu()], [risk(x, weights, groups)] * 2)
    torch.testing.assert_close(on_gpu.grad.cpu(), risk.gradient(x, weights, groups))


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
@pytest.mark.parametrize("objective", ["cvar_0.5", "kl+group_max"])
def test_an_epoch_does_not_synchronise(keys, objective):
    data, settings = image_data(), Settings(device="cuda", batch_size=8, **keys)
    data.splits["train"].groups = data.splits["train"].targets.numpy()
    stepper = (
        Job(VGG16(width=0.125).create(data.task), data, objective, "auto", None, settings)
        .prepare()
        .solver
    )
    list(stepper.finish_epoch())
    with no_synchronisation():
        list(stepper.finish_epoch())
    assert stepper.step == 6 and stepper.is_finite()


def test_smoothing_many_losses_matches_the_cpu():
    risk, x = risks.parse("cvar_0.2_smoothed_0.1"), draw(0, 5000)
    torch.testing.assert_close(risk.gradient(x.cuda()).cpu(), risk.gradient(x))


def test_the_exact_solver_takes_a_model_on_the_device():
    x, y = draw(0, 90).reshape(30, 3).float(), draw(1, 30)
    cpu, gpu = (
        riskrun.train("linear", (x, y), objective="cvar_0.2", optimizer="exact", device=device)
        for device in ("cpu", "cuda")
    )
    pd.testing.assert_frame_equal(cpu.metrics, gpu.metrics, rtol=1e-4)


def test_the_noise_has_unit_norm():
    gradient = torch.zeros(1_000_000, device="cuda")
    Noise([gradient], 1.0, seed=0).add_to([gradient], 0)
    assert gradient.norm().item() == pytest.approx(1, abs=0.01)
