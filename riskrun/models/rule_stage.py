"""A certified rule as the last stage of a model, which applies it and saves it in ``model.pt``."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from riskrun.data.inputs import Batch
from riskrun.data.task import Classification, Task
from riskrun.errors import InputError
from riskrun.models.error_model import ErrorModel, as_columns
from riskrun.models.pipeline import OutputStage
from riskrun.models.routing import Routing
from riskrun.models.rules import SAVED_RULES, Abstention, ModelOutputs, Rule


class RuleStage(OutputStage):
    """Leaves the outputs as they are, and adds a rule's decisions to the predictions.

    Without a ``rule``, it has a placeholder until its state is loaded.
    """

    name, kind = "rule", "controlled"
    described_by: ClassVar[tuple[str, ...]] = (
        *("rule", "risk", "loss", "limit", "each", "delta"),
        *("positive", "costs", "loss_bound", "clip", "group"),
    )

    def __init__(self, task: Task, rule: Rule | None = None) -> None:
        super().__init__()
        # Predicting needs no loss, and a model that held one might not be picklable.
        self.task, self.rule = task, replace(rule or Abstention(), loss=None)

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs

    def columns(self, inputs: Batch, predictions: Tensor) -> dict[str, np.ndarray]:
        found = self._outputs(inputs, predictions)
        return self.decide(ModelOutputs(**{name: x.numpy() for name, x in found.items()}))

    def tensor_columns(self, inputs: Batch, predictions: Tensor) -> dict[str, Tensor]:
        outputs = ModelOutputs(**self._outputs(inputs, predictions))
        return self._rule_for(outputs).tensor_columns(self.rule.with_quantiles(outputs))

    def _rule_for(self, outputs: ModelOutputs) -> Rule:
        return replace(self.rule, threshold=self.rule.by_row(outputs, self.rule.threshold))

    def _outputs(self, inputs: Batch, predictions: Tensor) -> dict[str, Tensor]:
        """The fields of :class:`ModelOutputs` that the model gives."""
        features = as_columns(inputs) if self.rule.error_model or self.rule.routing else None
        found = {} if features is None else {"features": features}
        if not isinstance(self.task, Classification):
            return found | {"values": predictions}
        probabilities, decisions = predictions.double().softmax(1), self.task.decide(predictions)
        found |= {"probabilities": probabilities, "decisions": decisions}
        return found | {"confidence": probabilities.gather(1, decisions[:, None])[:, 0]}

    def decide(self, outputs: ModelOutputs) -> dict[str, np.ndarray]:
        """The rule's columns of ``predictions.csv``."""
        classes = np.array([])
        if isinstance(self.task, Classification) and outputs.probabilities is not None:
            classes = self.task.names(outputs.probabilities.shape[1])
        return self._rule_for(outputs).columns(self.rule.with_quantiles(outputs), classes)

    def get_extra_state(self) -> dict[str, Any]:
        rule = self.rule
        return {
            "kind": rule.saved_as,
            "threshold": np.asarray(rule.threshold).tolist(),
            "positive": rule.positive,
            "error_model": rule.error_model and rule.error_model.state(),
            "groups": rule.groups,
            "routing": rule.routing and vars(rule.routing),
            "target_range": list(rule.target_range),
            "cost_matrix": rule.cost_matrix,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if (kind := state["kind"]) not in SAVED_RULES:
            raise InputError(
                f"This run has the rule {kind!r}, which is not built in. Import the module that "
                "defines it before you load the run."
            )
        self.rule = SAVED_RULES[kind](
            threshold=state["threshold"],
            positive=state["positive"],
            error_model=state["error_model"] and ErrorModel.from_state(state["error_model"]),
            groups=state["groups"],
            routing=Routing(**state["routing"]) if state.get("routing") else None,
            target_range=tuple(state.get("target_range", (None, None))),
            cost_matrix=state.get("cost_matrix"),
        )
