"""Each rule's true risk, known in closed form or from a whole population, against its limit."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from riskrun import risks
from riskrun.analysis.control.cases import Cases, Evidence
from riskrun.analysis.control.choosing import choose
from riskrun.analysis.control.promise import RiskConstraint
from riskrun.analysis.control.trial import Trial
from riskrun.bounds.limits import UpperBound
from riskrun.data import Task
from riskrun.errors import NotCertified
from riskrun.evaluation.loss_table import Examples
from riskrun.keys.control import ControlKeys

DELTA, POPULATION = 0.2, 4000


def population(kind, classes=2):
    """Cases to draw from with replacement, so that their own risk is the true one."""
    rng, n = np.random.default_rng(0), POPULATION
    u, a, b = rng.random(n), rng.random(n) < 0.5, rng.random(n) < 0.4
    labels = {"a": np.where(a, "x", "y"), "b": np.where(b, "x", "y")}
    examples = Examples(np.arange(n))
    if kind == "values":
        targets = 3 * u + rng.exponential(0.2 + u * (1 + a))
        cases = Cases.of(Task([]), examples, targets, torch.from_numpy(3 * u), u[:, None])
    else:
        u = np.round(4 * u) / 4 if kind == "ties" else u
        wrong = {"wavy": 0.2 + 0.18 * np.cos(9 * u), "flat": 0.22 + 0 * u}.get(kind, 0.45 * u)
        chosen = rng.integers(classes, size=n)
        is_wrong = rng.random(n) < wrong * (1 + 0.3 * (kind == "groups") * (1.0 * a + b))
        targets = (chosen + is_wrong * rng.integers(1, classes, n)) % classes
        logits = 4 * (1.01 - u)[:, None] * np.eye(classes)[chosen]
        logits += 0 if classes == 2 else 0.01 * rng.random((n, classes))
        task = Task([], [*"abc"[:classes]])
        cases = Cases.of(task, examples, targets, torch.from_numpy(logits))
    cases.labels = labels if kind == "groups" else {}
    return cases


def true_risk(chosen, everyone):
    """In the worst group."""
    everyone.outputs = chosen.rule.completed(everyone.outputs)
    trial, thresholds = Trial(chosen.promise, everyone, {}), chosen.table["threshold"]
    found = [trial.value(g, t) for g, t in zip(trial.groups, thresholds, strict=True) if t == t]
    return max(found)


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
    everyone = everyone.with_classes() if "each" in keys else everyone
    is_slow = keys.get("loss") in ("brier", "absolute") or kind == "values"
    rng, found, trials = np.random.default_rng(1), [], 20 if is_slow else 40
    for seed in range(trials):
        promise = RiskConstraint.of(ControlKeys(delta=DELTA, seed=seed, **keys), everyone.task)
        evidence = Evidence(everyone.take(rng.integers(POPULATION, size=n)), "a sample")
        try:
            found.append(true_risk(choose(promise, evidence), everyone))
        except NotCertified:
            continue
    assert_rarely((np.array(found) > keys["limit"]).sum(), trials)
    # A rule that never passed, or was far too cautious, would keep any limit.
    assert len(found) > trials / 3 and max(found) > 0.5 * keys["limit"]


def test_where_every_threshold_breaks_the_limit_one_seldom_passes():
    everyone, rng, passed = population("flat"), np.random.default_rng(2), 0
    for _ in range(80):
        promise = RiskConstraint.of(
            ControlKeys(rule="abstain", limit=0.2, delta=DELTA), everyone.task
        )
        try:
            choose(promise, Evidence(everyone.take(rng.integers(POPULATION, size=1000)), ""))
            passed += 1
        except NotCertified:
            pass
    assert 0 < passed <= DELTA * 80


def test_a_model_that_was_selected_on_the_rows_counts_its_rivals():
    """Twenty models with uniform probabilities of the truth. The one that looks best is kept."""
    rng, task, trials = np.random.default_rng(3), Task([], ["a", "b"]), 60
    broken = {1: 0, 20: 0}
    for _ in range(trials):
        chances = rng.random((20, 200))
        best = chances[np.quantile(chances, 0.08, axis=1).argmax()]
        logits = torch.from_numpy(np.log(np.stack([best, 1 - best], 1)))
        cases = Cases.of(task, Examples(np.arange(200)), np.zeros(200, int), logits)
        for count in broken:
            promise = RiskConstraint.of(ControlKeys(rule="set", limit=0.1, delta=DELTA), task)
            broken[count] += (
                choose(promise, Evidence(cases, "", candidates=count)).rule.threshold > 0.1
            )
    assert_rarely(broken[20], trials)
    assert broken[1] > 0.6 * trials


def test_clusters_get_an_approximate_rule_that_allows_for_them():
    rng, task, trials = np.random.default_rng(4), Task([], ["a", "b"]), 50
    broken = {"approximate": 0, "certified": 0}
    clusters = np.arange(1200) // 20
    for _ in range(trials):
        chance = stats.norm.cdf(0.8 * rng.normal(size=60)[clusters] + 0.6 * rng.normal(size=1200))
        logits = torch.from_numpy(np.log(np.stack([chance, 1 - chance], 1)))
        for own in (clusters, None):
            cases = Cases.of(task, Examples(np.arange(1200), clusters=own), 0 * clusters, logits)
            promise = RiskConstraint.of(ControlKeys(rule="set", limit=0.1, delta=DELTA), task)
            chosen = choose(promise, Evidence(cases, ""))
            broken[chosen.table["method"][0]] += chosen.rule.threshold > 0.1
    assert_rarely(broken["approximate"], trials)
    assert broken["certified"] > 1.5 * broken["approximate"]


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
