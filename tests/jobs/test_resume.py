"""Interrupted runs end exactly as uninterrupted ones, and nothing is lost on the way."""

import json
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import QUICK, ROOT, assert_same_run, contents, last_epoch, make_cifar, start, wait_for

import riskrun
from riskrun.runs.run import Run

# Noise, dropout, augmentation, momentum and the memory estimator all have state or randomness.
RANDOM = (
    "dataset=cifar10 dataset.root=c dataset.crop=true dataset.flip=true model=mlp model.hidden=[8] "
    "model.dropout=0.3 objective=cvar alpha=0.3 estimator=memory optimizer=momentum batch_size=7 "
    "lr=0.001 select=mean dataset.val_fraction=0.1 risks=[mean] plots=false"
)


def status(run):
    return json.loads(Path(run, "run.json").read_text())["status"]


@pytest.mark.on_cpu
def test_a_run_killed_at_random_moments_and_moved(cli):
    make_cifar(Path("c"))
    cli(f"train {RANDOM} epochs=300 output_dir=whole")
    rng, words = random.Random(0), f"train {RANDOM} epochs=300 output_dir=cut".split()
    for epoch, number in (
        (0, "SIGKILL"),
        (120, "SIGINT"),
        (150, "SIGTERM"),
        (220, "SIGKILL"),
    ):
        process = start(*words)
        wait_for(lambda epoch=epoch: last_epoch("cut") >= epoch, process)
        time.sleep(rng.uniform(0, 0.05))
        process.send_signal(signal.Signals[number])
        message = process.communicate()[1]
        if number != "SIGKILL":
            assert (process.returncode, status("cut")) == (130, "interrupted")
            assert "riskrun resume" in message and "Traceback" not in message
        assert Run(Path("cut")).status() == "interrupted"
        words = ["resume", "cut"]
    Path("cut").rename("moved")
    Path("c").rename("elsewhere")
    assert "Resuming after epoch" in cli("resume moved dataset.root=elsewhere").out
    assert_same_run("whole", "moved")
    assert Path("whole/best.pt").read_bytes() == Path("moved/best.pt").read_bytes()


@pytest.mark.on_cpu
def test_a_killed_sweep(cli):
    make_cifar(Path("c"))
    sweep = f"train -m {RANDOM} epochs=100 seed=0,1,2"
    cli(f"{sweep} output_dir=whole")
    process = start(*sweep.split(), "output_dir=cut")
    wait_for(lambda: last_epoch("cut/cvar_0.3,seed=1") >= 60, process)
    process.kill()
    process.communicate()
    Path("cut").rename("moved")
    assert [run.status for run in riskrun.report("moved").runs] == [
        "done",
        "interrupted",
        "pending",
    ]
    assert "2 job(s) to run" in cli("resume moved").out
    for seed in range(3):
        assert_same_run(f"whole/cvar_0.3,seed={seed}", f"moved/cvar_0.3,seed={seed}")
    assert Path("whole/summary.csv").read_text() == Path("moved/summary.csv").read_text()


@pytest.mark.parametrize(
    "keys",
    [{"optimizer": "adamw", "estimator": "memory"}, {"schedule": "theory", "beta": 1}],
    ids=str,
)
def test_an_interrupt_in_the_middle_of_an_epoch_with_batch_norm(keys):
    x = torch.randn(60, 3, generator=torch.Generator().manual_seed(0))

    def run(name, interrupt_at=None):
        calls = []

        def loss(predictions, targets):
            calls.append(torch.is_grad_enabled())
            if calls[-1] and sum(calls) == interrupt_at:
                signal.raise_signal(signal.SIGTERM)
            return (predictions - targets).abs()

        torch.manual_seed(0)
        layers = [
            torch.nn.Linear(3, 5),
            torch.nn.BatchNorm1d(5),
            torch.nn.Dropout(),
            torch.nn.Linear(5, 1),
        ]
        common = {
            "loss": loss,
            "objective": "hrm",
            "epochs": 3,
            "batch_size": 4,
            "plots": False,
            "device": "cpu",
        }
        riskrun.train(
            torch.nn.Sequential(*layers),
            (x, x.sum(1)),
            output_dir=name,
            resume=True,
            **common,
            **keys,
        )

    run("whole")
    with pytest.raises(KeyboardInterrupt):
        run("cut", interrupt_at=21)
    assert torch.load("cut/checkpoint.pt")["stepper"]["step"] == 20
    run("cut")
    assert_same_run("whole", "cut")


def test_epochs_extends_a_constant_schedule(cli):
    cli("train schedule=constant epochs=6 plots=false output_dir=whole")
    cli(f"train schedule=constant {QUICK} output_dir=r")
    cli(f"train -m schedule=constant {QUICK} seed=0,1 output_dir=s")
    for folder, run in (("r", "r"), ("s", "s/mean,seed=0")):
        cli(f"resume {folder} epochs=6")
        assert_same_run("whole", run)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    weight = torch.load(path, "cpu")["stepper"]["model"]["weight"]
    content[content.index(weight.numpy().tobytes())] ^= 1
    path.write_bytes(content)


def replace(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "damage", "keys", "expected"),
    [
        ("checkpoint.pt", lambda path: path.write_bytes(path.read_bytes()[:500]), "", "is damaged"),
        ("checkpoint.pt", flip_a_byte, "", "checksum is wrong"),
        ("run.json", replace('"format_version": ', '"format_version": 9'), "", "Upgrade riskrun"),
        ("run.json", replace("{", ""), "", "is damaged"),
        ("run.json", Path.unlink, "", "not a run"),
        ("config.yaml", replace("lr: 0.1", "lr: 0.2"), "", "began with lr=0.1"),
        ("config.yaml", replace("lr: 0.1", "lr: ["), "", "is damaged"),
        ("config.yaml", Path.touch, "seed=1", "began with seed=0"),
        ("config.yaml", Path.touch, "objective=cvar", "began with objective=mean"),
        ("config.yaml", Path.touch, "epochs=2", "reached epoch 3"),
    ],
)
def test_a_refused_resume_changes_nothing(cli, refused, name, damage, keys, expected):
    cli(f"train schedule=constant {QUICK} output_dir=r")
    damage(Path("r", name))
    before = contents("r")
    assert expected in refused(f"resume r epochs=5 {keys}")
    assert contents("r") == before


def test_a_cosine_schedule_and_changed_data_cannot_be_continued(cli, refused):
    cli(f"train {QUICK} output_dir=r")
    assert "cosine schedule" in refused("resume r epochs=9")
    Path("t.csv").write_text("x,y\n1.5,2.5\n2.5,3.5\n0.5,1.5\n4.5,0.5\n")
    cli(
        f"train {QUICK} dataset=table dataset.path=t.csv dataset.target=y "
        "schedule=constant output_dir=t"
    )
    replace("4.5", "4.6")(Path("t.csv"))
    assert "data is not what" in refused("resume t epochs=9")


def test_a_folder_has_one_writer(cli, refused):
    cli(f"train schedule=constant {QUICK} output_dir=r")
    with Run(Path("r")).writing():
        assert "Another process" in refused("resume r epochs=5")


@pytest.mark.parametrize("model", ["logistic", "mlp"])  # metrics.csv or the checkpoint fills it
def test_a_full_disk_leaves_the_run_resumable(cli, monkeypatch, model):
    # Or a slow machine writes a checkpoint before metrics.csv is full.
    monkeypatch.setattr("riskrun.training.trainer.CHECKPOINT_SECONDS", (600, 600))
    common = f"train model={model} schedule=constant plots=false"
    cli(f"{common} epochs=40 output_dir=whole")
    cli(f"{common} epochs=3 output_dir=r")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(
        resource.RLIMIT_FSIZE, (20_000 if model == "logistic" else 35_000, limits[1])
    )
    try:
        message = cli("resume r epochs=40", code=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (
        "No space" in message
        and ("metrics.csv" if model == "logistic" else "checkpoint.pt") in message
    )
    assert Path("r/metrics.csv").read_text().endswith("\n") and not list(
        Path("r").glob(".*.partial")
    )
    cli("resume r")
    assert_same_run("whole", "r")


def test_a_format_1_folder_still_opens(cli):
    shutil.copytree(ROOT / "tests/released/format1_blobs", "old")
    stored = pd.read_csv("old/metrics.csv")
    cli("report old")
    assert pd.read_csv("old/summary.csv")["objective"].iloc[-1] == pytest.approx(
        stored["objective"].iloc[-1]
    )
    assessed = riskrun.assess_runs("old", checkpoint="final", risks=["mean"]).risks
    assert assessed["value"][0] == pytest.approx(stored["mean"].iloc[-1])
    assert len(riskrun.predict("old", [[0.0, 1.0]])) == 1
    # It selected on its test split, which only a resumed run may still do.
    cli("train --config-dir old --config-name config epochs=6 select=null output_dir=new")
    assert "Resuming after epoch 3" in cli("resume old epochs=6").out
    resumed = pd.read_csv("old/metrics.csv")
    pd.testing.assert_frame_equal(resumed[: len(stored)], stored)
    pd.testing.assert_frame_equal(resumed, pd.read_csv("new/metrics.csv"), rtol=1e-4)


def test_a_finished_sweep_cannot_be_given_fewer_epochs(cli, refused):
    cli(f"train -m schedule=constant seed=0,1 {QUICK} risks=[mean] output_dir=s")
    assert "reached epoch 3" in refused("resume s epochs=2")
    cli("resume s/mean,seed=0 epochs=4")
    cli("resume s")


def test_a_controlled_run_is_done_whatever_its_model_was_trained_with(cli):
    cli(f"train {QUICK} batch_size=32 risks=[mean] output_dir=r")
    cli("control r rule=set limit=0.5 output_dir=c")
    assert "already done" in cli("resume c").out
