"""The ways in which formats 1 to 3 read files, beyond what the released folders show."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import houses, make_images

import riskrun
from riskrun.data import ImageFolder, TableSource
from riskrun.runs.migration import current_config, resumed_source

ROWS = 300
RNG = np.random.default_rng(0)
BASE = pd.DataFrame(RNG.normal(size=(ROWS, 2)).round(3), columns=["x", "y"])


def as_in(version, source):
    """``source`` as a run of this format reads it."""
    return resumed_source({"dataset": {"stored_format": version}}, source)


def load(version, columns, **keys):
    BASE.assign(**columns).to_csv("t.csv", index=False)
    return as_in(version, TableSource(path="t.csv", target="y", test_fraction=0, **keys)).load()


def features(version, columns, **keys):
    return {x["name"]: x for x in load(version, columns, **keys).preprocessing["table"]}


def read(version, text):
    Path("t.csv").write_text(text, "utf-8")
    source = as_in(version, TableSource())
    return source.reader.read(Path("t.csv"), source)


@pytest.mark.parametrize(
    ("saved", "version"), [({}, 1), ({"rules": 1}, 1), ({"rules": 2}, 2), ({"rules": 3}, 3)]
)
def test_a_migrated_configuration_that_is_saved_again_keeps_its_meaning(saved, version):
    once = current_config({"dataset": {"kind": "table", **saved}})
    assert once["dataset"].get("stored_format") == version and current_config(once) == once


@pytest.mark.parametrize("version", [1, 2, 3, None])
def test_python_resumes_a_run_as_it_began(version):
    houses().to_csv("t.csv", index=False)
    keys = {"risks": [], "plots": False, "schedule": "constant", "output_dir": "r"}
    source = TableSource(path="t.csv", target="price")
    riskrun.train("linear", as_in(version, source), epochs=1, **keys)
    result = riskrun.train("linear", source, epochs=2, resume=True, **keys)
    assert result.metrics["epoch"].max() == 2
    saved = Path("r/config.yaml").read_text("utf-8")
    assert f"stored_format: {version}" in saved if version else "stored_format" not in saved


def test_format_1_takes_the_first_row_for_the_header_and_the_last_for_a_total():
    table = read(1, "P,11\nQ,12\nP,11\nMax,13\n")
    assert {name: table.cells(name).tolist() for name in table.columns} == {
        "P": ["Q"],
        "11": ["12"],
    }


def test_format_1_reads_codes_as_numbers():
    codes = {"zip": ["01010", "20200"], "version": ["2.1", "2.10", "2.2", "2.20"]}
    found = features(1, {k: np.resize(x, ROWS) for k, x in codes.items()}, categorical=["version"])
    assert "mean" in found["zip"] and sorted(found["version"]["categories"]) == ["2.1", "2.2"]


def test_format_1_has_its_own_ids():
    values = RNG.permutation(9000)[:ROWS]
    columns = {"record": np.arange(ROWS) + 1001, "year": np.arange(ROWS) + 1700}
    columns |= dict.fromkeys(["userid", "air_quality_index", "amount_paid"], values)
    assert list(features(1, columns)) == ["x", "record", "year"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("X", np.sort(RNG.permutation(10 * ROWS)[:ROWS])),
        ("...1", RNG.permutation(ROWS)),
        ("record", np.sort(RNG.permutation(ROWS + 60)[:ROWS])),
    ],
)
def test_format_2_keeps_the_row_numbers_of_an_earlier_table(name, values):
    assert list(features(2, {"first": np.arange(ROWS), name: values})) == ["x", name]


@pytest.mark.parametrize(
    "name", ["sales_to_date", "votes_candidate", "SpendToDate", "revenue by date", "mandate"]
)
def test_format_2_takes_any_name_that_ends_in_date_for_a_date(name):
    assert "parts" in features(2, {name: RNG.integers(44_000, 46_000, ROWS)})[name]


def test_format_2_reads_its_own_numbers():
    table = read(2, "a,b\n1e-2%,0\n2.5E1%,0\n-7e+0 %,0\n--5,0\n(7%),0\n")
    assert table.strict_numbers("a").tolist() == [0.01, 25, -7, -5, -0.07]


def test_format_3_reads_markers_spellings_and_open_dates_without_a_question():
    genes = np.resize(["AA", "Aa", "aa"], ROWS)
    months = np.resize([f"01/{m:02}/{2001 + y}" for y in range(5) for m in range(1, 13)], ROWS)
    columns = {"x": BASE["x"].mask(BASE.index < 9, -999), "gene": genes, "at": months}
    found = features(3, columns | {"y": BASE["y"] + 9 * (genes == "aa")})
    assert found["x"]["mean"] < -20 and found["gene"]["categories"] == ["AA"]
    assert found["at"]["day_first"] is False


def test_format_3_keeps_an_apostrophe_and_follows_every_quote():
    table = read(3, "a\tb\n'+x\t\"one\n'+y\ttwo\"\n'+z\tthree\n")
    assert table.cells("a").tolist() == ["'+x", "'+z"]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_short_line_between_spaces_lacks_its_last_cell(version):
    table = read(version, "a b c\n1 2 3\n4 5\n6 7 8\n9 10 11\n")
    assert table.cells("c").tolist() == ["3", "", "8", "11"]


def test_a_run_with_a_special_key_that_was_ignored_resumes(cli):
    loss = "loss._target_=torch.nn.CrossEntropyLoss loss.reduction=none"
    cli(f"train {loss} epochs=1 schedule=constant plots=false risks=[mean] output_dir=r")
    config = Path("r/config.yaml")
    config.write_text(config.read_text("utf-8").replace("\nloss:\n", "\nloss:\n  _partal_: true\n"))
    assert "_partal_" in config.read_text("utf-8")
    state = torch.load("r/checkpoint.pt")
    state["identity"]["settings"]["loss._partal_"] = True
    torch.save(state | {"format_version": 3}, "r/checkpoint.pt")
    cli("resume r epochs=2")
    assert pd.read_csv("r/metrics.csv")["epoch"].max() == 2


def test_format_2_keeps_typography_apart():
    table = read(2, "a,b\nmen's,1\nmen’s,2\n")
    assert len(set(table.labels("a"))) == 2
    assert table.find_classes("a", ["men's"])[0].tolist() == [0, -1]


def test_format_2_has_a_group_for_each_amount():
    groups = load(2, {}, group="x").splits["train"].groups
    assert len(set(groups)) == BASE["x"].nunique()


def test_format_2_does_not_pool_a_long_table_sooner(monkeypatch):
    monkeypatch.setattr("riskrun.data.tables.encoder.LARGE", 10_000)
    hosts = {"host": [f"h{k % 250}x" for k in range(ROWS)]}
    assert [load(version, hosts).task.input_shape for version in (2, None)] == [[251], [3]]


def test_format_1_keeps_the_upper_bits_of_deep_images():
    for name, value in (("dim", 900), ("bright", 4000)):
        Path("d", name).mkdir(parents=True)
        for k in range(5):
            Image.fromarray(np.full((8, 8), value + k, np.uint16)).save(f"d/{name}/{k}.png")
    train = as_in(1, ImageFolder(root="d", image_size=8)).load().splits["train"]
    assert train.inputs.pixels.max() == 4000 >> 8


def test_format_1_knows_splits_only_by_their_exact_names():
    make_images(Path("d/train_set"), ["a", "b", "c"], 1, 8)
    make_images(Path("d/Test Images"), ["a", "b"], 1, 9)
    assert as_in(1, ImageFolder(root="d")).listing().classes == ["Test Images", "train_set"]


def test_format_1_orders_classes_as_the_system_does(monkeypatch):
    make_images(Path("d"), ["Zebra", "ant"], 1, 8)
    monkeypatch.setattr(type(Path()), "__lt__", lambda a, b: str(a).lower() < str(b).lower())
    assert as_in(1, ImageFolder(root="d")).listing().classes == ["ant", "Zebra"]


def test_format_2_leaves_out_a_test_split_that_lies_a_level_down():
    make_images(Path("d/train"), ["a", "b"], 1, 8)
    make_images(Path("d/test/test"), ["a", "b"], 1, 9)
    assert list(as_in(2, ImageFolder(root="d")).listing().parts) == ["train"]
