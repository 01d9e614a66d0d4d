"""The check that a model's outputs were read in the right order of the classes.

It looks for another order that fits the labels far better. An order is judged by its *lift*: the
probability that the model gives to each example's label, less what it gives to that class on
average. Unlike accuracy, lift favours the right order for any model with some skill, however rare
a class is and wherever the threshold lies.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import pandas as pd

from riskrun.data.examples import ModelLosses
from riskrun.data.task import readable_names
from riskrun.errors import listing
from riskrun.evaluation.checks import DataWarning
from riskrun.evaluation.classes import as_number, classes_key, respell
from riskrun.risks.base import shortest

#: Another order must gain this much in accuracy, or in the mean probability of the label.
MIN_GAIN = 0.02
#: The standard errors by which a conventional order must win, and one that a search found.
_CONVENTIONAL_Z, _SEARCHED_Z = 3.2, 4.0
#: A search is cross-validated with this many folds.
_FOLDS = 3
#: With more classes than this, no other order is tried.
_MAX_CLASSES = 3000


@dataclass
class BetterOrder:
    #: The class of each output.
    classes: list[str]
    #: The accuracy as the outputs were read, and in this order.
    accuracy_before: float
    accuracy_after: float

    def warning(self, source: str, read_as: Sequence[str], was_guessed: bool) -> DataWarning:
        """Only a guessed order voids the intervals, and not one that a key or names stated."""
        is_poor = self.accuracy_before < 1 / len(self.classes)
        finding = (
            f"{source} fits the classes far better in the order {listing(self.classes, 6)}, with "
            f"an accuracy of {self.accuracy_after:.1%} in place of {self.accuracy_before:.1%}"
            f"{', which is less than a guess' if is_poor else ''}"
        )
        if not was_guessed:
            advice = f"They are read as stated: {listing(read_as, 6)}."
            return DataWarning(finding, advice, voids_intervals=False)
        return DataWarning(
            finding,
            f"If that is its order, set {classes_key(self.classes)}. If it is "
            f"{listing(read_as, 6)}, set classes to that.",
        )


def check_output_order(
    name: str, model: ModelLosses, classes: Sequence[str], stated: Sequence[str] | None
) -> DataWarning | None:
    """Check a network, whose outputs were read as the ``stated`` classes, or else ``classes``."""
    predicted, truth = model.predictions, model.examples.classes
    if predicted is None or truth is None or predicted.shape != truth.shape:
        return None
    names = readable_names(list(classes))
    if stated is not None and set(spelled := respell(np.array(stated), classes)) == set(classes):
        names = [names[classes.index(label)] for label in spelled]
    order = better_order_of_labels(predicted, names, truth)
    return None if order is None else order.warning(name, names, stated is None)


def better_order_of_labels(
    predicted: np.ndarray, classes: Sequence[str], truth: np.ndarray
) -> BetterOrder | None:
    """:func:`better_order` for predicted classes alone, whose outputs were read as ``classes``."""
    names = [*dict.fromkeys([*classes, *map(str, pd.unique(predicted))])]
    return better_order(pd.Index(names).get_indexer(predicted), names, truth)


def better_order(
    outputs: np.ndarray, names: Sequence[str], labels: np.ndarray
) -> BetterOrder | None:
    """The order that fits the ``labels`` far better than ``names`` does, if there is one.

    ``outputs`` has probabilities ``[examples, names]``, or each prediction's position in ``names``.
    """
    fit = _OrderFit(outputs, len(names), labels)
    if max(len(names), len(fit.classes)) > _MAX_CLASSES:
        return None
    current = best = fit.order_of(names)
    best_names = list(names)
    for candidate in _conventional_orders(names, fit.classes):
        order = fit.order_of(candidate)
        if fit.is_far_better(order, best) and is_significant(fit.lift(order) - fit.lift(best)):
            best, best_names = order, candidate
    searched = fit.search(fit.rows, best)
    if fit.is_far_better(searched, best) and is_significant(
        fit.cross_validated_lift(best) - fit.lift(best), _SEARCHED_Z
    ):
        best, best_names = searched, _name_outputs(searched, fit.classes, best_names)
    if best is current:
        return None
    return BetterOrder(best_names, fit.accuracy(current), fit.accuracy(best))


def is_significant(gains: np.ndarray, z: float = _CONVENTIONAL_Z) -> bool:
    """Whether the sum of the examples' gains is more than ``z`` standard errors above 0."""
    return bool(gains.sum() > z * np.sqrt(np.square(gains).sum()) > 1e-9)


class _OrderFit:
    """Scores orders against the labels. An ``order`` has each class's output, or −1 for none."""

    def __init__(self, outputs: np.ndarray, width: int, labels: np.ndarray) -> None:
        self.probabilities = outputs if outputs.ndim == 2 else None
        self.predicted = outputs if self.probabilities is None else outputs.argmax(1)
        self.width, self.rows = width, np.arange(len(labels))
        self.codes, self.classes = pd.factorize(labels)
        shares = np.bincount(self.predicted, minlength=width) / len(labels)
        self.means = shares if self.probabilities is None else self.probabilities.mean(0)

    def order_of(self, names: Sequence[str]) -> np.ndarray:
        return pd.Index(names).get_indexer(self.classes)

    def accuracy(self, order: np.ndarray) -> float:
        return float((self.predicted == order[self.codes]).mean())

    def _label_probability(self, order: np.ndarray) -> np.ndarray:
        """The probability of each example's label. A bare prediction has a probability of 1."""
        output = order[self.codes]
        if self.probabilities is None:
            return self.predicted == output
        return (output >= 0) * self.probabilities[self.rows, output]

    def lift(self, order: np.ndarray) -> np.ndarray:
        class_means = np.where(order >= 0, self.means[order], 0)
        return self._label_probability(order) - class_means[self.codes]

    def is_far_better(self, order: np.ndarray, than: np.ndarray) -> bool:
        gain = self._label_probability(order).mean() - self._label_probability(than).mean()
        return max(gain, self.accuracy(order) - self.accuracy(than)) >= MIN_GAIN

    def search(self, rows: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The order with the greatest total lift on these rows. A tie goes to ``start``."""
        from scipy.optimize import linear_sum_assignment  # slow to import

        sums = np.zeros((len(self.classes), self.width))  # of the outputs of each class's rows
        if self.probabilities is None:
            np.add.at(sums, (self.codes[rows], self.predicted[rows]), 1)
        else:
            np.add.at(sums, self.codes[rows], self.probabilities[rows])
        lifts = sums - sums.sum(1, keepdims=True) * self.means
        lifts[start >= 0, start[start >= 0]] += 1e-9
        classes, outputs = linear_sum_assignment(lifts, maximize=True)
        order = np.full(len(start), -1)
        order[classes] = outputs
        return order

    def cross_validated_lift(self, start: np.ndarray) -> np.ndarray:
        """Each example's lift under the order that a search finds without that example's fold."""
        folds, lifts = np.empty(len(self.rows), int), np.empty(len(self.rows))
        folds[np.argsort(self.codes, kind="stable")] = self.rows % _FOLDS
        for fold in range(_FOLDS):
            held_out = folds == fold
            lifts[held_out] = self.lift(self.search(self.rows[~held_out], start))[held_out]
        return lifts


def _conventional_orders(names: Sequence[str], classes: Sequence[str]) -> Iterator[list[str]]:
    """The orders in which libraries number classes."""
    yield sorted(names, key=_natural_key)
    yield sorted(names)
    yield sorted(names, key=str.casefold)
    yield [*reversed(names)]
    for shifted in shifted_by_one(names, classes, (1, -1)):
        if len(set(shifted)) == len(names):
            yield shifted


def shifted_by_one(
    names: Sequence[str], classes: Sequence[str], steps: Sequence[int]
) -> Iterator[list[str]]:
    """If all ``names`` are numbers, those numbers plus each step, spelled as ``classes`` are."""
    numbers = [number for name in names if (number := as_number(name)) is not None]
    for step in steps if len(numbers) == len(names) else ():
        yield respell(np.array([shortest(number + step) for number in numbers]), classes).tolist()


def _natural_key(name: str) -> list[tuple[int, str]]:
    """Sorts ``grade2`` before ``grade10``."""
    parts = re.findall(r"\d+|\D+", name.lower())
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in parts]


def _name_outputs(order: np.ndarray, classes: Sequence[str], names: Sequence[str]) -> list[str]:
    """Each output's class. An output that no label has takes a spare name, or an invented one."""
    assigned = dict(zip(order.tolist(), map(str, classes), strict=True))
    spare = iter([name for name in names if name not in set(classes)])
    invented = (f"other{number}" for number in count(1))
    return [assigned.get(k) or next(spare, None) or next(invented) for k in range(len(names))]
