"""Fitting the error model to held-out errors."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from riskrun.models.error_model import ErrorModel
from riskrun.models.forest import Forest, lightgbm, trees_of
from riskrun.training.solvers.criterion import typical

#: More rows than this add little, and take time.
MOST_ROWS = 30_000
ROUNDS = 100
#: A leaf holds about this many rows beyond its quantile.
BEYOND = 3
#: No side of an interval is shorter than this share of a typical error.
SHORTEST = 0.02

_GROWTH = {
    "objective": "quantile",
    "learning_rate": 0.08,
    "num_leaves": 8,
    "feature_fraction": 0.6,
    "num_threads": 1,
    "verbosity": -1,
    "deterministic": True,
    "force_col_wise": True,
}


def _spread(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, MOST_ROWS).astype(int))


def _size(values: np.ndarray) -> float:
    return float(typical(torch.from_numpy(values)))


def _boosted(rows: np.ndarray, targets: np.ndarray, options: dict[str, Any], **kinds: Any) -> Any:
    """None if no column can be split, as LightGBM refuses such a dataset."""
    dataset = lightgbm().Dataset(rows, targets, params=options, **kinds).construct()
    if not any(map(dataset.feature_num_bin, range(dataset.num_feature()))):
        return None
    return lightgbm().train(options, dataset, ROUNDS)


def _grow(rows: np.ndarray, errors: np.ndarray, level: float, leaf_rows: int) -> Forest:
    forest, start = Forest(rows.shape[1], 1), float(np.quantile(errors, level))
    forest.offset, forest.factor = [start], _size(errors - start) or 1.0
    if len(rows) < 2 * leaf_rows:
        return forest
    options = _GROWTH | {"alpha": level, "min_data_in_leaf": leaf_rows}
    if booster := _boosted(rows, (errors - start) / forest.factor, options):
        forest.extend(trees_of(booster))
    return forest


def foresee(known: np.ndarray, losses: np.ndarray, new: np.ndarray, codes: list[int]) -> np.ndarray:
    """Scores that rank the ``new`` rows by their expected loss, where no error has a sign.

    The columns ``codes`` number categories.
    """
    used = _spread(len(known))
    known, losses = known[used], losses[used] / (losses.std() or 1)
    options = _GROWTH | {"objective": "l2", "min_data_in_leaf": max(10, len(known) // 100)}
    booster = _boosted(known, losses, options, categorical_feature=codes)
    return booster.predict(new, num_threads=1) if booster else np.zeros(len(new))


def fit_error_model(
    values: np.ndarray, inputs: np.ndarray | None, targets: np.ndarray, outside: float
) -> ErrorModel:
    """From predicted ``values``. The share ``outside`` of the targets lies beyond the quantiles."""
    centre = float(np.median(values))
    typical_error = _size(targets - values) or _size(values - centre) or 1.0
    model = ErrorModel([], centre, _size(values - centre) or 1.0, SHORTEST * typical_error)
    used = _spread(len(values))
    rows, errors = model.rows(values, inputs)[used], (targets - values)[used]
    side = outside / 2

    def grow(level: float) -> Forest:
        return _grow(rows, errors, level, max(40, round(BEYOND / side)))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        model.forests = list(pool.map(grow, (side, 0.5, 1 - side)))
    return model
