"""The CIFAR-10 recipes, and ``eval_size``, by which they keep their evaluation short."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from matplotlib.figure import Figure
from support import assert_same_run, make_cifar

import riskrun
from riskrun.data.images.inputs import augment
from riskrun.training.update import Update

SMALL = "dataset.root=c model.width=0.1 batch_size=20 epochs=3 eval_size=6 plots=false"
TAIL = "objective=cvar alpha=0.25 risks=[mean]"


@pytest.mark.parametrize(
    "keys",
    [
        "experiment=cifar10_cpu",
        "experiment=cifar10_fast estimator=memory dataset.group=class ema=0.5",
        "experiment=cifar10_cpu model=resnet model.depth=20",
    ],
)
def test_a_recipe_resumes_within_its_ramp_to_the_same_end(cli, monkeypatch, keys):
    make_cifar(Path("c"))
    cli(f"train {keys} {SMALL} {TAIL} output_dir=whole")
    update = Update.__call__

    def interrupted(self, gradients, step, *others):
        if step == 3:
            raise KeyboardInterrupt
        return update(self, gradients, step, *others)

    with monkeypatch.context() as patch:
        patch.setattr(Update, "__call__", interrupted)
        cli(f"train {keys} {SMALL} {TAIL} output_dir=cut", code=130)
    assert json.loads(Path("cut/run.json").read_text())["status"] == "interrupted"
    cli("resume cut")
    assert_same_run("whole", "cut")


def planned(cli, keys, *names):
    jobs = yaml.safe_load_all(cli(f"train {keys} --cfg job").out)
    return [[job[name] for name in names] for job in jobs]


def test_muons_rates_do_not_pass_to_another_optimizer(cli):
    make_cifar(Path("c"))
    recipe, rates = f"experiment=cifar10_cpu {SMALL} risks=[mean]", ("lr", "head_lr", "bias_lr")
    said = cli(f"train {recipe} epochs=1 lr=0.1 output_dir=parent").out
    assert "does not change head_lr=0.01 and bias_lr=2." in said and said.count("(sampled)") == 1
    for start in (recipe, "init=parent"):
        found = planned(cli, f"-m {start} optimizer=muon,adamw,torch.optim.Adam lr=0.001", *rates)
        assert found == [[0.001, 0.01, 2], [0.001, None, None], [0.001, None, None]]


def test_a_recipe_takes_any_model_and_a_users_file_amends_it(cli, refused):
    recipe = "experiment=cifar10_cpu"
    models = [spec for (spec,) in planned(cli, f"-m {recipe} model=resnet,vgg16,mlp", "model")]
    assert [spec.get("width") for spec in models] == [0.5, 1, None] and models[0]["mirror"]
    own = planned(cli, f"{recipe} model._target_=torch.nn.Flatten", "model")
    assert own == [[{"_target_": "torch.nn.Flatten"}]]
    assert "model.mirror" in refused(f"train {recipe} model=mlp model.mirror=true")

    Path("conf/experiment").mkdir(parents=True)
    text = "# @package _global_\ndefaults: [cifar10_cpu, _self_]\nmodel: {width: 2}\nhead_lr: null"
    Path("conf/experiment/mine.yaml").write_text(text + "\nmax_step: ${lr}")
    found = planned(cli, "--config-dir conf experiment=mine", "model", "head_lr", "max_step")
    assert found == [[{"kind": "fastnet", "width": 2, "mirror": True}, None, 0.12]]


def linear_run(**keys):
    inputs = torch.randn(300, 2, generator=torch.Generator().manual_seed(0))
    splits = [(x, x.sum(1)) for x in inputs.split([200, 50, 50])]
    keys = {"epochs": 3, "risks": ["mean", "max"], "select": None} | keys
    return riskrun.train("linear", splits[0], splits[1], val=splits[2], **keys)


def test_eval_size_changes_only_the_earlier_rows_of_larger_splits():
    whole, sampled = linear_run(), linear_run(eval_size=50)
    is_sampled = (whole.metrics["epoch"] < 3) & (whole.metrics["split"] == "train")
    pd.testing.assert_frame_equal(whole.metrics[~is_sampled], sampled.metrics[~is_sampled])
    assert (whole.metrics["mean"] != sampled.metrics["mean"])[is_sampled].all()
    assert (sampled.metrics["max"] <= whole.metrics["max"] * (1 + 1e-6)).all()
    np.testing.assert_array_equal(whole.losses["train"], sampled.losses["train"])
    assert sampled.facts["eval_size"] == 50 and "eval_size" not in whole.facts


@pytest.mark.parametrize(
    "keys",
    [
        {"select": "mean"},
        {"patience": 5},
        {"callback": lambda rows: 0},
        {"schedule": torch.optim.lr_scheduler.ReduceLROnPlateau},
    ],
)
def test_a_run_that_depends_on_an_earlier_epoch_evaluates_everything(keys):
    whole, sampled = linear_run(**keys), linear_run(eval_size=10, **keys)
    pd.testing.assert_frame_equal(whole.metrics, sampled.metrics)


@pytest.mark.parametrize(("keys", "marked"), [({}, 3), ({"select": "mean"}, 0)])
def test_curves_say_if_they_are_estimated_from_a_sample(monkeypatch, keys, marked):
    captions = []
    monkeypatch.setattr(Figure, "suptitle", lambda _, text, **style: captions.append(text))
    linear_run(eval_size=10, output_dir="run", **keys)
    riskrun.report("run")
    assert sum("at most 10 examples" in " ".join(text.split()) for text in captions) == marked


@pytest.mark.parametrize(("crop", "reach"), [(True, 4), (1, 1), (2, 2), (False, 0)])
def test_crop_shifts_by_at_most_its_pixels(crop, reach):
    rows = torch.arange(32, dtype=torch.uint8)[None, :, None, None].expand(200, 32, 32, 3)
    draws = torch.linspace(0, 0.999, 200)[:, None].expand(-1, 3)
    shifts = augment(rows, draws, crop, False)[:, 16, 0, 0].long() - 16
    assert shifts.unique().tolist() == list(range(-reach, reach + 1))
