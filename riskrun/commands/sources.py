"""Whatever a caller gives an assessment, as a loss table."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
from torch import nn

from riskrun.data.columns.roles import ORDER
from riskrun.data.examples import Data, Examples, ModelLosses, label
from riskrun.data.examples import Examples as Split
from riskrun.data.reading.frames import as_table
from riskrun.data.reading.reader import Table
from riskrun.data.sources.own import as_data
from riskrun.data.task import Task
from riskrun.errors import InputError, listing
from riskrun.evaluation import checks
from riskrun.evaluation.checks import bookkeeping
from riskrun.evaluation.checks.class_order import doubt_of_outputs
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files.array_files import as_columns
from riskrun.evaluation.files.loss_files import LossFile
from riskrun.evaluation.files.prediction_files import PredictionFiles, table_of
from riskrun.evaluation.files.prediction_rows import Beside
from riskrun.evaluation.indexes import Indexes
from riskrun.evaluation.loss_table import LossTable
from riskrun.evaluation.scoring import estimators
from riskrun.evaluation.scoring.labels import stated_classes
from riskrun.evaluation.scoring.predictions import AnyLoss
from riskrun.evaluation.scoring.reordering import ReorderedRunner
from riskrun.keys.assessment import ClassOrder, LossFileKeys, PredictionKeys
from riskrun.options import Hardware, check_keys
from riskrun.runs.run import uncertified_reason
from riskrun.training.devices import World
from riskrun.training.losses import Loss, resolve_loss
from riskrun.training.metrics import accuracy


def evaluate_model(
    model: nn.Module,
    split: Split,
    task: Task,
    loss: Loss,
    hardware: Hardware,
    classes: list[str] | None = None,
) -> ModelLosses:
    """``classes`` is the order of the model's outputs, if that is not the task's."""
    runner, was_training = ReorderedRunner(model, task, loss, hardware, classes), model.training
    on_device = split.to(runner.device)
    with runner.session():
        runner.check(on_device, trains=False)
        result, confidence = runner.evaluate_with_confidence(on_device, World.current())
    model.train(was_training)
    share = accuracy(result, on_device, task)
    return ModelLosses(
        result.losses.cpu().numpy(),
        Examples.of(split, task),
        None if share is None else float(share),
        predictions=None if result.predicted is None else label(result.predicted, task),
        confidence=confidence,
    )


def _is_files(given: Any) -> bool:
    listed = given if isinstance(given, list | tuple) and len(given) else [given]
    return all(isinstance(item, str | os.PathLike) for item in listed)


def _describes_rows(given: Any) -> bool:
    """Whether it is a frame with ids or text, which is read as a file is."""
    if not isinstance(given, pd.DataFrame):
        return False
    numeric = all(map(pd.api.types.is_numeric_dtype, given.infer_objects().dtypes))
    return not numeric or any(usual.words(str(name)).split()[-1:] == ["id"] for name in given)


def _from_numbers(given: Any) -> LossTable:
    """Every column is a model, unless a frame's names and numbers speak against that."""
    table = LossTable.from_arrays(given)
    if isinstance(given, pd.DataFrame) and len(table.columns) > 1:
        frame = as_table({name: column.losses for name, column in table.columns.items()})
        doubt = bookkeeping.are_models(replace(frame, path="losses"), [*frame.columns], False)
        checks.heed([doubt], table.columns.values())
    return table


def losses_table(given: Any, kind: str = "losses", **keys: Any) -> LossTable:
    """From a table, files, or arrays. ``kind`` is ``losses`` or ``scores``."""
    check_keys(keys, LossFile.keys(), owner=kind)
    if _is_files(given):
        return LossFile(**{kind: given}, **keys).read()
    if not keys and kind == "losses" and not _describes_rows(given):
        return given if isinstance(given, LossTable) else _from_numbers(given)
    if not hasattr(given, "columns") or isinstance(given, LossTable):
        if keys.keys() - {"score_max"} and not isinstance(given, Mapping):
            raise InputError(f"{listing(keys)} name(s) columns, which only a file or a frame has.")
        if not keys.keys() - {"score_max"}:  # every array is a model, whatever its name
            given = {n: c.losses for n, c in LossTable.from_arrays(given).columns.items()}
            keys["columns"] = list(given)
    return LossFile(**keys).interpret(iter([(kind, as_table(given))]), kind == "scores")


def take_predictions(
    keys: dict[str, Any],
) -> tuple[PredictionFiles, dict[str, Table], Table | None]:
    """The keys of prediction files, then the models' tables, and any truth that is in memory."""
    given, truth = keys.get("predictions"), None
    if keys.get("truth") is not None and not isinstance(keys["truth"], str | os.PathLike):
        truth = table_of("truth", keys.pop("truth"), "target")
    if given is None or _is_files(given):
        files = PredictionFiles.pick(keys)
        return files, files.tables(), truth
    files = PredictionFiles.pick({**keys, "predictions": None})
    tables = {}
    for name, rows in (given if isinstance(given, Mapping) else {"model": given}).items():
        is_file = isinstance(rows, str | os.PathLike)
        found = (
            replace(files, predictions=rows).tables().values()
            if is_file
            else [table_of(str(name), rows)]
        )
        tables[str(name)] = next(iter(found))
    return files, tables, truth


def _run_modules(
    modules: Mapping[str, nn.Module], data: Data, loss: AnyLoss, hardware: Hardware, classes: Any
) -> LossTable:
    split, task = list(data.splits.values())[-1], data.task
    resolved, stated = resolve_loss(loss, task), stated_classes(ClassOrder(classes=classes).classes)
    columns = {}
    for name, module in modules.items():
        column = columns[name] = evaluate_model(module, split, task, resolved, hardware, stated)
        if task.classes is not None:
            checks.heed([doubt_of_outputs(name, column, task.classes, stated)], [column])
    return LossTable(columns, resolved.bound, loss=resolved.name)


def _run_estimators(
    models: Mapping[str, Any], data: Any, loaded: Data | None, loss: AnyLoss, classes: Any
) -> LossTable:
    """Unless modules needed it ``loaded``, the data is a tuple of whatever the models take."""
    beside = truth = None
    if loaded is not None:
        split = list(loaded.splits.values())[-1]
        beside = Beside("the data", Examples.of(split, loaded.task), loaded.task)
    elif len(targets := as_columns("target", data[1])) > 1:
        raise InputError("A model with predict is assessed on one target for each example.")
    else:
        truth = table_of("the data", targets)
    inputs = estimators.inputs_of(data, loaded)
    tables = {n: estimators.predictions_of(n, model, inputs) for n, model in models.items()}
    classifies = estimators.classify(models.values())
    files = PredictionFiles(classes=classes)
    table, examples = files.read(loss, beside, tables, truth, classifies, by_order=True)
    assert table is not None
    if loaded is not None:
        return table
    examples.ids -= 1  # as for modules, an id is an index from 0
    return table.annotated(**dict(zip(("weights", "groups"), data[2:], strict=False)))


def _run(
    models: Mapping[str, Any], data: Any, loss: AnyLoss, hardware: Hardware, classes: Any
) -> LossTable:
    if isinstance(data, Data) and "test" not in data.splits:
        raise InputError("This data has no test split to assess the models on.")
    modules = {name: model for name, model in models.items() if isinstance(model, nn.Module)}
    others = {name: model for name, model in models.items() if name not in modules}
    loaded, tables = None, []
    if modules or not isinstance(data, tuple | list):
        loaded = as_data(data, next(iter(modules.values()), None))
        if modules:
            loss = resolve_loss(loss, loaded.task)
            tables.append(_run_modules(modules, loaded, loss, hardware, classes))
    if others:
        tables.append(_run_estimators(others, data, loaded, loss, classes))
    columns = {name: column for table in tables for name, column in table.columns.items()}
    if loaded is not None and "test" in loaded.splits and "train" in loaded.splits:
        record = loaded.records()["test"]
        for column in columns.values():
            column.uncertified_reason = (
                uncertified_reason(record, column.examples) or column.uncertified_reason
            )
    return replace(tables[-1], columns={name: columns[name] for name in models})


def is_model(given: Any) -> bool:
    return isinstance(given, nn.Module) or estimators.is_estimator(given)


def gather(
    losses: Any,
    data: Any,
    loss: AnyLoss,
    hardware: Hardware,
    arrays: dict[str, Any],
    keys: Mapping[str, Any],
    prefers_errors: bool = False,
) -> LossTable:
    """``arrays`` has the weights and the groups, and ``keys`` everything that names a column.

    With ``prefers_errors``, the loss ``auto`` of predicted classes is ``zero_one``.
    """
    names = {*LossFileKeys.keys(), *PredictionKeys.keys()}
    own = {name: value for name, value in keys.items() if name in names and value is not None}
    sources = {
        "losses": losses,
        "scores": own.pop("scores", None),
        "predictions": own.get("predictions"),
    }
    if len(given := [name for name, source in sources.items() if source is not None]) != 1:
        raise InputError("Give exactly one of losses, scores= and predictions=.")
    kind, source = given[0], sources[given[0]]
    for name in ("cluster", "time"):
        by_order = isinstance(own.get(name), str) and own[name] == ORDER and name == "time"
        if name in own and (
            not isinstance(own[name], str)
            or (by_order and own.keys() == {name} and not _is_files(source))
        ):
            arrays[name] = own.pop(name)
    models = losses if isinstance(losses, Mapping) else {"model": losses}
    runnable = [*map(is_model, models.values())]
    if not (all(runnable) if data is not None else not any(runnable)):
        raise InputError("Give either losses alone, or models and the data to run them on.")
    paired = {kind: source, "truth": own.get("truth"), "data": data, **arrays}
    indexes = Indexes(paired, own.get("id"))
    doubt = indexes.doubt()
    if data is not None:
        check_keys(own, ClassOrder.keys(), owner="models and their data")
        named = {str(name): model for name, model in models.items()}
        table = _run(named, data, loss, hardware, own.get("classes"))
    elif kind == "predictions":
        check_keys(own, PredictionKeys.keys(), owner=kind)
        files, tables, truth = take_predictions(own)
        truth = files.truth_table() if truth is None else truth
        table = files.read(loss, None, tables, truth, prefers_errors=prefers_errors)[0]  # type: ignore[assignment]
        indexes.check_against_tables([*([] if truth is None else [truth]), *tables.values()])
    else:
        table = losses_table(source, kind, **own)
    indexes.check_against_examples(next(iter(table.columns.values())).examples)
    checks.heed([doubt], table.columns.values())
    return table.annotated(**arrays)
