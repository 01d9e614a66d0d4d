"""The long frame: one form for the rows of every evaluation file, and their alignment.

A file may be wide, long, one of several, or a tool's log. :meth:`Source.to_frame` turns each into a
DataFrame with a row for each of its rows, and those of these columns that it has:

- ``source``, ``row``: the :class:`Source`, and the position in its table.
- ``id``: the example. Rows of one model with the same id are *repeats* of that example.
- ``document``: a hash of the example's content, which a tool's log provides.
- ``groups``, ``weights``, ``clusters``, ``times``, ``classes``: as in ``Examples``.
- Whatever else the reader adds, such as ``model``, ``task`` and the losses.

:class:`ModelRows` holds one model's part of the frame. :meth:`ModelRows.matched_to` brings it into
the order of a leading model, and :func:`common_examples` checks that all models then have the same
examples. :class:`Repeats` averages over repeats.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.examples import Examples
from riskrun.data.metadata import Metadata
from riskrun.data.tables.roles import ROLE_KEYS
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, listing
from riskrun.evaluation.checks import DataWarning
from riskrun.evaluation.checks.pairing import (
    ExampleColumns,
    check_same_examples,
    find_reordered_key,
)
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.keys import ExampleKeys
from riskrun.progress import log

#: The fields on which all models' rows of one example must agree, each with its name in messages.
MUST_AGREE = {"groups": "group", "classes": "label", "weights": "weight"}

_TRAINING = ("train", "training")
_HELD_OUT = ("test", "testing", "val", "valid", "validation", "dev", "eval", "holdout")
_TRAINING_FLAGS = ("is train", "is training", "in train")
#: The name of a column of folds, and a cell of one that tidymodels or caret writes.
_FOLD_COLUMN = re.compile(r"(cv|k|test|val)? ?fold( (id|idx|index|no|number))?")
_FOLD_CELL = re.compile(r"Fold\d+(\.Rep\d+)?")


class DifferentExamples(InputError):
    """Rows that were to be paired are not the same examples."""


def read_ids(table: Table, name: str) -> np.ndarray:
    """Ids as exact text, in an object array. Whole numbers saved as floats lose their ``.0``."""
    ids = table.cells(name)
    if (missing := ids == "").any():
        raise InputError(f"{table.where(int(missing.argmax()), name)}: the id is missing.")
    if all(text.endswith(".0") for text in ids):
        return np.array([text[:-2] for text in ids], dtype=object)
    return ids


def read_names(table: Table, name: str) -> np.ndarray:
    """The cells in an object array, with any run of whitespace as one plain space."""
    codes, distinct = pd.factorize(table.cells(name))
    return np.array([" ".join(text.split()) for text in distinct], dtype=object)[codes]


def read_settings(table: Table, names: Sequence[str], separator: str) -> np.ndarray:
    """Each row's values in these columns as one text, such as ``lr=0.1, depth=3``."""
    pairs = [f"{name}=" + read_names(table, name) for name in names]
    return np.array([separator.join(row) for row in zip(*pairs, strict=True)], dtype=object)


def has_fractions(table: Table, name: str) -> bool:
    values = table.numbers(name).values
    return bool((np.isfinite(values) & (values != values.round())).any())


def has_repeats(ids: np.ndarray | None) -> bool:
    return ids is not None and len(pd.unique(ids)) < len(ids)


def training_rows_reason(table: Table, keys: ExampleKeys, rows: Any = slice(None)) -> str | None:
    """Why these rows get no interval, if some column marks any of them as training rows."""
    dropped = {table.match(name) for name in keys.drop or []}
    for name in (name for name in table.columns if name not in dropped):
        marks = _training_marks(table, name)
        if marks and pd.Index(table.cells(name)[rows]).isin(marks).any():
            return (
                f"the column {name} marks rows as training rows (remove them, or set "
                f"'drop=[{name}]' if no model was fitted to them)"
            )
    return None


def read_folds(table: Table, rows: np.ndarray, keys: ExampleKeys) -> np.ndarray | None:
    """Each row's fold, if a column shows that these rows come from a cross-validation."""
    dropped = {table.match(name) for name in keys.drop or []}
    for name in (name for name in table.columns if name not in dropped):
        is_named = _FOLD_COLUMN.fullmatch(usual.words(name))
        is_marked = is_named or _FOLD_CELL.fullmatch(str(table.columns[name][0]))
        if is_marked and len(pd.unique(folds := table.cells(name)[rows])) > 1:
            log.info("%s: %s holds folds. 'drop=[%s]' overrules this.", table.path, name, name)
            return folds
    return None


def _training_marks(table: Table, name: str) -> list[str]:
    """The column's values that mark training rows, if it is a column of splits."""
    words = usual.words(name)
    if words in _TRAINING_FLAGS:
        return [x for x in pd.unique(table.cells(name)) if x.lower() in ("true", "1", "yes")]
    if words != "split" and str(table.columns[name][0]).lower() not in _TRAINING + _HELD_OUT:
        return []
    values = pd.unique(table.cells(name))
    # Under another name, "train" may be a vehicle, unless the column has held-out rows too.
    is_split = words == "split" or any(x.lower() in _HELD_OUT for x in values)
    return [x for x in values if is_split and x.lower() in _TRAINING]


@dataclass(eq=False)
class Source:
    """A table that rows of the long frame come from."""

    table: Table
    #: The columns that are not compared with other models' tables, such as the model's results.
    not_compared: Sequence[str | None]
    #: The columns that describe each of its rows to a reader.
    metadata: Metadata
    #: The field of a tool's log that the column ``document`` is a hash of.
    document: str | None = None

    @cached_property
    def compared_columns(self) -> ExampleColumns:
        return ExampleColumns.of(self.table, without=self.not_compared)

    def to_frame(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        """Its part of the long frame. Each column is an array, one text for all rows, or None."""
        count = len(self.table)
        arrays = {"source": np.full(count, self), "row": np.arange(count)}
        for name, x in columns.items():
            if x is not None:
                arrays[name] = np.array([x], object).repeat(count) if isinstance(x, str) else x
        return pd.DataFrame({name: _series(array) for name, array in arrays.items()})


def _series(array: np.ndarray) -> pd.Series:
    """Text stays in Python objects, since converting it to pandas' strings and back is slow."""
    return pd.Series(array, dtype=object if array.dtype.kind in "OU" else None, copy=False)


@dataclass
class ModelRows:
    """One model's rows of the long frame, or those of a table of the truth."""

    #: What messages call them.
    name: str
    #: Its index has each row's position in the concatenated ``pieces``.
    frame: pd.DataFrame
    #: The rows as they were first read: each source, with the positions in its table.
    pieces: list[tuple[Source, np.ndarray]]
    #: The tables' columns that differ between averaged repeats, and so identify no example.
    varying: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, name: str, frame: pd.DataFrame) -> "ModelRows":
        sources, rows = frame["source"].to_numpy(), frame["row"].to_numpy()
        starts = np.flatnonzero(sources[1:] != sources[:-1]) + 1
        pieces = zip(sources[np.r_[0, starts]], np.split(rows, starts), strict=True)
        return cls(name, frame.reset_index(drop=True), list(pieces))

    @classmethod
    def of_ids(cls, name: str, ids: np.ndarray) -> "ModelRows":
        """Rows for examples that come from no file, so that other rows can be matched to them."""
        return cls(name, pd.DataFrame({"id": _series(ids.astype(str))}), [])

    def __len__(self) -> int:
        return len(self.frame)

    def get(self, column: str) -> np.ndarray | None:
        return self.frame[column].to_numpy() if column in self.frame else None

    @property
    def ids(self) -> np.ndarray | None:
        return self.get("id")

    def take(self, positions: np.ndarray) -> "ModelRows":
        return replace(self, frame=self.frame.take(positions))

    def assign(self, **columns: np.ndarray) -> "ModelRows":
        new = {name: _series(array).set_axis(self.frame.index) for name, array in columns.items()}
        return replace(self, frame=self.frame.assign(**new))

    def examples(self) -> Examples:
        """Examples with these rows' ids, or else with their row numbers from 1."""
        return Examples(np.arange(1, len(self) + 1) if self.ids is None else self.ids.astype(str))

    def metadata(self) -> Metadata:
        stacked = Metadata.stacked([source.metadata.take(rows) for source, rows in self.pieces])
        return stacked.take(self.frame.index.to_numpy())

    @cached_property
    def compared_columns(self) -> ExampleColumns:
        """The columns that all of its tables have, and that may identify the examples."""
        if not self.pieces:
            return ExampleColumns(self.name, {})
        parts = [(source.compared_columns.columns, rows) for source, rows in self.pieces]
        first, order = self.pieces[0][0].compared_columns, self.frame.index.to_numpy()
        columns = {
            name: np.concatenate([cells[name][rows] for cells, rows in parts])[order]
            for name in first.columns
            if name not in self.varying and all(name in cells for cells, _ in parts)
        }
        return ExampleColumns(self.name, columns, first.counters)

    def matched_to(self, leader: "ModelRows", optional_ids: Iterable[Any] = ()) -> "ModelRows":
        """These rows in the order of ``leader``: by id if both have ids, and otherwise by position.

        Only rows with ``optional_ids`` may be left over.
        """
        if self is leader:
            return self
        if self.ids is not None and leader.ids is not None:
            return self.take(_match_ids(self.name, self.ids, leader.name, leader.ids, optional_ids))
        if len(self) != len(leader):
            raise DifferentExamples(
                f"{self.name} has {len(self):,} rows, and {leader.name} has {len(leader):,}, so "
                f"{abs(len(self) - len(leader)):,} are unmatched. Every model needs the same "
                "examples. To match rows by id, give each file an id column."
            )
        return self

    def reordered_like(self, leader: "ModelRows") -> "ModelRows":
        """Match rows without ids by a shared column, if it shows that the orders differ."""
        if self is leader or self.ids is not None:
            return self
        if (key := find_reordered_key(leader.compared_columns, self.compared_columns)) is None:
            return self
        message = "%s and %s are matched by %s, as their rows' orders differ."
        log.info(message, self.name, leader.name, key.name)
        return self.take(_match_ids(self.name, key.right, leader.name, key.left))


def _match_ids(
    name: str, ids: np.ndarray, leader: str, wanted: np.ndarray, optional: Iterable[Any] = ()
) -> np.ndarray:
    """The position in ``ids`` of each wanted id. An id's k-th repeat is matched with its k-th."""
    if np.array_equal(wanted, ids):
        return np.arange(len(ids))
    examples = pd.factorize(np.concatenate([ids, wanted]))[0]
    own, leading = (
        pd.MultiIndex.from_arrays([codes, pd.Series(codes).groupby(codes).cumcount()])
        for codes in np.split(examples, [len(ids)])
    )
    positions = own.get_indexer(leading)
    missing, unused = wanted[positions < 0], np.delete(ids, positions[positions >= 0])
    extra = unused[~pd.Index(unused).isin(np.asarray(optional).astype(str))]
    faults = []
    if len(missing):
        faults += [
            f"lacks {len(missing):,} of the {len(wanted):,} examples ({listing(missing, 3)})"
        ]
    if len(extra):
        faults += [f"has {len(extra):,} row(s) left over ({listing(extra, 3)})"]
    if not faults:
        return positions
    advice = "id= names another column to match by, and drop= ignores one."
    numbers, wanted_numbers = (pd.to_numeric(pd.Series(x), errors="coerce") for x in (ids, wanted))
    is_shifted = wanted_numbers.notna().all() and (wanted_numbers - 1).isin(numbers).all()
    if is_shifted and (len(missing) or list(extra) == ["0"]):
        advice = "Its ids seem to count from 0 and the others from 1: add 1 to them."
    raise DifferentExamples(
        f"Matched by id against {leader}, {name} {' and '.join(faults)}. Every model needs the "
        f"same examples. {advice}"
    )


def common_examples(
    models: Sequence[ModelRows], examples: Examples
) -> tuple[Examples, DataWarning | None]:
    """Check that matched rows are the same examples, and add their groups, weights and so on.

    Each field comes from the first model that has it. Returns the examples, and any warning.
    """
    _check_documents(models, examples.ids)
    warning = _check_shared_columns(models)
    fields: dict[str, Any] = {}
    for role in [*ROLE_KEYS, "classes"]:
        having = [(rows.name, values) for rows in models if (values := rows.get(role)) is not None]
        if not having:
            continue
        (first, values), *others = having
        for name, other in others if role in MUST_AGREE else ():
            check_agreement(other != values, MUST_AGREE[role], examples.ids, name, first)
        fields[role] = values.astype(str if values.dtype == object else values.dtype)
    return replace(examples, **fields), warning


def check_agreement(differ: np.ndarray, what: str, ids: np.ndarray, name: str, other: str) -> None:
    """Refuse matched rows of two sources that ``differ`` in a property of the example."""
    if differ.any():
        raise DifferentExamples(
            f"{name} and {other} disagree on the {what} of {differ.sum():,} of {len(differ):,} "
            f"examples ({listing(ids[differ], 3)}), so their rows are not the same examples. Give "
            "both the same ids, or the same order."
        )


def _check_documents(models: Sequence[ModelRows], ids: np.ndarray) -> None:
    """Refuse logs whose ids agree while their documents differ. Each tool has its own hash."""
    first_with: dict[str | None, ModelRows] = {}
    for rows in (rows for rows in models if "document" in rows.frame):
        what = rows.pieces[0][0].document
        first = first_with.setdefault(what, rows)
        if (differ := np.asarray(rows.get("document") != first.get("document"))).any():
            raise InputError(
                f"{rows.name} and {first.name} disagree on the {what} of {differ.sum():,} of "
                f"{len(differ):,} examples ({listing(ids[differ], 3)}), so they were not given the "
                "same inputs. Run them on the same data. If only the wording differs, "
                f"'drop=[{what}]' pairs them anyway."
            )


def _check_shared_columns(models: Sequence[ModelRows]) -> DataWarning | None:
    """Compare each model with every earlier one that was the first to have some column."""
    if len(models) < 2:
        return None
    columns = [rows.compared_columns for rows in models]
    first_with = {name: k for k in reversed(range(len(models))) for name in columns[k].columns}
    warnings = []
    for i, j in combinations(range(len(models)), 2):
        if i in first_with.values():
            by_id = models[i].ids is not None and models[j].ids is not None
            warnings.append(check_same_examples(columns[i], columns[j], by_id))
    return next(filter(None, warnings), None)


class Repeats:
    """Rows grouped by their id, in order to average each example's repeats.

    ``constant`` has arrays in which the repeats of an example must not differ, by their names in a
    message about ``source``.
    """

    def __init__(self, ids: np.ndarray, constant: Mapping[str, Any], source: str) -> None:
        self._examples = pd.factorize(ids)[0]
        #: The position of each example's first row.
        self.first = np.unique(self._examples, return_index=True)[1]
        for what, values in constant.items():
            if values is not None and (differ := self.differ(values)).any():
                raise InputError(
                    f"{source}: the rows of the id {ids[differ.argmax()]} differ in their {what}, "
                    "so they are not one example to average. Give each example an id of its own, "
                    "or set cluster= in place of id=."
                )

    def differ(self, values: np.ndarray) -> np.ndarray:
        """A mask of the rows whose value is not that of their example's first row."""
        return values != values[self.first][self._examples]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Each example's mean, in the order of :attr:`first`."""
        return np.bincount(self._examples, values) / np.bincount(self._examples)

    @staticmethod
    def caveat(id_column: str) -> str:
        return (
            f"Rows with the same {id_column} were averaged, so each risk is that of the averages."
        )


def warn_of_repeated_ids(ids: np.ndarray, column: str) -> None:
    """Warn that repeats count as clusters, as happens unless the key ``id`` names their column."""
    log.warning(
        f"Ids repeat in {column}: {len(ids):,} rows have {len(pd.unique(ids)):,} different ones. "
        "Rows with one id are not independent, so they are resampled together, with no guarantee. "
        f"id={column} averages them. If they are independent, set 'drop=[{column}]'."
    )
