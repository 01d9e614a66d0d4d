"""The models in a long file of predictions."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from riskrun.data.columns.column import Columns
from riskrun.data.reading.reader import Table
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files.matching import POOLED, read_names
from riskrun.evaluation.files.prediction_layout import unclaimed
from riskrun.evaluation.loss_table import MAX_MODELS, check_model_count
from riskrun.keys.assessment import PredictionKeys
from riskrun.progress import log

#: The columns that name the models, and each model's rows.
_Models = tuple[list[str], dict[str, np.ndarray]]


def _rows_of(names: np.ndarray) -> dict[str, np.ndarray]:
    return pd.Series(names).groupby(names, sort=False).indices


def _by_column(table: Table, keys: PredictionKeys) -> _Models | None:
    free = unclaimed(table, keys, keys.target, keys.prediction, keys.probability)
    # In a workflow set of tidymodels, the column "model" has only each workflow's type.
    certain = keys.model or usual.first_of(["wflow id"], free)
    name = table.match(certain) if certain else usual.first_of(usual.MODELS, free)
    if name is None:
        return None
    rows = _rows_of(read_names(table, name))
    sizes = [*map(len, rows.values())]
    if len(rows) == 1 and not keys.model:
        return None
    if certain:
        check_model_count(len(rows))
    elif len(rows) > MAX_MODELS or min(sizes) < max(2, 0.9 * max(sizes)):
        log.warning(POOLED, table.path, name, name)
        return None
    log.info("%s: the column %s names %d models. drop= ignores it.", table.path, name, len(rows))
    return [name], rows


def _has_every_example(table: Table, name: str, example: str) -> bool:
    """Whether the column varies, and each of its values was tried on nearly all the examples."""
    pairs = pd.DataFrame({"id": table.columns[example], "value": table.columns[name]})
    ids, values = pairs.nunique()
    return bool(values > 1 and len(pairs.drop_duplicates()) >= 0.9 * ids * values)


def _by_tuning(table: Table, keys: PredictionKeys) -> _Models | None:
    """R's caret and tidymodels save the held-out predictions of every candidate in one table."""
    free = unclaimed(table, keys, keys.target, keys.prediction, keys.probability)
    if {"pred", "obs", "rowIndex"} <= set(table.columns):
        others = [name for name in free if name not in ("pred", "obs", "Resample")]
        names = [name for name in others if _has_every_example(table, name, "rowIndex")]
    elif ".row" in table.columns and ".config" in free:
        names = [".config"] if _has_every_example(table, ".config", ".row") else []
    else:
        return None
    if not names:
        return None
    settings = [[f"{name}={value}" for value in read_names(table, name)] for name in names]
    rows = _rows_of(np.array([" ".join(row) for row in zip(*settings, strict=True)]))
    check_model_count(len(rows))
    log.info(
        "%s: each of %d tuning candidates is a model, as with model=%s. drop= ignores a column.",
        table.path,
        len(rows),
        " and ".join(names),
    )
    return names, rows


def _part(table: Table, model: str, rows: np.ndarray, without: list[str]) -> Table:
    kept = {name: x[rows] for name, x in table.columns.items() if name not in without}
    return replace(
        table,
        path=f"{table.path} ({model})",
        columns=Columns(kept),
        nested={name: x[rows] for name, x in table.nested.items()},
        lines=None if table.lines is None else table.lines[rows],
    )


def by_model(tables: Mapping[str, Table], keys: PredictionKeys) -> dict[str, Table]:
    """The tables, with each long one cut into a table for each of its models."""
    if keys.model and tables and not any(table.match(keys.model) for table in tables.values()):
        next(iter(tables.values())).find(keys.model, "model")
    for find in (_by_column, _by_tuning):
        found = {}
        for file, table in tables.items():
            if (long := find(table, keys)) is None:
                found[file] = table
                continue
            for model, rows in long[1].items():
                name = f"{file} / {model}" if len(tables) > 1 else model
                found[name] = _part(table, model, rows, long[0])
        tables = found
    return dict(tables)
