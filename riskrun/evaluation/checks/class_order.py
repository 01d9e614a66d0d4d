"""Does another order of the classes fit far better?

An order is judged by how the outputs move with the labels, and not by accuracy alone. So a model
with any skill keeps its order, however rare a class is and wherever the threshold lies.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import pandas as pd

from riskrun.data.sources.imagenet import readable_names
from riskrun.errors import listing
from riskrun.evaluation.checks.doubts import DataWarning
from riskrun.evaluation.loss_table import ModelLosses
from riskrun.evaluation.scoring.labels import as_number, as_positions, classes_key, respell
from riskrun.risks.base import shortest

#: Another order must gain this much accuracy, or mean probability of the true class.
FAR = 0.02
#: Standard errors by which one of the usual orders must win, and one that was searched for.
USUAL_Z, SEARCHED_Z = 3.2, 4.0
#: A searched order is judged on examples that the search did not see, in so many folds.
FOLDS = 3
#: With more classes than this, no order is tried.
MAX_CLASSES = 3000


@dataclass
class Order:
    """A class for each output, and the accuracy as the outputs were read and in this order."""

    classes: list[str]
    before: float
    after: float


class _Evidence:
    """A model's outputs beside the labels. Here an order is each class's output, or −1."""

    def __init__(self, outputs: np.ndarray, width: int, labels: np.ndarray) -> None:
        self.chances = outputs if outputs.ndim == 2 else None
        self.top = outputs if self.chances is None else outputs.argmax(1)
        self.width, self.rows = width, np.arange(len(labels))
        self.codes, self.classes = pd.factorize(labels)
        shares = np.bincount(self.top, minlength=width) / len(labels)
        self.means = shares if self.chances is None else self.chances.mean(0)

    def _sums(self, rows: np.ndarray) -> np.ndarray:
        """The outputs of each class's rows, added up."""
        sums = np.zeros((len(self.classes), self.width))
        if self.chances is None:
            np.add.at(sums, (self.codes[rows], self.top[rows]), 1)
        else:
            np.add.at(sums, self.codes[rows], self.chances[rows])
        return sums

    def order_of(self, names: Sequence[str]) -> np.ndarray:
        return pd.Index(names).get_indexer(self.classes)

    def accuracy(self, order: np.ndarray) -> float:
        return float((self.top == order[self.codes]).mean())

    def _credit(self, order: np.ndarray) -> np.ndarray:
        """What each example's outputs give to its label."""
        at = order[self.codes]
        return (at >= 0) * (self.top == at if self.chances is None else self.chances[self.rows, at])

    def lift(self, order: np.ndarray) -> np.ndarray:
        """The same, beyond what they give to that class on any example."""
        return self._credit(order) - np.where(order >= 0, self.means[order], 0)[self.codes]

    def is_far_better(self, order: np.ndarray, than: np.ndarray) -> bool:
        credit = self._credit(order).mean() - self._credit(than).mean()
        return max(credit, self.accuracy(order) - self.accuracy(than)) >= FAR

    def search(self, rows: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The order of the greatest lift on these rows. A tie goes to ``start``."""
        from scipy.optimize import linear_sum_assignment  # every command would wait for it

        sums = self._sums(rows)
        lifts = sums - sums.sum(1, keepdims=True) * self.means
        lifts[start >= 0, start[start >= 0]] += 1e-9
        classes, outputs = linear_sum_assignment(lifts, maximize=True)
        order = np.full(len(start), -1)
        order[classes] = outputs
        return order

    def held_out_lift(self, start: np.ndarray) -> np.ndarray:
        folds, lifts = np.empty(len(self.rows), int), np.empty(len(self.rows))
        folds[np.argsort(self.codes, kind="stable")] = self.rows % FOLDS
        for fold in range(FOLDS):
            held = folds == fold
            lifts[held] = self.lift(self.search(self.rows[~held], start))[held]
        return lifts


def wins(gains: np.ndarray, errors: float = USUAL_Z) -> bool:
    """Whether the examples' gains add up to more than so many standard ``errors``."""
    return bool(gains.sum() > errors * np.sqrt(np.square(gains).sum()) > 1e-9)


def _natural(name: str) -> list[tuple[int, str]]:
    parts = re.findall(r"\d+|\D+", name.lower())
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in parts]


def _usual_orders(names: Sequence[str], classes: Sequence[str]) -> Iterator[list[str]]:
    """The orders in which libraries number classes."""
    yield sorted(names, key=_natural)
    yield sorted(names)
    yield sorted(names, key=str.casefold)
    yield [*reversed(names)]
    numbers = [number for name in names if (number := as_number(name)) is not None]
    for step in (1, -1) if len(numbers) == len(names) else ():
        moved = np.array([shortest(number + step) for number in numbers])
        if len(set(spelled := respell(moved, classes).tolist())) == len(names):
            yield spelled


def _named(order: np.ndarray, classes: Sequence[str], earlier: Sequence[str]) -> list[str]:
    """A name for each output. Those of no label take the names that are left, or made-up ones."""
    taken = dict(zip(order.tolist(), map(str, classes), strict=True))
    left = iter([name for name in earlier if name not in set(classes)])
    others = (f"other{number}" for number in count(1))
    return [taken.get(k) or next(left, None) or next(others) for k in range(len(earlier))]


def better_order(outputs: np.ndarray, names: Sequence[str], labels: np.ndarray) -> Order | None:
    """The order that fits the ``labels`` far better than ``names`` does, if there is one.

    ``outputs`` has the probabilities ``[examples, names]``, or each prediction's place in those.
    """
    evidence = _Evidence(outputs, len(names), labels)
    if max(len(names), len(evidence.classes)) > MAX_CLASSES:
        return None
    own = best = evidence.order_of(names)
    found = list(names)
    for usual in _usual_orders(names, evidence.classes):
        order = evidence.order_of(usual)
        gains = evidence.lift(order) - evidence.lift(best)
        if evidence.is_far_better(order, best) and wins(gains):
            best, found = order, usual
    searched = evidence.search(evidence.rows, best)
    if evidence.is_far_better(searched, best) and wins(
        evidence.held_out_lift(best) - evidence.lift(best), SEARCHED_Z
    ):
        best, found = searched, _named(searched, evidence.classes, found)
    return None if best is own else Order(found, evidence.accuracy(own), evidence.accuracy(best))


def order_of_labels(
    predicted: np.ndarray, classes: Sequence[str], truth: np.ndarray
) -> Order | None:
    """The same for predicted classes alone, where the outputs were read as ``classes``."""
    names = [*dict.fromkeys([*classes, *map(str, pd.unique(predicted))])]
    return better_order(pd.Index(names).get_indexer(predicted), names, truth)


def counts_from_zero(classes: Sequence[str]) -> bool:
    """Whether the classes are 0, 1, 2, …, so that a prediction may be a mere position."""
    return as_positions(np.array(classes), len(classes)) is not None


def doubt_of(source: str, order: Order, read_as: Sequence[str], is_guess: bool) -> DataWarning:
    """An order that was stated, by a key or by names, is warned of, and stays certified."""
    is_poor = order.before < 1 / len(order.classes)
    finding = (
        f"{source} fits the classes far better in the order {listing(order.classes, 6)}, with an "
        f"accuracy of {order.after:.1%} in place of {order.before:.1%}"
        f"{', which is less than a guess' if is_poor else ''}"
    )
    if not is_guess:
        return DataWarning(finding, f"They are read as stated: {listing(read_as, 6)}.", False)
    advice = f"If that is its order, set {classes_key(order.classes)}."
    return DataWarning(finding, f"{advice} If it is {listing(read_as, 6)}, set classes to that.")


def doubt_of_outputs(
    name: str, column: ModelLosses, classes: Sequence[str], stated: Sequence[str] | None
) -> DataWarning | None:
    """For a network, whose outputs were read as the ``stated`` classes, or else ``classes``."""
    predicted, truth = column.predictions, column.examples.classes
    if predicted is None or truth is None or predicted.shape != truth.shape:
        return None
    names = readable_names(list(classes))
    if stated is not None and set(spelled := respell(np.array(stated), classes)) == set(classes):
        names = [names[classes.index(own)] for own in spelled]
    order = order_of_labels(predicted, names, truth)
    return None if order is None else doubt_of(name, order, names, stated is None)
