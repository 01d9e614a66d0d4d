"""What a search gains over the default settings, and whether a kill changes its choice.

usage: bench_search.py DIR [gains] [kill]

DIR holds the tables that docs/development.md lists.
"""

import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from riskrun.runs.sweep import SweepFolder

TABLES = {"concrete": "strength", "kin8nm": "distance", "power_plant": "output"}
#: A search's runs get half of the epochs that the default settings take, to save time.
EPOCHS = {"concrete": 1000, "kin8nm": 238, "power_plant": 208}
RISK, SEEDS = "cvar_0.1", "seed=0,1,2"
RANGES = ["lr=tag(log,interval(3e-3,1))", "weight_decay=tag(log,interval(1e-6,1e-1))", "trials=20"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
RISKRUN = [sys.executable, "-m", "riskrun"]


def command(folder: Path, table: str, output: Path, *keys: str) -> list[str]:
    data = [f"dataset.path={folder / table}.csv", f"dataset.target={TABLES[table]}"]
    shared = "dataset=table dataset.val_fraction=0.2 model=mlp select=objective plots=false"
    risks = [f"objective={RISK}", "risks=[mean]"]
    return [*RISKRUN, "train", "-m", *shared.split(), *data, *risks, *keys, f"output_dir={output}"]


def cpu_seconds(words: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(words, check=True, **QUIET)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def selected(sweep: Path) -> pd.DataFrame:
    """Each seed's risk on each split, at its selected epoch."""
    rows = [
        run.metrics().set_index(["epoch", "split"]).loc[run.record()["best_epoch"], RISK]
        for run in SweepFolder(sweep).runs()
    ]
    return pd.DataFrame(rows)


def choice(sweep: Path) -> str:
    trials = pd.read_csv(sweep / "trials.csv")
    best = trials[trials["chosen"]].iloc[0]
    pruned = (trials["status"] == "pruned").sum()
    return f"lr={best['lr']:g} weight_decay={best['weight_decay']:g}, {pruned} pruned"


def gains(folder: Path, scratch: Path) -> None:
    print(f"{RISK} of the squared error: on val for the first seed, then mean ± sd of three seeds")
    for table in TABLES:
        for name in ("defaults", "random", "tpe"):
            searching = [*RANGES, f"search={name}", f"epochs={EPOCHS[table]}"]
            keys = [] if name == "defaults" else searching
            sweep = scratch / f"{table}_{name}"
            seconds = cpu_seconds(command(folder, table, sweep, SEEDS, *keys))
            found = selected(sweep)
            over_seeds = [f"{x} {found[x].mean():.4g} ± {found[x].std():.2g}" for x in found]
            facts = [f"first val {found['val'].iloc[0]:.4g}", *over_seeds, f"{seconds:.0f} CPU s"]
            chosen = [choice(sweep)] if keys else []
            print(f"{table}, {name}: {'; '.join(facts + chosen)}", flush=True)


def killed_once_begun(words: list[str], trial: Path) -> None:
    process = subprocess.Popen(words, **QUIET)
    while not (trial / "checkpoint.pt").exists() and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    if process.wait() != -signal.SIGKILL:
        raise SystemExit(f"The search ended before {trial.name} began.")


def kill(folder: Path, scratch: Path) -> None:
    """SIGKILL in the 3rd, the 9th and the 17th trial, each followed by a resume."""
    for method in ("random", "tpe"):
        whole, cut = scratch / f"{method}_whole", scratch / f"{method}_killed"
        keys = [*RANGES, f"search={method}", "epochs=60"]
        subprocess.run(command(folder, "concrete", whole, *keys), check=True, **QUIET)
        words = command(folder, "concrete", cut, *keys)
        for number in (3, 9, 17):
            killed_once_begun(words, cut / "trials" / f"{RISK},trial={number}")
            words = [*RISKRUN, "resume", str(cut)]
        subprocess.run(words, check=True, **QUIET)
        names = ("trials.csv", f"{RISK}/metrics.csv")
        is_same = all((whole / name).read_bytes() == (cut / name).read_bytes() for name in names)
        print(f"{method}: uninterrupted {choice(whole)}; killed three times {choice(cut)}")
        print(f"  trials.csv and metrics.csv are {'identical' if is_same else 'DIFFERENT'}")


if __name__ == "__main__":
    parts = {"gains": gains, "kill": kill}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(parts):
        raise SystemExit(__doc__)
    for part in sys.argv[2:] or parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[part](Path(sys.argv[1]).resolve(), Path(temporary))
