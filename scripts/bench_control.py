"""``riskrun control`` beside MAPIE, on real data. Usage: bench_control.py DATA [PART ...]"""

import logging
import sys
import tarfile
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from mapie.classification import SplitConformalClassifier
from mapie.regression import ConformalizedQuantileRegressor
from mapie.risk_control import BinaryClassificationController
from sklearn.base import BaseEstimator, ClassifierMixin

import riskrun
from riskrun.data import TableSource
from riskrun.errors import NotCertified

SAMPLES = 20
TABLES = {
    "king_county.csv.xz": "price",
    "injury_claims.csv.xz": "AggClaim",
    "california.csv": "median_house_value",
    "abalone.csv": "rings",
}


def show(rows: list[dict]) -> None:
    print(pd.DataFrame(rows).round(3).to_string(index=False), end="\n\n", flush=True)


def riskrun_threshold(sample: pd.DataFrame, limit: float, seed: int) -> float:
    try:
        result = riskrun.control(predictions=sample, rule="abstain", limit=limit, seed=seed)
    except NotCertified:
        return np.inf
    return result.table["threshold"][0]


def mapie_threshold(sample: pd.DataFrame, limit: float, seed: int) -> float:
    """An answer counts as a positive, so the share of right answers is the precision."""
    controller = BinaryClassificationController(
        lambda x: np.column_stack([1 - x, x]), "precision", 1 - limit, confidence_level=0.95
    )
    right = (sample["true_label"] == sample["pred_label"]).astype(int)
    controller.calibrate(sample["confidence"].to_numpy(), right)
    return np.inf if controller.best_predict_param is None else controller.best_predict_param


def abstention(data: Path, scratch: Path) -> None:
    """The share of all 50,000 images answered, by a threshold chosen on a sample of them."""
    with tarfile.open(data / "imagenet-predictions.tar.xz") as archive:
        members = sorted((m for m in archive if m.name.endswith(".csv")), key=lambda m: m.name)
        models = [pd.read_csv(archive.extractfile(member)) for member in members]
    rows = []
    for limit, size in ((0.05, 2000), (0.05, 10_000), (0.1, 500), (0.1, 2000)):
        row, rng = {"limit": limit, "rows": size}, np.random.default_rng(0)
        results = {riskrun_threshold: [], mapie_threshold: []}
        for frame in models:
            wrong = frame["true_label"] != frame["pred_label"]
            for seed in range(SAMPLES):
                sample = frame.sample(size, random_state=rng).reset_index(drop=True)
                for method, own in results.items():
                    answered = frame["confidence"] >= method(sample, limit, seed)
                    own.append((answered.mean(), wrong[answered].mean() > limit))
        for name, own in zip(("riskrun", "MAPIE"), results.values(), strict=True):
            row[name], row[f"{name} broke"] = np.mean(own, 0)
        rows.append(row)
    show(rows)


def interval_figures(name: str, y: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> dict:
    outside = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    score = np.mean(upper - lower + 20 * outside)
    return {f"{name} covers": np.mean(outside == 0), f"{name} score": score}


def as_numbers(frame: pd.DataFrame) -> np.ndarray:
    """Text becomes its rank, which keeps ISO dates in their order."""
    text = frame.select_dtypes(exclude="number").columns
    return frame.assign(**{c: frame[c].rank(method="dense") for c in text}).to_numpy(float)


def intervals(data: Path, scratch: Path) -> None:
    """Both fit on the same 60% and calibrate on the same 20%. The other 20% judge them."""
    rows = []
    for file, target in TABLES.items():
        frame = pd.read_csv(data / file).sample(frac=1, random_state=0).reset_index(drop=True)
        known, fresh = frame[: int(0.8 * len(frame))], frame[int(0.8 * len(frame)) :]
        known.to_csv(path := scratch / "table.csv", index=False)
        source = TableSource(path=path, target=target, task="regression", test_fraction=0.25)
        run = riskrun.train("auto", source, risks=[], plots=False, output_dir=scratch / file).path
        found = riskrun.control(run, rule="interval", limit=0.1).predict(fresh)
        truth = fresh[target].to_numpy()
        ours = interval_figures("riskrun", truth, *found[["lower", "upper"]].to_numpy().T)

        ids = pd.read_csv(run / "splits.csv").groupby("split")["id"]
        train, test = (ids.get_group(name).to_numpy() - 1 for name in ("train", "test"))
        x, y = as_numbers(frame.drop(columns=target)), frame[target].to_numpy()
        trees = LGBMRegressor(objective="quantile", alpha=0.5, verbosity=-1)
        mapie = ConformalizedQuantileRegressor(trees, confidence_level=0.9).fit(x[train], y[train])
        ends = mapie.conformalize(x[test], y[test]).predict_interval(x[len(known) :])[1][..., 0]
        theirs = interval_figures("MAPIE", truth, *ends.T)
        ratio = ours["riskrun score"] / theirs["MAPIE score"]
        rows.append({"table": file.partition(".")[0], **ours, **theirs, "ratio": ratio})
    show(rows)
    print(f"Geometric mean: {np.exp(np.log([row['ratio'] for row in rows]).mean()):.3f}\n")


class Given(ClassifierMixin, BaseEstimator):
    """A classifier whose inputs are its probabilities."""

    def fit(self, x: np.ndarray, y: np.ndarray) -> "Given":
        self.classes_, self.n_features_in_ = np.unique(y), x.shape[1]
        return self

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return x / x.sum(1, keepdims=True)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return x.argmax(1)


def sets(data: Path, scratch: Path) -> None:
    """Half of the 10,000 images choose the 95% sets, and the other half judge them."""
    frame, rows = pd.read_csv(data / "cifar10_probabilities.csv.xz"), []
    for seed in range(SAMPLES):
        shuffled = frame.sample(frac=1, random_state=seed).reset_index(drop=True)
        known, fresh = shuffled[:5000], shuffled[5000:].reset_index(drop=True)
        for name, keys in (("riskrun each=class", {"each": "class"}), ("riskrun", {})):
            result = riskrun.control(predictions=known, rule="set", limit=0.05, **keys)
            found = result.predict(fresh.drop(columns="label"))["set"]
            covers = [str(y) in own for y, own in zip(fresh["label"], found, strict=True)]
            rows.append((name, found.map(len).mean(), covers, fresh["label"]))
        x = shuffled.filter(like="probability").to_numpy()
        names = [c.removeprefix("probability_") for c in shuffled.filter(like="probability")]
        y = pd.Index(names).get_indexer(shuffled["label"].astype(str))
        mapie = SplitConformalClassifier(Given().fit(x, y), confidence_level=0.95, prefit=True)
        kept = mapie.conformalize(x[:5000], y[:5000]).predict_set(x[5000:])[1][..., 0]
        rows.append(("MAPIE", kept.sum(1).mean(), kept[range(5000), y[5000:]], fresh["label"]))
    figures = []
    for name, size, covers, labels in rows:
        worst = pd.Series(covers).groupby(labels).mean().min()
        figures.append((name, size, np.mean(covers), worst, worst >= 0.95))
    columns = ["method", "size", "covers", "worst class", "covers every class"]
    show(pd.DataFrame(figures, columns=columns).groupby("method", as_index=False).mean())


def groups(data: Path, scratch: Path) -> None:
    """At most 5% wrong among the answered rows of each sex, around the default blend."""
    rows = []
    for seed in range(3):
        source = TableSource(path=data / "adult.csv", target="income", seed=seed)
        run = riskrun.train("auto", source, risks=[], plots=False, output_dir=scratch / str(seed))
        table = riskrun.control(run.path, rule="abstain", limit=0.05, each="sex").table
        rows.append({"split": seed, **dict(zip(table["group"], table["answered"], strict=True))})
    show(rows)


def speed(data: Path, scratch: Path) -> None:
    """Seconds from a file of predictions to the run's folder, with its page."""
    rng, rows = np.random.default_rng(0), []
    for size in (1000, 50_000, 500_000):  # the first imports what is needed
        chances = rng.dirichlet(np.full(10, 0.05), size)
        frame = pd.DataFrame(chances).add_prefix("probability_").round(6)
        frame["label"] = (chances.cumsum(1) < rng.random(size)[:, None]).sum(1).clip(max=9)
        frame.assign(sex=rng.choice(["f", "m"], size)).to_csv(scratch / "classes.csv", index=False)
        values = pd.DataFrame({"prediction": rng.uniform(1, 9, size)})
        values["target"] = values["prediction"] * rng.lognormal(0, 0.3, size)
        values.to_csv(scratch / "values.csv", index=False)
        jobs = {
            "abstain": ("classes", {"rule": "abstain", "limit": 0.15, "each": "sex"}),
            "cvar": (
                "classes",
                {"rule": "abstain", "limit": 1.2, "loss": "brier", "risk": "cvar_0.2"},
            ),
            "set": ("classes", {"rule": "set", "limit": 0.1, "each": "class"}),
            "interval": ("values", {"rule": "interval", "limit": 0.1}),
        }
        row = {"rows": size}
        for name, (file, keys) in jobs.items():
            started, folder = time.perf_counter(), scratch / f"{name}{size}"
            riskrun.control(predictions=scratch / f"{file}.csv", output_dir=folder, **keys)
            row[name] = time.perf_counter() - started
        rows.append(row)
    show(rows[1:])


def main() -> None:
    logging.getLogger("riskrun").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (abstention, intervals, sets, groups, speed)}
    for name in sys.argv[2:] or parts:
        print(f"{name}: {parts[name].__doc__}")
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(sys.argv[1]), Path(scratch))


if __name__ == "__main__":
    main()
