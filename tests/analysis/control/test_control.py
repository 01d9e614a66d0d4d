"""``riskrun control`` on runs, modules and files, and using its rule afterwards."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from loan_cases import QUICK, TRAIN, held_out, loans, scores
from scipy import stats
from support import ROOT, contents, make_images

import riskrun
from riskrun.errors import NotCertified


def test_an_interval_adapts_covers_and_is_a_run_like_any_other(cli, refused, trained):
    before = contents(trained / "amount")
    out = cli("control rule=interval limit=0.1 output_dir=c", trained / "amount").out
    assert "With 95% confidence, the interval misses in at most 10%" in " ".join(out.split())
    assert contents(trained / "amount") == before
    table = pd.read_csv("c/control.csv")
    assert list(table)[:7] == ["group", "examples", "threshold", "value", "upper", "limit", "size"]
    assert "data:image/png" in Path("c/report.html").read_text()
    assert pd.read_csv("c/limits.csv")["size"].is_monotonic_decreasing

    new = loans(5000, 1)
    new.to_csv("new.csv", index=False)
    cli("predict c input=new.csv output_dir=p")
    found = pd.read_csv("p/predictions.csv")
    assert 0.89 < new["amount"].between(found["lower"], found["upper"]).mean() < 0.94
    width = found["upper"] - found["lower"]
    assert width[new["x"] > 0.8].mean() > 4 * width[new["x"] < 0.2].mean()
    np.testing.assert_allclose(
        found["prediction"], riskrun.predict(trained / "amount", new)["prediction"]
    )

    # As many misses as Clopper and Pearson allow, and no more.
    test = held_out(trained / "amount")
    found = riskrun.load("c").predict(test)
    misses = (~test["amount"].between(found["lower"], found["upper"])).sum()
    assert misses == round(table["value"][0] * 2000) == stats.binom.ppf(0.05, 2000, 0.1) - 1

    assert "already done" in cli("resume c").out
    cli("report c output_dir=r")
    for loss in ("auto", "absolute"):
        both = riskrun.assess_runs(["c", trained / "amount"], loss=loss, **QUICK)
        assert both.risks["value"].nunique() == 1 and "of the model on every case" in both.statement
    assert "controlled run" in refused("train init=c")
    assert "has a rule" in refused("calibrate c")
    again = riskrun.control("c", rule="interval", limit=0.3)
    assert again.table["size"][0] < table["size"][0]


def test_abstention_holds_in_overlapping_groups(cli, trained):
    run = trained / "paid"
    out = cli("control rule=abstain limit=0.05 each=[sex,region] plots=false output_dir=c", run).out
    closing = " ".join(out.partition("Promise")[2].partition("Rule")[0].split())
    assert re.fullmatch(
        r"With 95% confidence, at most 5% of the answered cases are wrong, for each sex and each "
        r"region; \d\d% are answered\.",
        closing,
    )
    table, test = pd.read_csv("c/control.csv", index_col="group"), held_out(run)
    found = riskrun.predict("c", test)
    assert (found["abstain"] == (found["probability"] < table["threshold"]["all"])).all()
    assert len(table) == 5 and (table["upper"] <= 0.05).all()
    women = test["sex"] == "f"
    wrong = (found["prediction"] != test["paid"])[women & ~found["abstain"]]
    assert table["value"]["sex=f"] == pytest.approx(wrong.mean())
    assert table["answered"]["sex=f"] == pytest.approx(len(wrong) / women.sum())
    assert "<b>south" not in Path("c/report.html").read_text()


def test_sets_for_each_class(cli, trained):
    cli("control rule=set limit=0.05 each=class plots=false output_dir=c", trained / "paid")
    table, test = pd.read_csv("c/control.csv", index_col="group"), held_out(trained / "paid")
    test.to_csv("test.csv", index=False)
    cli("predict c input=test.csv output_dir=p")
    sets = pd.read_csv("p/predictions.csv")["set"].map(json.loads)
    assert list(sets) == list(riskrun.predict("c", test)["set"])
    for name, own in sets.groupby(test["paid"]):
        misses = sum(name not in classes for classes in own)
        assert misses == stats.binom.ppf(0.025, len(own), 0.05) - 1
        assert table["value"][name] == pytest.approx(misses / len(own))
    assert table["size"]["all"] == pytest.approx(sets.map(len).mean())


@pytest.mark.parametrize("loss, positive", [("false_negative", "yes"), ("false_positive", "no")])
def test_a_threshold_changes_the_prediction(trained, loss, positive):
    keys = {"rule": "threshold", "loss": loss, "limit": 0.03, "positive": positive, "plots": False}
    result, test = (
        riskrun.control(trained / "paid", output_dir="c", **keys),
        held_out(trained / "paid"),
    )
    found = riskrun.predict("c", test)
    pd.testing.assert_frame_equal(found, result.predict(test))
    # Either way, the cases that are truly yes are limited.
    rate = (found["prediction"] == "no")[test["paid"] == "yes"].mean()
    assert 0.01 < rate == pytest.approx(result.table["value"][0]) and rate < 0.03
    assert "accuracy" not in pd.read_csv("c/metrics.csv")
    assessed = riskrun.assess_runs("c", loss="zero_one", risks=["mean"]).risks["value"][0]
    assert assessed == pytest.approx((found["prediction"] != test["paid"]).mean())


def test_a_regression_abstains_where_its_errors_are_large(trained):
    keys = {"rule": "abstain", "risk": "value_at_risk_0.1", "limit": 2}
    result, new = riskrun.control(trained / "amount", **keys), loans(5000, 1)
    found = result.predict(new)
    errors = (found["prediction"] - new["amount"]).abs()[~found["abstain"]]
    assert 0.3 < len(errors) / 5000 < 0.8 and (errors > 2).mean() < 0.1


def test_a_refusal_names_a_limit_and_a_number_of_rows_that_would_do(cli, trained):
    loans(40, 1).to_csv("few.csv", index=False)
    command = "control rule=set data=few.csv plots=false"
    message = cli(command, "limit=0.05", trained / "paid", code=1).err
    assert "needs about 59 rows" in message and not list(Path().glob("outputs/*"))
    lowest = float(re.search(r"lowest that can is limit=([\d.]+\d)", message)[1])
    assert lowest == pytest.approx(1 - 0.05 ** (1 / 40), abs=0.001)
    cli(command, f"limit={lowest}", trained / "paid")

    new = loans(1500, 2).assign(sex=lambda frame: frame["sex"].mask(frame.index < 20, "other"))
    keys = {"rule": "abstain", "each": "sex", "data": new}
    with pytest.raises(NotCertified, match="rows in the group 'other', which has") as refusal:
        riskrun.control(trained / "paid", limit=0.05, **keys)
    lowest = float(re.search(r"lowest that can is limit=([\d.]+\d)", str(refusal.value))[1])
    assert riskrun.control(trained / "paid", limit=lowest, **keys).table["upper"].max() <= lowest


def test_rows_that_the_model_has_seen_certify_nothing(cli, trained):
    message = cli(f"control rule=set limit=0.1 data={trained}/t.csv", trained / "paid").err
    assert "2,000 of the 4,000 rows of data= were used to fit or select the model" in message
    used = pd.read_csv(trained / "paid" / "splits.csv").query("split != 'test'")["id"]
    with pytest.raises(NotCertified, match="all 2,000 rows of data= were used"):
        seen = pd.read_csv(trained / "t.csv").iloc[used - 1]
        riskrun.control(trained / "paid", seen, rule="set", limit=0.1)
    with pytest.raises(NotCertified, match="repeats"):
        riskrun.control(trained / "paid", pd.concat([loans(50, 1)] * 20), rule="set", limit=0.1)


def test_the_models_that_were_looked_at_count_also_when_the_test_rows_come_as_data(cli, trained):
    keys = f"dataset.path={trained}/t.csv dataset.target=paid dataset.drop=[amount]"
    cli(f"{TRAIN} {keys} epochs=9 output_dir=r")
    promise = {"rule": "set", "limit": 0.1}
    own = riskrun.control("r", output_dir="c", plots=False, **promise)
    assert round(own.table["value"][0] * 2000) == stats.binom.ppf(0.005, 2000, 0.1) - 1
    test = held_out(trained / "paid").sample(frac=1, random_state=0)
    for other in (riskrun.control("r", test, **promise), riskrun.control("c", **promise)):
        assert other.table["value"][0] == own.table["value"][0]
    assert "tried on them" not in riskrun.control("r", loans(500, 1), **promise).notes[1]


def test_weights_void_the_promise_and_time_makes_it_approximate(cli, trained):
    keys = f"dataset.path={trained}/t.csv dataset.target=paid dataset.drop=[amount] epochs=2"
    cli(f"{TRAIN} {keys} dataset.weight=x output_dir=w")
    assert "weighted=false" in cli("control w rule=set limit=0.1", code=1).err
    cli("control w rule=set limit=0.1 weighted=false plots=false")
    cli(f"{TRAIN} {keys} dataset.time=order output_dir=t")
    for data in (None, loans(900, 1)):
        result = riskrun.control("t", data, rule="set", limit=0.1)
        assert result.statement.startswith("Approximately") and "no guarantee" in result.notes[1]


def test_a_blend_tunes_on_its_out_of_fold_rows(cli, small_members):
    loans(400, 0).to_csv("t.csv", index=False)
    keys = "dataset.path=t.csv dataset.target=paid dataset.drop=[amount] model=auto"
    cli(f"{TRAIN} {keys} output_dir=r")
    logits = torch.from_numpy(np.load("r/out_of_fold.npz")["train"])
    truth = torch.from_numpy(np.load("r/examples.npz")["train_classes"] == "yes").long()
    losses = torch.nn.functional.cross_entropy(logits, truth, reduction="none")
    np.testing.assert_allclose(losses, np.load("r/losses.npz")["train"], rtol=1e-6)
    result = riskrun.control("r", rule="abstain", limit=0.3)
    assert result.table["examples"][0] == 200 and "200 out-of-fold" in result.notes[1]


@pytest.mark.parametrize("run", ["format1/table", "format2/blend", "format2/calibrated_trees"])
def test_a_released_run_gets_a_rule(run):
    release, name = run.split("/")
    shutil.copytree(ROOT / "tests/released" / release, ".", dirs_exist_ok=True)
    keys = {"plots": False, "output_dir": "c", "keep_rows": name != "calibrated_trees"}
    riskrun.control(name, rule="interval", limit=0.5, **keys)
    found, plain = (riskrun.predict(folder, "inputs/new.csv") for folder in ("c", name))
    pd.testing.assert_frame_equal(found.drop(columns=["lower", "upper"]), plain)
    assert (found["lower"] <= found["upper"]).all()


def test_images(cli, refused, photos):
    keys = f"dataset.root={photos} dataset.image_size=8 model=linear epochs=5 plots=false"
    cli(f"train dataset=image_folder {keys} output_dir=r")
    make_images(Path("new"), ["blue", "green"], 20, size=30)
    cli("control r data=new rule=set limit=0.2 plots=false output_dir=c")
    sets = riskrun.predict("c", "new/green")["set"]
    assert (
        pd.read_csv("c/control.csv")["examples"][0] == 40 and sets.str[0].eq("green").mean() > 0.6
    )
    assert (
        "'red', which has 0" in cli("control r data=new rule=set limit=0.3 each=class", code=1).err
    )
    assert "used to fit" in cli(f"control r data={photos} rule=set limit=0.2", code=1).err
    assert "no columns" in refused("control r rule=set limit=0.5 each=sex")


def test_a_users_own_module_with_or_without_a_run(refused):
    frame = loans(1200, 0)
    x, y = frame[["x", "z"]].to_numpy(), (frame["paid"] == "yes").to_numpy().astype(int)
    model, held = torch.nn.Linear(2, 2), (x[200:], y[200:], None, frame["sex"][200:].to_numpy())
    riskrun.train(
        model, (x[:200], y[:200]), optimizer="exact", risks=[], plots=False, output_dir="r"
    )
    keys = {"rule": "abstain", "limit": 0.1, "each": "group", "plots": False}
    bare = riskrun.control(model, held, output_dir="bare", **keys)
    riskrun.control("r", held, model=torch.nn.Linear(2, 2), output_dir="of_run", **keys)
    assert list(bare.table["group"]) == ["all", "f", "m"] and bare.predict(x)["abstain"].any()
    for run in ("bare", "of_run"):
        found = riskrun.predict(run, x, model=torch.nn.Linear(2, 2))
        pd.testing.assert_frame_equal(found, bare.predict(x))
    assert "Python" in refused("control r rule=set limit=0.1")


LAYOUTS = {
    "every class": lambda f: f.assign(probability_yes=f["chance"], probability_no=1 - f["chance"]),
    "confidence": lambda f: f.assign(confidence=np.maximum(f["chance"], 1 - f["chance"])),
    "of yes": lambda f: f.assign(probability=f["chance"]),
    "of no": lambda f: f.assign(probability=1 - f["chance"]),
}


@pytest.mark.parametrize(
    "layout, rule",
    [
        ("every class", "set"),
        ("confidence", "abstain"),
        ("confidence", "threshold"),
        ("of yes", "abstain"),
        ("of no", "set"),
        ("of no", "threshold"),
    ],
)
def test_a_file_of_probabilities_and_later_ones_in_its_layout(cli, layout, rule):
    first, later = scores(900, 0), scores(300, 1)
    LAYOUTS[layout](first).drop(columns="chance").to_csv("p.csv", index=False)
    cli(f"control predictions=p.csv rule={rule} limit=0.05 each=sex plots=false output_dir=c")
    least = pd.read_csv("c/control.csv")["threshold"][0]
    # A batch in which every answer is the same says nothing of whose probability it has.
    for batch in (later, later[later["chance"] < 0.5], later[later["chance"] > 0.5]):
        LAYOUTS[layout](batch).drop(columns=["chance", "target"]).to_csv("new.csv", index=False)
        found, chance = riskrun.predict("c", "new.csv"), batch["chance"].to_numpy()
        if rule == "abstain":
            assert (found["abstain"] == (np.maximum(chance, 1 - chance) < least)).all()
        elif rule == "set":
            assert ["yes" in own for own in found["set"]] == list(chance >= least)
        else:
            assert ((found["prediction"] == "yes") == (chance >= least)).all()


def test_a_file_of_values(cli, refused):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"prediction": rng.uniform(1, 10, 6000)})
    frame["target"] = frame["prediction"] * rng.lognormal(0, 0.2, 6000)
    frame[:3000].to_csv("p.csv", index=False)
    cli("control predictions=p.csv rule=interval limit=0.2 plots=false output_dir=c")
    later = frame[3000:].reset_index(drop=True)
    found = riskrun.predict("c", later["prediction"].to_numpy())
    inside = later["target"].between(found["lower"], found["upper"])
    assert inside.groupby(later["prediction"] > 5).mean().between(0.77, 0.87).all()
    assert riskrun.assess_runs("c", **QUICK).risks["value"][0] > 0
    assert "no model" in refused("control c rule=interval limit=0.1")


@pytest.mark.parametrize(
    "run, keys, expected",
    [
        ("paid", "rule=abstain", "Set rule and limit"),
        ("paid", "rule=abstain limit=5", "For 5%, set limit=0.05"),
        ("paid", "rule=interval limit=0.1", "use rule=set"),
        ("amount", "rule=set limit=0.1", "use rule=interval"),
        ("amount", "rule=threshold limit=0.1", "two classes"),
        ("amount", "rule=abstain limit=2", "Set loss_bound=D"),
        ("amount", "rule=abstain limit=2 loss_bound=3", "Set clip=true"),
        ("amount", "rule=interval limit=0.1 each=class", "needs classes"),
        ("paid", "rule=abstain limit=0.1 risk=variance", "monotone"),
        ("paid", "rule=abstain limit=0.1 risk=group_max", "each=COLUMN"),
        ("paid", "rule=abstain limit=0.1 each=sx", "Did you mean sex"),
        ("paid", "rule=threshold limit=0.1 positive=maybe", "one of: no, yes"),
        ("paid", "rule=set limit=0.1 data=absent.csv", "does not exist"),
        ("paid", "rule=set limit=0.1 truth=t.csv", "truth"),
        ("paid", "rule=set limit=0.1 target=sex", "names a column of data="),
        ("paid", "rule=set limit=0.1 predictions=p.csv", "either a run"),
    ],
)
def test_what_cannot_be_promised_is_refused(refused, trained, run, keys, expected):
    assert expected in refused(f"control {keys} output_dir=c", trained / run)
    assert not Path("c").exists()
