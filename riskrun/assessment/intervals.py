"""Every risk of every model with its interval, and what those intervals promise."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskrun import bounds, risks
from riskrun.assessment.loss_table import LossTable
from riskrun.bounds.bootstrap import MIN_CARRIERS
from riskrun.errors import InputError
from riskrun.keys.assessment import AssessSettings, Confidence
from riskrun.risks import Risk


def confine(table: LossTable, keys: Confidence) -> tuple[LossTable, float | None, int]:
    """The table within its bound, D if it is known, and the number of models to count."""
    bound = keys.loss_bound or table.bound
    if bound is None and keys.clip:
        raise InputError("clip=true needs loss_bound, the value to clip at.")
    count = max(len(table.columns), table.candidates, keys.candidates or 0)
    return (table if bound is None else table.bounded(bound, keys.clip)), bound, count


@dataclass
class Intervals:
    """``values[model, risk]`` and ``ends[model, risk, 2]``, in the order of ``table``.

    ``margins[a, b, risk]`` holds the bootstrap's half-widths for differences.
    """

    table: LossTable
    risks: list[Risk]
    method: str
    bound: float | None
    candidates: int
    delta: float
    values: np.ndarray
    ends: np.ndarray
    margins: np.ndarray | None = None

    def note(self, model: int, risk: int) -> str:
        lower, upper = self.ends[model, risk]
        if self.table.unearned:
            return f"not earned: {self.table.unearned}"
        if self.method == "bootstrap":
            thin = f"cannot tell: fewer than {MIN_CARRIERS} examples carry it, or no spread"
            return "approximate" if np.isfinite(upper) else thin
        if not np.isfinite(upper):
            return "says nothing: this method has no bound for this risk"
        assert self.bound is not None
        least, most = bounds.risk_range(self.risks[risk], self.bound)
        slack = 1e-9 * (most - least)
        if upper >= most - slack:
            return "says nothing" if lower <= least + slack else "the upper bound says nothing"
        return "the lower bound says nothing" if lower <= least + slack else ""

    def frame(self) -> pd.DataFrame:
        rows = [
            (name, risk.name, self.values[m, r], *self.ends[m, r], self.method, self.note(m, r))
            for m, name in enumerate(self.table.columns)
            for r, risk in enumerate(self.risks)
        ]
        return pd.DataFrame(
            rows, columns=["model", "risk", "value", "lower", "upper", "method", "note"]
        )

    def statement(self) -> str:
        """What the intervals guarantee and assume, in plain sentences."""
        level = f"{100 * (1 - self.delta):.10g}%"
        if self.table.unearned:
            text = f"No interval is earned, because {self.table.unearned}."
        elif self.method == "bootstrap":
            text = (
                f"Approximate bootstrap intervals, with no guarantee: each risk's aims at {level} "
                f"on its own, and the comparisons aim at {level} for all pairs and risks together. "
                "They assume independent examples from the population of interest, and models "
                "that were fixed without seeing them. A bounded loss, or loss_bound with "
                "clip=true, earns certified ones."
            )
        else:
            text = (
                f"With probability at least {level}, all these intervals hold at once, for every "
                f"risk and model (method {self.method}). This assumes independent examples from "
                f"the population of interest, a loss known beforehand to lie in [0, {self.bound:g}]"
                f", and that at most {self.candidates:,} model(s) were looked at, each fixed "
                "without seeing these examples."
            )
        return " ".join([text, *self.table.caveats])


def estimate(table: LossTable, chosen: list[Risk], settings: AssessSettings) -> Intervals:
    method, delta = settings.resolve_method(table.bound), settings.delta
    table, bound, count = confine(table, settings)
    names, columns = list(table.columns), list(table.columns.values())
    values = np.array(
        [[float(value) for value in risks.evaluate(chosen, c.sample()).values()] for c in columns]
    )
    ends = np.full((*values.shape, 2), [-np.inf, np.inf])
    result = Intervals(table, chosen, method, bound, count, delta, values, ends)
    if table.unearned:
        return result
    if method == "bootstrap":
        result.margins = np.full((len(names), *values.shape), np.inf)
        cohorts = table.cohorts()
        compared = max(1, sum(len(cohort) > 1 for cohort in cohorts))
        for cohort in cohorts:
            at = [names.index(name) for name in cohort]
            draws = bounds.bootstrap(
                table.matrix(cohort), chosen, settings.resamples, settings.seed
            )
            ends[at] = draws.intervals(delta)
            result.margins[np.ix_(at, at)] = draws.margins(delta / compared)
        return result
    assert bound is not None
    for m, column in enumerate(columns):
        ends[m] = bounds.certified_intervals(column.losses, chosen, bound, method, count, delta)  # type: ignore[arg-type]
    return result
