"""Bringing several files' rows into one order, and what those files say about the examples."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.columns import roles
from riskrun.data.reading.reader import Table
from riskrun.errors import InputError, listing
from riskrun.evaluation.files import column_names as usual
from riskrun.keys.assessment import ExampleKeys

#: The key that names a column, by the field of ``Examples`` that it fills.
DESCRIBED_BY = {"weights": "weight", "groups": "group", "clusters": "cluster", "times": "time"}
POOLED = "%s: all rows count as one model's. If the column %s names models, set model=%s."
AVERAGED = "Rows with the same {} were averaged, so each risk is that of the averages."
_TRAINING = ("train", "training")
_HELD_OUT = ("test", "testing", "val", "valid", "validation", "dev", "eval", "holdout")
_TRAINING_FLAGS = ("is train", "is training", "in train")


class OtherExamples(InputError):
    """Rows that were to be paired, and are not the same examples."""


def named_columns(keys: ExampleKeys, field: str) -> list[str]:
    named = getattr(keys, DESCRIBED_BY[field]) or []
    return [named] if isinstance(named, str) else named


def read_description(
    table: Table, field: str, names: Sequence[str], keys: ExampleKeys
) -> np.ndarray:
    """One field of ``Examples``, for every row."""
    if field == "weights":
        return roles.read_weights(table, table.find(names[0], "weight"), np.arange(len(table)))
    if field == "groups":
        return roles.read_groups(table, names, cuts=keys.cuts)
    return (roles.read_clusters if field == "clusters" else roles.read_times)(table, names[0])


def _training_marks(table: Table, name: str) -> list[str]:
    """The column's values that mark training rows, if it tells the splits apart."""
    key = usual.words(name)
    if key in _TRAINING_FLAGS:
        return [x for x in pd.unique(table.cells(name)) if x.lower() in ("true", "1", "yes")]
    if key != "split" and str(table.columns[name][0]).lower() not in _TRAINING + _HELD_OUT:
        return []
    found = pd.unique(table.cells(name))
    # Under another name, only held-out rows show that "train" is no vehicle.
    is_split = key == "split" or any(x.lower() in _HELD_OUT for x in found)
    return [x for x in found if is_split and x.lower() in _TRAINING]


def fitted_rows(table: Table, keys: ExampleKeys, rows: np.ndarray) -> str | None:
    """Why these rows get no interval, if the table says that some were for training."""
    dropped = {table.match(name) for name in keys.drop or []}
    for name in (name for name in table.columns if name not in dropped):
        marks = _training_marks(table, name)
        if marks and pd.Index(table.cells(name)[rows]).isin(marks).any():
            return (
                f"the column {name} marks rows as training rows (remove them, or set "
                f"'drop=[{name}]' if no model was fitted to them)"
            )
    return None


def read_ids(table: Table, name: str) -> np.ndarray:
    """Ids as exact text. Whole numbers that were saved as floats lose their ``.0``."""
    ids = table.cells(name).astype(str)
    if (ids == "").any():
        raise InputError(f"{table.where(int((ids == '').argmax()), name)}: the id is missing.")
    if np.char.endswith(ids, ".0").all():
        return np.array([text[:-2] for text in ids.tolist()])
    return ids


def read_names(table: Table, name: str) -> np.ndarray:
    """The cells with single, plain spaces, as names that differ in those look alike."""
    codes, found = pd.factorize(table.cells(name))
    return np.array([" ".join(text.split()) for text in found])[codes]


def has_repeats(ids: np.ndarray) -> bool:
    return not pd.Index(ids).is_unique


def same_ids(
    ids: np.ndarray, facts: Mapping[str, np.ndarray | None], source: object
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number among the distinct ids, and each id's first row, for an average."""
    codes = pd.factorize(ids)[0]
    first = np.unique(codes, return_index=True)[1]
    for what, values in facts.items():
        if values is not None and (differ := values != values[first][codes]).any():
            raise InputError(
                f"{source}: the rows of the id {ids[differ.argmax()]} differ in their {what}, so "
                "they are not one example to average. Give each example an id of its own, or set "
                "cluster= in place of id=."
            )
    return codes, first


def _numbered(ids: np.ndarray) -> pd.Index:
    """The ids, each with how often it has come before."""
    series = pd.Series(ids.astype(str))
    return pd.MultiIndex.from_arrays([series, series.groupby(series).cumcount()])


def _from_zero(wanted: np.ndarray, ids: np.ndarray) -> bool:
    """Whether the ``ids`` are those wanted, less 1."""
    own, others = (pd.to_numeric(pd.Series(x), errors="coerce") for x in (ids, wanted))
    return bool(others.notna().all() and (others - 1).isin(own).all())


def match_ids(
    wanted: np.ndarray, ids: np.ndarray, source: object, other: object, spare: Any = ()
) -> np.ndarray:
    """For each of ``wanted``, its row among ``ids``. Only those in ``spare`` may be left over."""
    wanted, ids = wanted.astype(str), ids.astype(str)
    if np.array_equal(wanted, ids):
        return np.arange(len(ids))
    rows = _numbered(ids).get_indexer(_numbered(wanted))
    left = np.delete(ids, rows[rows >= 0])
    lacks, extra = wanted[rows < 0], left[~pd.Index(left).isin(np.asarray(spare).astype(str))]
    faults = [
        text.format(f"{len(found):,}", listing(found, 3))
        for text, found in (
            (f"lacks {{}} of the {len(wanted):,} examples ({{}})", lacks),
            ("has {} row(s) left over ({})", extra),
        )
        if len(found)
    ]
    if faults:
        advice = "id= names another column to match by, and drop= ignores one."
        if (len(lacks) or list(extra) == ["0"]) and _from_zero(wanted, ids):
            advice = "Its ids seem to count from 0 and the others from 1: add 1 to them."
        raise OtherExamples(
            f"Matched by id against {other}, {source} {' and '.join(faults)}. Every model needs "
            f"the same examples. {advice}"
        )
    return rows


def match_positions(wanted: int, count: int, source: object, other: object) -> np.ndarray:
    if wanted != count:
        raise OtherExamples(
            f"{source} has {count:,} rows, and {other} has {wanted:,}, so {abs(count - wanted):,} "
            "are unmatched. Every model needs the same examples. To match rows by id, give each "
            "file an id column."
        )
    return np.arange(count)


def check_agreement(
    differ: np.ndarray, what: str, ids: np.ndarray, source: object, other: object
) -> None:
    """Refuse rows that are matched and yet ``differ`` in something that describes the example."""
    if differ.any():
        raise OtherExamples(
            f"{source} and {other} disagree on the {what} of {differ.sum():,} of {len(differ):,} "
            f"examples ({listing(ids[differ], 3)}), so their rows are not the same examples. Give "
            "both the same ids, or the same order."
        )
