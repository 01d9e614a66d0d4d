"""Gaffke's bound, which certifies a rule's mean cost, against exact answers."""

import numpy as np
import pytest
from scipy import stats

from riskrun.bounds.means import gaffke_above, mean_above


def chance_above(losses, mean):
    """The weights are exponential, so this is a race between two queues of exponential waits."""
    gaps = np.append(losses, 1) - mean
    above, below = gaps[gaps > 0], -gaps[gaps < 0]
    outlasts = np.zeros(len(below) + 1)  # by the number of waits that have ended below
    for up in above:
        outlasts[-1] = 1
        for k in reversed(range(len(below))):
            outlasts[k] += up / (up + below[k]) * (outlasts[k + 1] - outlasts[k])
    return outlasts[0]


@pytest.mark.parametrize(
    "counts",
    [
        (500, 0, 0, 0),
        (900, 60, 0, 9),
        (0, 300, 0, 1),
        (3, 200, 40, 0),
        (1, 3, 0, 109),
        (1, 1, 1, 1),
    ],
)
@pytest.mark.parametrize("delta", [0.1, 1e-5])
def test_the_bound_is_the_quantile_of_the_weighted_mean(counts, delta):
    losses = np.repeat([0, 0.05, 0.6, 1], counts)
    bound = gaffke_above(20 * losses, 20, delta)
    assert chance_above(losses, bound / 20) == pytest.approx(delta, rel=1e-6)
    assert bound < mean_above(20 * losses, 20, delta)


@pytest.mark.parametrize("errors", [0, 3, 500, 998, 1000])
def test_on_errors_it_is_clopper_and_pearsons(errors):
    test = stats.binomtest(50 * errors, 50_000, alternative="less")
    found = gaffke_above(1.0 * (np.arange(1000) < errors), 1, 0.01, repeats=50)
    assert found == pytest.approx(test.proportion_ci(0.99).high, rel=1e-8)


def test_no_distribution_of_three_costs_makes_it_fail_more_often_than_delta():
    n, costs, delta = 24, np.array([0, 1, 5]), 0.1
    samples = np.array([(a, b, n - a - b) for a in range(n + 1) for b in range(n + 1 - a)])
    bounds = np.array([gaffke_above(np.repeat(costs, counts), 5, delta) for counts in samples])
    failures = [
        stats.multinomial.pmf(samples, n, shares) @ (bounds < shares @ costs)
        for shares in np.random.default_rng(0).dirichlet([1, 0.5, 0.5], 500)
    ]
    assert 0.8 * delta < max(failures) <= delta
