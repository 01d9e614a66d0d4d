"""A loss table from predictions, alone or on the examples of other models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from riskrun.assessment import matching
from riskrun.assessment.loss_table import Column, Examples, LossTable
from riskrun.assessment.model_files import announce, find_files, model_names, read_file, read_files
from riskrun.assessment.prediction_layout import Sheet, lay_out
from riskrun.assessment.predictions import (
    FLOOR,
    as_number,
    classify,
    in_order,
    respell,
    warn_of_spellings,
)
from riskrun.data.frames import as_table
from riskrun.data.reader import Table
from riskrun.data.roles import is_order
from riskrun.data.split import Task
from riskrun.errors import InputError, listing
from riskrun.keys.assessment import PredictionKeys
from riskrun.progress import log
from riskrun.training.losses import Loss, LossFunction, resolve_loss

AnyLoss = str | Loss | LossFunction


@dataclass
class Beside:
    """Examples that other models were run on. ``spare`` has the ids of their other splits."""

    name: str
    examples: Examples
    task: Task
    spare: np.ndarray = field(default_factory=lambda: np.arange(0))
    #: Whether the truth is the table that they came from, whose row numbers are their ids.
    own_table: bool = False


def table_of(name: str, rows: Any) -> Table:
    """Predictions in memory: a frame, a dict of columns, or one array of classes or values."""
    if not (hasattr(rows, "columns") or isinstance(rows, Mapping)):
        rows = rows.detach().cpu().numpy() if isinstance(rows, torch.Tensor) else np.asarray(rows)
        if rows.ndim == 2 and rows.shape[1] > 1:
            rows = {f"probability_{k}": column for k, column in enumerate(rows.T)}
        else:
            rows = {"prediction": rows.reshape(-1)}
    return replace(as_table(rows), path=name)


def _needs_classes(loss: AnyLoss) -> bool | None:
    """None if the loss leaves it open."""
    if not isinstance(loss, str | Loss) or loss == "auto":
        return None
    try:
        kind = resolve_loss(loss, Task([], [])).task
    except InputError:
        resolve_loss(loss, Task([]))
        return False
    return None if kind == "any" else True


@dataclass(kw_only=True)
class PredictionFiles(PredictionKeys):
    """Which columns of ``predictions`` and ``truth`` are what. By default, the names tell."""

    def tables(self) -> dict[str, Table]:
        paths = find_files(self.predictions, "predictions", self.truth) if self.predictions else []
        names = model_names(paths) if paths else []
        return dict(zip(names, read_files(paths, self), strict=True))

    def read(
        self,
        loss: AnyLoss = "auto",
        beside: Beside | None = None,
        tables: Mapping[str, Table] | None = None,
        truth: Table | None = None,
        classifies: bool | None = None,
        by_order: bool = False,
    ) -> tuple[LossTable | None, Examples]:
        """The models' losses, if there are any models, and the examples as the files describe them.

        ``tables`` and ``truth`` stand in for the files. ``by_order`` vouches for their rows' order.
        """
        tables = self.tables() if tables is None else tables
        truth = read_file(self.truth, self) if self.truth else truth
        sheets = {name: lay_out(table, self) for name, table in tables.items()}
        key = [] if truth is None else [lay_out(truth, self, predicts=False)]
        if truth is not None and beside is not None and beside.own_table:
            key = [Sheet(truth)]
        every = [*key, *sheets.values()]
        for name in ("target", "prediction", "probability", "id"):
            given = getattr(self, name)
            if given is not None and not any(sheet.table.match(given) for sheet in every):
                every[0 if name in ("target", "id") else -1].table.find(given, name)
        examples = self._described(_match(list(sheets.values()), key, beside), every)
        if beside is not None:
            classifies = beside.task.classes is not None
        elif classifies is None and (classifies := _needs_classes(loss)) is None:
            classifies = _guess_classes(every)
        for sheet in every if (beside or len(every) > 1) and not by_order else []:
            if sheet.target is None and sheet.id is None:
                log.warning(
                    "%s has neither ids nor targets, so nothing confirms the order of its rows.",
                    sheet.source,
                )
        examples = _with_targets(examples, every, classifies, beside)
        decided = {sheet.source: sheet.describe() for sheet in every}
        table = None
        if sheets and classifies:
            known = beside.task.classes if beside and beside.task.classes else []
            table = _classified(sheets, examples, loss, known, decided)
        elif sheets:
            table = _regressed(sheets, examples, resolve_loss(loss, Task([])))
        announce({} if by_order else decided)
        if table is not None and isinstance(loss, str) and loss == "auto":
            kind = "classes" if classifies else "values"
            log.info("These are %s, so the loss is %s. loss= sets another.", kind, table.loss)
        return table, examples

    def _described(self, examples: Examples, sheets: Sequence[Sheet]) -> Examples:
        """With the columns that keys name, from the first table that has them."""
        found = {}
        for role in matching.DESCRIBED_BY:
            names = matching.named_columns(self, role)
            if role == "groups" and not names and examples.groups is None:
                names = ["group"] if any(s.table.match("group") for s in sheets) else []
                names = [name for name in names if name not in (self.drop or [])]
            if not names:
                continue
            having = [s for s in sheets if all(s.table.match(name) for name in names)]
            if role == "times" and (not sheets or is_order((having or sheets)[0].table, names[0])):
                found[role] = np.arange(len(examples.ids), dtype=np.float64)
            else:
                sheet = (having or sheets)[0]
                found[role] = matching.read_description(sheet.table, role, names)[sheet.rows]
        examples = replace(examples, **found)  # type: ignore[arg-type]
        if not examples.dependent and (repeated := _repeated_ids(examples, sheets)):
            log.warning(
                "Ids repeat in %s. Rows with one id are not independent, so they are resampled "
                "together, with no guarantee. If they are independent, set 'drop=[%s]'.",
                *(repeated[0], repeated[0]),
            )
            examples.clusters = repeated[1]
        return examples


def _repeated_ids(examples: Examples, sheets: Sequence[Sheet]) -> tuple[str, np.ndarray] | None:
    for sheet in sheets:
        # A table of the truth may be the whole data, with columns of every kind.
        predicts = sheet.prediction or sheet.probability or sheet.chances
        for name in sheet.ids if predicts else set(sheet.ids) & {sheet.id}:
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


def _match(sheets: list[Sheet], key: list[Sheet], beside: Beside | None) -> Examples:
    """Set each sheet's rows. The examples are those ``beside``, or else the first model's."""
    if beside is not None:
        examples, other, spare, by_id = beside.examples, beside.name, beside.spare, True
    else:
        by_id = all(sheet.ids for sheet in sheets)
        # The first file's own row numbers are no ids if the other files share a real one.
        shared = [name for name in sheets[0].ids if all(name in s.ids for s in sheets + key)]
        for sheet in sheets + key if shared else []:
            sheet.ids.sort(key=lambda name: (name not in shared, name == "row"))
        ids = _own_ids(sheets[0]) if by_id else None
        examples = Examples(np.arange(1, len(sheets[0].table) + 1) if ids is None else ids)
        other, spare = sheets[0].source, np.arange(0)
    wanted = examples.ids.astype(str)
    for sheet in sheets + key:
        size, is_key = len(sheet.table), any(sheet is each for each in key)
        ids = _own_ids(sheet, wanted) if by_id else None
        numbers = np.arange(1, size + 1).astype(str)
        counts_rows = beside is not None or sheets[0].id == "row"
        if (
            is_key
            and counts_rows
            and (ids is None or beside)
            and set(wanted) <= set(numbers)
            and (size > len(wanted) or not sheet.ids)
        ):
            sheet.id, sheet.rows = "row number", wanted.astype(np.int64) - 1
        elif is_key and ids is None and by_id and sheets and sheets[0].id == "row":
            sheet.id, sheet.rows = (
                "row number",
                matching.match_ids(wanted, numbers, sheet.source, other),
            )
        elif ids is None:
            sheet.rows = matching.match_positions(len(wanted), size, sheet.source, other)
        else:
            sheet.rows = matching.match_ids(wanted, ids, sheet.source, other, spare)
            if size > len(wanted):
                log.info(
                    "%s: %s rows of other splits are left out.",
                    sheet.source,
                    f"{size - len(wanted):,}",
                )
    return examples


def _guess_classes(sheets: Iterable[Sheet]) -> bool:
    """Classes, unless a target or a prediction has fractions. Those may be probabilities."""
    sheets = list(sheets)
    if any(sheet.probability or sheet.chances for sheet in sheets):
        return True
    if any(sheet.has_fractions(sheet.target) for sheet in sheets):
        return False
    targets = next((s.labels(s.target) for s in sheets if s.target), np.array([]))
    fractions = [
        s.numbers(s.prediction) for s in sheets if s.prediction and s.has_fractions(s.prediction)
    ]
    if len(in_order(targets)) == 2 and all(0 <= x.min() <= x.max() <= 1 for x in fractions):
        return True
    return not fractions


def _with_targets(
    examples: Examples, sheets: Sequence[Sheet], classifies: bool, beside: Beside | None
) -> Examples:
    """The examples with their targets, on which every table that has them must agree."""
    truth, other = examples.truth, beside.name if beside else ""
    for sheet in sheets:
        if sheet.target is None:
            continue
        own = sheet.labels(sheet.target) if classifies else sheet.numbers(sheet.target)
        if truth is None:
            truth, other = own, sheet.source
        elif classifies:
            differ = respell(own, in_order(truth)) != truth
            matching.check_agreement(differ, "target", examples.ids, sheet.source, other)
        else:  # a file may have rounded them
            differ = ~np.isclose(own, truth, rtol=1e-6, atol=1e-3 * truth.std())
            matching.check_agreement(differ, "target", examples.ids, sheet.source, other)
    if truth is None and any(s.prediction or s.probability or s.chances for s in sheets):
        raise InputError(
            f"{sheets[0].source} has no column of targets by a usual name, among "
            f"{listing(sheets[0].table.columns)}. Name it with target=, or give a table that has "
            "it with truth=FILE."
        )
    return replace(examples, classes=truth) if classifies else replace(examples, targets=truth)


def _regressed(sheets: Mapping[str, Sheet], examples: Examples, loss: Loss) -> LossTable:
    assert examples.targets is not None
    columns, targets = {}, torch.from_numpy(examples.targets.astype(np.float64))
    for name, sheet in sheets.items():
        if (column := sheet.prediction or sheet.probability) is None:
            raise InputError(
                f"{sheet.source} has probabilities, and loss={loss.name} needs values."
            )
        values = sheet.numbers(column)
        losses = loss(torch.from_numpy(values), targets).double().numpy()
        columns[name] = Column(losses, examples, predictions=values)
    return LossTable(columns, loss.bound, loss=loss.name)


def _classified(
    sheets: Mapping[str, Sheet],
    examples: Examples,
    loss: AnyLoss,
    known: Sequence[str],
    decided: dict[str, str],
) -> LossTable:
    """``known`` has the classes in their order, if other models have fixed them."""
    truth = examples.classes
    assert truth is not None
    classes = list(known) if set(truth) <= set(known) else in_order(truth)
    if len(classes) == 1 and as_number(classes[0]) in (0, 1):
        classes = respell(np.array(["0", "1"]), classes).tolist()
    warn_of_spellings(classes)
    answers = {}
    for name, sheet in sheets.items():
        in_fractions = sheet.has_fractions(sheet.prediction) and len(classes) == 2
        if (
            in_fractions
            and not sheet.probability
            and all((as_number(c) or 0) % 1 == 0 for c in classes)
        ):
            sheet.prediction, sheet.probability = None, sheet.prediction
        lone = sheet.probability and not sheet.chances
        answers[name], whose = classify(
            sheet.source,
            sheet.labels(sheet.prediction) if sheet.prediction else None,
            sheet.probabilities(str(sheet.probability)) if lone else None,
            {label: sheet.probabilities(column) for label, column in sheet.chances.items()},
            classes,
        )
        decided[sheet.source] = sheet.describe(whose)
    if isinstance(loss, str) and loss == "auto" and not all(a.complete for a in answers.values()):
        loss = "zero_one"
    resolved, columns, caveats = resolve_loss(loss, Task([], classes)), {}, []
    for name, answer in answers.items():
        accuracy = float(np.average(answer.labels == truth, weights=examples.weights))
        losses = answer.losses(truth, resolved, classes)
        columns[name] = Column(losses, examples, accuracy, predictions=answer.labels)
        if resolved.bound is None and (count := answer.impossible(truth)):
            caveats.append(
                f"{name} gives {count:,} true class(es) a probability of 0, taken as {FLOOR:g}."
            )
    return LossTable(columns, resolved.bound, caveats=caveats, loss=resolved.name)
