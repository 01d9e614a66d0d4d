"""Dates and times as people write them.

The first half reads single cells. The second decides whether a column holds dates at all, and
whether its days or its months come first. ``pd.to_datetime`` misses too many usual forms to do
either job, so it only speeds up long columns of ISO 8601.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from riskrun.data.tables.cells import Factorized, label_numbers
from riskrun.data.tables.numbers import is_number
from riskrun.errors import InputError
from riskrun.progress import log

if TYPE_CHECKING:
    from riskrun.data.tables.table import Table

DAY = 86_400.0
_EPOCH = datetime(1970, 1, 1)
#: No date takes this many characters.
_LONGEST = 80
#: Fewer cells than this are read more quickly one by one than by pandas.
_MANY = 100

_MONTH_NAMES = (
    "january januar janvier enero jan janv ene",
    "february februar février febrero feb févr",
    "march märz mars marzo mar mär mrz",
    "april avril abril apr avr abr",
    "may mai mayo",
    "june juni juin junio jun",
    "july juli juillet julio jul juil",
    "august août agosto aug ago",
    "september septembre septiembre sep sept",
    "october oktober octobre octubre oct okt",
    "november novembre noviembre nov",
    "december dezember décembre diciembre dec dez déc dic",
)
_MONTHS = {name: k for k, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_FILLER = re.compile(r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|of|at|de")
_CLOCK = re.compile(
    r"(?:^|[\st,]+|(?<=\d{4}):)(?P<hour>\d\d?)"
    r"(?:[:h](?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?|(?=\s?[ap]\.?m\b))"
    r"\s?(?:(?P<half>[ap])\.?m\.?)?\s?(?:z|utc|gmt|[a-z]{1,3}[sd]?t|uhr)?"
    r"\s?(?:(?P<sign>[-+])(?P<zone>\d\d?):?(?P<zone_minute>\d\d)?(?: [a-z]{3,4}$)?)?(?=\s|$)"
)
#: Other spellings, each with the plainer one that it is rewritten as.
_REWRITES = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"\s?(\([a-z ]+\)|\[[\w/]+\]| [a-z]+/[a-z_/]+)$", ""),  # a time zone's name
        (r"(?<=\d) (\d\d)\.(\d\d)\.(\d\d)\b", r" \1:\2:\3"),  # a time, as Oracle writes it
        (r"^(\d{4})m(\d\d?)$", r"\1-\2"),  # 2021M03
        (r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$", r"\1"),  # a week, as pandas writes it
    )
]
#: From the year down to the hour, the minute or the second, as in file names and in EXIF.
_STAMP = re.compile(
    r"(\d{4})[-:_]?(\d\d)[-:_]?(\d\d)[ _t-]?(\d\d)(?:([-.:_]?)(\d\d)(?:\5(\d\d))?)?"
)
_ISO = re.compile(r"\d{4}-(\d\d-\d\d|W\d\d)|\d{8}(T|$)")
_USUAL_ISO = re.compile(
    r"\d{4}-\d\d-\d\d"
    r"((?P<apart>[ T])\d\d:\d\d((?P<seconds>:\d\d)(?P<fraction>\.\d{1,6})?)?(?P<utc>Z)?)?"
)
_YEAR_FIRST = re.compile(r"(\d{4})([-/.年])\s?(\d\d?)(?:(?:\2|月)\s?(\d\d?))?[.月日]?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])\s?(\d\d?)\2\s?(\d{4}|\d\d)")
_MONTH_YEAR = re.compile(r"(\d\d?)[-/.](\d{4})")
_QUARTER = re.compile(r"(\d{4})[- ]?q([1-4])|q([1-4])[-/ ]?(\d{4})")


class Dates(NamedTuple):
    """Seconds since 1970 on the local ``clock`` and in ``utc``. NaN where a cell is not a date."""

    clock: np.ndarray
    utc: np.ndarray

    def take(self, rows: np.ndarray) -> "Dates":
        return Dates(self.clock[rows], self.utc[rows])


def to_seconds(cell: str, day_first: bool) -> tuple[float, float]:
    """Seconds since 1970 on the local clock and in UTC, or NaN if ``cell`` is not a date.

    >>> to_seconds("2 Jan 1970, 1:00 am +01:00", True)
    (90000.0, 86400.0)
    """
    with suppress(ValueError, OverflowError):  # no date at all, or one such as 31 February
        if len(cell) < _LONGEST:
            local, offset = _moment(cell, day_first)
            return (clock := (local - _EPOCH).total_seconds()), clock - offset
    return math.nan, math.nan


def _moment(cell: str, day_first: bool) -> tuple[datetime, float]:
    """A day, a time of day or both, and how many seconds its zone is ahead of UTC.

    A time alone falls on 1970-01-01. Anything else raises ``ValueError``.
    """
    is_iso_with_minutes = cell[4:5] == "-" and cell[13:14] == ":"
    if not is_iso_with_minutes and (stamp := _STAMP.fullmatch(cell)):
        year, month, day, hour, minute, rest = (int(x or 0) for x in stamp.group(1, 2, 3, 4, 6, 7))
        return datetime(year, month, day, hour, minute) + timedelta(seconds=rest), 0
    if _ISO.match(cell):
        with suppress(ValueError):
            moment = datetime.fromisoformat(cell)
            return moment.replace(tzinfo=None), (moment.utcoffset() or timedelta()).total_seconds()

    text = " ".join(cell.lower().split())
    for pattern, plain in _REWRITES:
        text = pattern.sub(plain, text)
    if not (clock := _CLOCK.search(text)):
        return _day(text, day_first), 0
    text = (text[: clock.start()] + text[clock.end() :]).strip()
    local = (_day(text, day_first) if text else _EPOCH) + _time_of_day(clock)
    offset = 3600 * int(clock["zone"] or 0) + 60 * int(clock["zone_minute"] or 0)
    return local, -offset if clock["sign"] == "-" else offset


def _time_of_day(clock: re.Match[str]) -> timedelta:
    hour, minute = int(clock["hour"]), int(clock["minute"] or 0)
    second = float((clock["second"] or "0").replace(",", "."))
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    if hour > 24 or minute > 59 or second > 60:
        raise ValueError(clock[0])
    return timedelta(hours=hour, minutes=minute, seconds=second)


def _day(text: str, day_first: bool) -> datetime:
    """The day that ``text`` names, or the first day of the month or quarter that it names."""
    if match := _YEAR_FIRST.fullmatch(text):
        return datetime(int(match[1]), int(match[3]), int(match[4] or 1))
    if match := _YEAR_LAST.fullmatch(text):
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        return datetime(_year(match[4]), int(month), int(day))
    if match := _MONTH_YEAR.fullmatch(text):
        return datetime(int(match[2]), int(match[1]), 1)
    if match := _QUARTER.fullmatch(text):
        return datetime(int(match[1] or match[4]), 3 * int(match[2] or match[3]) - 2, 1)
    tokens = [t for t in re.findall(r"[^\W\d]+|\d+|[^\w\s,./'-]", text) if not _FILLER.fullmatch(t)]
    words, numbers = [t for t in tokens if not t.isdigit()], [t for t in tokens if t.isdigit()]
    if len(words) != 1 or words[0] not in _MONTHS or len(numbers) not in (1, 2):
        raise ValueError(text)
    year, *day = numbers if len(numbers[0]) == 4 else numbers[::-1]
    if not (len(year) == 4 or (len(year) == 2 and (day or re.search(rf"[-']{year}$", text)))):
        raise ValueError(text)
    return datetime(_year(year), _MONTHS[words[0]], int(day[0]) if day else 1)


def _year(digits: str) -> int:
    """Two digits mean 1969 to 2068, as for ``strptime``."""
    return int(digits) + (0 if len(digits) > 2 else 1900 if int(digits) > 68 else 2000)


def _read_dates(cells: Sequence[str] | np.ndarray, day_first: bool) -> Dates:
    seconds = np.array([to_seconds(cell, day_first) for cell in cells]).reshape(-1, 2)
    return Dates(*seconds.T)


def _read_iso_dates(cells: np.ndarray) -> Dates:
    """Parse, in one call to pandas, the ISO 8601 cells shaped like the first. Others get NaN."""
    seconds = np.full(len(cells), np.nan)
    form = _USUAL_ISO.fullmatch(next(filter(None, cells), ""))
    if form and len(cells) >= _MANY:
        pattern = "%Y-%m-%d" + (f"{form['apart']}%H:%M" if form["apart"] else "")
        pattern += (":%S" if form["seconds"] else "") + (".%f" if form["fraction"] else "")
        alike = np.fromiter(map(len, cells.tolist()), int, len(cells)) == len(form[0])
        plain = [cell.removesuffix("Z") for cell in cells[alike]] if form["utc"] else cells[alike]
        moments = pd.to_datetime(plain, format=pattern, errors="coerce", cache=False)
        elapsed = moments.to_numpy("datetime64[us]") - np.datetime64(0, "us")
        found = elapsed / np.timedelta64(1, "s")
        seconds[alike] = np.where(np.abs(found) < 2**53 / 1e6, found, np.nan)  # else inexact
    return Dates(seconds, seconds.copy())


def _from_numbers(values: np.ndarray) -> Dates:
    """Years, a spreadsheet's day numbers, or Unix time in any unit, told apart by their size."""
    size = np.abs(values[np.isfinite(values)]).max(initial=0)
    if size < 3000:
        seconds = np.where(values >= 1000, (values - 1970) * 365.2425 + 2, np.nan) * DAY
    elif size < 100_000:
        seconds = (values - 25_569) * DAY  # the day number of 1970-01-01
    else:
        seconds = values / 1000 ** max(0, math.ceil(math.log(size / 1e11, 1000)))
    return Dates(seconds, seconds)


#: The month of each day from 1970 on, for the 400 years after which the calendar repeats.
_MONTH_OF_DAY = np.arange(146_097).astype("M8[D]").astype("M8[M]").astype(int) % 12 + 1


def calendar(clock: np.ndarray) -> dict[str, np.ndarray]:
    """Each moment's month from 1, weekday from Monday as 0, and hour. A missing one has −1."""
    known = np.isfinite(clock)
    hours = np.floor(np.where(known, clock, 0) / 3600).astype(np.int64)
    days = hours // 24
    months = _MONTH_OF_DAY[days % len(_MONTH_OF_DAY)]
    days += 3  # 1970-01-01 was a Thursday
    days %= 7
    hours %= 24
    parts = {"month": months, "weekday": days, "hour": hours}
    return {name: np.where(known, values.astype(np.int8), -1) for name, values in parts.items()}


# Whether a column holds dates

_YEAR, _MONTH = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])"
_TIME = r"([01]\d|2[0-3])([0-5]\d){0,2}"
#: Dates that are numbers too: 01.2020; then 2020.01, 20200131 and 20200131140500; then 202001.
_MONTH_DOT_YEAR = re.compile(rf"{_MONTH}\.{_YEAR}")
_DIGITS = re.compile(rf"{_YEAR}(\.{_MONTH}|{_MONTH}(0[1-9]|[12]\d|3[01])({_TIME})?)")
_YEAR_MONTH = re.compile(rf"({_YEAR})({_MONTH})")
#: Column names for which digits such as 202001 are read as dates.
_CALENDAR_NAME = re.compile(r"date|datum|day|month|time|period|(^|[ _])dt($|[ _])", re.IGNORECASE)
#: Column names for which day numbers and Unix time are read as dates.
_DATE_NAME = re.compile(
    r"(?i:(^|[ _.])(date|datum|datetime|timestamp|dob)($|[ _.])|^(day|when)$|(_at|date)$)|[a-z]At$"
)
#: Column names for which only Unix time is read as a date, since a duration can look like a day
#: number.
_TIME_NAME = re.compile(r"time|epoch|unix|created|updated|(^|[ _.])(ts|dt|utc)$", re.IGNORECASE)
#: Names in which "date" does not mean a date: words that merely end in it, and amounts such as
#: sales_to_date. But valid_to_date is a date.
_FALSE_DATE = re.compile(
    r"(candi|man|vali|consoli|liqui|accommo|intimi|se)dates?"
    r"|(?<!valid)(?<!effective)(?<!period)(?<!active)(?<!from)[ _.-]to[ _.-]?date"
    r"|(sales|revenue|votes|amount|total|count|price|cost|salary|income|balance|value)"
    r"[ _.-](by|on|per|at|as[ _.-]of)[ _.-]date"
    r"|date[ _.-](count|total|amount)$",
    re.IGNORECASE,
)
#: 1982 to 2064 as a spreadsheet's days, and 2001 to 2039 as Unix time in seconds or milliseconds.
_DAY_NUMBERS, _UNIX_TIMES = (3e4, 6e4), [(1e9, 2.2e9), (1e12, 2.2e12)]
#: 1990 to 2035 as a spreadsheet's days. A column of amounts seldom stays within these.
_RECENT_DAYS = (32_873, 49_675)
#: 1.2.10 could be read as a date, but is a version.
_VERSION = re.compile(r"(\d\.\d\d?|\d\d\.\d)\.\d\d")
#: The years 1600 to 2300, in seconds. Outside them, 1234-5 is more likely a code.
_PLAUSIBLE = (-1.17e10, 1.05e10)


def is_date_column(table: "Table", name: str) -> bool:
    """Whether a column holds dates: as text, as digits such as 20200131, or as counts of time."""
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
    forms = (_MONTH_DOT_YEAR, _DIGITS, _YEAR_MONTH)
    if first and all(any(form.fullmatch(cell) for form in forms) for cell in first):
        return _are_digit_dates(table.date_hint(name), _filled(table, name).values)
    return False


@lru_cache(4096)
def looks_like_date(cell: str) -> bool:
    """Whether a cell is a plausible date, and not also a number or a version."""
    if _VERSION.fullmatch(cell) or is_number(cell):
        return False
    earliest, latest = _PLAUSIBLE
    return any(earliest < to_seconds(cell, day_first)[0] < latest for day_first in (True, False))


def without_false_date(name: str) -> str:
    """A column's name without a "date" that does not mean a date, as in ``sales_to_date``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return _FALSE_DATE.sub(" ", spaced) if _FALSE_DATE.search(spaced) else name


def _filled(table: "Table", name: str) -> Factorized:
    """The column's cells without its gaps."""
    text = table.column(name).text
    is_gap = text.among(table.dialect.numeric_gaps)
    return text.take(~is_gap[text.codes]) if is_gap.any() else text


def _first_filled(table: "Table", name: str, count: int) -> list[str]:
    column, gaps = table.column(name), table.dialect.numeric_gaps
    first = list(islice((cell for cell in column.head(200) if cell.lower() not in gaps), count))
    if len(first) < count and len(column) > 200:
        first = _filled(table, name).take(slice(count)).expand().tolist()
    return first


def _are_written_dates(filled: Factorized) -> bool:
    """Whether the cells are dates in text.

    Up to 30% of a sample may be other cells, such as "unknown", but only 10% may be other cells
    with digits.
    """
    sample = filled.values[filled.codes[:: math.ceil(len(filled) / 300)]]
    others = [cell for cell in sample if not looks_like_date(cell)]
    with_digits = sum(any(map(str.isdigit, cell)) for cell in others)
    return with_digits <= 0.1 * len(sample) and len(others) <= 0.3 * len(sample)


def _are_digit_dates(name: str, cells: np.ndarray) -> bool:
    """Whether the cells are dates such as 20200131.

    Amounts can look like that by chance, so the column's name or a variety of days must confirm it.
    """
    if all(map(_MONTH_DOT_YEAR.fullmatch, cells)):
        return any(cell[0] == "0" for cell in cells)
    is_named = bool(_CALENDAR_NAME.search(name))
    if is_named and all(map(_YEAR_MONTH.fullmatch, cells)):
        return True
    varied = len({cell[:8][-2:] for cell in cells}) >= 10 and len({cell[:7] for cell in cells}) > 2
    return all(map(_DIGITS.fullmatch, cells)) and (varied or is_named)


def _counts_time(table: "Table", name: str) -> bool:
    """Whether the column holds a spreadsheet's day numbers, or Unix time."""
    hint, column = table.date_hint(name), table.column(name)
    if _DATE_NAME.search(hint):
        ranges = [_DAY_NUMBERS, *_UNIX_TIMES]
    else:
        ranges = _UNIX_TIMES if _TIME_NAME.search(hint) else []
    form = r"\d{5,}([.,]\d+)?" if ranges else r"-?\d{8,10}000(\.0)?"
    if column.is_written:
        head = column.head(20)
    else:
        head = label_numbers(column.array[:20][np.abs(column.array[:20]) > 1e4])
    if not any(re.fullmatch(form, cell) for cell in head):
        return False
    numbers = table.numbers(name)
    if numbers.words.any() or not len(known := numbers.known):
        return False
    in_range = any(low < known.min() and known.max() < high for low, high in ranges)
    return in_range or _are_json_dates(known)


def _are_json_dates(values: np.ndarray) -> bool:
    """Whether these look like pandas' JSON dates, which are in milliseconds.

    They must be whole days, or whole seconds that are not round numbers.
    """
    if not (values % (1000 * DAY)).any():
        return bool(np.ptp(values))
    low, high = _UNIX_TIMES[-1]
    is_recent = low < values.min() and values.max() < high
    return is_recent and not (values % 1000).any() and bool((values % 1e6).any())


def warn_of_day_numbers(table: "Table", name: str) -> None:
    """Warn if a column that is used as an amount could be a spreadsheet's day numbers."""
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


# Reading a column of dates

_TWO_DIGIT_PARTS = re.compile(r"(\d\d)[-/.]\d\d[-/.](\d\d)\b")


class DateColumn(NamedTuple):
    dates: Dates
    #: Whether the day comes before the month. None if no cell depends on it.
    day_first: bool | None
    #: A mask of the rows whose cell is neither a date nor a gap.
    invalid: np.ndarray


def read_date_column(table: "Table", name: str, usual_order: bool | None) -> DateColumn:
    """Read a column of dates.

    If the file is ambiguous, ``usual_order`` says whether the day comes first.
    """
    text, day_first = table.column(name).text, None
    is_gap = text.among(table.dialect.numeric_gaps)
    cells, filled = np.where(is_gap, "", text.values), text.values[~is_gap]
    if len(filled) and all(map(_YEAR_MONTH.fullmatch, filled)):
        months = [cell and f"{cell[:4]}-{cell[4:]}" for cell in cells]
        dates = _read_dates(months, True).take(text.codes)
    elif _are_counts(filled):
        dates = _from_numbers(table.numbers(name).values)
    else:
        dates = _read_iso_dates(cells)
        is_other = np.isnan(dates.utc)
        others = set(cells[is_other]) - {""}
        _check_year_last(table, name, others)
        day_first = _is_day_first(table, name, others, usual_order)
        dates.clock[is_other], dates.utc[is_other] = _read_dates(cells[is_other], bool(day_first))
        dates = dates.take(text.codes)
    invalid = np.isnan(dates.utc) & ~is_gap[text.codes]
    _check_day_first_key(table, name, invalid)
    return DateColumn(dates, day_first, invalid)


def _are_counts(cells: np.ndarray) -> bool:
    """Whether all cells are numbers, and most do not spell a date as 20200131 does."""
    if not all(map(is_number, cells)):
        return False
    spelt = sum(bool(_DIGITS.fullmatch(cell) or _MONTH_DOT_YEAR.fullmatch(cell)) for cell in cells)
    return len(cells) > 2 * spelt


def _is_day_first(table: "Table", name: str, cells: set[str], usual: bool | None) -> bool | None:
    """By the key, the column, the file's other dates, the ``usual`` order, or the spacing."""
    if (named := table.dialect.keys.day_first) is not None:
        return named
    shown, example = _order_shown(cells)
    if shown is not None or example is None:
        return shown
    for other in table.columns:
        if other != name and is_date_column(table, other) and shown is None:
            shown = _order_shown(set(table.column(other).text.values))[0]
    if shown is not None or usual is not None:
        return usual if shown is None else shown
    day_first = True if re.search(r"\d\.\s?\d\d?\.", example) else _regular_order(cells)
    day_first = table.guess_day_first(example, day_first)
    key = table.dialect.key("day_first")
    if day_first is None:
        raise InputError(
            f"{table.path}: the order of day and month in column {name!r} is ambiguous, as in "
            f"{example}. Set {key}=true or {key}=false."
        )
    message = "%s: the dates in column %r, such as %s, are read as by %s=%s."
    log.info(message, table.path, name, example, key, str(day_first).lower())
    return day_first


def _regular_order(cells: set[str]) -> bool | None:
    """Whether the day comes first, if only one order spreads the days evenly.

    Read in the wrong order, the first of each month becomes twelve days of each January.
    """
    unevenness = []
    for day_first in (True, False):
        days = np.unique(_read_dates([*cells], day_first).clock // DAY)
        if len(steps := np.diff(days[np.isfinite(days)])) < 4:
            return None
        unevenness.append(steps.max() / np.median(steps))
    is_clear = max(unevenness) > 10 * min(unevenness) and min(unevenness) < 13
    return bool(unevenness[0] < unevenness[1]) if is_clear else None


def _order_shown(cells: set[str]) -> tuple[bool | None, str | None]:
    """Whether the day comes first if the cells show it, and a cell whose meaning depends on it."""
    votes, example = 0, None
    for cell in sorted(x for x in cells if _YEAR_LAST.search(x) and not _YEAR_FIRST.match(x)):
        by_day, by_month = (to_seconds(cell, day_first)[0] for day_first in (True, False))
        if math.isnan(by_day) != math.isnan(by_month):
            votes += 1 if math.isnan(by_month) else -1
        elif abs(by_day - by_month) > 0:
            example = example or cell
    return (votes > 0 if votes else None), example


def _check_year_last(table: "Table", name: str, cells: set[str]) -> None:
    """Refuse dates such as 21/03/15 if they seem to start with the year.

    The sign is that the first numbers take few values, and the last ones cover 1 to 31.
    """
    parts = [match for cell in cells if (match := _TWO_DIGIT_PARTS.match(cell))]
    first, last = ({int(match[k]) for match in parts} for k in (1, 2))
    is_first = len(last) > max(2 * len(first), 12) and min(last) > 0 and 27 < max(last) <= 31
    if is_first and table.dialect.keys.day_first is None:
        table.refuse(
            f"{table.path}: the dates in column {name!r}, such as {min(x[0] for x in parts)}, seem "
            "to start with the year. If so, write it with four digits. To read them with the year "
            f"last, set {table.dialect.key('day_first')}=true or false."
        )


def _check_day_first_key(table: "Table", name: str, invalid: np.ndarray) -> None:
    """Refuse a cell that is a date only in the order that ``day_first`` rules out."""
    if (day_first := table.dialect.keys.day_first) is None:
        return
    for row in np.flatnonzero(invalid).tolist():
        if not math.isnan(to_seconds(cell := table.cells(name)[row], not day_first)[0]):
            raise InputError(
                f"{table.where(row, name)}: {cell!r} is not a date with "
                f"{table.dialect.key('day_first')}={str(day_first).lower()}. Correct the cell or "
                "the key."
            )
