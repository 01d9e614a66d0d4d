"""A released run's own configuration trains that run again."""

import shutil

import pandas as pd
import pytest
from support import ROOT


@pytest.mark.parametrize(
    "name",
    [
        *("format1/table", "format1_rules/columns", "format1_rules/deep"),
        *("format2/trees", "format2_rules/columns", "format2_rules/test_in_test"),
        *("format3/values", "format3/unfinished"),
    ],
)
def test_a_released_run_is_repeated_with_the_same_numbers(cli, name):
    folder = ROOT / "tests/released" / name
    shutil.copytree(folder.parent / "inputs", "inputs")
    keys = "plots=false keep_rows=true output_dir=again"  # two of these have rare categories
    cli(f"train --config-name config {keys} --config-dir", folder)
    stored = pd.read_csv(folder / "metrics.csv")
    found = pd.read_csv("again/metrics.csv")[list(stored)][: len(stored)]
    # Another processor rounds float32 arithmetic differently.
    pd.testing.assert_frame_equal(found, stored, rtol=5e-4, atol=5e-5)
