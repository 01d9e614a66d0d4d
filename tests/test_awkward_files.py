"""Files that were once misread or refused, through the commands themselves."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(2, 30)).round(2)
TABLE = pd.DataFrame({"x": X, "kind": np.resize(["p", "q", "r"], 30), "y": (X + Z).round(2)})
ERRORS = np.resize([1, 0, 0, 0, 0], 30)


def csv(table=TABLE, **options):
    return table.to_csv(**{"index": False} | options)


def r_style(delimiter):
    return csv(
        TABLE.rename(index="s{}".format), index=True, index_label=False, sep=delimiter, quoting=2
    )


@pytest.mark.parametrize(
    ("content", "target", "inputs"),
    [
        (csv(header=False), "column_3", "numbers column_1; categories column_2"),
        (csv(TABLE[["x", "y"]], header=False, sep=" "), "column_2", "numbers column_1"),
        ("# " + csv(TABLE[["x", "y"]], sep=" "), "y", "numbers x"),
        ("# " + csv(), "y", "numbers x; categories kind"),
        (r_style(" "), "y", "numbers x; categories kind"),
        (r_style("\t"), "y", "numbers x; categories kind"),
        (gzip.compress(csv().encode(), mtime=0), "y", "numbers x; categories kind"),
        (TABLE.to_json(orient="records", lines=True), "y", "numbers x; categories kind"),
        (csv(TABLE.assign(kind=np.arange(1001, 1031))), "y", "numbers x"),
        (csv(TABLE.assign(kind=np.resize(["010", "020"], 30))), "y", "numbers x; categories kind"),
        (
            csv(TABLE.assign(kind=pd.date_range("2021-03-01", periods=30))),
            "y",
            "numbers x; dates kind",
        ),
    ],
    ids=lambda value: repr(value[:16]),
)
def test_training_gets_every_row_and_the_right_columns(cli, content, target, inputs):
    Path("t").write_bytes(content if isinstance(content, bytes) else content.encode())
    keys = f"dataset.path=t dataset.target={target} dataset.test_fraction=0 epochs=0 plots=false"
    assert f"from {inputs}." in cli(f"train dataset=table {keys} risks=[mean] output_dir=r").out
    saved = json.loads(Path("r/dataset.json").read_text())
    assert saved["splits"]["train"]["size"] == 30
    assert saved["task"]["shift"] == pytest.approx(TABLE["y"].mean())


@pytest.mark.parametrize(
    "content",
    [
        csv(pd.Series(ERRORS), header=False),
        csv(pd.Series(ERRORS[::-1]), header=False),
        csv(pd.Series(ERRORS), index=True),
        csv(
            pd.Series(ERRORS * 0.95 + 0.01).rename(index="i{}.png".format), index=True, header=False
        ),
        csv(pd.DataFrame({"doc_id": range(30), "a_wrong": ERRORS > 0})),
        pd.DataFrame({"doc_id": range(30), "nll": ERRORS}).to_json(orient="records", lines=True),
    ],
    ids=lambda value: repr(value[:16]),
)
def test_assessment_gets_every_loss(cli, content):
    Path("l.txt").write_text(content)
    cli("assess losses=l.txt loss_bound=1 plots=false risks=[mean] output_dir=a")
    assert pd.read_csv("a/risks.csv")["value"].tolist() == pytest.approx([0.2])
