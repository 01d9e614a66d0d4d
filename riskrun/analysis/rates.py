"""A binary classifier's two error rates. Accuracy alone hides which of them a group suffers."""

from dataclasses import replace

import numpy as np

from riskrun.errors import InputError
from riskrun.evaluation.loss_table import LossTable, ModelLosses
from riskrun.evaluation.scoring.labels import in_order
from riskrun.training.decisions import RATES, positive_class


def _classes(column: ModelLosses) -> list[str]:
    """Those that are true or predicted. There are none unless the predicted ones are known."""
    truth, predicted = column.examples.classes, column.predictions
    if truth is None or predicted is None or column.errors() is None:
        return []
    return in_order(np.append(truth, predicted))


def positive_of(column: ModelLosses, named: str | None = None) -> str | None:
    """The positive class, if there are two."""
    classes = _classes(column)
    return classes[positive_class(named, classes)] if len(classes) == 2 else None


def among(table: LossTable, named: str | None) -> LossTable:
    """If the loss is one of the rates, the examples that it is about. Else the whole table."""
    if table.loss not in RATES or table.bound != 1:  # a user's own loss may have such a name
        return table
    columns, of_positives = {}, table.loss == "false_negative"
    for name, column in table.columns.items():
        classes = _classes(column)
        positive = classes[positive_class(named, classes)]
        rows = np.flatnonzero((column.examples.classes == positive) == of_positives)
        whose = f"{'of' if of_positives else 'not of'} the class {positive!r}"
        if not len(rows):
            raise InputError(f"loss={table.loss} is a rate among the examples {whose}: none is.")
        columns[name] = replace(column.take(rows), warnings=column.warnings)
    note = f"All figures are for the {len(rows):,} examples that are truly {whose} (see positive=)."
    return replace(table, columns=columns, binary=True, caveats=[*table.caveats, note])


def error_rates(column: ModelLosses, rows: np.ndarray, positive: str) -> dict[str, float]:
    """Among ``rows``. A rate is NaN if no row is of its class."""
    examples, errors = column.examples, column.errors()
    assert errors is not None and examples.classes is not None
    weights = np.ones(len(rows)) if examples.weights is None else examples.weights[rows]
    is_positive, rates = examples.classes[rows] == positive, {}
    for name, counts in zip(RATES, (is_positive, ~is_positive), strict=True):
        total = weights[counts].sum()
        rates[name] = float(errors[rows][counts] @ weights[counts] / total) if total else np.nan
    return rates
