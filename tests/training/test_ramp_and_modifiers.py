"""``ramp`` and the loss modifiers, against plain loops in float64."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from risk_cases import ALL, close
from support import QUICK, assert_same_run, interrupting_loss
from torch import nn
from torch.nn import functional

import riskrun
from riskrun import risks
from riskrun.data import TableSource
from riskrun.training.ramp import milder

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(60, 4, dtype=torch.float64, generator=GENERATOR)
Y = torch.tensor([0] * 40 + [1] * 15 + [2] * 5)
WEIGHTS = torch.rand(60, dtype=torch.float64, generator=GENERATOR)
PLAIN_STEPS = {"noise": 0, "lr": 0.3, "schedule": "constant", "batch_size": "full", "plots": False}


def cross_entropy(logits, **options):
    return functional.cross_entropy(logits, Y, reduction="none", **options)


def descend(model, objectives):
    """A copy of the model after a step on each function of its logits."""
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for objective in objectives:
        optimizer.zero_grad()
        objective(model(X)).backward()
        optimizer.step()
    return model


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("cvar_0.1", lambda s: risks.CVaR(0.1**s)),
        ("doro_0.5_0.2", lambda s: risks.DORO(0.5**s, 0.2 * s)),
        ("0.5*mean+0.5*cvar_0.1", lambda s: 0.5 * risks.Mean() + 0.5 * risks.CVaR(0.1**s)),
        ("max", lambda s: risks.Combination([(1 - s, risks.Mean()), (s, risks.Max())])),
        ("mean_variance_0.5", lambda s: risks.MeanVariance(0.5 * s)),
    ],
)
def test_a_ramp_follows_its_path_and_reports_the_risk_itself(name, path):
    model, progress = nn.Linear(4, 3).double(), [0, 0, 0, 0, 0.25, 0.5, 0.75, 1]
    steps = [lambda logits, s=s: path(s)(cross_entropy(logits), WEIGHTS) for s in progress]
    expected, after_two = descend(model, steps), descend(model, steps[:2])
    data = (X, Y, WEIGHTS)
    result = riskrun.train(model, data, objective=name, ramp=0.5, epochs=8, **PLAIN_STEPS)
    torch.testing.assert_close(model.weight, expected.weight)
    risk = risks.parse(name)(cross_entropy(after_two(X)), WEIGHTS)
    assert result.metrics["objective"][2] == pytest.approx(risk.item())


def test_a_ramp_to_the_variance_starts_with_the_means_steps_on_a_tiny_target():
    frame = pd.DataFrame({"x": X[:, 0], "y": 1e-3 * (X[:, 0] + X[:, 1])})
    frame.to_csv("tiny.csv", index=False)
    table, keys = TableSource(path="tiny.csv", target="y"), PLAIN_STEPS | {"max_step": None}
    plain = riskrun.train("linear", table, epochs=4, **keys)
    ramped = riskrun.train("linear", table, objective="variance", ramp=0.5, epochs=8, **keys)
    np.testing.assert_allclose(ramped.metrics["mean"][:10], plain.metrics["mean"], rtol=1e-4)


def test_every_path_joins_the_mean_to_its_risk():
    losses = X[:, 0].square()
    with_paths = [risk for risk in ALL if milder(risk, 0.5)]
    assert len(with_paths) > 20
    for risk in with_paths:
        close(milder(risk, 1e-12)(losses), losses.mean(), 1e-4)
        close(milder(risk, 1)(losses), risk(losses))


@pytest.mark.on_cpu
@pytest.mark.parametrize("objective", ["cvar_0.1", "kl_1", "0.5*cvar_0.2+0.5*group_max"])
def test_a_ramp_in_batches_starts_as_the_mean_and_resumes_exactly(objective):
    def run(name, objective, interrupt_at=None):
        loss = interrupting_loss(interrupt_at)
        torch.manual_seed(0)
        data = riskrun.data.arrays.as_data((X, Y), model := nn.Linear(4, 3).double())
        data.splits["train"].groups = Y.numpy().astype(str)
        keys = {"estimator": "memory", "batch_size": 4, "epochs": 4, "ramp": 0.5, "plots": False}
        keys |= {"objective": objective, "loss": loss, "risks": ["mean"], "resume": True}
        return riskrun.train(model, data, output_dir=name, **keys).metrics["mean"]

    whole, under_mean = run("whole", objective), run("mean", "mean")
    np.testing.assert_allclose(whole[:3], under_mean[:3], rtol=1e-9)
    assert abs(whole[4] - under_mean[4]) > 1e-3
    with pytest.raises(KeyboardInterrupt):
        run("cut", objective, interrupt_at=42)  # between two snapshots of the memory
    run("cut", objective)
    assert_same_run("whole", "cut")


def test_a_ramp_is_harmless_under_the_mean(cli):
    cli(f"train {QUICK} output_dir=plain")
    cli(f"train -m {QUICK} objective=mean,cvar_0.5 ramp=0,1 output_dir=sweep")
    runs = sorted(path.parent.name for path in Path("sweep").glob("*/run.json"))
    assert runs == ["cvar_0.5,ramp=0", "cvar_0.5,ramp=1", "mean"]
    assert_same_run("plain", "sweep/mean")


def focal(logits, exponent):
    losses = cross_entropy(logits)
    return (1 - (-losses).exp()) ** exponent * losses


LOG_SHARES = (Y.bincount(WEIGHTS) / WEIGHTS.sum()).log()


@pytest.mark.parametrize("chunk_size", [7, 60])
@pytest.mark.parametrize(
    ("keys", "trained"),
    [
        ({"label_smoothing": 0.2}, lambda logits: cross_entropy(logits, label_smoothing=0.2)),
        ({"focal": 0.5}, lambda logits: focal(logits, 0.5)),
        ({"focal": 2, "logit_adjustment": 1.5}, lambda z: focal(z + 1.5 * LOG_SHARES, 2)),
    ],
)
def test_a_modifier_changes_the_steps_and_no_reported_loss(keys, trained, chunk_size):
    model, risk = nn.Linear(4, 3).double(), risks.CVaR(0.4)
    expected = descend(model, [lambda logits: risk(trained(logits), WEIGHTS)] * 3)
    settings = PLAIN_STEPS | {"epochs": 3, "chunk_size": chunk_size}
    result = riskrun.train(model, (X, Y, WEIGHTS), objective=risk, loss=keys, **settings)
    torch.testing.assert_close(model.weight, expected.weight)
    np.testing.assert_allclose(result.losses["train"], cross_entropy(expected(X)).detach())


def test_modified_runs_are_compared_and_calibrated_on_the_plain_loss(cli):
    keys = "epochs=20 plots=false noise=0 lr=0.5 dataset.val_fraction=0.2 select=null risks=[mean]"
    cli(f"train -m {keys} loss.logit_adjustment=0,1 output_dir=s")  # the linear fast path's case
    plain, adjusted = (f"s/mean,loss.logit_adjustment={tau}" for tau in (0, 1))
    biases = [torch.load(f"{run}/model.pt")["bias"] for run in (plain, adjusted)]
    assert (biases[0] - biases[1]).abs().max() > 1
    cli(f"assess {plain} {adjusted} risks=[mean] plots=false output_dir=a")
    assert len(pd.read_csv("a/comparisons.csv")) == 1
    cli(f"calibrate {adjusted} plots=false output_dir=c")
    before, after = (pd.read_csv(f"{run}/metrics.csv") for run in (adjusted, "c"))
    assert after["mean"].iloc[2] == pytest.approx(before["mean"].iloc[-1])
    assert "only for training" in cli(f"assess {plain} loss=auto loss.focal=1", code=2).err
    assert "loss.focal=0" in cli(f"calibrate {plain} loss.focal=1", code=2).err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("objective=cvar ramp=1 patience=2", "Leave out patience"),
        ("objective=cvar ramp=1 optimizer=exact", "Set ramp=0"),
        ("objective=cvar ramp=1 model=trees", "Set ramp=0"),
        ("loss.focal=1 model=auto", "Set loss.focal=0"),
        ("loss.focal=1 schedule=theory beta=1", "Set loss.focal=0"),
        ("loss.focal=1 loss=brier", "Unknown key loss.focal"),
        ("loss.focal=1 dataset=table dataset.path=t.csv dataset.target=y", "a classifier"),
    ],
)
def test_what_cannot_be_honoured_is_refused(refused, keys, message):
    pd.DataFrame(X.numpy(), columns=list("abcy")).to_csv("t.csv", index=False)
    assert message in refused(f"train {keys}")


def test_select_compares_the_risk_itself_and_says_if_it_chose_before_the_ramp():
    keys = PLAIN_STEPS | {"objective": "cvar_0.1", "ramp": 0.5, "epochs": 20}
    keys |= {"val": (X, Y), "infer": False}
    result = riskrun.train(nn.Linear(4, 3).double(), (X, Y), **keys)
    on_val = result.metrics.query("split == 'val'")["cvar_0.1"].to_numpy()
    assert result.best_epoch == on_val.argmin() > 10
    assert "before the ramp" not in "".join(result.warnings)
    result = riskrun.train(nn.Linear(4, 3).double(), (X, Y), select="mean", **keys | {"lr": 2})
    assert result.best_epoch <= 10 and "before the ramp began" in result.warnings[-1]


def test_a_ramp_cannot_be_extended(cli, refused):
    cli(f"train {QUICK} schedule=constant objective=cvar ramp=0.5 output_dir=r")
    assert "every step of a ramp depends on the total" in refused("resume r epochs=5")
