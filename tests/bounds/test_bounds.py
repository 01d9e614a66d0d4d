"""Intervals against reference values, and their coverage in simulation."""

import numpy as np
import pytest
import torch
from scipy import stats

import riskrun
from riskrun import bounds, risks
from riskrun.bounds.approximate import bootstrap

CERTIFIED = ["band", "dkw", "theorem"]
EVERY = risks.resolve([*risks.DEFAULT_RISKS, "mean-0.5*variance", "entropic_-2"])
GRID = (np.arange(200_000) + 0.5) / 200_000
# Each model's quantile function on [0, 1]: continuous, heavy in the tail, tied, and 0/1.
QUANTILES = [
    lambda u: u,
    lambda u: u**8,
    lambda u: np.floor(4 * u**2) / 3,
    lambda u: (u > 0.9) * 1.0,
]


def test_upper_bounds_on_exponential_losses():
    losses = -np.log1p(-(np.arange(50_000) + 0.5) / 50_000)
    upper = {
        method: bounds.certified_intervals(losses, [risks.CVaR(0.05)], 20, method)[0, 1]
        for method in CERTIFIED
    }
    assert upper["theorem"] == pytest.approx(12.14, abs=0.005)
    assert upper["dkw"] == pytest.approx(6.05, abs=0.005)
    assert 4.1 < upper["band"] <= 4.30


@pytest.fixture(scope="module")
def truth():
    return np.array([[*map(float, risks.evaluate(EVERY, q(GRID)).values())] for q in QUANTILES])


@pytest.mark.parametrize("method", CERTIFIED)
def test_certified_intervals_cover_all_risks_and_models_at_once(method, truth):
    rng, delta, misses = np.random.default_rng(0), 0.1, 0
    for _ in range(40):
        ends = np.array(
            [
                bounds.certified_intervals(q(rng.random(300)), EVERY, 1, method, 4, delta)
                for q in QUANTILES
            ]
        )
        misses += ((truth < ends[..., 0] - 1e-9) | (truth > ends[..., 1] + 1e-9)).any()
    assert misses <= delta * 40


@pytest.mark.parametrize(("method", "least"), [("band", 0.03), ("dkw", 0.12)])
@pytest.mark.parametrize("n", [20, 2000])
def test_a_band_fails_at_most_delta_of_the_time_and_is_not_idle(method, least, n):
    """For uniform losses F(x) = x, so the band's own event can be watched."""
    floor = bounds.cdf_floor(n, 1, 0.2, method)
    draws = np.sort(np.random.default_rng(0).random((4000, n)))
    failed = ((draws < floor) | (draws > 1 - floor[::-1])).any(1).mean()
    assert least <= failed <= 0.2 + 2 * np.sqrt(0.16 / 4000)


def test_the_band_is_no_tighter_than_an_exact_binomial_interval():
    losses = (np.arange(500) < 20) * 1.0
    lower, upper = bounds.certified_intervals(losses, [risks.Mean()], 1)[0]
    exact = stats.binomtest(20, 500).proportion_ci(0.95)
    assert 0 < lower <= exact.low and exact.high <= upper < 0.1


@pytest.mark.parametrize("kind", ["continuous", "zero_one"])
def test_equally_good_models_are_rarely_told_apart(kind):
    rng, trials, wrong = np.random.default_rng(1), 120, 0
    chosen = risks.resolve(["mean", "cvar_0.3", "cvar_0.05", "hrm_0.3_0.4", "variance", "max"])
    for trial in range(trials):
        losses = rng.exponential(size=300) + rng.exponential(size=(3, 300))
        losses = losses if kind == "continuous" else (losses > 3) * 1.0
        draws = bootstrap(losses, chosen, 120, trial)
        wrong += (draws.values[:, None] - draws.values + draws.margins(0.05) < -1e-10).any()
    assert wrong <= stats.binom.ppf(0.975, trials, 0.05)


def test_the_bootstrap_pairs_examples_and_matches_the_normal_interval():
    rng = np.random.default_rng(0)
    base = rng.exponential(size=2000)
    losses = {"a": base, "b": base + rng.normal(0.02, 0.05, 2000)}
    result = riskrun.assess(losses, risks=["mean"], resamples=4000)
    (pair,) = result.comparisons.itertuples()
    assert (pair.model_a, pair.verdict) == ("a", "better")
    assert pair.upper - pair.difference == pytest.approx(
        1.96 * stats.sem(base - losses["b"]), rel=0.06
    )
    first = result.risks.iloc[0]
    assert first.upper - first.lower == pytest.approx(2 * 1.96 * stats.sem(base), rel=0.06)
    assert first.note == "approximate"


def test_a_thin_tail_cannot_be_told():
    base = np.random.default_rng(0).exponential(size=300)
    result = riskrun.assess({"a": base, "b": base + 5}, risks=["cvar_0.1", "cvar_0.09", "max"])
    assert list(result.comparisons["verdict"]) == ["better", "cannot tell", "cannot tell"]
    assert list(np.isinf(result.risks["upper"])) == [False, True, True] * 2


def test_a_users_own_risks_get_the_same_bounds_as_their_twins():
    losses = np.random.default_rng(0).random(400)
    own = [risks.OCE(torch.expm1), risks.Distortion(torch.sqrt)]
    twins = [risks.Entropic(1), risks.Power(0.5)]
    np.testing.assert_allclose(*(bounds.certified_intervals(losses, r, 1) for r in (own, twins)))
