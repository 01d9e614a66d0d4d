"""``worst_group_accuracy``, and choosing an epoch or a setting by an accuracy."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import riskrun

WORST = "worst_group_accuracy"
TRAIN = "train dataset=table dataset.path=rows.csv dataset.target=y plots=false risks=[mean]"
GROUPED = f"{TRAIN} dataset.group=[y,place] dataset.val_fraction=0.3 lr=0.3"


@pytest.fixture(autouse=True)
def rows(scratch):
    """``place`` follows the class in most rows, and ``x`` is a weaker, honest sign of it."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 400)
    place = np.where(rng.random(400) < 0.75, y, 1 - y)
    frame = pd.DataFrame({"x": rng.normal(1.5 * y).round(3), "place": place, "y": y})
    frame["w"] = rng.integers(1, 4, 400) * (1 - y * (1 - place))  # one group has no weight
    frame.to_csv("rows.csv", index=False)
    return frame


def by_hand(run, rows, weight=None):
    splits = pd.read_csv(f"{run}/splits.csv").query("split == 'test'")
    right = riskrun.predict(run, "rows.csv")["prediction"].astype(int) == rows["y"]
    test = rows.assign(right=right, w=rows[weight] if weight else 1).iloc[splits["id"] - 1]
    groups = test.query("w > 0").groupby(["y", "place"])
    return min(np.average(group["right"], weights=group["w"]) for _, group in groups)


def test_every_table_has_the_least_accuracy_of_a_group(cli, rows):
    shown = cli(f"{GROUPED} dataset.weight=w epochs=8 output_dir=run").out
    expected = by_hand("run", rows, "w")
    metrics = pd.read_csv("run/metrics.csv")
    assert list(metrics) == ["epoch", "split", "objective", "accuracy", "mean", WORST]
    assert metrics[WORST].iloc[-1] == pytest.approx(expected)
    assert 0 < expected < metrics["accuracy"].iloc[-1]
    assert f"{expected:.1%}" in next(line for line in shown.splitlines() if WORST in line)
    assert pd.read_csv("run/baseline.csv")[WORST].eq(0).all()

    first, summary = riskrun.report("run").tables[0], pd.read_csv("run/summary.csv")
    assert list(summary)[-2:] == ["error", WORST]
    assert summary[WORST].iloc[-1] == pytest.approx(expected)
    assert first.rows[0][first.header.index(WORST)] == f"{expected:.1%}"

    assessed = cli("assess run risks=[mean] resamples=100 plots=false output_dir=seen").out
    assert f"{expected:.2%}" in assessed
    (model,) = json.loads(Path("seen/assessment.json").read_text())["models"].values()
    assert model[WORST] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["accuracy", WORST])
def test_select_keeps_the_first_epoch_of_the_highest_accuracy(cli, rows, name):
    cli(f"{GROUPED} dataset.drop=[w] select={name} epochs=12 output_dir=run")
    metrics = pd.read_csv("run/metrics.csv").set_index(["split", "epoch"])
    chosen = json.loads(Path("run/run.json").read_text())["best_epoch"]
    assert chosen == metrics.loc["val", name].idxmax() != metrics.loc["val", name].idxmin()
    assert by_hand("run", rows) == pytest.approx(metrics.loc[("test", chosen), WORST])


def test_tuning_keeps_the_more_accurate_setting(cli):
    for lr in ("0.000001", "1"):
        cli(f"{GROUPED} select=accuracy epochs=6 lr={lr} output_dir=lr{lr}")
    report = riskrun.report(sorted(Path().glob("lr*")), tune=["lr"], output_dir="both")
    assert report.tables[0].notes[0] == "Chosen on val: lr=1.0, by accuracy."


def test_an_accuracy_needs_classes_and_the_worst_group_needs_groups(cli, refused):
    assert "needs groups. Set dataset.group" in refused(f"{TRAIN} select={WORST}")
    assert "needs classes" in refused(f"{TRAIN} dataset.target=x select=accuracy")
    cli(f"{TRAIN} epochs=1 output_dir=run")
    assert WORST not in pd.read_csv("run/metrics.csv")


def test_a_run_begun_without_the_column_keeps_its_own_and_its_report_gains_it(cli, rows):
    cli(f"{GROUPED} dataset.drop=[w] epochs=2 schedule=constant output_dir=run")
    state = torch.load("run/checkpoint.pt")
    logs = state["history"]["logs"]
    logs["metrics"] = [re.sub(r",[^,\n]*\n", "\n", text) for text in logs["metrics"]]
    torch.save(state, "run/checkpoint.pt")
    cli("resume run epochs=5")
    metrics = pd.read_csv("run/metrics.csv")
    assert list(metrics) == ["epoch", "split", "objective", "accuracy", "mean"]
    assert metrics["epoch"].max() == 5 and WORST not in pd.read_csv("run/baseline.csv")
    cli("report run")
    reported = pd.read_csv("run/summary.csv")
    assert reported[WORST].iloc[-1] == pytest.approx(by_hand("run", rows))
