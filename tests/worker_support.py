"""Run a function on two gloo workers, over loopback."""

import multiprocessing
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist


def on_two_workers(work):
    """Call ``work(rank)`` on both. Where it is safe, they are forked, to spare them the imports."""
    may_fork = sys.platform == "linux" and not torch.cuda.is_available()
    context = multiprocessing.get_context("fork" if may_fork else "spawn")
    workers = [context.Process(target=_start, args=(work, rank)) for rank in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]


def _start(work, rank):
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE="2",
        LOCAL_WORLD_SIZE="2",
        MASTER_ADDR="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0",
    )
    meeting = Path("workers").absolute().as_uri()
    dist.init_process_group("gloo", meeting, timedelta(minutes=5), world_size=2, rank=rank)
    work(rank)
    dist.barrier()
