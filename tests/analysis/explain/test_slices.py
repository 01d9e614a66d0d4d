"""Planted slices are found, noise is not, and every figure is that of the slice's own rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta

import riskrun
from riskrun.errors import InputError

N = 1600


def planted(inside, seed=0, high=0.6):
    return np.random.default_rng(seed).random(len(inside)) < np.where(inside, high, 0.05)


def explain(frame, **keys):
    return riskrun.explain(losses=frame, value="loss", **keys)


def people(n=N, seed=0):
    rng = np.random.default_rng([seed, 1])
    columns = {"age": rng.integers(18, 70, n), "sex": rng.choice(["f", "m"], n)}
    return pd.DataFrame(columns | {"noise": rng.normal(size=n).round(3)})


def test_the_figures_are_those_of_the_rows_that_no_search_saw():
    frame = people()
    inside = frame.eval("age >= 50 and sex == 'f'")
    frame["loss"] = planted(inside)
    result = explain(frame, slices=1, candidates=4)
    (found,) = result.slices.itertuples()
    assert found.slice == "age is at least 50; sex is f" and found.method == "certified"

    held = frame.iloc[result.rows["id"] - 1]
    own, rest = held["loss"][inside], held["loss"][~inside]
    assert len(held) == N / 2 and list(result.rows["slice_1"]) == list(inside[held.index])
    assert (found.examples, found.share) == (len(own), len(own) / len(held))
    assert (found.value, found.rest) == pytest.approx((own.mean(), rest.mean()))
    assert found.tail_share == pytest.approx(own.sum() / held["loss"].sum())
    side, errors = 0.05 / 4 / 2 / 2, own.sum()  # four models, the slice and its rest, two sides
    assert found.lower == pytest.approx(beta.ppf(side, errors, len(own) - errors + 1))
    assert f"at least {found.lower:.1%} wrong" in result.statement

    frame.loc[held.index, "loss"] = planted(held["age"] < 30)
    changed = explain(frame, slices=1)
    assert changed.slices.empty and list(changed.unconfirmed["query"]) == [found.query]


def test_noise_has_no_slice_and_no_foresight():
    frame = people(4000).assign(loss=planted(np.zeros(4000, bool)))
    result = explain(frame)
    assert result.slices.empty and "No slice holds up" in result.statement
    assert result.foresight["foreseen"].max() < 0.1 and "mostly noise" in result.statement


def test_the_intervals_hold_together():
    """The slices' true risks are those of the population that the samples are drawn from."""
    rng, whole = np.random.default_rng(0), people(20_000).drop(columns="noise")
    whole["loss"] = rng.beta(1 + 3 * (whole["age"] > 55) + 2 * (whole["sex"] == "f"), 5)
    for risk, share in (("mean", 1), ("cvar_0.3", 0.3)):
        holds = []
        for seed in range(6):
            sample = whole.sample(1000, replace=True, random_state=seed, ignore_index=True)
            result = explain(sample, risk=risk, loss_bound=1, delta=0.5)
            for own in pd.concat([result.slices, result.unconfirmed]).itertuples():
                losses = whole.query(own.query)["loss"]
                true = losses.nlargest(round(share * len(losses))).mean()
                holds.append(own.lower <= true <= own.upper < own.lower + 0.5)
        assert len(holds) > 6 and np.mean(holds) > 0.85


def kinds():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 700, N), "D")
    words = rng.choice(["card", "late", "Réfund", "bank", "my", "the", "fee", "pay", "app"], (N, 4))
    texts = pd.Series([" ".join(own) + f" no. {k}" for k, own in enumerate(words)])
    amounts = pd.Series(rng.integers(0, 9, N)).astype(object)
    towns = pd.Series(rng.choice(["it's", 'a "b"', "c\\", "d`e", "f & g", "Köln", " köln"], N))
    return {
        "weekday": (days.strftime("%Y-%m-%d"), days.day_of_week >= 5, "is Saturday or Sunday"),
        "date": (days.strftime("%Y-%m-%d"), days >= "2022-06-01", "is 2022-06-01 or later"),
        "day first": (days.strftime("%d/%m/%Y"), days >= "2022-06-01", "2022-06-01 or later"),
        "word": (texts, texts.str.contains("Réfund"), 'has "réfund"'),
        "gap": (amounts.mask(amounts < 2), amounts < 2, "is missing"),
        "marked gap": (amounts.mask(amounts < 2, "?"), amounts > 6, "is at least 7"),
        "categories": (towns, towns.isin(["c\\", "d`e"]), "d`e"),
        "spellings": (towns, towns.str.contains("öln"), "öln"),
        "truths": (amounts < 2, amounts < 2, "is True"),
        "codes": (amounts.map("{:03}".format), amounts == 4, "is 004"),
    }


NAMES = ["a b", "class", "price ($)", "x`y", "it's #1", " größe  ", "1st", "a\\b", "a\nb", "inf"]


@pytest.mark.parametrize(("kind", "name"), list(zip(kinds(), NAMES, strict=True)))
def test_each_kind_of_column_gives_a_query_for_the_users_own_table(kind, name):
    cells, inside, words = kinds()[kind]
    frame = pd.DataFrame({name: np.asarray(cells), "loss": planted(inside, high=0.9)})
    frame.to_csv("t.csv", index=False)
    for given, table in (("t.csv", pd.read_csv("t.csv")), (frame, frame)):
        (found,) = explain(given, slices=1).slices.itertuples()
        assert words in found.slice
        assert list(table.query(found.query).index) == list(np.flatnonzero(inside))
        assert found.query.startswith("index") == (name in ("a\nb", "inf"))


def test_two_models_are_each_worse_somewhere():
    frame = people(3000)
    frame["a"], frame["b"] = planted(frame["age"] < 30), planted(frame["age"] >= 60, seed=1)
    result = riskrun.explain(losses=frame, columns=["a", "b"])
    found = result.slices.set_index("worse")
    assert found["query"].to_dict() == {"a": "age <= 29", "b": "age >= 60"}
    own = frame.iloc[result.rows["id"] - 1].query("age >= 60")[["a", "b"]].mean()
    assert found.loc["b", "value"] == pytest.approx(own["b"] - own["a"])
    assert 0 < found.loc["b", "lower"] < 0.55 < found.loc["b", "upper"]


def test_every_pair_of_candidates_has_slices_of_its_own():
    frame = people()
    frame["a"], frame["b"] = planted(frame["age"] < 30, high=0.9), planted(np.zeros(N, bool), 1)
    of_five, of_two = (
        riskrun.explain(losses=frame, columns=["a", "b"], **keys)
        for keys in ({"candidates": 5}, {"delta": 0.05 / 10})
    )
    assert of_five.slices["lower"][0] == pytest.approx(of_two.slices["lower"][0])
    assert of_five.overall.value == pytest.approx(frame["a"].mean() - frame["b"].mean())


def test_a_single_bad_stretch_of_time_shows_nothing():
    frame = pd.DataFrame({"step": np.arange(N), "stormy": np.arange(N) // 200 == 3})
    frame["loss"] = planted(frame["stormy"])
    assert explain(frame, by=["stormy"]).slices["query"][0] == "stormy == True"
    in_time = explain(frame, by=["stormy"], time="step")
    assert in_time.slices.empty and np.isinf(in_time.unconfirmed["lower"][0])


def test_the_truth_makes_slices_and_foresees_nothing():
    frame = people().rename(columns={"sex": "label"})
    result = explain(frame.assign(loss=planted(frame["label"] == "f")), tail=0.3)
    assert result.slices["query"][0] == "label == 'f'"
    assert "None of the tail is shown" in result.statement


def test_a_tail_risk_finds_spread_where_the_mean_finds_a_shift():
    frame, rng = people(6000), np.random.default_rng(0)
    spread = np.where(frame["sex"] == "f", 1.5, 0.3)
    frame["loss"] = (rng.normal(5 + 0.8 * (frame["age"] >= 50), spread)).clip(0)
    by_mean, by_tail = (explain(frame, risk=r, slices=1).slices for r in ("mean", "cvar_0.05"))
    assert by_mean["query"][0] == "age >= 50" and by_mean["method"][0] == "approximate"
    assert "sex == 'f'" in by_tail["query"][0] and by_tail["examples"][0] * 0.05 > 30


def test_what_voids_a_certificate_voids_a_slice():
    frame = people().assign(visit=np.arange(N) // 8)
    frame["loss"] = planted(frame["age"] >= 50)
    clustered = explain(frame, cluster="visit")
    assert set(clustered.slices["method"]) == {"approximate"}
    assert set(frame["visit"][clustered.rows["id"] - 1].value_counts()) == {8}

    weighed = explain(frame, weight="age")
    assert weighed.slices.empty and "weights" in weighed.statement
    assert len(explain(frame, weight="age", weighted=False).slices)
    fitted = explain(frame.assign(split=["train", "test"] * (N // 2)))
    assert fitted.slices.empty and "training rows" in fitted.statement
    with pytest.raises(InputError, match="outside"):
        explain(frame.assign(loss=[3.0] + [0.0] * (N - 1)), loss_bound=1)


def test_other_results_describe_nothing_unless_they_are_named():
    frame = people().assign(credit_score=lambda rows: rows["age"] * 10).drop(columns="age")
    frame["loss"] = planted(frame["credit_score"] >= 650, high=0.3)
    frame["correct"] = ~frame["loss"]
    assert explain(frame).slices["query"][0].startswith("credit_score")
    assert explain(frame, by=["correct"]).slices["value"][0] == 1


def test_a_quantiles_interval_on_many_dependent_rows_is_as_wide_as_theory_says():
    n, rng = 12_000, np.random.default_rng(0)
    rows = pd.DataFrame({"town": rng.choice(["a", "b"], n), "visit": np.arange(n) // 2})
    for _ in range(3):
        rows["loss"] = rng.exponential(np.where(rows["town"] == "a", 2, 1))
        keys = {"risk": "value_at_risk_0.1", "cluster": "visit", "slices": 1}
        (found,) = riskrun.explain(losses=rows, value="loss", **keys).slices.itertuples()
        # The quantile's standard error is √(α(1 − α)/n) over the density, which is α/2 there.
        error = (0.1 * 0.9 / found.examples) ** 0.5 / 0.05
        assert found.upper - found.lower == pytest.approx(2 * 2.24 * error, rel=0.4)
