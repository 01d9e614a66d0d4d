"""``model=auto`` and ``model=trees``."""

import json
import signal
from pathlib import Path

import cvxpy
import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
from support import assert_same_run

import riskrun
from riskrun import risks
from riskrun.data import TableSource, Task
from riskrun.data.examples import Examples
from riskrun.models import Auto, Trees
from riskrun.models.blend import matern
from riskrun.training.blend import catalog, member
from riskrun.training.blend import weights as blending
from riskrun.training.blend.kernel import KernelMember
from riskrun.training.blend.member import assign_folds
from riskrun.training.blend.networks import NetworkMember
from riskrun.training.criterion import Criterion
from riskrun.training.losses import LOSSES, Loss
from riskrun.training.trainer import Trainer

TRAIN = "train dataset=table dataset.path=t.csv risks=[mean] plots=false"
pytestmark = pytest.mark.usefixtures("small_members")


def curved(n=400, seed=0):
    """A curve, a category, skewed noise, and missing values that matter."""
    rng = np.random.default_rng(seed)
    x, z, kind = rng.uniform(-2, 2, n), rng.normal(size=n), rng.choice(["a", "b", "c"], n)
    absent = rng.random(n) < 0.2
    y = 10 * np.sin(2 * x) + 5 * (kind == "b") + 12 * absent + rng.exponential(1, n)
    return pd.DataFrame({"x": x, "z": np.where(absent, np.nan, z), "kind": kind, "y": 1000 + y})


def rows(n, **more):
    return Examples(np.arange(n), targets=torch.arange(n) % 2, **more)


def test_a_blend_predicts_what_it_reports_and_works_like_any_run(cli, monkeypatch):
    monkeypatch.setattr(catalog, "MIN_ROWS_TO_TILT", 0)
    (table := curved()).to_csv("t.csv", index=False)
    out = cli(f"{TRAIN} dataset.target=y model=auto objective=cvar alpha=0.2 output_dir=r").out
    assert "out of fold" in out and "test, constant" in out and "model=auto usually" not in out
    losses, predicted = np.load("r/losses.npz"), riskrun.predict("r", table)["prediction"]
    errors = ((predicted - table["y"]) ** 2).to_numpy()
    np.testing.assert_allclose(errors[losses["test_ids"] - 1], losses["test"], rtol=1e-6)
    # The noise alone has a variance of 1. The training rows are judged out of fold.
    assert (
        losses["test"].mean() < 3
        and errors[losses["train_ids"] - 1].mean() < losses["train"].mean()
    )

    members = pd.read_csv("r/members.csv").query("split == 'out_of_fold'")
    final = pd.read_csv("r/metrics.csv").query("split == 'train'").iloc[-1]
    assert len(members) == 8 and (members["weight"] >= 0).all()
    assert final["cvar_0.2"] < members["cvar_0.2"].min() * 1.05
    again = riskrun.assess_runs("r", loss="absolute", risks=["mean"]).table.columns["r"].losses
    np.testing.assert_allclose(again**2, losses["test"], rtol=1e-6)
    assert torch.load("r/model.pt") and "done" in cli("resume r").out
    cli("report r")


def test_a_killed_blend_refits_no_member_and_ends_the_same(cli, monkeypatch):
    curved(120).to_csv("t.csv", index=False)
    train, epoch = f"{TRAIN} dataset.target=y model=auto model.folds=3", Trainer._run_epoch
    cli(f"{train} output_dir=whole")

    def killed(self, number, bar):
        if number == 4:
            raise SystemExit  # as a kill does, this writes no checkpoint
        epoch(self, number, bar)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Trainer, "_run_epoch", killed)
        cli(f"{train} output_dir=cut")
    with monkeypatch.context() as patch:  # then Ctrl-C, in the middle of the fifth member
        step = NetworkMember.fit
        patch.setattr(
            NetworkMember,
            "fit",
            lambda *a: signal.raise_signal(signal.SIGTERM) or step(*a),
        )
        out = cli("resume cut", code=130).out
    assert "Member 4" in out and "Member 3" not in out and "Member 5" not in out
    assert "Member 4" not in cli("resume cut").out
    assert Path("whole/metrics.csv").read_text() == Path("cut/metrics.csv").read_text()
    pd.testing.assert_frame_equal(
        *(riskrun.predict(r, "t.csv") for r in ("whole", "cut")), check_exact=True
    )


def test_a_time_limit_leaves_members_out(cli, monkeypatch):
    ticks = iter(range(10**9))
    monkeypatch.setattr(member, "time", type("Clock", (), {"monotonic": lambda: next(ticks) / 20}))
    curved(120).to_csv("t.csv", index=False)
    out = cli(f"{TRAIN} dataset.target=y model=auto model.seconds=3 output_dir=r").out
    assert "left no time" in " ".join(out.split()) and next(ticks) / 20 < 3.5
    assert 0 < pd.read_csv("r/metrics.csv")["epoch"].max() < 6
    cli("report r")
    assert "already done" in cli("resume r").out


def test_classes_with_weights_and_an_own_loss():
    table = curved(600)
    x, y = table[["x"]].to_numpy(), np.digitize(table["y"], [997, 1008])
    costs = torch.tensor([1.0, 1.0, 20.0])

    def costly(logits, targets):
        return torch.nn.functional.cross_entropy(logits, targets, reduction="none") * costs[targets]

    shares = [
        (
            riskrun.train(Auto(folds=2), data, risks=[], **keys).predict(x)["prediction"] == "2"
        ).mean()
        for data, keys in (((x, y), {}), ((x, y), {"loss": costly}), ((x, y, costs[y]), {}))
    ]
    assert shares[0] + 0.2 < shares[1] == pytest.approx(shares[2], abs=0.1)


def test_a_blend_lifts_the_worst_group(cli, monkeypatch):
    monkeypatch.setattr(catalog, "MIN_ROWS_TO_TILT", 0)
    keys = "dataset.group=class model=auto model.folds=2 risks=[group_max] plots=false"
    assert "tilted_network" in cli(f"train {keys} objective=group_max output_dir=r").out
    rare = np.load("r/examples.npz")["test_classes"] == "1"
    right = (np.load("r/losses.npz")["test_predictions"] == "1") == rare
    assert min(right[rare].mean(), right[~rare].mean()) > 0.7  # under the mean, none is found


def test_the_weights_minimise_the_risk_as_a_convex_solver_does(monkeypatch):
    monkeypatch.setattr(blending, "NOISE_FACTOR", 0)
    monkeypatch.setattr(blending, "WEIGHT_PENALTY", 0)
    rng = np.random.default_rng(0)
    truth = rng.normal(size=500)
    y, scores = (
        truth + rng.exponential(size=500),
        truth[:, None] * [1, 1, -1] + rng.normal(size=(500, 3)),
    )
    split = Examples(np.arange(500), targets=torch.tensor(y))
    criterion = Criterion(split, Task([1]), LOSSES["squared"], risks.CVaR(0.1))
    members = list(torch.tensor(scores).split(1, 1))
    weights, intercept, _ = blending.fit_weights(members, criterion)
    w, b = cvxpy.Variable(3, nonneg=True), cvxpy.Variable()
    best = cvxpy.Problem(
        cvxpy.Minimize(cvxpy.sum_largest((scores @ w + b - y) ** 2, 50) / 50)
    ).solve()
    reached = criterion.risk(torch.tensor(scores) @ weights[:, None] + intercept)
    assert reached.item() == pytest.approx(best, rel=1e-4) and weights[2] == 0


def blended(scores, targets, task, loss, objective):
    split = Examples(np.arange(len(targets)), targets=targets)
    criterion = Criterion(split, task, LOSSES[loss], objective)
    return torch.cat(blending.fit_weights(list(scores.split(1, 1)), criterion)[:2])


def test_the_weights_follow_a_skewed_tail_but_not_one_outlier():
    x = torch.randn(1000, 1, dtype=torch.float64)
    outlier, skewed = torch.randn(1000) / 10, torch.empty(1000).exponential_()
    outlier[0] = 20
    found = [
        [blended(x, x[:, 0] + noise, Task([1]), "squared", risk) for noise in (outlier, skewed)]
        for risk in (risks.Mean(), risks.CVaR(0.05))
    ]
    torch.testing.assert_close(found[1][0], found[0][0])
    # For Exp(1) noise, the best constants are 1 and about 2.
    assert found[0][1][1] + 0.6 < found[1][1][1] < 2.3


def test_classes_that_are_told_apart_perfectly_get_no_boundless_confidence():
    y = torch.arange(100) % 2
    logits = (2.0 * y - 1)[:, None] * (1 + torch.rand(100, 3, dtype=torch.float64))
    point = blended(logits, y, Task([1], ["a", "b"]), "cross_entropy", risks.Mean())
    assert 1 < point[:3].sum() < 3


@pytest.mark.parametrize(("outlier", "constant"), [(1e5, 0), (0, 1e5)])
def test_neither_an_outlier_nor_a_constant_in_the_loss_moves_the_weights(outlier, constant):
    y = torch.randn(400, dtype=torch.float64)
    scores = [y[:, None] + size * torch.randn(400, 1) for size in (0.1, 3, 3)]
    y[0] += outlier
    split = Examples(np.arange(400), targets=y)
    loss = Loss("own", lambda predicted, true: (predicted - true).abs() + constant)
    weights = blending.fit_weights(scores, Criterion(split, Task([1]), loss, risks.Mean()))[0]
    assert weights.tolist() == pytest.approx([1, 0, 0], abs=0.03)


def test_a_good_model_is_not_called_constant_for_weightless_rows_or_a_shifted_loss():
    x = np.linspace(0, 1, 200)[:, None]
    y, weights = np.where(np.arange(200) % 3, x[:, 0], -9999), np.arange(200) % 3 > 0
    data, keys = (x, y, weights), {"epochs": 3, "risks": [], "infer": False}
    assert not riskrun.train("trees", data, data, **keys).warnings
    data, keys["loss"] = (x, x[:, 0]), lambda predicted, true: (predicted - true).abs() + 1e4
    assert not riskrun.train("trees", data, data, **keys).warnings


def test_a_dozen_rows_give_a_modest_model():
    """They may teach nothing, but the result must not be far worse than a constant."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1012, 5))
    y = 2 * x[:, 0] + x[:, 2] * x[:, 3] + rng.normal(size=1012)
    for targets, most in ((y, 1.5 * y.var()), ((y > 0).astype(int), 0.75)):
        train, test = (x[:12], targets[:12]), (x[12:], targets[12:])
        assert riskrun.train("auto", train, test, risks=[]).losses["test"].mean() < most


def test_a_blend_says_when_it_does_not_follow_the_objective(cli):
    curved(60).to_csv("t.csv", index=False)
    out = cli(f"{TRAIN} dataset.target=y model=auto model.folds=2 objective=cvar_0.9").out
    assert "mostly the best weights for the mean" in " ".join(out.split())


def test_effects_that_multiply_get_a_member_on_the_logarithm(cli):
    x = np.random.default_rng(0).integers(2, size=(400, 6))
    table = pd.DataFrame(x).add_prefix("x").assign(y=np.exp(0.7 * x.sum(1)) - 1)
    table.to_csv("t.csv", index=False)
    cli(f"{TRAIN} dataset.target=y dataset.task=regression model=auto model.folds=2 output_dir=r")
    members, losses = pd.read_csv("r/members.csv").set_index("member"), np.load("r/losses.npz")
    assert members["weight"]["log_trees"].min() > 0
    assert members["mean"]["log_trees"].max() < table["y"].var() / 2
    errors = (riskrun.predict("r", table)["prediction"] - table["y"]) ** 2
    np.testing.assert_allclose(errors[losses["test_ids"] - 1], losses["test"], 1e-5, 1e-9)


def fitted_kernel(x, y, min_rows):
    """The folds, the model and its out-of-fold scores."""
    split, task = Examples(np.arange(len(y)), targets=y), Task([2], min_rows=min_rows)
    criterion = Criterion(split, task, LOSSES["squared"], risks.Mean())
    folds = member.Folds(x, criterion, np.arange(len(y)) % 3)
    fitting = KernelMember(steps=6).fit(folds, 0, member.TimeBudget())
    with pytest.raises(StopIteration) as end:
        while True:
            next(fitting)
    return folds, *end.value.value


def test_the_sparse_kernels_out_of_fold_scores_are_those_of_refitting():
    x = torch.randn(60, 2, generator=torch.Generator().manual_seed(0))
    y = x[:, 0].sin().double() + 0.1 * x[:, 1].sign()
    folds, model, scores = fitted_kernel(x, y, min_rows=5)
    centres, slopes = (model.state["cells"][name].double() for name in ("points", "coefficients"))
    cross, prior = (
        matern(p, centres, model.state["rough"]) + 1 for p in (model.points(x), centres)
    )
    prior += 1e-5 * torch.eye(60)
    noise = (cross.T @ (y - model(x)[:, 0]) / (prior @ slopes)).median()
    fitted, held = folds.train_rows(1), folds.held_out(1)
    gram = cross[fitted].T @ cross[fitted] + noise * prior
    solved = torch.linalg.solve(gram, cross[fitted].T @ y[fitted])
    torch.testing.assert_close(scores[held, 0], cross[held] @ solved, atol=1e-3, rtol=0)


def test_the_exact_kernels_out_of_fold_scores_are_those_of_refitting():
    x = torch.randn(60, 2, generator=torch.Generator().manual_seed(0))
    y = x[:, 0].sin().double() + 0.1 * x[:, 1].sign()
    folds, model, scores = fitted_kernel(x, y, min_rows=1)
    points, cell = model.points(x), model.state["cells"]
    kernel = matern(points, points, model.state["rough"]) + 1
    noise = ((y - model(x)[:, 0]) / cell["coefficients"]).median()
    fitted, held = folds.train_rows(1), folds.held_out(1)
    solved = torch.linalg.solve(kernel[fitted][:, fitted] + noise * torch.eye(40), y[fitted])
    torch.testing.assert_close(scores[held, 0], kernel[held][:, fitted] @ solved, atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_clusters_and_times_together(seed):
    labels = np.random.default_rng(seed).geometric(0.3, 90).clip(max=6 + seed)
    for more in ({"clusters": labels.astype(str)}, {"times": labels * 1.5}):
        fold = assign_folds(rows(90, **more), 5, seed, True)
        assert set(fold) == set(range(5)) and pd.Series(fold).groupby(labels).nunique().max() == 1
    assert (np.diff(fold[np.argsort(labels)]) >= 0).all()
    assert (
        pd.crosstab(assign_folds(rows(90), 5, seed, True), np.arange(90) % 2).eq(9).all(axis=None)
    )


def test_what_a_blend_refuses(refused, photos):
    curved(9).to_csv("t.csv", index=False)
    assert "at least 10 training rows" in refused(f"{TRAIN} dataset.target=y model=auto")
    assert "needs a table" in refused(
        f"train dataset=image_folder dataset.root={photos} model=auto"
    )
    assert "no gradient" in refused("train model=trees loss=zero_one")


def test_untilted_trees_are_lightgbms():
    table = curved().drop(columns="kind").astype("float32")
    x, y = table[["x", "z"]].fillna(9).to_numpy()[:, :1], table["y"].to_numpy(float)
    ours = riskrun.train(Trees(tilt=0), (x, y), epochs=3, lr=0.1, risks=[], select=None).predict(x)
    theirs = lightgbm.LGBMRegressor(
        n_estimators=30, min_child_samples=10, min_data_in_bin=5, n_jobs=1, verbose=-1
    )
    np.testing.assert_allclose(ours["prediction"], theirs.fit(x, y).predict(x), rtol=1e-6)


def test_trees_select_resume_and_tilt(cli):
    curved().to_csv("t.csv", index=False)
    train = (
        f"{TRAIN} dataset.target=y model=trees objective=cvar alpha=0.1 lr=0.3 "
        "dataset.val_fraction=0.25 select=objective"
    )
    assert "test, last epoch" in cli(f"{train} epochs=12 output_dir=whole").out
    cli(f"{train} epochs=5 output_dir=cut")
    cli("resume cut epochs=12")
    assert_same_run("whole", "cut")
    best, losses = (
        json.loads(Path("cut/run.json").read_text())["best_epoch"],
        np.load("cut/best_losses.npz"),
    )
    errors = (riskrun.predict("cut", "t.csv")["prediction"] - curved()["y"]) ** 2
    np.testing.assert_allclose(errors[losses["test_ids"] - 1], losses["test"], rtol=1e-6)
    assert 0 < best < 12
    assert pd.read_csv("cut/worst.csv").query("split == 'test'")["loss"].max() == pytest.approx(
        losses["test"].max()
    )

    cli(f"{train} epochs=1 model.leaves=4 -m model.tilt=0,0.8 output_dir=s")
    fitted = pd.read_csv("s/summary.csv").query("split == 'train'")
    assert fitted["cvar_0.1"].iloc[1] < fitted["cvar_0.1"].iloc[0]


def test_trees_on_inputs_that_never_vary():
    result = riskrun.train("trees", (np.ones((30, 2)), np.arange(30.0)), epochs=2, risks=[])
    assert result.predict(np.ones((1, 2)))["prediction"][0] == pytest.approx(14.5)


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_outliers_spoil_neither_trees_nor_a_column(loss):
    dirty, new, errors = curved(), curved(seed=1), []
    dirty.loc[[3, 5], "y"], dirty.loc[7, "x"] = 1e6, 1e12
    for table in (curved(), dirty):
        table.to_csv("t.csv", index=False)
        source = TableSource(path="t.csv", target="y", test_fraction=0)
        result = riskrun.train("trees", source, loss=loss, epochs=15, risks=[])
        errors.append((result.predict(new)["prediction"] - new["y"]).abs().mean())
    assert errors[1] < 1.15 * errors[0] and not result.warnings


def test_trees_follow_a_class_weighted_loss_as_they_do_sample_weights():
    x, costs = curved()[["x"]].to_numpy(), torch.tensor([1.0, 20.0])
    y = (curved()["y"] > 1008).to_numpy().astype(int)
    weighted = torch.nn.CrossEntropyLoss(costs, reduction="none")  # its weights are float32
    shares = [
        riskrun.train(Trees(tilt=0), data, epochs=10, risks=[], **keys).predict(x)["probability_1"]
        for data, keys in (((x, y), {"loss": weighted}), ((x, y, costs[y]), {}), ((x, y), {}))
    ]
    assert abs(shares[0] - shares[1]).mean() < 0.05 < 0.15 < (shares[0] - shares[2]).mean()


def test_keys_that_a_model_ignores_make_no_duplicate(cli):
    outcome = cli("train -m model=auto lr=0.1,0.01 --cfg job")
    assert outcome.out.count("\nepochs:") == 1 and "no use for: lr" in outcome.err
