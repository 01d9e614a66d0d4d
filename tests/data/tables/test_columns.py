"""What a table's columns become: dates, codes, categories, ids, and warnings about them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import houses

import riskrun
from riskrun.data import TableSource
from riskrun.data.tables.encoder import Encoder
from riskrun.data.tables.formats import as_table
from riskrun.errors import InputError

RNG = np.random.default_rng(0)
BASE = pd.DataFrame({"x": RNG.normal(size=40).round(2), "y": RNG.normal(size=40).round(2)})
MOMENTS = pd.Timestamp("2019-11-25 06:00") + pd.to_timedelta(RNG.integers(0, 20_000, 40), "h")


def source(table, target="y", header=True, **keys):
    table.to_csv("t.csv", index=False, header=header)
    return TableSource(path="t.csv", target=target, **keys)


def features(table, **keys):
    return {f["name"]: f for f in source(table, **keys).load().preprocessing["table"]}


def trained(data):
    riskrun.train("linear", data, epochs=3, risks=[], plots=False, output_dir="r")
    return riskrun.load("r")


def cycle(*values):
    return np.resize(values, 40)


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        *((form, "D") for form in ("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%m/%d/%y")),
        *((form, "D") for form in ("%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y", "%d%b%Y")),
        *((form, "h") for form in ("%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%d/%m/%Y %H:%M")),
        *((form, "h") for form in ("%a %b %d %H:%M:%S %Y", "%a, %d %b %Y %H:%M:%S GMT")),
        *((form, "h") for form in ("%Y%m%d%H", "%Y%m%d%H%M%S", "%Y%m%d_%H%M", "%Y:%m:%d %H:%M:%S")),
        *((form, "h") for form in ("%Y-%m-%d_%H-%M-%S", "%d-%b-%y %I.%M.%S.000000 %p")),
        *((form, "h") for form in ("%Y-%m-%d %H:%M:%S +0000 UTC", "%Y-%m-%d %Hh%M Africa/Accra")),
        ("%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)", "h"),
        *((form, "M") for form in ("%YM%m", "%m.%Y", "%Y-%m", "%b %Y", "%b-%y")),
    ],
)
def test_the_spellings_of_a_date(form, unit):
    table = as_table({"when": MOMENTS.strftime(form)})
    expected = MOMENTS.to_numpy().astype(f"datetime64[{unit}]").astype("datetime64[s]")
    assert table.kind("when") == "date"
    np.testing.assert_array_equal(table.dates("when").dates.utc, expected.astype(float))


@pytest.mark.parametrize(
    "values", [("1.2.10", "1.3.11"), ("1.2015", "1.1999"), ("10-19", "20-29"), ("May", "June")]
)
def test_what_is_no_date(values):
    assert not as_table({"a": cycle(*values)}).is_date("a")


def test_a_date_gives_its_trend_month_weekday_and_hour():
    when = pd.Series(pd.date_range("2020-01-01", periods=600, freq="31h", tz="Europe/Oslo"))
    table = as_table(pd.DataFrame({"when": when}))
    inputs = Encoder.fit(table, ["when"], [], np.arange(600)).encode(table).double().numpy()
    y = (
        np.arange(600) / 100
        + (when.dt.month == 7)
        + 2 * (when.dt.day_of_week == 6)
        - (when.dt.hour == 9)
    )
    design = np.c_[inputs, np.ones(600)]
    assert inputs.shape == (600, 1 + 12 + 7 + 24)
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, y, rcond=1e-6)[0], y, atol=1e-4)


def test_an_open_order_of_day_and_month(caplog):
    table = BASE.assign(day=cycle("03/04/2020", "05/06/2020", "07/01/2020", ""))
    with pytest.raises(InputError, match="ambiguous.*dataset.day_first="):
        features(table)
    assert features(table.assign(paid=cycle("13/01/2020", "14/01/2020")))["day"]["day_first"]
    with pytest.raises(InputError, match="row 1 .*'13/01/2020' is not a date"):
        features(BASE.assign(day=cycle("13/01/2020", "01/01/2020")), day_first=False)
    caplog.clear()
    model = trained(source(table, day_first=True))
    days = ["03/04/2020", "2020-04-03", pd.Timestamp("2020-04-03"), "2020-03-04"]
    found = [model.predict({"x": 0, "day": day})["prediction"][0] for day in days]
    assert found[0] == found[1] == found[2] != found[3] and "ambiguous" not in caplog.text


def test_numbers_named_as_dates_and_words_among_dates(caplog):
    seconds = (MOMENTS - pd.Timestamp(0)).total_seconds().to_numpy()
    expected = features(BASE.assign(at=MOMENTS))["at"]["mean"]
    for numbers in (seconds, 1000 * seconds, seconds / 86_400 + 25_569):
        assert features(BASE.assign(at=numbers), dates=["at"])["at"]["mean"] == pytest.approx(
            expected
        )
        assert "parts" in features(BASE.assign(order_date=numbers))["order_date"]
        assert "parts" not in features(BASE.assign(amount=numbers + 1))["amount"]
    assert features(BASE.assign(at=1000 * seconds))["at"]["mean"] == pytest.approx(expected)
    assert "parts" in features(BASE.assign(time=seconds))["time"]
    assert "parts" not in features(BASE.assign(time=seconds / 86_400 + 25_569))["time"]
    assert "'time' is read as numbers, but could be a spreadsheet's dates" in caplog.text
    features(BASE.assign(at=MOMENTS.strftime("%d/%m/%y")))
    with pytest.raises(InputError, match="seem to start with the year"):
        features(BASE.assign(at=MOMENTS.strftime("%y/%m/%d")))
    assert "parts" in features(BASE.assign(at=["unknown", *MOMENTS[1:]]))["at"]
    assert "'unknown' is not a date" in caplog.text


def test_codes_keep_their_text():
    versions = cycle("2.1", "2.10", "2.2", "2.20")
    table = BASE.assign(zip=cycle("01010", "20200"), version=versions, doors=cycle("2", "4", "5+"))
    data = source(table, categorical=["version"], group="version", test_fraction=0).load()
    found = {f["name"]: f.get("categories") for f in data.preprocessing["table"]}
    assert found["zip"] == ["01010", "20200"] and found["doors"] == ["2", "4", "5+"]
    assert found["version"] == list(versions[:4]) == list(data.splits["train"].groups[:4])
    assert "mean" in features(table, numeric=["zip"])["zip"]
    assert source(table, "version", task="classification").load().task.classes == list(versions[:4])


def test_new_rows_find_their_codes(caplog):
    table = BASE.assign(zip=cycle("01010", "20200"), v=cycle("2.1", "3"), ok=cycle(True, False))
    model = trained(source(table, categorical=["v"]))
    rows = [{"zip": "01010", "v": "2.1", "ok": "TRUE"}, {"zip": 1010, "v": 2.1, "ok": 1}]
    assert len({model.predict(row | {"x": 0})["prediction"][0] for row in rows}) == 1
    assert "did not see" not in caplog.text
    model.predict(rows[0] | {"x": 0, "v": "2.10"})
    assert "did not see" in caplog.text


def test_spellings_are_one_category_unless_the_column_is_declared():
    table = BASE.assign(town=cycle("New York", "new  york", "New York.", "Oslo", "New York"))
    assert sorted(features(table)["town"]["categories"]) == ["New York", "Oslo"]
    assert len(features(table, categorical=["town"])["town"]["categories"]) == 4
    BASE.assign(x=BASE["x"] + 9, y=cycle("Low.", "high.")).to_csv("u.csv", index=False)
    data = source(BASE.assign(y=cycle("low", "high")), test_path="u.csv").load()
    assert data.task.classes == ["high", "low"] and data.splits["test"].targets[0] == 1


def test_na_among_codes():
    table = BASE.assign(region=cycle("EU", "NA", "AS", ""))
    groups = source(table, group="region", test_fraction=0).load().splits["train"].groups
    assert list(groups[:4]) == ["EU", "NA", "AS", "(none)"]
    assert source(table, "region").load().task.classes == ["AS", "EU", "NA"]
    assert source(table, "region", missing=["NA"]).load().task.classes == ["AS", "EU"]
    words = BASE.assign(y=cycle("north", "NA", "null"))
    assert source(words, missing=[]).load().task.classes == ["NA", "north", "null"]


def test_ids(caplog):
    values = RNG.permutation(900)[:40]
    table = BASE.assign(record=np.arange(1001, 1041), year=np.arange(1980, 2020), userid=values)
    table = table.assign(air_quality_index=values, amount_paid=values)
    assert list(features(table)) == ["x", "year", "air_quality_index", "amount_paid"]
    assert "'dataset.keep=[record]'" in caplog.text
    assert list(features(table, keep=["record"]))[:3] == ["x", "record", "year"]
    assert list(features(table[["record", "y"]])) == ["record"]


def test_predictions_carry_exact_ids():
    model, ids = trained(source(BASE)), 2**53 + np.arange(1, 41)
    BASE.assign(order_id=ids, row_id=[f"k{k}" for k in range(40)]).to_parquet("new.parquet")
    found = model.predict("new.parquet", keep=["y"])
    assert list(found) == ["row", "y", "order_id", "row_id", "prediction", "unfamiliar"]
    assert list(found["order_id"]) == list(map(str, ids))


def test_columns_without_names_keep_their_places_when_the_target_is_left_out():
    table = BASE.assign(z=BASE["x"] ** 3)[["y", "x", "z"]]
    model = trained(source(table, "column_1", header=False))
    table[["x", "z"]].to_csv("new.csv", index=False, header=False)
    pd.testing.assert_frame_equal(model.predict("new.csv"), model.predict("t.csv"))
    table[["x"]].to_csv("new.csv", index=False, header=False)
    with pytest.raises(InputError, match="no header and 1 columns"):
        model.predict("new.csv")


def test_a_repeated_name_matters_only_if_it_is_used():
    Path("t.csv").write_text("x,note,note,y\n" + "".join(f"{k / 3},a,b,{k}\n" for k in range(9)))
    for keys in ({"columns": ["x"]}, {"drop": ["note"]}):
        assert TableSource(path="t.csv", target="y", **keys).load().task.input_shape == [1]
    with pytest.raises(InputError, match="more than one column named note"):
        TableSource(path="t.csv", target="y").load()


@pytest.mark.parametrize("name", ["x", "y"])
def test_a_huge_number_is_named(name):
    with pytest.raises(InputError, match=f"row 8 .*column '{name}': '1e"):
        features(BASE.assign(**{name: BASE[name].mask(BASE.index == 7, 1e300)}))


def test_rows_of_weight_0_have_no_part_in_the_encoding():
    table = BASE.assign(w=1.0)
    ignored = pd.concat([table, pd.DataFrame({"x": [-9999], "y": [-9999], "w": [0]})])
    a, b = (source(t, weight="w", test_fraction=0).load() for t in (table, ignored))
    assert a.preprocessing["table"] == b.preprocessing["table"] and a.task == b.task


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ({"y": cycle(1, 0, 0), "said": cycle("yes", "no", "no")}, "said"),
        ({"grown": np.exp(BASE["y"])}, "grown"),
        ({"y": np.where(BASE["x"] > 0, "high", "low"), "k": cycle(1, 2, 4)}, "x"),
        ({"y": np.where(BASE["x"] > 0, "high", "low")}, None),
        ({"y": (BASE["x"] * -9).round(), "k": cycle(1, 2, 4)}, "x"),
        ({"y": BASE["x"] == BASE["x"].max(), "k": cycle(1, 2, 4)}, None),
        ({"a": BASE["y"] * 2 - BASE["x"] ** 2, "b": BASE["x"] ** 2}, "a,b"),
        ({"near": BASE["y"] + RNG.normal(size=40) / 10}, None),
        ({f"noise{k}": RNG.normal(size=40) for k in range(60)}, None),
        ({"y": cycle(*[0] * 19, 1), "half": np.arange(40) // 2 % 15 * 1.5}, None),
    ],
)
def test_inputs_that_restate_the_target(caplog, extra, named):
    features(BASE.assign(**extra))
    assert f"'dataset.drop=[{named}]'" in caplog.text if named else "leak" not in caplog.text


def test_a_frames_own_types():
    frame = houses(30).astype({"rooms": "category"}).assign(sold=MOMENTS[:30])
    encoder = Encoder.fit(as_table(frame), list(frame), [], np.arange(30), min_rows=1)
    assert encoder.describe() == "numbers area, price; categories town, rooms; dates sold"
    whole, one = (encoder.encode(as_table(rows)) for rows in (frame, frame[7:8]))
    assert one.tolist() == whole[7:8].tolist()
