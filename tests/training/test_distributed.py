"""Two workers on gloo, against one."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import last_epoch, make_cifar, make_images, wait_for
from torchvision import models

import riskrun
from riskrun.cli.main import main
from riskrun.data import ImageNetVal
from riskrun.data.task import wordnet_ids

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
# 45 training and 9 test images divide evenly neither over two workers nor into batches.
TRAIN = (
    "train dataset=cifar10 dataset.root=c dataset.crop=true model=mlp model.hidden=[8] "
    "model.dropout=0.3 objective=cvar alpha=0.2 lr=0.001 device=cpu plots=false"
)
GROUPS = "dataset.group=class alpha=null objective=cvar_0.2+group_max"


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_two_nodes(port, command):
    shape = [f"--master-port={port}", "--nnodes=2", "--nproc-per-node=1"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [
        subprocess.Popen(
            [*TORCHRUN, *shape, f"--node-rank={k}", "-m", "riskrun", *command.split()], **options
        )
        for k in range(2)
    ]
    out = "".join(process.communicate(timeout=200)[0] for process in processes)
    assert not any(process.returncode for process in processes), out
    return out


def work(environment, command):
    os.environ.update(environment)
    with Path(f"{environment['RANK']}.log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.exit(main(command.split()))


def start_workers(port, command):
    """Two workers with torchrun's variables. Forking spares each the import of torch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["riskrun.jobs.sweep", "torchvision", "pytest"])
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    workers = [
        context.Process(target=work, args=(shared | {"RANK": rank, "LOCAL_RANK": rank}, command))
        for rank in "01"
    ]
    for worker in workers:
        worker.start()
    return workers


def on_one_node(port, command):
    workers = start_workers(port, command)
    for worker in workers:
        worker.join(200)
    out = "".join(Path(f"{rank}.log").read_text() for rank in "01")
    assert [worker.exitcode for worker in workers] == [0, 0], out
    return out


def assert_close_runs(a, b):
    pd.testing.assert_frame_equal(
        *(pd.read_csv(Path(run, "metrics.csv")) for run in (a, b)), rtol=1e-4, atol=1e-6
    )
    torch.testing.assert_close(
        *(torch.load(Path(run, "model.pt")) for run in (a, b)), rtol=1e-4, atol=1e-6
    )


@pytest.mark.parametrize(
    ("launch", "keys"),
    [
        (on_one_node, "batch_size=full chunk_size=22"),
        (on_two_nodes, f"batch_size=2 estimator=memory {GROUPS}"),
    ],
    ids=["one node", "two nodes"],
)
def test_two_workers_match_one(cli, port, launch, keys):
    make_cifar(Path("c"), count=9)
    cli(f"{TRAIN} {keys} epochs=3 output_dir=one")
    assert launch(port, f"{TRAIN} {keys} epochs=3").count("Results:") == 1
    (folder,) = Path("outputs").iterdir()
    assert json.loads((folder / "run.json").read_text())["workers"] == 2
    assert_close_runs("one", folder)


def test_two_workers_ramp_a_modified_loss_and_keep_its_history_as_one(cli, port):
    make_cifar(Path("c"), count=9)
    command = f"{TRAIN} batch_size=8 epochs=3 ramp=0.5 loss.focal=1 history=true risks=[mean]"
    cli(f"{command} output_dir=one")
    on_one_node(port, f"{command} output_dir=two")
    assert_close_runs("one", "two")
    np.testing.assert_allclose(np.load("one/history.npy"), np.load("two/history.npy"), rtol=1e-4)


def test_two_workers_follow_the_recipe_as_one_does_in_two_chunks(cli, port):
    make_cifar(Path("c"))
    command = (
        "train experiment=cifar10_cpu dataset.root=c model.width=0.1 batch_size=20 chunk_size=10 "
        "epochs=2 eval_size=5 objective=cvar_0.5 risks=[mean] device=cpu plots=false"
    )
    cli(f"{command} output_dir=one")
    on_one_node(port, f"{command} output_dir=two")
    one, two = (torch.load(Path(run, "model.pt")) for run in ("one", "two"))
    for name in (name for name in one if name.endswith(("weight", "bias"))):
        torch.testing.assert_close(one[name], two[name], rtol=1e-2, atol=1e-3)


def test_a_lost_worker_ends_the_job_and_leaves_it_resumable(cli, port):
    """The workers are started bare, so that no torchrun agent is there to end the survivor."""
    command = "train epochs=500 risks=[mean] device=cpu plots=false"
    leader, other = start_workers(port, f"{command} output_dir=r")
    wait_for(lambda: last_epoch("r") >= 50 or not leader.is_alive())
    other.kill()
    leader.join(60)
    message = Path("0.log").read_text()
    assert leader.exitcode == 1 and "Lost contact" in message and "Traceback" not in message
    cli("resume r")
    cli(f"{command} output_dir=one")
    assert_close_runs("one", "r")


def test_two_workers_assess_as_one(port, monkeypatch):
    name = "squeezenet1_1"
    make_images(Path("val"), wordnet_ids()[:3], 45)
    torch.save(models.get_model(name).state_dict(), "w.pth")
    keys = f"models=[{name}] weights=w.pth crop=32 risks=[mean] device=cpu plots=false output_dir=a"
    assert "135 images, 0 of them cached" in on_one_node(port, f"assess dataset.root=val {keys}")
    monkeypatch.setenv("RISKRUN_CACHE", "fresh")
    alone = riskrun.assess_models(
        [name], ImageNetVal(root="val"), weights="w.pth", crop=32, risks=["mean"]
    )
    np.testing.assert_allclose(
        np.load("a/loss_table.npz")[name], alone.table.columns[name].losses, rtol=1e-5
    )
