"""Checks that paired rows are the same examples.

Rows are paired by id or by position. Whatever else two sources share, be it a column or a pandas
index, should then agree row by row. A shared column may also hold each model's own output, so a
difference alone proves nothing. Two kinds of difference count:

- The same values on other rows. The pairing is wrong, and is refused.
- Other values, in a column that is named as an id or an input. That gets a warning.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.examples import Examples
from riskrun.data.tables.cells import label_numbers
from riskrun.data.tables.table import Table
from riskrun.errors import InputError
from riskrun.evaluation.checks import DataWarning
from riskrun.evaluation.files import column_names as usual

#: A column with no more distinct values than this may agree or differ by chance.
_FEW_VALUES = 10
#: About this many texts are enough to compare the words of two columns.
_SAMPLED_TEXTS = 500
#: The names of a model's inputs. ``text`` is as often a language model's output.
_INPUT = re.compile(
    rf"({'|'.join(usual.QUESTIONS)}|instruction|input|review)( text)?|user input|text|sentence|url"
    r"|premise|src|source (text|sentence)|reference"
)
#: The names of columns that each model's evaluation generates, so two files need not agree on them.
_PER_MODEL = re.compile(
    r"(.* )?(request|response|completion|generation|output|answer|pred|prediction|predicted|trace"
    r"|job|run|model|call|message|session|worker|fold|resample|batch|step|seed|rank|order|position"
    r"|decile|percentile|quantile|uuid)( .*)?"
)


@dataclass
class ExampleColumns:
    """One source's columns that may identify the examples, each in the order of the examples."""

    source: str
    columns: Mapping[str, np.ndarray]
    #: The columns that merely number the source's rows, as a saved pandas index does.
    counters: set[str] = field(default_factory=set)

    @classmethod
    def of(
        cls, table: Table, rows: np.ndarray | None = None, without: Iterable[str | None] = ()
    ) -> "ExampleColumns":
        """These ``rows`` (by default all) of every column that is not named in ``without``."""
        if not table.has_header:  # without names, columns of two files cannot be matched
            return cls(str(table.path), {})
        omitted = {table.match(name) for name in without if name is not None}
        whole = {name: table.columns[name] for name in table.columns if name not in omitted}
        columns = whole if rows is None else {name: cells[rows] for name, cells in whole.items()}
        return cls(str(table.path), columns, {name for name in whole if _is_counter(whole[name])})

    def shared_with(
        self, other: "ExampleColumns"
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray, bool]]:
        """Each column that both have: its name, both sides' cells, and whether one is a counter."""
        by_words = {usual.words(name): name for name in other.columns}
        for name, cells in self.columns.items():
            if (match := by_words.get(usual.words(name))) is not None:
                is_counter = name in self.counters or match in other.counters
                yield name, cells, other.columns[match], is_counter


def _is_counter(cells: np.ndarray) -> bool:
    """Whether the cells run 0, 1, 2, … or 1, 2, 3, …"""
    if str(cells[0]) not in ("0", "1", "0.0", "1.0"):
        return False
    return bool((np.diff(pd.to_numeric(cells, errors="coerce").astype(float)) == 1).all())


def _as_text(cells: np.ndarray | pd.Index) -> np.ndarray:
    """The cells as normalised text: 7.0 becomes 7, and spacing is ignored."""
    cells = cells.to_flat_index().to_numpy() if isinstance(cells, pd.Index) else cells
    codes, distinct = pd.factorize(label_numbers(cells) if cells.dtype.kind == "f" else cells)
    spelled = [" ".join(str(cell).split()).removesuffix(".0") for cell in distinct]
    return np.array([*spelled, ""], dtype=object)[codes]  # a missing value has the code −1


class SharedColumn:
    """A column that two sources have, compared as text on their paired rows."""

    def __init__(self, name: str, left: Any, right: Any, is_counter: bool = False) -> None:
        self.name, self.is_counter = name, is_counter
        self.left, self.right = _as_text(left), _as_text(right)
        self.size, self.differ = len(self.left), self.left != self.right
        left, right = pd.Series(self.left).value_counts(), pd.Series(self.right).value_counts()
        #: The number of distinct values, on the side that has fewer.
        self.distinct = min(len(left), len(right))
        #: How many rows would agree in the best order, and how many of those do not agree now.
        self.common = int(np.minimum(*left.align(right, join="inner")).sum())
        self.moved = self.common - int((~self.differ).sum())

    @property
    def is_unique(self) -> bool:
        return self.distinct == self.size

    @property
    def is_named_as_id(self) -> bool:
        """Whether it is named as an id or an input, and has enough values to be one."""
        words = usual.words(self.name)
        if words == "text" and self.distinct < 0.9 * self.size:  # short answers repeat
            return False
        is_id = usual.is_example_id(self.name) or words in ("sample id", "unnamed: 0")
        is_named = is_id or bool(_INPUT.fullmatch(words))
        return is_named and self.distinct > min(_FEW_VALUES, self.size - 1)

    @property
    def is_reordered(self) -> bool:
        """Whether the two sides hold the same values on other rows, far beyond coincidence."""
        if self.is_counter:
            return self.common == self.size
        if self.moved <= (self.size - self.common) / 4:
            return False
        if self.is_named_as_id:
            return True
        identifies_rows = self.distinct >= 0.9 * self.size and self.common >= self.size / 2
        return self.distinct > _FEW_VALUES and (identifies_rows or self.common == self.size)

    @property
    def names_other_examples(self) -> bool:
        """Whether it holds ids or inputs that differ by more than a folder or a template."""
        if self.is_counter or not self.is_named_as_id:
            return False
        if usual.words(self.name) == "text" and _share_words(self.left, self.right):
            return False
        return _without_common_ends(self.left) != _without_common_ends(self.right)


def _without_common_ends(cells: np.ndarray) -> list[str]:
    """The cells without the prefix and the suffix that all of them share."""
    start = len(os.path.commonprefix(cells.tolist()))  # noqa: RUF071
    end = len(os.path.commonprefix([cell[start:][::-1] for cell in cells]))  # noqa: RUF071
    return [cell[start : len(cell) - end] for cell in cells]


def _share_words(left: np.ndarray, right: np.ndarray) -> bool:
    """Whether paired texts share far more words than unpaired ones, as answers to a prompt do."""
    step = max(len(left) // _SAMPLED_TEXTS, 1)
    own, paired = ([set(re.findall(r"\w+", x.lower())) for x in xs[::step]] for xs in (left, right))
    unpaired = paired[1:] + paired[:1]
    gains = [len(a & b) - len(a & c) for a, b, c in zip(own, paired, unpaired, strict=True)]
    return bool(np.sign(gains).sum() > max(len(gains) / 2, 3 * np.sqrt(np.count_nonzero(gains))))


def _differing(
    first: ExampleColumns, second: ExampleColumns, by_id: bool
) -> Iterator[SharedColumn]:
    """The shared columns that differ, and that could describe the examples."""
    for name, left, right, is_counter in first.shared_with(second):
        if is_counter and by_id:  # each file numbers its own rows, in its own order
            continue
        if not (_PER_MODEL.fullmatch(usual.words(name)) or np.array_equal(left, right)):
            column = SharedColumn(name, left, right, is_counter)
            if column.differ.any():
                yield column


def find_reordered_key(first: ExampleColumns, second: ExampleColumns) -> SharedColumn | None:
    """A column that identifies each row in both sources, and shows that their orders differ."""
    for column in _differing(first, second, by_id=False):
        if column.is_reordered and column.is_unique and not column.is_counter:
            return column
    return None


def check_same_examples(
    first: ExampleColumns, second: ExampleColumns, by_id: bool = False
) -> DataWarning | None:
    """Compare paired rows on every shared column. ``by_id`` says how they were paired."""
    warning = None
    for column in _differing(first, second, by_id):
        if usual.words(column.name) == "text" and _inputs_agree(first, second):
            continue
        row = int(column.differ.argmax())
        finding = (
            f"{first.source} and {second.source} disagree on the {column.name} of "
            f"{column.differ.sum():,} of {column.size:,} paired rows, such as "
            f"{column.left[row][:40]!r} and {column.right[row][:40]!r}"
        )
        drop = f"If that column does not describe the examples, set 'drop=[{column.name}]'."
        if column.is_reordered:
            by_column = f"id={column.name} matches them by it"
            fix = by_column if column.is_unique else "Give both the same ids"
            raise InputError(f"{finding}, so they are not the same examples. {fix}. {drop}")
        if warning is None and column.names_other_examples:
            warning = DataWarning(finding, f"Every model needs the same examples. {drop}")
    return warning


def _inputs_agree(first: ExampleColumns, second: ExampleColumns) -> bool:
    """Whether a column that is named as the input shows the rows to be the same examples."""
    return any(
        _INPUT.fullmatch(usual.words(name))
        and np.array_equal(cells, second.columns.get(name, ()))
        and len(pd.unique(cells)) > len(cells) / 2
        for name, cells in first.columns.items()
    )


def describe_difference(first: ExampleColumns, second: ExampleColumns) -> str | None:
    """How two copies of the data differ, if they do.

    Neither holds a model's outputs, so this is stricter: every shared column must agree.
    """
    for name, left, right, is_counter in first.shared_with(second):
        if not is_counter and (differ := _differ_in_value(left, right)).mean() > 0.05:
            return (
                f"{first.source} and {second.source} disagree on the {name} of {differ.sum():,} of "
                f"{len(differ):,} paired rows"
            )
    return None


def _differ_in_value(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A mask of the rows that differ by more than spelling, rounding or an imputed value."""
    numbers = [pd.to_numeric(cells, errors="coerce").astype(float) for cells in (left, right)]
    if (known := np.isfinite(numbers).all(0)).any():
        slack = 0.02 * numbers[0][known].std()
        return known & ~np.isclose(numbers[0], numbers[1], rtol=1e-6, atol=slack)
    left, right = (np.char.lower(_as_text(cells).astype(str)) for cells in (left, right))
    # Two programs may write dates or codes in two formats, and then share no value at all.
    return (left != right) & (left != "") & (right != "") & np.isin(left, right).any()


class Indexes:
    """The pandas indexes among the Python ``arguments`` of an assessment.

    Series and frames are paired by position, so their indexes should agree with each other and
    with any file's ids. ``id_key`` is the user's key ``id``.
    """

    #: The arguments whose frames are matched by id if they have ids, and not by position.
    _TABLES = ("predictions", "truth")

    def __init__(self, arguments: Mapping[str, Any], id_key: str | None) -> None:
        self._id_key = id_key
        given = dict(pair for item in arguments.items() for pair in _pandas_objects(*item))
        by_id = [n for n, x in given.items() if n.startswith(self._TABLES) and self._has_ids(x)]
        self._by_position = {name: x.index for name, x in given.items() if name not in by_id}
        #: The first frame that is matched by id gives the examples their order.
        self._leading = {name: given[name].index for name in by_id[:1]}

    def _is_id(self, name: str) -> bool:
        return usual.is_example_id(name) or name == self._id_key

    def _has_ids(self, rows: pd.Series | pd.DataFrame) -> bool:
        names = [*rows.columns, *rows.index.names] if isinstance(rows, pd.DataFrame) else []
        return any(self._is_id(str(name)) for name in names if name is not None)

    def compare(self) -> DataWarning | None:
        """Check the indexes against each other."""
        pairs = combinations((self._leading | self._by_position).items(), 2)
        warnings = [_compare_indexes(*first, *second) for first, second in pairs]
        return next(filter(None, warnings), None)

    def check_against(
        self, source: str, ids: np.ndarray, arguments: tuple[str, ...] = ("",)
    ) -> None:
        """Refuse an index that holds these ids in another order. ``arguments`` limits the check."""
        for name, index in self._by_position.items():
            if not name.startswith(arguments) or len(index) != len(ids) or _is_default(index):
                continue
            column = SharedColumn("index", index, ids)
            if column.common == column.size and column.moved:
                raise InputError(
                    f"The pandas index of {name} holds {source} in another order, and the rows are "
                    "paired by position. Bring it into that order. If the positions are right, "
                    "pass .to_numpy()."
                )

    def check_against_tables(self, tables: Iterable[Table]) -> None:
        """Predictions without ids must be in the order of the first table that has ids."""
        for table in tables:
            if names := [name for name in table.columns if self._is_id(name)]:
                for name in names:
                    source = f"the {name} of {table.path}"
                    self.check_against(source, table.columns[name], self._TABLES)
                return

    def check_against_examples(self, examples: Examples) -> None:
        """Weights, groups, clusters and times must be in the order of ids that a file gave."""
        if examples.ids.dtype.kind == "U":
            arguments = ("weights", "groups", "cluster", "time")
            self.check_against("the examples' ids", examples.ids, arguments)


def _pandas_objects(name: str, given: Any) -> Iterator[tuple[str, pd.Series | pd.DataFrame]]:
    """The Series and frames in an argument, each with a name such as ``losses['a']``."""
    if isinstance(given, pd.Series | pd.DataFrame):
        yield name, given
    elif isinstance(given, Mapping) or (name == "data" and isinstance(given, tuple | list)):
        for key, part in given.items() if isinstance(given, Mapping) else enumerate(given[:4]):
            yield from _pandas_objects(f"{name}[{key!r}]", part)


def _is_default(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def _compare_indexes(name: str, left: pd.Index, other: str, right: pd.Index) -> DataWarning | None:
    """Compare two pandas indexes.

    An index of 0, 1, 2, … may be a mere default, so only a shuffle of it is suspicious.
    """
    if len(left) != len(right) or left.equals(right):
        return None
    column = SharedColumn("index", left, right, _is_default(left) or _is_default(right))
    if not column.differ.any() or (column.is_counter and not column.is_reordered):
        return None
    warning = DataWarning(
        f"the pandas indexes of {name} and {other} differ in {column.differ.sum():,} of "
        f"{column.size:,} rows, which are paired by position",
        "Bring them into one order, as with b.loc[a.index]. If the positions are right, pass "
        "b.to_numpy() or b.reset_index(drop=True).",
    )
    if column.is_reordered and not column.is_counter:
        raise InputError(str(warning))
    return warning
