"""``predict`` marks the rows that lie outside what training saw."""

import numpy as np
import pandas as pd
import pytest

import riskrun
from riskrun.data import TableSource

USUAL = {"x": 5, "holey": 1, "fixed": 0.1, "town": "Ely", "kind": "a", "day": "2021-06-01"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rng, path, n = np.random.default_rng(0), tmp_path_factory.mktemp("familiar") / "t.csv", 300
    columns = {
        "x": rng.uniform(0, 10, n),
        "holey": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
        "fixed": 0.1,
        "town": ["Rye", *rng.choice(["Ely", "Hull"], n - 1)],
        "kind": rng.choice(["a", "b", ""], n),
        "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(365, size=n), "D"),
    }
    pd.DataFrame(columns).assign(y=rng.normal(size=n)).to_csv(path, index=False)
    source = TableSource(path=path, target="y", infer=False)
    return riskrun.train("linear", source, epochs=1, risks=[])


@pytest.mark.parametrize(
    ("column", "familiar", "unfamiliar"),
    [
        ("x", [-4, 0, 14], [-6, 16, 1e30, None, np.inf]),
        ("holey", [None, 3], [30]),
        ("fixed", [0.1, float(np.float32(0.1))], [0.11, 0, None]),
        ("town", ["Hull", "hull "], ["Paris", "Rye", "", "NA"]),
        ("kind", ["", "NA", "b"], ["c"]),
        ("day", ["2020-10-01", "2022-03-01"], ["2019-01-01", "2023-01-01", ""]),
    ],
)
def test_each_row_is_judged_by_itself(model, column, familiar, unfamiliar):
    rows = [USUAL | {column: value} for value in familiar + unfamiliar]
    expected = [False] * len(familiar) + [True] * len(unfamiliar)
    assert model.predict(rows)["unfamiliar"].tolist() == expected
    assert [model.predict(row)["unfamiliar"].item() for row in rows] == expected


def test_a_few_rows_in_memory_may_all_have_the_same_gap(model):
    assert model.predict([USUAL | {"x": None}] * 2)["unfamiliar"].all()


def test_a_kept_column_is_not_overwritten_by_an_output(model):
    found = model.predict(USUAL | {"unfamiliar": "mine"}, keep=["unfamiliar"])
    assert found.iloc[0, 1:].drop("prediction").to_dict() == {
        "unfamiliar_": "mine",
        "unfamiliar": False,
    }


def test_one_warning_counts_the_rows_and_gives_examples(model, caplog):
    model.predict([USUAL, USUAL])
    assert not caplog.text
    model.predict([USUAL, USUAL | {"x": 20}, USUAL | {"town": ""}, USUAL | {"day": "2031-01-01"}])
    assert caplog.text.count("3 row(s) are unfamiliar") == 1 and "row 2, 3, 4" in caplog.text
    assert "'x' in row 2 is 20, where training had about 0 to 10" in caplog.text
    assert "'town' in row 3 is missing" in caplog.text and "'day' in row 4 is far" in caplog.text
