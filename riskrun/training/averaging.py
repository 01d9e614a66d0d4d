"""The weights that are evaluated and saved, where they are not those that the steps move."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _NormBase

from riskrun.data.randomness import derive, generator
from riskrun.risks.replay import buffers_of, restoring
from riskrun.training.gradient import RiskGradient
from riskrun.training.runner import even_slices

#: Batch norm's statistics for averaged weights come from about this many training examples.
STATISTICS_EXAMPLES = 2048


class MovingAverage:
    """``ema``: the mean of the weights after each step, with that of k steps ago weighed decayᵏ.

    The initial weights have no part in it, so it is sound after any number of steps. As with a
    schedule-free optimiser, :meth:`eval` puts the average in the parameters, and :meth:`train`
    takes it out again.
    """

    def __init__(self, parameters: list[Any], decay: float) -> None:
        self._parameters, self._decay = parameters, decay
        self._means = [
            own.detach().to(torch.promote_types(own.dtype, torch.float32), copy=True)
            for own in parameters
        ]
        #: The weights that the steps move, while the parameters hold the average.
        self._set_aside: list[Tensor] = []

    @torch.no_grad()
    def add(self, count: int) -> None:
        """Take in the weights after the step ``count``, counted from 1."""
        weights = [own.to(x.dtype) for own, x in zip(self._parameters, self._means, strict=True)]
        torch._foreach_lerp_(self._means, weights, (1 - self._decay) / (1 - self._decay**count))

    def eval(self) -> None:
        self._set_aside = self._set_aside or [own.detach().clone() for own in self._parameters]
        _copy(self._means, self._parameters)

    def train(self) -> None:
        _copy(self._set_aside, self._parameters)
        self._set_aside = []

    def state_dict(self) -> dict[str, Any]:
        return {"means": self._means, "set_aside": self._set_aside}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        _copy(state["means"], self._means)
        self._set_aside = state["set_aside"]


def _copy(sources: list[Tensor], targets: list[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=False):
        target.detach().copy_(source)


@torch.no_grad()
def measure_statistics(gradient: RiskGradient, batch_size: int, seed: int) -> None:
    """Set batch norm's running statistics to those of the model's present weights.

    An average of the statistics would not do, since an average of weights is shorter than they are.
    Every worker takes the same examples, in chunks like those of training.
    """
    runner, split = gradient.runner, gradient.split
    layers = (part for part in runner.model.train().modules() if isinstance(part, _NormBase))
    momenta = {part: part.momentum for part in layers if part.training and part.track_running_stats}
    if not momenta:
        return
    order = generator(seed, "statistics").permutation(len(split))
    rows = torch.from_numpy(order).to(split.index_device, non_blocking=True)
    size = min(batch_size, runner.hardware.chunk_size)
    chunks = even_slices(0, len(split), size)[: math.ceil(STATISTICS_EXAMPLES / size)]
    others = [x for x in buffers_of(runner.model.modules()) if "running_" not in x.name]
    try:
        with restoring(others):
            for count, chunk in enumerate(chunks, 1):
                for part in momenta:
                    part.momentum = 1 / count
                runner.training_losses(split, rows[chunk], derive(seed, "statistics"), chunk.start)
    finally:
        for part, momentum in momenta.items():
            part.momentum = momentum
