"""Numbers that stand for a missing value, such as −999, and that ``missing`` does not name."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from riskrun.data.tables.dialect import NUMERIC_GAPS
from riskrun.errors import InputError
from riskrun.progress import log

if TYPE_CHECKING:
    from riskrun.data.tables.table import Table

#: The usual markers: 99, 998, 999.9, 8888, and the ends of the integer types.
_USUAL = re.compile(r"9+[6-9](\.9+)?|(\d)\2\2+|32767|32768|65535|214748364[78]")
#: The further ones have at most two digits besides their zeros, as −1 and −200 do.
_ROUND = re.compile(r"[1-9]\d?0*")
#: Markers this close belong together, as 98 for "does not know" and 99 for "no answer" do.
_ALIKE = 3
#: A class for the rows that have no label.
_NO_LABEL = re.compile(r"-1|-9|-100|-?99+|un(known|label+ed)|missing", re.IGNORECASE)


def check_markers(table: "Table", name: str, rows: np.ndarray, may_lack: bool = True) -> None:
    """Refuse a column of amounts in whose ``rows`` one repeated value lies far beyond the rest.

    ``may_lack`` says whether the column may have missing values.
    """
    if name in table.named_in("numeric"):
        return
    values = table.numbers(name).values
    ends = [float(end.reduce(values)) for end in (np.fmin, np.fmax)]
    if not (codes := [end for end in ends if _could_be_marker(end)]):
        return
    first = values[:1000]  # a quick test spares most columns the sorting
    inner = first[(ends[0] + _ALIKE < first) & (first < ends[1] - _ALIKE)]
    if ends[0] > -99 and len(inner) and ends[1] - ends[0] < 2 * np.ptp(inner):
        return
    distinct, counts = np.unique(values[rows][~np.isnan(values[rows])], return_counts=True)
    for code in codes:
        is_alike = np.abs(distinct - code) <= (_ALIKE if _is_usual(code) else 0)
        is_other = np.isin(distinct, [x for x in codes if _is_usual(x)])
        rest, count = ~is_alike & ~is_other, int(counts[is_alike].sum())
        if count >= (2 if code < 0 else 3) and _is_far(code, distinct[rest], counts[rest]):
            key = _missing_key(table, (f"{x:.15g}" for x in distinct[is_alike]))
            table.refuse(
                f"{table.path}: column {name!r} has {code:.15g} in {count:,} rows, far "
                f"beyond its other values, {distinct[rest][0]:g} to {distinct[rest][-1]:g}. If "
                f"that marks a missing value, {f'set {key}' if may_lack else 'remove those rows'}. "
                f"If it is an amount, set '{table.dialect.key('numeric')}=[{name}]'."
            )


def _is_usual(value: float) -> bool:
    return bool(_USUAL.fullmatch(f"{abs(value):.15g}"))


def _could_be_marker(value: float) -> bool:
    return not 0 <= value < 9 and bool(_is_usual(value) or _ROUND.fullmatch(f"{abs(value):.15g}"))


def _is_far(code: float, rest: np.ndarray, counts: np.ndarray) -> bool:
    """Whether ``code`` is too far from the sorted distinct values ``rest`` to be one of them."""
    if len(rest) < (2 if _is_usual(code) else 5):
        return False
    distance, span = max(rest[0] - code, code - rest[-1]), rest[-1] - rest[0]
    if code < 0 <= rest[0]:  # the only negative value
        return _is_usual(code) or distance > span
    # Where nearly all values are small beside the largest, a few far larger ones are no surprise.
    median = rest[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
    has_long_tail = code > 0 and median - rest[0] < span / 10 and len(rest) > 2
    return distance > (8 if has_long_tail else 3) * span


def warn_of_no_label(table: "Table", name: str, classes: list[str]) -> None:
    """Warn of a class such as −1 beside 0 and 1. It may be a real one, as in −1, 0 and 1."""
    if len(classes) < 3 or table.is_exact(name):
        return
    for label in filter(_NO_LABEL.fullmatch, classes):
        if not {"-2", "98", "998"}.intersection(classes):
            log.warning(
                "%s: %s in column %r counts as a class. If it marks rows without a label, %s "
                "leaves them out.",
                table.path,
                label,
                name,
                _missing_key(table, [label]),
            )


def _missing_key(table: "Table", markers: Iterable[str]) -> str:
    """The key that adds ``markers``. It replaces the usual spellings, so it lists those in use."""
    if (spellings := table.dialect.keys.missing) is None:
        used: set[str] = set()
        for name, column in table.columns.data.items():
            with suppress(InputError):  # a column that cannot be read is reported if it is used
                numbers = table.numbers(name)
                if column.is_written and (numbers.gaps.any() or numbers.words.any()):
                    gaps = NUMERIC_GAPS if numbers.mostly_numeric else table.dialect.gaps
                    used.update(column.text.values[column.text.among(gaps)])
        spellings = sorted(used - {""})
    return f"'{table.dialect.key('missing')}=[{','.join([*markers, *spellings])}]'"
