"""Which of a table's rows are copies of one another, so that a random split must not part them.

Only the table's own values are used, and no seed or encoder. So every fold finds the same sets, and
so does a run that reads its data again.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from riskrun.data.copies import find_copies, has_exact_copies
from riskrun.data.examples import Examples
from riskrun.data.inputs import TensorInputs
from riskrun.data.near_copies import FEWEST_VALUES
from riskrun.data.tables.encoder import MAX_INDICATORS
from riskrun.data.tables.table import Table
from riskrun.data.text_inputs import TextInputs
from riskrun.errors import InputError


def copies_in_table(
    table: Table, inputs: list[str], targets: np.ndarray, rows: np.ndarray, holds_test: bool
) -> np.ndarray | None:
    """A number for each row, which copies among ``rows`` share. None unless there are many."""
    columns, labels, dates = [], [], {}
    for name in inputs:
        kind = None if table.is_exact(name) else table.kind(name)
        if kind == "number":
            columns.append(table.numbers(name).values)
            continue
        text = table.column(name).text
        # As among a model's inputs, rows with another of many categories differ in several columns.
        for _ in range(1 + (len(text.values) > MAX_INDICATORS)):
            labels.append(len(columns))
            columns.append(text.codes)
        if kind == "date":
            with suppress(InputError):  # a trained model's order of day and month may yet settle it
                dates[labels[-1]] = table.dates(name).dates.utc
    values = np.empty((len(rows), len(columns)), np.float32, "F")

    def fill(position: int, column: np.ndarray) -> None:
        column = column if len(rows) == len(table) else column[rows]
        if (largest := np.fmax.reduce(np.abs(column))) > 1e30:  # too large for float32
            column = column / largest
        values[:, position] = column - column[np.isnan(column).argmin()]

    for position, column in enumerate(columns):
        fill(position, column)
    numbers = TensorInputs(torch.from_numpy(values))
    pool = Examples(rows, numbers, torch.from_numpy(targets[rows]))
    pool.hashes()  # kept from now on, when the values change
    worded, named = pool, getattr(table.dialect.keys, "text", None)
    if named:  # a text is as rare as its words are
        texts = [table.cells(table.find(x, "dataset.text"))[rows] for x in np.atleast_1d(named)]
        worded = replace(pool, inputs=TextInputs(numbers, np.stack(texts, 1)))
    is_exact = has_exact_copies(worded)
    for position in labels:  # too few values to count as distances, but copies still agree
        if np.ptp(values[:, position]) >= FEWEST_VALUES:
            values[:, position] = values[:, position].astype(np.int32) % FEWEST_VALUES
    for position, column in dates.items():  # but dates do count
        fill(position, column)
    if (sets := find_copies(pool, holds_test, is_exact)) is None:
        return None
    copies = np.arange(len(table))
    copies[rows] = len(table) + sets
    return copies
