"""The betting test, against a direct loop, against true risks, and by simulation."""

import math

import numpy as np
import pytest
from scipy.stats import binom

from riskrun import risks
from riskrun.bounds.sequential import STAKES, Wealth, gains_of

LEVEL = math.log(20)


def by_loop(gains):
    wealth, reached, found = np.zeros((gains.shape[1], len(STAKES))), False, []
    for s, gain in enumerate(gains):
        before, after = (math.log(16) / math.log(k + 16) for k in (s, s + 1))
        wealth = (wealth + before - after) * (1 + STAKES * gain[:, None])
        evidence = (wealth.mean(1) + after) / 20
        reached = reached | (evidence >= 1)
        found.append(np.where(reached, evidence.clip(1), evidence).min())
    return found


@pytest.mark.parametrize("risk", ["mean", "cvar_0.2"])
def test_the_wealth_is_that_of_a_direct_loop_however_it_is_cut(risk):
    scales = np.repeat([0, 0.3, 1.3, 0.3], [600, 100, 60, 200])
    gains = gains_of(risks.parse(risk), 1.0)(np.random.exponential(scales)[:, None])
    wealth = Wealth(LEVEL)
    found = np.concatenate([wealth.bet(part) for part in np.split(gains, [0, 1, 530, 531])])
    assert np.exp(found) == pytest.approx(by_loop(gains), rel=1e-9)


@pytest.mark.parametrize("risk", ["mean", "cvar_0.1", "entropic_2"])
def test_huge_losses_overflow_nothing(risk):
    losses = np.repeat([0, 1e300, 0], [300, 300, 600])[:, None]
    evidence = Wealth(LEVEL).bet(gains_of(risks.parse(risk), 1.0)(losses))
    assert np.isfinite(evidence).all() and (evidence >= 0).tolist() == [False] * 300 + [True] * 900


@pytest.mark.parametrize(
    "name",
    [
        "mean",
        "cvar_0.1",
        "cvar_0.5",
        "cvar_1",
        "value_at_risk_0.1",
        "entropic_0.3",
        "entropic_-0.1",
    ],
)
@pytest.mark.parametrize("offset", [0, 100])
def test_a_gain_is_favourable_only_beyond_the_limit(name, offset):
    losses, risk = offset - np.log((np.arange(2000) + 0.5) / 2000), risks.parse(name)
    value = float(risk(losses))
    at, beyond = (
        gains_of(risk, limit)(losses[:, None]) for limit in (value, value - 0.7 * (value - offset))
    )
    assert at.min() >= -1 and at.mean(0).min() <= 1e-12 and beyond.mean(0).min() > 0


@pytest.mark.parametrize(("name", "rate"), [("cvar_0.2", 0.05), ("power_0.5", 0.0625)])
def test_any_risk_of_errors_is_a_limit_on_their_rate(name, rate):
    gains = gains_of(risks.parse(name), 0.25, binary=True)(np.array([[0.0], [1.0]]))
    assert gains[:, 0] == pytest.approx([-1, 1 / rate - 1])


BATCHED = """extremile_2 power_0.5 max kl_0.1 chi_square_1 cvar_0.1_smoothed_0.1 hrm cpt wang_-0.5
trimmed_0.1 doro_0.2_0.05 inverted_cvar_0.5 0.5*mean+0.5*cvar_0.1 mean+value_at_risk_0.1
mean+entropic_-1"""


@pytest.mark.parametrize("name", BATCHED.split())
def test_a_batch_is_a_fair_bet_at_the_limit_and_a_good_one_beyond(name):
    """For losses of two values, the mean gain is a sum over the number of high ones."""
    risk, values, hits = risks.parse(name), np.array([0.2, 3.0]), np.arange(33)
    batches = values[1 * (np.arange(32) < hits[:, None])]
    for rate in (0.001, 0.04, 0.1, 0.3, 0.5, 0.9):
        limit = float(risk(values, np.array([1 - rate, rate])))
        gains = gains_of(risk, limit)(batches)[:, 0]
        assert gains.min() >= -1 and binom.pmf(hits, 32, rate) @ gains <= 1e-9
    assert binom.pmf(hits, 32, 0.9) @ gains_of(risk, limit / 4)(batches)[:, 0] > 0.2


def alarms(rates, limit, streams):
    """Each stream's first alarm, or infinity."""
    gains, found = gains_of(risks.Mean(), limit), []
    for _ in range(streams):
        errors = np.random.random(len(rates)) < rates
        raised = Wealth(LEVEL).bet(gains(1.0 * errors[:, None])) >= 0
        found.append(raised.argmax() if raised.any() else np.inf)
    return np.array(found)


def test_false_alarms_are_rare_and_changes_are_found():
    assert np.isfinite(alarms(np.full(1000, 0.1), 0.1, 300)).mean() <= 0.05
    late = alarms(np.repeat([0.08, 0.15], [10_000, 2500]), 0.1, 21) - 10_000
    assert late.min() > 0 and np.median(late) <= 1100
    assert np.isfinite(alarms(np.full(20_000, 0.003), 0.001, 3)).all()
