"""``assess`` with ``data=``: stored runs on new rows, and a file against a later one."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from loan_cases import QUICK, TRAIN, held_out, loans, scores
from scipy import stats
from support import make_images

import riskrun


def shifted(n, seed):
    """The men's answers have become noise."""
    frame = loans(n, seed)
    noise = np.random.default_rng(seed).choice(["no", "yes"], n)
    return frame.assign(paid=frame["paid"].where(frame["sex"] == "f", noise))


def test_a_run_on_new_rows_with_its_own_target_and_groups(cli, trained):
    run, new = trained / "paid", shifted(2000, 1)
    new.rename(columns=str.upper).to_csv("new.csv", index=False, sep=";", decimal=",")
    out = cli("assess data=new.csv loss=zero_one risks=[mean] plots=false output_dir=a", run).out
    page = Path("a/report.html").read_text()
    change = pd.read_csv("a/change.csv")
    assert list(change) == ["model", "risk", "before", "after", "lower", "upper", "verdict"]
    errors = [riskrun.predict(run, f)["prediction"] != f["paid"] for f in (held_out(run), new)]
    before, after = (wrong.mean() for wrong in errors)
    assert list(change.iloc[0][["before", "after"]]) == pytest.approx([before, after])
    said = f"It is worse. The error rate went from {before:.2%} to {after:.2%}."
    assert said in " ".join(out.split()) and page.index("new.csv") < page.index(said)
    assert 0 < change["lower"][0] < after - before < change["upper"][0]
    assert pd.read_csv("a/risks.csv")["value"][0] == pytest.approx(after)
    groups = pd.read_csv("a/groups.csv", index_col="group")
    assert groups["mean"]["m"] == pytest.approx(errors[1][new["sex"] == "m"].mean())

    same = riskrun.assess_runs(
        run, data=loans(500, 2), risks=["mean", "cvar_0.2"], resamples=100
    ).change
    assert list(same["verdict"]) == ["cannot tell"] * 2 and np.isfinite(same["upper"]).all()


@pytest.mark.parametrize("target, loss", [("amount", "squared"), ("paid", "zero_one")])
def test_any_runs_that_can_read_a_file_are_compared_on_it(cli, target, loss):
    """They have other training rows, input columns, target scales and numberings of the classes."""
    first, second, new = loans(600, 0), loans(300, 1), loans(800, 2)
    second["amount"] *= 3
    second.loc[:9, "paid"] = "deferred"
    first.to_csv("a.csv", index=False)
    second[["sex", target]].to_csv("b.csv", index=False)
    new.to_csv("new.csv", index=False)
    for name in "ab":
        cli(f"{TRAIN} dataset.path={name}.csv dataset.target={target} epochs=30 output_dir={name}")
    out = cli(f"assess a b data=new.csv loss={loss} risks=[mean] plots=false output_dir=both").out
    assert "same examples" not in out
    (pair,) = pd.read_csv("both/comparisons.csv").itertuples()
    a, b = (riskrun.predict(name, new)["prediction"] for name in "ab")
    a, b = (p != new["paid"] if target == "paid" else (p - new["amount"]) ** 2 for p in (a, b))
    assert (pair.model_a, pair.model_b, pair.verdict) == ("a", "b", "better")
    assert pair.difference == pytest.approx(a.mean() - b.mean())


@pytest.mark.parametrize("role", ["weight", "cluster"])
def test_runs_that_differ_in_their_weights_or_clusters_are_compared_alike(cli, role):
    rows = loans(900, 0).assign(branch=np.arange(900) // 6 + 1)
    rows[:600].to_csv("t.csv", index=False)
    train = f"{TRAIN} dataset.path=t.csv dataset.target=amount epochs=5"
    cli(f"{train} dataset.drop=[branch] output_dir=a")
    cli(f"{train} dataset.{role}=branch output_dir=b")
    result = riskrun.assess_runs(["a", "b"], data=rows[600:], **QUICK)
    assert len(result.comparisons) == 1 and np.isfinite(result.comparisons["upper"]).all()
    for column in result.table.columns.values():
        assert column.examples.weights is None
        assert (column.examples.clusters is not None) == (role == "cluster")


def test_rows_that_were_trained_on_get_no_verdict(refused, trained):
    run = trained / "amount"
    result = riskrun.assess_runs(run, data=trained / "t.csv", keep_seen=True, risks=["mean"])
    assert "used to fit" in result.statement and result.change["upper"][0] == np.inf
    loans(50, 1).drop(columns="amount").to_csv("bare.csv", index=False)
    assert "riskrun predict" in refused("assess data=bare.csv", run)


def test_new_rows_are_assessed_when_the_training_table_is_gone(cli):
    loans(300, 0).to_csv("t.csv", index=False)
    cli(f"{TRAIN} dataset.path=t.csv dataset.target=amount epochs=2 output_dir=r")
    Path("t.csv").unlink()
    keys = {"data": loans(300, 1), **QUICK}
    assert len(riskrun.assess_runs("r", **keys).change) == 1
    other = riskrun.assess_runs("r", loss="absolute", output_dir="a", plots=False, **keys)
    assert other.change.empty and "no earlier period" in other.periods.statement
    assert other.risks["value"][0] > 0


def test_a_rule_is_held_to_its_limit_in_each_group(cli, trained):
    cli("control rule=abstain limit=0.08 each=sex plots=false output_dir=c", trained / "paid")
    (new := shifted(3000, 1)).to_csv("new.csv", index=False)
    out = cli("assess c data=new.csv loss=zero_one risks=[mean] plots=false output_dir=a").out
    table, found = pd.read_csv("a/control.csv", index_col="group"), riskrun.predict("c", new)
    wrong = (found["prediction"] != new["paid"])[~found["abstain"]]
    assert table["value"]["all"] == pytest.approx(wrong.mean())
    said = f"are wrong is broken. The risk in the group 'm' is now {table['value']['m']:.2%}"
    assert said in " ".join(out.split())
    assert table["verdict"]["m"] == "broken" != table["verdict"]["f"]
    first = pd.read_csv("a/change.csv").iloc[0]
    assert (first["risk"], first["verdict"]) == ("mean of zero_one", "higher")
    assert first["before"] == pd.read_csv("c/control.csv")["value"][0]


@pytest.mark.parametrize(
    "run, keys",
    [
        ("amount", {"rule": "interval"}),
        ("amount", {"rule": "interval", "loss": "absolute", "risk": "value_at_risk_0.2"}),
        ("paid", {"rule": "set", "each": "class"}),
        ("paid", {"rule": "threshold", "loss": "false_positive", "positive": "no"}),
    ],
    ids=str,
)
def test_on_the_rows_that_certified_it_a_rule_has_the_same_figures(trained, run, keys):
    own = riskrun.control(trained / run, limit=0.1, plots=False, output_dir="c", **keys).table
    again = riskrun.assess_runs("c", data=held_out(trained / run), **QUICK).control
    shared = ["group", "examples", "value", own.columns[6]]
    pd.testing.assert_frame_equal(again[shared], own[shared])
    assert "broken" not in set(again["verdict"])


def test_a_rule_on_predictions_is_held_to_a_later_file(cli):
    frames = [
        scores(1500, seed).rename(columns={"target": "was", "chance": "p"}) for seed in (0, 1)
    ]
    frames[0].to_csv("first.csv", index=False)
    frames[1].assign(was=frames[1]["was"].mask(frames[1].index % 3 == 0, "yes")).to_csv(
        "later.csv", index=False
    )
    cli(
        "control predictions=first.csv target=was probability=p rule=threshold limit=0.05",
        "plots=false",
        "output_dir=c",
    )
    out = cli("assess c data=later.csv risks=[mean] resamples=100 plots=false output_dir=a").out
    later, least = pd.read_csv("later.csv"), pd.read_csv("c/control.csv")["threshold"][0]
    missed = (later["p"] < least)[later["was"] == "yes"].mean()
    assert "broken" in out and pd.read_csv("a/control.csv")["value"][0] == pytest.approx(missed)


def test_new_images(cli, photos):
    keys = f"dataset.root={photos} dataset.image_size=8 model=linear epochs=20 plots=false"
    cli(f"train dataset=image_folder {keys} dataset.group=class output_dir=r")
    make_images(Path("new"), ["blue", "green", "red"], 5, size=30)
    shutil.rmtree("new/blue")
    shutil.move("new/green", "new/blue")
    result = riskrun.assess_runs("r", data="new", loss="zero_one", risks=["mean"])
    assert list(result.tail["groups"]["mean"]) == [1, 0] and result.change["after"][0] == 0.5


def test_a_file_of_losses_against_a_later_one(cli, refused):
    rng = np.random.default_rng(0)
    for name, rate, n in (("september", 0.3, 1800), ("october", 0.2, 2400)):
        frame = pd.DataFrame({"id": range(n), "loss": 1 * (rng.random(n) < rate)})
        frame.to_csv(f"{name}.csv", index=False)
    cli(
        "assess losses=september.csv data=october.csv loss_bound=1 risks=[mean]",
        "plots=false",
        "output_dir=a",
    )
    (row,) = pd.read_csv("a/change.csv").itertuples()
    assert row.verdict == "lower" and row.after == pytest.approx(frame["loss"].mean())
    pd.DataFrame({"a": [0.1, 0.2], "b": [0.3, 0.1]}).to_csv("two.csv", index=False)
    assert "one name in both" in refused("assess losses=october.csv data=two.csv")


@pytest.mark.parametrize("keys", [{"loss_bound": 1}, {"resamples": 100}], ids=str)
def test_without_a_change_one_is_seldom_reported(keys):
    rng, trials = np.random.default_rng(0), 20
    verdicts = [
        riskrun.assess(rng.random(200), rng.random(150), risks=["mean"], delta=0.2, **keys).change
        for _ in range(trials)
    ]
    assert sum(own["verdict"][0] != "cannot tell" for own in verdicts) <= stats.binom.ppf(
        0.99, trials, 0.2
    )
    risen = riskrun.assess(rng.random(200) ** 4, rng.random(150), risks=["mean"], **keys).change
    assert risen["verdict"][0] == "higher"
