"""Small runs, sweeps and a blend's predictions, side by side with the release of commit 8a2cadd.

The release comes from this clone's history. Each command is timed whole, imports and plots
included, ROUNDS times (a variable; 3 by default), and what the two versions wrote is compared.
"""

import argparse
import itertools
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from timing import duration, print_hardware, race, show
from torch import nn

from riskrun.data import Data, Split, TableSource
from riskrun.jobs.run import Job
from riskrun.models import Linear
from riskrun.runs.configuration import dataset_defaults
from riskrun.training.settings import Settings
from riskrun.training.trainer import Trainer

ROOT, RELEASE = Path(__file__).resolve().parents[1], "8a2cadd"
ROUNDS = int(os.environ.get("ROUNDS", 3))
TARGETS = {"concrete": "strength", "abalone": "rings", "california": "median_house_value"}
OBJECTIVES = "mean,cvar_0.1,cvar_0.3,hrm_0.3_0.4,extremile_2"

#: Prints the seconds that a freshly loaded model takes for a frame, and saves the predictions.
PREDICT = """
import sys, time, numpy, pandas, riskrun
model, frame = riskrun.load(sys.argv[1]), pandas.read_csv(sys.argv[2])
model.predict(frame[:1])
started = time.perf_counter()
predicted = model.predict(frame)
print(time.perf_counter() - started)
numpy.save(sys.argv[3], predicted["prediction"])
"""


class Bench:
    """Runs Python with either version of riskrun, in a scratch folder."""

    def __init__(self, data: Path, tables: list[str], scratch: Path) -> None:
        self.data, self.tables, self.scratch = data, tables, scratch
        self._count = itertools.count()
        self.trees = {"riskrun": ROOT, "the release": scratch / RELEASE}
        archive = ["git", "-C", ROOT, "archive", f"--prefix={RELEASE}/", RELEASE]
        packed = subprocess.run(archive, check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-x", "-C", scratch], input=packed, check=True)
        # As in a wheel. Otherwise the release would import this clone's YAML files.
        (scratch / RELEASE / "configs").rename(scratch / RELEASE / "riskrun" / "configs")
        for version, tree in self.trees.items():
            self.python(version, "-m", "compileall", "-q", tree / "riskrun")

    def python(self, version: str, *words: object) -> str:
        variables = os.environ | {"PYTHONPATH": str(self.trees[version])}
        command = [sys.executable, *map(str, words)]
        ended = subprocess.run(
            command, cwd=self.scratch, env=variables, capture_output=True, text=True
        )
        if ended.returncode:
            raise SystemExit(f"Failed: {' '.join(command)}\n{ended.stderr}")
        return ended.stdout

    def train(self, version: str, words: Sequence[str]) -> tuple[float, Path]:
        """The command's seconds, and its folder."""
        folder, started = self.scratch / f"run{next(self._count)}", time.perf_counter()
        self.python(version, "-m", "riskrun", "train", *words, f"output_dir={folder}")
        return time.perf_counter() - started, folder

    def table(self, name: str) -> list[str]:
        path = self.data / f"{name}.csv"
        return ["dataset=table", f"dataset.path={path}", f"dataset.target={TARGETS[name]}"]


def in_turn(rivals: Collection[str], timed: Callable[[str], float]) -> dict[str, float]:
    """The median of the seconds that ``timed`` gives for each."""
    rounds = [{name: timed(name) for name in rivals} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in rivals}


def files_of(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def largest_difference(ours: Path, theirs: Path) -> float:
    """Between any two figures of the folders' ``metrics.csv``, relative to the second."""
    largest = 0.0
    for path in theirs.rglob("metrics.csv"):
        old, new = (
            pd.read_csv(own, index_col=["epoch", "split"])
            for own in (path, ours / path.relative_to(theirs))
        )
        pd.testing.assert_frame_equal(new, old, rtol=1e-6, atol=0)
        largest = max(largest, ((new - old) / old).abs().max(axis=None))
    return largest


def against_release(bench: Bench, work: str, words: Sequence[str]) -> None:
    folders = {}

    def timed(version: str) -> float:
        seconds, folders[version] = bench.train(version, words)
        return seconds

    show(work, in_turn(bench.trees, timed))
    ours, theirs = folders.values()
    lacking = sorted(map(str, files_of(theirs) - files_of(ours)))
    print(f"  Of the release's {len(files_of(theirs))} files, it lacks: {lacking or 'none'}")
    print(f"  metrics.csv differs by at most {largest_difference(ours, theirs):.1g} of a figure")


def sweep(bench: Bench) -> None:
    words = ["-m", "objective=mean,cvar,hrm", "alpha=0.05,0.7", "seed=0,1,2"]
    against_release(bench, "Twelve toy runs", words)
    seconds = bench.train("riskrun", [*words, "hydra/launcher=joblib"])[0]
    print(f"  With hydra/launcher=joblib, timed once: {duration(seconds)}")


def concrete(bench: Bench) -> None:
    against_release(bench, "Default training on Concrete", bench.table("concrete"))


def plain_epoch(split: Split, batch_size: int, alpha: float) -> Callable[[], None]:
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
    rivals = {
        "riskrun": lambda: [list(stepper.finish_epoch()) for _ in range(epochs)],
        "plain loop": lambda: [plain() for _ in range(epochs)],
        "riskrun with 18 risks of both splits": lambda: next(trainers).run(),
    }
    times = {rival: seconds / epochs for rival, seconds in race(rivals, 9).items()}
    show(f"A linear epoch on {name}, {stepper.per_epoch} steps of {stepper.batch_size}", times)


def epoch(bench: Bench) -> None:
    """Only riskrun clips its steps, and ranks each loss against those of all rows."""
    for name, epochs in (("concrete", 200), ("california", 15)):
        source = TableSource(path=bench.data / f"{name}.csv", target=TARGETS[name])
        epochs_on(name, source.load(), epochs)


def predict_with(bench: Bench, name: str) -> None:
    """The release fits the blend. The rows are the table's, with each column drawn apart."""
    words = [*bench.table(name), "model=auto", "objective=cvar", "alpha=0.1", "plots=false"]
    run, rng = bench.train("the release", words)[1], np.random.default_rng(0)
    table = pd.read_csv(bench.data / f"{name}.csv").drop(columns=TARGETS[name])
    rows = pd.DataFrame({column: rng.choice(table[column], 100_000) for column in table})
    rows.to_csv(bench.scratch / "rows.csv", index=False)

    def timed(version: str) -> float:
        return float(bench.python(version, "-c", PREDICT, run, "rows.csv", version))

    show(f"100,000 rows through a blend of {name}", in_turn(bench.trees, timed))
    ours, theirs = (np.load(bench.scratch / f"{version}.npy") for version in bench.trees)
    difference = abs(ours - theirs).max() / theirs.std()
    print(f"  The predictions differ by at most {difference:.1g} of their deviation")


def predict(bench: Bench) -> None:
    for name in bench.tables:
        predict_with(bench, name)


def objectives_on(bench: Bench, name: str) -> None:
    commands = {
        "cvar_0.1": ["objective=cvar_0.1"],
        "five objectives": ["-m", f"objective={OBJECTIVES}"],
    }

    def timed(command: str) -> float:
        return bench.train("riskrun", [*commands[command], *bench.table(name), "model=auto"])[0]

    show(f"model=auto on {name}", in_turn(commands, timed), ours="cvar_0.1")


def objectives(bench: Bench) -> None:
    for name in bench.tables:
        objectives_on(bench, name)


PARTS = {part.__name__: part for part in (sweep, concrete, epoch, predict, objectives)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the tables that docs/development.md lists")
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--tables", nargs="+", choices=TARGETS, default=list(TARGETS))
    asked = parser.parse_args()
    print_hardware()
    logging.getLogger("riskrun").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(asked.data.absolute(), asked.tables, Path(scratch))
        for part in asked.parts or PARTS:
            PARTS[part](bench)
