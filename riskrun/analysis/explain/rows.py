"""The rows that are explained: their losses, intervals on any of them, and their split in two.

Slices are proposed on the *search rows* and tested on the *confirmation rows*. The search sees no
loss of a confirmation row, so the intervals hold however many slices it tried.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from riskrun.analysis.explain.slices import RowColumns
from riskrun.analysis.intervals import Interval, confine, estimate, within_range
from riskrun.analysis.keys import ExplainKeys, IntervalKeys
from riskrun.analysis.resampling import inflation_of, resampled_units, set_aside, units_of
from riskrun.bounds.approximate import delta_method, suits_delta_method
from riskrun.bounds.means import needs_no_bound
from riskrun.data.examples import ModelLosses
from riskrun.data.metadata import TableRows
from riskrun.data.randomness import generator
from riskrun.errors import InputError, listing
from riskrun.evaluation.loss_table import LossTable
from riskrun.risks import Risk

#: The search gains little from more rows than this, or from more cells.
MAX_SEARCH_ROWS, MAX_SEARCH_CELLS = 50_000, 5_000_000
#: With fewer search rows or confirmation rows than this, nothing could be found or confirmed.
MIN_ROWS = 20
#: Above this many rows the delta method agrees with the bootstrap, and is much quicker.
DELTA_METHOD_FROM = 2000


@dataclass
class ExplainedRows:
    """The losses of one model, or of two, on the same rows."""

    table: LossTable
    #: What the report calls these rows, such as "the test split".
    name: str
    #: ``[n, d]``, a run's encoded inputs for the error model, if they are a table's.
    features: np.ndarray | None = None
    #: Whether the rows were selected by their true class, as for a false-negative rate.
    selected_by_class: bool = False

    def __len__(self) -> int:
        return len(self.first.losses)

    @property
    def models(self) -> list[str]:
        return list(self.table.columns)

    @property
    def first(self) -> ModelLosses:
        return self.table.columns[self.models[0]]

    @property
    def losses(self) -> list[np.ndarray]:
        return [model.losses for model in self.table.columns.values()]

    @cached_property
    def columns(self) -> RowColumns:
        return RowColumns.of(self.first.examples)

    def take(self, rows: np.ndarray) -> "ExplainedRows":
        models = {name: model.take(rows) for name, model in self.table.columns.items()}
        features = None if self.features is None else self.features[rows]
        return replace(self, table=replace(self.table, columns=models), features=features)

    def can_certify(self, risk: Risk) -> bool:
        """Whether intervals for ``risk`` would be certified, rather than approximate."""
        is_bounded = self.table.bound is not None or needs_no_bound(risk)
        return is_bounded and not self.first.examples.dependent

    def interval(self, risk: Risk, rows: np.ndarray, delta: float, seed: int) -> Interval:
        """The risk on the indices ``rows``. For two models, the first's minus the second's.

        The interval fails with probability at most ``delta``.
        """
        if not len(rows):
            return Interval(np.nan)
        models = {name: model.take(rows) for name, model in self.table.columns.items()}
        if self.table.uncertified_reason or len(rows) < 2:
            first, *second = (float(risk(model.losses)) for model in models.values())
            return Interval(first - sum(second))
        if (units := units_of(self.first.examples)) is not None:
            # Keep the blocks of time that were cut from all the rows. A subset would get different
            # ones.
            for model in models.values():
                model.examples = replace(model.examples, clusters=units[rows], times=None)
        table, is_pair = replace(self.table, columns=models), len(models) == 2
        is_certified = self.can_certify(risk)
        if not is_certified and len(rows) > DELTA_METHOD_FROM and suits_delta_method(risk):
            own, losses = [*models.values()], table.matrix(self.models)
            found = delta_method(losses, risk, delta, resampled_units(own), inflation_of(own))
            if not is_pair:
                found[1:] = within_range(found[None, None, 1:], own, [risk], table.bound)[0, 0]
            return Interval(*found)
        if is_pair and is_certified:
            # Each pair of candidates would have its own slices, so delta is shared among pairs.
            delta /= math.comb(max(table.candidates, 2), 2)
            table.candidates = 2
        result = estimate(table, [risk], IntervalKeys(delta=delta, seed=seed), is_pair)
        return result.difference() if is_pair else result.of()


def split_rows(
    all_rows: ExplainedRows, other_rows: ExplainedRows | None, keys: ExplainKeys
) -> tuple[ExplainedRows, ExplainedRows, ExplainedRows]:
    """``all_rows`` within their loss bound, the search rows, and the confirmation rows.

    If there are enough ``other_rows``, such as a val split, they are searched and ``all_rows``
    confirm. Otherwise ``all_rows`` are split at random, in whole clusters or blocks of time.
    """
    _check_models(all_rows.table)
    if len(all_rows) < 2 * MIN_ROWS:
        raise InputError(
            f"{len(all_rows):,} rows are too few to explain. Give {2 * MIN_ROWS} or more."
        )
    loaded: dict[Any, list[TableRows]] = {}
    all_rows = _prepared(all_rows, keys, loaded)
    # Whatever rules out intervals on all the rows, such as weights, does so on any subset too.
    all_rows.table.uncertified_reason = next(iter(all_rows.table.reasons().values()), None)
    if other_rows is not None and len(other_rows) >= MIN_ROWS:
        search, confirmation = _prepared(other_rows, keys, loaded), all_rows
    else:
        share = min(0.5, MAX_SEARCH_ROWS / len(all_rows))
        is_searched = set_aside(all_rows.first.examples, share, keys.seed, all_rows.name)
        search = all_rows.take(np.flatnonzero(is_searched))
        search.name = "others that were set aside at random"
        confirmation = all_rows.take(np.flatnonzero(~is_searched))
    return all_rows, _subsampled(search, keys.seed), confirmation


def _check_models(table: LossTable) -> None:
    if len(table.columns) > 2:
        raise InputError(
            f"explain takes one model, or two to compare, and these are {len(table.columns)}: "
            f"{listing(table.columns, 8)}. Give fewer runs or files. In one file, name the losses "
            "with value=COLUMN or 'columns=[A,B]', and the other columns describe the rows."
        )
    if len(table.cohorts()) > 1:
        raise InputError(
            "These two models were evaluated on different examples, so no slice can compare them. "
            "Give the same new rows to both with data=."
        )


def _prepared(
    rows: ExplainedRows, keys: ExplainKeys, loaded: dict[Any, list[TableRows]]
) -> ExplainedRows:
    """The rows with their losses checked or clipped to the bound, and with their tables read.

    The tables are kept in ``loaded``, so that a large file is read once for all its splits.
    """
    first = rows.first
    if (metadata := first.examples.metadata) is not None:
        first = replace(first, examples=replace(first.examples, metadata=metadata.sharing(loaded)))
    table = replace(rows.table, columns=rows.table.columns | {rows.models[0]: first})
    table, bound, candidates = confine(table, keys)
    return replace(rows, table=replace(table, bound=bound, candidates=candidates))


def _subsampled(search: ExplainedRows, seed: int) -> ExplainedRows:
    width = max(len(search.columns.from_tables), 1)
    size = int(np.clip(MAX_SEARCH_CELLS / width, 5000, MAX_SEARCH_ROWS))
    if len(search) <= size:
        return search
    return search.take(np.sort(generator(seed, "searched").permutation(len(search))[:size]))
