"""A loss table from predictions, alone or on the examples of other models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from riskrun.assessment.files import matching
from riskrun.assessment.files.array_files import as_columns
from riskrun.assessment.files.model_files import (
    announce,
    find_files,
    model_names,
    read_file,
    read_files,
)
from riskrun.assessment.files.prediction_layout import Sheet, by_model, lay_out
from riskrun.assessment.files.prediction_rows import (
    Beside,
    averaged,
    match_rows,
    repeated_ids,
    warn_of_order,
)
from riskrun.assessment.loss_table import Column, Examples, LossTable
from riskrun.assessment.scoring.predictions import (
    FLOOR,
    as_number,
    classify,
    in_order,
    respell,
    warn_of_spellings,
)
from riskrun.data.columns.roles import is_order
from riskrun.data.reading.frames import as_table
from riskrun.data.reading.reader import Table
from riskrun.data.split import Task
from riskrun.errors import InputError, listing
from riskrun.keys.assessment import PredictionKeys
from riskrun.progress import log
from riskrun.training.losses import Loss, LossFunction, resolve_loss

AnyLoss = str | Loss | LossFunction


def table_of(name: str, rows: Any, role: str = "prediction") -> Table:
    """Predictions or targets in memory: a frame, a dict of columns, or an array."""
    is_table = hasattr(rows, "columns") or isinstance(rows, Mapping)
    return replace(as_table(rows if is_table else as_columns(role, rows)), path=name)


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
        tables = by_model(self.tables() if tables is None else tables, self)
        truth = read_file(self.truth, self) if self.truth else truth
        has_truth = truth is not None or beside is not None
        sheets = {name: lay_out(table, self, True, has_truth) for name, table in tables.items()}
        has_targets = beside is not None or any(sheet.target for sheet in sheets.values())
        key = [] if truth is None else [lay_out(truth, self, False, has_targets)]
        if truth is not None and beside is not None and beside.own_table:
            key = [Sheet(truth)]
        every = [*key, *sheets.values()]
        for name in ("target", "prediction", "probability", "id"):
            given = getattr(self, name)
            if given is not None and not any(sheet.table.match(given) for sheet in every):
                every[0 if name in ("target", "id") else -1].table.find(given, name)
        examples = match_rows(list(sheets.values()), key, beside, self.id is not None)
        averages = self.id is not None and matching.has_repeats(examples.ids)
        examples = self._described(examples, every, averages)
        if beside is not None:
            classifies = beside.task.classes is not None
        elif classifies is None and (classifies := _needs_classes(loss)) is None:
            classifies = _guess_classes(every)
        if not by_order:
            warn_of_order(every, beside)
        examples = _with_targets(examples, every, classifies, beside)
        decided = {sheet.source: sheet.describe() for sheet in every}
        table = None
        if sheets and classifies:
            known = beside.task.classes if beside and beside.task.classes else []
            table = _classified(sheets, examples, loss, known, decided)
        elif sheets:
            table = _regressed(sheets, examples, resolve_loss(loss, Task([])))
        announce({} if by_order else decided)
        if table is None:
            return None, examples
        if isinstance(loss, str) and loss == "auto":
            kind = "classes" if classifies else "values"
            told = "These are taken for %s, so the loss is %s. loss= overrules this."
            log.info(told, kind, table.loss)
        for name, column in table.columns.items():
            own = [sheets[name], *([] if beside else key)]
            reasons = (matching.fitted_rows(sheet.table, self, sheet.rows) for sheet in own)
            column.unearned = next(filter(None, reasons), None)
        return averaged(table, examples, str(self.id)) if averages else table, examples

    def _described(self, examples: Examples, sheets: Sequence[Sheet], averages: bool) -> Examples:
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
        if not (examples.dependent or averages) and (repeated := repeated_ids(sheets)):
            log.warning(
                "Ids repeat in %s. Rows with one id are not independent, so they are resampled "
                "together, with no guarantee. id=%s averages them. If they are independent, set "
                "'drop=[%s]'.",
                *[repeated[0]] * 3,
            )
            examples.clusters = repeated[1]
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
            differ = respell(own, classes := in_order(truth)) != truth
            if differ.any() and not set(respell(pd.unique(own), classes)) & set(classes):
                raise InputError(
                    f"{sheet.source} calls the classes {listing(in_order(own), 4)}, and {other} "
                    f"calls them {listing(classes, 4)}. Write them alike."
                )
            matching.check_agreement(differ, "target", examples.ids, sheet.source, other)
        else:  # a file may have rounded them
            differ = ~np.isclose(own, truth, rtol=1e-6, atol=1e-3 * truth.std())
            matching.check_agreement(differ, "target", examples.ids, sheet.source, other)
    if truth is None and any(sheet.predicts for sheet in sheets):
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
            truth,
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
