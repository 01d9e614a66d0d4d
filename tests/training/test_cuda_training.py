"""Gradient steps on CUDA, against the CPU."""

import copy

import pandas as pd
import pytest
import torch
from cuda_support import deterministic_algorithms, no_synchronisation
from risk_cases import draw
from support import image_data
from torch import nn

import riskrun
from riskrun.jobs.run import Job
from riskrun.models.architectures import MLP, VGG16
from riskrun.training.loss_history import LossHistory
from riskrun.training.settings import Modifiers, Settings
from riskrun.training.update import Noise

pytestmark = pytest.mark.cuda
QUICK = {"epochs": 1, "noise": 0, "risks": ["mean"]}


class Watched(nn.Linear):
    """Records what ``look`` sees during each forward pass."""

    def __init__(self, inputs, outputs, look):
        super().__init__(inputs, outputs)
        self.look, self.seen = look, set()

    def forward(self, inputs):
        self.seen.add(self.look())
        return super().forward(inputs)


@pytest.mark.parametrize(
    ("optimizer", "estimator"), [("sgd", "batch"), ("momentum", "memory"), ("adamw", "memory")]
)
def test_training_matches_the_cpu(optimizer, estimator):
    data = image_data()
    model = MLP(hidden=[8], dropout=0.2).create(data.task)
    keys = {"objective": "hrm", "epochs": 2, "batch_size": 8, "chunk_size": 5, "lr": 1e-3}
    keys |= {"noise": 0, "optimizer": optimizer, "estimator": estimator}
    cpu, gpu = (
        riskrun.train(copy.deepcopy(model), data, device=device, **keys).metrics
        for device in ("cpu", "cuda")
    )
    pd.testing.assert_frame_equal(cpu, gpu, rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"precision": "bf16", "estimator": "memory"},
        {"precision": "tf32", "optimizer": "adamw", "max_step": 1},
        pytest.param({"compile": True}, marks=pytest.mark.real_cuda),
    ],
    ids=str,
)
@pytest.mark.parametrize("objective", ["cvar_0.5", "kl+group_max"])
def test_an_epoch_does_not_synchronise(keys, objective):
    data, settings = image_data(16), Settings(device="cuda", batch_size=8, **keys)
    data.splits["train"].groups = data.splits["train"].targets.numpy()
    model = VGG16(width=1 / 32).create(data.task)
    stepper = Job(model, data, objective, "auto", None, settings).prepare().solver
    with stepper.runner.session():
        list(stepper.advance(1))
        with no_synchronisation():
            list(stepper.advance(2))
    assert stepper.step == 4 and stepper.is_finite()


@pytest.mark.parametrize("objective", ["cvar_0.5", "max"])
def test_a_ramp_a_modified_loss_and_the_history_do_not_synchronise(objective):
    data, keys = image_data(16), {"ramp": 1, "epochs": 2, "batch_size": 8, "estimator": "memory"}
    loss = Modifiers(label_smoothing=0.1, logit_adjustment=1, focal=1)
    model, settings = MLP(hidden=[4]).create(data.task), Settings(device="cuda", **keys)
    stepper = Job(model, data, objective, loss, None, settings).prepare().solver
    row = torch.full((16,), torch.nan, device="cuda")
    stepper.after_step.append(LossHistory(row, None, 0).note_step)
    with stepper.runner.session():
        list(stepper.advance(1))
        with no_synchronisation():
            list(stepper.advance(2))
    assert row.isfinite().all()


def test_tf32_rounds_the_products_of_its_own_run_only():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this device has no TF32")
    data = torch.randn(256, 256), torch.arange(256) % 64
    start = nn.Linear(256, 64)

    def trained(precision):
        keys = QUICK | {"precision": precision, "batch_size": "full", "device": "cuda"}
        return riskrun.train(copy.deepcopy(start), data, **keys).model.weight - start.weight

    before, rounded, after = map(trained, ("fp32", "tf32", "fp32"))
    assert torch.equal(before, after)
    assert 1e-5 < (rounded - before).norm() / before.norm() < 1e-2


def test_cudnn_picks_by_timing_unless_the_program_wants_repeatability(monkeypatch):
    cudnn = torch.backends.cudnn

    def benchmarked():
        model = Watched(3, 1, lambda: cudnn.benchmark)
        riskrun.train(model, (torch.eye(3), torch.ones(3)), device="cuda", **QUICK)
        return model.seen

    assert True in benchmarked() and not cudnn.benchmark
    with deterministic_algorithms():
        assert benchmarked() == {False}
    monkeypatch.setattr(cudnn, "deterministic", True)
    assert benchmarked() == {False}


@pytest.mark.parametrize("objective", ["cvar_0.5", "group_max", "chi_square+group_cvar_0.5"])
@pytest.mark.parametrize("classes", [False, True])
def test_deterministic_algorithms_give_one_result(objective, classes):
    x, rows = torch.randn(24, 3), torch.arange(24)
    data = x, rows % 2 if classes else x.sum(1), 1.0 + rows % 2, rows % 3
    start = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.3), nn.Linear(4, 1))
    keys = QUICK | {"objective": objective, "noise": 1, "batch_size": 12, "device": "cuda"}
    state = torch.cuda.get_rng_state()
    with deterministic_algorithms():
        first = riskrun.train(copy.deepcopy(start), data, **keys)
        assert torch.equal(torch.cuda.get_rng_state(), state)
        torch.manual_seed(1)
        second = riskrun.train(copy.deepcopy(start), data, **keys)
    pd.testing.assert_frame_equal(first.metrics, second.metrics, check_exact=True)
    assert first.baseline is not None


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
