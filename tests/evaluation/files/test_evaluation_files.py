"""``riskrun assess`` on predictions, scores, long files, and fitted models."""

import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from file_support import losses, read, save
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

import riskrun
from riskrun.errors import InputError
from riskrun.evaluation.files.losses import LossFile

RNG = np.random.default_rng(0)
N, CLASSES = 60, np.array(["cat", "dog", "None"])
TRUTH = RNG.choice(CLASSES, N)
CHANCES = RNG.dirichlet([1, 1, 1], N) + (TRUTH[:, None] == CLASSES) * 0.3
CHANCES /= 1.3
PREDICTED, TOP = CLASSES[CHANCES.argmax(1)], CHANCES.max(1)
BINARY, SECOND = RNG.integers(0, 2, N), RNG.random(N)
LOG_LOSS = -np.log(np.where(BINARY == 1, SECOND, 1 - SECOND))
A, B = RNG.random((2, N)).round(3)


def assessed(**keys):
    return riskrun.assess(**{"risks": ["mean"], "resamples": 200} | keys)


def by_class(pattern):
    return {pattern.format(name=name, code=k): CHANCES[:, k] for k, name in enumerate(CLASSES)}


EVERY_CLASS, CODES = by_class("probability_{name}"), (TRUTH[:, None] == CLASSES).argmax(1)
CROSS_ENTROPY = -np.log(CHANCES[np.arange(N), CODES])
LABELS = {"true_label": TRUTH, "pred_label": PREDICTED, "confidence": TOP}


@pytest.mark.parametrize(
    ("columns", "loss", "expected"),
    [
        (LABELS, "auto", PREDICTED != TRUTH),
        (LABELS, "top_brier", (TOP - (PREDICTED == TRUTH)) ** 2),
        ({"y": TRUTH, **EVERY_CLASS}, "auto", CROSS_ENTROPY),
        (
            {"y": TRUTH, **EVERY_CLASS},
            "brier",
            ((CHANCES - (TRUTH[:, None] == CLASSES)) ** 2).sum(1),
        ),
        ({"y_true": BINARY, "probability": SECOND}, "auto", LOG_LOSS),
        ({"y_true": BINARY, "y_pred": SECOND}, "cross_entropy", LOG_LOSS),
        ({"y_true": BINARY, "prob_0": 1 - SECOND}, "cross_entropy", LOG_LOSS),
        ({"label": BINARY, "pred": 1 * (SECOND > 0.3), "prob": SECOND}, "cross_entropy", LOG_LOSS),
        (
            {"label": BINARY, "pred": 1 * (SECOND > 0.3), "prob": SECOND},
            "zero_one",
            (SECOND > 0.3) != BINARY,
        ),
        ({"y_true": BINARY, "y_pred": SECOND > 0.5}, "auto", (SECOND > 0.5) != BINARY),
        ({"y_true": 1.0 * BINARY, "y_pred": 1 - BINARY}, "auto", np.ones(N)),
        ({"y_true": np.where(BINARY, "a", "A"), "y_pred": "a"}, "auto", 1 - BINARY),
        ({"y": TRUTH, **by_class("{name}")}, "auto", CROSS_ENTROPY),
        ({"obs": TRUTH, "pred": PREDICTED, **by_class("{name}")}, "auto", CROSS_ENTROPY),
        ({"y": TRUTH, ".pred_class": PREDICTED, **by_class(".pred_{name}")}, "auto", CROSS_ENTROPY),
        ({"y": CODES, **by_class("p{code}")}, "auto", CROSS_ENTROPY),
        ({"y": CODES + 1, **by_class("prob_class_{code}")}, "auto", CROSS_ENTROPY),
        (
            {"y": CODES, "V1": CHANCES[:, 0], "V2": CHANCES[:, 1], "V3": CHANCES[:, 2]},
            "auto",
            CROSS_ENTROPY,
        ),
        ({"y": np.where(BINARY, "yes", "no"), "prob_positive": SECOND}, "auto", LOG_LOSS),
        ({"y": TRUTH, "pred": PREDICTED, "men": A, "women": 1 - A}, "auto", PREDICTED != TRUTH),
        ({"target": A, "prediction": B}, "auto", (A - B) ** 2),
        ({"target": BINARY, "prediction": 3 * BINARY}, "absolute", 2 * BINARY),
        (
            {"target": A, "prediction": B},
            "pinball_0.75",
            np.maximum(0.75 * (A - B), 0.25 * (B - A)),
        ),
    ],
)
def test_predictions_give_the_losses_of_their_definitions(columns, loss, expected):
    found = losses(predictions=save("m.csv", **columns), loss=loss)
    np.testing.assert_allclose(found["m"], expected, atol=1e-9)


def test_files_are_matched_by_id_and_take_targets_and_groups_from_the_truth(cli):
    ids, order = np.array([f"0{k}" for k in range(N)]), RNG.permutation(N)
    save("p/a.csv", id=ids, prediction=PREDICTED)
    save("p/b.csv", id=ids[order], prediction=TRUTH[order])
    save("truth.csv", id=ids[::-1], animal=TRUTH[::-1], sex=BINARY[::-1], old=(A > 0.5)[::-1])
    keys = "truth=truth.csv target=animal group=[sex,old] risks=[mean,group_max] plots=false"
    outcome = cli(f"assess predictions=p {keys} output_dir=o")
    assert "a.csv and 1 more: prediction: prediction; rows matched by id" in outcome.out
    assert "b is better than a" in outcome.out and "too few to judge" in outcome.err
    groups = pd.read_csv("o/groups.csv").set_index(["model", "group"])
    wrong = (PREDICTED != TRUTH)[(BINARY == 1) & (A > 0.5)]
    row = groups.loc["a", "1 / True"]
    assert (row["mean"], row["accuracy"]) == pytest.approx((wrong.mean(), 1 - wrong.mean()))
    assert row["mean_lower"] < row["mean"] < row["mean_upper"] and not groups.loc["b", "mean"].any()
    assert len(pd.read_csv("o/group_comparisons.csv")) == 4
    worst = pd.read_csv("o/worst.csv", keep_default_na=False).iloc[0]
    assert worst["target"] != worst["prediction"] and worst["loss"] == 1


@pytest.mark.parametrize(
    ("second", "keys", "expected"),
    [
        ({"y": TRUTH[:-2], "pred": TRUTH[:-2]}, "", "2 are unmatched"),
        ({"y": np.roll(TRUTH, 1), "pred": TRUTH}, "", "disagree on the target of"),
        ({"id": np.arange(3, N + 3), "y": TRUTH, "pred": TRUTH}, "", "lacks 3 of the 60 examples"),
        ({"id": np.arange(N)[::-1], "y": TRUTH, "pred": TRUTH}, "", "disagree on the target of"),
        ({"y": TRUTH, "pred": BINARY}, "", "60 of 60 predictions are none of the targets' classes"),
        ({"y": CODES, "pred": CODES}, "", "calls the classes 0, 1, 2"),
        ({"y": TRUTH, "pred": ["", *TRUTH[1:]]}, "", "row 1 (line 2), column 'pred'"),
        ({"y": TRUTH, "pred": TRUTH, "confidence": 100 * TOP}, "", "is not a probability"),
        ({"y": TRUTH, "probability": TOP}, "", "enough for two classes"),
        ({"y": TRUTH, "prob_cat": A, "prob_dog": B}, "", "other than 1"),
        ({"y": TRUTH, "u": A, "v": B}, "", "Name it with prediction="),
        (LABELS, "loss=cross_entropy", "Set loss=zero_one or loss=top_brier"),
        (LABELS, "target=animal", "no column 'animal'"),
        (LABELS, "risks=[group_max]", "use group=COLUMN"),
    ],
)
def test_predictions_that_cannot_be_trusted_are_refused(refused, second, keys, expected):
    save("a.csv", id=np.arange(N), **LABELS), save("b.csv", **second)
    assert expected in refused(f"assess predictions=[a.csv,b.csv] {keys}")


def test_arrays_and_files_without_a_header():
    np.save("keras.npy", CHANCES), np.save("hot.npy", np.eye(3)[CODES])
    np.savetxt("lightgbm.txt", CHANCES, delimiter="\t"), np.savetxt("y.txt", CODES + 1, "%d")
    for truth in ("hot.npy", "y.txt", np.array(["a", "b", "c"])[CODES]):
        found = losses(predictions=["keras.npy", "lightgbm.txt"], truth=truth)
        np.testing.assert_allclose([*found.values()], [CROSS_ENTROPY] * 2)
    np.savez("both.npz", y_true=BINARY, y_pred=SECOND[:, None])
    np.testing.assert_allclose(losses(predictions="both.npz")["both"], LOG_LOSS)
    np.savez("two.npz", y_true=CODES, a=CHANCES, b=CHANCES[::-1])
    with pytest.raises(InputError, match="several matrices"):
        losses(predictions="two.npz")


@pytest.mark.parametrize("keys", [{}, {"target": "Survived"}, {"prediction": "Survived"}])
def test_a_submission_names_its_predictions_as_the_truth_names_its_targets(keys):
    save("truth.csv", PassengerId=np.arange(N), Survived=BINARY)
    save("m.csv", PassengerId=np.arange(N)[::-1], Survived=SECOND[::-1])
    found = losses(predictions="m.csv", truth="truth.csv", **keys)
    np.testing.assert_allclose(found["m"], LOG_LOSS[::-1])


@pytest.mark.parametrize(
    ("truth", "predicted"),
    [(CODES + 1, CODES), (2 * BINARY - 1, BINARY), (np.arange(N) + 1, np.arange(N) % 50)],
)
def test_classes_that_are_numbered_in_another_way_are_refused(truth, predicted):
    with pytest.raises(InputError, match="as the targets do"):
        losses(predictions={"m": predicted}, truth=truth)


def test_the_probabilities_of_other_classes_get_a_warning(caplog):
    losses(predictions={"m": 0.1 + 0.8 * BINARY}, truth=np.where(BINARY, "spam", "ham"))
    assert not caplog.text
    losses(predictions={"m": 0.1 + 0.8 * BINARY}, truth=np.where(BINARY, "fraud", "normal"))
    assert "less than a guess" in caplog.text
    losses(predictions={"m": EVERY_CLASS}, truth=["Kat", *TRUTH[1:]], loss="brier")
    assert "no probability for the class of 1 target(s), so it counts as 0: Kat" in caplog.text


def test_rows_in_an_unconfirmed_order_are_certified_only_if_the_order_shows():
    models = {"biased": A + 5, "shuffled": A[::-1], "constant": np.ones(N)}
    for name, predicted in models.items():
        save(f"p/{name}.csv", pred=predicted)
    save("p/poor.csv", pred=A[::-1], y=A)
    assert list(read(predictions="p", truth=save("t.csv", y=A)).reasons()) == ["shuffled"]


def test_files_with_ids_are_matched_by_them_beside_one_without(caplog):
    ids, order = np.arange(N), np.random.default_rng(1).permutation(N)
    save("p/a.csv", id=order, pred=A[order]), save("p/b.csv", pred=A)
    found = losses(predictions="p", truth=save("t.csv", id=ids, y=B), loss="absolute")
    np.testing.assert_allclose([found["a"], found["b"]], [abs(A - B)] * 2)
    assert "b.csv is no better than a constant prediction, and no targets" in caplog.text
    (
        save("l/a.csv", loss=A),
        save("l/b.csv", id=ids, loss=A),
        save("l/c.csv", id=order, loss=A[order]),
    )
    np.testing.assert_array_equal([*losses(losses="l").values()], [A] * 3)


def test_a_long_file_of_predictions_is_not_pooled(caplog):
    rows = {"y": np.r_[TRUTH, TRUTH], "pred": np.r_[TRUTH, PREDICTED]}
    for name, keys in (("model", {}), ("net", {"model": "net"})):
        found = losses(predictions=save("l.csv", **rows, **{name: np.repeat([7, 8], N)}), **keys)
        np.testing.assert_array_equal([found["7"], found["8"]], [0 * A, PREDICTED != TRUTH])
    save("cars.csv", **rows, model=np.arange(2 * N) < 9)
    assert list(losses(predictions="cars.csv")) == ["cars"] and "model=model" in caplog.text
    losses(losses=save("runs.csv", run=np.repeat(["a", "b"], N), loss=np.r_[A, B]))
    assert "set model=run" in caplog.text


def test_rows_that_are_marked_as_training_rows_get_no_interval():
    save("p.csv", split=np.where(BINARY, "train", "test"), loss=A, **LABELS)
    for keys in ({"predictions": "p.csv"}, {"losses": "p.csv", "loss_bound": 1}):
        assert assessed(**keys).risks["upper"][0] == np.inf
        assert assessed(**keys, drop=["split"]).risks["upper"][0] < 1


def test_a_run_beside_another_librarys_predictions(cli, refused):
    frame = pd.DataFrame(RNG.normal(size=(300, 2)), columns=["u", "v"], index=range(1, 301))
    frame = frame.assign(site=np.arange(300) % 50, y=frame["u"] - frame["v"] + RNG.normal(size=300))
    frame.to_csv("t.csv", index=False)
    data = "dataset=table dataset.path=t.csv dataset.target=y dataset.drop=[site]"
    cli(f"train {data} epochs=1 lr=1e-6 risks=[mean] plots=false output_dir=r")
    ids = pd.read_csv("r/splits.csv").groupby("split")["id"].agg(list)
    train, test = frame.loc[ids["train"]], frame.loc[ids["test"]]
    predicted = LinearRegression().fit(train[["u", "v"]], train["y"]).predict(frame[["u", "v"]])
    save("all.csv", row=frame.index[::-1], prediction=predicted[::-1])
    save("bare.csv", y_true=test["y"], y_pred=predicted[test.index - 1])
    result = riskrun.assess_runs("r", predictions=["all.csv", "bare.csv"], risks=["mean"])
    expected = metrics.mean_squared_error(test["y"], predicted[test.index - 1])
    assert list(result.risks["value"][1:]) == pytest.approx([expected] * 2)
    assert set(result.shortlist["model"]) == {"all", "bare"}
    sites = save("sites.csv", id=frame.index[::-1], site=frame["site"].to_numpy()[::-1])
    by_site = riskrun.assess_runs("r", truth=sites, group="site", risks=["max"])
    assert list(by_site.table.columns["r"].examples.groups) == list(test["site"].astype(str))
    save("own.csv", row=frame.index, prediction=predicted, split="train")
    leaked = riskrun.assess_runs("r", predictions="own.csv", risks=["mean"], resamples=200)
    assert list(np.isfinite(leaked.risks["upper"])) == [True, False]
    by_site = riskrun.assess_runs("r", cluster="site", risks=["mean"])
    assert list(by_site.table.columns["r"].examples.clusters) == list(test["site"].astype(str))
    save("zero.csv", row=frame.index - 1, prediction=predicted)
    assert "left over (0)" in (message := refused("assess r predictions=zero.csv"))
    assert "count from 0" in message


def test_a_file_beside_a_run_may_have_the_ids_of_the_runs_table(cli, refused):
    ids, rows = np.random.default_rng(1).permutation(N) + 1, np.arange(N) + 1
    save("t.csv", id=ids, caseId=[f"c{k}" for k in ids], u=A, y=B)
    data = "dataset=table dataset.path=t.csv dataset.target=y dataset.columns=[u]"
    cli(f"train {data} epochs=1 risks=[mean] plots=false output_dir=r")
    test = pd.read_csv("r/splits.csv").query("split == 'test'")["id"].to_numpy() - 1
    save("p/case.csv", caseId=[f"c{k}" for k in ids], pred=B)
    save("p/both.csv", row=rows, id=ids, pred=B)
    save("p/own.csv", id=ids[test], pred=B[test]), save("p/rows.csv", id=rows[test], pred=B[test])
    result = riskrun.assess_runs("r", predictions="p", risks=["max"])
    assert list(result.risks["value"][1:]) == pytest.approx([0] * 4, abs=1e-12)
    assert "set id=id" in refused("assess r predictions=" + save("all.csv", id=ids, pred=B))
    result = riskrun.assess_runs("r", predictions="all.csv", id="id", risks=["max"])
    assert result.risks["value"][1] == pytest.approx(0, abs=1e-12)


def test_predictions_on_the_training_file_are_not_taken_for_the_test_files(cli, refused):
    save("train.csv", u=A, y=B), save("test.csv", u=B[:20], y=A[:20])
    data = "dataset=table dataset.path=train.csv dataset.test_path=test.csv dataset.target=y"
    cli(f"train {data} epochs=1 risks=[mean] plots=false output_dir=r")
    save("m.csv", id=np.arange(N) + 1, prediction=B)
    assert "40 row(s) left over" in refused("assess r predictions=m.csv")


def test_fitted_estimators_beside_a_module():
    x = RNG.normal(size=(N, 2)).astype(np.float32)
    fitted, module = LogisticRegression().fit(x, BINARY), torch.nn.Linear(2, 1)
    module.weight.data, module.bias.data = (
        torch.tensor(p).float() for p in (fitted.coef_, fitted.intercept_)
    )
    found = losses(losses={"sklearn": fitted, "torch": module}, data=(x, BINARY))
    np.testing.assert_allclose(found["sklearn"], found["torch"], atol=1e-5)
    named = LogisticRegression().fit(rows := pd.DataFrame(x, columns=["u", "v"]), TRUTH)
    (value,) = assessed(losses=named, data=(rows, TRUTH)).risks["value"]
    assert value == pytest.approx(metrics.log_loss(TRUTH, named.predict_proba(rows)))
    line = LinearRegression().fit(x, BINARY)
    (value,) = assessed(losses=line, data=(x, BINARY)).risks["value"]
    assert value == pytest.approx(metrics.mean_squared_error(BINARY, line.predict(x)))


def test_a_model_whose_predict_gives_probabilities():
    class Booster:
        def predict(self, x):
            return x

    found = losses(losses=Booster(), data=(SECOND, BINARY), loss="zero_one")
    np.testing.assert_array_equal(found["model"], (SECOND > 0.5) != BINARY)
    found = losses(losses=Booster(), data=(CHANCES, np.eye(3)[CODES]))
    np.testing.assert_allclose(found["model"], CROSS_ENTROPY)


def test_arrays_in_memory():
    assert list(losses(losses=pd.DataFrame({"doc_id": range(N), "a": A}))) == ["a"]
    halves = torch.full((N, 2), 0.5, dtype=torch.bfloat16)
    np.testing.assert_allclose(losses(predictions=halves, truth=BINARY)["model"], np.log(2))
    found = losses(predictions={"a": A, "b": torch.tensor(B)}, truth=B, loss="absolute")
    np.testing.assert_allclose([found["a"], found["b"]], [abs(A - B), 0 * B])
    np.testing.assert_allclose(losses(scores={"loss": 5 * A}, score_max=5)["loss"], 5 - 5 * A)
    long = pd.DataFrame({"m": ["a"] * N + ["b"] * N, "x": [*A, *B]})
    np.testing.assert_array_equal(losses(losses=long, model="m")["b"], B)
    for keys in ({"cluster": np.arange(N) // 2}, {"time": "order"}):
        assert "were resampled" in assessed(losses={"a": A}, loss_bound=1, **keys).statement
        assert (
            assessed(losses={"a": A}, loss_bound=1, method="band", **keys).risks["upper"][0]
            == np.inf
        )


def test_long_files_and_a_file_for_each_model_equal_the_wide_one(cli, refused):
    ids, order = np.arange(N) + 100, RNG.permutation(2 * N)
    long = {"example": np.r_[ids, ids][order], "loss": np.r_[A, B][order]}
    names = np.repeat(["a", "a\xa0", "b"], [N - 1, 1, N])[order]
    save("long.csv", model=names, **long), save("odd.csv", arch=np.char.strip(names), **long)
    (
        save("each/a.csv", example=ids, loss=A, n_tokens=ids),
        save("each/b.csv", example=ids[::-1], loss=B[::-1]),
    )
    expected = assessed(losses={"a": A, "b": B}, loss_bound=1).comparisons
    for keys in (
        {"losses": "long.csv"},
        {"losses": "odd.csv", "model": "arch"},
        {"losses": "each"},
    ):
        pd.testing.assert_frame_equal(assessed(loss_bound=1, **keys).comparisons, expected)
    assert "set model=arch" in refused("assess losses=odd.csv")
    out = cli("assess losses=odd.csv model=arch id=example value=loss risks=[mean] plots=false").out
    assert "losses: loss; model: arch; id: example" in out
    save("short.csv", model=names[1:], **{name: column[1:] for name, column in long.items()})
    assert "1 " in refused("assess losses=short.csv").partition("Matched by id")[2]


def test_columns_are_not_mistaken_for_losses(refused):
    save("p.csv", **LABELS)
    assert "Use predictions=" in refused("assess losses=p.csv")
    save("s.csv", doc_id=range(N), strong_acc=1 * (A < 0.9), weak_acc=1 * (A < 0.1))
    assert "Use scores=" in refused("assess losses=s.csv loss_bound=1")
    result = assessed(scores="s.csv")
    assert list(result.risks["value"]) == pytest.approx([(A >= 0.9).mean(), (A >= 0.1).mean()])
    assert list(result.shortlist["model"]) == ["strong_acc"] and "band" in result.statement
    assert list(losses(losses="s.csv", columns=["weak_acc"])) == ["weak_acc"]
    save("t.csv", doc_id=range(N), n_tokens=RNG.integers(20, 30, N), latency_ms=100 * B, nll=A)
    assert list(losses(losses="t.csv")) == ["nll"]
    save("w.csv", time_net=A, forest=B, latency_ms=100 * B)
    assert list(losses(losses="w.csv")) == ["time_net", "forest"]
    save("m.csv", model=np.repeat([1, 2], N), metric=["nll", "acc"] * N, value=np.r_[A, B])
    assert "several metrics" in refused("assess losses=m.csv")
    np.testing.assert_array_equal(losses(losses="m.csv", filter="nll")["2"], B[::2])
    assert "Use losses=" in refused("assess scores=t.csv")
    assert "Set score_max" in refused("assess", "scores=" + save("j.csv", score=10 * A))
    save("b.csv", doc_id=range(N), a_wrong=A > 0.9, b_wrong=A > 0.5)
    result = assessed(losses="b.csv")
    assert list(result.risks["value"]) == pytest.approx([(A > 0.9).mean(), (A > 0.5).mean()])
    assert result.table.binary


def test_a_table_on_its_side_gets_a_warning(cli):
    np.save("turned.npy", np.stack([A, B]))
    outcome = cli("assess losses=turned.npy loss_bound=1 risks=[mean,max] plots=false")
    assert "more models (60) than examples (2)" in outcome.err
    assert len(outcome.out.splitlines()) < 70


def test_repeated_ids_are_clusters_unless_they_are_averaged(caplog):
    save("r.csv", prompt_id=np.tile(np.arange(N), 2), seed=np.repeat([0, 1], N), loss=np.r_[A, B])
    with caplog.at_level(logging.WARNING, "riskrun"):
        repeated = assessed(losses="r.csv", loss_bound=1)
    assert "120 rows have 60 different" in caplog.text and "60 in all" in repeated.statement
    assert repeated.risks["note"][0] == "approximate"
    averaged = assessed(losses="r.csv", id="prompt_id", loss_bound=1)
    np.testing.assert_allclose(averaged.table.columns["loss"].losses, (A + B) / 2)
    assert averaged.risks["method"][0] == "band" and "averaged" in averaged.statement
    save("v.csv", id=range(N), patient_id=np.arange(N) // 2, loss=A)
    assert assessed(losses="v.csv", loss_bound=1).risks["method"][0] == "bootstrap"
    save("p.csv", id=np.arange(N) // 2, **LABELS)
    assert assessed(predictions="p.csv").risks["method"][0] == "bootstrap"
    with pytest.raises(InputError, match="differ in their target"):
        assessed(predictions="p.csv", id="id")
    save("p.csv", id=np.tile(np.arange(N), 2), y=np.r_[TRUTH, TRUTH], pred=np.r_[TRUTH, PREDICTED])
    table = assessed(predictions="p.csv", id="id").table
    np.testing.assert_array_equal(table.columns["p"].losses, (PREDICTED != TRUTH) / 2)
    assert table.bound == 1 and not table.binary
    for name in ("questionId", "qid", "prompt"):
        save("q.csv", **{name: np.arange(N) // 2}, correct=A > 0.5)
        assert "30 in all" in assessed(scores="q.csv").statement
    save("d.csv", id=np.tile(np.arange(N), 2), dataset=np.repeat(["x", "y"], N), loss=np.r_[A, B])
    with pytest.raises(InputError, match="not one example to average"):
        assessed(losses="d.csv", id="id")


def log_samples(model, task, scores, salt="", metric=None, day=2):
    """As lm-evaluation-harness logs a task: every example under one filter, then the next."""
    Path("logs", model).mkdir(parents=True, exist_ok=True)
    metric = metric or ("acc" if len(scores) == 1 else "exact_match")
    lines = [
        {"doc_id": k, "doc": {"subject": f"s{k % 2}"}, "target": str(k % 4), "resps": [["x"]]}
        | {
            "filter": name,
            "metrics": [metric],
            "doc_hash": f"h{task}{k}{salt}",
            "prompt_hash": f"p{k}",
        }
        | {metric: float(score), "acc_norm": 0.5}
        for name, own in scores.items()
        for k, score in enumerate(own)
    ]
    path = Path("logs", model, f"samples_{task}_2025-01-0{day}T03-04-05.678.jsonl")
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def test_language_model_logs_are_never_averaged_across_tasks_or_filters():
    for model, skill in (("org__big", 0.8), ("org__small", 0.3)):
        log_samples(model, "arc_easy", {"none": skill > A})
        log_samples(model, "gsm8k", {"strict": skill / 2 > B, "flexible": skill > B})
    for keys in ({}, {"id": "doc_id"}):
        result = assessed(scores="logs", **keys)
        assert len(result.table.columns) == 4 and result.risks["method"][0] == "band"
        column = result.table.columns["org__big (strict)"]
        np.testing.assert_array_equal(column.losses, np.r_[A >= 0.8, B >= 0.4])
        assert set(column.examples.groups) == {"arc_easy", "gsm8k"}
    result = assessed(scores="logs", filter="flexible", group="doc.subject")
    assert list(result.shortlist["model"]) == ["org__big"]
    assert set(result.tail["groups"]["group"]) == {"s0", "s1"}
    log_samples("org__small", "arc_easy", {"none": A > 0}, salt="other")
    with pytest.raises(InputError, match="disagree on the doc_hash of 60"):
        assessed(scores="logs")


def test_logs_of_reruns_of_other_filters_and_of_perplexity(caplog):
    log_samples("m", "bbh", {"answer": A > 0.1, "vote": A > 0.2})
    log_samples("m", "gsm8k", {"strict": B > 0.9, "flexible": B > 0.9})
    log_samples("m", "gsm8k", {"strict": B > 0.3, "flexible": B > 0.4}, day=3)
    found = losses(scores="logs", filter="flexible")
    np.testing.assert_array_equal(found["m"], np.r_[A <= 0.1, B <= 0.4])
    assert "run again later" in caplog.text and "answer for bbh" in caplog.text
    with pytest.raises(InputError, match="Did you mean flexible"):
        assessed(scores="logs", filter="flexibel")
    for day in (2, 3):
        log_samples("n", "lambada", {"none": -day * A}, metric="perplexity", day=day)
    found = losses(losses="logs/n")
    assert list(found) == [f"n 2025-01-0{day}T03-04-05.678" for day in (2, 3)]
    np.testing.assert_array_equal([*found.values()], [2 * A, 3 * A])


def test_arrays_keep_their_booleans_and_the_digits_of_their_ids():
    ids = 2**60 + np.arange(N)  # as floats, these would all be one id
    np.savez("right.npz", id=ids, a=A > 0.5, b=np.ones(N, bool))
    table = LossFile(scores="right.npz").read()
    assert table.binary and table.columns["a"].examples.ids.tolist() == [*map(str, ids)]
    np.testing.assert_array_equal(table.matrix(["a", "b"]), [A <= 0.5, np.zeros(N)])
    np.save("wrong.npy", A > 0.5)
    assert LossFile(losses="wrong.npy").read().bound == 1
