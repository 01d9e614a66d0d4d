"""Which model or method is best, in words: the answer that an assessment and a sweep lead with."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from riskrun.analysis.comparisons import shortlist
from riskrun.analysis.intervals import level
from riskrun.analysis.methods import ONE_SEED
from riskrun.reports.wording import Units
from riskrun.risks.catalog import built_in


def missing_interval_reason(row: Mapping[str, Any]) -> str:
    """Why a row of risks.csv or methods.csv has no interval, or an empty string if it has one."""
    if np.isfinite([row["lower"], row["upper"]]).any():
        return ""
    return re.sub("^(not earned|cannot tell|says nothing): ", "", row["note"])


@dataclass
class Contenders:
    """Models that are compared, or methods, each of which is a setting's runs over their seeds."""

    #: "model" or "method".
    kind: str
    #: risks.csv or methods.csv, with the further column ``certified``.
    values: pd.DataFrame
    #: comparisons.csv or method_comparisons.csv.
    pairs: pd.DataFrame
    #: The text to show for each name.
    labels: Mapping[str, str]
    units: Units
    delta: float
    #: The names that describe a setting, and so may start with its objective.
    settings: Collection[str]

    def __len__(self) -> int:
        return self.values[self.kind].nunique()

    def ranked(self, risk: str) -> pd.DataFrame:
        """The ``values`` of one risk, the lowest first."""
        return self.values[self.values["risk"] == risk].sort_values("value", kind="stable")

    def pairs_led_by(self, name: str, risk: str) -> pd.DataFrame:
        """The ``pairs`` of one risk in which ``name`` is the lower."""
        return self.pairs.iloc[self._rows_of_pairs.get((name, risk), [])]

    @cached_property
    def _rows_of_pairs(self) -> dict[Any, np.ndarray]:
        return self.pairs.groupby([f"{self.kind}_a", "risk"]).indices

    @cached_property
    def unbeaten(self) -> dict[str, list[str]]:
        """For each risk, the names that no other is shown to beat, the lowest first."""
        listed = shortlist(self.values, self.pairs, self.kind)
        return {risk: list(own[self.kind]) for risk, own in listed.groupby("risk", sort=False)}

    def answers(self, risks: Sequence[str]) -> dict[str, str]:
        """By topic: the best in each of these risks that has values, or the only one's value."""
        lowest = "Lowest " if len(self) > 1 else ""
        return {lowest + self.units.name(x): self._answer(x) for x in risks if x in self.unbeaten}

    def _answer(self, risk: str) -> str:
        if len(self) == 1:
            return self._only_value(risk)
        return self._clear_winner(risk) if len(self.unbeaten[risk]) == 1 else self._no_winner(risk)

    def _spoken(self, name: str) -> str:
        """A label for use in a sentence, where a bare objective would read as the risk."""
        risk = built_in(first := name.split(", ")[0])
        is_objective = name in self.settings and risk is not None and risk.name == first
        return f"objective={self.labels[name]}" if is_objective else self.labels[name]

    def _only_value(self, risk: str) -> str:
        row, units = self.ranked(risk).iloc[0], self.units
        value, lower, upper = units.texts(risk, row[["value"]], row[["lower", "upper"]])
        value = f"The {units.spoken_name(risk)} is {value}" if units.has_root(risk) else value
        if reason := missing_interval_reason(row):
            return f"{value}. It has no interval: {reason}."
        how = "a certified" if row["certified"] else "an approximate"
        return f"{value}, with {how} {level(self.delta)} interval from {lower} to {upper}."

    def _clear_winner(self, risk: str) -> str:
        ranked, units = self.ranked(risk), self.units
        winner, second = map(self._spoken, ranked[self.kind][:2])
        lowest, next_lowest = units.texts(risk, ranked["value"][:2])
        has = f"Its {units.spoken_name(risk)} is" if units.has_root(risk) else "It has"
        if len(ranked) == 2:
            return f"{winner} is better than {second}. {has} {lowest} against {next_lowest}."
        others = "both others" if len(ranked) == 3 else f"all {len(ranked) - 1} others"
        return f"{winner} is better than {others}. {has} {lowest}, and the next {next_lowest}."

    def _no_winner(self, risk: str) -> str:
        """The shortlist, and what is needed to decide it."""
        kind, unbeaten, count = self.kind, self.unbeaten[risk], len(self)
        values = self.ranked(risk).set_index(kind).loc[unbeaten]
        pairs = self.pairs_led_by(unbeaten[0], risk)
        pairs = pairs[pairs[f"{kind}_b"].isin(unbeaten)]
        tied = 1 + int((pairs["difference"].abs() <= 1e-10 * abs(values["value"].min())).sum())
        is_ranked = len(pairs) == len(unbeaten) - 1  # values on different examples have no order

        if not is_ranked:
            why = f"They were not {'all ' * (len(unbeaten) > 2)}evaluated on the same examples."
        elif tied == len(unbeaten):
            why = "Their values are the same."
        elif np.isinf(pairs["upper"]).all():
            why = _no_intervals(values)
        elif kind == "method":
            why = _seeds_needed(pairs["seeds_needed"])
        else:
            why = _examples_needed(pairs["examples_needed"])

        names = [*map(self._spoken, unbeaten)]
        if len(names) < count:
            listed = names if len(names) <= 6 else [*names[:4], f"and {len(names) - 4} more"]
            order = ", lowest first" if is_ranked and tied == 1 else ""
            return f"One of {len(names)}{order}: {'; '.join(listed)}. {why}".rstrip()
        if count == 2:
            return f"Cannot tell {names[0]} from {names[1]}. {why}".rstrip()
        if is_ranked and tied == 1:
            why = f"{names[0]} is the lowest. {why}"
        elif is_ranked and tied < count:
            why = f"{tied} of them tie for the lowest. {why}"
        return f"Cannot tell any of the {count} apart. {why}".rstrip()


def _no_intervals(values: pd.DataFrame) -> str:
    reasons = [*filter(None, map(missing_interval_reason, values.to_dict("records")))]
    if ONE_SEED in reasons:
        return f"There is no interval, as {ONE_SEED}. Train three seeds of each."
    return f"There is no interval{f': {reasons[0]}' if reasons else ''}."


def _examples_needed(needed: pd.Series) -> str:
    if needed.isna().all():
        return ""
    if needed.isna().any():
        return f"Roughly {needed.min():,.0f} examples would shorten the list."
    if needed.max() > 1e9:
        return "Settling it would take over a billion examples."
    return f"Roughly {needed.max():,.0f} examples would settle it."


def _seeds_needed(needed: pd.Series) -> str:
    if np.isfinite(needed).all():
        return f"About {needed.max():,.0f} seeds of each would settle it."
    if np.isfinite(needed).any():
        return f"About {needed.min():,.0f} seeds of each would shorten the list."
    if np.isinf(needed).any():
        return "More seeds alone are unlikely to settle it: the gap is small for so few examples."
    return "More examples may settle it."
