"""One condition on one column: which values meet it, its words, and its forms in a query."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from operator import eq, ge, gt, le, lt

import numpy as np
import pandas as pd

from riskrun.data.columns.cuts import as_text
from riskrun.errors import listing

#: How many categories or words a condition spells out.
NAMED = 4
#: Scripts that put no spaces between their words. Each character counts as one.
UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"
_OPERATORS = {"<": lt, "<=": le, "==": eq, ">=": ge, ">": gt}
_WORDS = {"<": "under", "<=": "at most", "==": "", ">=": "at least", ">": "over"}
_LONGEST = 40


def literal(value: object) -> str:
    """A value in a query. pandas takes a text's last backslash for an escape of its quote."""
    value = value.item() if isinstance(value, np.generic) else value
    return repr(value).replace("\\\\", "\\x5c") if isinstance(value, str) else repr(value)


def as_list(values: object) -> str:
    return f"[{', '.join(map(literal, values))}]"  # type: ignore[call-overload]


def _either(names: list[str]) -> str:
    names = [name if len(name) <= _LONGEST else f"{name[: _LONGEST - 1]}…" for name in names]
    if len(names) > NAMED + 1:
        return f"one of {listing(names, NAMED)}"
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


@dataclass(frozen=True)
class Condition(ABC):
    """``subject`` names what is tested, such as a column or the month of one."""

    subject: str

    @abstractmethod
    def holds(self, values: np.ndarray) -> np.ndarray:
        """For each of the subject's values."""

    @abstractmethod
    def words(self) -> str:
        """What follows the subject in plain words."""

    @abstractmethod
    def forms(self, term: str) -> Iterator[str]:
        """Queries that may say this, where ``term`` gives the values. The plainest comes first."""


@dataclass(frozen=True)
class Compared(Condition):
    """A missing number meets no comparison."""

    operator: str
    number: float

    def holds(self, values: np.ndarray) -> np.ndarray:
        return _OPERATORS[self.operator](values, self.number)

    def bound(self) -> str:
        is_long = 10_000 <= abs(self.number) < 1e15
        number = f"{self.number:,}".removesuffix(".0") if is_long else as_text(self.number)
        return f"{_WORDS[self.operator]} {number}".strip()

    def words(self) -> str:
        return f"is {self.bound()}"

    def forms(self, term: str) -> Iterator[str]:
        yield f"{term} {self.operator} {as_text(self.number)}"


@dataclass(frozen=True)
class Dated(Compared):
    """``number`` is a moment on the local clock, in seconds since 1970."""

    @property
    def moment(self) -> str:
        return str(np.datetime64(int(self.number), "s")).replace("T", " ").removesuffix(" 00:00:00")

    def bound(self) -> str:
        return f"before {self.moment}" if self.operator == "<" else f"{self.moment} or later"

    def forms(self, term: str) -> Iterator[str]:
        yield f"{term} {self.operator} {self.moment!r}"


@dataclass(frozen=True)
class Missing(Condition):
    """Among numbers, a gap is NaN."""

    negated: bool = False

    def holds(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values) != self.negated

    def words(self) -> str:
        return "is not missing" if self.negated else "is missing"

    def forms(self, term: str) -> Iterator[str]:
        yield f"{term}.{'notna' if self.negated else 'isna'}()"


@dataclass(frozen=True)
class Among(Condition):
    """The empty text stands for a gap. ``names`` has words for values that are numbers."""

    members: tuple[str | float, ...]
    negated: bool = False
    names: tuple[str, ...] = ()

    def holds(self, values: np.ndarray) -> np.ndarray:
        return pd.Index(values).isin(self.members) != self.negated

    def words(self) -> str:
        names = self.names or [str(member) or "missing" for member in self.members]
        return f"is {'not ' * self.negated}{_either(list(names))}"

    def _typed(self) -> Iterator[list[object]]:
        """The members as text, and as the numbers or truths that pandas may have read."""
        known = [member for member in self.members if member != ""]
        yield [int(member) for member in known] if self.names else list(known)
        if all(str(member).lower() in ("true", "false") for member in known):
            yield [str(member).lower() == "true" for member in known]
        elif not np.isnan(numbers := pd.to_numeric(np.array(known, object), "coerce")).any():
            yield numbers.tolist()

    def forms(self, term: str) -> Iterator[str]:
        for known in self._typed():
            yield membership(term, known, "" in self.members, self.negated)


def membership(term: str, known: list[object], has_gap: bool, negated: bool) -> str:
    """A query for the ``known`` values, perhaps with the gaps, or for all the others."""
    tests = [f"{term}.{'notna' if negated else 'isna'}()"] if has_gap else []
    if len(known) == 1:
        tests.insert(0, f"{term} {'!=' if negated else '=='} {literal(known[0])}")
    elif known or not has_gap:
        tests.insert(0, f"{term} {'not in' if negated else 'in'} {as_list(known)}")
    if len(tests) == 1:
        return tests[0]
    return " and ".join(tests) if negated else f"({' or '.join(tests)})"


@dataclass(frozen=True)
class Contains(Condition):
    """Any of some whole words, in any case."""

    members: tuple[str, ...]
    negated: bool = False

    @property
    def pattern(self) -> str:
        marked = [w if re.match(f"[{UNSPACED}]", w) else rf"\b{w}\b" for w in self.members]
        return f"(?i){'|'.join(marked)}"

    def holds(self, values: np.ndarray) -> np.ndarray:
        found = map(re.compile(self.pattern).search, values)
        return np.fromiter(map(bool, found), bool, len(values)) != self.negated

    def words(self) -> str:
        quoted = _either([f'"{word}"' for word in self.members])
        return f"{'does not have' if self.negated else 'has'} {quoted}"

    def forms(self, term: str) -> Iterator[str]:
        # Arrow's own expressions take a letter outside ASCII for the end of a word.
        for text in (term, f"{term}.astype('object')"):
            yield f"{'not ' * self.negated}{text}.str.contains({self.pattern!r}, na=False)"


def in_words(conditions: list[Condition]) -> str:
    """
    >>> age = [Compared("age", "<", 60), Compared("age", ">=", 45)]
    >>> in_words([*age, Among("sex", ("f",))])
    'age is at least 45 and under 60; sex is f'
    """
    phrases = []
    for subject in dict.fromkeys(condition.subject for condition in conditions):
        own = [condition for condition in conditions if condition.subject == subject]
        bounds = sorted((c for c in own if isinstance(c, Compared)), key=lambda c: c.number)
        words = [f"is {' and '.join(c.bound() for c in bounds)}"] if bounds else []
        words += [c.words() for c in own if not isinstance(c, Compared)]
        phrases.append(f"{subject} {' and '.join(words)}")
    return "; ".join(phrases)
