"""Unequal costs, and a binary classifier's two error rates."""

import numpy as np
import pandas as pd
import pytest
from loan_cases import held_out, loans, scores
from sklearn.metrics import recall_score

import riskrun


def test_calibrating_with_costs_predicts_the_cheapest_class(cli, refused, trained):
    run, test = trained / "paid", held_out(trained / "paid")
    out = cli("calibrate costs=[[0,1],[5,0]] plots=false output_dir=c", run).out
    found, is_yes = riskrun.predict("c", test), test["paid"] == "yes"
    says_yes = found["prediction"] == "yes"
    assert (says_yes == (found["probability_yes"] > 1 / 6)).all() and "false_negative" in out
    np.testing.assert_allclose(found["probability"][says_yes], found["probability_yes"][says_yes])

    def assessed(folder, loss, **keys):
        return riskrun.assess_runs(folder, loss=loss, risks=["mean"], **keys).risks.iloc[0]

    cost = assessed("c", "cost")
    assert cost["value"] == pytest.approx((5 * (is_yes & ~says_yes) + (~is_yes & says_yes)).mean())
    assert cost["method"] == "band"
    assert cost["value"] < 0.7 * assessed(run, "cost", costs=[[0, 1], [5, 0]])["value"]
    assert assessed("c", "false_negative")["value"] == pytest.approx(
        1 - recall_score(is_yes, says_yes)
    )
    assert assessed("c", "false_negative", positive="no")["value"] == pytest.approx(
        says_yes[~is_yes].mean()
    )
    assert assessed("c", "false_positive")["value"] == pytest.approx(says_yes[~is_yes].mean())

    before, after = pd.read_csv("c/metrics.csv").query("split == 'test'")["accuracy"]
    assert before == pd.read_csv(run / "metrics.csv")["accuracy"].iloc[-1]
    assert after == pytest.approx((says_yes == is_yes).mean())
    again = riskrun.calibrate("c", plots=False).predict(test)
    assert (again["prediction"] == found["prediction"]).mean() > 0.99
    plain = riskrun.calibrate("c", costs=None, plots=False).predict(test)
    assert ((plain["prediction"] == "yes") == (plain["probability_yes"] > 0.5)).all()

    assert "2 rows of 2" in refused("calibrate costs=[[0,1,1],[5,0,1]]", run)
    assert "at least 0" in refused("calibrate costs=[[0,-1],[5,0]]", run)
    assert "needs classes" in refused("calibrate costs=[[0,1],[5,0]]", trained / "amount")
    assert "needs costs" in refused("assess loss=cost", run)
    assert "needs loss=cost" in refused("assess costs=[[0,1],[5,0]]", run)


def test_group_tables_end_with_both_rates(trained):
    test = held_out(trained / "paid")
    predicted, men = riskrun.predict(trained / "paid", test)["prediction"], test["sex"] == "m"
    rates = [
        1 - recall_score(test["paid"][men], predicted[men], pos_label=c) for c in ("yes", "no")
    ]
    stored = pd.read_csv(trained / "paid/groups.csv").query("split == 'test'")
    assessed = riskrun.assess_runs(trained / "paid", risks=["mean"]).tail["groups"]
    for table in (stored, assessed):
        assert list(table)[-2:] == ["false_negative", "false_positive"]
        assert list(table.set_index("group").loc["m"])[-2:] == pytest.approx(rates)
    assert "false_negative" not in pd.read_csv(trained / "amount/groups.csv")


def test_the_rates_and_costs_of_a_file_of_predicted_classes(cli, refused):
    frame = scores(800, 0).drop(columns="chance")
    frame.to_csv("p.csv", index=False)
    cli(
        "assess predictions=p.csv loss=false_negative group=sex risks=[mean]",
        "plots=false",
        "output_dir=a",
    )
    missed = 1 - recall_score(frame["target"], frame["prediction"], pos_label="yes")
    assert pd.read_csv("a/risks.csv")["value"][0] == pytest.approx(missed)

    frame["target"] = frame["target"].mask(loans(800, 1)["x"] < 0.2, "late")
    frame.to_csv("three.csv", index=False)
    assert "more than two classes" in refused("assess predictions=three.csv loss=false_positive")
    keys = {"predictions": "three.csv", "risks": ["mean"]}
    flagged = riskrun.assess(loss="false_positive", positive="yes", **keys).risks["value"][0]
    assert flagged == pytest.approx((frame["prediction"] == "yes")[frame["target"] != "yes"].mean())
    costs = pd.DataFrame([[0, 2, 7], [1, 0, 3], [9, 4, 0]], *[["late", "no", "yes"]] * 2)
    each = [costs.loc[pair] for pair in zip(frame["target"], frame["prediction"], strict=True)]
    cost = riskrun.assess(loss="cost", costs=costs.to_numpy().tolist(), **keys).risks["value"][0]
    assert cost == pytest.approx(np.mean(each))
