"""Which row of each file of predictions is which example."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from riskrun.data.reading.reader import Table
from riskrun.data.task import Task
from riskrun.errors import InputError, listing
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files import matching
from riskrun.evaluation.files.prediction_layout import Sheet
from riskrun.evaluation.loss_table import Examples, LossTable, ModelLosses
from riskrun.progress import log


@dataclass
class Beside:
    """Examples that other models were run on. ``spare`` has the ids of their other splits."""

    name: str
    examples: Examples
    task: Task
    spare: np.ndarray = field(default_factory=lambda: np.arange(0))
    #: Whether the truth is the table that they came from, whose row numbers are their ids.
    own_table: bool = False
    #: Reads the table that they came from, if there is one and it is still as it was.
    table: Callable[[], Table | None] = lambda: None
    #: The predictions that runs saved for them, by each run's folder and checkpoint.
    saved: dict[tuple[Path, str], np.ndarray] = field(default_factory=dict)
    #: Whether they are a run's split, and so may be other rows than a file was made for.
    is_run: bool = False

    @property
    def rows(self) -> np.ndarray:
        """Each example's row in their ``table``."""
        return self.examples.ids.astype(np.int64) - 1

    def own_ids(self, name: str) -> np.ndarray | None:
        """The column of this name in their ``table``, if it can serve as ids."""
        with suppress(InputError):
            if name != "row" and (table := self.table()) and (column := table.match(name)):
                ids = matching.read_ids(table, column)
                return None if matching.has_repeats(ids) else ids
        return None


def repeated_ids(sheets: Sequence[Sheet]) -> tuple[str, np.ndarray] | None:
    for sheet in sheets:
        # A table of the truth may be the whole data, with columns of every kind.
        for name in sheet.ids if sheet.predicts else set(sheet.ids) & {sheet.id}:
            if matching.has_repeats(ids := sheet.table.cells(name).astype(str)[sheet.rows]):
                return name, ids
    return None


def _own_ids(sheet: Sheet, wanted: np.ndarray | None = None) -> np.ndarray | None:
    """Choose the sheet's id column: one that holds the ``wanted`` ids, or else has no repeats."""
    found = {name: matching.read_ids(sheet.table, name) for name in sheet.ids}
    fits = [n for n, ids in found.items() if wanted is not None and set(wanted) <= set(ids)]
    unique = [name for name, ids in found.items() if not matching.has_repeats(ids)]
    sheet.id = next(iter([*fits, *unique, *found]), None)
    return None if sheet.id is None else found[sheet.id]


def _rows_in_run(sheet: Sheet, ids: np.ndarray, beside: Beside, named: bool) -> np.ndarray:
    """A run's ids are row numbers, and a file may have those or the ids of the run's table."""
    wanted, name, whose = beside.examples.ids, str(sheet.id), (sheet.source, beside.name)
    if (own := beside.own_ids(name)) is None:
        return matching.match_ids(wanted, ids, *whose, beside.spare)
    by_number, at = None, beside.rows
    with suppress(InputError):
        by_number = matching.match_ids(wanted, ids, *whose, beside.spare)
    try:
        by_own = matching.match_ids(own[at], ids, *whose, np.delete(own, at))
    except InputError:
        if by_number is None:
            raise
        return by_number
    if not (named or by_number is None or np.array_equal(by_own, by_number)):
        raise InputError(
            f"{sheet.source}: the column {name} may be that of the run's table, or hold row "
            f"numbers as splits.csv does. For the table's, set id={name}. Else rename it to row."
        )
    return by_own


def match_rows(
    sheets: list[Sheet], key: list[Sheet], beside: Beside | None, named: bool = False
) -> Examples:
    """Set each sheet's rows. The examples are those ``beside``, or else the first model's.

    ``named`` says that the user named the column of ids.
    """
    if beside is not None:
        examples, other, by_id = beside.examples, beside.name, True
        for sheet in sheets:
            sheet.ids.sort(key=lambda name: name != "row")
    else:
        # A file without ids is in the order of the truth, or else of the first that has some.
        having = [sheet for sheet in sheets if sheet.ids]
        if having and len(having) < len(sheets):
            having[:0] = [s for s in key if s.ids and len(s.table) == len(having[0].table)]
        first, by_id = (having or sheets)[0], bool(having)
        # The first file's own row numbers are no ids if the other files share a real one.
        shared = [name for name in first.ids if all(name in s.ids for s in sheets + key if s.ids)]
        for sheet in sheets + key if shared else []:
            sheet.ids.sort(key=lambda name: (name not in shared, name == "row"))
        ids = _own_ids(first)
        examples = Examples(np.arange(1, len(first.table) + 1) if ids is None else ids)
        other = first.source
    numbered = beside is not None or usual.words(first.id or "") == "row"
    wanted = examples.ids.astype(str)

    def rows_of(sheet: Sheet) -> np.ndarray:
        if (ids := _own_ids(sheet, wanted) if by_id else None) is None:
            return matching.match_positions(len(wanted), len(sheet.table), sheet.source, other)
        if beside is None:
            return matching.match_ids(wanted, ids, sheet.source, other)
        return _rows_in_run(sheet, ids, beside, named)

    for sheet in sheets:
        sheet.rows = rows_of(sheet)
        if spare := len(sheet.table) - len(wanted):
            log.info("%s: %s rows of other splits are left out.", sheet.source, f"{spare:,}")
    for sheet in key:
        # The examples' ids may be the row numbers of the truth, unless its own ids fit them.
        counts = numbered and set(wanted) <= set(np.arange(1, len(sheet.table) + 1).astype(str))
        with suppress(InputError) if counts else nullcontext():
            if sheet.ids or not counts:
                sheet.rows = rows_of(sheet)
        if not len(sheet.rows):
            sheet.id, sheet.rows = "row number", wanted.astype(np.int64) - 1
    return examples


def warn_of_order(sheets: Sequence[Sheet], beside: Beside | None) -> None:
    """Rows that are matched by position are confirmed only by targets on both sides."""
    checked = sum(sheet.target is not None for sheet in sheets) + (beside is not None) > 1
    unsure = [sheet.source for sheet in sheets if not (sheet.id or (sheet.target and checked))]
    has_files = any(isinstance(sheet.table.path, Path) for sheet in sheets)
    if unsure and (beside or (has_files and len(sheets) > 1)):
        log.warning("%s: no ids or targets confirm the order of the rows.", listing(unsure, 3))


def averaged(table: LossTable, examples: Examples, name: str) -> LossTable:
    """The mean loss of each id."""
    facts = {"target": examples.truth, "group": examples.groups, "weight": examples.weights}
    codes, first = matching.same_ids(examples.ids, facts | {"cluster": examples.clusters}, name)
    kept, sizes = examples.take(first), np.bincount(codes)
    columns = {
        model: ModelLosses(
            np.bincount(codes, c.losses) / sizes,
            kept,
            c.accuracy,
            uncertified_reason=c.uncertified_reason,
        )
        for model, c in table.columns.items()
    }
    caveats = [*table.caveats, matching.AVERAGED.format(name)]
    return replace(
        table, columns=columns, caveats=caveats, loss=f"averaged_{table.loss}", binary=False
    )
