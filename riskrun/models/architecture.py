"""What the trainer asks of a model beyond ``nn.Module``.

Two optional attributes switch on fast paths:

``examples_independent``
    An example's output in training mode depends neither on the rest of its batch nor on its
    position there. Examples of weight zero then need no backward pass.
``channels_last``
    The model accepts images in channels-last memory layout.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from riskrun.data.preprocessing import Wanted
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.keys.models import ModelKeys


@dataclass(kw_only=True)
class Architecture(ModelKeys, ABC):
    @abstractmethod
    def create(self, task: Task) -> nn.Module:
        """A new model, initialised from torch's global generator."""

    def skeleton(self, task: Task) -> nn.Module:
        """A model whose weights are about to be replaced by saved ones."""
        return self.create(task)

    def size(self, task: Task) -> float:
        """About how many parameters the model will have, if its keys can make that any number."""
        return 0

    def preprocess(self) -> Wanted:
        """How the model wants its inputs, if it has a preference."""
        return None

    def for_tables(self) -> Wanted:
        """The same, if the data is known to be a table."""
        return self.preprocess()


def main_output(outputs: Any) -> Any:
    """A model's logits or values, without whatever it returns beside them."""
    if isinstance(outputs, tuple):
        return outputs[0]
    if isinstance(outputs, Mapping) and "logits" in outputs:
        return outputs["logits"]
    return getattr(outputs, "logits", outputs)


def require_images(name: str, task: Task, least: int) -> None:
    if len(task.input_shape) != 3:
        raise InputError(
            f"model={name} needs images, and this dataset's inputs have shape {task.input_shape}. "
            "Use model=linear or model=mlp."
        )
    if min(task.input_shape[1:]) < least:
        raise InputError(f"model={name} needs dataset.image_size of at least {least}.")
