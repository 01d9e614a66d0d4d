"""One model's predictions on labelled examples, and the losses that follow from them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.data.examples import Examples, ModelLosses, label
from riskrun.data.inputs import TensorInputs
from riskrun.data.task import Classification, Task
from riskrun.data.text_inputs import TextInputs
from riskrun.errors import InputError
from riskrun.risks import Sample
from riskrun.training.losses import DecisionLoss, Loss, LossFunction
from riskrun.training.runner import even_slices

#: What the key ``loss`` may hold in Python.
AnyLoss = str | Loss | DecisionLoss | LossFunction
#: Why new examples get no interval, if the run's examples had clusters or times and these have
#: none.
NO_DEPENDENCE = "the run's own examples have clusters or times, and these have none"


def is_auto(loss: AnyLoss) -> bool:
    return isinstance(loss, str) and loss == "auto"


def _is_smoothed(probabilities: np.ndarray | None) -> bool:
    """Whether a little was added to every probability, to keep its logarithm finite."""
    excess = 0 if probabilities is None else probabilities.sum(1) - 1
    return bool(np.all((excess > 1e-6) & (excess < 2e-3)))


@dataclass
class Predictions:
    """A model's predictions on ``n`` examples. All arrays and tensors are on the CPU.

    A network has ``outputs``, from which everything else follows. A file of predictions or a cache
    may know only the predicted class and its probability, which is enough for some losses.
    """

    task: Task
    #: Their ``targets`` are known. They have inputs if a model was run on them.
    examples: Examples
    #: Each predicted class's number, or each predicted value. None if an example has several.
    decisions: np.ndarray | None
    #: What a loss takes: logits ``[n, classes]``, or values in the target's units.
    outputs: Tensor | None = None
    #: Each predicted class's probability.
    confidence: np.ndarray | None = None
    #: Every class's probability ``[n, classes]``, where a file states it. See ``probabilities``.
    stated_probabilities: np.ndarray | None = None
    #: For a file of predictions, those of its other columns that a rule uses, encoded.
    covariates: Tensor | None = None
    #: Losses that were computed earlier, by the built-in loss's name.
    cached_losses: dict[str, np.ndarray] = field(default_factory=dict)
    #: What messages call the examples, such as "the test split".
    source: str = "the data"
    #: Why these examples cannot give certified intervals, such as that the model was fitted to
    #: them.
    uncertified_reason: str | None = None
    #: How many models were evaluated on these examples, this one included.
    candidates: int = 1
    #: Whether the model's own examples had clusters or times, so that these must have them too.
    needs_dependence: bool = False
    #: The most examples that a loss gets at once. Using training's chunk size reproduces its losses
    #: exactly.
    chunk_size: int = 4096

    @classmethod
    def from_outputs(
        cls, task: Task, examples: Examples, outputs: Tensor, **known: Any
    ) -> "Predictions":
        """From logits or values. ``known`` sets any further fields."""
        outputs, confidence = outputs.cpu(), None
        decisions = task.predicted(outputs) if task.target_width == 1 else None
        if isinstance(task, Classification):
            decisions = task.decide(outputs)
            blocks = zip(outputs.split(4096), decisions.split(4096), strict=True)  # saves memory
            chosen = [x.double().softmax(1).gather(1, k[:, None])[:, 0] for x, k in blocks]
            confidence = torch.cat(chosen).numpy()
        decided = None if decisions is None else decisions.numpy()
        return cls(task, examples, decided, outputs, confidence, **known)

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def targets(self) -> np.ndarray:
        """The true class numbers or values."""
        return self.examples.targets.numpy(force=True)

    @cached_property
    def probabilities(self) -> np.ndarray | None:
        """Every class's probability ``[n, classes]`` in float64, if known."""
        if self.stated_probabilities is not None or self.outputs is None:
            return self.stated_probabilities
        return None if self.task.classes is None else self.outputs.double().softmax(1).numpy()

    @property
    def features(self) -> Tensor | None:
        """The encoded inputs ``[n, ...]``, without any free text, if they are one tensor."""
        inputs = self.examples.inputs
        inputs = inputs.columns if isinstance(inputs, TextInputs) else inputs
        return inputs.values if isinstance(inputs, TensorInputs) else self.covariates

    def take(self, rows: np.ndarray) -> "Predictions":
        """The predictions at these positions."""
        names = ("decisions", "outputs", "confidence", "stated_probabilities", "covariates")
        arrays = {name: getattr(self, name) for name in names}
        return replace(
            self,
            examples=self.examples.take(rows),
            cached_losses={name: losses[rows] for name, losses in self.cached_losses.items()},
            **{name: array[rows] for name, array in arrays.items() if array is not None},
        )

    def why_uncertified(self) -> str | None:
        """``uncertified_reason``, or else that the examples lack their clusters or times."""
        lacks_dependence = self.needs_dependence and not self.examples.dependent
        return self.uncertified_reason or (NO_DEPENDENCE if lacks_dependence else None)

    @torch.no_grad()
    def losses(self, loss: Loss) -> np.ndarray:
        """Each example's loss, as float64 ``[n]``."""
        outputs, targets = self.outputs, self.examples.targets.cpu()
        if loss.name in self.cached_losses:
            return self.cached_losses[loss.name]
        if loss.of_decisions is not None:
            losses = loss.of_decisions(torch.as_tensor(self.decisions), targets).double()
            if outputs is not None:  # a diverged model has no valid decisions
                losses[outputs.isnan().any(1)] = torch.nan
            return losses.numpy()
        stated = self.stated_probabilities
        is_stated = outputs is None or stated is not None
        if loss.name == "top_brier" and is_stated and self.confidence is not None:
            return (self.confidence - (self.decisions == self.targets)) ** 2
        if outputs is None:
            usable = "loss=zero_one" + ("" if self.confidence is None else " or loss=top_brier")
            raise InputError(
                f"{self.source} has no probability for each class, which loss={loss.name} needs. "
                f"Set {usable}, or add a column probability_<class> for every class."
            )
        if loss.name == "cross_entropy" and loss.task != "any" and _is_smoothed(stated):
            return 0 - outputs.numpy()[range(len(self)), self.targets]  # softmax would undo it
        chunks = even_slices(0, len(self), self.chunk_size)
        return torch.cat([loss(outputs[k], targets[k]) for k in chunks]).double().numpy()

    def score(self, loss: Loss) -> ModelLosses:
        """The model's column of a loss table."""
        column = ModelLosses(
            self.losses(loss),
            self.examples.without_inputs(),
            uncertified_reason=self.why_uncertified(),
            confidence=self.confidence,
        )
        if self.decisions is not None:
            column.predictions = label(torch.from_numpy(self.decisions), self.task)
        if self.decisions is not None and self.task.classes is not None:
            correct = torch.from_numpy(self.decisions == self.targets).double()
            column.accuracy = float(Sample(correct, self.examples.weights).mean(correct))
        return column
