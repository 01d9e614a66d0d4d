"""A table's target column: whether it holds classes or values, and each row's own."""

import numpy as np

from riskrun.data.columns.spellings import Matcher
from riskrun.data.columns.table import Table
from riskrun.data.encoding.categories import check_categories, find_labels
from riskrun.data.encoding.features import check_size_of
from riskrun.data.limits import MAX_CLASSES
from riskrun.data.task import Task
from riskrun.errors import InputError, TooLarge, listing
from riskrun.progress import log

#: Whole-number targets with at most this many values, each five times on average, are classes.
MAX_INFERRED_CLASSES = 10


def _is_classification(table: Table, target: str, task: str) -> bool:
    if task != "auto":
        return task == "classification"
    if not table.numbers(target).mostly_numeric:
        return True
    if table.is_exact(target) or table.kind(target) == "category":
        return True
    values = table.strict_numbers(target, "Correct it, or set dataset.task=classification.")
    distinct = np.unique(values[~np.isnan(values)])
    few = len(distinct) <= max(2, min(MAX_INFERRED_CLASSES, len(values) / 5))
    return few and bool((distinct == distinct.round()).all())


def _class_codes(table: Table, target: str, classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's class or −1, and the labels that are not among ``classes``."""
    if matching := table.matching(table.is_exact(target)):
        return find_labels(table, target, Matcher(classes, matching))
    index, labels = {label: k for k, label in enumerate(classes)}, table.labels(target)
    return np.array([index.get(x, -1) for x in labels]), sorted(set(labels) - {"", *classes})


def find_classes(table: Table, target: str, task: str, other: Table | None) -> list[str] | None:
    """The target's labels in order, or None for a regression. ``other`` is a test file."""
    if not _is_classification(table, target, task):
        return None
    labels = set(map(str, table.coded_labels(target).values)) - {""}
    if len(labels) == 1:
        raise InputError(
            f"{table.path}: column {target!r} has only one class, {labels.pop()!r}, so there "
            "is nothing to learn. Check dataset.target."
        )
    if other is not None and len(labels) <= MAX_CLASSES:
        if unseen := _class_codes(other, other.find(target, "dataset.target"), sorted(labels))[1]:
            log.warning("%s has classes that training lacks: %s.", other.path, listing(unseen))
        labels.update(map(str, unseen))
    if len(labels) > MAX_CLASSES:
        raise TooLarge(
            f"{table.path}: column {target!r} has {len(labels):,} classes or more, and the limit "
            f"is {MAX_CLASSES:,}. Check dataset.target and dataset.task."
        )
    try:
        classes = sorted(sorted(labels), key=float)
    except ValueError:
        classes = sorted(labels, key=lambda label: (label.casefold(), label))
    advice = "If these are classes, set dataset.task=classification."
    check_categories(table, target, classes, task != "auto", advice)
    return classes


def read_targets(table: Table, name: str, classes: list[str] | None) -> tuple[np.ndarray, ...]:
    """Every row's target, and the rows that have one."""
    target = table.find(name, "dataset.target")
    if classes is None:
        values = table.strict_numbers(target, "A regression needs numbers.")
        check_size_of(table, target, values)
        known = ~np.isnan(values)
    else:
        values, new = _class_codes(table, target, classes)
        known = values >= 0
        if new:
            raise InputError(
                f"{table.path} has classes that the trained model lacks: {listing(new)}."
            )
    if not known.any():
        raise InputError(f"{table.path}: column {target!r} is empty. Check dataset.target.")
    if not known.all():
        spelt = sorted(set(table.column(target).text.take(~known).values) - {""})
        log.warning(
            "%s: left out %d row(s) with no %r: row %s.%s",
            table.path,
            (~known).sum(),
            target,
            listing(np.flatnonzero(~known) + 1, 5),
            f" If {spelt[0]} is a class, set 'dataset.missing=[]'." if spelt and classes else "",
        )
    return values, np.flatnonzero(known)


def make_task(
    table: Table, target: str, width: int, classes: list[str] | None, seen: np.ndarray
) -> Task:
    """``seen`` holds the training rows' targets."""
    if not np.ptp(seen):
        raise InputError(
            f"{table.path}: column {target!r} has only one {'class' if classes else 'value'} "
            "in the training rows, so there is nothing to learn. Check dataset.target."
        )
    if classes is None:
        return Task([width], shift=float(seen.mean()), scale=float(seen.std()))
    return Task([width], classes)


def describe_task(table: Table, target: str, classes: list[str] | None) -> str:
    if classes is None:
        return f"Regression on {target!r} (dataset.task=classification overrules this)"
    numeric = table.numbers(target).mostly_numeric and not table.is_boolean(target)
    advice = "; dataset.task=regression overrules this" if numeric else ""
    return (
        f"Classification of {target!r} into {len(classes)} classes ({listing(classes, 10)}{advice})"
    )
