"""Telling numbers that are labels from numbers that are amounts."""

import re

import numpy as np

from riskrun.data.columns.column import ParsedColumn
from riskrun.data.columns.named import NamedColumns
from riskrun.data.columns.spellings import is_padded
from riskrun.data.limits import MAX_INDICATORS
from riskrun.progress import log

#: 1A, 12-b, 4B2 and V45. An exponent, as in 1e5, has been read as a number already.
_LETTERED = re.compile(r"\d+[-./]?[^\W\d_]{1,2}\d*|[^\W\d_]{1,3}-?\d+[^\W\d_]?")
_WITH_UNIT = re.compile(r"\d+([kKM]|[kcm]?m|[km]?g|m?[sl]|[hx]|lb|oz|ft|in|mi|yr|bn|[kKMG]B)")
#: In a name's words, which are in lower case and stand between single spaces.
_CODE_NAME = re.compile(
    r"(.* )?((post|postal|zip|pin|area) ?code|zip5?|plz|postleitzahl|cep|fips|naics|sic|code|cd)"
    r"|(zip|postcode|fips) .*code|code (postal|insee)|c[oó]digo postal"
)


def _written_words(table: NamedColumns, name: str) -> dict[str, int]:
    """The cells that are neither numbers nor gaps, with how often each occurs."""
    return table.column(name).text.take(table.numbers(name).words).counter()


def _has_levels(table: NamedColumns, name: str) -> bool:
    """A few numbers beside a repeated word, such as 2, 4 and "many"."""
    (values, gaps, words), counts = table.numbers(name), _written_words(table, name)
    if min(counts.values()) < 2 or words.sum() < 0.1 * len(values):
        return False
    if any("inf" in word.lower() for word in counts):
        return False
    return len(counts) + len(np.unique(values[~gaps & ~words])) <= 12


def _has_letters(table: NamedColumns, name: str) -> bool:
    """Whole numbers beside 1A and 2B, of which there are too many for slips of the hand."""
    (values, gaps, words), counts = table.numbers(name), _written_words(table, name)
    if not all(map(_LETTERED.fullmatch, counts)) or all(map(_WITH_UNIT.fullmatch, counts)):
        return False
    known = values[~gaps & ~words]
    if (known != known.round()).any() or (known < 0).any():
        return False
    is_few = len(counts) + len(np.unique(known)) <= min(30, len(values) / 10)
    if words.sum() < (2 if is_few else max(3, 0.01 * len(values))):
        return False
    if table.dialect.keys.prefix:
        log.warning(
            "%s: column %r has codes such as %r among its numbers, so it is read as categories. "
            "If they are mistakes, correct them; 'dataset.numeric=[%s]' finds each.",
            table.path,
            name,
            next(iter(counts)),
            name,
        )
    return True


def _padded_example(table: NamedColumns, name: str) -> str | None:
    """A cell such as 007, if the column has one and is all digits."""
    column = table.column(name)
    if not column.is_written or (isinstance(column, ParsedColumn) and not column.may_be_padded):
        return None
    is_filled = ~table.numbers(name).gaps
    if not all(map(str.isdigit, column.head(100)[is_filled[:100]])):
        return None
    if not all(map(str.isdigit, column.text.take(is_filled).values)):
        return None
    return next(filter(is_padded, column.text.values), None)


def are_codes(table: NamedColumns, name: str) -> bool:
    """Whether a column of mostly numbers holds labels."""
    if not (column := table.column(name)).is_written:
        return False
    numbers = table.numbers(name)
    if numbers.words.any():
        return _has_levels(table, name) or _has_letters(table, name)
    if _padded_example(table, name) is None:
        return False
    distinct = set(column.text.take(~numbers.gaps).values)
    return len(distinct) <= min(MAX_INDICATORS, max(len(column) / 2, 2))


def has_code_name(name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = " ".join(re.findall(r"[^\W_]+", spaced.lower()))
    return bool(_CODE_NAME.fullmatch(words)) and not words.endswith("of code")


def warn_of_codes(table: NamedColumns, name: str) -> None:
    """For a column that is used as an amount, though its name or its zeros suggest labels."""
    if padded := _padded_example(table, name):
        sign = f"looks like codes, such as {padded}, but has too many to be taken for categories"
    elif has_code_name(name):
        known = np.unique(table.numbers(name).values[~table.numbers(name).gaps])
        if len(known) <= 2 or (known != known.round()).any():
            return
        sign = "is named as codes are"
    else:
        return
    log.warning(
        "%s: column %r %s, and is read as amounts. 'dataset.categorical=[%s]' makes each value a "
        "category, and 'dataset.numeric=[%s]' keeps it so.",
        table.path,
        name,
        sign,
        name,
        name,
    )
