"""Which members a blend has, on linear tables, for many classes, and by ``model.members``."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss
from support import ROOT, houses

import riskrun
from riskrun.data import Task
from riskrun.data.examples import Examples
from riskrun.models import Auto
from riskrun.risks import Mean
from riskrun.training.blend.catalog import choose_members
from riskrun.training.blend.member import Folds
from riskrun.training.blend.trees import with_mean_targets
from riskrun.training.criterion import Criterion
from riskrun.training.losses import LOSSES

TRAIN = "train dataset=table dataset.path=t.csv risks=[mean] plots=false model=auto"


def said(outcome):
    return " ".join(outcome.out.split())


def blobs(classes, n, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) % classes
    return 1.5 * rng.normal(size=(classes, 8))[y] + rng.normal(size=(n, 8)), y


def folds_of(classes, n):
    split = Examples(np.arange(n), targets=torch.arange(n) % classes)
    task = Task([8], [*map(str, range(classes))])
    criterion = Criterion(split, task, LOSSES["cross_entropy"], Mean())
    return Folds(torch.zeros(n, 8), criterion, np.arange(n) % 5)


def test_the_blend_as_shipped_comes_near_the_noise_of_a_curved_table(cli):
    """The one test of all members with their full steps."""
    rng = np.random.default_rng(0)
    x, z, kind = rng.uniform(-2, 2, 500), rng.normal(size=500), rng.choice([*"abc"], 500)
    truth = 4 * np.sin(2 * x) + 2 * x * z + 3 * (kind == "b")
    table = pd.DataFrame({"x": x, "z": z, "kind": kind, "y": truth + rng.normal(size=500)})
    table.to_csv("t.csv", index=False)
    cli(f"{TRAIN} dataset.target=y output_dir=r")
    test = np.load("r/losses.npz")["test_ids"] - 1
    errors = (riskrun.predict("r", table)["prediction"] - truth)[test] ** 2
    assert errors.mean() < 0.3  # the noise has a variance of 1, and a line leaves about 12
    members = pd.read_csv("r/members.csv").query("split == 'out_of_fold'").set_index("member")
    curved = members["mean"].drop("linear")
    assert len(curved) == 5 and curved.max() < members["mean"]["linear"] / 3


@pytest.mark.parametrize(("spread", "objective"), [(2, "mean"), (3, "mean"), (1, "cvar_0.2")])
def test_a_line_in_a_skewed_input_is_matched(small_members, spread, objective):
    rng = np.random.default_rng(spread)
    x = np.c_[rng.lognormal(0, spread, 1000), rng.normal(size=1000)]
    y = x @ [3, 1] + rng.normal(size=1000)
    train, test = (x[:500], y[:500]), (x[500:], y[500:])
    design = np.c_[x, np.ones(1000)]
    line = design[500:] @ np.linalg.lstsq(design[:500], y[:500])[0]
    result = riskrun.train("auto", train, test, objective=objective, risks=[])
    assert result.losses["test"].mean() < 1.1 * np.mean((line - y[500:]) ** 2)


def test_a_line_goes_on_beyond_training_with_a_warning(cli, small_members, caplog):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 500)
    pd.DataFrame({"x": x, "y": 3 * x + rng.normal(size=500)}).to_csv("t.csv", index=False)
    assert "linear 1.00. The other" in said(cli(f"{TRAIN} dataset.target=y output_dir=r"))
    model = riskrun.load("r")
    model.predict({"x": [-4, 5, None, 14]})
    assert "1 row(s) are unfamiliar" in caplog.text and "row 3 is missing" in caplog.text
    found = model.predict({"x": [5, 20, 100, -10]})["prediction"]
    assert found.tolist() == pytest.approx([15, 60, 300, -30], rel=0.02)
    assert "3 row(s) are unfamiliar" in caplog.text and "row 2, 3, 4" in caplog.text
    assert "'x' in row 2 is 20, where training had" in caplog.text


def test_a_slight_curve_is_not_given_up_for_the_line(small_members):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (1000, 1))
    y = x[:, 0] + 0.7 * np.sin(x[:, 0]) + rng.normal(size=1000)
    model = riskrun.train(Auto(members=["linear", "kernel"]), (x, y), risks=[]).model
    assert "kernel" in model.members


def test_fifty_classes_give_a_small_model_as_good_as_the_right_one(small_members):
    x, y = blobs(50, 1600)
    train, test = (x[:600], y[:600]), (x[600:], y[600:])
    result = riskrun.train("auto", train, test, risks=[], plots=False, output_dir="r")
    right = LinearDiscriminantAnalysis().fit(*train).predict_proba(test[0])
    assert result.losses["test"].mean() < 1.1 * log_loss(test[1], right)
    assert Path("r/model.pt").stat().st_size < 1e6
    assert not result.model.calibration.slopes.eq(1).all()
    chances = riskrun.predict("r", test[0]).filter(like="probability_")
    assert log_loss(test[1], chances) == pytest.approx(result.losses["test"].mean(), rel=1e-4)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_discriminant_is_scikit_learns(classes):
    x, y = blobs(classes, 3000)
    x = x + 2 * np.random.default_rng(1).normal(size=x.shape)
    ours = riskrun.train(Auto(members=["discriminant"]), (x, y), risks=[]).predict(x)
    theirs = LinearDiscriminantAnalysis().fit(x, y).predict_proba(x)
    assert np.abs(ours.filter(like="probability_").to_numpy() - theirs).mean() < 0.02


@pytest.mark.parametrize(
    ("classes", "n", "forests"), [(10, 100, 3), (50, 600, 0), (50, 5000, 1), (150, 10_000, 0)]
)
def test_the_trees_of_many_classes_are_bounded(classes, n, forests):
    members = choose_members(folds_of(classes, n))
    rounds = [member.rounds for name, member in members.items() if name.endswith("trees")]
    assert len(rounds) == forests and (classes <= 10 or sum(rounds) * classes <= 3000)


def test_no_target_reaches_the_inputs_of_its_own_row_or_of_a_model_judged_on_it():
    codes, fold = torch.arange(120)[:, None] % 7 + 1.0, np.arange(120) % 3

    def inputs(y):
        split = Examples(np.arange(120), targets=y)
        criterion = Criterion(split, Task([1]), LOSSES["squared"], Mean())
        return with_mean_targets(Folds.of(codes, criterion, fold, [0]), 0, seed=0)

    y = torch.randn(120, dtype=torch.float64)
    before = inputs(y)
    assert not before[:, 0].any() and before[:, 1].std() > 0.05
    assert torch.equal(inputs(y + torch.from_numpy(fold == 0)), before)
    changed = inputs(y + (torch.arange(120) == 1))
    assert torch.equal(changed[1], before[1]) and not torch.equal(changed, before)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("dataset.target=price model.members=[tree]", "Did you mean trees?"),
        ("dataset.target=price model.members=[]", "is empty"),
        ("dataset.target=town model.members=[kernel,log_trees]", "regression, and log_trees needs"),
        ("dataset.target=town model.members=balanced_trees", "dataset.group"),
    ],
)
def test_members_that_cannot_be_had_are_refused(refused, words, expected):
    houses().to_csv("t.csv", index=False)
    assert expected in " ".join(refused(f"{TRAIN} {words}").split())


@pytest.mark.parametrize("name", ["line", "classes"])
def test_a_blend_that_the_release_began_ends_as_it_did_there(cli, name):
    """Commit 8a2cadd wrote these folders, and ``expected.json`` when it resumed them."""
    shutil.copytree(ROOT / "tests/released/format2_unfinished", ".", dirs_exist_ok=True)
    expected = json.loads(Path("expected.json").read_text())[name]
    cli(f"resume {name}")
    assert list(pd.read_csv(f"{name}/members.csv")["member"].unique()) == expected["members"]
    found = pd.read_csv(f"{name}/metrics.csv")["objective"]
    np.testing.assert_allclose(found, expected["objective"], rtol=2e-3)
