"""riskrun for scikit-learn's pipelines and searches.

:class:`RiskRegressor` and :class:`RiskClassifier` minimise a risk of the loss in place of its mean.
:class:`RiskScorer` scores any estimator by any risk.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from riskrun import risks
from riskrun.commands.train import train
from riskrun.data.arrays import as_tensor
from riskrun.data.examples import Data, Examples
from riskrun.data.preprocessor import KeepMissing
from riskrun.data.tables.encoder import Encoder
from riskrun.data.tables.formats import as_table
from riskrun.data.tables.table import Table
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.models.architectures import Architecture, Auto
from riskrun.options import check_keys
from riskrun.risks import Risk
from riskrun.runs.defaults import dataset_defaults
from riskrun.runs.parts import options_of
from riskrun.training.blend.member import FOLD_ROWS
from riskrun.training.losses import RATES, resolve_loss
from riskrun.training.settings import Settings

__all__ = ["RiskClassifier", "RiskRegressor", "RiskScorer"]

#: The rows in one call of the model.
CHUNK_SIZE = 4096
#: A probability of 0 counts as this, as in scikit-learn's ``log_loss``.
LEAST_PROBABILITY = np.finfo(np.float64).eps


class _RiskEstimator(BaseEstimator):
    """
    Parameters
    ----------
    objective : a risk or its name, such as ``"cvar_0.1"``.
    model : ``"auto"``, ``"trees"``, ``"linear"`` or ``"mlp"``, or one from :mod:`riskrun.models`.
    loss : a loss's name, such as ``"pinball_0.75"``, or a function of predictions and targets.
    validation_fraction : the share of the rows that is held out to select the best epoch. By
        default, ``"trees"`` and ``"mlp"`` hold out 15% and the others none.
    settings : keys such as ``{"epochs": 20, "lr": 0.1}``, as :func:`riskrun.train` takes them.
    random_state : the seed.

    ``X`` is an array, or a frame that may hold text, categories and dates. Values may be missing.
    After ``fit``, ``metrics_``, ``baseline_`` and ``members_`` are the frames of a run's CSV files.
    """

    def __init__(
        self,
        objective: str | Risk = "mean",
        *,
        model: str | Architecture = "auto",
        loss: Any = "auto",
        validation_fraction: float | None = None,
        settings: dict[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.objective = objective
        self.model = model
        self.loss = loss
        self.validation_fraction = validation_fraction
        self.settings = settings
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = super().get_params(deep)
        if deep and isinstance(self.model, Architecture):
            params |= {f"model__{key}": getattr(self.model, key) for key in self.model.keys()}
        if deep and isinstance(self.settings, dict):
            params |= {f"settings__{key}": value for key, value in self.settings.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Also takes ``model__leaves`` and ``settings__lr``. The objects given stay unchanged."""
        of_model, of_settings = _take_nested(params, "model"), _take_nested(params, "settings")
        super().set_params(**params)
        if of_model:
            model = self._given_model()
            check_keys(of_model, model.keys(), "model__", f"model={type(model).__name__}")
            self.model = replace(model, **of_model)
        if of_settings:
            self.settings = (self.settings or {}) | of_settings
        return self

    def _table(self, X: Any, reset: bool) -> Table:
        """``X`` as a table. ``reset`` is true in ``fit``; later, columns get the fitted names."""
        if hasattr(X, "iloc") and X.ndim == 2:
            validate_data(self, X, reset=reset, skip_check_array=True)
            X = X.reset_index(drop=True)
            return as_table(X if reset else X.set_axis(self._columns, axis=1))
        X = validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan")
        return as_table(X, [f"x{k}" for k in range(X.shape[1])] if reset else self._columns)

    def _targets(self, y: Any) -> tuple[np.ndarray, Task]:
        """The targets as a loss takes them, and their task, whose input shape is still empty."""
        raise NotImplementedError

    def _given_model(self) -> Architecture:
        if isinstance(self.model, Architecture):
            return self.model
        return options_of("model", {"kind": self.model})

    def _architecture(self, rows: int) -> Architecture:
        made = self._given_model()
        if isinstance(made, Auto) and made.folds == Auto().folds:
            # A search may fit on very few rows, so reduce the folds rather than fail.
            return replace(made, folds=max(2, min(made.folds, rows // FOLD_ROWS)))
        return made

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """``groups`` has a label for each row, for an objective such as ``"group_max"``."""
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        table = self._table(X, reset=True)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_consistent_length(np.empty(len(table)), y, groups)
        if len(y) < 2:
            raise InputError("Fitting needs more than 1 sample.")
        weights = None if sample_weight is None else _checked_weights(sample_weight, len(y))
        rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
        (targets, task), architecture = self._targets(y), self._architecture(len(rows))
        if task.classes is None:
            task.shift, task.scale = float(targets[rows].mean()), float(targets[rows].std()) or 1.0
        elif len(set(targets[rows])) < 2:
            raise InputError("The rows to fit hold only one class, so there is nothing to learn.")
        self._columns = list(table.columns)
        wanted = architecture.preprocess()
        keeps_missing = isinstance(wanted, KeepMissing)
        coded = isinstance(wanted, KeepMissing) and wanted.codes
        self.encoder_ = Encoder.fit(table, self._columns, [], rows, keeps_missing, coded=coded)
        self.task_ = replace(task, input_shape=[self.encoder_.width])
        examples = Examples(
            np.arange(len(y)),
            self.encoder_.inputs(table),
            as_tensor(targets, "targets"),
            weights=weights,
            groups=None if groups is None else np.asarray(groups).astype(str),
        )
        self._train(architecture, examples, rows)
        return self

    def _train(self, architecture: Architecture, examples: Examples, rows: np.ndarray) -> None:
        """Fit on these ``rows`` of the examples, which are those of non-zero weight."""
        seed, settings = self.random_state, self.settings or {}
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        keys: dict[str, Any] = dataset_defaults("table") | {"seed": int(seed), "risks": ["mean"]}
        rows_by_split = {"train": rows}
        if share := self.validation_fraction:
            kept, held = train_test_split(rows, test_size=share, random_state=int(seed) % 2**32)
            rows_by_split = {"train": np.sort(kept), "val": np.sort(held)}
        if share is not None:
            keys["select"] = "objective" if share else None
        check_keys(settings, [*Settings.keys(), "risks"], owner="settings")
        if share == 0 and (settings.get("select") or settings.get("patience")):
            raise InputError("select and patience need held-out rows. Set validation_fraction=0.2.")
        data = Data({name: examples.take(own) for name, own in rows_by_split.items()}, self.task_)
        keys |= settings
        result = train(architecture, data, objective=self.objective, loss=self.loss, **keys)
        self.module_ = result.predictor.module.cpu().double().eval()
        self.metrics_ = result.metrics
        self.baseline_ = result.baseline
        self.members_ = result.members

    def _predictions(self, X: Any) -> torch.Tensor:
        check_is_fitted(self, "module_")
        inputs = self.encoder_.encode(self._table(X, reset=False))
        with torch.no_grad():
            outputs = torch.cat([self.module_(part.double()) for part in inputs.split(CHUNK_SIZE)])
        return self.task_.predictions(outputs)


def _take_nested(params: dict[str, Any], owner: str) -> dict[str, Any]:
    """Remove the keys of ``owner`` from ``params``, and return them under their own names."""
    prefix = f"{owner}__"
    return {k.removeprefix(prefix): params.pop(k) for k in list(params) if k.startswith(prefix)}


def _checked_weights(values: Any, rows: int) -> np.ndarray:
    weights = check_array(values, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has shape {weights.shape}, for {rows} rows.")
    if weights.min() < 0 or not weights.any():
        raise InputError("Sample weights must be at least 0, and not all zero.")
    return weights


class RiskRegressor(RegressorMixin, _RiskEstimator):
    __doc__ = f"A regression with the lowest ``objective`` of its loss.\n{_RiskEstimator.__doc__}"

    def _targets(self, y: Any) -> tuple[np.ndarray, Task]:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), Task([])

    def predict(self, X: Any) -> np.ndarray:
        return self._predictions(X).numpy()


class RiskClassifier(ClassifierMixin, _RiskEstimator):
    __doc__ = f"A classifier with the lowest ``objective`` of its loss.\n{_RiskEstimator.__doc__}"

    def _targets(self, y: Any) -> tuple[np.ndarray, Task]:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        return codes, Task([], [str(name) for name in self.classes_])

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._predictions(X).softmax(1).numpy()

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(1)]


@dataclass
class RiskScorer:
    """The negated ``risk`` of an estimator's losses, since scikit-learn maximises a score.

    ``loss`` is by default the squared error, or the cross-entropy of ``predict_proba``. A risk of
    groups takes them from the column ``group`` of a frame. Under metadata routing it asks for
    ``sample_weight``, unless :meth:`set_score_request` says otherwise.
    """

    risk: str | Risk = "cvar_0.1"
    loss: Any = "auto"
    group: Any = None

    # TunedThresholdClassifierCV takes a scorer apart into these and ``_score_func``.
    _sign: ClassVar[int] = -1
    _kwargs: ClassVar[dict[str, Any]] = {}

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
        """Whether it accepts weights.

        Without metadata routing, scikit-learn calls this on each of several scorers.
        """
        return True

    def _score_func(self, y: Any, predicted: Any, sample_weight: Any = None) -> float:
        """The risk of the ``predicted`` classes, by default under the zero-one loss."""
        if self.group is not None:
            raise InputError("A threshold is tuned without X, so its scorer cannot have group=.")
        loss = "zero_one" if self.loss == "auto" else self.loss
        known, codes = np.unique(predicted, return_inverse=True)
        return self._class_risk(loss, np.eye(len(known))[codes], known, y, sample_weight, None)

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        groups = None if self.group is None else np.asarray(X[self.group]).astype(str)
        if not is_classifier(estimator):
            targets = as_tensor(np.asarray(y, np.float64), "targets")
            values = np.asarray(estimator.predict(X), np.float64).reshape(targets.shape)
            losses = resolve_loss(self.loss, Task([]))(as_tensor(values, "predictions"), targets)
            return -float(self._risk(losses, sample_weight, groups))
        if self.loss in ("zero_one", *RATES):
            chances = np.reshape(estimator.predict(X), (-1, 1)) == estimator.classes_
        else:
            chances = estimator.predict_proba(X)
        return -self._class_risk(self.loss, chances, estimator.classes_, y, sample_weight, groups)

    def _class_risk(
        self, loss: Any, chances: Any, known: np.ndarray, y: Any, weights: Any, groups: Any
    ) -> float:
        """The risk of these ``chances`` of the ``known`` classes. Any other in ``y`` has 0."""
        classes, y = np.union1d(known, y), np.ravel(y)
        of_all = np.zeros((len(y), len(classes)))
        of_all[:, np.searchsorted(classes, known)] = chances
        logits = as_tensor(np.log(of_all.clip(LEAST_PROBABILITY)), "predictions")
        names, codes = [str(name) for name in classes], np.searchsorted(classes, y)
        loss = resolve_loss(loss, Task([], names))
        counts = np.isin(names, loss.among or names)[codes]  # a rate is among one class's rows
        if not counts.any():
            raise InputError(f"y has no row of the class among which {loss.name} is a rate.")
        weights, groups = (None if x is None else np.asarray(x)[counts] for x in (weights, groups))
        return float(self._risk(loss(logits, as_tensor(codes, "targets"))[counts], weights, groups))
