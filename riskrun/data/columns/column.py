"""One column's cells: text, numbers that the file stored, or text that is all plain numbers."""

from abc import ABC, abstractmethod
from collections import UserDict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.columns.coded import Coded
from riskrun.data.columns.numbers import read_numbers
from riskrun.data.columns.spellings import label_numbers


class Column(ABC):
    #: Whether the file held text, and not numbers of a type.
    is_written = True

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def text(self) -> Coded:
        """The cells as they were written."""

    @cached_property
    def cells(self) -> np.ndarray:
        """The same, with an item for each row."""
        return self.text.expand()

    @property
    def array(self) -> np.ndarray:
        """The numbers that the file stored, or else the cells."""
        return self.cells

    def head(self, count: int) -> np.ndarray:
        """The first cells. A test that fails on these spares the work of reading the others."""
        return self.text.values[self.text.codes[:count]]

    def all(self, test: Callable[[str], Any]) -> bool:
        return all(map(test, self.head(100))) and all(map(test, self.text.values))


class TextColumn(Column):
    def __init__(self, cells: Coded | np.ndarray) -> None:
        self._given = cells
        if isinstance(cells, np.ndarray):
            self.cells = cells

    def __len__(self) -> int:
        return len(self._given)

    @cached_property
    def text(self) -> Coded:
        return self._given if isinstance(self._given, Coded) else Coded.of_typed(self._given)


class StoredColumn(Column):
    is_written = False

    def __init__(self, numbers: np.ndarray) -> None:
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def array(self) -> np.ndarray:
        return self._numbers

    @cached_property
    def text(self) -> Coded:
        numbers = self._numbers
        if numbers.itemsize > 8:
            return Coded.of(label_numbers(numbers))
        codes, bits = pd.factorize(numbers.view(f"u{numbers.itemsize}"))  # so −0 is not 0
        labels = label_numbers(bits.view(numbers.dtype))
        return Coded(labels, codes).replaced(labels)  # NaN has many forms

    def head(self, count: int) -> np.ndarray:
        return label_numbers(self._numbers[:count])


class ParsedColumn(Column):
    """Text in which each cell is a gap, or a plain number with the decimal mark ``mark``.

    A string for each cell would take most of a long table's time and memory. So only the
    ``first`` cells are kept as text, and ``load`` gives all of them if they are ever needed.
    """

    def __init__(
        self,
        values: np.ndarray,
        mark: str,
        first: np.ndarray,
        load: Callable[[], Coded],
        *,
        only_digits: bool,
        may_be_padded: bool,
    ) -> None:
        self.values, self.mark, self.first, self._load = values, mark, first, load
        #: Whether no cell has a decimal mark, so that either gives the same values.
        self.only_digits = only_digits
        #: Whether a cell may start as 007 does.
        self.may_be_padded = may_be_padded

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def text(self) -> Coded:
        return self._load()

    def forget_file(self) -> None:
        """From now on, text that was not yet asked for is made from the numbers."""
        numbers = StoredColumn(self.values)
        self._load = lambda: numbers.text

    def head(self, count: int) -> np.ndarray:
        return self.first[:count] if count <= len(self.first) else super().head(count)

    @cached_property
    def shows_mark(self) -> bool:
        """Whether one of the first cells is no number under the other decimal mark."""
        first = self.first[:200]
        other = read_numbers(first, "," if self.mark == "." else ".")
        return bool((np.isnan(other) & ~np.isnan(self.values[: len(first)])).any())


class Columns(UserDict[str, Any]):
    """Columns by name. An item is a column's :attr:`Column.array`, made when it is asked for."""

    data: dict[str, Column]

    def __setitem__(self, name: str, column: Column | np.ndarray) -> None:
        if isinstance(column, np.ndarray):
            column = TextColumn(column) if column.dtype == object else StoredColumn(column)
        self.data[name] = column

    def __getitem__(self, name: str) -> np.ndarray:
        return self.data[name].array
