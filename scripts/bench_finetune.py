"""``experiment=finetune`` beside a frozen network's probe, on images and on text.

usage: bench_finetune.py DIR CIFAR10 [images] [text]

DIR holds banking77.csv.xz, and CIFAR10 has {train,test}/<class>/*.jpg. Both parts download a model.
"""

import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from timing import print_hardware

from riskrun.cli.main import main

RESNET, MINILM = "timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"
#: The network's own size is 224, at which fine-tuning on a CPU takes five times as long.
SIZE = 96


def train(run: Path, data: list[str], *words: str) -> None:
    started = time.process_time()
    assert main(["train", *data, *words, "plots=false", f"output_dir={run}"]) == 0
    accuracy = pd.read_csv(run / "metrics.csv").query("split == 'test'")["accuracy"].iloc[-1]
    seconds = time.process_time() - started
    print(f"== {' '.join(words)}: {accuracy:.1%}, in {seconds:.0f} CPU seconds", flush=True)


def images(_: Path, cifar: Path, work: Path) -> None:
    data = ["dataset=image_folder", f"dataset.root={cifar}"]
    data += ["dataset.train_size=2000", "dataset.test_size=1000"]
    for size in (SIZE, 224):
        probe = [f"backbone={RESNET}", "model=auto", f"dataset.image_size={size}"]
        train(work / f"probe{size}", data, *probe)
    tuned = ["experiment=finetune", f"model.name={RESNET}", f"dataset.image_size={SIZE}"]
    train(work / "tuned", data, *tuned)


def text(folder: Path, _: Path, work: Path) -> None:
    path = folder / "banking77.csv.xz"
    keys = {"path": path, "target": "category", "text": "text", "split": "split"}
    data = ["dataset=table", *(f"dataset.{key}={value}" for key, value in keys.items())]
    data += ["dataset.train_size=2000", "dataset.test_size=500"]
    train(work / "ngrams", data, "model=auto")
    train(work / "frozen", data, "model=auto", f"backbone={MINILM}")
    train(work / "text", data, "experiment=finetune", f"model.name={MINILM}")
    new = pd.read_csv(path).query("split == 'test'")
    new[["text"]].to_csv(work / "new.csv", index=False)
    words = [f"input={work / 'new.csv'}", f"output_dir={work / 'new'}"]
    assert main(["predict", str(work / "text"), *words]) == 0
    predicted = pd.read_csv(work / "new" / "predictions.csv")["prediction"].to_numpy()
    accuracy = (predicted == new["category"]).mean()
    print(f"== From a file of all {len(new):,} test texts: {accuracy:.1%}")


if __name__ == "__main__":
    print_hardware()
    parts = {"images": images, "text": text}
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[3:] or parts:
            parts[part](Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
