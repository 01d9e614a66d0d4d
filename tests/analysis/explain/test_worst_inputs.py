"""``worst.csv`` has each row's own inputs, wherever the rows came from."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from support import QUICK, houses

import riskrun
from riskrun.data import metadata

TABLE = "dataset=table dataset.path=t.csv dataset.target=price"


@pytest.fixture
def table():
    frame = houses(150).assign(loss=np.arange(150) % 7, secret="x", zip=["007", "010", "02"] * 50)
    frame.to_csv("t.csv", index=False)
    return frame


def worst_in(folder):
    return pd.read_csv(f"{folder}/worst.csv", dtype={"zip": str})


@pytest.mark.parametrize("kept", [metadata.KEPT_CELLS, 0], ids=["held", "read again"])
def test_a_run_and_its_assessment_list_the_inputs(cli, monkeypatch, table, kept):
    monkeypatch.setattr(metadata, "KEPT_CELLS", kept)
    cli(f"train {TABLE} {QUICK} dataset.drop=[secret] output_dir=r")
    cli("assess r risks=[mean] plots=false output_dir=a")
    for worst in map(worst_in, "ra"):
        assert list(worst)[1:6] == ["rank", "id", "loss", "target", "prediction"]
        found = worst.iloc[:, 6:].rename(columns={"loss (column)": "loss"})
        expected = table.iloc[worst["id"] - 1].drop(columns=["price", "secret"])
        assert found.to_dict("list") == expected.to_dict("list")


def test_files_bring_their_text_in_the_examples_order(table):
    table["note"] = [f"house number {k}, as seen" for k in range(150)]
    truth = table[["note", "price"]].rename(columns={"price": "target"}).rename_axis("id")
    guessed = pd.DataFrame({"id": truth.index, "prediction": 1e6}).sample(frac=1, random_state=0)
    result = riskrun.assess(predictions=guessed, truth=truth.reset_index(), risks=["mean"])
    worst = result.tail["worst"]
    assert list(worst["note"]) == [f"house number {k}, as seen" for k in worst["id"]]
    assert pickle.loads(pickle.dumps(result)).tail["worst"].equals(worst)

    long = pd.concat([table.assign(model=name, id=table.index) for name in "ab"]).iloc[::-1]
    worst = riskrun.assess(long, value="area", id="id", risks=["mean"]).tail["worst"]
    assert list(worst["note"]) == [f"house number {k}, as seen" for k in worst["id"]]


def test_arrays_have_numbered_inputs():
    x = torch.randn(30, 2)
    worst = riskrun.train(torch.nn.Linear(2, 1), (x, x.sum(1)), epochs=1).tail["worst"]
    assert np.array_equal(worst[["input_1", "input_2"]], x[worst["id"].tolist()])
