"""A rule on another library's predictions: the evidence in a file, and deciding on later files."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from riskrun.analysis.control.cases import CLASS, Cases, Evidence
from riskrun.data.preprocessing.base import existing, is_path, numbered
from riskrun.data.reading.reader import Table
from riskrun.data.task import Task
from riskrun.errors import InputError, listing
from riskrun.evaluation.files.model_files import read_file
from riskrun.evaluation.files.prediction_files import PredictionFiles, table_of
from riskrun.evaluation.files.prediction_layout import Sheet, lay_out
from riskrun.evaluation.scoring.answers import FLOOR, Classified, classify
from riskrun.evaluation.scoring.labels import in_order, respell, stated_classes
from riskrun.evaluation.scoring.predictions import Predictions
from riskrun.keys.assessment import PredictionKeys
from riskrun.keys.data import ReadKeys
from riskrun.models.rules import Outputs, RuleStage
from riskrun.options import takes


def _decided(answers: Classified, task: Task) -> tuple[np.ndarray, Outputs]:
    """The predicted classes, which a cut-off overrules, and the outputs that go with them."""
    assert task.classes is not None
    chances = answers.matrix(task.classes) if answers.chances else None
    if task.cut_off is None or chances is None:
        return answers.labels, Outputs(answers.top, chances)
    positive, least = task.cut_off
    chosen = np.where(chances[:, positive] >= least, positive, 1 - positive)
    return np.array(task.classes)[chosen], Outputs(chances[range(len(chosen)), chosen], chances)


def _classified(found: Predictions, answers: Classified, known: Task | None) -> Cases:
    named = np.array([*(found.classes or []), *answers.chances, *np.unique(answers.labels)])
    classes, truth = in_order(named), found.examples.classes
    assert truth is not None
    if known and known.classes:
        new = in_order(np.setdiff1d(respell(named, known.classes), known.classes))
        if new and answers.chances:
            raise InputError(
                f"{answers.source} has classes that the rule lacks: {listing(new, 5)}."
            )
        classes, truth = known.classes + new, respell(truth, known.classes)
    task, numbers = replace(known or Task([]), classes=classes), pd.Index(classes).get_indexer
    (labels, outputs), logits = _decided(answers, task), None
    if outputs.chances is not None:
        logits = torch.from_numpy(np.log(outputs.chances.clip(FLOOR)))
    examples = replace(found.examples, classes=truth)
    return Cases(task, examples, numbers(truth), numbers(labels), outputs, logits)


def cases_in(found: Predictions, each: list[str], known: Task | None = None) -> Cases:
    """``known`` is the task of the rule that these predictions are to be held against."""
    if len(found.models) != 1:
        raise InputError(
            f"A rule is for one model, and these predictions are of {len(found.models)}: "
            f"{listing(found.models, 5)}. Give one model's file."
        )
    if found.averaged_by is not None:  # a rule decides on each row
        found = replace(found, examples=replace(found.examples, clusters=found.examples.ids))
    (name,) = found.models
    if found.classes is None:
        assert found.examples.targets is not None
        targets, values = found.examples.targets.astype(np.float64), found.values[name]
        cases = Cases.of(Task([]), found.examples, targets, torch.from_numpy(values))
    else:
        cases = _classified(found, found.classified[name], known)
    for column in each:
        if column == CLASS:
            cases = cases.with_classes()
        else:
            cases.labels[column] = found.groups_by(column, "each")
    return cases


def evidence_in(found: Predictions, each: list[str]) -> Evidence:
    cases, (name, *_) = cases_in(found, each), found.models
    return Evidence(cases, "the predictions", uncertified_reason=found.uncertified_reason.get(name))


def _sheet(table: Table, keys: PredictionKeys, has_classes: bool, rows: np.ndarray) -> Sheet:
    sheet = replace(lay_out(table, keys, has_truth=True), rows=rows)
    if has_classes and not sheet.probability and sheet.has_fractions(sheet.prediction):
        sheet.prediction, sheet.probability = None, sheet.prediction
    return sheet


def layout_of(found: Predictions, files: PredictionFiles) -> dict[str, Any]:
    """What a run saves of how the file was read, so that a later one needs no guess.

    ``owner`` is the class of a lone probability. Without one, that is the predicted class's.
    """
    table, rows = found.tables[-1]
    sheet = _sheet(table, files, found.classes is not None, rows)
    layout: dict[str, Any] = {"prediction": sheet.prediction, "probability": sheet.probability}
    roles = ("target", "prediction", "probability", "group", "cluster", "time", "drop")
    layout["keys"] = {role: files.plain()[role] for role in roles}
    for answers in found.classified.values():
        stated = layout["keys"]["classes"] = stated_classes(files.classes)
        layout["order"] = list(answers.chances) if answers.by_position else stated
        if sheet.probability and not sheet.chances and answers.complete:
            lone = sheet.probabilities(sheet.probability)
            layout["owner"] = next(c for c, p in answers.chances.items() if np.array_equal(p, lone))
    return layout


def keys_of(layout: dict[str, Any]) -> dict[str, Any]:
    """The keys with which a later labelled file is read, even if its targets lack a class."""
    keys = layout["keys"] | {"classes": layout["keys"].get("classes") or layout.get("order")}
    return {name: value for name, value in keys.items() if value is not None}


def _answers(sheet: Sheet, layout: dict[str, Any], classes: list[str]) -> Classified:
    """A few rows may fit several readings of a lone probability, so the first file's is kept."""
    outputs, order, owner = sheet.outputs(), layout.get("order"), layout.get("owner")
    if (lone := outputs.lone) is None:
        return classify(outputs, classes, order)
    if owner is not None:
        return classify(replace(outputs, lone=None, chances={owner: lone}), classes, None)
    if outputs.labels is None:
        raise InputError(f"{sheet.source} lacks the predicted classes that the rule was made for.")
    answers = replace(classify(replace(outputs, lone=None), classes, order), top=lone)
    if len(classes) == 2 and np.isin(answers.labels, classes).all():
        answers.chances = {c: np.where(answers.labels == c, lone, 1 - lone) for c in classes}
    return answers


def as_first_read(
    found: Predictions, files: PredictionFiles, layout: dict[str, Any], task: Task
) -> Predictions:
    """A later labelled file's answers, as the rule's predictor takes them."""
    if task.classes is None or len(found.classified) != 1:
        return found
    table, rows = found.tables[-1]
    answers = _answers(_sheet(table, files, True, rows), layout, task.classes)
    return replace(found, classified=dict.fromkeys(found.classified, answers))


class GivenPredictor:
    """Applies a rule to later predictions of the model that it was certified for."""

    def __init__(self, stage: RuleStage, layout: dict[str, Any]) -> None:
        self.module, self._layout = stage, layout

    @property
    def classes(self) -> list[str] | None:
        return self.module.task.classes

    def _columns(self, sheet: Sheet) -> dict[str, np.ndarray]:
        task = self.module.task
        if task.classes is None:
            values = sheet.numbers(str(sheet.prediction or sheet.probability))
            return {"prediction": values} | self.module.decisions(Outputs(values=values))
        labels, outputs = _decided(_answers(sheet, self._layout, task.classes), task)
        if getattr(outputs, self.module.rule.needs) is None:
            raise InputError(f"{sheet.source} lacks the probabilities that the rule was made for.")
        columns = {"prediction": labels, "probability": outputs["confidence"]}
        return columns | self.module.decisions(outputs)

    @takes(ReadKeys)
    def predict(self, input: Any, **keys: Any) -> pd.DataFrame:
        """``input`` is a file, a frame or an array of predictions, laid out as the first were."""
        reading = ReadKeys.build(keys)
        table = _read(input, reading)
        named = {name: self._layout[name] for name in ("prediction", "probability")}
        for name, column in named.items():
            if column is not None:
                table.find(column, f"the rule's {name}")
        sheet = _sheet(
            table, PredictionKeys(**named), self.classes is not None, np.arange(len(table))
        )
        ids = {name: table.cells(name) for name in sheet.ids if name != "row"}
        return pd.DataFrame(numbered(len(table)) | ids | self._columns(sheet))


def _read(source: Any, reading: ReadKeys) -> Table:
    return read_file(existing(source), reading) if is_path(source) else table_of("input", source)
