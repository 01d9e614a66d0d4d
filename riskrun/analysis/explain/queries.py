"""A slice as a query for pandas, which is tried on the table as pandas itself reads it."""

import keyword
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun.analysis.explain.conditions import Condition, as_list, membership
from riskrun.analysis.explain.description import Rows
from riskrun.analysis.explain.features import Feature
from riskrun.analysis.explain.search import Slice
from riskrun.data.columns.cells import clean
from riskrun.data.columns.table import Table
from riskrun.data.described import Metadata, Part
from riskrun.progress import log

#: So many different words among a column's numbers are replaced in a query.
_FEW_WORDS = 10


def _spelt(name: object) -> str:
    """As riskrun's reader has a column's name."""
    return " ".join(clean(str(name)).split())


def _read(table: Table, names: set[str]) -> pd.DataFrame | None:
    """A file's columns, by pandas' defaults but for the delimiter, decimal mark and titles."""
    path, dialect = table.path, table.dialect
    if not isinstance(path, Path):
        return table.frame if isinstance(table.frame, pd.DataFrame) else None
    if path.suffix in (".parquet", ".pq"):
        return pd.read_parquet(path)
    if table.typed or dialect.header_line is None:
        return None
    return pd.read_csv(
        path,
        sep=r"\s+" if dialect.delimiter == " " else dialect.delimiter,
        decimal=table.marks.settled() or ".",
        skiprows=dialect.header_line - 1,
        usecols=lambda name: _spelt(name).replace(" ", "_") in {n.replace(" ", "_") for n in names},
    )


def _as_pandas_has(table: Table, names: set[str]) -> pd.DataFrame:
    """Where pandas cannot read the same rows, these are the cells that riskrun read."""
    with suppress(ValueError, OSError, ImportError):
        frame = _read(table, names)
        if frame is not None and len(frame) == len(table) and names <= set(map(_spelt, frame)):
            return frame
    rows = np.arange(len(table))
    return Metadata.by(Part(table, rows, sorted(names))).inputs(rows)


def _selects(query: str, frame: pd.DataFrame, wanted: np.ndarray) -> bool:
    try:
        found = frame.query(query, local_dict={}, global_dict={})
    except Exception:  # a form that does not suit the column's type can raise anything
        return False
    return isinstance(found, pd.DataFrame) and found.index.equals(frame.index[wanted])


def _reference(name: object) -> str:
    name = str(name)
    is_plain = name.isidentifier() and not keyword.iskeyword(name)
    return name if is_plain else f"`{name.replace('`', '``')}`"


def _forms(
    feature: Feature, condition: Condition, cells: pd.Series, wanted: np.ndarray
) -> Iterator[str]:
    """``cells`` are the different ones. At worst, those that are ``wanted`` are listed."""
    reference = _reference(cells.name)
    terms = feature.terms(reference)
    if feature.kind == "number":
        words = cells[pd.to_numeric(cells, "coerce").isna()].dropna()
        if 0 < len(words) <= _FEW_WORDS:
            terms.append(f"{reference}.replace({as_list(words)}, 'nan').astype('float64')")
    for term in terms:
        yield from condition.forms(term)
    is_open = wanted.mean() > 0.5
    listed = cells[wanted != is_open]
    yield membership(reference, listed.dropna().tolist(), listed.isna().any(), is_open)


@dataclass
class _Source:
    table: Table
    frame: pd.DataFrame

    def meets(self, feature: Feature, condition: Condition) -> np.ndarray:
        return feature.meets(condition, self.table, np.arange(len(self.table)))

    def query(self, feature: Feature, condition: Condition) -> str | None:
        """None if pandas has no way to say it."""
        column = self.table.find(feature.column, "by")
        name = next(name for name in self.frame if _spelt(name) == column)
        wanted = self.meets(feature, condition)
        codes = pd.factorize(self.frame[name], use_na_sentinel=False)[0]
        first = np.unique(2 * codes + wanted, return_index=True)[1]
        frame, wanted = self.frame.iloc[first].reset_index(drop=True), wanted[first]
        forms = _forms(feature, condition, frame[name], wanted)
        return next((form for form in forms if _selects(form, frame, wanted)), None)

    def by_index(self, wanted: np.ndarray) -> str:
        """A frame whose index cannot name these rows is taken with the index reset."""
        listed = as_list(self.frame.index[wanted])
        forms = (f"{name} in {listed}" for name in ("index", "ilevel_0"))
        numbered = f"ilevel_0 in {as_list(np.flatnonzero(wanted))}"
        return next((form for form in forms if _selects(form, self.frame, wanted)), numbered)


def _query(found: Slice, sources: dict[str, _Source]) -> str:
    queries = []
    for feature, condition in found.conditions:
        source = sources[feature.column]
        if (query := source.query(feature, condition)) is None:
            log.warning(
                "pandas cannot test column %r in a query, so a slice's lists the rows by index.",
                feature.column,
            )
            own = [pair for pair in found.conditions if sources[pair[0].column] is source]
            query = source.by_index(np.logical_and.reduce([source.meets(*pair) for pair in own]))
        queries.append(query)
    return " and ".join(dict.fromkeys(queries))


def queries_of(slices: list[Slice], rows: Rows) -> list[str]:
    """Each selects its slice among all the rows of the tables that ``rows`` come from."""
    tables = {f.column: rows.part(f.column).table for own in slices for f, _ in own.conditions}
    sources: dict[str, _Source] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas remarks on mixed types, and on forms of dates
        for table in {id(table): table for table in tables.values()}.values():
            columns = [column for column, own in tables.items() if own is table]
            names = {table.find(column, "by") for column in columns}
            sources |= dict.fromkeys(columns, _Source(table, _as_pandas_has(table, names)))
        return [_query(found, sources) for found in slices]
