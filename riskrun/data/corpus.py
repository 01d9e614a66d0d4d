"""A table's column of texts, for language models to be assessed on."""

from dataclasses import dataclass

import numpy as np

from riskrun.data.keys import TextKeys
from riskrun.data.source import random_subset
from riskrun.data.tables.reader import read_table
from riskrun.data.tables.roles import read_splits
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, listing
from riskrun.progress import log


@dataclass(kw_only=True)
class Texts(TextKeys):
    """A table with a text in each row."""

    def read(self) -> tuple[Table, np.ndarray, list[str]]:
        """The table, the rows to assess, and their texts. ``NA`` is a text like any other."""
        if self.path is None:
            raise InputError("dataset=table needs dataset.path=FILE and dataset.text=COLUMN.")
        table = read_table(self.path, self)
        if self.text is None:
            raise InputError(f"Set dataset.text to one of: {listing(table.columns, 50)}.")
        column = table.find(self.text, "dataset.text")
        cells = [str(cell) for cell in table.cells(column)]
        has_text = np.array([bool(cell.strip()) for cell in cells])
        if not has_text.any():
            raise InputError(f"{table.path}: column {column!r} is empty. Check dataset.text.")
        if len(empty := np.flatnonzero(~has_text)):
            where = listing(empty + 1, 5)
            log.warning(
                "%s: left out %d row(s) with no text: row %s.", table.path, len(empty), where
            )
        rows = np.flatnonzero(has_text)
        given = {"test": rows} if self.split is None else read_splits(table, self.split, rows)
        if "test" not in given:
            raise InputError(f"{table.path} has no test row. Leave out dataset.split to use all.")
        rows = random_subset(given["test"], self.test_size, self.seed, "test")
        return table, rows, [cells[row] for row in rows]
