"""``riskrun assess`` on files and on trained runs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import QUICK

import riskrun
from riskrun import bounds, risks
from riskrun.evaluation.files.losses import LossFile

RNG = np.random.default_rng(0)
LOSSES = pd.DataFrame({"good": RNG.beta(1, 9, 900).round(4), "bad": RNG.beta(2, 3, 900).round(4)})
CLEAN = LOSSES.to_csv(index=False)


def test_an_assessment_writes_its_files_and_says_what_it_promises(cli):
    Path("l.csv").write_text(CLEAN)
    out = cli("assess losses=l.csv loss_bound=1 risks=[mean,cvar_0.1,max] output_dir=a").out
    table = pd.read_csv("a/risks.csv").set_index(["model", "risk"])
    assert list(table)[:4] == ["value", "lower", "upper", "method"]
    assert table["value"]["bad", "cvar_0.1"] == pytest.approx(LOSSES["bad"].nlargest(90).mean())
    assert (table["lower"] <= table["value"]).all() and (table["value"] <= table["upper"]).all()
    assert table["note"]["bad", "max"] == "the upper bound says nothing"
    pairs = pd.read_csv("a/comparisons.csv").set_index("risk")
    assert list(pairs["verdict"]) == ["better", "better", "cannot tell"]
    by_bands = table["upper"]["good"] - table["lower"]["bad"]
    assert pairs["difference"]["mean"] < pairs["upper"]["mean"] < by_bands["mean"]
    assert pairs["upper"]["max"] == pytest.approx(by_bands["max"])
    shortlist = pd.read_csv("a/shortlist.csv").to_numpy().tolist()
    assert shortlist == [["mean", "good"], ["cvar_0.1", "good"], ["max", "good"], ["max", "bad"]]
    np.testing.assert_array_equal(np.load("a/loss_table.npz")["bad"], LOSSES["bad"])
    assert pd.read_csv("a/worst.csv")["id"][0] == LOSSES["good"].idxmax() + 1
    plots = {"loss_cdf", "cvar_curve", "risks", "differences"}
    assert {p.stem for p in Path("a/plots").iterdir()} == plots
    page = Path("a/report.html").read_text("utf-8")
    assert page.count('src="data:image/png') == page.count("src=") == 4
    assert page.index("good is better than bad.") < page.index("<img") < page.index("at least 95%")
    assert "lower is better" in out and "good is better than bad." in out
    assert "better than #2" in out and "at least 95%" in out


FORMS = {
    "semicolons and decimal commas": LOSSES.to_csv(index=False, sep=";", decimal=","),
    "tabs": LOSSES.to_csv(index=False, sep="\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "title and blank rows": "Losses, second try\n\n" + CLEAN.replace("\n", "\n\n", 5) + ",\n",
    "pandas index": LOSSES.to_csv(),
    "shuffled pandas index": LOSSES.set_axis(RNG.permutation(900)).to_csv(),
    "index saved twice": LOSSES.rename_axis("Unnamed: 0").reset_index().to_csv(),
    "id": LOSSES.assign(example_id=RNG.permutation(900) * 7).to_csv(index=False),
    "file names and labels": LOSSES.assign(x=[f"{k}.jpg" for k in range(900)], label=1).to_csv(
        index=False
    ),
    "ids by another name": LOSSES.assign(patient=RNG.permutation(900) + 1000, fold=1).to_csv(
        index=False
    ),
    "closing statistics": pd.concat([LOSSES, LOSSES.agg(["mean", "std"])]).to_csv(),
    "a closing mean": CLEAN.replace("good", ",good").replace("\n0", "\n,0") + "Mean,0.1,0.4\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it(form):
    Path("l.csv").write_text(FORMS[form])
    table = LossFile(losses="l.csv").read()
    assert list(table.columns) == ["good", "bad"]
    np.testing.assert_array_equal(table.matrix(["good", "bad"]).T, LOSSES)


def test_other_formats():
    np.save("two.npy", LOSSES.to_numpy())
    np.save("one.npy", LOSSES["good"])
    np.savez("named.npz", ids=np.arange(900), **LOSSES)
    np.savetxt("bare.txt", LOSSES)
    LOSSES.to_parquet("l.parquet")
    LOSSES[["good"]].to_csv("comma.csv", index=False, sep=";", decimal=",")
    Path("titled.csv").write_text("My losses\n" + LOSSES[["good"]].to_csv(index=False))
    for path in Path().glob("[!.]*"):
        table = LossFile(losses=path).read()
        width = 1 if path.stem in ("one", "comma", "titled") else 2
        np.testing.assert_array_equal(table.matrix(list(table.columns)).T, LOSSES.iloc[:, :width])


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        ("a,b\n0.1,0.2\n0.3,NaN\n", "", "l.csv, row 2 (line 3), column 'b'"),
        ("a,b\n0.1,0.2\n0.3,oops\n0.2,0.1\n", "", "row 2 (line 3), column 'b': 'oops'"),
        ("a,b\n0.1,0.2\n,0.4\n", "", "row 2 (line 3), column 'a': the value is missing"),
        ('a\n0.1\n""\n0.4\n', "", "row 2 (line 3), column 'a': the value is missing"),
        ("a\ninf\n0.1\n0.4\n", "", "row 1 (line 2), column 'a': 'inf'"),
        ("a,b\n0.1,0.2\n0.3,1.5\n", "loss_bound=1", "row 2 (line 3), column 'b': the loss 1.5"),
        ("a\n-0.1\n0.2\n", "loss_bound=1", "clip=true"),
        ("a\n0.1\n0.2\n", "method=dkw", "needs loss_bound"),
        ("a\n0.1\n0.2\n", "clip=true", "needs loss_bound"),
        ("a\n0.1\n0.2\n", "delta=5", "delta must be"),
        ("a\n0.1\n0.2\n", "los_bound=1", "Did you mean loss_bound"),
        ("a,a\n0.1,0.2\n", "", "more than one column named a"),
        ("", "", "empty"),
    ],
)
def test_bad_input(refused, text, keys, expected):
    Path("l.csv").write_text(text)
    assert expected in refused(f"assess losses=l.csv {keys}")
    assert not list(Path().glob("outputs/*"))


def test_bad_arrays(refused):
    np.savez("ragged.npz", a=np.ones(3), b=np.ones(4))
    np.save("nan.npy", [[0.1, 0.2], [0.3, np.nan]])
    np.save("turned.npy", np.ones((2, 5000)))
    np.save("pickled.npy", np.array([{}]), allow_pickle=True)
    assert "same examples" in refused("assess losses=ragged.npz")
    assert "nan.npy, row 2, column 'model_2'" in refused("assess losses=nan.npy")
    assert "a column for each model" in refused("assess losses=turned.npy")
    assert "plain arrays" in refused("assess losses=pickled.npy")


def test_clipping_is_applied_and_said():
    result = riskrun.assess({"a": [0.5, 3.0]}, risks=["mean"], loss_bound=1, clip=True)
    assert result.risks["value"][0] == 0.75 and "1 were clipped" in result.statement


def test_weights_void_the_guarantee():
    result = riskrun.assess({"a": [0.0, 1.0]}, weights=[3, 1], risks=["mean"], loss_bound=1)
    assert list(result.risks.loc[0, ["value", "lower", "upper"]]) == [0.25, -np.inf, np.inf]
    assert "sample weights" in result.statement


def test_ties_at_the_edge_of_the_tail_are_shared_among_groups():
    result = riskrun.assess({"m": [9, 1, 1, 0]}, groups=list("aabb"), risks=["mean"], tail=0.5)
    assert list(result.tail["tail_shares"]["share_of_tail"]) == [0.75, 0.25]
    assert list(result.tail["groups"]["mean"]) == [5, 0.5]


def test_live_models():
    x, model = torch.randn(50, 3), torch.nn.Linear(3, 2)
    y = torch.arange(50) % 2
    result = riskrun.assess({"m": model}, (x, y), loss="zero_one", risks=["mean"])
    assert result.risks["value"][0] == pytest.approx(
        (model(x).argmax(1) != y).double().mean().item()
    )
    assert result.risks["method"][0] == "band" and model.training
    weighted = riskrun.assess(model, (x, y), loss="zero_one", risks=["mean"], weights=y, groups=y)
    assert weighted.risks["value"][0] == pytest.approx(weighted.tail["groups"]["mean"][1])
    assert weighted.risks["upper"][0] == np.inf


def test_resamples_that_never_vary_give_no_interval_but_still_compare():
    result = riskrun.assess({"a": np.zeros(200), "b": np.arange(200) % 2}, risks=["mean"])
    assert list(np.isinf(result.risks["upper"])) == [True, False]
    assert result.comparisons["verdict"][0] == "better"


def test_a_selected_checkpoint_keeps_its_bound_when_assessed_later(cli):
    cli("train loss=brier select=cvar_0.2 lr=2 epochs=30 plots=false risks=[mean] output_dir=r")
    metrics = pd.read_csv("r/metrics.csv").set_index(["split", "epoch"])["cvar_0.2"]
    own = pd.read_csv("r/intervals.csv").query("model == 'best'").set_index("risk")
    best = metrics["val"].idxmin()
    assert own["epoch"].iloc[0] == best < 30
    losses = np.load("r/best_losses.npz")["test"]
    # The other half of delta is the mean's.
    expected = bounds.certified_intervals(losses, [risks.CVaR(0.2)], 2, models=2, delta=0.025)[0]
    np.testing.assert_allclose(own.loc["cvar_0.2", ["lower", "upper"]].astype(float), expected)
    later = riskrun.assess_runs("r", risks=["cvar_0.2", "mean"]).risks.iloc[0]
    np.testing.assert_allclose(
        [later.value, later.lower, later.upper], [metrics["test", best], *expected]
    )
    # best.pt itself gives those losses.
    again = riskrun.assess_runs("r", loss=riskrun.training.losses.LOSSES["brier"], risks=["mean"])
    np.testing.assert_allclose(again.table.columns["r"].losses, losses)


def test_a_run_whose_loss_leaves_its_bound_earns_nothing(cli):
    assert "gets no intervals" in cli(f"train {QUICK} loss_bound=0.5 output_dir=r").err
    assert (pd.read_csv("r/intervals.csv")["upper"] == np.inf).all()
    assert riskrun.assess_runs("r", risks=["mean"]).risks["method"][0] == "bootstrap"
    assert "one run's splits" in cli("assess losses=r/losses.npz", code=2).err
    cli(f"train {QUICK} loss_bound=0.5 clip=true output_dir=c")
    assert riskrun.assess_runs("c", risks=["max"]).risks["upper"][0] == 0.5


def test_runs_are_paired_only_on_the_same_examples(cli, monkeypatch):
    monkeypatch.setattr("riskrun.reports.sweep.plot_sweep", lambda *_: [])
    cli(f"train -m {QUICK} risks=[mean] seed=0,1 dataset.seed=0,1 output_dir=s")
    out = cli("assess s loss=zero_one risks=[mean] plots=false output_dir=a").out
    pairs = pd.read_csv("a/comparisons.csv")
    assert len(pairs) == 2 and "2 different sets" in " ".join(out.split())
    assert " evaluated on the same examples." in " ".join(out.split())
    assert all(
        ("dataset.seed=0" in a) == ("dataset.seed=0" in b)
        for a, b in zip(pairs.model_a, pairs.model_b, strict=True)
    )
    assert json.loads(Path("a/assessment.json").read_text())["settings"]["candidates"] == 16
    one = next(Path("s").glob("mean*"))
    assert "at most 16 model" in riskrun.assess_runs(one, loss="brier", risks=["mean"]).statement
    fitted = riskrun.assess_runs(one, split="train", loss="brier", risks=["mean"])
    assert fitted.risks["upper"][0] == np.inf and "fitted to these" in fitted.statement
