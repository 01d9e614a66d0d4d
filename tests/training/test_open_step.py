"""A user's optimiser and scheduler, ``ema``, callbacks, and parameters of a loss or a risk."""

import copy
import logging
import os
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import assert_same_run, houses
from torch import nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler

import riskrun
from riskrun.risks import Distortion, Risk
from riskrun.runs.run import Run

PLAIN = {"batch_size": "full", "noise": 0, "risks": ["mean"], "device": "cpu", "plots": False}
X = torch.randn(40, 3, generator=torch.Generator().manual_seed(0)).double()
Y = X.sum(1) + X[:, 0].mul(7).sin()
QUICK = "risks=[mean] plots=false device=cpu"
HERE = __name__


class Gaussian(nn.Module):
    """A negative log-likelihood with a learnt spread, which starts at random."""

    def __init__(self):
        super().__init__()
        self.log_spread = nn.Parameter(torch.rand((), dtype=torch.float64))

    def forward(self, predictions, targets):
        return ((predictions - targets) / self.log_spread.exp()) ** 2 / 2 + self.log_spread


class Threshold(Risk):
    """Rockafellar and Uryasev's form of CVaR at 0.25."""

    name = "threshold"

    def __init__(self):
        self.level = nn.Parameter(torch.zeros((), dtype=torch.float64))

    def of_sample(self, sample):
        return self.level + sample.mean((sample.losses - self.level).relu()) / 0.25


class Ahead(optim.SGD):
    """Like a schedule-free optimiser, it trains at other weights than those to be evaluated."""

    def _shift(self, mode):
        group = self.param_groups[0]
        for own in group["params"] if group.get("training", False) != mode else ():
            own.data += 0.5 if mode else -0.5
        group["training"] = mode

    def train(self):
        self._shift(True)

    def eval(self):
        self._shift(False)

    def step(self):
        assert self.param_groups[0]["training"]
        super().step()


def twins():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).double()
    return model, copy.deepcopy(model)


def descend(model, optimizer, rows=slice(None)):
    def closure():
        optimizer.zero_grad()
        (loss := functional.mse_loss(model(X[rows])[:, 0], Y[rows])).backward()
        return loss

    optimizer.step(closure)


def assert_same(ours, theirs):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(
    ("keys", "make", "per_step"),
    [
        (
            {"schedule": lr_scheduler.OneCycleLR},
            lambda x: lr_scheduler.OneCycleLR(x, 0.02, total_steps=8),
            True,
        ),
        (
            {"schedule": "torch.optim.lr_scheduler.CosineAnnealingLR"},
            lambda x: lr_scheduler.CosineAnnealingLR(x, 4),
            False,
        ),
        (
            {"schedule": lambda x: lr_scheduler.StepLR(x, 3), "schedule_interval": "step"},
            lambda x: lr_scheduler.StepLR(x, 3),
            True,
        ),
    ],
)
def test_an_own_optimizer_and_scheduler_agree_with_torchs_loop(keys, make, per_step):
    (ours, theirs), batches = twins(), []
    keys = PLAIN | keys | {"batch_size": 20, "lr": 0.02, "weight_decay": 0.1, "epochs": 4}
    own = {"_target_": "torch.optim.RMSprop", "alpha": 0.9}
    riskrun.train(ours, (X, Y), optimizer=own, callback=lambda ids: batches.append(ids), **keys)

    optimizer = optim.RMSprop(theirs.parameters(), 0.02, alpha=0.9, weight_decay=0.1)
    scheduler = make(optimizer)
    for step, rows in enumerate(batches):
        descend(theirs, optimizer, rows)
        if per_step or step % 2:
            scheduler.step()
    assert len(batches) == 8
    assert_same(ours, theirs)


def test_a_plateau_is_judged_on_val_and_an_optimizers_own_rate_holds():
    (ours, theirs), plateau = twins(), partial(lr_scheduler.ReduceLROnPlateau, patience=1)
    keys = {"optimizer": lambda own: optim.Adam(own, 0.1), "schedule": plateau, "select": None}
    riskrun.train(ours, (X, Y), (X + 2, Y), val=(X + 1, -Y), epochs=8, **keys, **PLAIN)
    scheduler = plateau(optimizer := optim.Adam(theirs.parameters(), 0.1))
    for _ in range(8):
        descend(theirs, optimizer)
        scheduler.step(functional.mse_loss(theirs(X + 1)[:, 0], -Y).item())
    assert optimizer.param_groups[0]["lr"] < 0.1
    assert_same(ours, theirs)


def test_lbfgs_gets_its_closure():
    (ours, theirs), lbfgs = twins(), partial(optim.LBFGS, max_iter=4, line_search_fn="strong_wolfe")
    riskrun.train(ours, (X, Y), optimizer=lbfgs, lr=1, schedule="constant", epochs=2, **PLAIN)
    optimizer = lbfgs(theirs.parameters())
    for _ in range(2):
        descend(theirs, optimizer)
    assert_same(ours, theirs)


def test_a_schedule_free_optimizer_is_evaluated_in_its_eval_mode():
    model, _ = twins()
    before = functional.mse_loss(model(X)[:, 0], Y).item()
    result = riskrun.train(model, (X, Y), optimizer=Ahead, lr=1e-12, epochs=2, **PLAIN)
    assert list(result.metrics["mean"]) == pytest.approx([before] * 3)


def test_ema_is_what_is_evaluated_and_saved_with_its_own_statistics():
    averaged = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)).double()
    plain, steps = copy.deepcopy(averaged), []

    def note(model):
        steps.append(nn.utils.parameters_to_vector(model.parameters()).detach())

    riskrun.train(plain, (X, Y), epochs=5, callback=note, **PLAIN)
    result = riskrun.train(averaged, (X, Y), epochs=5, ema=0.8, output_dir="run", **PLAIN)
    shares = 0.8 ** torch.arange(4, -1, -1).double()
    nn.utils.vector_to_parameters(shares @ torch.stack(steps) / shares.sum(), plain.parameters())
    optim.swa_utils.update_bn([X], plain)
    saved = torch.load("run/model.pt")
    for name, value in plain.state_dict().items():
        if value.is_floating_point():
            torch.testing.assert_close(saved[name], value)
    expected = functional.mse_loss(plain.eval()(X)[:, 0], Y).item()
    assert result.metrics["mean"].iloc[-1] == pytest.approx(expected)
    assert averaged[1].momentum == 0.1


def test_a_callback_is_handed_what_it_names():
    network, seen = twins()[0], []

    def each_epoch(frame, model, losses, ids, step=None, unrelated=3):
        with torch.no_grad():
            np.testing.assert_allclose(losses, (model(X[ids])[:, 0] - Y[ids]) ** 2)
        seen.append((frame["epoch"].item(), step))

    def each_step(step, losses, ids):
        seen.append((step, len(losses), len(set(ids))))
        return step == 3

    keys = PLAIN | {"batch_size": 20, "epochs": 3}
    for callback in (each_epoch, lambda rows, step=7: seen.append(step)):
        riskrun.train(network, (X, Y), callback=callback, **keys)
    assert seen == [(0, 0), (1, 2), (2, 4), (3, 6), 7, 7, 7, 7]
    result = riskrun.train(network, (X, Y), callback=each_step, **keys)
    assert seen[8:] == [(step, 20, 20) for step in (1, 2, 3, 4)]
    assert result.metrics["epoch"].max() == 2


def test_the_parameters_of_a_loss_and_a_risk_follow_autograd():
    ours, theirs = twins()
    parts = {"loss": Gaussian(), "objective": Threshold()}
    loss, risk = copy.deepcopy(list(parts.values()))
    keys = PLAIN | {"lr": 0.05, "schedule": "constant", "epochs": 5, "chunk_size": 16}
    riskrun.train(ours, (X, Y), **parts, **keys)
    optimizer = optim.SGD([*theirs.parameters(), loss.log_spread, risk.level], 0.05)
    for _ in range(5):
        optimizer.zero_grad()
        risk(loss(theirs(X)[:, 0], Y)).backward()
        optimizer.step()
    assert_same(ours, theirs)
    assert_same(parts["loss"], loss)
    assert parts["objective"].level.item() == pytest.approx(risk.level.item()) != 0


def test_a_batch_without_weight_leaves_a_risks_parameters_alone():
    risk, weights = Threshold(), torch.eye(40)[0]
    keys = PLAIN | {"batch_size": 4, "epochs": 1, "schedule": "constant", "lr": 1e-3}
    riskrun.train("linear", (*line(), weights), objective=risk, **keys)
    assert risk.level.item() == pytest.approx(1e-3 * (1 / 0.25 - 1))


def test_parameters_without_a_gradient_get_no_noise():
    g = nn.PReLU(init=0.3).double()
    riskrun.train(twins()[0], (X, Y), objective=Distortion(g), epochs=1, risks=["mean"])
    assert g.weight.item() == pytest.approx(0.3)


def interrupt(step):
    if step == 7:
        os.kill(os.getpid(), signal.SIGINT)


TABLE = f"train dataset=table dataset.path=h.csv dataset.target=price batch_size=20 {QUICK}"


@pytest.mark.parametrize(
    "keys",
    [
        "optimizer=torch.optim.NAdam schedule=torch.optim.lr_scheduler.OneCycleLR ema=0.9",
        "schedule._target_=torch.optim.lr_scheduler.ReduceLROnPlateau schedule.patience=0 lr=2",
        "optimizer=muon schedule._target_=torch.optim.lr_scheduler.MultiStepLR "
        "schedule.milestones=[1,2]",
        f"optimizer._target_={HERE}.Ahead",
    ],
)
def test_an_interrupted_run_ends_as_a_whole_one_does(cli, keys):
    houses().to_csv("h.csv", index=False)
    command = f"{TABLE} model=mlp model.hidden=[4] epochs=4 {keys}"
    cli(command, "output_dir=whole")
    cli(command, "output_dir=cut", f"callback={HERE}.interrupt", code=130)
    cli("resume cut callback=null")
    assert_same_run("whole", "cut")


def line():
    return X.float(), Y.float()


def test_learnt_parameters_are_restored_wherever_the_run_is_opened(cli):
    parts = f"loss._target_={HERE}.Gaussian objective._target_={HERE}.Threshold"
    command = f"train dataset._target_={HERE}.line dataset.val_fraction=0.3 {parts} {QUICK}"
    command += " batch_size=8 epochs=4 ema=0.5 lr=0.3 noise=0"
    cli(command, "output_dir=run")
    cli(command, "output_dir=cut", f"callback={HERE}.interrupt", code=130)
    cli("resume cut callback=null")
    assert_same_run("run", "cut")

    best = Run.open("run").metrics_of("best").set_index("split")
    cli("train init=run epochs=0 output_dir=next")
    cli("calibrate run plots=false output_dir=calibrated")
    for later in ("next", "calibrated"):
        first = pd.read_csv(f"{later}/metrics.csv")["threshold"][:3]
        assert list(first) == pytest.approx(list(best["threshold"]))
    new = X.float() + 1, Y.float()
    found = riskrun.assess_runs("run", data=new, risks=["threshold"], plots=False).risks["value"]
    loss, risk, saved = Gaussian(), Threshold(), torch.load("run/best_learnt.pt")
    loss.log_spread.data, risk.level.data = saved.values()
    predicted = torch.tensor(riskrun.load("run").predict(new[0])["prediction"].to_numpy())
    assert risk.level != 0
    assert found.item() == pytest.approx(risk(loss(predicted, Y)).item(), rel=1e-5)


def test_a_scheduler_cycles_the_momentum_of_muon():
    def weights(**keys):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        x = torch.randn(20, 3)
        riskrun.train(model, (x, x.sum(1)), optimizer="muon", epochs=5, **PLAIN | keys)
        return model.state_dict()

    cycled = partial(lr_scheduler.OneCycleLR, base_momentum=0.5, max_momentum=0.5)
    fixed = partial(lr_scheduler.OneCycleLR, cycle_momentum=False)
    expected = weights(schedule=fixed, momentum=0.5, muon_momentum=0.5)
    torch.testing.assert_close(weights(schedule=cycled), expected)


def test_a_sweep_names_own_optimizers_beside_built_in_ones(cli):
    cli(f"train -m optimizer=sgd,torch.optim.Adagrad epochs=1 {QUICK} output_dir=sweep")
    names = {path.parent.name for path in Path("sweep").glob("*/model.pt")}
    assert names == {"mean,optimizer=sgd", "mean,optimizer=torch.optim.Adagrad"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"optimizer": optim.LBFGS, "noise": 1}, "batch_size=full noise=0"),
        ({"optimizer": optim.Rprop, "weight_decay": 0.1}, "takes no weight_decay"),
        ({"optimizer": partial(optim.Adam, lr=0.1), "lr": 0.2}, "lr has no effect"),
        ({"optimizer": optim.SGD, "momentum": 0.5}, "optimizer.momentum"),
        ({"optimizer": Ahead, "ema": 0.9}, "averages the weights itself"),
        ({"schedule": lr_scheduler.StepLR}, "step_size"),
        ({"schedule": partial(lr_scheduler.ReduceLROnPlateau, mode="max")}, "mode=min"),
        ({"gamma": 0.5}, "schedule=step"),
        ({"momentum": 0.9}, "optimizer=sgd has none"),
        ({"beta": 0.9}, "schedule=theory"),
        ({"tolerance": 0.1}, "optimizer=exact"),
        ({"optimizer": optim.Adam([torch.zeros(1)])}, "Pass its class"),
        ({"callback": lambda step, loss: None}, "cannot be called: .*'loss'"),
        ({"callback": lambda: None}, "may be rows, model, step, losses, ids"),
        ({"optimizer": "exact", "ema": 0.9}, "optimizer=exact takes none"),
        ({"optimizer": "exact", "callback": lambda step: None}, "Put rows first"),
        ({"model": "trees", "optimizer": optim.Adam}, "Your own optimizer"),
        ({"model": "trees", "loss": Gaussian()}, "requires_grad_"),
    ],
)
def test_what_cannot_be_honoured_is_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        riskrun.train(**{"model": "linear", "data": line(), "epochs": 1} | PLAIN | keys)


def test_trees_are_not_told_to_choose_another_optimizer(cli):
    assert "has no use for: momentum" in cli("train model=trees momentum=0.5 --cfg job").err


def test_a_python_optimizer_must_be_given_again_and_unchanged():
    keys = PLAIN | {"output_dir": "run", "resume": True, "schedule": "constant"}
    riskrun.train("linear", line(), optimizer=partial(optim.Adam, eps=0.1), epochs=1, **keys)
    for own, message in (({}, "Give the optimizer again"), ({"optimizer": optim.Adam}, "began")):
        with pytest.raises(ValueError, match=message):
            riskrun.train("linear", line(), epochs=2, **own, **keys)


def test_a_batch_too_small_for_the_tail_is_ranked_against_all_losses(caplog):
    def weights(**keys):
        keys = PLAIN | {"objective": "cvar_0.05", "epochs": 2} | keys
        return riskrun.train("linear", line(), **keys).model.weight.tolist()

    with caplog.at_level(logging.INFO, "riskrun"):
        assert weights(batch_size=20) == weights(batch_size=20, estimator="batch")
        assert "too small" not in caplog.text
        assert weights(batch_size=4) == weights(batch_size=4, estimator="memory")
        assert "So training uses estimator=memory." in caplog.text
    assert weights(batch_size=4) != weights(batch_size=4, estimator="batch")
    assert weights(batch_size=1) == weights(batch_size=1, estimator="memory", max_step=0.5)


@pytest.mark.cuda
def test_on_a_gpu_it_all_trains_as_on_the_cpu_and_comes_home():
    def trained(device):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
        loss, risk = Gaussian(), Threshold()
        keys = PLAIN | {"optimizer": "muon", "ema": 0.5, "epochs": 2, "device": device}
        keys |= {"schedule": partial(lr_scheduler.StepLR, step_size=1), "lr": 0.01}
        result = riskrun.train(model, line(), loss=loss, objective=risk, **keys)
        assert all(own.is_cpu and own.requires_grad for own in (loss.log_spread, risk.level))
        return result.metrics

    pd.testing.assert_frame_equal(trained("cpu"), trained("cuda"), rtol=1e-3)
