"""A small map on a trained model's outputs, fitted on held-out examples."""

import torch
from torch import Tensor
from torch.nn import functional

from riskrun.data.task import Task
from riskrun.models.pipeline import OutputStage

#: Where the 12 pieces start, in −log probability. Most examples' classes lie near 0.
KNOTS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.7, 1.1, 1.6, 2.3, 3.2, 4.6, 7.0)
#: No piece is flatter, so that the map is strictly increasing.
LEAST_SLOPE = 1e-4


class Calibration(OutputStage):
    """Values get a slope and an offset. Log-probabilities pass through one increasing function.

    That function is the same for every class, so only class ``offsets`` can change a prediction.
    The result is float64, in the shape of the outputs.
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
        """The map under other parameters than its own."""
        columns = outputs.double().reshape(len(outputs), -1)
        if not self.has_classes:
            return (columns * slopes + offsets).reshape(outputs.shape)
        is_single = columns.shape[1] == 1
        logits = functional.pad(columns, (1, 0)) if is_single else columns
        logits = logits + functional.pad(offsets, (0, logits.shape[1] - len(offsets)))
        depth, knots = -logits.log_softmax(1), logits.new_tensor(KNOTS)
        heights = functional.pad((slopes[:-1] * knots.diff()).cumsum(0), (1, 0))
        piece = (torch.bucketize(depth.detach().contiguous(), knots) - 1).clamp(min=0)
        logs = -(heights[piece] + slopes[piece] * (depth - knots[piece]))
        return logs.diff().reshape(outputs.shape) if is_single else logs.log_softmax(1)
