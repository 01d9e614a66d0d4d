"""A table: named columns, each of which can be read as text, numbers, dates or labels.

Nothing is interpreted until it is asked for, and then only once. So a column that is never used
costs no time, and a mistake in it stops nothing.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np

from riskrun.data.tables.cells import (
    Column,
    Columns,
    Factorized,
    ParsedColumn,
    StoredNumber,
    TextColumn,
    is_padded,
    label_numbers,
)
from riskrun.data.tables.dates import (
    DateColumn,
    is_date_column,
    read_date_column,
    warn_of_day_numbers,
    without_false_date,
)
from riskrun.data.tables.dialect import Dialect, name_key
from riskrun.data.tables.labels import (
    KnownLabels,
    Spellings,
    are_codes,
    counts_from_start,
    has_id_name,
    is_counter,
    is_number_id,
    is_saved_index,
    is_text_id,
    warn_of_codes,
)
from riskrun.data.tables.letter_case import meaningful_case
from riskrun.data.tables.numbers import BOOLEANS, DecimalMarks, parse_numbers, to_number
from riskrun.errors import InputError, listing, suggest
from riskrun.progress import log

Kind = Literal["empty", "number", "date", "category"]
Method = TypeVar("Method", bound=Callable[..., Any])

#: Spellings of a missing value that can also be codes, each with the pattern of the other codes in
#: such a column.
_GAP_LIKE_CODES = {"NA": re.compile(r"[A-Z]{2,5}"), "Na": re.compile(r"[A-Z][a-z]?")}
#: Names of amounts. Under other names, whole numbers may be ids of classes, sites or subjects.
_AMOUNT_NAME = re.compile(
    r"(.* )?(age|years?|yr|income|salary|price|cost|amount|hours?|days|duration|length|len|tokens"
    r"|words|count|size|area|height|weight|distance|score)( (?!id|code|no|number).*)?"
)
#: What R, Python, JavaScript and spreadsheets write for a division by zero, in lower case.
_INFINITE = {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")}
_INFINITE |= {"#div/0!"}
#: The columns that ``predict`` itself writes.
_PREDICTED = re.compile(r"row|prediction(_\d+)?|probability(_.*)?")


class Numbers(NamedTuple):
    """A column read as numbers, with two masks of the rows where ``values`` is NaN.

    ``gaps`` marks the missing values, and ``words`` the other cells that are not finite numbers.
    """

    values: np.ndarray
    gaps: np.ndarray
    words: np.ndarray

    @property
    def known(self) -> np.ndarray:
        """The values that are not NaN."""
        return self.values[~self.gaps & ~self.words]

    @property
    def mostly_numeric(self) -> bool:
        """Whether the column is numeric despite any words.

        The words must be a minority, or occur with many distinct numbers.
        """
        if not self.words.any():
            return not self.gaps.all()
        known = self.known
        if len(known) > self.words.sum():
            return True
        return len(known) > 0.1 * len(self.values) and len(np.unique(known)) > 20


def _once(method: Method) -> Method:
    """Keep a method's results in its table. ``functools.cache`` would keep every table alive."""

    @wraps(method)
    def cached(table: "Table", *arguments: Any) -> Any:
        if (key := (method, *arguments)) not in table._results:
            table._results[key] = method(table, *arguments)
        return table._results[key]

    return cast(Method, cached)


@dataclass
class Table:
    """Columns by name. Rows are indexed from 0 here, and messages number them from 1."""

    #: The file, or what messages call rows that came from memory.
    path: Path | str
    columns: Columns = field(default_factory=Columns)
    #: Each row's line in a text file.
    lines: np.ndarray | None = None
    dialect: Dialect = field(default_factory=Dialect)
    #: The columns that the file itself declares to be categories.
    categories: set[str] = field(default_factory=set)
    #: The fields of nested JSON objects, as ``a.b``. One becomes a column when it is asked for.
    nested: dict[str, np.ndarray] = field(default_factory=dict)
    #: Names that cannot be asked for, each with the reason.
    unusable: dict[str, str] = field(default_factory=dict)
    #: Whether a column of text may hold a :class:`StoredNumber`.
    typed: bool = False
    #: The user's own frame, if the table was made from one.
    frame: Any = None

    spellings = Spellings()
    parse_numbers = staticmethod(parse_numbers)
    meaningful_case = meaningful_case

    def __post_init__(self) -> None:
        self.columns = Columns(self.columns.data)  # so that a copy can have other columns
        self._results: dict[tuple[Any, ...], Any] = {}
        self._dates: dict[str, DateColumn] = {}

    def __len__(self) -> int:
        columns: Mapping[str, Sized] = self.columns.data or self.nested
        return len(next(iter(columns.values())))

    @property
    def has_header(self) -> bool:
        return self.dialect.has_header

    def take(self, rows: np.ndarray) -> "Table":
        """A table of these rows alone."""
        return replace(
            self,
            columns=Columns({name: cells[rows] for name, cells in self.columns.items()}),
            nested={name: cells[rows] for name, cells in self.nested.items()},
            lines=None if self.lines is None else self.lines[rows],
        )

    def where(self, row: int, name: str) -> str:
        """A cell's place, for a message."""
        line = "" if self.lines is None else f" (line {self.lines[row]})"
        return f"{self.path}, row {row + 1}{line}, column {name!r}"

    def check_cells(self, name: str, is_bad: np.ndarray, problem: str, advice: str) -> None:
        """Refuse the first cell that the mask marks, as in "'x' ``problem``. ``advice``"."""
        if count := int(is_bad.sum()):
            row = int(is_bad.argmax())
            more = f", like {count - 1:,} more in the column" if count > 1 else ""
            cell = str(self.columns[name][row])[:60]
            raise InputError(f"{self.where(row, name)}: {cell!r} {problem}{more}. {advice}")

    def refuse(self, doubt: str) -> None:
        """Stop, because the cells could be read in two ways that give different results."""
        raise InputError(doubt)

    def forget_file(self) -> None:
        """Free a long file's text. Call this once the numbers' exact spellings are not needed."""
        for column in self.columns.data.values():
            if isinstance(column, ParsedColumn):
                column.forget_file()

    # Finding columns

    def match(self, name: str) -> str | None:
        """The column of this name, or else the only one that differs just in case and spacing."""
        if name not in self.columns and name not in self.nested:
            key = name_key(name)
            bare = key.lstrip("# ")  # NumPy puts # before the first name
            alike = next(filter(None, map(self._names_by_key.get, (key, bare, f"#{bare}"))), [])
            if len(alike) != 1:
                return None
            name = alike[0]
        if name in self.nested:
            self.columns[name] = self.nested.pop(name)
        return name

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.columns | self.nested:
            found.setdefault(name_key(name), []).append(name)
        return found

    def find(self, name: str, asker: str) -> str:
        """Like :meth:`match`, but raises an error that names ``asker``, which is usually a key."""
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
        """The columns that a key such as ``keep`` lists, if this command has that key."""
        names = getattr(self.dialect.keys, key, None) or ()
        return {column for name in names if (column := self.match(name))}

    def column(self, name: str) -> Column:
        return self.columns.data[name]

    # As text

    def cells(self, name: str) -> np.ndarray:
        """Each row's text, exactly as it was written."""
        return self.column(name).cells

    def text(self, name: str) -> np.ndarray:
        """Each row's text, with every spelling of a missing value as the empty string."""
        return self.coded_text(name).expand() if self._gaps_in(name) else self.cells(name)

    def coded_text(self, name: str) -> Factorized:
        """:meth:`text`, factorized."""
        text, gaps = self.column(name).text, self._gaps_in(name)
        return text.map(lambda cell: "" if cell in gaps else cell) if gaps else text

    @_once
    def _gaps_in(self, name: str) -> set[str]:
        """The column's spellings of a missing value, other than the empty string."""
        text = self.column(name).text
        is_gap = text.among(self.dialect.gaps)
        gaps = set(text.values[is_gap]) - {""}
        return gaps - self.codes_among_gaps(name, gaps, text.values[~is_gap])

    def codes_among_gaps(self, name: str, gaps: set[str], others: np.ndarray) -> set[str]:
        """The ``gaps`` that are really codes, such as ``NA`` among ``EU`` and ``AS``."""
        if self.dialect.keys.missing is not None:
            return set()
        for code, form in _GAP_LIKE_CODES.items():
            is_alike = code in gaps and all(map(form.fullmatch, others))
            if is_alike and 2 in map(len, others) and not self._occurs_among_numbers(code):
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

    def _occurs_among_numbers(self, cell: str) -> bool:
        """Whether any column of numbers has this cell, which shows that it is a missing value."""
        for name, column in self.columns.data.items():
            is_full = isinstance(column, ParsedColumn) and not np.isnan(column.values).any()
            has_cell = column.is_written and not is_full and cell in column.text.values
            if has_cell and self.numbers(name).mostly_numeric:
                return True
        return False

    # As numbers

    def strict_numbers(self, name: str, advice: str = "Correct it.") -> np.ndarray:
        """Each row's value, or NaN where it is missing. A word among them is an error."""
        values, _, words = self.numbers(name)
        self.check_cells(name, words, "is not a finite number", advice)
        return values

    def input_numbers(self, name: str, advice: str = "Correct it.") -> np.ndarray:
        """As :meth:`strict_numbers`, but an infinite value, such as a ratio's, is missing too."""
        values, _, words = self.numbers(name)
        if words.any():
            self.check_cells(name, words & ~self._infinite(name), "is not a finite number", advice)
        return values

    @_once
    def _infinite(self, name: str) -> np.ndarray:
        text = self.column(name).text
        rows = text.among(_INFINITE)[text.codes] & self.numbers(name).words
        if count := rows.sum():
            log.warning(
                "%s: %d infinite value(s) in column %r count as missing.", self.path, count, name
            )
        return rows

    @_once
    def numbers(self, name: str) -> Numbers:
        values = self._parse(name)
        not_finite = ~np.isfinite(values)
        gaps = self._missing_rows(self.column(name), values)
        if (not_finite | gaps).sum() > np.isnan(values).sum():  # else no copy is needed
            values = np.where(not_finite | gaps, np.nan, values)
        return Numbers(values, gaps, not_finite & ~gaps)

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
        return DecimalMarks(self.columns, self.dialect, self.typed, self.parse_numbers)

    def _parse(self, name: str) -> np.ndarray:
        column = self.column(name)
        if not column.is_written:
            return column.array.astype(np.float64)
        if self.is_boolean(name):
            truths = [BOOLEANS.get(cell.lower(), np.nan) for cell in column.text.values]
            return np.array(truths)[column.text.codes]
        if not (self.typed and (stored := column.stored_rows()).any()):
            return self.marks.read(column, lambda row: self.where(row, name))
        values, written = np.empty(len(column)), np.flatnonzero(~stored)
        values[stored] = column.cells[stored].astype(np.float64)
        if len(written):
            others = TextColumn(column.text.take(written))
            values[written] = self.marks.read(others, lambda k: self.where(written[k], name))
        return values

    def _missing_rows(self, column: Column, values: np.ndarray) -> np.ndarray:
        """A mask of the gaps. The key ``missing`` may name a number, such as -999."""
        gaps, named = np.isnan(values), self.dialect.keys.missing
        is_parsed = isinstance(column, ParsedColumn) and values is column.values
        may_have_words = column.is_written and not is_parsed
        if may_have_words and (not_finite := ~np.isfinite(values)).any():
            gaps = not_finite & column.text.among(self.dialect.numeric_gaps)[column.text.codes]
        if named:
            gaps |= np.isin(values, [to_number(cell, ".") for cell in self.dialect.gaps])
        if named and may_have_words:
            gaps |= column.text.where(named.__contains__)[column.text.codes]
        return gaps

    # As dates

    @_once
    def is_date(self, name: str) -> bool:
        if name in self.named_in("dates"):
            return True
        return name not in self.named_in("numeric") and is_date_column(self, name)

    def dates(self, name: str, usual_order: bool | None = None) -> DateColumn:
        """The column as dates.

        If the file is ambiguous, ``usual_order`` says whether the day comes first.
        """
        if name not in self._dates:
            self._dates[name] = read_date_column(self, name, usual_order)
        return self._dates[name]

    def guess_day_first(self, example: str, evident: bool | None) -> bool | None:
        """The order to assume for dates like ``example``, given any that is ``evident``."""
        return evident

    def date_hint(self, name: str) -> str:
        """The part of a column's name that may suggest that its numbers are dates."""
        return without_false_date(name)

    # As labels

    def is_exact(self, name: str) -> bool:
        """Whether the user asked for the column's exact text as its categories."""
        return name in self.named_in("categorical")

    def labels(self, name: str) -> np.ndarray:
        """Each row's category, in its most frequent spelling unless exact. A gap is empty."""
        return self.coded_labels(name).expand()

    def coded_labels(self, name: str, exact: bool | None = None) -> Factorized:
        """:meth:`labels`, factorized. By default, the columns in ``categorical`` are ``exact``."""
        return self.read_labels(name, self.is_exact(name) if exact is None else exact)

    @_once
    def read_labels(self, name: str, exact: bool) -> Factorized:
        text = self.coded_text(name)
        if exact:
            return text
        values, gaps, words = self.numbers(name)
        if words.any() or self.is_boolean(name):
            return self._merge_spellings(name, text)
        if any(map(is_padded, text.values)):
            return text
        written = self.column(name).text
        rows, known = written.example_rows(), values[~gaps]
        if ((known == known.round()) & (np.abs(known) < 2**53)).all():  # so 1.0 is 1
            return written.replaced(label_numbers(values[rows]))
        return written.replaced(np.where(gaps[rows], "", text.values[text.codes[rows]]))

    def _merge_spellings(self, name: str, text: Factorized) -> Factorized:
        if merges := self.spellings.merges(text):
            apart = self.meaningful_case(name, text, merges)
            merges = {label: usual for label, usual in merges.items() if usual not in apart}
        if not merges:
            return text
        advice = f" 'dataset.categorical=[{name}]' keeps them apart."
        log.warning(
            "%s: in column %r, spellings such as %r and %r count as one.%s",
            self.path,
            name,
            *next(iter(merges.items())),
            advice if self.dialect.keys.prefix else "",
        )
        return text.map(lambda cell: merges.get(cell, str(cell)))

    def find_labels(self, name: str, known: KnownLabels) -> tuple[np.ndarray, list[str]]:
        """Each row's position among the known labels or −1, and the labels that are not known."""
        column = self.column(name)
        text, unknown = column.text, set()
        positions = np.array([known.positions.get(cell, -1) for cell in text.values])
        if positions.min() >= 0:
            return positions[text.codes], []
        labels, rows = self.coded_labels(name, known.is_case_sensitive), text.example_rows()
        for k in np.flatnonzero(positions < 0).tolist():
            cell = text.values[k]
            # A spelling that meant a missing value in training still does, whatever the other
            # values are now.
            is_gap = cell.lower() in self.dialect.gaps
            label = "" if is_gap else labels.values[labels.codes[rows[k]]]
            was_number = not column.is_written or type(cell) is StoredNumber
            positions[k] = known.find(label, self.spellings, was_number)
            if positions[k] < 0 and label:
                unknown.add(label)
        return positions[text.codes], sorted(unknown)

    def find_classes(self, name: str, classes: list[str]) -> tuple[np.ndarray, list[str]]:
        """:meth:`find_labels` for a target column."""
        return self.find_labels(name, KnownLabels(classes, self.is_exact(name)))

    # What a column holds

    @_once
    def kind(self, name: str) -> Kind:
        """What the column is as a model's input, unless ``categorical`` names it."""
        return "number" if name in self.named_in("numeric") else self.infer_kind(name)

    def infer_kind(self, name: str) -> Kind:
        if self.is_date(name):
            return "date"
        numbers = self.numbers(name)
        if numbers.gaps.all():
            return "empty"
        if not numbers.mostly_numeric or self.is_boolean(name) or name in self.categories:
            return "category"
        return "category" if are_codes(self, name) else "number"

    def are_amounts(self, name: str, values: np.ndarray) -> bool:
        """Whether a column's numbers are measurements, judging by their fractions or its name."""
        return bool((values % 1).any() or _AMOUNT_NAME.fullmatch(name_key(name)))

    def warn_if_no_amount(self, name: str) -> None:
        """Warn if a column that is used as an amount could be dates or codes."""
        if name in self.named_in("numeric"):
            return
        warn_of_day_numbers(self, name)
        if not self.looks_like_id(name):
            warn_of_codes(self, name)

    def looks_like_id(self, name: str) -> bool:
        """Whether the column only tells rows apart, judging by its name and its values."""
        if name in self.named_in("keep") or self.is_date(name):
            return False
        if not self.numbers(name).mostly_numeric:
            return is_text_id(self.coded_text(name), has_id_name(name))
        return is_number_id(self, name)

    def are_row_numbers(self, name: str, values: np.ndarray) -> bool:
        """Whether whole numbers count the rows of a table from which some may have been removed."""
        share = 0.6 if len(values) >= 20 else 0.9
        return is_counter(name, values, share) or is_saved_index(name, values)

    def may_measure(self, name: str) -> bool:
        """Whether a column looks like an id only because its numbers are consecutive."""
        numbers = self.numbers(name)
        if has_id_name(name) or not numbers.mostly_numeric:
            return False
        return not counts_from_start(numbers.values)

    def id_columns(
        self, inputs: Collection[str], target: str, ids: Collection[str]
    ) -> dict[str, np.ndarray]:
        """The columns that ``predict`` copies: training's ``ids``, new ids, and any in ``keep``."""
        used = {self.match(name) for name in [*inputs, target]}
        wanted = {self.find(name, "keep") for name in self.dialect.keys.keep or ()}
        wanted.update(name for name in ids if name in self.columns)
        wanted.update(filter(self.looks_like_id, self.columns.keys() - used - wanted))

        def repeats_output(name: str) -> bool:
            is_index = name.startswith("Unnamed") and self.numbers(name).mostly_numeric
            return is_index or bool(_PREDICTED.fullmatch(name))

        return {x: self.cells(x) for x in self.columns if x in wanted and not repeats_output(x)}
