"""A run's model as stages: frozen features → head → output stages.

Most runs have only a head. Their model is then that module itself, with its own ``state_dict``,
and :meth:`Pipeline.of` presents it as a pipeline. The output stages are :class:`Calibration` and
the decision rules of ``rules.py``. Preprocessing belongs to the dataset, and comes before them all.
"""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from riskrun.data.inputs import Batch
from riskrun.data.task import Task
from riskrun.models.scaling import as_rows

#: Where a calibration's 12 linear pieces start, in −log probability. They are shortest near 0,
#: where most examples' true classes lie.
KNOTS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.7, 1.1, 1.6, 2.3, 3.2, 4.6, 7.0)
#: The least slope of a piece, which keeps the calibration strictly increasing.
MIN_SLOPE = 1e-4


def main_output(outputs: Any) -> Any:
    """A module's logits or values, also if it returns a tuple or a transformers output."""
    if isinstance(outputs, tuple):
        return outputs[0]
    if isinstance(outputs, Mapping) and "logits" in outputs:
        return outputs["logits"]
    return getattr(outputs, "logits", outputs)


class OutputStage(nn.Module):
    """A stage that transforms the outputs of those before it, and is fitted on held-out examples.

    It is constructed from a ``Task``, and all that it learns is in its ``state_dict``.
    """

    #: Its attribute in a pipeline, and so the prefix of its entries in ``model.pt``.
    name: ClassVar[str]
    #: The ``kind`` in ``config.yaml`` of a model that ends with this stage.
    kind: ClassVar[str]
    #: The further keys in ``config.yaml`` that record how it was fitted.
    described_by: ClassVar[tuple[str, ...]] = ()

    def columns(self, inputs: Batch, predictions: Tensor) -> dict[str, np.ndarray]:
        """The columns that this stage adds to ``predictions.csv``, or replaces there."""
        return {}

    def tensor_columns(self, inputs: Batch, predictions: Tensor) -> dict[str, Tensor]:
        """:meth:`columns` as an exported model gives them, computed by torch alone."""
        return {}


class Pipeline(nn.Module):
    """An optional frozen ``features`` network, a ``head``, and any ``outputs`` stages.

    It takes the same arguments as its first stage. The head is saved under the name ``base``.
    """

    def __init__(
        self,
        head: nn.Module,
        outputs: Iterable[OutputStage] = (),
        features: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.features, self.base = features, head
        for stage in outputs:
            self.add_module(stage.name, stage)
        self.channels_last = getattr(self.first, "channels_last", False)

    @classmethod
    def of(cls, model: nn.Module) -> "Pipeline":
        """``model`` itself if it is a pipeline, and otherwise a pipeline with it as the head."""
        return model if isinstance(model, Pipeline) else cls(model)

    @property
    def head(self) -> nn.Module:
        return self.base

    @property
    def outputs(self) -> list[OutputStage]:
        return [part for part in self.children() if isinstance(part, OutputStage)]

    @property
    def first(self) -> nn.Module:
        return self.head if self.features is None else self.features

    @property
    def last(self) -> nn.Module:
        """The stage that a run fits. Those before it are fixed."""
        return [self.head, *self.outputs][-1]

    def forward(self, *inputs: Any, **named: Any) -> Tensor:
        outputs = main_output(self.first(*inputs, **named))
        if self.features is not None:
            outputs = main_output(self.head(outputs))
        for stage in self.outputs:
            outputs = stage(outputs)
        return outputs

    def train(self, mode: bool = True) -> "Pipeline":
        super().train(mode)
        if self.features is not None:
            self.features.eval()
        return self

    def after_features(self) -> nn.Module:
        """The head and the output stages, as a model that shares their weights."""
        return self._with(self.outputs, None)

    def before(self, stage: OutputStage) -> nn.Module:
        """The stages that come before ``stage``, as a model that shares their weights."""
        return self._with(self.outputs[: self.outputs.index(stage)], self.features)

    def _with(self, outputs: list[OutputStage], features: nn.Module | None) -> nn.Module:
        if not outputs and features is None:
            return self.head
        return Pipeline(self.head, outputs, features)

    def then(self, stage: OutputStage) -> "Pipeline":
        """A pipeline that ends with ``stage``.

        It replaces any stage of the same name, and all later stages.
        """
        names = [existing.name for existing in self.outputs]
        kept = names.index(stage.name) if stage.name in names else len(names)
        return Pipeline(self.head, [*self.outputs[:kept], stage], self.features)

    def take_over(self, state: Mapping[str, Any], stages: list[str]) -> None:
        """Load the stages that this pipeline shares with a saved model.

        ``state`` is that model's state, and ``stages`` are its output stages.
        """
        if not stages and self.features is None:
            self.head.load_state_dict(state)
            return
        for name, part in self.named_children():
            if name in ("features", "base", *stages):
                prefix = f"{name}."
                own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
                part.load_state_dict(own)


class Calibration(OutputStage):
    """A small increasing map on a model's outputs. The result is float64, in the same shape.

    A regression's values get a slope and an offset. A classifier's logits get ``offsets``, and its
    log-probabilities then pass through a piecewise linear function with these ``slopes``. That
    function is the same for every class, so only the offsets can change the predicted class.
    """

    name, kind = "calibration", "calibrated"
    described_by = ("costs",)
    slopes: Tensor
    offsets: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.has_classes, outputs = task.classes is not None, task.outputs
        slopes = len(KNOTS) if self.has_classes else outputs
        self.register_buffer("slopes", torch.ones(slopes, dtype=torch.float64))
        self.register_buffer("offsets", torch.zeros(outputs, dtype=torch.float64))

    def forward(self, outputs: Tensor) -> Tensor:
        return self.mapped(outputs, self.slopes.double(), self.offsets.double())

    def mapped(self, outputs: Tensor, slopes: Tensor, offsets: Tensor) -> Tensor:
        """The calibrated outputs under the given parameters, such as an optimiser's iterates."""
        columns = as_rows(outputs.double())
        if not self.has_classes:
            return (columns * slopes + offsets).reshape(outputs.shape)
        is_binary = columns.shape[1] == 1  # only the second class's logit is given
        logits = functional.pad(columns, (1, 0)) if is_binary else columns
        logits = logits + functional.pad(offsets, (0, logits.shape[1] - len(offsets)))
        surprisal, knots = -logits.log_softmax(1), logits.new_tensor(KNOTS)
        heights = functional.pad((slopes[:-1] * knots.diff()).cumsum(0), (1, 0))
        piece = (torch.bucketize(surprisal.detach().contiguous(), knots) - 1).clamp(min=0)
        logs = -(heights[piece] + slopes[piece] * (surprisal - knots[piece]))
        return logs.diff().reshape(outputs.shape) if is_binary else logs.log_softmax(1)
