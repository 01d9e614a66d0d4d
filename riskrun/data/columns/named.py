"""Named columns, as text and as numbers."""

import re
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from riskrun.data.columns.coded import Coded
from riskrun.data.columns.column import Column, Columns, ParsedColumn, TextColumn
from riskrun.data.columns.decimals import DecimalMarks, DoubtfulMark, stored_rows
from riskrun.data.columns.numbers import BOOLEANS, to_number
from riskrun.data.dialect import Dialect, name_key
from riskrun.errors import InputError, listing, suggest
from riskrun.progress import log

#: Spellings of a missing value that are codes too, each with the form of the codes beside it.
_GAP_LIKE_CODES = {"NA": re.compile(r"[A-Z]{2,5}"), "Na": re.compile(r"[A-Z][a-z]?")}


class Numbers(NamedTuple):
    """A column read as numbers. ``values`` is NaN at its ``gaps``, and at its ``words``."""

    values: np.ndarray
    gaps: np.ndarray
    words: np.ndarray

    @property
    def mostly_numeric(self) -> bool:
        """Whether the words are strays: a minority, or beside many different numbers."""
        if not self.words.any():
            return not self.gaps.all()
        known = self.values[np.isfinite(self.values)]
        if len(known) > self.words.sum():
            return True
        return len(known) > 0.1 * len(self.values) and len(np.unique(known)) > 20


@dataclass(init=False)
class NamedColumns:
    """Columns of text (object arrays), or of numbers if the file stored numbers.

    Rows are numbered from 1 below the header. ``lines`` holds their lines in a text file.
    """

    path: Path | str
    columns: Columns
    lines: np.ndarray | None
    dialect: Dialect
    #: The columns that the file itself declares to be categories.
    categories: set[str]
    #: The fields of nested objects, as ``a.b``. One becomes a column when it is asked for.
    nested: dict[str, np.ndarray]
    #: Names that cannot be asked for, each with the reason.
    unusable: dict[str, str]
    #: Whether some text cells are :class:`Stored` numbers.
    typed: bool
    #: The user's own frame, if the table was made from one.
    frame: Any

    def __init__(
        self,
        path: Path | str,
        columns: Mapping[str, Column | np.ndarray],
        lines: np.ndarray | None = None,
        dialect: Dialect | None = None,
        categories: set[str] | None = None,
        nested: dict[str, np.ndarray] | None = None,
        unusable: dict[str, str] | None = None,
        typed: bool = False,
        frame: Any = None,
    ) -> None:
        self.path, self.lines, self.typed, self.frame = path, lines, typed, frame
        self.columns = Columns(columns.data if isinstance(columns, Columns) else columns)
        self.dialect, self.categories = dialect or Dialect(), categories or set()
        self.nested, self.unusable = nested or {}, unusable or {}
        self._numbers: dict[str, Numbers] = {}
        self._gaps: dict[str, set[str]] = {}

    def __len__(self) -> int:
        columns: Mapping[str, Sized] = self.columns.data or self.nested
        return len(next(iter(columns.values())))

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

    def column(self, name: str) -> Column:
        return self.columns.data[name]

    def forget_file(self) -> None:
        """Free a long file's text, once no column's exact spelling of its numbers matters."""
        for column in self.columns.data.values():
            if isinstance(column, ParsedColumn):
                column.forget_file()

    def cells(self, name: str) -> np.ndarray:
        """The column as text, just as it was written."""
        return self.column(name).cells

    def gaps_in(self, name: str) -> set[str]:
        """The column's cells that stand for a missing value."""
        if name not in self._gaps:
            text = self.column(name).text
            is_gap = text.among(self.dialect.gaps)
            gaps = set(text.values[is_gap])
            self._gaps[name] = gaps - self._codes_among(name, gaps, text.values[~is_gap])
        return self._gaps[name]

    def _codes_among(self, name: str, gaps: set[str], others: np.ndarray) -> set[str]:
        """``NA`` beside ``EU`` and ``AS``, or ``Na`` beside ``Mg``, is a code like them."""
        if self.dialect.keys.missing is not None:
            return set()
        for code, form in _GAP_LIKE_CODES.items():
            alike = code in gaps and all(map(form.fullmatch, others))
            if alike and 2 in map(len, others) and not self._is_gap_among_numbers(code):
                log.warning(
                    "%s: %s in column %r counts as a code like the others. If it is a missing "
                    "value, set '%s=[%s]'.",
                    self.path,
                    code,
                    name,
                    self.dialect.key("missing"),
                    code,
                )
                return {code}
        return set()

    def _is_gap_among_numbers(self, cell: str) -> bool:
        for name, column in self.columns.data.items():
            is_full = isinstance(column, ParsedColumn) and not np.isnan(column.values).any()
            has_cell = column.is_written and not is_full and cell in column.text.values
            if has_cell and self.numbers(name).mostly_numeric:
                return True
        return False

    def coded_text(self, name: str) -> Coded:
        """The column's exact text, with every spelling of a missing value as the empty string."""
        text, gaps = self.column(name).text, self.gaps_in(name) - {""}
        return text.map(lambda cell: "" if cell in gaps else cell) if gaps else text

    def text(self, name: str) -> np.ndarray:
        """:meth:`coded_text`, with an item for each row."""
        return self.coded_text(name).expand() if self.gaps_in(name) - {""} else self.cells(name)

    def is_boolean(self, name: str) -> bool:
        """Whether the column holds true and false, which are 1 and 0 as numbers."""
        column, gaps = self.column(name), self.dialect.numeric_gaps
        if not isinstance(column, TextColumn):
            return False
        if not column.all(lambda cell: cell.lower() in BOOLEANS or cell.lower() in gaps):
            return False
        return bool(column.text.among({"true", "false"}).any())

    @cached_property
    def marks(self) -> DecimalMarks:
        return DecimalMarks(self.columns, self.dialect, self.typed)

    def numbers(self, name: str) -> Numbers:
        if name not in self._numbers:
            values = self._parse(name)
            odd = ~np.isfinite(values)
            gaps = self._numeric_gaps(self.column(name), values)
            if (odd | gaps).sum() > np.isnan(values).sum():
                values = np.where(odd | gaps, np.nan, values)
            self._numbers[name] = Numbers(values, gaps, odd & ~gaps)
        return self._numbers[name]

    def _numeric_gaps(self, column: Column, values: np.ndarray) -> np.ndarray:
        """Which rows have no value. A number such as -999 may have been named as missing."""
        gaps, told = np.isnan(values), self.dialect.keys.missing
        is_parsed = isinstance(column, ParsedColumn) and values is column.values
        has_text = column.is_written and not is_parsed
        if has_text and (odd := ~np.isfinite(values)).any():
            gaps = odd & column.text.among(self.dialect.numeric_gaps)[column.text.codes]
        if told:
            gaps |= np.isin(values, [to_number(cell, ".") for cell in self.dialect.gaps])
        if told and has_text:
            gaps |= column.text.where(told.__contains__)[column.text.codes]
        return gaps

    def _parse(self, name: str) -> np.ndarray:
        column = self.column(name)
        if not column.is_written:
            return column.array.astype(np.float64)
        if self.is_boolean(name):
            truths = [BOOLEANS.get(cell.lower(), np.nan) for cell in column.text.values]
            return np.array(truths)[column.text.codes]
        if not (self.typed and (stored := stored_rows(column)).any()):
            return self._parse_written(name, column, range(len(column)))
        values, written = np.empty(len(column)), np.flatnonzero(~stored)
        values[stored] = column.cells[stored].astype(np.float64)
        if len(written):
            others = TextColumn(column.text.take(written))
            values[written] = self._parse_written(name, others, written)
        return values

    def _parse_written(self, name: str, cells: Column, rows: range | np.ndarray) -> np.ndarray:
        """``cells`` stand in these ``rows`` of the column."""
        try:
            return self.marks.read(cells)
        except DoubtfulMark as doubt:
            row, key = rows[doubt.row], self.dialect.key("decimal")
            raise InputError(
                f"{self.where(row, name)}: {self.cells(name)[row]!r} could be {doubt.point:g} or "
                f"{doubt.comma:g}. Say which mark is decimal: {key}=point or {key}=comma."
            ) from None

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
