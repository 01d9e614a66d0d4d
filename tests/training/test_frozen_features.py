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
from riskrun.data.examples import Examples
from riskrun.data.inputs import TensorInputs
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.evaluation.evaluate import evaluate
from riskrun.jobs.sweep import check_jobs
from riskrun.models.architectures import MLP, Auto, Trees
from riskrun.models.backbones import Backbone
from riskrun.models.pipeline import Pipeline
from riskrun.risks import Mean
from riskrun.runs.configuration import RunConfig
from riskrun.runs.parts import load_backbone
from riskrun.runs.run import Run
from riskrun.training.devices import World
from riskrun.training.features import on_features
from riskrun.training.losses import resolve_loss
from riskrun.training.runner import ModelRunner
from riskrun.training.settings import Settings
from riskrun.training.solver import Problem

TRAIN = "train dataset=image_folder dataset.root=photos backbone=net plots=false risks=[mean]"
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


def train(model="linear", source=None, **keys):
    keys = {"backbone": "net", "epochs": 1, "risks": ["mean"], "plots": False} | keys
    return riskrun.train(model, ImageFolder(root="photos", **source or {}), **keys)


@pytest.mark.parametrize(
    "head, keys",
    [
        ("mlp", {"source": {"val_fraction": 0.2}}),
        (Trees(leaf_rows=2), {}),
        (Auto(folds=2, members=["discriminant"]), {}),
        ("linear", {"optimizer": "exact", "weight_decay": 0.001}),
    ],
    ids=["mlp", "trees", "auto", "exact"],
)
def test_any_head_predicts_from_raw_images_what_it_was_scored_on(head, keys):
    train(head, output_dir="run", **keys)
    run = Run.open("run")
    saved = run.losses(run.choose("auto"))["test"]
    found = riskrun.predict("run", [Path("photos", name) for name in saved.examples.ids])
    chances = [found[f"probability_{name}"][k] for k, name in enumerate(saved.examples.classes)]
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


def test_each_image_goes_through_the_network_once(computed):
    jobs = [{"objective": name, "backbone": "net", "epochs": 1} for name in ("mean", "cvar")]
    parts = {
        "dataset": {"kind": "image_folder", "root": "photos"},
        "model": "linear",
        "loss": "auto",
    }
    check_jobs({job["objective"]: RunConfig(parts | job) for job in jobs}, {}, runs_here=True)
    assert not computed  # a sweep's trials would compute them on the CPU, and in silence
    train()
    shutil.move("net", "moved")
    Path("photos/red/0.png").rename("photos/red/renamed.png")
    for number in range(3):
        Image.new("RGB", (40, 40), (0, number, 0)).save(f"photos/green/{number}.png")
    train(source={"test_fraction": 0}, backbone="moved")
    assert sum(computed) == 42 + 3


def test_features_are_not_shared_where_they_would_differ(computed):
    train()
    train(precision="bf16")
    train(source={"image_size": 40})
    for file in Path(".cache").rglob("*.npz"):
        file.write_bytes(file.read_bytes()[:200])
    train()
    save_resnet("net", seed=1)
    train()
    assert sum(computed) == 5 * 42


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


def test_workers_each_compute_their_share(net, computed, monkeypatch):
    images, task = torch.randn(7, 3, 32, 32), Task([3, 32, 32], ["a", "b"])
    model = Pipeline(nn.Linear(12, 2), features=load_backbone(str(Path("net").absolute()), task))
    settings = Settings(device="cpu")
    runner = ModelRunner(model, task, resolve_loss("auto", task), settings)
    splits = {"train": Examples(np.arange(7), TensorInputs(images), torch.zeros(7).long())}
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda part: None)  # summed below
    problems = [Problem(runner, splits, Mean(), settings, World(rank, 2)) for rank in range(2)]
    found = sum(on_features(problem).splits["train"].inputs.values for problem in problems)
    torch.testing.assert_close(found, net[1](images))
    assert computed == [3, 4]


def test_a_run_resumes_and_is_continued_only_with_its_own_backbone():
    train(schedule="constant", epochs=2, output_dir="whole")
    parts = {"schedule": "constant", "output_dir": "parts", "resume": True}
    train(**parts)
    shutil.copytree("net", "moved")
    train(**parts, epochs=2)
    assert_same_run("whole", "parts")
    train(init="whole", backbone=None, epochs=0, output_dir="next")
    losses = [Run.open(run).losses()["test"].losses for run in ("whole", "next")]
    np.testing.assert_array_equal(*losses)

    save_resnet("net", seed=1)
    with pytest.raises(InputError, match="backbone has changed"):
        riskrun.load("whole")
    with pytest.raises(InputError, match="backbone has changed"):
        train(**parts, epochs=3)
    shutil.rmtree("net")
    with pytest.raises(InputError, match="has moved"):
        riskrun.load("whole")
    train(**parts, epochs=3, backbone="moved")


def test_what_a_runs_own_backbone_has_seen_is_not_held_out(caplog):
    half, keys = {"test_fraction": 0.5, "image_size": 8}, {"loss": "brier", "backbone": "own"}
    train(MLP(hidden=[6]), half, **keys | {"backbone": None}, output_dir="own")
    train(source=half, **keys, output_dir="same")
    train(source=half | {"seed": 1}, **keys, output_dir="other")
    assert "used by the run that is this one's backbone" in caplog.text
    own, same, other = (Run.open(name) for name in ("own", "same", "other"))
    assert same.record()["backbone"]["features"] == 6
    assert (
        same.dataset().splits["test"].uncertified_reason is None and same.dataset().inherited == 2
    )
    assert np.isinf(pd.read_csv("other/intervals.csv")["upper"]).all()

    seen = set(own.losses()["train"].examples.ids) - set(other.losses()["train"].examples.ids)
    for name in seen:
        Path("new", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path("photos", name), Path("new", name))
    assert "used to fit or select" in evaluate(other, "new").uncertified_reason

    paired = riskrun.assess_runs(["own", "same"], risks=["mean"])  # their inputs differ
    assert len(paired.comparisons)
    with pytest.raises(InputError, match="only a head"):
        train(backbone="same")
    Path("own/fitted.npz").unlink()
    with pytest.raises(InputError, match="does not list"):
        train(backbone="own")


@pytest.mark.cuda
def test_the_commands_take_such_a_run(cli):
    make_images(Path("new"), CLASSES, 12, size=36)
    head, on = "dataset.val_fraction=0.3 optimizer=exact weight_decay=1e-4", "device=cuda"
    with deterministic_algorithms():
        cli(f"{TRAIN} {head} {on} output_dir=run")
        riskrun.calibrate("run", device="cuda", plots=False, output_dir="calibrated")
    keys = {"data": "new", "device": "cuda"}
    riskrun.control("calibrated", rule="set", limit=0.3, plots=False, output_dir="ruled", **keys)
    assessed = riskrun.assess_runs("calibrated", risks=["mean"], **keys)
    assert Run.open("ruled").record()["backbone"]["features"] == 12
    found = riskrun.predict("ruled", "new", device="cpu")
    truth = found["file"].str.partition("/")[0]
    assert (found["prediction"] == truth).all() and "set" in found
    losses = [-np.log(found[f"probability_{name}"][k]) for k, name in enumerate(truth)]
    assert assessed.risks["value"][0] == pytest.approx(np.mean(losses), 1e-3)
