"""A small network for each fold, all computed in one batched product."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from riskrun.models.scaling import scaled

#: The hidden units of a block of rows, which should fit the processor's cache, and its fewest rows.
_BLOCK, _LEAST_ROWS = 1 << 17, 128


def layer_outputs(features: Tensor, waves: Tensor, parameters: list[Tensor]) -> Tensor:
    """``[folds, rows, outputs]``, from ``features[folds, rows, width]``.

    The features ``waves`` also enter through sines of learnt frequencies. ``parameters`` holds
    those frequencies and their phases, then each layer's weights and biases.
    """
    frequencies, phases, *layers = parameters
    hidden = features
    if len(waves):
        angles = torch.addcmul(phases, features[..., waves, None], frequencies)
        hidden = torch.cat([features, angles.sin().flatten(2)], 2)
    for k in range(0, len(layers), 2):
        hidden = torch.baddbmm(layers[k + 1], silu(hidden) if k else hidden, layers[k])
    return hidden


class FoldNetworks(nn.Module):
    """The mean of the folds' networks. ``state`` has ``scaling``, ``waves`` and ``parameters``."""

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__()
        self.state = state
        # In float32, a row's prediction would depend on the size of its batch.
        self._doubles = [part.double() for part in state["parameters"]]

    def forward(self, inputs: Tensor) -> Tensor:
        features, parameters = scaled(inputs, self.state["scaling"]).double(), self._doubles
        folds, widest = len(parameters[0]), max(max(part.shape[1:]) for part in parameters)
        parts = [
            layer_outputs(block.expand(folds, -1, -1), self.state["waves"], parameters)
            for block in features.split(max(_LEAST_ROWS, _BLOCK // (folds * widest)))
        ]
        return torch.cat(parts, 1).mean(0)

    def get_extra_state(self) -> dict[str, Any]:
        return self.state


def linear_networks(scaling: dict[str, Tensor], weights: Tensor, biases: Tensor) -> FoldNetworks:
    """One layer each: ``weights[folds, inputs, outputs]`` and ``biases[folds, 1, outputs]``."""
    no_waves = torch.empty(len(weights), 1, 0, 0)
    parameters = [no_waves, no_waves, weights.float(), biases.float()]
    return FoldNetworks({"scaling": scaling, "waves": torch.arange(0), "parameters": parameters})
