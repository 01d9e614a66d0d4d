"""Which columns describe the rows that are searched and those that certify."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskrun.analysis.control.cases import CLASS
from riskrun.analysis.explain.features import Feature, features_of
from riskrun.data.described import Part
from riskrun.data.dialect import name_key
from riskrun.data.reading.frames import as_table
from riskrun.errors import InputError, listing, suggest
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.loss_table import Examples
from riskrun.progress import log

#: A column that is named as a result, and whose ranks follow the loss's so closely, restates it.
RESTATES = 0.3


def _labels(examples: Examples) -> list[Part]:
    """The true classes and the groups, for examples whose tables lack them."""
    found = {CLASS: examples.classes, "group": examples.groups}
    columns = {name: labels for name, labels in found.items() if labels is not None}
    if not columns:
        return []
    table = as_table({name: labels.astype(str) for name, labels in columns.items()})
    table.categories = set(columns)
    return [Part.of(table)]


def _by_column(parts: list[Part]) -> dict[str, Part]:
    """A column that several tables have is the first one's."""
    found: dict[str, Part] = {}
    for part in parts:
        taken = set(map(name_key, found))
        found |= {name: part for name in (*part.shown, *part.hidden) if name_key(name) not in taken}
    return found


@dataclass
class Rows:
    """Some examples' columns. ``own`` has those of their tables, and ``labels`` any others."""

    own: dict[str, Part]
    labels: dict[str, Part]

    @classmethod
    def of(cls, examples: Examples) -> "Rows":
        parts = [] if examples.described is None else examples.described.parts()
        return cls(_by_column(parts), _by_column(_labels(examples)))

    def match(self, name: str) -> str | None:
        names = [*self.own, *self.labels]
        alike = (other for other in names if name_key(other) == name_key(name))
        return name if name in names else next(alike, None)

    def find(self, name: str, asker: str) -> str:
        if (column := self.match(name)) is None:
            choices = [*dict.fromkeys([*self.own, *self.labels])]
            advice = suggest(name, choices, 50) if choices else "They have no columns."
            raise InputError(
                f"{asker} names {name!r}, which does not describe these rows. {advice}"
            )
        return column

    def part(self, name: str) -> Part:
        return (self.labels | self.own)[self.find(name, "by")]

    def is_dropped(self, name: str) -> bool:
        """Whether a run's table has this column, and its model does not see it."""
        return self.find(name, "by") in self.part(name).hidden

    def is_true_class(self, name: str) -> bool:
        return name == CLASS and name in self.labels and name not in self.own

    def values(self, feature: Feature) -> np.ndarray:
        part = self.part(feature.column)
        return feature.values(part.table, part.rows)


def _is_result(name: str, part: Part, losses: list[np.ndarray]) -> bool:
    """Whether a column holds a model's answers, or another measure of how right those are."""
    if usual.words(name) in usual.PREDICTIONS:
        return True
    is_measure = usual.is_loss(name) or usual.is_score(name)
    if not (is_measure and part.table.numbers(name).mostly_numeric):
        return False
    values = part.table.numbers(name).values[part.rows]
    ranks = pd.DataFrame(np.column_stack([values, *losses])).corr("spearman")
    return bool((ranks.iloc[0, 1:].abs() > RESTATES).any())


def _readable(name: str, part: Part, losses: list[np.ndarray]) -> list[Feature]:
    try:
        if not _is_result(name, part, losses):
            return features_of(part.table, name, is_named=False)
        log.info("Column %r seems to hold results, so no slice uses it, unless by= names it.", name)
    except InputError as error:
        log.warning("No slice uses column %r. %s", name, error)
    return []


def choose_features(
    searched: Rows, held: Rows, losses: list[np.ndarray], by: list[str] | None, drop: list[str]
) -> list[Feature]:
    """Of the columns ``by``, or else of all that both have. ``losses`` are the searched rows'.

    The true class makes slices only if nothing else does, since no new row comes with it.
    """
    if by:
        names = dict.fromkeys(searched.find(held.find(name, "by"), "by") for name in by)
        features = [f for n in names for f in features_of(searched.part(n).table, n, True)]
    else:
        dropped = {searched.match(name) for name in drop}
        for parts in (searched.own, searched.labels):
            shared = {n: part for n, part in parts.items() if held.match(n) and n not in dropped}
            if features := [f for n, part in shared.items() for f in _readable(n, part, losses)]:
                break
    if not features:
        raise InputError(
            "No column describes these rows, so there is nothing to make slices of. Ids and empty "
            "columns do not count. Add columns to the file, or give a table of them with truth=."
        )
    used = dict.fromkeys(feature.column for feature in features)
    log.info("Slices are made of %s. by= and drop= overrule this.", listing(used, 15))
    return features
