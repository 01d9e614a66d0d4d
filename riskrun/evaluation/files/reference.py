"""What is known about a file of predictions from outside it.

A :class:`Reference` holds examples that other models were evaluated on, usually a run's test split,
and matches a file's rows to them. ``riskrun predict`` leaves a note beside its output, of the input
that the predictions were made for, which :func:`check_provenance` reads.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from riskrun import files
from riskrun.data.examples import Examples
from riskrun.data.keys import InputKeys, ReadKeys
from riskrun.data.tables.reader import read_table
from riskrun.data.tables.table import Table
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.evaluation.checks.pairing import ExampleColumns, describe_difference
from riskrun.evaluation.files.long_frame import (
    DifferentExamples,
    ModelRows,
    has_repeats,
    read_ids,
)
from riskrun.evaluation.files.prediction_columns import PredictionTable
from riskrun.progress import log, silenced

#: The note's file. It is hidden, so that the predictions' folder holds no second table.
_NOTE = ".predicted.json"


@dataclass
class Reference:
    """Examples that other models were evaluated on, and that files must be matched to."""

    #: What messages call them.
    name: str
    #: The examples. If they come from a table, their ids are its row numbers from 1.
    examples: Examples
    task: Task
    #: The ids of the other splits. A file may have rows for them, which are left out.
    other_ids: np.ndarray = field(default_factory=lambda: np.arange(0))
    #: Whether the caller passes these examples' ``table`` as the table of the truth.
    own_table: bool = False
    #: Reads the table that they came from. Returns None if there is none, or it has changed.
    table: Callable[[], Table | None] = lambda: None
    #: The predictions that runs saved for them, by each run's folder and checkpoint.
    saved: dict[tuple[Path, str], np.ndarray] = field(default_factory=dict)
    #: Whether they are a run's split, so that a file may have been made for other rows.
    is_run: bool = False

    @property
    def rows(self) -> np.ndarray:
        """Each example's position in their ``table``."""
        return self.examples.ids.astype(np.int64) - 1

    @cached_property
    def by_number(self) -> ModelRows:
        """Rows with the examples' own ids, for a file's rows to be matched to."""
        return ModelRows.of_ids(self.name, self.examples.ids)

    def match(self, rows: ModelRows, column: str | None, is_named: bool) -> ModelRows:
        """A file's rows in the order of these examples.

        The file's id ``column`` may hold their row numbers, or the ids in the column of that name
        in their table. If both fit and they disagree, the user must have named it with ``id``.
        """
        if column is None or (table_ids := self._table_ids(column)) is None:
            return rows.matched_to(self.by_number, self.other_ids)
        numbered = None
        with suppress(InputError):
            numbered = rows.matched_to(self.by_number, self.other_ids)
        try:
            by_table = ModelRows.of_ids(self.name, table_ids[self.rows])
            matched = rows.matched_to(by_table, np.delete(table_ids, self.rows))
        except InputError:
            if numbered is None:
                raise
            return numbered
        if not (is_named or numbered is None or numbered.frame.index.equals(matched.frame.index)):
            raise InputError(
                f"{rows.name}: the column {column} may be that of the run's table, or hold row "
                f"numbers as splits.csv does. For the table's, set id={column}. Otherwise "
                "rename it to row."
            )
        return matched

    def _table_ids(self, name: str) -> np.ndarray | None:
        """Their table's column of this name, if it identifies every row."""
        with suppress(InputError):
            if name != "row" and (table := self.table()) and (column := table.match(name)):
                ids = read_ids(table, column)
                return None if has_repeats(ids) else ids
        return None


def note_provenance(
    predictions: Path, run: Path, checkpoint: str, given: Any, reading: Mapping[str, Any]
) -> None:
    """Record that a run's model made these predictions from the input ``given``."""
    path = files.full_path(given) if isinstance(given, str | os.PathLike) else None
    path = path if path is not None and path.is_file() else None
    record = {
        "predictions": predictions.name,
        "run": str(run.resolve()),
        "checkpoint": checkpoint,
        "input": path and str(path),
        "input_sha256": path and _sha256(path),
        "reading": ReadKeys.build(reading).plain(),
    }
    files.write_json(predictions.with_name(_NOTE), record)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_note(predictions: Path | str) -> dict[str, Any] | None:
    """None unless ``riskrun predict`` wrote this file, and its note is beside it."""
    if isinstance(predictions, Path):
        with suppress(OSError, ValueError, KeyError, TypeError):
            note = json.loads(predictions.with_name(_NOTE).read_text("utf-8"))
            return note if note["predictions"] == predictions.name else None
    return None


def _noted_input(note: Mapping[str, Any], rows: int) -> Table | None:
    """The input, if it is an unchanged table with a header and this many rows.

    Those may or may not count the rows that only ``predict`` keeps.
    """
    with suppress(OSError, InputError), silenced():
        if note["input"] and _sha256(path := Path(note["input"])) == note["input_sha256"]:
            for keys in (InputKeys, ReadKeys):
                if len(table := read_table(path, keys.pick(note["reading"]))) == rows:
                    return table if table.has_header else None
    return None


def without_extra_rows(predictions: Table, labelled: Table) -> Table:
    """Predictions for every row of the file ``labelled``, less the rows that its table lacks.

    ``riskrun predict`` keeps and numbers a file's empty rows, and other commands skip them. So the
    column ``row`` is numbered again. Any other table of predictions is returned as it is.
    """
    count, path = len(predictions), labelled.path
    if count <= len(labelled) or labelled.lines is None or not isinstance(path, Path):
        return predictions
    if "row" not in predictions.columns:
        return predictions
    numbers = predictions.numbers("row").values
    if not np.array_equal(np.sort(numbers), np.arange(1, count + 1)):
        return predictions
    with silenced():
        keys = InputKeys.pick(labelled.dialect.keys.plain())
        every_line = read_table(path, keys, asked=labelled.dialect.asked).lines
    if every_line is None or len(every_line) != count:
        return predictions
    lines = every_line[numbers.astype(np.int64) - 1]
    kept = np.flatnonzero(np.isin(lines, labelled.lines))
    extra = count - len(kept)
    log.info("%s: left out %d row(s) that are not data in %s.", predictions.path, extra, path)
    table = predictions.take(kept)
    table.columns["row"] = np.searchsorted(labelled.lines, lines[kept]) + 1.0
    return table


def check_provenance(
    model: PredictionTable,
    truth: PredictionTable | None,
    reference: Reference | None,
    dropped: list[str],
) -> None:
    """Refuse a file that ``riskrun predict`` made for other rows than those that are assessed.

    Its ids cannot show that, since they only number the rows of its own input.
    """
    if (note := _read_note(path := model.table.path)) is None:
        return
    data = None if truth is None else (truth.table, truth.rows)
    if reference is not None and (table := reference.table()) is not None:
        data = table, reference.rows
    finding = None
    if data is not None and (given := _noted_input(note, len(model.table))) is not None:
        inputs = ExampleColumns.of(given, model.rows, dropped)
        finding = describe_difference(inputs, ExampleColumns.of(*data))
    saved = reference.saved.get((Path(note["run"]), note["checkpoint"])) if reference else None
    if not (finding or dropped) and saved is not None and _differs_from_saved(model, saved):
        finding = f"{note['run']} predicts otherwise for the examples that are assessed"
    if finding:
        raise DifferentExamples(f"{path} was predicted for other rows than these: {finding}.")


def _differs_from_saved(model: PredictionTable, saved: np.ndarray) -> bool:
    """Whether its predictions differ by more than another device or precision would explain."""
    if model.prediction is None:
        return False
    if saved.dtype.kind == "f":
        error = abs(model.numbers(model.prediction) - saved)
        return bool((error > 0.05 * saved.std() + 1e-5 * abs(saved)).mean() > 0.1)
    labels = model.labels(model.prediction)
    return bool(np.isin(labels, saved).any() and (labels != saved).mean() > 0.1)
