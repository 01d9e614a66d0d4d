"""``riskrun train`` as a user meets it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn.datasets import make_blobs
from support import QUICK, assert_same_run, contents

import riskrun
from riskrun import risks
from riskrun.data import Blobs


def test_the_blobs_are_the_papers():
    x, y = make_blobs(
        [1000, 50], centers=[[0, 0], [1, 1]], cluster_std=[1.5, 0.5], random_state=0, shuffle=False
    )
    splits = Blobs().load().splits
    np.testing.assert_array_equal(splits["train"].inputs.values, x.astype(np.float32))
    np.testing.assert_array_equal(splits["train"].targets, y)
    assert not np.isin(splits["test"].inputs.values, splits["train"].inputs.values).all(1).any()


def test_the_default_cvar_run_and_its_folder(cli):
    out = cli("train objective=cvar alpha=0.05").out
    (folder,) = Path("outputs").absolute().iterdir()
    assert str(folder) in out and "epoch 0/" in out
    shown = [line.split()[0] for line in out.split("---\n")[-1].split("\n\n")[0].splitlines()]
    assert shown == ["cvar_0.05", "mean", "accuracy"] and "16 more risks" in " ".join(out.split())
    metrics = pd.read_csv(folder / "metrics.csv")
    assert list(metrics) == ["epoch", "split", "objective", "accuracy", *risks.DEFAULT_RISKS]
    last = metrics.query("split == 'train'").iloc[-1]
    assert 0.6931 <= last["cvar_0.05"] == last["objective"] <= 0.70

    # The reported risk is that of the saved losses, which are those of the saved model.
    losses, weights = np.load(folder / "losses.npz"), torch.load(folder / "model.pt")
    assert set(losses) == {
        split + array for split in ("train", "test") for array in ("", "_ids", "_predictions")
    }
    assert risks.HRM()(losses["train"]).item() == pytest.approx(last["hrm_0.3_0.4"])
    train = Blobs().load().splits["train"]
    margins = (train.inputs.values @ weights["weight"][0] + weights["bias"]) * (
        2 * train.targets - 1
    )
    np.testing.assert_allclose(losses["train"], torch.nn.functional.softplus(-margins), rtol=1e-6)

    record = json.loads((folder / "run.json").read_text())
    assert (record["format_version"], record["status"], record["error"]) == (4, "done", None)
    assert yaml.safe_load((folder / "config.yaml").read_text())["objective"] == {
        "kind": "cvar",
        "alpha": 0.05,
    }
    plots = {"objective", "risk_curves", "loss_histogram", "loss_cdf", "prediction_contour"}
    assert {path.stem for path in (folder / "plots").iterdir()} == plots


@pytest.mark.on_cpu  # its figures follow the noise, and a GPU draws other noise
def test_the_default_mean_run(cli):
    cli("train plots=false output_dir=r")
    assert 0.1657 <= pd.read_csv("r/metrics.csv").query("split == 'train'")["mean"].iloc[-1] <= 0.18


def test_one_seed_gives_one_result(cli):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        torch.manual_seed(ord(name))
        cli(
            f"train {QUICK} model=mlp model.dropout=0.2 batch_size=100",
            f"seed={seed}",
            f"output_dir={name}",
        )
    assert_same_run("a", "b")
    assert Path("a/metrics.csv").read_text() != Path("c/metrics.csv").read_text()


def test_a_saved_configuration_trains_the_same_run_again(cli):
    cli(f"train {QUICK} objective=hrm a=0.2 model=mlp output_dir=a")
    cli("train --config-dir a --config-name config output_dir=b")
    assert_same_run("a", "b")


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        *((f"objective={family}", kind().name) for family, kind in risks.FAMILIES.items()),
        ("objective=hrm a=0.2 objective.b=0.8", "hrm_0.2_0.8"),
        ("objective=entropic objective.aversion=-1", "entropic_-1"),
        ("objective=CVaR_.10", "cvar_0.1"),
        ("objective=0.9*mean+0.1*cvar_0.05", "0.9*mean+0.1*cvar_0.05"),
    ],
)
def test_every_objective_trains(cli, keys, name):
    cli(f"train {keys} epochs=20 noise=0 lr=0.05 risks=[] plots=false output_dir=r")
    values = pd.read_csv("r/metrics.csv").query("split == 'train'")[name]
    assert values.iloc[-1] < values.iloc[0]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("objective=cvar alpha=0", "alpha must be a fraction in (0, 1]"),
        ("objective=cvar alpha=5", "such as alpha=0.05"),
        ("objective=cvar alpha=5%", "alpha=5% is not valid"),
        ("objective=cvar alpha=nan", "alpha=nan is not valid"),
        ("objective=cvar alpha=0,05", "use a decimal point"),
        ("alpha=0.1", "objective=mean takes no alpha"),
        ("objective=hrm objective.alpha=0.1", "Unknown key objective.alpha for objective=hrm"),
        ("objective=cvar alpah=0.1", "Did you mean alpha?"),
        ("objective=cvar +alpah=0.1", "Did you mean alpha?"),
        ("+dataset.trainsize=5", "Did you mean dataset.train_size?"),
        ("model=mlp model.droput=0.1", "Did you mean model.dropout?"),
        ("label_smoothing=0.1", "Did you mean loss.label_smoothing?"),
        ("objective=doro epsilon=0.1", "Did you mean objective.epsilon?"),
        ("optimizer=adam", "as in optimizer=torch.optim.Adam"),
        ("objective=cvra", "Did you mean cvar?"),
        ("risks=[mean,worst]", "Unknown risk 'worst'"),
        ("select=best", "select=best"),
        ("dataset=cifar", "Did you mean cifar10?"),
        ("model=vgg16", "needs images"),
        ("loss=squared", "is for regression"),
        ("loss=zero_one", "no gradient"),
        ("device=cuda:99", "Use device=cpu"),
        ("device=gpu", "device=gpu"),
        ("lr=-1", "lr must be a positive number"),
        ("lr=inf", "lr=inf"),
        ("epochs=1.5", "epochs must be a whole number"),
        ("batch_size=0", "or full"),
        ("schedule=theory", "needs beta"),
        ("dataset.train_size=5000", "only 1,050"),
        ("--epochs 3", "key=value"),
        ("lr=[", "Cannot read"),
        ("lr=${nothing}", "nothing"),
        ("--config-dir nowhere", "not a folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(refused, keys, expected):
    assert expected in refused(f"train {keys}")
    assert not list(Path().glob("outputs/*"))


def test_results_are_never_overwritten(cli, refused):
    cli(f"train {QUICK} output_dir=r")
    before = contents("r")
    assert "never overwritten" in refused(f"train {QUICK} output_dir=r")
    assert "never overwritten" in refused(f"train -m {QUICK} seed=0,1 output_dir=r")
    assert "not a writable folder" in refused("train output_dir=r/model.pt/x")
    assert contents("r") == before


@pytest.mark.parametrize(
    "name", ["my runs/é ü", "a=b,c[1]", "2024_01", "~/x", "~nobody0/x", "it's (1)", "a\\b"]
)
def test_awkward_paths(cli, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    cli(f"train {QUICK}", f"output_dir={name}")
    assert (Path(name.replace("~/", "home/")) / "model.pt").exists()
    assert "already done" in cli("resume", name).out


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_diverging_run_stops_and_keeps_what_was_written(cli, optimizer):
    err = cli(f"train model=mlp lr=1e30 optimizer={optimizer} output_dir=r", code=1).err
    record = json.loads(Path("r/run.json").read_text())
    assert record["status"] == "failed" and "in epoch 1" in record["error"] and "in epoch 1" in err
    assert list(pd.read_csv("r/metrics.csv")["epoch"]) == [0, 0, 0]  # train, val and test


def test_select_prefers_the_validation_split(cli):
    cli("train select=max dataset.val_fraction=0.2 lr=1 epochs=30 plots=false output_dir=r")
    val = pd.read_csv("r/metrics.csv").query("split == 'val'").set_index("epoch")["max"]
    assert json.loads(Path("r/run.json").read_text())["best_epoch"] == val.idxmin()
    assert np.load("r/best_losses.npz")["val"].max() == pytest.approx(val.min())


def test_tensorboard(cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cli(f"train {QUICK} tensorboard=true output_dir=r")
    logged = [
        event.value for event in EventAccumulator("r/tensorboard").Reload().Scalars("max/test")
    ]
    assert logged == pytest.approx(
        list(pd.read_csv("r/metrics.csv").query("split == 'test'")["max"])
    )


def test_risks_lists_every_family(cli):
    out = cli("risks").out
    assert all(kind().name in out for kind in risks.FAMILIES.values()) and "worst fraction" in out


def test_the_closing_lines_hide_no_group_and_keep_the_clipped_loss_apart(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=600), "g": np.resize(np.arange(30), 600)})
    table["y"] = rng.normal(size=600) / 10 + np.where(table["g"] == 29, 5, 0)
    table["g"] = table["g"].map("g{:02}".format)
    table[:300].to_csv("train.csv", index=False)
    table[300:].query("g != 'g00'").to_csv("test.csv", index=False)
    out = cli(
        "train dataset=table dataset.path=train.csv dataset.test_path=test.csv dataset.target=y "
        "dataset.group=g dataset.drop=[g] loss_bound=1 clip=true risks=[mean,group_mean] "
        f"{QUICK} output_dir=r"
    ).out
    text = " ".join(out.split())
    assert "g29" in text and "9 more" in text and "none of the group(s) g00" in text
    ours = pd.read_csv("r/intervals.csv").set_index("risk")
    assert f"{ours['value']['mean']:.4g} {ours['lower']['mean']:.4g}" in text
    assessed = riskrun.assess_runs("r", risks=["mean", "group_mean"]).risks.set_index("risk")
    assert ours["upper"]["group_mean"] == pytest.approx(assessed["upper"]["group_mean"])
