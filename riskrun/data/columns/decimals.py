"""Which mark is decimal: settled by a column, or else by the rest of its file."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskrun.data.columns.cells import Stored, text_array
from riskrun.data.columns.numbers import is_gap, to_number
from riskrun.data.dialect import Dialect


@dataclass
class DoubtfulMark(Exception):
    """A cell with one value under each mark, which nothing else in the file settles."""

    row: int
    point: float
    comma: float


def _read(cells: np.ndarray, decimal: str) -> np.ndarray:
    joined = "".join(cells)
    # float() is quick, but would read 2024_01 as a number, and 1.234 in only one way.
    if "_" not in joined and (decimal == "." or "." not in joined):
        try:
            return np.array([float(cell.replace(decimal, ".") or "nan") for cell in cells])
        except ValueError:
            pass
    values = {cell: to_number(cell, decimal) for cell in set(cells)}
    return np.array([values[cell] for cell in cells])


def _looks_grouped(cells: np.ndarray) -> bool:
    """Whether values such as 2.626 stand among whole hundreds, and so may be thousands."""
    fits = (re.fullmatch(r"-?\d{1,3}(\.\d{3})*", cell) or is_gap(cell) for cell in cells)
    return all(fits) and any(len(cell) == 3 and cell.isdigit() for cell in cells)


@dataclass
class DecimalMarks:
    columns: dict[str, np.ndarray]
    dialect: Dialect
    typed: bool

    @cached_property
    def _written(self) -> list[np.ndarray]:
        texts = [cells for cells in self.columns.values() if cells.dtype == object]
        if self.typed:
            texts = [text_array([c for c in cells if type(c) is not Stored]) for cells in texts]
        return [cells for cells in texts if len(cells)]

    @cached_property
    def _may_use_commas(self) -> bool:
        return self.dialect.delimiter == ";" or any("," in "".join(c) for c in self._written)

    @cached_property
    def _in_file(self) -> set[str]:
        """The decimal marks that some mostly numeric column leaves no doubt about."""
        marks = set()
        for cells in self._written:
            point = np.isfinite(_read(cells[:2000], "."))
            if "." in marks and point.all():
                continue
            comma = np.isfinite(_read(cells[:2000], ","))
            if (point | comma).mean() > 0.5:
                marks |= {"."} if (point & ~comma).any() else set()
                marks |= {","} if (comma & ~point).any() else set()
        return marks

    def settled(self) -> str | None:
        """The mark that the user named, or the only one that the file shows."""
        if self.dialect.keys.decimal != "auto":
            return "," if self.dialect.keys.decimal == "comma" else "."
        return next(iter(self._in_file)) if len(self._in_file) == 1 else None

    def read(self, cells: np.ndarray) -> np.ndarray:
        """The cells' values, with NaN for what is no number."""
        delimiter, usual = self.dialect.delimiter, self.dialect.usual_mark
        if self.dialect.keys.decimal != "auto":
            return _read(cells, str(self.settled()))
        suspect = usual == "," or (delimiter != "," and _looks_grouped(cells))
        if not (self._may_use_commas or suspect):
            return _read(cells, ".")
        if len(cells) > 100:  # the first rows usually settle it
            points, commas = (int(np.isfinite(_read(cells[:200], mark)).sum()) for mark in ".,")
            if abs(points - commas) > 100:
                return _read(cells, "." if points > commas else ",")
        point, comma = _read(cells, "."), _read(cells, ",")
        by_point, by_comma = np.isfinite(point), np.isfinite(comma)
        only_point, only_comma = (by_point & ~by_comma).sum(), (by_comma & ~by_point).sum()
        if only_point or only_comma:  # cells in the other style are then reported as words
            return point if only_point >= only_comma else comma
        doubtful = by_point & (point != comma)
        if not doubtful.any():
            return point
        if known := self.settled() or usual:
            return point if known == "." else comma
        plain = delimiter != ";" and "," not in "".join(cells)
        if plain and not suspect and "," not in self._in_file:
            return point
        row = int(doubtful.argmax())
        raise DoubtfulMark(row, point[row], comma[row])
