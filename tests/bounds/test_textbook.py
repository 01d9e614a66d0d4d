"""An error rate, a mean, a quantile and an exceedance get their textbook intervals."""

import numpy as np
import pytest
from scipy import stats

import riskrun
from riskrun import bounds, risks
from riskrun.bounds.certifier import Certifier
from riskrun.bounds.means import direct_interval
from riskrun.errors import InputError

GRID = (np.arange(20_000) + 0.5) / 20_000
COUNTED = ["value_at_risk_0.1", "exceedance_2"]


def ends_of(result):
    return result.risks.set_index("risk")[["lower", "upper"]]


def exact(hits, n, delta):
    return tuple(stats.binomtest(int(hits), int(n)).proportion_ci(1 - delta))


@pytest.mark.parametrize("hits", [0, 370, 9011])
def test_an_error_rate_gets_clopper_and_pearson_as_a_whole_band(hits):
    ends = ends_of(riskrun.assess({"a": np.arange(9011) < hits}))
    rate = np.array(exact(hits, 9011, 0.05))
    np.testing.assert_allclose(ends.loc["mean"], rate, atol=1e-12)
    np.testing.assert_allclose(ends.loc["cvar_0.05"], np.minimum(rate / 0.05, 1), atol=1e-12)
    assert hits != 370 or round(ends["upper"]["mean"], 4) == 0.0454


def test_a_loss_that_is_only_seen_to_be_0_or_1_does_not():
    ends = ends_of(riskrun.assess({"a": 1.0 * (np.arange(9011) < 370)}, loss_bound=1, risks="mean"))
    assert 0.046 < ends["upper"]["mean"] < 0.049


def test_each_groups_error_rate_gets_it_too():
    errors, groups = np.arange(900) % 7 == 0, np.arange(900) // 400
    frame = riskrun.assess({"a": errors}, groups=groups, risks="mean").tail["groups"]
    for row in frame.itertuples():
        own = errors[groups == int(row.group)]
        assert (row.mean_lower, row.mean_upper) == pytest.approx(
            exact(own.sum(), len(own), 0.05 / 3)
        )


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("models", [1, 2])
@pytest.mark.parametrize("others", [[], ["mean", "cvar_0.3"]])
def test_the_worst_groups_bound_is_the_one_in_the_groups_table(binary, models, others):
    losses = np.random.default_rng(0).random((600, models)) ** 3
    losses = losses > 0.5 if binary else losses
    keys = {"groups": np.arange(600) % 3, "loss_bound": 1, "risks": ["group_max", *others]}
    result = riskrun.assess(losses, **keys)
    worst = result.tail["groups"].groupby("model")[["mean_lower", "mean_upper"]].max()
    np.testing.assert_allclose(ends_of(result).loc[["group_max"]], worst, rtol=1e-9)


@pytest.mark.parametrize("binary", [False, True])
def test_the_mean_has_one_bound_under_all_its_names(binary):
    losses = np.random.default_rng(0).random((500, 2)) ** 3
    names = ["mean", "cvar_1", "trimmed_0", "extremile_1", "power_1", "wang_0", "hrm_0.3_1"]
    names += ["exceedance_0.5"] * binary
    result = riskrun.assess(losses > 0.5 if binary else losses, loss_bound=1, risks=names)
    assert len(ends_of(result).drop_duplicates()) == 2
    assert len(result.comparisons[["lower", "upper"]].drop_duplicates()) == 1


def test_a_mean_far_below_its_bound_gets_betting():
    losses = np.random.default_rng(0).exponential(size=5000)
    lower, upper = ends_of(riskrun.assess(losses, loss_bound=20, risks="mean")).iloc[0]
    band = bounds.certified_intervals(losses, [risks.Mean()], 20)[0]
    assert 2 * 1.96 < (upper - lower) / stats.sem(losses) < 2 * 3.5
    assert upper - lower < 0.6 * np.ptp(band)


def test_quantiles_and_exceedances_need_no_bound():
    losses = np.random.default_rng(0).standard_cauchy(1000)
    alone = riskrun.assess(losses, risks=COUNTED, method="band")
    np.testing.assert_allclose(ends_of(alone).iloc[1], exact((losses > 2).sum(), 1000, 0.025))
    ranks = np.searchsorted(np.sort(losses), ends_of(alone).iloc[0]) + 1
    assert list(ranks) == [
        stats.binom.ppf(0.0125, 1000, 0.9),
        stats.binom.isf(0.0125, 1000, 0.9) + 1,
    ]
    assert "With probability at least 95%" in alone.statement and "lie in" not in alone.statement

    mixed = riskrun.assess(losses.clip(-5, 5), risks=["mean", *COUNTED])
    assert list(mixed.risks["method"]) == ["bootstrap", "band", "band"]
    assert list(mixed.risks["note"]) == ["approximate", "", ""]
    assert ends_of(mixed)[1:].equals(ends_of(alone)) and "need no bound" in mixed.statement


def test_they_are_certified_only_where_that_is_earned_and_wanted():
    losses = np.random.default_rng(0).exponential(size=600)
    for keys in ({"method": "bootstrap"}, {"cluster": np.arange(600) // 3}):
        assert set(riskrun.assess(losses, risks=COUNTED, **keys).risks["note"]) == {"approximate"}
    assert np.isinf(ends_of(riskrun.assess(losses, risks=COUNTED, weights=losses))).all(axis=None)
    with pytest.raises(InputError, match="needs loss_bound"):
        riskrun.assess(losses, risks=["mean", *COUNTED], method="band")
    (row,) = riskrun.assess(losses[:20], risks=COUNTED[0]).risks.itertuples()
    assert row.upper == np.inf and row.note == "the upper bound says nothing"


def test_their_differences_are_certified_too():
    base = np.random.default_rng(0).exponential(size=3000)
    pairs = riskrun.assess({"a": base, "b": base + 1}, risks=["mean", *COUNTED]).comparisons
    assert list(pairs["method"]) == ["bootstrap", "band", "band"]
    assert set(pairs["verdict"]) == {"better"}


@pytest.mark.parametrize("n", [15, 400])
@pytest.mark.parametrize(
    ("name", "population", "least"),
    [
        ("value_at_risk_0.3", GRID, 0.08),
        ("value_at_risk_0.3", np.floor(10 * GRID) / 10, 0),
        ("exceedance_0.6", GRID, 0.08),
        ("mean", GRID**4, 0),
        ("mean", np.where(GRID > 0.995, 1, GRID / 50), 0),
    ],
)
def test_each_own_interval_misses_at_most_delta_of_the_time(name, population, least, n):
    risk, rng, trials = risks.parse(name), np.random.default_rng(0), 60 if name == "mean" else 400
    truth = float(risk(population))
    ends = np.array(
        [direct_interval(risk, rng.choice(population, n), 1, 0.2) for _ in range(trials)]
    )
    assert least <= ((truth < ends[:, 0]) | (truth > ends[:, 1])).mean() <= 0.2 + 0.04


@pytest.mark.parametrize(("binary", "least"), [(True, 0.1), (False, 0.02)])
def test_all_of_a_models_intervals_hold_at_once(binary, least):
    population = 1.0 * (GRID > 0.8) if binary else GRID**2
    chosen = risks.resolve(["mean", "cvar_0.5", "value_at_risk_0.3", "exceedance_0.4", "variance"])
    truth, rng = np.array([float(risk(population)) for risk in chosen]), np.random.default_rng(0)
    certifier, misses = Certifier(chosen, 1, "band", 1, 0.2, False, binary), 0
    for _ in range(150):
        ends = certifier.certify(rng.choice(population, (1, 300)))[0][0]
        misses += ((truth < ends[:, 0] - 1e-9) | (truth > ends[:, 1] + 1e-9)).any()
    assert least <= misses / 150 <= 0.2 + 0.05
