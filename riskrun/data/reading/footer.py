"""The rows below a table that are not data: totals and notes."""

import math
import re
import statistics
from collections.abc import Callable
from pathlib import Path

from riskrun.data.columns.numbers import is_number, to_number
from riskrun.data.dialect import Dialect
from riskrun.data.reading.profile import Profile
from riskrun.data.reading.rows import SAMPLE, Body, Row
from riskrun.progress import log

SUMMARY = re.compile(
    r"((grand )?totals?|sum|count|average|mean|median|std|st\.? ?dev|min|max)( ?:)?", re.IGNORECASE
)
_ANY_SUMMARY = re.compile(
    rf"{SUMMARY.pattern}|(avg|overall|summe|gesamt|mittelwert|moyenne)\.?( ?:)?", re.IGNORECASE
)
_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "sum|gesamt": math.fsum,
    "av|mean|mittel|moy|overall": statistics.fmean,
    "median": statistics.median,
    "st": statistics.stdev,
    "min": min,
    "max": max,
    "count": len,
}


def _sums_up(row: Row, word: str, above: Body) -> bool:
    """Whether most of the row's numbers are the statistic that ``word`` names."""
    statistic = next(f for names, f in _STATISTICS.items() if re.match(names, word.lower()))
    agree = []
    for at in [at for at, cell in enumerate(row.cells) if is_number(cell)][:5]:
        cells = above.cells(at)
        mark = "," if any("," in cell and "." not in cell for cell in cells[:SAMPLE]) else "."
        values = [x for cell in cells if math.isfinite(x := to_number(cell, mark))]
        stated = to_number(row.cells[at], mark)
        rounding = 0.5 * 10.0 ** -len(row.cells[at].partition(mark)[2])
        found = statistic(values) if len(values) > 1 else math.nan
        agree.append(math.isclose(found, stated, rel_tol=1e-6, abs_tol=rounding))
    return sum(agree) > len(agree) / 2


def _could_be_data(row: Row, above: Body, dialect: Dialect, is_note: bool) -> bool:
    """Whether the row's word may be a value, as Max may be in a column of names."""
    at, word = next((at, cell) for at, cell in enumerate(row.cells) if cell)
    sample = [other.cells for other in above.rows[-SAMPLE:]]
    column = Profile.of(sample, at, dialect)
    is_set_apart = row.line > above.rows[-1].line + 1
    if column.type != "word" or len(row.cells) < len(sample[0]) or is_set_apart:
        return False
    if is_note:
        short = len(word.split()) <= max(len(cell.split()) for cell in column.cells or [""])
        return word in column.cells or (short and ":" not in word)
    if "total" in word.lower() or word.endswith(":") or column.fit(word, dialect) == "name":
        return False
    blank = (k for k, cell in enumerate(row.cells) if not cell)
    lacks = any(all(k < len(cells) and cells[k] for cells in sample) for k in blank)
    return not (lacks or _sums_up(row, word, above))


def closing_labels(body: Body, width: int, summary: re.Pattern[str]) -> list[tuple[bool, str]]:
    """From the last row up, for each that seems a note or a total: which, and its first word."""
    rows, labels = body.rows, []
    for at in range(len(rows) - 1, max(len(rows) - 10, 0), -1):
        row = rows[at]
        first = next((cell for cell in row.cells if cell), "")
        is_note = width > 1 and row.filled == 1 and " " in row.cells[0] and row.is_wordy
        is_total = summary.fullmatch(first) and not Body(rows[:at], body.blocks).has_word(first)
        if not (is_note or is_total):
            break
        labels.append((is_note, first))
    return labels


def count_footer(path: Path, body: Body, width: int, dialect: Dialect) -> int:
    """How many of the last rows are not data."""
    rows, labels = body.rows, closing_labels(body, width, _ANY_SUMMARY)
    # The topmost that cannot be data ends the table, and whatever follows it goes too.
    for count in range(len(labels), 0, -1):
        is_note, word = labels[count - 1]
        if not _could_be_data(rows[-count], Body(rows[:-count], body.blocks), dialect, is_note):
            return count
        if not is_note and width > 1:
            log.warning(
                "%s: line %d (%s) could be a summary, and is kept as data. %s=%d leaves it out.",
                path,
                rows[-count].line,
                word,
                dialect.key("footer"),
                count,
            )
    return 0
