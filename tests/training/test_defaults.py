"""What a run does when nothing is said: the best epoch, fine-tuning settings, and ``init``."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import riskrun
from riskrun.data import TableSource
from riskrun.errors import InputError
from riskrun.sklearn import RiskClassifier

TRAIN = "train dataset=table dataset.path=t.csv dataset.target=y plots=false risks=[mean]"
QUIET = {"plots": False, "risks": ["mean"]}
#: Enough to fit the noise of :func:`noisy` in a moment.
OVERFITS = {"mlp": {"epochs": 60, "lr": 0.5, "batch_size": 64}, "trees": {"epochs": 25, "lr": 0.1}}


def noisy(n=600):
    """Only ``x0`` tells anything, and the best cross-entropy is about 0.46."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n, 12)).round(3)).add_prefix("x")
    table["y"] = np.where(2 * table["x0"] + rng.logistic(size=n) > 0, "yes", "no")
    table["site"] = rng.choice(["north", "south"], n)
    table.to_csv("t.csv", index=False)
    return table


def words(keys):
    return " ".join(f"{key}={value}" for key, value in keys.items())


def saved(run, name="config.yaml"):
    read = json.loads if name.endswith("json") else yaml.safe_load
    return read((Path(run) / name).read_text())


def planned(cli, command):
    return list(yaml.safe_load_all(cli(f"{command} --cfg job").out))


def ids(run):
    return pd.read_csv(f"{run}/splits.csv").groupby("split")["id"].apply(set).to_dict()


def loss_on_test(run):
    return riskrun.assess_runs([run], risks=["mean"], plots=False).risks["value"].item()


@pytest.mark.parametrize("model", OVERFITS)
def test_a_model_that_overfits_keeps_its_best_epoch(cli, model):
    noisy()
    train = f"{TRAIN} model={model} {words(OVERFITS[model])}"
    assert "dataset.val_fraction=0 trains on all" in cli(f"{train} output_dir=best").out
    cli(f"{train} dataset.val_fraction=0 output_dir=last")
    assert loss_on_test("best") < 0.62 and loss_on_test("last") > 0.7
    held, whole = ids("best"), ids("last")
    assert held["test"] == whole["test"] and held["train"] | held["val"] == whole["train"]
    assert len(held["val"]) == 72 and "val" not in whole

    source = TableSource(path="t.csv", target="y")
    result = riskrun.train(model, source, **OVERFITS[model], **QUIET)
    assert result.best_epoch == saved("best", "run.json")["best_epoch"]
    assert result.losses["test"].mean() == pytest.approx(loss_on_test("best"))
    cli("calibrate best plots=false output_dir=calibrated")  # which reads the same split again
    assert ids("calibrated") == held


def test_arrays_and_estimators_hold_rows_out_too():
    table = noisy()
    x, y = table.filter(like="x").to_numpy(), (table["y"] == "yes").to_numpy(int)
    given = ("trees", (x[:400], y[:400]), (x[400:], y[400:]))
    assert riskrun.train(*given, epochs=25, **QUIET).losses["test"].mean() < 0.66
    last = riskrun.train(*given, epochs=25, select=None, **QUIET)
    assert last.losses["test"].mean() > 0.8 and len(last.losses["train"]) == 400
    for share, splits in [(None, {"train", "val"}), (0, {"train"})]:
        fitted = RiskClassifier(model="trees", validation_fraction=share, settings={"epochs": 1})
        assert set(fitted.fit(x, y).metrics_["split"]) == splits


def test_a_tiny_table_is_all_trained_on_and_the_test_split_never_chooses(cli, refused):
    noisy(50)
    assert "too few to hold some out" in cli(f"{TRAIN} model=mlp epochs=2 output_dir=r").out
    assert set(ids("r")) == {"train", "test"} and not Path("r/best.pt").exists()
    assert "other than the test split" in refused(f"{TRAIN} select=mean")
    noisy()
    assert "other than the test split" in refused(f"{TRAIN} select=mean dataset.val_fraction=0")


@pytest.mark.parametrize("key", ["patience=3", "dataset.val_fraction=0.3", "select=mean"])
def test_the_best_epoch_on_val_is_kept(cli, key):
    noisy()
    cli(f"{TRAIN} lr=3 epochs=12 {key} output_dir=r")
    val = pd.read_csv("r/metrics.csv").query("split == 'val'").set_index("epoch")["mean"]
    assert saved("r", "run.json")["best_epoch"] == val.idxmin()
    assert Path("r/best.pt").exists()


def test_a_module_ends_with_its_best_weights():
    x, module = torch.randn(60, 30), torch.nn.Linear(30, 2)
    y = (x[:, 0] + torch.randn(60) > 0).long()
    result = riskrun.train(module, (x[:30], y[:30]), val=(x[30:], y[30:]), epochs=40, lr=1, **QUIET)
    loss = torch.nn.functional.cross_entropy(module(x[30:]), y[30:]).item()
    val = result.metrics.query("split == 'val'")["mean"]
    assert loss == pytest.approx(val.min(), 1e-5) and loss < val.iloc[-1]


def test_held_out_rows_keep_clusters_whole_and_come_last_in_time(cli):
    table = noisy().assign(patient=np.arange(600) // 10, day=np.arange(600) % 97)
    table.to_csv("t.csv", index=False)
    table.index += 1
    cli(f"{TRAIN} model=trees epochs=1 dataset.cluster=patient output_dir=a")
    train, val = (set(table["patient"][list(ids("a")[name])]) for name in ("train", "val"))
    assert val and not train & val
    cli(f"{TRAIN} model=trees epochs=1 dataset.time=day output_dir=b")
    assert table["day"][list(ids("b")["train"])].max() < table["day"][list(ids("b")["val"])].min()


def test_pretrained_weights_bring_the_fine_tuning_settings(cli):
    train = "train dataset=image_folder dataset.root=photos"
    assert planned(cli, train) == planned(cli, f"{train} experiment=finetune")
    tuned, fresh = planned(cli, f"{train} -m model.pretrained=true,false epochs=3")
    assert (tuned["optimizer"], tuned["lr"], tuned["epochs"]) == ("adamw", "auto", 3)
    assert (fresh["optimizer"], fresh["lr"], fresh["warmup"]) == ("sgd", 0.01, 0)
    assert planned(cli, f"{train} optimizer=sgd")[0]["lr"] == 0.01
    # A value in the user's file counts as given, even if it is the dataset's own.
    Path("mine.yaml").write_text("defaults: [config, _self_]\nepochs: 10\nhead_lr: null\n")
    (own,) = planned(cli, f"{train} --config-dir . --config-name mine")
    assert (own["optimizer"], own["epochs"], own["head_lr"]) == ("adamw", 10, None)


def test_the_papers_experiments_keep_their_last_epoch_and_their_update(cli):
    for keys in ("", "-m experiment=figure1", "-m experiment=figure2 seed=0 objective=mean"):
        for job in planned(cli, f"train {keys}"):
            assert (job["optimizer"], job["noise"], job["warmup"]) == ("sgd", 1, 0)
    cli("train epochs=2 plots=false output_dir=r")
    assert set(ids("r")) == {"train", "test"}


PARENT = {"optimizer": "momentum", "momentum": 0.5, "weight_decay": 0.01, "batch_size": 50}
PARENT |= {"noise": 0.1, "epochs": 2, "seed": 3}


def test_init_inherits_every_setting_that_is_not_given(cli):
    noisy()
    keys = f"{words(PARENT)} dataset.group=site objective=group_cvar alpha=0.6 loss=brier"
    cli(f"{TRAIN} {keys} select=objective output_dir=parent")
    parent = saved("parent") | {"init": str(Path("parent").resolve())}
    assert planned(cli, "train init=parent") == [parent]
    (child,) = planned(cli, "train init=parent alpha=0.9 noise=0")
    objective = parent["objective"] | {"alpha": 0.9}
    assert child == parent | {"objective": objective, "noise": 0, "select": "group_cvar_0.9"}

    Path("mine.yaml").write_text("defaults: [config, _self_]\ninit: parent\nbatch_size: 256\n")
    (own,) = planned(cli, f"{TRAIN} dataset.group=site --config-dir . --config-name mine")
    assert own | {"risks": 0} == parent | {"batch_size": 256, "risks": 0}

    cli("train init=parent output_dir=command")
    source = TableSource(path="t.csv", target="y", group="site")
    riskrun.train("linear", source, init="parent", output_dir="python")
    assert Path("python/metrics.csv").read_text() == Path("command/metrics.csv").read_text()

    cli("calibrate parent costs=[[0,1],[9,0]] objective=mean output_dir=costly")
    with pytest.raises(InputError, match="Start from its parent run"):
        riskrun.train("linear", source, init="costly")


def test_a_parent_from_python_hands_on_its_named_parts(cli, refused):
    noisy()
    source = TableSource(path="t.csv", target="x0")
    riskrun.train("linear", source, loss="huber_2", epochs=1, output_dir="a", **QUIET)
    assert planned(cli, "train init=a")[0]["loss"] == {"kind": "huber", "delta": 2}
    own = riskrun.risks.Distortion(torch.sqrt)
    riskrun.train("linear", source, objective=own, epochs=1, output_dir="b", **QUIET)
    assert "sqrt, was a Python object. Give the objective again" in refused("train init=b")
    assert planned(cli, "train init=b objective=max")[0]["risks"] == ["mean"]


def test_seeds_that_start_from_their_own_parents_are_one_method(cli):
    quick = "epochs=2 plots=false risks=[mean]"
    cli(f"train -m {quick} lr=0.1,1 seed=0,1 output_dir=first")
    text = "defaults: [config, _self_]\ninit: first/mean,seed=${seed},lr=${lr}\n"
    Path("mine.yaml").write_text(text)
    cli(f"train -m --config-dir . --config-name mine {quick} lr=0.1 seed=0,1 output_dir=second")
    assert riskrun.report("second").tables[0].rows[0][1] == "2"  # the column of runs
    # Parents of two methods stay apart, and so do two parents under one seed.
    for name, (lr, parent, seed) in {"a": (0.1, 0, 0), "b": (1, 1, 1), "c": (0.1, 1, 0)}.items():
        cli(f"train lr=0.1 seed={seed} output_dir={name} init=first/mean,seed={parent},lr={lr}")
    for other in "bc":
        cli(f"report a {other} output_dir=a{other}")
        assert list(pd.read_csv(f"a{other}/tradeoff.csv")["runs"]) == [1, 1]
