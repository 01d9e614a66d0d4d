"""Text as an input, beside scikit-learn on the same features and LightGBM on the other columns.

usage: bench_text.py DIR [ngrams] [backbone] [salaries] [listings]

DIR holds the tables that docs/development.md lists. ``backbone`` downloads MiniLM.
"""

import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bench_tables import SPLITS, blend, rows_of
from lightgbm import LGBMRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from timing import measure_process, print_hardware

import riskrun
from riskrun import risks
from riskrun.data import TableSource
from riskrun.data.text_inputs import Strings

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
#: scikit-learn's inverse penalty, for features of length 1.
LOOSE = 20


def print_accuracy(name: str, predicted: Any, truth: pd.Series) -> None:
    by_class = (truth == np.asarray(predicted)).groupby(truth).mean()
    worst = by_class.nsmallest(round(len(by_class) / 10)).mean()
    right = (truth == np.asarray(predicted)).mean()
    print(
        f"{name}: accuracy {right:.2%}, in the worst tenth of the classes {worst:.1%}", flush=True
    )


def cached_embeddings(cache: str, texts: pd.Series) -> np.ndarray:
    """What the run's command computed, so that scikit-learn gets the very same features."""
    saved = [np.load(path) for path in Path(cache).glob("features/*/*.npz")]
    known = {h: f for own in saved for h, f in zip(own["hashes"], own["features"], strict=True)}
    cells = texts.str.strip().to_numpy(object)[:, None]
    return np.stack([known[own] for own in Strings(cells).hashes(len(cells))])


def banking(folder: Path, backbone: str | None) -> None:
    """The whole command with its plots, and an empty cache of features."""
    frame = pd.read_csv(path := folder / "banking77.csv.xz")
    train, test = (frame[frame["split"] == name] for name in ("train", "test"))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RISKRUN_CACHE"], run = scratch, Path(scratch, "run")
        keys = {"path": path, "target": "category", "text": "text", "split": "split"}
        words = [f"dataset.{key}={value}" for key, value in keys.items()]
        words += ["model=auto", f"output_dir={run}", f"backbone={backbone or 'null'}"]
        command = [sys.executable, "-m", "riskrun", "train", "dataset=table", *words]
        seconds, megabytes = measure_process(command)
        size = (run / "model.pt").stat().st_size / 1e6
        print(f"{seconds:.0f} s, {megabytes:,.0f} MB of memory, a model of {size:.0f} MB")
        predicted = riskrun.load(run).predict(test[["text"]])["prediction"]
        print_accuracy("model=auto", predicted, test["category"])
        rival = LogisticRegression(C=LOOSE)
        if backbone:
            x, x_test = (cached_embeddings(scratch, own["text"]) for own in (train, test))
        else:
            common = {"sublinear_tf": True, "min_df": 2}
            of_words = TfidfVectorizer(ngram_range=(1, 2), **common)
            of_characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **common)
            rival = make_pipeline(make_union(of_words, of_characters), rival)
            x, x_test = train["text"], test["text"]
    predicted = rival.fit(x, train["category"]).predict(x_test)
    print_accuracy("LogisticRegression", predicted, test["category"])


def beside(path: Path, target: str, texts: list[str], rival_drops: list[str]) -> None:
    """Test cvar_0.1 of the squared error. The blend without text is given ``rival_drops`` only."""
    risk, found = risks.CVaR(0.1), []
    for seed in SPLITS:
        keys = {"path": path, "target": target, "task": "regression", "test_fraction": 0.25}
        keys["infer"] = False  # every model gets the same random split, as in bench_tables.py
        plain = TableSource(drop=rival_drops, seed=seed, **keys)
        x, y, x_test, y_test = rows_of(plain)
        theirs = (LGBMRegressor(verbose=-1).fit(x, y).predict(x_test) - y_test.to_numpy()) ** 2
        sources = [TableSource(text=texts, seed=seed, **keys), *([plain] if rival_drops else [])]
        ours = [blend(source, risk.name).losses["test"] for source in sources]
        found.append([float(risk(own) / risk(theirs)) for own in ours])
        print(f"{path.name}, split {seed}, over LightGBM:", np.round(found[-1], 3), flush=True)
    print("geometric mean, with text and then without:", np.exp(np.log(found).mean(0)).round(3))


PARTS = {
    "ngrams": lambda folder: banking(folder, None),
    "backbone": lambda folder: banking(folder, MINILM),
    "salaries": lambda folder: beside(
        folder / "employee_salaries.csv.xz",
        "current_annual_salary",
        ["employee_position_title", "division"],
        [],
    ),
    "listings": lambda folder: beside(folder / "airbnb_nyc.csv.xz", "price", ["name"], ["name"]),
}

if __name__ == "__main__":
    print_hardware()
    logging.getLogger("riskrun").setLevel(logging.ERROR)
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]).resolve())
