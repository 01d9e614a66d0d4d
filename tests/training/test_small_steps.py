"""The short cuts of small runs on the CPU, against autograd and the risks' own definitions."""

import numpy as np
import pytest
import torch
from risk_cases import ALL, DISTORTIONS, REFERENCE, close, draw, over
from torch import nn
from torch.nn import functional

import riskrun
from riskrun import risks
from riskrun.data.arrays import as_data
from riskrun.data.examples import Examples
from riskrun.data.inputs import TensorInputs
from riskrun.jobs.run import Job
from riskrun.models.networks import Affine
from riskrun.risks.repeated import Repeated
from riskrun.training.estimators import Memory, TabulatedMemory, choose_estimator
from riskrun.training.gradient import LinearGradient
from riskrun.training.settings import Settings

GENERATOR = torch.Generator().manual_seed(0)
X, NOISE = torch.randn(90, 2, 3, generator=GENERATOR), torch.randn(90, generator=GENERATOR)
VALUES = 40 + 7 * (X[:, 0, 0] + NOISE).double()
#: The targets, and the model's outputs.
TASKS = {
    "values": (VALUES, 1),
    "one logit": ((VALUES > 42).long(), 1),
    "two logits": ((VALUES > 42).long(), 2),
    "three classes": (torch.bucketize(VALUES, torch.tensor([35.0, 45.0])), 3),
}


class ByAutograd(Affine):
    """A subclass may compute anything, so it gets no closed form."""


def trainer(kind, task, objective, **keys):
    torch.manual_seed(0)
    targets, outputs = TASKS[task]
    model = kind(6, outputs)
    data = as_data((X[:70], targets[:70]), model, test=(X[70:], targets[70:]))
    if task == "values":
        data.task.shift, data.task.scale = 40.0, 10.0
    return Job(model, data, objective, "auto", None, Settings(device="cpu", **keys)).prepare()


@pytest.mark.parametrize("task", TASKS)
def test_a_linear_models_gradient_is_that_of_a_plain_graph(task):
    stepper = trainer(Affine, task, "cvar_0.25", batch_size=40, estimator="batch").solver
    assert isinstance(stepper.gradient, LinearGradient)
    model, rows = stepper.runner.model, torch.arange(40).flip(0) + 11
    outputs, targets = model(X[rows]), TASKS[task][0][rows]
    if task == "values":
        losses, unit = (40 + 10 * outputs[:, 0].double() - targets).square(), 100
    elif task == "one logit":
        losses, unit = functional.softplus((1 - 2 * targets) * outputs[:, 0]), 1
    else:
        losses, unit = functional.cross_entropy(outputs, targets, reduction="none"), 1
    expected = torch.autograd.grad(losses.topk(10).values.mean() / unit, model.parameters())
    torch.testing.assert_close(stepper.gradient(rows, 0), losses.detach())
    torch.testing.assert_close([p.grad for p in model.parameters()], expected)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("objective", "keys"),
    [
        ("cvar_0.1", {"batch_size": 16, "estimator": "memory", "max_step": 0.1, "noise": 0}),
        ("entropic_0.1", {"batch_size": "full", "optimizer": "adamw", "weight_decay": 0.1}),
    ],
)
def test_a_linear_run_is_the_one_that_autograd_gives_to_the_last_bit(task, objective, keys):
    runs = [trainer(kind, task, objective, epochs=8, **keys) for kind in (Affine, ByAutograd)]
    assert [isinstance(run.solver.gradient, LinearGradient) for run in runs] == [True, False]
    for run in runs:
        run.run()
    ours, theirs = ([run.runner.model.state_dict(), run.latest] for run in runs)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert runs[0].history.text("metrics") == runs[1].history.text("metrics")


def test_a_linear_models_hooks_are_called():
    masked, without_bias = Affine(6, 1), Affine(6, 1, bias=False)
    masked.weight.register_hook(lambda gradient: gradient * torch.arange(6).lt(2))
    for model, moved in ((masked, [True] * 2 + [False] * 4), (without_bias, [True] * 6)):
        before = model.weight.detach().clone()
        riskrun.train(model, (X, NOISE), epochs=2, noise=0, device="cpu")
        assert (model.weight != before)[0].tolist() == moved


@over([risk for risk in DISTORTIONS if risk.has_gradient])
@pytest.mark.parametrize("tied", [False, True])
def test_memory_gives_the_slope_in_a_table_that_holds_the_current_loss(risk, tied):
    stored, current, rows = draw(0, 24, tied), draw(1, 6, tied), torch.arange(6) * 4
    current[0] = stored[0]
    split = Examples(np.arange(24), TensorInputs(X[:24]), stored)
    expected = []
    for row, loss in zip(rows, current, strict=True):
        expected.append(4 * risk.gradient(stored.index_put((row,), loss))[row])
    estimators = choose_estimator(risk, split, "memory", 4), Memory(risk, split, 4)
    assert isinstance(estimators[0], TabulatedMemory)
    for estimator in estimators:
        estimator.prepare(0, stored.clone)
        close(estimator.shares(current, rows), torch.stack(expected))


def test_every_risk_of_an_epoch_has_its_reference_value():
    repeated = Repeated(ALL, 10)
    for case, losses in enumerate([np.arange(1.0, 11), np.eye(10)[-1]]):
        expected = {risk.name: REFERENCE[risk.name][case] for risk in ALL}
        assert repeated(losses) == pytest.approx(expected, abs=1e-6)


def test_the_metrics_are_the_risks_of_the_saved_losses():
    evaluated = [*ALL, risks.CVaR(0.2) - 3 * risks.Variance()]
    data = (X, TASKS["three classes"][0])
    result = riskrun.train(nn.Sequential(Affine(6, 3)), data, risks=evaluated, epochs=1)
    last, losses = result.metrics.iloc[-1], result.losses["train"]
    for risk in evaluated:
        assert last[risk.name] == pytest.approx(float(risk(losses)), rel=1e-9)
    assert last["accuracy"] == pytest.approx((result.model(X).argmax(1) == data[1]).sum() / 90)
