"""What each objective gives on new data: for groups, for rare classes, and for linear models.

usage: bench_objectives.py DIR [groups] [images] [linear]

DIR holds the tables that docs/development.md lists, and for images CIFAR-10. Nothing is tuned.
"""

import logging
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from bench_tables import LEAKS, SPLITS, TABLES

import riskrun
from riskrun.data import Cifar10, TableSource
from riskrun.models.architectures import VGG16

OBJECTIVES = ("cvar_0.1", "cvar_0.5", "extremile_2", "chi_square_1", "kl_0.1", "kl_1")


def report(label: str, results: list[Any]) -> None:
    """The test accuracies are the selected epoch's, and the training objective is the last one."""
    ends = [result.metrics.groupby("split").last() for result in results]
    groups = [result.tail["groups"].query("split == 'test'") for result in results]
    columns = {
        "worst group": [f"{table['accuracy'].min():.1%}" for table in groups],
        "overall": [f"{np.average(t['accuracy'], weights=t['examples']):.1%}" for t in groups],
        "training objective": [f"{end['objective']['train']:.4f}" for end in ends],
    }
    text = "; ".join(f"{name} {' '.join(values)}" for name, values in columns.items())
    print(f"{label}: {text}", flush=True)


def groups(folder: Path) -> None:
    keys = {"path": folder / "adult.csv", "target": "income", "group": ["sex", "income"]}
    for model, objective, optimizer in (
        ("mlp", "group_max", "sgd"),
        ("mlp", "mean", "sgd"),
        ("logistic", "mean", "exact"),
        ("logistic", "group_mean", "exact"),
        ("logistic", "group_max", "exact"),
        ("logistic", "group_max", "sgd"),
    ):
        options = {"objective": objective, "optimizer": optimizer, "risks": []}
        results = [riskrun.train(model, TableSource(seed=s, **keys), **options) for s in SPLITS]
        report(f"adult, {model}, {objective}, {optimizer}", results)


def images(folder: Path, objectives: tuple[str, ...] = ("mean", "group_mean", "group_max")) -> None:
    sizes = {"train_size": 12_000, "val_fraction": 0.16667, "test_size": 2000}
    source = Cifar10(root=folder, imbalance=20, group="class", **sizes)
    keys = {"batch_size": 100, "lr": 0.02, "epochs": 6, "risks": ["mean"], "plots": False}
    for objective in objectives:
        with tempfile.TemporaryDirectory() as scratch:
            runs = {seed: Path(scratch, str(seed)) for seed in (0, 1)}
            trained = [
                riskrun.train(
                    VGG16(width=0.125), source, objective=objective, seed=s, output_dir=run, **keys
                )
                for s, run in runs.items()
            ]
            report(f"CIFAR-10, {objective}", trained)
            calibrated = [riskrun.calibrate(run, objective="group_max") for run in runs.values()]
            report(f"CIFAR-10, {objective}, calibrated under group_max", calibrated)


def _ratios(source: TableSource) -> np.ndarray:
    """``[objective, risk]``: the test mean and cvar_0.1, over those of least squares."""
    data, found = source.load(), []
    for objective in ("mean", *OBJECTIVES):
        keys = {"objective": objective, "optimizer": "exact", "risks": ["mean", "cvar_0.1"]}
        found.append(riskrun.train("linear", data, **keys).metrics.iloc[-1][["mean", "cvar_0.1"]])
    return (values := np.array(found, float))[1:] / values[0]


def linear(folder: Path) -> None:
    print("Test mean/cvar_0.1 of the squared error, over least squares':", *OBJECTIVES)
    keys: dict[str, Any] = {"task": "regression", "infer": False}  # bike too is split at random
    cases = {
        name: [
            TableSource(path=folder / f"{name}.csv", target=target, drop=drop, seed=seed, **keys)
            for seed in SPLITS
        ]
        for name, (target, drop) in TABLES.items()
    }
    bike = {"path": folder / "bike.csv", "target": "cnt", "drop": LEAKS}
    cases["bike, the last months"] = [TableSource(time="dteday", **bike)]
    for name, sources in cases.items():
        ratios = np.exp(np.log([_ratios(source) for source in sources]).mean(0))
        print(f"{name}:", *(f"{mean:.2f}/{tail:.2f}" for mean, tail in ratios), flush=True)


if __name__ == "__main__":
    parts = {"groups": groups, "images": images, "linear": linear}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(parts):
        raise SystemExit(__doc__)
    logging.getLogger("riskrun").setLevel(logging.ERROR)
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
