"""The one table reader, for training, prediction and assessment."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from riskrun.data.dates import Dates, read_dates
from riskrun.data.delimited import MAX_ROWS
from riskrun.data.grid import read_grid
from riskrun.data.numbers import NUMERIC_GAPS, is_gap, to_number
from riskrun.errors import InputError, MissingData, first_line, listing, require_extra, suggest
from riskrun.keys.data import Decimal, ReadKeys
from riskrun.risks.base import shortest

MAX_BYTES = 512 * 2**20

_ID_NAME = re.compile(
    r"(.*[ _.-])?(id|idx|index|uuid)|unnamed: ?[\d.]+|#|no\.?|nr\.?|row( ?(number|no|names?))?"
)


def name_key(name: str) -> str:
    """What a column's name is matched by: neither case nor spacing counts."""
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


class Numbers(NamedTuple):
    """A column read as numbers. ``values`` is NaN at its ``gaps``, and at its ``words``."""

    values: np.ndarray
    gaps: np.ndarray
    words: np.ndarray

    @property
    def mostly_numeric(self) -> bool:
        """Whether the words are strays: a minority, or beside many different numbers."""
        known = self.values[np.isfinite(self.values)]
        if len(known) > self.words.sum():
            return True
        return len(known) > 0.1 * len(self.values) and len(np.unique(known)) > 20


@dataclass
class Table:
    """Named columns of text (object arrays), or of floats if the file stored floats.

    Rows are numbered from 1 below the header. ``lines`` holds their lines in a text file.
    """

    path: Path | str
    columns: dict[str, np.ndarray]
    lines: np.ndarray | None = None
    delimiter: str = ","
    decimal: Decimal = "auto"
    decimal_key: str = "decimal"
    has_header: bool = True
    #: The decimal mark to assume where the file itself leaves it open.
    usual_mark: str | None = None
    _numbers: dict[str, Numbers] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def where(self, row: int, name: str) -> str:
        line = "" if self.lines is None else f" (line {self.lines[row]})"
        return f"{self.path}, row {row + 1}{line}, column {name!r}"

    def match(self, name: str) -> str | None:
        """The column of this name, or else the only one that differs just in case and spacing."""
        alike = [column for column in self.columns if name_key(column) == name_key(name)]
        return name if name in self.columns else alike[0] if len(alike) == 1 else None

    def find(self, name: str, asker: str) -> str:
        if (column := self.match(name)) is None:
            advice = suggest(name, self.columns, 50)
            raise InputError(f"{self.path} has no column {name!r}, which {asker} names. {advice}")
        return column

    def text(self, name: str) -> np.ndarray:
        """The column as text, with every spelling of a gap as the empty string."""
        cells = self.columns[name]
        if cells.dtype != object:
            return label_numbers(cells)
        return np.array(["" if is_gap(cell) else cell for cell in cells], dtype=object)

    def labels(self, name: str) -> np.ndarray:
        """The column as categories, with one spelling for each. A gap is the empty string."""
        numbers, text = self.numbers(name), self.text(name)
        padded = any(cell[:1] == "0" and cell[1:2].isdigit() for cell in text)
        return text if numbers.words.any() or padded else label_numbers(numbers.values)

    def is_date(self, name: str) -> bool:
        if self.numbers(name).mostly_numeric:
            return False
        return bool(np.isfinite(self.strict_dates(name).utc).mean() > 0.5)

    def strict_dates(self, name: str) -> Dates:
        return read_dates(self.text(name), False)

    def numbers(self, name: str) -> Numbers:
        if name not in self._numbers:
            cells = self.columns[name]
            values = self._parse(name) if cells.dtype == object else cells
            odd = ~np.isfinite(values)
            gaps = np.zeros(len(cells), bool)
            gaps[odd] = [str(cell).lower() in NUMERIC_GAPS for cell in cells[odd]]
            self._numbers[name] = Numbers(np.where(odd, np.nan, values), gaps, odd & ~gaps)
        return self._numbers[name]

    def strict_numbers(self, name: str, advice: str = "Correct it.") -> np.ndarray:
        """The column's values, NaN at its gaps. A word among them is an error."""
        values, _, words = self.numbers(name)
        if words.any():
            row = int(words.argmax())
            more = f", like {words.sum() - 1:,} more in the column" if words.sum() > 1 else ""
            cell = str(self.columns[name][row])[:60]
            raise InputError(
                f"{self.where(row, name)}: {cell!r} is not a finite number{more}. {advice}"
            )
        return values

    def looks_like_id(self, name: str) -> bool:
        """Whether the column only tells rows apart, judging by its name and its values."""
        numbers = self.numbers(name)
        named = bool(_ID_NAME.fullmatch(name.lower()) or re.search(r"[a-z](Id|ID)$", name))
        if not numbers.mostly_numeric:
            cells = [cell for cell in self.text(name) if cell]
            return len(set(cells)) > 0.9 * len(cells) and (named or len(cells) >= 20)
        values = numbers.values[~numbers.gaps]
        if not (values == values.round()).all():
            return False
        counts_rows = len(values) >= 5 and values[0] in (0, 1) and (np.diff(values) == 1).all()
        distinct = len(np.unique(values)) / len(values)
        named = named or (name.lower().endswith("id") and distinct == 1)
        return bool(counts_rows or (named and distinct > 0.5))

    @cached_property
    def _may_use_commas(self) -> bool:
        texts = (cells for cells in self.columns.values() if cells.dtype == object)
        return self.delimiter == ";" or any("," in "".join(cells) for cells in texts)

    @cached_property
    def _marks_in_file(self) -> set[str]:
        """The decimal marks that some mostly numeric column leaves no doubt about."""
        marks = set()
        for cells in self.columns.values():
            if cells.dtype == object:
                point, comma = (np.isfinite(_read(cells[:2000], mark)) for mark in ".,")
                if (point | comma).mean() > 0.5:
                    marks |= {"."} if (point & ~comma).any() else set()
                    marks |= {","} if (comma & ~point).any() else set()
        return marks

    def decimal_mark(self) -> str | None:
        """The mark that the user named, or the only one that the file shows."""
        if self.decimal != "auto":
            return "," if self.decimal == "comma" else "."
        return next(iter(self._marks_in_file)) if len(self._marks_in_file) == 1 else None

    def _parse(self, name: str) -> np.ndarray:
        cells = self.columns[name]
        if self.decimal != "auto":
            return _read(cells, "," if self.decimal == "comma" else ".")
        suspect = self.usual_mark == "," or (self.delimiter != "," and _looks_grouped(cells))
        if not (self._may_use_commas or suspect):
            return _read(cells, ".")
        for mark, other in (".,", ",."):  # the first rows usually settle it
            if (
                np.isfinite(_read(cells[:200], mark)).sum()
                > np.isfinite(_read(cells[:200], other)).sum() + 100
            ):
                return _read(cells, mark)
        point, comma = _read(cells, "."), _read(cells, ",")
        by_point, by_comma = np.isfinite(point), np.isfinite(comma)
        only_point, only_comma = (by_point & ~by_comma).sum(), (by_comma & ~by_point).sum()
        if only_point or only_comma:  # cells in the other style are then reported as words
            return point if only_point >= only_comma else comma
        doubtful = by_point & (point != comma)
        if not doubtful.any():
            return point
        if known := self.decimal_mark() or self.usual_mark:
            return point if known == "." else comma
        plain = self.delimiter != ";" and "," not in "".join(cells)
        if plain and not suspect and "," not in self._marks_in_file:
            return point
        row = int(doubtful.argmax())
        raise InputError(
            f"{self.where(row, name)}: {cells[row]!r} could be {point[row]:g} or {comma[row]:g}. "
            f"Say which mark is decimal: {self.decimal_key}=point or {self.decimal_key}=comma."
        )


def _looks_grouped(cells: np.ndarray) -> bool:
    """Whether values such as 2.626 stand among whole hundreds, and so may be thousands."""
    fits = (re.fullmatch(r"-?\d{1,3}(\.\d{3})*", cell) or is_gap(cell) for cell in cells)
    return all(fits) and any(len(cell) == 3 and cell.isdigit() for cell in cells)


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


def label_numbers(values: np.ndarray) -> np.ndarray:
    """Numbers as labels, so that 1 and 1.0 are the same one. NaN gives the empty string."""
    labels = ["" if x != x else shortest(x) for x in values.tolist()]
    return np.array(labels, dtype=object)


def _read_parquet(path: Path) -> dict[str, np.ndarray]:
    parquet = require_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    try:
        rows = parquet.read_metadata(path).num_rows
        frame = parquet.read_table(path).to_pandas() if 0 < rows <= MAX_ROWS else None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {first_line(error)}") from None
    if frame is None:
        raise InputError(f"{path} has {rows:,} rows, and a table needs 1 to {MAX_ROWS:,}.")
    return {
        str(name).strip(): column.to_numpy(np.float64, na_value=np.nan)
        if column.dtype.kind in "iuf"
        else column.astype(str).str.strip().where(column.notna(), "").to_numpy(object)
        for name, column in frame.items()
    }


def read_table(path: Path, keys: ReadKeys | Decimal = "auto") -> Table:
    """Read a table. ``keys`` overrule what would be decided from the file."""
    keys = keys if isinstance(keys, ReadKeys) else ReadKeys(decimal=keys)
    decimal, decimal_key = keys.decimal, keys.prefix + "decimal"
    if not path.is_file():
        raise MissingData(f"{path} {'is a folder, not a file' if path.exists() else 'not found'}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a table.")
    if path.suffix.lower() in (".parquet", ".pq"):
        return Table(path, _read_parquet(path), None, ",", decimal, decimal_key)
    if path.suffix.lower() == ".jsonl":
        records = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
        found = dict.fromkeys(name for record in records for name in record)
        plain = [n for n in found if not any(isinstance(r.get(n), dict | list) for r in records)]
        return Table(
            path, {n: np.array([str(r.get(n, "")) for r in records], object) for n in plain}
        )
    header, rows, delimiter = read_grid(path)
    cells = np.array([row.cells for row in rows], dtype=object)
    used = [k for k in range(cells.shape[1]) if (header and header[k]) or any(cells[:, k])]
    if header is None:
        names = [f"column_{number}" for number in range(1, len(used) + 1)]
    else:
        names = [" ".join(header[k].split()) for k in used]
        spare = (name for n in count() if (name := f"Unnamed: {n}") not in names)
        names = [name or next(spare) for name in names]
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(
            f"{path} has more than one column named {listing(twice)}. Its first row must give each "
            "column a name of its own."
        )
    columns = {name: cells[:, k] for name, k in zip(names, used, strict=True)}
    lines = np.array([row.line for row in rows])
    return Table(path, columns, lines, delimiter, decimal, decimal_key, header is not None)
