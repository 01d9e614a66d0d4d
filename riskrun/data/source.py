"""What all datasets share: subsets, a validation split, label noise and imbalance."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch

from riskrun.data.dependence import Dependence
from riskrun.data.preprocessing import Preprocessor, Wanted
from riskrun.data.randomness import generator
from riskrun.data.split import Data, Split, Task
from riskrun.errors import InputError
from riskrun.keys.data import GroupKeys, SourceKeys

Rows = dict[str, np.ndarray]


@dataclass(kw_only=True)
class Source(SourceKeys, ABC):
    """A dataset's keys, and how to load it."""

    @abstractmethod
    def load(self, preprocess: Wanted = None) -> Data:
        """Read the data. ``preprocess`` is how the model wants its inputs."""

    def load_for(self, fitted: Preprocessor) -> Data:
        """Read the data as a trained model takes it, fitting nothing anew."""
        return fitted.adopt(self.load(fitted.images))

    def hold_out(
        self, rows: np.ndarray, fraction: float, name: str, dependence: Dependence | None = None
    ) -> tuple[np.ndarray, ...]:
        """Split off a random share. It is not stratified, since the bounds assume plain draws."""
        count = max(1, round(fraction * len(rows))) if fraction else 0
        if count >= len(rows):
            raise InputError(
                f"dataset.{name}_fraction={fraction} leaves none of the {len(rows)} examples for "
                "training. Lower it."
            )
        if dependence is not None and count:
            return dependence.hold_out(rows, count, name, generator(self.seed, name))
        shuffled = generator(self.seed, name).permutation(rows)
        return np.sort(shuffled[count:]), np.sort(shuffled[:count])

    def subset(self, rows: np.ndarray, size: int | None, name: str) -> np.ndarray:
        if size is None:
            return rows
        if size > len(rows):
            raise InputError(
                f"dataset.{name}_size={size}, but that split has only {len(rows):,} examples. "
                "Lower it, or leave it out to use them all."
            )
        return np.sort(generator(self.seed, name, "subset").permutation(rows)[:size])

    def choose(
        self,
        train: np.ndarray,
        test: np.ndarray,
        labels: np.ndarray | None,
        dependence: Dependence | None = None,
    ) -> Rows:
        """The rows of each non-empty split. ``labels`` is None for regression."""
        if labels is None and (self.label_noise or self.imbalance > 1):
            raise InputError(
                "dataset.label_noise and dataset.imbalance need classes, and this is a regression."
            )
        train = self.subset(train, self.train_size, "train")
        train, val = self.hold_out(train, self.val_fraction, "val", dependence)
        if labels is not None and self.imbalance > 1:
            train = self._thin(train, labels)
        rows = {"train": train, "val": val, "test": self.subset(test, self.test_size, "test")}
        return {name: chosen for name, chosen in rows.items() if len(chosen)}

    def _thin(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Keep all of the first class, 1/imbalance of the last, and a geometric run between."""
        shuffled = generator(self.seed, "imbalance").permutation(rows)
        classes = np.unique(labels[rows])
        kept = []
        for label, share in zip(
            classes, np.geomspace(1, 1 / self.imbalance, len(classes)), strict=True
        ):
            members = shuffled[labels[shuffled] == label]
            kept.append(members[: max(1, round(share * len(members)))])
        return np.sort(np.concatenate(kept))

    def divide(self, pool: Split, rows: Rows, task: Task) -> dict[str, Split]:
        """Cut ``pool`` into splits, and give a share of the training examples another label."""
        splits = {name: pool.take(chosen) for name, chosen in rows.items()}
        if self.label_noise and task.classes:
            rng, targets = generator(self.seed, "label_noise"), splits["train"].targets
            wrong = rng.permutation(len(targets))[: round(self.label_noise * len(targets))]
            offsets = torch.from_numpy(rng.integers(1, len(task.classes), len(wrong)))
            targets[wrong] = (targets[wrong] + offsets) % len(task.classes)
        return splits

    def split_at(self, pool: Split, first_test_row: int, task: Task) -> dict[str, Split]:
        """The splits of a pool that holds the training examples, then the test examples."""
        train, test = np.split(np.arange(len(pool)), [first_test_row])
        labels = pool.targets.numpy() if task.classes else None
        return self.divide(pool, self.choose(train, test, labels), task)


@dataclass(kw_only=True)
class ClassSource(GroupKeys, Source):
    """A built-in dataset without columns, so that only its classes can be groups."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.group not in (None, "class", ["class"]):
            raise InputError(
                f"dataset.group={self.group} is not valid: this dataset has no columns, so the "
                "only choice is dataset.group=class."
            )

    def divide(self, pool: Split, rows: Rows, task: Task) -> dict[str, Split]:
        splits = super().divide(pool, rows, task)
        if self.group is not None:
            for split in splits.values():
                split.groups = np.array(task.classes)[split.targets.numpy()]
        return splits
