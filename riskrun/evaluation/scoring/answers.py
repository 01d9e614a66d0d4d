"""A classifier's answers: which class each of its predictions and probabilities stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch

from riskrun.errors import InputError, listing
from riskrun.evaluation.scoring.labels import as_positions, respell, spelling
from riskrun.training.losses import Loss

#: A probability of 0 counts as this, so that its logarithm is finite.
FLOOR = 1e-15
#: How far from 1 a row's probabilities may add up to, as when they were rounded.
ROUNDING = 0.02
#: How far outside [0, 1] a probability may lie, as after smoothing or in half precision.
OVERSHOOT = 2e-3
#: The fewest rows on each side of a threshold for it to be more than chance.
_SIDE = 10


@dataclass
class Outputs:
    """What a table holds of a classifier: predicted classes, and one probability or several."""

    source: str
    labels: np.ndarray | None = None
    lone: np.ndarray | None = None
    chances: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class Classified:
    """One model's answers, with classes spelled as the targets are.

    ``labels`` has each predicted class. ``top`` is that class's probability, and ``chances`` has
    every class's in the order of the model's outputs, if those are known.
    """

    source: str
    labels: np.ndarray
    top: np.ndarray | None = None
    chances: dict[str, np.ndarray] = field(default_factory=dict)
    #: Whether the file stated every class's probability, and not only the predicted one's.
    complete: bool = False
    #: Whether the file stated the ``labels``. Otherwise each is the likeliest class.
    has_labels: bool = True
    #: Whether the probabilities went to their classes by position, and not by name.
    by_position: bool = False
    #: The classes of the probabilities, in words, where their columns' names leave doubt.
    whose: str = ""
    #: A lone probability as the table has it, if its name does not say whose it is.
    lone: np.ndarray | None = None
    #: Whether the probabilities may be misread.
    is_doubted: bool = False

    def matrix(self, classes: Sequence[str]) -> np.ndarray:
        """The probabilities ``[examples, classes]``. A class that the model lacks has 0."""
        none = np.zeros(len(self.labels))
        return np.stack([self.chances.get(name, none) for name in classes], 1)

    def losses(self, truth: np.ndarray, loss: Loss, classes: Sequence[str]) -> np.ndarray:
        wrong = (self.labels != truth).astype(np.float64)
        if loss.name == "zero_one" and loss.bound == 1:
            return wrong
        if loss.of_decisions is not None:
            numbers = pd.Index([*dict.fromkeys([*classes, *np.unique(self.labels)])]).get_indexer
            decided, targets = (torch.from_numpy(numbers(own)) for own in (self.labels, truth))
            return loss.of_decisions(decided, targets).double().numpy()
        if loss.name == "top_brier" and self.top is not None:
            return (self.top - 1 + wrong) ** 2
        if not self.chances:
            usable = "loss=zero_one" + ("" if self.top is None else " or loss=top_brier")
            raise InputError(
                f"{self.source} has no probability for each class, which loss={loss.name} needs. "
                f"Set {usable}, or add a column probability_<class> for every class."
            )
        names = [*dict.fromkeys([*classes, *self.chances])]
        logs, at = np.log(self.matrix(names).clip(FLOOR)), pd.Index(names).get_indexer(truth)
        if loss.name == "cross_entropy" and loss.task != "any" and self._is_smoothed():
            return 0 - logs[np.arange(len(at)), at]  # rescaling would undo the smoothing
        return loss(torch.from_numpy(logs), torch.from_numpy(at)).double().numpy()

    def _is_smoothed(self) -> bool:
        """Whether a little was added to every probability, to keep its logarithm finite."""
        excess = np.sum([*self.chances.values()], 0) - 1
        return bool(((excess > 1e-6) & (excess < OVERSHOOT)).all())

    def impossible(self, truth: np.ndarray) -> int:
        """How many true classes have a probability of 0."""
        possible = sum(int((p[truth == name] > 0).sum()) for name, p in self.chances.items())
        return len(truth) - possible


def classify(outputs: Outputs, classes: Sequence[str], stated: Sequence[str] | None) -> Classified:
    """``classes`` are the targets', and ``stated`` is the order of the outputs, if it is known."""
    if outputs.chances:
        return _from_columns(outputs, classes, stated)
    if outputs.labels is not None:
        outputs = replace(outputs, labels=_named_labels(outputs.labels, classes, stated))
    if outputs.lone is not None:
        return _from_lone(outputs, stated or classes, stated is not None)
    assert outputs.labels is not None
    return Classified(outputs.source, outputs.labels)


def _named_labels(
    labels: np.ndarray,
    classes: Sequence[str],
    stated: Sequence[str] | None,
    likeliest: np.ndarray | None = None,
) -> np.ndarray:
    """The predictions as classes. With a ``stated`` order, numbers from 0 are positions in it.

    Numbers that are classes too, as among 1 to 5, stay so unless the ``likeliest`` classes differ.
    """
    spelled = respell(labels, classes)
    if stated is None or (positions := as_positions(labels, len(stated))) is None:
        return spelled
    counted = np.array(stated)[positions]
    if not np.isin(spelled, stated).all():
        return counted
    if likeliest is not None:
        return counted if (counted == likeliest).sum() > (spelled == likeliest).sum() else spelled
    is_reordering = as_positions(np.array(stated), len(stated)) is not None
    return counted if is_reordering else spelled


def column_positions(columns: Sequence[str]) -> list[int] | None:
    """Each column's place among the outputs, if they are merely numbered, from 0 or 1."""
    for start in (0, 1):
        if set(columns) == {str(start + k) for k in range(len(columns))}:
            return [int(column) - start for column in columns]
    return None


def _classes_of(
    source: str, columns: Sequence[str], classes: Sequence[str], stated: Sequence[str] | None
) -> list[str]:
    """The class of each column of probabilities. Mere numbers count the classes in their order."""
    spelled = respell(np.array(columns), classes).tolist()
    positions = column_positions(columns) if len(columns) > 1 else None
    if len(columns) == 1 and len(classes) == 2:
        if stated and columns[0] in ("0", "1"):
            return [stated[int(columns[0])]]
        if spelled[0] not in classes and spelling(spelled[0]) in ("1", "pos", "positive"):
            return [(stated or classes)[1]]
    elif positions and stated:
        if len(stated) == len(columns):
            return [stated[k] for k in positions]
        if not set(spelled) <= set(stated):
            raise InputError(
                f"{source} has probabilities for {len(columns):,} classes, and classes names "
                f"{len(stated):,}. Name one for each of the model's outputs."
            )
    elif positions and len(columns) == len(classes) and set(spelled) != set(classes):
        return [classes[k] for k in positions]
    if not set(spelled) & set(classes):
        advice = "Name each column probability_<class>."
        if positions and len(columns) < len(classes):
            advice = f"Those are more than its {len(columns):,} outputs: is a target misspelt?"
        elif positions:
            advice = f"Name the model's {len(columns):,} classes in their order, with classes=."
        raise InputError(
            f"{source} has probabilities for {listing(columns, 5)}, and the classes are "
            f"{listing(classes, 5)}. {advice}"
        )
    return spelled


def _from_columns(
    outputs: Outputs, classes: Sequence[str], stated: Sequence[str] | None
) -> Classified:
    columns = list(outputs.chances)
    if is_numbered := len(columns) > 1 and column_positions(columns) is not None:
        columns.sort(key=int)
    named = _classes_of(outputs.source, columns, classes, stated)
    chances = {name: outputs.chances[c] for name, c in zip(named, columns, strict=True)}
    if len(chances) == 1 and len(classes) == 2:
        chances = _both(named[0], chances[named[0]], stated or classes)
    found = _from_chances(outputs.source, None, chances)
    if outputs.labels is not None:
        labels = _named_labels(outputs.labels, classes, stated, found.labels)
        found = _from_chances(outputs.source, labels, chances)
    is_renamed = [*map(spelling, named)] != [*map(spelling, columns)]
    found.by_position = is_numbered or is_renamed
    found.whose = listing(named, 3) if is_renamed else ""
    return found


def _both(name: str, chance: np.ndarray, classes: Sequence[str]) -> dict[str, np.ndarray]:
    """Two classes' probabilities in their order, from those of the class ``name``."""
    return {other: chance if other == name else 1 - chance for other in classes}


def _from_chances(
    source: str, labels: np.ndarray | None, chances: dict[str, np.ndarray]
) -> Classified:
    matrix = np.stack(list(chances.values()), 1)
    if (off := abs(matrix.sum(1) - 1) > ROUNDING).any():
        raise InputError(
            f"{source}: in {off.sum():,} row(s), the probabilities of {listing(chances, 5)} add up "
            f"to something other than 1, such as {matrix[off.argmax()].sum():.3g}. Give every "
            "class's probability, and no logits."
        )
    predicted = np.array(list(chances))[matrix.argmax(1)] if labels is None else labels
    at = pd.Index(list(chances)).get_indexer(predicted)
    top = np.where(at >= 0, matrix[np.arange(len(at)), at], 0)
    return Classified(source, predicted, top, chances, complete=True, has_labels=labels is not None)


def follows(chosen: np.ndarray, chance: np.ndarray) -> bool:
    """Whether some threshold on the ``chance`` gives the rows that are ``chosen``."""
    return bool(chance[chosen].min(initial=1) >= chance[~chosen].max(initial=0))


def is_cut(chosen: np.ndarray, chance: np.ndarray) -> bool:
    """Whether they follow a threshold with many rows close to it on both sides."""
    above, below = np.unique(chance[chosen]), np.unique(chance[~chosen])
    if min(len(above), len(below)) < _SIDE:
        return False
    return bool(0 <= above[0] - below[-1] < np.ptp(chance) / _SIDE)


def _owner_of_lone(outputs: Outputs, classes: Sequence[str], is_stated: bool) -> str | None:
    """Which of two classes a lone probability belongs to. None stands for the predicted class."""
    (first, second), labels, lone = classes, outputs.labels, outputs.lone
    assert lone is not None
    if labels is None:
        return second
    is_second = labels == second
    if (lone >= 0.5 - 1e-6).all():  # as the likelier of two classes has
        return second if is_stated and is_cut(is_second, lone) else None
    if is_second.all() or not is_second.any():  # any threshold fits, so a half decides
        goes_against = ((lone > 0.5) != is_second).mean() > 0.75
        return first if goes_against and not is_stated else second
    if follows(is_second, lone):
        return second
    if follows(~is_second, lone):
        return first
    if follows(is_second, np.where(is_second, lone, 1 - lone)):  # a threshold other than a half
        return None
    if is_stated:
        return second
    raise InputError(
        f"{outputs.source}: the probability is below 0.5 in places, so it is not the likelier "
        f"class's, and the predictions do not follow it as if it were {first}'s or {second}'s. "
        f"Name its column probability_<class>, or set 'classes=[{first},{second}]' with its class "
        "second."
    )


def _from_lone(outputs: Outputs, classes: Sequence[str], is_stated: bool) -> Classified:
    source, labels, lone = outputs.source, outputs.labels, outputs.lone
    assert lone is not None
    two = len(classes) == 2 and (labels is None or bool(np.isin(labels, classes).all()))
    if two and (owner := _owner_of_lone(outputs, classes, is_stated)) is not None:
        found = _from_chances(source, labels, _both(owner, lone, classes))
        return replace(found, by_position=True, whose=f"the class {owner}", lone=lone)
    if labels is None:
        raise InputError(
            f"{source} has one probability and no predicted class, which is enough for two "
            f"classes, and the targets have {len(classes):,}. Name the predictions' column with "
            "prediction=, or add a column probability_<class> for every class."
        )
    chances = {name: np.where(labels == name, lone, 1 - lone) for name in classes} if two else {}
    return Classified(source, labels, lone, chances, whose="the predicted class", lone=lone)
