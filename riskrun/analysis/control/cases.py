"""Labelled examples with a model's predictions, and which of them may certify a rule."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.analysis.resampling import random_share
from riskrun.data.split import Split
from riskrun.data.task import Classification, Task
from riskrun.errors import InputError
from riskrun.evaluation.loss_table import Examples, ModelLosses
from riskrun.models.rules import Outputs
from riskrun.training.losses import Loss

#: In ``each``, this stands for the true class.
CLASS = "class"
NO_UNITS = "the run's own examples have clusters or times, and these do not state theirs"


@dataclass
class Cases:
    """``targets`` and ``decisions`` hold class numbers or values.

    ``predictions`` are what losses take, or None if only the decisions and their confidence are
    known. ``labels`` has each row's value in the columns that ``each`` names.
    """

    task: Task
    examples: Examples
    targets: np.ndarray
    decisions: np.ndarray
    outputs: Outputs
    predictions: Tensor | None = None
    labels: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        task: Task,
        examples: Examples,
        targets: np.ndarray,
        predictions: Tensor,
        inputs: np.ndarray | None = None,
    ) -> "Cases":
        predictions = predictions.cpu()
        if (decisions := task.predicted(predictions)) is None:
            raise InputError("A rule needs one target for each example, and these have several.")
        outputs = Outputs.of(predictions, task, inputs)
        known = outputs["confidence"] if isinstance(task, Classification) else outputs["values"]
        if len(bad := np.flatnonzero(~np.isfinite(known))):
            raise InputError(f"The prediction for example {examples.ids[bad[0]]} is not finite.")
        decided = decisions.numpy().astype(targets.dtype)
        return cls(task, examples, targets, decided, outputs, predictions)

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: np.ndarray) -> "Cases":
        return Cases(
            self.task,
            self.examples.take(rows),
            self.targets[rows],
            self.decisions[rows],
            self.outputs.take(rows),
            None if self.predictions is None else self.predictions[rows],
            {name: labels[rows] for name, labels in self.labels.items()},
        )

    def losses(self, loss: Loss) -> np.ndarray:
        """Each row's loss, without any rule."""
        targets = torch.from_numpy(self.targets)
        if loss.of_decisions is not None:
            return loss.of_decisions(torch.from_numpy(self.decisions), targets).double().numpy()
        if self.predictions is not None:
            return loss(self.predictions, targets).detach().double().numpy()
        if loss.name == "top_brier":
            return (self.outputs["confidence"] - (self.decisions == self.targets)) ** 2
        raise InputError(
            f"loss={loss.name} needs every class's probability, and these predictions have only "
            "the predicted one's. Use loss=zero_one or loss=top_brier."
        )

    def column(self, loss: Loss) -> ModelLosses:
        """The model's own losses, without any rule."""
        if not isinstance(self.task, Classification):
            return ModelLosses(self.losses(loss), self.examples, predictions=self.decisions)
        names = self.task.names(self.decisions.max() + 1)[self.decisions]
        right = np.average(self.decisions == self.targets, weights=self.examples.weights)
        column = ModelLosses(self.losses(loss), self.examples, float(right), predictions=names)
        return replace(column, confidence=self.outputs.confidence)

    def with_classes(self) -> "Cases":
        """These cases with their true classes among the labels."""
        if self.task.classes is None:
            raise InputError(f"each={CLASS} needs classes, and this is a regression.")
        return replace(
            self, labels=self.labels | {CLASS: np.array(self.task.classes)[self.targets]}
        )


@dataclass
class Evidence:
    """``held`` was not used to fit, select or calibrate the model, unless ``candidates`` counts it.

    ``planning`` has other held-out cases, if there are any, and ``planned_on`` says which.
    ``known`` has values of the label columns that these rows may lack.
    ``uncertified_reason`` says why
    nothing can be certified on these rows. ``needs_units`` says that the model's own examples
    came in clusters or in time. ``split`` has the held rows' inputs, if a run gave them.
    """

    held: Cases
    source: str
    planning: Cases | None = None
    planned_on: str = ""
    candidates: int = 1
    uncertified_reason: str | None = None
    known: dict[str, list[str]] = field(default_factory=dict)
    needs_units: bool = False
    split: Split | None = None

    def annotated(self, **given: Any) -> "Evidence":
        """With a ``cluster`` or a ``time`` for each held row."""
        examples = self.held.examples.annotated(**given)
        return replace(self, held=replace(self.held, examples=examples))

    def groups(self) -> dict[str, list[str]]:
        """Each label column's values, in these rows or in any others that are known."""
        planned, found = {} if self.planning is None else self.planning.labels, {}
        for name, labels in self.held.labels.items():
            values = {*self.known.get(name, ()), *planned.get(name, ()), *labels}
            found[name] = sorted(map(str, values))
        if CLASS in found:
            found[CLASS] = self.known.get(CLASS) or list(self.held.task.classes or [])
        return found

    def set_aside(self, share: float, seed: int) -> "Evidence":
        """Plan on a random share of the held rows, in whole clusters or blocks of time."""
        is_aside = random_share(self.held.examples, share, seed, self.source)
        return replace(
            self,
            held=self.held.take(np.flatnonzero(~is_aside)),
            planning=self.held.take(np.flatnonzero(is_aside)),
            planned_on="others that were set aside at random",
            split=None,
        )
