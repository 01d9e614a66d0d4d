"""Heads on a frozen network's features: a shortcut's worst group, and the time of five objectives.

usage: bench_features.py CIFAR10 [WORK], where CIFAR10 has {train,test}/{cat,dog}/*.jpg.

The photographs get a red or blue frame, which follows the class in 95% of 2,000 training images and
in half of 1,000 test images. A seed decides which frames go against their class, and the folds. The
groups are class × colour. Last, the frames are random in training too, which shows what
infer_groups costs where there is no shortcut. WORK keeps the images and the cached features between
calls; the time that the features took is that of the first call.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from timing import print_hardware

import riskrun
from riskrun.data import Data, ImageFolder
from riskrun.jobs.run import Job
from riskrun.models.pipeline import Pipeline
from riskrun.runs.defaults import dataset_defaults
from riskrun.runs.parts import backbone_loader, load_backbone
from riskrun.training.settings import Settings

BACKBONE, SIZE, SEEDS = "facebook/dinov2-small", 112, (0, 1, 2)
CLASSES, COLOURS, FRAME = ("cat", "dog"), {"red": (200, 40, 40), "blue": (40, 80, 200)}, 3
#: Each split's images of a class, and the share of them whose frame goes against it.
SPLITS = {"train": (1000, 0.05), "test": (500, 0.5)}
OBJECTIVES = ("mean", "cvar_0.2", "hrm_0.3_0.4", "entropic_1", "group_max")
KEYS = dataset_defaults("image_folder") | {"backbone": BACKBONE, "device": "cpu"}
INFERRED = "model=auto objective=group_max infer_groups=true"
HEADS = {
    "model=linear": ("linear", {}),
    "model=linear optimizer=exact objective=group_max weight_decay=0.05": (
        "linear",
        {"optimizer": "exact", "objective": "group_max", "weight_decay": 0.05},
    ),
    "model=auto": ("auto", {}),
    "model=auto objective=group_max": ("auto", {"objective": "group_max"}),
    INFERRED: ("auto", {"objective": "group_max", "infer_groups": True}),
}
#: A worst group's accuracy, and the overall one.
Scores = tuple[float, float]


def paint(cifar: Path, root: Path, seed: int, has_shortcut: bool = True) -> None:
    rng = np.random.default_rng(seed)
    for split, (count, share) in SPLITS.items():
        for label, name in enumerate(CLASSES):
            (root / split / name).mkdir(parents=True, exist_ok=True)
            against = rng.permutation(count) < (share if has_shortcut else 0.5) * count
            photos = sorted((cifar / split / name).iterdir())[:count]
            for photo, differs in zip(photos, against, strict=True):
                colour = list(COLOURS)[label ^ int(differs)]
                pixels = np.array(Image.open(photo).convert("RGB"))
                framed = np.full_like(pixels, COLOURS[colour])
                framed[FRAME:-FRAME, FRAME:-FRAME] = pixels[FRAME:-FRAME, FRAME:-FRAME]
                Image.fromarray(framed).save(root / split / name / f"{photo.stem}-{colour}.png")


def shortcut(root: Path) -> Data:
    """The whole picture is scaled to the network's size, since a crop would cut off the frame."""
    whole = replace(backbone_loader(BACKBONE).preprocess(), resize=SIZE, crop=SIZE)
    data = ImageFolder(root=root, crop=False, flip=False).load(whole)
    for split in data.splits.values():
        paths = map(Path, split.ids)
        split.groups = np.array([f"{p.parent.name} {p.stem.partition('-')[2]}" for p in paths])
    return data


def features_of(data: Data) -> dict[str, np.ndarray]:
    backbone = load_backbone(BACKBONE, data.task)
    model = Pipeline(torch.nn.Linear(backbone.width, 2), features=backbone)
    splits = Job(model, data, "mean", "auto", [], Settings(**KEYS)).prepare().splits
    return {name: split.inputs.values.numpy() for name, split in splits.items()}


def scores(right: np.ndarray, groups: np.ndarray) -> Scores:
    return min(right[groups == group].mean() for group in set(groups)), right.mean()


def with_scikit_learn(data: Data, features: dict[str, np.ndarray], seed: int) -> dict[str, Scores]:
    train, test = data.splits["train"], data.splits["test"]
    scaler, y = StandardScaler().fit(features["train"]), train.targets.numpy()
    x, new_x = (scaler.transform(features[name]) for name in ("train", "test"))
    balanced = compute_sample_weight("balanced", train.groups)
    tuned = LogisticRegressionCV(
        Cs=np.geomspace(1e-5, 1, 6), l1_ratios=(0,), scoring="neg_log_loss", max_iter=1000
    )
    found = {
        "LogisticRegression": LogisticRegression(max_iter=1000).fit(x, y).decision_function(new_x),
        "LogisticRegressionCV, balanced groups": tuned.fit(x, y, balanced).decision_function(new_x),
    }
    rng = np.random.default_rng(seed)
    members = [np.flatnonzero(train.groups == group) for group in np.unique(train.groups)]
    least, heads = min(map(len, members)), []
    for _ in range(20):
        rows = np.concatenate([rng.choice(own, least, replace=False) for own in members])
        head = LogisticRegression(max_iter=1000).fit(x[rows], y[rows])
        heads.append(head.decision_function(new_x))
    found["20 LogisticRegressions on balanced subsamples"] = np.mean(heads, 0)
    truth = test.targets.numpy()
    return {name: scores((z > 0) == truth, test.groups) for name, z in found.items()}


def with_riskrun(
    data: Data, features: dict[str, np.ndarray], seed: int, names: Iterable[str] = HEADS
) -> dict[str, Scores]:
    test, found = data.splits["test"], {}
    for name in names:
        head, keys = HEADS[name]
        result = riskrun.train(head, data, risks=["mean"], seed=seed, **KEYS, **keys)
        if result.inferred_groups is not None:
            marked = result.inferred_groups.query("split == 'train'")["atypical"].to_numpy()
            against = np.isin(data.splits["train"].groups, ["cat blue", "dog red"])
            print(f"{marked.sum()} atypical, {(marked & against).sum()} of them against the frames")
        with torch.no_grad():
            predicted = result.model.head(torch.from_numpy(features["test"])).reshape(len(test), -1)
        chosen = data.task.decide(data.task.predictions(predicted))
        found[name] = scores((chosen == test.targets).numpy(), test.groups)
    return found


def clocks() -> np.ndarray:
    return np.array([time.process_time(), time.perf_counter()])


def report_times(work: Path, data: Data) -> None:
    """Each objective is a whole run, which loads the network and checks its weights."""
    started = clocks()
    for objective in OBJECTIVES:
        riskrun.train("linear", data, objective=objective, **KEYS)
    times = {"features": json.loads((work / "seconds.json").read_text())}
    for name, (cpu, wall) in (times | {"five objectives": clocks() - started}).items():
        print(f"{name}: {cpu:.1f} CPU seconds, {wall:.1f} s", flush=True)


def main(cifar: Path, work: Path) -> None:
    os.environ["RISKRUN_CACHE"] = str(work / "cache")
    print_hardware()
    results: dict[str, list[Scores]] = {}
    for seed in SEEDS:
        paint(cifar, work / f"seed{seed}", seed)
        data, started = shortcut(work / f"seed{seed}"), clocks()
        features = features_of(data)
        if not (work / "seconds.json").exists():
            (work / "seconds.json").write_text(json.dumps((clocks() - started).tolist()))
        if seed == SEEDS[0]:
            report_times(work, data)
        for rival in (with_riskrun, with_scikit_learn):
            for name, own in rival(data, features, seed).items():
                print(f"seed {seed}, {name}: {own[0]:.1%} and {own[1]:.1%}", flush=True)
                results.setdefault(name, []).append(own)
    for name, own in results.items():
        each, (worst, overall) = ", ".join(f"{pair[0]:.1%}" for pair in own), np.mean(own, 0)
        print(f"{name}: worst group {worst:.1%} ({each}), overall {overall:.1%}")
    paint(cifar, work / "no_shortcut", SEEDS[0], has_shortcut=False)
    data = shortcut(work / "no_shortcut")
    found = with_riskrun(data, features_of(data), SEEDS[0], ["model=auto", INFERRED])
    for name, (worst, overall) in found.items():
        print(f"No shortcut, {name}: worst group {worst:.1%}, overall {overall:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2] if len(sys.argv) > 2 else scratch))
