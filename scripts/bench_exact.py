"""``optimizer=exact`` for cvar_0.05, against cvxpy with Clarabel and against default training.

usage: bench_exact.py DIR, where DIR holds power_plant.csv and california.csv.

Each rival starts from the same standardised table in memory. The solve is timed as cvxpy is, from
there to the coefficients and the proof. The whole runs are calls of ``riskrun.train``, which also
evaluate the default risks at every epoch, fit the constant baseline and describe the tail.
"""

import sys
from pathlib import Path

import cvxpy as cp
import numpy as np
from timing import print_hardware, race, show

import riskrun
from riskrun.data import Data, TableSource
from riskrun.jobs.run import Job
from riskrun.runs.defaults import dataset_defaults
from riskrun.runs.parts import make_model
from riskrun.training.settings import Settings

TABLES = {"power_plant": "output", "california": "median_house_value"}
ALPHA = 0.05
OBJECTIVE, DEFAULTS = f"cvar_{ALPHA}", dataset_defaults("table")


def with_cvxpy(data: Data) -> float:
    split, task = data.splits["train"], data.task
    inputs, targets = split.inputs.values.double().numpy(), split.targets.numpy()
    weights, bias, shift = cp.Variable(inputs.shape[1]), cp.Variable(), cp.Variable()
    errors = inputs @ weights + bias - (targets - task.shift) / task.scale
    cvar = shift + cp.sum(cp.pos(cp.square(errors) - shift)) / (ALPHA * len(targets))
    cp.Problem(cp.Minimize(cvar)).solve(cp.CLARABEL, tol_gap_rel=1e-6, tol_gap_abs=1e-7)
    return float(riskrun.risks.CVaR(ALPHA)(np.square(errors.value * task.scale)))


def solve(data: Data) -> float:
    model = make_model({"kind": "linear"}, data.task, seed=0)
    settings = Settings(optimizer="exact", device="cpu")
    solver = Job(model, data, OBJECTIVE, "squared", [], settings).prepare().solver
    epoch = 0
    while epoch < solver.epochs:
        epoch += 1
        list(solver.advance(epoch))
    assert solver.facts()["gap"] <= 1e-6
    return solver.facts()["lower_bound"]


def whole_run(data: Data, **keys: object) -> float:
    result = riskrun.train("linear", data, objective=OBJECTIVE, device="cpu", **DEFAULTS | keys)
    return float(result.metrics["objective"].iloc[-1])


def compare(name: str, data: Data) -> None:
    ends: dict[str, float] = {}
    rivals = {
        "solve": lambda: ends.update({"lower bound": solve(data)}),
        "whole run": lambda: ends.update(exact=whole_run(data, optimizer="exact")),
        "cvxpy": lambda: ends.update(cvxpy=with_cvxpy(data)),
    }
    times = race(rivals, 5)
    times |= race({"default training": lambda: ends.update(default=whole_run(data))}, 1)
    print(f"{name}: " + ", ".join(f"{rival} {end:.9g}" for rival, end in ends.items()))
    for ours, other in (("solve", "whole run"), ("whole run", "solve")):
        show(name, {rival: time for rival, time in times.items() if rival != other}, ours)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    print_hardware()
    for table, target in TABLES.items():
        path = Path(sys.argv[1], f"{table}.csv")
        compare(table, TableSource(path=path, target=target, test_fraction=0).load())
