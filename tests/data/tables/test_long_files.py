"""Long delimited files, whose middle pandas parses: the same table as one read row by row."""

import logging
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from riskrun.data import TableSource
from riskrun.data.tables import delimited, rows, source
from riskrun.data.tables.reader import read_table
from riskrun.errors import InputError

ROWS, MIDDLE = 1400, 700
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "town": RNG.choice(["Oslo", "Köln, Deutz", "NA"], ROWS),
        "x": RNG.normal(size=ROWS) * 10.0 ** RNG.integers(-8, 8, ROWS),
        "n": RNG.integers(0, 40, ROWS),
        "at": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 10**8, ROWS), "s"),
        "y": np.where(RNG.random(ROWS) < 0.1, np.nan, RNG.normal(size=ROWS).round(2)),
    }
)
LINES = FRAME.to_csv(index=False, lineterminator="\n").splitlines()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name, value in (("_BLOCK_BYTES", 8000), ("_BYTES_PER_COLUMN", 0), ("_LEAST_BLOCK", 0)):
        monkeypatch.setattr(delimited, name, value)
    monkeypatch.setattr(rows, "CACHED_BYTES", 997)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


@pytest.fixture
def parsed(monkeypatch):
    """The numbers of rows in the blocks that pandas parsed."""
    sizes, keep = [], delimited.Scanner._keep

    def counted(scanner, stretches, found):
        sizes.extend(len(block.lines) for block in takewhile(bool, found))
        keep(scanner, stretches, found)

    monkeypatch.setattr(delimited.Scanner, "_keep", counted)
    return sizes


def write(text):
    Path("t.csv").write_bytes(text.encode())
    return Path("t.csv")


def with_line(line):
    return "\n".join([*LINES[:MIDDLE], line, *LINES[MIDDLE:], ""])


def outcome(path, caplog):
    caplog.clear()
    try:
        table = read_table(path)
    except InputError as error:
        return str(error)
    numbers = {name: repr([x.tolist() for x in table.numbers(name)]) for name in table.columns}
    kinds = {name: table.kind(name) for name in table.columns}
    cells = {name: table.cells(name).tolist() for name in table.columns}
    return numbers, kinds, cells, table.lines.tolist(), caplog.messages


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"quoting": 1}])
def test_the_values_are_those_that_were_written(parsed, options):
    table = read_table(write(FRAME.to_csv(index=False, **options)))
    for name in ("x", "n", "y"):
        np.testing.assert_array_equal(table.strict_numbers(name), FRAME[name])
    seconds = (FRAME["at"] - pd.Timestamp(0)).dt.total_seconds()
    np.testing.assert_array_equal(table.dates("at").dates.utc, seconds)
    assert table.cells("town").tolist() == FRAME["town"].tolist()
    assert table.lines.tolist() == list(range(2, ROWS + 2)) and sum(parsed) > 400


AT = "2021-01-01 00:00:00"
ODD_FILES = {
    "blank line": with_line(""),
    "blank lines throughout": "\r\r\n".join(LINES),
    "hollow row": with_line(",,,,"),
    "comment": with_line("# a note,,,,"),
    "header again": with_line(LINES[0]),
    "short row": with_line("Oslo,1.5,2"),
    "long row": with_line(f"Oslo,1.5,2,{AT},1,1"),
    "short row with a quoted comma": with_line(f'Oslo,"1,5",2,{AT}'),
    "two lines in a cell": with_line(f'"Oslo\nWest",1.5,2,{AT},1'),
    "paragraphs in a cell": with_line(f'"Oslo\n\nWest",1.5,2,{AT},1'),
    "inch mark": with_line(f'5" Oslo,1.5,2,{AT},1'),
    "stray quote": with_line(f'"Oslo,1.5,2,{AT},1'),
    "padded number": with_line(f"Oslo,1.5,02,{AT},1"),
    "spaces": with_line(f" Oslo , 1.5 , 2 ,{AT}, nUll "),
    **{cell: with_line(f"Oslo,{cell},2,{AT},1") for cell in ("inf", "True", "$5", "+nan", "1_0")},
    "total": "\n".join([*LINES, f"sum,1,{FRAME['n'].sum()},,"]),
    "R's row names": "\n".join([LINES[0], *(f"{k},{x}" for k, x in enumerate(LINES[1:], 1))]),
}


@pytest.mark.parametrize("name", ODD_FILES)
def test_an_odd_row_in_the_middle_is_read_as_in_a_short_file(monkeypatch, caplog, parsed, name):
    caplog.set_level(logging.INFO, "riskrun")
    path = write(ODD_FILES[name])
    in_blocks = outcome(path, caplog)
    assert parsed
    monkeypatch.setattr(delimited, "_LEAST_BLOCK", 10**9)
    assert in_blocks == outcome(path, caplog)


def test_groups_keep_the_text_of_their_numbers():
    versions = np.resize([f"{k}.{end}" for k in range(15) for end in ("1", "10")], ROWS)
    path = write(FRAME.assign(v=versions).to_csv(index=False))
    data = TableSource(path=path, target="x", group="v", test_fraction=0).load()
    assert data.splits["train"].groups.tolist() == versions.tolist()


def test_large_inputs_are_split_in_place_into_the_same_splits(monkeypatch):
    path = write(FRAME.to_csv(index=False))
    dataset = TableSource(path=path, target="town", val_fraction=0.2, label_noise=0.1)
    copied = dataset.load()
    monkeypatch.setattr(source, "LARGE", 0)
    monkeypatch.setattr(source, "_ROWS_AT_ONCE", 100)
    moved = dataset.load()
    assert moved.fingerprint() == copied.fingerprint() and list(moved.splits) == list(copied.splits)
    inputs = moved.splits["train"].inputs.values
    assert inputs.untyped_storage().nbytes() == 4 * ROWS * inputs.shape[1]
