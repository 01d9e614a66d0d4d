"""Certifying a rule on calibration rows, and checking later whether it still keeps its limit.

:func:`certify` fits what the rule needs on *tuning rows*, and then tests thresholds on separate
*calibration rows*, so that nothing is tested on the rows that it was fitted to. :func:`check_rule`
is the monitoring of ``riskrun assess RUN data=FILE``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from riskrun import risks
from riskrun.analysis.control.constraint import (
    PREDICTION,
    EmpiricalRisk,
    GroupedPredictions,
    RiskConstraint,
    RowGroup,
    RuleData,
    outputs_of,
    saved_loss_name,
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
from riskrun.analysis.intervals import CANNOT_TELL, Interval, estimate, level
from riskrun.analysis.keys import ControlKeys, IntervalKeys
from riskrun.data.examples import WEIGHTED, Examples, ModelLosses
from riskrun.data.inputs import TensorInputs
from riskrun.errors import InputError, NotCertified, listing
from riskrun.evaluation.loss_table import LossTable
from riskrun.evaluation.predictions import NO_DEPENDENCE, Predictions
from riskrun.models.error_model import ErrorModel
from riskrun.models.rules import Rule, format_amount
from riskrun.risks import Risk
from riskrun.runs.lineage import overlap
from riskrun.runs.run import Run
from riskrun.training.losses import Loss

#: If there are no tuning rows, this share of the calibration rows is set aside for tuning.
TUNING_SHARE = 1 / 10
#: The larger share set aside for an error model, and the fewest calibration rows at which it
#: applies.
ERROR_MODEL_SHARE, ERROR_MODEL_MIN_ROWS = 1 / 3, 300
#: ``limits.csv`` has the cost at these multiples of the limit.
LIMIT_FACTORS = (1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1, 5 / 4, 3 / 2, 2, 3, 4)
#: The verdicts of a later check, besides ``CANNOT_TELL``.
KEPT, BROKEN = "kept", "broken"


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
        rows = f"It was tested on {_describe_rows(self.risk)}"
        if tuning is not None:
            rows += f", and tuned on {len(tuning):,} {tuning.predictions.source}"
        if self.candidates > 1:
            rows += f", allowing for {self.candidates:,} models that may have been tried on them"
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
    ends = find_range(constraint, data)
    constraint = constraint.amended(target_range=ends.tested)
    choice = choose_thresholds(constraint, data, groups, delta)
    constraint = constraint.amended(routing=choice.routing, groups=groups)

    def searches_for(constraint: RiskConstraint) -> list[ThresholdSearch]:
        risk, rows = EmpiricalRisk(constraint, data.calibration, groups), data.tuning
        tuning = None if rule.is_monotone or not rows else EmpiricalRisk(constraint, rows, groups)
        return make_searches(risk, tuning, delta, choice.own)

    if (tests := run_searches(searches := searches_for(constraint), limit)) is None:
        advice = [describe_failure(searches, limit), ends.note * (ends.kept != ends.tested)]
        raise NotCertified(
            f"limit={limit:g} cannot be certified on {_describe_rows(searches[0].risk)}. "
            + " ".join(filter(None, [*advice, choice.note * choice.own]))
        )
    if ends.kept != ends.tested:  # wider intervals keep the promise
        searches = searches_for(constraint := constraint.amended(target_range=ends.kept))
    rule = replace(constraint.rule, threshold=threshold_of(searches, tests))
    return CertifiedRule(
        rule, constraint, data, candidates, searches, tests, [choice.note, ends.note]
    )


def _describe_rows(risk: EmpiricalRisk) -> str:
    clusters = "" if risk.is_drawn is None else f", in {risk.draws:,} clusters"
    return f"{len(risk):,} rows of {risk.predictions.source}{clusters}"


def _check_rows(constraint: RiskConstraint, predictions: Predictions) -> None:
    """Refuse calibration rows that lack what the rule needs, or that can certify nothing."""
    needs, source, examples = constraint.rule.needs, predictions.source, predictions.examples
    if needs != "quantiles" and getattr(outputs_of(predictions), needs) is None:
        which = "the predicted" if needs == "confidence" else "every"
        raise InputError(
            f"rule={constraint.keys.rule} needs {which} class's probability, which {source} lacks. "
            "Name its column with probability=, or add probability_<class> for each class."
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


class RuleCheck(NamedTuple):
    """Whether a run's rule keeps its limit on new rows."""

    #: The run's rows of an assessment's ``control.csv``: all the new rows, and then each group.
    table: pd.DataFrame
    #: The verdict as a sentence, which starts in lower case.
    sentence: str
    #: What is limited, such as "mean of miss".
    risk_name: str
    limit: float


def check_rule(
    run: Run,
    predictions: Predictions,
    loss: Loss,
    custom_risks: Sequence[Risk],
    keys: IntervalKeys,
    target: str | None = None,
) -> RuleCheck:
    """Test a controlled run's limit on new rows, with two-sided simultaneous intervals.

    The arguments are as for :func:`measure_rule`. Every certified group gets a verdict, even if
    these rows lack it.
    """
    risk, records = measure_rule(run, predictions, loss, custom_risks, target), []
    constraint, rule, reason = risk.constraint, risk.rule, predictions.why_uncertified()
    if not reason and (seen := run.seen(by="rule")) is not None:
        reason = overlap("new", identifiable(predictions), seen, "used to choose the rule")
    costs, limit = risk.costs(rule.threshold), constraint.limit
    for group in risk.groups:
        value, lower, upper = _group_interval(risk, group, keys, has_interval=not reason)
        cost = float(costs[group.rows].mean()) if len(group.rows) else np.nan
        verdict = BROKEN if lower > limit else KEPT if upper <= limit else CANNOT_TELL
        records.append((group.name, len(group.rows), value, lower, upper, limit, cost, verdict))
    columns = ["group", "examples", "value", "lower", "upper", "limit", rule.cost_name, "verdict"]
    table = pd.DataFrame(records, columns=columns)
    sentence = _describe_check(constraint, table, reason, predictions.examples.dependent)
    return RuleCheck(table, sentence, f"{constraint.risk} of {constraint.loss_name}", limit)


def identifiable(predictions: Predictions) -> Examples:
    """The examples, in a form to recognise them by. In a file, the outputs stand for the inputs."""
    if predictions.examples.has_inputs:
        return predictions.examples
    outputs = predictions.probabilities
    if outputs is None:
        known = [x for x in (predictions.decisions, predictions.confidence) if x is not None]
        outputs = np.column_stack(known)
    return replace(predictions.examples, inputs=TensorInputs(torch.tensor(outputs)))


def measure_rule(
    run: Run,
    predictions: Predictions,
    loss: Loss,
    custom_risks: Sequence[Risk],
    target: str | None = None,
    needs_bound: bool = True,
) -> EmpiricalRisk:
    """The constraint of a controlled run, with its certified rule, on new rows.

    A custom loss or risk cannot be remade from the run's folder, so it must be ``loss``, or be
    among ``custom_risks``. ``target`` names the target's column. Without ``needs_bound``, a loss
    that is not clipped may exceed ``loss_bound``.
    """
    saved = run.config()["model"]
    rows = GroupedPredictions.of(predictions, saved.get("each", []), target)
    if not (needs_bound or saved.get("clip")):
        saved["loss_bound"] = None
    is_custom = loss.task == "any" and saved_loss_name(loss) == saved["loss"]
    risk = next((risk for risk in custom_risks if risk.name == saved["risk"]), None)
    try:
        remade = {
            "risk": risk or risks.parse(saved["risk"]),
            "loss": loss if is_custom else saved["loss"],
        }
        constraint = RiskConstraint.of(ControlKeys.pick(saved | remade), predictions.task)
    except InputError:
        raise InputError(
            f"The rule of {run.path} limits the risk {saved['risk']} of the loss {saved['loss']}. "
            "Give a loss of your own as loss=, and a risk of your own in risks= (monitor: risk=)."
        ) from None
    rule = replace(run.rule().rule, loss=constraint.rule.loss)
    return EmpiricalRisk(replace(constraint, rule=rule), rows, rule.groups)


def certified_sample(risk: EmpiricalRisk, group: RowGroup) -> tuple[np.ndarray, np.ndarray]:
    """:meth:`EmpiricalRisk.sample` at the certified threshold of :func:`measure_rule`."""
    if (rule := risk.rule).routing is not None:
        threshold = rule.by_row(risk.outputs.take(group.counted), rule.threshold)
    elif np.ndim(threshold := rule.threshold):  # each row takes its true class's threshold
        threshold = np.asarray(threshold)[risk.predictions.targets[group.counted]]
    return risk.sample(group, threshold)


def _group_interval(
    risk: EmpiricalRisk, group: RowGroup, keys: IntervalKeys, has_interval: bool
) -> Interval:
    constraint, (losses, rows) = risk.constraint, certified_sample(risk, group)
    value = float(constraint.risk(losses)) if len(losses) else np.nan
    if not (len(losses) and has_interval):
        return Interval(value)
    # The guarantee is about unweighted examples.
    examples = risk.predictions.examples.without_inputs().take(rows)
    model = ModelLosses(losses, replace(examples, groups=None, weights=None))
    bound = constraint.loss_bound if np.isfinite(constraint.loss_bound) else None
    table = LossTable({"": model}, bound, binary=constraint.is_binary)
    keys = IntervalKeys(delta=keys.delta, seed=keys.seed, resamples=keys.resamples)
    _, lower, upper = estimate(table, [constraint.risk], keys, tables=len(risk.groups)).of()
    return Interval(value, lower, upper)


def _describe_check(
    constraint: RiskConstraint,
    table: pd.DataFrame,
    uncertified_reason: str | None,
    is_approximate: bool,
) -> str:
    promise, verdicts = f"the promise that {constraint.describe()}", table["verdict"]
    verb = "seems, by an approximate test, to be" if is_approximate else "is"
    if uncertified_reason:
        return f"these rows cannot check {promise}, because {uncertified_reason}."
    if (verdicts == BROKEN).any():
        return f"{promise} {verb} broken. {_describe_worst(constraint, table[verdicts == BROKEN])}"
    worst = _describe_worst(constraint, table)
    if (verdicts == KEPT).all():
        return f"{promise} {verb} kept. {worst}"
    empty = table.loc[table["examples"] == 0, "group"]
    absent = f" No row is in the group {listing(map(repr, empty), 3)}." if len(empty) else ""
    return f"these rows neither confirm nor disprove {promise}. {worst}{absent}"


def _describe_worst(constraint: RiskConstraint, table: pd.DataFrame) -> str:
    """The highest risk among some rows of a check's table, whose row 0 is all the examples."""
    if (measured := table.dropna(subset="value")).empty:
        return "None of these rows counts towards it."
    worst = measured.loc[measured["value"].idxmax()]
    where = "" if worst.name == 0 else f" in the group {worst['group']!r}"
    write = "{:.2%}".format if constraint.is_rate else format_amount
    at_least = f", and at least {write(worst['lower'])}" if worst["verdict"] == BROKEN else ""
    return f"The risk{where} is now {write(worst['value'])}{at_least}."
