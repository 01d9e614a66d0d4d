"""No winner is named on a few rows, without spread, in a tie, or across test sets."""

import numpy as np
import pandas as pd
import pytest
from loan_cases import held_out, loans
from scipy import stats
from support import as_table

import riskrun
from riskrun import risks
from riskrun.analysis.keys import IntervalKeys
from riskrun.analysis.methods import compare_methods, compare_settings
from riskrun.bounds.approximate import bootstrap, influences
from riskrun.data.examples import Examples, ModelLosses
from riskrun.evaluation.loss_table import LossTable
from riskrun.reports.assessment import AssessmentView, assessment_answers


def verdicts(a, b, risk="mean", **keys):
    """That of two models, and that of two methods with one run each."""
    (pair,) = riskrun.assess({"a": a, "b": b}, risks=[risk], **keys).comparisons["verdict"]
    examples = Examples(np.arange(len(a))).annotated(**keys)
    runs = {"a": {0: ModelLosses(a, examples)}, "b": {0: ModelLosses(b, examples)}}
    found = compare_settings(*as_table(runs), [risks.parse(risk)])
    return {pair, found.comparisons["verdict"].item()}


def answer(losses, **keys):
    view = AssessmentView(riskrun.assess(losses, risks=["mean"], **keys))
    (text,) = assessment_answers(view).values()
    return text


def test_losses_that_never_vary_get_no_verdict(cli):
    pd.DataFrame({"a": [0.0] * 40, "b": 0.1}).to_csv("flat.csv", index=False)
    assert "Cannot tell a from b" in cli("assess losses=flat.csv risks=[mean] plots=false").out
    assert verdicts(np.zeros(40), np.full(40, 0.1)) == {"cannot tell"}
    assert verdicts(np.zeros(40), np.linspace(1, 2, 40)) == {"better"}


@pytest.mark.parametrize("risk", ["mean", "cvar_0.2", "group_max"])
@pytest.mark.parametrize(
    ("rows", "verdict"), [(4, "cannot tell"), (9, "cannot tell"), (60, "better")]
)
def test_a_difference_needs_more_than_a_few_rows(risk, rows, verdict):
    base, groups = np.random.default_rng(0).random(1000), np.arange(1000) // 500
    base += groups
    worse = base + 0.5 * np.isin(np.arange(1000), np.argsort(-base)[:rows])
    assert verdicts(base, worse, risk, groups=groups) == {verdict}


def test_one_outlier_does_not_hide_a_clear_difference():
    base = np.random.default_rng(0).random(1000)
    assert verdicts(base + 20 * (np.arange(1000) == 0), base + 1) == {"better"}


@pytest.mark.parametrize(("n", "most"), [(200, 0.15), (1000, 0.09)])
def test_rare_spikes_seldom_give_a_false_verdict(n, most):
    rng, wrong = np.random.default_rng(0), 0
    for trial in range(200):
        spike = (rng.random(n) < 0.02) * rng.lognormal(size=n)
        losses = 0.1 * rng.exponential(size=n) + [spike, np.full(n, 0.02 * np.exp(0.5))]
        draws = bootstrap(losses, [risks.Mean()], 200, trial)
        wrong += (draws.values[:, None] - draws.values + draws.margins(0.05) < 0).any()
    assert wrong / 200 <= most


@pytest.mark.parametrize(
    "name", ["mean", "cvar_0.3", "hrm_0.3_0.4", "entropic_1", "exceedance_0.5"]
)
def test_an_influence_is_what_leaving_the_example_out_undoes(name):
    losses, risk = np.random.default_rng(0).random(300), risks.parse(name)
    without = np.array([float(risk(np.delete(losses, row))) for row in range(300)])
    expected = without.mean() - without
    np.testing.assert_allclose(influences(risk, losses), expected, atol=0.05 * expected.std())


def test_a_tie_has_no_lowest():
    errors = 1.0 * (np.arange(100) < 20)
    tied = {"a": errors, "b": errors[::-1], "c": np.roll(errors, 40)}
    assert answer(tied) == "Cannot tell any of the 3 apart. Their values are the same."
    close = 1.0 * (np.arange(100) % 100 < 21)
    assert "2 of them tie for the lowest" in answer(tied | {"c": np.roll(close, 40)})
    assert answer(tied | {"d": 1 - errors}).startswith("One of 3: a; b; c.")
    assert "a is the lowest" in answer({"a": errors, "b": close[::-1], "c": np.roll(close, 40)})


def test_models_on_different_examples_have_no_order():
    rng = np.random.default_rng(0)
    sets = {name: Examples(np.arange(200), identity=name) for name in "abc"}
    columns = {name: ModelLosses(rng.random(200), examples) for name, examples in sets.items()}
    beaten = {"d": ModelLosses(columns["a"].losses + 1, sets["a"])}
    for table in (columns, columns | beaten):
        said = answer(LossTable(table))
        assert "lowest" not in said and "not all evaluated on the same examples" in said


def methods_at(levels):
    """Methods whose seeds have these mean losses, on examples that add next to no noise."""
    examples, shape = Examples(np.arange(200)), np.linspace(0.999, 1.001, 200)
    runs = {
        name: {seed: ModelLosses(level * shape, examples) for seed, level in enumerate(own)}
        for name, own in levels.items()
    }
    return compare_methods(*as_table(runs), [risks.Mean()])


def test_a_method_that_leads_every_other_widely_is_best_with_three_seeds():
    levels = {"best": [0.70, 0.70, 0.77], "a": [1.55, 1.25, 1.82], "b": [1.86, 1.53, 2.12]}
    levels["c"] = [1.97, 1.73, 2.24]
    own = methods_at(levels).comparisons.query("method_a == 'best'")
    assert list(own["verdict"]) == ["better"] * 3 and own["seeds_needed"].isna().all()
    paired = stats.ttest_rel(levels["best"], levels["a"]).confidence_interval(1 - 0.05 * 5 / 6)
    assert own["upper"].iloc[0] == pytest.approx(paired.high, abs=1e-4)
    # Beside a close second, it leads by the margins of all ten pairs.
    own = methods_at(levels | {"second": [0.9, 0.6, 0.8]}).comparisons.query("method_a == 'best'")
    assert set(own["verdict"]) == {"cannot tell"}


def test_the_seeds_needed_are_the_fewest_that_would_show_the_gap():
    levels = {"a": [1.0, 1.0, 1.0], "b": [1.1, 1.3, 1.5]}
    (pair,) = methods_at(levels).comparisons.itertuples()
    enough = [n for n in range(3, 20) if stats.t(n - 1).ppf(0.975) * 0.2 / n**0.5 < 0.3]
    assert (pair.verdict, pair.seeds_needed) == ("cannot tell", enough[0])
    one = methods_at(levels | {"a": [1.0]})
    assert one.comparisons["seeds_needed"].isna().all()
    assert list(one.values["note"]) == ["one seed shows no spread", ""]


def test_no_number_of_seeds_makes_up_for_too_few_examples():
    rng, examples = np.random.default_rng(0), Examples(np.arange(100))
    losses = rng.random(100)
    runs = {
        "a": {seed: ModelLosses(losses + 1e-4 * seed, examples) for seed in range(3)},
        "b": {seed: ModelLosses(losses[::-1] + 0.01, examples) for seed in range(3)},
    }
    found = compare_methods(*as_table(runs), [risks.Mean()])
    assert found.comparisons["seeds_needed"].item() == np.inf


@pytest.mark.parametrize("bound", [None, 1])
def test_a_worst_group_that_vanishes_is_no_improvement(bound):
    rng = np.random.default_rng(0)
    group = rng.choice(list("abc"), 3000)
    rows = pd.DataFrame({"loss": rng.random(3000) * np.where(group == "c", 1, 0.3), "group": group})
    result = riskrun.assess(rows, rows[group != "c"], risks=["mean", "group_max"], loss_bound=bound)
    assert list(result.change["verdict"]) == ["lower", "cannot tell"]
    assert "no example of the group(s) c" in result.periods.statement


def test_both_periods_of_a_run_get_the_groups_that_are_named(trained):
    run, keys = trained / "amount", {"group": "region", "risks": ["group_max"], "resamples": 100}
    earlier = held_out(run).assign(loss=np.load(run / "losses.npz")["test"])
    change = riskrun.assess_runs(run, data=loans(500, 1), **keys).change
    assert change["before"].item() == pytest.approx(earlier.groupby("region")["loss"].mean().max())


@pytest.mark.parametrize("loss", ["brier", "cross_entropy"])
def test_a_group_that_the_test_split_lacks_may_be_the_worst(cli, loss):
    rows = loans(1200, 0).assign(part=["train", "test"] * 600)
    rows.loc[:100:2, "sex"] = "x"
    rows.to_csv("t.csv", index=False)
    keys = "dataset.path=t.csv dataset.target=paid dataset.group=sex dataset.split=part epochs=10"
    cli(f"train -m dataset=table {keys} loss={loss} lr=1e-5,0.3 plots=false output_dir=s")
    most = 2 if loss == "brier" else np.inf
    assert set(riskrun.assess_runs("s", risks=["group_max"]).risks["upper"]) == {most}
    report = riskrun.report("s", risks=["group_max"], output_dir="r")
    assert set(report.tradeoff["tail_upper"]) == {most}


def test_the_examples_needed_do_not_depend_on_the_losss_unit():
    rng = np.random.default_rng(0)
    losses = rng.exponential(size=(500, 1)) * rng.uniform(0.5, 1.5, (500, 2))
    plain, large = (
        riskrun.assess(unit * losses, risks=["mean", "variance"], resamples=100).comparisons
        for unit in (1, 1e12)
    )
    assert large["examples_needed"][0] == plain["examples_needed"][0]


def test_the_worst_examples_are_ranked_before_any_clipping():
    result = riskrun.assess(np.arange(300.0), risks=["mean"], loss_bound=10, clip=True)
    assert list(result.tail["worst"]["id"]) == list(range(299, 199, -1))


def test_a_model_that_levels_its_groups_is_not_beaten_by_their_noise():
    """Both have a group_cvar_0.25 of 0.2. In a sample, the second's is nearly always higher."""
    rng, group, risk = np.random.default_rng(0), np.arange(2000) % 20, "group_cvar_0.25"
    rates = np.stack([np.where(group < 5, 0.2, 0.1), np.full(2000, 0.2)])
    examples, keys = Examples(np.arange(2000), groups=group), IntervalKeys(resamples=200)
    found = []
    for errors in 1.0 * (rng.random((20, 2, 2000)) < rates):
        runs = {name: {0: ModelLosses(x, examples)} for name, x in zip("ab", errors, strict=True)}
        twice = {name: {0: own[0], 1: own[0]} for name, own in runs.items()}
        pairs = (compare_settings(*as_table(x), risks.resolve(risk), keys) for x in (runs, twice))
        found.append([pair.comparisons["verdict"].item() == "better" for pair in pairs])
    assert np.mean(found, 0).max() <= 0.15
