"""Turning a table's columns into model inputs, by rules fitted on the training rows alone."""

import re
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.data.columns.date_columns import warn_of_day_numbers
from riskrun.data.columns.spellings import Matching, spelling
from riskrun.data.columns.table import Table
from riskrun.data.encoding.features import Calendar, Categorical, Feature, Numeric, check_size_of
from riskrun.data.limits import MAX_CATEGORIES, MAX_CELLS
from riskrun.errors import InputError, TooLarge, listing
from riskrun.progress import log

__all__ = ["Calendar", "Categorical", "Encoder", "Numeric", "check_categories", "matching_of"]

_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s?([^\d\s.,:/-]\D{0,11})")


def check_categories(
    table: Table, name: str, labels: list[str], declared: bool, advice: str
) -> None:
    """Refuse too many categories and numbers with a unit, and point out near-duplicates."""
    measured = [label for label in labels if _WITH_UNIT.fullmatch(label)]
    units = {_WITH_UNIT.sub(r"\1", label) for label in measured}
    if not declared and len(measured) > max(12, 0.8 * len(labels)) and len(units) <= 2:
        raise InputError(
            f"{table.path}: column {name!r} holds numbers with a unit, such as {measured[0]!r}. "
            f"Move the unit to the header. {advice}"
        )
    if len(labels) > MAX_CATEGORIES:
        raise TooLarge(
            f"{table.path}: column {name!r} has {len(labels):,} categories or more, and the limit "
            f"is {MAX_CATEGORIES:,}. Merge some, or leave the column out with dataset.drop."
        )
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(spelling(label), label)) != label:
            log.warning(
                "%s: %r and %r in column %r count as different.", table.path, other, label, name
            )
            return


def matching_of(table: Table, declared: bool) -> Matching:
    return ("exact" if declared else "loose") if table.dialect.rules.keeps_codes else None


def _fit(table: Table, name: str, declared: bool, rows: np.ndarray, keeps_missing: bool) -> Feature:
    kind = "category" if declared else table.kind(name)
    if kind == "date":
        return Calendar.fit(table, name, rows, keeps_missing)
    if kind == "number":
        advice = f"Correct it, or set 'dataset.drop=[{name}]' or 'dataset.categorical=[{name}]'."
        values = table.strict_numbers(name, advice)
        check_size_of(table, name, values)
        if table.dialect.rules.reads_types and name not in table.named_in("numeric"):
            warn_of_day_numbers(table, name)
        return Numeric.fit(name, values[rows], keeps_missing)
    # The order of first appearance does not depend on how a category is spelt.
    categories = list(dict.fromkeys(table.labels(name, declared)[rows]))
    advice = f"If these are categories, set 'dataset.categorical=[{name}]'."
    check_categories(table, name, categories, declared, advice)
    return Categorical(name, [*map(str, categories)], matching_of(table, declared))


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
    ) -> "Encoder":
        """Fit on ``rows``. The columns in ``categorical`` keep their exact text."""
        return cls([_fit(table, name, name in categorical, rows, keeps_missing) for name in names])

    @cached_property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    def check_size(self, table: Table, rows: int) -> None:
        if rows * self.width > MAX_CELLS:
            raise TooLarge(
                f"{table.path} would become at least {rows:,} × {self.width:,} numbers, and the "
                f"limit is {MAX_CELLS:,}. Use fewer rows, or drop columns with many categories."
            )

    def encode(self, table: Table) -> Tensor:
        """Float32 inputs of shape ``[rows, width]``. Columns are found by name."""
        self.check_size(table, len(table))
        out, start = np.zeros((len(table), self.width), np.float32), 0
        for feature in self.features:
            column = table.find(feature.name, "the training table")
            feature.write(table, column, out[:, start : start + feature.width])
            start += feature.width
        return torch.from_numpy(out)

    def plain(self) -> list[dict[str, Any]]:
        saved = [asdict(feature) for feature in self.features]
        return [{k: v for k, v in f.items() if k != "matching" or v} for f in saved]

    @classmethod
    def restore(cls, saved: list[dict[str, Any]]) -> "Encoder":
        kinds = (
            Categorical if "categories" in f else Calendar if "parts" in f else Numeric
            for f in saved
        )
        return cls([kind(**f) for kind, f in zip(kinds, saved, strict=True)])

    def describe(self) -> str:
        """The columns, by what they are read as."""
        kinds = {"numbers": Numeric, "categories": Categorical, "dates": Calendar}
        found = {w: [f.name for f in self.features if type(f) is kind] for w, kind in kinds.items()}
        return "; ".join(f"{word} {listing(names, 15)}" for word, names in found.items() if names)
