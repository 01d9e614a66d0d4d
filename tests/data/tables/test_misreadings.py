"""Every row is read, once, as it was meant. Where a file leaves that open, the reader stops."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import riskrun
from riskrun.data import ImageFolder, TableSource
from riskrun.data.keys import InputKeys, ReadKeys
from riskrun.data.tables.reader import read_table
from riskrun.errors import InputError
from riskrun.files import write_frame

ROWS = 300
RNG = np.random.default_rng(0)
A, B, NOISE = RNG.normal(size=(3, ROWS)).round(3)
LINE = pd.DataFrame({"a": A, "b": B, "y": (10 + 2 * A + NOISE / 10).round(3)})
IS_TENTH = np.arange(ROWS) % 10 == 0
TRAIN = "train dataset=table dataset.path=t.csv dataset.target=y plots=false risks=[mean] epochs=5"


def read(text, keys=None, asked=()):
    Path("t.txt").write_text(text, "utf-8")
    return read_table(Path("t.txt"), keys, asked=asked)


def load(frame, target="y", **keys):
    frame.to_csv("t.csv", index=False)
    return TableSource(path="t.csv", target=target, test_fraction=0, **keys).load()


def features(frame, **keys):
    return {x["name"]: x for x in load(frame, **keys).preprocessing["table"]}


def error_rate(predictions, **keys):
    found = riskrun.assess(predictions=predictions, loss="zero_one", risks=["mean"], **keys)
    (column,) = found.table.columns.values()
    return len(column.losses), float(column.losses.mean())


# Quotes


def messages(texts, rows=ROWS):
    """Predictions of which a quarter are wrong, with some texts replaced."""
    labels = np.resize(["ham", "spam", "spam"], rows)
    predictions = np.where(np.arange(rows) % 4, labels, np.where(labels == "ham", "spam", "ham"))
    text = [texts.get(k, f"parcel {k} is late") for k in range(rows)]
    return pd.DataFrame({"label": labels, "prediction": predictions, "text": text})


def unquoted(frame, delimiter):
    return "".join(f"{delimiter.join(row)}\n" for row in [frame.columns, *frame.values])


STRAY = {
    "never closed": {70: '"where is it'},
    "in the first row": {0: '"where is it'},
    "closed a line below": {70: '"where is it', 71: 'it is here"'},
    "closed far below": {70: '"where is it', 250: 'a disk of 5"'},
    "closed within a text": {70: '"where is it', 90: 'she said "no" twice'},
}


@pytest.mark.parametrize(
    "order", [["label", "prediction", "text"], ["text", "label", "prediction"]]
)
@pytest.mark.parametrize("name", STRAY)
def test_a_stray_quote_swallows_no_row(name, order):
    frame = messages(STRAY[name])[order]
    assert read(unquoted(frame, "\t")).cells("text").tolist() == frame["text"].tolist()
    with pytest.raises(InputError, match="quotation mark is not closed.*quotes=none"):
        read(unquoted(frame, ","))
    table = read(unquoted(frame, ","), ReadKeys(quotes="none"))
    assert table.cells("text").tolist() == frame["text"].tolist()


def test_the_error_rate_of_a_long_file_with_stray_quotes():
    Path("f.tsv").write_text(unquoted(messages({2000: '"a', 2001: 'b"'}, 4000), "\t"))
    assert error_rate("f.tsv") == (4000, 0.25)


TEXTS = ['she said "no", twice', '"', "C:\\mail\\", 'a\\"b', "Dear Ann,\nwell, yes,\n\tbye", "x\ty"]


@pytest.mark.parametrize("delimiter", ",\t;")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_well_quoted_texts_are_kept(delimiter, quoting):
    frame = messages(dict(enumerate(TEXTS, 7)))
    table = read(frame.to_csv(index=False, sep=delimiter, quoting=quoting))
    assert table.cells("text").tolist() == frame["text"].tolist()


@pytest.mark.parametrize("texts", [TEXTS, TEXTS[:1], ['say "hi"']])
def test_quotes_that_spark_escapes_with_a_backslash(texts):
    escaped = ['"{}"'.format(x.replace("\\", "\\\\").replace('"', '\\"')) for x in texts]
    table = read(unquoted(messages(dict(enumerate(escaped, 7))), ","))
    assert table.cells("text")[7 : 7 + len(texts)].tolist() == texts
    assert error_rate("t.txt") == (ROWS, 0.25)


# One prediction for each row


@pytest.mark.parametrize(
    "texts",
    [
        ["a bill", "", "a door", "# a card"],
        ["", "#1", "a door", "", ""],
        ["my bill", "late", "42", "a door", "total"],
        ["# a", "# b c", "a door", "Note: a long phrase at the end"],
    ],
)
@pytest.mark.parametrize("other", [None, "first", "last"])
def test_the_input_of_predict_keeps_every_row(texts, other):
    frame = pd.DataFrame({"text": texts})
    if other:
        frame.insert(int(other == "last"), "n", ["1"] + [""] * (len(texts) - 1))
    table = read(frame.to_csv(index=False), InputKeys(), frame.columns)
    assert table.cells("text").tolist() == texts


def test_what_is_no_row_in_the_input_of_predict():
    def cells(text):
        return read(text, InputKeys(), ["a"]).cells("a").tolist()

    assert cells("a\n1\n\n2\n3\n\n") == ["1", "", "2", "3"]
    assert cells("a\n\n1\n\n2\n\n3\n") == ["1", "2", "3"]
    assert cells("New rows\n\na,b\n1,2\n\n# note\n,\n3,4\nTotal,6\n") == ["1", "", "3"]
    LINE[:4].mask(LINE.iloc[1] == LINE).to_excel("t.xlsx", index=False)
    assert read_table(Path("t.xlsx"), InputKeys()).numbers("a").gaps.tolist() == [0, 1, 0, 0]


def test_predictions_line_up_with_the_texts(cli):
    topics = np.resize(["bill", "door", "card"], 90)
    frame = pd.DataFrame({"text": [f"{x} case{k}" for k, x in enumerate(topics)], "y": topics})
    frame.to_csv("t.csv", index=False)
    cli(f"{TRAIN} dataset.text=text output_dir=r")
    Path("new.csv").write_text('text\nbill\n""\ndoor\n# card\n')
    found = riskrun.predict("r", "new.csv")["prediction"].tolist()
    assert len(found) == 4 and [found[0], *found[2:]] == ["bill", "door", "card"]


def test_an_empty_input_is_refused_unless_training_had_gaps_in_it(cli, refused):
    frame = LINE.assign(b=LINE["b"].mask(IS_TENTH), k=np.resize(["p", "q"], ROWS))
    frame.to_csv("t.csv", index=False)
    cli(f"{TRAIN} output_dir=r")
    for name in ("a", "k"):
        frame[:20].assign(**{name: "NA"}).to_csv("new.csv", index=False)
        assert f"column '{name}' is empty" in refused("predict r input=new.csv")
    assert len(riskrun.predict("r", frame[:20].assign(b=np.nan))) == 20
    frame[:20].assign(a=LINE["a"].mask(IS_TENTH)).to_csv("new.csv", index=False)
    assert "'a' in row 1, 11" in cli("predict r input=new.csv output_dir=p").err


# riskrun's own files


def test_guarded_cells_and_names_are_read_back_exactly():
    texts = ["+high", "'+high", "''=1", "-", "'-5", "-5", "@ann", "'tis", "=A1", "-1e"]
    write_frame(Path("t.csv"), pd.DataFrame({"n": range(10), "+id": texts}))
    assert read_table(Path("t.csv")).cells("+id").tolist() == texts
    assert read("n,id\n1,+a\n2,'+a\n").cells("id").tolist() == ["+a", "'+a"]


def test_predictions_of_guarded_classes_are_assessed_by_their_ids(cli):
    ids = [f"-id{k}" for k in range(ROWS)]
    frame = pd.DataFrame({"id": ids, "a": A, "y": np.where(A + NOISE / 4 > 0, "+high", "low")})
    frame.to_csv("t.csv", index=False)
    cli(f"{TRAIN} epochs=30 lr=0.3 output_dir=r")
    wrong = riskrun.predict("r", "t.csv", output_dir="p")["prediction"] != frame["y"]
    frame[::-1].to_csv("truth.csv", index=False)
    found = error_rate("p/predictions.csv", truth="truth.csv", id="id")
    assert found == (ROWS, pytest.approx(wrong.mean())) and wrong.mean() < 0.2


# Markers of missing values


@pytest.mark.parametrize(
    ("name", "values", "marker"),
    [
        ("y", LINE["y"], -200),
        ("y", LINE["y"], 9999),
        ("a", A, -999),
        ("a", A, 999.9),
        ("a", RNG.integers(0, 5000, ROWS), -999),
        ("a", RNG.integers(1, 6, ROWS), 99),
        ("a", RNG.integers(0, 2, ROWS), -99),
        ("a", RNG.integers(980, 1030, ROWS), -1),
    ],
)
def test_a_repeated_value_far_beyond_the_rest(name, values, marker):
    frame = LINE.assign(**{name: np.where(IS_TENTH, marker, values)})
    with pytest.raises(InputError, match=rf"'dataset.missing=\[{marker}\]'.*dataset.numeric"):
        load(frame)
    data, gaps = load(frame, missing=[marker]), load(frame.replace({name: {marker: np.nan}}))
    assert data.fingerprint() == gaps.fingerprint()
    assert len(load(frame, numeric=[name]).splits["train"]) == ROWS


def test_a_marker_among_the_targets_of_new_rows(cli, refused):
    LINE.to_csv("t.csv", index=False)
    cli(f"{TRAIN} output_dir=r")
    new = LINE.assign(a=A + 0.0005, y=np.where(IS_TENTH, -999, LINE["y"]))
    new.to_csv("new.csv", index=False)
    for command in ("assess r", "control r rule=interval limit=0.1"):
        message = refused(f"{command} data=new.csv")
        assert "'missing=[-999]'" in message and "'numeric=[y]'" in message

    def count(run, **keys):
        found = riskrun.assess_runs(run, data="new.csv", risks=["mean"], **keys)
        return len(next(iter(found.table.columns.values())).losses)

    assert count("r", missing=[-999]) == 270 and count("r", numeric=["y"]) == ROWS
    cli(f"{TRAIN} dataset.numeric=[y] output_dir=amounts")
    assert count("amounts") == ROWS


def test_a_marker_among_the_targets_of_a_test_file():
    LINE.assign(a=A + 0.0005, y=np.where(IS_TENTH, -999, LINE["y"])).to_csv("u.csv", index=False)
    with pytest.raises(InputError, match=r"u.csv: column 'y' has -999 in 30 rows"):
        load(LINE, test_path="u.csv", infer=False)
    assert len(load(LINE, test_path="u.csv", infer=False, missing=[-999]).splits["test"]) == 270


@pytest.mark.parametrize("files", ["predictions=both.csv", "predictions=p.csv truth=truth.csv"])
def test_a_marker_among_the_targets_of_predictions(cli, refused, files):
    both = pd.DataFrame({"y": np.where(IS_TENTH, -999, LINE["y"]), "prediction": LINE["y"]})
    for name, columns in {"both": ["y", "prediction"], "p": "prediction", "truth": "y"}.items():
        both[columns].to_csv(f"{name}.csv", index=False)
    for command in ("assess", "control rule=interval limit=0.1"):
        message = refused(f"{command} {files} target=y")
        assert "has -999 in 30 rows" in message and "remove those rows" in message
    cli(f"assess {files} target=y numeric=[y] plots=false risks=[mean]")


@pytest.mark.parametrize("has_ids", [False, True])
def test_predictions_are_read_back_beside_a_file_with_empty_rows(cli, refused, has_ids):
    def write(frame, name):
        lines = frame.to_csv(index=False).splitlines()
        empty = "," * (frame.shape[1] - 1)
        Path(name).write_text("\n".join([*lines[:5], empty, *lines[5:], empty, ""]), "utf-8")

    def losses(assess, *runs, **keys):
        found = assess(*runs, predictions="p/predictions.csv", risks=["mean"], **keys)
        return [column.losses for column in found.table.columns.values()]

    frame = LINE.assign(id=[f"k{k}" for k in range(ROWS)]) if has_ids else LINE
    write(frame, "t.csv")
    cli(f"{TRAIN} output_dir=r")
    cli("predict r input=t.csv output_dir=p")
    predicted = pd.read_csv("p/predictions.csv")["prediction"].drop([4, ROWS + 1]).to_numpy()
    (found,) = losses(riskrun.assess, truth="t.csv", target="y")
    np.testing.assert_allclose(found, (predicted - LINE["y"]) ** 2)
    np.testing.assert_allclose(*losses(riskrun.assess_runs, "r"), atol=1e-3)
    write(frame.assign(a=B, b=A), "other.csv")
    message = refused("assess predictions=p/predictions.csv truth=other.csv target=y")
    assert "predicted for other rows" in message


def test_a_short_line_between_spaces_is_refused():
    text = "a b c\n1 2 3\n4 5\n6 7 8\n9 10 11\n"
    with pytest.raises(InputError, match=r"line 3 has fewer than 3 cells.*Write NA"):
        read(text)
    assert read(text.replace("4 5", "4 NA 5")).text("b").tolist() == ["2", "", "7", "10"]
    assert read(text.replace(" ", ",")).text("c").tolist() == ["3", "", "8", "11"]


def test_the_advice_keeps_the_other_spellings_of_a_gap():
    frame = LINE.assign(a=np.resize([1, 2, 3, 4, 5, 98, 99], ROWS), b=np.where(IS_TENTH, "NA", B))
    with pytest.raises(InputError, match=r"'dataset.missing=\[98,99,NA\]'"):
        load(frame)


@pytest.mark.parametrize(
    "values",
    [
        np.where(IS_TENTH, 99999, np.where(A > 1, RNG.integers(100, 20_000, ROWS), 0)),
        np.where(IS_TENTH, 0, 1000 + A),
        np.exp(2 * A).clip(max=20),
        np.where(IS_TENTH, -1, RNG.integers(0, 400, ROWS)),
        np.where(IS_TENTH, 8_336_817, RNG.integers(1000, 90_000, ROWS)),
        np.resize([1, 10, 100, 1000, 10_000], ROWS),
        np.resize([0, 999], ROWS),
    ],
)
def test_caps_zeros_and_large_amounts_are_no_markers(values):
    assert "mean" in features(LINE.assign(a=values))["a"]


def test_a_class_that_may_mark_rows_without_a_label(caplog):
    assert load(LINE.assign(y=np.resize([-1, 1], ROWS))).task.classes == ["-1", "1"]
    assert "dataset.missing" not in caplog.text
    frame = LINE.assign(y=np.resize([-1, 0, 1], ROWS))
    assert load(frame).task.classes == ["-1", "0", "1"] and "'dataset.missing=[-1]'" in caplog.text
    data = load(frame, missing=[-1])
    assert (data.task.classes, len(data.splits["train"])) == (["0", "1"], 200)


@pytest.mark.parametrize("cell", ["Inf", "-inf", "Infinity", "#DIV/0!"])
def test_an_infinite_input_is_a_gap(cell):
    infinite, empty = (LINE.assign(b=np.where(IS_TENTH, x, B)) for x in (cell, ""))
    assert load(infinite).fingerprint() == load(empty).fingerprint()
    with pytest.raises(InputError, match="not a finite number.*dataset.missing"):
        load(infinite, "b")


# Upper and lower case


@pytest.mark.parametrize("genes", [["AA", "Aa", "aa"], ["AABB", "AaBb", "aabb"]])
def test_spellings_that_the_data_tell_apart_stay_apart(genes):
    dose = RNG.integers(0, 4, ROWS)
    frame = pd.DataFrame({"gene": np.array([*genes, "bb"])[dose], "y": 10 * dose + NOISE})
    assert sorted(features(frame)["gene"]["categories"]) == sorted([*genes, "bb"])
    assert sorted(load(frame, "gene").task.classes) == sorted([*genes, "bb"])
    with pytest.raises(InputError, match=r"one class or several.*'dataset.categorical=\[gene\]'"):
        load(frame.assign(y=NOISE), "gene")


def test_two_styles_of_writing_are_the_same_categories():
    is_later, yes = np.arange(ROWS) >= 100, np.where(A > 0, "Yes", "No")
    frame = LINE.assign(k=np.where(is_later, np.char.lower(yes), yes), site=is_later)
    assert load(frame, "k").task.classes == ["no", "yes"]
    assert sorted(features(frame)["k"]["categories"]) == ["no", "yes"]


# Dates


@pytest.mark.parametrize("period", ["MS", "QS", "BMS"])
@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%m-%d-%y"])
def test_dates_are_read_in_the_order_that_makes_them_regular(period, form):
    days = pd.date_range("2001-01-01", periods=30, freq=period)
    table = read(pd.DataFrame({"day": days.strftime(form), "y": 1}).to_csv(index=False))
    expected = (days - pd.Timestamp(0)).total_seconds()
    np.testing.assert_array_equal(table.dates("day").dates.utc, expected)


def test_twelve_months_cannot_be_told_from_twelve_days():
    table = read("day,y\n" + "".join(f"01/{k:02}/2001,1\n" for k in range(1, 13)))
    with pytest.raises(InputError, match="day_first=true"):
        table.dates("day")


# Images


def test_images_are_found_without_their_endings():
    Path("d").mkdir()
    names = [f"scan.{k}" for k in range(6)]
    for name, suffix in zip(names, [".jpg", ".PNG"] * 3, strict=True):
        Image.new("RGB", (8, 8)).save(f"d/{name}{suffix}")
    pd.DataFrame({"y": ["ill", "well"] * 3, "image_id": names}).to_csv("t.csv", index=False)
    for column in ("image_id", None):
        found = ImageFolder(root="d", metadata="t.csv", file=column, target="y").listing()
        assert [ref.name for ref in found.refs[:2]] == ["scan.0.jpg", "scan.1.PNG"]
        assert found.labels.tolist() == [0, 1] * 3
    Image.new("RGB", (8, 8)).save("d/scan.0.png")
    with pytest.raises(InputError, match="could be scan.0.jpg or scan.0.png"):
        ImageFolder(root="d", metadata="t.csv", target="y").listing()
