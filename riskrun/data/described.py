"""The columns that describe some examples, as their user's tables have them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.columns.column import ParsedColumn
from riskrun.data.columns.spellings import is_padded
from riskrun.data.columns.table import Table
from riskrun.data.reading.frames import as_table
from riskrun.errors import InputError
from riskrun.progress import log, silenced

#: A table of more cells is not held during training, but read again when its cells are wanted.
KEPT_CELLS = 2_000_000
#: Wider arrays are pixels or features, whose single numbers tell a reader nothing.
WIDEST_ARRAY = 200


@dataclass
class Part:
    """A table, with the examples' ``rows`` in it.

    ``shown`` names their inputs. ``hidden`` names columns that the user kept from the model, which
    describe the examples too, but are copied into no file.
    """

    table: Table
    rows: np.ndarray
    shown: list[str]
    hidden: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        table: Table,
        without: Iterable[str | None] = (),
        shown: Iterable[str] | None = None,
        rows: np.ndarray | None = None,
    ) -> "Part":
        """By default, every row and every column, ``without`` those that hold results."""
        named = None if shown is None else {table.match(name) for name in shown}
        barred = {table.match(name) for name in without if name is not None} | {*table.unusable}
        names = [name for name in table.columns if name not in barred]
        return cls(
            table,
            np.arange(len(table)) if rows is None else rows,
            [name for name in names if named is None or name in named],
            [name for name in names if named is not None and name not in named],
        )


def _has_exact_numbers(table: Table, name: str, rows: np.ndarray) -> bool:
    """Whether floats say all that these cells do. They cannot for 007, or for a long id."""
    column, numbers = table.column(name), table.numbers(name)
    if numbers.words.any() or table.is_boolean(name):
        return False
    if (np.abs(numbers.values[rows]) >= 2**53).any():
        return False
    is_plain = isinstance(column, ParsedColumn) and not column.may_be_padded
    return is_plain or not any(map(is_padded, column.text.take(rows).values))


def _cells(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    """Numbers as numbers, and anything else as it was written."""
    column = table.column(name)
    if not column.is_written:
        return column.array[rows]
    with suppress(InputError):  # a column that nothing used may have an unclear decimal mark
        if _has_exact_numbers(table, name, rows):
            values = table.numbers(name).values[rows]
            return values.astype(np.int64) if (values % 1 == 0).all() else values
    return column.text.values[column.text.codes[rows]]


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


class Metadata:
    """``load`` gives the tables, side by side. It is called only when a cell is wanted."""

    def __init__(
        self, load: Callable[[], list[Part]] = list, rows: np.ndarray | None = None
    ) -> None:
        self._load, self._rows = load, rows

    @classmethod
    def by(cls, *parts: Part) -> "Metadata":
        return cls(lambda: list(parts))

    @classmethod
    def by_file(cls, part: Part, read: Callable[[], Table]) -> "Metadata":
        """For all the rows of a file. A large one is let go of, and ``read`` again if unchanged."""
        if is_kept(part.table):
            return cls.by(part)
        path, shown, hidden = Path(part.table.path), part.shown, part.hidden
        stamp = _stamp(path)

        def load() -> list[Part]:
            if _stamp(path) != stamp:
                log.warning("%s has changed since it was read, so its cells are left out.", path)
                return []
            with silenced():
                table = read()
            found = [name for name in shown if table.match(name)]
            return [Part(table, np.arange(len(table)), found, hidden)]

        return cls(load)

    @classmethod
    def by_array(cls, values: Any) -> "Metadata":
        """A frame, or a tensor whose columns are then ``input_1``, ``input_2``, …"""
        if len(values.shape) != 2 or not 0 < values.shape[1] <= WIDEST_ARRAY:
            return cls()

        def load() -> list[Part]:
            if hasattr(values, "columns"):
                return [Part.of(as_table(values))]
            is_half = values.is_floating_point() and values.element_size() < 4
            array = (values.float() if is_half else values).numpy(force=True)
            return [Part.of(as_table({f"input_{k}": x for k, x in enumerate(array.T, 1)}))]

        return cls(load)

    @classmethod
    def stacked(cls, blocks: Sequence["Metadata"]) -> "Metadata":
        """The examples of one block after another's, with the columns that all of them have."""

        @cache
        def load() -> list[Part]:
            found = [block.parts() for block in blocks]
            if not all(found):
                return []
            parts = [own[0] for own in found]
            if all(part.table is parts[0].table for part in parts):
                return [replace(parts[0], rows=np.concatenate([part.rows for part in parts]))]
            first = parts[0]
            names = [n for n in first.shown if all(n in part.shown for part in parts)]
            columns = {n: np.concatenate([p.table.cells(n)[p.rows] for p in parts]) for n in names}
            table = Table("The tables", columns, dialect=first.table.dialect, typed=True)
            return [Part.of(table)] if names else []

        return blocks[0] if len(blocks) == 1 else cls(load)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Metadata":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled result or dataset does not carry its user's tables along."""
        return Metadata, ()

    def parts(self) -> list[Part]:
        if self._rows is None:
            return self._load()
        return [replace(part, rows=part.rows[self._rows]) for part in self._load()]

    def take(self, rows: np.ndarray) -> "Metadata":
        return Metadata(self._load, rows if self._rows is None else self._rows[rows])

    def beside(self, other: "Metadata | None") -> "Metadata":
        """Of two columns with one name, this one's counts."""
        return self if other is None else Metadata(lambda: self.parts() + other.parts())

    def sharing(self, loaded: dict[Any, list[Part]]) -> "Metadata":
        """The same, with its tables held in ``loaded``, so that each split does not read them."""
        if self._load not in loaded:
            loaded[self._load] = self._load()
        parts = loaded[self._load]
        return Metadata(lambda: parts, self._rows)

    def inputs(self, rows: np.ndarray) -> pd.DataFrame:
        """The shown cells of these examples."""
        found: dict[str, np.ndarray] = {}
        with silenced():
            for part in self.take(rows).parts():
                for name in (name for name in part.shown if name not in found):
                    found[name] = _cells(part.table, name, part.rows)
        return pd.DataFrame(found, index=range(len(rows)))


def is_kept(table: Table) -> bool:
    return len(table) * len(table.columns) <= KEPT_CELLS
