"""Two networks for small images: ``fastnet``, which learns in a few epochs, and the CIFAR ResNets.

The design of ``fastnet`` follows Keller Jordan's cifar10-airbench (2024). The ResNets are from He,
Zhang, Ren and Sun, *Deep Residual Learning for Image Recognition* (2016).
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

#: The channels of fastnet's three blocks, at ``model.width=1``.
FAST_WIDTHS = (64, 128, 256)
#: By depth, the channels of each stage of a ResNet, and the residual blocks in a stage.
RESNET_STAGES = {18: ((64, 128, 256, 512), 2), 20: ((16, 32, 64), 3), 32: ((16, 32, 64), 5)}


class ConvNet(nn.Module):
    """``layers`` that turn an image into ``width`` features, and a linear head.

    With ``mirror``, evaluation averages the outputs for each image and for its mirror image.
    """

    channels_last = True

    def __init__(self, layers: list[nn.Module], width: int, outputs: int, mirror: bool) -> None:
        super().__init__()
        self.features, self.mirror = nn.Sequential(*layers, nn.Flatten()), mirror
        self.classifier = nn.Linear(width, outputs)

    def forward(self, images: Tensor) -> Tensor:
        features = self.features(images)
        if self.mirror and not self.training:
            features = (features + self.features(images.flip(3))) / 2
        return self.classifier(features)


def fastnet(channels: int, outputs: int, width_factor: float, mirror: bool) -> ConvNet:
    """Whitened patches, three blocks of two convolutions, and each channel's maximum."""
    widths = [8 * channels, *(max(1, round(full * width_factor)) for full in FAST_WIDTHS)]
    layers: list[nn.Module] = [Whitening(channels), nn.GELU()]
    for before, width in pairwise(widths):
        layers += [_near_identity(before, width), nn.MaxPool2d(2), _shifting_norm(width), nn.GELU()]
        layers += [_near_identity(width, width), _shifting_norm(width), nn.GELU()]
    model = ConvNet([*layers, _GlobalMaxPool()], widths[-1], outputs, mirror)
    nn.init.normal_(model.classifier.weight, std=1 / widths[-1])
    nn.init.zeros_(model.classifier.bias)
    return model


class _GlobalMaxPool(nn.Module):
    """Unlike ``nn.AdaptiveMaxPool2d``, it has a deterministic gradient on CUDA."""

    def forward(self, input: Tensor) -> Tensor:
        return input.amax((2, 3))


class Whitening(nn.Module):
    """Each 2×2 patch's principal components at unit variance, and their negatives.

    A photograph's principal components are close to the cosine basis, across pixels and across
    colours alike. So the filters are fixed, and only their variances come from the data.
    """

    filters: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        basis = torch.kron(_cosine_basis(channels), torch.kron(_cosine_basis(2), _cosine_basis(2)))
        self.register_buffer("filters", torch.cat([basis, -basis]).view(-1, channels, 2, 2))
        self.norm = nn.BatchNorm2d(8 * channels, eps=5e-4, momentum=0.4, affine=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(functional.conv2d(images, self.filters))


def _cosine_basis(size: int) -> Tensor:
    """The rows are the orthonormal basis of the discrete cosine transform."""
    steps = torch.arange(size)
    return functional.normalize(torch.cos(steps[:, None] * (steps + 0.5) * math.pi / size))


def _near_identity(inputs: int, outputs: int) -> nn.Conv2d:
    """A 3×3 convolution whose first filters start by passing their channel on."""
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(convolution.weight[:inputs])
    return convolution


def _shifting_norm(width: int) -> nn.BatchNorm2d:
    """Batch norm that learns no scale, and whose statistics keep up with quick training."""
    norm = nn.BatchNorm2d(width, momentum=0.4)
    norm.weight.requires_grad_(False)
    return norm


def resnet(channels: int, outputs: int, depth: int, width_factor: float, mirror: bool) -> ConvNet:
    """A ResNet that starts with a 3×3 convolution at full resolution, as papers on CIFAR use."""
    full_widths, blocks = RESNET_STAGES[depth]
    widths = [max(1, round(full * width_factor)) for full in full_widths]
    layers: list[nn.Module] = [_normalised(channels, widths[0]), nn.ReLU(inplace=True)]
    for stage, (before, width) in enumerate(pairwise([widths[0], *widths])):
        layers.append(_Residual(before, width, 2 if stage else 1, projects=depth == 18))
        layers += [_Residual(width, width, 1, projects=False) for _ in range(blocks - 1)]
    return ConvNet([*layers, nn.AdaptiveAvgPool2d(1)], widths[-1], outputs, mirror)


class _Residual(nn.Module):
    """Where the shape changes, the shortcut ``projects``, or else subsamples and pads with 0."""

    def __init__(self, inputs: int, outputs: int, stride: int, projects: bool) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            _normalised(inputs, outputs, stride), nn.ReLU(True), _normalised(outputs, outputs)
        )
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1 and projects:
            self.shortcut = _normalised(inputs, outputs, stride, size=1)
        elif stride > 1:
            padding = nn.ZeroPad3d((0, 0, 0, 0, 0, outputs - inputs))
            self.shortcut = nn.Sequential(nn.AvgPool2d(1, stride), padding)

    def forward(self, input: Tensor) -> Tensor:
        return (self.branch(input) + self.shortcut(input)).relu_()


def _normalised(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))
