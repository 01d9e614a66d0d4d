"""``riskrun explain``: finding a planted slice beside sliceline, its intervals, and its speed.

usage: python scripts/bench_explain.py planted ADULT.CSV [TRIALS] [NULL_TRIALS] [RIVAL_TRIALS]
       python scripts/bench_explain.py coverage [TRIALS]
       python scripts/bench_explain.py speed [ROWS ...]
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import measure_process, print_hardware

import riskrun
from riskrun import risks

PLANTED = "sex == 'Female' and age > 45 and hours_per_week >= 40"
#: sliceline's weight on a slice's errors against its size. The first is its default.
ALPHAS = (0.6, 0.95, 0.99)
#: Rows and their errors in, and the rows of the first slice out, if any is reported.
Finder = Callable[[pd.DataFrame, np.ndarray], np.ndarray | None]


def by_riskrun(rows: pd.DataFrame, errors: np.ndarray) -> np.ndarray | None:
    slices = riskrun.explain(losses=rows.assign(loss=errors), value="loss").slices
    return rows.eval(slices["query"][0]).to_numpy() if len(slices) else None


def by_sliceline(rows: pd.DataFrame, errors: np.ndarray, alpha: float) -> np.ndarray | None:
    """On quintiles, with riskrun's limits on a slice. A higher ``alpha`` allows smaller ones."""
    from sliceline import Slicefinder

    binned = rows.copy()
    for name in rows.select_dtypes("number"):
        binned[name] = pd.qcut(rows[name], 5, duplicates="drop").astype(str)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        finder = Slicefinder(alpha, k=1, max_l=3, min_sup=len(rows) // 50, verbose=False)
        finder.fit(binned.astype(object), errors.astype(float))
        if not len(finder.top_slices_):
            return None
        return finder.transform(binned.astype(object))[:, 0].astype(bool)


def trials_of(finder: Finder, table: pd.DataFrame, rate: float, trials: int) -> list[float | None]:
    """Each trial's overlap of the first slice with the planted one, or None if there is none."""
    overlaps = []
    for trial in range(trials):
        rng = np.random.default_rng([trial, round(100 * rate)])
        rows = table.sample(10_000, random_state=rng).reset_index(drop=True)
        planted = rows.eval(PLANTED).to_numpy()
        found = finder(rows, rng.random(len(rows)) < np.where(planted, rate, 0.1))
        overlaps.append(
            None if found is None else (found & planted).sum() / (found | planted).sum()
        )
    return overlaps


def planted(path: str, trials: str = "20", nulls: str = "200", rivals: str = "20") -> None:
    table = pd.read_csv(path).drop(columns="income")
    plans: dict[str, tuple[Finder, str, str]] = {"riskrun": (by_riskrun, trials, nulls)}
    for alpha in ALPHAS:
        plans[f"sliceline at alpha={alpha}"] = partial(by_sliceline, alpha=alpha), rivals, rivals
    for name, (finder, with_slice, without) in plans.items():
        if not int(with_slice):
            continue
        started = time.process_time()
        overlaps = [overlap or 0.0 for overlap in trials_of(finder, table, 0.3, int(with_slice))]
        seconds = (time.process_time() - started) / len(overlaps)
        false = sum(found is not None for found in trials_of(finder, table, 0.1, int(without)))
        print(
            f"{name}: mean overlap {np.mean(overlaps):.2f} (least {min(overlaps):.2f}) over "
            f"{with_slice} trials; a slice in {false} of {without} without one; {seconds:.2g} s",
            flush=True,
        )


def population(size: int = 300_000) -> pd.DataFrame:
    """Several overlapping slices are worse, under a 0/1, a bounded and two heavy-tailed losses."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(size, 3)).round(2), columns=["a", "b", "c"])
    rows["kind"] = rng.choice(list("pqrst"), size)
    harm = 1 + 1.5 * (rows["a"] > 1) + 1.5 * (rows["kind"] == "p") + 1.5 * (rows["b"] < -1.2)
    rows["zero_one"] = rng.random(size) < 0.1 * harm
    rows["bounded"] = rng.beta(harm, 6)
    rows["squared"] = (harm * rng.standard_t(8, size)) ** 2
    rows["lognormal"] = harm * rng.lognormal(0, 1.5, size)
    return rows


def coverage(trials: str = "100") -> None:
    """Samples are drawn from a known population, so every slice's true risk is known."""
    whole = population()
    cases = [("zero_one", "mean"), ("bounded", "mean"), ("bounded", "cvar_0.2")]
    cases += [("squared", "mean"), ("squared", "cvar_0.2"), ("lognormal", "mean")]
    for loss, name in cases:
        risk, bound = risks.parse(name), 1 if loss in ("zero_one", "bounded") else None
        losses, held, named, shown = whole[loss].to_numpy(float), 0, 0, 0
        for trial in range(int(trials)):
            rows = whole.sample(10_000, replace=True, random_state=trial, ignore_index=True)
            sample = rows[["a", "b", "c", "kind", loss]]
            result = riskrun.explain(losses=sample, value=loss, risk=name, loss_bound=bound)
            holds = []
            for own in [*result.slices.itertuples(), *result.unconfirmed.itertuples()]:
                inside = whole.eval(own.query).to_numpy()
                holds.append(own.lower <= float(risk(losses[inside])) <= own.upper)
                holds.append(float(risk(losses[~inside])) <= own.rest_upper)
            held += all(holds)
            named += len(holds) // 2
            shown += len(result.slices)
        kind = "certified" if bound else "approximate"
        print(
            f"{name} of a {loss} loss, {kind}: all held in {held} of {trials} trials; "
            f"{named / int(trials):.1f} slices named and {shown / int(trials):.1f} shown in each",
            flush=True,
        )


def wide_table(size: int) -> pd.DataFrame:
    """30 inputs: 24 numbers, 5 categories and a date. The noise is larger in two slices."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(size, 24)).round(3)).add_prefix("x")
    for count in (3, 5, 8, 12, 30):
        rows[f"kind{count}"] = np.char.add("k", rng.integers(count, size=size).astype(str))
    rows["day"] = np.datetime64("2022-01-01") + rng.integers(900, size=size)
    spread = 1 + 2 * (rows["x0"] > 1) + 2 * ((rows["kind5"] == "k0") & (rows["x1"] < 0))
    return rows.assign(y=(rows["x2"] - rows["x3"] + spread * rng.normal(size=size)).round(3))


def speed(*sizes: str) -> None:
    """The whole command, from the start of its process to its page."""
    command = [sys.executable, "-m", "riskrun"]
    for size in map(int, sizes or (100_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as name:
            table, run, out = (Path(name) / part for part in ("table.csv", "run", "out"))
            wide_table(size).to_csv(table, index=False)
            data = ["dataset=table", f"dataset.path={table}", "dataset.target=y"]
            quickly = ["model=linear", "epochs=1", "plots=false", "risks=[mean]"]
            measure_process([*command, "train", *data, *quickly, f"output_dir={run}"])
            explain = ["explain", str(run), "importance=false", f"output_dir={out}"]
            seconds, megabytes = measure_process([*command, *explain])
            count = len(pd.read_csv(out / "slices.csv"))
            print(
                f"{size:,} rows: {seconds:.1f} s, {megabytes:,.0f} MB, {count} slices", flush=True
            )


if __name__ == "__main__":
    parts = {"planted": planted, "coverage": coverage, "speed": speed}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        raise SystemExit(__doc__)
    print_hardware()
    parts[sys.argv[1]](*sys.argv[2:])
