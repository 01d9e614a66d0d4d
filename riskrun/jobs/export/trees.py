"""Forests as ONNX nodes.

ONNX's own operator walks each tree, which is slow, as the processor cannot foresee the turns. So a
row's leaves are looked up in tables, as in ``LeafTables``, unless the tables would be too large.
"""

import math
from functools import partial, reduce
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from riskrun.jobs.export.nodes import ML, Nodes
from riskrun.models.forest import TreeArrays

#: A tree's leaves are the bits of a 32-bit integer. The tables of a forest take at most so much.
MAX_LEAVES, MAX_BYTES = 32, 64 * 2**20
#: Columns with few thresholds share a table of at most this many bytes.
SHARED_BYTES = 3 * 2**19
#: A threshold beyond this float32 sends all numbers the same way, as a pruned split's does.
LARGEST = float(np.finfo(np.float32).max)
#: Times a power of two, its top five bits tell which power that was.
DE_BRUIJN = np.uint32(0x077CB531)


def add_forest(add: Nodes, rows: str, trees: TreeArrays, outputs: np.ndarray) -> str:
    """Add the sums ``[rows, outputs]`` of some trees. ``outputs`` says which each tree adds to."""
    trees, outputs = _fewer(trees, outputs)
    if len(outputs) % 2:  # the tables have trees in pairs
        bare_leaf = TreeArrays(np.array([1]), np.zeros(1), *(x[:0] for x in trees[2:]))
        trees, outputs = TreeArrays.join([trees, bare_leaf]), np.append(outputs, 0)
    trees = _with_roots(trees)
    columns, row_bytes = [_Column.of(trees, k) for k in np.unique(trees.column)], 4 * len(outputs)
    groups = _grouped(columns, SHARED_BYTES // row_bytes)
    size = row_bytes * sum(map(_table_rows, groups))
    if trees.leaves.max() > MAX_LEAVES or size > MAX_BYTES:
        return _walk(add, rows, trees, outputs)
    return _look_up(add, rows, trees, outputs, groups)


def _fewer(trees: TreeArrays, outputs: np.ndarray) -> tuple[TreeArrays, np.ndarray]:
    """Merge small trees, since a look-up costs the same for any number of leaves."""
    values = np.split(trees.values, trees.leaves.cumsum()[:-1])
    nodes = (np.split(field, (trees.leaves - 1).cumsum()[:-1]) for field in trees[2:])
    singles = [*map(TreeArrays, trees.leaves[:, None], values, *nodes)]
    merged: list[TreeArrays] = []
    targets: list[int] = []
    for k in np.lexsort([trees.leaves, outputs]):
        if targets[-1:] == [outputs[k]] and merged[-1].leaves * trees.leaves[k] <= MAX_LEAVES:
            merged[-1] = _grafted(merged[-1], singles[k])
        else:
            merged.append(singles[k])
            targets.append(outputs[k])
    return TreeArrays.join(merged), np.array(targets)


def _grafted(stock: TreeArrays, scion: TreeArrays) -> TreeArrays:
    """One tree for the sum of two: ``stock``, with a copy of ``scion`` at each of its leaves.

    ``scion`` may be a bare leaf only if ``stock`` is one.
    """
    values = np.add.outer(stock.values, scion.values).ravel()
    if len(stock.values) == 1:
        return scion._replace(values=values)
    copies = np.arange(len(stock.values))[:, None]
    roots, leaves = len(stock.left) + copies * len(scion.left), copies * len(scion.values)

    def children(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        old = np.where(old < 0, roots[~old.clip(max=-1), 0], old)
        return np.append(old, np.where(new < 0, new - leaves, new + roots))

    pairs = [*zip(stock, scion, strict=True)]
    splits = (np.append(old, np.tile(new, len(copies))) for old, new in pairs[2:5])
    return TreeArrays(np.array([len(values)]), values, *splits, *starmap(children, pairs[5:]))


def _with_roots(trees: TreeArrays) -> TreeArrays:
    """Give a bare leaf a root and a twin. With no twin, onnxruntime 1.26 would leave it out."""
    is_bare = trees.leaves == 1
    values = trees.values.repeat(np.repeat(1 + is_bare, trees.leaves))
    at, root = (trees.leaves - 1).cumsum()[is_bare], (0, 0.0, False, ~0, ~1)
    nodes = (np.insert(field, at, x) for field, x in zip(trees[2:], root, strict=True))
    return TreeArrays(trees.leaves + is_bare, values, *nodes)


def _walk(add: Nodes, rows: str, trees: TreeArrays, outputs: np.ndarray) -> str:
    """Add a ``TreeEnsemble``. The older operators for trees round to float32."""
    sizes = trees.leaves - 1
    roots, first_leaves = sizes.cumsum() - sizes, trees.leaves.cumsum() - trees.leaves
    lists = {
        "tree_roots": roots,
        "nodes_featureids": trees.column,
        "nodes_missing_value_tracks_true": ~trees.nan_goes_right,
        "leaf_targetids": np.repeat(outputs, trees.leaves),
    }
    tree = np.repeat(np.arange(len(sizes)), sizes)
    for side, child in (("true", trees.left), ("false", trees.right)):
        lists[f"nodes_{side}leafs"] = child < 0
        ids = np.where(child < 0, first_leaves[tree] + ~child, roots[tree] + child)
        lists[f"nodes_{side}nodeids"] = ids
    keys: dict[str, Any] = {name: values.astype(int).tolist() for name, values in lists.items()}
    keys["nodes_modes"] = np.zeros(len(tree), np.uint8)  # BRANCH_LEQ
    keys |= {"nodes_splits": trees.threshold, "leaf_weights": trees.values}
    return add("TreeEnsemble", rows, domain=ML, n_targets=int(outputs.max()) + 1, **keys)


class _Column(NamedTuple):
    """An input column, with one value of each kind that the trees tell apart."""

    number: int
    #: The thresholds in increasing order, infinity, and NaN unless it is treated as 0 is.
    values: np.ndarray

    @classmethod
    def of(cls, trees: TreeArrays, number: int) -> "_Column":
        own = trees.column == number
        is_as_zero = (trees.nan_goes_right[own] == (trees.threshold[own] < 0)).all()
        beyond = [np.inf] if is_as_zero else [np.inf, np.nan]
        thresholds = trees.threshold[own & (abs(trees.threshold) < LARGEST)]
        return cls(number, np.unique([*thresholds, *beyond] if len(thresholds) else [0, *beyond]))

    def closed_leaves(self, trees: TreeArrays, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """``[values, trees]``: the leaves that each value rules out, as ``leaf_bits`` has them."""
        own, values = trees.column == self.number, self.values[:, None].clip(max=LARGEST)
        goes_right = np.where(
            np.isnan(values), trees.nan_goes_right[own], values > trees.threshold[own]
        )
        tree = np.repeat(np.arange(len(trees.leaves)), trees.leaves - 1)[own]
        closed = np.zeros((len(values), len(trees.leaves)), np.uint32)
        np.bitwise_or.at(closed.T, tree, np.where(goes_right, left[own], right[own]).T)
        return closed

    def search_tree(self, step: int) -> TreeArrays:
        """A balanced tree that gives a value's position among ``values``, times ``step``."""
        nodes: list[list[Any]] = []
        of_nan = self.values.searchsorted(np.nan if np.isnan(self.values[-1]) else 0)

        def grow(first: int, last: int) -> int:
            if first == last:
                return ~first
            node, middle = len(nodes), (first + last) // 2
            nodes.append([self.number, self.values[middle], of_nan > middle])
            nodes[node] += [grow(first, middle), grow(middle + 1, last)]
            return node

        grow(0, (count := len(self.values)) - 1)
        positions = np.arange(count, dtype=float) * step
        return TreeArrays(np.array([count]), positions, *map(np.array, zip(*nodes, strict=True)))


def _table_rows(group: list[_Column]) -> int:
    return math.prod(len(column.values) for column in group)


def _grouped(columns: list[_Column], most_rows: int) -> list[list[_Column]]:
    groups: list[list[_Column]] = []
    for column in sorted(columns, key=lambda column: len(column.values)):
        if groups and _table_rows([*groups[-1], column]) <= most_rows:
            groups[-1].append(column)
        else:
            groups.append([column])
    return groups


def _look_up(
    add: Nodes, rows: str, trees: TreeArrays, outputs: np.ndarray, groups: list[list[_Column]]
) -> str:
    """Add a table for each group, with the leaves that its columns leave open in every tree."""
    position, *sides = trees.leaf_bits(np.uint32)
    tables, searches, targets = [], [], []
    for number, group in enumerate(groups):
        table = (2 ** trees.leaves[None] - 1).astype(np.uint32)
        for column in group:  # a row of the table for each combination of their values
            searches.append(column.search_tree(step=len(table)))
            targets.append(number)
            table = np.concatenate(table & ~column.closed_leaves(trees, *sides)[:, None])
        low, high = np.split(table.astype(np.int64), 2, 1)
        tables.append(low | high << 32)  # which halves the time of the ANDs

    found = _walk(add, rows, TreeArrays.join(searches), np.array(targets))
    found = add("Cast", found, to=TensorProto.INT64)
    places = add.several("Split", len(groups), found, axis=1, num_outputs=len(groups))
    # In this order of nodes, onnxruntime puts off each look-up until its AND, which saves memory.
    parts = [add("Gather", table, place) for table, place in zip(tables, places, strict=True)]
    reached = reduce(partial(add, "BitwiseAnd"), parts)
    return _sum_of_leaves(add, add("Flatten", reached), trees, outputs, position)


def _sum_of_leaves(
    add: Nodes, reached: str, trees: TreeArrays, outputs: np.ndarray, position: np.ndarray
) -> str:
    """``reached`` has a bit for each tree, at the ``position`` of the leaf that the row ends in.

    The leaves' values are float32, so that they fit the processor's cache. Their sums are not.
    """
    numbers, values = np.arange(len(outputs)), np.zeros((MAX_LEAVES, len(outputs)), np.float32)
    values[DE_BRUIJN << position >> 27, np.repeat(numbers, trees.leaves)] = trees.values
    unsigned = add("Cast", reached, to=TensorProto.UINT64)
    halves = reached, add("BitShift", unsigned, np.uint64(32), direction="RIGHT")
    bits = add("Concat", *(add("Cast", half, to=TensorProto.UINT32) for half in halves), axis=1)
    leaf = add("BitShift", add("Mul", bits, DE_BRUIJN), np.uint32(27), direction="RIGHT")
    terms = add("GatherElements", values, add("Cast", leaf, to=TensorProto.INT32))
    terms = add("Cast", terms, to=TensorProto.DOUBLE)
    if outputs.any():
        return add("MatMul", terms, np.eye(outputs.max() + 1)[outputs])
    return add("ReduceSum", terms, [1])
