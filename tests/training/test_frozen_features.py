"""Runs whose model is a head on a backbone's cached features."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from backbone_support import save_resnet
from cuda_support import deterministic_algorithms
from PIL import Image
from support import assert_same_run, make_images
from torch import nn

import riskrun
from riskrun.data import ImageFolder
from riskrun.models.backbones.frozen import Backbone
from riskrun.runs import open_run

KEYS = "dataset=image_folder dataset.root=photos plots=false risks=[mean]"
TRAIN = f"train {KEYS} backbone=net"
CLASSES = ["blue", "green", "red"]


@pytest.fixture(autouse=True)
def net(scratch, photos):
    shutil.copytree(photos, "photos")
    return save_resnet("net")


@pytest.fixture
def computed(monkeypatch):
    """The size of each batch of real images that a backbone takes. Its probe has two."""
    sizes, forward = [], Backbone.forward

    def counted(self, inputs):
        if len(inputs) > 2:
            sizes.append(len(inputs))
        return forward(self, inputs)

    monkeypatch.setattr(Backbone, "forward", counted)
    return sizes


@pytest.mark.parametrize(
    "head",
    [
        "epochs=2 select=mean",
        "model=mlp epochs=2",
        "model=trees model.leaf_rows=2 epochs=2",
        "model=auto model.folds=2",
        "optimizer=exact weight_decay=0.001 objective=cvar alpha=0.5",
    ],
)
def test_any_head_predicts_from_raw_images_what_it_was_scored_on(cli, small_members, head):
    cli(f"{TRAIN} {head} output_dir=run")
    run = open_run(Path("run"))
    saved = run.splits(run.choose("auto"))["test"]
    found = riskrun.predict("run", [Path("photos", name) for name in saved.ids])
    chances = [found[f"probability_{name}"][k] for k, name in enumerate(saved.classes)]
    np.testing.assert_allclose(-np.log(chances), saved.losses, atol=1e-4)
    assert [key for key in run.weights("final") if not key.startswith("base.")] == [
        "features._extra_state"
    ]
    assert run.record()["backbone"]["features"] == 12


def test_a_head_is_fitted_as_on_the_librarys_own_features(net):
    images = torch.randn(30, 3, 32, 32)
    labels, keys = (images.mean((1, 2, 3)) > 0).long(), {"epochs": 3, "risks": ["mean"]}
    head, alone = nn.Linear(12, 2), nn.Linear(12, 2)
    alone.load_state_dict(head.state_dict())
    riskrun.train(alone, (net[1](images).detach(), labels), **keys)
    result = riskrun.train(head, (images, labels), backbone=Path("net"), output_dir="run", **keys)
    torch.testing.assert_close(head.state_dict(), alone.state_dict())
    loaded = riskrun.predict("run", images, model=nn.Linear(12, 2))
    pd.testing.assert_frame_equal(loaded, result.predict(images))


def test_each_image_goes_through_the_network_once(cli, computed):
    cli(f"{TRAIN} -m epochs=1 objective=mean,cvar dataset.seed=0,1 output_dir=sweep")
    assert sum(computed) == 42
    shutil.move("net", "moved")
    Path("photos/red/0.png").rename("photos/red/renamed.png")
    for number in range(3):
        Image.new("RGB", (40, 40), (0, number, 0)).save(f"photos/green/{number}.png")
    again = f"train {KEYS} backbone=moved epochs=1 dataset.test_fraction=0"
    assert "39 of the 42" in cli(again).out
    assert sum(computed) == 45


def test_features_are_not_shared_where_they_would_differ(cli):
    train = f"{TRAIN} epochs=0"
    cli(train)
    assert "of 0 of the" in cli(f"{train} precision=bf16").out
    assert "of 0 of the" in cli(f"{train} dataset.image_size=40").out
    for file in Path(".cache").rglob("*.npz"):
        file.write_bytes(file.read_bytes()[:200])
    assert "of 0 of the" in cli(train).out
    save_resnet("net", seed=1)
    assert "of 0 of the" in cli(train).out


def test_an_interruption_loses_no_features(computed, monkeypatch):
    source, forward = ImageFolder(root="photos", test_fraction=0), Backbone.forward
    keys = {"backbone": "net", "epochs": 1, "chunk_size": 7, "risks": ["mean"]}

    def interrupted(self, inputs):
        if len(computed) == 2:
            raise KeyboardInterrupt
        return forward(self, inputs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Backbone, "forward", interrupted)
        riskrun.train("linear", source, **keys)
    resumed = riskrun.train("linear", source, **keys)
    assert computed == [7] * 6
    monkeypatch.setenv("RISKRUN_CACHE", "other")
    whole = riskrun.train("linear", source, **keys)
    np.testing.assert_allclose(resumed.losses["train"], whole.losses["train"], rtol=1e-5)


def test_a_run_resumes_and_is_continued_only_with_its_own_backbone(cli, refused):
    train = f"{TRAIN} schedule=constant"
    cli(f"{train} epochs=2 output_dir=whole")
    cli(f"{train} epochs=1 output_dir=parts")
    cli("resume parts epochs=2")
    assert_same_run("whole", "parts")
    cli("train init=whole epochs=0 plots=false output_dir=next")
    losses = [open_run(Path(run)).splits()["test"].losses for run in ("whole", "next")]
    np.testing.assert_array_equal(*losses)

    shutil.move("net", "moved")
    assert "has moved" in refused("predict whole input=photos")
    save_resnet("net", seed=1)
    for command in ("predict whole input=photos", "resume parts epochs=3", "train init=whole"):
        assert "backbone has changed" in refused(command)
    cli("resume parts epochs=3 backbone=moved")


def test_what_a_runs_own_backbone_has_seen_is_not_held_out(cli, refused):
    certified = f"train {KEYS} epochs=1 loss=brier dataset.test_fraction=0.5"
    cli(f"{certified} model=mlp model.hidden=[6] dataset.image_size=8 output_dir=own")
    cli(f"{certified} backbone=own output_dir=same")
    message = cli(f"{certified} backbone=own dataset.seed=1 output_dir=other").err
    assert "used by the run that is this one's backbone" in message
    own, same, other = (open_run(Path(name)) for name in ("own", "same", "other"))
    assert same.record()["backbone"]["features"] == 6
    assert same.dataset().splits["test"].unearned is None and same.dataset().inherited == 2
    assert np.isinf(pd.read_csv("other/intervals.csv")["upper"]).all()

    seen = set(own.splits()["train"].ids) - set(other.splits()["train"].ids)
    for name in seen:
        Path("new", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path("photos", name), Path("new", name))
    assert "used to fit or select" in cli("assess other data=new plots=false").out

    cli("assess own same plots=false output_dir=both")  # their inputs differ
    assert len(pd.read_csv("both/comparisons.csv"))
    assert "only a head" in refused(f"train {KEYS} backbone=same")
    Path("own/fitted.npz").unlink()
    assert "does not list" in refused(f"train {KEYS} backbone=own")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_other_commands_take_such_a_run(cli, device):
    make_images(Path("new"), CLASSES, 12, size=36)
    train, on = (
        f"{TRAIN} dataset.val_fraction=0.3 optimizer=exact weight_decay=1e-4",
        f"device={device}",
    )
    with deterministic_algorithms():
        cli(f"{train} {on} output_dir=run")
        cli(f"calibrate run {on} plots=false output_dir=calibrated")
    cli(f"control calibrated data=new rule=set limit=0.3 {on} plots=false output_dir=ruled")
    cli(f"assess calibrated data=new risks=[mean] {on} plots=false output_dir=assessed")
    found = riskrun.predict("ruled", "new", device=device)
    truth = found["file"].str.partition("/")[0]
    assert (found["prediction"] == truth).all() and "set" in found
    losses = [-np.log(found[f"probability_{name}"][k]) for k, name in enumerate(truth)]
    assert pd.read_csv("assessed/risks.csv")["value"][0] == pytest.approx(np.mean(losses), 1e-3)
    if device == "cpu":
        cli("report run calibrated output_dir=report")
        assert len(pd.read_csv("report/summary.csv")) >= 2
