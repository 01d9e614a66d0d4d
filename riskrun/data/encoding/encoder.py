"""Turning a table's columns into model inputs, by rules fitted on the training rows alone."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskrun.data.columns.spellings import Matching
from riskrun.data.columns.table import Table
from riskrun.data.encoding.categories import Categorical, Pooled, check_categories
from riskrun.data.encoding.features import Calendar, Numeric, check_size_of
from riskrun.data.encoding.text import Text
from riskrun.data.in_place import LARGE
from riskrun.data.inputs import TensorInputs
from riskrun.data.limits import MAX_CATEGORIES, MAX_CELLS, MAX_INDICATORS
from riskrun.data.text_inputs import TextInputs
from riskrun.errors import InputError, TooLarge, listing

__all__ = ["Calendar", "Categorical", "Encoder", "Numeric"]

Feature = Numeric | Categorical | Calendar | Text

#: The most indicators of a column with too many categories for one each.
POOLED_INDICATORS = 200
#: In a table of more encoded numbers than this, no column has more indicators than a pooled one.
AMPLE_CELLS = 50_000_000
#: The most indicators of any column, in a table that would otherwise be too large.
FEW_INDICATORS = 30
#: How many columns' faults a message explains. It names all of the columns.
_EXPLAINED = 3


@dataclass
class CodedInputs(TensorInputs):
    """Rows whose inputs at the places ``codes`` are not amounts, but the numbers of categories."""

    codes: list[int]

    def take(self, rows: np.ndarray) -> "CodedInputs":
        return CodedInputs(self.values[rows], self.codes)

    def to(self, device: torch.device) -> "CodedInputs":
        return CodedInputs(self.values.to(device), self.codes)


class _Counted(NamedTuple):
    """A column's categories, with their training rows."""

    name: str
    counts: Counter[str]
    matching: Matching

    def feature(self, pooled_above: int, indicators: int, coded: bool) -> Categorical:
        if len(self.counts) > pooled_above:
            return Pooled.fit(self.name, self.counts, self.matching, indicators, coded)
        # The order of first appearance does not depend on how a category is spelt.
        return Categorical(self.name, [*map(str, self.counts)], self.matching)


def _count(table: Table, name: str, declared: bool, rows: np.ndarray) -> _Counted:
    counts = table.coded_labels(name, declared).take(rows).counter()
    if len(counts) > MAX_CATEGORIES:
        raise TooLarge(
            f"{table.path}: column {name!r} has {len(counts):,} categories or more, and the limit "
            f"is {MAX_CATEGORIES:,}. Merge some, or leave the column out with dataset.drop."
        )
    advice = f"If these are categories, set 'dataset.categorical=[{name}]'."
    check_categories(table, name, list(counts), declared, advice)
    return _Counted(name, counts, table.matching(declared))


def _fit(
    table: Table, name: str, declared: bool, rows: np.ndarray, keeps_missing: bool
) -> Feature | _Counted:
    kind = "category" if declared else table.kind(name)
    if kind == "date":
        return Calendar.fit(table, name, rows, keeps_missing)
    if kind == "number":
        advice = f"Correct it, or set 'dataset.drop=[{name}]' or 'dataset.categorical=[{name}]'."
        values = table.strict_numbers(name, advice)
        check_size_of(table, name, values)
        table.warn_if_no_amount(name)
        return Numeric.fit(name, values[rows], keeps_missing)
    return _count(table, name, declared, rows)


def _as_one(table: Table, faults: dict[str, InputError]) -> InputError:
    """One error for all the columns that cannot be encoded."""
    errors = list(faults.values())
    if len(errors) == 1:
        return errors[0]
    summary = (
        f"{table.path}: {len(faults)} columns cannot be used as they are. To leave them all out, "
        f"set 'dataset.drop=[{','.join(faults)}]'."
    )
    kind = TooLarge if all(isinstance(error, TooLarge) for error in errors) else InputError
    return kind("\n".join([summary, *map(str, errors[:_EXPLAINED])]))


def _restore(saved: dict[str, Any]) -> Feature:
    """A saved feature's kind shows in a field that the later kinds lack."""
    kinds: dict[str, type[Feature]] = {
        "counts": Pooled,
        "categories": Categorical,
        "parts": Calendar,
        "text": Text,
    }
    return next((kind for field, kind in kinds.items() if field in saved), Numeric)(**saved)


@dataclass
class Encoder:
    features: list[Feature]

    @classmethod
    def fit(
        cls,
        table: Table,
        names: list[str],
        categorical: list[str],
        rows: np.ndarray,
        keeps_missing: bool = False,
        length: int | None = None,
        coded: bool = False,
    ) -> "Encoder":
        """Fit on ``rows``. The columns in ``categorical`` keep their exact text.

        ``length`` is the number of rows to make room for, if the table is only the first of them.
        With ``coded``, each pooled column also gives its category's number.
        """
        columns, faults = [], {}
        for name in names:
            try:
                columns.append(_fit(table, name, name in categorical, rows, keeps_missing))
            except InputError as error:
                faults[name] = error
        if faults:
            raise _as_one(table, faults)

        def pooling(above: int, indicators: int) -> "Encoder":
            return cls(
                [
                    c.feature(above, indicators, coded) if isinstance(c, _Counted) else c
                    for c in columns
                ]
            )

        length, encoder = length or len(table), pooling(MAX_INDICATORS, POOLED_INDICATORS)
        if table.dialect.rules.since_3 and length * encoder.width > AMPLE_CELLS:
            encoder = pooling(POOLED_INDICATORS, POOLED_INDICATORS)
        if length * encoder.width > MAX_CELLS:
            encoder = pooling(FEW_INDICATORS, FEW_INDICATORS)
        return encoder

    @cached_property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    @property
    def names(self) -> list[str]:
        """The columns that it reads."""
        return list(dict.fromkeys(feature.name for feature in self.features))

    @property
    def texts(self) -> list[Text]:
        return [feature for feature in self.features if isinstance(feature, Text)]

    def check_size(self, table: Table, rows: int) -> None:
        if rows * self.width > MAX_CELLS:
            widest = sorted(self.features, key=lambda feature: -feature.width)
            names = [feature.name for feature in widest if feature.width > 2]
            raise TooLarge(
                f"{table.path} would become at least {rows:,} × {self.width:,} numbers, and the "
                f"limit is {MAX_CELLS:,}. Use fewer rows, or drop columns"
                + (f". These give the most inputs: {listing(names)}." if names else ".")
            )

    def encode(self, table: Table) -> Tensor:
        """Float32 inputs of shape ``[rows, width]``. Columns are found by name."""
        self.check_size(table, len(table))
        # Whole columns are written faster, but turning them into rows takes a second copy.
        order: Literal["C", "F"] = "F" if len(table) * self.width < LARGE else "C"
        out, start = np.zeros((len(table), self.width), np.float32, order), 0
        for feature in self.features:
            column = table.find(feature.name, "the training table")
            feature.write(table, column, out[:, start : start + feature.width])
            start += feature.width
        return torch.from_numpy(out).contiguous()

    def inputs(self, table: Table) -> TensorInputs | TextInputs:
        """The same as a split's inputs, which know those that number categories, and any texts."""
        ends = accumulate(feature.width for feature in self.features)
        pairs = zip(self.features, ends, strict=True)
        codes = [end - 1 for feature, end in pairs if isinstance(feature, Pooled) and feature.coded]
        values = self.encode(table)
        columns = CodedInputs(values, codes) if codes else TensorInputs(values)
        if not self.texts:
            return columns
        return TextInputs(columns, np.stack([text.read(table) for text in self.texts], 1))

    def plain(self) -> list[dict[str, Any]]:
        saved = [asdict(feature) for feature in self.features]
        return [{k: v for k, v in f.items() if k != "matching" or v} for f in saved]

    @classmethod
    def restore(cls, saved: list[dict[str, Any]]) -> "Encoder":
        return cls([*map(_restore, saved)])

    def describe(self) -> str:
        """The columns, by what they are read as."""
        kinds = {
            "numbers": Numeric,
            "categories": Categorical,
            "categories with the rare ones pooled": Pooled,
            "dates": Calendar,
            "text": Text,
        }
        found = {w: [f.name for f in self.features if type(f) is kind] for w, kind in kinds.items()}
        return "; ".join(f"{word} {listing(names, 15)}" for word, names in found.items() if names)
