"""Which settings of a report are best: the lowest, and those that it is not shown to beat."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from riskrun import risks
from riskrun.assessment.analysis.compare import BETTER
from riskrun.assessment.analysis.methods import MethodRisks, compare_methods
from riskrun.assessment.loss_table import MAX_MODELS, Column, same_groups
from riskrun.errors import InputError
from riskrun.reports.collect import Run, by_seed
from riskrun.training.measures import WORST_GROUP

DELTA, RESAMPLES = 0.05, 200
Columns = dict[str, dict[Any, Column]]


def one_seed_each(settings: Mapping[str, Sequence[Run]]) -> bool:
    return all(len(by_seed(members)) == 1 for members in settings.values())


def _best(found: MethodRisks, risk: str) -> set[str]:
    """All that no leader beats, on whichever examples. Where that is everyone, it is no one."""
    pairs = found.comparisons.query("risk == @risk and rank_a == 1")
    beaten = set(pairs["method_b"][pairs["verdict"] == BETTER])
    return set(found.values["method"]) - beaten if beaten else set()


def _errors(columns: Columns) -> Columns:
    """The 0/1 losses of the settings whose runs all saved their predictions."""
    return {
        label: {seed: replace(c, losses=c.errors()) for seed, c in own.items()}  # type: ignore[arg-type]
        for label, own in columns.items()
        if all(c.errors() is not None for c in own.values())
    }


class Verdicts:
    """The settings compared on one split, by their ``selected`` or else their final models."""

    def __init__(
        self,
        settings: Mapping[str, Sequence[Run]],
        split: str,
        names: Sequence[str],
        selected: bool,
    ) -> None:
        self.split, self.selected, self._names = split, selected, list(dict.fromkeys(names))
        self._seeds_vary, self._columns = not one_seed_each(settings), Columns()
        for label, members in settings.items():
            own = {}
            for seed, run in by_seed(members).items():
                if (column := run.columns(selected).get(split)) is not None:
                    # Values of different losses are not on one scale, so they are not compared.
                    loss = [v for key, v in run.settings.items() if key.startswith("loss.")]
                    identity = f"{column.examples.identity} {run.loss} {loss}"
                    own[seed] = replace(
                        column, examples=replace(column.examples, identity=identity)
                    )
            self._columns |= {label: own} if own else {}

    def _compare(self, columns: Columns, chosen: Sequence[risks.Risk]) -> MethodRisks:
        return compare_methods(columns, chosen, DELTA, RESAMPLES, 0, self._seeds_vary)

    @cached_property
    def _winners(self) -> dict[str, set[str]]:
        if self.split == "train" or not 1 < len(self._columns) <= MAX_MODELS:
            return {}
        grouped = same_groups(c for own in self._columns.values() for c in own.values())
        chosen = []
        for name in self._names:
            with suppress(InputError):  # a user's own risk cannot be made from its name
                chosen += [risk] if not (risk := risks.parse(name)).needs_groups or grouped else []
        found = self._compare(self._columns, risks.resolve(chosen))
        winners = {risk.name: _best(found, risk.name) for risk in chosen}
        if len(errors := _errors(self._columns)) == len(self._columns):
            of_errors = {"accuracy": "mean"} | ({WORST_GROUP: "group_max"} if grouped else {})
            found = self._compare(errors, risks.resolve(list(of_errors.values())))
            winners |= {name: _best(found, risk) for name, risk in of_errors.items()}
        return winners

    def best(self, key: str) -> set[str]:
        return self._winners.get(key, set())

    def worst_groups(self, limit: int) -> tuple[list[str], int]:
        """The groups with the highest mean loss over all runs, and how many groups there are."""
        means = [
            pd.Series(column.losses).groupby(column.examples.groups).mean()
            for own in self._columns.values()
            for column in own.values()
            if column.examples.groups is not None
        ]
        if not means or len(self._columns) > MAX_MODELS:
            return [], 0
        overall = pd.concat(means, axis=1).mean(axis=1).sort_values(ascending=False, kind="stable")
        return list(overall.index[:limit]), len(overall)

    def in_group(self, group: str, key: str) -> tuple[pd.DataFrame, set[str]]:
        """Each setting's mean loss in a group, or for ``accuracy`` its error, and the best ones."""

        def part(column: Column) -> Column | None:
            examples = column.examples
            rows = np.flatnonzero(examples.groups == group)
            weighs = examples.weights is None or examples.weights[rows].any()
            return column.take(rows) if len(rows) and weighs else None

        columns: Columns = {}
        for label, own in (_errors(self._columns) if key == "accuracy" else self._columns).items():
            if parts := {seed: x for seed, c in own.items() if (x := part(c)) is not None}:
                columns[label] = parts
        if not columns:
            return pd.DataFrame(columns=["value", "lower", "upper"], dtype=float), set()
        found = self._compare(columns, [risks.Mean()])
        return found.values.set_index("method")[["value", "lower", "upper"]], _best(found, "mean")
