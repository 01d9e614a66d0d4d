"""How the terminal and the pages write numbers, and what they say where nothing was tested."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from riskrun import errors
from riskrun.reports import wording


def test_large_squared_errors_are_written_out_and_their_roots_are_named(cli):
    signs = np.resize([1, -1], 200)
    for name, error in (("a", 121_067), ("b", 500_000)):
        frame = pd.DataFrame({"target": 1e6 * np.arange(200.0) + 0.5})
        misses = error * signs + np.arange(200) % 3 - 1
        frame.assign(prediction=frame["target"] + misses).to_csv(f"{name}.csv", index=False)
    for files, sentence in (
        ("a.csv", "The RMSE is 121,067, with"),
        ("[a.csv,b.csv]", "Its RMSE is 121,067 against 500,000."),
    ):
        out = cli(
            f"assess predictions={files} risks=[mean] plots=false output_dir=o{len(files)}"
        ).out
        for text in (" ".join(out.split()), Path(f"o{len(files)}/report.html").read_text("utf-8")):
            assert sentence in text and "14,657,2" in text and not re.search(r"\de\+\d", text)


@pytest.mark.parametrize("share", [-0.0, -1e-16])
def test_zero_has_no_sign(share):
    assert (errors.percent(share), wording.percent(share)) == ("0%", "0.00%")


def test_confidence_gets_no_verdict_where_it_was_not_tested(cli):
    rows = "".join(f"{k % 2},{0.99 if k % 2 or k < 20 else 0.01}\n" for k in range(100))
    Path("p.csv").write_text(f"target,probability\n{rows}")
    out = " ".join(
        cli("assess predictions=p.csv risks=[mean] plots=false output_dir=o").out.split()
    )
    assert "mean probability of 99.0%, and 90.0% are right. These examples allow no test" in out
    assert "not shown to be over" not in out + Path("o/report.html").read_text("utf-8")
