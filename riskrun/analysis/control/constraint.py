"""What ``control`` must guarantee, and how that is measured on labelled rows.

A :class:`RiskConstraint` is the user's request, checked against the task. An :class:`EmpiricalRisk`
gives its risk on some :class:`GroupedPredictions`, with an upper bound, for any group and
threshold.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskrun import risks
from riskrun.analysis.keys import ControlKeys
from riskrun.analysis.resampling import one_of_each, set_aside, units_of
from riskrun.bounds import risk_range
from riskrun.bounds.certifier import UpperBound, design_effect, independent_size
from riskrun.bounds.means import needs_no_bound
from riskrun.data.examples import Examples
from riskrun.data.task import Classification, Task
from riskrun.errors import InputError, amount
from riskrun.evaluation.predictions import Predictions
from riskrun.models.error_model import as_columns
from riskrun.models.rules import MISS, ConformalInterval, ModelOutputs, Rule, create_rule
from riskrun.risks import Risk
from riskrun.training.losses import Loss, resolve_loss, with_decision_keys
from riskrun.training.settings import DecisionKeys

#: Special values of ``each=``: the true class, the predicted one, and the group of examples that
#: have no columns.
CLASS, PREDICTION, GROUP = "class", "prediction", "group"
#: The name of the group of all the rows.
ALL = "all"

_COUNTED_BY_LOSS = {
    MISS: "misses",
    "zero_one": "errors",
    "false_negative": "false negatives",
    "false_positive": "false positives",
}


@dataclass
class RiskConstraint:
    """With probability 1 − ``keys.delta``, ``risk`` of the rule's loss is at most ``limit``.

    ``rule`` has no threshold yet.
    """

    keys: ControlKeys
    rule: Rule
    risk: Risk
    limit: float

    @classmethod
    def of(cls, keys: ControlKeys, task: Task) -> "RiskConstraint":
        """Raises ``InputError`` unless the rule, the loss, the risk and the task go together."""
        assert keys.rule is not None and keys.limit is not None

        def resolve(loss: Any) -> Loss:
            return resolve_loss(with_decision_keys(loss, DecisionKeys.pick(vars(keys))), task)

        rule = create_rule(keys.rule, task.classes, keys.loss, resolve)
        if rule.loss is None:
            with_decision_keys(MISS, keys)  # refuses costs=
        elif rule.loss.among is not None and CLASS in (keys.each or ()):
            raise InputError(
                f"loss={rule.loss.name} is already a rate within classes. Leave out each."
            )
        if keys.target_range != "auto" and not isinstance(rule, ConformalInterval):
            raise InputError("target_range clips the intervals of rule=interval. Leave it out.")
        if keys.features is not None and rule.needs != "quantiles":
            raise InputError("features feeds the error model, which only a regression's rule has.")
        return cls(keys, rule, monotone_risk(keys.risk), keys.limit)

    def amended(self, **fields: Any) -> "RiskConstraint":
        """A copy whose rule has these fields."""
        return replace(self, rule=replace(self.rule, **fields))

    @property
    def may_use_tuning(self) -> bool:
        """Whether the rule needs tuning rows, or could choose its groups' thresholds on some."""
        each, rule = self.keys.each or [], self.rule
        chooses = self.keys.thresholds == "auto" and len(each) == 1 and each != [CLASS]
        return rule.needs_tuning or (chooses and rule.has_group_thresholds)

    @property
    def loss_name(self) -> str:
        return MISS if self.rule.loss is None else self.rule.loss.name

    @property
    def loss_bound(self) -> float:
        built_in = 1.0 if self.rule.loss is None else self.rule.loss.bound
        return min(self.keys.loss_bound or math.inf, built_in or math.inf)

    @property
    def is_binary(self) -> bool:
        """Whether the loss is known beforehand to be 0 or 1."""
        loss = self.rule.loss
        counts_errors = loss is None or (loss.of_decisions is not None and loss.name != "cost")
        return counts_errors and (self.keys.loss_bound or 1) >= 1

    @property
    def is_rate(self) -> bool:
        """Whether the limit is on a share of the cases."""
        return self.is_binary and self.risk.name == "mean"

    @cached_property
    def upper_bound(self) -> UpperBound:
        return UpperBound(self.risk, self.loss_bound, self.is_binary, self.loss_name == "cost")

    def check(self) -> None:
        """Refuse a limit that no sample could certify, or that holds whatever the rule does."""
        if self.keys.clip and self.keys.loss_bound is None:
            raise InputError("clip=true needs loss_bound, the value to clip at.")
        if math.isinf(self.loss_bound) and not needs_no_bound(self.risk):
            raise InputError(
                f"{self.risk} of loss={self.loss_name} cannot be certified, since that loss has no "
                "upper limit. Set loss_bound=D, with clip=true if a loss may exceed it. Or use "
                "risk=value_at_risk_0.1, which needs none, to keep 90% of them within the limit."
            )
        largest = risk_range(self.risk, min(self.loss_bound, np.finfo(float).max))[1]
        if self.limit >= largest:
            advice = f" For {self.limit:g}%, set limit={self.limit / 100:g}." * (largest == 1)
            raise InputError(
                f"limit={self.limit:g} guarantees nothing: {self.risk} of loss={self.loss_name} "
                f"cannot exceed {largest:g}.{advice}"
            )

    @property
    def _loss_noun(self) -> str:
        return self.loss_name if self.loss_name in (MISS, "cost") else f"{self.loss_name} loss"

    def describe(self) -> str:
        """The guarantee as a clause, such as "at most 5% of the answered cases are wrong"."""
        if self.is_rate:
            return self.rule.describe_rate(f"{100 * self.limit:.10g}%")
        loss = self._loss_noun
        if self.keys.clip:
            loss += f", clipped to [0, {amount(self.loss_bound, 6)}],"
        return (
            f"the {self.risk} of the {loss}{self.rule.describe_scope()} is at most "
            f"{amount(self.limit, 6)}"
        )

    def describe_risk(self) -> str:
        """What is limited, in a few words for an axis."""
        if not self.is_rate:
            return f"the {self.risk} of the {self._loss_noun}{self.rule.describe_scope()}"
        return f"the rate of {_COUNTED_BY_LOSS[self.loss_name]}{self.rule.describe_scope()}"


def saved_loss_name(loss: Loss | None) -> str:
    """A rule's loss as saved in ``config.yaml``.

    A custom loss is marked, since it may have the name of a built-in one.
    """
    if loss is None:
        return MISS
    return f"own {loss.name}" if loss.task == "any" else loss.name


def monotone_risk(given: str | Risk) -> Risk:
    """The user's ``risk=``, which must be a monotone risk of the losses alone."""
    (risk,) = risks.resolve(given if isinstance(given, Risk) else str(given))
    if risk.needs_groups:
        raise InputError(
            f"risk={risk} is about groups. Use a risk of the losses alone, and name the groups "
            "with each=COLUMN for control, or by=COLUMN for explain."
        )
    terms = getattr(risk, "terms", [(1.0, risk)])  # of a weighted sum
    if not all(factor > 0 and term.monotone for factor, term in terms):
        raise InputError(
            f"risk={risk} cannot be certified. Use a monotone risk, which never falls when a loss "
            "rises, such as mean, cvar_0.2 or value_at_risk_0.1."
        )
    return risk


@dataclass
class GroupedPredictions:
    """A model's predictions on labelled rows, and each row's value in the columns of ``each=``."""

    predictions: Predictions
    labels: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls, predictions: Predictions, each: Sequence[str], target: str | None = None
    ) -> "GroupedPredictions":
        """``target`` is the name of the target's column, which also means the class in ``each``."""
        check_predictions(predictions)
        known = predictions.examples, predictions.task, target, predictions.decisions
        return cls(predictions, dict(_labels(name, *known) for name in each))

    def __len__(self) -> int:
        return len(self.predictions)

    def drawn(self, seed: int) -> np.ndarray | None:
        """A mask of one random row of each cluster. None without clusters, or in time."""
        examples = self.predictions.examples
        units = units_of(examples) if examples.times is None else None
        return None if units is None else one_of_each(units, seed)

    def take(self, rows: np.ndarray) -> "GroupedPredictions":
        labels = {column: values[rows] for column, values in self.labels.items()}
        return GroupedPredictions(self.predictions.take(rows), labels)


@dataclass
class RuleData:
    """The held-out rows for a rule."""

    calibration: GroupedPredictions
    #: Other held-out rows, if there are any.
    tuning: GroupedPredictions | None = None
    #: Values of the columns of ``each=`` that other rows have, such as the training rows.
    other_groups: dict[str, list[str]] = field(default_factory=dict)
    #: A regression's targets in other rows, such as the training rows.
    other_targets: np.ndarray | None = None
    #: Where a lone column of ``each=`` is among the features, if it is one.
    positions: list[int] = field(default_factory=list)

    def groups(self) -> dict[str, list[str]]:
        """Each column's values in any of the rows. The limit must hold within all of them."""
        tuning, groups = {} if self.tuning is None else self.tuning.labels, {}
        for column, labels in self.calibration.labels.items():
            values = {*self.other_groups.get(column, ()), *tuning.get(column, ()), *labels}
            groups[column] = sorted(map(str, values))
        classes = self.other_groups.get(CLASS) or self.calibration.predictions.task.classes or []
        for column in {CLASS, PREDICTION} & set(groups):
            groups[column] = list(classes)  # in the task's order, which their thresholds follow
        return groups

    def split(self, share: float, seed: int) -> "RuleData":
        """Set a share of the calibration rows aside: random clusters, or the first in time.

        A model that was tuned on blocks among the others would look better on them than later on.
        """
        predictions = self.calibration.predictions
        in_time = predictions.examples.times is not None
        is_tuning = set_aside(
            predictions.examples, share, None if in_time else seed, predictions.source
        )
        tuning = self.calibration.take(np.flatnonzero(is_tuning))
        tuning.predictions.source = (
            "earlier ones" if in_time else "others that were set aside at random"
        )
        calibration = self.calibration.take(np.flatnonzero(~is_tuning))
        return replace(self, calibration=calibration, tuning=tuning)


def group_values(
    examples: Examples, task: Task, each: Sequence[str], target: str | None = None
) -> dict[str, list[str]]:
    """The distinct values in those columns of ``each`` that ``examples`` have, except the class."""
    values = {}
    for name in each:
        with suppress(InputError):
            column, labels = _labels(name, examples, task, target)
            if column != CLASS:
                values[column] = np.unique(labels).tolist()
    return values


def _labels(
    name: str,
    examples: Examples,
    task: Task,
    target: str | None,
    decisions: np.ndarray | None = None,
) -> tuple[str, np.ndarray]:
    """For one entry of ``each=``, the name to report it by, and each example's value."""
    is_special = name in (CLASS, PREDICTION) or (name == GROUP and examples.groups is not None)
    is_in_file = name == GROUP and any(table.match(name) for table, _ in examples.tables)
    if not examples.has_inputs and (is_in_file or not is_special):  # a file of predictions
        return name, examples.column(name, "each")
    # In a run's table, a column that has one of the special names wins over that meaning.
    table = examples.tables[0][0] if examples.tables and examples.has_inputs else None
    if table is None or (column := table.match(name)) is None:
        if name == PREDICTION and decisions is not None:
            if not isinstance(task, Classification):
                raise InputError(f"each={PREDICTION} needs classes, and this is a regression.")
            return name, task.names(decisions.max() + 1)[decisions]
        if name == GROUP and examples.groups is not None:
            return name, examples.groups.astype(str)
        is_class = name == CLASS
    else:
        is_class = task.classes is not None and column == table.match(target or "")
    if is_class:
        if task.classes is None:
            raise InputError(f"each={CLASS} needs classes, and this is a regression.")
        return CLASS, np.array(task.classes)[examples.targets.numpy()]
    if table is None:
        raise InputError(
            f"each={name} is not valid: these examples have no columns. Use each={CLASS}, or "
            f"each={GROUP} if they come with groups."
        )
    return f"{name} (column)" if name in (CLASS, PREDICTION) else name, examples.column(
        name, "each"
    )


def check_predictions(predictions: Predictions) -> None:
    """Refuse predictions that are not one finite value, or one class, for each example."""
    if predictions.decisions is None:
        raise InputError("A rule needs one target for each example, and these have several.")
    numbers = predictions.decisions if predictions.confidence is None else predictions.confidence
    if len(bad := np.flatnonzero(~np.isfinite(numbers))):
        example = predictions.examples.ids[bad[0]]
        raise InputError(f"The prediction for example {example} is not finite.")


def outputs_of(predictions: Predictions, with_features: bool = False) -> ModelOutputs:
    """The part of ``predictions`` that a rule decides from. A regression's always has features."""
    inputs, has_values = predictions.features, predictions.task.classes is None
    columns = as_columns(inputs) if inputs is not None and (has_values or with_features) else None
    outputs = ModelOutputs(features=None if columns is None else columns.numpy())
    if has_values:
        return replace(outputs, values=predictions.decisions)
    known = {name: getattr(predictions, name) for name in ("confidence", "probabilities")}
    return replace(outputs, decisions=predictions.decisions, **known)


def furthest(rule: Rule, holds: Callable[[float], bool]) -> float:
    """The least conservative threshold that ``holds``, by bisection from the most conservative."""
    # Non-negative floats are in the order of their bits, so this suits any range, up to inf.
    ends = np.array([rule.most_conservative, rule.least_conservative], np.float64)
    held, failed = ends.view(np.int64).tolist()
    while abs(held - failed) > 2**28:  # a relative gap of 10⁻⁷
        middle = (held + failed) // 2
        held, failed = (middle, failed) if holds(_from_bits(middle)) else (held, middle)
    return _from_bits(held)


def _from_bits(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


@dataclass
class RowGroup:
    """A group's ``rows``, as indices. The limit is on those that are ``counted``.

    That is all of them, unless the loss is a rate within some classes, such as false negatives.
    """

    name: str
    rows: np.ndarray
    counted: np.ndarray
    #: False for a value that turned up after the rule was certified.
    is_known: bool = True


class Evidence(NamedTuple):
    """Some ``losses``, the number of independent ones that they are worth, and their bound."""

    upper: float
    losses: np.ndarray
    size: float


class EmpiricalRisk:
    """A constraint's risk on some rows, for any group and threshold.

    ``groups`` has all the rows first, and then each value of each column of ``each=``. A value that
    ``known_groups`` lists and no row has is an empty group.

    Dependent rows are bounded at their effective sample size, which is approximate. Clusters must
    also pass an exact test, on one random row of each.
    """

    def __init__(
        self,
        constraint: RiskConstraint,
        rows: GroupedPredictions,
        known_groups: Mapping[str, Sequence[str]],
    ) -> None:
        self.constraint, self.rule, self.predictions = constraint, constraint.rule, rows.predictions
        outputs = outputs_of(self.predictions, with_features=self.rule.routing is not None)
        self.outputs = self.rule.with_quantiles(outputs)
        #: How many rows each one counts as in a bound. Only a rehearsal changes this.
        self.repeats = 1.0
        self.groups = list(self._groups(rows.labels, known_groups))
        #: Each row's cluster or block of time, or None if the rows are independent.
        self.units = units_of(self.predictions.examples)
        self.in_time = self.predictions.examples.times is not None
        #: For clusters, a mask of the row that stands for each.
        self.is_drawn = rows.drawn(constraint.keys.seed)
        self._scores = self.rule.scores(self.outputs, self.predictions.targets, self._model_losses)
        if not constraint.keys.clip:
            self._check_loss_bound()

    def __len__(self) -> int:
        return len(self.predictions)

    @property
    def draws(self) -> int:
        """The number of clusters, or else of rows."""
        return len(self) if self.is_drawn is None else int(self.is_drawn.sum())

    def sample(self, group: RowGroup, threshold: Any) -> tuple[np.ndarray, np.ndarray]:
        """The group's counted (not NaN) losses at this threshold, and their row indices."""
        losses = self.rule.losses(self._scores[group.counted], threshold)
        counts = ~np.isnan(losses)
        return losses[counts].clip(0, self.constraint.loss_bound), group.counted[counts]

    def losses(self, group: RowGroup, threshold: float) -> np.ndarray:
        return self.sample(group, threshold)[0]

    def value(self, group: RowGroup, threshold: float) -> float:
        """The empirical risk of the group, or NaN if it has no counted losses."""
        losses = self.losses(group, threshold)
        return float(self.constraint.risk(losses)) if len(losses) else np.nan

    def upper(self, group: RowGroup, threshold: float, delta: float) -> float:
        """An upper bound on the true risk, which fails with probability at most ``delta``."""
        return self.evidence(group, threshold, delta).upper

    def evidence(self, group: RowGroup, threshold: float, delta: float) -> Evidence:
        """The sample that the bound rests on. Of two, it is the one with the higher bound."""
        losses, rows = self.sample(group, threshold)
        samples = [(losses, self._effective_size(group, losses, rows, delta))]
        if self.is_drawn is not None:
            drawn = losses[self.is_drawn[rows]]
            samples.insert(0, (drawn, len(drawn)))
        bound = self.constraint.upper_bound
        samples = [(losses, self.repeats * size) for losses, size in samples]
        found = [Evidence(bound(losses, delta, size), losses, size) for losses, size in samples]
        return max(found, key=lambda evidence: evidence.upper)

    def _effective_size(
        self, group: RowGroup, losses: np.ndarray, rows: np.ndarray, delta: float
    ) -> float:
        if self.units is None:
            return len(losses)
        # A few losses show little of the dependence, so it is also measured where there are many.
        samples = [(losses, rows), self.sample(group, self._typical_threshold)]
        effect = max(design_effect(x, self.units[own], self.in_time) for x, own in samples)
        return independent_size(self.units[rows], effect, delta, self.in_time)

    @cached_property
    def _typical_threshold(self) -> float:
        """One at which half of the rows have a loss, or else the least conservative."""
        rule, everyone = self.rule, self.groups[0]
        if not rule.is_monotone:
            return rule.least_conservative
        half = len(everyone.counted) / 2
        return furthest(rule, lambda t: int((self.losses(everyone, t) > 0).sum()) <= half)

    def costs(self, threshold: Any) -> np.ndarray:
        return self.rule.costs(self.outputs, self.rule.by_row(self.outputs, threshold))

    def _groups(
        self, labels: dict[str, np.ndarray], known: Mapping[str, Sequence[str]]
    ) -> Iterator[RowGroup]:
        loss, predictions = self.rule.loss, self.predictions
        counts = np.ones(len(predictions), bool)
        if loss is not None and loss.among is not None:
            counts = np.isin(predictions.task.classes or [], loss.among)[predictions.targets]
        yield RowGroup(ALL, np.arange(len(predictions)), np.flatnonzero(counts))
        for column, values in labels.items():
            rows_by_value = pd.Series(values).groupby(values).indices
            listed = dict.fromkeys(known.get(column, rows_by_value))
            for value in listed | rows_by_value:
                rows = rows_by_value.get(value, np.arange(0))
                name = str(value) if len(labels) == 1 and value != ALL else f"{column}={value}"
                yield RowGroup(name, rows, rows[counts[rows]], value in listed)

    def _model_losses(self) -> np.ndarray:
        assert self.rule.loss is not None
        losses, ids = self.predictions.losses(self.rule.loss), self.predictions.examples.ids
        if len(bad := np.flatnonzero(~np.isfinite(losses))):
            raise InputError(f"Example {ids[bad[0]]} has the loss {losses[bad[0]]}.")
        return losses

    def _check_loss_bound(self) -> None:
        largest = self.rule.losses(self._scores, self.rule.least_conservative)
        bound, ids = self.constraint.loss_bound, self.predictions.examples.ids
        if len(outside := np.flatnonzero((largest < 0) | (largest > bound))):
            raise InputError(
                f"Example {ids[outside[0]]}: the loss {largest[outside[0]]:g} is outside "
                f"[0, loss_bound={bound:g}], as {len(outside):,} are. Set clip=true to limit the "
                "clipped loss, or give a bound that truly holds."
            )
