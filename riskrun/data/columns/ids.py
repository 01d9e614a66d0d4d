"""Telling a column that only names the rows from one that describes them."""

import re

import numpy as np
import pandas as pd

from riskrun.data.columns.coded import Coded
from riskrun.data.columns.column import ParsedColumn
from riskrun.data.columns.named import NamedColumns
from riskrun.data.rules import Rules

_ID_NAME = re.compile(
    r"(.*[ _.-])?(id|idx|index|uuid)|unnamed: ?[\d.]+|#|no\.?|nr\.?|row( ?(number|no|names?))?"
)
_POSITION = re.compile(
    r"(row|line|record|sample|example|item|doc|image|img|data|orig(inal)?|level|__index)[ _.-]index"
)
#: Words that happen to end in "id".
_NO_ID = re.compile(
    r".*(paid|acid|valid|grid|liquid|fluid|solid|humid|lipid|hybrid|rapid|covid|oid|mid)"
    r"|(.*[ _.-])?(bid|aid|said|kid|lid|rigid|vivid|gravid)"
)
#: What may rise by one from row to row, and still be a measurement.
_MEASURE = re.compile(r"(.*[ _.-])?(years?|yr|jahr|age|temp(erature)?)([ _.-].*)?")
#: What R, readr, data.table and Spark call a saved index when they read it in again.
_SAVED_INDEX = re.compile(r"X(\.\d+)?|\.\.\.\d+|V1|_c0|level_0")


def is_named_as_id_or_index(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name.lower()) or re.search(r"[a-z](Id|ID)$", name))


def has_id_name(name: str) -> bool:
    """``row_index`` is such a name, and ``air_quality_index`` is not."""
    if re.fullmatch(r".+[ _.-]index", name.lower()):
        return bool(_POSITION.fullmatch(name.lower()))
    return is_named_as_id_or_index(name)


def is_text_id(text: Coded, is_named: bool) -> bool:
    filled = text.lengths > 0
    count = text.counts()[filled].sum()
    return bool(filled.sum() > 0.9 * count and (count >= 20 or is_named))


def counts_from_start(values: np.ndarray) -> bool:
    return bool(len(values) >= 5 and values[0] in (0, 1) and (np.diff(values) == 1).all())


def _is_counter(name: str, values: np.ndarray, rules: Rules) -> bool:
    """Whether the values step by one, up or down and from any start, but for removed rows."""
    if len(values) < 10 or _MEASURE.fullmatch(name.lower()):
        return False
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    unbroken = 0.6 if rules.since_3 and len(values) >= 20 else 0.9
    return bool((steps >= 1).all() and (steps == 1).mean() >= unbroken)


def _is_saved_index(name: str, values: np.ndarray) -> bool:
    """The row numbers of an earlier table, from which rows were picked or which was shuffled."""
    if len(values) < 20 or not _SAVED_INDEX.fullmatch(name) or values.min() < 0:
        return False
    if (np.diff(values) > 0).all():
        return bool(np.ptp(np.diff(values)))  # even steps are a design's, as in 10, 20, 30
    return values.max() <= 2 * len(values) and len(np.unique(values)) == len(values)


def _distinct_share(table: NamedColumns, name: str) -> float:
    """Of the filled cells, whose text tells apart whole numbers that are too long for floats."""
    column, filled = table.column(name), ~table.numbers(name).gaps
    if isinstance(column, ParsedColumn) and column.only_digits and not column.may_be_padded:
        values = column.values[filled]
        if np.abs(values).max() < 2**53:
            return len(pd.unique(values)) / len(values)
    if not column.is_written:
        return len(np.unique(column.array[filled])) / filled.sum()
    return len(set(column.text.take(filled).values)) / filled.sum()


def is_number_id(table: NamedColumns, name: str) -> bool:
    numbers, rules = table.numbers(name), table.dialect.rules
    if (numbers.values[:100] % 1 > 0).any():
        return False
    values = numbers.values[~numbers.gaps]
    if not (values == values.round()).all():
        return False
    if counts_from_start(values) or _is_counter(name, values, rules):
        return True
    if rules.since_3 and _is_saved_index(name, values):
        return True
    if has_id_name(name):
        return _distinct_share(table, name) > 0.5
    ends_in_id = name.lower().endswith("id") and not _NO_ID.fullmatch(name.lower())
    return ends_in_id and _distinct_share(table, name) == 1
