"""``estimator=memory`` against ``estimator=batch``, on real data.

usage: bench_estimators.py DIR, where DIR holds concrete.csv, power_plant.csv and CIFAR-10.
"""

import sys
from pathlib import Path

import numpy as np

import riskrun
from riskrun.data import Cifar10, Data, TableSource
from riskrun.runs.parts import make_model

SEEDS = (0, 1, 2)
#: Target, epochs, and the least cvar_0.02 of a linear model, from a convex solver.
TABLES = {"concrete": ("strength", 174, 676.451), "power_plant": ("output", 18, 194.172)}


def last_rows(data: Data, model: dict[str, object], seed: int, **keys: object) -> object:
    made = make_model(model, data.task, seed)
    metrics = riskrun.train(made, data, risks=[], seed=seed, device="cpu", **keys).metrics
    return metrics.groupby("split").last()


def tables(folder: Path) -> None:
    for name, (target, epochs, optimum) in TABLES.items():
        data = TableSource(path=folder / f"{name}.csv", target=target, test_fraction=0).load()
        keys = {
            "objective": "cvar_0.02",
            "batch_size": 8,
            "lr": 0.003,
            "noise": 0,
            "epochs": epochs,
        }
        for estimator in ("memory", "batch"):
            ends = [
                last_rows(data, {"kind": "linear"}, s, estimator=estimator, **keys) for s in SEEDS
            ]
            excess = [f"{rows['objective']['train'] / optimum - 1:.3%}" for rows in ends]
            print(f"{name}, {estimator}: above the optimum by {', '.join(excess)}", flush=True)


def images(folder: Path) -> None:
    data = Cifar10(root=folder, train_size=10_000, test_size=2000).load()
    model = {"kind": "vgg16", "width": 0.125}
    for objective in ("cvar_0.05", "cvar_0.7", "hrm_0.3_0.4"):
        keys = {
            "objective": objective,
            "batch_size": 100,
            "lr": 0.02,
            "epochs": 6,
            "chunk_size": 500,
        }
        for estimator in ("memory", "batch"):
            ends = [last_rows(data, model, s, estimator=estimator, **keys) for s in SEEDS[:2]]
            train, test, accuracy = np.mean(
                [
                    [*rows["objective"][["train", "test"]], rows["accuracy"]["test"]]
                    for rows in ends
                ],
                0,
            )
            print(
                f"Small VGG-16, {objective}, {estimator}: objective {train:.3f} on train and "
                f"{test:.3f} on test, test accuracy {accuracy:.1%}",
                flush=True,
            )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    tables(Path(sys.argv[1]))
    images(Path(sys.argv[1]))
