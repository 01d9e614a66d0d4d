"""Approximate intervals where plain resampling is too sure: heavy tails, and long dependence."""

import numpy as np
import pytest

import riskrun
from riskrun import risks
from riskrun.bounds.approximate import DeltaMethod, bootstrap, tail_allowance

GRID = (np.arange(1000) + 0.5) / 1000


def test_squared_errors_of_a_skewed_target_are_missed_in_at_most_a_tenth_of_samples():
    """Claims are lognormal, and are predicted by their mean, so the true risk is their variance."""
    sigma, rng = 1.3, np.random.default_rng(0)
    losses = (rng.lognormal(0, sigma, (200, 1000)) - np.exp(sigma**2 / 2)) ** 2
    truth = np.expm1(sigma**2) * np.exp(sigma**2)
    for method in (bootstrap(losses, [risks.Mean()], 200), DeltaMethod(losses, [risks.Mean()])):
        lower, upper = method.intervals(0.05)[:, 0].T
        assert np.isfinite(upper).all() and ((truth < lower) | (truth > upper)).mean() <= 0.1


@pytest.mark.parametrize(
    "losses", [-np.log(GRID), GRID**-0.4, 1.0 * (GRID < 0.1), 0 * GRID, np.log(GRID)]
)
def test_a_tail_with_a_finite_variance_gets_no_allowance(losses):
    assert tail_allowance(risks.Mean(), losses) == 0


def test_the_allowance_is_the_effect_of_a_largest_loss_ten_times_as_large():
    losses = GRID**-1.5
    assert tail_allowance(risks.Mean(), losses) == pytest.approx(9 * losses[0] / 1000)
    assert tail_allowance(risks.CVaR(0.1), losses) == pytest.approx(9 * losses[0] / 100)
    assert tail_allowance(risks.parse("trimmed_0.1"), losses) == pytest.approx(0, abs=1e-9)


def test_blocks_of_time_are_joined_while_neighbours_are_alike():
    noise = np.random.default_rng(0).random(4000)
    waves = noise + 1 + np.sin(np.arange(4000) / 200)
    keys = {"time": "order", "risks": ["mean"], "resamples": 200}
    assert "32 blocks of time" in riskrun.assess(noise, **keys).statement
    assert "16 blocks of time" in riskrun.assess(waves, **keys).statement
