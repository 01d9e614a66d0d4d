"""Runs and sweeps never mix data or settings, and odd input gets a message."""

import io
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from support import QUICK, ROOT, assert_same_run, contents, houses, last_epoch, start, wait_for

import riskrun
from riskrun.cli import compose
from riskrun.cli.main import main
from riskrun.keys.common import Hardware
from riskrun.training.runner import _fast_kernels

TABLE = f"train dataset=table dataset.path=t.csv dataset.target=price {QUICK} risks=[mean]"


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def test_a_sweep_does_not_continue_on_other_data_and_a_refusal_changes_nothing(cli, refused):
    houses().to_csv("t.csv", index=False)
    cli(f"{TABLE} -m dataset.seed=0,1 schedule=constant output_dir=s")
    shutil.rmtree("s/mean,dataset.seed=1")
    before = contents("s")
    assert "not found" in refused("resume s dataset.path=typo.csv")
    assert "reached epoch 3" in refused("resume s epochs=2")
    houses(seed=1).to_csv("t.csv", index=False)
    assert "not what the sweep began with" in refused("resume s")
    assert contents("s") == before
    houses().to_csv("moved.csv", index=False)
    cli("resume s dataset.path=moved.csv")
    cli(f"{TABLE} dataset.path=moved.csv seed=1 schedule=constant output_dir=r")
    runs = riskrun.report(["s/mean,dataset.seed=0", "r"], output_dir="both").runs
    assert len({run.settings["dataset.path"] for run in runs}) == 1


def test_a_format_1_sweep_does_not_either(refused):
    shutil.copytree(ROOT / "tests/released/format1", ".", dirs_exist_ok=True)
    table = pd.read_csv("inputs/table.csv", dtype=str, keep_default_na=False)
    table.assign(area=table["area"][::-1].to_numpy()).to_csv("inputs/table.csv", index=False)
    assert "not what the sweep began with" in refused("resume sweep")


def test_data_that_changes_while_a_sweep_runs_fails_the_later_jobs(cli, monkeypatch):
    from riskrun.cli import sweep

    def run(folder, name, cache, original=sweep.run_in_environment):
        original(folder, name)
        houses(seed=1).to_csv("t.csv", index=False)

    houses().to_csv("t.csv", index=False)
    monkeypatch.setattr(sweep, "run_in_environment", run)
    assert "seed=1 failed. Cannot continue" in cli(f"{TABLE} -m seed=0,1 output_dir=s", code=1).err


@pytest.mark.parametrize("cut", [1, 30, 150])
def test_truncated_metrics_are_noticed_and_written_again(cli, refused, cut):
    cli(f"train {QUICK} risks=[mean] output_dir=r")
    whole = Path("r/metrics.csv").read_bytes()
    Path("r/metrics.csv").write_bytes(whole[:-cut])
    assert "riskrun resume" in refused("report r") and "damaged" in refused("assess r")
    cli("resume r")
    assert Path("r/metrics.csv").read_bytes() == whole


def test_resume_refuses_new_keys_and_changed_groups(cli, refused):
    own = "model._target_=torch.nn.Linear schedule=constant"
    cli(f"train {own} {QUICK} output_dir=own")
    assert "without model.bias" in refused("resume own epochs=5 model.bias=true")
    edit("own/config.yaml", "model:\n", "model:\n  bias: true\n")
    assert "without model.bias" in refused("resume own epochs=5")

    houses().to_csv("t.csv", index=False)
    cli(f"{TABLE} dataset.group=town dataset.drop=[town] schedule=constant output_dir=r")
    edit("t.csv", "Köln", "Évora")
    assert "not what the run began with" in refused("resume r epochs=5")


def test_a_huge_loss_and_an_infinite_prediction_get_warnings(cli):
    houses().to_csv("t.csv", index=False)
    keys = "max_step=null lr=300 dataset.test_fraction=0"
    assert "has diverged" in cli(f"{TABLE} {keys} output_dir=r").err
    pd.DataFrame({"town": "Köln", "area": [5, 1e36], "rooms": 1}).to_csv("new.csv", index=False)
    assert "infinite or NaN, for input 2." in cli("predict r input=new.csv").err


@pytest.mark.parametrize("name", ["${oc.env:HOME}", "a\\${seed}"])
def test_names_and_paths_are_never_interpolated(cli, name):
    houses().rename(columns={"price": name, "rooms": f"{name}2"}).to_csv(f"{name}.csv", index=False)
    keys = [f"dataset.path={name}.csv", f"dataset.target={name}", f"dataset.drop=[{name}2]"]
    cli(f"train dataset=table {QUICK}", *keys, f"output_dir={name}")
    cli("train --config-name config output_dir=again --config-dir", name)
    cli(f"train {QUICK} output_dir=tuned", f"init={name}")
    cli(f"train -m dataset=table {QUICK} output_dir=s", *keys, f"dataset.drop=[{name}2],[town]")
    for run in (name, "again", "tuned", *Path("s").glob("mean*")):
        assert yaml.safe_load(Path(run, "config.yaml").read_text())["dataset"]["target"] == name
    assert_same_run(name, "again")


def test_a_runs_own_configuration_takes_overrides(cli):
    cli(f"train {QUICK} output_dir=r")
    Path("r/plots").mkdir()
    Path("r/plots/objective.png").touch()
    cli("train --config-dir r --config-name config plots=false objective=cvar output_dir=again")
    assert json.loads(Path("again/run.json").read_text())["objective"] == "cvar_0.05"


def test_a_bad_sweep_is_refused_without_composing_every_job(refused, monkeypatch):
    calls, original = [], compose.compose
    monkeypatch.setattr(compose, "compose", lambda *a, **k: calls.append(a) or original(*a, **k))
    assert "lr must be" in refused("train -m seed=range(100) lr=0.1,-1") and not calls
    assert "alpha=5" in refused("train -m seed=range(20) objective=cvar alpha=0.1,5")
    assert len(calls) == 2
    assert "10,000 jobs" in refused("train -m seed=shuffle(range(1000000000))")
    assert "too many" in refused("train model=mlp model.hidden=[1000000,1000000]")


def test_the_new_switch_for_tf32_is_no_obstacle():
    matmul = torch.backends.cuda.matmul
    earlier = matmul.fp32_precision
    try:
        for setting in ("tf32", "ieee"):
            matmul.fp32_precision = setting
            riskrun.train("linear", (np.eye(3), np.ones(3)), epochs=1, risks=[])
            with _fast_kernels(tf32=True):
                assert matmul.fp32_precision == "tf32"
            assert matmul.fp32_precision == setting
    finally:
        torch.set_float32_matmul_precision("highest")
        matmul.fp32_precision = earlier


def test_workers_count_their_gpus_from_the_named_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [Hardware(device="cuda:2").torch_device(rank).index for rank in (0, 1)] == [2, 3]
    with pytest.raises(ValueError, match="needs GPU 4"):
        Hardware(device="cuda:2").torch_device(2)


def test_a_console_that_lacks_a_letter(monkeypatch):
    houses().replace("Köln", "Łódź").to_csv("t.csv", index=False)
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main([*TABLE.split(), "dataset.target=town"]) == 0
    console.flush()
    assert b"\\u0141" in console.buffer.getvalue()


SPY = """
import os, signal, torch

class Net(torch.nn.Linear):
    def __init__(self, warn_at=None):
        super().__init__(2, 1)
        self.calls, self.warn_at = 0, warn_at

    def forward(self, x):
        if self.training:
            self.calls += 1
            if self.calls == 1:
                names = ("MARK", "CUDA_VISIBLE_DEVICES", "RANK")
                with open("seen.txt", "a") as file:
                    print(*map(os.environ.get, names), file=file)
            if self.calls == self.warn_at:
                os.kill(os.getpid(), signal.SIGUSR2)
        return super().forward(x)
"""


@pytest.fixture
def spy(monkeypatch):
    Path("spy.py").write_text(SPY)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    yield "train model._target_=spy.Net device=cpu risks=[mean] plots=false"
    sys.modules.pop("spy", None)


def test_env_set_reaches_each_job(cli, spy):
    cli(f"{spy} epochs=1 hydra.job.env_set.MARK=one")
    cli(f"{spy} epochs=1 -m seed=5,6", "+hydra.job.env_set.MARK=${seed}-${hydra:job.num}")
    assert Path("seen.txt").read_text().split()[::3] == ["one", "5-0", "6-1"]
    assert "MARK" not in os.environ


def test_submitits_tasks_are_one_jobs_workers_and_see_the_gpus(cli, spy, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    keys = "hydra/launcher=submitit_local hydra.launcher.tasks_per_node=2 hydra.job.env_set.MARK=x"
    cli(f"{spy} epochs=2 -m {keys} output_dir=s")
    assert sorted(Path("seen.txt").read_text().splitlines()) == ["x 7 0", "x 7 1"]
    assert json.loads(Path("s/mean/run.json").read_text())["workers"] == 2


def test_submitits_warning_saves_the_step_before_it_is_passed_on(cli, spy):
    def requeue(number, frame):
        raise SystemExit

    requeue.__module__ = "submitit.core.job_environment"
    earlier = signal.signal(signal.SIGUSR2, requeue)
    try:
        with pytest.raises(SystemExit):
            cli(f"{spy} model.warn_at=7 batch_size=50 output_dir=r")
    finally:
        signal.signal(signal.SIGUSR2, earlier)
    assert torch.load("r/checkpoint.pt")["stepper"]["step"] == 7


def test_sigterm_under_joblib_leaves_no_job_running():
    keys = "-m seed=0,1 hydra/launcher=joblib hydra.launcher.n_jobs=2 epochs=100000 risks=[mean]"
    process = start("train", *keys.split(), "output_dir=s")
    runs = [Path(f"s/mean,seed={seed}") for seed in (0, 1)]
    wait_for(lambda: min(map(last_epoch, runs)) >= 5, process)
    process.terminate()
    process.communicate(timeout=100)
    assert process.returncode == 130
    for run in runs:
        assert json.loads((run / "run.json").read_text())["status"] == "interrupted"
        assert torch.load(run / "checkpoint.pt")["history"]["epoch"] == last_epoch(run)
