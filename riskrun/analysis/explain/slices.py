"""What a slice is: the rows that meet a few conditions, each on one feature of a column.

A :class:`Condition` tests values, and can state itself in words and as a pandas query. A
:class:`SliceFeature` gets those values from a table's column: its numbers, say, or the weekday of
its dates. :class:`RowColumns` finds the table that holds a column, and :func:`choose_features`
decides which features the search may use.
"""

import calendar as english
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import eq, ge, gt, le, lt
from typing import Literal

import numpy as np
import pandas as pd

from riskrun.data.examples import Examples
from riskrun.data.metadata import TableRows
from riskrun.data.tables.cells import Factorized
from riskrun.data.tables.dates import DAY, calendar
from riskrun.data.tables.dialect import name_key
from riskrun.data.tables.formats import as_table
from riskrun.data.tables.labels import has_code_name
from riskrun.data.tables.roles import edge_text
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, listing, suggest
from riskrun.evaluation.files import column_names as usual
from riskrun.progress import log

#: Characters of the scripts that put no spaces between words. Each counts as one word.
UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"
#: A condition's description spells out this many of a long list of categories or words.
MAX_LISTED = 4
#: A longer category is cut short in a description.
MAX_NAME_LENGTH = 40
#: A text column with at most this many distinct values is only treated as categories.
MAX_PHRASES = 30
#: A column that is named like a metric restates the loss if their rank correlation exceeds this.
RESULT_CORRELATION = 0.3

_OPERATORS = {"<": lt, "<=": le, "==": eq, ">=": ge, ">": gt}
_OPERATOR_WORDS = {"<": "under", "<=": "at most", "==": "", ">=": "at least", ">": "over"}
_PHRASE = re.compile(f"\\w\\W*\\s\\W*\\w|[{UNSPACED}]{{4}}")


@dataclass(frozen=True)
class Condition(ABC):
    """A test of values. ``subject`` names what is tested, such as "age" or "the month of day"."""

    subject: str

    @abstractmethod
    def matches(self, values: np.ndarray) -> np.ndarray:
        """A mask of the values that meet the condition."""

    @abstractmethod
    def describe(self) -> str:
        """The words that follow the subject, such as "is missing". A comparison's omit the "is"."""

    @abstractmethod
    def queries(self, expression: str) -> Iterator[str]:
        """pandas queries that may apply the condition to ``expression``, the simplest first."""


@dataclass(frozen=True)
class Comparison(Condition):
    """A comparison with a number. NaN never matches."""

    operator: str
    number: float

    def matches(self, values: np.ndarray) -> np.ndarray:
        return _OPERATORS[self.operator](values, self.number)

    def describe(self) -> str:
        is_long = 10_000 <= abs(self.number) < 1e15
        number = f"{self.number:,}".removesuffix(".0") if is_long else edge_text(self.number)
        return f"{_OPERATOR_WORDS[self.operator]} {number}".strip()

    def queries(self, expression: str) -> Iterator[str]:
        yield f"{expression} {self.operator} {edge_text(self.number)}"


@dataclass(frozen=True)
class DateComparison(Comparison):
    """``number`` is a local time, in seconds since 1970. ``operator`` is ``<`` or ``>=``."""

    @property
    def date(self) -> str:
        return str(np.datetime64(int(self.number), "s")).replace("T", " ").removesuffix(" 00:00:00")

    def describe(self) -> str:
        return f"before {self.date}" if self.operator == "<" else f"{self.date} or later"

    def queries(self, expression: str) -> Iterator[str]:
        yield f"{expression} {self.operator} {self.date!r}"


@dataclass(frozen=True)
class IsMissing(Condition):
    """Whether a number is NaN."""

    negated: bool = False

    def matches(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values) != self.negated

    def describe(self) -> str:
        return "is not missing" if self.negated else "is missing"

    def queries(self, expression: str) -> Iterator[str]:
        yield f"{expression}.{'notna' if self.negated else 'isna'}()"


@dataclass(frozen=True)
class IsIn(Condition):
    """Whether a value is one of ``members``, where "" is a missing value.

    If the members are numbered months or weekdays, ``names`` has their names.
    """

    members: tuple[str | float, ...]
    negated: bool = False
    names: tuple[str, ...] = ()

    def matches(self, values: np.ndarray) -> np.ndarray:
        return pd.Index(values).isin(self.members) != self.negated

    def describe(self) -> str:
        names = self.names or [str(member) or "missing" for member in self.members]
        return f"is {'not ' * self.negated}{_join_with_or(names)}"

    def queries(self, expression: str) -> Iterator[str]:
        for members in self._typed_members():
            yield membership_query(expression, members, "" in self.members, self.negated)

    def _typed_members(self) -> Iterator[list[object]]:
        """The members as text, and then as the booleans or numbers that pandas may have read."""
        present = [member for member in self.members if member != ""]
        yield [int(member) for member in present] if self.names else list(present)
        if all(str(member).lower() in ("true", "false") for member in present):
            yield [str(member).lower() == "true" for member in present]
        elif not np.isnan(numbers := pd.to_numeric(np.array(present, object), "coerce")).any():
            yield numbers.tolist()


@dataclass(frozen=True)
class HasWord(Condition):
    """Whether a text has any of ``words``, as a whole word in upper or lower case."""

    words: tuple[str, ...]
    negated: bool = False

    @property
    def pattern(self) -> str:
        options = [w if re.match(f"[{UNSPACED}]", w) else rf"\b{w}\b" for w in self.words]
        return f"(?i){'|'.join(options)}"

    def matches(self, values: np.ndarray) -> np.ndarray:
        hits = map(re.compile(self.pattern).search, values)
        return np.fromiter(map(bool, hits), bool, len(values)) != self.negated

    def describe(self) -> str:
        quoted = _join_with_or(f'"{word}"' for word in self.words)
        return f"{'does not have' if self.negated else 'has'} {quoted}"

    def queries(self, expression: str) -> Iterator[str]:
        # On Arrow strings, \b takes a letter outside ASCII for the end of a word.
        for text in (expression, f"{expression}.astype('object')"):
            yield f"{'not ' * self.negated}{text}.str.contains({self.pattern!r}, na=False)"


def describe_conditions(conditions: list[Condition]) -> str:
    """All the conditions in words, with one phrase for each subject.

    >>> age = [Comparison("age", "<", 60), Comparison("age", ">=", 45)]
    >>> describe_conditions([*age, IsIn("sex", ("f",))])
    'age is at least 45 and under 60; sex is f'
    """
    phrases = []
    for subject in dict.fromkeys(condition.subject for condition in conditions):
        tests = [condition for condition in conditions if condition.subject == subject]
        bounds = sorted((c for c in tests if isinstance(c, Comparison)), key=lambda c: c.number)
        words = [f"is {' and '.join(c.describe() for c in bounds)}"] if bounds else []
        words += [c.describe() for c in tests if not isinstance(c, Comparison)]
        phrases.append(f"{subject} {' and '.join(words)}")
    return "; ".join(phrases)


def _join_with_or(names: Iterable[str]) -> str:
    names = [n if len(n) <= MAX_NAME_LENGTH else f"{n[: MAX_NAME_LENGTH - 1]}…" for n in names]
    if len(names) > MAX_LISTED + 1:
        return f"one of {listing(names, MAX_LISTED)}"
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def membership_query(
    expression: str, members: list[object], with_missing: bool, negated: bool
) -> str:
    """A query for whether ``expression`` is one of ``members`` or, ``with_missing``, is missing."""
    tests = [f"{expression}.{'notna' if negated else 'isna'}()"] if with_missing else []
    if len(members) == 1:
        tests.insert(0, f"{expression} {'!=' if negated else '=='} {_literal(members[0])}")
    elif members or not with_missing:
        tests.insert(0, f"{expression} {'not in' if negated else 'in'} {list_literal(members)}")
    if len(tests) == 1:
        return tests[0]
    return " and ".join(tests) if negated else f"({' or '.join(tests)})"


def list_literal(values: Iterable[object]) -> str:
    """A list of values as a pandas query writes it."""
    return f"[{', '.join(map(_literal, values))}]"


def _literal(value: object) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    # pandas would take a backslash at the end of a string for an escape of the closing quote.
    return repr(value).replace("\\\\", "\\x5c") if isinstance(value, str) else repr(value)


FeatureKind = Literal["number", "category", "date", "month", "weekday", "hour", "words", "length"]

#: The names of a calendar feature's values, by their numbers.
CALENDAR_NAMES = {
    "month": dict(enumerate(english.month_name)),
    "weekday": dict(enumerate(english.day_name)),
}


@dataclass(frozen=True)
class SliceFeature:
    """One way to read a ``column``. The search rows' table decides which kinds a column has."""

    column: str
    kind: FeatureKind

    @property
    def subject(self) -> str:
        is_derived = self.kind in ("month", "weekday", "hour", "length")
        return f"the {self.kind} of {self.column}" if is_derived else self.column

    def values(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """Strings for categories and words, with "" if missing. Otherwise floats, with NaN."""
        name = table.find(self.column, "by")
        if self.kind == "number":
            return table.numbers(name).values[rows]
        if self.kind in ("category", "words", "length"):
            coded = self._coded(table, name)
            distinct = coded.lengths.astype(float) if self.kind == "length" else coded.values
            return distinct[coded.codes[rows]]
        seconds = table.dates(name).dates.clock[rows]
        if self.kind == "date":
            return seconds
        return np.where(np.isnan(seconds), np.nan, calendar(seconds)[self.kind])

    def matches(self, condition: Condition, table: Table, rows: np.ndarray) -> np.ndarray:
        """A mask of the ``rows`` that meet ``condition``. Each distinct text is tested once."""
        if self.kind not in ("category", "words"):
            return condition.matches(self.values(table, rows))
        coded = self._coded(table, table.find(self.column, "by")).take(rows)
        return condition.matches(coded.values)[coded.codes]

    def _coded(self, table: Table, name: str) -> Factorized:
        return table.coded_labels(name) if self.kind == "category" else table.coded_text(name)


def _features_of(table: Table, name: str, allow_id: bool) -> list[SliceFeature]:
    """A column's features. An empty column has none, nor has a numeric id unless ``allow_id``."""
    kind = "category" if table.is_exact(name) else table.kind(name)
    if kind == "date":
        kinds = list(_date_kinds(table, name))
    elif kind == "category":
        kinds = list(_text_kinds(table, name))
    elif kind == "empty" or (table.looks_like_id(name) and not allow_id):
        kinds = []
    else:
        kinds = ["category" if has_code_name(name) else "number"]
    return [SliceFeature(name, kind) for kind in kinds]


def _date_kinds(table: Table, name: str) -> Iterator[FeatureKind]:
    seconds = table.dates(name).dates.clock
    days = np.unique(seconds[np.isfinite(seconds)] // DAY)
    yield "date"
    if len(days) and np.ptp(days) > 365:  # within one year, the month only restates the date
        yield "month"
    if len(days) > 13 and not (np.diff(days) > 27).all():  # monthly data has no real weekday
        yield "weekday"
    if (seconds % DAY > 0).any():
        yield "hour"


def _text_kinds(table: Table, name: str) -> Iterator[FeatureKind]:
    """A text column's kinds of feature. Mostly unique single words are ids, and give none."""
    text = table.coded_text(name)
    sample = text.values[:: 1 + len(text.values) // 200]
    has_phrases = sum(bool(_PHRASE.search(cell)) for cell in sample) > len(sample) / 2
    is_mostly_unique = len(text.values) > max(len(text) / 2, MAX_PHRASES)
    if has_phrases and len(text.values) > MAX_PHRASES:
        yield "words"
    if not is_mostly_unique:
        yield "category"
    elif has_phrases:
        yield "length"


@dataclass
class RowColumns:
    """The columns that describe some examples, each with the table that holds it.

    ``from_tables`` has the columns of the user's tables. ``labels`` has the true class and the
    group, as the columns ``class`` and ``group``, for use where the tables lack those names.
    """

    from_tables: dict[str, TableRows]
    labels: dict[str, TableRows]

    @classmethod
    def of(cls, examples: Examples) -> "RowColumns":
        parts = [] if examples.metadata is None else examples.metadata.parts()
        return cls(_by_column(parts), _by_column(_label_table(examples)))

    def match(self, name: str) -> str | None:
        """The column with this name, or else with a similar spelling. None if there is none."""
        names = [*self.from_tables, *self.labels]
        similar = (other for other in names if name_key(other) == name_key(name))
        return name if name in names else next(similar, None)

    def find(self, name: str, key: str = "by") -> str:
        """Like :meth:`match`, but raises an ``InputError`` that names the user's ``key``."""
        if (column := self.match(name)) is None:
            choices = list(self.from_tables | self.labels)
            advice = suggest(name, choices, 50) if choices else "They have no columns."
            raise InputError(f"{key} names {name!r}, which is not a column of these rows. {advice}")
        return column

    def part(self, name: str) -> TableRows:
        return (self.labels | self.from_tables)[self.find(name)]

    def is_dropped(self, name: str) -> bool:
        """Whether a run's table has this column but its model does not see it."""
        return self.find(name) in self.part(name).hidden

    def is_true_class(self, name: str) -> bool:
        return name == "class" and name in self.labels and name not in self.from_tables

    def values(self, feature: SliceFeature) -> np.ndarray:
        part = self.part(feature.column)
        return feature.values(part.table, part.rows)

    def matches(self, feature: SliceFeature, condition: Condition) -> np.ndarray:
        part = self.part(feature.column)
        return feature.matches(condition, part.table, part.rows)


def _label_table(examples: Examples) -> list[TableRows]:
    labels = {"class": examples.classes, "group": examples.groups}
    columns = {name: values.astype(str) for name, values in labels.items() if values is not None}
    if not columns:
        return []
    table = as_table(columns)
    table.categories = set(columns)
    return [TableRows.of(table)]


def _by_column(parts: list[TableRows]) -> dict[str, TableRows]:
    """Each column's table. If several tables have a column, the first wins."""
    tables: dict[str, TableRows] = {}
    for part in parts:
        taken = set(map(name_key, tables))
        names = [*part.shown, *part.hidden]
        tables |= {name: part for name in names if name_key(name) not in taken}
    return tables


def choose_features(
    search: RowColumns,
    confirmation: RowColumns,
    losses: list[np.ndarray],
    by: list[str] | None,
    drop: list[str],
) -> list[SliceFeature]:
    """The features of the columns ``by``, or else of all the columns that both sets of rows have.

    ``losses`` has each model's losses on the search rows. The true class and the group are used
    only if no other column is, since a new row does not come with its class.
    """
    if by:
        names = dict.fromkeys(search.find(confirmation.find(name)) for name in by)
        features = [f for n in names for f in _features_of(search.part(n).table, n, allow_id=True)]
    else:
        dropped = {search.match(name) for name in drop}
        for columns in (search.from_tables, search.labels):
            usable = [name for name in columns if confirmation.match(name) and name not in dropped]
            if features := [f for n in usable for f in _default_features(n, columns[n], losses)]:
                break
    if not features:
        raise InputError(
            "No column describes these rows, so there is nothing to make slices of. Ids and empty "
            "columns do not count. Add columns to the file, or give a table of them with truth=."
        )
    used = dict.fromkeys(feature.column for feature in features)
    log.info("Slices are made of %s. Change this with by= or drop=.", listing(used, 15))
    return features


def _default_features(name: str, part: TableRows, losses: list[np.ndarray]) -> list[SliceFeature]:
    """A column's features if ``by`` is not set.

    Unreadable columns, and those that hold a model's predictions or metrics, have none.
    """
    try:
        if not _holds_results(name, part, losses):
            return _features_of(part.table, name, allow_id=False)
        log.info("Column %r seems to hold results, so no slice uses it, unless by= names it.", name)
    except InputError as error:
        log.warning("No slice uses column %r. %s", name, error)
    return []


def _holds_results(name: str, part: TableRows, losses: list[np.ndarray]) -> bool:
    """Whether a column holds a model's predictions, or another metric of them."""
    if usual.words(name) in usual.PREDICTIONS:
        return True
    is_metric = usual.is_loss(name) or usual.is_score(name)
    if not (is_metric and part.table.numbers(name).mostly_numeric):
        return False
    values = part.table.numbers(name).values[part.rows]
    correlations = pd.DataFrame(np.column_stack([values, *losses])).corr("spearman")
    return bool((correlations.iloc[0, 1:].abs() > RESULT_CORRELATION).any())


@dataclass
class Slice:
    """The rows that meet all the ``conditions``.

    ``score`` says how far the slice stood out in the search. When two models are compared,
    ``worse`` is the index of the one that did worse in it.
    """

    conditions: list[tuple[SliceFeature, Condition]]
    score: float
    worse: int = 0

    def __str__(self) -> str:
        return describe_conditions([condition for _, condition in self.conditions])

    @property
    def columns(self) -> list[str]:
        return [feature.column for feature, _ in self.conditions]

    def mask(self, rows: RowColumns) -> np.ndarray:
        return np.logical_and.reduce([rows.matches(*pair) for pair in self.conditions])
