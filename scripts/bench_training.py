"""Full-width VGG-16 training steps, against a plain PyTorch loop and a dense backward pass.

The images are random bytes of CIFAR-10's shape, since their content does not affect the time.
With a GPU, an epoch of 50,000 images and its evaluation on 60,000 is timed too.
"""

import itertools
import time
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from timing import duration, print_hardware, race, show
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from riskrun.data import Data, Task
from riskrun.data.examples import Examples
from riskrun.data.images.cifar10 import CLASSES, PREPROCESS
from riskrun.data.images.inputs import StoredImages
from riskrun.jobs.run import Job
from riskrun.models.architectures import VGG16
from riskrun.training.settings import Settings
from riskrun.training.trainer import Trainer

BATCH, ROUNDS = 128, 9
TASK = Task([3, 32, 32], CLASSES)


def random_images(n: int) -> Examples:
    pixels = torch.randint(256, (n, 32, 32, 3), dtype=torch.uint8)
    images = StoredImages(pixels=pixels, preprocess=PREPROCESS, crop=True, flip=True)
    return Examples(np.arange(n), images, torch.randint(10, (n,)))


class PlainImages(Dataset):
    """What torchvision's CIFAR10 class does, with the usual crop and flip."""

    def __init__(self, split: Examples) -> None:
        self.pixels, self.labels = split.inputs.pixels.numpy(), split.targets.tolist()
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(32, padding=4),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(PREPROCESS.mean, PREPROCESS.std),
            ]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[row])), self.labels[row]


def plain_step(split: Examples) -> Callable[[], None]:
    """The same network from stock modules: a DataLoader, the mean loss, SGD, and no noise."""
    layers, channels = [], 3
    for width, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(depth):
            layers += [nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)]
            layers.append(nn.ReLU(inplace=True))
            channels = width
        layers.append(nn.MaxPool2d(2))
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    loader = DataLoader(PlainImages(split), BATCH, shuffle=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def step() -> None:
        images, labels = next(batches)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def trainer(splits: dict[str, Examples], objective: str, norm: str, **keys: object) -> Trainer:
    settings = Settings(**{"batch_size": BATCH, "lr": 0.001, "device": "cpu", **keys})
    model = VGG16(norm=norm).create(TASK)
    return Job(model, Data(splits, TASK), objective, "auto", None, settings).prepare()


def our_step(
    split: Examples, objective: str, norm: str, dense: bool = False, **keys: object
) -> Callable[[], None]:
    stepper = trainer({"train": split}, objective, norm, **keys).solver
    if dense:
        stepper.gradient.prefers_two_passes = stepper.gradient.skips_zeros = False
    steps = (step for epoch in itertools.count(1) for step in stepper.advance(epoch))
    return lambda: next(steps)


def gpu_epochs() -> None:
    splits = {"train": random_images(50_000), "test": random_images(10_000)}
    for precision, compiled in (("tf32", False), ("bf16", False), ("bf16", True)):
        keys = {"device": "cuda", "precision": precision, "compile": compiled}
        run = trainer(
            splits, "cvar_0.05", "batch", batch_size=500, chunk_size=2500, epochs=2, **keys
        )
        run.run()  # compiles and tunes
        run.solver.epochs, started = run.solver.epochs + 5, time.perf_counter()
        run.run()
        print(f"Epoch with evaluation, {keys}: {duration((time.perf_counter() - started) / 5)}")


def main() -> None:
    print_hardware()
    torch.manual_seed(0)
    split = random_images(20 * BATCH)
    plain = plain_step(split)
    for objective in ("mean", "cvar_0.05", "hrm_0.3_0.4", "entropic_1"):
        rivals = {"riskrun": our_step(split, objective, "batch"), "plain loop": plain}
        show(f"Step of {BATCH}, {objective}", race(rivals, ROUNDS))
    rivals = {
        "riskrun": our_step(split, "cvar_0.05", "batch", precision="bf16"),
        "plain loop": plain,
    }
    show(f"Step of {BATCH}, cvar_0.05, precision=bf16 against fp32", race(rivals, ROUNDS))
    rivals = {
        "riskrun": our_step(split, "cvar_0.05", "none"),
        "dense backward": our_step(split, "cvar_0.05", "none", dense=True),
    }
    show(f"Step of {BATCH}, cvar_0.05, model.norm=none", race(rivals, ROUNDS))
    if torch.cuda.is_available():
        gpu_epochs()


if __name__ == "__main__":
    main()
