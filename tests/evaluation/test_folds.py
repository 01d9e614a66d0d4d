"""``dataset.folds``: how the rows are cut, and how reports and assessments pool them."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from support import houses

from riskrun.data import TableSource

TABLE = "dataset=table dataset.path=houses.csv dataset.target=price plots=false"
OWN = """
import torch

def plain():
    x = torch.arange(40.0)[:, None]
    return x, x[:, 0] / 2

def folded(folds):
    return torch.randn(10 * folds, 1), torch.randn(10 * folds)
"""


@pytest.fixture(autouse=True)
def table(monkeypatch):
    monkeypatch.setattr("riskrun.reports.sweep.plot_sweep", lambda *_: [])
    rng = np.random.default_rng(0)
    made = houses(150).assign(street=rng.integers(0, 25, 150), day=rng.integers(0, 40, 150))
    made.to_csv("houses.csv", index=False)
    return made


def cut(count, target="price", **keys):
    """Each fold's rows of the file, by split."""
    sources = (
        TableSource(path="houses.csv", target=target, folds=count, fold=k, **keys)
        for k in range(count)
    )
    return [{name: split.ids - 1 for name, split in s.load().splits.items()} for s in sources]


def test_each_row_is_held_out_once_and_classes_are_shared_out(table):
    folds = cut(4, "town", val_fraction=0.2)
    assert sorted(np.concatenate([fold["test"] for fold in folds])) == list(range(150))
    assert all(sorted(np.concatenate([*fold.values()])) == list(range(150)) for fold in folds)
    counts = pd.DataFrame([table["town"][fold["test"]].value_counts() for fold in folds])
    assert (counts.max() - counts.min()).max() <= 1
    assert list(cut(4, "town", seed=1)[0]["test"]) != list(folds[0]["test"])


def test_a_cluster_stays_in_one_fold(table):
    folds = cut(4, cluster="street", val_fraction=0.2)
    assert sorted(np.concatenate([fold["test"] for fold in folds])) == list(range(150))
    for fold in folds:
        assert sum(table["street"][rows].nunique() for rows in fold.values()) == 25
        assert 30 <= len(fold["test"]) <= 45


def test_a_fold_in_time_trains_on_earlier_rows_alone(table):
    folds, day = cut(4, time="day", val_fraction=0.2), table["day"]
    for fold in folds:
        assert day[fold["train"]].max() < day[fold["val"]].min()
        assert day[fold["val"]].max() < day[fold["test"]].min()
    held = np.concatenate([fold["test"] for fold in folds])
    assert sorted(held) == list(np.flatnonzero(day >= day[held].min()))
    assert 110 <= len(held) <= 130


def test_reports_and_assess_pool_the_folds_as_sklearn_does(cli, table):
    keys = "dataset.folds=3 optimizer=exact objective=mean,cvar alpha=0.2 risks=[mean]"
    said = cli(f"train -m {TABLE} {keys} output_dir=s").out
    assert "3 folds are pooled" in said and said.count("Regression on 'price'") == 1
    fold_of = np.empty(150, int)
    for k in range(3):
        splits = pd.read_csv(f"s/mean,dataset.fold={k}/splits.csv")
        fold_of[splits["id"][splits["split"] == "test"] - 1] = k
    x, y = pd.get_dummies(table.drop(columns="price"), drop_first=True), table["price"]
    predicted = cross_val_predict(LinearRegression(), x, y, cv=PredefinedSplit(fold_of))
    losses = np.sort((predicted - y) ** 2)
    expected = pytest.approx([losses.mean(), losses[-30:].mean()], rel=1e-3)
    pooled = pd.read_csv("s/pooled.csv", index_col="run")
    assert list(pooled.loc["mean", ["mean", "cvar_0.2"]]) == expected

    pd.DataFrame({"id": range(1, 151), "prediction": predicted + 5000}).to_csv("b.csv", index=False)
    cli("assess s predictions=b.csv risks=[mean,cvar_0.2] plots=false output_dir=a")
    risks = pd.read_csv("a/risks.csv", index_col="model")
    assert set(risks.index) == {"mean", "cvar_0.2", "b"} and set(risks["method"]) == {"bootstrap"}
    assert list(risks.loc["mean", "value"]) == expected
    pairs = pd.read_csv("a/comparisons.csv").query("risk == 'mean'")
    assert len(pairs) == 3
    assert list(pairs.query("model_a == 'mean' and model_b == 'b'")["verdict"]) == ["better"]

    shutil.rmtree("s/mean,dataset.fold=1")
    assert "Not pooled" in cli("report s").out
    assert list(pd.read_csv("s/pooled.csv")["run"]) == ["cvar_0.2"]


def test_methods_on_other_folds_are_not_paired_and_a_bounded_loss_is_not_certified(cli):
    cli("train -m dataset.folds=2 dataset.seed=0,1 epochs=1 plots=false risks=[mean] output_dir=s")
    said = cli("assess s loss=zero_one risks=[mean] plots=false output_dir=a").out
    assert "2 different sets of examples" in " ".join(said.split())
    assert list(pd.read_csv("a/risks.csv")["method"]) == ["bootstrap"] * 2


def test_each_fold_has_its_own_search_and_the_choices_are_pooled(cli):
    keys = "dataset.folds=2 dataset.val_fraction=0.25 epochs=2 risks=[mean] trials=2"
    keys += " objective=cvar select=cvar_0.5 alpha=interval(0.1,0.9)"
    cli(f"train -m {TABLE} {keys} output_dir=s")
    trials = pd.read_csv("s/trials.csv")
    assert list(trials["dataset.fold"][trials["chosen"]]) == [0, 1]
    assert list(pd.read_csv("s/pooled.csv")["folds"]) == [2]


def test_an_own_dataset_is_cut_unless_it_takes_folds_itself(cli, monkeypatch):
    Path("own_folds.py").write_text(OWN)
    monkeypatch.setattr(sys, "path", list(sys.path))
    keys = "train model=linear dataset.folds=2 epochs=1 plots=false risks=[mean]"
    cli(f"{keys} dataset._target_=own_folds.plain output_dir=cut")
    cli(f"{keys} dataset._target_=own_folds.folded output_dir=own")
    assert list(pd.read_csv("cut/pooled.csv")["folds"]) == [2]
    assert len(pd.read_csv("own/splits.csv")) == 20


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("dataset.folds=1", "at least 2"),
        ("dataset.fold=0", "needs the number of folds"),
        ("dataset.folds=3 dataset.fold=3", "from 0 to 2"),
        ("dataset.folds=4 dataset.cluster=town", "at least 4 clusters"),
        ("dataset.folds=2 dataset.test_path=houses.csv", "already has one"),
    ],
)
def test_folds_that_cannot_be_cut_are_refused(refused, keys, cause):
    assert cause in refused(f"train {TABLE} {keys}")
