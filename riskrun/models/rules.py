"""Rules: decisions that are made from a model's outputs through one threshold.

A rule turns predictions into sets, intervals or abstentions, as in conformal prediction and risk
control. ``riskrun control`` finds its least conservative threshold that keeps a risk within a
limit.

All that is particular to a rule is in its class. To add one, subclass :class:`Rule` and give it a
``name``. That registers it, and ``rule=NAME``, the help, saving, loading, ``predict`` and
``assess`` follow. :class:`ConformalSet` is the example to copy.

``riskrun control --help`` imports this module, so it must not import torch or pandas at the top.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from riskrun.errors import EXPONENT, InputError, amount, listing, percent

if TYPE_CHECKING:
    from riskrun.data.task import Task
    from riskrun.models.error_model import ErrorModel
    from riskrun.models.routing import Routing
    from riskrun.training.losses import Loss

#: The 0/1 loss of a set or an interval that does not contain the target.
MISS = "miss"
#: A threshold is made more conservative by this fraction, so that rounding cannot undo a tie.
TIE_MARGIN = 1e-6

#: The rules that a user can choose, by their names in ``rule=``.
RULES: dict[str, type[Rule]] = {}
#: Every rule's class, including the variants, by its name in ``model.pt``.
SAVED_RULES: dict[str, type[Rule]] = {}


OutputName = Literal["confidence", "probabilities", "values", "quantiles"]


@dataclass
class ModelOutputs:
    """What a rule decides from: NumPy arrays with a row for each example, or None if not known."""

    #: ``[n]``, the probability of the predicted class.
    confidence: Any = None
    #: ``[n, classes]``. A file of predictions may have only the confidence.
    probabilities: Any = None
    #: ``[n]``, a regression's predictions.
    values: Any = None
    #: ``[n, 3]``, a low, the median and a high quantile of the target. They come from the error
    #: model, a second model that predicts how far off the first one is.
    quantiles: Any = None
    #: ``[n, d]``, the encoded inputs, if they are a table's and the rule uses them.
    features: Any = None
    #: ``[n]``, the number of the predicted class.
    decisions: Any = None

    def take(self, rows: np.ndarray) -> ModelOutputs:
        return ModelOutputs(**{k: None if x is None else x[rows] for k, x in vars(self).items()})


@dataclass
class Rule(ABC):
    """A family of decisions, indexed by a threshold that is at least 0.

    A subclass sets the class attributes that have no default, and writes the abstract methods. The
    first line of its docstring is its entry in the help. The fields below are saved with the model,
    except ``loss``. Those that a subclass adds are not.
    """

    #: The loss that is limited, or None for the 0/1 loss :data:`MISS`. Predicting does not need it.
    loss: Loss | None = None
    #: A number, or one for each class or group. It is NaN until the rule is certified.
    threshold: Any = math.nan
    #: The index of the positive class, for a rule that has one.
    positive: int = 1
    #: Fitted if the rule ``needs`` quantiles, on the tuning rows: rows that are kept apart from the
    #: calibration rows, which certify the threshold.
    error_model: ErrorModel | None = None
    #: For each column of ``each=``, the values within which the limit was certified.
    groups: dict[str, list[str]] = field(default_factory=dict)
    #: How a row finds its threshold, if each group has its own.
    routing: Routing | None = None
    #: The least and the most that an interval's ends may be. None is no limit.
    target_range: tuple[float | None, float | None] = (None, None)
    #: ``[predicted class, true class]``, for a rule that goes by the expected cost.
    cost_matrix: list[list[float]] | None = None

    #: Its name in ``rule=``. A variant, which only another rule's :meth:`create` makes, sets
    #: ``saved_as`` instead. :class:`FalsePositiveCutOff` is one.
    name: ClassVar[str]
    #: Its name in ``model.pt``, which is ``name`` unless it is set.
    saved_as: ClassVar[str]
    #: The tasks that it takes.
    takes: ClassVar[Literal["classes", "two classes", "values", "classes or values"]]
    #: The field of :class:`ModelOutputs` that it decides from.
    needs: ClassVar[OutputName]
    #: The two ends of the threshold's range. Either may be the larger.
    most_conservative: ClassVar[float]
    least_conservative: ClassVar[float]
    #: Whether no row's loss ever falls as the threshold gets less conservative. If not, the rule
    #: also needs a :meth:`grid`.
    is_monotone: ClassVar[bool] = True
    #: Whether ``each=class`` gives it a threshold for each class. ``threshold`` is then an array
    #: ``[classes]`` in :meth:`costs`, and may be an array ``[n]`` in :meth:`losses`.
    has_class_thresholds: ClassVar[bool] = False
    #: Whether the groups of ``each=`` can have their own thresholds. ``threshold`` may then be an
    #: array ``[n]`` in :meth:`losses`, :meth:`costs` and :meth:`columns`.
    has_group_thresholds: ClassVar[bool] = False
    #: Whether it changes the predicted class, through :meth:`apply_to`.
    changes_predictions: ClassVar[bool] = False
    #: The mean of :meth:`costs`: its column in ``control.csv``, and its label in a plot.
    cost_name: ClassVar[str] = "size"
    cost_label: ClassVar[str] = "mean size"
    cost_is_share: ClassVar[bool] = False
    #: Whether a higher mean of :meth:`costs` is better.
    cost_is_gain: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        declared = dict(vars(cls))  # without what it inherits
        if "name" in declared:
            RULES[cls.name] = cls
        if saved_as := declared.get("saved_as", declared.get("name")):
            cls.saved_as, SAVED_RULES[saved_as] = saved_as, cls

    @property
    def needs_tuning(self) -> bool:
        """Whether it needs tuning rows, for an error model or for a grid."""
        return self.needs == "quantiles" or not self.is_monotone

    @classmethod
    def accepts(cls, classes: list[str] | None) -> bool:
        """Whether it takes a task with these ``classes``, which are None for a regression."""
        if cls.takes == "two classes":
            return classes is not None and len(classes) == 2
        return ("values" if classes is None else "classes") in cls.takes

    @classmethod
    def create(cls, classes: list[str] | None, loss: Any, resolve: Callable[[Any], Loss]) -> Rule:
        """The rule for the user's ``loss=``, with no threshold yet. By default, only ``loss=miss``.

        ``loss`` is ``"auto"``, a name or a function, and ``resolve`` makes a ``Loss`` of those.
        """
        if not _asks_for_miss(loss):
            raise InputError(f"rule={cls.name} limits how often it misses. Leave out loss.")
        return cls()

    @abstractmethod
    def scores(
        self, outputs: ModelOutputs, targets: np.ndarray, model_losses: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """``[n, ...]``: all that each row's loss depends on, such as its conformity score.

        It is called once, so any slow work belongs here. ``targets`` are class indices or values.
        ``model_losses()`` gives each row's ``loss`` without any rule.
        """

    @abstractmethod
    def losses(self, scores: np.ndarray, threshold: Any) -> np.ndarray:
        """``[n]`` floats: each row's loss at this threshold, or NaN if the row does not count."""

    @abstractmethod
    def costs(self, outputs: ModelOutputs, threshold: Any) -> np.ndarray:
        """``[n]``: what being conservative costs on each row, such as the size of its set."""

    @abstractmethod
    def columns(self, outputs: ModelOutputs, classes: np.ndarray) -> dict[str, np.ndarray]:
        """The columns that it adds to ``predictions.csv``, at ``self.threshold``.

        ``classes`` has the class name for each column of ``outputs.probabilities``.
        """

    def tensor_columns(self, outputs: ModelOutputs) -> dict[str, Any]:
        """:meth:`columns` for ``export``, whose ``outputs`` are tensors.

        This default serves if ``columns`` uses only what arrays and tensors share: operators,
        indexing, ``abs`` and ``clip``.
        """
        return self.columns(outputs, np.array([]))

    def grid(self, outputs: ModelOutputs) -> tuple[list[float], np.ndarray]:
        """For a rule that is not monotone: the thresholds to test, from the tuning rows' outputs.

        They run from the most conservative to ``least_conservative``. Also returns, for each
        threshold, the share of rows whose loss is not NaN. Those shares must rise, and end at 1.
        """
        raise NotImplementedError

    def apply_to(self, task: Task) -> Task:
        """The task of the model with this rule. It differs if the rule ``changes_predictions``."""
        return task

    def suited_to(self, outputs: ModelOutputs, classes: list[str] | None) -> Rule:
        """The rule, or a variant of it that makes better use of such ``outputs``."""
        return self

    def by_row(self, outputs: ModelOutputs, threshold: Any) -> Any:
        """Each row's threshold, if ``threshold`` has one for each group, and else ``threshold``."""
        if self.routing is None or isinstance(threshold, float):
            return threshold
        return self.routing.pick(outputs, threshold, self.threshold_of_others(threshold))

    def threshold_of_others(self, thresholds: Any) -> float:
        """The threshold of a row that is in none of the groups: the most conservative of theirs."""
        return (min if self.most_conservative < self.least_conservative else max)(thresholds)

    def with_quantiles(self, outputs: ModelOutputs) -> ModelOutputs:
        """``outputs`` with the error model's quantiles, if the rule has an error model."""
        if self.error_model is None:
            return outputs
        quantiles = self.error_model.quantiles(outputs.values, outputs.features)
        return replace(outputs, quantiles=quantiles)

    # The methods below write the report's sentences. ``outputs`` and ``targets`` are those of the
    # calibration rows.

    @abstractmethod
    def describe(self, outputs: ModelOutputs, classes: list[str]) -> str:
        """A sentence on how the rule decides, at its threshold."""

    def describe_threshold(self, write: Callable[[float], str] = amount) -> str:
        if self.routing is not None:
            return "its group's threshold"
        return "its own threshold" if np.ndim(self.threshold) else write(float(self.threshold))

    def describe_rate(self, limit: str) -> str:
        """The guarantee on the mean of a 0/1 loss, as a clause. ``limit`` is such as "5%"."""
        return f"the {self.name} misses in at most {limit} of the cases"

    def describe_scope(self) -> str:
        """Any words that follow the name of the loss, such as " among the answered cases"."""
        return ""

    def describe_cost(self, cost: float, outputs: ModelOutputs, targets: np.ndarray) -> str:
        """What the guarantee costs, as a clause. ``cost`` is the mean of :meth:`costs`."""
        return f"its {self.cost_label} is {format_amount(cost)}"


def rule_named(name: str) -> type[Rule]:
    if name not in RULES:
        raise InputError(f"rule={name} is not valid: rule must be {' or '.join(RULES)}.")
    return RULES[name]


def create_rule(
    name: str, classes: list[str] | None, loss: Any, resolve: Callable[[Any], Loss]
) -> Rule:
    """:meth:`Rule.create` for the rule called ``name``, which must take this task."""
    rule = rule_named(name)
    if not rule.accepts(classes):
        others = " or ".join(f"rule={other}" for other in RULES if RULES[other].accepts(classes))
        raise InputError(f"rule={name} needs {rule.takes}. For this model, use {others}.")
    return rule.create(classes, loss, resolve)


def describe_rules() -> str:
    """The list of rules for ``riskrun control --help``."""
    summaries = {name: (rule.__doc__ or "").partition("\n")[0] for name, rule in RULES.items()}
    return "\n".join(["rules:", *(f"  {name:<11}{text}" for name, text in summaries.items())])


def format_amount(number: float) -> str:
    """A number in the target's units, with three significant digits or as a whole number."""
    return f"{number:,.0f}" if 999.5 <= number < EXPONENT else f"{number:.3g}"


def _asks_for_miss(loss: Any) -> bool:
    return loss in ("auto", MISS, "zero_one")


def _describe_class_rate(loss: Loss, limit: str, cases: str) -> str:
    """The guarantee on a false-negative or false-positive rate among some ``cases``."""
    outcome = "missed" if loss.name == "false_negative" else "flagged wrongly"
    classes = listing(map(repr, loss.among or ()), 3)
    return f"at most {limit} of the {cases} of class {classes} are {outcome}"


class ConformalSet(Rule):
    """A set of classes that seldom misses the true one.

    It holds the classes whose probability is at least the threshold, and may be empty.
    """

    name, takes, needs = "set", "classes", "probabilities"
    most_conservative, least_conservative = 0.0, 1.0
    has_class_thresholds = has_group_thresholds = True
    cost_label = "mean size of the set"

    def scores(
        self, outputs: ModelOutputs, targets: np.ndarray, model_losses: Callable[[], np.ndarray]
    ) -> np.ndarray:
        return outputs.probabilities[np.arange(len(targets)), targets]

    def losses(self, scores: np.ndarray, threshold: Any) -> np.ndarray:
        return (scores < threshold).astype(np.float64)

    def costs(self, outputs: ModelOutputs, threshold: Any) -> np.ndarray:
        return self._members(outputs.probabilities, threshold).sum(1)

    def columns(self, outputs: ModelOutputs, classes: np.ndarray) -> dict[str, np.ndarray]:
        """Each set is a list, with its likeliest class first."""
        sets = np.empty(len(outputs.probabilities), dtype=object)
        for row, is_member in enumerate(self._members(outputs.probabilities, self.threshold)):
            order = np.argsort(-outputs.probabilities[row, is_member], kind="stable")
            sets[row] = classes[is_member][order].tolist()
        return {"set": sets}

    def tensor_columns(self, outputs: ModelOutputs) -> dict[str, Any]:
        """Each set is a mask of the classes."""
        return {"set": self._members(outputs.probabilities, self.threshold)}

    def _members(self, probabilities: Any, threshold: Any) -> Any:
        if self.routing is not None and not isinstance(threshold, float):
            return probabilities >= threshold[:, None]
        if np.ndim(threshold):  # outputs beyond the last class have no threshold, and join no set
            threshold = [*threshold, *[math.inf] * (probabilities.shape[1] - len(threshold))]
        like = getattr(probabilities, "new_tensor", np.asarray)
        return probabilities >= like(threshold)

    def describe(self, outputs: ModelOutputs, classes: list[str]) -> str:
        text = f"A class is in the set if its probability is at least {self.describe_threshold()}."
        empty = (self.costs(outputs, self.by_row(outputs, self.threshold)) == 0).mean()
        return text + (f" {percent(empty)} of the sets are empty." if empty else "")

    def describe_rate(self, limit: str) -> str:
        return f"the set misses the class in at most {limit} of the cases"

    def describe_cost(self, cost: float, outputs: ModelOutputs, targets: np.ndarray) -> str:
        return f"it has {cost:.2f} classes on average"


class ConformalInterval(Rule):
    """An interval that seldom misses the target, or that misses it by little.

    The threshold scales the distances from the error model's median to its outer quantiles. A loss
    other than ``miss`` treats the interval's point nearest to the target as the prediction.
    """

    name, takes, needs = "interval", "values", "quantiles"
    most_conservative, least_conservative = math.inf, 0.0
    has_group_thresholds = True
    cost_label = "mean width"

    @classmethod
    def create(cls, classes: list[str] | None, loss: Any, resolve: Callable[[Any], Loss]) -> Rule:
        if _asks_for_miss(loss):
            return cls()
        if (resolved := resolve(loss)).task == "any":
            raise InputError(
                "An interval's loss must not rise as the interval grows, and that is not known of "
                "a custom loss. Use loss=miss, or a built-in one such as loss=absolute."
            )
        return cls(resolved)

    def scores(
        self, outputs: ModelOutputs, targets: np.ndarray, model_losses: Callable[[], np.ndarray]
    ) -> np.ndarray:
        return np.column_stack([outputs.quantiles, targets])

    def losses(self, scores: np.ndarray, threshold: Any) -> np.ndarray:
        import torch

        quantiles, targets = scores[:, :3], scores[:, 3]
        nearest = targets.clip(*self._ends(quantiles, threshold))
        if self.loss is None:
            return (nearest != targets).astype(np.float64)
        return self.loss(torch.from_numpy(nearest), torch.from_numpy(targets)).numpy()

    def costs(self, outputs: ModelOutputs, threshold: Any) -> np.ndarray:
        lower, upper = self._ends(outputs.quantiles, threshold)
        return upper - lower

    def columns(self, outputs: ModelOutputs, classes: np.ndarray) -> dict[str, np.ndarray]:
        lower, upper = self._ends(outputs.quantiles, self.threshold)
        return {"lower": lower, "upper": upper}

    def _ends(self, quantiles: np.ndarray, threshold: Any) -> tuple[np.ndarray, np.ndarray]:
        low, median, high = quantiles.T
        with np.errstate(over="ignore"):
            lower, upper = median - threshold * (median - low), median + threshold * (high - median)
        if self.target_range == (None, None):
            return lower, upper
        return lower.clip(*self.target_range), upper.clip(*self.target_range)

    def describe(self, outputs: ModelOutputs, classes: list[str]) -> str:
        scale = "" if self.routing is None else ", and is scaled by its group's threshold"
        return f"A row's interval is wider where similar rows had larger errors{scale}."

    def describe_scope(self) -> str:
        return "" if self.loss is None else " beyond the interval"


class CutOff(Rule):
    """A cut-off on the positive class's probability, to limit false negatives or positives.

    This class limits false negatives, so a lower threshold is more conservative.
    """

    name, saved_as, takes, needs = "threshold", "cut_off", "two classes", "probabilities"
    most_conservative, least_conservative = 0.0, 1.0
    changes_predictions = True
    cost_name, cost_label, cost_is_share = "flagged", "cases predicted positive", True

    @classmethod
    def create(cls, classes: list[str] | None, loss: Any, resolve: Callable[[Any], Loss]) -> Rule:
        if loss not in ("auto", "false_negative", "false_positive"):
            raise InputError("rule=threshold limits loss=false_negative or loss=false_positive.")
        rate = resolve("false_negative" if loss == "auto" else loss)
        assert classes is not None and rate.among is not None
        counted = classes.index(rate.among[0])  # the class among which the rate is taken
        if loss == "false_positive":
            return FalsePositiveCutOff(rate, positive=1 - counted)
        return cls(rate, positive=counted)

    def scores(
        self, outputs: ModelOutputs, targets: np.ndarray, model_losses: Callable[[], np.ndarray]
    ) -> np.ndarray:
        return np.stack([outputs.probabilities[:, self.positive], targets == self.positive], 1)

    def losses(self, scores: np.ndarray, threshold: Any) -> np.ndarray:
        probability, is_positive = scores.T
        return ((probability >= threshold) != is_positive).astype(np.float64)

    def costs(self, outputs: ModelOutputs, threshold: Any) -> np.ndarray:
        return outputs.probabilities[:, self.positive] >= threshold

    def columns(self, outputs: ModelOutputs, classes: np.ndarray) -> dict[str, np.ndarray]:
        return {}

    def apply_to(self, task: Task) -> Task:
        return replace(task, cut_off=(self.positive, self.threshold))

    def describe(self, outputs: ModelOutputs, classes: list[str]) -> str:
        positive = classes[self.positive]
        return f"{positive!r} is predicted if its probability is at least {self.threshold:.4g}."

    def describe_rate(self, limit: str) -> str:
        assert self.loss is not None
        return _describe_class_rate(self.loss, limit, "cases")

    def describe_cost(self, cost: float, outputs: ModelOutputs, targets: np.ndarray) -> str:
        """The error rate of the class that is not limited."""
        assert self.loss is not None
        is_positive, limits_negatives = targets == self.positive, self.loss.name == "false_negative"
        is_wrong = self.costs(outputs, self.threshold) != is_positive
        others = is_wrong[is_positive != limits_negatives]
        share = percent(others.mean()) if len(others) else "none"
        return f"{share} of the others are {'flagged wrongly' if limits_negatives else 'missed'}"


class FalsePositiveCutOff(CutOff):
    """The variant that limits false positives, so a higher threshold is more conservative."""

    saved_as = "high_cut_off"
    most_conservative, least_conservative = 2.0, 0.0


class Abstention(Rule):
    """No answer where the model is unsure, to limit the loss among the answered cases.

    This class answers where the predicted class's probability is at least the threshold.
    """

    name, takes = "abstain", "classes or values"
    needs: ClassVar[OutputName] = "confidence"
    most_conservative, least_conservative = math.inf, 0.0
    is_monotone = False  # answering more rows may lower their risk
    has_group_thresholds = cost_is_gain = True
    cost_name, cost_label, cost_is_share = "answered", "cases answered", True
    #: The most thresholds that are tested.
    grid_size: ClassVar[int] = 100

    @classmethod
    def create(cls, classes: list[str] | None, loss: Any, resolve: Callable[[Any], Loss]) -> Rule:
        if classes is None:
            return ValueAbstention(resolve("absolute" if loss == "auto" else loss))
        return cls(resolve("zero_one" if loss == "auto" else loss))

    def suited_to(self, outputs: ModelOutputs, classes: list[str] | None) -> Rule:
        import torch

        cost = self.loss.of_decisions if self.loss and self.loss.name == "cost" else None
        if cost is None or outputs.probabilities is None:  # a file may have only the confidence
            return self
        truths, predicted = map(torch.arange, (len(classes or ()), outputs.probabilities.shape[1]))
        return CostAbstention(self.loss, cost_matrix=cost(predicted[:, None], truths).tolist())

    def threshold_of_others(self, thresholds: Any) -> float:
        return self.most_conservative

    def signal(self, outputs: ModelOutputs) -> np.ndarray:
        """``[n]``: the number that is compared with the threshold."""
        return outputs.confidence

    def is_answered(self, signal: np.ndarray, threshold: Any) -> np.ndarray:
        is_ceiling = self.most_conservative < self.least_conservative
        return signal <= threshold if is_ceiling else signal >= threshold

    def scores(
        self, outputs: ModelOutputs, targets: np.ndarray, model_losses: Callable[[], np.ndarray]
    ) -> np.ndarray:
        return np.stack([self.signal(outputs), model_losses()], 1)

    def losses(self, scores: np.ndarray, threshold: Any) -> np.ndarray:
        signal, model_losses = scores.T
        return np.where(self.is_answered(signal, threshold), model_losses, np.nan)

    def costs(self, outputs: ModelOutputs, threshold: Any) -> np.ndarray:
        return self.is_answered(self.signal(outputs), threshold)

    def columns(self, outputs: ModelOutputs, classes: np.ndarray) -> dict[str, np.ndarray]:
        return {"abstain": ~self.is_answered(self.signal(outputs), self.threshold)}

    def grid(self, outputs: ModelOutputs) -> tuple[list[float], np.ndarray]:
        """The signal's percentiles, each moved a little so that it answers the rows tied at it."""
        signal = self.signal(outputs)
        direction = math.copysign(1, self.least_conservative - self.most_conservative)
        surest_first = direction * np.sort(direction * signal)
        ranks = np.ceil(np.arange(1, self.grid_size) / self.grid_size * len(signal)).astype(int) - 1
        percentiles = surest_first[ranks] * (1 + direction * TIE_MARGIN)
        grid = [*dict.fromkeys(percentiles), self.least_conservative]
        return grid, np.array([self.is_answered(signal, threshold).mean() for threshold in grid])

    def describe(self, outputs: ModelOutputs, classes: list[str]) -> str:
        if self.routing is None and self.threshold == self.least_conservative:
            return "Every case is answered."
        return f"A case is answered if {self.describe_condition()}."

    def describe_condition(self) -> str:
        return f"its class's probability is at least {self.describe_threshold()}"

    def describe_rate(self, limit: str) -> str:
        if self.loss is not None and self.loss.among is not None:
            return _describe_class_rate(self.loss, limit, "answered cases")
        return f"at most {limit} of the answered cases are wrong"

    def describe_scope(self) -> str:
        return " among the answered cases"

    def describe_cost(self, cost: float, outputs: ModelOutputs, targets: np.ndarray) -> str:
        return f"{percent(cost)} are answered"


class CostAbstention(Abstention):
    """The variant for ``loss=cost``, which answers where the expected cost is low enough.

    A likely class may still be a costly guess, so this answers more than the confidence would.
    """

    saved_as, needs = "abstain_on_costs", "probabilities"
    most_conservative, least_conservative = -math.inf, math.inf

    def signal(self, outputs: ModelOutputs) -> np.ndarray:
        matrix = getattr(outputs.probabilities, "new_tensor", np.asarray)(self.cost_matrix)
        return (outputs.probabilities[:, : matrix.shape[1]] * matrix[outputs.decisions]).sum(1)

    def describe_condition(self) -> str:
        return f"its prediction's expected cost is at most {self.describe_threshold()}"


class ValueAbstention(Abstention):
    """The variant for values, which answers where the predicted error is at most the threshold.

    That error is the distance from the prediction to the further of the outer quantiles.
    """

    saved_as, needs = "abstain_on_values", "quantiles"
    most_conservative, least_conservative = 0.0, math.inf

    def signal(self, outputs: ModelOutputs) -> np.ndarray:
        low, _, high = outputs.quantiles.T
        return (high - outputs.values).clip(min=outputs.values - low)

    def describe_condition(self) -> str:
        return f"its error is predicted to be within {self.describe_threshold(format_amount)}"
