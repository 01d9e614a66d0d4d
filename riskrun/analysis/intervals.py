"""Confidence intervals for the risks in a loss table. All commands get them from :func:`estimate`.

An interval is *certified* if the loss is bounded and the examples are independent, and else it is
*approximate*. Models with the same examples form a *cohort*, and only those are compared.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from riskrun import bounds, risks
from riskrun.analysis.keys import ConfidenceKeys, IntervalKeys
from riskrun.analysis.resampling import (
    describe_units,
    inflation_of,
    resampled_units,
    with_common_units,
)
from riskrun.bounds.approximate import (
    MAX_RESAMPLES,
    MIN_EXAMPLES,
    Bootstrap,
    bootstrap,
    resamples_needed,
)
from riskrun.bounds.bands import CertifiedMethod
from riskrun.bounds.certifier import Certifier
from riskrun.bounds.means import needs_no_bound
from riskrun.data.examples import ModelLosses
from riskrun.errors import InputError, amount, listing
from riskrun.evaluation.loss_table import LossTable, same_groups
from riskrun.risks import Risk

CANNOT_TELL = "cannot tell"
DEPENDENT = "the examples are not independent, which only method=bootstrap allows for"
TOO_FEW = f"fewer than {MIN_EXAMPLES} examples or too few clusters determine it, or it never varies"


class Interval(NamedTuple):
    """A value and its confidence interval. An end that is not known is infinite."""

    value: float
    lower: float = -np.inf
    upper: float = np.inf


def confine(table: LossTable, keys: ConfidenceKeys) -> tuple[LossTable, float | None, int]:
    """Check or clip the losses to their bound, and give a cohort's models the same clusters.

    Returns the resulting table, the bound, and the number of models that were evaluated.
    """
    table, bound = with_common_units(table), keys.loss_bound or table.bound
    if bound is None and keys.clip:
        raise InputError("clip=true needs loss_bound, the value to clip at.")
    count = max(len(table.columns), table.candidates, keys.candidates or 0)
    return (table if bound is None else table.bounded(bound, keys.clip)), bound, count


def level(delta: float) -> str:
    """The confidence level 1 − ``delta`` in words, such as ``95%``."""
    return f"{100 * (1 - delta):.10g}%"


@dataclass
class Intervals:
    """``values[model, risk]`` and ``ends[model, risk, 2]``, in the order of ``table``.

    ``uppers[a, b, risk]`` is the upper end for the difference a − b. ``reasons`` maps each model
    that gets no intervals to why. ``methods`` has each risk's method, since quantiles and
    exceedances are certified even when ``method`` is the bootstrap.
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
    #: For each model whose intervals come from a confidence band on its CDF: the band's lower edge.
    floors: dict[str, np.ndarray] = field(default_factory=dict)
    #: The part of delta that was spent on bounding all the groups' means.
    groups_delta: float = 0.0
    #: For each model, the part of delta that was spent on one group's mean.
    group_deltas: dict[str, float] = field(default_factory=dict)

    def of(self, model: int = 0, risk: int = 0) -> Interval:
        """One model's risk. Both are given by position."""
        return Interval(self.values[model, risk], *self.ends[model, risk])

    def difference(self, a: int = 0, b: int = 1, risk: int = 0) -> Interval:
        """Model ``a``'s risk minus model ``b``'s."""
        value = self.values[a, risk] - self.values[b, risk]
        return Interval(value, -self.uppers[b, a, risk], self.uppers[a, b, risk])

    def positions(self, certified: bool) -> list[int]:
        """The positions of the certified risks, or of the approximate ones."""
        return [r for r, method in enumerate(self.methods) if (method != "bootstrap") == certified]

    def cohorts(self) -> list[list[int]]:
        """The positions of the models that get intervals, grouped by their examples."""
        at = {name: m for m, name in enumerate(self.table.columns) if name not in self.reasons}
        found = [[at[name] for name in cohort if name in at] for cohort in self.table.cohorts()]
        return [cohort for cohort in found if cohort]

    def columns(self, cohort: list[int]) -> list[ModelLosses]:
        columns = list(self.table.columns.values())
        return [columns[m] for m in cohort]

    def _notes(self, risk: int) -> list[str]:
        """For each model, why its interval is missing, approximate or uninformative."""
        method, least, most = self.methods[risk], -np.inf, np.inf
        if method != "bootstrap" and self.bound is not None:
            least, most = bounds.risk_range(self.risks[risk], self.bound)
        elif isinstance(self.risks[risk], risks.Exceedance):
            least, most = 0.0, 1.0

        def note(name: str, lower: float, upper: float) -> str:
            if name in self.reasons:
                return f"not earned: {self.reasons[name]}"
            if method == "bootstrap":
                return "approximate" if np.isfinite(upper) else f"{CANNOT_TELL}: {TOO_FEW}"
            if not np.isfinite(upper) and self.bound is not None:
                return "says nothing: this method has no bound for this risk"
            slack = 1e-9 * (most - least) if np.isfinite(most - least) else 0.0
            if upper >= most - slack:
                return "says nothing" if lower <= least + slack else "the upper bound says nothing"
            return "the lower bound says nothing" if lower <= least + slack else ""

        return [note(name, *self.ends[m, risk]) for m, name in enumerate(self.table.columns)]

    def frame(self) -> pd.DataFrame:
        """``risks.csv``."""
        notes = [self._notes(r) for r in range(len(self.risks))]
        rows = [
            (name, risk.name, self.values[m, r], *self.ends[m, r], self.methods[r], notes[r][m])
            for m, name in enumerate(self.table.columns)
            for r, risk in enumerate(self.risks)
        ]
        return pd.DataFrame(
            rows, columns=["model", "risk", "value", "lower", "upper", "method", "note"]
        )

    def _guarantee(self) -> list[str]:
        sure = f"probability at least {level(self.delta)}"
        counted = f"at most {self.candidates:,} model(s) were looked at"
        if self.method != "bootstrap":
            bound = amount(self.bound, 6) if self.bound else ""
            known = bound and f"a loss known beforehand to lie in [0, {bound}], "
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
            "Approximate bootstrap intervals, with no guarantee: each interval aims at "
            f"{level(self.delta)} on its own, and the comparisons aim at {level(self.delta)} for "
            "all pairs and risks together."
        )
        cohorts = [self.columns(cohort) for cohort in self.cohorts()]
        units = [*dict.fromkeys(filter(None, map(describe_units, cohorts)))]
        if (factor := max(map(inflation_of, cohorts))) > 1:
            is_pooled = any(cohort[0].examples.folds is not None for cohort in cohorts)
            why = "the folds share training rows" if is_pooled else "these examples chose the model"
            return [text, f"They are {factor:.2g} times as wide as usual, because {why}.", *units]
        if units:
            return [text, *units, "The models must have been fixed without seeing these examples."]
        return [
            text,
            "They assume independent examples from the population of interest, and models that "
            "were fixed without seeing them.",
            "Leave out method=bootstrap for certified ones."
            if self.bound
            else "A bounded loss, or loss_bound with clip=true, gets certified ones.",
        ]

    def statement(self) -> str:
        """What the intervals guarantee and assume, in plain sentences."""
        sentences = self._guarantee() if self.cohorts() else []
        for reason in dict.fromkeys(self.reasons.values()):
            names = [name for name in self.reasons if self.reasons[name] == reason]
            whom = "" if len(names) == len(self.values) else f" for {listing(names, 4)}"
            sentences.append(f"No interval is earned{whom}, because {reason}.")
        return " ".join([*sentences, *self.remarks, *self.table.caveats])


def risk_values(models: Iterable[ModelLosses], chosen: Sequence[Risk]) -> np.ndarray:
    """``[model, risk]``."""
    return np.array([[*map(float, risks.evaluate(chosen, x.sample()).values())] for x in models])


def absent_groups(model: ModelLosses, known_groups: Sequence[str]) -> list[str]:
    """The known groups that a model with groups has no example of."""
    groups = model.examples.groups
    return [] if groups is None else sorted(set(known_groups) - set(groups))


def resample(
    models: Sequence[ModelLosses],
    chosen: Sequence[Risk],
    count: int,
    seed: int,
    known_groups: Sequence[str] = (),
) -> Bootstrap:
    """The bootstrap of models that share their examples."""
    losses, examples = np.stack([model.losses for model in models]), models[0].examples
    units, inflation = resampled_units(models), inflation_of(models)
    result = bootstrap(losses, chosen, count, seed, examples.groups, units, inflation)
    of_groups = [risk.needs_groups for risk in chosen]
    if any(of_groups) and absent_groups(models[0], known_groups):
        result.thin |= of_groups
    return result


def within_range(
    ends: np.ndarray, models: Sequence[ModelLosses], chosen: Sequence[Risk], bound: float | None
) -> np.ndarray:
    """Approximate ``ends[model, risk, 2]``, clipped to what the risks of such losses can be."""
    ends = ends.copy()
    if min(model.losses.min() for model in models) >= 0:
        for r, risk in enumerate(chosen):
            if risk.monotone and (known := np.isfinite(ends[:, r, 0])).any():
                least, most = bounds.risk_range(risk, bound or 1.0)
                ends[known, r] = ends[known, r].clip(least, most if bound else None)
    return ends


def _approximate(result: Intervals, keys: IntervalKeys, compared: int) -> None:
    """Fill in the approximate intervals. Each cohort's differences get delta / ``compared``."""
    result.resamples = max(keys.resamples, needed := resamples_needed(result.delta))
    if needed > keys.resamples:
        result.remarks.append(f"delta={result.delta:g} took {needed:,} resamples.")
    at = result.positions(certified=False)
    chosen = [result.risks[r] for r in at]
    known = result.table.known_groups
    for cohort in result.cohorts():
        columns = result.columns(cohort)
        draws = resample(columns, chosen, result.resamples, keys.seed, known)
        ends = draws.intervals(result.delta)
        result.ends[np.ix_(cohort, at)] = within_range(ends, columns, chosen, result.bound)
        if compared and len(cohort) > 1:
            values = result.values[np.ix_(cohort, at)]
            margins = draws.margins(result.delta / compared)
            result.uppers[np.ix_(cohort, cohort, at)] = values[:, None] - values + margins


def _certify(
    result: Intervals, delta: float, compare: bool, mean_deltas: Mapping[str, float]
) -> None:
    """Fill in the certified intervals."""
    table, at = result.table, result.positions(certified=True)
    chosen, method = [result.risks[r] for r in at], cast(CertifiedMethod, result.methods[at[0]])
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
        absent = [] if groups is None else absent_groups(columns[0], table.known_groups)
        losses = np.stack([column.losses for column in columns])
        found = certifier.certify(losses, groups, len(absent))
        result.ends[np.ix_(cohort, at)], result.uppers[np.ix_(cohort, cohort, at)] = found
        if (floor := certifier.floor(losses)) is not None:
            result.floors |= dict.fromkeys(names, floor)
        if groups is not None:
            result.groups_delta = certifier.share
            result.group_deltas |= dict.fromkeys(names, certifier.share / len({*groups, *absent}))


def check_method(asked: str | None, is_bounded: bool) -> None:
    """Refuse a certified method for a loss with no known bound."""
    if asked not in (None, "bootstrap") and not is_bounded:
        raise InputError(
            f"method={asked} needs loss_bound, a limit on the loss that is known beforehand; the "
            "largest loss seen is not one. Set loss_bound=D (with clip=true for an unbounded "
            "loss), or use method=bootstrap."
        )


def _method(risk: Risk, asked: str | None, is_bounded: bool, is_dependent: bool) -> str:
    if asked is None and is_dependent:
        return "bootstrap"
    if asked in (None, "band") and needs_no_bound(risk):
        return "band"
    check_method(asked, is_bounded)
    return asked or ("band" if is_bounded else "bootstrap")


def estimate(
    table: LossTable,
    chosen: list[Risk],
    keys: IntervalKeys | None = None,
    compare: bool = False,
    tables: int = 1,
    whole: Intervals | None = None,
) -> Intervals:
    """The ``chosen`` risks of every model in ``table``, with their intervals.

    With ``compare``, the differences between models get intervals too.

    If you call this once for each group of examples, pass the number of calls as ``tables``. Delta
    is divided among them, so that all their intervals hold at once. Pass the result for all the
    examples as ``whole``, so that its bounds on the groups' means are reused.
    """
    keys, reasons = keys or IntervalKeys(), table.reasons()
    table, bound, count = confine(table, keys)
    dependent = [n for n, c in table.columns.items() if c.examples.dependent and n not in reasons]
    methods = [_method(risk, keys.method, bound is not None, bool(dependent)) for risk in chosen]
    method = "bootstrap" if "bootstrap" in methods else methods[0]
    if method != "bootstrap":
        reasons |= dict.fromkeys(dependent, DEPENDENT)
    elif resamples_needed(keys.delta) > MAX_RESAMPLES:
        few = f"no bootstrap of up to {MAX_RESAMPLES:,} resamples supports delta={keys.delta:g}"
        reasons = dict.fromkeys(table.columns, few) | reasons
    values = risk_values(table.columns.values(), chosen)
    if any(risk.needs_groups for risk in chosen) and not same_groups(table.columns.values()):
        raise InputError(
            "These models share their examples but not their groups, so a group risk would not "
            "compare them. Name the groups for all with group=COLUMN."
        )
    ends = np.full((*values.shape, 2), [-np.inf, np.inf])
    uppers = np.full((len(values), *values.shape), np.inf)
    result = Intervals(
        table, chosen, method, bound, count, keys.delta, values, ends, uppers, reasons, methods
    )
    for cohort in result.cohorts() if any(risk.needs_groups for risk in chosen) else ():
        if absent := absent_groups(result.columns(cohort)[0], table.known_groups):
            result.remarks.append(
                f"These examples have none of the group(s) {listing(absent, 5)}. A group risk's "
                "value leaves them out, and its bounds allow for any loss in them."
            )
    compared = sum(len(cohort) > 1 for cohort in result.cohorts()) if compare else 0
    if result.cohorts() and method == "bootstrap":
        _approximate(result, keys, compared * tables)
    if result.cohorts() and result.positions(certified=True):
        spent, mean_deltas = (whole.groups_delta, whole.group_deltas) if whole else (0.0, {})
        _certify(result, (keys.delta - spent) / tables, compared > 0, mean_deltas)
    return result
