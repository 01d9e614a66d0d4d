"""VGG-16 as it is usually adapted to CIFAR: 13 convolutions and one linear layer."""

import math
from dataclasses import dataclass

from torch import Tensor, nn

from riskrun.data.task import Task
from riskrun.keys.models import VGGKeys
from riskrun.models.architecture import Architecture, require_images
from riskrun.models.convolution import Conv3x3
from riskrun.models.dropout import KeyedDropout

#: Each stage's channels and number of convolutions. A 2×2 max-pool ends it.
STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


class VGG(nn.Module):
    channels_last = True

    def __init__(self, channels: int, outputs: int, options: "VGG16") -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for full, depth in STAGES:
            width = max(1, round(full * options.width))
            for _ in range(depth):
                convolution = Conv3x3(channels, width, bias=options.norm != "batch")
                layers.append(convolution)
                if options.norm == "batch":
                    layers.append(nn.BatchNorm2d(width))
                elif options.norm == "group":
                    layers.append(nn.GroupNorm(math.gcd(width, 8), width))
                else:  # at torch's default scale, the signal dies out over 13 plain layers
                    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
                layers.append(nn.ReLU(inplace=True))
                channels = width
            # Pooling and ReLU commute, and after pooling there is a quarter as much to rectify.
            layers.insert(-1, nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers)
        self.dropout = KeyedDropout(options.dropout) if options.dropout else nn.Identity()
        self.classifier = nn.Linear(channels, outputs)
        self.examples_independent = options.norm != "batch"

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.dropout(self.features(images).mean((2, 3))))


@dataclass(kw_only=True)
class VGG16(VGGKeys, Architecture):
    def size(self, task: Task) -> float:
        return 14.7e6 * self.width * self.width

    def create(self, task: Task) -> nn.Module:
        require_images("vgg16", task, 32)
        return VGG(task.input_shape[0], task.outputs, self)
