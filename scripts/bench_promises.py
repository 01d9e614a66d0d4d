"""How often the promise of ``control`` is false, for each rule and each kind of dependence.

A row has a latent input x and noise z, both standard normal, and only their dependence differs
between the kinds. So the true risk of a rule is a sum over a grid of x, with z in closed form.
Name kinds to run only those. The exit code is 1 if promises break too often, or are seldom made.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, stats
from scipy.special import expit, ndtr, ndtri

import riskrun
from riskrun.errors import NotCertified
from riskrun.progress import silenced

DELTA, LIMIT, TRIALS = 0.05, 0.15, 200
GRID = ndtri((np.arange(2000) + 0.5) / 2000)

#: The latent ``[2, row]``, and the column that states their dependence, if one does.
Rows = tuple[np.ndarray, dict[str, np.ndarray]]


def independent(rng: np.random.Generator) -> Rows:
    return rng.normal(size=(2, 1000)), {}


def clustered(rng: np.random.Generator) -> Rows:
    """300 clusters of 1 to 9 rows, with a correlation of 0.9."""
    clusters = np.repeat(np.arange(300), rng.integers(1, 10, 300))
    shared, own = rng.normal(size=(2, 300))[:, clusters], rng.normal(size=(2, len(clusters)))
    return np.sqrt(0.9) * shared + np.sqrt(0.1) * own, {"cluster": clusters}


def copied(rng: np.random.Generator) -> Rows:
    """300 rows that occur 1 to 9 times each, shuffled. Nothing says so."""
    rows = rng.permutation(np.repeat(np.arange(300), rng.integers(1, 10, 300)))
    return rng.normal(size=(2, 300))[:, rows], {}


def serial(rng: np.random.Generator, correlation: float = 0.9, count: int = 3000) -> Rows:
    """A stationary autoregression."""
    steps = rng.normal(size=(2, count))
    steps[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], steps), {"time": np.arange(count)}


def slow(rng: np.random.Generator) -> Rows:
    """A series whose dependence outlasts a block."""
    return serial(rng, 0.99)


def of_classes(x: np.ndarray, z: np.ndarray) -> pd.DataFrame:
    yes = expit(1.5 * x)
    target = np.where(ndtr(z) < yes, "yes", "no")
    return pd.DataFrame({"probability_no": 1 - yes, "probability_yes": yes, "target": target})


def of_values(x: np.ndarray, z: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"prediction": x, "target": x + _deviation(x) * z})


def _deviation(x: np.ndarray) -> np.ndarray:
    return np.exp(x / 2)


# Each rule's true risk, from its predictions on the grid

_YES = expit(1.5 * GRID)


def _set_misses(found: pd.DataFrame) -> float:
    has_yes, has_no = (np.array([name in s for s in found["set"]]) for name in ("yes", "no"))
    return 1 - (has_yes * _YES + has_no * (1 - _YES)).mean()


def _false_negatives(found: pd.DataFrame) -> float:
    return _YES[found["prediction"] == "no"].sum() / _YES.sum()


def _false_positives(found: pd.DataFrame) -> float:
    return (1 - _YES)[found["prediction"] == "yes"].sum() / (1 - _YES).sum()


def _wrong_answers(found: pd.DataFrame) -> float:
    return np.minimum(_YES, 1 - _YES)[~found["abstain"]].mean()


def _interval_misses(found: pd.DataFrame) -> float:
    lower, upper = (ndtr((found[end] - GRID) / _deviation(GRID)) for end in ("lower", "upper"))
    return 1 - (upper - lower).mean()


def _large_errors(found: pd.DataFrame) -> float:
    return 2 * ndtr(-1 / _deviation(GRID))[~found["abstain"]].mean()


Frame = Callable[[np.ndarray, np.ndarray], pd.DataFrame]
RULES: dict[str, tuple[dict[str, Any], Frame, Callable[[pd.DataFrame], float]]] = {
    "set": ({"rule": "set"}, of_classes, _set_misses),
    "false negatives": ({"rule": "threshold"}, of_classes, _false_negatives),
    "false positives": (
        {"rule": "threshold", "loss": "false_positive"},
        of_classes,
        _false_positives,
    ),
    "abstain on classes": ({"rule": "abstain", "limit": 0.22}, of_classes, _wrong_answers),
    "interval": ({"rule": "interval"}, of_values, _interval_misses),
    "abstain on values": (
        {"rule": "abstain", "risk": "exceedance_1", "limit": 0.28},
        of_values,
        _large_errors,
    ),
}


def trials(draw: Callable[[np.random.Generator], Rows], rule: str) -> tuple[np.ndarray, set[str]]:
    """The true risk over the limit in each trial that gave a rule, and those rules' methods."""
    keys, frame_of, true_risk = RULES[rule]
    keys, rng = {"limit": LIMIT, "delta": DELTA} | keys, np.random.default_rng(0)
    grid, ratios, methods = frame_of(GRID, GRID).drop(columns="target"), [], set()
    for seed in range(TRIALS):
        latent, units = draw(rng)
        try:
            result = riskrun.control(predictions=frame_of(*latent), seed=seed, **units, **keys)
        except NotCertified:
            continue
        ratios.append(true_risk(result.predict(grid)) / keys["limit"])
        methods.add(result.table["method"][0])
    return np.array(ratios), methods


def main() -> int:
    kinds = {draw.__name__: draw for draw in (independent, clustered, copied, serial, slow)}
    print(f"{TRIALS} samples each, at delta={DELTA}")
    passes = True
    for name in sys.argv[1:] or kinds:
        for rule in RULES:
            with silenced():
                ratios, methods = trials(kinds[name], rule)
            broken, rate = (ratios > 1).sum(), 2 * DELTA if "approximate" in methods else DELTA
            passes &= broken <= stats.binom.ppf(0.995, TRIALS, rate)
            passes &= name == "slow" or len(ratios) > TRIALS / 4
            print(
                f"  {name}, {rule} ({' or '.join(methods)}): given {len(ratios)}, broken {broken}; "
                f"the median risk is {np.median(ratios if len(ratios) else 0):.0%} of the limit",
                flush=True,
            )
    return 0 if passes else 1


if __name__ == "__main__":
    sys.exit(main())
