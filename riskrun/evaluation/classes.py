"""Class labels, and which class each of a classifier's predictions and probabilities refers to.

Tools spell one class in different ways (``1``, ``1.0``, ``True``), and often number their outputs
without naming them. The first half of this module compares and orders labels. In the second,
:func:`resolve_classes` turns a file's :class:`ClassifierOutputs` into :class:`ClassPredictions`,
whose classes are spelled as the targets are.

Throughout, ``classes`` are the targets' classes, and ``stated`` is the user's key ``classes``: the
order of the model's outputs, or None if it was not given.
"""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from riskrun.data.examples import Examples
from riskrun.data.tables.dialect import name_key
from riskrun.data.task import Task
from riskrun.errors import InputError, MissingData, listing
from riskrun.evaluation.predictions import Predictions
from riskrun.progress import log
from riskrun.risks.base import shortest
from riskrun.training.losses import DecisionLoss

#: With up to this many classes, a sample is expected to contain all of them.
FEW_CLASSES = 20
#: A probability of 0 counts as this, so that its logarithm is finite.
MIN_PROBABILITY = 1e-15
#: How far from 1 the sum of a row's probabilities may be, as after rounding.
SUM_TOLERANCE = 0.02
#: How far outside [0, 1] a probability may lie, as after smoothing or in half precision.
RANGE_TOLERANCE = 2e-3
#: The fewest distinct values on each side of a threshold that rule out a coincidence.
_MIN_PER_SIDE = 10


def as_number(label: str) -> float | None:
    """The label's value if it is a number, true or false. Otherwise None."""
    try:
        return float({"true": "1", "false": "0"}.get(label.casefold(), label).replace("_", " "))
    except ValueError:
        return None


def _normalised(label: str) -> str:
    """The label in Unicode's form NFKC, without invisible characters."""
    letters = unicodedata.normalize("NFKC", label)
    return "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")


@lru_cache(maxsize=2**14)
def label_key(label: str) -> str:
    """A key that is equal for labels that differ only in case, spacing or number format."""
    number = as_number(text := _normalised(label))
    return name_key(text).removesuffix(".") if number is None else shortest(number)


def respell(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Replace each label by the class with the same :func:`label_key`, if exactly one has it."""
    by_key: dict[str, list[str]] = {}
    for name in classes:
        by_key.setdefault(label_key(name), []).append(name)
    unambiguous = {key: names[0] for key, names in by_key.items() if len(names) == 1}
    codes, distinct = pd.factorize(labels)
    return np.array([unambiguous.get(label_key(label), label) for label in distinct])[codes]


def merge_unicode_forms(labels: np.ndarray, source: str) -> np.ndarray:
    """Replace labels that differ only in their Unicode form by the most frequent of those forms."""
    codes, distinct = pd.factorize(labels)
    most_frequent: dict[str, str] = {}
    for label in distinct[np.argsort(-np.bincount(codes), kind="stable")]:
        most_frequent.setdefault(_normalised(label), label)
    merged = np.array([most_frequent[_normalised(label)] for label in distinct])
    if (changed := merged != distinct).any():
        rare, frequent = str(distinct[changed][0]), str(merged[changed][0])
        log.warning("%s: spellings such as %r and %r count as one class.", source, rare, frequent)
    return merged[codes]


def sorted_classes(labels: np.ndarray) -> list[str]:
    """The distinct labels, sorted by value if all are numbers, and otherwise as text."""
    names = sorted(map(str, pd.unique(labels)))
    numbers = [as_number(name) for name in names]
    if None in numbers:
        return names
    return [name for _, name in sorted(zip(numbers, names, strict=True))]


def as_positions(labels: np.ndarray, count: int) -> np.ndarray | None:
    """The labels as integers if all are whole numbers in ``range(count)``. Otherwise None."""
    codes, distinct = pd.factorize(labels)
    numbers = np.array([as_number(label) for label in distinct], np.float64)
    if not ((numbers >= 0) & (numbers < count) & (numbers == numbers.round())).all():
        return None
    return numbers.astype(np.int64)[codes]


def column_positions(names: Sequence[str]) -> list[int] | None:
    """Each name's position from 0, if the names are consecutive numbers from 0 or from 1."""
    for start in (0, 1):
        if set(names) == {str(start + k) for k in range(len(names))}:
            return [int(name) - start for name in names]
    return None


def stated_classes(given: Path | Sequence[str] | None) -> list[str] | None:
    """The value of the key ``classes``, a list or a file with a class on each line, as a list."""
    if given is None:
        return None
    lines = _read_lines(given) if isinstance(given, Path) else given
    names = [" ".join(line.split()) for line in lines if line.strip()]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"classes names {listing(twice, 4)} more than once. Name each class once.")
    if len(names) < 2:
        raise InputError(
            f"classes names {len(names)} class(es), and needs at least two: a list such as "
            "'classes=[cat,dog]', or a file with a class on each line."
        )
    return names


def _read_lines(path: Path) -> list[str]:
    if not path.is_file():
        raise MissingData(
            f"classes={path} not found. Give a file with a class on each line, or a list such as "
            "'classes=[cat,dog]'."
        )
    try:
        return path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"classes={path} is not UTF-8 text. Save it as UTF-8.") from None


def check_covered(present: Sequence[str], stated: Sequence[str], source: str) -> None:
    """Refuse ``stated`` classes that omit one of those ``present``.

    ``source`` is a plural noun for the message.
    """
    if missing := [name for name in present if name not in stated]:
        raise InputError(
            f"classes lacks {listing(missing, 4)}, which {source} have. It names "
            f"{listing(stated, 4)}. Name every class, as {source} spell it."
        )


def follow_order(
    loss: Any, classes: Sequence[str] | None, stated: Sequence[str] | None
) -> tuple[Any, str | None]:
    """The loss, with its costs in the ``stated`` order, and the default positive class, if any.

    Of two ``classes`` that is the second: in the stated order, or else in their own.
    """
    order = list(classes or ())
    if stated and order and set(order) <= set(spelled := respell(np.array(stated), order).tolist()):
        order.sort(key=spelled.index)
        loss = replace(loss, order=order) if isinstance(loss, DecisionLoss) else loss
    return loss, order[1] if len(order) == 2 else None


def classes_key(order: Sequence[str]) -> str:
    """What a user types to state this order, for a message."""
    if len(order) > 2 * FEW_CLASSES or any(set(name) & set(",[]'\"") for name in order):
        return "classes=FILE, with a class on each line"
    return f"'classes=[{','.join(order)}]'"


@dataclass
class ClassifierOutputs:
    """A classifier's columns as its file has them. Each array has shape ``[examples]``."""

    source: str
    #: The predicted classes.
    labels: np.ndarray | None = None
    #: A column of probabilities whose name does not say which class they are for.
    single_probability: np.ndarray | None = None
    #: Columns of probabilities, by the class or the number in their names.
    probabilities: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class ClassPredictions:
    """A classifier's predictions, with the classes spelled as the targets are."""

    source: str
    #: Each example's predicted class.
    labels: np.ndarray
    #: The probability of the predicted class, if it is known.
    confidence: np.ndarray | None = None
    #: Each class's probabilities, in the order of the model's outputs, if they are known.
    probabilities: dict[str, np.ndarray] = field(default_factory=dict)
    #: Whether the file gave the ``probabilities``, and not only the ``confidence``.
    complete: bool = False
    #: Whether the file gave the ``labels``. Otherwise each is the most probable class.
    has_labels: bool = True
    #: Whether the probabilities were assigned to their classes by position, and not by name.
    by_position: bool = False
    #: For messages: the classes that the probabilities were assigned to, if their column names did
    #: not give them.
    assigned_to: str = ""
    #: As in :class:`ClassifierOutputs`.
    single_probability: np.ndarray | None = None
    #: Whether a check found that the probabilities may have been misread.
    is_suspect: bool = False

    def matrix(self, classes: Sequence[str]) -> np.ndarray:
        """The probabilities ``[examples, classes]``. A class that the model lacks has 0."""
        zeros = np.zeros(len(self.labels))
        return np.stack([self.probabilities.get(name, zeros) for name in classes], 1)

    def on(self, examples: Examples, task: Task, **known: Any) -> Predictions:
        """These, numbered as the classes of ``task``. ``known`` sets any further fields."""
        assert task.classes is not None
        numbers = pd.Index(task.classes).get_indexer
        examples = replace(examples, targets=torch.from_numpy(numbers(examples.classes)))
        stated = self.matrix(task.classes) if self.probabilities else None
        logits = None if stated is None else torch.from_numpy(np.log(stated.clip(MIN_PROBABILITY)))
        decisions = numbers(self.labels)
        return Predictions(task, examples, decisions, logits, self.confidence, stated, **known)

    def count_impossible(self, examples: Examples) -> int:
        """The number of examples whose true class has a probability of 0."""
        truth, by_class = examples.classes, self.probabilities.items()
        return len(examples) - sum(int((p[truth == name] > 0).sum()) for name, p in by_class)


def resolve_classes(
    outputs: ClassifierOutputs, classes: Sequence[str], stated: Sequence[str] | None
) -> ClassPredictions:
    """Decide which class each prediction and each column of probabilities refers to."""
    if outputs.probabilities:
        return _from_class_columns(outputs, classes, stated)
    source, labels, single = outputs.source, outputs.labels, outputs.single_probability
    if labels is not None:
        labels = _resolve_labels(labels, classes, stated)
    if single is not None:
        return _from_single_column(source, labels, single, stated or classes, stated is not None)
    assert labels is not None
    return ClassPredictions(source, labels)


def _resolve_labels(
    labels: np.ndarray,
    classes: Sequence[str],
    stated: Sequence[str] | None,
    most_probable: np.ndarray | None = None,
) -> np.ndarray:
    """Predictions as class names. With a ``stated`` order, numbers from 0 are positions in it.

    A number may also be a class's name, as among 1 to 5. Then the reading that agrees better with
    the ``most_probable`` classes wins.
    """
    as_names = respell(labels, classes)
    if stated is None or (positions := as_positions(labels, len(stated))) is None:
        return as_names
    by_position = np.array(stated)[positions]
    if not np.isin(as_names, stated).all():
        return by_position
    if most_probable is not None:
        are_positions = (by_position == most_probable).sum() > (as_names == most_probable).sum()
    else:  # stating a permutation of 0, 1, 2, … can have no other purpose
        are_positions = as_positions(np.array(stated), len(stated)) is not None
    return by_position if are_positions else as_names


def _from_class_columns(
    outputs: ClassifierOutputs, classes: Sequence[str], stated: Sequence[str] | None
) -> ClassPredictions:
    columns = list(outputs.probabilities)
    if are_numbered := len(columns) > 1 and column_positions(columns) is not None:
        columns.sort(key=int)
    names = _classes_of_columns(outputs.source, columns, classes, stated)
    probabilities = {name: outputs.probabilities[c] for name, c in zip(names, columns, strict=True)}
    if len(probabilities) == 1 and len(classes) == 2:
        probabilities = _with_complement(names[0], probabilities[names[0]], stated or classes)
    result = _from_probabilities(outputs.source, None, probabilities)
    if outputs.labels is not None:
        labels = _resolve_labels(outputs.labels, classes, stated, result.labels)
        result = _from_probabilities(outputs.source, labels, probabilities)
    are_renamed = [*map(label_key, names)] != [*map(label_key, columns)]
    result.by_position = are_numbered or are_renamed
    result.assigned_to = listing(names, 3) if are_renamed else ""
    return result


def _classes_of_columns(
    source: str, columns: Sequence[str], classes: Sequence[str], stated: Sequence[str] | None
) -> list[str]:
    """The class of each column of probabilities: by its name, or by position if it is numbered."""
    names = respell(np.array(columns), classes).tolist()
    positions = column_positions(columns) if len(columns) > 1 else None
    if len(columns) == 1 and len(classes) == 2:
        if stated and columns[0] in ("0", "1"):
            return [stated[int(columns[0])]]
        if names[0] not in classes and label_key(names[0]) in ("1", "pos", "positive"):
            return [(stated or classes)[1]]
    elif positions and stated:
        if len(stated) == len(columns):
            return [stated[k] for k in positions]
        if not set(names) <= set(stated):
            raise InputError(
                f"{source} has probabilities for {len(columns):,} classes, and classes names "
                f"{len(stated):,}. Name one for each of the model's outputs."
            )
    elif positions and len(columns) == len(classes) and set(names) != set(classes):
        return [classes[k] for k in positions]
    if not set(names) & set(classes):
        advice = "Name each column probability_<class>."
        if positions and len(columns) < len(classes):
            advice = f"Those are more than its {len(columns):,} outputs: is a target misspelt?"
        elif positions:
            advice = f"Name the model's {len(columns):,} classes in their order, with classes=."
        raise InputError(
            f"{source} has probabilities for {listing(columns, 5)}, and the classes are "
            f"{listing(classes, 5)}. {advice}"
        )
    return names


def _with_complement(
    name: str, probability: np.ndarray, classes: Sequence[str]
) -> dict[str, np.ndarray]:
    """Both classes' probabilities, in the order of ``classes``, from those of class ``name``."""
    return {other: probability if other == name else 1 - probability for other in classes}


def _from_probabilities(
    source: str, labels: np.ndarray | None, probabilities: dict[str, np.ndarray]
) -> ClassPredictions:
    names, matrix = list(probabilities), np.stack(list(probabilities.values()), 1)
    if (invalid := abs(matrix.sum(1) - 1) > SUM_TOLERANCE).any():
        raise InputError(
            f"{source}: in {invalid.sum():,} row(s), the probabilities of {listing(names, 5)} add "
            f"up to something other than 1, such as {matrix[invalid.argmax()].sum():.3g}. Give "
            "every class's probability, and no logits."
        )
    predicted = np.array(names)[matrix.argmax(1)] if labels is None else labels
    column = pd.Index(names).get_indexer(predicted)
    confidence = np.where(column >= 0, matrix[np.arange(len(column)), column], 0)
    return ClassPredictions(
        source, predicted, confidence, probabilities, complete=True, has_labels=labels is not None
    )


def _from_single_column(
    source: str,
    labels: np.ndarray | None,
    single: np.ndarray,
    classes: Sequence[str],
    is_stated: bool,
) -> ClassPredictions:
    """Read a single column as the probability of one of two classes, or of the predicted class."""
    is_binary = len(classes) == 2 and (labels is None or bool(np.isin(labels, classes).all()))
    if is_binary and (name := _class_of_single_column(source, labels, single, classes, is_stated)):
        result = _from_probabilities(source, labels, _with_complement(name, single, classes))
        result = replace(result, by_position=True, assigned_to=f"the class {name}")
    elif labels is not None:
        result = ClassPredictions(source, labels, single, assigned_to="the predicted class")
        if is_binary:
            result.probabilities = {c: np.where(labels == c, single, 1 - single) for c in classes}
    else:
        raise InputError(
            f"{source} has one probability and no predicted class, which is enough for two "
            f"classes, and the targets have {len(classes):,}. Name the predictions' column with "
            "prediction=, or add a column probability_<class> for every class."
        )
    return replace(result, single_probability=single)


def _class_of_single_column(
    source: str,
    labels: np.ndarray | None,
    single: np.ndarray,
    classes: Sequence[str],
    is_stated: bool,
) -> str | None:
    """Which of two classes the probability is for, or None if it is for the predicted class."""
    first, second = classes
    if labels is None:
        return second
    is_second = labels == second
    if (single >= 0.5 - 1e-6).all():  # always true of the more probable of two classes
        return second if is_stated and has_clear_threshold(is_second, single) else None
    if is_second.all() or not is_second.any():  # any threshold would fit, so assume 0.5
        disagrees = ((single > 0.5) != is_second).mean() > 0.75
        return first if disagrees and not is_stated else second
    if follows_threshold(is_second, single):
        return second
    if follows_threshold(~is_second, single):
        return first
    if follows_threshold(is_second, np.where(is_second, single, 1 - single)):
        return None  # the predicted class's probability, with a threshold other than 0.5
    if is_stated:
        return second
    raise InputError(
        f"{source}: the probability is below 0.5 in places, so it is not the likelier class's, "
        f"and the predictions do not follow it as if it were {first}'s or {second}'s. Name its "
        f"column probability_<class>, or set 'classes=[{first},{second}]' with its class second."
    )


def follows_threshold(chosen: np.ndarray, probability: np.ndarray) -> bool:
    """Whether the mask ``chosen`` has exactly the rows above some threshold on ``probability``."""
    return bool(probability[chosen].min(initial=1) >= probability[~chosen].max(initial=0))


def has_clear_threshold(chosen: np.ndarray, probability: np.ndarray) -> bool:
    """Like :func:`follows_threshold`, but needs many values on each side and a small gap."""
    above, below = np.unique(probability[chosen]), np.unique(probability[~chosen])
    if min(len(above), len(below)) < _MIN_PER_SIDE:
        return False
    return bool(0 <= above[0] - below[-1] < np.ptp(probability) / _MIN_PER_SIDE)
