"""``data=`` is judged on the rows that no model has seen, unless ``keep_seen`` says otherwise."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import houses

import riskrun
from riskrun.errors import InputError, NotCertified

TRAIN = "train dataset=table dataset.path=t.csv dataset.target=price epochs=1 plots=false"
TRAIN += " risks=[mean]"
QUICK = {"risks": ["mean"], "resamples": 100}


def survey(n, seed):
    """So few answers that every row repeats."""
    rng = np.random.default_rng(seed)
    a, b = rng.choice(list("xyz"), n, p=[0.7, 0.2, 0.1]), rng.choice(list("uv"), n)
    return pd.DataFrame({"a": a, "b": b, "price": np.where(rng.random(n) < 0.3, "high", "low")})


def train(cli, rows, keys="", name="run"):
    """The rows that the run was not fitted or selected on."""
    rows.to_csv("t.csv", index=False)
    cli(f"{TRAIN} {keys} output_dir={name}")
    used = pd.read_csv(f"{name}/splits.csv").query("split != 'test'")["id"]
    return rows.drop(used - 1)


def squared_error(run, rows):
    return ((riskrun.predict(run, rows)["prediction"].to_numpy() - rows["price"]) ** 2).mean()


def assessed_ids(result):
    return [column.examples.ids.tolist() for column in result.table.columns.values()]


def test_the_figure_is_that_of_the_unseen_rows(cli):
    rows, new = houses(300), houses(100, 1)
    unseen = pd.concat([train(cli, rows, "dataset.val_fraction=0.2"), new])
    pd.concat([rows, new]).sample(frac=1, random_state=0).to_csv("all.csv", index=False)
    assess = "assess run data=all.csv risks=[mean] resamples=100 plots=false"
    said = " ".join(cli(f"{assess} output_dir=a").err.split())
    assert "240 of the 400 rows" in said and "keep_seen=true" in said
    assert "240 of the 400 rows" in json.loads(Path("a/assessment.json").read_text())["statement"]
    (row,) = pd.read_csv("a/risks.csv").itertuples()
    assert row.value == pytest.approx(squared_error("run", unseen)) and row.upper < np.inf

    cli(f"{assess} keep_seen=true output_dir=kept")
    (row,) = pd.read_csv("kept/risks.csv").itertuples()
    assert row.value == pytest.approx(squared_error("run", pd.concat([rows, new])))
    assert row.upper == np.inf
    assert "is for the rows of data=" in cli("assess run keep_seen=true", code=2).err

    part = pd.concat([new, rows[:150]])
    assert len(riskrun.explain("run", part).all_rows) == 100 + (unseen[:60].index < 150).sum()
    assert len(riskrun.explain("run", part, keep_seen=True).all_rows) == 250
    keys = {"rule": "interval", "limit": 0.2}
    mixed, alone = (riskrun.control("run", x, **keys) for x in (pd.concat([rows, new]), unseen))
    pd.testing.assert_frame_equal(mixed.table, alone.table)


def test_clusters_that_are_given_as_an_array_follow_their_rows(cli):
    rows, new = houses(100), houses(200, 1)
    train(cli, rows, "dataset.test_fraction=0")
    clusters, keys = np.arange(300) // 2, {"rule": "interval", "limit": 0.2}
    mixed = riskrun.control("run", pd.concat([rows, new]), cluster=clusters, **keys)
    alone = riskrun.control("run", new, cluster=clusters[100:], **keys)
    pd.testing.assert_frame_equal(mixed.table, alone.table)


def test_rows_that_were_all_seen_are_refused(cli):
    train(cli, houses(), "dataset.test_fraction=0")
    for command in ("assess", "explain"):
        said = " ".join(cli(f"{command} run data=t.csv", code=2).err.split())
        assert "All 120 rows of data= were used to fit" in said and "keep_seen=true" in said
    with pytest.raises(NotCertified, match="all 120 rows"):
        riskrun.control("run", "t.csv", rule="interval", limit=0.2)
    kept = riskrun.assess_runs("run", data="t.csv", keep_seen=True, **QUICK)
    assert kept.risks["value"][0] == pytest.approx(squared_error("run", houses()))


def test_runs_are_compared_on_the_rows_that_none_has_seen(cli):
    rows = houses(400)
    first, second = (
        train(cli, rows, f"dataset.seed={k} dataset.test_fraction=0.5", f"run{k}") for k in (0, 1)
    )
    result = riskrun.assess_runs(["run0", "run1"], data="t.csv", **QUICK)
    shared = (first.index.intersection(second.index) + 1).tolist()
    assert assessed_ids(result) == [shared, shared] and len(result.comparisons) == 1
    assert len(riskrun.explain(["run0", "run1"], "t.csv").all_rows) == len(shared)


def test_rows_that_are_equal_by_chance_stay(cli):
    rows, new = survey(500, 0), survey(300, 1)
    test = train(cli, rows)
    assert assessed_ids(riskrun.assess_runs("run", data=new, **QUICK)) == [[*range(1, 301)]]
    longer = riskrun.assess_runs("run", data=pd.concat([rows, new]), **QUICK)
    assert assessed_ids(longer) == [[*(test.index + 1), *range(501, 801)]]
    with pytest.raises(InputError, match="cannot mend.*keep_seen=true"):
        riskrun.assess_runs("run", data=pd.concat([rows[:250], new]), **QUICK)


def test_the_rest_of_a_runs_own_file_is_no_better_than_its_test_split(cli):
    train(cli, survey(500, 0), "dataset.folds=3 dataset.fold=0")
    own, rest = (riskrun.assess_runs("run", data=x, **QUICK).risks for x in (None, "t.csv"))
    pd.testing.assert_frame_equal(own, rest)
    train(cli, survey(500, 0), "dataset.imbalance=4", "thinned")
    with pytest.raises(InputError, match="cannot mend"):  # it would be mostly the thinned class
        riskrun.assess_runs("thinned", data="t.csv", **QUICK)


@pytest.mark.parametrize("noise", [0, 0.01], ids=["exact", "near"])
def test_copies_of_training_rows_are_left_out_and_the_rest_certify_nothing(cli, noise):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1100, 5))
    rows = pd.DataFrame(values, columns=[*"abcd", "price"])
    repeated = rows[:300] + noise * rng.normal(size=(300, 5))
    train(cli, pd.concat([rows[:800], repeated], ignore_index=True), "dataset.test_fraction=0")
    copies = rows[:120] + noise * rng.normal(size=(120, 5))
    result = riskrun.assess_runs("run", data=pd.concat([rows[800:], copies]), **QUICK)
    assert assessed_ids(result) == [[*range(1, 301)]]
    assert result.risks["upper"][0] == np.inf
