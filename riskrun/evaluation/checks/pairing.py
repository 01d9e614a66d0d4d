"""Are the paired rows the same examples, by every identifying column or index that they share?"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.columns.spellings import label_numbers
from riskrun.data.reading.reader import Table
from riskrun.errors import InputError
from riskrun.evaluation.checks.doubts import DataWarning
from riskrun.evaluation.files import column_names as usual

#: A column with no more values than this may agree or differ by chance.
FEW_VALUES = 10
#: About so many texts are enough to compare two columns' words.
_TEXTS = 500
#: What a model is given.
_INPUTS = re.compile(
    rf"({'|'.join(usual.QUESTIONS)}|instruction|input|review)( text)?|user input|text|sentence|url"
    r"|premise|src|source (text|sentence)|reference"
)
#: The input of a classifier, and as often the output of a language model.
_EITHER = "text"
#: What each model's own evaluation hands out, so that two files need not agree on it.
_OWN = re.compile(
    r"(.* )?(request|response|completion|generation|output|answer|pred|prediction|predicted|trace"
    r"|job|run|model|call|message|session|worker|fold|resample|batch|step|seed|rank|order|position"
    r"|decile|percentile|quantile|uuid)( .*)?"
)


@dataclass
class Rows:
    """What one source says of the examples: its columns, each in the order of the examples.

    ``counters`` names those that only number the source's rows, as a saved pandas index does.
    """

    source: str
    columns: Mapping[str, np.ndarray]
    counters: set[str] = field(default_factory=set)

    @classmethod
    def of(
        cls, table: Table, rows: np.ndarray | None = None, without: Iterable[str | None] = ()
    ) -> "Rows":
        """The table's ``rows``, ``without`` the model's own results and any dropped columns."""
        left_out = {table.match(name) for name in without if name is not None}
        kept = {name: table.columns[name] for name in table.columns if name not in left_out}
        if not table.has_header:  # two files' third columns need have nothing in common
            kept = {}
        counters = {name for name, cells in kept.items() if _counts(cells)}
        at = slice(None) if rows is None else rows
        return cls(str(table.path), {name: cells[at] for name, cells in kept.items()}, counters)


def _counts(cells: np.ndarray) -> bool:
    """Whether the cells run 0, 1, 2, … or 1, 2, 3, …"""
    if str(cells[0]) not in ("0", "1", "0.0", "1.0"):
        return False
    return bool((np.diff(pd.to_numeric(cells, errors="coerce").astype(float)) == 1).all())


def _as_text(cells: np.ndarray) -> np.ndarray:
    """One spelling for each value: 7.0 is 7, and spacing does not count."""
    codes, found = pd.factorize(label_numbers(cells) if cells.dtype.kind == "f" else cells)
    spelled = [" ".join(str(cell).split()).removesuffix(".0") for cell in found]
    return np.array([*spelled, ""], dtype=object)[codes]


def _without_frame(cells: np.ndarray) -> np.ndarray:
    """The cells without the start and the end that all share, such as a folder or a template."""
    start = len(os.path.commonprefix(cells.tolist()))  # noqa: RUF071
    end = len(os.path.commonprefix([cell[start:][::-1] for cell in cells]))  # noqa: RUF071
    return np.array([cell[start : len(cell) - end] for cell in cells], dtype=object)


def _share_words(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether paired texts have far more words in common than unpaired ones do.

    Two answers to one question have, and the texts of two different examples have not.
    """
    step = max(len(ours) // _TEXTS, 1)
    own, other = ([set(re.findall(r"\w+", x.lower())) for x in xs[::step]] for xs in (ours, theirs))
    shifted = other[1:] + other[:1]
    gains = [len(a & b) - len(a & c) for a, b, c in zip(own, other, shifted, strict=True)]
    return bool(np.sign(gains).sum() > max(len(gains) / 2, 3 * np.sqrt(np.count_nonzero(gains))))


@dataclass
class _Shared:
    """A column that two sources have, and on which their paired rows differ."""

    name: str
    ours: np.ndarray
    theirs: np.ndarray
    #: Whether it only numbers the rows in one of the sources.
    counts: bool

    def __post_init__(self) -> None:
        own, other = pd.Series(self.ours).value_counts(), pd.Series(self.theirs).value_counts()
        self.size, self.distinct = len(self.ours), min(len(own), len(other))
        self.differ = self.ours != self.theirs
        #: How many rows could be paired so that they agree, and how many of those are not.
        self.common = int(np.minimum(*own.align(other, join="inner")).sum())
        self.moved = self.common - int((~self.differ).sum())

    @property
    def is_named_as_id(self) -> bool:
        key = usual.words(self.name)
        is_id = usual.is_id(self.name) and not usual.OTHER_ID.fullmatch(key)
        if key == _EITHER and self.distinct < 0.9 * self.size:  # short answers repeat
            return False
        is_named = is_id or bool(_INPUTS.fullmatch(key)) or key in ("sample id", "unnamed: 0")
        return is_named and self.distinct > min(FEW_VALUES, self.size - 1)

    @property
    def is_reordered(self) -> bool:
        """Whether the sources hold the same values on other rows, far beyond coincidence."""
        if self.counts:
            return self.common == self.size
        if self.moved <= (self.size - self.common) / 4:
            return False
        if self.is_named_as_id:
            return True
        tells_rows_apart = self.distinct >= 0.9 * self.size and self.common >= self.size / 2
        return self.distinct > FEW_VALUES and (tells_rows_apart or self.common == self.size)

    @property
    def names_other_examples(self) -> bool:
        if self.counts or not self.is_named_as_id:
            return False
        if usual.words(self.name) == _EITHER and _share_words(self.ours, self.theirs):
            return False
        return not np.array_equal(_without_frame(self.ours), _without_frame(self.theirs))

    def finding(self, first: Rows, second: Rows) -> str:
        row = int(self.differ.argmax())
        return (
            f"{first.source} and {second.source} disagree on the {self.name} of "
            f"{self.differ.sum():,} of {self.size:,} paired rows, such as {self.ours[row][:40]!r} "
            f"and {self.theirs[row][:40]!r}"
        )


def _differing(first: Rows, second: Rows, by_id: bool) -> Iterator[_Shared]:
    theirs = {usual.words(name): name for name in second.columns}
    for name, cells in first.columns.items():
        other = theirs.get(key := usual.words(name))
        if other is None or _OWN.fullmatch(key) or np.array_equal(cells, second.columns[other]):
            continue
        counts = name in first.counters or other in second.counters
        if counts and by_id:  # each file numbers its own rows, in its own order
            continue
        shared = _Shared(name, _as_text(cells), _as_text(second.columns[other]), counts)
        if shared.differ.any():
            yield shared


def _inputs_agree(first: Rows, second: Rows) -> bool:
    """Whether a column that is named as the input shows the rows to be the same examples."""
    return any(
        _INPUTS.fullmatch(usual.words(name))
        and np.array_equal(cells, second.columns.get(name, ()))
        and len(pd.unique(cells)) > len(cells) / 2
        for name, cells in first.columns.items()
    )


def better_id(first: Rows, second: Rows) -> str | None:
    """For rows that are paired by position: a column of ``first`` to match them by instead.

    It tells the rows apart in both sources, and shows that their orders differ.
    """
    for shared in _differing(first, second, by_id=False):
        if shared.is_reordered and shared.distinct == shared.size and not shared.counts:
            return shared.name
    return None


def same_examples(first: Rows, second: Rows, by_id: bool = False) -> DataWarning | None:
    """Hold paired rows against the columns that they share. ``by_id`` says how they were paired.

    A column with the same values on other rows is refused, whatever its name. One that is named as
    an id or an input, and holds other values, is a doubt.
    """
    doubt = None
    for shared in _differing(first, second, by_id):
        if usual.words(shared.name) == _EITHER and _inputs_agree(first, second):
            continue
        finding = shared.finding(first, second)
        drop = f"If that column does not describe the examples, set 'drop=[{shared.name}]'."
        if shared.is_reordered:
            is_unique = shared.distinct == shared.size
            fix = f"id={shared.name} matches them by it" if is_unique else "Give both the same ids"
            raise InputError(f"{finding}, so they are not the same examples. {fix}. {drop}")
        if doubt is None and shared.names_other_examples:
            doubt = DataWarning(finding, f"Every model needs the same examples. {drop}")
    return doubt


def _differ(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Where two copies of a column differ by more than spelling, rounding or a filled gap."""
    numbers = [pd.to_numeric(cells, errors="coerce").astype(float) for cells in (ours, theirs)]
    if (known := np.isfinite(numbers).all(0)).any():
        slack = 0.02 * numbers[0][known].std()
        return known & ~np.isclose(numbers[0], numbers[1], rtol=1e-6, atol=slack)
    own, other = (np.char.lower(_as_text(cells).astype(str)) for cells in (ours, theirs))
    # Two programs may write dates or codes in two ways. Then they have no value in common.
    return (own != other) & (own != "") & (other != "") & np.isin(own, other).any()


def same_table(first: Rows, second: Rows) -> str | None:
    """How two tables of the data itself differ, if they do. Neither holds a model's results."""
    theirs = {usual.words(name): name for name in second.columns}
    for name, cells in first.columns.items():
        other = theirs.get(usual.words(name))
        if other is None or name in first.counters or other in second.counters:
            continue
        if (differ := _differ(cells, second.columns[other])).mean() > 0.05:
            return (
                f"{first.source} and {second.source} disagree on the {name} of {differ.sum():,} of "
                f"{len(differ):,} paired rows"
            )
    return None


def _is_default(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def same_order(name: str, index: pd.Index, source: str, ids: np.ndarray) -> None:
    """Refuse a pandas index that holds the paired rows' ``ids`` in another order."""
    if len(index) != len(ids) or _is_default(index):
        return
    shared = _Shared("index", _as_text(index.to_flat_index().to_numpy()), _as_text(ids), False)
    if shared.common == shared.size and shared.moved:
        raise InputError(
            f"The pandas index of {name} holds {source} in another order, and the rows are paired "
            "by position. Bring it into that order. If the positions are right, pass .to_numpy()."
        )


def same_indexes(given: Mapping[str, Any]) -> DataWarning | None:
    """Hold against each other the pandas indexes of things that are paired by position.

    An index of 0, 1, 2, … may be a mere default, so only another order of those numbers speaks
    against it.
    """
    indexes = {n: x.index for n, x in given.items() if isinstance(x, pd.Series | pd.DataFrame)}
    doubt = None
    for (name, own), (other, theirs) in combinations(indexes.items(), 2):
        if len(own) != len(theirs) or own.equals(theirs):
            continue
        ours, others = (_as_text(index.to_flat_index().to_numpy()) for index in (own, theirs))
        shared = _Shared("index", ours, others, _is_default(own) or _is_default(theirs))
        if not shared.differ.any():
            continue
        finding = (
            f"the pandas indexes of {name} and {other} differ in {shared.differ.sum():,} of "
            f"{shared.size:,} rows, which are paired by position"
        )
        advice = (
            "Bring them into one order, as with b.loc[a.index]. If the positions are right, pass "
            "b.to_numpy() or b.reset_index(drop=True)."
        )
        if shared.is_reordered and not shared.counts:
            raise InputError(str(DataWarning(finding, advice)))
        if shared.is_reordered or not shared.counts:
            doubt = doubt or DataWarning(finding, advice)
    return doubt
