"""The built-in networks that are trained from scratch: linear models, perceptrons and VGG-16."""

import math
from itertools import pairwise, product
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from riskrun.data.randomness import keyed_uniform
from riskrun.models.scaling import as_rows

#: The channels and the number of convolutions in each stage of VGG-16. A 2×2 max-pool ends a stage.
VGG_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
#: With fewer channels, the call overhead of a 2×2 map's 16 small products exceeds the saving.
MIN_CHANNELS = 256
#: Each output pixel and input pixel of a 2×2 map, with the 3×3 kernel's tap between them.
_TAPS = [((y, x), (v, u), (1 + v - y, 1 + u - x)) for y, x, v, u in product(range(2), repeat=4)]


class KeyedDropout(nn.Dropout):
    """Dropout whose mask depends on the example, and not on its position in a batch.

    So any chunking, and any number of workers, gives the same masks. The trainer sets ``examples``
    to a random key and the batch's example indices before each forward pass. Outside the trainer
    this is torch's dropout.
    """

    examples: tuple[int, Tensor] | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.examples is None:
            return super().forward(input)
        return input * self._mask(input) / (1 - self.p)

    def _mask(self, like: Tensor) -> Tensor:
        """Which units are kept. ``ModelRunner`` keeps this method out of ``torch.compile``."""
        assert self.examples is not None
        key, index = self.examples
        draws = keyed_uniform(key, index.to(like.device), like[0].numel())
        return (draws >= self.p).view(like.shape)


def _dropout(share: float) -> nn.Module:
    return KeyedDropout(share) if share else nn.Identity()


class Affine(nn.Linear):
    """One linear layer on flattened inputs, whose ``state_dict`` is just its coefficients."""

    examples_independent = True

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(as_rows(input))


class Perceptron(nn.Sequential):
    """A sequence of layers on flattened inputs."""

    examples_independent = True

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(as_rows(input))


def perceptron(widths: list[int], dropout: float) -> Perceptron:
    """A ReLU network. ``widths`` are those of its inputs, its hidden layers and its outputs."""
    layers: list[nn.Module] = []
    for inputs, units in pairwise(widths[:-1]):
        layers += [nn.Linear(inputs, units), nn.ReLU(), _dropout(dropout)]
    return Perceptron(*layers, nn.Linear(widths[-2], widths[-1]))


class VGG(nn.Module):
    """VGG-16 as it is usually adapted to CIFAR: 13 convolutions and one linear layer."""

    channels_last = True

    def __init__(
        self, channels: int, outputs: int, width_factor: float, norm: str, dropout: float
    ) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for full_width, depth in VGG_STAGES:
            width = max(1, round(full_width * width_factor))
            for _ in range(depth):
                convolution = Conv3x3(channels, width, bias=norm != "batch")
                layers.append(convolution)
                if norm == "batch":
                    layers.append(nn.BatchNorm2d(width))
                elif norm == "group":
                    layers.append(nn.GroupNorm(math.gcd(width, 8), width))
                else:  # at torch's default scale, the signal dies out over 13 plain layers
                    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
                layers.append(nn.ReLU(inplace=True))
                channels = width
            # Pooling and ReLU commute, and pooling first leaves ReLU a quarter of the values.
            layers.insert(-1, nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers)
        self.dropout = _dropout(dropout)
        self.classifier = nn.Linear(channels, outputs)
        self.examples_independent = norm != "batch"

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.dropout(self.features(images).mean((2, 3))))


class Conv3x3(nn.Conv2d):
    """A padded 3×3 convolution, with a fast path for wide 2×2 maps in full precision on the CPU.

    VGG's last stage has such maps. There, 20 of the kernel's 36 products meet only the padding's
    zeros, and the fast path skips them.
    """

    def __init__(self, in_channels: int, out_channels: int, bias: bool) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        is_faster = input.is_cpu and input.shape[2:] == (2, 2) and self.in_channels >= MIN_CHANNELS
        if not is_faster or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
            return super().forward(input)
        result = _Convolve2x2.apply(input, self.weight)
        return result if self.bias is None else result + self.bias[:, None, None]


class _Convolve2x2(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(images, weight)
        result = _zeros(len(images), len(weight), 2, 2, like=images)
        inputs, taps, outputs = map(_by_pixel, (images, weight, result))
        for output, source, tap in _TAPS:
            outputs[output].addmm_(inputs[source], taps[tap].T)
        return result

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        images, weight = context.saved_tensors
        for_images, for_weight = (_zeros(*part.shape, like=part) for part in (images, weight))
        inputs, taps, outputs = map(_by_pixel, (images, weight, gradient))
        for output, source, tap in _TAPS:
            _by_pixel(for_images)[source].addmm_(outputs[output], taps[tap])
            _by_pixel(for_weight)[tap].addmm_(outputs[output].T, inputs[source])
        return for_images, for_weight


def _by_pixel(tensor: Tensor) -> Tensor:
    """A view with the two spatial axes first. For channels-last data, each pixel is a matrix."""
    return tensor.permute(2, 3, 0, 1)


def _zeros(*shape: int, like: Tensor) -> Tensor:
    options: Any = {"dtype": like.dtype, "memory_format": torch.channels_last}
    return torch.empty(shape, **options).zero_()
