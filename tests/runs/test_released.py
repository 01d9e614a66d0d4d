"""Folders that a release wrote keep opening, with the numbers that the release itself gave.

``released/format1`` and its ``expected.json`` come from commit fc95237, and ``released/format2``
from commit 8a2cadd. Never regenerate them. Intervals and verdicts may improve, so none is frozen.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT

import riskrun

RISKS = ["mean", "cvar_0.2", "hrm"]
# Another processor rounds float32 arithmetic differently.
CLOSE = {"rtol": 2e-4, "atol": 1e-5}
FOLDERS = [
    *(f"format1/{name}" for name in ("table", "images", "sweep")),
    *(f"format2/{name}" for name in ("blend", "class_blend", "trees", "exact", "sweep")),
    *(f"format2/{name}" for name in ("calibrated", "calibrated_trees")),
]


def copy_release(release):
    shutil.copytree(ROOT / "tests/released" / release, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text("utf-8"))


@pytest.fixture(params=FOLDERS)
def case(request, scratch):
    """What the release gave for the folder ``name``, which is copied here with its inputs."""
    release, name = request.param.split("/")
    return {"name": name, "release": release, **copy_release(release)[name]}


def assert_risks(assessment, expected):
    found = assessment.risks[["model", "risk", "value"]]
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, columns=found.columns), **CLOSE)


def released_columns(case):
    """The predictions, without the column that a table's have gained since."""
    return riskrun.predict(case["run"], case["input"]).drop(columns="unfamiliar", errors="ignore")


def assert_predicts(case):
    found, expected = released_columns(case), pd.DataFrame(case["predictions"])
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, **CLOSE)


def test_it_reports(cli, case):
    cli("report", case["name"])
    summary = pd.read_csv(Path(case["name"], "summary.csv"))
    assert dict(zip(summary["run"], summary["status"], strict=True)) == case["statuses"]
    stored = pd.read_csv(Path(case["run"], "metrics.csv")).iloc[-1]
    reported = summary.query("status == 'done' and split == 'test'").iloc[0]
    assert reported["cvar_0.2"] == pytest.approx(case.get("reported", stored["cvar_0.2"]))


def test_it_predicts(case):
    assert_predicts(case)


def test_opening_it_changes_no_file(case):
    def contents():
        return {
            path: path.read_bytes() for path in Path(case["name"]).rglob("*.*") if path.is_file()
        }

    before = contents()
    riskrun.predict(case["run"], case["input"])
    assert contents() == before


def test_it_is_assessed_from_its_saved_losses_and_from_its_data(case):
    for loss, expected in case["assessed"].items():
        result = riskrun.assess_runs(case["name"], loss=loss, risks=RISKS)
        assert_risks(result, expected["risks"])
        for model, losses in expected["losses"].items():
            np.testing.assert_allclose(result.table.columns[model].losses, losses, **CLOSE)


def test_it_resumes(cli, case):
    name = case["name"]
    more_epochs = case.get("resume", "" if name == "sweep" else "epochs=8")
    is_complete = name != "sweep" and not more_epochs
    if is_complete:  # as a kill after the last checkpoint leaves it
        record = Path(name, "run.json")
        record.write_text(record.read_text().replace('"done"', '"running"'))
        Path(name, "model.pt").unlink()
    cli(f"resume {name} {more_epochs}")
    for run, metrics in case["resumed"].items():
        found = pd.read_csv(Path(run, "metrics.csv"))
        if run == "sweep/group_max,seed=2":  # it had not begun, so it has the newer last column
            assert found.columns[-1] == "worst_group_accuracy"
            found = found.iloc[:, :-1]
        pd.testing.assert_frame_equal(found, pd.DataFrame(metrics), **CLOSE)
    # What was resumed still reads its data as it did.
    other = list(case["assessed"])[-1]
    assert np.isfinite(riskrun.assess_runs(name, loss=other, risks=RISKS).risks["value"]).all()
    assert list(released_columns(case)) == list(case["predictions"])
    if is_complete:
        assert_predicts(case)


def test_an_assessments_loss_table_is_assessed_again():
    expected = copy_release("format1")["assessment"]
    assert_risks(riskrun.assess("assessment/loss_table.npz", risks=RISKS), expected)
    stored = pd.read_csv("assessment/risks.csv")["value"]
    again = riskrun.assess("assessment/loss_table.npz", risks=RISKS, loss_bound=20000, clip=True)
    np.testing.assert_allclose(again.risks["value"], stored)
