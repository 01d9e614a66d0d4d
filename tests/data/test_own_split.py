"""``dataset.split`` for tables, and the record that ``dataset.label_noise`` leaves."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import houses

from riskrun.data import TableSource
from riskrun.errors import InputError

WORDS = ["train", "val", "train", "test"]
TRAIN = "train epochs=1 plots=false risks=[mean] output_dir=run"


def load(frame, cells=WORDS, **keys):
    frame.assign(fold=np.resize(cells, len(frame))).to_csv("rows.csv", index=False)
    return TableSource(path="rows.csv", target="price", **{"split": "fold"} | keys).load()


@pytest.mark.parametrize(
    "cells", [WORDS, [0, 1, 0, 2], [0.0, 1.0, 0.0, 2.0], ["Training", "dev", "train", "TEST"]]
)
def test_each_row_goes_where_its_cell_says(cells):
    frame = houses()
    data = load(frame, cells)
    ids = {name: split.ids.tolist() for name, split in data.splits.items()}
    assert list(ids.items()) == [
        ("train", [*range(1, 121, 2)]),
        ("val", [*range(2, 121, 4)]),
        ("test", [*range(4, 121, 4)]),
    ]
    assert not data.dependent and "fold" not in str(data.preprocessing["table"])
    assert data.task.shift == pytest.approx(frame["price"][::2].mean())


def test_the_other_keys_work_within_the_given_splits(caplog):
    data = load(houses(), ["train", "test"], val_fraction=0.25, train_size=40, test_size=5)
    assert [len(split) for split in data.splits.values()] == [30, 10, 5]
    assert [set(split.ids % 2) for split in data.splits.values()] == [{1}, {1}, {0}]
    houses(20, seed=1).to_csv("test.csv", index=False)
    data = load(houses(), ["train", "val"], test_path="test.csv")
    assert [len(split) for split in data.splits.values()] == [60, 60, 20]
    assert "no test split" not in caplog.text
    assert list(load(houses(), ["train", "val"]).splits) == ["train", "val"]
    assert "no test split" in caplog.text


@pytest.mark.parametrize(
    ("held", "copied", "place"), [(1, 0, "val"), (3, 0, "test"), (3, 1, "test")]
)
def test_a_split_that_repeats_another_earns_no_interval(held, copied, place):
    """Rows of so few values would pass for chance in a split that was drawn at random."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 6, (400, 4)), columns=["a", "b", "c", "price"])
    assert not load(frame).dependent
    frame.iloc[held::4] = frame.iloc[copied::4].to_numpy()
    assert list(load(frame, infer=False).dependent) == [place]
    data = load(frame)
    sizes = {name: len(split) for name, split in data.splits.items()}
    assert not data.dependent and sizes["test"] == 100
    assert sizes["train"] <= 100 if copied == 0 else "val" not in sizes


def test_clusters_and_times_that_cross_the_split_certify_nothing():
    kept = load(houses(), cluster="town", infer=False)
    assert "30 of 30 val rows are of clusters" in kept.dependent["val"]
    with pytest.raises(InputError, match="60 of the 60 train examples would have to be left out"):
        load(houses(), cluster="town")
    assert "29 of 30 test rows are no later" in load(houses(), time="order").dependent["test"]


@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        (["train", "holdout"], {}, r"row 2 \(line 3\), column 'fold': 'holdout' is not a split"),
        (["train", "test", ""], {}, "row 3 .* '' is not a split"),
        ([True, False], {}, "'True' is not a split"),
        ([1, 2], {}, "no example in train"),
        (WORDS, {"val_fraction": 0.1}, "leave out dataset.val_fraction"),
        (WORDS, {"test_path": "rows.csv"}, "Leave out one of them"),
    ],
)
def test_an_unclear_split_is_refused(cells, keys, message):
    with pytest.raises(InputError, match=message):
        load(houses(), cells, **keys)


def test_a_column_of_splits_is_followed_unless_it_is_dropped():
    assert load(houses(), split=None).fingerprint() == load(houses()).fingerprint()
    assert list(load(houses(), split=None, drop=["fold"]).splits) == ["train", "test"]


def test_a_users_target_still_gets_its_own_arguments(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own_split.py").write_text(
        "import torch\n"
        "def make(split, text, metadata, file):\n"
        "    assert (split, text, metadata, file) == ([0.8, 0.2], True, 3, 'a.csv')\n"
        "    return torch.randn(20, 2), torch.arange(20) % 2\n"
    )
    own = "dataset.split=[0.8,0.2] dataset.text=true dataset.metadata=3 dataset.file=a.csv"
    cli(f"{TRAIN} dataset._target_=own_split.make {own}")
    assert len(pd.read_csv("run/splits.csv")) == 20


def test_label_noise_lists_the_labels_that_it_changed(cli):
    frame = houses()
    frame.to_csv("rows.csv", index=False)
    cli(f"{TRAIN} dataset=table dataset.path=rows.csv dataset.target=town dataset.label_noise=0.25")
    with np.load("run/losses.npz") as losses, np.load("run/examples.npz") as examples:
        seen = pd.DataFrame({"id": losses["train_ids"], "label": examples["train_classes"]})
    seen.insert(1, "original", frame["town"].to_numpy()[seen["id"] - 1])
    changed = seen.query("original != label").reset_index(drop=True)
    assert len(changed) == 24
    pd.testing.assert_frame_equal(pd.read_csv("run/label_noise.csv"), changed, check_dtype=False)
