"""Weka's and OpenML's ARFF. SciPy's reader takes neither strings nor sparse rows."""

import re
from pathlib import Path

import numpy as np

from riskrun.data.columns.cells import Stored, text_array
from riskrun.data.columns.table import Table
from riskrun.data.dialect import Dialect
from riskrun.data.limits import check_size
from riskrun.errors import InputError

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_CELL = re.compile(rf"(?:^|,)\s*((?:\d+\s+)?(?:{_QUOTED})\s*(?=,|$)|[^,]*)")
_COMMENT = re.compile(rf"({_QUOTED})|\s%.*")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def is_arff(head: str) -> bool:
    lines = (line.strip() for line in head[:200_000].splitlines())
    first = next((line for line in lines if line and not line.startswith("%")), "")
    return bool(re.match(r"@(relation|attribute)\s", first, re.IGNORECASE))


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"\\(.)", r"\1", cell[1:-1]).strip()
    return "" if cell == "?" else cell


def _split(line: str) -> list[str]:
    if "'" in line or '"' in line:
        return _CELL.findall(line)
    return line.split("," if "," in line else "\t")


def _sparse(line: str, zeros: list[str]) -> list[str]:
    """A row that lists only ``position value`` pairs. Empty if it is not well formed."""
    cells = zeros.copy()
    for pair in filter(str.strip, _split(line.strip("{} "))):
        at, _, value = pair.strip().partition(" ")
        if not at.isdecimal() or int(at) >= len(cells):
            return []
        cells[int(at)] = value
    return cells


def read_arff(path: Path, text: str, dialect: Dialect) -> Table:
    types: dict[str, str] = {}
    stripped = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    lines = [
        (number, _COMMENT.sub(r"\1", line) if "%" in line else line)
        for number, line in stripped
        if line and not line.startswith("%")
    ]
    start = next((k for k, (_, x) in enumerate(lines) if x.lower().startswith("@data")), len(lines))
    for number, line in lines[:start]:
        if attribute := _ATTRIBUTE.fullmatch(line):
            name, kind = _unquoted(attribute[1]), attribute[2]
            if name in types or kind.lower().startswith("relational"):
                raise InputError(
                    f"{path}, line {number}: each attribute needs its own name and single values."
                )
            types[name] = kind
    if not (types and (body := lines[start + 1 :])):
        raise InputError(f"{path} is ARFF, but has no rows below @data.")
    check_size(path, rows=len(body), columns=len(types))
    zeros = [_split(kind.strip("{} "))[0] if kind[0] == "{" else "0" for kind in types.values()]
    rows = [_sparse(line, zeros) if line[0] == "{" else _split(line) for _, line in body]
    for (number, _), cells in zip(body, rows, strict=True):
        if len(cells) != len(types):
            raise InputError(
                f"{path}, line {number}: the row does not have one value for each of the "
                f"{len(types)} attributes. Correct or remove it."
            )
    columns = {}
    for (name, kind), written in zip(types.items(), zip(*rows, strict=True), strict=True):
        cells = list(map(_unquoted, written))
        if kind.lower().startswith(("numeric", "real", "integer")):
            cells = [Stored(cell) if _NUMBER.fullmatch(cell) else cell for cell in cells]
        columns[name] = text_array(cells)
    dialect.form.append("ARFF")
    nominal = {name for name, kind in types.items() if kind[0] == "{"}
    return Table(path, columns, np.array([n for n, _ in body]), dialect, nominal, typed=True)
