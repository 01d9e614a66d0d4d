"""Columns with too many categories for an indicator each, and columns that cannot be encoded."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import riskrun
from riskrun.data import TableSource
from riskrun.data.tables import encoder
from riskrun.data.tables.encoder import Encoder
from riskrun.data.tables.formats import as_table
from riskrun.errors import TooLarge

TRAIN = "train dataset=table dataset.path=t.csv dataset.target=y risks=[mean] plots=false"


def listings(n=4000, hosts=1500, seed=0):
    """A fifth of the rows belong to one host, who asks 50 more."""
    rng = np.random.default_rng(seed)
    host = np.where(rng.random(n) < 0.2, 0, rng.integers(1, hosts, n))
    rooms = rng.integers(1, 6, n)
    y = 40 * rooms + 50 * (host == 0) + rng.normal(size=n)
    return pd.DataFrame({"host": [f"h{k}x" for k in host], "rooms": rooms, "y": y.round(3)})


def load(frame, **keys):
    frame.to_csv("t.csv", index=False)
    return TableSource(path="t.csv", target="y", **keys).load()


def test_thousands_of_categories_train_and_predict_new_ones(cli, caplog):
    (table := listings()).to_csv("t.csv", index=False)
    out = cli(f"{TRAIN} model=linear optimizer=exact output_dir=r").out
    assert "rare ones pooled host" in " ".join(out.split())
    losses = np.load("r/losses.npz")
    errors = (riskrun.predict("r", table)["prediction"] - table["y"]) ** 2
    np.testing.assert_allclose(errors[losses["test_ids"] - 1], losses["test"], 1e-3, 1e-3)
    assert losses["test"].mean() < 1.3
    new = riskrun.predict("r", {"host": ["H0X", "newcomer", None], "rooms": [2, 2, 2]})
    assert new["prediction"].tolist() == pytest.approx([130, 80, 80], abs=1)


def test_the_inputs_are_indicators_a_pool_and_the_log_count(monkeypatch, caplog):
    monkeypatch.setattr(encoder, "MAX_INDICATORS", 3)
    counts = {"c": 2, "b": 5, "d": 1, "a": 8}
    column = np.repeat(list(counts), list(counts.values()))
    table = as_table(pd.DataFrame({"k": column}))
    fitted = Encoder.fit(table, ["k"], [], np.arange(16), min_rows=1)
    restored = Encoder.restore(json.loads(json.dumps(fitted.plain())))
    inputs = restored.encode(as_table(pd.DataFrame({"k": [*"abcde"]})))
    assert inputs[:, :3].tolist() == [[1, 0, 0], [0, 1, 0], *[[0, 0, 1]] * 3]
    logs = np.log([counts[label] for label in column])
    np.testing.assert_allclose(inputs[:, 3], (np.log([8, 5, 2, 1, 1]) - logs.mean()) / logs.std())
    assert "count as rare ones: 'e'" in caplog.text


def test_the_inputs_depend_on_no_target_and_on_no_test_row():
    table = listings()
    first = load(table).splits
    table["y"] = np.random.default_rng(1).permutation(table["y"])
    table.loc[first["test"].ids - 1, "host"] = "h7x"
    assert torch.equal(load(table).splits["train"].inputs.values, first["train"].inputs.values)


@pytest.mark.parametrize(("hosts", "width"), [(1000, 1000), (1001, 202), (4000, 202)])
def test_the_width_is_bounded_and_up_to_1000_categories_keep_an_indicator_each(hosts, width):
    frame = pd.DataFrame({"host": [f"h{k % hosts}x" for k in range(20_000)]})
    assert Encoder.fit(as_table(frame), ["host"], [], np.arange(20_000)).width == width


def test_a_table_too_long_for_its_indicators_gets_fewer(monkeypatch):
    monkeypatch.setattr(encoder, "MAX_CELLS", 100_000)
    assert load(listings(2000, hosts=100)).task.input_shape == [30 + 2 + 1]


def test_a_long_table_is_pooled_sooner(monkeypatch):
    monkeypatch.setattr(encoder, "LARGE", 100_000)
    table = pd.DataFrame({"host": [f"h{k % 300}x" for k in range(3000)], "y": np.arange(3000) / 7})
    assert load(table).task.input_shape == [202]


def test_one_message_names_every_column_at_fault(refused, monkeypatch):
    table = listings(200, hosts=40).assign(title=lambda t: "flat " + t["host"])
    monkeypatch.setattr(encoder, "MAX_CATEGORIES", 20)
    with pytest.raises(TooLarge, match=r"drop=\[host,title\]"):
        load(table)
    table["area"] = [f"{k % 15} m" for k in range(200)]
    table["age"] = ["old", *np.arange(199) / 2]
    table.to_csv("t.csv", index=False)
    message = refused(TRAIN)
    assert "dataset.drop=[host,title,area,age]" in message
    assert "the limit is 20" in message and "with a unit" in message
