"""A rule on some labelled rows: each group's risk, and its bound, at any threshold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from riskrun.analysis.control.cases import Cases
from riskrun.analysis.control.promise import RiskConstraint
from riskrun.analysis.resampling import units_of
from riskrun.bounds.limits import independent_size, inflation
from riskrun.errors import InputError

ALL = "all"


@dataclass
class Group:
    """``rows`` are all of its rows, and ``counted`` those that the promise is about."""

    name: str
    rows: np.ndarray
    counted: np.ndarray


def _groups(
    cases: Cases, known: Mapping[str, Sequence[str]], counts: np.ndarray
) -> Iterator[Group]:
    """Everyone, then each value of each column. A known value that no row has is a group too."""
    yield Group(ALL, np.arange(len(cases)), np.flatnonzero(counts))
    for column, labels in cases.labels.items():
        members = pd.Series(labels).groupby(labels).indices
        for value in dict.fromkeys([*known.get(column, ()), *members]):
            rows = members.get(value, np.arange(0))
            is_clear = len(cases.labels) == 1 and value != ALL
            yield Group(str(value) if is_clear else f"{column}={value}", rows, rows[counts[rows]])


class Trial:
    """``cases`` have their outputs completed by the promise's rule."""

    def __init__(
        self, promise: RiskConstraint, cases: Cases, known: Mapping[str, Sequence[str]]
    ) -> None:
        self.promise, self.cases, self.rule = promise, cases, promise.rule
        self.groups = list(_groups(cases, known, promise.counted(cases)))
        self.units = units_of(cases.examples)
        own = promise.own_losses(cases)
        self._evidence = self.rule.evidence(cases.outputs, cases.targets, own)
        if len(bad := np.flatnonzero(~np.isfinite(own))):
            raise InputError(f"Example {cases.examples.ids[bad[0]]} has the loss {own[bad[0]]}.")
        if not promise.keys.clip:
            self._check_bound()

    def _check_bound(self) -> None:
        """The boldest rule has the largest losses."""
        losses, bound = self.rule.losses(self._evidence, self.rule.boldest), self.promise.loss_bound
        if len(outside := np.flatnonzero((losses < 0) | (losses > bound))):
            raise InputError(
                f"Example {self.cases.examples.ids[outside[0]]}: the loss {losses[outside[0]]:g} "
                f"is outside [0, loss_bound={bound:g}], as {len(outside):,} are. Set clip=true to "
                "limit the clipped loss, or give a bound that truly holds."
            )

    def sample(self, group: Group, threshold: Any) -> tuple[np.ndarray, np.ndarray]:
        """The losses that count, and their rows."""
        losses = self.rule.losses(self._evidence[group.counted], threshold)
        counts = ~np.isnan(losses)
        return losses[counts].clip(0, self.promise.loss_bound), group.counted[counts]

    def losses(self, group: Group, threshold: float) -> np.ndarray:
        return self.sample(group, threshold)[0]

    def value(self, group: Group, threshold: float) -> float:
        losses = self.losses(group, threshold)
        return float(self.promise.risk(losses)) if len(losses) else np.nan

    def size(self, group: Group, threshold: float, delta: float) -> float:
        """How many independent losses the group has, or is about worth."""
        losses, rows = self.sample(group, threshold)
        if self.units is None:
            return len(losses)
        # Equal losses cannot show their dependence, but those of the boldest rule may.
        varies = (losses != losses[:1]).any()
        shown, at = (losses, rows) if varies else self.sample(group, self.rule.boldest)
        return independent_size(self.units[rows], inflation(shown, self.units[at]), delta)

    def upper(self, group: Group, threshold: float, delta: float) -> float:
        size = None if self.units is None else self.size(group, threshold, delta)
        return self.promise.upper(self.losses(group, threshold), delta, size)

    def passes(self, groups: Sequence[Group], threshold: float, delta: float, limit: float) -> bool:
        """Each group is tested at the full level, since all of them must pass."""
        return all(self.upper(group, threshold, delta) <= limit for group in groups)

    def prices(self, threshold: float | np.ndarray) -> np.ndarray:
        return self.rule.price(self.cases.outputs, threshold)
