"""From a promise and its evidence to a certified rule, with its table and its price curve."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from riskrun.analysis.control.cases import CLASS, NO_UNITS, Cases, Evidence
from riskrun.analysis.control.errors import fit_error_model
from riskrun.analysis.control.promise import RiskConstraint
from riskrun.analysis.control.search import Bisection, Search, Test, Walk
from riskrun.analysis.control.shortfall import explain
from riskrun.analysis.control.trial import Trial
from riskrun.errors import InputError, NotCertified
from riskrun.evaluation.loss_table import WEIGHTED
from riskrun.models.rules import Abstain, Rule, Set

#: Without other held-out rows, these shares are set aside: for a grid, and for an error model.
FOR_GRID, FOR_ERRORS = 1 / 10, 1 / 3
#: With fewer rows than this, an error model would learn little from the larger share.
ERRORS_FROM = 300
#: The multiples of the limit at which the curve of prices is taken.
CURVE = (1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1, 5 / 4, 3 / 2, 2, 3, 4)


@dataclass
class Chosen:
    """``rule`` has its threshold."""

    promise: RiskConstraint
    evidence: Evidence
    rule: Rule
    table: pd.DataFrame
    searches: list[Search]

    @property
    def is_approximate(self) -> bool:
        return self.evidence.held.examples.dependent

    def curve(self) -> pd.DataFrame:
        """The price that other limits would have. One that cannot be certified has no row."""
        rows, trial = [], self.searches[0].trial
        for limit in (self.promise.limit * factor for factor in CURVE):
            if (tests := _search(self.searches, limit)) is not None:
                rows.append((limit, float(trial.prices(_thresholds(tests)).mean())))
        return pd.DataFrame(rows, columns=["limit", self.rule.price_name])


def _check(promise: RiskConstraint, evidence: Evidence) -> None:
    promise.check()
    held = evidence.held
    if getattr(held.outputs, promise.rule.needs) is None:
        wanted = "the predicted" if isinstance(promise.rule, Abstain) else "every"
        raise InputError(
            f"rule={promise.keys.rule} needs {wanted} class's probability, which {evidence.source} "
            "lacks. Name its column with probability=, or add probability_<class> for each class."
        )
    if evidence.uncertified_reason:
        raise NotCertified(
            f"No rule can be certified on {evidence.source}, because "
            f"{evidence.uncertified_reason}. Give "
            "new labelled examples with data=."
        )
    if evidence.needs_units and not held.examples.dependent:
        raise InputError(f"No rule can be tested, because {NO_UNITS}. Set cluster= or time=.")
    weights = held.examples.weights
    if promise.keys.weighted and weights is not None and np.ptp(weights) > 0:
        raise NotCertified(
            f"No rule can be certified, because {WEIGHTED}. weighted=false makes the promise "
            "about the examples as they come."
        )


def _planned(promise: RiskConstraint, evidence: Evidence) -> Evidence:
    """Fit all that the rule needs on rows that do not certify it."""
    needs_errors = evidence.held.task.classes is None
    if not (needs_errors or isinstance(promise.rule, Abstain)):
        return replace(evidence, planning=None)
    if evidence.planning is None:
        is_worth_more = needs_errors and len(evidence.held) >= ERRORS_FROM
        evidence = evidence.set_aside(FOR_ERRORS if is_worth_more else FOR_GRID, promise.keys.seed)
    if needs_errors:
        planning = evidence.planning
        assert planning is not None
        outside = min(max(promise.limit, 0.02), 0.5) if promise.is_rate else 0.1
        outputs = planning.outputs
        promise.rule.error_model = fit_error_model(
            outputs["values"], outputs.inputs, planning.targets, outside
        )
    return evidence


def _trial(promise: RiskConstraint, cases: Cases, known: dict[str, list[str]]) -> Trial:
    return Trial(promise, replace(cases, outputs=promise.rule.completed(cases.outputs)), known)


def _searches(promise: RiskConstraint, evidence: Evidence, delta: float) -> list[Search]:
    """One for all the groups. Sets for each class have a search, and a threshold, for each."""
    known = evidence.groups()
    trial = _trial(promise, evidence.held, known)
    if isinstance(promise.rule, Abstain):
        assert evidence.planning is not None
        return [Walk(trial, _trial(promise, evidence.planning, {}), delta)]
    if isinstance(promise.rule, Set) and list(known) == [CLASS]:
        classes = trial.groups[1:]
        return [Bisection(trial, [group], delta / len(classes)) for group in classes]
    return [Bisection(trial, trial.groups, delta)]


def _search(searches: list[Search], limit: float) -> list[Test] | None:
    tests = []
    for search in searches:
        if (test := search.boldest(limit)) is None:
            return None
        tests.append(test)
    return tests


def _thresholds(tests: list[Test]) -> float | np.ndarray:
    return tests[0].threshold if len(tests) == 1 else np.array([test.threshold for test in tests])


def _table(searches: list[Search], tests: list[Test], rule: Rule) -> pd.DataFrame:
    trial, rows = searches[0].trial, []
    for search, test in zip(searches, tests, strict=True):
        rows += [
            (group, test.threshold, trial.value(group, test.threshold), trial.upper(group, *test))
            for group in search.groups
        ]
    if len(searches) > 1:  # the rate of all is a mean of the classes' rates
        losses = [trial.losses(group, threshold) for group, threshold, _, _ in rows]
        value = float(trial.promise.risk(np.concatenate(losses)))
        rows.insert(0, (trial.groups[0], np.nan, value, max(row[3] for row in rows)))
    prices = trial.prices(rule.threshold)
    frame = pd.DataFrame(
        [(group.name, len(group.rows), *numbers) for group, *numbers in rows],
        columns=["group", "examples", "threshold", "value", "upper"],
    )
    frame["limit"] = trial.promise.limit
    frame[rule.price_name] = [float(prices[group.rows].mean()) for group, *_ in rows]
    return frame.assign(method="certified" if trial.units is None else "approximate")


def choose(promise: RiskConstraint, evidence: Evidence) -> Chosen:
    """Raises ``NotCertified`` if no threshold passes."""
    _check(promise, evidence)
    candidates = max(evidence.candidates, promise.keys.candidates or 1)
    evidence = replace(_planned(promise, evidence), candidates=candidates)
    searches = _searches(promise, evidence, promise.keys.delta / candidates)
    if (tests := _search(searches, promise.limit)) is None:
        raise NotCertified(
            f"limit={promise.limit:g} cannot be certified on {len(evidence.held):,} rows of "
            f"{evidence.source}. {explain(searches, promise.limit)}"
        )
    rule = replace(promise.rule, threshold=_thresholds(tests), groups=evidence.groups())
    return Chosen(promise, evidence, rule, _table(searches, tests, rule), searches)
