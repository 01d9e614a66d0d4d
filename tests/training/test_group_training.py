"""Minibatches under risks of groups and of shifted data, against the exact solver."""

import itertools
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import QUICK, assert_same_run, houses
from torch import nn

import riskrun
from riskrun import risks
from riskrun.data import TableSource
from riskrun.data.arrays import as_data
from riskrun.training.estimators import choose_estimator

RNG = np.random.default_rng(0)
GROUPS = np.repeat([0, 1, 2, 3], [150, 40, 6, 4])
X = torch.tensor(RNG.normal(size=(200, 2)))
Y = X[:, 0] * torch.tensor([1.0, -1.0, 0.0, 2.0])[GROUPS] + torch.tensor(RNG.normal(size=200)) / 2
WEIGHTS = torch.tensor(RNG.uniform(0.5, 1.5, 200) * (GROUPS != 2))
HOUSES = "train dataset=table dataset.path=h.csv dataset.target=price dataset.group=town"


@pytest.mark.parametrize(
    ("objective", "weights"),
    [
        ("group_max", None),
        ("group_cvar_0.6", WEIGHTS),
        ("group_chi_square_0.5", None),
        ("0.5*cvar_0.3+0.5*group_mean", None),
        ("chi_square_3", WEIGHTS),
        ("kl_0.5", None),
        ("cvar_0.2_smoothed_0.5", None),
    ],
)
def test_small_batches_end_near_the_optimum(objective, weights):
    """Most batches of 16 lack one of the groups."""

    def reached(**keys):
        torch.manual_seed(0)
        model, data = nn.Linear(2, 1).double(), (X, Y, weights, GROUPS)
        result = riskrun.train(model, data, objective=objective, risks=[], device="cpu", **keys)
        return result.metrics["objective"].iloc[-1]

    epochs = 160 if objective == "group_max" else 40  # it hangs on the two tiny groups
    steps = reached(batch_size=16, estimator="memory", lr=0.01, noise=0, epochs=epochs)
    assert steps == pytest.approx(reached(optimizer="exact"), rel=0.02)


@pytest.mark.parametrize("objective", ["group_mean", "group_max", "mean-0.5*group_hrm"])
def test_on_fixed_losses_an_epochs_weights_settle_at_the_gradient(objective):
    risk, model = risks.parse(objective), nn.Linear(2, 1)
    split = as_data((X, Y, WEIGHTS, GROUPS), model).splits["train"]
    losses = torch.tensor([1.0, 9.0, 99.0, 4.0])[GROUPS].double()
    estimator, shares = choose_estimator(risk, split, "memory", 8), torch.zeros(200).double()
    for step in range(400):
        estimator.prepare(step, lambda: losses.clone())
        batch = torch.arange(200).split(25)[step % 8]
        shares[batch] = estimator.shares(losses[batch], batch) / 8
    torch.testing.assert_close(shares, risk.gradient(losses, WEIGHTS, GROUPS))


def test_a_run_interrupted_within_an_epoch_resumes_to_the_same_end():
    houses().to_csv("h.csv", index=False)
    source = TableSource(path="h.csv", target="price", group="town")
    keys = {"objective": "cvar+group_max", "batch_size": 16, "epochs": 3, "plots": False}

    def run(name, interrupt_at=None):
        passes = itertools.count()

        def loss(predictions, targets):
            if predictions.requires_grad and next(passes) == interrupt_at:
                signal.raise_signal(signal.SIGINT)
            return (predictions - targets).square()

        riskrun.train(
            "linear", source, loss=loss, risks=["mean"], output_dir=name, resume=True, **keys
        )

    run("whole")
    with pytest.raises(KeyboardInterrupt):
        run("cut", interrupt_at=9)
    steps = [torch.load(f"{name}/checkpoint.pt")["stepper"]["step"] for name in ("cut", "whole")]
    assert steps[0] % (steps[1] // 3) > 0
    run("cut")
    assert_same_run("whole", "cut")


def test_keys_sweeps_and_select(cli):
    houses().to_csv("h.csv", index=False)
    cli(
        f"{HOUSES} -m objective=group_cvar,kl,max alpha=0.5 objective.radius=2 "
        f"objective.smoothing=3 select=exceedance_1e9 risks=[group_max] {QUICK} output_dir=s"
    )
    last = {tuple(pd.read_csv(path).columns[-3:]) for path in Path("s").glob("*/metrics.csv")}
    names = ("group_cvar_0.5_smoothed_3", "kl_2", "max_smoothed_3")
    assert last == {("group_max", name, "exceedance_1000000000") for name in names}


@pytest.mark.parametrize("name", ["kl", "group_max"])
def test_a_users_file_wins_over_a_family_of_its_name(cli, name):
    Path("conf/objective").mkdir(parents=True)
    Path(f"conf/objective/{name}.yaml").write_text("_target_: riskrun.risks.CVaR\nalpha: 0.4\n")
    for run, keys in {"a": f"objective={name} risks=[mean]", "b": f"risks=[mean,{name}]"}.items():
        cli(f"train --config-dir conf {keys} {QUICK} output_dir={run}")
        assert list(pd.read_csv(f"{run}/metrics.csv").columns[-2:]) == ["mean", "cvar_0.4"]


def test_the_variance_trains_alike_on_any_small_target():
    ends = []
    for scale in (1e-12, 1e-9):
        houses().eval(f"price = price * {scale}").to_csv("h.csv", index=False)
        source = TableSource(path="h.csv", target="price", test_fraction=0)
        metrics = riskrun.train("linear", source, objective="variance", epochs=20, risks=[]).metrics
        ends.append(metrics["objective"].iloc[-1] / metrics["objective"].iloc[0])
    assert ends[0] == pytest.approx(ends[1], rel=1e-3) and ends[0] < 0.1
