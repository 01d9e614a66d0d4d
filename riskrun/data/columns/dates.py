"""Dates and times as people write them."""

import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

DAY = 86_400.0
_EPOCH = datetime(1970, 1, 1)
_SECOND = np.timedelta64(1, "s")
#: No date takes this many characters.
_LONGEST = 80
#: Fewer cells than this are read more quickly one by one.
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
_REWRITTEN = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"\s?(\([a-z ]+\)|\[[\w/]+\]| [a-z]+/[a-z_/]+)$", ""),  # a zone's name
        (r"(?<=\d) (\d\d)\.(\d\d)\.(\d\d)\b", r" \1:\2:\3"),  # as Oracle writes a time
        (r"^(\d{4})m(\d\d?)$", r"\1-\2"),
        (r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$", r"\1"),  # a week, as pandas writes it
    )
]
#: From the year down to the hour, the minute or the second, as in files' names and in EXIF.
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
    """Seconds since 1970 on the local ``clock`` and in ``utc``. NaN where a cell is no date."""

    clock: np.ndarray
    utc: np.ndarray

    def take(self, rows: np.ndarray) -> "Dates":
        return Dates(self.clock[rows], self.utc[rows])


class _Moment(NamedTuple):
    """A local time, and its zone's seconds ahead of UTC."""

    local: datetime
    ahead: float = 0


def _year(digits: str) -> int:
    return int(digits) + (0 if len(digits) > 2 else 1900 if int(digits) > 68 else 2000)


def _with_month_name(text: str) -> datetime | None:
    tokens = [t for t in re.findall(r"[^\W\d]+|\d+|[^\w\s,./'-]", text) if not _FILLER.fullmatch(t)]
    words, numbers = [t for t in tokens if not t.isdigit()], [t for t in tokens if t.isdigit()]
    if len(words) != 1 or words[0] not in _MONTHS or len(numbers) not in (1, 2):
        return None
    year, *day = numbers if len(numbers[0]) == 4 else numbers[::-1]
    is_year = len(year) == 4 or (len(year) == 2 and (day or re.search(rf"[-']{year}$", text)))
    return datetime(_year(year), _MONTHS[words[0]], int(day[0]) if day else 1) if is_year else None


def _day(text: str, day_first: bool) -> datetime | None:
    if match := _YEAR_FIRST.fullmatch(text):
        return datetime(int(match[1]), int(match[3]), int(match[4] or 1))
    if match := _YEAR_LAST.fullmatch(text):
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        return datetime(_year(match[4]), int(month), int(day))
    if match := _MONTH_YEAR.fullmatch(text):
        return datetime(int(match[2]), int(match[1]), 1)
    if match := _QUARTER.fullmatch(text):
        return datetime(int(match[1] or match[4]), 3 * int(match[2] or match[3]) - 2, 1)
    return _with_month_name(text)


def _as_stamp(cell: str) -> _Moment | None:
    is_iso_with_minutes = cell[4:5] == "-" and cell[13:14] == ":"
    if is_iso_with_minutes or not (stamp := _STAMP.fullmatch(cell)):
        return None
    year, month, day, hour, minute, second = (int(x or 0) for x in stamp.group(1, 2, 3, 4, 6, 7))
    return _Moment(datetime(year, month, day, hour, minute) + timedelta(seconds=second))


def _as_iso(cell: str) -> _Moment | None:
    if not _ISO.match(cell):
        return None
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return None
    ahead = moment.utcoffset() or timedelta()
    return _Moment(moment.replace(tzinfo=None), ahead.total_seconds())


def _time_of_day(clock: re.Match[str]) -> timedelta | None:
    hour, minute = int(clock["hour"]), int(clock["minute"] or 0)
    second = float((clock["second"] or "0").replace(",", "."))
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    if hour > 24 or minute > 59 or second > 60:
        return None
    return timedelta(hours=hour, minutes=minute, seconds=second)


def _zone_ahead(clock: re.Match[str]) -> int:
    seconds = 3600 * int(clock["zone"] or 0) + 60 * int(clock["zone_minute"] or 0)
    return -seconds if clock["sign"] == "-" else seconds


def _as_day_and_clock(cell: str, day_first: bool) -> _Moment | None:
    """A day, a time of day, or both. A time alone falls on 1970-01-01."""
    text = " ".join(cell.lower().split())
    for pattern, plain in _REWRITTEN:
        text = pattern.sub(plain, text)
    if not (clock := _CLOCK.search(text)):
        day = _day(text, day_first)
        return None if day is None else _Moment(day)
    rest = (text[: clock.start()] + text[clock.end() :]).strip()
    day, time = _day(rest, day_first) if rest else _EPOCH, _time_of_day(clock)
    return None if day is None or time is None else _Moment(day + time, _zone_ahead(clock))


def to_seconds(cell: str, day_first: bool) -> tuple[float, float]:
    """Seconds since 1970 on the local clock and in UTC, or NaN if ``cell`` is no date.

    >>> to_seconds("2 Jan 1970, 1:00 am +01:00", True)
    (90000.0, 86400.0)
    """
    if len(cell) >= _LONGEST:
        return math.nan, math.nan
    try:
        moment = _as_stamp(cell) or _as_iso(cell) or _as_day_and_clock(cell, day_first)
    except (ValueError, OverflowError):  # such as 31 February
        moment = None
    if moment is None:
        return math.nan, math.nan
    clock = (moment.local - _EPOCH).total_seconds()
    return clock, clock - moment.ahead


def read_dates(cells: Sequence[str] | np.ndarray, day_first: bool) -> Dates:
    seconds = np.array([to_seconds(cell, day_first) for cell in cells]).reshape(-1, 2)
    return Dates(*seconds.T)


def read_iso_dates(cells: np.ndarray) -> Dates:
    """What pandas reads at once: ISO 8601 in the form of the first cell. Other cells get NaN."""
    seconds = np.full(len(cells), np.nan)
    form = _USUAL_ISO.fullmatch(next(filter(None, cells), ""))
    if form and len(cells) >= _MANY:
        pattern = "%Y-%m-%d" + (f"{form['apart']}%H:%M" if form["apart"] else "")
        pattern += (":%S" if form["seconds"] else "") + (".%f" if form["fraction"] else "")
        alike = np.fromiter(map(len, cells.tolist()), int, len(cells)) == len(form[0])
        plain = [cell.removesuffix("Z") for cell in cells[alike]] if form["utc"] else cells[alike]
        moments = pd.to_datetime(plain, format=pattern, errors="coerce", cache=False)
        found = (moments.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / _SECOND
        seconds[alike] = np.where(np.abs(found) < 2**53 / 1e6, found, np.nan)  # else inexact
    return Dates(seconds, seconds.copy())


def from_numbers(values: np.ndarray) -> Dates:
    """Years, a spreadsheet's day numbers, or Unix time in any unit, told apart by their size."""
    size = np.abs(values[np.isfinite(values)]).max(initial=0)
    if size < 3000:
        seconds = np.where(values >= 1000, (values - 1970) * 365.2425 + 2, np.nan) * DAY
    elif size < 100_000:
        seconds = (values - 25_569) * DAY
    else:
        seconds = values / 1000 ** max(0, math.ceil(math.log(size / 1e11, 1000)))
    return Dates(seconds, seconds)


def has_open_order(cell: str) -> bool:
    """Whether the cell gives its day and its month as two numbers before the year."""
    return bool(_YEAR_LAST.search(cell)) and not _YEAR_FIRST.match(cell)


def calendar(clock: np.ndarray) -> dict[str, np.ndarray]:
    """Each moment's month from 1, weekday from Monday as 0, and hour. A missing one has −1."""
    known = np.isfinite(clock)
    hours = np.floor(np.where(known, clock, 0) / 3600).astype(np.int64)
    days = hours // 24
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    months %= 12  # in place, as a long table's are large
    months += 1
    days += 3
    days %= 7
    hours %= 24
    parts = {"month": months, "weekday": days, "hour": hours}
    return {name: np.where(known, values.astype(np.int8), -1) for name, values in parts.items()}
