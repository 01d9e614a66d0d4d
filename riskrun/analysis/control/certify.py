"""Certifying a rule on calibration rows.

:func:`certify` fits what the rule needs on *tuning rows*, and then tests thresholds on separate
*calibration rows*, so that nothing is tested on the rows that it was fitted to.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from riskrun.analysis.control.constraint import (
    CLASS,
    GROUP,
    PREDICTION,
    EmpiricalRisk,
    RiskConstraint,
    RuleData,
    outputs_of,
)
from riskrun.analysis.control.search import (
    ThresholdSearch,
    ThresholdTest,
    cost_at,
    describe_failure,
    make_searches,
    run_searches,
    threshold_of,
)
from riskrun.analysis.control.target_range import find_range
from riskrun.analysis.control.thresholds import choose_thresholds
from riskrun.analysis.intervals import level
from riskrun.data.examples import WEIGHTED
from riskrun.errors import InputError, NotCertified
from riskrun.evaluation.predictions import NO_DEPENDENCE, Predictions
from riskrun.models.error_model import ErrorModel
from riskrun.models.rules import Rule
from riskrun.progress import log

#: If there are no tuning rows, this share of the calibration rows is set aside for tuning.
TUNING_SHARE = 1 / 10
#: The larger share set aside for an error model, and the fewest calibration rows at which it
#: applies.
ERROR_MODEL_SHARE, ERROR_MODEL_MIN_ROWS = 1 / 3, 300
#: If a column of ``each=`` has more numbers than this, a failure suggests ranges of them.
FEW_NUMBERS = 12
#: ``limits.csv`` has the cost at these multiples of the limit.
LIMIT_FACTORS = (1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1, 5 / 4, 3 / 2, 2, 3, 4)


@dataclass
class CertifiedRule:
    """A ``rule`` with its threshold, and how that was found."""

    rule: Rule
    constraint: RiskConstraint
    data: RuleData
    #: How many models were evaluated on the calibration rows. Delta is divided among them.
    candidates: int
    #: One search, or one for each group, and the test that passed in each.
    searches: list[ThresholdSearch]
    tests: list[ThresholdTest]
    #: Sentences on what was chosen or guessed for the rule.
    choices: list[str] = field(default_factory=list)

    @property
    def risk(self) -> EmpiricalRisk:
        return self.searches[0].risk

    @property
    def is_approximate(self) -> bool:
        return self.risk.in_time

    @cached_property
    def table(self) -> pd.DataFrame:
        """``control.csv``: the figures on all the calibration rows, and then in each group."""
        risk = self.risk
        rows = [
            (group, test.threshold, risk.value(group, test.threshold), risk.upper(group, *test))
            for search, test in zip(self.searches, self.tests, strict=True)
            for group in search.groups
        ]
        # With a threshold for each group, the overall risk is at most the worst group's.
        if np.ndim(self.rule.threshold):
            losses = np.concatenate([risk.losses(group, t) for group, t, _, _ in rows])
            value, upper = float(self.constraint.risk(losses)), max(row[3] for row in rows)
            rows.insert(0, (risk.groups[0], np.nan, value, upper))
        table = pd.DataFrame(
            [(group.name, len(group.rows), *figures) for group, *figures in rows],
            columns=["group", "examples", "threshold", "value", "upper"],
        )
        costs = risk.costs(self.rule.threshold)
        table["limit"] = self.constraint.limit
        table[self.rule.cost_name] = [float(costs[group.rows].mean()) for group, *_ in rows]
        return table.assign(method="approximate" if self.is_approximate else "certified")

    def cost_curve(self) -> pd.DataFrame:
        """``limits.csv``: the cost at other limits. A limit that does not pass has no row."""
        limits = [self.constraint.limit * factor for factor in LIMIT_FACTORS]
        costs = [cost_at(self.searches, limit) for limit in limits]
        return pd.DataFrame({"limit": limits, self.rule.cost_name: costs}).dropna(ignore_index=True)

    @cached_property
    def statement(self) -> str:
        """The guarantee and its cost, in one sentence."""
        keys, risk = self.constraint.keys, self.risk
        opening = "Approximately, aiming at" if self.is_approximate else "With"
        each = f", for each {' and each '.join(keys.each)}" if keys.each else ""
        if list(self.rule.groups) == [PREDICTION]:
            each, loss = ", for each predicted class", self.constraint.loss_name
            if self.constraint.is_rate and loss == "zero_one":
                each += f" (a precision of at least {level(self.constraint.limit)})"
        each += "" if risk.is_drawn is None else ", in new clusters"
        mean_cost = self.table[self.rule.cost_name][0]
        cost = self.rule.describe_cost(mean_cost, risk.outputs, risk.predictions.targets)
        promise = self.constraint.describe()
        return f"{opening} {level(keys.delta)} confidence, {promise}{each}; {cost}."

    @cached_property
    def notes(self) -> list[str]:
        """Sentences on how the rule decides, and on what its guarantee assumes."""
        predictions, tuning = self.risk.predictions, self.data.tuning
        rows = f"It was tested on {_describe_rows(self.risk, self.candidates)}"
        if tuning is not None:
            rows += f", and tuned on {len(tuning):,} {tuning.predictions.source}"
        assumption = (
            "The promise is about new cases drawn independently from the same distribution."
        )
        if self.is_approximate:
            assumption = (
                "Those rows follow one another in time, so there is no guarantee. The test uses "
                "their effective sample size, and assumes no drift."
            )
        elif self.risk.is_drawn is not None:
            assumption = (
                "Each cluster counts once. The promise is about a random case of a new cluster, "
                "drawn independently from the same distribution."
            )
        decision = self.rule.describe(self.risk.outputs, predictions.task.classes or [])
        return [" ".join(filter(None, [decision, *self.choices])), f"{rows}. {assumption}"]


def certify(constraint: RiskConstraint, data: RuleData) -> CertifiedRule:
    """The least conservative rule that passes. Raises ``NotCertified`` if none does."""
    constraint.check()
    predictions = data.calibration.predictions
    _check_rows(constraint, predictions)
    keys, limit = constraint.keys, constraint.limit
    if constraint.is_rate and limit > 0.5:  # other libraries take the coverage
        told = "limit=%g is the share that may go wrong. To be right that often, set limit=%g."
        log.warning(told, limit, 1 - limit)
    if keys.delta > 0.5:
        told = "delta=%g is the chance that the promise fails. For that confidence, set delta=%g."
        log.warning(told, keys.delta, 1 - keys.delta)
    candidates = max(predictions.candidates, keys.candidates or 1)
    data, delta = with_tuning_rows(constraint, data), keys.delta / candidates
    rule = constraint.rule.suited_to(outputs_of(predictions), predictions.task.classes)
    constraint, groups = replace(constraint, rule=rule), data.groups()
    if rule.changes_predictions and PREDICTION in groups:
        raise InputError(
            f"rule={keys.rule} changes the predictions. Use rule=abstain for precision."
        )
    if rule.needs == "quantiles":
        constraint = constraint.amended(error_model=_error_model(constraint, data))
    target_range = find_range(constraint, data)
    constraint = constraint.amended(target_range=target_range.ends)
    choice = choose_thresholds(constraint, data, groups, delta)
    constraint = constraint.amended(routing=choice.routing, groups=groups)

    risk, rows = EmpiricalRisk(constraint, data.calibration, groups), data.tuning
    tuning = None if rule.is_monotone or not rows else EmpiricalRisk(constraint, rows, groups)
    searches = make_searches(risk, tuning, delta, choice.own)
    if (tests := run_searches(searches, limit)) is None:
        advice = [target_range.note * target_range.is_wrong, choice.note * choice.own]
        advice += map(_advice_on_numbers, groups.items())
        raise NotCertified(
            f"limit={limit:g} cannot be certified on {_describe_rows(risk, candidates)}. "
            + " ".join(filter(None, [describe_failure(searches, limit), *advice]))
        )
    rule = replace(constraint.rule, threshold=threshold_of(searches, tests))
    notes = [choice.note, target_range.note]
    return CertifiedRule(rule, constraint, data, candidates, searches, tests, notes)


def _advice_on_numbers(groups: tuple[str, list[str]]) -> str:
    column, values = groups
    count = pd.to_numeric(pd.Series(values), errors="coerce").count()
    if column in (CLASS, PREDICTION, GROUP) or count <= FEW_NUMBERS:
        return ""
    return f"Every value of {column} is a group; group={column} cuts=true each=group takes ranges."


def _describe_rows(risk: EmpiricalRisk, candidates: int) -> str:
    clusters = "" if risk.is_drawn is None else f", in {risk.draws:,} clusters"
    tried = f", allowing for {candidates:,} models that may have been tried on them"
    return f"{len(risk):,} rows of {risk.predictions.source}{clusters}{tried * (candidates > 1)}"


def _check_rows(constraint: RiskConstraint, predictions: Predictions) -> None:
    """Refuse calibration rows that lack what the rule needs, or that can certify nothing."""
    needs, source, examples = constraint.rule.needs, predictions.source, predictions.examples
    if needs != "quantiles" and getattr(outputs_of(predictions), needs) is None:
        which = "the predicted" if needs == "confidence" else "every"
        raise InputError(
            f"rule={constraint.keys.rule} needs {which} class's probability, and that is "
            f"not in {source}. Name its column with probability=, or add probability_<class> for "
            "each class."
        )
    if reason := predictions.uncertified_reason:
        raise NotCertified(
            f"No rule can be certified on {source}, because {reason}. Give new labelled examples "
            "with data=."
        )
    if predictions.needs_dependence and not examples.dependent:
        raise InputError(f"No rule can be tested, because {NO_DEPENDENCE}. Set cluster= or time=.")
    if constraint.keys.weighted and examples.weights is not None and np.ptp(examples.weights) > 0:
        raise NotCertified(
            f"No rule can be certified, because {WEIGHTED}. Set weighted=false for a promise "
            "about the unweighted examples."
        )


def with_tuning_rows(constraint: RiskConstraint, data: RuleData) -> RuleData:
    """``data`` with tuning rows if the rule needs them, and without any that it has no use for."""
    rule, seed = constraint.rule, constraint.keys.seed
    if not rule.needs_tuning:
        return data if constraint.may_use_tuning else replace(data, tuning=None)
    if data.tuning is not None:
        return data
    uses_more = rule.needs == "quantiles" and len(data.calibration) >= ERROR_MODEL_MIN_ROWS
    return data.split(ERROR_MODEL_SHARE if uses_more else TUNING_SHARE, seed)


def _error_model(constraint: RiskConstraint, data: RuleData) -> ErrorModel:
    assert data.tuning is not None
    outside = min(max(constraint.limit, 0.02), 0.5) if constraint.is_rate else 0.1
    outputs, targets = outputs_of(data.tuning.predictions), data.tuning.predictions.targets
    return ErrorModel.fit(outputs.values, outputs.features, targets, outside)
