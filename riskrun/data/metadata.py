"""The cells of the user's tables that describe some examples.

``worst.csv`` and ``explain`` show examples as their user wrote them, not as a model's encoded
inputs. :class:`Metadata` links examples to their rows in those tables. It loads lazily, so that a
large table is not held in memory during training.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.tables.cells import Columns, ParsedColumn, is_padded
from riskrun.data.tables.formats import as_table
from riskrun.data.tables.table import Table
from riskrun.errors import InputError
from riskrun.progress import log, silenced

#: A table with more cells is released during training, and read again when its cells are needed.
KEPT_CELLS = 2_000_000
#: An array with more columns holds pixels or features, whose single values tell a reader nothing.
WIDEST_ARRAY = 200


@dataclass
class TableRows:
    """A table, and each example's row in it."""

    table: Table
    rows: np.ndarray
    #: The columns that may be copied into result files: the model's inputs, and ids.
    shown: list[str]
    #: The columns that the user kept from the model. ``explain`` may query them.
    hidden: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        table: Table,
        without: Iterable[str | None] = (),
        shown: Iterable[str] | None = None,
        rows: np.ndarray | None = None,
    ) -> "TableRows":
        """By default all rows, with all columns shown. The columns ``without`` are left out."""
        named = None if shown is None else {table.match(name) for name in shown}
        left_out = {table.match(name) for name in without if name is not None} | {*table.unusable}
        names = [name for name in table.columns if name not in left_out]
        return cls(
            table,
            np.arange(len(table)) if rows is None else rows,
            [name for name in names if named is None or name in named],
            [name for name in names if named is not None and name not in named],
        )


class Metadata:
    """The examples' rows in any number of tables. ``load`` is called only when a cell is needed."""

    def __init__(
        self, load: Callable[[], list[TableRows]] = list, rows: np.ndarray | None = None
    ) -> None:
        self._load, self._rows = load, rows

    @classmethod
    def by(cls, *parts: TableRows) -> "Metadata":
        """From tables that are in memory."""
        return cls(lambda: list(parts))

    @classmethod
    def by_file(cls, part: TableRows, read: Callable[[], Table]) -> "Metadata":
        """From all rows of a file. A large table is released, and ``read`` again if unchanged."""
        if is_kept(part.table):
            return cls.by(part)
        path, shown, hidden = Path(part.table.path), part.shown, part.hidden
        stamp = _size_and_time(path)

        def load() -> list[TableRows]:
            if _size_and_time(path) != stamp:
                log.warning("%s has changed since it was read, so its cells are left out.", path)
                return []
            with silenced():
                table = read()
            found = [name for name in shown if table.match(name)]
            return [TableRows(table, np.arange(len(table)), found, hidden)]

        return cls(load)

    @classmethod
    def by_array(cls, values: Any) -> "Metadata":
        """From a frame, or from a tensor, whose columns are named ``input_1``, ``input_2``, …"""
        if len(values.shape) != 2 or not 0 < values.shape[1] <= WIDEST_ARRAY:
            return cls()

        def load() -> list[TableRows]:
            if hasattr(values, "columns"):
                return [TableRows.of(as_table(values))]
            is_half = values.is_floating_point() and values.element_size() < 4
            array = (values.float() if is_half else values).numpy(force=True)
            return [TableRows.of(as_table({f"input_{k}": x for k, x in enumerate(array.T, 1)}))]

        return cls(load)

    @classmethod
    def stacked(cls, blocks: Sequence["Metadata"]) -> "Metadata":
        """The blocks' examples one after another, with the columns that all blocks have."""

        @cache
        def load() -> list[TableRows]:
            found = [block.parts() for block in blocks]
            if not all(found):
                return []
            parts = [own[0] for own in found]
            first = parts[0]
            if all(part.table is first.table for part in parts):
                return [replace(first, rows=np.concatenate([part.rows for part in parts]))]
            names = [n for n in first.shown if all(n in part.shown for part in parts)]
            columns = {n: np.concatenate([p.table.cells(n)[p.rows] for p in parts]) for n in names}
            table = Table("The tables", Columns(columns), dialect=first.table.dialect, typed=True)
            return [TableRows.of(table)] if names else []

        return blocks[0] if len(blocks) == 1 else cls(load)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Metadata":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the user's tables."""
        return Metadata, ()

    def parts(self) -> list[TableRows]:
        """Each table with the examples' rows in it. This loads the tables."""
        if self._rows is None:
            return self._load()
        return [replace(part, rows=part.rows[self._rows]) for part in self._load()]

    def take(self, rows: np.ndarray) -> "Metadata":
        return Metadata(self._load, rows if self._rows is None else self._rows[rows])

    def beside(self, other: "Metadata | None") -> "Metadata":
        """These columns and ``other``'s. If both have a column of one name, this one's is used."""
        return self if other is None else Metadata(lambda: self.parts() + other.parts())

    def sharing(self, loaded: dict[Any, list[TableRows]]) -> "Metadata":
        """A copy whose tables are cached in ``loaded``, so that several splits read them once."""
        if self._load not in loaded:
            loaded[self._load] = self._load()
        parts = loaded[self._load]
        return Metadata(lambda: parts, self._rows)

    def inputs(self, rows: np.ndarray) -> pd.DataFrame:
        """The shown columns of the examples ``rows``."""
        found: dict[str, np.ndarray] = {}
        with silenced():
            for part in self.take(rows).parts():
                for name in (name for name in part.shown if name not in found):
                    found[name] = _cells(part.table, name, part.rows)
        return pd.DataFrame(found, index=range(len(rows)))


def is_kept(table: Table) -> bool:
    """Whether the table is small enough to stay in memory during training."""
    return len(table) * len(table.columns) <= KEPT_CELLS


def _size_and_time(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def _cells(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    """Some cells of a column: numbers as numbers, and anything else as it was written."""
    column = table.column(name)
    if not column.is_written:
        return column.array[rows]
    with suppress(InputError):  # an unused column may have an ambiguous decimal mark
        if _has_exact_numbers(table, name, rows):
            values = table.numbers(name).values[rows]
            return values.astype(np.int64) if (values % 1 == 0).all() else values
    return column.text.values[column.text.codes[rows]]


def _has_exact_numbers(table: Table, name: str, rows: np.ndarray) -> bool:
    """Whether floats represent these cells without loss, which fails for 007 or a long id."""
    column, numbers = table.column(name), table.numbers(name)
    if numbers.words.any() or table.is_boolean(name):
        return False
    if (np.abs(numbers.values[rows]) >= 2**53).any():
        return False
    is_plain = isinstance(column, ParsedColumn) and not column.may_be_padded
    return is_plain or not any(map(is_padded, column.text.take(rows).values))
