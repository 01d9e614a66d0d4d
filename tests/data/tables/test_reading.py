"""The reader: headers, rows that are not data, file formats, and the limits."""

import bz2
import csv
import gzip
import json
import logging
import lzma
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from riskrun.data import TableSource
from riskrun.data.keys import ReadKeys
from riskrun.data.tables import unpacking
from riskrun.data.tables.reader import read_table
from riskrun.errors import InputError

FRAME = pd.DataFrame(
    {
        "x": [5.69, 6.64, -5.5, 2.39, 6.81, 0.125],
        "kind": ["a b", "é", "a b", "c", "é", "c"],
        "code": ["007", "2.10", "2.1", "010", "007", "9007199254740993"],
        "n": [3, 1, 4, 1, 5, 9],
    }
)
CSV = FRAME.to_csv(index=False).encode()


def read(content, name="t.csv", **keys):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Path(name), ReadKeys(**keys))


def cells(table):
    return {name: table.cells(name).tolist() for name in table.columns}


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


@pytest.mark.parametrize(
    ("text", "names", "rows", "doubtful"),
    [
        (lines(0, *[0, 0, 0, 1] * 10), ["column_1"], 41, True),
        (lines(*[1, 0, 0, 0] * 10), ["column_1"], 40, False),
        (lines(0, "0.0", "1.0", "0.25"), ["0"], 3, True),
        (lines("True", "False", "True"), ["column_1"], 3, False),
        (lines("0,1", "1,1", "0,1", "0,0"), ["column_1", "column_2"], 4, True),
        (lines("0,1,2", *["1,1,0", "0,1,1"] * 6), ["0", "1", "2"], 12, True),
        (lines("0,1", "0.5,0.25", "0.1,0.7"), ["0", "1"], 2, True),
        (lines(",0", "0,1", "1,0", "2,0"), ["Unnamed: 0", "0"], 3, False),
        (
            lines("P,5.69,11", "Q,6.64,12", "P,5.66,13"),
            ["column_1", "column_2", "column_3"],
            3,
            False,
        ),
        (lines("i_0.png,9.5", "i_1.png,0.1", "i_2.png,0.2"), ["column_1", "column_2"], 3, False),
        (lines("0,0,yes", "1,1,no", "2,2,yes"), ["column_1", "column_2", "column_3"], 3, False),
        (lines("2021-03-01,5", "2021-03-02,7"), ["column_1", "column_2"], 2, False),
        (lines(",,3.5", "1,2,4.5", "2,2,5.5"), ["column_1", "column_2", "column_3"], 3, False),
        (lines("p,x,s", "e,x,y", "p,b,s", "e,b,s"), ["column_1", "column_2", "column_3"], 4, False),
        (lines("land,2019,2020", "Chad,1.5,2.5", "Peru,3.5,4"), ["land", "2019", "2020"], 2, True),
        (lines("example,0.1,0.5", "e1,0.2,0.4", "e2,0.3,0.1"), ["example", "0.1", "0.5"], 2, True),
        (
            lines("a b,c d", "many,ok", "2,bad", "4,ok", "many,bad", "2,ok"),
            ["a b", "c d"],
            5,
            False,
        ),
        (lines("# made today", "# x z", "1.5 2", "2.5 3"), ["x", "z"], 2, False),
        (lines("# x,z", "1.5,2", "2.5,3"), ["x", "z"], 2, False),
        (lines("# x,z", "1.5 2", "2.5 3"), ["x", "z"], 2, False),
        (lines("# loss", "1.5", "2.5"), ["loss"], 2, False),
        (lines("# a b", "x,z", "1.5,2", "2.5,3"), ["x", "z"], 2, False),
        (lines("#,# of rooms", "1,2", "2,5"), ["#", "# of rooms"], 2, False),
        (lines("x\tz", "s1\t1.5\t2", "s2\t2.5\t3"), ["Unnamed: 0", "x", "z"], 2, False),
        (lines('"x" "k"', '"7" 1.5 "a, b"', '"3" 2 "c, d"'), ["Unnamed: 0", "x", "k"], 2, False),
        (lines("   x  k", "1.5   a", "2.5   b", "3.5   b"), ["x", "k"], 3, False),
        (lines("# x z", "# m kg", "1.5 2", "2.5 3"), ["m", "kg"], 2, False),
        (lines("% x z", "1.5 2", "2.5 3"), ["x", "z"], 2, False),
        (lines("x | z", "--+---", "1 | 2", "3 | 4", "(2 rows)"), ["x", "z"], 2, False),
        (lines("a b", "A-1", "2.1", "A-1", "2.10"), ["a b"], 4, False),
        (lines("p,,", "q,1,2", "p,3,4", "q,5,6"), [*map("column_{}".format, "123")], 4, False),
        (lines("k,n", "# 1,2", "# 2,", "# 3,4", "# 4,5"), ["k", "n"], 4, False),
        (lines(0, "True", "False"), ["0"], 2, True),
        (lines("1,0,1"), ["column_1", "column_2", "column_3"], 1, False),
        (lines("0.1,0.01", *["0,1", "1,1"] * 6), ["column_1", "column_2"], 13, True),
        (
            lines("42,7,123", *["0.5,1.5,1", "2.5,1,0.5"] * 6),
            [*map("column_{}".format, "123")],
            13,
            True,
        ),
        (lines("name,n", "Ann,1", "Bo,2", "Max,1"), ["name", "n"], 3, False),
        (lines("name,n", "Ann,1", "Bo,2", "mean,1.5"), ["name", "n"], 2, False),
        (lines("town,n", "Old Bern,1", "Rome,2", "New York,"), ["town", "n"], 3, False),
        (lines("x,z", "1,2", "x,z", "3,4", "", "Source: a b"), ["x", "z"], 2, False),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_the_header_and_the_rows(caplog, text, names, rows, doubtful):
    table = read(text)
    assert (list(table.columns), len(table)) == (names, rows)
    assert ("could be a header" in caplog.text) == doubtful


@pytest.mark.parametrize("index", [False, True])
def test_missing_values_between_single_spaces_shift_no_column(index):
    frame = FRAME[["x", "kind", "n"]].mask(np.eye(6, 3) + np.eye(6, 3, -4) > 0)
    table = read(frame.to_csv(sep=" ", index=index))
    np.testing.assert_array_equal(table.strict_numbers("x"), frame["x"])
    np.testing.assert_array_equal(table.strict_numbers("n"), frame["n"])
    assert table.text("kind").tolist() == frame["kind"].fillna("").tolist()
    with pytest.raises(InputError, match="3 names in its header, and at most 2"):
        read(lines("air speed z", "1.5 2", "2.5 3"))


@pytest.mark.parametrize("above", ["x,z", "# x z\n# m kg"])
def test_the_names_asked_for_are_found_above_the_table(above):
    Path("t.csv").write_text(lines(above, "1.5 2", "2.5 3", "3.5 4"))
    assert cells(read_table(Path("t.csv"), asked=["z"]))["z"] == ["2", "3", "4"]


def test_a_series_of_errors_keeps_its_zeros(cli):
    pd.Series([0, 0, 0, 1] * 10).to_csv("l.csv", index=False)
    for name, keys, mean in (("a", "", 10 / 41), ("b", "header=true", 0.25)):
        cli(f"assess losses=l.csv loss_bound=1 risks=[mean] plots=false {keys} output_dir={name}")
        assert pd.read_csv(f"{name}/risks.csv")["value"][0] == pytest.approx(mean)


def test_each_decision_is_said_and_can_be_overruled(caplog):
    caplog.set_level(logging.INFO, "riskrun")
    text = lines("Prices", "x;z", "1;2", "3;4", "Total;6")
    assert len(read(text)) == 2
    for said in ("2 rows, 2 columns (semicolons, header on line 2)", "skip=", "footer=0"):
        assert said in caplog.text
    assert cells(read(text, footer=0))["x"] == ["1", "3", "Total"]
    assert cells(read(text, skip=2, footer=1)) == {"column_1": ["1", "3"], "column_2": ["2", "4"]}
    assert cells(read(text, header=False, skip=1, footer=1))["column_1"] == ["x", "1", "3"]
    assert cells(read("a:b\n1:2\n", delimiter=":")) == {"a": ["1"], "b": ["2"]}
    assert cells(read("a\nŁódź\n".encode("cp1250"), encoding="cp1250")) == {"a": ["Łódź"]}
    sentinel = read("a,b\n-999.0,NA\n2,x\n", missing=["-999"])
    assert sentinel.numbers("a").gaps.tolist() == [True, False] and sentinel.text("b")[0] == "NA"
    for keys in ({"delimiter": "ab"}, {"encoding": "idna"}, {"skip": 9}, {"dates": ["y"]}):
        with pytest.raises(InputError):
            read(text, **keys)


def pack(name, opener, add):
    Path("t.csv").write_bytes(CSV)
    with opener(name) as archive:
        getattr(archive, add)("t.csv")


def arff(name):
    head = "% note\n@RELATION t\n@attribute x real\n@attribute 'kind' {'a b',é,c}\n"
    head += "@attribute code string\n@attribute n integer\n@data\n"
    rows = (f"{x}, '{kind}',{code},{n}\n" for x, kind, code, n in FRAME.values)
    Path(name).write_text(head + "".join(rows), "utf-8")


WRITERS = {
    "t.csv.gz": lambda name: Path(name).write_bytes(gzip.compress(CSV)),
    "t.bz2": lambda name: Path(name).write_bytes(bz2.compress(CSV)),
    "t.xz": lambda name: Path(name).write_bytes(lzma.compress(CSV)),
    "t.zip": lambda name: pack(name, lambda n: zipfile.ZipFile(n, "w"), "write"),
    "t.tar.gz": lambda name: pack(name, lambda n: tarfile.open(n, "w:gz"), "add"),  # noqa: SIM115
    "t.xlsx": lambda name: FRAME.to_excel(name, index=False, startrow=2, startcol=1),
    "t.ods": lambda name: FRAME.to_excel(name, index=False),
    "t.parquet": lambda name: FRAME.set_index("kind").to_parquet(name),
    "t.jsonl.gz": lambda name: FRAME.to_json(name, orient="records", lines=True),
    "lists.json": lambda name: Path(name).write_text(json.dumps(FRAME.to_dict("list"))),
    "t.arff": arff,
    **{
        f"{orient}.json": lambda name, orient=orient: FRAME.to_json(name, orient=orient, indent=1)
        for orient in ("records", "columns", "index", "split", "table")
    },
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_table(name):
    WRITERS[name](name)
    table = read_table(Path(name), ReadKeys(decimal="auto"))
    for column in FRAME:
        assert table.text(column).tolist() == FRAME[column].astype(str).tolist()
    assert table.strict_numbers("x").tolist() == FRAME["x"].tolist()
    if not name.endswith((".json", ".arff")):
        Path(name).write_bytes(Path(name).read_bytes()[:60])
        with pytest.raises(InputError, match=name):
            read_table(Path(name))


def test_sheets(caplog):
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"About": ["Made up"]}).to_excel(book, sheet_name="Notes", index=False)
        FRAME.assign(typed="1,5").to_excel(book, sheet_name="Data", index=False)
        FRAME[:2].to_excel(book, sheet_name="2", index=False)
    table = read_table(Path("t.xlsx"))
    assert len(table) == 6 and "only 'Data' is read. sheet=" in caplog.text
    assert (table.strict_numbers("x")[-1], table.strict_numbers("typed")[0]) == (0.125, 1.5)
    sizes = [len(read_table(Path("t.xlsx"), ReadKeys(sheet=s))) for s in ("data", 1, 2, 3)]
    assert sizes == [6, 1, 2, 2]
    with pytest.raises(InputError, match="one of: Notes, Data, 2"):
        read_table(Path("t.xlsx"), ReadKeys(sheet="x"))


def test_json_with_nested_values_and_mistakes():
    log = [{"id": k, "doc": {"topic": "law"}, "resps": [[k]], "ok": k > 0} for k in range(2)]
    table = read(lines(*map(json.dumps, log), '{"ID": 2, "doc": null, "ok": null}'), "t.jsonl")
    assert cells(table) == {"id": ["0", "1", "2"], "ok": ["False", "True", ""]}
    np.testing.assert_array_equal(table.strict_numbers("ok"), [0, 1, np.nan])
    assert table.text(table.find("doc.topic", "group")).tolist() == ["law", "law", ""]
    with pytest.raises(InputError, match="lists in 'resps'"):
        table.find("resps", "group")
    assert cells(read("[0.5, 1, 0.25]", "t.json")) == {"column_1": ["0.5", "1", "0.25"]}
    for text, message in (
        ('{"a": 1}\n{"a": 2', "line 2: this is not valid JSON"),
        ('{"a": 1}\n{"a": 2, "a": 3}', "key a twice"),
        ('{"a": [1, 2], "b": [3]}', "different lengths"),
        ("[]", "no rows"),
        ('{"a": null}\n{"a": [1]}', "no rows with plain values"),
    ):
        with pytest.raises(InputError, match=message):
            read(text, "t.json")


def test_json_that_is_one_object():
    series = pd.Series([0.5, 1, 2], ["q0", "q1", "q2"])
    for text in (
        series.to_json(),
        series.to_json(orient="split"),
        series.to_frame("a").to_json(orient="split"),
        json.dumps({"n": 3, "run": {"seed": 1, "ids": [*series.index]}, "losses": [*series]}),
    ):
        table = read(text, "t.json")
        ids, values = [*table.columns]
        assert (table.text(ids).tolist(), [*table.strict_numbers(values)]) == (
            [*series.index],
            [*series],
        )
    assert "without the single values n, run.seed" in table.dialect.describe()
    Path("t.json").write_text('{"x1": 1, "x2": 2}')
    assert len(read_table(Path("t.json"), asked=["x1"])) == 1


def test_sparse_arff():
    head = "@relation r\n@attribute a numeric\n@attribute b {4,'y, z'}\n@data\n"
    table = read(head + "{0 1.5}\n{1 'y, z'}\n?,4 % note\n", "t.arff")
    assert cells(table) == {"a": ["1.5", "0", ""], "b": ["4", "y, z", "4"]}
    with pytest.raises(InputError, match="line 5"):
        read(head + "1\n", "t.arff")


def test_parquet_keeps_long_ids_and_names_binary_columns(caplog):
    ids = pd.array([2**53 + 1, None, 2**53 + 3], "Int64")
    frame = pd.DataFrame({"id": ids, "n": ids.fillna(0), "blob": [b"\xff\0"] * 3})
    frame.rename_axis("day").to_parquet("t.parquet")
    table = read_table(Path("t.parquet"))
    assert table.text("id").tolist() == ["9007199254740993", "", "9007199254740995"]
    assert table.labels("n")[2] == "9007199254740995" and list(table.columns) == ["day", "id", "n"]
    assert "binary data or lists: blob" in caplog.text
    FRAME.set_index("kind").to_parquet("t.parquet")
    assert list(read_table(Path("t.parquet")).columns) == ["kind", "x", "code", "n"]


@pytest.mark.parametrize(("limit", "value"), [("BYTES", 2000), ("ROWS", 50), ("COLUMNS", 5)])
@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.zip", "t.parquet", "t.jsonl.xz", "t.xlsx"])
def test_the_limits_hold_in_every_format(monkeypatch, name, limit, value):
    frame = pd.DataFrame(np.arange(600).reshape(100, 6) / 7, columns=list("abcdef"))
    if "json" in name:
        frame.to_json(name, orient="records", lines=True)
    else:
        kind = "csv" if "csv" in name else "excel" if "xlsx" in name else "parquet"
        getattr(frame, f"to_{kind}")(name, index=False)
    monkeypatch.setattr(unpacking, f"MAX_{limit}", value)
    with pytest.raises(InputError, match=f"{name} .*the limit"):
        read_table(Path(name))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("t.csv", {"time": "order"}),
        ("t.csv", {"weight": "w", "train_size": 900}),
        ("t.csv", {"group": "k", "drop": ["k"]}),
        ("t.parquet", {}),
    ],
)
def test_too_many_categories_are_refused_from_the_first_rows(monkeypatch, name, keys):
    frame = pd.DataFrame({"k": [f"k{k % 30}" for k in range(3000)], "w": 1, "y": range(3000)})
    getattr(frame, f"to_{name[2:]}")(name, index=False)
    for limit, value in (
        ("reader.PREVIEW_BYTES", 3000),
        ("formats._PREVIEW_CELLS", 900),
        ("encoder.MAX_CATEGORIES", 10),
        ("roles.MAX_GROUPS", 10),
        ("reader.TableReader.read", None),  # the whole is never parsed
    ):
        monkeypatch.setattr(f"riskrun.data.tables.{limit}", value)
    with pytest.raises(InputError, match="the limit"):
        TableSource(path=name, target="y", **keys).load()


@pytest.mark.parametrize("orient", ["records", "columns", "split", "values", "list"])
def test_too_many_columns_are_refused_before_json_is_parsed(monkeypatch, orient):
    frame = pd.DataFrame(np.ones((9, 6)), columns=list("abcdef"))
    text = json.dumps(frame.to_dict("list")) if orient == "list" else frame.to_json(orient=orient)
    monkeypatch.setattr(unpacking, "MAX_COLUMNS", 7)
    assert len(read(text, "t.json")) == 9
    monkeypatch.setattr(unpacking, "MAX_COLUMNS", 5)
    with pytest.raises(InputError, match="the limit"):
        read(text[:-3], "t.json")


def test_a_stray_cell_in_a_far_corner_is_refused():
    with pd.ExcelWriter("t.xlsx") as book:
        FRAME.to_excel(book, sheet_name="s")
        book.sheets["s"]["ZZ1000000"] = 1
    with pytest.raises(InputError, match="ZZ1000000"):
        read_table(Path("t.xlsx"))


def random_column(rng, kind, n):
    if kind == "binary":
        return rng.integers(0, 2, n)
    if kind == "count":
        return rng.integers(-5, 10 ** rng.integers(1, 6), n)
    if kind == "float":
        return (rng.normal(size=n) * 10.0 ** rng.integers(-2, 5)).round(rng.integers(1, 7))
    if kind == "code":
        return rng.choice(["007", "01010", "2.10", "2.1", "A-1", "0"], n)
    if kind == "word":
        return rng.choice(["yes", "no", "Max", "New York", "total cost", 'a, "b"'], n)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D")
    return np.array(days.strftime(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y %H:%M"][rng.integers(3)]))


def write_random_table(rng):
    """Returns the frame, and whether its names were written."""
    writer = rng.choice(["pandas", "numpy", "csv"])
    kinds = ["binary", "count", "float", *(["code", "word", "date"] * (writer != "numpy"))]
    n, width = rng.integers(8, 40), rng.integers(1, 6)
    frame = pd.DataFrame({k: random_column(rng, rng.choice(kinds), n) for k in range(width)})
    styles = [[f"v{k}" for k in frame], [f"my v{k}" for k in frame], [*frame], frame.columns + 2019]
    frame.columns = [str(name) for name in styles[rng.integers(4)]]
    named, delimiter = rng.random() < 0.6, ",;\t"[rng.integers(3)]
    if writer == "pandas":
        frame.to_csv("t.csv", sep=delimiter, header=named, index=False)
    elif writer == "numpy":
        header = delimiter.join(frame) if named else ""
        np.savetxt("t.csv", frame, delimiter=(delimiter + " ")[rng.integers(2)], header=header)
    else:
        with Path("t.csv").open("w", newline="") as file:
            quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
            rows = [list(frame)] * named + frame.astype(object).values.tolist()
            csv.writer(file, delimiter=delimiter, quoting=int(quoting)).writerows(rows)
    return frame, named


def check_random_table(seed, caplog):
    """Whether the table was read without a question."""
    frame, named = write_random_table(np.random.default_rng(seed))
    caplog.clear()
    keys = ReadKeys()
    table = read_table(Path("t.csv"), keys)
    if table.has_header != named:
        assert "header=" in caplog.text, seed
        table = read_table(Path("t.csv"), keys := ReadKeys(header=named))
    assert (len(table), len(table.columns)) == frame.shape, seed
    assert not named or list(table.columns) == list(frame), seed
    for name, (_, column) in zip(list(table.columns), frame.items(), strict=True):
        if column.dtype.kind not in "if":
            assert table.text(name).tolist() == column.tolist(), seed
            continue
        try:
            assert table.strict_numbers(name).tolist() == column.tolist(), seed
        except InputError as error:
            assert "decimal=point" in str(error), seed
            return False
    return keys.header == "auto"


def test_random_tables_are_read_back_or_their_ambiguity_is_named(caplog):
    assert np.mean([check_random_table(seed, caplog) for seed in range(300)]) > 0.85
