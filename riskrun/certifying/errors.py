"""Fitting the error model to held-out errors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from riskrun.models.error_model import ErrorModel
from riskrun.models.forest import Forest, lightgbm, trees_of
from riskrun.solvers.criterion import typical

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


def _size(values: np.ndarray) -> float:
    return float(typical(torch.from_numpy(values)))


def _grow(rows: np.ndarray, errors: np.ndarray, level: float, leaf_rows: int) -> Forest:
    forest, start = Forest(rows.shape[1], 1), float(np.quantile(errors, level))
    forest.offset, forest.factor = [start], _size(errors - start) or 1.0
    if len(rows) < 2 * leaf_rows:
        return forest
    options = _GROWTH | {"alpha": level, "min_data_in_leaf": leaf_rows}
    dataset = lightgbm().Dataset(rows, (errors - start) / forest.factor, params=options).construct()
    # LightGBM refuses a dataset in which no column can be split.
    if any(map(dataset.feature_num_bin, range(dataset.num_feature()))):
        forest.extend(trees_of(lightgbm().train(options, dataset, ROUNDS)))
    return forest


def fit_error_model(
    values: np.ndarray, inputs: np.ndarray | None, targets: np.ndarray, outside: float
) -> ErrorModel:
    """From predicted ``values``. The share ``outside`` of the targets lies beyond the quantiles."""
    centre = float(np.median(values))
    typical_error = _size(targets - values) or _size(values - centre) or 1.0
    model = ErrorModel([], centre, _size(values - centre) or 1.0, SHORTEST * typical_error)
    used = np.unique(np.linspace(0, len(values) - 1, MOST_ROWS).astype(int))
    rows, errors = model.rows(values, inputs)[used], (targets - values)[used]
    side = outside / 2

    def grow(level: float) -> Forest:
        return _grow(rows, errors, level, max(40, round(BEYOND / side)))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        model.forests = list(pool.map(grow, (side, 0.5, 1 - side)))
    return model
