"""What a launcher hands each job: its environment, its workers and its signals."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from support import last_epoch, start, wait_for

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
