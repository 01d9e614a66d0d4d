"""``model=auto`` on new data, against LightGBM's defaults, and how its cost grows.

usage: bench_tables.py DIR [regression] [messy] [classes] [small] [time] [cost]

DIR holds the tables that docs/development.md lists. Rivals get the same rows.
"""

import logging
import sys
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import datasets
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from timing import measure_process, print_hardware

import riskrun
from riskrun import risks
from riskrun.cli.main import main
from riskrun.data import TableSource
from riskrun.runs.sweep import SweepFolder
from riskrun.sklearn import RiskClassifier

LEAKS = ["instant", "casual", "registered"]
#: Each table's target, and the columns that are left out.
TABLES = {
    "concrete": ("strength", []),
    "power_plant": ("output", []),
    "kin8nm": ("distance", []),
    "abalone": ("rings", []),
    "california": ("median_house_value", []),
    "bike": ("cnt", [*LEAKS, "dteday"]),
}
#: Tables with dates, hundreds of categories or a very skewed target. They are packed with xz.
MESSY_TABLES = {
    "king_county": ("price", []),
    "injury_claims": ("AggClaim", []),
    "employee_salaries": ("current_annual_salary", []),
}
#: The rival takes no dates, so it gets these columns as days.
DATES = {"date", "AccDate", "ReportDate", "FinDate", "date_first_hired", "last_review"}
SPLITS = (0, 1, 2)


def rows_of(source: TableSource) -> list[Any]:
    """The source's training and test rows as pandas reads them: x, y, then the test's x, y."""
    frame, splits = pd.read_csv(source.path).drop(columns=source.drop or []), source.load().splits
    target = frame.pop(source.target)
    for name in DATES.intersection(frame):
        frame[name] = (pd.to_datetime(frame[name]) - pd.Timestamp(0)).dt.days
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    return [
        part.iloc[splits[name].ids - 1] for name in ("train", "test") for part in (frame, target)
    ]


def blend(source: TableSource, objective: str, **keys: Any) -> Any:
    return riskrun.train("auto", source, objective=objective, risks=["mean"], **keys)


def swept(source: TableSource, objectives: list[str]) -> dict[str, np.ndarray]:
    """The test losses by kind of objective. A sweep's jobs share most of their members."""
    names = "path", "target", "task", "test_fraction", "seed", "infer"
    keys = {name: getattr(source, name) for name in names}
    keys["drop"] = f"[{','.join(source.drop or [])}]"
    words = [f"dataset.{key}={value}" for key, value in keys.items()]
    words += ["model=auto", f"objective={','.join(objectives)}", "risks=[mean]", "plots=false"]
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(StringIO()):
        assert main(["train", "-m", "dataset=table", *words, f"output_dir={scratch}/sweep"]) == 0
        runs = SweepFolder(Path(scratch, "sweep")).runs()
        return {run.config()["objective"]["kind"]: run.losses()["test"].losses for run in runs}


def regression(folder: Path, tables: dict[str, Any] = TABLES, suffix: str = "csv") -> None:
    risk, ratios = risks.CVaR(0.1), {}
    print("Test cvar_0.1 of the squared error under cvar_0.1, over that of LightGBM and of the")
    print("blend under mean; then its mean squared error over LightGBM's.")
    for name, (target, drop) in tables.items():
        found = []
        for seed in SPLITS:
            keys = {"target": target, "drop": drop, "task": "regression", "test_fraction": 0.25}
            source = TableSource(path=folder / f"{name}.{suffix}", seed=seed, infer=False, **keys)
            x, y, x_test, y_test = rows_of(source)
            theirs = (LGBMRegressor(verbose=-1).fit(x, y).predict(x_test) - y_test.to_numpy()) ** 2
            losses = swept(source, [risk.name, "mean"])
            ours, plain = losses["cvar"], losses["mean"]
            tails = [float(risk(ours) / risk(other)) for other in (theirs, plain)]
            found.append([*tails, ours.mean() / theirs.mean()])
        ratios[name] = np.exp(np.log(found).mean(0))
        print(
            f"{name:17}", ratios[name].round(3), "by split:", np.round(found, 3)[:, 0], flush=True
        )
    print("geometric mean", np.exp(np.log(list(ratios.values())).mean(0)).round(3))


def messy(folder: Path) -> None:
    regression(folder, MESSY_TABLES, "csv.xz")


def classes(folder: Path) -> None:
    for seed in SPLITS:
        keys = {"target": "income", "group": ["sex", "income"], "seed": seed}
        source = TableSource(path=folder / "adult.csv", **keys)
        x, y, x_test, y_test = rows_of(source)
        rival = LGBMClassifier(verbose=-1).fit(x, y)
        chances = {"LightGBM": rival.predict_proba(x_test)[:, 1]}
        for objective in ("mean", "group_max"):
            predicted = blend(source, objective).predict(x_test)
            chances[objective] = predicted[f"probability_{rival.classes_[1]}"].to_numpy()
        for name, chance in chances.items():
            right = (y_test == rival.classes_[1]) == (chance > 0.5)
            worst = right.groupby([x_test["sex"], y_test], observed=True).mean().min()
            print(
                f"adult, split {seed}, {name}: cross-entropy {log_loss(y_test, chance):.4f}, "
                f"accuracy {right.mean():.1%}, worst group {worst:.1%}",
                flush=True,
            )


def small(_: Path) -> None:
    """scikit-learn's own small tables, on which a few errors decide the cross-entropy."""
    for name in ("iris", "wine", "breast_cancer", "digits"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        found = []
        for seed in SPLITS:
            x_fit, x_test, y_fit, y_test = train_test_split(x, y, random_state=seed, stratify=y)
            models = RiskClassifier(objective="mean"), LGBMClassifier(verbose=-1)
            found.append(
                [log_loss(y_test, m.fit(x_fit, y_fit).predict_proba(x_test)) for m in models]
            )
        print(
            "{}: cross-entropy {:.3f}, LightGBM {:.3f}".format(name, *np.mean(found, 0)), flush=True
        )


def in_time(folder: Path) -> None:
    source = TableSource(path=folder / "bike.csv", target="cnt", drop=LEAKS, time="dteday")
    x, y, x_test, y_test = (
        part.drop(columns="dteday", errors="ignore") for part in rows_of(source)
    )
    rival = LGBMRegressor(objective="quantile", alpha=0.75, verbose=-1).fit(x, y)
    short = y_test.to_numpy() - rival.predict(x_test)
    losses = {"LightGBM": np.maximum(0.75 * short, -0.25 * short)}
    for objective in ("mean", "cvar_0.05"):
        losses[objective] = blend(source, objective, loss="pinball_0.75").losses["test"]
    for name, own in losses.items():
        print(f"bike by time, {name}: cvar_0.05 {risks.CVaR(0.05)(own):.1f}, mean {own.mean():.1f}")


def cost(_: Path) -> None:
    """The whole command with its plots, on a smooth table for which no member stops early."""
    found = []
    for rows in (15_000, 150_000):
        x, y = datasets.make_friedman1(rows, 10, noise=0.5, random_state=0)
        kind = np.random.default_rng(0).integers(8, size=rows)
        frame = (
            pd.DataFrame(x.round(5))
            .add_prefix("x")
            .assign(kind=[f"k{k}" for k in kind], y=y + kind)
        )
        with tempfile.TemporaryDirectory() as scratch:
            frame.to_csv(f"{scratch}/t.csv", index=False)
            words = [
                "train",
                "dataset=table",
                "dataset.target=y",
                "model=auto",
                "objective=cvar_0.1",
            ]
            paths = [f"dataset.path={scratch}/t.csv", f"output_dir={scratch}/run"]
            found.append(measure_process([sys.executable, "-m", "riskrun", *words, *paths]))
        print(f"{rows:,} rows: {found[-1][0]:.1f} s, {found[-1][1]:,.0f} MB", flush=True)
    print(
        "Ten times the rows: {:.1f}× the time, {:.1f}× the memory".format(*np.divide(*found[::-1]))
    )


if __name__ == "__main__":
    print_hardware()
    logging.getLogger("riskrun").setLevel(logging.ERROR)
    parts = {"regression": regression, "messy": messy, "classes": classes, "small": small}
    parts |= {"time": in_time, "cost": cost}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
