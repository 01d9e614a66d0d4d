"""Do a classifier's predictions and probabilities agree with the targets, and with each other?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from riskrun.errors import InputError, listing
from riskrun.evaluation.checks import class_order
from riskrun.evaluation.checks.doubts import DataWarning
from riskrun.evaluation.scoring.answers import ROUNDING, Classified, follows, is_cut
from riskrun.evaluation.scoring.labels import (
    FEW_CLASSES,
    as_number,
    classes_key,
    in_order,
    respell,
    spelling,
)
from riskrun.risks.base import shortest

#: Under any threshold or costs, a class's probability ranks the rows where it is predicted above
#: the others nearly always. Below this share of such pairs, the two columns are not one model's.
RANKED = 0.8
#: The fewest rows that say anything about a class.
_ROWS = 10


def spelled_alike(classes: Sequence[str]) -> DataWarning | None:
    spellings = pd.Series(classes).groupby([*map(spelling, classes)]).agg(list)
    if not (alike := [names for names in spellings if len(names) > 1]):
        return None
    finding = f"the targets' classes {alike[0][0]!r} and {alike[0][1]!r} count as different ones"
    return DataWarning(finding, "If they are one, write them alike.", contradicts=False)


def _renumberings(own: Sequence[str], classes: Sequence[str]) -> Iterator[dict[str, str]]:
    """What a model's numbers might stand for, if it counts its classes in another way."""
    numbers = [number for name in own if (number := as_number(name)) is not None]
    if len(numbers) == len(own):
        if len(own) == len(classes):
            yield dict(zip(own, classes, strict=True))
        for step in (-1, 1):
            moved = respell(np.array([shortest(number + step) for number in numbers]), classes)
            yield dict(zip(own, moved, strict=True))


def _ranking(chosen: np.ndarray, chance: np.ndarray) -> float:
    """How often a chosen row has a higher chance than another row. A tie counts as higher."""
    others = np.sort(chance[~chosen])
    return float(np.searchsorted(others, chance[chosen], "right").mean() / len(others))


@dataclass
class ClassifierChecks:
    """``classes`` are the targets', and ``stated`` is the key ``classes``."""

    answers: Classified
    truth: np.ndarray
    classes: Sequence[str]
    stated: Sequence[str] | None

    def doubts(self, of_probabilities: bool) -> list[DataWarning]:
        """Those beside predicted classes are checked only with ``of_probabilities``."""
        answers = self.answers
        if answers.has_labels:
            stray = self._strays()
            order = self._order_of_labels()
        else:
            order = self._order_of_probabilities(self.truth)
            stray = self._strays(order)
        found = [stray, order or self._worse_than_a_guess(), self._classes_without_probability()]
        if of_probabilities:
            found.append(self._doubt_of_probabilities)
        return [doubt for doubt in found if doubt is not None]

    @cached_property
    def _doubt_of_probabilities(self) -> DataWarning | None:
        answers = self.answers
        if not answers.has_labels or answers.top is None:
            return None
        self._refuse_misread_lone()
        rules = self._rules_for_columns() if answers.complete else self._rules_for_confidence()
        return next(filter(None, rules), None)

    def probabilities_hold(self) -> bool:
        """Unlike :meth:`doubts`, this refuses nothing, since the loss may not need them."""
        try:
            return self._doubt_of_probabilities is None
        except InputError:
            return False

    @property
    def _is_guess(self) -> bool:
        return self.answers.by_position and self.stated is None

    def _strays(self, order: DataWarning | None = None) -> DataWarning | None:
        """Of many classes, a sample may well lack some. Of few, a stray one is likely misspelt."""
        labels, classes = self.answers.labels, self.classes
        if not len(strays := labels[~pd.Index(labels).isin(classes)]):
            return None
        if order is not None and order.contradicts:
            raise InputError(str(order))
        finding = (
            f"{self.answers.source}: {len(strays):,} of {len(labels):,} predictions are none of "
            f"the targets' classes: {listing(pd.unique(strays), 4)}, against {listing(classes, 4)}"
        )
        fix = "Write the classes as the targets do, or name the model's in order with classes=."
        few = len(classes) <= FEW_CLASSES
        mostly = len(strays) > len(labels) / 2 and len(classes) > 1
        if len(strays) == len(labels) or (few and mostly):
            raise InputError(f"{finding}. {fix} For a regression, set loss=squared.")
        right = labels == self.truth
        for meaning in _renumberings(in_order(labels), classes):
            better = pd.Series(labels).map(meaning).to_numpy() == self.truth
            if better.sum() - right.sum() > 3 * np.sqrt((better != right).sum()):
                raise InputError(
                    f"{finding}. They seem to be numbered in another way: {right.sum():,} are "
                    f"right as they stand, and {better.sum():,} would be. {fix}"
                )
        return DataWarning(finding, "They count as wrong.", contradicts=False) if few else None

    def _order_of_labels(self) -> DataWarning | None:
        """Predictions of 0, 1, 2, … may be positions in another order. Of two, none is usual."""
        source, names = self.answers.source, self.stated or self.classes
        if (order := class_order.order_of_labels(self.answers.labels, names, self.truth)) is None:
            return None
        is_guess = self.stated is None and len(names) > 2 and class_order.counts_from_zero(names)
        return class_order.doubt_of(source, order, names, is_guess)

    def _better_order(self, labels: np.ndarray) -> class_order.Order | None:
        names = list(self.answers.chances)
        return class_order.better_order(self.answers.matrix(names), names, labels)

    def _order_of_probabilities(self, labels: np.ndarray) -> DataWarning | None:
        if (order := self._better_order(labels)) is None:
            return None
        names = list(self.answers.chances)
        return class_order.doubt_of(self.answers.source, order, names, self._is_guess)

    def _worse_than_a_guess(self) -> DataWarning | None:
        """A threshold that favours a rare class costs accuracy, and is still better than chance."""
        labels, guess = self.answers.labels, 1 / len(self.classes)
        accuracy = (labels == self.truth).mean()
        is_poor = accuracy < guess - 3 * np.sqrt(guess * (1 - guess) / len(labels))
        if not is_poor or len(self.classes) == 1:
            return None
        shares = [pd.Series(x).value_counts(normalize=True) for x in (labels, self.truth)]
        if accuracy > shares[0].mul(shares[1]).sum() + 1e-9:
            return None
        return DataWarning(
            f"{self.answers.source} is right on {accuracy:.1%} of the examples, less than a guess",
            "Its classes may be swapped: classes= states their order, and a column "
            "probability_<class> says whose probability it holds.",
            contradicts=False,
        )

    def _classes_without_probability(self) -> DataWarning | None:
        if not self.answers.complete:
            return None
        if not len(lacking := self.truth[~pd.Index(self.truth).isin(self.answers.chances)]):
            return None
        return DataWarning(
            f"{self.answers.source} has no probability for the class of {len(lacking):,} "
            f"target(s), so it counts as 0: {listing(pd.unique(lacking), 4)}",
            "classes= names the classes of numbered columns.",
            contradicts=False,
        )

    def _rules_for_columns(self) -> Iterator[DataWarning | None]:
        """For every class's probability beside the predictions. The first doubt counts."""
        yield self._order_against_predictions()
        if len(pd.unique(self.answers.labels)) == 1:  # so they cannot confirm the order
            yield self._order_of_probabilities(self.truth)
            yield self._never_likeliest()
            if self._is_guess and len(self.answers.chances) == 2:
                (first, chance), (second, _) = self.answers.chances.items()
                if self._fits_better(second, chance):
                    yield DataWarning(
                        f"{self.answers.source} has probabilities that fit the targets far better "
                        f"with {first} and {second} swapped",
                        "Name the two with classes=, with the class of a lone probability second.",
                    )
        yield self._unrelated()

    def _fits_better(self, name: str, chance: np.ndarray, by: float = class_order.FAR) -> bool:
        """Whether one of two classes has a lower squared error with this as its probability."""
        if not np.ptp(chance):  # a constant baseline may be as poor as it likes
            return False
        is_it = self.truth == name
        gains = (self.answers.chances[name] - is_it) ** 2 - (chance - is_it) ** 2
        return gains.mean() > by and class_order.wins(gains)

    def _lone_readings(self, lone: np.ndarray) -> Iterator[tuple[str, np.ndarray, str]]:
        """Whose it might be, the second class's probability then, and how to say so."""
        first, second = self.stated or self.classes
        for name, other, chance in ((first, second, 1 - lone), (second, first, lone)):
            # Even a stated order leaves a probability that is always over a half to the prediction.
            is_settled = lone.min() < 0.5 or is_cut(self.answers.labels == name, lone)
            key = f", or set {classes_key([other, name])}" if is_settled else ""
            if name == second or self.stated is None:
                yield name, chance, f"name its column probability_{name}{key}"
        chance = np.where(self.answers.labels == second, lone, 1 - lone)
        yield "the predicted class", chance, "give each class a column probability_<class>"

    def _refuse_misread_lone(self) -> None:
        """Under a threshold far from a half, the predictions may follow several readings."""
        answers, lone = self.answers, self.answers.lone
        if lone is None or not answers.chances or not np.ptp(lone):
            return
        second = (self.stated or self.classes)[1]
        for whose, chance, fix in self._lone_readings(lone):
            if follows(answers.labels == second, chance) and self._fits_better(second, chance, 0):
                raise InputError(
                    f"{answers.source}: the probability may be that of {answers.whose}, but fits "
                    f"the targets better as that of {whose}, and the predictions allow both. If "
                    f"it is the latter, {fix}. A name of that form settles either."
                )

    def _order_against_predictions(self) -> DataWarning | None:
        if (order := self._better_order(self.answers.labels)) is None:
            return None
        finding = (
            f"{self.answers.source} has probabilities that go against its predictions: the "
            f"likeliest class is the predicted one in {order.before:.1%} of the rows, and in "
            f"{order.after:.1%} if they are those of {listing(order.classes, 12)}"
        )
        if self.answers.by_position:
            return DataWarning(finding, f"State their order with {classes_key(order.classes)}.")
        return DataWarning(
            finding, "Correct their columns' names, or ignore one of the two with drop=."
        )

    def _never_likeliest(self) -> DataWarning | None:
        answers, names = self.answers, list(self.answers.chances)
        if not self._is_guess or (answers.top == answers.matrix(names).max(1)).any():
            return None
        return DataWarning(
            f"{answers.source} always predicts {answers.labels[0]}, which its probabilities never "
            f"make the likeliest class if they are those of {listing(names, 12)}",
            "State their order with classes=.",
        )

    def _unrelated(self) -> DataWarning | None:
        answers, rankings, sizes = self.answers, [], []
        if (answers.top == answers.matrix(list(answers.chances)).max(1)).mean() > 0.95:
            return None
        for name, chance in answers.chances.items():
            if _ROWS <= (chosen := answers.labels == name).sum() <= len(chosen) - _ROWS:
                rankings.append(_ranking(chosen, chance))
                sizes.append(chosen.sum())
        if not sizes or np.average(rankings, weights=sizes) >= RANKED:
            return None
        return DataWarning(
            f"{answers.source} has predictions that follow its probabilities under no threshold, "
            "as if they were another model's or in another order",
            "Ignore one of the two with drop=.",
        )

    def _rules_for_confidence(self) -> Iterator[DataWarning | None]:
        """For a lone probability that was taken for the predicted class's."""
        source, labels, top = self.answers.source, self.answers.labels, self.answers.top
        assert top is not None
        if self.answers.chances:
            for name, other in (self.classes, self.classes[::-1]):
                if is_cut(labels == name, top):
                    yield DataWarning(
                        f"{source} has predictions that follow a threshold on its probability, "
                        f"so that may be the probability of {name}, and not of the predicted class",
                        f"If so, name its column probability_{name}, or set "
                        f"{classes_key([other, name])}. Else give each class a column "
                        "probability_<class>.",
                    )
        elif np.isin(labels, self.classes).all():
            too_low = top < 1 / len(self.classes) - ROUNDING
            if too_low.mean() > 0.2:
                yield DataWarning(
                    f"{source} has a probability that is too low for the likeliest of "
                    f"{len(self.classes):,} classes in {too_low.sum():,} rows, so it may not be "
                    "the predicted class's",
                    "Name the right column with probability=, or ignore this one with drop=.",
                )
