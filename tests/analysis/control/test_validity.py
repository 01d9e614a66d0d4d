"""Each rule's true risk, known in closed form or from a whole population, against its limit."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from riskrun import risks
from riskrun.analysis.control.certify import certify
from riskrun.analysis.control.constraint import (
    EmpiricalRisk,
    GroupedPredictions,
    RiskConstraint,
    RuleData,
)
from riskrun.analysis.keys import ControlKeys
from riskrun.bounds.certifier import UpperBound
from riskrun.data import Task
from riskrun.data.examples import Examples
from riskrun.data.inputs import TensorInputs
from riskrun.errors import NotCertified
from riskrun.evaluation.predictions import Predictions

DELTA, POPULATION = 0.2, 4000


def predicted(task, outputs, targets, inputs=None, clusters=None, candidates=1):
    examples = Examples(np.arange(len(targets)), targets=torch.tensor(targets), clusters=clusters)
    if inputs is not None:
        examples.inputs = TensorInputs(torch.tensor(inputs))
    outputs = torch.from_numpy(outputs)
    predictions = Predictions.from_outputs(task, examples, outputs, candidates=candidates)
    return GroupedPredictions(predictions)


def certified(rows, **keys):
    constraint = RiskConstraint.of(ControlKeys(delta=DELTA, **keys), rows.predictions.task)
    return certify(constraint, RuleData(rows))


def population(kind, classes=2):
    """Rows to draw from with replacement, so that their own risk is the true one."""
    rng, n = np.random.default_rng(0), POPULATION
    u, a, b = rng.random(n), rng.random(n) < 0.5, rng.random(n) < 0.4
    labels = {"a": np.where(a, "x", "y"), "b": np.where(b, "x", "y")}
    if kind == "values":
        targets = 3 * u + rng.exponential(0.2 + u * (1 + a))
        rows = predicted(Task([]), 3 * u, targets, u[:, None])
    else:
        u = np.round(4 * u) / 4 if kind == "ties" else u
        wrong = {"wavy": 0.2 + 0.18 * np.cos(9 * u), "flat": 0.22 + 0 * u}.get(kind, 0.45 * u)
        chosen = rng.integers(classes, size=n)
        is_wrong = rng.random(n) < wrong * (1 + 0.3 * (kind == "groups") * (1.0 * a + b))
        targets = (chosen + is_wrong * rng.integers(1, classes, n)) % classes
        logits = 4 * (1.01 - u)[:, None] * np.eye(classes)[chosen]
        logits += 0 if classes == 2 else 0.01 * rng.random((n, classes))
        rows = predicted(Task([], [*"abc"[:classes]]), logits, targets)
    rows.labels = labels if kind == "groups" else {}
    return rows


def true_risk(result, everyone):
    """In the worst group."""
    risk, thresholds = EmpiricalRisk(result.constraint, everyone, {}), result.table["threshold"]
    return max(risk.value(g, t) for g, t in zip(risk.groups, thresholds, strict=True) if t == t)


def assert_rarely(broken, trials):
    """No more often than delta, within simulation error."""
    assert broken <= stats.binom.ppf(0.995, trials, DELTA)


@pytest.mark.parametrize(
    "kind, n, keys",
    [
        ("rising", 100, {"rule": "abstain", "limit": 0.2}),
        ("rising", 1000, {"rule": "abstain", "limit": 0.1}),
        ("ties", 500, {"rule": "abstain", "limit": 0.11}),
        ("wavy", 3000, {"rule": "abstain", "limit": 0.2}),
        ("groups", 1500, {"rule": "abstain", "limit": 0.15}),
        ("rising", 800, {"rule": "abstain", "loss": "brier", "limit": 0.3}),
        ("rising", 800, {"rule": "abstain", "loss": "brier", "risk": "cvar_0.5", "limit": 0.75}),
        ("rising", 100, {"rule": "set", "limit": 0.1}),
        ("ties", 300, {"rule": "set", "limit": 0.1, "each": ["class"]}),
        ("groups", 150, {"rule": "set", "limit": 0.4, "risk": "cvar_0.3"}),
        ("rising", 100, {"rule": "threshold", "limit": 0.15}),
        ("ties", 100, {"rule": "threshold", "loss": "false_positive", "limit": 0.15}),
        ("values", 100, {"rule": "interval", "limit": 0.2}),
        (
            "values",
            250,
            {"rule": "interval", "loss": "absolute", "risk": "cvar_0.5", "limit": 1}
            | {"loss_bound": 2, "clip": True},
        ),
        ("values", 250, {"rule": "abstain", "risk": "value_at_risk_0.3", "limit": 1.6}),
    ],
    ids=str,
)
def test_the_true_risk_seldom_exceeds_the_limit(kind, n, keys):
    everyone = population(kind, 3 if keys["rule"] == "set" else 2)
    if "each" in keys:
        everyone = GroupedPredictions.of(everyone.predictions, keys["each"])
    is_slow = keys.get("loss") in ("brier", "absolute") or kind == "values"
    rng, found, trials = np.random.default_rng(1), [], 20 if is_slow else 40
    for seed in range(trials):
        sample = everyone.take(rng.integers(POPULATION, size=n))
        try:
            found.append(true_risk(certified(sample, seed=seed, **keys), everyone))
        except NotCertified:
            continue
    assert_rarely((np.array(found) > keys["limit"]).sum(), trials)
    # A rule that never passed, or was far too cautious, would keep any limit.
    assert len(found) > trials / 3 and max(found) > 0.5 * keys["limit"]


def test_where_every_threshold_breaks_the_limit_one_seldom_passes():
    everyone, rng, passed = population("flat"), np.random.default_rng(2), 0
    for _ in range(80):
        try:
            certified(everyone.take(rng.integers(POPULATION, size=1000)), rule="abstain", limit=0.2)
            passed += 1
        except NotCertified:
            pass
    assert 0 < passed <= DELTA * 80


def test_a_model_that_was_selected_on_the_rows_counts_the_other_candidates():
    """Twenty models with uniform probabilities of the truth. The one that looks best is kept."""
    rng, task, trials = np.random.default_rng(3), Task([], ["a", "b"]), 60
    broken = {1: 0, 20: 0}
    for _ in range(trials):
        probabilities = rng.random((20, 200))
        best = probabilities[np.quantile(probabilities, 0.08, axis=1).argmax()]
        logits = np.log(np.stack([best, 1 - best], 1))
        for count in broken:
            rows = predicted(task, logits, np.zeros(200, int), candidates=count)
            broken[count] += certified(rows, rule="set", limit=0.1).rule.threshold > 0.1
    assert_rarely(broken[20], trials)
    assert broken[1] > 0.6 * trials


def test_a_rule_on_clusters_keeps_its_limit_on_new_clusters():
    rng, task, trials = np.random.default_rng(4), Task([], ["a", "b"]), 50
    broken, clusters = {"stated": 0, "ignored": 0}, np.arange(1200) // 20
    for _ in range(trials):
        probability = stats.norm.cdf(
            0.8 * rng.normal(size=60)[clusters] + 0.6 * rng.normal(size=1200)
        )
        logits = np.log(np.stack([probability, 1 - probability], 1))
        for name, stated in zip(broken, (clusters, None), strict=True):
            rows = predicted(task, logits, 0 * clusters, clusters=stated)
            result = certified(rows, rule="set", limit=0.1)
            assert result.table["method"][0] == "certified"
            broken[name] += result.rule.threshold > 0.1
    assert_rarely(broken["stated"], trials)
    assert broken["ignored"] > 1.5 * broken["stated"]


def test_an_error_rate_gets_clopper_and_pearsons_bound():
    losses = np.arange(900) < 37
    found = UpperBound(risks.Mean(), 1, binary=True)(losses.astype(float), 0.05)
    exact = stats.binomtest(37, 900, alternative="less").proportion_ci(0.95).high
    assert found == pytest.approx(exact)
    assert UpperBound(risks.CVaR(0.2), 1, True)(losses * 1.0, 0.05) == pytest.approx(exact / 0.2)
    assert UpperBound(risks.Mean(), 1, True).size_needed(np.zeros(3), 0.05, 0.05) == 59


@pytest.mark.parametrize("name", ["mean", "cvar_0.3", "hrm", "value_at_risk_0.2", "exceedance_0.6"])
def test_a_bound_fails_at_most_delta_of_the_time_and_never_falls_as_a_loss_rises(name):
    risk, rng = risks.parse(name), np.random.default_rng(5)
    upper = UpperBound(risk, math.inf if name[0] in "ve" else 1.0)
    truth = float(risk(((np.arange(100_000) + 0.5) / 100_000) ** 2))
    samples = rng.random((150, 60)) ** 2
    bounds = np.array([upper(sample, DELTA) for sample in samples])
    assert_rarely((bounds < truth).sum(), len(samples))
    assert np.median(bounds) < truth + 0.25
    for sample, bound in zip(samples[:20], bounds, strict=False):
        assert upper(np.minimum(sample + 0.02 * rng.random(60), 1), DELTA) >= bound
