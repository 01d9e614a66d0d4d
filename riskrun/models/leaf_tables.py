"""Many rows through many trees by look-up, as in QuickScorer (Lucchese et al., SIGIR 2015).

A tree's leaves are the bits of a number, from left to right. A test that sends a row to the right
rules out the leaves on its left, and the row ends in the first leaf that remains. A table for each
column says what any value of it rules out in every tree, so no tree is walked.

The leaves' values are added in LightGBM's order, and the sums are the same to the last bit.
"""

import math
import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

#: So many trees and rows at a time keep the tables and the masks in the processor's cache.
TREES, ROWS = 128, 512
#: A row costs a look-up in each column that is tested. Beyond this many, walking is as quick.
MOST_COLUMNS = 200
#: A leaf is a bit. The tables take up to 512 bytes for each leaf, or twice that beyond 32 a tree.
MOST_LEAVES, MOST_IN_ALL = 64, 400_000
#: LightGBM reads values up to this size as 0.
_ZERO = np.float32(1e-35)
#: LightGBM's ``decision_type`` for numbers. NaN is read as 0, or goes right, or goes left.
_NAN_AS_ZERO, _NAN_RIGHT, _NAN_LEFT = (0, 2), 8, 10


def _field(text: str, name: str, kind: type) -> np.ndarray:
    """The numbers that the trees in ``text`` give for ``name``, one tree after another."""
    return np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), dtype=kind)


class _Tests(NamedTuple):
    """Each inner node's tree, column and threshold, and the leaves that remain on its right."""

    tree: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    nan_goes_right: np.ndarray
    remaining: np.ndarray


def _layout(leaves: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each leaf's place from the left, and each node's first place and leaves on its left side.

    A tree's nodes come after their parents. A child is a node's number, or ``~`` that of a leaf.
    """
    nodes, roots = len(left), (leaves - 1).cumsum() - (leaves - 1)
    tree = np.repeat(np.arange(len(leaves)), leaves - 1)
    first_leaf = nodes + leaves.cumsum() - leaves
    left, right = (np.where(x < 0, first_leaf[tree] + ~x, roots[tree] + x) for x in (left, right))
    steps = [roots[leaves - 1 > number] + number for number in range(leaves.max() - 1)]
    size, first = np.ones(nodes + leaves.sum(), int), np.zeros(nodes + leaves.sum(), int)
    for step in reversed(steps):
        size[step] = size[left[step]] + size[right[step]]
    for step in steps:
        first[left[step]], first[right[step]] = first[step], first[step] + size[left[step]]
    return first[nodes:], first[:nodes], size[left]


class _Column(NamedTuple):
    """A row of ``table`` for the values up to each of the ``thresholds``, above them, and NaN."""

    number: int
    thresholds: np.ndarray
    table: np.ndarray

    @classmethod
    def of(cls, number: int, tests: _Tests, trees: int) -> "_Column":
        own = _Tests._make(part[tests.column == number] for part in tests)
        thresholds, rank = np.unique(own.threshold, return_inverse=True)
        table = ~np.zeros((len(thresholds) + 2, trees), own.remaining.dtype)
        np.bitwise_and.at(table, (rank + 1, own.tree), own.remaining)
        np.bitwise_and.accumulate(table[:-1], out=table[:-1])
        np.bitwise_and.at(
            table[-1], own.tree[own.nan_goes_right], own.remaining[own.nan_goes_right]
        )
        return cls(number, thresholds, table)


class LeafTables:
    """The trees of a :class:`Forest`, which has a tree for each of ``width`` outputs in turn."""

    def __init__(self, tests: _Tests, values: np.ndarray, width: int) -> None:
        self._width, size = width, width * max(1, TREES // width)
        self._ranks = {
            int(number): np.unique(tests.threshold[tests.column == number])
            for number in np.unique(tests.column)
        }
        self._blocks = []
        for start in range(0, len(values), size):
            own = slice(*tests.tree.searchsorted([start, start + size]))
            block = _Tests._make(part[own] for part in tests)._replace(tree=tests.tree[own] - start)
            leaves = values[start : start + size]
            columns = [_Column.of(int(k), block, len(leaves)) for k in np.unique(block.column)]
            self._blocks.append(([self._by_rank(column) for column in columns], leaves))
        self._kind = tests.remaining.dtype

    def _by_rank(self, column: _Column) -> tuple[int, np.ndarray, np.ndarray]:
        """The column's number, its table's row for each rank among all thresholds, its table."""
        rows = column.thresholds.searchsorted(self._ranks[column.number])
        return column.number, np.append(rows, len(column.table) - np.array([2, 1])), column.table

    @classmethod
    def of(cls, trees: list[str], width: int) -> "LeafTables | None":
        """None if tables do not suit these trees, which are in LightGBM's text."""
        text = "\n" + "".join(trees)
        leaves, kinds = _field(text, "num_leaves", int), _field(text, "decision_type", int)
        column = _field(text, "split_feature", int)
        if (
            leaves.max() > MOST_LEAVES
            or leaves.sum() > MOST_IN_ALL
            or len(np.unique(column)) > MOST_COLUMNS
            or not np.isin(kinds, [*_NAN_AS_ZERO, _NAN_RIGHT, _NAN_LEFT]).all()
        ):
            return None
        children = (_field(text, name, int) for name in ("left_child", "right_child"))
        place, first, on_left = _layout(leaves, *children)
        numbers, threshold = np.arange(len(leaves)), _field(text, "threshold", float)
        values = np.zeros((len(leaves), leaves.max()))
        values[np.repeat(numbers, leaves), place] = _field(text, "leaf_value", float)
        # All bits but those of the ``on_left`` leaves from ``first`` on.
        bits = np.min_scalar_type(2 ** int(leaves.max()) - 1).type
        remaining = ~(((bits(1) << on_left.astype(bits)) - bits(1)) << first.astype(bits))
        nan_goes_right = np.where(np.isin(kinds, _NAN_AS_ZERO), threshold < 0, kinds == _NAN_RIGHT)
        tests = _Tests(np.repeat(numbers, leaves - 1), column, threshold, nan_goes_right, remaining)
        return cls(tests, values, width)

    def _ranked(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        """How many of its column's thresholds each value exceeds. NaN comes after all others."""
        found = {}
        for number, thresholds in self._ranks.items():
            values = np.where(np.abs(rows[:, number]) <= _ZERO, 0, rows[:, number])
            found[number] = thresholds.searchsorted(values) + np.isnan(values)
        return found

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """``[rows, width]``: the sum of each output's trees, for two or more float32 rows."""
        ranks, sums = self._ranked(rows), np.zeros((self._width, len(rows)))
        edges = np.linspace(0, len(rows), math.ceil(len(rows) / ROWS) + 1).astype(int)
        for columns, leaves in self._blocks:
            chosen = [(table, by_rank.take(ranks[number])) for number, by_rank, table in columns]
            # Where each tree's values start among all, less one as the bits are counted from 1.
            before = np.arange(len(leaves))[:, None] * leaves.shape[1] - 1
            for start, stop in pairwise(edges):
                masks = ~np.zeros((stop - start, len(leaves)), self._kind)
                for table, at in chosen:
                    masks &= table.take(at[start:stop], 0)
                masks ^= masks - 1  # the bits up to the first that remains
                reached = np.add(np.bitwise_count(masks).T, before, order="C")
                # No index wraps: that mode is only quicker than the default.
                terms = leaves.take(reached, mode="wrap").reshape(-1, self._width, stop - start)
                terms[0] += sums[:, start:stop]
                terms.sum(0, out=sums[:, start:stop])
        return sums.T
