"""What a column's first values are like, and how well another cell fits among them."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from riskrun.data.columns.date_columns import looks_like_date
from riskrun.data.columns.numbers import any_value, is_number
from riskrun.data.dialect import Dialect, name_key

Type = Literal["gap", "number", "date", "boolean", "word"]
#: A cell cannot be a value of its column, is unlike them, says nothing, or is like them.
Fit = Literal["name", "odd", "open", "value"]

_USUAL_NAME = re.compile(
    r"(.* )?(id|name|model|example|sample|file|filename|image|path|label|class|group|key|item)"
)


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


def is_whole(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal()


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
        values = [x for x in map(any_value, self.cells) if not math.isnan(x)]
        if self.type != "number" or len(values) < 10:
            return self.type == "boolean"
        value, span = any_value(cell), max(values) - min(values)
        if not min(values) - span / 2 <= value <= max(values) + span / 2:
            return True
        if not value.is_integer() and all(map(float.is_integer, values)):
            return True
        digits = sorted(len(other) for other in self.cells if not is_whole(other))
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
        if not is_whole(cell):
            return "value"
        whole = [float(other) for other in self.cells if is_whole(other)]
        if len(whole) <= 0.1 * len(self.cells):
            return "odd"
        span = max(whole) - min(whole)
        few = len(set(self.cells)) <= len(self.cells) / 5
        return (
            "odd" if few or not min(whole) - span <= float(cell) <= max(whole) + span else "value"
        )
