"""Whether a saved rule still keeps its limit on new rows, for ``assess`` and ``monitor``."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from riskrun import risks
from riskrun.analysis.control.constraint import (
    EmpiricalRisk,
    GroupedPredictions,
    RiskConstraint,
    RowGroup,
    saved_loss_name,
)
from riskrun.analysis.intervals import CANNOT_TELL, Interval, estimate
from riskrun.analysis.keys import ControlKeys, IntervalKeys
from riskrun.data.examples import Examples, ModelLosses
from riskrun.data.inputs import TensorInputs
from riskrun.data.tables.dialect import name_key
from riskrun.data.tables.roles import read_groups
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, listing
from riskrun.evaluation.loss_table import LossTable
from riskrun.evaluation.predictions import Predictions
from riskrun.models.rules import format_amount
from riskrun.risks import Risk
from riskrun.runs.lineage import overlap
from riskrun.runs.run import Run
from riskrun.training.losses import Loss

#: The verdicts of a later check, besides ``CANNOT_TELL``.
KEPT, BROKEN = "kept", "broken"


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
    these rows lack it. So does a new group, but the promise is not about that.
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
    is_known = np.array([group.is_known for group in risk.groups])
    sentence = _describe_check(constraint, table[is_known], reason, predictions.examples.dependent)
    if not (reason or is_known.all()):
        new = listing(map(repr, table["group"][~is_known]), 3)
        sentence += f" It does not cover the new group(s) {new}."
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
    if "group" in saved:
        predictions = replace(
            predictions, examples=_regrouped(predictions.examples, saved["group"])
        )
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


def describe_groups(examples: Examples, group: Any) -> dict[str, Any] | None:
    """The ``columns`` of ``group=``, and the ``cuts`` of each, to find the same groups later."""
    names = np.atleast_1d(group or []).tolist()
    if not names or (found := _table_with(examples, names)) is None:
        return None
    return {"columns": names, "cuts": [found[0].dialect.cuts.get(name_key(x)) for x in names]}


def _regrouped(examples: Examples, saved: dict[str, Any]) -> Examples:
    """The examples in the groups of :func:`describe_groups`, and not in the run's own."""
    names = list(saved["columns"])
    if (found := _table_with(examples, names)) is None:
        if not examples.has_inputs:  # a file's groups are the rule's, under the name in group=
            return examples
        raise InputError(f"These rows lack {listing(names)}, in which the rule has its groups.")
    table, rows = found
    table.dialect.cuts |= dict(zip(map(name_key, names), saved["cuts"], strict=True))
    return replace(examples, groups=read_groups(table, names, cuts="auto")[rows])


def _table_with(examples: Examples, names: list[str]) -> tuple[Table, np.ndarray] | None:
    return next((pair for pair in examples.tables if all(map(pair[0].match, names))), None)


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
