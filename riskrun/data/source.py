"""What every dataset shares: how its examples are divided into train, val and test.

Splits are random, unless the rows have a :class:`Dependence`: then whole clusters, or the latest
rows, are held out. Cross-validation folds, subsets, label noise and class imbalance are made here
too. Rows are given by their positions in the dataset.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch

from riskrun.data.examples import Data, Examples
from riskrun.data.keys import FoldKeys, GroupKeys, PoolKeys, SourceKeys
from riskrun.data.preprocessor import InputFormat, Preprocessor
from riskrun.data.randomness import generator
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.progress import log


@dataclass
class Dependence:
    """Every row's time and cluster. At least one of the two is known."""

    times: np.ndarray | None = None
    clusters: np.ndarray | None = None

    @property
    def reason(self) -> str:
        """Why bounds for independent examples do not apply."""
        how = "come in clusters" if self.times is None else "follow one another in time"
        return f"the rows {how}, so they are not independent draws"

    def hold_out(
        self, rows: np.ndarray, count: int, name: str, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows to keep and those held out: as near to ``count`` as whole units allow."""
        units, kind = (self.clusters, "cluster") if self.times is None else (-self.times, "time")
        assert units is not None
        _, codes, sizes = np.unique(units[rows], return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            raise InputError(
                f"The rows to split all have the same {kind}, so none can be held out as {name}. "
                f"Check dataset.{kind}, or set dataset.{name}_fraction=0."
            )
        order = rng.permutation(len(sizes)) if self.times is None else np.arange(len(sizes))
        taken = np.abs(sizes[order].cumsum()[:-1] - count).argmin() + 1
        is_held = np.isin(codes, order[:taken])
        kept, held = rows[~is_held], rows[is_held]
        return (kept if self.times is None else self.apart(kept, held, name)), held

    def apart(self, earlier: np.ndarray, later: np.ndarray, name: str) -> np.ndarray:
        """The ``earlier`` rows, without those whose cluster also has ``later`` rows."""
        if self.clusters is None:
            return earlier
        shared = np.isin(self.clusters[earlier], self.clusters[later])
        if shared.all():
            raise InputError(
                f"Every cluster goes on into the {name} period, so no row is left to train on. Use "
                "dataset.time to judge later rows, or dataset.cluster to judge new clusters."
            )
        if shared.any():
            log.warning(
                "Left out %d earlier row(s) of clusters that go on into the %s period, so that "
                "no cluster is in two splits.",
                shared.sum(),
                name,
            )
        return earlier[~shared]


#: Why a single fold of a classification is not certified.
STRATIFIED = "a fold is stratified by class, so its rows are not independent draws"


def _too_few(folds: int, count: int, units: str, needed: int) -> InputError:
    return InputError(
        f"dataset.folds={folds} needs at least {needed} {units}, and there are {count:,}. Lower it."
    )


def _dealt(labels: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold. The rows are shuffled, and dealt out a class at a time."""
    if len(labels) < folds:
        raise _too_few(folds, len(labels), "examples", folds)
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    assigned = np.empty(len(labels), int)
    assigned[order] = np.arange(len(labels)) % folds
    return assigned


def _by_cluster(
    labels: np.ndarray, clusters: np.ndarray, folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Each row's fold, keeping clusters whole.

    Clusters are placed largest first, each in the fold that has the fewest rows of its classes.
    """
    codes, labels = (np.unique(part, return_inverse=True)[1] for part in (clusters, labels))
    sizes, totals = np.bincount(codes), np.bincount(labels)
    if len(sizes) < folds:
        raise _too_few(folds, len(sizes), "clusters", folds)
    members = np.split(labels[np.argsort(codes, kind="stable")], sizes.cumsum()[:-1])
    order = rng.permutation(len(sizes))
    # Sizes within a factor of two count as equal, so that the seed still matters.
    order = order[np.argsort(-np.log2(sizes[order]).astype(int), kind="stable")]
    shares, filled = np.zeros((folds, len(totals))), np.zeros(folds)
    assigned = np.empty(len(sizes), int)
    for cluster in order:
        own, weights = members[cluster], 1 / totals[members[cluster]]
        fold = assigned[cluster] = np.lexsort((filled, shares[:, own] @ weights))[0]
        np.add.at(shares[fold], own, weights)
        filled[fold] += sizes[cluster]
    return assigned[codes]


def _periods(times: np.ndarray, folds: int) -> np.ndarray:
    """Each row's period, of ``folds`` + 1 nearly equal ones. Equal times stay together."""
    _, codes, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(sizes) <= folds:
        raise _too_few(folds, len(sizes), "different times", folds + 1)
    ends, starts = sizes.cumsum(), [0]
    for period in range(1, folds + 1):
        nearest = np.abs(ends - len(times) * period / (folds + 1)).argmin() + 1
        starts.append(int(np.clip(nearest, starts[-1] + 1, len(sizes) - 1 - folds + period)))
    return np.searchsorted(starts, codes, side="right") - 1


def cut_fold(
    rows: np.ndarray,
    folds: int,
    fold: int,
    labels: np.ndarray | None,
    dependence: Dependence | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that ``fold`` trains on, and those that it holds out.

    ``labels`` and ``dependence`` describe the whole table. For rows in time, a fold is a period,
    and trains on the earlier periods only.
    """
    if dependence is not None and dependence.times is not None:
        periods = _periods(dependence.times[rows], folds)
        held = rows[periods == fold + 1]
        return dependence.apart(rows[periods <= fold], held, "test"), held
    strata = np.zeros(len(rows), int) if labels is None else labels[rows]
    if dependence is not None and dependence.clusters is not None:
        assigned = _by_cluster(strata, dependence.clusters[rows], folds, rng)
    else:
        assigned = _dealt(strata, folds, rng)
    return rows[assigned != fold], rows[assigned == fold]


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
    """The number of folds, and the one to load."""
    if has_test:
        raise InputError(
            "dataset.folds cuts its own test splits, and this data already has one. Give only the "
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
    def load(self, preprocess: InputFormat = None) -> Data:
        """Read the data. ``preprocess`` is the form in which the model takes its inputs."""

    def load_for(self, fitted: Preprocessor) -> Data:
        """Read the data for a trained model, with the preprocessing that was ``fitted`` for it."""
        return fitted.adopt(self.load(fitted.images))

    @property
    def cross_validation(self) -> FoldKeys | None:
        return self if isinstance(self, FoldKeys) and self.folds else None

    def hold_out(
        self, rows: np.ndarray, fraction: float, name: str, dependence: Dependence | None
    ) -> tuple[np.ndarray, ...]:
        """The rows to keep, and a random ``fraction`` for the split ``name``.

        It is not stratified, since the bounds assume independent draws.
        """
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

    def choose(
        self, given: Rows, labels: np.ndarray | None, dependence: Dependence | None = None
    ) -> Rows:
        """Each non-empty split's rows, after the fractions, folds, subsets and ``imbalance``.

        ``given`` has the rows of train, and of any other split that the data came with. Only
        without a test split is ``test_fraction`` held out, but ``val_fraction`` replaces a val
        split. ``labels`` has every row's class, and is None for a regression.
        """
        train, test = given["train"], given.get("test")
        if test is None:
            assert isinstance(self, PoolKeys)
            fraction = 0 if self.cross_validation else self.test_fraction
            train, test = self.hold_out(train, fraction, "test", dependence)
        if labels is None and (self.label_noise or self.imbalance > 1):
            raise InputError(
                "dataset.label_noise and dataset.imbalance need classes, and this is a regression."
            )
        if keys := self.cross_validation:
            folds, fold = _one_fold(keys, has_test=len(test) > 0)
            rng = generator(self.seed, "folds")
            train, test = cut_fold(train, folds, fold, labels, dependence, rng)
        train = random_subset(train, self.train_size, self.seed, "train")
        train, val = self.hold_out(train, self.val_fraction or 0, "val", dependence)
        if labels is not None and self.imbalance > 1:
            train = self._thin(train, labels)
        test = random_subset(test, self.test_size, self.seed, "test")
        rows = {"train": train, "val": val if len(val) else given.get("val", val), "test": test}
        return {name: chosen for name, chosen in rows.items() if len(chosen)}

    def follow(self, given: Rows, labels: np.ndarray | None, dependence: Dependence | None) -> Rows:
        """As :meth:`choose`, starting from the splits ``given`` by the column ``dataset.split``."""
        if "train" not in given:
            raise InputError("dataset.split puts no example in train. Mark those as train or 0.")
        if "val" in given and self.val_fraction:
            raise InputError("dataset.split makes a val split, so leave out dataset.val_fraction.")
        if "test" not in given and not self.cross_validation:
            log.warning("dataset.split puts no example in test, so this run has no test split.")
        return self.choose({"test": np.arange(0)} | given, labels, dependence)

    def _thin(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Subsample the classes, keeping shares that fall geometrically from 1 to 1/imbalance."""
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
        return self.divide(pool, self.choose({"train": train, "test": test}, labels), task)


@dataclass(kw_only=True)
class ClassSource(GroupKeys, Source):
    """A built-in dataset that can be grouped by class, or by its columns if it has any."""

    @property
    def names_columns(self) -> bool:
        return False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.names_columns and self.group not in (None, "class", ["class"]):
            raise InputError(
                f"dataset.group={self.group} is not valid: this dataset has no columns, so the "
                "only choice is dataset.group=class."
            )

    def divide(self, pool: Examples, rows: Rows, task: Task) -> dict[str, Examples]:
        splits = super().divide(pool, rows, task)
        if self.group is not None and not self.names_columns:
            for split in splits.values():
                split.groups = np.array(task.classes)[split.targets.numpy()]
        return splits
