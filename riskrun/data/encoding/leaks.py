"""Inputs that restate the target, so that a model would only look good."""

import math

import numpy as np

from riskrun.data.columns.table import Table
from riskrun.data.encoding.categories import Categorical
from riskrun.data.encoding.encoder import Encoder
from riskrun.data.encoding.features import Numeric
from riskrun.errors import listing
from riskrun.progress import log

#: How many training rows are looked at, and the most columns in one combination.
_ROWS, _COLUMNS = 2000, 500
#: A fit that leaves less than this share of the target's variance counts as exact.
_EXACT = 1e-6


def _codes(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _determines(column: np.ndarray, target: np.ndarray) -> bool:
    """Whether equal values always have equal targets, more often than chance would have it."""
    _, first, codes = np.unique(column, return_index=True, return_inverse=True)
    if len(first) > len(column) / 3 or (target != target[first][codes]).any():
        return False
    surprise = -np.log(np.bincount(target) / len(target))[target]
    return bool(surprise.sum() - surprise[first].sum() > 12)


def _follows(column: np.ndarray, target: np.ndarray) -> bool:
    """Whether the target only rises or only falls with the column, more than chance would have it.

    A logarithm does, and so does a rounded value or a threshold.
    """
    known = ~np.isnan(column)
    if known.mean() < 0.5:
        return False
    _, first, codes = np.unique(column[known], return_index=True, return_inverse=True)
    steps = target[known][first]
    turns = (np.diff(steps) > 0).any() and (np.diff(steps) < 0).any()
    if turns or (target[known] != steps[codes]).any():
        return False
    # Of all the different orders that these targets could stand in, only two rise or fall.
    ties = sum(math.lgamma(count + 1) for count in np.bincount(steps))
    return math.lgamma(len(steps) + 1) - ties > 15


def _combination(columns: dict[str, np.ndarray], target: np.ndarray) -> list[str]:
    """The columns of which the target is a linear combination, if there are such."""
    columns = {name: x for name, x in columns.items() if np.isnan(x).mean() < 0.5}
    if not columns:
        return []
    inputs = np.stack(list(columns.values()), 1)
    whole = ~np.isnan(inputs).any(1)
    inputs, target = inputs[whole], target[whole]
    if len(target) < 12 or not np.ptp(target):
        return []
    inputs = (inputs - inputs.mean(0)) / np.where(np.ptp(inputs, axis=0), inputs.std(0), 1)
    target = (target - target.mean()) / target.std()
    # Enough columns fit anything, so of too many only the most correlated are tried.
    room = min(_COLUMNS, (len(target) - 8) * 2 // 3)
    tried = np.sort(np.argsort(-np.abs(target @ inputs))[:room])
    weights = np.linalg.lstsq(inputs[:, tried], target, rcond=1e-9)[0]
    if np.mean((inputs[:, tried] @ weights - target) ** 2) > _EXACT:
        return []
    names = list(columns)
    return [names[k] for k in tried[np.abs(weights) > math.sqrt(_EXACT)]]


def warn_of_leaks(
    table: Table, encoder: Encoder, target: str, values: np.ndarray, rows: np.ndarray
) -> None:
    """``rows`` are distinct training examples, and ``values`` every row's target."""
    rows = rows[:: math.ceil(len(rows) / _ROWS)]
    numbers = {
        f.name: table.numbers(f.name).values[rows] for f in encoder.features if type(f) is Numeric
    }
    labels = {
        f.name: table.coded_labels(f.name, f.matching == "exact").codes[rows]
        for f in encoder.features
        if isinstance(f, Categorical)
    }
    codes = _codes(values[rows])
    found = [name for name, column in (numbers | labels).items() if _determines(column, codes)]
    how, amounts = "determined exactly by", table.numbers(target).values[rows]
    if not found and len(encoder.features) > 1:  # a lone input is what the model is meant to use
        found = [name for name, column in numbers.items() if _follows(column, codes)]
    if not found and np.isfinite(amounts).all():
        how, found = "an exact linear combination of", _combination(numbers, amounts)
    if found:
        log.warning(
            "%s: the target %r is %s %s. An input that restates the target is a leak: if it is not "
            "known when predicting, set 'dataset.drop=[%s]'.",
            table.path,
            target,
            how,
            listing(found, 8),
            ",".join(found[:8]),
        )
