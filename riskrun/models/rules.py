"""Rules that turn a model's outputs into a decision, through one threshold."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from riskrun.data.split import Batch
from riskrun.data.task import Classification, Task
from riskrun.models.error_model import ErrorModel, as_columns
from riskrun.models.pipeline import OutputStage

#: (predicted values, targets) → a loss for each.
ValueLoss = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass
class Outputs:
    """What is known of a model's predictions, a row for each example.

    For classes, ``confidence`` is the predicted one's probability, and ``chances`` has all of them.
    For ``values``, ``inputs`` may help the error model to their ``quantiles``.
    """

    confidence: np.ndarray | None = None
    chances: np.ndarray | None = None
    values: np.ndarray | None = None
    inputs: np.ndarray | None = None
    quantiles: np.ndarray | None = None

    @classmethod
    def of(cls, predictions: Tensor, task: Task, inputs: np.ndarray | None = None) -> "Outputs":
        if not isinstance(task, Classification):
            return cls(values=predictions.numpy(), inputs=inputs)
        chances = predictions.double().softmax(1)
        confidence = chances.gather(1, task.decide(predictions)[:, None])[:, 0]
        return cls(confidence.numpy(), chances.numpy())

    def __getitem__(self, name: str) -> np.ndarray:
        """A part that the rule at hand is known to have."""
        part = getattr(self, name)
        assert part is not None
        return part

    def take(self, rows: np.ndarray) -> "Outputs":
        return Outputs(*(None if part is None else part[rows] for part in vars(self).values()))


@dataclass
class Rule(ABC):
    """Thresholds run from ``cautious`` to ``boldest``, and none is negative.

    ``positive`` numbers the positive class. The rules for values have an ``error_model``.
    ``groups`` has each column's values within which the limit was certified.
    """

    threshold: Any = math.nan
    positive: int = 1
    error_model: ErrorModel | None = None
    groups: dict[str, list[str]] = field(default_factory=dict)

    cautious: ClassVar[float]
    boldest: ClassVar[float]
    #: What its price is called in ``control.csv``.
    price_name: ClassVar[str]
    #: The part of the outputs that it decides by.
    needs: ClassVar[str]

    def completed(self, outputs: Outputs) -> Outputs:
        """``outputs`` with their quantiles, if this rule needs them."""
        if self.error_model is None:
            return outputs
        quantiles = self.error_model.quantiles(outputs["values"], outputs.inputs)
        return replace(outputs, quantiles=quantiles)

    @abstractmethod
    def evidence(self, outputs: Outputs, targets: np.ndarray, own: np.ndarray) -> np.ndarray:
        """``[row, k]``: all that a row's loss depends on. ``own`` is its loss without any rule."""

    @abstractmethod
    def losses(self, evidence: np.ndarray, threshold: float) -> np.ndarray:
        """Each row's loss, or NaN if the row does not count."""

    @abstractmethod
    def price(self, outputs: Outputs, threshold: Any) -> np.ndarray:
        """For each row, the number whose mean says what the caution costs."""

    @abstractmethod
    def columns(self, outputs: Outputs, classes: np.ndarray) -> dict[str, np.ndarray]:
        """The decisions, as columns of ``predictions.csv``."""


class Abstain(Rule):
    """Answers where the predicted class's probability is at least the threshold."""

    cautious, boldest, price_name = math.inf, 0.0, "answered"
    needs = "confidence"

    def score(self, outputs: Outputs) -> np.ndarray:
        return outputs["confidence"]

    def answers(self, scores: np.ndarray, threshold: float) -> np.ndarray:
        return scores >= threshold

    def evidence(self, outputs: Outputs, targets: np.ndarray, own: np.ndarray) -> np.ndarray:
        return np.stack([self.score(outputs), own], 1)

    def losses(self, evidence: np.ndarray, threshold: float) -> np.ndarray:
        return np.where(self.answers(evidence[:, 0], threshold), evidence[:, 1], np.nan)

    def price(self, outputs: Outputs, threshold: Any) -> np.ndarray:
        return self.answers(self.score(outputs), threshold)

    def columns(self, outputs: Outputs, classes: np.ndarray) -> dict[str, np.ndarray]:
        return {"abstain": ~self.price(outputs, self.threshold)}


class AbstainOnValues(Abstain):
    """Answers where neither outer quantile is further from the prediction than the threshold."""

    cautious, boldest, needs = 0.0, math.inf, "values"

    def score(self, outputs: Outputs) -> np.ndarray:
        return np.abs(outputs["quantiles"] - outputs["values"][:, None]).max(1)

    def answers(self, scores: np.ndarray, threshold: float) -> np.ndarray:
        return scores <= threshold


class Set(Rule):
    """Keeps the classes whose probability is at least the threshold, or their own threshold."""

    cautious, boldest, price_name = 0.0, 1.0, "size"
    needs = "chances"

    def evidence(self, outputs: Outputs, targets: np.ndarray, own: np.ndarray) -> np.ndarray:
        return np.take_along_axis(outputs["chances"], targets[:, None], 1)

    def losses(self, evidence: np.ndarray, threshold: float) -> np.ndarray:
        return (evidence[:, 0] < threshold).astype(np.float64)

    @staticmethod
    def kept(chances: np.ndarray, threshold: Any) -> np.ndarray:
        """An output beyond the classes has no threshold of its own, and is then left out."""
        if np.ndim(threshold):
            spare = chances.shape[1] - len(threshold)
            threshold = np.append(threshold, [math.inf] * spare)
        return chances >= threshold

    def price(self, outputs: Outputs, threshold: Any) -> np.ndarray:
        return self.kept(outputs["chances"], threshold).sum(1)

    def columns(self, outputs: Outputs, classes: np.ndarray) -> dict[str, np.ndarray]:
        """The likeliest class comes first."""
        chances = outputs["chances"]
        sets = np.empty(len(chances), dtype=object)
        for row, is_kept in enumerate(self.kept(chances, self.threshold)):
            order = np.argsort(-chances[row, is_kept], kind="stable")
            sets[row] = classes[is_kept][order].tolist()
        return {"set": sets}


@dataclass
class Interval(Rule):
    """The threshold scales the distances from the error model's median to its outer quantiles.

    ``loss`` judges the interval's nearest point. Without one, a miss counts 1.
    """

    loss: ValueLoss | None = None
    cautious, boldest, price_name = math.inf, 0.0, "size"
    needs = "values"

    @staticmethod
    def ends(quantiles: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        low, middle, high = quantiles.T
        with np.errstate(over="ignore"):
            return middle - threshold * (middle - low), middle + threshold * (high - middle)

    def evidence(self, outputs: Outputs, targets: np.ndarray, own: np.ndarray) -> np.ndarray:
        return np.column_stack([outputs["quantiles"], targets])

    def losses(self, evidence: np.ndarray, threshold: float) -> np.ndarray:
        targets = evidence[:, 3]
        nearest = targets.clip(*self.ends(evidence[:, :3], threshold))
        if self.loss is None:
            return (nearest != targets).astype(np.float64)
        return self.loss(nearest, targets)

    def price(self, outputs: Outputs, threshold: Any) -> np.ndarray:
        lower, upper = self.ends(outputs["quantiles"], threshold)
        return upper - lower

    def columns(self, outputs: Outputs, classes: np.ndarray) -> dict[str, np.ndarray]:
        lower, upper = self.ends(outputs["quantiles"], self.threshold)
        return {"lower": lower, "upper": upper}


class CutOff(Rule):
    """Predicts the positive class where its probability is at least the threshold.

    A lower threshold misses fewer positives. The task carries it, so it adds no column.
    """

    cautious, boldest, price_name = 0.0, 1.0, "flagged"
    needs = "chances"

    def evidence(self, outputs: Outputs, targets: np.ndarray, own: np.ndarray) -> np.ndarray:
        return np.stack([outputs["chances"][:, self.positive], targets == self.positive], 1)

    def losses(self, evidence: np.ndarray, threshold: float) -> np.ndarray:
        return ((evidence[:, 0] >= threshold) != evidence[:, 1]).astype(np.float64)

    def price(self, outputs: Outputs, threshold: Any) -> np.ndarray:
        return outputs["chances"][:, self.positive] >= threshold

    def columns(self, outputs: Outputs, classes: np.ndarray) -> dict[str, np.ndarray]:
        return {}


class HighCutOff(CutOff):
    """The same where false positives are limited, so that a higher threshold is more cautious."""

    cautious, boldest = 2.0, 0.0


#: The rules by their names in ``model.pt``.
RULES: dict[str, type[Rule]] = {
    "abstain": Abstain,
    "abstain_on_values": AbstainOnValues,
    "set": Set,
    "interval": Interval,
    "cut_off": CutOff,
    "high_cut_off": HighCutOff,
}


class RuleStage(OutputStage):
    """Leaves the outputs as they are, and adds a rule's decisions to the predictions."""

    name, kind = "rule", "controlled"
    described_by: ClassVar[tuple[str, ...]] = (
        "rule",
        "risk",
        "loss",
        "limit",
        "each",
        "delta",
        "positive",
        "costs",
        "loss_bound",
        "clip",
    )

    def __init__(self, task: Task, rule: Rule | None = None) -> None:
        super().__init__()
        self.task, self.rule = task, rule or Abstain()

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs

    def columns(self, inputs: Batch, predictions: Tensor) -> dict[str, np.ndarray]:
        seen = None if self.rule.error_model is None else as_columns(inputs)
        return self.decisions(Outputs.of(predictions, self.task, seen))

    def decisions(self, outputs: Outputs) -> dict[str, np.ndarray]:
        classes = np.array([])
        if isinstance(self.task, Classification) and outputs.chances is not None:
            classes = self.task.names(outputs.chances.shape[1])
        return self.rule.columns(self.rule.completed(outputs), classes)

    def get_extra_state(self) -> dict[str, Any]:
        rule = self.rule
        return {
            "kind": next(name for name, kind in RULES.items() if type(rule) is kind),
            "threshold": np.asarray(rule.threshold).tolist(),
            "positive": rule.positive,
            "error_model": rule.error_model and rule.error_model.plain(),
            "groups": rule.groups,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        error_model = state["error_model"] and ErrorModel.restore(state["error_model"])
        kind = RULES[state["kind"]]
        self.rule = kind(state["threshold"], state["positive"], error_model, state["groups"])
