"""A user's own model, data, loss and distortion: from Python, by ``_target_``, and installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import hydra
import numpy as np
import pandas as pd
import pytest
import torch
from support import QUICK, ROOT, assert_same_run, houses

import riskrun
from riskrun import risks
from riskrun.data import TableSource
from riskrun.errors import InputError
from riskrun.runs import targets

PARTS = """
import torch

class Net(torch.nn.Sequential):
    def __init__(self, in_features, out_features, width=4):
        layers = torch.nn.Linear(in_features, width), torch.nn.Linear(width, out_features)
        super().__init__(*layers)

def dual_power(t, order=2):
    return 1 - (1 - t) ** order

def huber(predictions, targets, delta=1.0):
    return torch.nn.functional.huber_loss(predictions, targets, reduction="none", delta=delta)

def averaged(predictions, targets):
    return torch.nn.functional.cross_entropy(predictions, targets)

def line(n=50):
    x = torch.randn(n, 3)
    return torch.utils.data.TensorDataset(x, x.sum(1))
"""


@pytest.fixture
def parts(monkeypatch):
    Path("parts.py").write_text(PARTS)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("parts", None)


def test_every_part_by_target(cli, parts):
    keys = (
        "dataset._target_=parts.line dataset.n=100 dataset.test_fraction=0.3 "
        "+model._target_=parts.Net model.width=6 loss._target_=parts.huber loss.delta=0.5 "
        "objective._target_=parts.dual_power objective.order=3 "
        "risks=[extremile_3] schedule=constant"
    )
    cli(f"train {keys} {QUICK} output_dir=r")
    cli("resume r epochs=40")
    metrics = pd.read_csv("r/metrics.csv")
    np.testing.assert_allclose(metrics["dual_power_3"], metrics["extremile_3"])
    assert metrics["objective"].iloc[-1] < metrics["objective"][1] / 2
    assert (
        torch.load("r/model.pt")["0.weight"].shape == (6, 3)
        and len(np.load("r/losses.npz")["test"]) == 30
    )
    assert riskrun.predict("r", np.zeros((2, 3))).shape == (2, 2)


def test_runs_under_different_own_losses_are_not_ranked(cli, refused, parts):
    keys = "dataset._target_=parts.line loss._target_=parts.huber loss.delta=0.1,10"
    cli(f"train -m {keys} {QUICK} output_dir=s")
    assert "different losses (huber delta=0.1, huber delta=10)" in refused("assess s")


def test_own_yaml_files(cli, parts):
    for name, text in {
        "model/mine": "_target_: parts.Net\nwidth: 5\n",
        "objective/oce": "_target_: riskrun.risks.OCE\nname: tilt\n"
        "phi: {_target_: torch.expm1, _partial_: true}\n",
        "experiment/trial": "# @package _global_\ndefaults:\n  - override /model: mine\nlr: 0.01\n",
    }.items():
        Path("conf", name).parent.mkdir(parents=True)
        Path("conf", f"{name}.yaml").write_text(text)
    cli(f"train --config-dir conf experiment=trial objective=oce select=tilt {QUICK} output_dir=r")
    metrics = pd.read_csv("r/metrics.csv")
    np.testing.assert_allclose(metrics["tilt"], metrics["entropic_1"])
    assert torch.load("r/best.pt")["0.weight"].shape == (5, 2)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("loss._target_=parts.averaged", "The loss averaged returned shape ()"),
        ("loss._target_=torch.nn.CrossEntropyLoss", "The loss CrossEntropyLoss returned shape ()"),
        ("loss._target_=parts.huber", "The loss huber failed"),
        ("model._target_=parts.Nett", "Cannot import model._target_=parts.Nett"),
        ("model._target_=parts.Net model.depth=3", "depth"),
        ("model._target_=parts.Net model._partal_=true", "model._partal_ is not a key"),
        ("loss._target_=parts.huber loss._arg_=[1]", "_args_"),
        ("model._target_=parts.Net model.in_features=7", "does not fit this dataset"),
        ("model._target_=parts.line", "must make an nn.Module"),
        ("objective._target_=torch.exp", "g(0) = 0"),
        ("objective._target_=parts.dual_power objective.power=3", "power"),
    ],
)
def test_parts_that_do_not_fit_are_named(refused, parts, keys, expected):
    assert expected in refused(f"train {keys}")


def test_python_on_arrays_and_on_a_dataset_agree_and_write_nothing():
    x = np.random.default_rng(0).normal(size=(80, 3))
    y, results = (x.sum(1) > 0).astype(int), []
    for data in ((x, y), list(zip(x, y, strict=True))):
        torch.manual_seed(0)
        model, state = torch.nn.Linear(3, 2), torch.get_rng_state()
        keys = {"epochs": 30, "batch_size": 20, "infer": False}
        results.append(riskrun.train(model, data, data, objective=risks.CVaR(0.5), **keys))
        assert torch.equal(torch.get_rng_state(), state)
    pd.testing.assert_frame_equal(results[0].metrics, results[1].metrics)
    assert results[0].metrics["accuracy"].iloc[-1] > 0.9 and not list(Path().iterdir())


@pytest.mark.parametrize(
    ("data", "keys", "expected"),
    [
        ((np.ones((4, 3)), np.ones(5)), {}, "one length"),
        ((np.full((4, 3), np.nan), np.ones(4)), {}, "NaN"),
        ((np.ones((4, 3)), np.array(list("abab"))), {}, "must be numbers"),
        ((np.ones((4, 3)), np.arange(4)), {}, "needs 4 for each"),
        ((np.ones((4, 3)), np.ones(4)), {"epoch": 3}, "Did you mean epochs"),
        ((np.ones((4, 3)), np.ones(4)), {"select": "mean"}, "held-out"),
    ],
)
def test_bad_python_input(data, keys, expected):
    with pytest.raises(InputError, match=expected):
        riskrun.train(torch.nn.Linear(3, 1), data, **keys)


def test_the_package_installs_from_a_git_url_and_trains_a_users_parts(parts, tmp_path):
    """pip builds the wheel from the clone, so this covers both ways to install."""
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("riskrun", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    install = ["install", "--no-deps", "--no-build-isolation", "--no-index", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, f"git+{source.as_uri()}"], check=True)
    shipped = [p.relative_to(source) for p in source.glob("[rc]*/**/*.*") if p.is_file()]
    assert all(
        (site / "riskrun" / path if path.parts[0] == "configs" else site / path).exists()
        for path in shipped
    )
    shutil.rmtree(source)

    # Only the installed copy has this rate, which shows whose files were used.
    blobs = site / "riskrun/configs/dataset/blobs.yaml"
    blobs.write_text(blobs.read_text().replace("lr: 0.1", "lr: 0.0123"))
    keys = (
        f"train model._target_=parts.Net objective._target_=parts.dual_power {QUICK} output_dir=r"
    )
    subprocess.run(
        [site / "bin/riskrun", *keys.split()],
        check=True,
        env=os.environ | {"PYTHONPATH": str(site)},
    )
    assert "lr: 0.0123" in Path("r/config.yaml").read_text()
    assert "dual_power" in pd.read_csv("r/metrics.csv")


class Semideviation(risks.Risk):
    monotone = True

    def __init__(self, c=1.0, weighs=True):
        self.c, self.weighs = c, weighs

    def of_sample(self, sample):
        mean = sample.mean if self.weighs else torch.mean
        excess = (sample.losses - mean(sample.losses)).relu()
        return mean(sample.losses) + self.c * mean(excess**2).sqrt()


def test_an_own_risk_that_says_it_is_monotone_gets_bounds():
    losses = {"uniform": np.random.default_rng(0).random(5000)}
    row = riskrun.assess(losses, risks=[Semideviation()], loss_bound=1).risks.iloc[0]
    assert 0.65 < row["lower"] < 0.5 + 24**-0.5 < row["upper"] < 0.76
    for risk, message in ((Semideviation(9), "falls when"), (Semideviation(1, False), "weights")):
        with pytest.raises(InputError, match=message):
            riskrun.assess(losses, risks=[risk], loss_bound=1)


def test_an_own_objectives_name_works_among_the_risks(cli, parts):
    Path("conf/objective").mkdir(parents=True)
    Path("conf/objective/worse.yaml").write_text("_target_: parts.dual_power\norder: 3\n")
    cli(f"train --config-dir conf risks=[worse,extremile_3] select=worse {QUICK} output_dir=a")
    cli(f"train objective._target_=parts.dual_power risks=[dual_power] {QUICK} output_dir=b")
    names = "dual_power,dual_power_3,extremile_2,extremile_3"
    cli(f"assess a b risks=[{names}] plots=false output_dir=c")
    values = pd.read_csv("c/risks.csv").pivot(index="model", columns="risk", values="value")
    np.testing.assert_allclose(values.iloc[:, :2], values.iloc[:, 2:])
    cli("assess --config-dir conf losses=c/loss_table.npz risks=[worse] plots=false output_dir=d")
    np.testing.assert_allclose(pd.read_csv("d/risks.csv")["value"], values["extremile_3"])


@pytest.mark.parametrize("recursive", [True, False])
@pytest.mark.parametrize("convert", ["none", "partial", "object", "all"])
def test_targets_are_made_as_hydra_makes_them(recursive, convert):
    spec = {
        "_target_": "builtins.dict",
        "_recursive_": recursive,
        "_convert_": convert,
        "plain": {"a": [1]},
        "inner": {"_target_": "types.SimpleNamespace", "b": [2]},
    }
    ours, theirs = targets.instantiate(spec, "model"), hydra.utils.instantiate(spec)
    assert ours == theirs and list(map(type, ours.values())) == list(map(type, theirs.values()))
    assert not recursive or type(ours["inner"].b) is type(theirs["inner"].b)


TABLE = "dataset=table dataset.path=t.csv dataset.target=price"
EXTENSIBLE = {"epochs": 2, "schedule": "constant", "plots": False}


@pytest.fixture
def table():
    houses().to_csv("t.csv", index=False)
    return TableSource(path="t.csv", target="price")


def test_a_python_part_is_never_taken_for_the_built_in_one_of_its_name(cli, refused, table):
    def huber(predictions, targets):
        return (predictions - targets).abs().log1p()

    riskrun.train("linear", table, loss=huber, output_dir="r", **EXTENSIBLE)
    houses(seed=1).to_csv("new.csv", index=False)
    for command in ("train init=r", "assess r data=new.csv", "explain r", "resume r epochs=3"):
        assert "huber, was a Python object" in refused(command)
    riskrun.train("linear", table, loss=huber, epochs=3, output_dir="r", resume=True)
    own = risks.Distortion(lambda t: t**0.9, "power")
    riskrun.train("linear", table, objective=own, output_dir="d", **EXTENSIBLE)
    assert "power, was a Python object" in refused("train init=d")
    own = risks.Distortion(torch.sqrt)
    riskrun.train("linear", table, objective=own, output_dir="e", **EXTENSIBLE)
    riskrun.train("linear", table, objective=own, epochs=3, output_dir="e", resume=True)


@pytest.mark.parametrize("loss", ["auto", "huber"])
def test_python_and_the_command_resume_each_others_runs(cli, table, loss):
    command = f"train {TABLE} loss={loss} objective=cvar alpha=0.3 schedule=constant plots=false"
    cli(f"{command} epochs=4 output_dir=whole")
    cli(f"{command} epochs=2 output_dir=a")
    riskrun.train("linear", table, epochs=4, output_dir="a", resume=True)
    riskrun.train("linear", table, loss=loss, objective="cvar_0.3", output_dir="b", **EXTENSIBLE)
    cli("resume b epochs=4")
    for run in "ab":
        assert_same_run("whole", run)


@pytest.mark.parametrize(("loss", "name"), [("huber_2", "huber_2"), (torch.sub, "sub")])
def test_a_stored_run_that_only_named_its_loss_resumes(table, monkeypatch, loss, name):
    with monkeypatch.context() as stored:
        stored.setattr("riskrun.jobs.run.describe_loss", lambda *_: {"kind": name})
        riskrun.train("linear", table, loss=loss, output_dir="r", **EXTENSIBLE)
    result = riskrun.train("linear", table, loss=loss, epochs=3, output_dir="r", resume=True)
    assert result.metrics["epoch"].max() == 3
