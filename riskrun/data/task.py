"""What is predicted: classes or values. The task says what a model's outputs mean."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from riskrun.data.keys import MIN_ROWS

#: With more classes than this, only the predicted one's probability is written.
LISTED_CLASSES = 100


@dataclass
class Task:
    """``Task(...)`` is a :class:`Classification` if it has ``classes``, else a :class:`Regression`.

    A regression model's output o means the value ``shift + scale·o``. ``parts`` has the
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
    #: The number of free-text columns beside the inputs, and the most tokens read of each.
    texts: int = 0
    max_tokens: int | None = None
    #: The fewest training rows behind any name or value that the model may save.
    min_rows: int = MIN_ROWS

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
        """As :attr:`outputs`, but 1 for two classes, which need only one logit."""
        raise NotImplementedError

    def predictions(self, outputs: Tensor) -> Tensor:
        """A model's outputs in the form that losses take."""
        raise NotImplementedError

    def as_outputs(self, predictions: Tensor) -> Tensor:
        """Outputs that give these :meth:`predictions`."""
        return (predictions - self.shift) / self.scale

    def fits(self, predictions: Tensor, targets: Tensor) -> bool:
        """Whether the predictions have the shape that these targets need."""
        raise NotImplementedError

    def predicted(self, predictions: Tensor) -> Tensor | None:
        """One float64 for each example, saved with its loss.

        None if an example has several values.
        """
        raise NotImplementedError

    def columns(self, predictions: Tensor) -> dict[str, np.ndarray]:
        """The columns of ``predictions.csv``."""
        return {name: values.numpy() for name, values in self.tensor_columns(predictions).items()}

    def tensor_columns(self, predictions: Tensor) -> dict[str, Tensor]:
        """:meth:`columns` as tensors, in which a class is its number."""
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

    def tensor_columns(self, predictions: Tensor) -> dict[str, Tensor]:
        if predictions.ndim == 1:
            return {"prediction": predictions}
        if len(columns := predictions.flatten(1).unbind(1)) == 1:
            return {"prediction": columns[0]}
        return {f"prediction_{k}": column for k, column in enumerate(columns, 1)}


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
        probabilities = predictions.double().softmax(1)[:, : self.outputs]
        if self.cut_off is not None:
            positive, least = self.cut_off
            return torch.where(probabilities[:, positive] >= least, positive, 1 - positive)
        return (probabilities @ probabilities.new_tensor(self.costs)).argmin(1)

    def predicted(self, predictions: Tensor) -> Tensor:
        return self.decide(predictions).double()

    def names(self, width: int) -> np.ndarray:
        """A name for each of ``width`` logits. Those beyond the classes are numbered."""
        return np.array([*self.classes, *map(str, range(len(self.classes), width))])

    def columns(self, predictions: Tensor) -> dict[str, np.ndarray]:
        columns = super().columns(predictions)
        return columns | {"prediction": self.names(predictions.shape[1])[columns["prediction"]]}

    def tensor_columns(self, predictions: Tensor) -> dict[str, Tensor]:
        probabilities, chosen = predictions.double().softmax(1), self.decide(predictions)
        names, of_chosen = (
            self.names(predictions.shape[1]),
            probabilities.gather(1, chosen[:, None]),
        )
        columns = {"prediction": chosen, "probability": of_chosen[:, 0]}
        if len(names) <= LISTED_CLASSES:
            columns |= {f"probability_{name}": probabilities[:, k] for k, name in enumerate(names)}
        return columns


@cache
def wordnet_ids() -> list[str]:
    """ImageNet's 1,000 classes. A class's index is its position in this sorted list."""
    return files("riskrun.data").joinpath("imagenet_wnids.txt").read_text().split()


def readable_names(classes: list[str]) -> list[str]:
    """ImageNet's WordNet ids with their English names, and any other classes as they are."""
    if classes != wordnet_ids():
        return classes
    from torchvision.models import ResNet18_Weights

    names = ResNet18_Weights.DEFAULT.meta["categories"]
    return [f"{name} ({wnid})" for name, wnid in zip(names, classes, strict=True)]
