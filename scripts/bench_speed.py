"""What small runs cost: an epoch against a plain PyTorch loop, and a sweep against one run.

Commands are timed whole, imports and plots included, ROUNDS times (a variable; 3 by default).
"""

import argparse
import logging
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from timing import measure_process, print_hardware, race, show
from torch import nn

from riskrun.data import Data, TableSource
from riskrun.data.examples import Examples
from riskrun.jobs.run import Job
from riskrun.models import Linear
from riskrun.runs.defaults import dataset_defaults
from riskrun.training.settings import Settings
from riskrun.training.trainer import Trainer

ROUNDS = int(os.environ.get("ROUNDS", 3))
TARGETS = {"concrete": "strength", "abalone": "rings", "california": "median_house_value"}
OBJECTIVES = "mean,cvar_0.1,cvar_0.3,hrm_0.3_0.4,extremile_2"


def plain_epoch(split: Examples, batch_size: int, alpha: float) -> Callable[[], None]:
    """What a PyTorch user would write: tensors in memory, the batch's worst losses, and SGD."""
    inputs, targets = split.inputs.values, split.targets.float()
    targets = (targets - targets.mean()) / targets.std()
    model = nn.Linear(inputs.shape[1], 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

    def epoch() -> None:
        for rows in torch.randperm(len(inputs)).split(batch_size):
            losses = (model(inputs[rows])[:, 0] - targets[rows]).square()
            optimizer.zero_grad()
            losses.topk(max(1, round(alpha * len(rows)))).values.mean().backward()
            optimizer.step()

    return epoch


def linear_trainer(data: Data, epochs: int) -> Trainer:
    settings = Settings.build(dataset_defaults("table") | {"epochs": epochs, "device": "cpu"})
    return Job(Linear().create(data.task), data, "cvar_0.05", "auto", None, settings).prepare()


def epochs_on(name: str, data: Data, epochs: int) -> None:
    stepper = linear_trainer(data, 1_000_000).solver
    plain = plain_epoch(data.splits["train"], stepper.batch_size, 0.05)
    trainers = iter([linear_trainer(data, epochs) for _ in range(10)])

    def our_epoch() -> None:
        list(stepper.advance(stepper.step // stepper.per_epoch + 1))

    rivals = {
        "riskrun": lambda: [our_epoch() for _ in range(epochs)],
        "plain loop": lambda: [plain() for _ in range(epochs)],
        "riskrun with 18 risks of both splits": lambda: next(trainers).run(),
    }
    times = {rival: seconds / epochs for rival, seconds in race(rivals, 9).items()}
    show(f"A linear epoch on {name}, {stepper.per_epoch} steps of {stepper.batch_size}", times)


def epoch(folder: Path, tables: list[str]) -> None:
    """Only riskrun clips its steps, and ranks each loss against those of all rows."""
    for name, epochs in (("concrete", 200), ("california", 15)):
        if name in tables:
            source = TableSource(path=folder / f"{name}.csv", target=TARGETS[name])
            epochs_on(name, source.load(), epochs)


def seconds_to_train(*words: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "riskrun", "train", *words, f"output_dir={scratch}"]
        return measure_process(command)[0]


def objectives(folder: Path, tables: list[str]) -> None:
    """A sweep of ``model=auto`` fits the members that its objectives share only once."""
    rivals = {
        "cvar_0.1": ["objective=cvar_0.1"],
        "five objectives": ["-m", f"objective={OBJECTIVES}"],
    }
    for name in tables:
        table = [f"dataset.path={folder / name}.csv", f"dataset.target={TARGETS[name]}"]
        times: dict[str, list[float]] = {rival: [] for rival in rivals}
        for _ in range(ROUNDS):
            for rival, words in rivals.items():
                times[rival].append(seconds_to_train(*words, "dataset=table", *table, "model=auto"))
        medians = {rival: statistics.median(seconds) for rival, seconds in times.items()}
        show(f"model=auto on {name}", medians, ours="cvar_0.1")


PARTS = {"epoch": epoch, "objectives": objectives}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the tables that docs/development.md lists")
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--tables", nargs="+", choices=TARGETS, default=list(TARGETS))
    asked = parser.parse_args()
    print_hardware()
    logging.getLogger("riskrun").setLevel(logging.ERROR)
    for part in asked.parts or PARTS:
        PARTS[part](asked.data.absolute(), asked.tables)
