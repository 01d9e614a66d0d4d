"""A run's model as stages: features → head → outputs. Its preprocessing comes before them.

Most runs have a head alone, and then their model is that module itself, with its own
``state_dict``. :meth:`Pipeline.of` shows any model as a pipeline.
"""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from riskrun.data.inputs import Batch
from riskrun.models.architecture import main_output


class OutputStage(nn.Module):
    """Takes the outputs of the stages before it, and is fitted on held-out examples.

    It is made from a ``Task``, and all that it learns is in its ``state_dict``.
    """

    #: Its name in a pipeline, and so in ``model.pt``.
    name: ClassVar[str]
    #: What ``config.yaml`` calls a model that ends with it.
    kind: ClassVar[str]
    #: The keys with which ``config.yaml`` says how it was fitted.
    described_by: ClassVar[tuple[str, ...]] = ()

    def columns(self, inputs: Batch, predictions: Tensor) -> dict[str, np.ndarray]:
        """What it adds to, or replaces in, the task's columns of ``predictions.csv``."""
        return {}


class Pipeline(nn.Module):
    """``features`` is a frozen network. The head is saved under the name ``base``.

    The pipeline is called as its first stage is.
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

    def _with(self, outputs: list[OutputStage], features: nn.Module | None) -> nn.Module:
        if not outputs and features is None:
            return self.head
        return Pipeline(self.head, outputs, features)

    def after_features(self) -> nn.Module:
        """The part that takes the features as its inputs. It shares these stages."""
        return self._with(self.outputs, None)

    def before(self, stage: OutputStage) -> nn.Module:
        """The part whose outputs ``stage`` takes. It shares these stages."""
        return self._with(self.outputs[: self.outputs.index(stage)], self.features)

    def then(self, stage: OutputStage) -> "Pipeline":
        """These stages, followed by another. It replaces one of its name, and all after that."""
        names = [own.name for own in self.outputs]
        kept = names.index(stage.name) if stage.name in names else len(names)
        return Pipeline(self.head, [*self.outputs[:kept], stage], self.features)

    def train(self, mode: bool = True) -> "Pipeline":
        super().train(mode)
        if self.features is not None:
            self.features.eval()
        return self

    def forward(self, *inputs: Any, **named: Any) -> Tensor:
        outputs = main_output(self.first(*inputs, **named))
        if self.features is not None:
            outputs = main_output(self.head(outputs))
        for stage in self.outputs:
            outputs = stage(outputs)
        return outputs

    def take_over(self, state: Mapping[str, Any], stages: list[str]) -> None:
        """Load what this shares with a saved model whose output stages have these names."""
        if not stages and self.features is None:
            self.head.load_state_dict(state)
            return
        for name, part in self.named_children():
            if name in ("features", "base", *stages):
                prefix = f"{name}."
                own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
                part.load_state_dict(own)
