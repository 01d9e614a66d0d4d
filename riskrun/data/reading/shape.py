"""Whether a stretch of delimited text is a plain rectangle, and which lines its rows start on.

pandas tells neither: it pads a short row in silence, and does not count lines.
"""

from typing import NamedTuple

import numpy as np

_NEWLINE, _QUOTE, _SPACE, _ZERO, _NINE = b'\n" 09'


class Shape(NamedTuple):
    #: How many lines stand above each row.
    lines: np.ndarray
    #: How many lines there are.
    height: int
    #: The offsets of the empty lines.
    blanks: np.ndarray
    #: For each column, whether a cell may start as 007 does.
    padded: np.ndarray


def _are_paired(text: np.ndarray, quotes: np.ndarray, delimiter: int) -> bool:
    """Whether quotes only open cells, close them, or stand doubled inside them.

    Only then does their count tell what is quoted. The offset −1 finds the last line's end.
    """
    if len(quotes) % 2:
        return False
    opening, closing, edges = quotes[::2], quotes[1::2], [delimiter, _NEWLINE]
    before = text[opening - 1]
    after_space = (before == _SPACE) & np.isin(text[opening - 2], edges)
    opens = after_space | np.isin(before, [*edges, _QUOTE])
    return bool(opens.all() and np.isin(text[closing + 1], [*edges, _QUOTE]).all())


def _may_be_padded(text: np.ndarray, ends: np.ndarray, width: int) -> np.ndarray:
    """``ends`` are the offsets at which the cells end. The first cell follows the last end."""
    starts = np.roll(ends, 1) + 1
    starts[0] = 0
    first = text[starts]
    for opener in (_NEWLINE, _SPACE, _QUOTE):
        if len(moved := np.flatnonzero((first == opener) & (starts < ends))):
            starts[moved] += 1
            first[moved] = text[starts[moved]]
    doubtful = np.flatnonzero((first == _ZERO) | (first <= _QUOTE))
    doubtful = doubtful[starts[doubtful] + 1 < ends[doubtful]]
    second = text[starts[doubtful] + 1]
    is_padded = (first[doubtful] != _ZERO) | ((second >= _ZERO) & (second <= _NINE))
    return np.bincount(doubtful[is_padded] % width, minlength=width) > 0


def regular_shape(source: memoryview, delimiter: str, width: int) -> Shape | None:
    """None unless each row of these whole lines has ``width`` cells, and no quote is in doubt."""
    text, mark = np.frombuffer(source, np.uint8), ord(delimiter)
    is_newline, is_quote = text == _NEWLINE, text == _QUOTE
    newlines = np.flatnonzero(is_newline)
    ends = every = np.flatnonzero(is_newline | (text == mark))
    if len(quotes := np.flatnonzero(is_quote)):
        if not _are_paired(text, quotes, mark):
            return None
        quotes_before = np.bincount(every.searchsorted(quotes), minlength=len(every)).cumsum()
        ends = every[quotes_before % 2 == 0]
    if mark == _SPACE and np.isin(text[ends[text[ends] == mark] - 1], [mark, _NEWLINE]).any():
        return None  # spaces that align the columns
    line_ends = np.flatnonzero(is_newline[ends])
    is_blank = is_newline[ends[line_ends] - 1]
    lengths = np.diff(line_ends, prepend=-1)
    if is_blank.all() or (lengths[~is_blank] != width).any():
        return None
    last_lines = newlines.searchsorted(ends[line_ends])
    heights = np.diff(last_lines, prepend=-1)
    if (heights > 1).any():
        pieces = np.diff(every.searchsorted(ends[line_ends]), prepend=-1)
        if ((heights > 1) & (pieces >= heights * width)).any():
            return None  # the lines of a cell could be rows between two stray quotes
    cell_ends = np.delete(ends, line_ends[is_blank]) if is_blank.any() else ends
    lines = (last_lines - heights + 1)[~is_blank]
    padded = _may_be_padded(text, cell_ends, width)
    return Shape(lines, len(newlines), ends[line_ends[is_blank]], padded)
