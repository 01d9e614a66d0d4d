"""``dataset=table``: the forms of a file, what is inferred, and predictions."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import houses

import riskrun
from riskrun.data import TableSource
from riskrun.data.catalog import restore_preprocessor
from riskrun.data.tables import reader, unpacking
from riskrun.errors import InputError
from riskrun.models import Linear

TABLE = houses()
TABLE.loc[[3, 9], "area"], TABLE.loc[5, "town"] = np.nan, np.nan
CLEAN = TABLE.to_csv(index=False)
TRAIN = "train dataset=table dataset.path=t.csv dataset.target=price plots=false risks=[mean]"


def grouped(swap=False, mark=",", **options):
    def write(x):
        text = f"{x:,.2f}".replace(",", "_")
        return (text.replace(".", ",") if swap else text).replace("_", mark)

    return TABLE.to_csv(index=False, float_format=write, **options)


FORMS = {
    "semicolons": TABLE.to_csv(index=False, sep=";"),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "thousands commas": grouped(),
    "thousands points": grouped(True, ".", sep=";"),
    "thousands spaces": grouped(True, "\u00a0", sep=";"),
    "thousands apostrophes": grouped(False, "'", sep=";"),
    "currency": TABLE.assign(price=TABLE["price"].map("${:,.2f}".format)).to_csv(index=False),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-8 with a mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Excel's hint": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "title": "House prices\n" + CLEAN,
    "padded title": "House prices, 2024,,\n,,,\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n", 7) + "\n\n",
    "padded and cased headers": CLEAN.replace(
        "town,area,rooms,price", " Town , AREA,rooms ,Price "
    ),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "pandas index": TABLE.to_csv(),
    "id column": TABLE.assign(house_id=np.arange(120)[::-1] * 3).to_csv(index=False),
    "names column": TABLE.assign(owner=[f"p{k}" for k in range(120)]).to_csv(index=False),
    "total row": CLEAN + "Total,1,2,3\n",
    **{f"gaps as {gap}": TABLE.to_csv(index=False, na_rep=gap) for gap in ("NA", "n/a", "?")},
}


def load(content, target="price", **keys):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return TableSource(path="t.csv", target=target, **keys).load()


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it(form):
    clean, other = load(CLEAN), load(FORMS[form])
    assert other.fingerprint() == clean.fingerprint() and other.task == clean.task


def test_parquet():
    TABLE.to_parquet("t.parquet")
    assert (
        TableSource(path="t.parquet", target="price").load().fingerprint()
        == load(CLEAN).fingerprint()
    )


def test_preprocessing_is_fitted_on_the_training_rows_alone():
    data = load(CLEAN, val_fraction=0.25)
    rows = TABLE.iloc[data.splits["train"].ids - 1]
    known = np.sort(rows["area"].dropna())
    ends = (len(known) - 5) // 2
    area = rows["area"].fillna(known[ends:-ends].mean())
    saved = data.preprocessing["table"][1]
    assert (saved["mean"], saved["std"]) == pytest.approx((area.mean(), area.std(ddof=0)))
    assert data.task.shift == pytest.approx(rows["price"].mean())
    ids = [set(split.ids) for split in data.splits.values()]
    assert list(map(len, ids)) == [72, 24, 24] and len(set.union(*ids)) == 120


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        (CLEAN, {"target": "prize"}, "Did you mean price\\? Choose from: town, area, rooms, price"),
        (CLEAN + "Köln,large,2,5.5\n", {}, "row 121 .*column 'area': 'large'"),
        (CLEAN + "Köln,5.5,2,free\n", {}, "row 121 .*column 'price': 'free'"),
        (CLEAN + "Köln,5,5,2,5.5\n", {}, "line 122: 5 cells"),
        (CLEAN.replace("Köln", '"Köln', 1), {}, "quotation mark"),
        (CLEAN + 'Köln,"5,5",2,5.5\n', {}, "'5,5' is not a finite number"),
        ("x;price\n1.234;1\n2.345;2\n", {}, "could be 1.234 or 1234.*dataset.decimal=point"),
        ('x,price\n"1,234",1\n"2,345",2\n', {}, "could be 1234 or 1.234"),
        (
            TABLE.assign(area=TABLE["rooms"].cumsum().mod(31).map("{} m".format)).to_csv(),
            {},
            "with a unit",
        ),
        ("x,price\n1.5,cheap\n2.5,cheap\n", {}, "only one class"),
        ("", {}, "is empty"),
        ("x,price\n", {}, "no rows"),
        ("1.5,2.5\n3.5,4.5\n", {}, "no header, so its columns are column_1, column_2"),
        (b"PK\x03\x04", {}, "Excel"),
        (
            "x,price\n" + "".join(f"{k % 7},c{k % 1500}\n" for k in range(6000)),
            {},
            "limit is 1,000",
        ),
        (CLEAN, {"label_noise": 0.1}, "need classes"),
        (CLEAN, {"weight": "area"}, "row 4 .*weight must be"),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "",
)
def test_bad_tables(content, keys, expected):
    with pytest.raises(InputError, match=expected):
        load(content, **keys)


def test_too_many_rows_are_refused_before_parsing():
    with pytest.raises(InputError, match="5,000,000 rows"):
        load("x,price\n" + "1,2\n" * (unpacking.MAX_ROWS + 1))


@pytest.mark.parametrize(("decimal", "mean"), [("point", 2), ("comma", 2000)])
def test_an_ambiguous_mark_can_be_named(decimal, mean):
    data = load("x;price\n1.500;1\n2.500;2\n", decimal=decimal, test_fraction=0)
    assert data.preprocessing["table"][0]["mean"] == mean


def test_what_is_inferred_or_left_out_is_said(caplog):
    caplog.set_level(logging.INFO, "riskrun")
    assert load(FORMS["id column"] + "Köln,5.5,2,,999\n").task.classes is None
    assert load(CLEAN, "rooms").task.classes == list("123456")
    assert load(CLEAN, "rooms", task="regression").task.classes is None
    for said in (
        "Regression on 'price'",
        "into 6 classes",
        "ids: house_id",
        "1 row(s) with no 'price'",
    ):
        assert said in caplog.text


def test_a_trained_encoder_finds_its_columns_in_another_spelling():
    frame = pd.DataFrame({"floor area": np.arange(60) % 7 / 2, "town": ["a", "b", "c"] * 20})
    frame["y"] = np.sin(np.arange(60))
    frame.to_csv("first.csv", index=False)
    frame.set_axis(["Floor_Area", "TOWN", "y"], axis=1).to_csv("later.csv", index=False)
    first = TableSource(path="first.csv", target="y").load()
    fitted = restore_preprocessor(first.task, first.preprocessing)
    later = TableSource(path="later.csv", target="y").load_for(fitted)
    assert later.fingerprint() == first.fingerprint()


def test_columns_can_be_chosen():
    def names(**keys):
        return [feature["name"] for feature in load(CLEAN, **keys).preprocessing["table"]]

    assert names(drop=["Town"]) == ["area", "rooms"] and names(columns=["rooms"]) == ["rooms"]
    assert load(CLEAN, columns=["rooms"], categorical=["rooms"]).task.input_shape == [6]


def test_label_noise_and_imbalance_touch_only_the_training_split():
    text = houses(900).to_csv(index=False)
    clean, noisy, thin = (
        load(text, "town", **keys) for keys in ({}, {"label_noise": 0.25}, {"imbalance": 4})
    )
    assert (noisy.splits["train"].targets != clean.splits["train"].targets).sum() == 180
    kept = thin.splits["train"].targets.bincount() / clean.splits["train"].targets.bincount()
    assert kept.tolist() == pytest.approx([1, 0.5, 0.25], abs=0.01)
    assert len({data.splits["test"].digest() for data in (clean, noisy, thin)}) == 1


@pytest.mark.parametrize("scale", [1e-7, 1e9])
def test_the_defaults_reach_least_squares_at_any_scale(cli, scale):
    table = houses(100).drop(columns="town") * [1 / scale, 1, scale]
    table.to_csv("t.csv", index=False)
    cli(f"{TRAIN} dataset.test_fraction=0 output_dir=r")
    x = np.c_[table[["area", "rooms"]] / table[["area", "rooms"]].std(), np.ones(100)]
    optimum = np.linalg.lstsq(x, table["price"])[1][0] / 100
    assert pd.read_csv("r/metrics.csv")["mean"].iloc[-1] == pytest.approx(optimum, rel=1e-3, abs=0)


def test_a_weight_column_counts_like_repeated_rows():
    def fitted(table, **keys):
        data = load(table.to_csv(index=False), test_fraction=0, **keys)
        keys = {"epochs": 300, "batch_size": "full", "noise": 0, "objective": "extremile_2"}
        return (
            riskrun.train(Linear().create(data.task), data, risks=[], **keys)
            .metrics["objective"]
            .iloc[-1]
        )

    table = houses(60).drop(columns="town").assign(w=np.arange(60) % 3)
    repeated = table.loc[table.index.repeat(table["w"])]
    assert fitted(table, weight="w") == pytest.approx(fitted(repeated, drop=["w"]), rel=1e-3)


def test_predictions_are_in_the_targets_units_and_match_the_test_losses(cli, refused):
    Path("t.csv").write_text(CLEAN)
    new = houses(30, seed=1)
    new.to_csv("test.csv", index=False, sep=";", decimal=",")
    cli(f"{TRAIN} dataset.test_path=test.csv dataset.group=town epochs=150 output_dir=r")
    assert set(pd.read_csv("r/groups.csv").query("split == 'test'")["group"]) == set(new["town"])
    Path("t.csv").unlink()
    new[["rooms", "town", "area"]].rename(columns=str.upper).to_csv("new.csv", index=False)
    cli("predict r input=new.csv output_dir=p")
    errors = pd.read_csv("p/predictions.csv")["prediction"] - new["price"]
    np.testing.assert_allclose(errors**2, np.load("r/losses.npz")["test"], rtol=1e-6)
    assert errors.abs().median() < 0.05 * new["price"].median()

    Path("odd.csv").write_text("town,area,rooms\nOslo,,3\n")
    assert "'Oslo'" in cli("predict r input=odd.csv output_dir=q").err
    assert np.isfinite(pd.read_csv("q/predictions.csv")["prediction"]).all()
    Path("short.csv").write_text("town,area\nKöln,50.5\n")
    assert "no column 'rooms'" in refused("predict r input=short.csv")


def test_labels_stay_text_in_a_spreadsheet(cli):
    x = torch.linspace(-1, 1, 40).numpy()
    pd.DataFrame({"x": x, "price": np.where(x > 0, "=1+1", "-1")}).to_csv("t.csv", index=False)
    cli(f"{TRAIN} dataset.task=classification epochs=60 lr=0.3 output_dir=r")
    cli("predict r input=t.csv output_dir=p")
    assert set(pd.read_csv("p/predictions.csv")["prediction"]) == {"'=1+1", "-1"}
    assert set(riskrun.predict("r", "t.csv")["prediction"]) == {"=1+1", "-1"}


def test_predict_reads_doubtful_numbers_as_training_did(cli, refused):
    area = np.arange(800, 3000, 50)
    cells = [f"{x:,}".replace(",", ".") for x in area]
    pd.DataFrame({"area": cells, "price": 100 * area}).to_csv("t.csv", sep="\t", index=False)
    assert "dataset.decimal=comma" in refused(TRAIN)
    cli(f"{TRAIN} dataset.decimal=comma epochs=200 output_dir=r")
    np.testing.assert_allclose(riskrun.predict("r", "t.csv")["prediction"], 100 * area, rtol=0.01)


def test_rows_without_any_value_are_counted_aloud(caplog):
    load(CLEAN.replace("\n", "\n,,,\n", 2) + ",,,\n")
    assert "2 row(s) with no value at all, on line 2, 4." in caplog.text


def test_a_first_row_of_words_and_gaps_is_not_taken_for_the_header():
    assert load("body mass,kind\nNA,a\n3.5,b\n4.5,a\n", "kind", test_fraction=0).task.classes == [
        "a",
        "b",
    ]


def test_marked_numbers_are_not_categories_even_as_a_majority():
    marked = TABLE.assign(price=[f"{x}{'*' * (k % 3 > 0)}" for k, x in enumerate(TABLE["price"])])
    with pytest.raises(InputError, match="row 2 .*not a finite number"):
        load(marked.to_csv(index=False))


def test_changed_columns_and_a_test_file_that_was_trained_on_earn_nothing(cli, refused):
    Path("t.csv").write_text(CLEAN)
    twice = "dataset.test_path=t.csv dataset.infer=false"
    out = cli(f"{TRAIN} {twice} epochs=2 loss_bound=9 clip=true output_dir=r").out
    assert "No interval is earned" in out and "fitted to" in riskrun.assess_runs("r").statement
    before = riskrun.assess_runs("r", loss="absolute", risks=["mean"]).risks["value"]
    TABLE[TABLE.columns[::-1]].to_csv("t.csv", index=False)  # columns are found by name
    assert riskrun.assess_runs("r", loss="absolute", risks=["mean"]).risks["value"].equals(before)
    TABLE.assign(area=TABLE["area"] + 1).to_csv("t.csv", index=False)
    assert "has changed" in refused("assess r loss=absolute")


@pytest.mark.parametrize(
    ("limit", "value", "expected"),
    [("MAX_CATEGORIES", 800, "limit is 800"), ("MAX_CELLS", 10**7, "would become.*inputs: word")],
)
def test_a_long_file_is_refused_by_its_first_rows(monkeypatch, limit, value, expected):
    monkeypatch.setattr(f"riskrun.data.tables.encoder.{limit}", value)
    monkeypatch.setattr(reader, "PREVIEW_BYTES", 400_000)
    monkeypatch.setattr(reader.TableReader, "read", None)  # the whole is never parsed
    rows = "".join(f"k{k},{k % 7}.5\n" for k in range(900))
    with pytest.raises(InputError, match=expected):
        load("word,price\n" + rows * 700)
