"""A table, and what each of its columns holds: numbers, dates, codes or text."""

from functools import cached_property
from typing import Literal

import numpy as np

from riskrun.data.columns import codes, ids
from riskrun.data.columns.coded import Coded
from riskrun.data.columns.date_columns import (
    DateColumn,
    is_date_column,
    read_date_column,
    warn_of_day_numbers,
)
from riskrun.data.columns.named import NamedColumns
from riskrun.data.columns.spellings import Matching, is_padded, label_numbers, usual_spellings
from riskrun.progress import log

Kind = Literal["empty", "number", "date", "category"]


class Table(NamedColumns):
    """Each column's kind, labels and dates are worked out when they are first asked for."""

    @cached_property
    def _labels(self) -> dict[tuple[str, bool], Coded]:
        return {}

    @cached_property
    def _dates(self) -> dict[str, DateColumn]:
        return {}

    @cached_property
    def _is_date(self) -> dict[str, bool]:
        return {}

    @cached_property
    def _kinds(self) -> dict[str, Kind]:
        return {}

    def is_exact(self, name: str) -> bool:
        """Whether the user asked for the column's exact text as its categories."""
        return name in self.named_in("categorical")

    def matching(self, exact: bool) -> Matching:
        """How a new cell is found among a column's categories."""
        return "exact" if exact else "loose"

    def coded_labels(self, name: str, exact: bool | None = None) -> Coded:
        """The column as categories, with one spelling for each unless ``exact``.

        By default those named in ``categorical`` are exact. A missing value is the empty string.
        """
        exact = self.is_exact(name) if exact is None else exact
        if (name, exact) not in self._labels:
            self._labels[name, exact] = self._spelt(name, exact)
        return self._labels[name, exact]

    def labels(self, name: str, exact: bool | None = None) -> np.ndarray:
        """:meth:`coded_labels`, with an item for each row."""
        return self.coded_labels(name, exact).expand()

    def _spelt(self, name: str, exact: bool) -> Coded:
        text = self.coded_text(name)
        if exact:
            return text
        values, gaps, words = self.numbers(name)
        if words.any() or self.is_boolean(name):
            return self._merged(name, text)
        if any(map(is_padded, text.values)):
            return text
        written = self.column(name).text
        rows, known = written.example_rows(), values[~gaps]
        if ((known == known.round()) & (np.abs(known) < 2**53)).all():  # so 1.0 is 1
            return written.replaced(label_numbers(values[rows]))
        return written.replaced(np.where(gaps[rows], "", text.values[text.codes[rows]]))

    def _merged(self, name: str, text: Coded) -> Coded:
        if not (usual := usual_spellings(text, self.dialect.rules)):
            return text
        advice = f" 'dataset.categorical=[{name}]' keeps them apart."
        rarer, commoner = next(iter(usual.items()))
        log.warning(
            "%s: in column %r, spellings such as %r and %r count as one.%s",
            self.path,
            name,
            rarer,
            commoner,
            advice if self.dialect.keys.prefix else "",
        )
        return text.map(lambda cell: usual.get(cell, str(cell)))

    def is_date(self, name: str) -> bool:
        if name in self.named_in("dates"):
            return True
        if name in self.named_in("numeric"):
            return False
        if name not in self._is_date:
            self._is_date[name] = is_date_column(self, name)
        return self._is_date[name]

    def dates(self, name: str, usual_order: bool | None = None) -> DateColumn:
        """``usual_order`` says whether the day comes first, where the file leaves that open."""
        if name not in self._dates:
            self._dates[name] = read_date_column(self, name, usual_order)
        return self._dates[name]

    def kind(self, name: str) -> Kind:
        """What the column is as an input, unless it is named in ``categorical``."""
        if name not in self._kinds:
            self._kinds[name] = "number" if name in self.named_in("numeric") else self._kind(name)
        return self._kinds[name]

    def _kind(self, name: str) -> Kind:
        if self.is_date(name):
            return "date"
        numbers = self.numbers(name)
        if numbers.gaps.all():
            return "empty"
        if not numbers.mostly_numeric or self.is_boolean(name) or name in self.categories:
            return "category"
        return "category" if codes.are_codes(self, name) else "number"

    def warn_if_no_amount(self, name: str) -> None:
        """For a column that is used as an amount, though it could be dates or codes."""
        if name in self.named_in("numeric"):
            return
        warn_of_day_numbers(self, name)
        if not self.looks_like_id(name):
            codes.warn_of_codes(self, name)

    def looks_like_id(self, name: str) -> bool:
        """Whether the column only tells rows apart, judging by its name and its values."""
        if name in self.named_in("keep") or self.is_date(name):
            return False
        if not self.numbers(name).mostly_numeric:
            return ids.is_text_id(self.coded_text(name), ids.has_id_name(name))
        return ids.is_number_id(self, name)

    def may_measure(self, name: str) -> bool:
        """Whether a column counts as an id only because its numbers follow one another."""
        numbers = self.numbers(name)
        if ids.has_id_name(name) or not numbers.mostly_numeric:
            return False
        return not ids.counts_from_start(numbers.values)
