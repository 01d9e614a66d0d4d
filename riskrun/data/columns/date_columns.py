"""Whether a column holds dates, and whether its days or its months come first."""

import math
import re
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from riskrun.data.columns.coded import Coded
from riskrun.data.columns.dates import (
    DAY,
    Dates,
    from_numbers,
    has_open_order,
    read_dates,
    read_iso_dates,
    to_seconds,
)
from riskrun.data.columns.named import NamedColumns
from riskrun.data.columns.numbers import is_number
from riskrun.data.columns.spellings import label_numbers
from riskrun.errors import InputError
from riskrun.progress import log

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
#: Words that only end in "date", and amounts up to a date. valid_to_date is a date.
_NO_MOMENT = re.compile(
    r"(candi|man|vali|consoli|liqui|accommo|intimi|se)dates?"
    r"|(?<!valid)(?<!effective)(?<!period)(?<!active)(?<!from)[ _.-]to[ _.-]?date"
    r"|(sales|revenue|votes|amount|total|count|price|cost|salary|income|balance|value)"
    r"[ _.-](by|on|per|at|as[ _.-]of)[ _.-]date"
    r"|date[ _.-](count|total|amount)$",
    re.IGNORECASE,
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


def _telling_part(table: NamedColumns, name: str) -> str:
    """The name without a "date" that does not make the column one."""
    if not table.dialect.rules.since_3:
        return name
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return _NO_MOMENT.sub(" ", spaced) if _NO_MOMENT.search(spaced) else name


def _filled(table: NamedColumns, name: str) -> Coded:
    """The column's cells that are no gaps."""
    text = table.column(name).text
    is_gap = text.among(table.dialect.numeric_gaps)
    return text.take(~is_gap[text.codes]) if is_gap.any() else text


def _first_filled(table: NamedColumns, name: str, count: int) -> list[str]:
    column, gaps = table.column(name), table.dialect.numeric_gaps
    first = list(islice((cell for cell in column.head(200) if cell.lower() not in gaps), count))
    if len(first) < count and len(column) > 200:
        first = _filled(table, name).take(slice(count)).expand().tolist()
    return first


def _has_date_digits(cell: str) -> bool:
    return any(form.fullmatch(cell) for form in (_MONTH_DOT_YEAR, _DIGITS, _YEAR_MONTH))


def _are_numeric_dates(name: str, cells: np.ndarray) -> bool:
    """Measurements could look so only by chance, unless they are few or all much the same."""
    if all(map(_MONTH_DOT_YEAR.fullmatch, cells)):
        return any(cell[0] == "0" for cell in cells)
    if _DATE_NAME.search(name) and all(map(_YEAR_MONTH.fullmatch, cells)):
        return True
    varied = len({cell[:8][-2:] for cell in cells}) >= 10 and len({cell[:7] for cell in cells}) > 2
    return all(map(_DIGITS.fullmatch, cells)) and (varied or bool(_DATE_NAME.search(name)))


def _are_written_dates(filled: Coded) -> bool:
    """A word such as "unknown" says less against dates than digits in another form do."""
    sample = filled.values[filled.codes[:: math.ceil(len(filled) / 300)]]
    others = [cell for cell in sample if not looks_like_date(cell)]
    numeric = sum(any(map(str.isdigit, cell)) for cell in others)
    return numeric <= 0.1 * len(sample) and len(others) <= 0.3 * len(sample)


def _ranges_of_time(name: str) -> list[tuple[float, float]]:
    """Where numbers must lie to be moments, under this name."""
    if _MOMENT_NAME.search(name):
        return [_DAY_NUMBERS, *_UNIX]
    return _UNIX if _CLOCK_NAME.search(name) else []


def _are_json_dates(values: np.ndarray) -> bool:
    """pandas writes dates in thousandths: whole days, or whole seconds that are not round."""
    if not (values % (1000 * DAY)).any():
        return bool(np.ptp(values))
    low, high = _UNIX[-1]
    is_recent = low < values.min() and values.max() < high
    return is_recent and not (values % 1000).any() and bool((values % 1e6).any())


def _counts_time(table: NamedColumns, name: str) -> bool:
    """Whether the column holds a spreadsheet's day numbers, or Unix time."""
    ranges, column = _ranges_of_time(_telling_part(table, name)), table.column(name)
    form = r"\d{5,}([.,]\d+)?" if ranges else r"-?\d{8,10}000(\.0)?"
    if column.is_written:
        head = column.head(20)
    else:
        head = label_numbers(column.array[:20][np.abs(column.array[:20]) > 1e4])
    if not any(re.fullmatch(form, cell) for cell in head):
        return False
    values, gaps, words = table.numbers(name)
    if words.any() or not len(known := values[~gaps]):
        return False
    in_range = any(low < known.min() and known.max() < high for low, high in ranges)
    return in_range or _are_json_dates(known)


def warn_of_day_numbers(table: NamedColumns, name: str) -> None:
    """Under a name that suggests no date, a spreadsheet's day numbers could be amounts."""
    values, gaps, _ = table.numbers(name)
    known, (low, high) = values[~gaps] if gaps.any() else values, _RECENT_DAYS
    if len(set(known[:1000].tolist())) > 7 and low < known.min() and known.max() < high:
        day = np.datetime64("1899-12-30") + np.timedelta64(int(known[0]), "D")
        log.warning(
            "%s: column %r is read as numbers, but could be a spreadsheet's dates, with %d for %s. "
            "Name it in dataset.dates or dataset.numeric to settle this.",
            table.path,
            name,
            known[0],
            day,
        )


def is_date_column(table: NamedColumns, name: str) -> bool:
    if _counts_time(table, name):
        return True
    if not (column := table.column(name)).is_written:
        numbers = column.array[:1000]
        head = label_numbers(numbers[~np.isnan(numbers)][:20])
        if not (len(head) and all(_DIGITS.fullmatch(x) or _YEAR_MONTH.fullmatch(x) for x in head)):
            return False
    first = _first_filled(table, name, 8)
    if any(map(looks_like_date, first)):
        return _are_written_dates(_filled(table, name))
    if first and all(map(_has_date_digits, first)):
        return _are_numeric_dates(_telling_part(table, name), _filled(table, name).values)
    return False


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


def _day_first(table: NamedColumns, name: str, cells: set[str], usual: bool | None) -> bool | None:
    if (told := table.dialect.keys.day_first) is not None:
        return told
    shown, example = _order_shown(cells)
    if shown is not None or example is None:
        return shown
    for other in table.columns:
        if other != name and is_date_column(table, other) and shown is None:
            shown = _order_shown(set(table.column(other).text.values))[0]
    if shown is not None or usual is not None:
        return usual if shown is None else shown
    guess = "/" not in example or table.dialect.delimiter == ";"
    log.warning(
        "%s: the order of day and month in column %r is ambiguous, as in %s. It is read with the "
        "%s first; %s=true or false settles it.",
        table.path,
        name,
        example,
        "day" if guess else "month",
        table.dialect.key("day_first"),
    )
    return guess


def _warn_if_year_first(table: NamedColumns, name: str, cells: set[str]) -> None:
    """In 21/03/15, few first numbers beside last ones that fill 1 to 31 are years beside days."""
    parts = [match for cell in cells if (match := _SHORT.match(cell))]
    first, last = ({int(match[k]) for match in parts} for k in (1, 2))
    if len(last) > max(2 * len(first), 12) and min(last) > 0 and 27 < max(last) <= 31:
        log.warning(
            "%s: the dates in column %r, such as %s, are read with the year last. If it comes "
            "first, write it with four digits.",
            table.path,
            name,
            min(match[0] for match in parts),
        )


def _are_day_counts(cells: np.ndarray) -> bool:
    """Whether all are numbers, and most do not spell a date as 20200131 does."""
    if not all(map(is_number, cells)):
        return False
    spelt = sum(bool(_DIGITS.fullmatch(cell) or _MONTH_DOT_YEAR.fullmatch(cell)) for cell in cells)
    return len(cells) > 2 * spelt


def _check_told_order(table: NamedColumns, name: str, strays: np.ndarray) -> None:
    """A cell that is a date only in the other order contradicts ``day_first``."""
    if (day_first := table.dialect.keys.day_first) is None:
        return
    for row in np.flatnonzero(strays).tolist():
        if not math.isnan(to_seconds(cell := table.cells(name)[row], not day_first)[0]):
            raise InputError(
                f"{table.where(row, name)}: {cell!r} is no date with "
                f"{table.dialect.key('day_first')}={str(day_first).lower()}. Correct either."
            )


def read_date_column(table: NamedColumns, name: str, usual_order: bool | None) -> DateColumn:
    text, day_first = table.column(name).text, None
    is_gap = text.among(table.dialect.numeric_gaps)
    cells, filled = np.where(is_gap, "", text.values), text.values[~is_gap]
    if len(filled) and all(map(_YEAR_MONTH.fullmatch, filled)):
        months = [cell and f"{cell[:4]}-{cell[4:]}" for cell in cells]
        dates = read_dates(months, True).take(text.codes)
    elif _are_day_counts(filled):
        dates = from_numbers(table.numbers(name).values)
    else:
        dates = read_iso_dates(cells)
        is_other = np.isnan(dates.utc)
        others = set(cells[is_other]) - {""}
        _warn_if_year_first(table, name, others)
        day_first = _day_first(table, name, others, usual_order)
        dates.clock[is_other], dates.utc[is_other] = read_dates(cells[is_other], bool(day_first))
        dates = dates.take(text.codes)
    strays = np.isnan(dates.utc) & ~is_gap[text.codes]
    _check_told_order(table, name, strays)
    return DateColumn(dates, day_first, strays)
