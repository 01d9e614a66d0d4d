"""Keys that several commands take."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from riskrun.errors import InputError
from riskrun.options import Count, Options, key

if TYPE_CHECKING:
    import torch


@dataclass(kw_only=True)
class Output(Options):
    output_dir: Path | None = key(None, "an empty or new folder; by default one under outputs/")


@dataclass(kw_only=True)
class RiskList(Options):
    risks: list[Any] | None = key(
        None, "what to evaluate, as in 'risks=[mean,cvar_0.1]'; by default 18 risks", literal=True
    )


def _has_own_gpus() -> bool:
    """Whether Slurm may show this task only the GPUs that are its own, numbered from 0.

    The workers that torchrun starts within one task share those.
    """
    bound = "SLURM_GPUS_PER_TASK" in os.environ or "SLURM_GPU_BIND" in os.environ
    return bound and "TORCHELASTIC_RUN_ID" not in os.environ


@dataclass(kw_only=True)
class Hardware(Options):
    """Where a model runs, and how many examples it takes at once."""

    device: str = key("auto", "auto, cpu, cuda or cuda:N", resumable=True)
    precision: Literal["fp32", "tf32", "bf16"] = key("fp32", "fp32, tf32 or bf16")
    chunk_size: Count = key(4096, "the most examples that go through the model at once")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise InputError(f"device={self.device} is not valid: use auto, cpu, cuda or cuda:N.")

    def torch_device(self, local_rank: int = 0) -> "torch.device":
        import torch

        count = 0 if self.device == "cpu" else torch.cuda.device_count()
        if self.device == "cpu" or (self.device == "auto" and not torch.cuda.is_available()):
            return torch.device("cpu")
        if count and _has_own_gpus():
            local_rank %= count
        index = int(self.device.partition(":")[2] or 0) + local_rank  # each worker has its own
        if index >= count or not torch.cuda.is_available():
            usable = count if torch.cuda.is_available() else 0
            raise InputError(
                f"device={self.device} needs GPU {index}, and torch finds {usable} CUDA device(s). "
                "Use device=cpu" + (", or a lower number." if usable else ".")
            )
        return torch.device("cuda", index)


@dataclass(kw_only=True)
class WhichModel(Options):
    checkpoint: Literal["auto", "final", "best"] = key(
        "auto", "final, best (chosen by select), or auto: best if the run has one"
    )
