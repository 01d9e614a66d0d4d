"""Any risk as a scorer, for any estimator."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.metadata_routing import MetadataRequest

from riskrun import risks
from riskrun.data.arrays import as_tensor
from riskrun.data.split import Task
from riskrun.errors import InputError
from riskrun.risks import Risk
from riskrun.training.losses import resolve_loss

#: A probability of 0 counts as this, as in scikit-learn's ``log_loss``.
LEAST_PROBABILITY = np.finfo(np.float64).eps


@dataclass
class RiskScorer:
    """Minus the ``risk`` of an estimator's losses, since scikit-learn maximises a score.

    ``loss`` is by default the squared error, or the cross-entropy of ``predict_proba``. A risk of
    groups takes them from the column ``group`` of a frame. Under metadata routing it asks for
    ``sample_weight``, unless :meth:`set_score_request` says otherwise.
    """

    risk: str | Risk = "cvar_0.1"
    loss: Any = "auto"
    group: Any = None

    def __post_init__(self) -> None:
        (self._risk,) = risks.resolve(self.risk)
        if self._risk.needs_groups and self.group is None:
            raise InputError(f"{self._risk} needs groups. Name their column with group=.")
        self._weights_request: bool | str | None = True

    def set_score_request(self, *, sample_weight: bool | str | None = True) -> Self:
        """As for scikit-learn's scorers: whether to be given the weights, or under which name."""
        self._weights_request = sample_weight
        self.get_metadata_routing()  # which refuses any other value
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self._weights_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """Without routing, scikit-learn asks this of each among several scorers."""
        return True

    def _classified(self, estimator: Any, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray, Task]:
        # A class that the training fold lacked has the probability 0.
        classes = np.union1d(estimator.classes_, y)
        chances = np.zeros((len(y), len(classes)))
        if self.loss == "zero_one":
            chances[np.arange(len(y)), np.searchsorted(classes, estimator.predict(X))] = 1
        else:
            chances[:, np.searchsorted(classes, estimator.classes_)] = estimator.predict_proba(X)
        logits = np.log(chances.clip(LEAST_PROBABILITY))
        return logits, np.searchsorted(classes, y), Task([], [str(name) for name in classes])

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        if is_classifier(estimator):
            predictions, targets, task = self._classified(estimator, X, np.ravel(y))
        else:
            targets, task = np.asarray(y, np.float64), Task([])
            predictions = np.asarray(estimator.predict(X), np.float64).reshape(targets.shape)
        losses = resolve_loss(self.loss, task)(
            as_tensor(predictions, "predictions"), as_tensor(targets, "targets")
        )
        groups = None if self.group is None else np.asarray(X[self.group]).astype(str)
        return -float(self._risk(losses, sample_weight, groups))
