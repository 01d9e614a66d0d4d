"""``riskrun.sklearn``."""

import pickle

import numpy as np
import pytest
from sklearn import clone, config_context
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, make_scorer, recall_score, zero_one_loss
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    KFold,
    TunedThresholdClassifierCV,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import houses

from riskrun.errors import InputError
from riskrun.models.architectures import Trees
from riskrun.sklearn import RiskClassifier, RiskRegressor, RiskScorer

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "Folds, bins and the fewest rows in a leaf "
    "count rows, so a weight of 2 is not exactly a repeated row."
}


@pytest.mark.parametrize("kind", [RiskRegressor, RiskClassifier])
def test_scikit_learns_checks(kind):
    """With small trees: the checks fit about a hundred times, which takes model=auto minutes."""
    estimator = kind("hrm", model=Trees(leaves=8), settings={"epochs": 1, "lr": 0.4})
    check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES, on_skip=None)


def test_a_frame_with_text_and_missing_values(small_members):
    table = houses(300).astype({"town": "category"})
    table.loc[::9, "rooms"], y = np.nan, table.pop("price")
    model = RiskRegressor("cvar_0.1").fit(table[:200], y[:200])
    assert model.score(table[200:], y[200:]) > 0.999
    assert list(model.feature_names_in_) == list(table)
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(again.predict(table[205:206]), model.predict(table)[205:206])


def test_a_validation_fraction_selects_the_best_epoch():
    x, noise = np.random.default_rng(0).normal(size=(2, 200, 1))
    scores = [
        RiskRegressor(model="trees", validation_fraction=share, settings={"epochs": 10})
        .fit(x, noise[:, 0])
        .score(x, noise[:, 0])
        for share in (0, 0.3)
    ]
    assert scores[1] < 0.15 < scores[0]  # only the second declines to learn the noise


@pytest.mark.parametrize("routing", [False, True])
def test_the_scorer_tunes_a_threshold(routing):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(300, 1)), rng.exponential(size=300)
    y = np.where(x[:, 0] + rng.normal(size=300) > 1, "yes", "no")

    def tuned(scoring):
        model = LogisticRegression()
        model = model.set_fit_request(sample_weight=False) if routing else model
        search = clone(TunedThresholdClassifierCV(model, scoring=scoring, thresholds=20, cv=2))
        search.fit(x, y, **({"sample_weight": weights} if routing else {}))
        return search.best_threshold_, search.best_score_

    with config_context(enable_metadata_routing=routing):
        errors = make_scorer(zero_one_loss, greater_is_better=False)
        threshold, score = tuned(
            errors.set_score_request(sample_weight=True) if routing else errors
        )
        assert tuned(RiskScorer("mean")) == pytest.approx((threshold, score))
        assert tuned(RiskScorer("cvar_0.5", "zero_one"))[1] == pytest.approx(2 * score)
        with pytest.raises(InputError, match="cannot have group="):
            tuned(RiskScorer("group_max", group=0))


def test_the_scorer_in_a_search():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1))
    y = x[:, 0] + rng.exponential(size=400)
    ridge = Ridge().fit(x, y)
    worst = np.sort((ridge.predict(x) - y) ** 2)[-40:].mean()
    assert RiskScorer("cvar_0.1")(ridge, x, y) == pytest.approx(-worst)
    labels = np.where(y > 1, "yes", "no")
    logistic = LogisticRegression().fit(x, labels)
    expected = log_loss(labels, logistic.predict_proba(x))
    assert RiskScorer("mean")(logistic, x, labels) == pytest.approx(-expected)
    error = 1 - logistic.score(x, labels)
    assert RiskScorer("mean", "zero_one")(logistic, x, labels) == pytest.approx(-error)

    pipeline = make_pipeline(
        StandardScaler(), RiskRegressor(model="linear", settings={"epochs": 60})
    )
    grid = {"riskregressor__objective": ["mean", "cvar_0.1"]}
    for risk in grid["riskregressor__objective"]:
        search = GridSearchCV(pipeline, grid, scoring=RiskScorer(risk), cv=2, refit=False).fit(x, y)
        assert search.best_params_ == {"riskregressor__objective": risk}


def test_reversed_views_are_arrays_like_any_other():
    x, weights = np.arange(40.0)[:, None], np.arange(1.0, 41)
    views = x[::-1], x[::-1, 0], weights[::-1]
    scores = [
        RiskScorer("mean")(RiskRegressor(model="trees", settings={"epochs": 1}).fit(*own), *own)
        for own in (views, [view.copy() for view in views])
    ]
    assert scores[0] == scores[1] < 0


def weighted_problem():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(90, 2)), rng.exponential(size=90)
    return x, x[:, 0] + weights * rng.normal(size=90), weights


def scores_by_hand(x, y, weights, weighs):
    found = []
    for train, test in KFold(3).split(x):
        errors = Ridge().fit(x[train], y[train], weights[train]).predict(x[test]) - y[test]
        found.append(-np.average(errors**2, weights=weights[test] if weighs else None))
    return found


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("routing", [False, True])
def test_the_scorer_gets_the_weights_in_a_search(several, routing):
    (x, y, weights), scorer = weighted_problem(), RiskScorer("mean")
    scoring = {"score": scorer, "tail": RiskScorer("cvar_0.2")} if several else scorer
    with config_context(enable_metadata_routing=routing):
        ridge = Ridge().set_fit_request(sample_weight=True) if routing else Ridge()
        search = clone(GridSearchCV(ridge, {"alpha": [1]}, scoring=scoring, cv=3, refit=False))
        found = search.fit(x, y, sample_weight=weights).cv_results_["mean_test_score"]
    assert found == pytest.approx(np.mean(scores_by_hand(x, y, weights, True)))


@pytest.mark.parametrize("wanted", [False, "other"])
def test_the_scorer_can_decline_the_weights_or_rename_them(wanted):
    x, y, weights = weighted_problem()
    params = {"sample_weight": weights} | ({"other": weights} if wanted else {})
    with config_context(enable_metadata_routing=True):
        scorer = RiskScorer("mean").set_score_request(sample_weight=wanted)
        ridge = Ridge().set_fit_request(sample_weight=True)
        found = cross_validate(ridge, x, y, scoring=scorer, cv=3, params=params)["test_score"]
    assert found == pytest.approx(scores_by_hand(x, y, weights, wanted))


@pytest.mark.parametrize("model", ["trees", Trees()], ids=["name", "object"])
def test_a_models_own_keys_can_be_set_and_searched(model):
    x = np.random.default_rng(0).normal(size=(300, 1))
    estimator = RiskRegressor(model=model).set_params(model__leaves=4, settings__epochs=1)
    assert clone(estimator).get_params()["model__leaves"] == 4 and model in ("trees", Trees())
    by_hand = RiskRegressor(model=Trees(leaves=4), settings={"epochs": 1})
    assert np.array_equal(*(each.fit(x, x[:, 0]).predict(x) for each in (estimator, by_hand)))
    search = GridSearchCV(estimator, {"model__leaves": [2, 8]}, cv=2).fit(x, x[:, 0])
    assert search.best_estimator_.model.leaves == 8
    for wrong in ({"model__leafs": 4}, {"model__leaves": 0}):
        with pytest.raises(InputError, match="leaves"):
            estimator.set_params(**wrong)


def test_the_scorers_error_rates_are_those_of_the_estimators_decisions():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(300, 2)), rng.random(300)
    y = (x[:, 0] + rng.normal(size=300) > 1).astype(int)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.3).fit(x, y)
    for loss, label in (("false_negative", 1), ("false_positive", 0)):
        recall = recall_score(y, model.predict(x), pos_label=label, sample_weight=weights)
        assert RiskScorer("mean", loss)(model, x, y, weights) == pytest.approx(recall - 1)
    with pytest.raises(InputError, match="no row of the class"):
        RiskScorer("mean", "false_negative")(model, x[y == 0], y[y == 0])
