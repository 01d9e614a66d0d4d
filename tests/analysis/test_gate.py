"""``assess NEW baseline=OLD``: exit codes, sources, and how often a worse model passes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from loan_cases import TRAIN, held_out, loans
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

import riskrun
from riskrun.analysis.gate import run_gate
from riskrun.analysis.intervals import Intervals, estimate
from riskrun.analysis.keys import AssessKeys
from riskrun.errors import InputError
from riskrun.evaluation.loss_table import LossTable

QUICK = {"resamples": 200}


def verdict(folder):
    return json.loads(Path(folder, "verdict.json").read_text())


def errors(n=4000):
    """``new`` is better overall, and worse by 10 points in the small group."""
    rng = np.random.default_rng(0)
    group, draw = rng.choice(["large", "small"], n, p=[0.8, 0.2]), rng.uniform(size=n)
    new = draw < np.where(group == "large", 0.1, 0.3)
    return pd.DataFrame({"new": new, "old": draw < 0.2, "region": group})


def test_every_group_must_pass(cli):
    frame = errors()
    frame.to_csv("t.csv", index=False)
    gate = "assess losses=t.csv columns=[new,old] baseline=old margin=0.02 plots=false"
    assert cli(f"{gate} output_dir=a").out.split("\n\n")[1].split()[:2] == ["Gate", "Passed."]
    out = cli(f"{gate} group=region output_dir=b", code=3).out
    assert "Failed." in out and "'small'" in " ".join(out.split())
    found = verdict("b")
    assert (found["passed"], found["model"], found["baseline"]) == (False, "new", "old")
    tests = pd.DataFrame(found["tests"]).set_index("group")
    assert tests["passed"].to_dict() == {"all": True, "large": True, "small": False}
    means = frame.groupby("region")[["new", "old"]].mean()
    assert tests["difference"][1:].tolist() == pytest.approx(means["new"] - means["old"])
    assert tests["upper"]["all"] == verdict("a")["tests"][0]["upper"]  # groups cost no delta
    assert "Failed." in Path("b/report.html").read_text()
    cli(f"{gate.removesuffix(' plots=false')} group=region output_dir=c", code=3)
    assert Path("c/plots/gate.png").exists() and not Path("c/plots/differences.png").exists()


def test_a_risk_over_groups_fails_without_a_known_group():
    losses, groups = np.random.default_rng(0).exponential(size=400), np.resize(["a", "b"], 400)
    keys = {"risks": ["group_max"], "margin": 1, "group": "site", **QUICK}
    frame = pd.DataFrame({"new": losses / 2, "old": losses, "site": groups})
    table = riskrun.assess(frame, baseline="old", **keys).table
    for known, passes in ((["a", "b"], True), (["a", "b", "c"], False)):
        table.known_groups = known
        whole = estimate(table, [riskrun.risks.parse("group_max")])
        assert run_gate(whole, AssessKeys(baseline="old", margin=1)).passed == passes


def test_the_bound_is_one_sided_at_the_full_delta():
    """New is wrong where old is right on 30 rows, and never the reverse."""
    old = np.arange(3000) < 300
    result = riskrun.assess(np.arange(3000) < 330, baseline=old, margin=0.02)
    exact = stats.beta.ppf(0.95, 31, 2970)
    assert result.passed and exact <= result.verdict["upper"].item() <= 1.25 * exact
    looked = riskrun.assess(np.arange(3000) < 330, baseline=old, margin=0.02, candidates=21)
    assert looked.verdict["upper"].item() > result.verdict["upper"].item()


@pytest.mark.parametrize("kind", ["losses", "scores", "predictions"])
def test_the_baseline_is_a_second_file(cli, kind):
    frame = errors(600).assign(new=lambda f: f["new"] & f["old"])
    truth = np.random.default_rng(1).choice(["x", "y"], 600)
    for name, file in (("new", "z.csv"), ("old", "a.csv")):
        wrong = frame[name]
        predicted = np.where(wrong, np.where(truth == "x", "y", "x"), truth)
        columns = {"losses": {"loss": wrong}, "scores": {"score": ~wrong}}
        own = columns.get(kind, {"target": truth, "prediction": predicted})
        pd.DataFrame({"id": range(600), **own}).to_csv(file, index=False)
    cli(f"assess {kind}=z.csv baseline=a.csv plots=false output_dir=up")
    cli(f"assess {kind}=a.csv baseline=z.csv plots=false output_dir=down", code=3)
    gap = frame["new"].mean() - frame["old"].mean()
    assert verdict("up")["tests"][0]["difference"] == pytest.approx(gap)
    assert verdict("down")["tests"][0]["difference"] == pytest.approx(-gap)


def test_runs_new_data_and_predictions(cli, trained):
    good, keys = trained / "paid", "loss=zero_one margin=0.01 plots=false"
    table = f"dataset.path={trained}/t.csv dataset.target=paid dataset.val_fraction=0.5"
    cli(f"{TRAIN} optimizer=exact {table} dataset.drop=[amount,z] output_dir=poor")
    cli(f"assess {good} baseline=poor {keys} output_dir=a")
    assert [test["group"] for test in verdict("a")["tests"]] == ["all", "f", "m"]
    assert verdict("a")["candidates"] == 1
    cli(f"{TRAIN} {table} dataset.val_fraction=0 dataset.drop=[amount] epochs=4 output_dir=watched")
    for new, old, count in (("watched", "poor", 5), ("poor", "watched", 1)):
        found = riskrun.assess_runs(new, baseline=old, loss="zero_one", group="sex")
        assert found.gate.candidates == count  # each epoch was evaluated on the test split
    cli(f"assess poor baseline={good} {keys}", code=3)

    later = loans(600, 1)
    later.to_csv("later.csv", index=False)
    cli(f"assess {good} baseline=poor data=later.csv {keys} output_dir=b")
    assert verdict("b")["tests"][0]["examples"] == 600
    women = riskrun.assess_runs(
        good, baseline="poor", data=later[later["sex"] == "f"], loss="zero_one", group="sex"
    )
    assert women.passed  # group= names the groups of these rows
    common = f"{TRAIN} optimizer=exact {table} dataset.group=sex"
    for name, inputs in (("on_z", "[z]"), ("on_x", "[x]")):
        cli(f"{common} dataset.columns={inputs} output_dir={name}")
    found = riskrun.assess_runs("on_z", baseline="on_x", data=later.drop(columns="sex"), **QUICK)
    assert found.verdict.set_index("group")["passed"].to_dict() == {"all": 1, "f": 0, "m": 0}

    rows = held_out(good)
    guess = np.where(rows["x"] > 0.5, "yes", "no")
    pd.DataFrame({"target": rows["paid"], "prediction": guess}).to_csv("guess.csv", index=False)
    cli(f"assess {good} baseline=guess.csv {keys} output_dir=c")
    cli(f"assess predictions=guess.csv baseline={good} {keys} output_dir=d", code=3)
    assert verdict("c")["baseline"] == verdict("d")["model"] == "guess"

    fitted = cli(f"assess {good} baseline=poor split=train {keys} output_dir=e", code=3).out
    assert "fitted to these examples" in " ".join(fitted.split())
    assert verdict("e")["tests"][0]["upper"] is None


def test_models_in_python():
    train, test = loans(300, 0), loans(500, 1)
    new, old = (
        m.fit(train[["z"]], train["amount"]) for m in (LinearRegression(), DummyRegressor())
    )
    data, keys = (test[["z"]], test["amount"]), QUICK | {"risks": ["mean", "cvar_0.2"]}
    result = riskrun.assess(new, data, baseline=old, margin=[1, 5], **keys)
    assert result.passed and result.verdict["margin"].tolist() == [1, 5]
    assert not riskrun.assess({"a": new, "b": old}, data, baseline="a", **keys).passed
    assert riskrun.assess(new, data, **keys).passed is None


def test_no_interval_is_no_pass():
    old = np.random.default_rng(0).exponential(size=400)
    for keys, reason in [
        ({"risks": ["cvar_0.01"]}, "fewer than 30"),
        ({"weights": old}, "sample weights"),
        ({"groups": np.arange(400) < 10}, "fewer than 30"),
    ]:
        result = riskrun.assess(old / 2, baseline=old, margin=100, **QUICK, **keys)
        assert not result.passed and reason in result.verdict["reason"].iloc[-1]


def test_misuse_is_refused():
    losses = dict.fromkeys("abc", np.zeros(50))
    for keys, message in [
        ({"margin": 0.1}, "margin needs baseline"),
        ({"baseline": "d"}, "neither a model's name"),
        ({"baseline": "a"}, "there are 3 in all"),
    ]:
        with pytest.raises(InputError, match=message):
            riskrun.assess(losses, **keys)
    with pytest.raises(InputError, match="margin has 2"):
        riskrun.assess(np.zeros(50), baseline=np.zeros(50), margin=[1, 2])
    with pytest.raises(InputError, match=r"would pass any model.*set margin=0.02"):
        riskrun.assess(np.ones(50, bool), baseline=np.zeros(50, bool), margin=2)


def test_an_approximate_pass_says_that_it_ignores_the_candidates(cli):
    old = np.random.default_rng(0).exponential(size=500)
    pd.DataFrame({"new": old / 2, "old": old}).to_csv("t.csv", index=False)
    out = cli("assess losses=t.csv baseline=old candidates=9 resamples=200 plots=false").out
    assert "does not allow for the 9 models" in " ".join(out.split())


def test_equal_models_are_told_to_set_a_margin(cli):
    errors().assign(new=lambda frame: frame["old"]).to_csv("t.csv", index=False)
    out = cli("assess losses=t.csv columns=[new,old] baseline=old plots=false", code=3).out
    assert "Without margin=" in " ".join(out.split())


def rates(rng):
    draw = rng.uniform(size=1000)
    return 1.0 * (draw < 0.1201), 1.0 * ((draw > 0.04) & (draw < 0.14))


def rare(rng):
    """Most samples show no difference at all, or hardly any."""
    draw = rng.uniform(size=100)
    return 1.0 * (draw < 0.3201), 1.0 * (draw < 0.3)


def scaled(rng):
    old = rng.uniform(0, 0.8, 500)
    return old * rng.uniform(0.9, 1.2005, 500), old


@pytest.mark.parametrize(
    ("draw", "method"),
    [(rates, "band"), (scaled, "band"), (rare, "bootstrap")],
)
def test_a_model_just_beyond_the_margin_seldom_passes(draw, method):
    rng, keys = np.random.default_rng(0), AssessKeys(baseline="old", margin=0.02)
    passes, mean, unused = 0, riskrun.risks.resolve("mean"), [np.empty(0)] * 3
    for _ in range(200):
        table = LossTable.from_arrays(dict(zip(("new", "old"), draw(rng), strict=True)))
        table.binary = draw is rates
        whole = Intervals(table, mean, method, 1.0, 2, 0.05, *unused, {}, [method], 200)
        passes += run_gate(whole, keys).passed
    assert passes <= stats.binom.ppf(0.99, 200, 0.05)
