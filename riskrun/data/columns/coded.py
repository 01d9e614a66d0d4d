"""Text cells held once for each distinct value, so that work on them is not done for each row."""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from operator import is_
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.columns.cells import Stored, text_array


def _numbered(keys: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct keys in the order of first appearance, and each key's place among them."""
    distinct = list(dict.fromkeys(keys))
    if len(distinct) == len(keys):
        return distinct, np.arange(len(keys), dtype=np.int32)
    places = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(places.__getitem__, keys), np.int32, len(keys))


@dataclass
class Coded:
    """Row k holds ``values[codes[k]]``. The values stand in the order of first appearance.

    >>> coded = Coded.of(["b", "a", "b"])
    >>> coded.values.tolist(), coded.codes.tolist()
    (['b', 'a'], [0, 1, 0])
    """

    values: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, cells: Sequence[str] | np.ndarray) -> "Coded":
        distinct, codes = _numbered(cells.tolist() if isinstance(cells, np.ndarray) else cells)
        return cls(text_array(distinct), codes)

    @classmethod
    def of_plain(cls, cells: np.ndarray) -> "Coded":
        """The same more quickly, for a text file's cells. pandas would end a string at a NUL."""
        codes, distinct = pd.factorize(cells)
        return cls(distinct, codes.astype(np.int32))

    @classmethod
    def of_typed(cls, cells: np.ndarray) -> "Coded":
        """A :class:`Stored` number is another value than the same text."""
        kinds = list(map(type, cells))
        if not 0 < kinds.count(Stored) < len(kinds):
            return cls.of(cells)
        distinct, codes = _numbered(list(zip(kinds, cells, strict=True)))
        return cls(text_array([cell for _, cell in distinct]), codes)

    @classmethod
    def joined(cls, parts: Sequence["Coded"]) -> "Coded":
        """The rows of one part of a text file after those of another."""
        if len(parts) == 1:
            return parts[0]
        merged = cls.of_plain(np.concatenate([part.values for part in parts]))
        ends = np.cumsum([len(part.values) for part in parts])
        places = np.split(merged.codes, ends[:-1])
        codes = [new[part.codes] for new, part in zip(places, parts, strict=True)]
        return cls(merged.values, np.concatenate(codes))

    def __len__(self) -> int:
        return len(self.codes)

    def expand(self) -> np.ndarray:
        return self.values[self.codes]

    def take(self, rows: np.ndarray | slice) -> "Coded":
        codes, used = pd.factorize(self.codes[rows])
        return Coded(self.values[used], codes.astype(np.int32))

    def replaced(self, values: Sequence[str] | np.ndarray) -> "Coded":
        """With these in the values' places. Those that are equal become one."""
        merged = Coded.of(values)
        return Coded(merged.values, merged.codes[self.codes])

    def map(self, change: Callable[[str], str]) -> "Coded":
        changed = list(map(change, self.values))
        return self if all(map(is_, changed, self.values)) else self.replaced(changed)

    def counts(self) -> np.ndarray:
        """How many rows hold each value."""
        return np.bincount(self.codes, minlength=len(self.values))

    def counter(self) -> Counter[str]:
        counter: Counter[str] = Counter()
        for value, count in zip(self.values, self.counts().tolist(), strict=True):
            counter[value] += count
        return counter

    def example_rows(self) -> np.ndarray:
        """For each value, one of its rows."""
        rows = np.empty(len(self.values), np.int64)
        rows[self.codes] = np.arange(len(self))
        return rows

    @cached_property
    def lengths(self) -> np.ndarray:
        """Of the values."""
        return np.fromiter(map(len, self.values), np.int32, len(self.values))

    def among(self, spellings: Set[str]) -> np.ndarray:
        """Which of the values are among these spellings, which are in lower case."""
        marked = self.lengths <= max(map(len, spellings))
        marked[marked] = list(map(spellings.__contains__, map(str.lower, self.values[marked])))
        return marked

    def where(self, test: Callable[[str], Any]) -> np.ndarray:
        """Which of the values pass the test."""
        return np.fromiter(map(bool, map(test, self.values)), bool, len(self.values))
