"""Losses from any library's predictions: classes, probabilities or values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch

from riskrun.data.reading.reader import name_key
from riskrun.errors import InputError, listing
from riskrun.progress import log
from riskrun.risks.base import shortest
from riskrun.training.losses import Loss

#: A probability of 0 counts as this, so that its logarithm is finite.
FLOOR = 1e-15
#: How far from 1 a row's probabilities may add up to, as when they were rounded.
ROUNDING = 0.02
FEW_CLASSES = 20


def as_number(label: str) -> float | None:
    try:
        return float({"true": "1", "false": "0"}.get(label.casefold(), label).replace("_", " "))
    except ValueError:
        return None


def _spelling(label: str) -> str:
    number = as_number(label)
    return name_key(label).removesuffix(".") if number is None else shortest(number)


def respell(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Labels as the classes spell them: 1.0 and True are 1, and case counts only where it must."""
    alike: dict[str, list[str]] = {}
    for name in classes:
        alike.setdefault(_spelling(name), []).append(name)
    codes, found = pd.factorize(labels)
    options = [alike.get(_spelling(label), []) for label in found]
    return np.array([o[0] if len(o) == 1 else x for x, o in zip(found, options, strict=True)])[
        codes
    ]


def in_order(labels: np.ndarray) -> list[str]:
    """The distinct labels, sorted as numbers if all are numbers."""
    names = sorted(map(str, pd.unique(labels)))
    numbers = [as_number(name) for name in names]
    return (
        names if None in numbers else [name for _, name in sorted(zip(numbers, names, strict=True))]
    )


@dataclass
class Classified:
    """One model's answers, with classes spelled as the targets are.

    ``top`` is the predicted class's probability, and ``chances`` has every class's, if known.
    """

    source: str
    labels: np.ndarray
    top: np.ndarray | None = None
    chances: dict[str, np.ndarray] = field(default_factory=dict)
    #: Whether the file stated every class's probability, and not only the predicted one's.
    complete: bool = False

    def losses(self, truth: np.ndarray, loss: Loss, classes: Sequence[str]) -> np.ndarray:
        wrong = (self.labels != truth).astype(np.float64)
        if loss.name == "zero_one" and loss.bound == 1:
            return wrong
        if loss.name == "top_brier" and self.top is not None:
            return (self.top - 1 + wrong) ** 2
        if not self.chances:
            usable = "loss=zero_one" + ("" if self.top is None else " or loss=top_brier")
            raise InputError(
                f"{self.source} has no probability for each class, which loss={loss.name} needs. "
                f"Set {usable}, or add a column probability_<class> for every class."
            )
        names = pd.Index([*dict.fromkeys([*classes, *self.chances])])
        chances = np.stack([self.chances.get(name, np.zeros(len(truth))) for name in names], 1)
        logits = torch.from_numpy(np.log(chances.clip(FLOOR)))
        return loss(logits, torch.from_numpy(names.get_indexer(truth))).double().numpy()

    def impossible(self, truth: np.ndarray) -> int:
        """How many true classes have a probability of 0."""
        return len(truth) - sum(
            int((p[truth == name] > 0).sum()) for name, p in self.chances.items()
        )


def _classes_of(source: str, columns: Sequence[str], classes: Sequence[str]) -> list[str]:
    """The class of each column of probabilities. Mere numbers count the classes in their order."""
    spelled = respell(np.array(columns), classes).tolist()
    if len(columns) == 1 and len(classes) == 2 and spelled[0] not in classes:
        spelled = [classes[1]] if _spelling(spelled[0]) in ("1", "pos", "positive") else spelled
    elif len(columns) == len(classes) and set(spelled) != set(classes):
        for start in (0, 1):
            if set(columns) == set(numbers := [str(start + k) for k in range(len(classes))]):
                return [classes[numbers.index(column)] for column in columns]
    if not set(spelled) & set(classes):
        raise InputError(
            f"{source} has probabilities for {listing(columns, 5)}, and the classes are "
            f"{listing(classes, 5)}. Name each column probability_<class>."
        )
    return spelled


def _from_chances(
    source: str, labels: np.ndarray | None, chances: dict[str, np.ndarray], classes: Sequence[str]
) -> Classified:
    if len(chances) == 1 and len(classes) == 2:
        chances = {c: chances.get(c, 1 - next(iter(chances.values()))) for c in classes}
    matrix = np.stack(list(chances.values()), 1)
    if (off := abs(matrix.sum(1) - 1) > ROUNDING).any():
        raise InputError(
            f"{source}: in {off.sum():,} row(s), the probabilities of {listing(chances, 5)} add up "
            f"to something other than 1, such as {matrix[off.argmax()].sum():.3g}. Give every "
            "class's probability, and no logits."
        )
    labels = np.array(list(chances))[matrix.argmax(1)] if labels is None else labels
    at = pd.Index(list(chances)).get_indexer(labels)
    top = np.where(at >= 0, matrix[np.arange(len(at)), at], 0)
    return Classified(source, labels, top, chances, complete=True)


def _renumberings(own: Sequence[str], classes: Sequence[str]) -> Iterator[dict[str, str]]:
    """What a model's numbers might stand for, if it counts its classes in another way."""
    numbers = [number for name in own if (number := as_number(name)) is not None]
    if len(numbers) == len(own):
        if len(own) == len(classes):
            yield dict(zip(own, classes, strict=True))
        for step in (-1, 1):
            moved = respell(np.array([shortest(number + step) for number in numbers]), classes)
            yield dict(zip(own, moved, strict=True))


def _check_known(
    source: str, labels: np.ndarray, truth: np.ndarray, classes: Sequence[str]
) -> None:
    """Of many classes, a sample may well lack some. Of few, a stray one is likely a misspelling."""
    if not len(strays := labels[~pd.Index(labels).isin(classes)]):
        return
    text = (
        f"{source}: {len(strays):,} of {len(labels):,} predictions are none of the targets' "
        f"classes: {listing(pd.unique(strays), 4)}, against {listing(classes, 4)}."
    )
    few, right = len(classes) <= FEW_CLASSES, labels == truth
    if len(strays) == len(labels) or (few and len(strays) > len(labels) / 2 and len(classes) > 1):
        raise InputError(
            f"{text} Write the classes as the targets do. For a regression, set loss=squared."
        )
    for meaning in _renumberings(in_order(labels), classes):
        better = pd.Series(labels).map(meaning).to_numpy() == truth
        if better.sum() - right.sum() > 3 * np.sqrt((better != right).sum()):
            raise InputError(
                f"{text} They seem to be numbered in another way: {right.sum():,} are right as "
                f"they stand, and {better.sum():,} would be. Write the classes as the targets do."
            )
    if few:
        log.warning("%s They count as wrong.", text)


def _check_skill(source: str, right: np.ndarray, classes: Sequence[str]) -> None:
    guess = 1 / len(classes)
    if right.mean() < guess - 3 * np.sqrt(guess * (1 - guess) / len(right)) and len(classes) > 1:
        log.warning(
            "%s is right on %.1f%% of the examples, less than a guess. Its classes may be swapped: "
            "a column probability_<class> says whose probability it holds.",
            *(source, 100 * right.mean()),
        )


def warn_of_spellings(classes: Sequence[str]) -> None:
    spellings = pd.Series(classes).groupby([*map(_spelling, classes)]).agg(list)
    if alike := [names for names in spellings if len(names) > 1]:
        log.warning("The targets' classes %r and %r count as different ones.", *alike[0][:2])


def classify(
    source: str,
    labels: np.ndarray | None,
    lone: np.ndarray | None,
    chances: dict[str, np.ndarray],
    truth: np.ndarray,
    classes: Sequence[str],
) -> tuple[Classified, str]:
    """A model's answers, and the classes of any probabilities whose names leave doubt."""
    if labels is not None:
        _check_known(source, labels := respell(labels, classes), truth, classes)
    answers, whose = _answers(source, labels, lone, chances, classes)
    if labels is None:
        _check_known(source, answers.labels, truth, classes)
    if answers.complete and len(lacking := truth[~pd.Index(truth).isin(answers.chances)]):
        log.warning(
            "%s has no probability for the class of %s target(s), so it counts as 0: %s.",
            *(source, f"{len(lacking):,}", listing(pd.unique(lacking), 4)),
        )
    _check_skill(source, answers.labels == truth, classes)
    return answers, whose


def _answers(
    source: str,
    labels: np.ndarray | None,
    lone: np.ndarray | None,
    chances: dict[str, np.ndarray],
    classes: Sequence[str],
) -> tuple[Classified, str]:
    if chances:
        named = _classes_of(source, list(chances), classes)
        whose = "" if [*map(_spelling, named)] == [*map(_spelling, chances)] else listing(named, 3)
        chances = dict(zip(named, chances.values(), strict=True))
        return _from_chances(source, labels, chances, classes), whose
    if lone is None:
        assert labels is not None
        return Classified(source, labels), ""
    two = len(classes) == 2 and (labels is None or bool(np.isin(labels, classes).all()))
    if labels is None and not two:
        raise InputError(
            f"{source} has one probability and no predicted class, which is enough for two "
            f"classes, and the targets have {len(classes):,}. Name the predictions' column with "
            "prediction=, or add a column probability_<class> for every class."
        )
    # Of two classes, the likelier has at least a half.
    if labels is None or (two and (lone < 0.5 - 1e-6).any()):
        second = None if labels is None else labels == classes[1]
        if second is not None and lone[second].min(initial=1) < lone[~second].max(initial=0):
            raise InputError(
                f"{source}: the probability is below 0.5 in places, so it is not the predicted "
                f"class's, and the predictions do not follow it as if it were {classes[1]}'s. "
                "Name its column probability_<class>."
            )
        return _from_chances(source, labels, {classes[1]: lone}, classes), f"the class {classes[1]}"
    if two:
        chances = {name: np.where(labels == name, lone, 1 - lone) for name in classes}
    return Classified(source, labels, lone, chances), "the predicted class"
