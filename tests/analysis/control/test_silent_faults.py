"""Ways in which a promise could be silently false: lost groups, keys, candidates and orders."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from loan_cases import QUICK, TRAIN, held_out, loans, scores

import riskrun
from riskrun.errors import InputError, NotCertified

SETS = {"rule": "set", "limit": 0.2, "plots": False}


def test_a_group_that_new_rows_lack_is_neither_certified_nor_kept(trained):
    run, men = trained / "paid", loans(3000, 1).query("sex == 'm'")
    with pytest.raises(NotCertified, match="in the group 'f', which has 0"):
        riskrun.control(run, men, each="sex", **SETS)
    riskrun.control(run, each="sex", output_dir="c", **SETS)
    sure = men[men["z"].abs() > 1]
    result = riskrun.assess_runs("c", data=sure, loss="zero_one", risks=["mean"])
    verdicts = dict(result.control[["group", "verdict"]].to_numpy())
    assert verdicts == {"all": "kept", "f": "cannot tell", "m": "kept"}
    assert "No row is in the group 'f'" in result.periods.about_rules[0]


def test_a_new_group_is_no_part_of_the_verdict(trained):
    riskrun.control(trained / "paid", each="sex", output_dir="c", **SETS)
    sure = loans(3000, 1).query("abs(z) > 1").reset_index(drop=True)
    sure.loc[0, "sex"] = "x"
    result = riskrun.assess_runs("c", data=sure, loss="zero_one", risks=["mean"])
    (sentence,) = result.periods.about_rules
    assert "is kept" in sentence and "does not cover the new group(s) 'x'" in sentence


@pytest.mark.parametrize("source", ["run", "file"])
def test_later_rows_fall_into_the_groups_that_were_certified(trained, source):
    """They are neither the run's own groups, nor the quintiles of the later rows."""

    def rows(seed, scale):
        frame = loans(2000, seed) if source == "run" else scores(2000, seed)
        return frame.assign(age=scale * np.random.default_rng(seed).uniform(20, 70, 2000))

    keys = {"group": "age", "each": "group", "output_dir": "c", **SETS}
    first, later = rows(1, 1), rows(2, 1.2)
    given = {"predictions": first, "probability": "chance"}
    given = {"run": trained / "paid", "data": first} if source == "run" else given
    names = riskrun.control(**given, **keys).table["group"].tolist()
    oldest = float(names[-1].removeprefix("age >= "))
    checked = riskrun.assess_runs("c", data=later, loss="zero_one", risks=["mean"]).control
    for table in (checked, riskrun.monitor("c", data=later).table):
        assert table["group"].tolist() == names
        assert table["examples"].iloc[-1] == (later["age"] >= oldest).sum()


def test_other_rows_are_cut_where_the_calibration_rows_are(trained):
    new = loans(2000, 1).assign(x=lambda frame: frame["x"] ** 2)
    keys = {"rule": "abstain", "limit": 0.3, "group": "x", "each": "group"}
    assert len(riskrun.control(trained / "paid", new, **keys).table) == 1 + 5


def test_a_rule_that_new_rows_cannot_check_says_why(trained):
    riskrun.control(trained / "paid", rule="abstain", limit=0.05, plots=False, output_dir="c")
    keys = {"loss": "zero_one", "risks": ["mean"]}
    doubtful = loans(5, 1).assign(z=0.0)
    assert "None of these" in riskrun.assess_runs("c", data=doubtful, **keys).periods.about_rules[0]
    keys |= {"data": trained / "t.csv", "keep_seen": True}
    (seen,) = riskrun.assess_runs("c", **keys).periods.about_rules
    assert "cannot check" in seen and "used to fit" in seen


def test_a_small_group_is_asked_for_more_rows_whatever_its_few_errors(trained):
    new = loans(1500, 2)
    new.loc[:9, ["sex", "z"]], new.loc[:9, "paid"] = ("other", 3.0), ["no", *["yes"] * 9]
    with pytest.raises(NotCertified, match=r"needs at least \d+ rows in the group 'other'"):
        riskrun.control(trained / "paid", new, rule="abstain", limit=0.05, each="sex")


def test_new_rows_may_lack_the_groups_but_not_the_weights_or_clusters(cli, caplog):
    frame = loans(400, 0).assign(town=np.arange(400) // 4, w=1.0 + np.arange(400) % 2)
    frame.assign(kind=frame["sex"]).to_csv("t.csv", index=False)
    roles = "dataset.weight=w dataset.cluster=town dataset.group=kind dataset.drop=[amount,kind]"
    cli(f"{TRAIN} dataset.path=t.csv dataset.target=paid {roles} epochs=1 output_dir=r")
    new = loans(400, 1)
    with pytest.raises(InputError, match="weight column 'w'.*weighted=false"):
        riskrun.control("r", new, **SETS)
    with pytest.raises(InputError, match="cluster column 'town'"):
        riskrun.control("r", new, weighted=False, **SETS)
    result = riskrun.control("r", new.assign(town=frame["town"] + 100), weighted=False, **SETS)
    assert result.statement.startswith("With 95%") and "group column 'kind'" in caplog.text


def test_candidates_count_on_a_parent_runs_test_rows_and_where_the_table_is_gone(cli):
    for name, seed in (("t", 0), ("u", 1)):
        loans(400, seed).to_csv(f"{name}.csv", index=False)
    train = f"{TRAIN} dataset.target=paid dataset.drop=[amount]"
    cli(f"{train} dataset.path=t.csv epochs=4 select=mean output_dir=first")
    cli(f"{train} dataset.path=u.csv epochs=1 init=first output_dir=second")
    test = held_out(Path("first").resolve())[::-1]
    assert "allowing for 4 models" in riskrun.control("second", test, **SETS).notes[1]
    assert "allowing" not in riskrun.control("second", loans(200, 2), **SETS).notes[1]
    Path("t.csv").unlink()
    assert "allowing for 2 models" in riskrun.control("first", test, **SETS).notes[1]


@pytest.fixture
def module():
    """It has two outputs more than these targets have classes."""
    torch.manual_seed(0)
    inputs = torch.randn(900, 3)
    return torch.nn.Linear(3, 4), (inputs, (inputs[:, 0] > 0).long())


def test_clusters_and_times_of_arrays_are_used_or_refused(module):
    assert "new clusters" in riskrun.control(*module, cluster=np.arange(900) // 9, **SETS).statement
    assert riskrun.control(*module, time="order", **SETS).statement.startswith("Approximately")
    with pytest.raises(InputError, match="no columns"):
        riskrun.control(*module, cluster="town", **SETS)
    with pytest.raises(InputError, match="weight"):
        riskrun.control(*module, weight="w", **SETS)


def test_outputs_beyond_the_targets_classes(module):
    model, data = module
    with pytest.raises(NotCertified, match="in the group '2', which has 0"):
        riskrun.control(model, data, each="class", **SETS)
    halves = [(data[0][rows], data[1][rows]) for rows in (slice(100), slice(100, None))]
    riskrun.train(model, halves[0], epochs=1, risks=[], plots=False, output_dir="r")
    result = riskrun.control("r", halves[1], model=model, each="class", **SETS)
    assert set(result.predict(data[0])["set"].sum()) == {"0", "1"}


def test_a_modules_rule_under_its_users_own_loss_is_checked_on_later_examples(module):
    model, (inputs, targets) = module

    def brier(outputs, targets):  # not the built-in loss of this name
        return targets / 4

    keys = {"loss": brier, "loss_bound": 1}
    first, later = (inputs[:450], targets[:450]), (inputs[450:], targets[450:])
    riskrun.control(model, first, rule="abstain", limit=0.5, plots=False, output_dir="c", **keys)
    with pytest.raises(InputError, match="Give a loss of your own"):
        riskrun.assess_runs("c", data=later, model=model, **QUICK)
    (row,) = riskrun.assess_runs("c", data=later, model=model, **keys, **QUICK).control.itertuples()
    assert row.verdict == "kept" and row.value == pytest.approx(float(later[1].float().mean()) / 4)


def test_the_positive_class_does_not_depend_on_which_targets_occur():
    frame = scores(900, 0).rename(columns={"chance": "probability_yes"}).drop(columns="prediction")
    frame["probability_no"] = 1 - frame["probability_yes"]
    keys = {"rule": "threshold", "limit": 0.1, "plots": False}
    positives = frame.query("target == 'yes'")
    assert "class 'yes' are missed" in riskrun.control(predictions=positives, **keys).statement

    lone = pd.DataFrame({"target": frame["target"] == "yes", "probability": frame.iloc[:, 2]})
    own = riskrun.control(predictions=lone, positive=True, output_dir="c", **keys).table
    again = riskrun.assess_runs("c", data=lone[lone["target"]], **QUICK).control
    assert again["value"][0] == own["value"][0]


def test_a_confidence_below_a_half_stays_the_predicted_classs_in_later_files():
    frame = scores(900, 0)
    chance = frame.pop("chance")
    frame["prediction"] = np.where(chance > 0.3, "yes", "no")
    frame["confidence"] = chance.where(chance > 0.3, 1 - chance)
    result = riskrun.control(
        predictions=frame, rule="abstain", limit=0.1, plots=False, output_dir="c"
    )
    later = frame[chance < 0.5]
    found = result.predict(later.drop(columns="target"))
    np.testing.assert_array_equal(found["probability"], later["confidence"])
    checked = riskrun.assess_runs("c", data=later, **QUICK).control
    assert checked["answered"][0] == pytest.approx(1 - found["abstain"].mean())


def test_rows_that_tie_at_the_threshold_stay_covered_when_their_logits_are_rounded_otherwise():
    inputs, targets = torch.tensor([[0.0, 3.0]]).repeat(200, 1), torch.arange(200) % 2
    result = riskrun.control(torch.nn.Identity(), (inputs, targets), **SETS)
    assert result.predict(torch.tensor([[0.0, 3.00001]]))["set"][0] == ["1", "0"]


def test_a_hopeless_limit_is_set_against_the_best_rule_and_not_the_first():
    confidence = np.linspace(0.51, 0.99, 1000)
    is_wrong = (confidence > 0.8) | (np.arange(1000) % 5 == 0)
    frame = pd.DataFrame({"target": np.resize(["a", "b", "c"], 1000), "confidence": confidence})
    frame["prediction"] = np.where(is_wrong, np.roll(frame["target"], 1), frame["target"])
    with pytest.raises(NotCertified, match=r"most promising rule, the risk is 0\.[56]"):
        riskrun.control(predictions=frame, rule="abstain", limit=0.2)
