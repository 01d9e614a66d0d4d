"""What all datasets share: subsets, a validation split, label noise and imbalance."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch

from riskrun.data.dependence import Dependence
from riskrun.data.examples import SPLITS, Data, Examples
from riskrun.data.folds import cut_fold
from riskrun.data.preprocessing import Preprocessor, Wanted
from riskrun.data.randomness import generator
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.keys.data import FoldKeys, GroupKeys, SourceKeys
from riskrun.progress import log

Rows = dict[str, np.ndarray]


def random_subset(rows: np.ndarray, size: int | None, seed: int, name: str) -> np.ndarray:
    """``size`` of the rows of the split ``name``, or all of them."""
    if size is None:
        return rows
    if size > len(rows):
        raise InputError(
            f"dataset.{name}_size={size}, but that split has only {len(rows):,} examples. "
            "Lower it, or leave it out to use them all."
        )
    return np.sort(generator(seed, name, "subset").permutation(rows)[:size])


def _one_fold(keys: FoldKeys, has_test: bool) -> tuple[int, int]:
    if has_test:
        raise InputError(
            "dataset.folds cuts its own test splits, and this data brings one. Give it only the "
            "examples to cross-validate, or leave out dataset.folds."
        )
    if keys.folds is None or keys.fold is None:
        raise InputError(
            f"dataset.folds={keys.folds} is a job for each fold, which riskrun train starts. Here, "
            "choose one, as with dataset.fold=0."
        )
    return keys.folds, keys.fold


@dataclass(kw_only=True)
class Source(SourceKeys, ABC):
    """A dataset's keys, and how to load it."""

    @abstractmethod
    def load(self, preprocess: Wanted = None) -> Data:
        """Read the data. ``preprocess`` is how the model wants its inputs."""

    def load_for(self, fitted: Preprocessor) -> Data:
        """Read the data as a trained model takes it, fitting nothing anew."""
        return fitted.adopt(self.load(fitted.images))

    @property
    def cross_validation(self) -> FoldKeys | None:
        return self if isinstance(self, FoldKeys) and self.folds else None

    def hold_out(
        self, rows: np.ndarray, fraction: float, name: str, dependence: Dependence | None = None
    ) -> tuple[np.ndarray, ...]:
        """Split off a random share. It is not stratified, since the bounds assume plain draws."""
        if name == "test" and self.cross_validation:  # choose() cuts the fold
            fraction = 0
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
        return random_subset(rows, size, self.seed, name)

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
        if keys := self.cross_validation:
            folds, fold = _one_fold(keys, has_test=len(test) > 0)
            rng = generator(self.seed, "folds")
            train, test = cut_fold(train, folds, fold, labels, dependence, rng)
        train = self.subset(train, self.train_size, "train")
        train, val = self.hold_out(train, self.val_fraction, "val", dependence)
        if labels is not None and self.imbalance > 1:
            train = self._thin(train, labels)
        rows = {"train": train, "val": val, "test": self.subset(test, self.test_size, "test")}
        return {name: chosen for name, chosen in rows.items() if len(chosen)}

    def follow(self, given: Rows, labels: np.ndarray | None, dependence: Dependence | None) -> Rows:
        """:meth:`choose`, where ``dataset.split`` has ``given`` each example its split."""
        if "train" not in given:
            raise InputError("dataset.split puts no example in train, which is 0 as a number.")
        if "val" in given and self.val_fraction:
            raise InputError("dataset.split makes a val split, so leave out dataset.val_fraction.")
        if "test" not in given and not self.cross_validation:
            log.warning("dataset.split puts no example in test, so this run has no test split.")
        rows = self.choose(given["train"], given.get("test", np.arange(0)), labels, dependence)
        rows |= {"val": given["val"]} if "val" in given else {}
        return {name: rows[name] for name in SPLITS if name in rows}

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

    def divide(self, pool: Examples, rows: Rows, task: Task) -> dict[str, Examples]:
        """Cut ``pool`` into splits, and give a share of the training examples another label."""
        splits = {name: pool.take(chosen) for name, chosen in rows.items()}
        if self.label_noise and task.classes:
            rng, targets = generator(self.seed, "label_noise"), splits["train"].targets
            splits["train"].originals = targets.numpy().copy()
            wrong = rng.permutation(len(targets))[: round(self.label_noise * len(targets))]
            offsets = torch.from_numpy(rng.integers(1, len(task.classes), len(wrong)))
            targets[wrong] = (targets[wrong] + offsets) % len(task.classes)
        return splits

    def split_at(self, pool: Examples, first_test_row: int, task: Task) -> dict[str, Examples]:
        """The splits of a pool that holds the training examples, then the test examples."""
        train, test = np.split(np.arange(len(pool)), [first_test_row])
        test = test[:0] if self.cross_validation else test
        labels = pool.targets.numpy() if task.classes else None
        return self.divide(pool, self.choose(train, test, labels), task)


@dataclass(kw_only=True)
class ClassSource(GroupKeys, Source):
    """A built-in dataset whose classes are its only groups, unless it has columns."""

    @property
    def has_columns(self) -> bool:
        return False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.has_columns and self.group not in (None, "class", ["class"]):
            raise InputError(
                f"dataset.group={self.group} is not valid: this dataset has no columns, so the "
                "only choice is dataset.group=class."
            )

    def divide(self, pool: Examples, rows: Rows, task: Task) -> dict[str, Examples]:
        splits = super().divide(pool, rows, task)
        if self.group is not None and not self.has_columns:
            for split in splits.values():
                split.groups = np.array(task.classes)[split.targets.numpy()]
        return splits
