"""What pandas does not tell of a stretch of text: it pads short rows, and counts no lines.

Counting the text's delimiters and line ends, and those that turn up inside cells, shows both.
"""

from collections.abc import Iterable

import numpy as np

from riskrun.data.columns.coded import Coded
from riskrun.data.columns.spellings import is_padded

_NEWLINE, _QUOTE, _ZERO = b'\n"0'
#: So many bytes stay in the processor's cache.
_STEP = 2**18


def count_of(character: str, source: bytes | memoryview) -> int:
    text = np.frombuffer(source, np.uint8)
    parts = (text[start : start + _STEP] for start in range(0, len(text), _STEP))
    return sum(int(np.count_nonzero(part == ord(character))) for part in parts)


def without_blank_lines(source: memoryview) -> tuple[bytes, np.ndarray]:
    """The text without its empty lines, and for each other line how many stood above it."""
    text = np.frombuffer(source, np.uint8)
    ends = np.flatnonzero(text == _NEWLINE)
    is_blank = np.diff(ends, prepend=-1) == 1
    kept = np.delete(text, ends[is_blank]) if is_blank.any() else text
    return kept.tobytes(), np.flatnonzero(~is_blank)


def _inside(character: str, columns: Iterable[Coded], rows: int) -> np.ndarray:
    """How often the character occurs within each row's cells."""
    found = np.zeros(rows, np.int64)
    for text in columns:
        if character in "".join(text.values.tolist()):
            found += np.array([cell.count(character) for cell in text.values])[text.codes]
    return found


def row_starts(
    source: bytes, lines: int, delimiter: str, shape: tuple[int, int], columns: list[Coded]
) -> np.ndarray | None:
    """Which of the ``lines`` each row starts on, or None if some row is short or in doubt.

    pandas found ``shape``, and no row longer than that. ``columns`` are those that hold text.
    """
    rows, width = shape
    quoting = columns if b'"' in source else []
    quoted = _inside(delimiter, quoting, rows)
    if count_of(delimiter, source) != rows * (width - 1) + quoted.sum():
        return None
    if rows == lines:
        return np.arange(rows)
    breaks = _inside("\n", quoting, rows)
    could_be_rows = (breaks > 0) & (quoted >= breaks * (width - 1))  # between two stray quotes
    if rows + breaks.sum() != lines or could_be_rows.any():
        return None
    return np.arange(rows) + breaks.cumsum() - breaks


def _leading_zeros(text: np.ndarray, mark: int) -> np.ndarray:
    """Where a zero precedes a digit, and follows the ``mark`` or one of the lowest characters.

    Those are line ends, spaces and quotes.
    """
    text, found = np.concatenate([np.array([_NEWLINE], np.uint8), text]), [np.empty(0, int)]
    for start in range(0, len(text) - 2, _STEP):
        part = text[start : start + _STEP + 2]
        before, own, after = part[:-2], part[1:-1], part[2:]
        is_first = (before == mark) | (before <= _QUOTE)
        found.append(start + np.flatnonzero(is_first & (own == _ZERO) & (after - _ZERO < 10)))
    return np.concatenate(found)


def has_padded_numbers(source: bytes, delimiter: str, columns: list[Coded]) -> bool:
    """Whether more cells may start as 007 does than the ``columns`` of text account for."""
    text, mark = np.frombuffer(source, np.uint8), ord(delimiter)
    zeros = _leading_zeros(text, mark)
    before, earlier = text[zeros - 1], text[zeros - 2]  # the offset −1 finds a line end
    starts = (before == mark) | (before == _NEWLINE) | (earlier == mark) | (earlier <= _QUOTE)
    if not starts.any():
        return False
    return bool(starts.sum() != sum(x.counts()[x.where(is_padded)].sum() for x in columns))
