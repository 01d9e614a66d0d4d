"""Small boosted models of how wrong another model will be, fitted on held-out rows.

:class:`ErrorModel` predicts three quantiles of a regression's error, for intervals and abstention.
:func:`expected_losses` ranks rows by their loss, for ``explain``.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.data.inputs import Batch
from riskrun.models.forest import Forest, lightgbm, trees_of
from riskrun.models.scaling import as_rows, typical_error

#: Wider inputs are pixels or the like, in which a few trees find nothing.
MAX_FEATURES = 2000
#: More rows than this add little, and take time.
MAX_ROWS = 30_000
ROUNDS = 100
#: A leaf is large enough to hold about this many rows beyond its quantile.
TAIL_ROWS_PER_LEAF = 3
#: Two quantiles are at least this share of a typical error apart.
MIN_GAP_SHARE = 0.02

_LIGHTGBM_OPTIONS = {
    "learning_rate": 0.08,
    "num_leaves": 8,
    "feature_fraction": 0.6,
    "num_threads": 1,
    "verbosity": -1,
    "deterministic": True,
    "force_col_wise": True,
}


def as_columns(inputs: Batch) -> Tensor | None:
    """A model's inputs as the error model's float32 ``[n, d]``, or None unless they are tabular."""
    if isinstance(inputs, dict) and inputs.keys() == {"columns", "texts"}:
        inputs = inputs["columns"]
    if not isinstance(inputs, torch.Tensor) or inputs.ndim > 2:
        return None
    if not 0 < math.prod(inputs.shape[1:]) <= MAX_FEATURES:
        return None
    return as_rows(inputs.detach().cpu()).float()


@dataclass
class ErrorModel:
    """Three ``forests``, for a low quantile of target − prediction, its median and a high quantile.

    They see the prediction, standardised by ``centre`` and ``scale``, and then any features. The
    quantiles are kept at least ``min_gap`` apart.
    """

    forests: list[Forest]
    centre: float
    scale: float
    min_gap: float

    @classmethod
    def fit(
        cls, values: np.ndarray, features: Any, targets: np.ndarray, outside: float
    ) -> "ErrorModel":
        """Fit to predicted ``values``, with the share ``outside`` beyond the outer quantiles."""
        centre = float(np.median(values))
        error_size = _typical_size(targets - values) or _typical_size(values - centre) or 1.0
        scale = _typical_size(values - centre) or 1.0
        model = cls([], centre, scale, MIN_GAP_SHARE * error_size)
        rows, tail = _subsample(len(values)), outside / 2
        inputs, errors = model._inputs(values, features).numpy()[rows], (targets - values)[rows]
        leaf_rows = max(40, round(TAIL_ROWS_PER_LEAF / tail))

        def fit_level(level: float) -> Forest:
            return _fit_quantile(inputs, errors, level, leaf_rows)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            model.forests = list(pool.map(fit_level, (tail, 0.5, 1 - tail)))
        return model

    def quantiles(self, values: Any, features: Any) -> Any:
        """``[n, 3]``: each target's low, median and high quantile, of the type of ``values``."""
        if not isinstance(values, Tensor):
            return self.quantiles(torch.tensor(values), features).numpy()
        inputs = self._inputs(values, features if self.forests[0].inputs > 1 else None)
        errors = torch.cat([forest(inputs) for forest in self.forests], 1)
        low, median, high = errors.topk(3, largest=False).values.chunk(3, 1)
        low, high = low.minimum(median - self.min_gap), high.maximum(median + self.min_gap)
        return values[:, None] + torch.cat([low, median, high], 1)

    def _inputs(self, values: Any, features: Any) -> Tensor:
        standardised = torch.as_tensor((values - self.centre) / self.scale)[:, None].float()
        if features is None:
            return standardised
        return torch.cat([standardised, torch.as_tensor(features)], 1)

    def state(self) -> dict[str, Any]:
        """The model as ``model.pt`` holds it."""
        forests = [forest.get_extra_state() for forest in self.forests]
        return {"forests": forests, "numbers": [self.centre, self.scale, self.min_gap]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "ErrorModel":
        forests = [Forest(saved["inputs"], 1) for saved in state["forests"]]
        for forest, saved in zip(forests, state["forests"], strict=True):
            forest.set_extra_state(saved)
        return cls(forests, *state["numbers"])


def expected_losses(
    features: np.ndarray, losses: np.ndarray, new_features: np.ndarray, categorical: list[int]
) -> np.ndarray:
    """Fit to ``features`` and ``losses``, and predict new rows' losses up to a constant factor.

    ``categorical`` has the indices of the features that are codes of categories.
    """
    rows = _subsample(len(features))
    options = {"objective": "l2", "min_data_in_leaf": max(10, len(rows) // 100)}
    scaled = losses[rows] / (losses.std() or 1)
    booster = _boost(features[rows], scaled, options, categorical_feature=categorical)
    return booster.predict(new_features, num_threads=1) if booster else np.zeros(len(new_features))


def _fit_quantile(inputs: np.ndarray, errors: np.ndarray, level: float, leaf_rows: int) -> Forest:
    """Trees that start from the errors' overall quantile. With few rows, no tree is added."""
    forest, start = Forest(inputs.shape[1], 1), float(np.quantile(errors, level))
    forest.offset, forest.factor = [start], _typical_size(errors - start) or 1.0
    if len(inputs) < 2 * leaf_rows:
        return forest
    options = {"objective": "quantile", "alpha": level, "min_data_in_leaf": leaf_rows}
    if booster := _boost(inputs, (errors - start) / forest.factor, options):
        forest.extend(trees_of(booster))
    return forest


def _boost(inputs: np.ndarray, targets: np.ndarray, options: dict[str, Any], **keys: Any) -> Any:
    """A LightGBM booster, or None if no column can be split, which LightGBM would refuse."""
    options = _LIGHTGBM_OPTIONS | options
    dataset = lightgbm().Dataset(inputs, targets, params=options, **keys).construct()
    if not any(map(dataset.feature_num_bin, range(dataset.num_feature()))):
        return None
    return lightgbm().train(options, dataset, ROUNDS)


def _subsample(count: int) -> np.ndarray:
    """The indices of at most ``MAX_ROWS`` evenly spaced rows."""
    return np.unique(np.linspace(0, count - 1, MAX_ROWS).astype(int))


def _typical_size(errors: np.ndarray) -> float:
    return float(typical_error(torch.from_numpy(errors)))
