"""Approximate intervals where plain resampling is too sure: heavy tails, and long dependence."""

import numpy as np
import pytest

import riskrun
from riskrun import risks
from riskrun.bounds.approximate import bootstrap, delta_method, tail_allowance

GRID = (np.arange(1000) + 0.5) / 1000


def by_influences(samples):
    """The lower and the upper ends for each sample, of one model's mean or of two's difference."""
    return np.array([delta_method(losses, risks.Mean(), 0.05)[1:] for losses in samples]).T


def test_squared_errors_of_a_skewed_target_are_missed_in_at_most_a_tenth_of_samples():
    """Claims are lognormal, and are predicted by their mean, so the true risk is their variance."""
    sigma, rng = 1.3, np.random.default_rng(0)
    losses = (rng.lognormal(0, sigma, (200, 1000)) - np.exp(sigma**2 / 2)) ** 2
    truth = np.expm1(sigma**2) * np.exp(sigma**2)
    resampled = bootstrap(losses, [risks.Mean()], 200).intervals(0.05)[:, 0]
    for lower, upper in (resampled.T, by_influences(losses[:, None])):
        assert np.isfinite(upper).all() and ((truth < lower) | (truth > upper)).mean() <= 0.1


def test_squared_errors_of_students_t_are_missed_in_at_most_a_tenth_of_samples():
    losses = np.random.default_rng(0).standard_t(3, (300, 1000)) ** 2
    lower, upper = by_influences(losses[:, None])
    assert np.isfinite(upper).all() and ((lower > 3) | (upper < 3)).mean() <= 0.1


def by_resampling(pairs):
    found = [bootstrap(losses, [risks.Mean()], 200) for losses in pairs]
    margins = np.array([x.margins(0.05)[[1, 0], [0, 1], 0] for x in found])
    return np.array([x.values[0, 0] - x.values[1, 0] for x in found]) + [[-1], [1]] * margins.T


def share_shown_better(pairs, method):
    return np.mean(method(pairs)[1] < 0)


@pytest.mark.parametrize("method", [by_influences, by_resampling])
def test_a_heavy_tail_seldom_beats_a_light_one_of_the_same_mean(method):
    rng = np.random.default_rng(0)
    errors = [rng.standard_t(3, (200, 500)), rng.normal(0, 3**0.5, (200, 500))]
    assert share_shown_better(np.stack(errors, 1) ** 2, method) <= 0.1


@pytest.mark.parametrize("freedom", [3, 1000])
def test_noise_that_two_models_share_does_not_hide_the_better(freedom):
    rng = np.random.default_rng(0)
    errors = rng.standard_t(freedom, (50, 1, 1000)) + rng.normal(0, [[0.3], [0.8]], (50, 2, 1000))
    assert share_shown_better(errors**2, by_influences) >= 0.9


@pytest.mark.parametrize(
    "losses", [-np.log(GRID), GRID ** (-1 / 3), 1.0 * (GRID < 0.1), 0 * GRID, np.log(GRID)]
)
def test_a_light_tail_gets_no_allowance(losses):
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
