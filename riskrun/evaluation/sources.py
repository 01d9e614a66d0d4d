"""Whatever a caller of ``assess`` or ``explain`` passes, other than runs, as a loss table.

That is one of: losses or scores, as files, frames or arrays; predictions, likewise; or models with
data to run them on. A module goes through :func:`evaluate`. An estimator, which is anything else
with ``predict``, has its output read like a file of predictions, and so gets the same checks.
"""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from riskrun.data.arrays import as_data
from riskrun.data.examples import Data
from riskrun.data.metadata import WIDEST_ARRAY
from riskrun.data.tables.formats import as_table
from riskrun.data.tables.roles import ORDER
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, first_line, listing
from riskrun.evaluation.checks import apply_warnings
from riskrun.evaluation.checks.classifiers import check_output_order
from riskrun.evaluation.checks.pairing import Indexes
from riskrun.evaluation.classes import follow_order, stated_classes
from riskrun.evaluation.evaluate import Network, evaluate
from riskrun.evaluation.files.column_names import words
from riskrun.evaluation.files.finding import as_columns, table_of
from riskrun.evaluation.files.loss_columns import check_are_models
from riskrun.evaluation.files.losses import LossFile
from riskrun.evaluation.files.predictions import PredictionFiles
from riskrun.evaluation.files.reference import Reference
from riskrun.evaluation.keys import ClassOrder, LossFileKeys, PredictionKeys
from riskrun.evaluation.loss_table import LossTable, check_model_count
from riskrun.evaluation.predictions import AnyLoss
from riskrun.options import Hardware, check_keys
from riskrun.runs.run import uncertified_reason
from riskrun.training.devices import World
from riskrun.training.losses import resolve_loss


def to_loss_table(
    losses: Any,
    data: Any,
    loss: AnyLoss,
    hardware: Hardware,
    arrays: Mapping[str, Any],
    keys: Mapping[str, Any],
    prefers_errors: bool = False,
) -> LossTable:
    """The arguments are those of :func:`riskrun.assess`. ``arrays`` has ``weights`` and ``groups``.

    With ``prefers_errors``, the loss ``auto`` of predicted classes is ``zero_one``.
    """
    names = {*LossFileKeys.keys(), *PredictionKeys.keys()}
    keys = {name: value for name, value in keys.items() if name in names and value is not None}
    sources = {"losses": losses, "scores": keys.pop("scores", None)}
    sources["predictions"] = keys.get("predictions")
    if len(given := [name for name, source in sources.items() if source is not None]) != 1:
        raise InputError("Give exactly one of losses, scores= and predictions=.")
    kind, source = given[0], sources[given[0]]
    arrays = {**arrays, **_pop_dependence(keys, source)}
    models = losses if isinstance(losses, Mapping) else {"model": losses}
    runnable = [*map(is_model, models.values())]
    if not (all(runnable) if data is not None else not any(runnable)):
        raise InputError("Give either losses alone, or models and the data to run them on.")

    paired = {kind: source, "truth": keys.get("truth"), "data": data, **arrays}
    indexes = Indexes(paired, keys.get("id"))
    warning = indexes.compare()
    if data is not None:
        check_keys(keys, ClassOrder.keys(), owner="models and their data")
        named = {str(name): model for name, model in models.items()}
        table = _from_models(named, data, loss, hardware, keys.get("classes"))
    elif kind == "predictions":
        check_keys(keys, PredictionKeys.keys(), owner=kind)
        files, tables, truth = take_predictions(keys)
        truth = files.truth_table() if truth is None else truth
        table = files.load(loss, None, tables, truth).score(loss, prefers_errors)
        indexes.check_against_tables([*([] if truth is None else [truth]), *tables.values()])
    else:
        table = losses_table(source, kind, **keys)
    check_model_count(len(table.columns))
    indexes.check_against_examples(next(iter(table.columns.values())).examples)
    apply_warnings([warning], table.columns.values())
    return table.annotated(**arrays)


def _pop_dependence(keys: dict[str, Any], source: Any) -> dict[str, Any]:
    """Take ``cluster`` and ``time`` out of ``keys`` where they hold values and name no column."""
    found: dict[str, Any] = {}
    for name in ("cluster", "time"):
        if name in keys and not isinstance(keys[name], str):
            found[name] = keys.pop(name)
    if keys.keys() == {"time"} and keys["time"] == ORDER and not is_files(source):
        found["time"] = keys.pop("time")
    return found


def is_files(given: Any) -> bool:
    listed = given if isinstance(given, list | tuple) and len(given) else [given]
    return all(isinstance(item, str | os.PathLike) for item in listed)


# Losses and scores


def losses_table(given: Any, kind: str = "losses", **keys: Any) -> LossTable:
    """From files, a frame, arrays or a loss table. ``kind`` is ``losses`` or ``scores``."""
    check_keys(keys, LossFile.keys(), owner=kind)
    if is_files(given):
        return LossFile(**{kind: given}, **keys).read()
    if not keys and kind == "losses" and not _has_ids_or_text(given):
        return given if isinstance(given, LossTable) else _from_numbers(given)
    if not hasattr(given, "columns") or isinstance(given, LossTable):
        names_columns = bool(keys.keys() - {"score_max"})
        if names_columns and not isinstance(given, Mapping):
            raise InputError(f"{listing(keys)} name(s) columns, which only a file or a frame has.")
        if not names_columns:  # every array is a model, whatever its name
            given = {n: c.losses for n, c in LossTable.from_arrays(given).columns.items()}
            keys["columns"] = list(given)
    return LossFile(**keys).read_table(as_table(given), kind == "scores")


def _has_ids_or_text(given: Any) -> bool:
    """Whether ``given`` is a frame with ids or text, whose columns need roles as a file's do."""
    if not isinstance(given, pd.DataFrame):
        return False
    numeric = all(map(pd.api.types.is_numeric_dtype, given.infer_objects().dtypes))
    return not numeric or any(words(str(name)).split()[-1:] == ["id"] for name in given)


def _from_numbers(given: Any) -> LossTable:
    """A loss table in which every column is a model.

    Warns if a frame's columns look like something else.
    """
    table = LossTable.from_arrays(given)
    if isinstance(given, pd.DataFrame) and len(table.columns) > 1:
        frame = as_table({name: column.losses for name, column in table.columns.items()})
        warning = check_are_models(replace(frame, path="losses"), [*frame.columns], False)
        apply_warnings([warning], table.columns.values())
    return table


# Predictions


def take_predictions(
    keys: dict[str, Any],
) -> tuple[PredictionFiles, dict[str, Table], Table | None]:
    """The reader for these keys, each model's table, and the truth if it is in memory.

    A truth in memory is removed from ``keys``.
    """
    given, truth = keys.get("predictions"), None
    if keys.get("truth") is not None and not isinstance(keys["truth"], str | os.PathLike):
        truth = table_of("truth", keys.pop("truth"), "target")
    if given is None or is_files(given):
        files = PredictionFiles.pick(keys)
        return files, files.tables(), truth
    files, tables = PredictionFiles.pick({**keys, "predictions": None}), {}
    for name, rows in (given if isinstance(given, Mapping) else {"model": given}).items():
        if isinstance(rows, str | os.PathLike):
            tables[str(name)] = next(iter(replace(files, predictions=Path(rows)).tables().values()))
        else:
            tables[str(name)] = table_of(str(name), rows)
    return files, tables, truth


# Models and their data


def is_model(given: Any) -> bool:
    """Whether ``given`` is a module or an estimator."""
    return isinstance(given, nn.Module) or callable(getattr(type(given), "predict", None))


def is_estimator(given: Any) -> bool:
    """Whether ``given`` has scikit-learn's ``fit`` and ``predict``."""
    return not isinstance(given, nn.Module) and hasattr(given, "fit") and hasattr(given, "predict")


def inputs_table(inputs: Any) -> Table:
    """An estimator's inputs as a table. Texts, and sparse or wide arrays, give no columns."""
    if hasattr(inputs, "columns"):
        return table_of("the inputs", inputs)
    array = np.asarray(inputs)
    has_columns = array.ndim == 2 and array.shape[1] <= WIDEST_ARRAY
    columns = {f"input_{k}": x for k, x in enumerate(array.T if has_columns else (), 1)}
    return table_of("the inputs", columns) if columns else Table("the inputs")


def _from_models(
    models: Mapping[str, Any], data: Any, loss: AnyLoss, hardware: Hardware, classes: Any
) -> LossTable:
    if isinstance(data, Data) and "test" not in data.splits:
        raise InputError("This data has no test split to assess the models on.")
    modules = {name: model for name, model in models.items() if isinstance(model, nn.Module)}
    estimators = {name: model for name, model in models.items() if name not in modules}
    if not modules and isinstance(data, tuple | list):  # estimators take inputs of any type
        return _estimators_on_arrays(estimators, data, loss, classes)
    loaded, tables = as_data(data, next(iter(modules.values()), None)), []
    task, held = loaded.task, [*loaded.splits.values()][-1]  # examples alone are the only split
    if modules:
        stated = stated_classes(ClassOrder(classes=classes).classes)
        loss, positive = follow_order(loss, task.classes, stated)
        loss, columns = resolve_loss(loss, task), {}
        for name, module in modules.items():
            network = Network(module, task, hardware, loss, stated, World.current())
            column = columns[name] = evaluate(network, held).score(loss)
            if task.classes is not None:
                apply_warnings([check_output_order(name, column, task.classes, stated)], [column])
        tables.append(LossTable(columns, loss.bound, loss=loss.name, positive=positive))
    if estimators:
        is_tuple = isinstance(data, tuple | list)
        inputs = data[0] if is_tuple else held.inputs.fetch(torch.arange(len(held)))
        known = Reference("the data", held.for_evaluation(task).without_inputs(), task)
        tables.append(_score_estimators(estimators, inputs, loss, classes, known, None))
    columns = {name: column for table in tables for name, column in table.columns.items()}
    if "test" in loaded.splits and "train" in loaded.splits:
        record = loaded.records()["test"]
        for column in columns.values():
            reason = uncertified_reason(record, column.examples)
            column.uncertified_reason = reason or column.uncertified_reason
    return replace(tables[-1], columns={name: columns[name] for name in models})


def _estimators_on_arrays(
    estimators: Mapping[str, Any], data: Any, loss: AnyLoss, classes: Any
) -> LossTable:
    """``data`` is ``(inputs, targets[, weights[, groups]])``."""
    if len(targets := as_columns("target", data[1])) > 1:
        raise InputError("A model with predict is assessed on one target for each example.")
    truth = table_of("the data", targets)
    table = _score_estimators(estimators, data[0], loss, classes, None, truth)
    examples = next(iter(table.columns.values())).examples  # all the models share them
    examples.ids -= 1  # as for modules, an id is an index from 0
    return table.annotated(**dict(zip(("weights", "groups"), data[2:], strict=False)))


def _score_estimators(
    estimators: Mapping[str, Any],
    inputs: Any,
    loss: AnyLoss,
    classes: Any,
    known: Reference | None,
    truth: Table | None,
) -> LossTable:
    """The targets come from the ``known`` examples, or else from ``truth``."""
    tables = {name: predictions_table(name, model, inputs) for name, model in estimators.items()}
    classifies = are_classifiers(estimators.values())
    files = PredictionFiles(classes=classes)
    return files.load(loss, known, tables, truth, classifies, by_order=True).score(loss)


def _has_classes(estimator: Any) -> bool:
    return getattr(estimator, "classes_", getattr(estimator, "classes", None)) is not None


def are_classifiers(estimators: Collection[Any]) -> bool | None:
    """Whether the estimators are classifiers, or None if unknown.

    Only scikit-learn's regressors are known not to be.
    """
    if any(map(_has_classes, estimators)):
        return True
    return False if any(hasattr(model, "n_features_in_") for model in estimators) else None


def predictions_table(name: str, estimator: Any, inputs: Any) -> Table:
    """An estimator's predictions and probabilities, laid out like ``predictions.csv``."""
    inputs = inputs.numpy(force=True) if isinstance(inputs, torch.Tensor) else inputs
    try:
        predicted = estimator.predict(inputs)
        has_probabilities = _has_classes(estimator) and hasattr(estimator, "predict_proba")
        probabilities = np.asarray(estimator.predict_proba(inputs)) if has_probabilities else None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{name} cannot predict these examples: {first_line(error)}") from error
    if hasattr(predicted, "columns") and "prediction" in predicted.columns:  # a Predictor's frame
        kept = [column for column in predicted.columns if column.startswith(("pred", "prob"))]
        return table_of(name, predicted[kept])
    columns = as_columns("prediction", predicted)
    if probabilities is not None:
        by_class = zip(estimator.classes_, probabilities.T, strict=True)
        columns |= {f"probability_{label}": column for label, column in by_class}
    return table_of(name, columns)
