"""Numbers as people write them: either decimal mark, grouped digits, currencies, percentages."""

import math
import re
from functools import cache, lru_cache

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
_PLAINER = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " "})
_PLAINER |= {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF1A)}  # full-width digits


@cache
def _grammar(decimal: str) -> re.Pattern[str]:
    group = ",'’ " if decimal == "." else ".'’ "
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+{lakhs})"
    return re.compile(rf"(?=\D?\d){whole}(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?")


def to_number(cell: str, decimal: str) -> float:
    """The value of ``cell`` if ``decimal`` is the decimal mark, or NaN if it then has none.

    >>> to_number("1.234,5 €", ","), to_number("(1,200)", "."), to_number("12.5%", ".")
    (1234.5, -1200.0, 0.125)
    """
    match = _DRESSED.fullmatch(cell.translate(_PLAINER).removeprefix("'"))
    if match is None or not _grammar(decimal).fullmatch(match["body"]):
        return math.nan
    digits = re.sub(rf"[^-+\deE{decimal}]", "", match["body"]).replace(",", ".")
    value = float(digits + "e-2" if match["percent"] and "e" not in digits.lower() else digits)
    negative = match["open"] or match["sign"] == "-" or match["inner"] or match["after"]
    return -value if negative else value


@lru_cache(4096)  # the first rows are looked at again and again
def is_number(cell: str) -> bool:
    return not (math.isnan(to_number(cell, ".")) and math.isnan(to_number(cell, ",")))


def is_gap(cell: str) -> bool:
    return cell.lower() in GAPS
