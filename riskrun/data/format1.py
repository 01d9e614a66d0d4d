"""How runs of format 1 read a table, which they must go on doing to predict what they did.

Each class overrides the steps of today's reader that have changed since. Nothing here may change.
"""

from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import IO, Any

import numpy as np

from riskrun.data.columns import ids
from riskrun.data.columns.coded import Coded
from riskrun.data.columns.spellings import Matching, is_padded, label_numbers
from riskrun.data.columns.table import Kind, Table
from riskrun.data.dialect import Dialect
from riskrun.data.limits import check_size
from riskrun.data.reading.delimiters import plain_delimiter
from riskrun.data.reading.footer import SUMMARY, closing_labels
from riskrun.data.reading.formats.parquet import read_parquet
from riskrun.data.reading.header import Verdict, starts_with_decimals
from riskrun.data.reading.layout import Layout, first_table_row, usual_width
from riskrun.data.reading.rows import SAMPLE, Body, Row
from riskrun.data.reading.steps import Steps


class Layout1(Layout):
    """The first row below any title is the header, unless it is all numbers with decimals."""

    def __init__(self, path: Path, rows: list[Row], dialect: Dialect) -> None:
        super().__init__(path, rows, dialect)
        self.width = self.length = usual_width(rows[:SAMPLE])

    def _start(self) -> int:
        return first_table_row(self.rows, self.width)

    def _judge(self, at: int) -> Verdict:
        return Verdict(not starts_with_decimals(self.rows[at].cells), sure=True)

    def _names(self, header: Row) -> list[str]:
        return header.cells

    def _names_above(self, start: int) -> None:
        return None

    def _could_be_rows(self, above: list[Row], verdict: Verdict) -> bool:
        return False

    def _is_comment(self, row: Row) -> bool:
        return row.cells[0].startswith("# ") and row.filled < max(self.width, 2)

    def _cannot_be_data(self, names: list[str], rows: list[Row]) -> bool:
        return True

    def _rules(self, rows: list[Row]) -> set[int]:
        return set()

    def _footer(self, body: Body, dropped: set[int]) -> list[Row]:
        """Any closing row that starts as a total does, even if it could be data."""
        if (count := self.dialect.keys.footer) is None:
            count = len(closing_labels(body, self.width, SUMMARY))
        return body.rows[max(len(body.rows) - count, 0) :]

    def fitted(self, header: list[str], body: Body) -> list[str]:
        return header

    def numbered(self, filled: list[int]) -> list[int]:
        return filled


def _through_pandas(path: Path, opened: Any, dialect: Dialect) -> Table:
    """Every number as a float, and everything else as pandas prints it."""
    check_size(path, rows=opened.metadata.num_rows)
    columns = {
        str(name).strip(): column.to_numpy(np.float64, na_value=np.nan)
        if column.dtype.kind in "iuf"
        else column.astype(str).str.strip().where(column.notna(), "").to_numpy(object)
        for name, column in opened.read().to_pandas().items()
    }
    return Table(path, columns, None, dialect)


class Steps1(Steps):
    layout = Layout1

    def find_delimiter(self, lines: list[str], dialect: Dialect) -> str:
        return plain_delimiter(lines)

    def tidy(self, text: bytes, delimiter: str) -> bytes:
        return text

    def read_parquet(self, path: Path, file: IO[bytes], dialect: Dialect) -> Table:
        return read_parquet(path, file, dialect, _through_pandas)

    def preview_parquet(self, path: Path, file: IO[bytes], dialect: Dialect) -> None:
        return None


class Table1(Table):
    """Dates and booleans are text, numbers are never codes, and each spelling is a category."""

    def is_exact(self, name: str) -> bool:
        return False

    def matching(self, exact: bool) -> Matching:
        return None

    def is_boolean(self, name: str) -> bool:
        return False

    def _codes_among(self, name: str, gaps: set[str], others: np.ndarray) -> set[str]:
        return set()

    def _spelt(self, name: str, exact: bool) -> Coded:
        """2.10 is the category 2.1."""
        text, numbers = self.coded_text(name), self.numbers(name)
        if numbers.words.any() or any(map(is_padded, text.values)):
            return text
        return Coded.of(label_numbers(numbers.values))

    def _kind(self, name: str) -> Kind:
        if name in self.named_in("dates"):
            return "date"
        if self.numbers(name).gaps.all():
            return "empty"
        return "number" if self.numbers(name).mostly_numeric else "category"

    def warn_if_no_amount(self, name: str) -> None:
        return None

    def looks_like_id(self, name: str) -> bool:
        """Only a counter from 0 or 1 is one by its values, and any ``…_index`` by its name."""
        if name in self.named_in("keep"):
            return False
        numbers, is_named = self.numbers(name), ids.is_named_as_id_or_index(name)
        if not numbers.mostly_numeric:
            return ids.is_text_id(self.coded_text(name), is_named)
        values = numbers.values[~numbers.gaps]
        if (values != values.round()).any():
            return False
        if ids.counts_from_start(values):
            return True
        distinct = len(np.unique(values)) / len(values)
        return distinct > 0.5 if is_named else distinct == 1 and name.lower().endswith("id")

    def may_measure(self, name: str) -> bool:
        return False

    def ids_beside(self, inputs: Collection[str | None]) -> dict[str, np.ndarray]:
        """The columns that ``predict`` copies."""
        passed = ("Unnamed", "row", "prediction", "probability")
        others = (n for n in self.columns if n not in inputs and not n.startswith(passed))
        return {name: self.text(name) for name in others if self.looks_like_id(name)}


def by_its_rules(table: Table) -> Table:
    """The table as the class that its dialect's rules call for."""
    if table.dialect.rules.since_2:
        return table
    return Table1(**{field.name: getattr(table, field.name) for field in fields(table)})
