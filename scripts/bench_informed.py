"""What rules gain from costs, groups, the target's range and a file's other columns.

usage: python scripts/bench_informed.py DATA_FOLDER

Half of each table is kept back. Models and rules see only the other half, and the figures are
measured on the half that was kept back.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import riskrun
from riskrun.bounds.means import mean_above
from riskrun.data import TableSource
from riskrun.errors import NotCertified
from riskrun.models.rules import Abstention, Rule

COSTS = [[0, 1], [5, 0]]


def trained(table: pd.DataFrame, target: str, folder: Path) -> pd.DataFrame:
    """Train boosted trees into ``folder``, and return the rows that are kept back."""
    used = table.sample(frac=0.5, random_state=0)
    used.to_csv(path := folder.with_suffix(".csv"), index=False)
    source = TableSource(path=path, target=target, test_fraction=0.3, val_fraction=0.25)
    riskrun.train("trees", source, risks=["mean"], plots=False, output_dir=folder)
    return table.drop(used.index).reset_index(drop=True)


def abstention(data: Path, folder: Path) -> None:
    new = trained(pd.read_csv(data / "adult.csv"), "income", folder / "adult")
    riskrun.calibrate(folder / "adult", costs=COSTS, plots=False, output_dir=folder / "costed")
    classes = riskrun.load(folder / "adult").classes
    truth = new["income"].str.strip().map(classes.index)

    def show(label: str, run: str, **keys: Any) -> None:
        label = f"{label:34} limit {keys['limit']:<5}"
        try:
            found = riskrun.control(folder / run, rule="abstain", **keys).predict(new)
        except NotCertified:
            print(label, "not certified")
            return
        matrix = np.array(COSTS) if run == "costed" else 1 - np.eye(2)
        losses = pd.Series(matrix[truth, found["prediction"].map(classes.index)])
        groups = new.assign(prediction=found["prediction"], all=0)
        risk = losses[~found["abstain"]].groupby(groups[keys.get("each", "all")]).mean().max()
        print(f"{label} answered {1 - found['abstain'].mean():.1%}  risk {risk:.3f}")

    for limit in (0.05, 0.1, 0.15, 0.2):
        with patch.object(Abstention, "suited_to", Rule.suited_to):
            show("costs, by confidence", "costed", loss="cost", limit=limit)
        with patch("riskrun.bounds.certifier.gaffke_above", mean_above):
            show("costs, with the betting bound", "costed", loss="cost", limit=limit)
        show("costs, by expected cost", "costed", loss="cost", limit=limit)
    for each, limit in (("sex", 0.05), ("sex", 0.1), ("prediction", 0.1)):
        for thresholds in ("shared", "auto"):
            label = f"each={each} thresholds={thresholds}"
            show(label, "adult", each=each, limit=limit, thresholds=thresholds)


def intervals(data: Path, folder: Path) -> None:
    table = pd.read_csv(data / "bike.csv").drop(columns=["casual", "registered", "instant"])
    new = trained(table.drop(columns="dteday", errors="ignore"), "cnt", folder / "bike")

    def show(label: str, rule: Any, rows: pd.DataFrame) -> None:
        lower, upper = rule.predict(rows)[["lower", "upper"]].to_numpy().T
        covered = rows["cnt"].between(lower, upper).mean()
        below, width = np.mean(lower < 0), np.mean(upper - lower)
        print(f"{label:34} below 0 {below:.1%}  width {width:.1f}  covered {covered:.1%}")

    keys = {"rule": "interval", "limit": 0.1}
    for ends in ([None, None], "auto"):
        show(
            f"target_range={ends}", riskrun.control(folder / "bike", target_range=ends, **keys), new
        )
    frame = new.assign(prediction=riskrun.predict(folder / "bike", new)["prediction"])
    first, later = frame[::2], frame[1::2]
    for features in ([], None):
        rule = riskrun.control(predictions=first, target="cnt", features=features, **keys)
        show(f"a file, features={features}", rule, later)
    print(rule.notes[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        abstention(Path(sys.argv[1]), Path(scratch))
        intervals(Path(sys.argv[1]), Path(scratch))
