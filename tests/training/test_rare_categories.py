"""A blend learns the categories that the encoder pools."""

import numpy as np
import pandas as pd
import pytest

import riskrun
from riskrun.data import TableSource
from riskrun.models import Auto
from riskrun.sklearn import RiskRegressor


def blend(table):
    table.to_csv("t.csv", index=False)
    source = TableSource(path="t.csv", target="y")
    model = Auto(folds=3, members=["trees", "category_trees"])
    return riskrun.train(model, source, objective="mean", risks=[], plots=False, output_dir="r")


@pytest.mark.parametrize("has_classes", [False, True])
def test_a_blend_learns_the_rare_categories_too(has_classes, small_members):
    rng = np.random.default_rng(0)
    host, levels = rng.integers(1200, size=13_000), rng.normal(size=1200)
    y = levels[host] + 0.1 * rng.normal(size=13_000)
    y = np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5])] if has_classes else y
    table = pd.DataFrame({"host": [f"h{k}x" for k in host], "y": y})
    result = blend(table)
    members = result.members.query("split == 'test'").set_index("member")["objective"]
    assert result.losses["test"].mean() < 0.45 * members["trees"]
    rows = table.iloc[np.load("r/losses.npz")["test_ids"] - 1].reset_index()
    found = riskrun.predict("r", rows)
    if has_classes:
        again = -np.log([found[f"probability_{name}"][k] for k, name in enumerate(rows["y"])])
    else:
        again = (found["prediction"] - rows["y"]) ** 2
        assert abs(riskrun.predict("r", {"host": "newcomer"})["prediction"][0]) < 0.5
    np.testing.assert_allclose(again, result.losses["test"], 1e-4, 1e-6)


def test_an_estimator_learns_them_as_well(small_members):
    rng = np.random.default_rng(0)
    host, levels = rng.integers(1200, size=11_000), rng.normal(size=1200)
    x, y = pd.DataFrame({"host": [f"h{k}x" for k in host]}), levels[host]
    model = RiskRegressor(objective="mean", model=Auto(folds=3, members=["category_trees"]))
    assert model.fit(x[:10_000], y[:10_000]).score(x[10_000:], y[10_000:]) > 0.7
