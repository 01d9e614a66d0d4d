"""What the benchmarks share: timing rivals in turn, peak memory, and printing."""

import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch


def race(
    rivals: Mapping[str, Callable[[], object]], rounds: int, calls: int = 1
) -> dict[str, float]:
    """Median seconds per call. The rivals take turns, after a round that is not counted."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, work in rivals.items():
            started = time.perf_counter()
            for _ in range(calls):
                work()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name].append((time.perf_counter() - started) / calls)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def duration(seconds: float) -> str:
    for factor, unit in ((1, "s"), (1e3, "ms")):
        if seconds * factor >= 1:
            return f"{seconds * factor:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def show(work: str, times: Mapping[str, float], ours: str = "riskrun") -> None:
    rivals = [
        f"{name} {duration(seconds)} ({seconds / times[ours]:.2f}×)"
        for name, seconds in times.items()
        if name != ours
    ]
    print("; ".join([f"{work}: {ours} {duration(times[ours])}", *rivals]), flush=True)


def peak_megabytes() -> float:
    """This process's peak resident memory (Linux). Unlike getrusage's, it is not the parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


#: A process inherits its parent's peak memory, so a small one starts the command.
_STARTER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_process(command: Sequence[str]) -> tuple[float, float]:
    """A command's seconds and peak resident megabytes (Linux)."""
    started = time.perf_counter()
    ended = subprocess.run([sys.executable, "-c", _STARTER, *command], stdout=subprocess.PIPE)
    if ended.returncode:
        raise SystemExit(f"Failed: {' '.join(command)}")
    return time.perf_counter() - started, int(ended.stdout) * 1024 / 1e6


def print_hardware() -> None:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = next((x.partition(": ")[2] for x in lines if "model name" in x), platform.processor())
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(
        f"{cpu}, {torch.get_num_threads()} threads, {gpu}; "
        f"torch {torch.__version__}, NumPy {np.__version__}"
    )
