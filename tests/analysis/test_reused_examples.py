"""Approximate intervals for models that are not independent of the examples that assess them."""

import numpy as np
import pandas as pd
import pytest
from support import houses

import riskrun

KEYS = {"risks": ["mean"], "resamples": 200}


def assess(frame, **keys):
    return riskrun.assess(frame, value="loss", **KEYS, **keys)


def width(result):
    (row,) = result.risks.query("risk == 'mean'").itertuples()
    return row.upper - row.lower


def cross_validated(rng, rows=150, inputs=50):
    """Least squares on pure noise, whose expected squared error has a closed form."""
    x, y, fold = rng.normal(size=(rows, inputs)), rng.normal(size=rows), np.arange(rows) % 5
    fits = np.array([np.linalg.lstsq(x[fold != k], y[fold != k])[0] for k in range(5)])
    errors = (x * fits[fold]).sum(1) - y
    return pd.DataFrame({"loss": errors**2, "fold": fold}), 1 + inputs / (0.8 * rows - inputs - 1)


def test_pooled_folds_cover_the_risk_of_a_method_that_overfits():
    rng, misses = np.random.default_rng(0), 0
    for _ in range(100):
        frame, truth = cross_validated(rng)
        (row,) = assess(frame).risks.itertuples()
        misses += not row.lower <= truth <= row.upper < np.inf
    assert misses <= 10


def test_a_file_of_five_folds_has_intervals_half_as_wide_again_and_no_certificate():
    frame = pd.DataFrame({"loss": np.random.default_rng(0).random(500), "fold": [*range(5)] * 100})
    pooled, plain = (assess(frame, drop=drop) for drop in (None, ["fold"]))
    assert width(pooled) == pytest.approx(1.5 * width(plain))
    assert "1.5 times as wide" in pooled.statement
    assert assess(frame, loss_bound=1).risks["method"][0] == "bootstrap"
    assert assess(frame.assign(fold=0), loss_bound=1).risks["method"][0] == "band"


def test_folds_that_differ_by_more_than_their_rows_explain_widen_the_interval():
    fold = np.arange(500) % 5
    frame = pd.DataFrame({"loss": np.random.default_rng(0).random(500) + fold, "fold": fold})
    by_fold = frame.groupby("fold")["loss"].mean()
    assert width(assess(frame)) / 2 == pytest.approx(1.96 * 1.5 * by_fold.sem(), rel=0.15)


@pytest.mark.parametrize("loss", ["auto", "absolute"])
def test_the_split_that_chose_the_epoch_allows_for_that_choice(cli, loss):
    houses(400).to_csv("t.csv", index=False)
    data = "dataset=table dataset.path=t.csv dataset.target=price dataset.val_fraction=0.3"
    cli(f"train {data} model=linear epochs=6 risks=[] plots=false output_dir=r")
    for split, checkpoint in [("val", "best"), ("val", "final"), ("test", "best")]:
        found = riskrun.assess_runs("r", loss=loss, split=split, checkpoint=checkpoint, **KEYS)
        is_chosen = (split, checkpoint) == ("val", "best")
        assert ("1.4 times as wide" in found.statement) == is_chosen  # √(1 + log(7)/2)
