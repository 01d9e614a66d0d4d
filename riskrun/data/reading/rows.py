"""A file's rows before it is known which of them are the table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from riskrun.data.columns.coded import Coded
from riskrun.data.columns.column import Column, ParsedColumn, TextColumn
from riskrun.data.columns.numbers import is_gap, is_number
from riskrun.data.reading.blocks import Block, Parsed

#: How many lines are looked at to tell a file's form.
SAMPLE = 200


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def is_wordy(self) -> bool:
        return not any(map(is_number, self.cells)) and not all(map(is_gap, self.cells))


class _Run:
    """Single rows that follow one another."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.lines = np.array([row.line for row in rows])

    @cached_property
    def _cells(self) -> np.ndarray:
        return np.array([row.cells for row in self.rows], dtype=object)

    def cells(self, at: int) -> np.ndarray:
        return self._cells[:, at]

    def text(self, at: int) -> Coded:
        return Coded.of(self.cells(at))


@dataclass
class Body:
    """Rows that are stripped and not blank.

    ``rows`` has a long file's first and last ones, and any that need a closer look. Between them,
    ``blocks`` hold the plain ones.
    """

    rows: list[Row]
    blocks: list[Block] = field(default_factory=list)
    #: The lines that were left out for holding delimiters alone.
    hollow: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows) + sum(len(block.lines) for block in self.blocks)

    def unpack(self, is_odd: Callable[[Block], bool]) -> None:
        """Make single rows of the blocks that turn out to need a closer look."""
        if odd := list(filter(is_odd, self.blocks)):
            self.blocks = [block for block in self.blocks if block not in odd]
            self.rows = sorted(self.rows + [Row(*row) for block in odd for row in block.rows()])

    def cells(self, at: int) -> list[str]:
        """A column's cells in the rows that reach it."""
        cells = []
        for part in self._parts():
            if isinstance(part, _Run):
                cells += [row.cells[at] for row in part.rows if at < len(row.cells)]
            elif at < part.width:
                cells += part.text(at).expand().tolist()
        return cells

    def has_word(self, word: str) -> bool:
        in_rows = any(word in row.cells for row in self.rows)
        return in_rows or any(block.has_word(word) for block in self.blocks)

    def _parts(self) -> Iterator[_Run | Block]:
        lines, start = np.array([row.line for row in self.rows]), 0
        for block in self.blocks:
            if (end := int(lines.searchsorted(block.lines[0]))) > start:
                yield _Run(self.rows[start:end])
            start = end
            yield block
        if start < len(self.rows):
            yield _Run(self.rows[start:])

    def as_columns(self, width: int) -> tuple[np.ndarray, list[Column]]:
        """Each row's line, and the columns. The single rows must all be ``width`` long."""
        parts = list(self._parts())
        lines = np.concatenate([part.lines for part in parts])
        return lines, [_column(parts, at) for at in range(width)]


def _column(parts: list[_Run | Block], at: int) -> Column:
    blocks, top = [part for part in parts if isinstance(part, Block)], parts[0]
    if not blocks:
        assert isinstance(top, _Run)
        return TextColumn(top.cells(at))

    def text() -> Coded:
        return Coded.joined([part.text(at) for part in parts])

    plan = blocks[0].plan
    if at not in plan.numeric or not isinstance(top, _Run):
        return TextColumn(text())
    numbers: list[Parsed] = []
    for part in parts:
        found = part.give_numbers(at) if isinstance(part, Block) else plan.parse(part.text(at))
        if found is None:
            return TextColumn(text())
        numbers.append(found)
    return ParsedColumn(
        np.concatenate([part.values for part in numbers]),
        plan.mark,
        top.cells(at),
        text,
        only_digits=all(part.only_digits for part in numbers),
        may_be_padded=any(part.may_be_padded for part in numbers),
    )
