"""What is predicted. Each kind owns its default loss, its prediction and its output columns."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

#: With more classes than this, only the predicted one's probability is written.
LISTED_CLASSES = 100


@dataclass
class Task:
    """Making one gives a :class:`Classification` if it has ``classes``, else a :class:`Regression`.

    A regression model's output o stands for the value ``shift + scale·o``. ``parts`` has the
    shape of each input, if a model takes several. ``integers`` names the inputs that are whole
    numbers, such as token ids, as :func:`named_parts` does; None if that was not recorded.
    """

    input_shape: list[int]
    classes: list[str] | None = None
    target_width: int = 1
    shift: float = 0.0
    scale: float = 1.0
    parts: dict[str, list[int]] | None = None
    integers: list[str] | None = None
    #: What each predicted class costs, by the true one. The cheapest class is then predicted.
    costs: list[list[float]] | None = None
    #: A class's number, and the least probability at which it is predicted.
    cut_off: tuple[int, float] | None = None
    #: How many columns of free text there are beside the inputs, and where each is cut.
    texts: int = 0
    max_tokens: int | None = None

    kind: ClassVar[Literal["classification", "regression"]]
    default_loss: ClassVar[str]

    def __post_init__(self) -> None:
        self.__class__ = Regression if self.classes is None else Classification

    @property
    def outputs(self) -> int:
        """How many numbers a model gives for an example."""
        raise NotImplementedError

    @property
    def score_width(self) -> int:
        """The same, for a model that has one logit for two classes."""
        raise NotImplementedError

    def predictions(self, outputs: Tensor) -> Tensor:
        """A model's outputs in the form that losses take."""
        raise NotImplementedError

    def fits(self, predictions: Tensor, targets: Tensor) -> bool:
        """Whether the predictions have the shape that these targets need."""
        raise NotImplementedError

    def predicted(self, predictions: Tensor) -> Tensor | None:
        """One float64 for each example, which is saved with its loss. None if it has several."""
        raise NotImplementedError

    def columns(self, predictions: Tensor) -> dict[str, np.ndarray]:
        """The columns of ``predictions.csv``."""
        raise NotImplementedError


class Regression(Task):
    """Predictions are float64 values in the target's units."""

    kind = "regression"
    default_loss = "squared"

    @property
    def outputs(self) -> int:
        return self.target_width

    @property
    def score_width(self) -> int:
        return self.target_width

    def predictions(self, outputs: Tensor) -> Tensor:
        values = outputs[:, 0] if outputs.shape[1:] == (1,) else outputs
        return values.double() * self.scale + self.shift

    def fits(self, predictions: Tensor, targets: Tensor) -> bool:
        return predictions.shape == targets.shape

    def predicted(self, predictions: Tensor) -> Tensor | None:
        return predictions if predictions.ndim == 1 else None

    def columns(self, predictions: Tensor) -> dict[str, np.ndarray]:
        values = predictions.reshape(len(predictions), -1).numpy()
        if values.shape[1] == 1:
            return {"prediction": values[:, 0]}
        return {f"prediction_{k}": column for k, column in enumerate(values.T, 1)}


class Classification(Task):
    """Predictions are logits ``[n, classes]``, in float32 or better.

    A single output for two classes is the second class's logit.
    """

    classes: list[str]
    kind = "classification"
    default_loss = "cross_entropy"

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def score_width(self) -> int:
        return 1 if self.outputs == 2 else self.outputs

    def predictions(self, outputs: Tensor) -> Tensor:
        logits = outputs if outputs.dtype == torch.float64 else outputs.float()
        if logits.shape[1:] in ((), (1,)):
            return functional.pad(logits.reshape(-1, 1), (1, 0))
        return logits

    def fits(self, predictions: Tensor, targets: Tensor) -> bool:
        return predictions.ndim == 2 and predictions.shape[1] >= self.outputs

    def decide(self, predictions: Tensor) -> Tensor:
        """Each predicted class's number: the likeliest, unless costs or a cut-off say otherwise."""
        if self.cut_off is None and self.costs is None:
            return predictions.argmax(1)
        chances = predictions.double().softmax(1)[:, : self.outputs]
        if self.cut_off is not None:
            positive, least = self.cut_off
            return torch.where(chances[:, positive] >= least, positive, 1 - positive)
        return (chances @ chances.new_tensor(self.costs)).argmin(1)

    def predicted(self, predictions: Tensor) -> Tensor:
        return self.decide(predictions).double()

    def names(self, width: int) -> np.ndarray:
        """A name for each of ``width`` logits. Those beyond the classes go by their number."""
        return np.array([*self.classes, *map(str, range(len(self.classes), width))])

    def columns(self, predictions: Tensor) -> dict[str, np.ndarray]:
        chances = predictions.double().softmax(1).numpy()
        names = self.names(chances.shape[1])
        chosen = self.decide(predictions).numpy()
        columns = {"prediction": names[chosen], "probability": chances[range(len(chosen)), chosen]}
        if len(names) <= LISTED_CLASSES:
            columns |= {f"probability_{name}": chances[:, k] for k, name in enumerate(names)}
        return columns
