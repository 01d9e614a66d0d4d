"""What an assessment leads with: a few risks, and a sentence or two on each."""

from functools import cached_property

import numpy as np
import pandas as pd

from riskrun.analysis.classifiers import OVER, UNDER
from riskrun.analysis.intervals import level
from riskrun.analysis.result import Assessment
from riskrun.errors import listing
from riskrun.evaluation.loss_table import LossTable
from riskrun.reports import change_tables
from riskrun.reports.answers import best_in_words, in_figures
from riskrun.reports.tables import WARNED
from riskrun.reports.wording import (
    MEAN,
    Units,
    leading_risks,
    loss_label,
    merge_warnings,
    method_label,
)
from riskrun.risks.catalog import has_defaults


def _counts_errors(table: LossTable) -> bool:
    """Whether the loss is 0/1. A file's loss has no name, so its values decide."""
    if table.binary or table.loss:
        return table.binary
    losses = [column.losses for column in table.columns.values()]
    return all(np.isin(own, (0, 1)).all() for own in losses) and any(map(np.any, losses))


def _confidence_of(row: pd.Series, who: str) -> str:
    figures = (
        f"its predictions have a mean probability of {row['confidence']:.1%}, and "
        f"{row['accuracy']:.1%} are right"
    )
    if row["verdict"] in (OVER, UNDER):
        return f"{who} is {row['verdict']}: {figures}."
    return f"{who} is not shown to be over- or under-confident: {figures}."


class Focus:
    """The ``risks`` of an assessment to show first, the ``further`` ones, and their ``units``."""

    def __init__(self, result: Assessment) -> None:
        self.result, table = result, result.table
        self.units = Units(table.loss, _counts_errors(table))
        every = list(result.risks["risk"].unique())
        self.risks = leading_risks(every, table.objectives, self.units.binary)
        rest = [name for name in every if name not in self.risks]
        self.further = [] if self.units.binary else rest
        self.about_rest = f"risks.csv has {len(rest)} more risks." if rest else ""
        if self.units.binary and has_defaults(every):
            self.about_rest += f" They all follow from the {self.units.name(MEAN)}."

    @cached_property
    def names(self) -> dict[str, str]:
        """Each model's, with a mark if its run warned of it."""
        columns = self.result.table.columns
        return {name: f"{name} {WARNED}" if c.warnings else name for name, c in columns.items()}

    @cached_property
    def method_names(self) -> dict[str, str]:
        columns = self.result.table.columns
        return {
            method: f"{method} {WARNED}" if any(columns[name].warnings for name in own) else method
            for method, own in self.result.members.items()
        }

    @cached_property
    def ranked(self) -> list[str]:
        """The models in the order of the first risk."""
        first = self.result.risks[self.result.risks["risk"] == self.risks[0]]
        return list(first.sort_values("value", kind="stable")["model"])

    @property
    def kinds(self) -> list[str]:
        """What is compared first. Methods stand for their runs, but not for any other model."""
        result = self.result
        if not result.compares_methods:
            return ["model"]
        is_all_runs = sum(map(len, result.members.values())) == len(result.table.columns)
        return ["method"] if is_all_runs else ["method", "model"]

    @property
    def is_in_change(self) -> bool:
        """Whether the change since an earlier period has all the values: those of a lone model."""
        change = self.result.periods
        return change is not None and len(self.names) == 1 and not change.of_models.empty

    def compared(self, kind: str) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, str]]:
        """The values, the pairs and the names as shown, of each ``model`` or ``method``."""
        result = self.result
        if kind == "model":
            return result.risks, result.comparisons, self.names
        return result.methods, result.method_comparisons, self.method_names

    def scope(self) -> str:
        columns, units = self.result.table.columns.values(), self.units
        sizes = listing(dict.fromkeys(f"{len(column.losses):,}" for column in columns), 4)
        what = f"Risks of the {loss_label(units.loss)}"
        if units.binary and self.risks == [MEAN]:
            what = f"The {units.name(MEAN)}"
        return f"{what} on {sizes} examples; lower is better. {units.glossary(self.risks)}".strip()

    def warnings(self, limit: int = 4) -> list[str]:
        """What the runs warned of, those on a shortlist first."""
        columns, listed = self.result.table.columns, set(self.result.shortlist["model"])
        ranked = sorted(columns, key=lambda name: name not in listed)
        return merge_warnings({name: columns[name].warnings for name in ranked})[:limit]

    def by_risk(self, kind: str, risks: list[str]) -> dict[str, str]:
        """The best ``model`` or ``method`` in each of the ``risks``, or the only one's figures."""
        values, pairs, names = self.compared(kind)
        values = values[values["risk"].isin(risks)]
        if len(names) == 1:
            sure = level(self.result.delta)
            found = {row["risk"]: in_figures(row, self.units, sure) for _, row in values.iterrows()}
        else:
            names = {
                n: method_label(x) if n in self.result.members else x for n, x in names.items()
            }
            found = best_in_words(values, pairs, kind, names, self.units)
        return {risk: found[risk] for risk in risks}

    def _confidence(self) -> dict[str, str]:
        if (frame := self.result.confidence) is None:
            return {}
        rows = frame.set_index("model")
        first = next(name for name in self.ranked if name in rows.index)
        text = _confidence_of(rows.loc[first], "It" if len(self.names) == 1 else self.names[first])
        if len(rows) > 1:
            over, under = ((rows["verdict"] == verdict).sum() for verdict in (OVER, UNDER))
            text += f" Of {len(rows)} models, {over} are found {OVER} and {under} {UNDER}."
        return {"Confidence": text}

    def answers(self, models: int) -> dict[str, str]:
        """By topic. The change since an earlier period is told for at most so many ``models``."""
        found, change = {}, self.result.periods
        if change is not None:
            found = change_tables.answers(change, self.risks, self.units, models)
        for kind in () if self.is_in_change else self.kinds:
            best = "Lowest " if len(self.compared(kind)[2]) > 1 else ""
            among = ", over seeds" if kind == "method" and len(self.kinds) > 1 else ""
            for risk, text in self.by_risk(kind, self.risks).items():
                found[f"{best}{self.units.name(risk)}{among}"] = text
        return found | self._confidence()
