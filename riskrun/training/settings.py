"""The keys of a training run, apart from its dataset, model, objective and loss."""

import math
import re
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import torch

from riskrun.errors import InputError
from riskrun.options import Count, Natural, NonNegative, Options, Positive, Probability, Rule

#: ``epochs=auto`` trains for about this many steps, within these limits on the epochs.
AUTO_STEPS, AUTO_EPOCHS = 10_000, (5, 2_000)

Share = Annotated[float, Rule(lambda x: 0 < x <= 1, "a fraction in (0, 1]")]


@dataclass(kw_only=True)
class Hardware(Options):
    """Where a model runs, and how many examples it takes at once."""

    device: str = "auto"
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"
    chunk_size: Count = 4096

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise InputError(f"device={self.device} is not valid: use auto, cpu, cuda or cuda:N.")

    def torch_device(self, local_rank: int = 0) -> torch.device:
        count = 0 if self.device == "cpu" else torch.cuda.device_count()
        if self.device == "cpu" or (self.device == "auto" and not torch.cuda.is_available()):
            return torch.device("cpu")
        index = int(self.device.partition(":")[2] or local_rank)
        if index >= count or not torch.cuda.is_available():
            usable = count if torch.cuda.is_available() else 0
            raise InputError(
                f"device={self.device} needs GPU {index}, and torch finds {usable} CUDA device(s). "
                "Use device=cpu" + (", or a lower number." if usable else ".")
            )
        return torch.device("cuda", index)


@dataclass(kw_only=True)
class Settings(Hardware):
    """See ``docs/configuration.md`` for each key."""

    seed: Natural = 0
    epochs: Natural | Literal["auto"] = 100
    batch_size: Count | Literal["full"] = 256
    lr: Positive = 0.05
    noise: NonNegative = 1.0
    optimizer: Literal["sgd", "momentum", "adamw"] = "sgd"
    momentum: Probability = 0.9
    weight_decay: NonNegative = 0.0
    max_step: Positive | None = None
    schedule: Literal["constant", "cosine", "theory"] = "cosine"
    beta: Positive | None = None
    estimator: Literal["batch", "memory"] = "batch"
    select: str | None = None
    delta: Probability = 0.05
    loss_bound: Positive | None = None
    clip: bool = False
    method: Literal["band", "dkw", "theorem"] = "band"
    tail: Share = 0.05
    compile: bool = False
    tensorboard: bool = False
    plots: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.schedule == "theory" and self.beta is None:
            raise InputError("schedule=theory needs beta, the risk's smoothness, as in beta=10.")
        if self.schedule == "theory" and self.optimizer != "sgd":
            raise InputError("schedule=theory is Corollary 6.1, which needs optimizer=sgd.")

    def steps_per_epoch(self, examples: int) -> int:
        return 1 if self.batch_size == "full" else math.ceil(examples / self.batch_size)

    def resolved(self, examples: int) -> Self:
        """These settings with a number in place of ``epochs=auto``."""
        if self.epochs != "auto":
            return self
        epochs = math.ceil(AUTO_STEPS / self.steps_per_epoch(examples))
        return replace(self, epochs=min(max(epochs, AUTO_EPOCHS[0]), AUTO_EPOCHS[1]))
