"""Certified differences, group risks, clusters and seeds: their coverage in simulation."""

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from support import as_table

import riskrun
from riskrun import bounds, risks
from riskrun.analysis.keys import IntervalKeys
from riskrun.analysis.methods import compare_methods
from riskrun.analysis.resampling import units_of
from riskrun.bounds.approximate import bootstrap
from riskrun.bounds.certifier import Certifier
from riskrun.bounds.means import error_differences, group_mean_intervals, mean_errors
from riskrun.bounds.paired import Pairing, slopes_of
from riskrun.data.examples import Examples, ModelLosses

COVERED = risks.resolve(
    ["mean", "cvar_0.2", "inverted_cvar_0.3", "trimmed_0.1", "hrm", "extremile_3", "exponential"]
)
COVERED.append(risks.parse("0.5*mean+0.5*cvar_0.1"))
U = (np.arange(2000) + 0.5) / 2000
SHUFFLED = np.random.default_rng(0).permutation(U)
# Each population is a finite set of equally likely examples, so its risks are exact.
POPULATIONS = {
    "alike": np.stack([U**2, (0.9 * U + 0.1 * SHUFFLED) ** 2]),
    "tied at the quantile": np.stack([np.floor(5 * U) / 4, np.floor(4 * U + SHUFFLED) / 4]),
    "zero or one": 1.0 * np.stack([U > 0.8, (U > 0.85) | (SHUFFLED > 0.97)]),
    "a rare disaster": np.stack([np.where(SHUFFLED > 0.99, 1, 0.2 * U), 0.2 * U + 0.003]),
}


def true_risks(population, chosen, groups=None):
    return np.array([[float(risk(x, groups=groups)) for risk in chosen] for x in population])


def few(misses, trials, delta=0.2):
    return misses <= stats.binom.ppf(0.99, trials, delta)


@pytest.mark.parametrize("n", [30, 300])
@pytest.mark.parametrize("name", POPULATIONS)
def test_all_intervals_and_differences_hold_at_once(name, n):
    population, rng, trials, misses = POPULATIONS[name], np.random.default_rng(n), 40, 0
    chosen = [*COVERED[:2], COVERED[4], risks.parse("exceedance_0.15")]
    truth = true_risks(population, chosen)
    certifier = Certifier(chosen, 1, "band", 2, 0.2, True, binary=name == "zero or one")
    for _ in range(trials):
        ends, uppers = certifier.certify(population[:, rng.integers(len(U), size=n)])
        outside = (truth < ends[..., 0] - 1e-9) | (truth > ends[..., 1] + 1e-9)
        misses += outside.any() or (truth[:, None] - truth > uppers + 1e-9).any()
    assert misses <= 0.2 * trials


@pytest.mark.parametrize("risk", COVERED, ids=str)
def test_the_slopes_and_remainders_match_a_search_of_the_band(risk):
    seen = np.linspace(0, 1, 21)
    low, high = (seen - 0.13).clip(0), (seen + 0.08).clip(max=1)
    for _, slope in slopes_of(risk):
        inside = np.linspace(low, high, 4001).clip(0, 1 - 1e-7)
        numeric = (slope.g(inside + 1e-7) - slope.g(inside)) / 1e-7
        rest = slope.g(seen) - slope.g(inside) - numeric * (seen - inside)
        searched = [numeric.min(0), numeric.max(0), rest.min(0), rest.max(0)]
        np.testing.assert_allclose(slope.ranges(seen, low, high), searched, atol=2e-3)
        assert slope.steepest == pytest.approx(slope.risk.holder(1).constant)


def exact_error(z, reach, bets, delta):
    """Where the average wealth of all bets that are allowed reaches 1/δ."""
    kept = bets[bets * reach < 1]

    def excess(t):
        logs = np.log1p(kept[:, None] * (z.mean() + t - z)).sum(1)
        return np.logaddexp.reduce(logs) - np.log(len(bets) / delta)

    return optimize.brentq(excess, 0, 10)


@pytest.mark.parametrize("power", [0.2, 1, 8])
def test_the_bound_from_moments_is_just_above_the_exact_bet(power):
    from riskrun.bounds.means import _bet_grid

    z = np.random.default_rng(0).random(2000) ** power
    u, reach = z - z.mean(), 1 - z.mean()
    known = [np.array([x]) for x in ((u**2).mean(), (u.clip(0) ** 3).mean(), reach)]
    exact = exact_error(z, reach, _bet_grid(2000, 1e-3, 4.0), 1e-3)
    assert exact <= mean_errors(2000, *known, 1e-3)[0] <= 1.07 * exact


@pytest.mark.parametrize("name", ["alike", "tied at the quantile", "a rare disaster"])
def test_the_paired_bound_is_above_the_one_that_knows_the_true_distributions(name):
    """The proof in one step: inside the bands, nothing that is unknown can make it larger."""
    from riskrun.bounds.means import _bet_grid

    population, n, delta = POPULATIONS[name], 1500, 0.01
    losses = population[:, np.random.default_rng(1).integers(len(U), size=n)]
    uppers = Pairing(losses, bounds.cdf_floor(n, 2, 0.1), 1).upper_bounds(COVERED[1:], 7 * delta)
    for r, risk in enumerate(COVERED[1:]):
        terms, psi, means, ends = slopes_of(risk), [], [], []
        steepest = sum(factor * slope.steepest for factor, slope in terms)
        for whole, x in zip(np.sort(population), losses, strict=True):
            edges, survival = np.r_[0, whole, 1], np.arange(len(U), -1, -1) / len(U)
            area = np.r_[0, sum(f * s.at(survival) for f, s in terms) * np.diff(edges)].cumsum()
            psi.append(np.interp(x, edges, area) / steepest)
            means.append(area[1:-1].mean() / steepest)
            ends.append(area[-1] / steepest)
        truth = true_risks(population, [risk])[:, 0]
        for a, b in ((0, 1), (1, 0)):
            z = psi[a] - psi[b]
            error = exact_error(z, ends[a] - z.mean(), _bet_grid(n, delta, 4.0), delta)
            slack = error - (means[a] - means[b] - z.mean())
            assert uppers[a, b, r] >= truth[a] - truth[b] + steepest * slack - 1e-9


def test_the_bound_from_counts_misses_at_most_delta_exactly():
    n, counts = 25, [(a, b) for a in range(26) for b in range(26 - a)]
    rows = np.arange(n)
    uppers = np.array(
        [error_differences(1.0 * np.stack([rows < a, rows >= n - b]), 0.1)[0, 1] for a, b in counts]
    )
    cells, worst = [(a, b, n - a - b) for a, b in counts], 0
    for only_a in (0.01, 0.1, 0.3, 0.6):
        for only_b in (0.0, 0.05, 0.2, 0.39):
            chances = stats.multinomial.pmf(cells, n, [only_a, only_b, 1 - only_a - only_b])
            worst = max(worst, chances[uppers < only_a - only_b].sum())
    assert 0.03 < worst <= 0.1


@pytest.mark.parametrize("dtype", [bool, float])
def test_pairing_tells_apart_what_the_bands_cannot(dtype):
    rows = np.arange(6512)
    errors = {"a": (rows < 931).astype(dtype), "b": ((rows > 200) & (rows < 1300)).astype(dtype)}
    paired, bands = (
        riskrun.assess(errors, risks=["mean", "extremile_2"], loss_bound=1, method=method)
        for method in ("band", "dkw")
    )
    assert list(paired.comparisons["verdict"]) == ["better"] * 2
    assert list(bands.comparisons["verdict"]) == ["cannot tell"] * 2


def test_risks_that_the_argument_does_not_cover_keep_the_bands():
    class Steeper(risks.CVaR):
        def g(self, t):
            return t**0.3

    own = [risks.Distortion(torch.sqrt), Steeper(0.5), "mean-0.1*cvar_0.1", "entropic", "power"]
    result = riskrun.assess(POPULATIONS["alike"].T, risks=own, loss_bound=1)
    ends = result.risks.set_index(["model", "risk"])
    for pair in result.comparisons.itertuples():
        by_bands = ends["upper"][pair.model_a, pair.risk] - ends["lower"][pair.model_b, pair.risk]
        assert pair.upper == pytest.approx(by_bands)


def test_one_model_keeps_all_of_delta_and_two_give_half_to_their_difference():
    losses = POPULATIONS["alike"]
    for count, delta in ((1, 0.05), (2, 0.025)):
        found = riskrun.assess(losses[:count].T, risks=["cvar_0.05"], loss_bound=1).risks
        expected = bounds.certified_intervals(losses[0], [risks.CVaR()], 1, "band", count, delta)
        np.testing.assert_allclose(found.loc[0, ["lower", "upper"]].astype(float), expected[0])


def test_the_examples_that_would_settle_it_do():
    population = POPULATIONS["alike"] * [[1], [0.97]]
    (pair,) = riskrun.assess(
        population[:, ::10].T, risks="mean", loss_bound=1
    ).comparisons.itertuples()
    assert pair.verdict == "cannot tell" and pair.examples_needed > 200
    enough = np.tile(population[:, ::10], int(np.ceil(pair.examples_needed / 200)))
    assert (
        riskrun.assess(enough.T, risks="mean", loss_bound=1).comparisons["verdict"][0] == "better"
    )


@pytest.mark.parametrize("name", ["alike", "zero or one", "a rare disaster"])
def test_group_risks_and_their_differences_hold_at_once(name):
    population, groups, rng = POPULATIONS[name], np.arange(len(U)) % 3, np.random.default_rng(0)
    chosen = risks.resolve(["group_max", "group_cvar_0.5", "mean+group_variance"])
    truth, misses = true_risks(population, chosen, groups), 0
    certifier = Certifier(chosen, 1, "band", 2, 0.2, True, binary=name == "zero or one")
    for _ in range(20):
        rows = rng.integers(len(U), size=200)
        ends, uppers = certifier.certify(population[:, rows], groups[rows])
        outside = (truth < ends[..., 0]) | (truth > ends[..., 1])
        misses += outside.any() or (truth[:, None] - truth > uppers + 1e-9).any()
    assert misses <= 4 and (ends[:, 0, 1] - ends[:, 0, 0] < 0.4).all()


def test_a_groups_bounds_are_near_the_exact_ones_and_an_absent_group_is_anywhere():
    errors, codes = 1.0 * (np.arange(400) % 5 == 0), np.zeros(400, int)
    exact = stats.binomtest(80, 400).proportion_ci(1 - 0.05 / 2)
    counted, bet = (
        group_mean_intervals(errors, codes, 2, 1, 0.05, known) for known in (True, False)
    )
    np.testing.assert_allclose(counted.T, [[exact.low, exact.high], [0, 1]])
    assert 0.12 < bet[0, 0] < exact.low and exact.high < bet[1, 0] < 0.29
    assert list(bet[:, 1]) == [0, 1]


def test_the_bootstrap_allows_for_tied_groups():
    rng, groups, trials = np.random.default_rng(0), np.arange(400) % 8, 200
    losses = rng.exponential(size=(trials, 400))
    chosen = risks.resolve(["group_max", "group_mean"])
    ends = bootstrap(losses, chosen, 100, groups=groups).intervals(0.2)
    misses = ((ends[..., 0] > 1) | (ends[..., 1] < 1)).sum(0)
    assert few(misses.max(), trials) and misses.min() > 0.05 * trials


@pytest.mark.parametrize(
    "shape", [stats.expon(), stats.lognorm(1)], ids=["exponential", "lognormal"]
)
def test_every_default_risks_bootstrap_interval_covers_or_is_withheld(shape):
    chosen, rng = risks.resolve(None), np.random.default_rng(0)
    above = np.r_[np.linspace(1, 1e-3, 20_000), np.geomspace(1e-3, 1e-30, 20_000)[1:]]
    values = shape.isf(np.sqrt(above[1:] * above[:-1]))
    truth = np.array([float(risk(values, -np.diff(above))) for risk in chosen])
    ends = np.concatenate(
        [
            bootstrap(shape.rvs((25, 1000), random_state=rng), chosen, 200, k).intervals(0.05)
            for k in range(4)
        ]
    )
    assert ((truth < ends[..., 0]) | (truth > ends[..., 1])).mean(0).max() <= 0.12
    kept = {risk.family for r, risk in enumerate(chosen) if np.isfinite(ends[:, r]).all()}
    assert kept >= {"mean", "cvar", "hrm", "extremile", "exponential", "trimmed"}


def test_a_small_delta_takes_more_resamples_or_gives_no_interval():
    losses = np.random.default_rng(0).exponential(size=(60, 2))
    more = riskrun.assess(losses, risks="mean", delta=0.001)
    assert "took 10,000 resamples" in more.statement and np.isfinite(more.risks["upper"]).all()
    none = riskrun.assess(losses, risks="mean", delta=1e-6)
    assert "supports delta=1e-06" in none.statement
    assert np.isinf([*none.risks["upper"], *none.comparisons["upper"]]).all()


def test_intervals_over_thirty_clusters_cover_where_rows_do_not():
    rng, trials, chosen = np.random.default_rng(0), 150, risks.resolve(["mean", "cvar_0.3"])
    truth = true_risks([stats.gamma(2).ppf((np.arange(50_000) + 0.5) / 50_000)], chosen)
    by_clusters = by_rows = wrong = 0
    for trial in range(trials):
        clusters = np.repeat(np.arange(30), rng.integers(3, 15, 30))
        losses = rng.exponential(size=(2, 30))[:, clusters] + rng.exponential(
            size=(2, len(clusters))
        )
        draws = bootstrap(losses, chosen, 100, trial, clusters=clusters)
        for_rows = bootstrap(losses[:1], chosen, 100, trial).intervals(0.2)[0]
        ends = draws.intervals(0.2)[0]
        by_clusters += (truth < ends[:, 0]) | (truth > ends[:, 1])
        by_rows += (truth < for_rows[:, 0]) | (truth > for_rows[:, 1])
        wrong += (draws.values[:, None] - draws.values + draws.margins(0.2) < 0).any()
    assert few(by_clusters.max(), trials) and few(wrong, trials) and not few(by_rows.min(), trials)


def test_blocks_of_time_are_consecutive_and_keep_equal_times_and_clusters_together():
    times = np.random.default_rng(0).permutation(np.repeat(np.arange(125.0), 8))
    blocks = units_of(Examples(np.arange(1000), times=times))
    assert blocks.max() + 1 == 20 and (np.diff(blocks[times.argsort()]) >= 0).all()
    assert all(len(set(blocks[times == time])) == 1 for time in range(125))
    clusters = (times // 10).astype(str)
    blocks = units_of(Examples(np.arange(1000), times=times, clusters=clusters))
    assert all(len(set(blocks[clusters == name])) == 1 for name in set(clusters))


@pytest.mark.parametrize("seed_spread", [0.01, 0.3])
def test_methods_over_three_seeds_cover(seed_spread):
    rng, trials, examples = np.random.default_rng(0), 120, Examples(np.arange(200))
    misses = wrong = 0
    for trial in range(trials):
        shared = rng.exponential(size=200)
        methods = {
            name: {
                seed: ModelLosses(
                    shared + rng.normal(rng.normal(1, seed_spread), 0.2, 200), examples
                )
                for seed in seeds
            }
            for name, seeds in (("a", (0, 1, 2)), ("b", (0, 1, 2) if trial % 2 else (3, 4, 5)))
        }
        keys = IntervalKeys(delta=0.2, resamples=100, seed=trial)
        found = compare_methods(*as_table(methods), [risks.Mean()], keys)
        misses += not found.values["lower"][0] <= 2 <= found.values["upper"][0]
        wrong += found.comparisons["verdict"][0] == "better"
    assert few(misses, trials) and few(wrong, trials) and misses > 0.05 * trials
