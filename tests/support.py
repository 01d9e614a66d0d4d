"""Small data and process helpers for the tests."""

import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torchvision import models

from riskrun.data import Data, Task
from riskrun.data.examples import Examples
from riskrun.data.images.cifar10 import BATCHES, PREPROCESS
from riskrun.data.images.inputs import StoredImages
from riskrun.evaluation.loss_table import LossTable

ROOT = Path(__file__).parent.parent
RISKRUN = [sys.executable, "-m", "riskrun"]
QUICK = "epochs=3 plots=false"


def make_images(root, classes, count, size=40):
    rng = np.random.default_rng(0)
    for k, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(0, 100, (size, size + 8, 3), dtype=np.uint8)
            pixels[..., 2 - k % 3] += 150
            Image.fromarray(pixels).save(root / name / f"{number}.png")


def make_cifar(folder, binary=False, count=8):
    """Six small batches in an official format. Returns their pixels and labels."""
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (6, count, 3072), dtype=np.uint8)
    labels = rng.integers(0, 10, (6, count))
    folder.mkdir(parents=True)
    for name, data, classes in zip(BATCHES, pixels, labels, strict=True):
        if binary:
            (folder / f"{name}.bin").write_bytes(np.c_[classes.astype(np.uint8), data].tobytes())
        else:
            content = pickle.dumps({"data": data, "labels": classes.tolist()}, protocol=2)
            (folder / name).write_bytes(content.replace(b"numpy._core", b"numpy.core"))
    return pixels.reshape(-1, 3, 32, 32), labels.ravel()


def image_data(n=24):
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (n, 32, 32, 3), dtype=torch.uint8, generator=generator)
    images = StoredImages(pixels=pixels, preprocess=PREPROCESS, crop=True, flip=True)
    split = Examples(np.arange(n), images, torch.arange(n) % 3)
    return Data({"train": split}, Task([3, 32, 32], ["a", "b", "c"]))


def houses(n=120, seed=0):
    """A table whose price is linear in its columns, with a little noise."""
    rng = np.random.default_rng(seed)
    town = rng.choice(["Århus", "Évora", "Köln"], n)
    area, rooms = rng.uniform(30, 2000, n).round(2), rng.integers(1, 7, n)
    price = 1500 * area + 9000 * rooms + 50_000 * (town == "Köln") + rng.normal(0, 3000, n)
    return pd.DataFrame({"town": town, "area": area, "rooms": rooms, "price": price.round(1)})


def as_table(methods):
    """``{method: {seed: losses}}`` as a loss table, and the names of each method's runs in it."""
    names = {
        method: {seed: f"{method} {seed}" for seed in runs} for method, runs in methods.items()
    }
    columns = {names[m][seed]: run for m, runs in methods.items() for seed, run in runs.items()}
    return LossTable(columns), names


def start(*words, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*RISKRUN, *map(str, words)], **quiet | options)


def last_epoch(run):
    """The last epoch in a running run's metrics, or −1."""
    path = Path(run) / "metrics.csv"
    lines = path.read_text().split("\n")[1:-1] if path.exists() else []
    return int(lines[-1].partition(",")[0]) if lines else -1


def wait_for(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert process is None or process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def interrupting_loss(at):
    """The cross-entropy, which sends SIGTERM in its call number ``at`` among those with a graph."""
    calls = []

    def loss(logits, targets):
        calls.append(torch.is_grad_enabled())
        if calls[-1] and sum(calls) == at:
            signal.raise_signal(signal.SIGTERM)
        return torch.nn.functional.cross_entropy(logits, targets, reduction="none")

    return loss


def assert_same_run(a, b):
    for name in ("metrics.csv", "model.pt"):
        assert (Path(a) / name).read_bytes() == (Path(b) / name).read_bytes(), name


def contents(folder):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path: path.read_bytes() for path in files}


def save_weights(name, **options):
    """Random weights, with batch-norm statistics that let the input reach the output."""
    torch.manual_seed(0)
    model = models.get_model(name, **options)
    for part in model.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(2, 3, 299, 299))
    torch.save(model.state_dict(), f"{name}.pth")
    return model.eval()
