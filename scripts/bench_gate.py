"""How often ``assess baseline=`` passes a model that is just beyond the margin, and an equal one.

usage: python scripts/bench_gate.py [SAMPLES]
"""

import sys
from collections.abc import Callable

import numpy as np

from riskrun import risks
from riskrun.analysis.gate import run_gate
from riskrun.analysis.intervals import Intervals
from riskrun.analysis.keys import AssessKeys
from riskrun.evaluation.loss_table import LossTable

ROWS, DELTA, RESAMPLES = 2000, 0.05, 200
Pair = tuple[np.ndarray, np.ndarray]


def errors(rng: np.random.Generator, rise: float) -> Pair:
    """The models fail on 10% of the rows, and differ on 4%. The new one fails on ``rise`` more."""
    draw = rng.uniform(size=ROWS)
    return 1.0 * (draw < 0.1 + rise), 1.0 * ((draw > 0.02) & (draw < 0.12))


def squares(rng: np.random.Generator, rise: float) -> Pair:
    """Normal errors that correlate by 0.9. The new model's variance is 1 + ``rise``."""
    old, own = rng.normal(size=(2, ROWS))
    return (1 + rise) * (0.9 * old + 0.19**0.5 * own) ** 2, old**2


def bounded(rng: np.random.Generator, rise: float) -> Pair:
    """Losses of at most 1, which are 1 + ``rise`` times as large under the new model."""
    old, own = rng.uniform(0, 0.8, (2, ROWS))
    return (1 + rise) * np.where(rng.uniform(size=ROWS) < 0.8, old, own), old


#: The losses, the risk, the method, the rise, and the difference in risk that the rise makes.
CASES = [
    (errors, "mean", "band", 0.02, 0.02),
    (errors, "mean", "bootstrap", 0.02, 0.02),
    (bounded, "mean", "band", 0.05, 0.05 * 0.4),
    (bounded, "cvar_0.2", "band", 0.05, 0.05 * 0.72),
    (squares, "mean", "bootstrap", 0.1, 0.1),
    (squares, "cvar_0.1", "bootstrap", 0.15, 0.15 * 4.3929),
]


def passes(
    draw: Callable, risk: str, method: str, rise: float, margin: float, samples: int
) -> float:
    rng, keys, count = np.random.default_rng(0), AssessKeys(baseline="old", margin=margin), 0
    for _ in range(samples):
        table = LossTable.from_arrays(dict(zip(("new", "old"), draw(rng, rise), strict=True)))
        table.binary, unused = draw is errors, [np.empty(0)] * 3
        known = risks.resolve(risk), method, 1.0, 2, DELTA
        count += run_gate(Intervals(table, *known, *unused, {}, [method], RESAMPLES), keys).passed
    return count / samples


if __name__ == "__main__":
    samples = int(sys.argv[1]) if sys.argv[1:] else 1000
    for draw, risk, method, rise, difference in CASES:
        margin = 0.999 * difference
        worse, equal = (passes(draw, risk, method, r, margin, samples) for r in (rise, 0))
        print(f"{draw.__name__:8} {risk:9} {method:10} worse {worse:6.1%}  equal {equal:6.1%}")
