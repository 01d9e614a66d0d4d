"""Linear models and multilayer perceptrons, on inputs of any shape."""

import math
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.keys.models import MLPKeys
from riskrun.models.architecture import Architecture
from riskrun.models.dropout import KeyedDropout


class Affine(nn.Linear):
    """One linear layer on flattened inputs, whose ``state_dict`` is just its coefficients."""

    examples_independent = True

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.reshape(len(input), -1))


class Perceptron(nn.Sequential):
    examples_independent = True

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.reshape(len(input), -1))


@dataclass(kw_only=True)
class Linear(Architecture):
    """Linear regression, or a logit for each class."""

    def create(self, task: Task) -> nn.Module:
        return Affine(math.prod(task.input_shape), task.outputs)


@dataclass(kw_only=True)
class Logistic(Architecture):
    """Logistic regression: one logit for two classes, and one for each of more."""

    def create(self, task: Task) -> nn.Module:
        if task.classes is None:
            raise InputError("model=logistic needs classes. For a regression, use model=linear.")
        return Affine(math.prod(task.input_shape), task.score_width)


@dataclass(kw_only=True)
class MLP(MLPKeys, Architecture):
    """ReLU layers of the ``hidden`` widths."""

    def size(self, task: Task) -> float:
        return sum(
            map(math.prod, pairwise([math.prod(task.input_shape), *self.hidden, task.outputs]))
        )

    def create(self, task: Task) -> nn.Module:
        layers: list[nn.Module] = []
        width = math.prod(task.input_shape)
        for units in self.hidden:
            dropout = KeyedDropout(self.dropout) if self.dropout else nn.Identity()
            layers += [nn.Linear(width, units), nn.ReLU(), dropout]
            width = units
        return Perceptron(*layers, nn.Linear(width, task.outputs))
