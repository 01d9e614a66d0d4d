"""Rules on another library's predictions, which come in a file and have no model behind them.

The first file certifies the rule. Its *layout*, which says what each column means, is saved with
the rule, so that later files are read in the same way without guessing. An estimator's predictions
are read as such a file, whose other columns are its inputs.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from riskrun.analysis.control.covariates import encode_covariates
from riskrun.data.keys import InputKeys, ReadKeys
from riskrun.data.preprocessor import existing, is_path, numbered
from riskrun.data.tables.encoder import Encoder
from riskrun.data.tables.table import Table
from riskrun.data.task import Task
from riskrun.errors import InputError, listing
from riskrun.evaluation.checks import log_warnings
from riskrun.evaluation.checks.pairing import Indexes
from riskrun.evaluation.classes import (
    ClassPredictions,
    resolve_classes,
    respell,
    sorted_classes,
    stated_classes,
)
from riskrun.evaluation.files.finding import read_file, table_of
from riskrun.evaluation.files.prediction_columns import (
    PredictionTable,
    find_prediction_columns,
    free_columns,
)
from riskrun.evaluation.files.predictions import PredictionFiles, PredictionSet
from riskrun.evaluation.keys import PredictionKeys
from riskrun.evaluation.predictions import Predictions
from riskrun.evaluation.sources import (
    are_classifiers,
    inputs_table,
    predictions_table,
    take_predictions,
)
from riskrun.models.error_model import as_columns
from riskrun.models.rule_stage import RuleStage
from riskrun.models.rules import ModelOutputs, Rule
from riskrun.options import takes
from riskrun.runs.parts import GIVEN
from riskrun.runs.run import Run
from riskrun.training.losses import LOSSES, Loss

#: The keys that name columns of the first file, which a later labelled file inherits.
_INHERITED_KEYS = ("target", "prediction", "probability", "group", "cluster", "time", "drop")

Layout = dict[str, Any]


def read_first_predictions(
    rule: type[Rule], loss: Any, keys: dict[str, Any]
) -> tuple[Predictions, Layout, list[str]]:
    """The predictions that ``keys`` name, on which to certify a ``rule``, and their layout.

    Also returns the file's columns that have no role, or only that of a group.
    """
    files, tables, truth = take_predictions(keys)
    loaded = files.load(_loss_for_reading(rule, loss), None, tables, truth)
    predictions, (table, rows) = _one_model(loaded), loaded.tables[-1]
    roles = _find_columns(table, rows, files, loaded.classes is not None)
    taken = files.target, roles.target, *roles.output_columns, *roles.id_candidates
    others = free_columns(table, replace(files, group=None), *taken)
    return predictions, _layout_of(loaded, files), others


def read_estimator(estimator: Any, data: Any) -> tuple[Predictions, Layout]:
    """Its predictions for ``(inputs, targets[, weights[, groups]])``, and their layout.

    The examples' last table has the inputs.
    """
    if not (isinstance(data, tuple | list) and 2 <= len(data) <= 4):
        raise InputError("An estimator needs examples that it was not fitted to, as data=(X, y).")
    files, tables = PredictionFiles(), {"model": predictions_table("model", estimator, data[0])}
    truth = table_of("the targets", np.asarray(data[1]), "target")
    loaded = files.load("auto", None, tables, truth, are_classifiers([estimator]), by_order=True)
    predictions = _one_model(loaded)
    if reason := log_warnings([Indexes({"data": data}, None).compare()]):
        predictions.uncertified_reason = reason
    examples = predictions.examples.annotated(*data[2:])
    examples.ids = examples.ids - 1  # as for modules, an id is an index from 0
    examples.tables = [(inputs_table(data[0]), np.arange(len(examples)))]
    return replace(predictions, examples=examples, source="the data"), _layout_of(loaded, files)


def with_covariates(predictions: Predictions, layout: Layout) -> Predictions:
    """``predictions`` with those other columns of their file that the ``layout`` lists."""
    table, rows = predictions.examples.tables[-1]
    covariates = _covariates(table, layout)
    return predictions if covariates is None else replace(predictions, covariates=covariates[rows])


def _covariates(table: Table, layout: Layout) -> torch.Tensor | None:
    saved = layout.get("covariates")
    return as_columns(encode_covariates(Encoder.restore(saved), table)) if saved else None


def read_later_predictions(run: Run, data: Any, loss: Loss, keys: dict[str, Any]) -> Predictions:
    """A later labelled file, read as the first of ``run`` was, unless ``keys`` say otherwise."""
    layout, task = run.preprocessor.saved[GIVEN], run.task
    # The order of the classes is stated, since this file's targets may lack some.
    saved = layout["keys"] | {"classes": layout["keys"].get("classes") or layout.get("order")}
    given = {name: v for source in (saved, keys) for name, v in source.items() if v is not None}
    files, tables, truth = take_predictions(given | {"predictions": data})
    loaded = files.load(loss, None, tables, truth, task.classes is not None)
    if task.classes is not None and len(loaded.classified) == 1:
        table, rows = loaded.tables[-1]
        answers = _read_classes(_find_columns(table, rows, files, True), layout, task.classes)
        loaded = replace(loaded, classified=dict.fromkeys(loaded.classified, answers))
    return with_covariates(_one_model(loaded, task), layout)


class ExternalPredictor:
    """Applies a rule to later predictions of the model that it was certified for.

    Given that model as an ``estimator``, it takes the model's inputs instead.
    """

    def __init__(self, stage: RuleStage, layout: Layout, estimator: Any = None) -> None:
        self.module, self._layout, self.estimator = stage, layout, estimator

    @property
    def classes(self) -> list[str] | None:
        """The classes' names, or None for a regression."""
        return self.module.task.classes

    @takes(ReadKeys)
    def predict(self, input: Any, **keys: Any) -> pd.DataFrame:
        """``input`` is a file, a frame or an array of predictions, laid out as the first were."""
        reading = InputKeys.build(keys)
        if self.estimator is not None:
            if is_path(input):
                raise InputError("An estimator reads no file. Give the inputs as it takes them.")
            table, others = predictions_table("model", self.estimator, input), inputs_table(input)
        elif is_path(input):
            table = others = read_file(existing(input), reading)
        else:
            table = others = table_of("input", input)
        named = {role: self._layout[role] for role in ("prediction", "probability")}
        for column in filter(None, named.values()):
            if table.match(column) is None:
                raise InputError(
                    f"{table.path} has no column {column!r}. This rule has no model, so it takes "
                    "predictions like its first ones, or in Python their estimator as model=."
                )
        rows, has_classes = np.arange(len(table)), self.classes is not None
        columns = _find_columns(table, rows, PredictionKeys(**named), has_classes)
        ids = {name: table.cells(name) for name in columns.id_candidates if name != "row"}
        covariates = _covariates(others, self._layout)
        features = None if covariates is None else covariates.numpy()
        frame = pd.DataFrame(numbered(len(table)) | ids | self._decide(columns, features))
        return self._with_own_labels(frame) if hasattr(self.estimator, "classes_") else frame

    def _with_own_labels(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The estimator's labels, such as integers, in place of the classes' names."""
        labels = np.asarray(self.estimator.classes_)
        names = respell(labels.astype(str), self.classes or [])
        label_of = dict(zip(names, labels.tolist(), strict=True))
        frame["prediction"] = [label_of.get(name, name) for name in frame["prediction"]]
        if "set" in frame:
            frame["set"] = [[label_of.get(name, name) for name in own] for own in frame["set"]]
        return frame

    def _decide(self, columns: PredictionTable, features: Any) -> dict[str, np.ndarray]:
        stage = self.module
        if self.classes is None:
            values = columns.numbers(str(columns.prediction or columns.probability))
            return {"prediction": values} | stage.decide(
                ModelOutputs(values=values, features=features)
            )
        labels, outputs = _with_cut_off(
            _read_classes(columns, self._layout, self.classes), stage.task
        )
        if getattr(outputs, stage.rule.needs) is None:
            raise InputError(
                f"{columns.source} lacks the probabilities that the rule was made for."
            )
        numbers = pd.Index(self.classes).get_indexer(labels)  # a new class gets the next number
        outputs.decisions, outputs.features = numbers % (len(self.classes) + 1), features
        return {"prediction": labels, "probability": outputs.confidence} | stage.decide(outputs)


def _loss_for_reading(rule: type[Rule], loss: Any) -> str:
    """The name of a loss that takes the same kind of predictions as the rule.

    The file reader uses it as a hint of what the file holds.
    """
    if rule.takes == "values":
        return "absolute"
    if rule.needs == "probabilities":
        return "brier"
    if not (isinstance(loss, str) and loss in LOSSES):
        return "auto"
    return "top_brier" if loss == "zero_one" else loss


def _one_model(loaded: PredictionSet, rule_task: Task | None = None) -> Predictions:
    """The file's only model. ``rule_task`` is the task of a rule that is already certified."""
    if len(loaded.models) != 1:
        raise InputError(
            f"A rule is for one model, and these predictions are of {len(loaded.models)}: "
            f"{listing(loaded.models, 5)}. Give one model's file."
        )
    (name,), examples = loaded.models, replace(loaded.examples, tables=loaded.tables)
    if loaded.averaged_by is not None:  # a rule decides on each repeat, and those are dependent
        examples = replace(examples, clusters=examples.ids)
    known: dict[str, Any] = {"source": "the predictions"}
    pooled = None if examples.folds is None else "they come from the models of several folds"
    known["uncertified_reason"] = loaded.uncertified_reason.get(name, pooled)
    if loaded.classes is None:
        assert examples.values is not None
        examples = replace(examples, targets=torch.tensor(examples.values, dtype=torch.float64))
        values = torch.from_numpy(loaded.values[name])
        return Predictions.from_outputs(Task([]), examples, values, **known)

    answers, truth = loaded.classified[name], examples.classes
    assert truth is not None
    names = np.array([*loaded.classes, *answers.probabilities, *np.unique(answers.labels)])
    classes = list(dict.fromkeys([*(loaded.stated or ()), *sorted_classes(names)]))
    if rule_task and rule_task.classes:
        new = sorted_classes(np.setdiff1d(respell(names, rule_task.classes), rule_task.classes))
        if new and answers.probabilities:
            raise InputError(
                f"{answers.source} has classes that the rule lacks: {listing(new, 5)}."
            )
        classes, truth = rule_task.classes + new, respell(truth, rule_task.classes)
    task = replace(rule_task or Task([]), classes=classes)
    labels, outputs = _with_cut_off(answers, task)
    answers = replace(answers, labels=labels, confidence=outputs.confidence)
    return answers.on(replace(examples, classes=truth), task, **known)


def _with_cut_off(answers: ClassPredictions, task: Task) -> tuple[np.ndarray, ModelOutputs]:
    """The predicted classes' names, and the outputs. The task's cut-off overrides the file."""
    assert task.classes is not None
    probabilities = answers.matrix(task.classes) if answers.probabilities else None
    if task.cut_off is None or probabilities is None:
        return answers.labels, ModelOutputs(answers.confidence, probabilities)
    positive, threshold = task.cut_off
    predicted = np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)
    confidence = probabilities[range(len(predicted)), predicted]
    return np.array(task.classes)[predicted], ModelOutputs(confidence, probabilities)


def _find_columns(
    table: Table, rows: np.ndarray, keys: PredictionKeys, has_classes: bool
) -> PredictionTable:
    """The roles of the columns. For classes, a prediction with fractions is a probability."""
    columns = replace(find_prediction_columns(table, keys, has_truth=True), rows=rows)
    if has_classes and not columns.probability and columns.has_fractions(columns.prediction):
        columns.prediction, columns.probability = None, columns.prediction
    return columns


def _layout_of(loaded: PredictionSet, files: PredictionFiles) -> Layout:
    """How the file was read, in plain types for ``dataset.json``.

    ``prediction`` and ``probability`` name those columns, and ``keys`` has the user's own keys.
    ``order`` has the classes of numbered outputs. If there is a single column of probabilities,
    ``owner`` names the class that it is for. ``owner`` is absent if that column always holds the
    predicted class's probability.
    """
    columns = _find_columns(*loaded.tables[-1], files, loaded.classes is not None)
    layout: Layout = {"prediction": columns.prediction, "probability": columns.probability}
    layout["keys"] = {name: files.plain()[name] for name in _INHERITED_KEYS}
    for answers in loaded.classified.values():
        stated = layout["keys"]["classes"] = stated_classes(files.classes)
        layout["order"] = list(answers.probabilities) if answers.by_position else stated
        if columns.probability and not columns.class_columns and answers.complete:
            single = columns.probabilities(columns.probability)
            layout["owner"] = next(
                c for c, p in answers.probabilities.items() if np.array_equal(p, single)
            )
    return layout


def _read_classes(columns: PredictionTable, layout: Layout, classes: list[str]) -> ClassPredictions:
    """A later file's predicted classes, read with the first file's ``layout``.

    A short file may be ambiguous, so its layout is not inferred again.
    """
    outputs, order, owner = columns.outputs(), layout.get("order"), layout.get("owner")
    if (single := outputs.single_probability) is None:
        return resolve_classes(outputs, classes, order)
    if owner is not None:
        return resolve_classes(
            replace(outputs, single_probability=None, probabilities={owner: single}), classes, None
        )
    if outputs.labels is None:
        raise InputError(
            f"{columns.source} lacks the predicted classes that the rule was made for."
        )
    answers = replace(
        resolve_classes(replace(outputs, single_probability=None), classes, order),
        confidence=single,
    )
    if len(classes) == 2 and np.isin(answers.labels, classes).all():
        answers.probabilities = {
            c: np.where(answers.labels == c, single, 1 - single) for c in classes
        }
    return answers
