"""Whether a table's first row names its columns, judged against the rows below it."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from riskrun.data.columns.date_columns import looks_like_date
from riskrun.data.columns.numbers import is_gap, is_number, to_number
from riskrun.data.dialect import Dialect, name_key

Type = Literal["gap", "number", "date", "boolean", "word"]
#: A cell cannot be a value of its column, is unlike them, says nothing, or is like them.
Fit = Literal["name", "odd", "open", "value"]

#: How many columns are looked at. Those that start with a word come first.
_COLUMNS = 40
_USUAL_NAME = re.compile(
    r"(.* )?(id|name|model|example|sample|file|filename|image|path|label|class|group|key|item)"
)


class Verdict(NamedTuple):
    """``has_values`` marks a header that is one only by a word, beside cells that could be data."""

    is_header: bool
    sure: bool
    has_values: bool = False

    @property
    def is_sure_header(self) -> bool:
        return self.is_header and self.sure


def type_of(cell: str, dialect: Dialect) -> Type:
    lower = cell.lower()
    if lower in dialect.numeric_gaps:
        return "gap"
    if lower in ("true", "false"):
        return "boolean"
    if is_number(cell) or lower.lstrip("+-") in ("inf", "infinity", "nan"):
        return "number"
    return "date" if looks_like_date(cell) else "word"


def _shape(cell: str) -> str:
    return re.sub(r"[\da-f]{8,}|\d+", "0", cell)


def _is_whole(cell: str) -> bool:
    return cell.lstrip("-").isdecimal()


@dataclass
class Profile:
    """The first values of one column."""

    cells: list[str]
    type: Type

    @classmethod
    def of(cls, rows: list[list[str]], at: int, dialect: Dialect) -> "Profile":
        cells = [row[at] for row in rows if at < len(row)]
        cells = [cell for cell in cells if cell.lower() not in dialect.numeric_gaps]
        types = Counter(type_of(cell, dialect) for cell in cells[:40])
        kind, count = types.most_common(1)[0] if cells else ("gap", 1)
        return cls(cells, kind if count > types.total() / 2 else "word")

    def fit(self, cell: str, dialect: Dialect) -> Fit:
        kind = type_of(cell, dialect)
        if kind == "gap" or self.type == "gap":
            return "open"
        if cell in self.cells:
            return "value"
        if self.type == "word":
            return self._fit_among_words(cell)
        if kind != self.type:
            return "odd" if {kind, self.type} == {"number", "boolean"} else "name"
        return self._fit_among_numbers(cell) if kind == "number" else "value"

    def stands_out(self, cell: str) -> bool:
        """Whether a number is unlike all of these, in its size or in its digits."""
        values = [x for x in map(_value, self.cells) if not math.isnan(x)]
        if self.type != "number" or len(values) < 10:
            return self.type == "boolean"
        value, span = _value(cell), max(values) - min(values)
        if not min(values) - span / 2 <= value <= max(values) + span / 2:
            return True
        if not value.is_integer() and all(map(float.is_integer, values)):
            return True
        digits = sorted(len(other) for other in self.cells if not _is_whole(other))
        return len(digits) >= 10 and len(cell) < digits[len(digits) // 4] - 1

    def _fit_among_words(self, cell: str) -> Fit:
        shapes = set(map(_shape, self.cells))
        if "0" in _shape(cell) and _shape(cell) in shapes:
            return "value"
        numbered = len(self.cells) > 2 and all("0" in shape for shape in shapes)
        if _USUAL_NAME.fullmatch(name_key(cell)) or (numbered and "0" not in _shape(cell)):
            return "name"
        return "odd" if len(set(self.cells)) <= len(self.cells) / 2 else "open"

    def _fit_among_numbers(self, cell: str) -> Fit:
        if not _is_whole(cell):
            return "value"
        whole = [float(other) for other in self.cells if _is_whole(other)]
        if len(whole) <= 0.1 * len(self.cells):
            return "odd"
        span = max(whole) - min(whole)
        few = len(set(self.cells)) <= len(self.cells) / 5
        return (
            "odd" if few or not min(whole) - span <= float(cell) <= max(whole) + span else "value"
        )


def starts_with_decimals(first: list[str]) -> bool:
    """Whether the row is all numbers, and not only whole ones. Format 1 knows no other sign."""
    decimals = any(is_number(cell) and not cell.isdigit() for cell in first)
    return decimals and bool(first[0]) and all(is_number(cell) or is_gap(cell) for cell in first)


def _value(cell: str) -> float:
    value = to_number(cell, ".")
    return to_number(cell, ",") if math.isnan(value) else value


def judge(first: list[str], below: list[list[str]], dialect: Dialect) -> Verdict:
    """A row that could be data counts as data, unless it is unlike the rows below it."""
    types = [type_of(cell, dialect) for cell in first]
    is_asked = bool(dialect.asked & set(map(name_key, first)))
    by_number = any(re.fullmatch(r"column \d+", name) for name in dialect.asked)
    if not below:
        return Verdict(is_asked or not (by_number or "number" in types), True)
    places = sorted(range(len(first)), key=lambda at: types[at] != "word")
    places = sorted({0, *places[: _COLUMNS // 2], *places[-_COLUMNS // 2 :]})
    # A repeat of the header must not make its names look like values.
    others = [row for row in below if row != first] if "word" in types else below
    often, wordy = len(others) < 0.9 * len(below) - 1, _all_words(others, dialect)
    if (often or wordy) if len(first) == 1 else (often and (wordy or "number" in types)):
        others = below
    profiles = {at: Profile.of(others or below, at, dialect) for at in places}
    fits = {at: profile.fit(first[at], dialect) for at, profile in profiles.items()}
    words = Counter(fit for at, fit in fits.items() if types[at] == "word")
    if "name" in fits.values():
        return Verdict(True, not words["value"], "value" in fits.values())
    if all(kind in ("word", "gap") for kind in types):
        recurs = words["value"] > words.total() / 2
        if recurs or (by_number and not is_asked):
            return Verdict(False, recurs and len(first) > 2)
        return Verdict(True, not words["value"] and (bool(dialect.asked) or len(first) > 1))
    verdict = _judge_numbers(first, profiles, fits, types, words)
    could_name = not words["value"] and len(set(first)) == len(first)
    if could_name and is_asked and not starts_with_decimals(first):
        return Verdict(True, False)
    if by_number:
        return Verdict(False, verdict.sure and not verdict.is_header)
    numbers = [at for at in places if types[at] == "number"]
    if could_name and len(numbers) > 1 and not verdict.is_header:  # such as seeds, or step sizes
        return Verdict(
            False, verdict.sure and not all(profiles[at].stands_out(first[at]) for at in numbers)
        )
    return verdict


def _all_words(rows: list[list[str]], dialect: Dialect) -> bool:
    return all(type_of(cell, dialect) in ("word", "gap") for row in rows[:5] for cell in row)


def _judge_numbers(
    first: list[str],
    profiles: dict[int, Profile],
    fits: dict[int, Fit],
    types: list[Type],
    words: Counter[Fit],
) -> Verdict:
    """The row has numbers, which may be names: pandas' 0, 1, 2, or years, or parameters."""
    filled = [cell for cell in first[1:] if cell]
    if len({first[0], *filled}) <= len(filled) or words["value"]:
        return Verdict(False, True)
    numbers = [_value(cell) for cell, kind in zip(first, types, strict=True) if kind == "number"]
    if len(first) == 1:
        spelt_out = any(re.fullmatch(r"-?\d+[.,]0+", cell) for cell in profiles[0].cells)
        spelt_out = spelt_out or profiles[0].type == "boolean"
        could_name = fits[0] == "odd" or re.fullmatch(r"0|(19|20)\d\d", first[0])
        return Verdict(fits[0] == "odd" and spelt_out, not could_name)
    whole = all(
        _is_whole(cell) for cell, kind in zip(first, types, strict=True) if kind == "number"
    )
    steps = {b - a for a, b in pairwise(numbers)}
    counts = whole and bool(numbers) and numbers[0] in (0, 1) and steps <= {1}
    index = profiles[0].cells
    is_index = not first[0] and len(set(index)) == len(index) > 0  # which has no name
    is_index = is_index and len(filled) == len(first) - 1
    if is_index and (counts or index[:2] == ["0", "1"] or (whole and profiles[0].type != "number")):
        return Verdict(True, counts)
    if steps and min(steps) < 0 < max(steps):
        return Verdict(False, not words["odd"])
    odd = sum(fit == "odd" for at, fit in fits.items() if types[at] == "number")
    years = whole and all(1800 <= number <= 2200 for number in numbers)
    regular = counts or years or (whole and len(numbers) > 2 and len(steps) == 1)
    against = words["odd"] + (odd if regular or words["odd"] else 0)
    is_header = against > list(fits.values()).count("value")
    is_header = is_header or (counts and len(numbers) > 1 and (odd > 0 or len(numbers) > 4))
    return Verdict(is_header, not (is_header or against or counts or years))
