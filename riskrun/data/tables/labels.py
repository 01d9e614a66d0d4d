"""Columns whose values name things: categories, numeric codes, row ids and free text.

The first part says which spellings are the same category, and finds a new cell among the known
categories. The rest tells codes from amounts, ids from inputs, and free text from categories.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from riskrun.data.tables.cells import Factorized, ParsedColumn, is_padded
from riskrun.data.tables.numbers import BOOLEANS
from riskrun.progress import log

if TYPE_CHECKING:
    from riskrun.data.tables.table import Table

#: The most categories that get a one-hot input each. A column with more has its rare ones pooled.
MAX_INDICATORS = 1000


# Categories

#: Typographic variants of ', ", - and the full stop, and invisible characters.
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("‘’ʼ", "'")
    | dict.fromkeys("“”„", '"')
    | dict.fromkeys("‐‒–—−", "-")
    | {"。": "."}
    | dict.fromkeys("\u00ad\u061c\u200e\u200f\u202a\u202b\u202c\u2060\ufe0e\ufe0f", "")
)
_WHOLE = re.compile(r"([-+]?\d{1,99})(\.0*)?")


def fold_case(label: str) -> str:
    """A label in lower case, with single spaces and without compatibility characters."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def float_key(label: str) -> str | None:
    """One text for all the ways to write a float, or None if the label is not one."""
    try:
        return repr(float(label))
    except ValueError:
        return None


class Spellings:
    """Decides which labels are spellings of the same category."""

    def canonical(self, label: str) -> str:
        """A label normalised in case, spacing, a final full stop, and typography.

        >>> Spellings().canonical("ＭＥＮ’Ｓ  Wear.")
        "men's wear"
        """
        folded = fold_case(label)
        if not folded.isascii():
            folded = fold_case(folded.translate(_TYPOGRAPHY))
        return folded.rstrip(". ") or label

    def with_plain_digits(self, label: str) -> str:
        return unicodedata.normalize("NFKC", label)

    def key(self, label: str, exact: bool) -> str:
        """The key by which a new cell is matched to a known category.

        Even ``exact`` labels match across file formats, which may write 1 as 01, 1.0 or true.
        """
        label = label if exact else self.with_plain_digits(label)
        if whole := _WHOLE.fullmatch(label):
            return str(int(whole[1]))
        if label.lower() in BOOLEANS:
            return str(int(BOOLEANS[label.lower()]))
        label = re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", label)
        return label if exact else self.canonical(label)

    def merges(self, labels: Factorized) -> dict[str, str]:
        """For each label that has a more frequent spelling in the column, that spelling."""
        usual: dict[str, str] = {}
        ranked = (label for label, _ in labels.counter().most_common())
        found = {label: usual.setdefault(self.canonical(label), label) for label in ranked}
        return {label: other for label, other in found.items() if label != other}


class KnownLabels:
    """The categories or classes of a trained model, among which new cells are looked up."""

    def __init__(self, labels: Sequence[str], exact: bool) -> None:
        self.positions, self.exact = {label: k for k, label in enumerate(labels)}, exact
        self._by_key: dict[type[Spellings], dict[str | None, int]] = {}

    def find(self, label: str, spellings: Spellings, was_number: bool = False) -> int:
        """A label's position, or −1. One that ``was_number`` in its file also matches by value."""
        if label in self.positions:
            return self.positions[label]
        if (kind := type(spellings)) not in self._by_key:
            self._by_key[kind] = self._index(lambda known: spellings.key(known, self.exact))
        found = self._by_key[kind].get(spellings.key(label, self.exact), -1)
        if found < 0 and was_number and label:
            return self._by_value.get(float_key(label), -1)
        return found

    @cached_property
    def is_case_sensitive(self) -> bool:
        return self.exact or len(set(map(str.casefold, self.positions))) < len(self.positions)

    @cached_property
    def _by_value(self) -> dict[str | None, int]:
        return self._index(float_key)

    def _index(self, key: Callable[[str], str | None]) -> dict[str | None, int]:
        """The labels' positions by ``key``.

        A key that several labels share matches none of them.
        """
        index: dict[str | None, int] = {}
        for label, position in self.positions.items():
            found = key(label)
            index[found] = -1 if found in index else position
        return index


# Numbers that are codes

#: 1A, 12-b, 4B2 and V45. An exponent, as in 1e5, has been read as a number already.
_LETTERED = re.compile(r"\d+[-./]?[^\W\d_]{1,2}\d*|[^\W\d_]{1,3}-?\d+[^\W\d_]?")
_WITH_UNIT = re.compile(r"\d+([kKM]|[kcm]?m|[km]?g|m?[sl]|[hx]|lb|oz|ft|in|mi|yr|bn|[kKMG]B)")
#: Matches a name's words, in lower case and between single spaces.
_CODE_NAME = re.compile(
    r"(.* )?((post|postal|zip|pin|area) ?code|zip5?|plz|postleitzahl|cep|fips|naics|sic|code|cd)"
    r"|(zip|postcode|fips) .*code|code (postal|insee)|c[oó]digo postal"
)


def are_codes(table: "Table", name: str) -> bool:
    """Whether a column of mostly numbers holds categories, and not amounts."""
    if not (column := table.column(name)).is_written:
        return False
    numbers = table.numbers(name)
    if numbers.words.any():
        words = column.text.take(numbers.words).counter()
        return _has_word_levels(table, name, words) or _has_lettered_codes(table, name, words)
    if _padded_example(table, name) is None:
        return False
    distinct = set(column.text.take(~numbers.gaps).values)
    return len(distinct) <= min(MAX_INDICATORS, max(len(column) / 2, 2))


def _has_word_levels(table: "Table", name: str, words: dict[str, int]) -> bool:
    """Whether a few numbers occur with a repeated word, such as 2, 4 and "many"."""
    if min(words.values()) < 2 or sum(words.values()) < 0.1 * len(table):
        return False
    if any("inf" in word.lower() for word in words):
        return False
    return len(words) + len(np.unique(table.numbers(name).known)) <= 12


def _has_lettered_codes(table: "Table", name: str, words: dict[str, int]) -> bool:
    """Whether whole numbers occur with codes such as 1A and 2B, too many to be typing errors."""
    if not all(map(_LETTERED.fullmatch, words)) or all(map(_WITH_UNIT.fullmatch, words)):
        return False
    known = table.numbers(name).known
    if (known != known.round()).any() or (known < 0).any():
        return False
    has_few_values = len(words) + len(np.unique(known)) <= min(30, len(table) / 10)
    if sum(words.values()) < (2 if has_few_values else max(3, 0.01 * len(table))):
        return False
    if table.dialect.keys.prefix:  # only training has the key that the warning names
        log.warning(
            "%s: column %r has codes such as %r among its numbers, so it is read as categories. "
            "If they are mistakes, correct them; 'dataset.numeric=[%s]' finds each.",
            table.path,
            name,
            next(iter(words)),
            name,
        )
    return True


def _padded_example(table: "Table", name: str) -> str | None:
    """A cell such as 007, if the column has one and holds only digits."""
    column = table.column(name)
    if not column.is_written or (isinstance(column, ParsedColumn) and not column.may_be_padded):
        return None
    is_filled = ~table.numbers(name).gaps
    if not all(map(str.isdigit, column.head(100)[is_filled[:100]])):
        return None
    if not all(map(str.isdigit, column.text.take(is_filled).values)):
        return None
    return next(filter(is_padded, column.text.values), None)


def has_code_name(name: str) -> bool:
    """Whether a column has a name such as ``ZipCode``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = " ".join(re.findall(r"[^\W_]+", spaced.lower()))
    return bool(_CODE_NAME.fullmatch(words)) and not words.endswith("of code")


def warn_of_codes(table: "Table", name: str) -> None:
    """Warn if a column is used as an amount, though its name or its leading zeros suggest codes."""
    if padded := _padded_example(table, name):
        sign = f"looks like codes, such as {padded}, but has too many to be taken for categories"
    elif has_code_name(name):
        known = np.unique(table.numbers(name).known)
        if len(known) <= 2 or (known != known.round()).any():
            return
        sign = "has a name that suggests codes"
    else:
        return
    log.warning(
        "%s: column %r %s, and is read as amounts. 'dataset.categorical=[%s]' makes each value a "
        "category, and 'dataset.numeric=[%s]' keeps the amounts.",
        table.path,
        name,
        sign,
        name,
        name,
    )


# Ids

_ID_NAME = re.compile(
    r"(.*[ _.-])?(id|idx|index|uuid)|unnamed: ?[\d.]+|#|no\.?|nr\.?|row( ?(number|no|names?))?"
)
_ROW_INDEX = re.compile(
    r"(row|line|record|sample|example|item|doc|image|img|data|orig(inal)?|level|__index)[ _.-]index"
)
#: Words that happen to end in "id".
_NOT_AN_ID = re.compile(
    r".*(paid|acid|valid|grid|liquid|fluid|solid|humid|lipid|hybrid|rapid|covid|oid|mid)"
    r"|(.*[ _.-])?(bid|aid|said|kid|lid|rigid|vivid|gravid)"
)
#: Names of columns that may rise by one from row to row, and still be measurements.
_MEASUREMENT = re.compile(r"(.*[ _.-])?(years?|yr|jahr|age|temp(erature)?)([ _.-].*)?")
#: What R, readr, data.table and Spark call a saved index when they read it in again.
_SAVED_INDEX = re.compile(r"X(\.\d+)?|\.\.\.\d+|V1|_c0|level_0")


def is_named_as_id_or_index(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name.lower()) or re.search(r"[a-z](Id|ID)$", name))


def has_id_name(name: str) -> bool:
    """Whether the name is that of an id, as ``row_index`` is and ``air_quality_index`` is not."""
    if re.fullmatch(r".+[ _.-]index", name.lower()):
        return bool(_ROW_INDEX.fullmatch(name.lower()))
    return is_named_as_id_or_index(name)


def is_text_id(text: Factorized, has_name: bool) -> bool:
    """Whether nearly all cells differ. With few rows, the column must also be named like an id."""
    filled = text.lengths > 0
    count = text.counts()[filled].sum()
    return bool(filled.sum() > 0.9 * count and (count >= 20 or has_name))


def is_number_id(table: "Table", name: str) -> bool:
    """Whether whole numbers count the rows, or are mostly distinct under an id's name."""
    numbers = table.numbers(name)
    if (numbers.values[:100] % 1 > 0).any():
        return False
    values = numbers.values[~numbers.gaps]
    if not (values == values.round()).all():
        return False
    if counts_from_start(values) or table.are_row_numbers(name, values):
        return True
    if has_id_name(name):
        return _distinct_share(table, name) > 0.5
    ends_in_id = name.lower().endswith("id") and not _NOT_AN_ID.fullmatch(name.lower())
    return ends_in_id and _distinct_share(table, name) == 1


def counts_from_start(values: np.ndarray) -> bool:
    """Whether the values are 0, 1, 2 and so on, or 1, 2, 3 and so on."""
    return bool(len(values) >= 5 and values[0] in (0, 1) and (np.diff(values) == 1).all())


def is_counter(name: str, values: np.ndarray, share: float) -> bool:
    """Whether whole numbers only rise or only fall, and at least ``share`` of the steps are 1."""
    if len(values) < 10 or _MEASUREMENT.fullmatch(name.lower()):
        return False
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    return bool((steps >= 1).all() and (steps == 1).mean() >= share)


def is_saved_index(name: str, values: np.ndarray) -> bool:
    """Whether whole numbers are the row numbers of an earlier table, filtered or shuffled since."""
    if len(values) < 20 or not _SAVED_INDEX.fullmatch(name) or values.min() < 0:
        return False
    if (np.diff(values) > 0).all():
        return bool(np.ptp(np.diff(values)))  # 10, 20, 30 are the settings of an experiment
    return values.max() <= 2 * len(values) and len(np.unique(values)) == len(values)


def _distinct_share(table: "Table", name: str) -> float:
    """The share of the filled cells that are distinct. Very long numbers count by their text."""
    column, filled = table.column(name), ~table.numbers(name).gaps
    if isinstance(column, ParsedColumn) and column.only_digits and not column.may_be_padded:
        values = column.values[filled]
        if np.abs(values).max() < 2**53:
            return len(pd.unique(values)) / len(values)
    if not column.is_written:
        return len(np.unique(column.array[filled])) / filled.sum()
    return len(set(column.text.take(filled).values)) / filled.sum()


# Free text

#: A cell with at least this many words, or letters outside ASCII, is prose.
_PROSE_WORDS, _PROSE_LETTERS = 3, 10
#: How many distinct cells are looked at.
_PROSE_SAMPLE = 200


def is_free_text(table: "Table", name: str) -> bool:
    """Whether most of a column's cells are phrases that occur in no other row."""
    if table.kind(name) != "category":
        return False
    text = table.coded_text(name)
    filled = text.lengths > 0
    if filled.sum() < max(text.counts()[filled].sum() / 2, 10):
        return False
    sample = text.values[filled][:: 1 + filled.sum() // _PROSE_SAMPLE]
    return sum(map(_is_prose, sample)) > len(sample) / 2


def _is_prose(cell: str) -> bool:
    has_words = sum(any(map(str.isalpha, word)) for word in cell.split()) >= _PROSE_WORDS
    return has_words or sum(c.isalpha() and not c.isascii() for c in cell) >= _PROSE_LETTERS
