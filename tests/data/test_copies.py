"""Copied rows void a certificate, and rows that recur by nature do not."""

import numpy as np
import pandas as pd
import pytest
from support import assert_same_run

from riskrun.data import TableSource
from riskrun.data.arrays import CustomSource, as_data
from riskrun.data.holdout import with_val_split
from riskrun.data.overlap import HAS_COPIES
from riskrun.errors import InputError
from riskrun.training.blend.member import assign_folds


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
    splits = load(rows, infer=False).splits
    train, test = (rows["a"][splits[name].ids - 1] for name in ("train", "test"))
    said = cli(
        "train dataset=table dataset.path=t.csv dataset.target=y epochs=1 plots=false",
        "dataset.infer=false",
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
    rows = oversampled(measured(4000, rare=0.005), 60)
    assert load(rows).dependent == {"test": HAS_COPIES}
    data = load(rows, infer=False)
    count = int(data.dependent["test"].split()[0])
    assert count < np.sqrt(len(data.splits["test"]))


def test_a_table_that_was_split_after_oversampling():
    rows = oversampled(measured(500), 380).sample(frac=1, random_state=0)
    assert "in training" in load(rows[:700], rows[700:], infer=False).dependent["test"]
    data = load(rows[:700], rows[700:])
    assert len(data.splits["test"]) == 180 and "repeats of others" in data.dependent["test"]
    is_new = ~rows["a"][:700].isin(rows["a"][700:])
    assert data.splits["train"].ids.tolist() == (np.flatnonzero(is_new) + 1).tolist()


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


def orders(target="classes"):
    """A row for each order of 400 customers, and each row's customer."""
    rng, customers = np.random.default_rng(0), measured(400)
    if target == "values":
        customers["y"] = rng.normal(size=400)
    rows = customers.loc[rng.permutation(customers.index.repeat(rng.integers(1, 6, 400)))]
    return rows.assign(amount=rng.normal(size=len(rows))), rows.index.to_numpy()


@pytest.mark.parametrize("target", ["classes", "values"])
def test_rows_that_a_join_multiplied(caplog, target):
    rows, customers = orders(target)
    data = with_val_split(load(rows), 0)
    assert are_apart(customers, [split.ids for split in data.splits.values()])
    assert data.dependent["test"] == HAS_COPIES and "partial copies" in caplog.text
    assert "partial copies" in load(rows, infer=False).dependent["test"]
    assert "copies" not in str(load(rows.assign(c=customers), cluster="c").dependent)


def test_a_target_that_follows_a_rounded_input_is_no_join():
    rows = measured(2000)
    rows["a"] = rows["a"].round(2)
    assert not load(rows.assign(y=3 * rows["a"])).dependent
    assert not load(rows.assign(b=rows["a"] ** 2, y=np.where(rows["a"] > 0, "p", "n"))).dependent


# Copies decide the split


def with_copies(noise, n=600, copies=7):
    """Each fraud has ``copies`` more rows, which share its ``origin``."""
    rows = measured(n).assign(origin=np.arange(n), shop=np.resize(list("pqr"), n))
    extra = pd.concat([rows[rows["y"] == "fraud"]] * copies)
    extra[list("abcde")] += np.random.default_rng(1).normal(0, noise, (len(extra), 5)).round(5)
    rows = pd.concat([rows, extra]).sample(frac=1, random_state=0)
    return rows.drop(columns="origin"), rows["origin"].to_numpy()


def are_apart(origins, parts):
    own = [set(origins[ids - 1]) for ids in parts]
    return len(own) > 1 and sum(map(len, own)) == len(set.union(*own))


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("keys", [{}, {"val_fraction": 0.2}, {"folds": 3, "fold": 1}])
def test_copies_stay_in_one_split(noise, keys):
    rows, origins = with_copies(noise)
    data = with_val_split(load(rows, **keys), 0)
    assert are_apart(origins, [split.ids for split in data.splits.values()])
    assert data.dependent == {"val": HAS_COPIES, "test": HAS_COPIES}
    train = data.splits["train"]
    assert len(set(train.copies)) == len(set(origins[train.ids - 1]))
    folds = assign_folds(train, 5, 0, stratify=True)
    assert are_apart(origins, [train.ids[folds == fold] for fold in range(5)])


@pytest.mark.parametrize("kind", ["near", "partial"])
def test_copies_of_a_given_test_split_are_left_out_of_training(caplog, kind):
    rows, origins = with_copies(0.02, 2000, 2) if kind == "near" else orders()
    cut = len(rows) * 4 // 5
    is_new = ~np.isin(origins[:cut], origins[cut:])
    data = load(rows[:cut], rows[cut:])
    assert data.splits["train"].ids.tolist() == (np.flatnonzero(is_new) + 1).tolist()
    assert len(data.splits["test"]) == len(rows) - cut and kind in data.dependent["test"]
    assert f"so {(~is_new).sum()} of the {cut:,} train examples are left out" in caplog.text


def test_copies_in_a_users_own_dataset_stay_in_one_split():
    rows, origins = with_copies(0.02)
    arrays = rows[list("abcde")].to_numpy(), (rows["y"] == "ok").to_numpy(int)
    for infer in (True, False):
        splits = CustomSource(infer=infer).adopt(arrays).splits
        assert are_apart(origins, [split.ids + 1 for split in splits.values()]) == infer


def interpolated(rows, count=1500):
    """The rows, and more frauds on the lines between neighbouring ones, as SMOTE makes them."""
    rng, frauds = np.random.default_rng(2), rows[rows["y"] == "fraud"][list("abcde")].to_numpy()
    nearest = np.linalg.norm(frauds[:, None] - frauds, axis=2).argsort(1)
    starts = rng.integers(len(frauds), size=count)
    ends = frauds[nearest[starts, rng.integers(1, 6, count)]]
    made = ends + rng.random((count, 1)) * (frauds[starts] - ends)
    return pd.concat([rows, pd.DataFrame(made, columns=list("abcde")).assign(y="fraud")])


def test_interpolated_rows_may_be_trained_on_but_not_tested_on():
    rows, honest = interpolated(measured(2000)), measured(500, seed=1)
    for tables in ([rows], [honest, rows]):
        with pytest.raises(InputError, match="SMOTE.*dataset.infer=false"):
            load(*tables)
    assert not load(rows, honest).dependent and not load(rows, infer=False).dependent


def recorded(n, seed=0):
    """As ``measured``, but three of the inputs are counted or rounded."""
    rows = measured(n, seed=seed)
    return rows.assign(a=(rows["a"] * 12).round(), b=rows["b"].round(1), c=rows["c"].round(1))


@pytest.mark.parametrize("noise", [0.3, 1])
def test_loud_noise_shows_between_the_recorded_values(noise):
    rows, rng = recorded(1500), np.random.default_rng(1)
    made = rows[rows["y"] == "fraud"].sample(150, replace=True, random_state=0)
    made[list("abcde")] += rng.normal(0, noise, (150, 5))
    for tables in ([pd.concat([rows, made])], [recorded(500, 1), pd.concat([rows, made])]):
        with pytest.raises(InputError, match="oversampling with noise"):
            load(*tables)


def test_a_class_that_was_measured_more_finely_is_not_oversampled():
    rows, fine = recorded(1500), measured(1500)
    rows.loc[rows["y"] == "fraud", ["b", "c"]] = fine[["b", "c"]]
    assert not load(rows).dependent and not load(recorded(1500)).dependent


@pytest.mark.parametrize("spread", [0.05, 0.4, 3])
def test_a_compact_class_is_not_oversampled(spread):
    rng = np.random.default_rng(0)
    is_rare = rng.random(1500) < 0.2
    inputs = rng.normal(size=(1500, 20)) * np.where(is_rare, spread, 1)[:, None]
    assert not CustomSource().adopt((inputs, is_rare.astype(int))).dependent


def test_the_folds_of_a_table_with_copies_test_each_row_once():
    rows, _ = with_copies(0.02)
    tested = [load(rows, folds=3, fold=fold).splits["test"].ids for fold in range(3)]
    assert sorted(np.concatenate(tested)) == [*range(1, len(rows) + 1)]


def test_an_honest_test_split_keeps_its_certificate_beside_copies():
    (rows, origins), test = with_copies(0.02), measured(300, seed=1).assign(shop="p")
    marked = pd.concat([rows.assign(split="train"), test.assign(split="test")])
    for data in (load(rows, test, val_fraction=0.2), load(marked, val_fraction=0.2)):
        assert are_apart(origins, [data.splits[name].ids for name in ("train", "val")])
        assert data.dependent == {"val": HAS_COPIES}


def test_a_common_value_among_copies_is_in_every_split():
    rows = pd.concat([measured(300)] * 2 + [measured(1)] * 200)
    assert all((split.ids > 600).any() for split in load(rows).splits.values())


def test_a_table_without_copies_keeps_its_split():
    assert load(measured(500)).fingerprint() == load(measured(500), infer=False).fingerprint()


def test_a_category_that_settles_the_class_makes_no_copies():
    host = np.random.default_rng(0).integers(1200, size=6000)
    rows = pd.DataFrame({"host": [f"h{k}x" for k in host], "y": np.array([*"pqr"])[host % 3]})
    assert load(rows).fingerprint() == load(rows, infer=False).fingerprint()


def test_a_run_on_near_copies_is_honest_and_can_be_certified_on_new_rows(cli):
    with_copies(0.02)[0].to_csv("t.csv", index=False)
    measured(400, seed=1).assign(shop="p").to_csv("new.csv", index=False)
    train = "train dataset=table dataset.path=t.csv dataset.target=y plots=false risks=[mean]"
    said = cli(f"{train} model=trees epochs=30 output_dir=run").err
    assert "stays in one split" in said and "dataset.infer=false" in said
    cli(f"{train} model=trees epochs=30 dataset.infer=false output_dir=random")

    def error(words, name):
        cli(f"assess {words} loss=zero_one risks=[mean] plots=false output_dir={name}")
        return pd.read_csv(f"{name}/risks.csv").iloc[0]

    own, flattered = error("run", "a"), error("random", "b")
    assert own["value"] > 0.35 and flattered["value"] < 0.2 and own["upper"] == np.inf
    assert error("run data=new.csv", "c")["upper"] <= 1
    assert HAS_COPIES in " ".join(cli("control run rule=set limit=0.2", code=1).err.split())
    cli("control run rule=set limit=0.2 data=new.csv output_dir=d")


def test_later_commands_find_the_same_copies(cli):
    with_copies(0.02)[0].to_csv("t.csv", index=False)
    train = "train dataset=table dataset.path=t.csv dataset.target=y plots=false schedule=constant"
    cli(f"{train} epochs=1 output_dir=run")
    cli("resume run epochs=2")
    cli(f"{train} epochs=2 output_dir=whole")
    assert_same_run("run", "whole")
    assert "too good" not in cli(f"{train} epochs=1 init=run output_dir=child").err
