"""Fixtures: the command, scratch folders, and the real data when it is at hand."""

import gc
import os
import random
import signal
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from loan_cases import train_both
from simulated_gpu.plugin import (  # noqa: F401
    pytest_addoption,
    pytest_configure,
    pytest_runtest_protocol,
    pytest_runtest_setup,
)
from support import make_images

from riskrun.cli.main import main

# Tests run two at a time, and exact comparisons need one thread count in every process.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# A shell starts a background job with SIGINT ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks through all that torch has imported


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Every test has its own working folder and cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RISKRUN_CACHE", str(tmp_path / ".cache"))


@pytest.fixture(autouse=True)
def seeded():
    """No test's random numbers depend on which tests its worker ran before."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture
def cli(capsys):
    """Run ``riskrun`` in this process, and check its exit code. Only the first word is split."""

    def run(command, *words, code=0):
        capsys.readouterr()
        outcome = Outcome(main([*command.split(), *map(str, words)]), *capsys.readouterr())
        assert outcome.code == code, outcome.err
        return outcome

    return run


@pytest.fixture
def refused(cli):
    """Run a command that must exit 2 with a short message, and return the message."""

    def run(command, *words):
        message = cli(command, *words, code=2).err
        assert "Traceback" not in message and 1 <= len(message.splitlines()) <= 5
        return message

    return run


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("RISKRUN_TEST_DATA")
    if not folder:
        pytest.skip("RISKRUN_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def unpack(real_data, tmp_path_factory):
    def run(name, *members):
        folder = tmp_path_factory.mktemp("real")
        subprocess.run(["tar", "xf", real_data / name, "-C", folder, *members], check=True)
        return folder

    return run


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes of 14 images that their colour tells apart."""
    root = tmp_path_factory.mktemp("photos")
    make_images(root, ["blue", "green", "red"], 14)
    return root


@pytest.fixture
def small_members(monkeypatch):
    """Every member of ``model=auto``, with a fraction of its steps."""
    from riskrun.training.blend import solver

    def shortened(folds, wanted, choose_members=solver.choose_members):
        limits = {"steps": 60, "rounds": 40}
        return {
            name: next(
                (replace(member, **{k: v}) for k, v in limits.items() if hasattr(member, k)), member
            )
            for name, member in choose_members(folds, wanted).items()
        }

    monkeypatch.setattr(solver, "choose_members", shortened)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    return train_both(tmp_path_factory.mktemp("loans"))
