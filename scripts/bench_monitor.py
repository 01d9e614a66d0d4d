"""How often ``monitor`` raises a false alarm, how soon it finds a change, and what it costs.

usage: python scripts/bench_monitor.py DATA [million] [alarms] [delay] [mapie] [blocks] [bike]

By default every part runs. ``mapie`` needs that package, and ``bike`` needs DATA/bike.csv.
"""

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
from timing import peak_megabytes, print_hardware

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


def blocks() -> None:
    """Errors at the limit, which come from a Gaussian series or from clusters of ten rows."""

    def series(correlation: float) -> Stream:
        def stream(rng: np.random.Generator) -> np.ndarray:
            noise = np.sqrt(1 - correlation**2) * rng.normal(size=ROWS + 1000)
            return 1.0 * (signal.lfilter([1], [1, -correlation], noise)[1000:] < ndtri(0.1))

        return stream

    def clustered(rng: np.random.Generator) -> pd.DataFrame:
        names = np.arange(ROWS) // 10
        latent = np.sqrt(0.9) * rng.normal(size=ROWS)[names] + np.sqrt(0.1) * rng.normal(size=ROWS)
        return pd.DataFrame({"site": names, "loss": 1.0 * (latent < ndtri(0.1))})

    show("correlated 0.9, as independent rows", ours(**RATE), series(0.9), None)
    for correlation, block in ((0.9, None), (0.99, None), (0.99, 300)):
        watch = ours(**RATE, time="order", block=block)
        show(f"correlated {correlation}, block={block}", watch, series(correlation), None)
    show("clusters", ours(**RATE, cluster="site", value="loss"), clustered, None)
    show("8% and then 15%, in blocks", ours(**RATE, time="order"), errors(0.08, 0.15), CALM)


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


def million() -> None:
    """100 files of 10,000 losses, then all of them as one file. Only the last calls draw plots."""
    with TemporaryDirectory() as folder:
        for name, keys, stream in (
            ("mean", RATE, errors(0.08, 0.08, rows=10_000)),
            ("cvar_0.1", TAIL, exponential(0.9, 0.9, rows=10_000)),
        ):
            seconds, peaks = 0.0, []
            for seed in range(100):
                losses = pd.DataFrame({"loss": stream(np.random.default_rng(seed))})
                losses.to_csv(file := f"{folder}/{seed}.csv", index=False)
                losses.to_csv(f"{folder}/{name}.csv", index=False, header=not seed, mode="a")
                started = time.process_time()
                path, plots = f"{folder}/{name}", seed in (0, 99)
                watcher = riskrun.monitor(losses=file, output_dir=path, plots=plots, **keys)
                seconds += time.process_time() - started
                peaks.append(peak_megabytes())
            assert watcher.table["examples"].iloc[-1] == 10**6
            memory = f"peak {peaks[9]:.0f} MB after 10 files and {peaks[-1]:.0f} MB after all"
            print(f"{name}, 100 files: {seconds:.1f} s, {memory}", flush=True)
        for name, keys in (("mean", RATE), ("cvar_0.1", TAIL)):
            started = time.process_time()
            riskrun.monitor(
                losses=f"{folder}/{name}.csv", output_dir=f"{folder}/{name}_all", **keys
            )
            seconds = time.process_time() - started
            print(f"{name}, one file: {seconds:.1f} s, peak {peak_megabytes():.0f} MB", flush=True)


if __name__ == "__main__":
    print_hardware()
    # million comes first, since it measures this process's peak memory.
    for part in (million, alarms, delay, mapie, blocks, bike):
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            with silenced():
                part()
