"""Every risk of every model with its interval, and what those intervals promise."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import pandas as pd

from riskrun import bounds, risks
from riskrun.analysis.resampling import describe_units, resample, within_range
from riskrun.bounds.bands import Certified
from riskrun.bounds.bootstrap import MAX_RESAMPLES, resamples_needed
from riskrun.bounds.certifier import Certifier
from riskrun.bounds.single import needs_no_bound
from riskrun.bounds.support import MIN_CARRIERS
from riskrun.errors import InputError, listing
from riskrun.evaluation.loss_table import LossTable, ModelLosses, same_groups
from riskrun.keys.assessment import AssessSettings, Confidence
from riskrun.risks import Risk

DEPENDENT = "the examples are not independent, which only method=bootstrap allows for"
POOLED = (
    "The folds share training rows, so the intervals are too narrow for a method that overfits "
    "heavily."
)
TOO_FEW = f"fewer than {MIN_CARRIERS} examples or too few clusters carry it, or no spread"


def confine(table: LossTable, keys: Confidence) -> tuple[LossTable, float | None, int]:
    """The table within its bound, D if it is known, and the number of models to count."""
    bound = keys.loss_bound or table.bound
    if bound is None and keys.clip:
        raise InputError("clip=true needs loss_bound, the value to clip at.")
    count = max(len(table.columns), table.candidates, keys.candidates or 0)
    return (table if bound is None else table.bounded(bound, keys.clip)), bound, count


def level(delta: float) -> str:
    return f"{100 * (1 - delta):.10g}%"


@dataclass
class Intervals:
    """``values[model, risk]`` and ``ends[model, risk, 2]``, in the order of ``table``.

    ``uppers[a, b, risk]`` is the upper end for the difference a − b. ``reasons`` says why each
    model that has no intervals has none. ``methods`` has each risk's own method: beside a
    bootstrap, those that need no bound on the loss are certified.
    """

    table: LossTable
    risks: list[Risk]
    method: str
    bound: float | None
    candidates: int
    delta: float
    values: np.ndarray
    ends: np.ndarray
    uppers: np.ndarray
    reasons: dict[str, str]
    methods: list[str]
    resamples: int = 0
    remarks: list[str] = field(default_factory=list)
    #: The floor of the band behind each model's intervals, if there is one.
    floors: dict[str, np.ndarray] = field(default_factory=dict)
    #: What bounding the groups' means took of delta, and each model's level for one group.
    on_groups: float = 0.0
    group_deltas: dict[str, float] = field(default_factory=dict)

    def positions(self, certified: bool) -> list[int]:
        """Those of the risks that are certified, or of those that are not."""
        return [r for r, method in enumerate(self.methods) if (method != "bootstrap") == certified]

    def cohorts(self) -> list[list[int]]:
        """The positions of the models that get intervals, by the examples that they share."""
        at = {name: m for m, name in enumerate(self.table.columns) if name not in self.reasons}
        found = [[at[name] for name in cohort if name in at] for cohort in self.table.cohorts()]
        return [cohort for cohort in found if cohort]

    def columns(self, cohort: list[int]) -> list[ModelLosses]:
        columns = list(self.table.columns.values())
        return [columns[m] for m in cohort]

    def _notes(self, risk: int) -> list[str]:
        method, least, most = self.methods[risk], -np.inf, np.inf
        if method != "bootstrap" and self.bound is not None:
            least, most = bounds.risk_range(self.risks[risk], self.bound)
        elif isinstance(self.risks[risk], risks.Exceedance):
            least, most = 0.0, 1.0

        def note(name: str, lower: float, upper: float) -> str:
            if name in self.reasons:
                return f"not earned: {self.reasons[name]}"
            if method == "bootstrap":
                return "approximate" if np.isfinite(upper) else f"cannot tell: {TOO_FEW}"
            if not np.isfinite(upper) and self.bound is not None:
                return "says nothing: this method has no bound for this risk"
            slack = 1e-9 * (most - least) if np.isfinite(most - least) else 0.0
            if upper >= most - slack:
                return "says nothing" if lower <= least + slack else "the upper bound says nothing"
            return "the lower bound says nothing" if lower <= least + slack else ""

        return [note(name, *self.ends[m, risk]) for m, name in enumerate(self.table.columns)]

    def frame(self) -> pd.DataFrame:
        notes = [self._notes(r) for r in range(len(self.risks))]
        rows = [
            (name, risk.name, self.values[m, r], *self.ends[m, r], self.methods[r], notes[r][m])
            for m, name in enumerate(self.table.columns)
            for r, risk in enumerate(self.risks)
        ]
        return pd.DataFrame(
            rows, columns=["model", "risk", "value", "lower", "upper", "method", "note"]
        )

    def _promise(self) -> list[str]:
        sure = f"probability at least {level(self.delta)}"
        counted = f"at most {self.candidates:,} model(s) were looked at"
        if self.method != "bootstrap":
            known = f"a loss known beforehand to lie in [0, {self.bound:g}], " if self.bound else ""
            return [
                f"With {sure}, all these intervals hold at once, for every risk and model (method "
                f"{self.method}). This assumes independent examples from the population of "
                f"interest, {known}and that {counted}, each fixed without seeing these examples."
            ]
        if not (names := [self.risks[r].name for r in self.positions(certified=True)]):
            return self._approximation()
        return [
            *self._approximation(),
            f"Those of {listing(names, 4)} need no bound, and hold together with {sure} if "
            f"{counted}.",
        ]

    def _approximation(self) -> list[str]:
        text = (
            "Approximate bootstrap intervals, with no guarantee: each risk's aims at "
            f"{level(self.delta)} on its own, and the comparisons aim at {level(self.delta)} for "
            "all pairs and risks together."
        )
        units = [describe_units(self.columns(cohort)) for cohort in self.cohorts()]
        if any(column.examples.folds for column in self.table.columns.values()):
            return [text, *dict.fromkeys(filter(None, units)), POOLED]
        if any(units):
            fixed = "The models must have been fixed without seeing these examples."
            return [text, *dict.fromkeys(filter(None, units)), fixed]
        return [
            text,
            "They assume independent examples from the population of interest, and models that "
            "were fixed without seeing them.",
            "Leave out method=bootstrap for certified ones."
            if self.bound
            else "A bounded loss, or loss_bound with clip=true, earns certified ones.",
        ]

    def statement(self) -> str:
        """What the intervals guarantee and assume, in plain sentences."""
        sentences = self._promise() if self.cohorts() else []
        for reason in dict.fromkeys(self.reasons.values()):
            names = [name for name in self.reasons if self.reasons[name] == reason]
            whom = "" if len(names) == len(self.values) else f" for {listing(names, 4)}"
            sentences.append(f"No interval is earned{whom}, because {reason}.")
        return " ".join([*sentences, *self.remarks, *self.table.caveats])


def _approximate(result: Intervals, settings: AssessSettings, compared: int) -> None:
    result.resamples = max(settings.resamples, needed := resamples_needed(result.delta))
    if needed > settings.resamples:
        result.remarks.append(f"delta={result.delta:g} took {needed:,} resamples.")
    at = result.positions(certified=False)
    chosen = [result.risks[r] for r in at]
    for cohort in result.cohorts():
        columns = result.columns(cohort)
        draws = resample(columns, chosen, result.resamples, settings.seed)
        ends = draws.intervals(result.delta)
        result.ends[np.ix_(cohort, at)] = within_range(ends, columns, chosen, result.bound)
        if compared and len(cohort) > 1:
            values = result.values[np.ix_(cohort, at)]
            margins = draws.margins(result.delta / compared)
            result.uppers[np.ix_(cohort, cohort, at)] = values[:, None] - values + margins


def _certify(
    result: Intervals, delta: float, compare: bool, mean_deltas: Mapping[str, float]
) -> None:
    table, at = result.table, result.positions(certified=True)
    chosen, method = [result.risks[r] for r in at], cast(Certified, result.methods[at[0]])
    for cohort in result.cohorts():
        columns, names = result.columns(cohort), [list(table.columns)[m] for m in cohort]
        certifier = Certifier(
            chosen,
            result.bound,
            method,
            result.candidates,
            delta,
            compare,
            table.binary,
            mean_deltas.get(names[0]),
        )
        groups = columns[0].examples.groups if certifier.of_means else None
        present = set() if groups is None else set(groups)
        absent = sorted(set(table.known_groups) - present) if present else []
        losses = np.stack([column.losses for column in columns])
        found = certifier.certify(losses, groups, len(absent))
        result.ends[np.ix_(cohort, at)], result.uppers[np.ix_(cohort, cohort, at)] = found
        if (floor := certifier.floor(losses)) is not None:
            result.floors |= dict.fromkeys(names, floor)
        if present:
            result.on_groups = certifier.share
            result.group_deltas |= dict.fromkeys(names, certifier.share / len({*present, *absent}))
        if absent:
            result.remarks.append(
                f"These examples have none of the group(s) {listing(absent, 5)}, which a group "
                "risk's value leaves out, and its bounds allow to be anything."
            )


def _methods(
    table: LossTable, chosen: list[Risk], settings: AssessSettings, is_dependent: bool
) -> list[str]:
    """Each risk's method."""
    if settings.method is None and is_dependent:
        return ["bootstrap"] * len(chosen)
    return [
        "band"
        if needs_no_bound(risk) and settings.method in (None, "band")
        else settings.resolve_method(table.bound)
        for risk in chosen
    ]


def estimate(
    table: LossTable,
    chosen: list[Risk],
    settings: AssessSettings,
    compare: bool = False,
    tables: int = 1,
    whole: Intervals | None = None,
) -> Intervals:
    """With ``compare``, a part of delta goes to the differences between the models.

    What holds for all models at once also holds for so many ``tables`` at once. If those are the
    groups of a ``whole`` that has bounded their means, the means get those same bounds.
    """
    reasons = table.reasons()
    dependent = [n for n, c in table.columns.items() if c.examples.dependent and n not in reasons]
    methods = _methods(table, chosen, settings, bool(dependent))
    method = "bootstrap" if "bootstrap" in methods else methods[0]
    if method != "bootstrap":
        reasons |= dict.fromkeys(dependent, DEPENDENT)
    elif resamples_needed(settings.delta) > MAX_RESAMPLES:
        few = f"no bootstrap of up to {MAX_RESAMPLES:,} resamples supports delta={settings.delta:g}"
        reasons = dict.fromkeys(table.columns, few) | reasons
    table, bound, count = confine(table, settings)
    values = np.array(
        [[*map(float, risks.evaluate(chosen, c.sample()).values())] for c in table.columns.values()]
    )
    if any(risk.needs_groups for risk in chosen) and not same_groups(table.columns.values()):
        raise InputError(
            "These models share their examples but not their groups, so a group risk would not "
            "compare them. Name the groups for all with group=COLUMN."
        )
    ends = np.full((*values.shape, 2), [-np.inf, np.inf])
    uppers = np.full((len(values), *values.shape), np.inf)
    result = Intervals(
        table, chosen, method, bound, count, settings.delta, values, ends, uppers, reasons, methods
    )
    compared = sum(len(cohort) > 1 for cohort in result.cohorts()) if compare else 0
    if result.cohorts() and method == "bootstrap":
        _approximate(result, settings, compared * tables)
    if result.cohorts() and result.positions(certified=True):
        spent, mean_deltas = (whole.on_groups, whole.group_deltas) if whole else (0.0, {})
        _certify(result, (settings.delta - spent) / tables, compared > 0, mean_deltas)
    return result
