"""What later commands must remember of a run: its rule, the rows behind it, and its warnings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from loan_cases import QUICK, TRAIN, held_out, loans, scores

import riskrun
from riskrun.errors import InputError, NotCertified

SETS = {"rule": "set", "limit": 0.2, "plots": False, "output_dir": "c"}


def test_a_run_with_a_rule_is_not_calibrated(trained, refused):
    result = riskrun.control(trained / "paid", **SETS)
    message = refused("calibrate c")
    assert f"Calibrate {trained / 'paid'} first, and then" in message
    with pytest.raises(InputError, match="first, and then"):
        riskrun.calibrate(result.predictor.module, (np.zeros((9, 2)), np.arange(9) % 2))


def check(data):
    result = riskrun.assess_runs("c", data=data, loss="zero_one", **QUICK)
    return result.control["verdict"][0], result.periods.about_rules[0]


@pytest.mark.parametrize("source", ["data", "test split", "predictions"])
def test_the_rows_that_chose_a_rule_give_no_verdict_on_it(trained, source):
    if source == "predictions":
        first, later = scores(900, 1), scores(900, 2)
        riskrun.control(predictions=first, probability="chance", **SETS | {"rule": "threshold"})
        later = later[(later["chance"] - 0.5).abs() > 0.4]
    else:
        first = loans(900, 1) if source == "data" else held_out(trained / "paid")
        riskrun.control(trained / "paid", first if source == "data" else None, **SETS)
        later = loans(900, 2).query("abs(z) > 1")
    for same in (first, first.sample(frac=0.5, random_state=0).reset_index(drop=True)):
        verdict, sentence = check(same)
        assert verdict == "cannot tell" and "used to choose the rule" in sentence
    assert check(later)[0] == "kept"


def test_a_rule_is_applied_at_the_precision_that_it_was_certified_with(trained):
    rows, keys = loans(50, 1), {"rule": "interval", "limit": 0.2, "plots": False}
    result = riskrun.control(trained / "amount", precision="bf16", output_dir="c", **keys)
    assert riskrun.predict("c", rows).equals(result.predict(rows))


def test_a_leak_is_named_in_every_later_output(cli):
    for name, seed in (("t", 0), ("new", 1)):
        frame = loans(400, seed)
        frame.assign(cents=100 * frame["amount"]).to_csv(f"{name}.csv", index=False)
    keys = "dataset.path=t.csv dataset.target=amount dataset.val_fraction=0.3 optimizer=exact"
    cli(f"{TRAIN} {keys} output_dir=r")
    for command in [
        "control r rule=interval limit=0.1 plots=false output_dir=c",
        "calibrate r plots=false output_dir=k",
        f"{TRAIN} {keys} init=r output_dir=i",
        "assess c risks=[mean] resamples=100 plots=false",
        "assess i data=new.csv risks=[mean] resamples=100 plots=false",
        "explain k plots=false",
        *(f"predict {run} input=new.csv" for run in "rcki"),
    ]:
        _, out, err = cli(command)
        assert "'dataset.drop=[cents]'" in out + err, command
    assert "dataset.drop=[cents]" in Path("c/report.html").read_text()


def test_a_calibrated_run_keeps_the_warnings_about_its_model(cli):
    loans(400, 0).to_csv("t.csv", index=False)
    keys = "dataset.path=t.csv dataset.target=paid dataset.columns=[x] dataset.val_fraction=0.3"
    assert "constant" in cli(f"{TRAIN} {keys} optimizer=exact output_dir=r").err
    cli("calibrate r plots=false output_dir=k")
    assert "Before calibration: The model" in cli("predict k input=t.csv").err


def test_the_usual_mistakes_name_their_fix(cli, refused, trained):
    run = trained / "amount"
    warnings = cli(f"control {run} rule=interval limit=0.9 delta=0.95 plots=false").err
    assert "set limit=0.1." in warnings and "set delta=0.05." in warnings
    assert "predictions=" in refused(f"control {trained}/t.csv rule=interval limit=0.1")
    assert "input=" in refused(f"predict {run} {trained}/t.csv")
    new = loans(300, 1).assign(age=np.arange(300) % 50)
    with pytest.raises(NotCertified, match="group=age cuts=true each=group"):
        riskrun.control(run, new, rule="interval", limit=0.1, each="age", candidates=3)
    with pytest.raises(NotCertified, match="allowing for 3 models"):
        riskrun.control(run, new, rule="interval", limit=0.001, candidates=3)


def test_predict_shows_the_rules_column_however_many_classes_there_are(cli):
    frame = loans(600, 0)[["x", "z"]]
    frame.assign(kind=pd.qcut(frame["z"], 6, [*"abcdef"])).to_csv("t.csv", index=False)
    cli(f"{TRAIN} dataset.path=t.csv dataset.target=kind epochs=1 output_dir=r")
    cli("control r rule=set limit=0.2 plots=false output_dir=c")
    assert {"set", "unfamiliar"} <= set(cli("predict c input=t.csv").out.split())


def test_the_cards_code_takes_dates_as_pandas_reads_them_and_a_single_row(cli, monkeypatch):
    frame = loans(600, 0)[["z", "paid"]]
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((frame.pop("z") * 90).round(), "D")
    frame.to_csv("t.csv", index=False)
    keys = "dataset.infer=false dataset.val_fraction=0.3 optimizer=exact"
    cli(f"{TRAIN} dataset.path=t.csv dataset.target=paid {keys} output_dir=r")
    cli("control r rule=abstain loss=cost costs=[[0,1],[2,0]] limit=0.5 plots=false output_dir=c")
    card, served = riskrun.export("c", output_dir="shipped").card, {}
    assert "by true and then predicted class: no, yes" in card
    texts = pd.read_csv("t.csv")[:20]
    expected = riskrun.predict("c", texts)["probability"].tolist()
    monkeypatch.chdir("shipped")
    exec(card.split("```")[1].removeprefix("python"), served)
    for rows in (texts, frame[:20], texts.iloc[0].to_dict()):
        found = served["predict"](rows)["probability"]
        assert found == pytest.approx(expected[: len(found)], abs=1e-5)
