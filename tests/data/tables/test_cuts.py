"""A group column of amounts is cut into ranges, and one of codes is not."""

import numpy as np
import pandas as pd
import pytest
from support import QUICK, houses

import riskrun

TRAIN = f"train dataset=table dataset.path=t.csv dataset.target=price {QUICK} dataset.group=area"


def sizes(folder, query="examples > 0"):
    return pd.read_csv(f"{folder}/groups.csv").query(query).groupby("group")["examples"].sum()


def test_a_run_cuts_new_rows_where_it_cut_its_own(cli):
    table, later = houses(300), houses(200, seed=1).query("area > 900")
    table.to_csv("t.csv", index=False)
    later.to_csv("later.csv", index=False)
    assert "dataset.cuts=false" in cli(f"{TRAIN} output_dir=r").out
    own = sizes("r")
    assert own.to_dict() == {label: len(table.query(label)) for label in own.index}
    assert len(own) == 5 and own.between(48, 72).all()

    cli("assess r data=later.csv risks=[mean] plots=false output_dir=a")
    assert sizes("a").to_dict() == {x: n for x in own.index if (n := len(later.query(x)))}


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        ({"group": "age"}, 6),
        ({"group": "site"}, 30),
        ({"group": "serial"}, 5),
        ({"group": "site", "cuts": True}, 5),
        ({"group": "age", "cuts": False}, 31),
        ({"group": ["age", "flag"], "cuts": [10]}, 5),
    ],
)
def test_what_is_cut(keys, count):
    k = np.arange(1200)
    rows = {"age": np.where(k, k % 30, np.nan), "site": k % 30, "serial": k * 3, "flag": k % 2}
    frame = pd.DataFrame(rows | {"loss": k % 7 == 0})
    result = riskrun.assess(frame, value="loss", risks=["mean"], **keys)
    assert len(result.tail["groups"]) == count
