"""How often the intervals over pooled folds miss, in seeded simulations.

usage: bench_folds.py [TRIALS]

Two methods are equally good by symmetry: each sees one half of the inputs. An interval is held to
the true risk of the folds' own models, and to the method's, which is its mean over all the trials.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import signal
from sklearn.tree import DecisionTreeRegressor

from riskrun import risks
from riskrun.analysis.comparisons import compare
from riskrun.analysis.intervals import estimate
from riskrun.analysis.keys import IntervalKeys
from riskrun.data.examples import Examples, ModelLosses
from riskrun.data.source import Dependence, cut_fold
from riskrun.evaluation.loss_table import LossTable, pool_columns

FOLDS, NEW_ROWS, TAIL = 5, 5_000, 0.2
RISKS = risks.resolve(["mean", f"cvar_{TAIL}"])
Model = Callable[[np.ndarray], np.ndarray]


def least_squares(x: np.ndarray, y: np.ndarray) -> Model:
    weights = np.linalg.lstsq(np.c_[x, np.ones(len(x))], y)[0]
    return lambda new: new @ weights[:-1] + weights[-1]


def whole_tree(x: np.ndarray, y: np.ndarray) -> Model:
    return DecisionTreeRegressor(random_state=0).fit(x, y).predict


class Case(NamedTuple):
    """``width`` counts one method's inputs. Half of the noise is shared if rows are dependent."""

    fit: Callable[[np.ndarray, np.ndarray], Model]
    rows: int
    width: int
    dependence: str = ""

    def draw(self, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, Any]:
        x, noise = rng.normal(size=(rows, 2, self.width)), rng.normal(size=rows)
        shared, known = rng.normal(size=rows), {}
        if self.dependence == "clusters":
            known = {"clusters": np.arange(rows) // 10}
            shared = shared[known["clusters"]]
        elif self.dependence == "times":
            known = {"times": np.arange(rows, dtype=float)}
            shared = signal.lfilter([0.6], [1, -0.8], shared)
        return x, x[:, :, 0].sum(1) / 2 + (noise + shared) / np.sqrt(2), known


CASES = {
    "least squares, 5 inputs, 300 rows": Case(least_squares, 300, 5),
    "least squares, 5 inputs, 1,000 rows": Case(least_squares, 1000, 5),
    "the same in 100 clusters": Case(least_squares, 1000, 5, "clusters"),
    "the same in time": Case(least_squares, 1000, 5, "times"),
    "least squares, 100 inputs, 300 rows": Case(least_squares, 300, 100),
    "least squares, 200 inputs, 300 rows": Case(least_squares, 300, 200),
    "an unpruned tree, 5 inputs, 1,000 rows": Case(whole_tree, 1000, 5),
}


def true_risks(losses: np.ndarray) -> list[float]:
    return [losses.mean(), np.sort(losses)[-round(TAIL * len(losses)) :].mean()]


def trial(case: Case, rng: np.random.Generator) -> dict[str, Any]:
    """One table, cross-validated and judged as in a report."""
    (x, y, known), (new_x, new_y, _) = case.draw(case.rows, rng), case.draw(NEW_ROWS, rng)
    dependence, seed = Dependence(**known) if known else None, rng.integers(2**32)
    columns, new_losses = ([], []), ([], [])
    for fold in range(FOLDS):
        order = np.random.default_rng(seed)
        train, test = cut_fold(np.arange(case.rows), FOLDS, fold, None, dependence, order)
        examples = Examples(
            test, identity=str(fold), **{name: own[test] for name, own in known.items()}
        )
        for half in (0, 1):
            model = case.fit(x[train, half], y[train])
            columns[half].append(ModelLosses((model(x[test, half]) - y[test]) ** 2, examples))
            new_losses[half].append((model(new_x[:, half]) - new_y) ** 2)
    table = LossTable({str(half): pool_columns(columns[half]) for half in (0, 1)})
    found = estimate(table, RISKS, IntervalKeys(resamples=200), compare=True)
    verdicts = compare(found).set_index("risk")["verdict"]
    return {
        "ends": found.ends,
        "truth": [true_risks(np.concatenate(own)) for own in new_losses],
        "told apart": [verdicts[risk.name] == "better" for risk in RISKS],
    }


def simulate(case: Case, trials: int) -> str:
    rng = np.random.default_rng(0)
    results = [trial(case, rng) for _ in range(trials)]
    ends, truth, told_apart = (np.array([each[key] for each in results]) for key in results[0])

    def misses(target: np.ndarray) -> np.ndarray:
        return ((target < ends[..., 0]) | (target > ends[..., 1])).mean((0, 1))

    shares = {
        "misses the models' risk": misses(truth),
        "the method's": misses(truth.mean((0, 1))),
        "a false verdict": told_apart.mean(0),
        "no interval": np.isinf(ends[..., 1]).mean((0, 1)),
    }
    return "; ".join(f"{name} {mean:.1%}/{tail:.1%}" for name, (mean, tail) in shares.items())


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 400
    print(f"{FOLDS} folds, delta=0.05, {count} trials: for mean/cvar_{TAIL}")
    for name, case in CASES.items():
        print(f"{name}: {simulate(case, count)}", flush=True)
