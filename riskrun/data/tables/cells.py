"""How a table's cells are held in memory.

A column is one of three kinds: text, numbers that the file stored as numbers, or text that pandas
has already parsed as numbers. Each can give its cells as text. Text is held as :class:`Factorized`,
so that the work on it is done once for each distinct value and not once for each row.
"""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter, UserDict
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from numbers import Integral, Real
from operator import is_
from typing import Any

import numpy as np
import pandas as pd

from riskrun.risks.base import shortest


class StoredNumber(str):
    """The text of a cell that was stored as a number, so that its decimal mark is a point."""


def clean(text: str) -> str:
    """``text`` stripped, without zero-width characters, and with its accents composed."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\u200b", "")).strip()


def as_cell(value: Any) -> str:
    """The text that a CSV file would hold for a value. A missing value is the empty string."""
    if isinstance(value, str):
        return value if isinstance(value, StoredNumber) else clean(str(value))
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, np.timedelta64):
        value = value / np.timedelta64(1, "s")
    elif isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, Real | Decimal):
        return StoredNumber(str(value).removesuffix(".0")) if value == value else ""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return "" if text == "NaT" else clean(text.removesuffix(" 00:00:00"))


def text_array(cells: Sequence[str]) -> np.ndarray:
    """An object array of the same string objects.

    ``np.array`` would turn a :class:`StoredNumber` into a plain string.
    """
    return np.fromiter(cells, object, len(cells))


def as_column(values: Any) -> np.ndarray:
    """A sequence of values as an array: of floats or integers if it holds those, else of text."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
        return np.asarray(values)
    if isinstance(dtype, np.dtype) and dtype.kind == "M":
        values = np.asarray(values).astype("datetime64[us]").tolist()
    cells = values.tolist() if str(dtype) == "str" else list(values)
    kinds = set(map(type, cells))
    if all(issubclass(kind, Real) and not issubclass(kind, Integral) for kind in kinds):
        return np.array(cells, np.float32 if kinds == {np.float32} else np.float64)
    if kinds == {str}:
        cleaned = {cell: clean(cell) for cell in set(cells)}
        return text_array([cleaned[cell] for cell in cells])
    if kinds == {int} and max(map(abs, cells)) < 2**63:
        return np.array(cells, np.int64)
    return text_array([as_cell(cell) for cell in cells])


def label_numbers(values: np.ndarray) -> np.ndarray:
    """Numbers as labels, so that 1 and 1.0 are the same label. NaN gives the empty string."""
    if values.dtype.kind in "iub":
        return text_array([str(x) for x in values.tolist()])
    if values.dtype != np.float64:  # the digits that were stored, not those of a wider float
        values = values.astype(str).astype(np.float64)
    return text_array(["" if x != x else shortest(x) for x in values.tolist()])


def is_padded(cell: str) -> bool:
    """Whether a cell has a leading zero, as the code 007 does."""
    return cell[:1] == "0" and cell[1:2].isdigit()


def _factorize(keys: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct keys in the order of first appearance, and each key's position among them."""
    distinct = list(dict.fromkeys(keys))
    if len(distinct) == len(keys):
        return distinct, np.arange(len(keys), dtype=np.int32)
    positions = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(positions.__getitem__, keys), np.int32, len(keys))


@dataclass
class Factorized:
    """Text in which row k holds ``values[codes[k]]``, with the values in order of appearance.

    >>> text = Factorized.of(["b", "a", "b"])
    >>> text.values.tolist(), text.codes.tolist()
    (['b', 'a'], [0, 1, 0])
    """

    values: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, cells: Sequence[str] | np.ndarray) -> "Factorized":
        distinct, codes = _factorize(cells.tolist() if isinstance(cells, np.ndarray) else cells)
        return cls(text_array(distinct), codes)

    @classmethod
    def of_text_file(cls, cells: np.ndarray) -> "Factorized":
        """Faster than :meth:`of`, but pandas ends a string at a NUL, which no text file has."""
        codes, distinct = pd.factorize(cells)
        return cls(distinct, codes.astype(np.int32))

    @classmethod
    def of_typed(cls, cells: np.ndarray) -> "Factorized":
        """As :meth:`of`, but a :class:`StoredNumber` differs from a string of the same text."""
        kinds = list(map(type, cells))
        if not 0 < kinds.count(StoredNumber) < len(kinds):
            return cls.of(cells)
        distinct, codes = _factorize(list(zip(kinds, cells, strict=True)))
        return cls(text_array([cell for _, cell in distinct]), codes)

    @classmethod
    def concatenate(cls, parts: Sequence["Factorized"]) -> "Factorized":
        """The rows of several parts of a text file, one part after another."""
        if len(parts) == 1:
            return parts[0]
        merged = cls.of_text_file(np.concatenate([part.values for part in parts]))
        ends = np.cumsum([len(part.values) for part in parts])
        new_codes = np.split(merged.codes, ends[:-1])
        codes = [new[part.codes] for new, part in zip(new_codes, parts, strict=True)]
        return cls(merged.values, np.concatenate(codes))

    def __len__(self) -> int:
        return len(self.codes)

    def expand(self) -> np.ndarray:
        """Each row's value."""
        return self.values[self.codes]

    def take(self, rows: np.ndarray | slice) -> "Factorized":
        codes, used = pd.factorize(self.codes[rows])
        return Factorized(self.values[used], codes.astype(np.int32))

    def replaced(self, values: Sequence[str] | np.ndarray) -> "Factorized":
        """A copy with ``values`` in place of the current ones.

        Values that become equal are merged.
        """
        merged = Factorized.of(values)
        return Factorized(merged.values, merged.codes[self.codes])

    def map(self, change: Callable[[str], str]) -> "Factorized":
        changed = list(map(change, self.values))
        return self if all(map(is_, changed, self.values)) else self.replaced(changed)

    def counts(self) -> np.ndarray:
        """How many rows hold each value."""
        return np.bincount(self.codes, minlength=len(self.values))

    def counter(self) -> Counter[str]:
        """How many rows hold each value, keyed by the value's text."""
        counter: Counter[str] = Counter()
        for value, count in zip(self.values, self.counts().tolist(), strict=True):
            counter[value] += count
        return counter

    def example_rows(self) -> np.ndarray:
        """For each value, a row that holds it."""
        rows = np.empty(len(self.values), np.int64)
        rows[self.codes] = np.arange(len(self))
        return rows

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each value's number of characters."""
        return np.fromiter(map(len, self.values), np.int32, len(self.values))

    def among(self, spellings: Set[str]) -> np.ndarray:
        """A mask of the values that, in lower case, are among these spellings."""
        marked = self.lengths <= max(map(len, spellings))
        marked[marked] = list(map(spellings.__contains__, map(str.lower, self.values[marked])))
        return marked

    def where(self, test: Callable[[str], Any]) -> np.ndarray:
        """A mask of the values that pass the test."""
        return np.fromiter(map(bool, map(test, self.values)), bool, len(self.values))


class Column(ABC):
    """One column's cells."""

    #: Whether the file held text. If not, it stored numbers, and ``array`` has them.
    is_written = True

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def text(self) -> Factorized:
        """The cells as they were written."""

    @cached_property
    def cells(self) -> np.ndarray:
        """The cells as they were written, with a string for each row."""
        return self.text.expand()

    @property
    def array(self) -> np.ndarray:
        """The numbers that the file stored, or else the cells."""
        return self.cells

    def head(self, count: int) -> np.ndarray:
        """The first cells. If a test fails on these, the others need not be read."""
        return self.text.values[self.text.codes[:count]]

    def all(self, test: Callable[[str], Any]) -> bool:
        """Whether every cell passes the test."""
        return all(map(test, self.head(100))) and all(map(test, self.text.values))

    def stored_rows(self) -> np.ndarray:
        """A mask of the rows whose cell is a :class:`StoredNumber`."""
        return self.text.where(lambda cell: type(cell) is StoredNumber)[self.text.codes]


class TextColumn(Column):
    """Any text."""

    def __init__(self, cells: Factorized | np.ndarray) -> None:
        self._given = cells
        if isinstance(cells, np.ndarray):
            self.cells = cells

    def __len__(self) -> int:
        return len(self._given)

    @cached_property
    def text(self) -> Factorized:
        given = self._given
        return given if isinstance(given, Factorized) else Factorized.of_typed(given)


class StoredColumn(Column):
    """Floats or integers from a frame, or from a format that has types."""

    is_written = False

    def __init__(self, numbers: np.ndarray) -> None:
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def array(self) -> np.ndarray:
        return self._numbers

    @cached_property
    def text(self) -> Factorized:
        numbers = self._numbers
        if numbers.itemsize > 8:
            return Factorized.of(label_numbers(numbers))
        codes, bits = pd.factorize(numbers.view(f"u{numbers.itemsize}"))  # so −0 is not 0
        labels = label_numbers(bits.view(numbers.dtype))
        return Factorized(labels, codes).replaced(labels)  # NaN has many bit patterns

    def head(self, count: int) -> np.ndarray:
        return label_numbers(self._numbers[:count])


@dataclass(eq=False)
class ParsedColumn(Column):
    """Text in which each cell is a gap or a plain number, and which pandas parsed into ``values``.

    A string for each cell would take most of a long table's time and memory. So only the ``first``
    cells are kept as text, and ``load_text`` parses the file again if all are ever needed.
    """

    values: np.ndarray
    #: The decimal mark that the values were parsed with.
    mark: str
    first: np.ndarray
    load_text: Callable[[], Factorized]
    #: Whether no cell has a decimal mark, so that either mark gives the same values.
    only_digits: bool
    #: Whether a cell may have a leading zero.
    may_be_padded: bool

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def text(self) -> Factorized:
        return self.load_text()

    def forget_file(self) -> None:
        """Let the file's text be freed. If it is needed later, it is rebuilt from the values."""
        numbers = StoredColumn(self.values)
        self.load_text = lambda: numbers.text

    def head(self, count: int) -> np.ndarray:
        return self.first[:count] if count <= len(self.first) else super().head(count)


class Columns(UserDict[str, Any]):
    """Columns by name. An item is the column's :attr:`Column.array`; ``data`` has the column."""

    data: dict[str, Column]

    def __setitem__(self, name: str, column: Column | np.ndarray) -> None:
        if isinstance(column, np.ndarray):
            column = TextColumn(column) if column.dtype == object else StoredColumn(column)
        self.data[name] = column

    def __getitem__(self, name: str) -> np.ndarray:
        return self.data[name].array
