"""Rules on rows that come in clusters, are copies, or follow one another in time."""

import numpy as np
import pandas as pd
import pytest
from loan_cases import QUICK, scores
from scipy import signal, stats
from sklearn.linear_model import LinearRegression

import riskrun
from riskrun.errors import NotCertified

SETS = {"rule": "set", "limit": 0.1}


def values(noise, rng):
    prediction = rng.normal(10, 1, len(noise))
    return pd.DataFrame({"prediction": prediction, "target": prediction + noise}).round(3)


def chances(of_truth, **columns):
    """The true class has these probabilities, so a set misses those below its threshold."""
    return pd.DataFrame(
        {"probability_a": of_truth, "probability_b": 1 - of_truth, "target": "a", **columns}
    )


def test_an_estimators_column_of_clusters_is_not_limited_as_groups_are():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"z": rng.normal(size=2400), "visit": np.arange(2400) // 2})
    y = x["z"] + rng.normal(size=2400)
    model = LinearRegression().fit(x[:100], y[:100])
    named, given = (
        riskrun.control(model, (x[100:], y[100:]), rule="interval", limit=0.1, cluster=cluster)
        for cluster in ("visit", x["visit"][100:])
    )
    pd.testing.assert_frame_equal(named.table, given.table)


def test_ten_sites_cannot_show_one_percent(cli):
    rng, site = np.random.default_rng(0), np.arange(2000) // 200
    noise = rng.normal(size=10)[site] + 0.1 * rng.normal(size=2000)
    values(noise, rng).assign(site=site).to_csv("sites.csv", index=False)
    refusal = cli("control predictions=sites.csv cluster=site rule=interval limit=0.01", code=1).err
    # Three sites tune the rule, and seven without a miss show 1 − 0.05^(1/7).
    assert "in 7 clusters" in refusal and "limit=0.35" in refusal
    assert "about 310 clusters" in refusal


@pytest.mark.parametrize("rule", ["set", "threshold", "abstain"])
def test_clusters_of_equal_rows_certify_no_more_than_one_row_of_each(rule):
    once, keys = scores(600, 0), {"rule": rule, "limit": 0.15, "each": "sex"}
    keys["probability"] = "chance"
    repeated = once.loc[once.index.repeat(10)].reset_index(names="patient")
    alone = riskrun.control(predictions=once, **keys).table
    result = riskrun.control(predictions=repeated, cluster="patient", **keys)
    assert set(result.table["method"]) == {"certified"} and "new clusters" in result.statement
    np.testing.assert_allclose(result.table["value"], alone["value"], atol=0.01)
    np.testing.assert_allclose(result.table["upper"], alone["upper"], atol=0.02)


def test_a_group_needs_enough_clusters_however_many_rows_it_has():
    site = np.r_[np.arange(400), 400 + np.arange(1000) // 100]
    frame = chances(np.random.default_rng(0).random(1400), site=site, large=site >= 400)
    with pytest.raises(NotCertified, match="29 clusters in the group 'True', which has 10"):
        riskrun.control(predictions=frame, cluster="site", each="large", **SETS)


def test_own_thresholds_are_chosen_by_the_number_of_clusters():
    """Each kind has about 32 calibration clusters. A shared threshold needs 28, and its own 34."""
    rng, site = np.random.default_rng(0), np.repeat(np.arange(96), 20)
    frame = values(rng.normal(size=len(site)), rng).assign(site=site)
    frame["kind"] = np.where(site % 2, "x", "y")
    keys = {"rule": "interval", "limit": 0.105, "each": "kind", "cluster": "site"}
    assert "too few rows for its own" in riskrun.control(predictions=frame, **keys).notes[0]


def test_large_clusters_with_large_losses_do_not_hide_among_small_ones():
    rng, site = np.random.default_rng(0), np.r_[np.arange(1000), 1000 + np.arange(1000) // 25]
    of_truth = np.where(site < 1000, 0.5, 0) + rng.random(2000) / 2
    table = riskrun.control(predictions=chances(of_truth, site=site), cluster="site", **SETS).table
    assert 0 < table["threshold"][0] < 0.1  # so at most 10% of all rows are missed


def test_copies_count_once(cli):
    rng = np.random.default_rng(0)
    once = values(0.3 * rng.normal(size=20), rng)
    once.loc[rng.permutation(once.index.repeat(50))].to_csv("copies.csv", index=False)
    command = "control predictions=copies.csv rule=interval plots=false limit=0.05"
    refusal = cli(command, code=1).err
    assert "cluster=none" in refusal and "in 13 clusters" in refusal and "limit=0.21" in refusal
    cli(command, "cluster=none")


def test_a_classifiers_file_that_was_appended_to_itself_counts_once():
    once, keys = scores(300, 0).round(4), {"probability": "chance", **SETS}
    often = pd.concat([once] * 4, ignore_index=True)
    alone, found = (riskrun.control(predictions=x, **keys).table for x in (once, often))
    assert found["upper"][0] == pytest.approx(alone["upper"][0], abs=0.01)
    assert found["value"][0] == pytest.approx(alone["value"][0], abs=0.01)
    alone, found = (
        riskrun.assess(predictions=x, probability="chance", loss="zero_one", **QUICK).risks
        for x in (once, often)
    )
    assert found["upper"][0] == pytest.approx(alone["upper"][0], abs=0.02)


@pytest.mark.parametrize("kind", ["ratings", "counts", "leaves", "votes", "rounded"])
def test_rows_that_are_equal_by_chance_all_count(kind):
    rng, n = np.random.default_rng(0), 3000
    level, keys = rng.integers(1, 21, n), {"rule": "interval", "limit": 0.1}
    if kind == "ratings":
        stars = (level + 3) // 4
        frame = {"prediction": stars + 0.25, "target": (stars + rng.poisson(0.3, n)).clip(1, 5)}
    elif kind == "counts":
        rate = rng.choice(rng.uniform(0.01, 0.2, 500), n)
        frame = {"prediction": rate, "target": rng.poisson(rate) * rng.lognormal(size=n)}
    elif kind == "votes":  # the model is always right, and less sure than it could be
        frame, keys = chances(1 - rng.poisson(5, n) / 100), SETS
    else:
        chance = rng.random(21)[level] if kind == "leaves" else rng.random(n).round(3)
        frame, keys = chances(chance, target=np.where(rng.random(n) < chance, "a", "b")), SETS
    assert "cluster" not in riskrun.control(predictions=pd.DataFrame(frame), **keys).statement


@pytest.mark.parametrize("correlation", [0.9, 0.99])
def test_a_promise_on_a_stationary_series_breaks_in_at_most_twice_delta(correlation):
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(30):
        steps = rng.normal(size=2000) * np.r_[1, np.full(1999, np.sqrt(1 - correlation**2))]
        frame = chances(stats.norm.cdf(signal.lfilter([1], [1, -correlation], steps)))
        try:
            result = riskrun.control(predictions=frame, time="order", rule="set", limit=0.2)
            thresholds.append(result.table["threshold"][0])  # which is the true rate of misses
        except NotCertified:
            continue
        assert result.statement.startswith("Approximately")
    assert len(thresholds) >= 10 and (np.array(thresholds) > 0.2).sum() <= 3
