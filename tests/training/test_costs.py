"""Unequal costs, and a binary classifier's two error rates."""

import numpy as np
import pandas as pd
import pytest
import torch
from loan_cases import held_out, loans, scores
from sklearn.metrics import recall_score

import riskrun


def test_calibrating_with_costs_predicts_the_cheapest_class(cli, refused, trained):
    run, test = trained / "paid", held_out(trained / "paid")
    out = cli("calibrate costs=[[0,1],[5,0]] plots=false output_dir=c", run).out
    assert "in the order no, yes" in out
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


#: 50 frauds are missed and 20 honest cases are flagged, among 100 of each.
FRAUD = pd.DataFrame(
    {
        "label": ["fraud"] * 100 + ["ok"] * 100,
        "prediction": ["ok"] * 50 + ["fraud"] * 70 + ["ok"] * 80,
        "group": ["a", "b"] * 100,
    }
)


def test_costs_and_the_positive_class_follow_classes(cli):
    FRAUD.to_csv("f.csv", index=False)
    assess = "assess predictions=f.csv risks=[mean] plots=false"
    cost = "loss=cost costs=[[0,1],[20,0]]"
    assert "order ok, fraud" in cli(f"{assess} classes=[ok,fraud] {cost} output_dir=a").out
    assert "order fraud, ok" in cli(f"{assess} {cost} output_dir=b").out
    assert "'fraud'" in cli(f"{assess} classes=[ok,fraud] loss=false_negative output_dir=c").out
    assert [pd.read_csv(f"{x}/risks.csv")["value"][0] for x in "abc"] == [5.1, 2.25, 0.5]
    assert list(pd.read_csv("a/groups.csv")["false_negative"]) == [0.5, 0.5]
    keys = {"predictions": FRAUD, "classes": ["ok", "fraud"], "loss": "false_negative"}
    (column,) = riskrun.explain(**keys).all_rows.table.columns.values()
    assert column.losses.mean() == 0.5


def test_a_modules_costs_and_positive_class_follow_classes():
    names = ["ok", "fraud"]
    logits = torch.tensor(np.stack([FRAUD["prediction"] == name for name in names], 1)).float()
    data = logits, 1 * (FRAUD["label"] == "ok").to_numpy()  # so the classes are 1 and then 0
    keys = {"classes": [1, 0], "risks": ["mean"]}
    for loss, expected in [
        ({"loss": "cost", "costs": [[0, 1], [20, 0]]}, 5.1),
        ({"loss": "false_negative"}, 0.5),
    ]:
        found = riskrun.assess(torch.nn.Identity(), data, **keys, **loss).risks["value"][0]
        assert found == pytest.approx(expected)


def test_classes_orders_the_costs_of_a_run_beside_a_file(trained):
    splits = pd.read_csv(trained / "paid/splits.csv")
    never = pd.DataFrame({"row": splits["id"], "prediction": "no"})

    def values(classes, **keys):
        keys |= {"predictions": never, "classes": classes, "risks": ["mean"]}
        return list(riskrun.assess_runs(trained / "paid", **keys).risks["value"])

    turned = values(["yes", "no"], loss="cost", costs=[[0, 5], [1, 0]])
    assert turned == values(["no", "yes"], loss="cost", costs=[[0, 1], [5, 0]])
    turned = values(["yes", "no"], loss="false_negative")
    assert turned == values(None, loss="false_positive") and turned[1] == 0


def test_a_rules_costs_and_positive_class_follow_classes():
    rng, names = np.random.default_rng(0), np.array(["dog", "cat", "ant"])
    chances, truth = rng.dirichlet([1, 1, 1], 600), rng.choice(names, 600)
    expected = ((names[chances.argmax(1)] != truth) * np.where(truth == "dog", 9, 1)).mean()
    keys = {"predictions": chances, "truth": truth, "classes": list(names), "loss": "cost"}
    keys["costs"] = [[0, 9, 9], [1, 0, 1], [1, 1, 0]]
    assert riskrun.assess(risks=["mean"], **keys).risks["value"][0] == pytest.approx(expected)
    result = riskrun.control(rule="abstain", limit=8, **keys)
    assert result.table["value"][0] == pytest.approx(expected, rel=0.05)

    chance = rng.random(2000)
    frame = pd.DataFrame({"label": np.where(rng.random(2000) < chance, "fraud", "ok"), "p": chance})
    keys = {"predictions": frame, "probability": "p", "classes": ["ok", "fraud"], "plots": False}
    rule = riskrun.control(rule="threshold", limit=0.1, output_dir="rule", **keys)
    flagged = rule.predictor.predict(frame)["prediction"][frame["label"] == "fraud"] == "fraud"
    assert 0.9 < flagged.mean() < 0.95
    later = riskrun.assess_runs("rule", data=frame, loss="false_negative", risks=["mean"])
    assert later.risks["value"][0] == pytest.approx(1 - flagged.mean())
