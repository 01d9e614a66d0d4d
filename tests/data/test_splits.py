"""Honest splits by time and by cluster, and groups for every kind of data."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import houses, make_cifar

from riskrun.data import Blobs, Cifar10, ImageFolder, TableSource
from riskrun.data.arrays import as_examples
from riskrun.errors import InputError

RNG = np.random.default_rng(0)
DAYS = pd.Timestamp("2023-12-10") + pd.to_timedelta(RNG.permutation(120) // 3, "D")
TABLE = houses().assign(day=DAYS, street=[f"s{k}" for k in RNG.integers(0, 25, 120)])


def load(table=TABLE, target="price", **keys):
    table.to_csv("t.csv", index=False, date_format="%d %b %Y")
    data = TableSource(path="t.csv", target=target, **keys).load()
    return data, {name: table.iloc[split.ids - 1] for name, split in data.splits.items()}


@pytest.mark.parametrize("sizes", [{}, {"train_size": 70, "test_size": 10}])
def test_the_latest_rows_are_held_out_and_equal_times_stay_together(sizes):
    data, rows = load(time="day", val_fraction=0.25, **sizes)
    assert rows["train"]["day"].max() < rows["val"]["day"].min()
    assert rows["val"]["day"].max() < rows["test"]["day"].min()
    assert len(rows["test"]) == sizes.get("test_size", 24)
    seconds = (rows["val"]["day"] - pd.Timestamp(0)).dt.total_seconds()
    np.testing.assert_array_equal(data.splits["val"].times, seconds)
    assert "not independent" in data.records()["test"].uncertified_reason


def test_the_files_order_can_be_the_time():
    assert list(load(time="order")[0].splits["test"].ids) == list(range(97, 121))
    with pytest.raises(InputError, match="row 3 .*time is missing"):
        load(TABLE.assign(day=TABLE["day"].mask(TABLE.index == 2)), time="day")


@pytest.mark.parametrize("sizes", [{}, {"train_size": 70, "test_size": 10}])
def test_a_cluster_stays_in_one_split_and_is_no_input(sizes):
    data, rows = load(cluster="street", val_fraction=0.25, **sizes)
    streets = [set(part["street"]) for part in rows.values()]
    assert sum(map(len, streets)) == len(set.union(*streets))
    assert abs(len(rows["test"]) - sizes.get("test_size", 24)) <= 4
    assert list(data.splits["test"].clusters) == list(rows["test"]["street"])
    assert "street" not in [feature["name"] for feature in data.preprocessing["table"]]
    assert "clusters" in data.records()["val"].uncertified_reason
    with pytest.raises(InputError, match="same cluster"):
        load(TABLE.assign(street="s"), cluster="street")


def test_time_and_clusters_together(caplog):
    _, rows = load(time="day", cluster="street")
    assert rows["train"]["day"].max() < rows["test"]["day"].min()
    assert not set(rows["train"]["street"]) & set(rows["test"]["street"])
    assert f"Left out {96 - len(rows['train'])} earlier" in caplog.text


def test_groups_from_several_columns_with_the_target_among_them():
    data, rows = load(target="town", group=["rooms", "town"])
    expected = rows["test"]["rooms"].astype(str) + " / " + rows["test"]["town"]
    assert list(data.splits["test"].groups) == list(expected)


def test_classes_are_groups(photos, tmp_path):
    make_cifar(tmp_path / "cifar")
    keys = {"group": "class", "imbalance": 3}
    for source in (Blobs(**keys), Cifar10(root="cifar", **keys), ImageFolder(root=photos, **keys)):
        data = source.load()
        for split in data.splits.values():
            assert list(split.groups) == [data.task.classes[k] for k in split.targets]
    with pytest.raises(InputError, match="dataset.group=class"):
        Blobs(group="sex")


def test_groups_of_a_users_own_data():
    x, y = torch.zeros(4, 2), torch.arange(4)
    assert list(as_examples((x, y, None, ["a", "b", "a", "c"])).take([1, 3]).groups) == ["b", "c"]
    assert as_examples((x, y, torch.ones(4), torch.stack([y, y], 1))).groups[2] == "2 / 2"
    assert as_examples([[row, label] for row, label in zip(x, y, strict=True)]).groups is None
    with pytest.raises(InputError, match="for 4 examples"):
        as_examples((x, y, None, [1, 2]))
