"""A caller's modules, losses and tensors may be on either device, and stay there."""

from functools import partial

import pandas as pd
import pytest
import torch
from cuda_support import deterministic_algorithms, no_synchronisation
from torch import nn
from torch.nn import functional

import riskrun
from riskrun.data import Task
from riskrun.training.losses import resolve_loss

pytestmark = pytest.mark.cuda
QUICK = {"epochs": 1, "noise": 0, "risks": ["mean"], "plots": False}
ASSESSED = {"risks": ["mean", "group_max"], "loss_bound": 10, "method": "band"}
either_way = pytest.mark.parametrize(("home", "device"), [("cpu", "cuda"), ("cuda", "cpu")])


def examples(device="cpu", classes=True):
    x = torch.randn(60, 3, generator=torch.Generator().manual_seed(0))
    return x.to(device), (x.argmax(1) if classes else x.sum(1) ** 3).to(device)


def is_on(module, device):
    return {tensor.device.type for tensor in module.state_dict().values()} == {device}


@either_way
def test_a_trained_module_comes_home_and_predicts(home, device):
    model, (x, y) = nn.Linear(3, 3).to(home), examples(home)
    result = riskrun.train(model, (x, y), device=device, output_dir="run", **QUICK)
    expected = model(x).softmax(1).amax(1).tolist()
    loaded = nn.Linear(3, 3).to(home)
    for predictor in (result, riskrun.load("run", model=loaded, device=device)):
        assert is_on(model, home) and is_on(loaded, home)
        assert list(predictor.predict(x)["probability"]) == pytest.approx(expected, abs=1e-5)
    assert is_on(model, home) and is_on(loaded, home)


@either_way
def test_an_assessed_module_comes_home_even_after_an_error(home, device):
    model, (x, y) = nn.Linear(3, 3).to(home), examples(home)
    found = riskrun.assess({"own": model}, (x, y), device=device, risks=["mean"])
    expected = functional.cross_entropy(model(x), y).item()
    assert found.risks["value"].item() == pytest.approx(expected)
    with pytest.raises(ValueError, match="does not fit"):
        riskrun.assess(model, (x[:, :2], y), device=device)
    assert is_on(model, home)


@either_way
@pytest.mark.parametrize("classes", [False, True])
def test_a_calibrated_module_comes_home(home, device, classes):
    model, (x, y) = nn.Linear(3, 3 if classes else 1).to(home), examples(home, classes)
    with deterministic_algorithms():
        here, there = (riskrun.calibrate(model, (x, y), device=d) for d in (home, device))
    assert is_on(model, home) and is_on(there, home)
    torch.testing.assert_close(there(x), here(x), atol=1e-2, rtol=1e-2)
    assert not torch.allclose(there(x).float(), model(x))


@either_way
def test_a_controlled_module_comes_home(home, device):
    model, (x, y) = nn.Linear(3, 3).to(home), examples(home)
    keys = {"rule": "set", "limit": 0.5, "plots": False}
    here, there = (riskrun.control(model, (x, y), device=d, **keys) for d in (home, device))
    pd.testing.assert_frame_equal(here.predict(x), there.predict(x), rtol=1e-4)
    assert is_on(model, home)


def weighted_losses(weight):
    keys = {"weight": weight, "reduction": "none"}
    return {
        "module": nn.CrossEntropyLoss(**keys),
        "partial": partial(functional.cross_entropy, **keys),
        "closure": lambda logits, y: -weight[y] * logits.log_softmax(1).gather(1, y[:, None])[:, 0],
    }


@either_way
@pytest.mark.parametrize("form", ["module", "partial", "closure"])
def test_a_loss_may_hold_tensors(home, device, form):
    loss = weighted_losses(torch.tensor([1.0, 2.0, 5.0], device=home))[form]
    here, there = (
        riskrun.train("linear", examples(), loss=loss, device=d, **QUICK) for d in (home, device)
    )
    pd.testing.assert_frame_equal(here.metrics, there.metrics, rtol=1e-4)
    pd.testing.assert_frame_equal(here.baseline, there.baseline, rtol=1e-3)
    x, y = examples()
    expected = loss(there.model(x).to(home), y.to(home))
    assert there.losses["train"] == pytest.approx(expected.tolist(), rel=1e-4)


def test_a_module_as_the_loss_costs_no_wait():
    loss = resolve_loss(weighted_losses(torch.ones(3))["module"], Task([3], ["a", "b", "c"]))
    logits, targets = examples("cuda")
    first = loss(logits, targets)
    with no_synchronisation():
        again = loss(logits, targets)
    assert again.is_cuda and torch.equal(first, again)


def assessments(device):
    """Each way to hand tensors to an assessment."""
    x, y = examples(device)
    rows, losses = torch.arange(60, device=device), x[:, 0].abs()
    groups = {"groups": rows % 2}
    yield riskrun.assess({"a": losses}, weights=1 + rows % 3, **groups, **ASSESSED)
    yield riskrun.assess(list(losses), cluster=rows // 2, **groups, **ASSESSED)
    yield riskrun.assess(x.abs(), time=rows, groups=torch.stack([y, rows % 2], 1), **ASSESSED)
    yield riskrun.assess(scores={"a": losses.clamp(max=1)}, **groups, **ASSESSED)
    yield riskrun.assess(predictions={"a": x.softmax(1)}, truth=y, **groups, **ASSESSED)
    yield riskrun.assess(nn.Identity(), (x, y, None, rows % 2), cluster=rows // 2, **ASSESSED)


def test_an_assessment_takes_tensors_from_the_device():
    for cpu, gpu in zip(assessments("cpu"), assessments("cuda"), strict=True):
        pd.testing.assert_frame_equal(cpu.risks, gpu.risks, rtol=1e-5)
