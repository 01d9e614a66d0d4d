"""Which class each probability and prediction belongs to."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from support import make_images

import riskrun
from riskrun.errors import InputError
from riskrun.evaluation.files.predictions import PredictionFiles

MOODS = np.array(["neutral", "negative", "positive"])


def classifier(n, shares, skill, seed=0):
    """Calibrated probabilities, and the classes that were drawn from them."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(len(shares), n, p=shares)
    scores = skill * (skill * np.eye(len(shares))[truth] + rng.normal(size=(n, len(shares))))
    chances = np.exp(scores) * shares
    return chances / chances.sum(1, keepdims=True), truth


def assessed(columns=None, **keys):
    """The mean loss of the one model, and whether it has an interval."""
    if columns is not None:
        pd.DataFrame(columns).to_csv("m.csv", index=False)
        keys["predictions"] = "m.csv"
    row = riskrun.assess(**{"risks": ["mean"], "resamples": 100} | keys).risks.iloc[0]
    return row["value"], not row["note"].startswith("not earned")


def numbered(chances):
    return {f"p{k}": column for k, column in enumerate(chances.T)}


def advised(text):
    return re.search(r"'classes=\[(.*?)\]'", text)[1].split(",")


@pytest.mark.parametrize(
    ("names", "shares"),
    [
        (MOODS, [1 / 3] * 3),
        (["spam", "ham"], [0.97, 0.03]),
        (["a", "c", "b"], [0.8, 0.1, 0.1]),
        (sorted(map(str, range(12))), [1 / 12] * 12),
        (list("qwertzuiop"), [0.1] * 10),
    ],
)
def test_another_order_is_found_and_the_key_settles_it(caplog, names, shares):
    chances, truth = classifier(600, shares, 2)
    columns = {**numbered(chances), "label": np.array(names)[truth]}
    assert not assessed(columns)[1] and advised(caplog.text) == list(names)
    caplog.clear()
    Path("classes.txt").write_text("\ufeff" + "\r\n".join(names) + "\r\n\r\n", "utf-8")
    for classes in (names, "classes.txt"):
        found = assessed(columns, classes=classes)
        assert found == (pytest.approx(metrics.log_loss(truth, chances)), True)
    assert not caplog.text


def test_a_stated_order_that_fits_badly_is_warned_of_and_obeyed(caplog):
    chances, truth = classifier(300, [1 / 3] * 3, 2)
    found = assessed({**numbered(chances), "y": MOODS[truth]}, classes=MOODS[::-1])
    assert found == (pytest.approx(metrics.log_loss(2 - truth, chances)), True)
    assert "far better" in caplog.text


@pytest.mark.parametrize("present", [[0, 1, 2, 3], [0, 1, 3, 4]])
def test_a_class_that_the_targets_lack(cli, refused, present):
    chances, truth = classifier(200, [0.2] * 5, 2)
    chances, truth = chances[np.isin(truth, present)], truth[np.isin(truth, present)]
    np.save("m.npy", chances), np.savetxt("y.txt", truth + 1, "%d")
    command = "assess predictions=m.npy truth=y.txt risks=[mean] plots=false"
    assert advised(refused(command)) == list("12345")
    cli(command, "classes=[1,2,3,4,5]", "output_dir=a")
    expected = metrics.log_loss(truth, chances, labels=range(5))
    assert pd.read_csv("a/risks.csv")["value"][0] == pytest.approx(expected)
    words = np.array(list("vwxyz"))
    with pytest.raises(InputError, match="5 classes in their order, with classes="):
        assessed(predictions=chances, truth=words[truth])
    found = assessed(predictions=chances, truth=words[truth], classes=words)
    assert found[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ("[neutral,negative]", "lacks positive"),
        ("[neutral,negative,positive,angry]", "classes names 4"),
        ("[neutral,neutral,positive]", "more than once"),
        ("neutral", "not found"),
        ("[neutral,negative,positive] loss=squared", "for a classifier"),
    ],
)
def test_classes_that_cannot_be_right_are_refused(refused, classes, expected):
    chances, truth = classifier(30, [1 / 3] * 3, 2)
    pd.DataFrame({**numbered(chances), "y": MOODS[truth]}).to_csv("m.csv", index=False)
    assert expected in refused(f"assess predictions=m.csv classes={classes}")


def test_predicted_numbers_are_positions_among_the_stated_classes(caplog):
    chances, truth = classifier(400, [1 / 12] * 12, 2.5)
    error, as_text = (chances.argmax(1) != truth).mean(), np.array(sorted(map(str, range(12))))
    columns = {"y": as_text[truth], "pred": chances.argmax(1)}
    assert not assessed(columns)[1] and advised(caplog.text) == list(as_text)
    for names in (as_text, np.arange(1, 13), np.array(list("lkjihgfedcba"))):
        for more in ({}, numbered(chances)):
            found = assessed(columns | {"y": names[truth]} | more, classes=names, loss="zero_one")
            assert found == (pytest.approx(error), True)


@pytest.mark.parametrize("threshold", [0.05, 0.5, 0.8, 1])
@pytest.mark.parametrize("names", [("ok", "fraud"), ("no", "yes")])
def test_a_lone_probability_is_of_the_class_that_the_predictions_follow(caplog, names, threshold):
    chances, truth = classifier(500, [0.9, 0.1], 1.2)
    names, rare = np.array(names), chances[:, 1] * (0.45 if threshold == 1 else 1)
    columns = {"y_true": names[truth], "y_pred": names[1 * (rare > threshold)], "probability": rare}
    expected = pytest.approx(2 * np.mean((rare - truth) ** 2)), True
    assert assessed(columns, loss="brier") == expected
    assert assessed(columns, loss="brier", classes=names) == expected
    own = np.where(rare > threshold, rare, 1 - rare)
    assert assessed(columns | {"probability": own}, loss="brier") == expected
    assert not caplog.text


def test_a_lone_probability_of_the_first_class_is_never_certified_as_the_seconds(caplog):
    chances, truth = classifier(500, [0.9, 0.1], 1.2)
    columns = {"y": np.where(truth, "fraud", "ok"), "probability": chances[:, 1] * 0.45}
    assert not assessed(columns, loss="zero_one")[1] and advised(caplog.text) == ["ok", "fraud"]
    found = assessed(columns, loss="zero_one", classes=["ok", "fraud"])
    assert found == (pytest.approx(truth.mean()), True)


def test_probabilities_that_disagree_with_the_predictions(caplog):
    chances, truth = classifier(300, [1 / 3] * 3, 1.5)
    base = {"y": MOODS[truth], "pred": MOODS[chances.argmax(1)]}
    cases = [
        ({f"prob_{k}": p for k, p in enumerate(chances.T)}, "'classes=[neutral,negative,positive]"),
        (dict(zip(MOODS[::-1], chances.T, strict=True)), "contradict its predictions"),
        (dict(zip(MOODS, chances[::-1].T, strict=True)), "match no threshold"),
        ({"probability": chances[:, 0]}, "too low for the likeliest"),
    ]
    for columns, expected in cases:
        caplog.clear()
        assert assessed(base | columns, loss="zero_one")[1] and not caplog.text
        assert not assessed(base | columns, loss="top_brier")[1] and expected in caplog.text


def test_a_probability_that_never_falls_below_a_half_may_still_be_one_classs(caplog):
    chances, truth = classifier(300, [0.3, 0.7], 1)
    second = 0.5 + chances[:, 1] / 2
    columns = {"y": truth, "pred": 1 * (second > 0.8), "prob": second}
    assert not assessed(columns, loss="brier")[1] and advised(caplog.text) == ["0", "1"]
    found = assessed(columns, loss="brier", classes=[0, 1])
    assert found == (pytest.approx(2 * np.mean((second - truth) ** 2)), True)


@pytest.mark.parametrize("skill", [0.01, 0.3, 1.5])
@pytest.mark.parametrize("shares", [[0.5] * 2, [0.98, 0.02], [0.85, 0.1, 0.05], [0.01] * 100])
def test_weak_imbalanced_and_reweighted_classifiers_raise_no_alarm(caplog, shares, skill):
    chances, truth = classifier(400, shares, skill)
    balanced = chances / shares / (chances / shares).sum(1, keepdims=True)
    for stated, decided in ((chances, None), (balanced, None), (chances, balanced)):
        columns = {"y": truth, **numbered(stated)}
        assert assessed(columns | ({} if decided is None else {"pred": decided.argmax(1)}))[1]
    assert not caplog.text


@pytest.mark.parametrize(("strategy", "share"), [("constant", 0.1), ("stratified", 0.5)])
def test_baselines_keep_their_intervals(strategy, share):
    x, y = classifier(400, [1 - share, share], 1)
    model = DummyClassifier(strategy=strategy, constant=1).fit(x, y)
    assert assessed(losses=model, data=(x, y), loss="brier")[1]
    assert assessed({"y": y, "pred": 1, "p0": 0.0, "p1": 1.0}, loss="brier")[1]


def test_smoothed_probabilities():
    chances, truth = classifier(100, [0.5] * 2, 4)
    smoothed = chances.round(2) + 1e-5
    expected = -np.log(smoothed[np.arange(100), truth].clip(max=1)).mean()
    assert assessed(predictions=smoothed, truth=truth) == (pytest.approx(expected, 1e-9), True)
    assert assessed({"y": truth, **numbered(smoothed)})[0] == pytest.approx(expected, 1e-9)
    with pytest.raises(InputError, match="is not a probability"):
        assessed(predictions=chances + 0.1, truth=truth)


@pytest.mark.parametrize("odd", ["\uff43\uff41\uff54", "c\u00adat"])
def test_a_class_in_other_letters_is_the_same_class(caplog, odd):
    truth, predicted = ["cat", "dog"] * 10, ["cat", "dog"] * 9 + ["dog", odd]
    assert assessed({"y": [odd, *truth[1:]], "pred": predicted})[0] == 0.1
    assert "count as one class" in caplog.text and "none of the targets" not in caplog.text


def test_modules_and_fitted_models_with_another_order(caplog):
    class Booster:
        def predict(self, x):
            return np.exp(x)

    chances, truth = classifier(200, [1 / 3] * 3, 2)
    data = np.log(chances).astype(np.float32), np.array([2, 0, 1])[truth]
    for model in (torch.nn.Identity(), Booster()):
        caplog.clear()
        assert not assessed(losses=model, data=data)[1] and advised(caplog.text) == list("201")
        found = assessed(losses=model, data=data, classes=[2, 0, 1])
        assert found == (pytest.approx(metrics.log_loss(truth, chances), 1e-5), True)


def test_pretrained_weights_that_number_the_folders_naturally(cli, refused):
    import timm

    make_images(Path("photos"), natural := ["size2", "size9", "size10"], 5)
    model = timm.create_model("test_resnet", num_classes=3).eval()
    command = "assess dataset=image_folder dataset.root=photos models=[timm/test_resnet] crop=32"
    command += " resize=32 weights=w.pt loss=zero_one risks=[mean] plots=false"
    with torch.no_grad():  # the nearest of three plain colours, in the network's own features
        colours = (50 + 150 * torch.eye(3).flip(0)) / 255 * 2 - 1
        features = model.forward_features(colours[..., None, None].expand(3, 3, 32, 32))
        centres = model.forward_head(features, pre_logits=True)
        model.fc.weight[:], model.fc.bias[:] = centres, -centres.square().sum(1) / 2
    torch.save(model.state_dict(), "w.pt")
    assert advised(" ".join(cli(command, "output_dir=a").err.split())) == natural
    assert pd.read_csv("a/risks.csv")["upper"][0] == np.inf
    outcome = cli(command, "classes=[size2,size9,size10]", "output_dir=b")
    row = pd.read_csv("b/risks.csv").iloc[0]
    assert row["value"] == 0 and f"{row['upper']:.2%}" in outcome.out and not outcome.err
    assert "lacks size10" in refused(command, "classes=[size2,size9]")
    assert "has 3 outputs" in refused(command, "classes=[size2,size9,size10,size11]")


def test_predictions_are_read_without_a_loss():
    chances, truth = classifier(50, [1 / 3] * 3, 2)
    order = np.random.default_rng(1).permutation(50)
    pd.DataFrame({"id": range(50), **numbered(chances)}).to_csv("m.csv", index=False)
    key = {"id": order, "y": MOODS[truth[order]], "sex": order % 2, "group": order % 3}
    pd.DataFrame(key).to_csv("t.csv", index=False)
    found = PredictionFiles(predictions="m.csv", truth="t.csv", classes=MOODS).load()
    answers = found.classified["m"]
    np.testing.assert_allclose(answers.matrix(found.classes), chances)
    np.testing.assert_allclose(answers.confidence, chances.max(1))
    assert list(answers.labels) == list(MOODS[chances.argmax(1)]) and not found.uncertified_reason
    assert list(found.examples.truth) == list(MOODS[truth])
    assert list(found.examples.groups) == [str(k % 3) for k in range(50)]
    with_tables = replace(found.examples, tables=found.tables)
    assert list(with_tables.column("sex", "each")) == [str(k % 2) for k in range(50)]
