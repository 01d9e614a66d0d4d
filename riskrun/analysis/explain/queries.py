"""A slice as a string for ``DataFrame.query``, which selects exactly the slice's rows.

pandas may read a file differently from riskrun, such as numbers as text. So the user's table is
read again as pandas reads it, and for each condition several forms of query are tried on it, the
simplest first, until one selects the right rows.
"""

import keyword
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun.analysis.explain.slices import (
    Condition,
    RowColumns,
    Slice,
    SliceFeature,
    list_literal,
    membership_query,
)
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.tables.cells import clean
from riskrun.data.tables.table import Table
from riskrun.progress import log

#: A query replaces at most this many distinct words, such as "?", among a column's numbers.
MAX_REPLACED_WORDS = 10

_AS_DATES = ["{}", "{}.astype('datetime64[ns]')", "{}.astype('str').astype('datetime64[ns]')"]
#: For each kind of feature, the expressions that may give its values from a column ``{}``.
_EXPRESSIONS = {
    "number": ["{}", "{}.astype('float64')"],
    "category": ["{}"],
    "words": ["{}"],
    "length": ["{}.str.len()", "{}.fillna('').str.strip().str.len()"],
    "date": _AS_DATES,
    "month": [f"{date}.dt.month" for date in _AS_DATES],
    "weekday": [f"{date}.dt.day_of_week" for date in _AS_DATES],
    "hour": [f"{date}.dt.hour" for date in _AS_DATES],
}


def queries_of(slices: list[Slice], rows: RowColumns) -> list[str]:
    """A query for each slice, valid on all rows of the tables that ``rows`` come from."""
    tables = {column: rows.part(column).table for found in slices for column in found.columns}
    views: dict[str, _PandasView] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns of mixed types and of date formats
        for table in {id(table): table for table in tables.values()}.values():
            columns = [column for column in tables if tables[column] is table]
            names = {table.find(column, "by") for column in columns}
            views |= dict.fromkeys(columns, _PandasView(table, _as_frame(table, names)))
        return [_slice_query(found, views) for found in slices]


@dataclass
class _PandasView:
    """The same rows as riskrun read them, in ``table``, and as pandas does, in ``frame``."""

    table: Table
    frame: pd.DataFrame

    def matches(self, feature: SliceFeature, condition: Condition) -> np.ndarray:
        return feature.matches(condition, self.table, np.arange(len(self.table)))

    def condition_query(self, feature: SliceFeature, condition: Condition) -> str | None:
        """The simplest query that selects the condition's rows, or None if none does."""
        column = self.table.find(feature.column, "by")
        name = next(name for name in self.frame if _normalised(name) == column)
        wanted = self.matches(feature, condition)
        # One row for each pair of a value and an outcome is enough to check a query.
        codes = pd.factorize(self.frame[name], use_na_sentinel=False)[0]
        distinct = np.unique(2 * codes + wanted, return_index=True)[1]
        frame, wanted = self.frame.iloc[distinct].reset_index(drop=True), wanted[distinct]
        queries = _possible_queries(feature, condition, frame[name], wanted)
        return next((query for query in queries if _selects(query, frame, wanted)), None)

    def index_query(self, wanted: np.ndarray) -> str:
        """A query that lists rows by index, or by position if the index cannot identify them."""
        labels = list_literal(self.frame.index[wanted])
        queries = (f"{name} in {labels}" for name in ("index", "ilevel_0"))
        by_position = f"ilevel_0 in {list_literal(np.flatnonzero(wanted))}"
        return next((q for q in queries if _selects(q, self.frame, wanted)), by_position)


def _slice_query(found: Slice, views: dict[str, _PandasView]) -> str:
    queries = []
    for feature, condition in found.conditions:
        view = views[feature.column]
        if (query := view.condition_query(feature, condition)) is None:
            log.warning(
                "A pandas query cannot test column %r, so a slice's query lists its rows by index.",
                feature.column,
            )
            masks = [view.matches(f, c) for f, c in found.conditions if views[f.column] is view]
            query = view.index_query(np.logical_and.reduce(masks))
        queries.append(query)
    return " and ".join(dict.fromkeys(queries))


def _possible_queries(
    feature: SliceFeature, condition: Condition, cells: pd.Series, wanted: np.ndarray
) -> Iterator[str]:
    """Queries to try on a column's distinct ``cells``. The last lists the ``wanted`` ones."""
    column = _quoted(str(cells.name))
    expressions = [template.format(column) for template in _EXPRESSIONS[feature.kind]]
    if feature.kind == "number":
        words = cells[pd.to_numeric(cells, "coerce").isna()].dropna()
        if 0 < len(words) <= MAX_REPLACED_WORDS:
            expressions.append(f"{column}.replace({list_literal(words)}, 'nan').astype('float64')")
    for expression in expressions:
        yield from condition.queries(expression)
    negated = wanted.mean() > 0.5  # if so, listing the other values is shorter
    listed = cells[wanted != negated]
    yield membership_query(column, listed.dropna().tolist(), listed.isna().any(), negated)


def _quoted(name: str) -> str:
    is_plain = name.isidentifier() and not keyword.iskeyword(name)
    return name if is_plain else f"`{name.replace('`', '``')}`"


def _selects(query: str, frame: pd.DataFrame, wanted: np.ndarray) -> bool:
    try:
        selected = frame.query(query, local_dict={}, global_dict={})
    except Exception:  # a query that does not suit the column's type can raise anything
        return False
    return isinstance(selected, pd.DataFrame) and selected.index.equals(frame.index[wanted])


def _as_frame(table: Table, names: set[str]) -> pd.DataFrame:
    """These columns as pandas reads them or, if it does not find the same rows, as riskrun did."""
    with suppress(ValueError, OSError, ImportError):
        frame = _read_with_pandas(table, names)
        if frame is not None and len(frame) == len(table) and names <= set(map(_normalised, frame)):
            return frame
    rows = np.arange(len(table))
    return Metadata.by(TableRows(table, rows, sorted(names))).inputs(rows)


def _read_with_pandas(table: Table, names: set[str]) -> pd.DataFrame | None:
    """With pandas' defaults, except for the delimiter, the decimal mark and the header's line."""
    path, dialect = table.path, table.dialect
    if not isinstance(path, Path):
        return table.frame if isinstance(table.frame, pd.DataFrame) else None
    if path.suffix in (".parquet", ".pq"):
        return pd.read_parquet(path)
    if table.typed or dialect.header_line is None:
        return None
    wanted = {name.replace(" ", "_") for name in names}
    return pd.read_csv(
        path,
        sep=r"\s+" if dialect.delimiter == " " else dialect.delimiter,
        decimal=table.marks.settled() or ".",
        skiprows=dialect.header_line - 1,
        usecols=lambda name: _normalised(name).replace(" ", "_") in wanted,
    )


def _normalised(name: object) -> str:
    """A column's name as riskrun's reader spells it."""
    return " ".join(clean(str(name)).split())
