"""Files that are easily misread or refused, through training and assessment."""

import gzip
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from riskrun.data import TableSource
from riskrun.evaluation.files.losses import LossFile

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
def test_training_gets_every_row_and_the_right_columns(caplog, content, target, inputs):
    Path("t").write_bytes(content if isinstance(content, bytes) else content.encode())
    caplog.set_level(logging.INFO, "riskrun")
    data = TableSource(path="t", target=target, test_fraction=0).load()
    assert f"from {inputs}." in caplog.text and len(data.splits["train"]) == 30
    assert data.task.shift == pytest.approx(TABLE["y"].mean())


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
def test_assessment_gets_every_loss(content):
    Path("l.txt").write_text(content)
    (column,) = LossFile(losses=[Path("l.txt")]).read().columns.values()
    assert (len(column.losses), float(column.losses.mean())) == (30, pytest.approx(0.2))
