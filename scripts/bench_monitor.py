"""How often ``monitor`` raises a false alarm, how soon it finds a change, and what it costs.

usage: python scripts/bench_monitor.py DATA [PART ...]

The parts are million, alarms, delay, mapie, blocks, other_risks and bike, and by default all run.
``mapie`` needs that package, and ``bike`` needs DATA/bike.csv.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import signal
from scipy.special import ndtri
from timing import print_hardware

import riskrun
from riskrun.cli.main import main
from riskrun.progress import silenced

STREAMS, ROWS, CALM = 200, 20_000, 10_000
RATE = {"limit": 0.1}
TAIL = {"risk": "cvar_0.1", "limit": 1 + np.log(10)}  # that of Exp(1)

Stream = Callable[[np.random.Generator], Any]


def errors(before: float, after: float, calm: int = CALM, rows: int = ROWS) -> Stream:
    return lambda rng: 1.0 * (rng.random(rows) < np.where(np.arange(rows) < calm, before, after))


def exponential(before: float, after: float, rows: int = ROWS) -> Stream:
    return lambda rng: rng.exponential(np.where(np.arange(rows) < CALM, before, after))


def ours(**keys: Any) -> Callable[[Any], float]:
    """Losses → the row of the alarm, or infinity."""
    return lambda losses: (
        riskrun.monitor(losses=losses, **keys).table["alarm_at"].astype(float).fillna(np.inf)[0]
    )


def theirs(losses: np.ndarray) -> float:
    """The same for MAPIE. It halves its level twice, so 0.2 gives its lower bound δ = 0.05."""
    from mapie.exchangeability_testing import RiskMonitoring

    watcher = RiskMonitoring("accuracy", test_level=0.2, threshold=0.1, warn=False)
    watcher.update(losses.astype(int), np.zeros(len(losses), int))
    is_above = watcher.online_risk_lower_bound_sequence_history > 0.1
    return is_above.argmax() + 1.0 if is_above.any() else np.inf


def show(
    name: str,
    watch: Callable[[Any], float],
    stream: Stream,
    change: int | None,
    count: int = STREAMS,
) -> None:
    """``change`` is the number of rows before the limit is broken, if it ever is."""
    started = time.process_time()
    rows = np.array([watch(stream(np.random.default_rng(seed))) for seed in range(count)])
    found = f"{np.isfinite(rows).sum()} of {count} streams raise an alarm"
    if change is not None:
        delay = np.median(rows[rows > change]) - change
        found += f", {(rows <= change).sum()} too early; median delay {delay:,.0f} rows"
    print(f"{name}: {found} ({(time.process_time() - started) / count:.3f} s each)", flush=True)


def alarms() -> None:
    show("10% at the limit", ours(**RATE), errors(0.1, 0.1), None)
    show("cvar_0.1 at the limit", ours(**TAIL), exponential(1, 1), None)


def delay() -> None:
    show("15% from the start", ours(**RATE), errors(0.15, 0.15), 0)
    show("8% and then 15%", ours(**RATE), errors(0.08, 0.15), CALM)
    show("Exp(1) × 0.9 and then × 1.5", ours(**TAIL), exponential(0.9, 1.5, 12_000), CALM)


def mapie() -> None:
    """MAPIE solves for its boundary at every row. After one timed stream, solutions are reused.

    For that, the variance is rounded down to a tenth, which is in MAPIE's favour.
    """
    from mapie.exchangeability_testing.bounds import GammaExponentialMixtureBound as Boundary

    show("MAPIE, one stream", theirs, errors(0.08, 0.15), CALM, count=1)
    solved: dict[int, float] = {}

    def reusing(boundary: Boundary, v: float, alpha: float) -> float:
        if (tenths := int(10 * v)) not in solved:
            solved[tenths] = boundary.bound(tenths / 10, alpha)
        return solved[tenths]

    with patch.object(Boundary, "__call__", reusing):
        show("MAPIE, 10% at the limit", theirs, errors(0.1, 0.1), None)
        show("MAPIE, 15% from the start", theirs, errors(0.15, 0.15), 0)
        show("MAPIE, 8% and then 15%", theirs, errors(0.08, 0.15), CALM)


def series(correlation: float, cycle: bool = False) -> Stream:
    """Errors at the limit, from a Gaussian series. With a ``cycle``, their rate swings each day."""

    def stream(rng: np.random.Generator) -> np.ndarray:
        noise = np.sqrt(1 - correlation**2) * rng.normal(size=ROWS + 1000)
        rates = 0.1 + 0.08 * cycle * np.sin(2 * np.pi * np.arange(ROWS) / 24)
        return 1.0 * (signal.lfilter([1], [1, -correlation], noise)[1000:] < ndtri(rates))

    return stream


def spells(length: int, good: float, bad: float, cycle: bool = False) -> Stream:
    """Errors at the limit, from a Markov chain of two rates. Bad spells have this mean length."""
    share = (0.1 - good) / (bad - good)

    def stream(rng: np.random.Generator) -> np.ndarray:
        is_bad = (np.arange(2000) + (rng.random() < share)) % 2 == 1
        lengths = rng.geometric(np.where(is_bad, 1, share / (1 - share)) / length)
        rates = np.repeat(np.where(is_bad, bad, good), lengths)[:ROWS]
        swing = 1 + 0.8 * cycle * np.sin(2 * np.pi * np.arange(ROWS) / 24)
        return 1.0 * (rng.random(ROWS) < rates * swing)

    return stream


def in_calls(rows: int, **keys: Any) -> Callable[[Any], float]:
    """As :func:`ours`, with this many rows in each call."""

    def watch(losses: np.ndarray) -> float:
        watcher = riskrun.monitor(all_new=True, **keys)
        for start in range(0, len(losses), rows):
            if watcher.update(losses[start : start + rows]).alarm:
                return watcher.table["alarm_at"].iloc[-1]
        return np.inf

    return watch


def blocks() -> None:
    def clustered(rng: np.random.Generator) -> pd.DataFrame:
        names = np.arange(ROWS) // 10
        latent = np.sqrt(0.9) * rng.normal(size=ROWS)[names] + np.sqrt(0.1) * rng.normal(size=ROWS)
        return pd.DataFrame({"site": names, "loss": 1.0 * (latent < ndtri(0.1))})

    def by_region(rng: np.random.Generator) -> pd.DataFrame:
        rates = np.repeat([0.05, 0.08, 0.07, 0.2], ROWS // 4)
        regions = np.repeat(["east", "north", "south", "west"], ROWS // 4)
        return pd.DataFrame({"region": regions, "loss": 1.0 * (rng.random(ROWS) < rates)})

    streams = {f"correlated {r}": series(r) for r in (0, 0.5, 0.9, 0.99)}
    streams["correlated 0.99, with a cycle"] = series(0.99, cycle=True)
    streams["spells of 100 rows at 100%"] = spells(100, 0, 1)
    streams["spells of 100 rows at 50%, with a cycle"] = spells(100, 0.02, 0.5, cycle=True)
    streams["spells of 500 rows at 30%"] = spells(500, 0.05, 0.3)
    for name, stream in streams.items():
        show(f"{name}, time=order", ours(**RATE, time="order"), stream, None)
        show(f"{name}, no time", ours(**RATE), stream, None)
    show("correlated 0.99, no time, 1,000 rows a call", in_calls(1000, **RATE), series(0.99), None)
    long = streams["spells of 500 rows at 30%"]
    show("spells of 500 rows at 30%, block=1000", ours(**RATE, block=1000), long, None)
    show("clusters", ours(**RATE, cluster="site", value="loss"), clustered, None)
    show("sorted by region", ours(**RATE, value="loss"), by_region, None)
    show("8% and then 15%, time=order", ours(**RATE, time="order"), errors(0.08, 0.15), CALM)

    def drifting(rng: np.random.Generator) -> np.ndarray:
        rates = np.append(0.045 + 0.02 * np.sin(np.arange(4 * CALM) / 1500), np.full(CALM, 0.15))
        return 1.0 * (rng.random(len(rates)) < rates)

    show("a drift from 2.5% to 6.5% and then 15%, no time", ours(**RATE), drifting, 4 * CALM)


def other_risks() -> None:
    """Risks that are bet on in batches, with the limit at their value for Exp(1)."""
    quantiles = -np.log((np.arange(10**6) + 0.5) / 10**6)
    for name in ("extremile_2", "trimmed_0.1"):
        watch = ours(risk=name, limit=float(riskrun.risks.parse(name)(quantiles)))
        show(f"{name} at the limit", watch, exponential(1, 1), None)
        show(f"{name}, × 0.9 and then × 1.5", watch, exponential(0.9, 1.5, 14_000), CALM)


def bike() -> None:
    """A 90% interval from 2011, watched week by week in 2012.

    The last 40% of 2011 certify it, since the default fifth is too short a series for that.
    """
    hours = pd.read_csv(Path(sys.argv[1]) / "bike.csv")
    with TemporaryDirectory() as folder:
        hours.query("yr == 0").to_csv(f"{folder}/2011.csv", index=False)
        keys = f"dataset=table dataset.path={folder}/2011.csv dataset.target=cnt model=auto"
        keys += " dataset.drop=[casual,registered,instant] dataset.test_fraction=0.4 plots=false"
        assert main(["train", *keys.split(), f"output_dir={folder}/run"]) == 0
        riskrun.control(f"{folder}/run", rule="interval", limit=0.1, output_dir=f"{folder}/safe")
        watcher, later = riskrun.monitor(f"{folder}/safe"), hours.query("yr == 1")
        for _, week in later.groupby((pd.to_datetime(later["dteday"]).dt.day_of_year - 1) // 7):
            watcher.update(week)
    last = watcher.table.iloc[-1]
    day = later["dteday"].iloc[last["alarm_at"] - 1] if watcher.alarm else "no day"
    print(f"bike: {last['value']:.1%} missed in 2012; the alarm came on {day}")


#: Watches the files after its first argument, which has the keys. Prints CPU seconds and memory.
WATCHER = """
import json, sys, time
import riskrun
from riskrun.progress import silenced
from timing import peak_megabytes
with silenced():
    watcher = riskrun.monitor(**json.loads(sys.argv[1]))
    for file in sys.argv[2:]:
        watcher.update(file)
rows = watcher.table["examples"].iloc[-1]
print(f"{rows:,} rows, {time.process_time():.1f} s, peak {peak_megabytes():.0f} MB")
"""


def million() -> None:
    """Long streams, as one file and as files of 100,000 rows. Each has a process of its own."""

    def table(seed: int, rows: int = 100_000) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.normal(size=(rows, 4)).round(4), columns=[*"abcd"])
        frame["shop"], frame["loss"] = rng.choice([*"xyz"], rows), rng.exponential(0.9, rows)
        return frame.assign(y=frame["a"] + rng.normal(size=rows)).round(4)

    with TemporaryDirectory() as folder:
        table(99, 5000).drop(columns="loss").to_csv(f"{folder}/train.csv", index=False)
        keys = f"dataset=table dataset.path={folder}/train.csv dataset.target=y model=linear"
        assert main(["train", *keys.split(), "plots=false", f"output_dir={folder}/run"]) == 0
        riskrun.control(f"{folder}/run", rule="interval", limit=0.1, output_dir=f"{folder}/safe")
        watched = {
            "cvar_0.1 of losses": TAIL | {"value": "loss"},
            "a run": {"run": f"{folder}/safe"},
        }
        parts, whole = [f"{folder}/{k}.csv" for k in range(30)], f"{folder}/all.csv"
        for count, part in enumerate(parts, 1):
            Path(part).write_text(text := table(count).to_csv(index=False))
            with Path(whole).open("a") as file:
                file.write(text if count == 1 else text.partition("\n")[2])
            for name, given in watched.items() if count in (1, 10, 30) else ():
                for files in ([whole], parts[:count])[:count]:
                    print(f"{name}, {len(files)} file(s): ", end="", flush=True)
                    command = [sys.executable, "-c", WATCHER, json.dumps(given), *files]
                    subprocess.run(command, cwd=Path(__file__).parent, check=True)


if __name__ == "__main__":
    print_hardware()
    for part in (million, alarms, delay, mapie, blocks, other_risks, bike):
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            with silenced():
                part()
