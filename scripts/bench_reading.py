"""How long tables take to load, and how quickly those past a limit are refused."""

import gzip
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

from riskrun.data import TableSource, limits
from riskrun.data.columns.roles import MAX_GROUPS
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


WIDE, LONG = limits.MAX_COLUMNS + 1, limits.MAX_ROWS + 2
NAMES = ",".join(f"c{k}" for k in range(WIDE)) + "\n"
PAST_A_LIMIT: dict[str, Callable[[Path], None]] = {
    "columns.csv": lambda path: repeat(path, NAMES, "1.25," * (WIDE - 1) + "1\n", 4300),
    "columns.parquet": lambda path: numbers(50, WIDE).to_parquet(path),
    "rows.csv": lambda path: repeat(path, "c0,c1\n", "1.25,2.5\n", LONG),
    "rows.jsonl": lambda path: repeat(path, "", '{"c0":1.25,"c1":2}\n', LONG),
    "rows.json": lambda path: repeat(path, "[", '{"c0":1.25,"c1":2},', LONG),
    "bytes.csv.gz": lambda path: repeat(path, "c0,c1\n", "1," + "a" * 1000 + "\n", 600_000),
    "categories.csv": lambda path: categories(path, 4_000_000, 2 * limits.MAX_CATEGORIES),
    "encoded.csv": lambda path: categories(path, 4_000_000, 50, copies=4),
    "categories.parquet": lambda path: categories(path, 4_000_000, 2 * limits.MAX_CATEGORIES),
    "by_time.csv": lambda path: categories(path, 4_000_000, 50, copies=4),
    "groups.csv": lambda path: categories(path, 4_000_000, MAX_GROUPS + 1),
}
KEYS: dict[str, dict[str, Any]] = {
    "by_time": {"time": "order"},
    "groups": {"group": "word", "columns": ["word"], "train_size": 100},
}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "t.csv")
        for shape in ((500, 500), (500, 2000), (100_000, 15)):
            numbers(*shape).to_csv(path, index=False)
            seconds = min(load(path)[0] for _ in range(2))
            print(f"{shape[0]:,} rows × {shape[1]:,} columns: {seconds:.2f} s", flush=True)
        for name, write in PAST_A_LIMIT.items():
            write(path := Path(folder, name))
            subprocess.run([sys.executable, __file__, path], check=True)  # for its own peak memory
            path.unlink()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        seconds, outcome = load(Path(sys.argv[1]))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e6)
        print(f"{Path(sys.argv[1]).name}: {seconds:.2f} s, {gigabytes:.2f} GB:{outcome}")
    else:
        main()
