"""A column of splits, a repeated id, an order in time and near copies are found without a key."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import assert_same_run, make_images

from riskrun.data import ImageFolder, TableSource
from riskrun.errors import InputError

TRAIN = "train dataset=table dataset.path=t.csv dataset.target=y plots=false risks=[mean]"
ASSESS = "plots=false risks=[mean] loss=zero_one"
DAYS = pd.date_range("2021-03-01", periods=200)


def plain(n=200, seed=0, width=3):
    """Inputs that say nothing of the class."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(n, width)).round(3)).add_prefix("x")
    return rows.assign(y=rng.choice(["no", "yes"], n))


def noisy_copies(rows, copies, noise=0.01):
    rows = rows.loc[rows.index.repeat(copies)].reset_index(drop=True)
    inputs = rows.filter(like="x")
    rows[inputs.columns] += np.random.default_rng(9).normal(0, noise, inputs.shape).round(4)
    return rows


def visits(patients=100, seed=0):
    return noisy_copies(
        plain(patients, seed).assign(patient_id=1000 * seed + np.arange(patients)), 5
    )


def oversampled(n=600, copies=6, noise=0.02, width=4):
    rows = plain(n, width=width).assign(y=np.where(np.arange(n) % 8, "no", "yes"))
    return pd.concat([rows, noisy_copies(rows[rows["y"] == "yes"], copies, noise)])


def load(rows, test=None, **keys):
    rows.to_csv("t.csv", index=False)
    if test is not None:
        test.to_csv(keys.setdefault("test_path", "u.csv"), index=False)
    return TableSource(path="t.csv", target="y", **keys).load()


def inferred(rows, **keys):
    return load(rows, **keys).preprocessing.get("inferred", {})


def inputs(data):
    return [feature["name"] for feature in data.preprocessing["table"]]


# A repeated id


@pytest.mark.parametrize(
    "keys", [{}, {"drop": ["patient_id"]}, {"columns": ["x0"]}, {"folds": 3, "fold": 1}]
)
def test_a_repeated_id_is_a_cluster(keys):
    data, stated = load(visits(), **keys), load(visits(), cluster="patient_id", **keys)
    assert not set(data.splits["train"].clusters) & set(data.splits["test"].clusters)
    assert data.fingerprint() == stated.fingerprint() and "patient_id" not in inputs(data)


def test_new_patients_get_their_true_error(cli):
    visits(200).to_csv("t.csv", index=False)
    said = cli(f"{TRAIN} model=trees epochs=20 output_dir=run")
    assert "dataset.cluster=patient_id" in said.out and "dataset.infer=false" in said.out
    cli(f"assess run {ASSESS} output_dir=a")
    (row,) = pd.read_csv("a/risks.csv").itertuples()
    assert row.value > 0.3 and row.upper > 0.5


@pytest.mark.parametrize(
    ("name", "form", "count", "is_id"),
    [
        ("PatientID", "{}", 8, True),
        ("subject", "S{}", 12, True),
        ("Customer No.", "{}", 50, True),
        ("device", "unit-{}", 50, True),
        ("device", "phone model {}", 50, False),
        ("lesion_id", "HAM_{}", 50, True),
        ("contact", "u{}@example.org", 50, True),
        ("who", "P-{:04}", 50, True),
        ("town", "T{:04}", 50, False),
        ("zip", "9{:04}", 50, False),
        ("job_title", "title {}", 50, False),
        ("category_id", "{}", 50, False),
        ("postcode_id", "{}", 50, False),
        ("site_id", "{}", 4, False),
        ("household", "{}", 6, False),
        ("amount_paid", "{}", 50, False),
        ("order_id", "{}", 198, False),
    ],
)
def test_ids_and_ordinary_categories(name, form, count, is_id):
    values = np.random.default_rng(0).permutation(200) % count
    rows = plain().assign(**{name: [*map(form.format, values)]})
    assert inferred(rows) == ({"cluster": name} if is_id else {})


def test_of_several_ids_the_person_is_the_cluster():
    k = np.arange(200)
    rows = plain().assign(item_id=k % 70, session_id=k // 2, user_id=k // 8)
    assert inferred(rows) == {"cluster": "user_id"}


@pytest.mark.parametrize("keys", [{"infer": False}, {"keep": ["patient_id"]}])
def test_the_user_can_overrule_it(keys):
    data = load(visits().assign(**plain(500)), **keys)
    assert not data.dependent and "patient_id" in inputs(data)


# Time


@pytest.mark.parametrize(
    ("column", "values", "time"),
    [
        ("when", DAYS, "when"),
        ("when", DAYS[::-1], "when"),
        ("when", DAYS[:100].append(DAYS[:100]), "when"),  # one shop's days, then another's
        ("when", DAYS[np.arange(200) ^ 1], "when"),
        ("when", DAYS.where(np.arange(200) != 7), "order"),
        ("year", np.arange(200) // 100 + 2020, "order"),
    ],
)
@pytest.mark.parametrize("dropped", [False, True])
def test_rows_in_the_order_of_time_are_split_by_it(column, values, time, dropped):
    rows = plain().assign(**{column: values})
    data = load(rows, drop=[column] * dropped)
    train, test = (rows[column][split.ids - 1] for split in data.splits.values())
    assert data.preprocessing["inferred"] == {"time": time}
    assert len(test) == 40 and train.max() <= test.min() and "in time" in data.dependent["test"]


def test_other_orders_are_no_time():
    assert not inferred(plain().assign(when=DAYS).sample(frac=1, random_state=0))
    assert not inferred(plain().assign(when=DAYS[0], month=np.arange(200) // 10 % 12))
    assert not inferred(plain().sort_values("x0"))


def test_an_id_and_a_date_together():
    rows, k = plain(), np.arange(200)
    both = {"cluster": "user_id", "time": "when"}
    assert inferred(rows.assign(when=DAYS, user_id=k // 4)) == both
    assert inferred(rows.assign(when=DAYS, user_id=k // 4), cluster="user_id") == {"time": "when"}
    assert inferred(rows.assign(when=DAYS, user_id=k % 10)) == {"time": "when"}
    assert not inferred(rows.assign(when=DAYS, user_id=k % 10), cluster="user_id")
    in_turn = plain(600).assign(when=np.resize(DAYS[:100], 600), user_id=np.arange(600) // 100)
    assert inferred(in_turn) == {"cluster": "user_id"}


def test_new_rows_must_be_later(cli):
    plain().assign(when=DAYS).to_csv("t.csv", index=False)
    cli(f"{TRAIN} epochs=1 output_dir=run")
    for name, shift, is_refused in (("later", 200, False), ("earlier", 100, True)):
        plain(seed=1).assign(when=DAYS + pd.Timedelta(days=shift)).to_csv("new.csv", index=False)
        cli(f"assess run data=new.csv {ASSESS} output_dir={name}")
        (row,) = pd.read_csv(f"{name}/risks.csv").itertuples()
        assert ("60 of 200 new rows are no later" in row.note) == is_refused
        assert (row.upper == np.inf) == is_refused


# A column of splits


@pytest.mark.parametrize(
    ("name", "cells"),
    [("split", ["train", "test"]), ("part", ["Training", "dev", "TEST"]), ("Split", [0, 1, 2])],
)
def test_a_column_of_splits_is_followed(name, cells):
    data = load(plain().assign(**{name: np.resize(cells, 200)}))
    assert data.splits["test"].ids.tolist() == [*range(len(cells), 201, len(cells))]
    assert name not in inputs(data) and not data.dependent


@pytest.mark.parametrize(
    ("name", "cells"), [("split", ["train", "holdout"]), ("is_test", [0, 1]), ("split", [0, 1])]
)
def test_an_unclear_column_of_splits_is_refused(name, cells):
    rows = plain().assign(**{name: np.resize(cells, 200)})
    with pytest.raises(InputError, match=f"column '{name}'"):
        load(rows)
    assert name in inputs(load(rows, infer=False))


def test_trains_and_buses_are_no_splits():
    assert not inferred(plain().assign(mode=np.resize(["train", "bus", "car"], 200)))


# Near copies


@pytest.mark.parametrize(
    "rows",
    [oversampled(), oversampled(400, 40), oversampled(20_000, 1), oversampled(noise=0.1, width=8)],
    ids=["few", "many", "long", "loud"],
)
def test_near_copies_void_the_certificate(rows):
    assert "near copies" in load(rows).dependent["test"]
    assert not load(rows, infer=False).dependent


def test_near_copies_in_a_regression():
    rows = noisy_copies(plain(150).assign(y=np.random.default_rng(3).normal(size=150)), 3)
    assert load(rows).dependent["test"]


def test_honest_rows_have_no_near_copies():
    rng, rows = np.random.default_rng(0), plain(1000, width=2)
    towns = rng.normal(size=(40, 2))[rng.integers(0, 40, 1000)]
    curve = rng.normal(size=1000)
    assert not load(pd.DataFrame({"x": curve, "y": np.sin(5 * curve)})).dependent
    assert not load(rows.assign(x0=np.exp(3 * rows["x0"]), x1=rows["x1"].round(1))).dependent
    assert not load(rows[["x0", "x1"]].mul(0.01).add(towns).assign(y=rows["y"])).dependent
    assert not load(oversampled(), plain(400, seed=5, width=4)).dependent


def test_near_copies_of_training_rows_in_new_data(cli):
    plain(400).to_csv("t.csv", index=False)
    noisy_copies(plain(400), 1).to_csv("new.csv", index=False)
    cli(f"{TRAIN} epochs=1 output_dir=run")
    assert "near copies" in cli(f"assess run data=new.csv {ASSESS}", code=2).err
    for name, key in (("found", "keep_seen=true"), ("overruled", "cluster=none")):
        cli(f"assess run data=new.csv {ASSESS} {key} output_dir={name}")
    assert "near copies" in pd.read_csv("found/risks.csv")["note"][0]
    assert pd.read_csv("overruled/risks.csv")["upper"][0] < 1


# What was inferred counts as the user's key


def test_the_clusters_of_a_test_file_are_not_trained_on(caplog):
    assert "in clusters" in load(visits(), visits(seed=1)).dependent["test"]
    shared = visits(seed=1).replace({"patient_id": {1000: 0, 1001: 1}})
    train, test = load(visits(), shared).splits.values()
    assert train.ids.tolist() == [*range(11, 501)] and len(test) == 500
    assert "10 of 500 test rows are of clusters" in caplog.text


def test_later_commands_use_the_inferred_cluster(cli):
    visits().to_csv("t.csv", index=False)
    visits(seed=1).to_csv("new.csv", index=False)
    visits(seed=1).assign(patient_id=np.arange(500) // 5).to_csv("known.csv", index=False)
    cli(f"{TRAIN} epochs=1 schedule=constant output_dir=run")
    cli("resume run epochs=2")
    cli(f"{TRAIN} epochs=2 schedule=constant dataset.cluster=patient_id output_dir=stated")
    assert_same_run("run", "stated")
    for run in ("run", "stated"):
        cli(f"assess {run} data=new.csv {ASSESS} output_dir=of_{run}")
    found, stated = (pd.read_csv(f"of_{run}/risks.csv")["upper"][0] for run in ("run", "stated"))
    assert found == stated < 1
    said = cli("control run rule=set limit=0.2 data=known.csv output_dir=c", code=1).err
    assert "400 of 500 new rows are of clusters that are in training" in said

    other = TRAIN.replace("t.csv", "known.csv")
    cli(f"{other} epochs=1 init=run dataset.seed=1 output_dir=child")
    saved = json.loads(Path("child/dataset.json").read_bytes())
    assert "clusters that are in training" in saved["splits"]["test"]["uncertified_reason"]


def test_a_random_split_certifies_nothing_about_new_clusters(cli):
    plain(500).assign(town=np.arange(500) % 50).to_csv("t.csv", index=False)
    cli(f"{TRAIN} epochs=1 output_dir=run")
    said = cli("control run rule=set limit=0.2 cluster=town output_dir=c", code=1).err
    assert "100 of 100 test rows are of clusters that are in training" in said


def test_an_id_that_repeats_only_in_new_data(cli):
    plain().to_csv("t.csv", index=False)
    visits(seed=1).to_csv("new.csv", index=False)
    cli(f"{TRAIN} epochs=1 output_dir=run")
    for name, key in (("found", ""), ("stated", "cluster=patient_id")):
        cli(f"assess run data=new.csv {ASSESS} {key} output_dir={name}")
    assert Path("found/risks.csv").read_text() == Path("stated/risks.csv").read_text()


def test_a_table_of_images(tmp_path):
    make_images(tmp_path / "scans", ["a", "b"], 20, size=8)
    files = [f"{name}/{k}.png" for name in "ab" for k in range(20)]
    rows = pd.DataFrame({"file_name": files, "y": [x[0] for x in files]})
    rows["patient_id"] = np.arange(40) % 10

    def load_images(rows):
        rows.to_csv("scans/metadata.csv", index=False)
        return ImageFolder(root="scans", target="y", image_size=8).load()

    train, test = load_images(rows).splits.values()
    assert len(test) == 8 and not set(train.clusters) & set(test.clusters)
    data = load_images(rows.assign(set=["train"] * 35 + ["test"] * 5))
    assert data.preprocessing["inferred"] == {"split": "set", "cluster": "patient_id"}
    train, test = data.splits.values()
    assert (len(train), len(test)) == (20, 5) and not set(train.clusters) & set(test.clusters)
