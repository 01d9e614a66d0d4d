"""Whether files, frames and runs hold the same examples, of one model each."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from support import houses

import riskrun
from riskrun.errors import InputError

N = 60
RNG = np.random.default_rng(0)
TRUTH, ORDER = RNG.integers(0, 2, N), RNG.permutation(N)
TEXTS = np.array([f"Review number {k}." for k in range(N)])
NAMES = np.array(["No", "Yes"])


def save(name, columns):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


def assessed(*given, **keys):
    """Each model's mean loss, and whether all have an interval."""
    risks = riskrun.assess(*given, **{"risks": ["mean"], "resamples": 100} | keys).risks
    earned = not risks["note"].str.startswith("not earned").any()
    return dict(zip(risks["model"], risks["value"], strict=True)), earned


def test_files_are_matched_by_a_column_that_shows_their_orders_to_differ():
    save("t.csv", {"review": TEXTS, "y": TRUTH})
    save("m.csv", {"review": TEXTS[ORDER], "pred": TRUTH[ORDER]})
    assert assessed(predictions="m.csv", truth="t.csv") == ({"m": 0}, True)
    save("m.csv", {"review": ["Another.", *TEXTS[ORDER][1:]], "pred": TRUTH[ORDER]})
    with pytest.raises(InputError, match="lacks 1 of the 60"):
        assessed(predictions="m.csv", truth="t.csv")


def test_ids_that_another_column_contradicts(caplog):
    save("t.csv", {"id": range(N), "text": TEXTS, "y": TRUTH, "group": ORDER % 2})
    save("m.csv", {"id": range(N), "text": TEXTS[ORDER], "pred": TRUTH[ORDER]})
    with pytest.raises(InputError, match="id=text matches them"):
        assessed(predictions="m.csv", truth="t.csv")
    assert assessed(predictions="m.csv", truth="t.csv", id="text") == ({"m": 0}, True)
    save("m.csv", {"id": range(N), "text": [f"{k * k}!" for k in ORDER], "pred": TRUTH})
    assert not assessed(predictions="m.csv", truth="t.csv")[1] and "drop=[text]" in caplog.text
    assert assessed(predictions="m.csv", truth="t.csv", drop=["text"]) == ({"m": 0}, True)
    save("m.csv", {"id": range(N), "group": TRUTH, "pred": TRUTH})
    assert not assessed(predictions="m.csv", truth="t.csv")[1] and "the group of" in caplog.text


def test_pandas_indexes_in_other_orders_are_refused():
    truth = pd.Series(TRUTH, TEXTS)
    other, line = truth.iloc[ORDER], LinearRegression().fit(TRUTH[:, None], TRUTH)
    for keys in (
        {"predictions": {"m": other}, "truth": truth},
        {"predictions": {"m": other.to_frame("pred")}, "truth": truth},
        {"predictions": {"m": {"pred": other, "y": truth}}},
        {"predictions": {"m": truth}, "truth": TRUTH, "groups": other},
        {"losses": {"a": truth, "b": other}},
        {"scores": {"a": truth, "b": other}},
        {"losses": truth.to_frame("a"), "cluster": other},
        {"losses": truth, "weights": other + 1},
        {"losses": line, "data": (truth.to_frame(), other)},
    ):
        with pytest.raises(InputError, match="pandas indexes of .* differ"):
            assessed(**keys)


def test_an_index_is_held_against_a_files_ids():
    save("t.csv", {"id": TEXTS, "y": TRUTH, "pred": TRUTH})
    series = pd.Series(TRUTH, TEXTS)
    assert assessed(predictions=series, truth="t.csv", groups=series) == ({"model": 0}, True)
    for keys in (
        {"predictions": series.iloc[ORDER], "truth": "t.csv"},
        {"predictions": "t.csv", "groups": series.iloc[ORDER]},
    ):
        with pytest.raises(InputError, match="in another order"):
            assessed(**keys)


def test_indexes_that_do_no_pairing_raise_no_alarm(caplog):
    frame = pd.DataFrame({"id": TEXTS, "pred": TRUTH, "y": TRUTH}, index=3 * ORDER)
    by_id = {"a": frame, "b": frame.iloc[ORDER]}
    assert assessed(predictions=by_id, groups=frame["y"]) == ({"a": 0, "b": 0}, True)
    assert assessed(predictions=pd.Series(TRUTH), truth=frame["y"]) == ({"model": 0}, True)
    assert "index" not in caplog.text
    assert not assessed(predictions=pd.Series(TRUTH).iloc[ORDER], truth=pd.Series(TRUTH))[1]


def candidates(**settings):
    """As caret saves them. The k-th is wrong on 6k examples."""
    parts = []
    for k, own in enumerate(pd.DataFrame(settings).to_dict("records")):
        predicted = np.where(6 * k > ORDER, 1 - TRUTH, TRUTH)
        chance = 0.1 + 0.6 * predicted + ORDER / 300
        part = {"pred": NAMES[predicted], "obs": NAMES[TRUTH], "rowIndex": np.arange(N) + 1}
        part |= {"No": 1 - chance, "Yes": chance, **own, "Resample": np.arange(N) % 3}
        parts.append(pd.DataFrame(part))
    return pd.concat(parts)


@pytest.mark.parametrize("keys", [{}, {"id": "rowIndex"}, {"model": "alpha"}])
def test_tuning_candidates_are_models_of_their_own(caplog, keys):
    save("g.csv", candidates(alpha=[0.1, 0.1, 0.5], depth=[1, 2, 1]))
    means, earned = assessed(predictions="g.csv", loss="zero_one", **keys)
    assert list(means.values()) == pytest.approx([0, 0.1, 0.2]) and earned and not caplog.text


@pytest.mark.parametrize("ids", ["example", None])
def test_a_mixture_of_models_is_never_certified(caplog, ids):
    grid = candidates(strength=[1, 2, 3]).rename(columns={"rowIndex": "example", "obs": "y"})
    save("g.csv", grid if ids else grid.drop(columns="example"))
    keys = {"predictions": "g.csv", "loss": "zero_one", "id": ids}
    assert not assessed(**keys)[1] and "set model=strength" in caplog.text
    assert assessed(**keys, model="strength") == (pytest.approx({"1": 0, "2": 0.1, "3": 0.2}), True)
    assert assessed(**keys, drop=["strength"]) == (pytest.approx({"g": 0.1}), True)


def test_repeats_panels_and_balanced_parts_are_no_mixtures(caplog):
    seeds = candidates(seed=[1, 2]).rename(columns={"obs": "y"})
    assert assessed(predictions=save("m.csv", seeds), id="rowIndex")[1]
    panel = {"shop_id": np.arange(N) // 3, "month": np.arange(N) % 3, "y": ORDER / 7, "pred": 4.5}
    assert assessed(predictions=save("m.csv", panel), cluster="shop_id")[1]
    slices = {"scan_id": np.arange(20 * N) // 20, "y": TRUTH.repeat(20), "pred": TRUTH.repeat(20)}
    slices["contrast"] = np.random.default_rng(1).integers(0, 2, 20 * N)
    assert assessed(predictions=save("m.csv", slices), id="scan_id")[1]
    for truth in (np.arange(N) % 2, np.arange(N) // 10 % 3):
        parts = {"site": np.arange(N) // 30, "y": truth, "pred": truth}
        assert assessed(predictions=save("m.csv", parts))[1]
    assert not caplog.text


@pytest.mark.parametrize("prefix", ["", ".pred_"])
@pytest.mark.parametrize("other", [0.2, ORDER / N])
def test_another_column_between_0_and_1_hides_no_probabilities(prefix, other):
    frame = candidates(cp=[0]).assign(cp=other)
    expected = -np.log(np.where(TRUTH, frame["Yes"], frame["No"])).mean()
    save("m.csv", frame.rename(columns={name: prefix + name for name in NAMES}))
    assert assessed(predictions="m.csv")[0]["m"] == pytest.approx(expected)


def test_whole_numbers_are_amounts_if_they_are_missed_nearly(caplog):
    rng = np.random.default_rng(0)
    prices, ages = 1000 * rng.integers(100, 900, 400), rng.integers(18, 90, 400)
    for truth, spread in ((prices, 3000), (prices, 500_000), (ages, 5)):
        errors = rng.normal(0, spread, 400).astype(int) * (np.arange(400) > 0)
        found = assessed(predictions=truth + errors, truth=truth)
        assert found == ({"model": pytest.approx(np.mean(errors**2.0))}, True)
    for truth in (ages, prices[ages]):
        predicted = np.where(rng.random(400) < 0.3, truth, rng.permutation(truth))
        found = assessed(predictions=predicted, truth=truth)
        assert found == ({"model": pytest.approx(np.mean(predicted != truth))}, True)
    assert not caplog.text
    rough = ages + rng.normal(0, 30, 400).astype(int)
    assert not assessed(predictions=rough, truth=ages)[1] and "loss=squared" in caplog.text


@pytest.fixture
def run():
    """A run on one table, and a table of as many other rows."""
    houses().to_csv("old.csv", index=False), houses(seed=1).to_csv("new.csv", index=False)
    data = riskrun.data.TableSource(path="old.csv", target="price")
    riskrun.train("linear", data, epochs=3, risks=["mean"], plots=False, output_dir="r")
    return "assess r risks=[mean] resamples=100 plots=false"


@pytest.mark.parametrize("keys", ["", "group=town", "time=order"])
def test_other_rows_as_the_truth_of_a_run_are_refused(run, refused, keys):
    houses(50, seed=1).to_csv("few.csv", index=False)
    for name in ("new.csv", "few.csv"):
        assert "riskrun assess RUN data=FILE" in refused(f"{run} truth={name} {keys}")


def test_a_runs_predictions_for_other_rows_are_refused(run, cli, refused):
    shutil.copytree("r", "twin")
    houses().drop(columns="price").to_csv("bare.csv", index=False, sep=";", decimal=",")
    riskrun.predict("r", "new.csv", output_dir="file")
    riskrun.predict("r", houses(seed=1), output_dir="frame")
    riskrun.predict("twin", "new.csv", output_dir="other")
    for name in ("file/predictions.csv", "frame", "other"):
        message = refused(f"{run} predictions={name}")
        assert "for other rows" in message and "data=FILE" in message
    assert "for other rows" in refused("assess predictions=file truth=old.csv target=price")
    cli("assess predictions=file truth=new.csv target=price risks=[mean] plots=false")
    for k, same in enumerate(["bare.csv", houses()]):
        riskrun.predict("r", same, output_dir=f"same{k}")
        values = riskrun.assess_runs("r", predictions=f"same{k}", risks=["max"]).risks["value"]
        assert values[1] == pytest.approx(values[0], 1e-5)
    Path("new.csv").unlink()
    assert "for other rows" in refused(f"{run} predictions=file")


def test_another_librarys_predictions_for_other_rows(run, cli, refused):
    old, new, rows = houses(), houses(seed=1), np.arange(120) + 1
    save("m.csv", {"row": rows, "prediction": new["price"]})
    assert "no better than a constant" in cli(f"{run} predictions=m.csv").err
    save("m.csv", {"row": rows, "prediction": old["price"] + 1, "area": old["area"]})
    assert not cli(f"{run} predictions=m.csv").err
    test = pd.read_csv("r/splits.csv").query("split == 'test'")["id"].to_numpy() - 1
    backwards = old.iloc[test[::-1]]
    save("m.csv", {"prediction": backwards["price"], "area": backwards["area"]})
    assert "disagree on the area" in refused(f"{run} predictions=m.csv")
    with pytest.raises(InputError, match="pandas index of"):
        riskrun.assess_runs("r", predictions={"m": backwards["price"]})


def test_a_damaged_cell_changes_no_reading(refused):
    frame = candidates(cp=[0.2]).astype(object)
    frame.iloc[3, 3] = "#DIV/0!"
    assert "row 4 (line 5), column 'No'" in refused("assess", "predictions=" + save("m.csv", frame))
    save("m.csv", {"y": [*1000 * ORDER, "unknown"], "pred": [*1000 * ORDER + 7, "unknown"]})
    assert "column 'y'" in refused("assess predictions=m.csv")


def test_a_probability_that_constant_predictions_leave_open_is_held_against_the_targets():
    rare = ORDER < 6
    save("m.csv", {"y": 1 * rare, "pred": 1, "prob": 0.1 + np.arange(N) / 6000})
    with pytest.raises(InputError, match=r"probability_1, or set 'classes=\[0,1\]'"):
        assessed(predictions="m.csv", loss="brier")
    means, earned = assessed(predictions="m.csv", loss="brier", classes=[0, 1])
    assert means["m"] == pytest.approx(0.18, abs=0.005) and earned
