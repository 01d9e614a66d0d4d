"""Images that a table lists: Waterbirds' and Hugging Face's layouts."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import make_images
from torchvision import models

import riskrun
from riskrun.data import ImageFolder
from riskrun.errors import InputError

TRAIN = (
    "train dataset=image_folder dataset.root=birds dataset.image_size=4 model=linear epochs=2 "
    "plots=false risks=[mean]"
)


@pytest.fixture(autouse=True)
def birds(scratch):
    """Waterbirds' columns, in an order that is not that of the files."""
    make_images(Path("birds"), ["0", "1"], 30, size=6)
    rows = [
        {"img_filename": f"{y}/{k}.png", "y": y, "split": k % 3, "place": k // 3 % 2}
        | {"place_filename": f"/o/ocean/{k}.jpg", "nest": k // 2, "w": 1 + k, "mass": y + k / 8}
        for y in (0, 1)
        for k in range(30)
    ]
    frame = pd.DataFrame(rows).sample(frac=1, random_state=0)
    frame.to_csv("birds/metadata.csv", index=False)
    return frame.set_index("img_filename")


def load(root="birds", **keys):
    return ImageFolder(root=root, image_size=4, **{"target": "y"} | keys).load()


def test_each_image_gets_its_own_rows_columns(birds):
    data = load(split="split", group=["y", "place"], weight="w")
    assert list(data.splits) == ["train", "val", "test"] and not data.dependent
    for number, split in enumerate(data.splits.values()):
        rows = birds.loc[split.ids]
        assert len(rows) == 20 and (rows["split"] == number).all()
        assert split.targets.tolist() == list(rows["y"])
        assert split.weights.tolist() == list(rows["w"])
        assert list(split.groups) == [f"{r.y} / {r.place}" for r in rows.itertuples()]
        red_or_green = split.inputs.pixels.float().mean((1, 2)).argmax(1)
        assert (2 - red_or_green).tolist() == list(rows["y"])


def test_a_table_of_the_folders_classes_gives_the_folders_data(birds):
    expected = ImageFolder(root="birds", image_size=4, group="class").load()
    paths = ".\\" + birds.index.str.replace("/", "\\")
    birds[["y"]].assign(photo=paths).to_csv("own.csv", sep=";", index=False)
    for found in (load(group="class", infer=False), load(metadata="own.csv", group="y")):
        assert found.fingerprint() == expected.fingerprint()
        assert list(found.splits["test"].groups) == list(expected.splits["test"].groups)
    assert load().fingerprint() == load(split="split").fingerprint()


def test_clusters_stay_together_unless_the_users_split_parts_them():
    data = load(cluster="nest", infer=False)
    assert not set(data.splits["train"].clusters) & set(data.splits["test"].clusters)
    assert "clusters" in data.dependent["test"]
    parted = load(cluster="nest", split="split", infer=False)
    assert "clusters that are in training" in parted.dependent["test"]


def test_images_that_the_split_repeats_earn_no_interval(birds):
    for y, k in np.ndindex(2, 10):
        shutil.copy(f"birds/{y}/{3 * k}.png", f"birds/{y}/{3 * k + 2}.png")
    assert load(split="split", infer=False).dependent == {
        "test": "20 of 20 test images are in training"
    }


@pytest.mark.parametrize("one_table", [False, True])
def test_hugging_faces_folders_are_the_splits(birds, one_table):
    rows = birds.reset_index()
    rows["folder"] = rows["split"].map({0: "train", 1: "validation", 2: "test"})
    rows["file_name"] = rows["img_filename"].str.replace("/", "_")
    paths = rows["folder"] + "/" + rows["file_name"]
    for old, new in zip(rows["img_filename"], paths, strict=True):
        Path("hub", new).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path("birds", old), Path("hub", new))
    if one_table:
        rows.assign(file_name=paths)[["file_name", "y"]].to_csv("hub/metadata.csv", index=False)
    for folder, own in [] if one_table else rows.groupby("folder"):
        own[["file_name", "y"]].to_json(
            f"hub/{folder}/metadata.jsonl", orient="records", lines=True
        )
    found, expected = load("hub"), load(split="split")
    for name, split in expected.splits.items():
        assert found.splits[name].hashes().tolist() == split.hashes().tolist()


def test_values_are_a_regression_and_whole_numbers_are_classes(cli, birds):
    assert len(load(target="w").task.classes) == 30
    assert load(target="w", task="regression").task.classes is None
    cli(f"{TRAIN} dataset.target=mass dataset.split=split output_dir=run")
    shutil.copy("birds/0/2.png", "new.png")
    with np.load("run/losses.npz") as saved:
        loss = saved["test"][list(saved["test_ids"]).index("0/2.png")]
    error = riskrun.predict("run", "new.png")["prediction"][0] - birds["mass"]["0/2.png"]
    assert loss == pytest.approx(error**2, rel=1e-3)


@pytest.mark.parametrize(
    ("cell", "keys", "message"),
    [
        ("0/lost.png", {}, "row 1 .*'0/lost.png' is not a file under"),
        ("../outside.png", {}, "is not a file under"),
        ("1/./3.png", {}, "1/3.png is in row 1 too"),
        (None, {"target": None, "split": "split"}, "Set dataset.target to one of: img_filename, y"),
        (None, {"file": "photo"}, "no column 'photo', which dataset.file names"),
        (None, {"split": "nest"}, "is not a split"),
        (None, {"root": "birds/0"}, "holds no metadata.csv"),
    ],
)
def test_a_bad_table_is_named(birds, cell, keys, message):
    shutil.copy("birds/0/0.png", "outside.png")
    birds.rename({birds.index[0]: cell} if cell else {}).to_csv("birds/metadata.csv")
    with pytest.raises(InputError, match=message):
        load(**keys)


def test_control_and_new_data_use_the_tables_columns(cli, birds):
    cli(f"{TRAIN} dataset.target=y dataset.split=split dataset.group=place output_dir=run")
    result = riskrun.control("run", rule="set", limit=0.6, each=["place"], plots=False)
    counts = birds.query("split == 2")["place"].value_counts().sort_index()
    assert list(result.table["examples"]) == [20, *counts]

    make_images(Path("later"), ["b", "a"], 8, size=7)
    files = [f"{folder}/{k}.png" for folder in "ab" for k in range(8)]
    new = pd.DataFrame({"file_name": files, "y": [1] * 7 + [None] + [1] * 8})
    new.assign(place=new["file_name"].str[0]).to_csv("later/metadata.csv", index=False)
    for data in ("later", "later/metadata.csv"):
        groups = riskrun.assess_runs("run", data=data, risks=["mean"]).tail["groups"]
        assert groups[["group", "examples", "accuracy"]].values.tolist() == [
            ["a", 7, 1],
            ["b", 8, 0],
        ]

    birds.query("split == 0").to_csv("seen.csv")
    statement = riskrun.assess_runs("run", data="seen.csv", keep_seen=True, risks="mean").statement
    assert "20 of 20 new examples were used to fit" in statement


def test_pretrained_weights_are_assessed_on_the_test_rows_by_group(cli, birds):
    torch.save(models.squeezenet1_1(num_classes=2).state_dict(), "own.pth")
    cli(
        "assess dataset=image_folder dataset.root=birds dataset.target=y dataset.split=split "
        "dataset.group=[y,place] models=[squeezenet1_1] weights=own.pth crop=32 risks=[mean] "
        "plots=false output_dir=out"
    )
    worst = pd.read_csv("out/worst.csv", index_col="id")
    rows = birds.query("split == 2").loc[worst.index]
    assert len(rows) == 20 and list(worst["target"]) == list(rows["y"])
    assert list(worst["group"]) == [f"{r.y} / {r.place}" for r in rows.itertuples()]
