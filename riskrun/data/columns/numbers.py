"""Numbers as people write them: either decimal mark, grouped digits, currencies, percentages."""

import math
import re
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np

from riskrun.data.rules import CURRENT, RULES, Rules

GAPS = frozenset({"", "na", "n/a", "n.a.", "nan", "null", "?", "#n/a", "<na>", "\\n"})
#: Gaps only among numbers. Among words, these may be categories.
NUMERIC_GAPS = GAPS | {"none", "-", "--", "–", "—", ".", "missing", "nil"}
BOOLEANS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}

_CURRENCY = r"[$€£¥₹]|USD|EUR|GBP|CHF"
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])?\s?(?:{_CURRENCY})?\s?(?P<inner>-)?"
    rf"(?P<body>[\d.,][\d.,'’ ]*?(?:[eE][-+]?\d+)?)(?P<after>-)?"
    rf"\s?(?:(?P<percent>%)|{_CURRENCY})?(?(open)\))",
    re.ASCII,
)
#: A quick test that spares most words the pattern above: only some letters occur in numbers.
_MAY_BE_NUMBER = re.compile(r"[^a-df-zAI-OQTV-Z_:/@]+")
#: A line that does not start with a letter, or starts with a currency's.
_NUMBER_START = re.compile(r"\n(?:[^a-zA-Z\n]|USD|EUR|GBP|CHF)")
_PLAINER = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " "})
_PLAINER |= {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF1A)}  # full-width digits


@cache
def _grammar(decimal: str) -> re.Pattern[str]:
    group = ",'’ " if decimal == "." else ".'’ "
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+{lakhs})"
    return re.compile(rf"(?=\D?\d){whole}(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?")


def to_number(cell: str, decimal: str, rules: Rules = CURRENT) -> float:
    """The value of ``cell`` if ``decimal`` is the decimal mark, or NaN if it then has none.

    >>> to_number("1.234,5 €", ","), to_number("(1,200)", "."), to_number("12.5%", ".")
    (1234.5, -1200.0, 0.125)
    """
    plain = cell if cell.isascii() else cell.translate(_PLAINER)
    match = _DRESSED.fullmatch(plain.removeprefix("'"))
    if match is None or not _grammar(decimal).fullmatch(match["body"]):
        return math.nan
    digits = re.sub(rf"[^-+\deE{decimal}]", "", match["body"]).replace(",", ".")
    value = _hundredth(digits, rules) if match["percent"] else float(digits)
    minus_signs = [match["sign"], match["inner"], match["after"]].count("-")
    if minus_signs > 1 and rules.since_3:
        return math.nan
    return -value if minus_signs or match["open"] else value


def _hundredth(digits: str, rules: Rules) -> float:
    """Moving the exponent rounds once, so that 0.07% is the same float as 0.0007."""
    mantissa, _, exponent = digits.lower().partition("e")
    if exponent and (len(exponent) > 9 or not rules.since_3):
        return float(digits)
    return float(f"{mantissa}e{int(exponent or 0) - 2}")


def are_all_words(cells: np.ndarray) -> bool:
    """A quick test, which only most columns without a number pass."""
    return not _NUMBER_START.search("\n".join(["", *cells.tolist()]))


def read_numbers(cells: np.ndarray, decimal: str, rules: Rules = CURRENT) -> np.ndarray:
    """The value of each cell, with NaN for what is no number."""
    joined = "".join(cells.tolist())
    # float() is quick, but would read 2024_01 as a number, and 1.234 in only one way.
    if "_" not in joined and (decimal == "." or "." not in joined):
        with suppress(ValueError):
            pointed = cells.tolist() if decimal == "." else [x.replace(",", ".") for x in cells]
            return np.array([float(cell or "nan") for cell in pointed])
    likely = np.fromiter(map(bool, map(_MAY_BE_NUMBER.fullmatch, cells)), bool, len(cells))
    values = np.full(len(cells), np.nan)
    values[likely] = [to_number(cell, decimal, rules) for cell in cells[likely]]
    return values


@lru_cache(4096)  # the first rows are looked at again and again
def is_number(cell: str) -> bool:
    """Whether the cell looks like a number. All rules find a table's layout by this one test."""
    return not math.isnan(any_value(cell))


def any_value(cell: str) -> float:
    """The cell's value under the first decimal mark that gives it one."""
    value = to_number(cell, ".", RULES[2])
    return to_number(cell, ",", RULES[2]) if math.isnan(value) else value


def is_gap(cell: str) -> bool:
    return cell.lower() in GAPS
