"""Which settings of a report are best: the lowest, and those that it is not shown to beat."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from riskrun import risks
from riskrun.analysis.compare import BETTER
from riskrun.analysis.methods import MethodRisks, compare_methods
from riskrun.evaluation.loss_table import MAX_MODELS, ModelLosses, same_groups
from riskrun.reports.collect import Run, by_seed
from riskrun.reports.wording import as_risk
from riskrun.training.metrics import WORST_GROUP

DELTA, RESAMPLES = 0.05, 200
Columns = dict[str, dict[Any, ModelLosses]]


def one_seed_each(settings: Mapping[str, Sequence[Run]]) -> bool:
    return all(len(by_seed(members)) == 1 for members in settings.values())


def scale_of(run: Run, split: str) -> str:
    """What runs must share for their values to be compared: the examples, and the loss."""
    column = run.columns(selected=False).get(split)
    loss = [value for key, value in run.settings.items() if key.startswith("loss.")]
    return f"{'' if column is None else column.examples.identity} {run.loss} {loss}"


def _best(found: MethodRisks, risk: str) -> set[str]:
    """All that no other beats, on whichever examples. Where that is everyone, it is no one."""
    pairs = found.comparisons
    beaten = set(pairs["method_b"][(pairs["risk"] == risk) & (pairs["verdict"] == BETTER)])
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
                    identity = scale_of(run, split)
                    own[seed] = replace(
                        column, examples=replace(column.examples, identity=identity)
                    )
            self._columns |= {label: own} if own else {}

    def _compare(self, columns: Columns, chosen: Sequence[risks.Risk]) -> MethodRisks:
        return compare_methods(columns, chosen, DELTA, RESAMPLES, 0, self._seeds_vary)

    @cached_property
    def _grouped(self) -> bool:
        return same_groups(c for own in self._columns.values() for c in own.values())

    @cached_property
    def compared(self) -> MethodRisks | None:
        """The intervals and the verdicts, on a held-out split."""
        known = [risk for name in self._names if (risk := as_risk(name)) is not None]
        chosen = [risk for risk in known if not risk.needs_groups or self._grouped]
        if self.split == "train" or not (chosen and 0 < len(self._columns) <= MAX_MODELS):
            return None
        return self._compare(self._columns, risks.resolve(chosen))

    @cached_property
    def _winners(self) -> dict[str, set[str]]:
        if len(self._columns) < 2 or (found := self.compared) is None:
            return {}
        winners = {name: _best(found, name) for name in found.values["risk"].unique()}
        if len(errors := _errors(self._columns)) == len(self._columns):
            of_errors = {"accuracy": "mean"} | ({WORST_GROUP: "group_max"} if self._grouped else {})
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

        def part(column: ModelLosses) -> ModelLosses | None:
            examples = column.examples
            rows = np.flatnonzero(examples.groups == group)
            weighs = examples.weights is None or examples.weights[rows].any()
            return column.take(rows) if len(rows) and weighs else None

        columns: Columns = {}
        for label, own in (_errors(self._columns) if key == "accuracy" else self._columns).items():
            if parts := {seed: x for seed, c in own.items() if (x := part(c)) is not None}:
                columns[label] = parts
        if not columns:
            return pd.DataFrame(columns=["value", "lower", "upper", "note"], dtype=float), set()
        found = self._compare(columns, [risks.Mean()])
        return found.values.set_index("method"), _best(found, "mean")
