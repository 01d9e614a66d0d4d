"""Copied rows void a certificate, and rows that recur by nature do not."""

import numpy as np
import pandas as pd
import pytest

from riskrun.data import TableSource
from riskrun.data.arrays import as_data


def measured(n, rare=0.12, seed=0):
    """Five continuous inputs that say nothing of the class."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(n, 5)).round(5), columns=list("abcde"))
    return rows.assign(y=np.where(rng.random(n) < rare, "fraud", "ok"))


def oversampled(rows, count):
    extra = rows[rows["y"] == "fraud"].sample(count, replace=True, random_state=0)
    return pd.concat([rows, extra])


def load(rows, test=None, **keys):
    rows.to_csv("t.csv", index=False)
    if test is not None:
        test.to_csv("u.csv", index=False)
        keys["test_path"] = "u.csv"
    return TableSource(path="t.csv", target="y", **keys).load()


def test_an_oversampled_table_gets_a_count_and_no_certificate(cli):
    rows = oversampled(measured(500), 380).reset_index(drop=True)
    splits = load(rows).splits
    train, test = (rows["a"][splits[name].ids - 1] for name in ("train", "test"))
    said = cli(
        "train dataset=table dataset.path=t.csv dataset.target=y epochs=1 plots=false",
        "output_dir=r",
    ).err
    assert f"{test.isin(train).sum()} of {len(test)} test rows are in training" in said
    cli("assess r loss=zero_one risks=[mean] plots=false output_dir=a")
    (row,) = pd.read_csv("a/risks.csv").itertuples()
    assert row.upper == np.inf and "not earned" in row.note


@pytest.mark.parametrize("copies", [2, 11, 40])
def test_any_number_of_copies_of_every_row(copies):
    assert set(load(pd.concat([measured(100)] * copies), val_fraction=0.2).dependent) == {
        "val",
        "test",
    }


def test_copies_of_a_rare_class_count_though_they_are_few():
    data = load(oversampled(measured(4000, rare=0.005), 60))
    count = int(data.dependent["test"].split()[0])
    assert count < np.sqrt(len(data.splits["test"]))


def test_a_table_that_was_split_after_oversampling():
    rows = oversampled(measured(500), 380).sample(frac=1, random_state=0)
    assert "in training" in load(rows[:700], rows[700:]).dependent["test"]


def test_only_the_held_out_part_must_be_free_of_copies():
    first, second = measured(300), measured(200, seed=1)
    assert not load(oversampled(first, 200), second).dependent
    found = load(first, oversampled(second, 150)).dependent
    assert found == {"test": "150 of 350 test rows are repeats of others among them"}


def test_copies_among_a_users_own_arrays():
    x = np.random.default_rng(0).normal(size=(100, 3))
    assert as_data(
        (x[:80], x[:80, 0]), None, test=(x[80:].repeat(3, 0), x[80:, 0].repeat(3))
    ).dependent


@pytest.mark.parametrize("seed", range(3))
def test_a_few_repeats_cost_nothing(seed):
    rows = measured(1000, seed=seed)
    assert not load(pd.concat([rows, rows[:20]]), seed=seed).dependent


def test_a_point_mass_is_no_copy():
    rows = measured(1500)
    rows[list("abcde")] *= np.random.default_rng(1).random((1500, 5)) < 0.3
    assert rows.duplicated().sum() > 150 and not load(rows).dependent


def test_columns_that_go_together_do_not_make_repeats_rare():
    """Each of 80 towns has its own five measurements, and people differ in little else."""
    rng = np.random.default_rng(0)
    rows = measured(80).sample(4000, replace=True, random_state=0)
    rows = rows.assign(job=rng.choice(list("pqrs"), 4000), y=rng.choice(["no", "yes"], 4000))
    assert not load(rows).dependent


@pytest.mark.parametrize("target", ["classes", "values"])
def test_rows_that_a_join_multiplied(caplog, target):
    rng = np.random.default_rng(0)
    customers = measured(400).assign(customer=np.arange(400))
    if target == "values":
        customers["y"] = rng.normal(size=400)
    rows = customers.loc[customers.index.repeat(rng.integers(1, 6, 400))]
    rows = rows.assign(amount=rng.normal(size=len(rows)))
    assert "share their target" in load(rows.drop(columns="customer")).dependent["test"]
    assert "dataset.cluster" in caplog.text
    assert "share their target" not in str(load(rows, cluster="customer").dependent)


def test_a_target_that_follows_a_rounded_input_is_no_join():
    rows = measured(2000)
    rows["a"] = rows["a"].round(2)
    assert not load(rows.assign(y=3 * rows["a"])).dependent
    assert not load(rows.assign(b=rows["a"] ** 2, y=np.where(rows["a"] > 0, "p", "n"))).dependent
