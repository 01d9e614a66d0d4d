"""A run finds its data, backbone and parent run after they have moved, or is told their place."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from backbone_support import save_resnet
from support import houses, make_images

import riskrun

QUICK = "model=linear epochs=1 schedule=constant risks=[mean] plots=false dataset.val_fraction=0.2"
TRAIN = f"train dataset=table dataset.path=data/t.csv dataset.target=price {QUICK}"
NEED_THE_DATA = [
    "assess runs/r loss=absolute risks=[mean] resamples=100 plots=false",
    "control runs/r rule=interval limit=0.5 plots=false",
    "explain runs/r importance=false plots=false",
    "calibrate runs/r plots=false",
    "train init=runs/r epochs=1 plots=false",
    "train --config-dir runs/r --config-name config",
    "resume runs/r epochs=2",
]


@pytest.fixture
def project(cli, monkeypatch):
    Path("old/data").mkdir(parents=True)
    monkeypatch.chdir("old")
    houses(200).to_csv("data/t.csv", index=False)
    cli(f"{TRAIN} output_dir=runs/r")


def move_the_project():
    """The working folder moves with it."""
    Path("../deeper").mkdir()
    Path.cwd().rename(Path("../deeper/new").resolve())


def test_data_that_moved_with_the_run_is_found(cli, project):
    before = riskrun.assess_runs("runs/r", loss="absolute", risks=["mean"]).risks
    cli(f"{TRAIN} -m seed=0,1 output_dir=sweep")
    shutil.rmtree("sweep/mean,seed=1")
    Path("ruled").mkdir()
    cli(f"{NEED_THE_DATA[1]} output_dir=ruled")
    move_the_project()
    after = riskrun.assess_runs("runs/r", loss="absolute", risks=["mean"]).risks
    pd.testing.assert_frame_equal(after, before)
    for command in [
        *NEED_THE_DATA[1:],
        "resume sweep",
        NEED_THE_DATA[0].replace("runs/r", "ruled"),
    ]:
        cli(command)
    assert str(Path("data/t.csv").absolute()) in Path("runs/r/config.yaml").read_text("utf-8")


def test_a_key_says_where_the_data_is_now(cli, refused, project):
    Path("data/t.csv").rename("renamed.csv")
    houses(200, seed=1).to_csv("other.csv", index=False)
    assert "has changed" in refused(f"{NEED_THE_DATA[1]} dataset.path=other.csv")
    assert "dataset" in refused("explain losses=other.csv dataset.path=renamed.csv")
    for command in NEED_THE_DATA:
        assert "dataset.path=" in refused(command)
        cli(f"{command} dataset.path=renamed.csv")


def test_a_backbone_and_a_parent_run_are_found(cli, refused, project):
    save_resnet("net")
    make_images(Path("images"), ["a", "b"], 10)
    cli(f"train dataset=image_folder dataset.root=images backbone=net {QUICK} output_dir=head")
    cli("train init=head epochs=1 plots=false output_dir=child")
    before = riskrun.predict("head", "images")
    move_the_project()
    pd.testing.assert_frame_equal(riskrun.predict("head", "images"), before)
    cli("train --config-dir child --config-name config")
    Path("net").rename("network")
    assert "backbone=" in refused("predict head input=images")
    pd.testing.assert_frame_equal(riskrun.predict("head", "images", backbone="network"), before)
    make_images(Path("later"), ["a", "b"], 12)
    watcher = riskrun.monitor("head", loss="zero_one", limit=0.9, backbone="network", all_new=True)
    assert watcher.update("later").table["examples"].tolist() == [24]
    cli("calibrate head backbone=network plots=false")
    cli("assess head loss=brier risks=[mean] plots=false backbone=network")
