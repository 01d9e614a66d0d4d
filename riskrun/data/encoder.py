"""Turning a table's columns into model inputs, by rules fitted on the training rows alone."""

import re
import unicodedata
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.data.reader import Table
from riskrun.errors import InputError, listing
from riskrun.progress import log

MAX_CATEGORIES = 1000
#: The most numbers in the encoded table: 2 GB of float32.
MAX_CELLS = 500_000_000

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
        raise InputError(
            f"{table.path}: column {name!r} has {len(labels):,} categories, and the limit is "
            f"{MAX_CATEGORIES:,}. Merge some, or leave the column out with dataset.drop."
        )
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(_spelling(label), label)) != label:
            log.warning(
                "%s: %r and %r in column %r count as different.", table.path, other, label, name
            )
            return


def _spelling(label: str) -> str:
    """What a category is matched by when no exact match exists."""
    try:
        return repr(float(label))
    except ValueError:
        return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")


@dataclass
class Numeric:
    """Values are standardised. A missing one becomes ``fill``, or stays NaN if that is None."""

    name: str
    fill: float | None
    mean: float
    std: float
    width = 1

    @classmethod
    def fit(cls, name: str, values: np.ndarray, keeps_missing: bool = False) -> "Numeric":
        known = values[~np.isnan(values)]
        fill = float(np.median(known)) if len(known) else 0.0
        values = np.nan_to_num(values, nan=fill)
        std = float(values.std()) if np.ptp(values) else 0.0
        return cls(name, None if keeps_missing else fill, float(values.mean()), std)

    def write(self, table: Table, column: str, out: np.ndarray) -> None:
        values = table.strict_numbers(column)
        if self.fill is not None:
            values = np.nan_to_num(values, nan=self.fill)
        # A column that was constant in training stays 0, where it is not missing.
        out[:, 0] = (values - self.mean) / self.std if self.std else values - values


@dataclass
class Categorical:
    """One indicator per training category. A gap is a category; an unseen one sets none."""

    name: str
    categories: list[str]

    @property
    def width(self) -> int:
        return len(self.categories)

    def write(self, table: Table, column: str, out: np.ndarray) -> None:
        exact = {label: k for k, label in enumerate(self.categories)}
        loose = {_spelling(label): k for label, k in exact.items()}
        labels = table.labels(column)
        code = {label: exact.get(label, loose.get(_spelling(label), -1)) for label in set(labels)}
        codes = np.array([code[label] for label in labels])
        out[codes >= 0, codes[codes >= 0]] = 1
        if unseen := sorted(repr(label) for label, k in code.items() if k < 0 and label):
            log.warning(
                "%s: column %r has categories that training did not see, which count as none of "
                "the known ones: %s.",
                *(table.path, column, listing(unseen, 5)),
            )


@dataclass
class Encoder:
    features: list[Numeric | Categorical]

    @classmethod
    def fit(
        cls,
        table: Table,
        names: list[str],
        categorical: list[str],
        rows: np.ndarray,
        keeps_missing: bool = False,
    ) -> "Encoder":
        features: list[Numeric | Categorical] = []
        for name in names:
            advice = (
                f"Correct it, or set 'dataset.drop=[{name}]' or 'dataset.categorical=[{name}]'."
            )
            if name not in categorical and table.numbers(name).mostly_numeric:
                values = table.strict_numbers(name, advice)[rows]
                features.append(Numeric.fit(name, values, keeps_missing))
                continue
            # The order of first appearance does not depend on how a category is spelt.
            categories = list(dict.fromkeys(table.labels(name)[rows]))
            advice = f"If these are categories, set 'dataset.categorical=[{name}]'."
            check_categories(table, name, categories, name in categorical, advice)
            features.append(Categorical(name, categories))
        return cls(features)

    @property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    def encode(self, table: Table) -> Tensor:
        """Float32 inputs of shape ``[rows, width]``. Columns are found by name."""
        if len(table) * self.width > MAX_CELLS:
            raise InputError(
                f"{table.path} would become {len(table):,} × {self.width:,} numbers, and the limit "
                f"is {MAX_CELLS:,}. Use fewer rows, or drop text columns with many categories."
            )
        out, start = np.zeros((len(table), self.width), np.float32), 0
        for feature in self.features:
            column = table.find(feature.name, "the training table")
            feature.write(table, column, out[:, start : start + feature.width])
            start += feature.width
        return torch.from_numpy(out)

    def plain(self) -> list[dict[str, Any]]:
        return [asdict(feature) for feature in self.features]

    @classmethod
    def restore(cls, saved: list[dict[str, Any]]) -> "Encoder":
        return cls([Categorical(**f) if "categories" in f else Numeric(**f) for f in saved])
