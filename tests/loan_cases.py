"""A table whose errors can be foreseen, for the tests of rules, costs and new data."""

import numpy as np
import pandas as pd
from scipy import stats

from riskrun.cli.main import main

TRAIN = "train dataset=table plots=false risks=[mean] dataset.test_fraction=0.5 device=cpu"
#: For assessments whose bootstrap intervals do not matter.
QUICK = {"risks": ["mean"], "resamples": 100}


def loans(n, seed):
    """Errors grow with ``x``, and the classes are surer far from ``z`` = 0."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 1, n), rng.normal(size=n)
    frame = pd.DataFrame({"x": x, "z": z, "sex": rng.choice(["f", "m"], n)})
    frame["region"] = rng.choice(["=north", "<b>south"], n)
    frame["amount"] = 10 * z + (0.2 + 5 * x**2) * rng.normal(size=n)
    frame["paid"] = np.where(z + 0.5 * rng.normal(size=n) > 0, "yes", "no")
    return frame


def train_both(folder):
    """A regression ``amount`` and a classifier ``paid``, each with val and test splits."""
    loans(4000, 0).to_csv(folder / "t.csv", index=False)
    common = f"{TRAIN} optimizer=exact dataset.val_fraction=0.5 dataset.group=sex"
    common += f" dataset.path={folder}/t.csv"
    for target, other in (("amount", "paid"), ("paid", "amount")):
        words = f"dataset.target={target} dataset.drop=[{other}] output_dir={folder / target}"
        assert main([*common.split(), *words.split()]) == 0
    return folder


def held_out(run):
    ids = pd.read_csv(run / "splits.csv").query("split == 'test'")["id"]
    return pd.read_csv(run.parent / "t.csv").iloc[ids - 1].reset_index(drop=True)


def scores(n, seed):
    frame = loans(n, seed)
    chance = stats.norm.cdf(2 * frame["z"])
    prediction = np.where(chance > 0.5, "yes", "no")
    return frame[["sex"]].assign(target=frame["paid"], prediction=prediction, chance=chance)
