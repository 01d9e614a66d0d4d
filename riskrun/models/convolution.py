"""A 3×3 convolution that skips the padding of 2×2 maps, where 20 of 36 taps meet only zeros."""

from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

#: With fewer channels, the sixteen small products cost more in calls than they save.
MIN_CHANNELS = 256
#: Each output pixel, each input pixel, and the kernel's tap between them.
_PAIRS = [((y, x), (v, u), (1 + v - y, 1 + u - x)) for y, x, v, u in product(range(2), repeat=4)]


def _by_pixel(tensor: Tensor) -> Tensor:
    """A view with the two spatial axes first. Of channels-last data, each pixel is a matrix."""
    return tensor.permute(2, 3, 0, 1)


def _zeros(*shape: int, like: Tensor) -> Tensor:
    options: Any = {"dtype": like.dtype, "memory_format": torch.channels_last}
    return torch.empty(shape, **options).zero_()


class _Convolve2x2(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(images, weight)
        result = _zeros(len(images), len(weight), 2, 2, like=images)
        inputs, taps, outputs = map(_by_pixel, (images, weight, result))
        for output, source, tap in _PAIRS:
            outputs[output].addmm_(inputs[source], taps[tap].T)
        return result

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        images, weight = context.saved_tensors
        for_images, for_weight = (_zeros(*part.shape, like=part) for part in (images, weight))
        inputs, taps, outputs = map(_by_pixel, (images, weight, gradient))
        for output, source, tap in _PAIRS:
            _by_pixel(for_images)[source].addmm_(outputs[output], taps[tap])
            _by_pixel(for_weight)[tap].addmm_(outputs[output].T, inputs[source])
        return for_images, for_weight


class Conv3x3(nn.Conv2d):
    """The stock padded convolution, but for wide 2×2 maps in full precision on the CPU."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        pays = input.is_cpu and input.shape[2:] == (2, 2) and self.in_channels >= MIN_CHANNELS
        if not pays or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
            return super().forward(input)
        result = _Convolve2x2.apply(input, self.weight)
        return result if self.bias is None else result + self.bias[:, None, None]
