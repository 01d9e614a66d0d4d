import itertools
import math

import numpy as np
import pandas as pd
import pytest

import riskrun
from riskrun import bounds, risks


def test_rademacher_complexities_equal_their_definitions():
    losses = np.random.default_rng(0).integers(0, 3, (3, 6)) / 2
    signs = np.array(list(itertools.product([-1, 1], repeat=6)))
    indicators = np.array([row <= r for row in losses for r in np.unique(losses)])
    for measure, functions in (
        (bounds.rademacher_cdf, indicators),
        (bounds.rademacher_mean, losses),
    ):
        assert measure(losses) == pytest.approx((np.abs(signs @ functions.T).max(1).mean() / 6, 0))


def test_one_models_cdf_complexity_is_a_random_walks_range():
    value, error = bounds.rademacher_cdf(np.arange(5000.0), draws=2000)
    assert value * math.sqrt(5000) == pytest.approx(math.sqrt(math.pi / 2), rel=0.04)
    assert 0 < error < 0.02 * value < bounds.permutation_bound(5000, 1)


@pytest.mark.parametrize("seed", range(6))
def test_permutation_complexity_equals_a_search_over_orderings(seed):
    losses = np.random.default_rng(seed).integers(0, 2 + seed % 2, (6, 4))
    sorts = {
        frozenset(np.flatnonzero((np.diff(losses[:, order]) >= 0).all(1)))
        for order in itertools.permutations(range(4))
    }
    least = next(
        k
        for k in range(1, 7)
        if any(len(frozenset().union(*some)) == 6 for some in itertools.combinations(sorts, k))
    )
    assert bounds.permutation_complexity(losses) == (least, True)


def test_permutation_complexity_says_when_it_is_only_a_bound():
    patterns = np.array(list(itertools.product([0, 1], repeat=5)))
    assert bounds.permutation_complexity(patterns) == (math.comb(5, 2), True)  # Sperner's theorem
    rushed = bounds.permutation_complexity(
        np.random.default_rng(0).integers(0, 4, (60, 4)), budget=2
    )
    assert not rushed.exact


def test_covering_numbers_and_their_bounds():
    losses = np.repeat([[0.0], [0.1], [0.2], [0.9]], 400, axis=1)
    assert [bounds.covering_number(losses, radius) for radius in (0.05, 0.1, 0.7)] == [4, 2, 1]
    assert bounds.covering_bound(losses) == pytest.approx(math.sqrt(2 * math.log(8) / 400))
    assert bounds.chaining_bound(losses[:1]) == pytest.approx(12 / 20 * math.sqrt(math.log(2)))


@pytest.mark.parametrize("risk", [risks.CVaR(0.1), risks.Power(0.5)], ids=str)
def test_examples_needed_is_the_least_that_suffices(risk):
    n = bounds.examples_needed(risk, 0.3, 2, models=3)
    widths = [2 * bounds.holder_bound(risk, 2, bounds.dkw_error(m, 3)) for m in (n, n - 1)]
    assert widths[0] <= 0.3 < widths[1]
    assert bounds.examples_needed(risks.Max(), 0.3, 2) == math.inf


def test_the_command_sets_the_bounds_side_by_side(cli):
    losses = pd.DataFrame(
        (np.random.default_rng(0).random((3000, 4)) < 0.2) * 1, columns=list("abcd")
    )
    losses.to_csv("losses.csv", index=False)
    out = cli(
        "complexity losses=losses.csv loss_bound=1 vc_dimension=2 width=0.05 output_dir=c"
    ).out
    table = pd.read_csv("c/bounds.csv").set_index(["class", "bound"])["rademacher"]
    for kind, names in (
        ("cdf", ["permutation", "finite_class", "vc"]),
        ("mean", ["finite_class", "covering", "chaining", "contraction"]),
    ):
        assert all(0 < table[kind, "empirical"] < table[kind, name] < 1 for name in names)
    mean = pd.read_csv("c/risk_bounds.csv").iloc[0]
    assert mean["excess_dkw"] == pytest.approx(2 * bounds.dkw_error(3000, 4))
    assert "permutation_complexity" in out and "wasserstein" in out


def test_without_a_loss_bound_only_the_cdf_is_bounded():
    result = riskrun.complexity(np.random.default_rng(0).exponential(size=(200, 2)))
    errors = result.bounds.groupby("class")["error"].min()
    assert errors["cdf"] < 1 and errors["mean"] == math.inf and result.risks.empty


def test_one_draw_of_signs_is_not_called_exact():
    notes = riskrun.complexity(np.linspace(0, 1, 50), draws=1).measures.set_index("measure")["note"]
    assert notes["rademacher_mean"] == "Monte Carlo, standard error inf"
