"""The commands on CUDA, against the CPU. A run made on one device is used on the other."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from cuda_support import deterministic_algorithms
from support import houses

import riskrun

pytestmark = pytest.mark.cuda
TABLE = "train dataset=table dataset.path=houses.csv plots=false risks=[mean,cvar_0.5]"
DEVICES = ("cpu", "cuda")


@pytest.fixture(autouse=True)
def table(scratch):
    houses(60).to_csv("houses.csv", index=False)


def assert_agree(name, cpu="cpu", gpu="cuda", tolerance=1e-3):
    tables = [pd.read_csv(f"{folder}/{name}.csv") for folder in (cpu, gpu)]
    pd.testing.assert_frame_equal(*tables, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "keys",
    [
        "model=trees dataset.target=price objective=cvar alpha=0.5",
        "model=auto dataset.target=price",
        "model=auto dataset.target=town",
        "model=mlp epochs=2 dataset.target=town dataset.group=rooms objective=group_max",
    ],
)
def test_a_table_trains_and_predicts(cli, small_members, keys):
    for device in DEVICES:
        with deterministic_algorithms():
            cli(f"{TABLE} {keys} device={device} output_dir={device}")
    assert json.loads(Path("cuda/run.json").read_text())["gpu"] == torch.cuda.get_device_name()
    assert_agree("metrics")
    assert_agree("baseline")
    cli("predict cpu input=houses.csv device=cuda output_dir=on_gpu")
    cli("predict cuda input=houses.csv device=cpu output_dir=on_cpu")
    assert_agree("predictions", "on_cpu", "on_gpu")
    weights = torch.load("cuda/model.pt").values()  # as a machine without a GPU would
    assert all(part.is_cpu for part in weights if isinstance(part, torch.Tensor))


@pytest.mark.parametrize("target", ["price", "town"])
def test_a_run_is_calibrated_and_assessed(cli, target):
    cli(f"{TABLE} dataset.target={target} dataset.val_fraction=0.4 epochs=5 output_dir=run")
    for device in DEVICES:
        with deterministic_algorithms():
            cli(f"calibrate run objective=mean plots=false device={device} output_dir={device}")
        other = "absolute" if target == "price" else "brier"  # so that the model must run
        assess = f"assess cpu loss={other} risks=[mean] plots=false"
        cli(f"{assess} device={device} output_dir=by_{device}")
    assert_agree("metrics", tolerance=1e-2)
    assert_agree("risks", "by_cpu", "by_cuda")


def test_a_loaded_model_stays_on_the_device(cli):
    cli(f"{TABLE} dataset.target=price epochs=1 output_dir=run")
    assert all(part.is_cuda for part in riskrun.load("run").module.parameters())


@pytest.mark.parametrize(("first", "then"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_either_device(cli, first, then):
    train = f"{TABLE} dataset.target=price dataset.group=town objective=cvar_0.5+group_max"
    train += f" model=mlp optimizer=adamw batch_size=24 schedule=constant device={first}"
    with deterministic_algorithms():
        cli(f"{train} epochs=2 output_dir=whole")
        cli(f"{train} epochs=1 output_dir=parts")
        cli(f"resume parts epochs=2 device={then}")
    assert_agree("metrics", "whole", "parts", tolerance=0 if first == then else 1e-3)
