"""Boosted trees as a module. They are saved in LightGBM's text format, so nothing is pickled.

A few rows are predicted by LightGBM itself. Many rows go through :class:`LeafTables`, which gives
the same sums to the last bit, and is faster.
"""

import math
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.errors import InputError, first_line
from riskrun.models.architectures import Trees
from riskrun.models.scaling import as_rows

#: The lines of LightGBM's text that describe a tree's training, which prediction does not need.
_STATISTICS = re.compile(r"^(split_gain|leaf_weight|leaf_count|internal_\w+)=.*\n", re.M)
#: The fewest rows that are worth a thread.
_ROWS_PER_THREAD = 256
#: The fewest rows that are worth building leaf tables for, and worth using existing tables for.
_ROWS_TO_BUILD_TABLES, _ROWS_TO_USE_TABLES = 1000, 32


def lightgbm() -> ModuleType:
    """LightGBM, imported only when trees are asked for."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise InputError(
            f"Trees need LightGBM, which does not load: {first_line(error)}. On macOS, run: "
            "brew install libomp"
        ) from None
    return lightgbm


def trees_of(booster: Any, rounds: int | None = None, min_rows: int = 1) -> list[str]:
    """The text of each tree in a LightGBM booster's first ``rounds``, or in all.

    Branches with fewer than ``min_rows`` training rows are cut off.
    """
    text = booster.model_to_string(num_iteration=rounds).partition("end of trees")[0]
    trees = re.split(r"^Tree=\d+\n", text, flags=re.M)[1:]
    return [_STATISTICS.sub("", _pruned(x, min_rows) if min_rows > 1 else x) for x in trees]


def _pruned(tree: str, min_rows: int) -> str:
    """The tree with every split that sets a few rows apart replaced by its larger branch.

    LightGBM's own limit is not enough: it estimates a leaf's rows from their Hessians, so a single
    row of a large weight can pass for many.
    """
    leaves = [*map(int, tree.partition("\nleaf_count=")[2].partition("\n")[0].split())]
    if len(leaves) < 2 or min(leaves) >= min_rows:
        return tree
    fields = {name: text.split() for name, text in re.findall(r"(\w+)=(.*)", tree)}
    sizes = [*map(int, fields["internal_count"]), *leaves[::-1]]  # a child ~k is leaf k
    for node, children in enumerate(zip(fields["left_child"], fields["right_child"], strict=True)):
        left, right = (sizes[int(child)] for child in children)
        if min(left, right) < min_rows:
            threshold, kind = (1e300, _NAN_LEFT) if left > right else (-1e300, _NAN_RIGHT)
            fields["threshold"][node], fields["decision_type"][node] = str(threshold), str(kind)
    values = zip(fields["leaf_value"], leaves, strict=True)
    fields["leaf_value"] = [value if size >= min_rows else "0" for value, size in values]
    return "".join(f"{name}={' '.join(words)}\n" for name, words in fields.items()) + "\n\n"


class Forest(nn.Module):
    """Gives ``offset + factor ×`` the sum of its trees, as float64 ``[rows, outputs]``.

    ``trees`` holds each boosting round's trees in turn, one for each output.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.inputs, self.offset, self.factor = inputs, [0.0] * outputs, 1.0
        self.trees: list[str] = []
        self._booster: Any = None
        self._tables: LeafTables | None = None
        self._tried_tables = False

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Forest":
        """The forest whose ``get_extra_state()`` is ``state``."""
        forest = Forest(state["inputs"], len(state["offset"]))
        forest.set_extra_state(state)
        return forest

    def extend(self, trees: Iterable[str]) -> "Forest":
        """Append these trees, and return the forest."""
        self.trees = [*self.trees, *trees]
        self._booster, self._tables, self._tried_tables = None, None, False
        return self

    def text(self) -> str:
        """The trees as a model that ``lightgbm.Booster(model_str=...)`` takes."""
        width = len(self.offset)
        header = (
            f"tree\nversion=v4\nnum_class={width}\nnum_tree_per_iteration={width}\nlabel_index=0\n"
            f"max_feature_idx={self.inputs - 1}\n"
            f"feature_names={' '.join(f'x{k}' for k in range(self.inputs))}\n"
            f"feature_infos={' '.join(['none'] * self.inputs)}\n\n"
        )
        body = "".join(f"Tree={k}\n{tree}" for k, tree in enumerate(self.trees))
        return f"{header}{body}end of trees\n"

    def forward(self, inputs: Tensor) -> Tensor:
        rows = as_rows(inputs).float()
        if not self.trees:
            sums = rows.new_zeros(rows.shape[0], len(self.offset), dtype=torch.float64)
        elif torch.compiler.is_exporting():
            sums = self._placeholder(rows.double())
        else:
            sums = torch.from_numpy(self._sums(rows.detach().cpu().numpy())).to(inputs.device)
        return sums.new_tensor(self.offset) + sums.new_tensor(self.factor) * sums

    def _placeholder(self, rows: Tensor) -> Tensor:
        """A node that holds the trees' text, which ``export`` replaces by ONNX's own."""
        keys: dict[str, Any] = {"trees": "".join(self.trees), "width": len(self.offset)}
        shape = rows.shape[0], len(self.offset)
        return torch.onnx.ops.symbolic(
            "ai.onnx.ml::Forest", [rows], keys, dtype=rows.dtype, shape=shape, version=5
        )

    def _sums(self, rows: np.ndarray) -> np.ndarray:
        predict = self._fastest_method(len(rows))
        if (threads := min(torch.get_num_threads(), len(rows) // _ROWS_PER_THREAD)) <= 1:
            return predict(rows)
        with ThreadPoolExecutor(threads) as pool:
            return np.concatenate(list(pool.map(predict, np.array_split(rows, threads))))

    def _fastest_method(self, count: int) -> Callable[[np.ndarray], np.ndarray]:
        """The function that sums the trees fastest for ``count`` rows."""
        if count >= _ROWS_TO_BUILD_TABLES and not self._tried_tables:
            self._tables, self._tried_tables = LeafTables.of(self.trees, len(self.offset)), True
        if count >= _ROWS_TO_USE_TABLES and self._tables is not None:
            return self._tables.sums
        if self._booster is None:
            self._booster = lightgbm().Booster(model_str=self.text())
        return self._lightgbm_sums

    def _lightgbm_sums(self, rows: np.ndarray) -> np.ndarray:
        # Each call has one thread: on macOS, LightGBM crashes if it starts any beside torch's.
        return self._booster.predict(rows, raw_score=True, num_threads=1).reshape(len(rows), -1)

    def get_extra_state(self) -> dict[str, Any]:
        shape = {"inputs": self.inputs, "offset": list(self.offset), "factor": self.factor}
        return shape | {"trees": list(self.trees)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if (state["inputs"], len(state["offset"])) != (self.inputs, len(self.offset)):
            raise RuntimeError("the trees have other inputs or outputs")
        self.offset, self.factor, self.trees = list(state["offset"]), state["factor"], []
        self.extend(state["trees"])


class BoostedTrees(Forest):
    """``model=trees``: a forest, with the ``keys`` that tell its solver how to grow it."""

    def __init__(self, inputs: int, outputs: int, keys: Trees) -> None:
        super().__init__(inputs, outputs)
        self.keys = keys


# Prediction by table look-up

#: Blocks of this many trees and rows keep the tables and the masks in the processor's cache.
_BLOCK_TREES, _BLOCK_ROWS = 128, 512
#: A row costs one look-up for each column that is split on. With more columns than this, LightGBM
#: is as fast.
_MAX_COLUMNS = 200
#: The most leaves in a tree, since each is a bit of an integer, and in the forest, since the tables
#: take up to 512 bytes a leaf (twice that if a tree has over 32).
_MAX_TREE_LEAVES, _MAX_FOREST_LEAVES = 64, 400_000
#: LightGBM reads values up to this size as 0.
_ZERO = np.float32(1e-35)
#: LightGBM's ``decision_type`` for numeric splits: NaN is read as 0, or goes right, or goes left.
_NAN_AS_ZERO, _NAN_RIGHT, _NAN_LEFT = (0, 2), 8, 10


class TreeArrays(NamedTuple):
    """Some trees' text as arrays, one tree after another.

    ``leaves`` counts each tree's leaves, and ``values`` has an entry for each leaf. The others have
    one for each inner node. A child is a later node's number within its tree, or ``~k`` for leaf k.
    """

    leaves: np.ndarray
    values: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    nan_goes_right: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @classmethod
    def parse(cls, text: str) -> "TreeArrays | None":
        """None if a split is of a kind that riskrun does not grow, such as one on categories."""

        def field(name: str, kind: type = int) -> np.ndarray:
            return np.array(" ".join(re.findall(f"\n{name}=(.*)", f"\n{text}")).split(), dtype=kind)

        kinds, threshold = field("decision_type"), field("threshold", float)
        if not np.isin(kinds, [*_NAN_AS_ZERO, _NAN_RIGHT, _NAN_LEFT]).all():
            return None
        nan_goes_right = np.where(np.isin(kinds, _NAN_AS_ZERO), threshold < 0, kinds == _NAN_RIGHT)
        leaves, children = field("num_leaves"), (field("left_child"), field("right_child"))
        splits = field("split_feature"), threshold, nan_goes_right
        return cls(leaves, field("leaf_value", float), *splits, *children)

    @classmethod
    def join(cls, parts: Iterable["TreeArrays"]) -> "TreeArrays":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def leaf_bits(self, bits: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Lay out each tree's leaves from left to right, as the bits of the integer type ``bits``.

        Returns each leaf's position, and for each node the leaves on its left and on its right.
        """
        leaves, nodes = self.leaves, len(self.left)
        roots, first_leaf = (leaves - 1).cumsum() - (leaves - 1), nodes + leaves.cumsum() - leaves
        tree = np.repeat(np.arange(len(leaves)), leaves - 1)
        left, right = (
            np.where(x < 0, first_leaf[tree] + ~x, roots[tree] + x) for x in (self.left, self.right)
        )
        steps = [roots[leaves - 1 > number] + number for number in range(leaves.max() - 1)]
        size, first = np.ones(nodes + leaves.sum(), bits), np.zeros(nodes + leaves.sum(), bits)
        for step in reversed(steps):
            size[step] = size[left[step]] + size[right[step]]
        for step in steps:
            first[left[step]], first[right[step]] = first[step], first[step] + size[left[step]]
        on_left, on_right = (((1 << size[x]) - 1) << first[x] for x in (left, right))
        return first[nodes:], on_left, on_right


class _Splits(NamedTuple):
    """Arrays with an entry for each inner node of the trees."""

    tree: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    nan_goes_right: np.ndarray
    #: A bit for each leaf of the tree that a row can still reach if this split sends it right.
    mask: np.ndarray

    def take(self, index: np.ndarray | slice) -> "_Splits":
        return _Splits._make(part[index] for part in self)


class _ColumnTable(NamedTuple):
    """The leaves of a block of trees that remain reachable, for any value of one column."""

    column: int
    #: The row of ``masks`` for each rank that a value can have among the forest's thresholds.
    row_of_rank: np.ndarray
    #: ``[rows, trees]``, with a row for the values up to each threshold, above them all, and NaN.
    masks: np.ndarray

    @classmethod
    def of(cls, column: int, block: _Splits, trees: int, ranked: np.ndarray) -> "_ColumnTable":
        """``ranked`` holds the whole forest's thresholds on this column, in increasing order."""
        splits = block.take(block.column == column)
        thresholds, rank = np.unique(splits.threshold, return_inverse=True)
        masks = ~np.zeros((len(thresholds) + 2, trees), splits.mask.dtype)
        np.bitwise_and.at(masks, (rank + 1, splits.tree), splits.mask)
        np.bitwise_and.accumulate(masks[:-1], out=masks[:-1])
        on_nan = splits.take(splits.nan_goes_right)
        np.bitwise_and.at(masks[-1], on_nan.tree, on_nan.mask)
        rows = np.append(thresholds.searchsorted(ranked), [len(masks) - 2, len(masks) - 1])
        return cls(column, rows, masks)


class LeafTables:
    """Many rows through many trees by look-up, as in QuickScorer (Lucchese et al., SIGIR 2015).

    A tree's leaves are the bits of an integer, from left to right. A split that sends a row to the
    right rules out the leaves on its left, and the row ends in the first leaf that remains. A table
    for each column says what any value of it rules out in every tree, so no tree is walked. The
    leaves' values are added in LightGBM's order, so that they round alike.
    """

    def __init__(self, splits: _Splits, values: np.ndarray, outputs: int) -> None:
        """``values[trees, leaves]`` has each tree's leaf values from left to right."""
        self._outputs, self._mask_type = outputs, splits.mask.dtype
        self._thresholds = {
            int(column): np.unique(splits.threshold[splits.column == column])
            for column in np.unique(splits.column)
        }
        self._blocks, size = [], outputs * max(1, _BLOCK_TREES // outputs)
        for start in range(0, len(values), size):
            block = splits.take(slice(*splits.tree.searchsorted([start, start + size])))
            block, leaves = block._replace(tree=block.tree - start), values[start : start + size]
            tables = [
                _ColumnTable.of(column, block, len(leaves), self._thresholds[column])
                for column in np.unique(block.column).tolist()
            ]
            self._blocks.append((tables, leaves))

    @classmethod
    def of(cls, trees: list[str], outputs: int) -> "LeafTables | None":
        """The tables for a :class:`Forest`'s trees, or None if tables do not suit them."""
        if (parsed := TreeArrays.parse("".join(trees))) is None:
            return None
        leaves, leaf_values, column, threshold, nan_goes_right, *_ = parsed
        if (
            leaves.max() > _MAX_TREE_LEAVES
            or leaves.sum() > _MAX_FOREST_LEAVES
            or len(np.unique(column)) > _MAX_COLUMNS
        ):
            return None
        position, on_left, _ = parsed.leaf_bits(np.min_scalar_type(2 ** int(leaves.max()) - 1))
        numbers, values = np.arange(len(leaves)), np.zeros((len(leaves), leaves.max()))
        values[np.repeat(numbers, leaves), position] = leaf_values
        tree = np.repeat(numbers, leaves - 1)
        return cls(_Splits(tree, column, threshold, nan_goes_right, ~on_left), values, outputs)

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """The sum of each output's trees ``[rows, outputs]``, for two or more float32 rows."""
        ranks, sums = self._ranks(rows), np.zeros((self._outputs, len(rows)))
        edges = np.linspace(0, len(rows), math.ceil(len(rows) / _BLOCK_ROWS) + 1).astype(int)
        for tables, leaves in self._blocks:
            lookups = [(t.masks, t.row_of_rank.take(ranks[t.column])) for t in tables]
            # Each tree's offset in the flat array of leaf values, minus 1 since bits are counted
            # from 1.
            offsets = np.arange(len(leaves))[:, None] * leaves.shape[1] - 1
            for start, stop in pairwise(edges):
                remaining = ~np.zeros((stop - start, len(leaves)), self._mask_type)
                for masks, at in lookups:
                    remaining &= masks.take(at[start:stop], 0)
                remaining ^= remaining - 1  # the bits up to the first leaf that remains
                reached = np.add(np.bitwise_count(remaining).T, offsets, order="C")
                # No index is out of range. mode="wrap" is used only because it is faster than the
                # default.
                terms = leaves.take(reached, mode="wrap").reshape(-1, self._outputs, stop - start)
                terms[0] += sums[:, start:stop]
                terms.sum(0, out=sums[:, start:stop])
        return sums.T

    def _ranks(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        """By column, how many thresholds each value exceeds. NaN ranks after all other values."""
        ranks = {}
        for column, thresholds in self._thresholds.items():
            values = np.where(np.abs(rows[:, column]) <= _ZERO, 0, rows[:, column])
            ranks[column] = thresholds.searchsorted(values) + np.isnan(values)
        return ranks
