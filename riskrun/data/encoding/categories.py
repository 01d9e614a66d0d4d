"""How a column of categories becomes inputs: an indicator for each, or for the frequent ones."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from riskrun.data.columns.cells import Stored
from riskrun.data.columns.spellings import Matcher, Matching, spelling
from riskrun.data.columns.table import Table
from riskrun.errors import InputError, listing
from riskrun.progress import log

#: In a pooled column, a category with fewer training rows than this gets no indicator.
FREQUENT_FROM = 5

_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s?([^\d\s.,:/-]\D{0,11})")


def check_categories(
    table: Table, name: str, labels: list[str], declared: bool, advice: str
) -> None:
    """Refuse numbers with a unit, and point out near-duplicates."""
    measured = [label for label in labels if _WITH_UNIT.fullmatch(label)]
    units = {_WITH_UNIT.sub(r"\1", label) for label in measured}
    if not declared and len(measured) > max(12, 0.8 * len(labels)) and len(units) <= 2:
        raise InputError(
            f"{table.path}: column {name!r} holds numbers with a unit, such as {measured[0]!r}. "
            f"Move the unit to the header. {advice}"
        )
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(spelling(label, table.dialect.rules), label)) != label:
            log.warning(
                "%s: %r and %r in column %r count as different.", table.path, other, label, name
            )
            return


def find_labels(table: Table, column: str, matcher: Matcher) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the known labels or −1, and the labels that are not known."""
    text = table.column(column).text
    positions = np.array([matcher.exact.get(cell, -1) for cell in text.values])
    if matcher.matching and positions.min() >= 0:
        return positions[text.codes], []
    spelt = table.coded_labels(column, matcher.matching == "exact")
    labels = spelt.values[spelt.codes[text.example_rows()]]
    stored, unknown = not table.column(column).is_written, set()
    for k, (cell, label) in enumerate(zip(text.values, labels, strict=True)):
        if not matcher.matching or positions[k] < 0:
            # What was a missing value in training is one here, whatever stands beside it now.
            label = "" if cell.lower() in table.dialect.gaps else label
            positions[k] = matcher.find(label, table.dialect.rules, stored or type(cell) is Stored)
            unknown |= {label} if positions[k] < 0 and label else set()
    return positions[text.codes], sorted(unknown)


@dataclass
class Categorical:
    """One indicator per training category, of which missing may be one. A new one sets none."""

    name: str
    categories: list[str]
    matching: Matching = None

    #: What a category that training did not see counts as.
    _UNSEEN = "none of the known ones"

    @property
    def width(self) -> int:
        return len(self.categories)

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.categories, self.matching)

    def _positions(self, table: Table, column: str) -> np.ndarray:
        """Each row's place among the categories, or −1."""
        positions, unseen = find_labels(table, column, self._matcher)
        if unseen:
            log.warning(
                "%s: column %r has categories that training did not see, which count as %s: %s.",
                table.path,
                column,
                self._UNSEEN,
                listing(map(repr, unseen), 5),
            )
        return positions

    def write(self, table: Table, column: str, out: np.ndarray) -> None:
        positions = self._positions(table, column)
        rows = np.flatnonzero(positions >= 0)
        out[rows, positions[rows]] = 1


@dataclass
class Pooled(Categorical):
    """Many categories in few inputs, none of which depends on the target.

    The ``categories`` stand in the order of their ``counts`` in training. The first ``indicators``
    have one each, and all others share the next input. After it comes the standardised logarithm
    of the count, for which a new category is as rare as the rarest. If it is ``coded``, a last
    input numbers the category from 1, and is 0 for a new one.
    """

    counts: list[int] = field(default_factory=list)
    indicators: int = 0
    coded: bool = False

    _UNSEEN = "rare ones"

    @classmethod
    def fit(
        cls, name: str, counts: Counter[str], matching: Matching, most: int, coded: bool
    ) -> "Pooled":
        """``most`` limits the indicators."""
        labels, sizes = zip(*counts.most_common(), strict=True)
        indicators = sum(size >= FREQUENT_FROM for size in sizes[:most])
        return cls(name, [*map(str, labels)], matching, list(sizes), indicators, coded)

    @property
    def width(self) -> int:
        return self.indicators + 2 + self.coded

    @cached_property
    def _frequencies(self) -> np.ndarray:
        """Each category's log count, standardised over the training rows."""
        logs = np.log(self.counts)
        if not np.ptp(logs):
            return np.zeros(len(logs))
        centred = logs - np.average(logs, weights=self.counts)
        return centred / np.sqrt(np.average(centred**2, weights=self.counts))

    def write(self, table: Table, column: str, out: np.ndarray) -> None:
        positions = self._positions(table, column)
        is_frequent = (positions >= 0) & (positions < self.indicators)
        out[np.arange(len(out)), np.where(is_frequent, positions, self.indicators)] = 1
        out[:, self.indicators + 1] = self._frequencies[positions]  # −1 picks the rarest
        if self.coded:
            out[:, -1] = positions + 1
