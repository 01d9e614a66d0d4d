"""Named columns, and what each holds: numbers, dates, codes or text."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from riskrun.data.columns import ids
from riskrun.data.columns.cells import Stored, text_array
from riskrun.data.columns.date_columns import DateColumn, is_date_column, read_date_column
from riskrun.data.columns.decimals import DecimalMarks, DoubtfulMark
from riskrun.data.columns.numbers import BOOLEANS, to_number
from riskrun.data.columns.spellings import is_padded, label_numbers, usual_spellings
from riskrun.data.dialect import Dialect, name_key
from riskrun.data.limits import MAX_INDICATORS
from riskrun.errors import InputError, listing, suggest
from riskrun.progress import log

Kind = Literal["empty", "number", "date", "category"]


class Numbers(NamedTuple):
    """A column read as numbers. ``values`` is NaN at its ``gaps``, and at its ``words``."""

    values: np.ndarray
    gaps: np.ndarray
    words: np.ndarray

    @property
    def mostly_numeric(self) -> bool:
        """Whether the words are strays: a minority, or beside many different numbers."""
        known = self.values[np.isfinite(self.values)]
        if len(known) > self.words.sum():
            return True
        return len(known) > 0.1 * len(self.values) and len(np.unique(known)) > 20


@dataclass
class Table:
    """Named columns of text (object arrays), or of numbers if the file stored numbers.

    Rows are numbered from 1 below the header. ``lines`` holds their lines in a text file.
    """

    path: Path | str
    columns: dict[str, np.ndarray]
    lines: np.ndarray | None = None
    dialect: Dialect = field(default_factory=Dialect)
    #: The columns that the file itself declares to be categories.
    categories: set[str] = field(default_factory=set)
    #: The fields of nested objects, as ``a.b``. One becomes a column when it is asked for.
    nested: dict[str, np.ndarray] = field(default_factory=dict)
    #: Names that cannot be asked for, each with the reason.
    unusable: dict[str, str] = field(default_factory=dict)
    #: Whether some text cells are :class:`Stored` numbers.
    typed: bool = False

    def __post_init__(self) -> None:
        self._numbers: dict[str, Numbers] = {}
        self._gaps: dict[str, set[str]] = {}
        self._labels: dict[tuple[str, bool], np.ndarray] = {}
        self._dates: dict[str, DateColumn] = {}
        self._kinds: dict[str, Kind] = {}

    def __len__(self) -> int:
        return len(next(iter((self.columns or self.nested).values())))

    @property
    def has_header(self) -> bool:
        return self.dialect.has_header

    def where(self, row: int, name: str) -> str:
        line = "" if self.lines is None else f" (line {self.lines[row]})"
        return f"{self.path}, row {row + 1}{line}, column {name!r}"

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.columns | self.nested:
            found.setdefault(name_key(name), []).append(name)
        return found

    def match(self, name: str) -> str | None:
        """The column of this name, or else the only one that differs just in case and spacing."""
        if name not in self.columns and name not in self.nested:
            key = name_key(name)
            bare = key.lstrip("# ")  # NumPy puts # before the first name
            alike = next(filter(None, map(self._alike.get, (key, bare, f"#{bare}"))), [])
            if len(alike) != 1:
                return None
            name = alike[0]
        if name in self.nested:
            self.columns[name] = self.nested.pop(name)
        return name

    def find(self, name: str, asker: str) -> str:
        column = self.match(name)
        if reason := self.unusable.get(column or name):
            raise InputError(f"{self.path} {reason}")
        if column is None:
            advice = suggest(name, self.columns | self.nested, 50)
            if len(self.columns) == 1:
                advice += f" If it has more columns, set {self.dialect.key('delimiter')}."
            if not self.has_header:
                advice = (
                    f"This file seems to have no header, so its columns are {listing(self.columns)}"
                    f". {self.dialect.key('header')}=true overrules this."
                )
            raise InputError(f"{self.path} has no column {name!r}, which {asker} names. {advice}")
        return column

    def named_in(self, key: str) -> set[str]:
        """The columns that a key such as ``keep`` lists."""
        names = getattr(self.dialect.keys, key, None) or ()
        return {column for name in names if (column := self.match(name))}

    def cells(self, name: str) -> np.ndarray:
        """The column as text, just as it was written."""
        cells = self.columns[name]
        return cells if cells.dtype == object else label_numbers(cells)

    def gaps_in(self, name: str) -> set[str]:
        """The column's cells that stand for a missing value."""
        if name not in self._gaps:
            distinct = set(self.cells(name).tolist())
            gaps = {cell for cell in distinct if cell.lower() in self.dialect.gaps}
            if self.dialect.rules.keeps_codes and self.dialect.keys.missing is None:
                gaps -= self._codes_among(name, gaps, distinct - gaps)
            self._gaps[name] = gaps
        return self._gaps[name]

    def _codes_among(self, name: str, gaps: set[str], others: set[str]) -> set[str]:
        """``NA`` beside ``EU`` and ``AS``, or ``Na`` beside ``Mg``, is a code like them."""
        for code, form in (("NA", r"[A-Z]{2,5}"), ("Na", r"[A-Z][a-z]?")):
            alike = code in gaps and all(re.fullmatch(form, cell) for cell in others)
            if (
                alike
                and any(len(cell) == 2 for cell in others)
                and not self._is_gap_elsewhere(code)
            ):
                log.warning(
                    "%s: %s in column %r counts as a code like the others. If it is a missing "
                    "value, set '%s=[%s]'.",
                    *(self.path, code, name, self.dialect.key("missing"), code),
                )
                return {code}
        return set()

    def _is_gap_elsewhere(self, cell: str) -> bool:
        texts = (name for name, cells in self.columns.items() if cells.dtype == object)
        return any(cell in self.columns[n] and self.numbers(n).mostly_numeric for n in texts)

    def text(self, name: str) -> np.ndarray:
        """The column's exact text, with every spelling of a missing value as the empty string."""
        cells, gaps = self.cells(name), self.gaps_in(name) - {""}
        return text_array(["" if cell in gaps else cell for cell in cells]) if gaps else cells

    def labels(self, name: str, exact: bool | None = None) -> np.ndarray:
        """The column as categories, with one spelling for each unless ``exact``.

        By default those named in ``categorical`` are exact. A missing value is the empty string.
        """
        exact = name in self.named_in("categorical") if exact is None else exact
        if (name, exact) not in self._labels:
            self._labels[name, exact] = self._spelt(name, exact)
        return self._labels[name, exact]

    def _spelt(self, name: str, exact: bool) -> np.ndarray:
        text, rules = self.text(name), self.dialect.rules
        if exact and rules.keeps_codes:
            return text
        values, gaps, words = self.numbers(name)
        if words.any() or self.is_boolean(name):
            return self._merged(name, text) if rules.merges_spellings else text
        if any(map(is_padded, set(text))):
            return text
        known = values[~gaps]
        counts = ((known == known.round()) & (np.abs(known) < 2**53)).all()
        return (
            np.where(gaps, "", text) if rules.keeps_codes and not counts else label_numbers(values)
        )

    def _merged(self, name: str, text: np.ndarray) -> np.ndarray:
        if not (usual := usual_spellings(text)):
            return text
        advice = f" 'dataset.categorical=[{name}]' keeps them apart."
        log.warning(
            "%s: in column %r, spellings such as %r and %r count as one.%s",
            *(self.path, name, *next(iter(usual.items()))),
            advice if self.dialect.keys.prefix else "",
        )
        return text_array([usual.get(cell, cell) for cell in map(str, text)])

    def is_boolean(self, name: str) -> bool:
        """Whether the column holds true and false, which are 1 and 0 as numbers."""
        cells, gaps = self.columns[name], self.dialect.numeric_gaps
        if cells.dtype != object or not self.dialect.rules.reads_types:
            return False
        if not all(cell.lower() in BOOLEANS or cell.lower() in gaps for cell in cells):
            return False
        return any(cell.lower() in ("true", "false") for cell in cells)

    @cached_property
    def marks(self) -> DecimalMarks:
        return DecimalMarks(self.columns, self.dialect, self.typed)

    def numbers(self, name: str) -> Numbers:
        if name not in self._numbers:
            cells = self.columns[name]
            values = self._parse(name) if cells.dtype == object else cells.astype(np.float64)
            odd = ~np.isfinite(values)
            gaps = np.isnan(values)
            if cells.dtype == object and odd.any():
                spellings = self.dialect.numeric_gaps
                gaps[odd] = [cell.lower() in spellings for cell in cells[odd]]
            if self.dialect.keys.missing:  # a number such as -999 may stand for a missing value
                gaps |= np.isin(values, [to_number(cell, ".") for cell in self.dialect.gaps])
                gaps |= (
                    np.isin(cells, self.dialect.keys.missing) if cells.dtype == object else False
                )
            values[odd | gaps] = np.nan
            self._numbers[name] = Numbers(values, gaps, odd & ~gaps)
        return self._numbers[name]

    def _parse(self, name: str) -> np.ndarray:
        cells = self.columns[name]
        if self.is_boolean(name):
            return np.array([BOOLEANS.get(cell.lower(), np.nan) for cell in cells])
        values, written = np.empty(len(cells)), np.arange(len(cells))
        if self.typed:
            stored = np.fromiter((type(cell) is Stored for cell in cells), bool, len(cells))
            values[stored], written = cells[stored].astype(np.float64), written[~stored]
        try:
            values[written] = self.marks.read(cells[written]) if len(written) else []
        except DoubtfulMark as doubt:
            row, key = written[doubt.row], self.dialect.key("decimal")
            raise InputError(
                f"{self.where(row, name)}: {cells[row]!r} could be {doubt.point:g} or "
                f"{doubt.comma:g}. Say which mark is decimal: {key}=point or {key}=comma."
            ) from None
        return values

    def strict_numbers(self, name: str, advice: str = "Correct it.") -> np.ndarray:
        """The column's values, NaN where they are missing. A word among them is an error."""
        values, _, words = self.numbers(name)
        if words.any():
            row = int(words.argmax())
            more = f", like {words.sum() - 1:,} more in the column" if words.sum() > 1 else ""
            cell = str(self.columns[name][row])[:60]
            raise InputError(
                f"{self.where(row, name)}: {cell!r} is not a finite number{more}. {advice}"
            )
        return values

    def is_date(self, name: str) -> bool:
        if name in self.named_in("dates"):
            return True
        return name not in self.named_in("numeric") and is_date_column(self, name)

    def dates(self, name: str, usual_order: bool | None = None) -> DateColumn:
        """``usual_order`` says whether the day comes first, where the file leaves that open."""
        if name not in self._dates:
            self._dates[name] = read_date_column(self, name, usual_order)
        return self._dates[name]

    def kind(self, name: str) -> Kind:
        """What the column is as an input, unless it is named in ``categorical``."""
        if name not in self._kinds:
            self._kinds[name] = self._kind(name)
        return self._kinds[name]

    def _kind(self, name: str) -> Kind:
        rules = self.dialect.rules
        if name in self.named_in("numeric"):
            return "number"
        if name in self.named_in("dates") or (rules.reads_types and self.is_date(name)):
            return "date"
        numbers = self.numbers(name)
        if numbers.gaps.all():
            return "empty"
        if not numbers.mostly_numeric or self.is_boolean(name):
            return "category"
        is_code = rules.keeps_codes and (name in self.categories or self._is_code(name))
        return "category" if is_code else "number"

    def _is_code(self, name: str) -> bool:
        """Whether these numbers are labels: zero-padded, or a few beside a word such as "many"."""
        cells, (values, gaps, words) = self.columns[name], self.numbers(name)
        if cells.dtype != object:
            return False
        if words.any():
            counts = Counter(cells[words])
            is_level = min(counts.values()) > 1 and words.sum() >= 0.1 * len(cells)
            is_level = is_level and not any("inf" in word.lower() for word in counts)
            return is_level and len(counts) + len(np.unique(values[~gaps & ~words])) <= 12
        if not all(cell.isdigit() for cell in cells[~gaps]):
            return False
        distinct = set(cells[~gaps])
        if not (padded := next(filter(is_padded, cells), None)):
            return False
        if len(distinct) <= min(MAX_INDICATORS, max(len(cells) / 2, 2)):
            return True
        if not self.looks_like_id(name) and name not in self.named_in("categorical"):
            log.warning(
                "%s: column %r looks like codes, such as %s, but has too many to be categories, so "
                "it is read as numbers. dataset.categorical or dataset.drop overrules this.",
                *(self.path, name, padded),
            )
        return False

    def looks_like_id(self, name: str) -> bool:
        """Whether the column only tells rows apart, judging by its name and its values."""
        rules = self.dialect.rules
        if name in self.named_in("keep") or (rules.reads_types and self.is_date(name)):
            return False
        numbers = self.numbers(name)
        if not numbers.mostly_numeric:
            return ids.is_text_id(name, [cell for cell in self.text(name) if cell], rules)
        cells = self.columns[name][~numbers.gaps] if rules.keeps_codes else None
        return ids.is_number_id(name, numbers.values[~numbers.gaps], cells, rules)
