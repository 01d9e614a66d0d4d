"""Predictions as R's frameworks and competitions save them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import riskrun
from riskrun.errors import InputError, NotCertified

N = 200
RNG = np.random.default_rng(0)
TRUTH, ROWS, NAMES = RNG.integers(0, 2, N), np.arange(1, N + 1), np.array(["no", "yes"])
LOGITS = 1.5 * (2 * TRUTH - 1) + RNG.normal(size=N)
GOOD, POOR = 1 / (1 + np.exp(-LOGITS)), RNG.uniform(0.3, 0.7, N)


def assessed(rows, **keys):
    """Each model's row of the risks."""
    pd.DataFrame(rows).to_csv("m.csv", index=False)
    result = riskrun.assess(predictions="m.csv", risks=["mean"], resamples=100, **keys)
    return result.risks.set_index("model")


def tidy(chance, **more):
    columns = {".pred_class": NAMES[1 * (chance > 0.5)], ".pred_no": 1 - chance}
    columns |= {".pred_yes": chance, "id": [f"Fold{k % 5 + 1}" for k in ROWS], ".row": ROWS}
    return pd.DataFrame(columns | {"truth": NAMES[TRUTH]} | more)


def test_the_folds_of_tidymodels_are_no_ids(caplog):
    row = assessed(tidy(GOOD), loss="zero_one").loc["m"]
    assert row["method"] == "bootstrap" and not caplog.text
    assert assessed(tidy(GOOD), loss="zero_one", drop=["id"]).loc["m", "method"] == "band"
    repeats = pd.concat(tidy(GOOD, id=f"Repeat{k}") for k in (1, 2))
    averaged = assessed(repeats, loss="zero_one", id=".row").loc["m"]
    assert averaged["value"] == pytest.approx(np.mean((GOOD > 0.5) != TRUTH))
    assert averaged["upper"] < 1 and not caplog.text


def test_no_rule_is_certified_on_several_folds():
    keys = {"predictions": tidy(GOOD), "rule": "set", "limit": 0.3}
    with pytest.raises(NotCertified, match="several folds"):
        riskrun.control(**keys)
    assert "95%" in riskrun.control(drop=["id"], **keys).statement


def test_each_workflow_and_each_of_its_candidates_is_a_model(caplog):
    parts = [("a", "Model1", GOOD), ("b", "Model1", POOR), ("b", "Model2", 1 - POOR)]
    frame = pd.concat(tidy(p, wflow_id=w, model="glm", **{".config": c}) for w, c, p in parts)
    expected = [log_loss(TRUTH, chance) for _, _, chance in parts]
    assert list(assessed(frame)["value"]) == pytest.approx(expected) and not caplog.text


def test_the_response_of_mlr3_is_its_prediction(caplog):
    columns = {"row_ids": ROWS, "truth": NAMES[TRUTH], "prob.yes": GOOD, "prob.no": 1 - GOOD}
    cuts = {"bold": 0.2, "shy": 0.9}
    frame = pd.concat(
        pd.DataFrame(columns | {"response": NAMES[1 * (cut < GOOD)], "learner_id": name})
        for name, cut in cuts.items()
    )
    expected = {name: np.mean((cut < GOOD) != TRUTH) for name, cut in cuts.items()}
    assert dict(assessed(frame, loss="zero_one")["value"]) == pytest.approx(expected)
    assert not caplog.text


@pytest.mark.parametrize("name", [".pred_no", "P(no)", "score_no", "No", ".pred_0", "p0"])
def test_a_lone_probability_is_of_the_class_in_its_name(caplog, name):
    found = assessed({"truth": TRUTH if "0" in name else NAMES[TRUTH], name: 1 - POOR})
    assert found["value"]["m"] == pytest.approx(log_loss(TRUTH, POOR)) and not caplog.text


@pytest.mark.parametrize("name", ["0", "pred_0"])
def test_a_number_in_a_name_need_be_no_class(name):
    found = assessed({"y": TRUTH, name: GOOD})
    assert found["value"]["m"] == pytest.approx(log_loss(TRUTH, GOOD))


def test_a_confidence_under_a_low_threshold_is_not_taken_for_a_classs_probability():
    rare = RNG.beta(1, 10, N)
    truth, flagged = RNG.random(N) < rare, rare > 0.05
    columns = {"y": 1 * truth, "pred": 1 * flagged, "confidence": np.where(flagged, rare, 1 - rare)}
    with pytest.raises(InputError, match="better as that of the predicted class"):
        assessed(columns, loss="brier")
    assert assessed(columns, loss="zero_one")["value"]["m"] == np.mean(truth != flagged)


def test_a_solution_with_more_columns_than_the_submission():
    solution = {"PassengerId": ROWS, "Survived": TRUTH, "Usage": NAMES[ROWS % 2]}
    pd.DataFrame(solution).to_csv("solution.csv", index=False)
    found = assessed({"PassengerId": ROWS[::-1], "Survived": GOOD[::-1]}, truth="solution.csv")
    assert found["value"]["m"] == pytest.approx(log_loss(TRUTH, GOOD))


def test_logits_are_not_silently_taken_for_amounts(caplog):
    assert assessed({"y": TRUTH, "pred": LOGITS})["upper"]["m"] == np.inf
    assert "logits" in caplog.text
    assert assessed({"y": TRUTH, "pred": LOGITS}, loss="squared")["upper"]["m"] < np.inf
    assert assessed({"y": TRUTH, "pred": 1.4 * GOOD - 0.2})["upper"]["m"] < np.inf


def test_small_counts_are_not_silently_taken_for_classes(caplog):
    counts, misses = RNG.poisson(6, N), RNG.integers(-2, 3, N)
    stars = counts.clip(4, 8)
    assert assessed({"y": stars, "pred": (stars + misses).clip(4, 8)})["upper"]["m"] <= 1
    assert assessed({"y": counts, "pred": RNG.permutation(counts)})["upper"]["m"] <= 1
    assert not caplog.text
    columns = {"y": counts, "pred": abs(counts + misses)}
    assert assessed(columns)["upper"]["m"] == np.inf and "loss=squared" in caplog.text


@pytest.mark.parametrize("form", ["{}_prob", "P({})", "prediction_score_{}"])
@pytest.mark.parametrize("more", [{}, {"pred": NAMES[1 * (GOOD > 0.5)]}], ids=len)
def test_other_names_of_the_classes_probabilities(form, more):
    columns = {"y": NAMES[TRUTH], form.format("yes"): GOOD, form.format("no"): 1 - GOOD}
    assert assessed(columns | more)["value"]["m"] == pytest.approx(log_loss(TRUTH, GOOD))


@pytest.mark.parametrize(
    ("name", "values", "has_training_rows"),
    [
        ("set", ["train", "test"], True),
        ("phase", ["Valid", "Training"], True),
        ("is_train", [True, False], True),
        ("is_train", [0, 0], False),
        ("vehicle", ["train", "bus"], False),
    ],
)
def test_training_rows_are_known_under_any_name(name, values, has_training_rows):
    columns = {"y": TRUTH, "prob": GOOD, name: np.resize(values, N)}
    assert (assessed(columns)["upper"]["m"] == np.inf) == has_training_rows
    assert assessed(columns, drop=[name])["upper"]["m"] < np.inf


def test_a_file_that_was_appended_to(caplog):
    columns = {"y": np.tile(TRUTH, 3), "prob": np.r_[GOOD, POOR, GOOD]}
    assert assessed(columns)["upper"]["m"] == np.inf and "200 targets 3 times" in caplog.text
    assert assessed(columns | {"id": np.tile(ROWS, 3)}, id="id")["upper"]["m"] < np.inf
    assert assessed(columns | {"y": np.arange(3 * N) // 5 % 2})["upper"]["m"] < np.inf
    pd.DataFrame({"loss": np.tile(GOOD, 2)}).to_csv("l.csv", index=False)
    assert riskrun.assess("l.csv", risks=["mean"], loss_bound=1).risks["upper"][0] == np.inf


def test_examples_without_a_label(caplog):
    columns = {"y": np.where(ROWS % 9, TRUTH, -1), "pred": 1 * (GOOD > 0.5)}
    assert assessed(columns)["upper"]["m"] == np.inf and "without a label" in caplog.text
    assert assessed(columns | {"pred": columns["y"]})["upper"]["m"] < 1
