"""``riskrun assess`` with bands on five models, from a CSV file to the plots (Linux).

Given a folder of prediction files, it instead measures what pairing costs and gains on those.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import duration, measure_process, peak_megabytes, print_hardware, race

import riskrun
from riskrun.bounds import cdf_floor

SIZES = (50_000, 500_000)
UNPAIRED = """
import sys
from riskrun.bounds.paired import Pairing
from riskrun.cli.main import main
Pairing.upper_bounds = lambda *arguments: float("inf")
sys.exit(main(sys.argv[1:]))
"""


def assess_arrays(losses: np.ndarray) -> None:
    cdf_floor.cache_clear()
    riskrun.assess(losses, loss_bound=20)


def table(n: int) -> np.ndarray:
    return np.random.default_rng(0).exponential(size=(n, 5)).clip(0, 20)


def added_memory(n: int) -> None:
    """Print how far the peak rises above that of a tiny assessment, which loads the libraries."""
    assess_arrays(table(100))
    before = peak_megabytes()
    assess_arrays(table(n))
    print(peak_megabytes() - before)


def pairing(folder: Path) -> None:
    """The whole command, against the same with every paired bound left at infinity."""
    print_hardware()
    keys = [
        f"predictions={folder}",
        "loss=top_brier",
        "risks=[mean,cvar_0.05,cvar_0.2,hrm_0.3_0.4]",
    ]
    starts = {"paired": ["-m", "riskrun"], "bands alone": ["-c", UNPAIRED]}
    times: dict[str, list[float]] = {name: [] for name in starts}
    with tempfile.TemporaryDirectory() as scratch:
        for turn in range(3):
            for name, start in starts.items():
                output = f"output_dir={Path(scratch, f'{name}{turn}')}"
                times[name].append(
                    measure_process([sys.executable, *start, "assess", *keys, output])[0]
                )
        for name, seconds in times.items():
            told = pd.read_csv(Path(scratch, f"{name}0", "comparisons.csv"))["verdict"] == "better"
            took = duration(statistics.median(seconds))
            print(f"{name}: {took}, {told.sum()} of {len(told)} told apart")


def main() -> None:
    print_hardware()
    tables = {n: table(n) for n in SIZES}
    runs: dict[int, list[tuple[float, float]]] = {n: [] for n in SIZES}
    with tempfile.TemporaryDirectory() as scratch:
        for n, losses in tables.items():
            np.savetxt(f"{scratch}/{n}.csv", losses, "%.6f", ",", header="a,b,c,d,e", comments="")
        for turn in range(3):
            for n in SIZES:
                keys = [f"losses={scratch}/{n}.csv", f"output_dir={Path(scratch, f'{n}_{turn}')}"]
                command = [sys.executable, "-m", "riskrun", "assess", "loss_bound=20", *keys]
                runs[n].append(measure_process(command))
    (time, memory), (more_time, more_memory) = (
        map(statistics.median, zip(*runs[n], strict=True)) for n in SIZES
    )
    print(
        f"The command: {duration(time)} and {memory:,.0f} MB for {SIZES[0]:,} rows; ten times the "
        f"rows take {more_time / time:.1f}× the time and {more_memory / memory:.1f}× the memory"
    )

    times = race({str(n): lambda x=x: assess_arrays(x) for n, x in tables.items()}, 5)
    peaks = [float(subprocess.check_output([sys.executable, __file__, str(n)])) for n in SIZES]
    few, many = times.values()
    print(
        f"The function on arrays: {duration(few)}; ten times the rows take {many / few:.1f}× the "
        f"time and {peaks[1] / peaks[0]:.1f}× the memory that it adds"
    )


if __name__ == "__main__":
    if not sys.argv[1:]:
        main()
    elif sys.argv[1].isdigit():
        added_memory(int(sys.argv[1]))
    else:
        pairing(Path(sys.argv[1]))
