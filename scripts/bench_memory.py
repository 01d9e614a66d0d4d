"""Peak memory of one full-batch VGG-16 step, each in a process of its own (Linux)."""

import subprocess
import sys

import torch
from bench_training import TASK, random_images
from timing import peak_megabytes, print_hardware

from riskrun.data import Data
from riskrun.jobs.run import Job
from riskrun.models.architectures import VGG16
from riskrun.training.settings import Settings


def step(n: int, width: float) -> None:
    """Print the peak in megabytes, without the images themselves."""
    torch.manual_seed(0)
    data = Data({"train": random_images(n)}, TASK)
    settings = Settings(batch_size="full", chunk_size=500, device="cpu", lr=0.001)
    trainer = Job(
        VGG16(width=width).create(TASK), data, "cvar_0.05", "auto", None, settings
    ).prepare()
    next(trainer.solver.advance(1))
    print(peak_megabytes() - n * 3072 / 1e6)


def peak(n: int, width: float) -> float:
    return float(subprocess.check_output([sys.executable, __file__, str(n), str(width)]))


def main() -> None:
    print_hardware()
    few, many = peak(2000, 1), peak(20_000, 1)
    print(
        f"Full-batch step of full-width VGG-16: {few:,.0f} MB for 2,000 images, "
        f"{many:,.0f} MB for 20,000 ({many / few - 1:+.1%})"
    )


if __name__ == "__main__":
    step(int(sys.argv[1]), float(sys.argv[2])) if sys.argv[1:] else main()
