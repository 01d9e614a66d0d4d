"""The fast paths for predicting many rows, against LightGBM and scikit-learn."""

import lightgbm
import numpy as np
import pytest
import torch
from sklearn.gaussian_process.kernels import Matern

from riskrun.models.blend import matern_times
from riskrun.models.forest import Forest, LeafTables

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 5)).astype(np.float32)
X[:, 3], X[:, 4] = X[:, 3].round(), X[:, 4] > 0
Y = X[:, 0] * X[:, 1] + X[:, 3] + RNG.normal(size=1500)
GAPPY = np.where((RNG.random(X.shape) < 0.1) & (np.arange(5) < 2), np.nan, X)


def forest_of(booster):
    text = booster.model_to_string().partition("end of trees")[0]
    trees = [tree.partition("\n")[2] for tree in text.split("\nTree=")[1:]]
    return Forest(5, booster.num_model_per_iteration()).extend(trees)


def awkward_rows(booster):
    """Rows with gaps, extremes, tiny values, and values on either side of the thresholds."""
    rng = np.random.default_rng(1)
    cuts = booster.trees_to_dataframe()["threshold"].dropna()
    near = np.float32([cut for cut in cuts if isinstance(cut, float) and abs(cut) < 1e9])
    odd = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e-36, -1e-36, 1e-35, -1e-35, 3e38])
    rows = rng.normal(size=(1100, 5)).astype(np.float32)
    for values in (np.r_[0, near, np.nextafter(near, 9), np.nextafter(near, -9)], odd):
        rows = np.where(rng.random(rows.shape) < 0.25, rng.choice(values, rows.shape), rows)
    return rows.astype(np.float32)


@pytest.mark.parametrize(
    ("keys", "rounds", "is_tabulated"),
    [
        ({"num_leaves": 2}, 20, True),
        ({"num_leaves": 8}, 140, True),
        ({"num_leaves": 32, "extra_trees": True}, 8, True),
        ({"num_leaves": 64}, 5, True),
        ({"num_leaves": 9, "objective": "multiclass", "num_class": 3}, 45, True),
        ({"min_gain_to_split": 1e9}, 1, True),
        ({"num_leaves": 65}, 3, False),
        ({"zero_as_missing": True}, 3, False),
    ],
    ids=str,
)
def test_a_forest_gives_lightgbms_sums_to_the_last_bit(keys, rounds, is_tabulated):
    targets = np.digitize(Y, [-1, 1]) if "num_class" in keys else Y
    options = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 2} | keys
    booster = lightgbm.train(options, lightgbm.Dataset(GAPPY, targets), rounds)
    forest, rows = forest_of(booster), awkward_rows(booster)
    assert (LeafTables.of(forest.trees, len(forest.offset)) is not None) == is_tabulated
    expected = booster.predict(rows, raw_score=True, num_threads=1).reshape(len(rows), -1)
    for count in (40, 1100, 40, 1):
        np.testing.assert_array_equal(forest(torch.from_numpy(rows[:count])), expected[:count])


def test_a_forest_that_has_predicted_uses_trees_added_later():
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(X, Y), 6)
    trees, rows = forest_of(booster).trees, torch.from_numpy(X)
    forest = Forest(5, 1).extend(trees[:2])
    shorter = forest(rows)[:, 0], forest.get_extra_state()
    np.testing.assert_array_equal(shorter[0], booster.predict(X, num_iteration=2))
    np.testing.assert_array_equal(forest.extend(trees[2:])(rows)[:, 0], booster.predict(X))
    forest.set_extra_state(shorter[1])
    np.testing.assert_array_equal(forest(rows)[:, 0], shorter[0])


@pytest.mark.parametrize(("rough", "kernel"), [(0, Matern(3**0.5, nu=1.5)), (1, Matern(nu=0.5))])
def test_the_kernels_sums_are_those_of_a_matern_kernel(rough, kernel):
    new, known, vector = X[:400].astype(float), X[350:900].astype(float), Y[:550]
    found = matern_times(torch.tensor(new), torch.tensor(known), rough, torch.tensor(vector))
    np.testing.assert_allclose(found, kernel(new, known) @ vector, atol=1e-4)
