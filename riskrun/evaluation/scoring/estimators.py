"""Fitted models in the style of scikit-learn: anything with ``predict``."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import nn

from riskrun.data.examples import Data
from riskrun.data.reading.reader import Table
from riskrun.errors import InputError, first_line
from riskrun.evaluation.files.array_files import as_columns
from riskrun.evaluation.files.prediction_files import table_of


def is_estimator(model: Any) -> bool:
    return not isinstance(model, nn.Module) and callable(getattr(type(model), "predict", None))


def _has_classes(model: Any) -> bool:
    return getattr(model, "classes_", getattr(model, "classes", None)) is not None


def classify(models: Collection[Any]) -> bool | None:
    """Whether they predict classes. Only scikit-learn's regressors are known not to."""
    if any(map(_has_classes, models)):
        return True
    return False if any(hasattr(model, "n_features_in_") for model in models) else None


def inputs_of(data: Any, loaded: Data | None) -> Any:
    """What the caller gave as inputs, or else the last split's as an array."""
    inputs = data[0] if isinstance(data, tuple | list) else None
    if inputs is None and loaded is not None:
        split = list(loaded.splits.values())[-1]
        inputs = split.inputs.fetch(torch.arange(len(split)))
    return inputs.detach().cpu().numpy() if isinstance(inputs, torch.Tensor) else inputs


def predictions_of(name: str, model: Any, inputs: Any) -> Table:
    try:
        predicted = model.predict(inputs)
        has_chances = _has_classes(model) and hasattr(model, "predict_proba")
        chances = np.asarray(model.predict_proba(inputs)) if has_chances else None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{name} cannot predict these examples: {first_line(error)}") from error
    if hasattr(predicted, "columns") and "prediction" in predicted.columns:
        kept = [column for column in predicted.columns if column.startswith(("pred", "prob"))]
        return table_of(name, predicted[kept])
    columns = as_columns("prediction", predicted)
    if chances is not None:
        columns |= {f"probability_{c}": p for c, p in zip(model.classes_, chances.T, strict=True)}
    return table_of(name, columns)
