"""Whether a column holds dates, and whether its days or its months come first."""

import math
import re
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from riskrun.data.columns.dates import (
    DAY,
    Dates,
    from_numbers,
    has_open_order,
    read_dates,
    to_seconds,
)
from riskrun.data.columns.numbers import is_number
from riskrun.data.columns.spellings import label_numbers
from riskrun.errors import InputError
from riskrun.progress import log

if TYPE_CHECKING:
    from riskrun.data.columns.table import Table

_YEAR, _MONTH = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])"
#: Dates that are numbers too: 01.2020, 2020.01, 20200131, 20200131140500 and 202001.
_MONTH_DOT_YEAR = re.compile(rf"{_MONTH}\.{_YEAR}")
_TIME = r"([01]\d|2[0-3])([0-5]\d){0,2}"
_DIGITS = re.compile(rf"{_YEAR}(\.{_MONTH}|{_MONTH}(0[1-9]|[12]\d|3[01])({_TIME})?)")
_YEAR_MONTH = re.compile(rf"({_YEAR})({_MONTH})")
_DATE_NAME = re.compile(r"date|datum|day|month|time|period|(^|[ _])dt($|[ _])", re.IGNORECASE)
_MOMENT_NAME = re.compile(
    r"(?i:(^|[ _.])(date|datum|datetime|timestamp|dob)($|[ _.])|^(day|when)$|(_at|date)$)|[a-z]At$"
)
#: These may name a duration too, which can have the size of a day number.
_CLOCK_NAME = re.compile(r"time|epoch|unix|created|updated|(^|[ _.])(ts|dt|utc)$", re.IGNORECASE)
#: 1982 to 2064 as a spreadsheet's days, and 2001 to 2039 as Unix time in seconds or thousandths.
_DAY_NUMBERS, _UNIX = (3e4, 6e4), [(1e9, 2.2e9), (1e12, 2.2e12)]
#: 1990 to 2035. A column of amounts seldom stays within these.
_RECENT_DAYS = (32_873, 49_675)
#: Not dates, although they could be read as such: 1.2.10 is a version.
_VERSION = re.compile(r"(\d\.\d\d?|\d\d\.\d)\.\d\d")
_SHORT = re.compile(r"(\d\d)[-/.]\d\d[-/.](\d\d)\b")
#: The years 1600 to 2300, in seconds. Outside them, 1234-5 is more likely a code.
_USUAL = (-1.17e10, 1.05e10)


class DateColumn(NamedTuple):
    """``day_first`` is None if no cell depends on it. ``strays`` marks cells that are no dates."""

    dates: Dates
    day_first: bool | None
    strays: np.ndarray


@lru_cache(4096)
def looks_like_date(cell: str) -> bool:
    if _VERSION.fullmatch(cell) or is_number(cell):
        return False
    return any(_USUAL[0] < to_seconds(cell, order)[0] < _USUAL[1] for order in (True, False))


def _are_numeric_dates(name: str, cells: list[str]) -> bool:
    """Measurements could look so only by chance, unless they are few or all much the same."""
    if all(map(_MONTH_DOT_YEAR.fullmatch, cells)):
        return any(cell[0] == "0" for cell in cells)
    if _DATE_NAME.search(name) and all(map(_YEAR_MONTH.fullmatch, cells)):
        return True
    varied = len({cell[:8][-2:] for cell in cells}) >= 10 and len({cell[:7] for cell in cells}) > 2
    return all(map(_DIGITS.fullmatch, cells)) and (varied or bool(_DATE_NAME.search(name)))


def _counts_time(table: "Table", name: str) -> bool:
    """Whether the column holds a spreadsheet's day numbers, or Unix time."""
    ranges = [_DAY_NUMBERS] if _MOMENT_NAME.search(name) else []
    ranges += _UNIX if ranges or _CLOCK_NAME.search(name) else []
    form = r"\d{5,}([.,]\d+)?" if ranges else r"-?\d{8,10}000(\.0)?"
    head = table.columns[name][:20]
    if head.dtype != object:
        head = label_numbers(head[np.abs(head) > 1e4])
    if not any(re.fullmatch(form, cell) for cell in head):
        return False
    values, gaps, words = table.numbers(name)
    if words.any() or not len(known := values[~gaps]):
        return False
    if any(low < known.min() and known.max() < high for low, high in ranges):
        return True
    # pandas writes dates to JSON in thousandths: whole days, or whole seconds that are not round.
    if not (known % (1000 * DAY)).any():
        return bool(np.ptp(known))
    low, high = _UNIX[-1]
    is_recent = low < known.min() and known.max() < high
    return is_recent and not (known % 1000).any() and bool((known % 1e6).any())


def warn_of_day_numbers(table: "Table", name: str) -> None:
    """Under a name that suggests no date, a spreadsheet's day numbers could be amounts."""
    values, gaps, _ = table.numbers(name)
    known, (low, high) = values[~gaps], _RECENT_DAYS
    if len(set(known[:1000].tolist())) > 7 and low < known.min() and known.max() < high:
        day = np.datetime64("1899-12-30") + np.timedelta64(int(known[0]), "D")
        log.warning(
            "%s: column %r is read as numbers, but could be a spreadsheet's dates, with %d for %s. "
            "Name it in dataset.dates or dataset.numeric to settle this.",
            *(table.path, name, known[0], day),
        )


def is_date_column(table: "Table", name: str) -> bool:
    if _counts_time(table, name):
        return True
    column, gaps = table.columns[name], table.dialect.numeric_gaps
    if column.dtype != object:
        head = label_numbers(column[:1000][~np.isnan(column[:1000])][:20])
        if not (len(head) and all(_DIGITS.fullmatch(x) or _YEAR_MONTH.fullmatch(x) for x in head)):
            return False
    cells = table.cells(name)
    first = list(islice((cell for cell in cells if cell.lower() not in gaps), 8))
    if not any(map(looks_like_date, first)):
        forms = (_MONTH_DOT_YEAR, _DIGITS, _YEAR_MONTH)
        if not (first and any(form.fullmatch(first[0]) for form in forms)):
            return False
        return _are_numeric_dates(name, [cell for cell in cells if cell.lower() not in gaps])
    filled = [cell for cell in cells if cell.lower() not in gaps]
    sample = filled[:: math.ceil(len(filled) / 300)]
    others = [cell for cell in sample if not looks_like_date(cell)]
    # A word such as "unknown" says less against dates than digits in another form do.
    numeric = sum(any(map(str.isdigit, cell)) for cell in others)
    return numeric <= 0.1 * len(sample) and len(others) <= 0.3 * len(sample)


def _order_shown(cells: set[str]) -> tuple[bool | None, str | None]:
    """Whether the day comes first if the cells show it, and a cell whose meaning depends on it."""
    votes, example = 0, None
    for cell in sorted(filter(has_open_order, cells)):
        early, late = (to_seconds(cell, order)[0] for order in (True, False))
        if math.isnan(early) != math.isnan(late):
            votes += 1 if math.isnan(late) else -1
        elif early < late or late < early:
            example = example or cell
    return (votes > 0 if votes else None), example


def _day_first(table: "Table", name: str, cells: set[str], usual: bool | None) -> bool | None:
    if (told := table.dialect.keys.day_first) is not None:
        return told
    shown, example = _order_shown(cells)
    if shown is not None or example is None:
        return shown
    for other in table.columns:
        if other != name and is_date_column(table, other):
            shown = _order_shown(set(table.cells(other)))[0] if shown is None else shown
    if shown is not None or usual is not None:
        return usual if shown is None else shown
    guess = "/" not in example or table.dialect.delimiter == ";"
    log.warning(
        "%s: the order of day and month in column %r is ambiguous, as in %s. It is read with the "
        "%s first; %s=true or false settles it.",
        *(table.path, name, example, "day" if guess else "month", table.dialect.key("day_first")),
    )
    return guess


def _warn_if_year_first(table: "Table", name: str, cells: set[str]) -> None:
    """In 21/03/15, few first numbers beside last ones that fill 1 to 31 are years beside days."""
    parts = [match for cell in cells if (match := _SHORT.match(cell))]
    first, last = ({int(match[k]) for match in parts} for k in (1, 2))
    if len(last) > max(2 * len(first), 12) and min(last) > 0 and 27 < max(last) <= 31:
        log.warning(
            "%s: the dates in column %r, such as %s, are read with the year last. If it comes "
            "first, write it with four digits.",
            *(table.path, name, min(match[0] for match in parts)),
        )


def read_date_column(table: "Table", name: str, usual_order: bool | None) -> DateColumn:
    gaps = table.dialect.numeric_gaps
    cells = ["" if cell.lower() in gaps else cell for cell in table.cells(name)]
    distinct, day_first = set(cells) - {""}, None
    if distinct and all(map(_YEAR_MONTH.fullmatch, distinct)):
        dates = read_dates([cell and f"{cell[:4]}-{cell[4:]}" for cell in cells], True)
    elif all(map(is_number, distinct)) and len(distinct) > 2 * sum(
        bool(_DIGITS.fullmatch(cell) or _MONTH_DOT_YEAR.fullmatch(cell)) for cell in distinct
    ):
        dates = from_numbers(table.numbers(name).values)
    else:
        _warn_if_year_first(table, name, distinct)
        day_first = _day_first(table, name, distinct, usual_order)
        dates = read_dates(cells, bool(day_first))
    strays = np.isnan(dates.utc) & np.fromiter(map(bool, cells), bool, len(cells))
    if table.dialect.keys.day_first is not None:
        for row in np.flatnonzero(strays).tolist():
            if not math.isnan(to_seconds(cells[row], not day_first)[0]):
                raise InputError(
                    f"{table.where(row, name)}: {cells[row]!r} is no date with "
                    f"{table.dialect.key('day_first')}={str(day_first).lower()}. Correct either."
                )
    return DateColumn(dates, day_first, strays)
