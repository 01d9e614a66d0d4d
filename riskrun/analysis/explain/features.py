"""What a table's columns say of a row: numbers, categories, dates and their parts, and words."""

import calendar as english
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from riskrun.analysis.explain import offers
from riskrun.analysis.explain.conditions import UNSPACED, Condition
from riskrun.data.columns.coded import Coded
from riskrun.data.columns.codes import has_code_name
from riskrun.data.columns.dates import DAY, calendar
from riskrun.data.columns.table import Table
from riskrun.data.described import Part

Kind = Literal["number", "category", "date", "month", "weekday", "hour", "words", "length"]

#: A column with more different phrases than this is searched for words too.
FEW_PHRASES = 30
_NAMES = {
    "month": dict(enumerate(english.month_name)),
    "weekday": dict(enumerate(english.day_name)),
}
_IS_PHRASE = re.compile(f"\\w\\W*\\s\\W*\\w|[{UNSPACED}]{{4}}")
_DATES = ("{}", "{}.astype('datetime64[ns]')", "{}.astype('str').astype('datetime64[ns]')")
_PARTS = {"month": "month", "weekday": "day_of_week", "hour": "hour"}
#: How a query may get at each kind of value, from the column as pandas has it.
_TERMS = {
    "number": ["{}", "{}.astype('float64')"],
    "date": list(_DATES),
    "length": ["{}.str.len()", "{}.fillna('').str.strip().str.len()"],
} | {kind: [f"{date}.dt.{part}" for date in _DATES] for kind, part in _PARTS.items()}


@dataclass(frozen=True)
class Feature:
    """One way to read a ``column``. Its kind is settled by the table that is searched."""

    column: str
    kind: Kind

    @property
    def subject(self) -> str:
        is_derived = self.kind in (*_PARTS, "length")
        return f"the {self.kind} of {self.column}" if is_derived else self.column

    def terms(self, reference: str) -> list[str]:
        return [term.format(reference) for term in _TERMS.get(self.kind, ("{}",))]

    def _coded(self, table: Table, name: str) -> Coded:
        return table.coded_labels(name) if self.kind == "category" else table.coded_text(name)

    def values(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """Texts, where a gap is empty, or else numbers, where it is NaN."""
        name = table.find(self.column, "by")
        if self.kind == "number":
            return table.numbers(name).values[rows]
        if self.kind in ("category", "words", "length"):
            coded = self._coded(table, name)
            found = coded.lengths.astype(float) if self.kind == "length" else coded.values
            return found[coded.codes[rows]]
        clock = table.dates(name).dates.clock[rows]
        if self.kind == "date":
            return clock
        return np.where(np.isnan(clock), np.nan, calendar(clock)[self.kind])

    def meets(self, condition: Condition, table: Table, rows: np.ndarray) -> np.ndarray:
        if self.kind not in ("category", "words"):
            return condition.holds(self.values(table, rows))
        coded = self._coded(table, table.find(self.column, "by")).take(rows)
        return condition.holds(coded.values)[coded.codes]

    def offer(self, part: Part, target: np.ndarray) -> offers.Offer:
        values = self.values(part.table, part.rows)
        if self.kind == "date":
            return offers.of_moments(self.subject, values)
        if self.kind == "words":
            return offers.of_words(self.subject, values, target)
        if self.kind in ("category", "month", "weekday"):
            return offers.of_labels(self.subject, values, target, _NAMES.get(self.kind))
        return offers.of_numbers(self.subject, values)


def _of_dates(table: Table, name: str) -> Iterator[Kind]:
    clock = table.dates(name).dates.clock
    days = np.unique(clock[np.isfinite(clock)] // DAY)
    yield "date"
    if len(days) and np.ptp(days) > 365:  # or the month would only restate the date
        yield "month"
    if len(days) > 13 and not (np.diff(days) > 27).all():
        yield "weekday"
    if (clock % DAY > 0).any():
        yield "hour"


def _of_text(table: Table, name: str) -> Iterator[Kind]:
    """Text that differs in nearly every row, and has no phrases, is an id."""
    text = table.coded_text(name)
    sample = text.values[:: 1 + len(text.values) // 200]
    has_phrases = sum(bool(_IS_PHRASE.search(cell)) for cell in sample) > len(sample) / 2
    is_own = len(text.values) > max(len(text) / 2, FEW_PHRASES)
    if has_phrases and len(text.values) > FEW_PHRASES:
        yield "words"
    if not is_own:
        yield "category"
    elif has_phrases:
        yield "length"


def features_of(table: Table, name: str, is_named: bool) -> list[Feature]:
    """There are none of a column that is empty, or that is an id and not ``is_named``."""
    kind = "category" if table.is_exact(name) else table.kind(name)
    if kind == "date":
        kinds = list(_of_dates(table, name))
    elif kind == "category":
        kinds = list(_of_text(table, name))
    elif kind == "empty" or (table.looks_like_id(name) and not is_named):
        kinds = []
    else:
        kinds = ["category" if has_code_name(name) else "number"]
    return [Feature(name, own) for own in kinds]
