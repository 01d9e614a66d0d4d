"""A CIFAR-10 recipe beside a plain PyTorch loop of the same recipe: a step, and the whole run.

usage: bench_cifar.py DIR [steps] [run] [key=value ...]

DIR holds CIFAR-10. The keys amend experiment=cifar10_cpu, and may name another experiment. Each
whole run is a process of its own, which starts from decoded images. The plain one evaluates only
the test accuracy, once, and saves nothing.
"""

import itertools
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RISKRUN = [sys.executable, "-m", "riskrun", "train"]


def network(width_factor: float) -> nn.Sequential:
    """fastnet, from stock modules."""
    haar = torch.tensor([[1.0, 1], [1, -1]])
    colours = torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]])
    basis = functional.normalize(torch.kron(colours, torch.kron(haar, haar)))
    whiten = nn.Conv2d(3, 24, 2, bias=False).requires_grad_(False)
    whiten.weight.copy_(torch.cat([basis, -basis]).view(24, 3, 2, 2))
    layers, before = [whiten, nn.BatchNorm2d(24, 5e-4, 0.4, affine=False), nn.GELU()], 24
    for width in (round(full * width_factor) for full in (64, 128, 256)):
        for pools in (True, False):
            convolution = nn.Conv2d(before, width, 3, padding=1, bias=False)
            nn.init.dirac_(convolution.weight[:before])
            norm, before = nn.BatchNorm2d(width, momentum=0.4), width
            norm.weight.requires_grad_(False)
            layers += [convolution, *[nn.MaxPool2d(2)] * pools, norm, nn.GELU()]
    head = nn.Linear(before, 10)
    nn.init.normal_(head.weight, std=1 / before)
    model = nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten(), head)
    return model.to(DEVICE, memory_format=torch.channels_last)


def normalised(pixels: Tensor) -> Tensor:
    mean, std = torch.tensor([[0.4914, 0.4822, 0.4465], [0.247, 0.2435, 0.2616]], device=DEVICE)
    return ((pixels.to(DEVICE) / 255 - mean) / std).permute(0, 3, 1, 2)


def orthogonal(matrix: Tensor) -> Tensor:
    x = matrix / matrix.norm()
    for _ in range(3):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x


def plain_steps(model: nn.Sequential, pixels: Tensor, labels: Tensor, keys: Any) -> Iterator[None]:
    """Train under the mean, and yield after each step."""
    trained = [p for p in model[:-1].parameters() if p.requires_grad]
    velocities = {p: torch.zeros_like(p) for p in trained if p.ndim == 4}
    groups = [
        {"params": own, "lr": rate, "weight_decay": keys["weight_decay"] * keys["lr"] / rate}
        for own, rate in (
            ([p for p in trained if p.ndim == 1], keys["bias_lr"]),
            (model[-1].parameters(), keys["head_lr"]),
        )
    ]
    sgd = torch.optim.SGD(groups, momentum=keys["momentum"], nesterov=True)
    reach, size, labels = keys["dataset"]["crop"], keys["batch_size"], labels.to(DEVICE)
    total = keys["epochs"] * math.ceil(len(labels) / size)
    schedule = torch.optim.lr_scheduler.LambdaLR(sgd, lambda step: 1 - step / total)
    padded = functional.pad(normalised(pixels), [reach] * 4, "reflect").permute(0, 2, 3, 1)
    windows = padded.contiguous().unfold(1, 32, 1).unfold(2, 32, 1).permute(0, 1, 2, 4, 5, 3)
    for _ in range(keys["epochs"]):
        for rows in torch.randperm(len(labels), device=DEVICE).split(size):
            top, left = torch.randint(2 * reach + 1, (2, len(rows)), device=DEVICE)
            images = windows[rows, top, left]
            images[::2] = images[::2].flip(2)
            with torch.autocast(DEVICE, torch.bfloat16, enabled=keys["precision"] == "bf16"):
                logits = model(images.permute(0, 3, 1, 2))
            functional.cross_entropy(logits.float(), labels[rows]).backward()
            rate, momentum = keys["lr"] * (1 - schedule.last_epoch / total), keys["muon_momentum"]
            with torch.no_grad():
                for weight, velocity in velocities.items():
                    ahead = weight.grad + momentum * velocity.mul_(momentum).add_(weight.grad)
                    weight *= len(weight) ** 0.5 / weight.norm()
                    weight -= rate * orthogonal(ahead.flatten(1)).view(weight.shape)
            sgd.step()
            schedule.step()
            model.zero_grad()
            yield


def plain_run(file: str) -> None:
    keys, train, (pixels, labels) = torch.load(file)
    model = network(keys["model"]["width"])
    for _ in plain_steps(model, *train, keys):
        pass
    with torch.no_grad():
        chunks = normalised(pixels).split(keys["chunk_size"])
        logits = torch.cat([model.eval()(x) + model(x.flip(3)) for x in chunks])
    print(
        f"The plain loop's test accuracy: {(logits.argmax(1).cpu() == labels).float().mean():.2%}"
    )


def main(root: str, parts: list[str], overrides: list[str]) -> None:
    from timing import print_hardware, race, show

    from riskrun.jobs.run import Job
    from riskrun.runs.configuration import RunConfig

    print_hardware()
    if not any(word.startswith("experiment=") for word in overrides):
        overrides = ["experiment=cifar10_cpu", *overrides]
    command = [*RISKRUN, f"dataset.root={root}", *overrides]
    keys = yaml.safe_load(subprocess.check_output([*command, "--cfg", "job"]))
    job = Job.of(RunConfig(keys))
    train, test = ((s.inputs.pixels, s.targets) for s in job.data.splits.values())
    if "steps" in parts:
        solver = job.prepare().solver
        ours = itertools.chain.from_iterable(map(solver.advance, itertools.count(1)))
        plain = plain_steps(network(keys["model"]["width"]), *train, keys)
        rivals = {"riskrun": lambda: next(ours), "plain loop": lambda: next(plain)}
        show(f"Step of {keys['batch_size']}", race(rivals, rounds=25, calls=3))
    if "run" in parts:
        with tempfile.TemporaryDirectory() as scratch:
            torch.save((keys, train, test), file := Path(scratch, "plain.pt"))
            times = {}
            for name, words in (
                ("riskrun", [*command, f"output_dir={scratch}/run"]),
                ("plain loop", [sys.executable, __file__, "--plain", file]),
            ):
                started = time.perf_counter()
                subprocess.run(words, check=True)
                times[name] = time.perf_counter() - started
        show("Whole run", times)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    first, *rest = sys.argv[1:]
    if first == "--plain":
        plain_run(*rest)
    else:
        chosen = [word for word in rest if "=" not in word] or ["steps", "run"]
        main(first, chosen, [word for word in rest if "=" in word])
