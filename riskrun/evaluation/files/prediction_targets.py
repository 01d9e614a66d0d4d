"""The targets in files of predictions: whether they are classes or values, and what they are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from riskrun.data.task import Task
from riskrun.errors import InputError, listing
from riskrun.evaluation.checks import DataWarning, whole_numbers
from riskrun.evaluation.files import matching
from riskrun.evaluation.files.prediction_layout import Sheet
from riskrun.evaluation.loss_table import Examples
from riskrun.evaluation.scoring import labels
from riskrun.evaluation.scoring.answers import OVERSHOOT
from riskrun.evaluation.scoring.labels import in_order, respell
from riskrun.evaluation.scoring.predictions import AnyLoss, is_auto
from riskrun.training.decisions import DecisionLoss
from riskrun.training.losses import Loss, resolve_loss


def needs_classes(loss: AnyLoss) -> bool | None:
    """None if the loss leaves it open."""
    if isinstance(loss, DecisionLoss):
        return True
    if not isinstance(loss, str | Loss) or is_auto(loss):
        return None
    try:
        kind = resolve_loss(loss, Task([], [])).task
    except InputError:
        resolve_loss(loss, Task([]))
        return False
    return None if kind == "any" else True


def _numbers(sheet: Sheet, name: str | None) -> np.ndarray | None:
    """A column of numbers, with NaN for any stray word. None for a column of words."""
    if name is None or not (numbers := sheet.table.numbers(name)).mostly_numeric:
        return None
    return numbers.values[sheet.rows]


def guess_classes(sheets: Sequence[Sheet]) -> tuple[bool, DataWarning | None]:
    """Whether the targets are classes, and any doubt about that."""
    if any(sheet.probability or sheet.chances for sheet in sheets):
        return True, None
    if any(sheet.has_fractions(sheet.target) for sheet in sheets):
        return False, None
    if (key := next((sheet for sheet in sheets if sheet.target), None)) is None:
        return True, None
    truth = _numbers(key, key.target)
    with_fractions = [sheet for sheet in sheets if sheet.has_fractions(sheet.prediction)]
    if fractions := [sheet.numbers(str(sheet.prediction)) for sheet in with_fractions]:
        if all(abs(x - 0.5).max() <= 0.5 + OVERSHOOT for x in fractions):
            return len(in_order(key.labels(str(key.target)))) == 2, None
        overshoot = [
            truth is not None and whole_numbers.lie_far_outside(truth, x) for x in fractions
        ]
        return False, whole_numbers.LOGITS if any(overshoot) else None
    if truth is None:
        return True, None
    predictions = [_numbers(sheet, sheet.prediction) for sheet in sheets]
    kind = whole_numbers.kind_of(truth, [x for x in predictions if x is not None])
    return kind != "values", whole_numbers.UNCLEAR if kind == "unclear" else None


def _differing_classes(own: np.ndarray, truth: np.ndarray, source: str, other: str) -> np.ndarray:
    spelled = respell(own, classes := in_order(truth))
    if not set(pd.unique(spelled)) & set(classes):
        raise InputError(
            f"{source} calls the classes {listing(in_order(own), 4)}, and {other} calls them "
            f"{listing(classes, 4)}. Write them alike."
        )
    return spelled != truth


def with_targets(
    examples: Examples, sheets: Sequence[Sheet], classifies: bool, other: str = ""
) -> Examples:
    """The examples with their targets, on which every table that has them must agree.

    ``other`` names the source of the targets that the examples already have.
    """
    truth = examples.truth
    for sheet in sheets:
        if sheet.target is None:
            continue
        own = sheet.labels(sheet.target) if classifies else sheet.numbers(sheet.target)
        if truth is None:
            truth, other = labels.unified(own, sheet.source) if classifies else own, sheet.source
            continue
        if classifies:
            differ = _differing_classes(own, truth, sheet.source, other)
        else:  # a file may have rounded them
            differ = ~np.isclose(own, truth, rtol=1e-6, atol=1e-3 * truth.std())
        matching.check_agreement(differ, "target", examples.ids, sheet.source, other)
    if truth is None and any(sheet.predicts for sheet in sheets):
        raise InputError(
            f"{sheets[0].source} has no column of targets by a usual name, among "
            f"{listing(sheets[0].table.columns)}. Name it with target=, or give a table that has "
            "it with truth=FILE."
        )
    return replace(examples, classes=truth) if classifies else replace(examples, targets=truth)


def as_stated(
    truth: np.ndarray, stated: Sequence[str], may_count: bool
) -> tuple[np.ndarray, list[str]]:
    """The targets and the ``stated`` classes in one spelling.

    With ``may_count``, targets of 0, 1, 2, … stand for stated classes that are all words.
    """
    present = in_order(truth)
    spelled = respell(np.array(stated), present).tolist()
    positions = labels.as_positions(truth, len(stated)) if may_count else None
    if positions is not None and all(labels.as_number(name) is None for name in stated):
        return np.array(stated)[positions], list(stated)
    labels.check_covered(present, spelled, "the targets")
    return truth, labels.stated_classes(spelled) or []


def classes_of(truth: np.ndarray, known: Sequence[str]) -> list[str]:
    """``known`` has the classes in their order, if a key or other models have fixed them."""
    classes = list(known) if set(pd.unique(truth)) <= set(known) else in_order(truth)
    if len(classes) == 1 and labels.as_number(classes[0]) in (0, 1):
        return respell(np.array(["0", "1"]), classes).tolist()
    return classes
