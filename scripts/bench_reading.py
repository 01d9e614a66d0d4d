"""How long tables take to load, in how much memory, and how soon those past a limit are refused.

Name parts to run only those: speed, memory, limits.
"""

import gzip
import logging
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data import TableSource
from riskrun.data.tables.encoder import MAX_CATEGORIES
from riskrun.data.tables.roles import MAX_GROUPS
from riskrun.data.tables.unpacking import MAX_COLUMNS, MAX_ROWS
from riskrun.errors import InputError


def load(path: Path) -> tuple[float, str]:
    started = time.perf_counter()
    try:
        TableSource(path=path, target="c0", **KEYS.get(path.stem, {})).load()
        outcome = "loaded"
    except InputError as error:
        outcome = str(error).replace(str(path), "")[:50]
    return time.perf_counter() - started, outcome


def numbers(rows: int, columns: int) -> pd.DataFrame:
    values = np.random.default_rng(0).normal(size=(rows, columns)).round(4)
    return pd.DataFrame(values).add_prefix("c")


def mixed(rows: int) -> pd.DataFrame:
    """Eight columns of decimals, one with gaps, two of whole numbers, four of text, and days."""
    rng, table = np.random.default_rng(1), numbers(rows, 8)
    return table.assign(
        c7=table["c7"].mask(rng.random(rows) < 0.05),
        age=rng.integers(18, 100, rows),
        income=rng.integers(0, 10**6, rows),
        town=rng.choice([f"town {k}" for k in range(12)], rows),
        job=rng.choice(["clerk", "driver", "nurse", "teacher", "none"], rows),
        plan=rng.choice(["basic", "plus, yearly"], rows),
        paid=rng.random(rows) < 0.5,
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1000, rows), "D"),
    )


def hardly_repeating(rows: int) -> pd.DataFrame:
    """The same with a text id, and with seconds for days. Each cell of these must be a string."""
    seconds = pd.to_timedelta(np.random.default_rng(2).integers(0, 86_400, rows), "s")
    table = mixed(rows).drop(columns="income")
    return table.assign(day=table["day"] + seconds, user=[f"u{k:07x}" for k in range(rows)])


def repeat(path: Path, first: str, line: str, count: int) -> None:
    step = max(1, 2**22 // len(line))
    with gzip.open(path, "wt", 1) if path.suffix == ".gz" else path.open("w") as file:
        file.write(first)
        for start in range(0, count, step):
            file.write(line * min(step, count - start))


def categories(path: Path, rows: int, count: int, copies: int = 0) -> None:
    words = [f"k{k}" for k in range(count)]
    table = numbers(rows, 1).assign(word=np.resize(words, rows))
    table = table.assign(**{f"word{k}": table["word"] for k in range(copies)})
    getattr(table, f"to_{path.suffix[1:]}")(path, index=False)


TIMED: dict[str, Callable[[], pd.DataFrame]] = {
    "300,000 × 15 mixed": lambda: mixed(300_000),
    "300,000 × 15 numbers": lambda: numbers(300_000, 15),
    "300,000 × 15 with ids and time stamps": lambda: hardly_repeating(300_000),
    "500 × 2,000 numbers": lambda: numbers(500, 2000),
}
#: The least bytes of a file whose memory is measured.
LARGE = 500_000_000
WIDE, LONG = MAX_COLUMNS + 1, MAX_ROWS + 2
NAMES = ",".join(f"c{k}" for k in range(WIDE)) + "\n"
PAST_A_LIMIT: dict[str, Callable[[Path], None]] = {
    "columns.csv": lambda path: repeat(path, NAMES, "1.25," * (WIDE - 1) + "1\n", 4300),
    "columns.parquet": lambda path: numbers(50, WIDE).to_parquet(path),
    "rows.csv": lambda path: repeat(path, "c0,c1\n", "1.25,2.5\n", LONG),
    "rows.jsonl": lambda path: repeat(path, "", '{"c0":1.25,"c1":2}\n', LONG),
    "rows.json": lambda path: repeat(path, "[", '{"c0":1.25,"c1":2},', LONG),
    "bytes.csv.gz": lambda path: repeat(path, "c0,c1\n", "1," + "a" * 1000 + "\n", 600_000),
    "categories.csv": lambda path: categories(path, 4_000_000, 2 * MAX_CATEGORIES),
    "encoded.csv": lambda path: categories(path, 4_000_000, 50, copies=4),
    "categories.parquet": lambda path: categories(path, 4_000_000, 2 * MAX_CATEGORIES),
    "by_time.csv": lambda path: categories(path, 4_000_000, 50, copies=4),
    "groups.csv": lambda path: categories(path, 4_000_000, MAX_GROUPS + 1),
}
KEYS: dict[str, dict[str, Any]] = {
    "by_time": {"time": "order"},
    "groups": {"group": "word", "columns": ["word"], "train_size": 100},
}


def least_times(call: Callable[[], Any]) -> np.ndarray:
    """The least wall-clock and CPU seconds of three calls."""

    def once() -> np.ndarray:
        started = np.array([time.perf_counter(), time.process_time()])
        call()
        return np.array([time.perf_counter(), time.process_time()]) - started

    return np.min([once() for _ in range(3)], axis=0)


def speed(folder: Path) -> None:
    path = folder / "t.csv"
    for name, make in TIMED.items():
        make().to_csv(path, index=False)
        ours = least_times(lambda: TableSource(path=path, target="c0").load())
        theirs = least_times(lambda: pd.read_csv(path))
        wall, cpu = ours / theirs
        print(
            f"{name}: {ours[0]:.2f} s, which is {wall:.1f} × pd.read_csv ({cpu:.1f} × in CPU time)",
            flush=True,
        )


def load_apart(path: Path) -> None:
    """In a process of its own, for its peak memory."""
    subprocess.run([sys.executable, __file__, "--load", path], check=True)
    path.unlink()


def memory(folder: Path) -> None:
    for name, rows in (("numbers", numbers(100_000, 15)), ("mixed", mixed(100_000))):
        header, _, body = rows.assign(c1="@").to_csv(index=False).partition("\n")
        with (path := folder / f"{name}.csv").open("w") as file:
            file.write(f"{header}\n")
            while file.tell() < LARGE:  # c1 differs each time, so that no row is a copy
                file.write(body.replace("@", f"{file.tell() / 1e6:.4f}"))
        load_apart(path)


def refusals(folder: Path) -> None:
    for name, write in PAST_A_LIMIT.items():
        write(path := folder / name)
        load_apart(path)


def peak_gigabytes() -> float:
    """Linux's getrusage would count the parent's peak too."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


PARTS = {"speed": speed, "memory": memory, "limits": refusals}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    if sys.argv[1:2] == ["--load"]:
        file = Path(sys.argv[2])
        seconds, outcome = load(file)
        size = f"{file.name} ({file.stat().st_size / 1e6:,.0f} MB)"
        print(f"{size}: {seconds:.2f} s, {peak_gigabytes():.2f} GB: {outcome.strip()}")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            for part in sys.argv[1:] or PARTS:
                PARTS[part](Path(scratch))
