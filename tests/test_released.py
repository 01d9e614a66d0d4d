"""Folders that a release wrote keep opening, with the numbers that the release itself gave.

``released/format1`` and its ``expected.json`` come from commit fc95237. Never regenerate them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT

import riskrun

FORMAT_1 = ROOT / "tests/released/format1"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text("utf-8"))
RISKS = ["mean", "cvar_0.2", "hrm"]
# Another processor rounds float32 arithmetic differently.
CLOSE = {"rtol": 2e-4, "atol": 1e-5}
each_folder = pytest.mark.parametrize("name", ["table", "images", "sweep"])


@pytest.fixture(autouse=True)
def copied(scratch):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)


def assert_risks(assessment, expected):
    found = assessment.risks[["model", "risk", "value"]]
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, columns=found.columns), **CLOSE)


@each_folder
def test_it_reports(cli, name):
    cli(f"report {name}")
    summary = pd.read_csv(f"{name}/summary.csv")
    assert dict(zip(summary["run"], summary["status"], strict=True)) == EXPECTED[name]["statuses"]
    stored = pd.read_csv(Path(EXPECTED[name]["run"], "metrics.csv")).iloc[-1]
    reported = summary.query("status == 'done' and split == 'test'").iloc[0]
    assert reported["cvar_0.2"] == pytest.approx(stored["cvar_0.2"])


@each_folder
def test_it_predicts(name):
    case = EXPECTED[name]
    found = riskrun.predict(case["run"], case["input"])
    pd.testing.assert_frame_equal(
        found, pd.DataFrame(case["predictions"]), check_dtype=False, **CLOSE
    )


@each_folder
def test_it_is_assessed_from_its_saved_losses_and_from_its_data(name):
    for loss, expected in EXPECTED[name]["assessed"].items():
        result = riskrun.assess_runs(name, loss=loss, risks=RISKS)
        assert_risks(result, expected["risks"])
        for model, losses in expected["losses"].items():
            np.testing.assert_allclose(result.table.columns[model].losses, losses, **CLOSE)


@each_folder
def test_it_resumes(cli, name):
    cli(f"resume {name}" + ("" if name == "sweep" else " epochs=8"))
    for run, metrics in EXPECTED[name]["resumed"].items():
        pd.testing.assert_frame_equal(
            pd.read_csv(Path(run, "metrics.csv")), pd.DataFrame(metrics), **CLOSE
        )
    # What was resumed still reads its data as it did.
    other = list(EXPECTED[name]["assessed"])[-1]
    assert np.isfinite(riskrun.assess_runs(name, loss=other, risks=RISKS).risks["value"]).all()
    case = EXPECTED[name]
    assert list(riskrun.predict(case["run"], case["input"])) == list(case["predictions"])


def test_an_assessments_loss_table_is_assessed_again():
    assert_risks(riskrun.assess("assessment/loss_table.npz", risks=RISKS), EXPECTED["assessment"])
    stored = pd.read_csv("assessment/risks.csv")["value"]
    again = riskrun.assess("assessment/loss_table.npz", risks=RISKS, loss_bound=20000, clip=True)
    np.testing.assert_allclose(again.risks["value"], stored)
