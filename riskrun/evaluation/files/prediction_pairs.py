"""Holding the matched rows of files of predictions against everything else that they share."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from riskrun.data.reading.reader import Table
from riskrun.evaluation import checks
from riskrun.evaluation.checks import DataWarning, Rows
from riskrun.evaluation.files import matching
from riskrun.evaluation.files.prediction_layout import Sheet
from riskrun.evaluation.files.prediction_rows import Beside
from riskrun.evaluation.provenance import Provenance
from riskrun.keys.assessment import PredictionKeys


def _rows(sheet: Sheet, keys: PredictionKeys, matched: bool = True) -> Rows:
    without = [sheet.target, sheet.id, *sheet.answers, *(keys.drop or [])]
    return Rows.of(sheet.table, sheet.rows if matched else None, without)


def prefer_shared_ids(sheets: Sequence[Sheet], keys: PredictionKeys) -> None:
    """Where no table has ids, match by a column that shows their orders to differ."""
    if len(sheets) < 2 or any(sheet.ids for sheet in sheets):
        return
    first, *others = (_rows(sheet, keys, matched=False) for sheet in sheets)
    for sheet, other in zip(sheets[1:], others, strict=True):
        name = checks.better_id(first, other) if len(sheet.table) == len(sheets[0].table) else None
        if name is not None and all(each.table.match(name) for each in sheets):
            for each in sheets:
                each.ids = [str(each.table.match(name))]
            return


def _same_groups(sheets: Sequence[Sheet], keys: PredictionKeys) -> DataWarning | None:
    names = matching.named_columns(keys, "groups") or ["group"]
    for name in (name for name in names if name not in (keys.drop or [])):
        having = [
            Rows(sheet.source, {name: sheet.table.cells(column)[sheet.rows]})
            for sheet in sheets
            if (column := sheet.table.match(name))
        ]
        for other in having[1:]:
            if finding := checks.same_table(having[0], other):
                return DataWarning(finding, "Give both the same ids, or the same order.")
    return None


def check_pairs(
    sheets: Sequence[Sheet], keys: PredictionKeys, beside: Beside | None
) -> DataWarning | None:
    """Refuse rows that are shown to be different examples, or return the first doubt."""
    if len(sheets) < 2 and beside is None:
        return None
    for sheet in sheets:
        if sheet.predicts:
            _check_provenance(sheet, sheets, keys, beside)
        elif beside is not None and not beside.own_table:
            _check_truth(sheet, keys, beside)
    sides, seen = [], set[str]()
    for sheet in sheets:  # a table is held against those that were the first to have some column
        rows = _rows(sheet, keys)
        sides.append((rows, sheet.id is not None, not seen >= rows.columns.keys()))
        seen |= rows.columns.keys()
    doubts = [
        checks.same_examples(first, second, first_by_id and second_by_id)
        for (first, first_by_id, is_new), (second, second_by_id, _) in combinations(sides, 2)
        if is_new
    ]
    if beside is not None and seen and (table := beside.table()) is not None:
        own = Rows.of(table, beside.rows)
        doubts += [checks.same_examples(rows, own, by_id=True) for rows, _, _ in sides]
    return next(filter(None, [*doubts, _same_groups(sheets, keys)]), None)


def _check_truth(sheet: Sheet, keys: PredictionKeys, beside: Beside) -> None:
    """A table of the truth may add columns to a run's examples, and cannot replace those."""
    if (table := beside.table()) is None:
        return
    named = [name for role in matching.DESCRIBED_BY for name in matching.named_columns(keys, role)]
    given = Rows.of(sheet.table, sheet.rows, [sheet.id, "group", *named, *(keys.drop or [])])
    if finding := checks.same_table(given, Rows.of(table, beside.rows)):
        raise matching.OtherExamples(
            f"{finding}, so they are not the same examples, unless drop= should ignore that column."
        )


def _data_of(sheets: Sequence[Sheet], beside: Beside | None) -> tuple[Table, np.ndarray] | None:
    """The table of the examples themselves, and their rows in it."""
    if beside is not None and (table := beside.table()) is not None:
        return table, beside.rows
    return next(((sheet.table, sheet.rows) for sheet in sheets if not sheet.predicts), None)


def _other_predictions(sheet: Sheet, saved: np.ndarray) -> bool:
    """Whether a model's predictions differ by more than another device or precision explains."""
    if saved.dtype.kind == "f":
        own = sheet.numbers(str(sheet.prediction))
        return bool((abs(own - saved) > 0.05 * saved.std() + 1e-5 * abs(saved)).mean() > 0.1)
    own = sheet.labels(str(sheet.prediction))
    return bool(np.isin(own, saved).any() and (own != saved).mean() > 0.1)


def _check_provenance(
    sheet: Sheet, sheets: Sequence[Sheet], keys: PredictionKeys, beside: Beside | None
) -> None:
    """``riskrun predict`` numbers the rows of its own input, which need not be these examples."""
    path = sheet.table.path
    if not isinstance(path, Path) or (origin := Provenance.of(path)) is None:
        return
    finding, data = None, _data_of(sheets, beside)
    saved = beside.saved.get((origin.run, origin.checkpoint)) if beside else None
    if data is not None and (given := origin.input_table(len(sheet.table))) is not None:
        ours = Rows.of(given, sheet.rows, keys.drop or [])
        finding = checks.same_table(ours, Rows.of(*data))
    can_compare = not (finding or keys.drop) and sheet.prediction
    if can_compare and saved is not None and _other_predictions(sheet, saved):
        finding = f"{origin.run} predicts otherwise for the examples that are assessed"
    if finding:
        raise matching.OtherExamples(
            f"{sheet.source} was predicted for other rows than these: {finding}."
        )
