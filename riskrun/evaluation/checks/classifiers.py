"""Checks of predictions against their targets, nearly all of them for classifiers.

- :func:`guess_task` decides whether whole numbers are classes or amounts.
- :class:`ClassifierChecks` compares one model's predicted classes and probabilities with the
  targets, and with each other.
- A few functions then look at the targets' classes, and for predictions with no skill at all.
- The last part searches for an order of the classes that fits far better than the assumed one.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Literal

import numpy as np
import pandas as pd

from riskrun.data.examples import ModelLosses
from riskrun.data.task import readable_names
from riskrun.errors import InputError, listing
from riskrun.evaluation.checks import DataWarning
from riskrun.evaluation.classes import (
    FEW_CLASSES,
    SUM_TOLERANCE,
    ClassPredictions,
    as_number,
    as_positions,
    classes_key,
    follows_threshold,
    has_clear_threshold,
    label_key,
    respell,
    sorted_classes,
)
from riskrun.risks.base import shortest

#: Up to this many distinct whole numbers are always classes, such as grades or stars, even if the
#: prediction errors are small.
_MAX_GRADES = 10
#: Under any threshold or costs, a class's probability is higher where the class is predicted than
#: elsewhere. With an AUC below this, the predictions and the probabilities do not come from the
#: same model.
_MIN_AUC = 0.8
#: The fewest rows that count as evidence about a class.
_MIN_ROWS = 10
#: The standard errors by which a classifier must beat a constant.
_SKILL_Z = 2.5
#: The targets that benchmarks and PyTorch write for an example without a label.
_NO_LABEL = (-1, -100)
#: Another order must gain this much in accuracy, or in the mean probability of the label.
_MIN_GAIN = 0.02
#: The standard errors by which another order must win: if it is a conventional order, and if a
#: search found it.
_CONVENTIONAL_Z, _SEARCHED_Z = 3.2, 4.0
#: A search is cross-validated with this many folds.
_FOLDS = 3
#: With more classes than this, no other order is tried.
_MAX_CLASSES = 3000


def guess_task(
    truth: np.ndarray, predictions: Sequence[np.ndarray]
) -> tuple[bool, DataWarning | None]:
    """Whether whole-number targets and predictions are classes, with a warning if unclear."""
    if len(np.unique(truth)) <= _MAX_GRADES:
        return True, None
    votes = {_classes_or_amounts(truth, predicted) for predicted in predictions} - {None}
    if not ({"classes", "amounts"} <= votes or votes == {"unclear"}):
        return "amounts" not in votes, None
    return True, DataWarning(
        "the targets are whole numbers, which are read as classes although the prediction errors "
        "look like those of a regression",
        "Set loss=squared for amounts, or loss=zero_one for classes.",
    )


def _classes_or_amounts(
    truth: np.ndarray, predicted: np.ndarray
) -> Literal["classes", "amounts", "unclear", None]:
    """One model's evidence: classes are often hit exactly, and amounts are missed by a little."""
    known = ~np.isnan(truth + predicted)
    truth, predicted = truth[known], predicted[known]
    wrong = predicted != truth
    if wrong.sum() <= len(wrong) / 2:
        return "classes"
    misses = pd.DataFrame({"truth": truth[wrong], "predicted": predicted[wrong]})
    correlation, by_chance = misses.rank().corr().iloc[0, 1], 4 / np.sqrt(wrong.sum())
    if len(np.unique(truth)) <= FEW_CLASSES:
        return "unclear" if correlation > max(0.5, by_chance) else None
    numbers = np.union1d(truth, predicted)
    is_sparse = np.ptp(numbers) > 20 * len(numbers) and wrong.mean() > 0.9
    if correlation > 0.8 or (is_sparse and np.isin(predicted, truth).mean() < 0.5):
        return "amounts"
    return "unclear" if is_sparse or correlation > max(0.2, by_chance) else None


def check_not_logits(truth: np.ndarray, predicted: np.ndarray) -> DataWarning | None:
    """For a regression with two distinct targets: warn if many predictions lie far outside them."""
    values = np.unique(truth)
    if len(values) != 2 or (abs(predicted - values.mean()) > np.ptp(values)).mean() <= 0.2:
        return None
    return DataWarning(
        "the targets have two values, and are taken for amounts although the predictions lie far "
        "outside them, as logits or percentages would",
        "Convert those to probabilities, or set loss=squared for amounts.",
    )


@dataclass
class ClassifierChecks:
    """The checks of one model.

    ``classes`` are the targets' classes, and ``stated`` is the value of the key ``classes``.
    """

    model: ClassPredictions
    truth: np.ndarray
    classes: Sequence[str]
    stated: Sequence[str] | None

    def warnings(self, uses_probabilities: bool) -> list[DataWarning | None]:
        """This model's warnings.

        If it has predicted classes, its probabilities are checked only if the loss uses them.
        """
        if self.model.has_labels:
            unknown, order = self._check_unknown_labels(), self._check_order_of_labels()
        else:
            order = self._check_order_of_probabilities()
            unknown = self._check_unknown_labels(order)
        return [
            unknown,
            order or self._check_better_than_guessing(),
            self._check_every_class_has_probability(),
            self._probability_warning if uses_probabilities else None,
        ]

    def probabilities_are_suspect(self) -> bool:
        """Whether the probabilities may have been misread.

        Unlike :meth:`warnings`, this never raises, since the loss may not need them.
        """
        try:
            return self._probability_warning is not None
        except InputError:
            return True

    @property
    def _order_was_guessed(self) -> bool:
        return self.model.by_position and self.stated is None

    @cached_property
    def _matrix(self) -> np.ndarray:
        return self.model.matrix(list(self.model.probabilities))

    # The predicted classes, against the targets

    def _check_unknown_labels(self, order: DataWarning | None = None) -> DataWarning | None:
        """Warn of a predicted class that no target has.

        It is likely misspelt, unless there are many classes.
        """
        labels, classes = self.model.labels, self.classes
        if not len(unknown := labels[~pd.Index(labels).isin(classes)]):
            return None
        if order is not None and order.voids_intervals:  # the order explains them
            raise InputError(str(order))
        finding = (
            f"{self.model.source}: {len(unknown):,} of {len(labels):,} predictions are none of the "
            f"targets' classes: {listing(pd.unique(unknown), 4)}, against {listing(classes, 4)}"
        )
        fix = "Write the classes as the targets do, or name the model's in order with classes=."
        has_few_classes = len(classes) <= FEW_CLASSES
        are_most = len(unknown) > len(labels) / 2 and len(classes) > 1
        if len(unknown) == len(labels) or (has_few_classes and are_most):
            raise InputError(f"{finding}. {fix} For a regression, set loss=squared.")
        right = labels == self.truth
        for renumbering in _renumberings(sorted_classes(labels), classes):
            better = pd.Series(labels).map(renumbering).to_numpy() == self.truth
            if better.sum() - right.sum() > 3 * np.sqrt((better != right).sum()):
                raise InputError(
                    f"{finding}. They seem to be numbered in another way: {right.sum():,} are "
                    f"right as they stand, and {better.sum():,} would be. {fix}"
                )
        if not has_few_classes:
            return None
        return DataWarning(finding, "They count as wrong.", voids_intervals=False)

    def _check_order_of_labels(self) -> DataWarning | None:
        """Warn if predicted classes 0, 1, 2, … (three or more) are positions in another order."""
        names = self.stated or self.classes
        if (order := _better_order_of_labels(self.model.labels, names, self.truth)) is None:
            return None
        are_positions = len(names) > 2 and as_positions(np.array(names), len(names)) is not None
        return order.warning(self.model.source, names, are_positions and self.stated is None)

    def _check_order_of_probabilities(self) -> DataWarning | None:
        names = list(self.model.probabilities)
        if (order := _better_order(self._matrix, names, self.truth)) is None:
            return None
        return order.warning(self.model.source, names, self._order_was_guessed)

    def _check_better_than_guessing(self) -> DataWarning | None:
        labels, guess = self.model.labels, 1 / len(self.classes)
        accuracy = (labels == self.truth).mean()
        is_poor = accuracy < guess - 3 * np.sqrt(guess * (1 - guess) / len(labels))
        if not is_poor or len(self.classes) == 1:
            return None
        # A threshold that favours a rare class costs accuracy, but still beats shuffled labels.
        predicted, true = (pd.Series(x).value_counts(normalize=True) for x in (labels, self.truth))
        if accuracy > predicted.mul(true).sum() + 1e-9:
            return None
        return DataWarning(
            f"{self.model.source} is right on {accuracy:.1%} of the examples, less than a guess",
            "Its classes may be swapped: classes= states their order, and a column "
            "probability_<class> says whose probability it holds.",
            voids_intervals=False,
        )

    def _check_every_class_has_probability(self) -> DataWarning | None:
        if not self.model.complete:
            return None
        if not len(missing := self.truth[~pd.Index(self.truth).isin(self.model.probabilities)]):
            return None
        return DataWarning(
            f"{self.model.source} has no probability for the class of {len(missing):,} target(s), "
            f"so it counts as 0: {listing(pd.unique(missing), 4)}",
            "classes= names the classes of numbered columns.",
            voids_intervals=False,
        )

    # The probabilities, against the predicted classes

    @cached_property
    def _probability_warning(self) -> DataWarning | None:
        model = self.model
        if not model.has_labels or model.confidence is None:
            return None
        self._refuse_ambiguous_single_column()
        if not model.complete:
            return self._check_confidence(model.confidence)
        return (
            self._check_order_against_predictions()
            or self._check_beside_constant_predictions()
            or self._check_predictions_follow_probabilities()
        )

    def _refuse_ambiguous_single_column(self) -> None:
        """Refuse if the predictions allow another reading, which fits the targets better."""
        model, single = self.model, self.model.single_probability
        if single is None or not model.probabilities or not np.ptp(single):
            return
        second = (self.stated or self.classes)[1]
        for owner, probability, fix in self._readings_of(single):
            is_allowed = follows_threshold(model.labels == second, probability)
            if is_allowed and self._fits_better(second, probability, 0):
                raise InputError(
                    f"{model.source}: the probability may be that of {model.assigned_to}, but fits "
                    f"the targets better as that of {owner}, and the predictions allow both. If "
                    f"it is the latter, {fix}. A name of that form settles either."
                )

    def _readings_of(self, single: np.ndarray) -> Iterator[tuple[str, np.ndarray, str]]:
        """The possible meanings of a single column of probabilities.

        Each is a tuple: the class that the column would be for, the second class's probability in
        that case, and advice on how to state it.
        """
        first, second = self.stated or self.classes
        for name, other, probability in ((first, second, 1 - single), (second, first, single)):
            # A column that is never below 0.5 is read as the predicted class's probability, even
            # with classes=.
            key_helps = single.min() < 0.5 or has_clear_threshold(self.model.labels == name, single)
            key = f", or set {classes_key([other, name])}" if key_helps else ""
            if name == second or self.stated is None:
                yield name, probability, f"name its column probability_{name}{key}"
        probability = np.where(self.model.labels == second, single, 1 - single)
        yield "the predicted class", probability, "give each class a column probability_<class>"

    def _fits_better(self, name: str, probability: np.ndarray, min_gain: float) -> bool:
        """Whether this ``probability`` of one of two classes improves the Brier score."""
        if not np.ptp(probability):  # a constant baseline may be arbitrarily poor
            return False
        is_class = self.truth == name
        gains = (self.model.probabilities[name] - is_class) ** 2 - (probability - is_class) ** 2
        return gains.mean() > min_gain and _is_significant(gains)

    def _check_confidence(self, confidence: np.ndarray) -> DataWarning | None:
        """Check a single column that was read as the probability of the predicted class."""
        source, labels = self.model.source, self.model.labels
        if self.model.probabilities:  # there are two classes
            for name, other in (self.classes, self.classes[::-1]):
                if has_clear_threshold(labels == name, confidence):
                    return DataWarning(
                        f"{source} has predictions that follow a threshold on its probability, "
                        f"so that may be the probability of {name}, and not of the predicted class",
                        f"If so, name its column probability_{name}, or set "
                        f"{classes_key([other, name])}. If not, give each class a column "
                        "probability_<class>.",
                    )
            return None
        too_low = confidence < 1 / len(self.classes) - SUM_TOLERANCE
        if too_low.mean() <= 0.2 or not np.isin(labels, self.classes).all():
            return None
        return DataWarning(
            f"{source} has a probability that is too low for the likeliest of "
            f"{len(self.classes):,} classes in {too_low.sum():,} rows, so it may not be the "
            "predicted class's",
            "Name the right column with probability=, or ignore this one with drop=.",
        )

    def _check_order_against_predictions(self) -> DataWarning | None:
        order = _better_order(self._matrix, list(self.model.probabilities), self.model.labels)
        if order is None:
            return None
        return DataWarning(
            f"{self.model.source} has probabilities that contradict its predictions: the likeliest "
            f"class is the predicted one in {order.accuracy_before:.1%} of the rows, and in "
            f"{order.accuracy_after:.1%} if they are those of {listing(order.classes, 12)}",
            f"State their order with {classes_key(order.classes)}."
            if self.model.by_position
            else "Correct their columns' names, or ignore one of the two with drop=.",
        )

    def _check_beside_constant_predictions(self) -> DataWarning | None:
        """Check a model that always predicts one class.

        Such predictions cannot confirm the probabilities' order, but the targets can.
        """
        model, names = self.model, list(self.model.probabilities)
        if len(pd.unique(model.labels)) > 1:
            return None
        if (warning := self._check_order_of_probabilities()) or not self._order_was_guessed:
            return warning
        if not (model.confidence == self._matrix.max(1)).any():
            return DataWarning(
                f"{model.source} always predicts {model.labels[0]}, which its probabilities never "
                f"make the likeliest class if they are those of {listing(names, 12)}",
                "State their order with classes=.",
            )
        if len(names) == 2 and self._fits_better(
            names[1], model.probabilities[names[0]], _MIN_GAIN
        ):
            return DataWarning(
                f"{model.source} has probabilities that fit the targets far better with {names[0]} "
                f"and {names[1]} swapped",
                "Name the two with classes=, with the class of a single probability second.",
            )
        return None

    def _check_predictions_follow_probabilities(self) -> DataWarning | None:
        model, aucs, sizes = self.model, [], []
        if (model.confidence == self._matrix.max(1)).mean() > 0.95:
            return None
        for name, probability in model.probabilities.items():
            if _MIN_ROWS <= (chosen := model.labels == name).sum() <= len(chosen) - _MIN_ROWS:
                aucs.append(_auc(chosen, probability))
                sizes.append(chosen.sum())
        if not sizes or np.average(aucs, weights=sizes) >= _MIN_AUC:
            return None
        return DataWarning(
            f"{model.source} has predictions that match no threshold on its probabilities, as "
            "if they were another model's or in another order",
            "Ignore one of the two with drop=.",
        )


def _renumberings(labels: Sequence[str], classes: Sequence[str]) -> Iterator[dict[str, str]]:
    """Maps from a model's numbers to the classes, in case it counts the classes in another way."""
    if len(labels) == len(classes) and None not in map(as_number, labels):
        yield dict(zip(labels, classes, strict=True))
    for shifted in _shifted_by_one(labels, classes, (-1, 1)):
        yield dict(zip(labels, shifted, strict=True))


def _auc(chosen: np.ndarray, probability: np.ndarray) -> float:
    """How often a chosen row's probability is at least that of a row that is not chosen."""
    others = np.sort(probability[~chosen])
    return float(np.searchsorted(others, probability[chosen], "right").mean() / len(others))


def check_similar_classes(classes: Sequence[str]) -> DataWarning | None:
    """Warn of two classes that differ only in case, spacing or number format."""
    by_key = pd.Series(classes).groupby([*map(label_key, classes)]).agg(list)
    if not (similar := next((names for names in by_key if len(names) > 1), None)):
        return None
    finding = f"the targets' classes {similar[0]!r} and {similar[1]!r} count as different ones"
    return DataWarning(finding, "If they are one, write them alike.", voids_intervals=False)


def check_unlabelled(truth: np.ndarray, predictions: Sequence[np.ndarray]) -> DataWarning | None:
    """Warn of a class such as −1, beside 0, 1, …, that no model ever predicts."""
    numbers = {name: as_number(name) for name in pd.unique(truth)}
    negative = [name for name, number in numbers.items() if number is not None and number < 0]
    if len(negative) != 1 or len(numbers) < 3 or numbers[mark := negative[0]] not in _NO_LABEL:
        return None
    if any(mark in labels or len(pd.unique(labels)) < 2 for labels in predictions):
        return None
    return DataWarning(
        f"the target {mark} of {(truth == mark).sum():,} example(s) is never predicted, so it may "
        "mark those without a label",
        "Remove them. If it is a class, name it with the others in classes=.",
    )


def check_skill(
    source: str, predictions: ClassPredictions | np.ndarray, truth: np.ndarray
) -> DataWarning | None:
    """For rows that no shared target confirms: warn if the predictions say nothing of the targets.

    A constant prediction is the same in any order, and passes.
    """
    if isinstance(predictions, ClassPredictions):
        outputs = [predictions.labels, *predictions.probabilities.values()]
        has_skill = _classifier_has_skill(predictions, truth)
    else:
        outputs = [predictions]
        covariances = (predictions - predictions.mean()) * (truth - truth.mean())
        beats_mean = np.square(predictions - truth).mean() < truth.var()
        has_skill = beats_mean or _is_significant(covariances, _SKILL_Z)
    if has_skill or all((output == output[0]).all() for output in outputs):
        return None
    return DataWarning(
        f"{source} is no better than a constant prediction, and no targets of its own confirm "
        "that its rows are these examples, in this order",
        "Give it a column of the targets, named with target=.",
    )


def _classifier_has_skill(model: ClassPredictions, truth: np.ndarray) -> bool:
    """Whether it beats the most frequent class, or its outputs correlate with the targets."""
    shares = pd.Series(truth).value_counts(normalize=True)
    most = shares.max()
    if (model.labels == truth).mean() > most + _SKILL_Z * np.sqrt(most * (1 - most) / len(truth)):
        return True
    covariances = np.zeros(len(truth))
    for name, share in shares.items():
        output = model.probabilities.get(str(name), model.labels == name)
        covariances += (output - output.mean()) * ((truth == name) - share)
    return bool(covariances.sum() > _SKILL_Z * np.sqrt(np.square(covariances).sum()) + 1e-9)


# The search for a better order of the classes
#
# An order is judged by its *lift*: the probability that the model gives to each example's label,
# less what it gives to that class on average. Unlike accuracy, lift favours the right order for any
# model with some skill, however rare a class is and wherever the threshold lies.


@dataclass
class _BetterOrder:
    #: The class of each output.
    classes: list[str]
    #: The accuracy as the outputs were read, and in this order.
    accuracy_before: float
    accuracy_after: float

    def warning(self, source: str, read_as: Sequence[str], was_guessed: bool) -> DataWarning:
        """The warning.

        It withholds intervals only if the order was guessed, rather than stated by a key or by
        names.
        """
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
    order = _better_order_of_labels(predicted, names, truth)
    return None if order is None else order.warning(name, names, stated is None)


def _better_order_of_labels(
    predicted: np.ndarray, classes: Sequence[str], truth: np.ndarray
) -> _BetterOrder | None:
    """:func:`_better_order` for predicted classes alone, whose outputs were read as ``classes``."""
    names = [*dict.fromkeys([*classes, *map(str, pd.unique(predicted))])]
    return _better_order(pd.Index(names).get_indexer(predicted), names, truth)


def _better_order(
    outputs: np.ndarray, names: Sequence[str], labels: np.ndarray
) -> _BetterOrder | None:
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
        if fit.is_far_better(order, best) and _is_significant(fit.lift(order) - fit.lift(best)):
            best, best_names = order, candidate
    searched = fit.search(fit.rows, best)
    if fit.is_far_better(searched, best) and _is_significant(
        fit.cross_validated_lift(best) - fit.lift(best), _SEARCHED_Z
    ):
        best, best_names = searched, _name_outputs(searched, fit.classes, best_names)
    if best is current:
        return None
    return _BetterOrder(best_names, fit.accuracy(current), fit.accuracy(best))


def _is_significant(gains: np.ndarray, z: float = _CONVENTIONAL_Z) -> bool:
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
        """The probability of each example's label.

        A predicted class alone counts as probability 1.
        """
        output = order[self.codes]
        if self.probabilities is None:
            return self.predicted == output
        return (output >= 0) * self.probabilities[self.rows, output]

    def lift(self, order: np.ndarray) -> np.ndarray:
        class_means = np.where(order >= 0, self.means[order], 0)
        return self._label_probability(order) - class_means[self.codes]

    def is_far_better(self, order: np.ndarray, than: np.ndarray) -> bool:
        gain = self._label_probability(order).mean() - self._label_probability(than).mean()
        return max(gain, self.accuracy(order) - self.accuracy(than)) >= _MIN_GAIN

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
    for shifted in _shifted_by_one(names, classes, (1, -1)):
        if len(set(shifted)) == len(names):
            yield shifted


def _shifted_by_one(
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
