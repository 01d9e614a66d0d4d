"""An exported model beside ``riskrun.load(run).predict``: do they agree, and how fast are they?

usage: bench_export.py DIR RUNS [agreement] [speed] [cpu] [cifar=FOLDER] [only=NAME,...]

DIR holds the tables that docs/development.md lists, and any that are missing are skipped. FOLDER
has CIFAR-10's images. RUNS keeps the trained models for the next call. With ``cpu``,
speed is measured in the process's CPU time, which suits a busy machine.
"""

import logging
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import torch
from lightgbm import LGBMClassifier, LGBMRegressor
from PIL import Image
from timing import duration, measure_process, print_hardware

import riskrun
from riskrun.data import ImageFolder, TableSource
from riskrun.models import VGG16

INTERVAL, SET = {"rule": "interval", "limit": 0.1}, {"rule": "set", "limit": 0.1}
#: Each table's target and its rule.
TABLES = {
    "concrete.csv": ("strength", INTERVAL),
    "california.csv": ("median_house_value", INTERVAL),
    "adult.csv": ("income", {"rule": "abstain", "limit": 0.1}),
    "employee_salaries.csv.xz": ("current_annual_salary", INTERVAL),
    "penguins.csv": ("species", SET),
    "bike.csv": ("cnt", INTERVAL),
    "power_plant.csv": ("output", {"rule": "abstain", "limit": 4, "loss_bound": 10, "clip": True}),
    "kin8nm.csv": ("distance", INTERVAL),
    "abalone.csv": ("rings", INTERVAL),
    "king_county.csv.xz": ("price", INTERVAL),
    "injury_claims.csv.xz": ("AggClaim", INTERVAL),
    "more/diamonds.csv.xz": ("target", INTERVAL),
    "more/energy.csv.xz": ("target", INTERVAL),
    "more/mammography.csv.xz": ("target", {"rule": "threshold", "limit": 0.3}),
    "more/pollution.csv.xz": ("target", INTERVAL),
    "more/protein.csv.xz": ("target", INTERVAL),
    "more/wine.csv.xz": ("target", INTERVAL),
    "more/uci_abalone.data": ("column_9", INTERVAL),
    "more/uci_adult.data": ("column_15", SET),
    "more/uci_german.csv": ("column_21", SET),
}
#: The tables that are timed. They are trained on whole, and the others on at most SAMPLE rows.
TIMED = "concrete.csv", "california.csv", "adult.csv", "king_county.csv.xz", "more/diamonds.csv.xz"
SAMPLE = 1000


def label(name: str) -> str:
    return Path(name).name.partition(".")[0]


def read(path: Path) -> pd.DataFrame:
    if not path.name.startswith("uci_"):
        return pd.read_csv(path)
    frame = pd.read_csv(path, header=None, skipinitialspace=True)
    return frame.rename(columns=lambda k: f"column_{k + 1}")


def controlled(folder: Path, train: Callable[..., Any], rule: dict[str, Any]) -> Path:
    """The run with its rule. Only what ``folder`` lacks is made."""
    if not (folder / "model").exists():
        train(plots=False, risks=["mean"], output_dir=folder / "model")
    if not (folder / "rule").exists():
        riskrun.control(folder / "model", plots=False, output_dir=folder / "rule", **rule)
    return folder / "rule"


def table_run(data: Path, runs: Path, name: str) -> Path:
    (target, rule), path, frame = TABLES[name], data / name, read(data / name)
    if label(name) in ("employee_salaries", "wine"):  # so many copies would certify no rule
        runs.mkdir(parents=True, exist_ok=True)
        path = runs / f"{label(name)}.csv"
        frame.drop_duplicates(frame.columns.drop(target)).to_csv(path, index=False)
    source = TableSource(
        path=path,
        target=target,
        task="regression" if rule is INTERVAL else "auto",
        drop=["instant", "casual", "registered"] if name == "bike.csv" else None,
        infer=False,  # a random split, whatever copies or dates the table has
        train_size=SAMPLE if len(frame) > 1.5 * SAMPLE and name not in TIMED else None,
    )
    return controlled(runs / label(name), partial(riskrun.train, "auto", source), rule)


@cache
def exported(run: Path) -> tuple[onnxruntime.InferenceSession, dict[str, Any]]:
    """The run's export, with as many threads as torch has, and its schema."""
    shutil.rmtree(folder := run.with_name("shipped"), ignore_errors=True)
    schema = riskrun.export(run, output_dir=folder).schema
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(folder / "model.onnx", options), schema


def feed(frame: pd.DataFrame, schema: dict[str, Any]) -> dict[str, np.ndarray]:
    """The raw columns, as a user would pass them."""
    convert = {
        "number": lambda x: x.to_numpy(float),
        "category": lambda x: x.astype("string").fillna("").to_numpy(object),
        "date": lambda x: (pd.to_datetime(x) - pd.Timestamp(0)).dt.total_seconds().to_numpy(),
    }
    return {x["name"]: convert[x["kind"]](frame[x["name"]]) for x in schema["inputs"]}


def disturbed(frame: pd.DataFrame, schema: dict[str, Any]) -> pd.DataFrame:
    """The rows with gaps in a twentieth of the cells, and as many unseen or far values."""
    rng, columns = np.random.default_rng(0), {}
    for entry in schema["inputs"]:
        column, draw = frame[entry["name"]], rng.random(len(frame))
        if entry["kind"] == "category":
            column = column.astype("string").mask(draw < 0.05, "Atlantis")
        elif entry["kind"] == "number":
            column = column.astype(float).mask(draw < 0.05, 100 * column + 7)
        columns[entry["name"]] = column.mask(draw > 0.95)
    return pd.DataFrame(columns)


def compare(name: str, run: Path, rows: Any, inputs: dict[str, np.ndarray], spread: float) -> None:
    (session, schema), expected = exported(run), riskrun.load(run).predict(rows)
    worst, differing = 0.0, np.zeros(len(expected), bool)
    for output, found in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        wanted = expected[output.name]
        if output.name == "set":
            differing |= wanted.map(set) != [set(np.array(schema["classes"])[x]) for x in found]
        elif found.dtype.kind == "f":
            worst = np.maximum(worst, np.abs(found - wanted.to_numpy()).max() / spread)
        else:
            differing |= found != wanted
    flagged = expected["unfamiliar"].sum() if "unfamiliar" in expected else 0
    print(
        f"{name:18} {len(expected):6,} rows, {flagged:5,} unfamiliar: largest difference "
        f"{worst:.0e} of the spread, {differing.sum()} other decisions",
        flush=True,
    )


def agreement(path: Path, run: Path, target: str) -> None:
    """On up to 2,000 of the table's rows as they are, and on as many disturbed ones."""
    frame, schema = read(path), exported(run)[1]
    spread = 1 if schema["classes"] else frame[target].std()
    frame = frame.sample(min(len(frame), 2000), random_state=0)
    rows = pd.concat([frame, disturbed(frame, schema)], join="inner", ignore_index=True)
    compare(label(path.name), run, rows, feed(rows, schema), spread)


def cifar_agreement(root: Path, runs: Path) -> None:
    source = ImageFolder(root=root, image_size=32, train_size=3000, test_size=1000)
    train = partial(riskrun.train, VGG16(width=0.125), source, epochs=2, batch_size=100, lr=0.02)
    run, files = controlled(runs / "cifar10", train, SET), sorted(root.glob("test/*/*"))[::5]
    pixels = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files])
    compare("cifar10", run, files, {"image": pixels}, 1)


#: Each starts a process, loads the model at ``path``, and predicts a ``row``.
STARTS = {
    "export": "import numpy, onnxruntime; onnxruntime.InferenceSession(path).run(None, "
    "{k: numpy.array([v]) for k, v in row.items()})",
    "predict": "import riskrun; riskrun.load(path).predict(row)",
    "LightGBM": "import lightgbm; lightgbm.Booster(model_file=path).predict([[0.0] * len(row)])",
}


def speed(path: Path, run: Path, target: str, clock: Callable[[], float]) -> None:
    """LightGBM has its defaults, so 100 trees and no rule. It is given numbers in an array."""
    (session, schema), model, frame = exported(run), riskrun.load(run), read(path)
    frame = frame.sample(10_000, replace=True, random_state=0)
    inputs = feed(frame, schema)
    codes = [pd.factorize(x)[0] if x.dtype == object else x for x in inputs.values()]
    matrix, rows = np.stack(codes, 1), frame[list(inputs)]
    kind = LGBMClassifier if schema["classes"] else LGBMRegressor
    threads = torch.get_num_threads()
    booster = kind(verbose=-1, n_jobs=1).fit(matrix, frame[target]).booster_
    singles = [
        ({name: x[k : k + 1] for name, x in inputs.items()}, row, matrix[k : k + 1])
        for k, row in enumerate(rows[:200].to_dict("records"))
    ]
    rivals = {
        "export": partial(session.run, None),
        "predict": model.predict,
        "LightGBM": partial(booster.predict, num_threads=threads),
    }
    print(label(path.name))
    for work, cases in {"one row": singles, "10,000 rows": [(inputs, rows, matrix)]}.items():
        times: dict[str, list[float]] = {name: [] for name in rivals}
        for _ in range(4):  # the first round is not counted
            for k, (name, call) in enumerate(rivals.items()):
                started = clock()
                for case in cases:
                    call(case[k])
                times[name].append((clock() - started) / len(cases))
        show(work, {name: statistics.median(x[1:]) for name, x in times.items()}, duration)

    booster.save_model(run.with_name("lightgbm.txt"))
    files = run.with_name("shipped") / "model.onnx", run, run.with_name("lightgbm.txt")
    row = {name: x.tolist()[0] for name, x in inputs.items()}
    seconds, megabytes = {}, {}
    for (name, code), file in zip(STARTS.items(), files, strict=True):
        given = f"nan = float('nan'); path, row = {str(file)!r}, {row!r}"
        started = clock()
        megabytes[name] = measure_process([sys.executable, "-c", f"{given}; {code}"])[1]
        seconds[name] = clock() - started
    show("start", seconds, duration)
    show("memory", megabytes, "{:.0f} MB".format)


def show(work: str, figures: dict[str, float], write: Callable[[float], str]) -> None:
    cells = ", ".join(f"{name} {write(figure)}" for name, figure in figures.items())
    ratio = figures["predict"] / figures["export"]
    print(f"  {work}: {cells}; predict / export = {ratio:.2f}", flush=True)


def cpu_time() -> float:
    """That of this process, and of its finished children."""
    import resource

    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(data: Path, runs: Path, words: list[str]) -> None:
    keys = dict(word.split("=", 1) for word in words if "=" in word)
    parts = {"agreement", "speed"}.intersection(words) or {"agreement", "speed"}
    wanted = keys["only"].split(",") if "only" in keys else [*map(label, TABLES)]
    names = [name for name in TABLES if label(name) in wanted and (data / name).exists()]
    for name in names if "agreement" in parts else ():
        agreement(data / name, table_run(data, runs, name), TABLES[name][0])
    if "agreement" in parts and "cifar" in keys:
        cifar_agreement(Path(keys["cifar"]), runs)
    clock = cpu_time if "cpu" in words else time.perf_counter
    for name in filter(TIMED.__contains__, names) if "speed" in parts else ():
        speed(data / name, table_run(data, runs, name), TABLES[name][0], clock)


if __name__ == "__main__":
    print_hardware()
    logging.getLogger("riskrun").setLevel(logging.ERROR)
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
