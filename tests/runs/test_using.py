"""A trained model in Python: loading, predicting in memory, and starting from a run."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import QUICK, houses

import riskrun
from riskrun.data import TableSource
from riskrun.errors import InputError
from riskrun.models import Linear
from riskrun.runs.run import Run

TRAIN = "train dataset=table dataset.path=t.csv dataset.target=price plots=false"
NEW = houses(4, seed=1).drop(columns="price")
NEW.loc[1, "area"], NEW.loc[2, "town"] = np.nan, None


@pytest.fixture
def run(cli):
    houses().to_csv("t.csv", index=False)
    cli(f"{TRAIN} model=mlp select=null epochs=20 risks=[mean] output_dir=r")
    return "r"


def test_rows_in_any_form_give_what_the_command_does(cli, run):
    NEW.to_csv("new.csv", index=False)
    cli("predict r input=new.csv output_dir=p")
    Path("t.csv").unlink()
    expected, model = pd.read_csv("p/predictions.csv"), riskrun.load(run)
    for rows in (
        NEW,
        NEW[::-1][::-1][["rooms", "area", "town"]].assign(other="x"),
        NEW.convert_dtypes(),
        NEW.astype({"town": "category"}).set_index("rooms"),
        NEW.to_dict("list"),
        NEW.to_dict("records"),
        NEW.to_numpy(),
        NEW.to_numpy().tolist(),
        NEW.to_records(index=False),
        "new.csv",
    ):
        pd.testing.assert_frame_equal(model.predict(rows), expected)
    for row in (NEW.iloc[0], NEW.iloc[0].to_dict(), NEW.to_numpy()[0]):
        pd.testing.assert_frame_equal(model.predict(row), expected[:1], rtol=1e-6)
    pd.testing.assert_frame_equal(riskrun.predict(run, NEW), expected)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).predict(NEW), expected)

    for rows, message in (
        (NEW.drop(columns="rooms"), "no column 'rooms'"),
        (np.ones((2, 5)), r"shape \[2, 5\].*town, area, rooms"),
        ({"town": ["Köln"], "area": [1, 2], "rooms": [3]}, "different lengths"),
        ({"town": "Köln", "area": "large", "rooms": 3}, "column 'area': 'large'"),
        (NEW[:0], "no rows"),
    ):
        with pytest.raises(InputError, match=message):
            model.predict(rows)


def test_images_in_memory(cli, photos):
    keys = f"dataset=image_folder dataset.root={photos} model=linear dataset.image_size=8"
    cli(f"train {keys} {QUICK} output_dir=r")
    model, paths = riskrun.load("r"), [photos / "red/0.png", photos / "blue/1.png"]
    expected = model.predict(paths).drop(columns="file")
    images = [Image.open(path) for path in paths]
    arrays = np.stack(images)
    for given in (images, arrays, arrays.astype(int), torch.tensor(arrays).permute(0, 3, 1, 2)):
        pd.testing.assert_frame_equal(model.predict(given).drop(columns="row"), expected)
    assert list(expected["prediction"]) == ["red", "blue"]
    assert model.predict(images[0])["prediction"][0] == "red"
    with pytest.raises(InputError, match="type float64"):
        model.predict(arrays / 255)


def test_the_result_of_train_predicts_with_the_selected_model_and_takes_whole_numbers():
    x = np.random.default_rng(0).integers(0, 5, (60, 3))
    data, module = (x * 1.0, x.sum(1) * 1.0), torch.nn.Linear(3, 1)
    held = (data[0], -data[1])  # training only makes this worse
    result = riskrun.train(module, data, val=held, lr=0.01, plots=False, output_dir="r")
    assert result.best_epoch == 0
    expected = x @ result.best_state["weight"][0].numpy() + result.best_state["bias"].item()
    np.testing.assert_allclose(result.predict(x)["prediction"], expected, atol=1e-5)
    loaded = riskrun.load("r", model=torch.nn.Linear(3, 1))
    pd.testing.assert_frame_equal(loaded.predict(x), result.predict(x))
    with pytest.raises(InputError, match=r"shape \[3\]"):
        loaded.predict(x[:, :2])


def test_a_frame_of_numbers_is_matched_by_name():
    x = houses()[["area", "rooms"]] / 1000
    reordered = x[["rooms", "area"]], x["area"]
    result = riskrun.train("linear", (x, x["area"]), reordered, epochs=1, infer=False)
    np.testing.assert_array_equal(*result.losses.values())
    pd.testing.assert_frame_equal(result.predict(x[["rooms", "area"]]), result.predict(x))
    with pytest.raises(InputError, match="no column 'rooms'"):
        result.predict(x[["area"]].assign(other=1))


def test_a_table_source_has_the_commands_defaults_and_loaded_data_keeps_its_own(run):
    source = TableSource(path="t.csv", target="price")
    keys = {"select": None, "epochs": 20, "risks": ["mean"], "plots": False}
    result = riskrun.train("mlp", source, output_dir="p", **keys)
    assert Path("p/metrics.csv").read_text() == Path("r/metrics.csv").read_text()
    pd.testing.assert_frame_equal(riskrun.load("p").predict(NEW), result.predict(NEW))
    data = source.load()
    riskrun.train(Linear().create(data.task), data, epochs=1, plots=False, output_dir="q")
    assert "noise: 1.0" in Path("q/config.yaml").read_text()


def test_init_starts_from_a_runs_weights_and_preprocessing(cli, refused, run):
    later = houses(50, seed=2).query("town != 'Évora'")
    later.assign(area=later["area"] / 2).to_csv("later.csv", index=False)
    keys = "plots=false loss_bound=1e13 clip=true risks=[mean] schedule=constant"
    cli(f"train init=r dataset.path=later.csv epochs=0 {keys} output_dir=moved")
    pd.testing.assert_frame_equal(riskrun.predict("moved", NEW), riskrun.predict("r", NEW))

    out = cli(f"train init=r objective=cvar epochs=2 {keys} output_dir=same").out
    first, second = (pd.read_csv(f"{name}/metrics.csv") for name in ("r", "same"))
    assert list(second["mean"][:2]) == list(first["mean"][-2:])
    assert "at most 24 model" in " ".join(out.split())
    assert (
        "too good" in cli(f"train init=r dataset.seed=1 epochs=1 {keys} output_dir=reshuffled").err
    )
    for key in ("dataset.drop=[area]", "dataset.columns=[town,rooms]", "dataset.target=area"):
        assert "area among its inputs" in refused(f"train init=r {key}")
    assert np.isinf(pd.read_csv("reshuffled/intervals.csv")["upper"]).all()
    assert "do not fit" in refused("train init=r model=linear")

    shutil.rmtree("r")
    cli("resume moved epochs=2")
    assert len(riskrun.assess_runs("moved", loss="absolute", risks=["mean"]).risks) == 1


class Tokens(torch.nn.Module):
    """Takes and returns what a Hugging Face classifier does."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(9, 2)

    def forward(self, input_ids=None, attention_mask=None):
        return {"logits": (self.table(input_ids) * attention_mask[..., None]).sum(1)}


class Positional(Tokens):
    def forward(self, ids, mask):
        return super().forward(ids, mask)


class Whole(Tokens):
    def forward(self, batch):
        return super().forward(**batch)


def test_a_model_with_several_inputs():
    generator = torch.Generator().manual_seed(0)
    ids, mask = (torch.randint(k, (40, 5), generator=generator) for k in (9, 2))
    y = ((ids - 4) * mask).sum(1).gt(0).long()
    named = {"input_ids": ids, "attention_mask": mask}
    items = [{k: v[row] for k, v in named.items()} for row in range(40)]
    results = []
    for model, data in (
        (Tokens, (named, y)),
        (Whole, (named, y)),
        (Positional, ((ids, mask), y)),
        (Tokens, [item | {"labels": label} for item, label in zip(items, y, strict=True)]),
        (Positional, [((a, b), label) for a, b, label in zip(ids, mask, y, strict=True)]),
    ):
        torch.manual_seed(0)
        results.append(riskrun.train(model(), data, epochs=15, lr=2, chunk_size=16, risks=[]))
        pd.testing.assert_frame_equal(results[-1].metrics, results[0].metrics)
    accuracy = (results[0].predict(named)["prediction"].astype(int) == y.numpy()).mean()
    assert accuracy == results[0].metrics["accuracy"].iloc[-1] > 0.8
    pd.testing.assert_frame_equal(results[2].predict((ids, mask)), results[0].predict(named))
    with pytest.raises(InputError, match="attention_mask"):
        results[0].predict({"input_ids": ids})


def test_a_runs_test_file_is_read_again_in_the_style_of_training(cli):
    style = {"sep": "\t", "decimal": ",", "index": False}
    houses().to_csv("t.csv", **style)
    later = houses(60, seed=1).round().astype({"price": int})
    later["area"] = later["area"] // 10 + 0.125  # alone, 97,125 could be a whole number
    later.to_csv("later.csv", **style)
    cli(f"{TRAIN} epochs=1 dataset.test_path=later.csv output_dir=r")
    np.testing.assert_array_equal(Run.open("r").table("test").numbers("area").values, later["area"])
    cli("train init=r dataset.path=later.csv dataset.test_path=null output_dir=child")
    predicted = riskrun.predict("child", "later.csv")["prediction"]
    np.testing.assert_allclose(predicted, riskrun.predict("child", later)["prediction"])


def test_a_report_replaces_an_earlier_one_but_no_file_of_the_users(cli, refused):
    cli(f"train {QUICK} risks=[mean] output_dir=paper/r")
    Path("paper/report.tex").write_text("mine")
    assert "would replace" in refused("report paper")
    assert Path("paper/report.tex").read_text() == "mine"
    Path("paper/report.tex").unlink()
    for folder in ("paper", "paper", "paper/r"):
        cli("report", folder)
