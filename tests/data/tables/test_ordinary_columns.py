"""Columns that people really bring: codes, counters, amounts with dates' names, and spellings."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from riskrun.data import TableSource
from riskrun.data.tables.formats import as_table
from riskrun.data.tables.reader import read_table
from riskrun.errors import InputError

ROWS = 300
RNG = np.random.default_rng(0)
BASE = pd.DataFrame(RNG.normal(size=(ROWS, 2)).round(3), columns=["x", "y"])
WHOLE = RNG.choice(["1", "2", "4"], ROWS).tolist()


def features(columns, **keys):
    BASE.assign(**columns).to_csv("t.csv", index=False)
    data = TableSource(path="t.csv", target="y", test_fraction=0, **keys).load()
    return {feature["name"]: feature for feature in data.preprocessing["table"]}


def read(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Path(name))


def column(cells, name="a"):
    return as_table({name: cells})


@pytest.mark.parametrize("codes", [["1A", "2A", "2B", "2C"], ["4b", "4b"], ["V45", "E8", "12-C"]])
def test_lettered_codes_are_categories(caplog, codes):
    found = features({"kind": codes + WHOLE[len(codes) :]}, min_rows=1)["kind"]
    assert set(found["categories"]) == {"1", "2", "4", *codes}
    assert "'dataset.numeric=[kind]'" in caplog.text


@pytest.mark.parametrize("strays", [["1O"], ["5kg", "7kg", "9kg"], ["2k", "3k", "4k"]])
def test_a_slip_or_a_unit_among_numbers_is_still_an_error(strays):
    with pytest.raises(InputError, match=f"'{strays[0]}' is not a finite number"):
        features({"kind": strays + WHOLE[len(strays) :]})


@pytest.mark.parametrize("name", ["Postcode", "zip_code", "ZipCode", "PLZ", "product code", "fips"])
def test_numbers_under_a_codes_name_get_a_warning(caplog, name):
    values = {name: RNG.integers(3000, 3200, ROWS)}
    assert "mean" in features(values)[name] and f"'dataset.categorical=[{name}]'" in caplog.text
    caplog.clear()
    features(values, numeric=[name]), features(values, categorical=[name])
    features({"lines_of_code": values[name], "zipper": values[name]})
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("X", np.sort(RNG.permutation(10 * ROWS)[:ROWS])),
        ("...1", RNG.permutation(ROWS)),
        ("record", np.sort(RNG.permutation(ROWS + 60)[:ROWS])),
    ],
)
def test_the_row_numbers_of_an_earlier_table_are_left_out(name, values):
    columns = {"first": np.arange(ROWS), name: values}
    assert list(features(columns)) == ["x"]


def test_a_measurement_named_x_stays():
    for values in (RNG.integers(1, 10, ROWS), np.arange(ROWS) * 10, RNG.permutation(10**5)[:ROWS]):
        assert "X" in features({"X": values})


@pytest.mark.parametrize(
    "name", ["sales_to_date", "votes_candidate", "SpendToDate", "revenue by date", "mandate"]
)
def test_amounts_whose_names_end_in_date(caplog, name):
    values = {name: RNG.integers(44_000, 46_000, ROWS)}
    assert "parts" not in features(values)[name] and "dataset.dates" in caplog.text


@pytest.mark.parametrize("name", ["sales_date", "to_date", "valid_to_date", "birthdate", "dueDate"])
def test_day_numbers_under_a_dates_name(name):
    assert column(RNG.integers(44_000, 46_000, 40), name=name).is_date(name)


def test_a_percentage_with_an_exponent():
    cells = ["1e-2%", "2.5E1%", "-7e+0 %"]
    assert column(cells).strict_numbers("a").tolist() == [0.0001, 0.25, -0.07]


@pytest.mark.parametrize("text", ["a\n1\n--5\n3\n", "--5\n1\n2\n3\n", "1,2\n--5,3\n4,5\n6,7\n"])
def test_two_minus_signs_make_no_number(text):
    table = read(text)
    with pytest.raises(InputError, match="'--5' is not a finite number"):
        table.strict_numbers(next(iter(table.columns)))


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("cat", "ｃａｔ"),
        ("ネコ", "ﾈｺ"),
        ("men's", "men’s"),
        ("T-34", "T‑34"),
        ("ab", "a\u00adb\u200e"),
    ],
)
def test_unicode_spellings_are_one_category(caplog, usual, other):
    assert column([usual, usual, other, "dog"]).labels("a").tolist() == [usual] * 3 + ["dog"]
    assert "count as one" in caplog.text
    assert column([other]).find_classes("a", ["dog", usual])[0].tolist() == [1]


@pytest.mark.parametrize("order", [["address", "price"], ["price", "address"], ["who", "address"]])
def test_an_address_of_two_lines(caplog, order):
    addresses = [f"{k} Main St\nSpringfield, 6270{k}" for k in range(6)]
    frame = pd.DataFrame({"address": addresses, "price": 2.5, "who": "Ann"})[order]
    assert read(frame.to_csv(index=False)).cells("address").tolist() == addresses
    assert not caplog.text


def test_rows_between_two_stray_quotes():
    with pytest.raises(InputError, match="line 3: a quotation mark is not closed"):
        read('n,part\n1,nut\n2,"bolt\n3,pin\n4,nail"\n5,cog\n')
    with pytest.raises(InputError, match="not closed until line 4.*quotes=none.*quotes=doubled"):
        read('n,part\n1,nut\n2,"bolt\n3,nail"\n5,cog\n')


@pytest.mark.parametrize("kind", ["date32", "timestamp"])
def test_a_parquet_date_past_the_year_9999_counts_as_missing(caplog, kind):
    pa = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    days = np.r_[4_000_000, 18_000 + np.arange(ROWS - 1) * 3].astype("datetime64[D]")
    when = pa.array(days if kind == "date32" else days.astype("datetime64[ms]"))
    parquet.write_table(pa.table({"when": when, "y": BASE["y"]}), "t.parquet")
    data = TableSource(path="t.parquet", target="y").load()
    assert "parts" in data.preprocessing["table"][0] and "1 such cell(s)" in caplog.text


def test_nested_keys_that_differ_only_in_case():
    records = [{"y": k, "doc": {"Id": k, "id": -k}} for k in range(3)]
    table = read(json.dumps(records), "t.json")
    found = [table.strict_numbers(table.find(name, "a test")) for name in ("doc.Id", "doc.id")]
    assert [values.tolist() for values in found] == [[0, 1, 2], [0, -1, -2]]


@pytest.mark.parametrize("cell", ["€,°", "±§¶", "名前", "Köln"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_a_very_short_file_in_each_encoding(cell, encoding):
    cell = cell.encode(encoding, "replace").decode(encoding)
    assert read(f'a,b\n"{cell}",1\n'.encode(encoding)).cells("a").tolist() == [cell]
